"""PyTorch's database of optimizers, as whole training steps with and without closures and schedulers."""

import copy
import functools

import torch
import torch.nn.functional as F
from opinfo_oracle import FLOATS, Entry, attempt
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.testing._internal import common_optimizers

CALLS = 8  # RAdam changes its rule at the sixth

# LBFGS divides by differences of gradients. In f32, or over many iterations, that magnifies one rounding error until
# eager mode disagrees with itself. So it runs in f64 alone, and makes two iterations a call.
LBFGS_SETTINGS = {"max_iter": 2, "max_eval": 4}


def training(weights, optimizer, has_closure):
    sign = -1 if optimizer.defaults.get("maximize") else 1  # or the loss would grow without bound

    def step(x, y):
        def closure():
            optimizer.zero_grad()
            loss = sign * F.mse_loss((x @ weights[0]).tanh() @ weights[1], y)
            loss.backward()
            return loss

        if has_closure:
            return optimizer.step(closure).detach()
        loss = closure()
        optimizer.step()
        return loss.detach()

    return step


def calls(info, dtype, settings, has_closure, make_schedulers, jit, widen):
    data = torch.Generator().manual_seed(0)

    def uniform(*shape):
        return (torch.rand(shape, generator=data) - 0.5).to(torch.float64 if widen else dtype)

    weights = [uniform(5, 7).requires_grad_(), uniform(7, 3).requires_grad_()]  # Muon takes only matrices
    is_lbfgs = info.optim_cls is torch.optim.LBFGS
    optimizer = info.optim_cls(weights, **copy.deepcopy(settings), **LBFGS_SETTINGS if is_lbfgs else {})
    schedulers = [make(optimizer) for make in make_schedulers]
    step = jit(training(weights, optimizer, has_closure))
    for call in range(CALLS):
        loss = attempt(step, uniform(64, 5), uniform(64, 3))
        for scheduler in schedulers:
            scheduler.step(*[float(call)] if isinstance(scheduler, ReduceLROnPlateau) else [])
        yield loss, weights, [weight.grad for weight in weights], optimizer.state_dict()


def scenarios(info, dtype):
    """Each configuration runs bare, with a closure, and with one of the lists of schedulers, which take turns."""
    configurations = common_optimizers._get_optim_inputs_including_global_cliquey_kwargs(
        "cpu", dtype, info, skip=("differentiable",)
    )
    found = []
    for index, configuration in enumerate(configurations):
        schedulers = info.scheduler_inputs[index % len(info.scheduler_inputs)]
        ways = [(True, ()), (info.step_requires_closure, schedulers)]
        if not info.step_requires_closure:
            ways.append((False, ()))
        found += [functools.partial(calls, info, dtype, configuration.kwargs, *way) for way in ways]
    return found


def entries():
    return [
        Entry(info.name, label, functools.partial(scenarios, info, dtype))
        for info in common_optimizers.optim_db
        for label, dtype in FLOATS.items()
        if not info.only_supports_sparse_grads and (info.optim_cls, label) != (torch.optim.LBFGS, "f32")
    ]
