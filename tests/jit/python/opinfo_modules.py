"""PyTorch's database of modules, as whole training steps that switch between train and eval mode."""

import copy
import functools

import torch
from opinfo_oracle import FLOATS, Entry, attempt, copied, differentiable, weights_for
from torch.nn.parameter import is_lazy
from torch.testing._internal.common_modules import module_db

# Whether each call is in the sample's own mode. Either mode lasts long enough to reach the steady state.
SCHEDULE = (True, True, True, True, False, False, False, False, True)
BATCHES = 3  # with different data, which the calls take in turn


def training(module, optimizer):
    def step(args, kwargs):
        module.zero_grad()
        result = module(*args, **kwargs)
        if outputs := differentiable(result):
            sum((output * weights_for(output)).sum() for output in outputs).backward()
        if optimizer:
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimizer.step()
        return result

    return step


def calls(info, dtype, is_training, batches, jit, widen):
    recipe = copy.deepcopy(batches[0].constructor_input)
    module = info.module_cls(*recipe.args, **recipe.kwargs).to(torch.float64 if widen else dtype)
    parameters = list(module.parameters())
    optimizer = torch.optim.SGD(parameters, lr=0.01, momentum=0.5) if parameters else None
    step = jit(training(module, optimizer))
    for call, is_own_mode in enumerate(SCHEDULE):
        module.train(is_training == is_own_mode)
        batch = batches[call % BATCHES].forward_input
        arguments = copied((batch.args, batch.kwargs), widen)
        result = attempt(step, *arguments)
        state = [tensor for tensor in (*parameters, *module.buffers()) if not is_lazy(tensor)]
        yield result, arguments, state, [tensor.grad for tensor in differentiable((arguments, state))]


def scenarios(info, dtype):
    found = []
    for is_training in (True, False) if info.train_and_eval_differ else (True,):
        torch.manual_seed(1)
        options = {"device": "cpu", "dtype": dtype, "requires_grad": True, "training": is_training}
        samples = zip(*(info.module_inputs_func(info, **options) for _ in range(BATCHES)), strict=True)
        found += [
            functools.partial(calls, info, dtype, is_training, batches)
            for batches in samples
            if batches[0].forward_input is not None
        ]
    return found


def entries():
    return [
        Entry(info.name, label, functools.partial(scenarios, info, dtype))
        for info in module_db
        for label, dtype in FLOATS.items()
        if dtype in info.supported_dtypes("cpu")
    ]
