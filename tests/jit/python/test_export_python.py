"""The Python that an exported step may hold, and what is said of any other."""

import contextvars
import copy
import math
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import stepjit
import torch
import torch.nn.functional as F
from exporting import BATCH, Exported, Refused, assert_state
from support import batch, classifier, refused, training
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error:the exported step")


counter = {"calls": 0}


def counting(x):
    counter["calls"] += 1
    return x + 1


def accumulating(x, weight=torch.ones(3, requires_grad=True)):  # noqa: B008
    (x * weight).sum().backward()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.linalg.matrix_exp(x[:3]), r"aten\.linalg_matrix_exp.* runs in PyTorch"),
        (lambda x: x * len(x), "fixes batch at 6"),
        (lambda x: x * round(x.size(0) / 4), "computes RoundToInt"),
        (counting, r"assigns to counter\['calls'\]"),
        (accumulating, "uses the gradient that"),
        (lambda x: "text", "holds a str"),
        (lambda x, lazy=nn.LazyLinear(2): lazy(x), "initialises a lazy module"),  # noqa: B008
        (lambda x: x.numpy(), "numpy gives access to a tensor's memory"),
        (lambda x: x[x > 0], "depends on data, so it cannot be that of an exported step's result"),
        (lambda x: x * round(x.sum().item(), 2), "needs the exact value"),
        (lambda x: x.sum().item() / x.size(0), "a dynamic size and a number that it has read"),
        (lambda x: x + 1 if torch.rand(()) < 0.5 else x, "branches on a random number"),
        (lambda x, own=torch.Generator(): x + torch.rand(3, generator=own), "is given a generator"),  # noqa: B008
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, function, message):
    dynamic = {"x": {0: stepjit.Dim("batch", min=3, max=40)}}
    with pytest.raises(stepjit.UnsupportedError, match=message):
        stepjit.jit(function).export(tmp_path / "step.o", torch.randn(6, 3), dynamic=dynamic)
    assert not list(tmp_path.iterdir())


class Lion(torch.optim.Optimizer):
    def __init__(self, parameters, lr, betas=(0.9, 0.99)):
        super().__init__(parameters, {"lr": lr, "betas": betas})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            first, second = group["betas"]
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state["average"] = torch.zeros_like(p)
                p.add_((state["average"] * first + p.grad * (1 - first)).sign(), alpha=-group["lr"])
                state["average"].lerp_(p.grad, 1 - second)


def weights_and_state(exported):
    return {name: tensor for name, tensor in exported.saved().items() if not name.startswith("captured/")}


@pytest.mark.parametrize("warm_up", [0, 2])
@pytest.mark.parametrize("optimizer", [torch.optim.Rprop, torch.optim.ASGD, torch.optim.Adafactor, Lion])
def test_an_optimizer_without_a_node(tmp_path, optimizer, warm_up):
    it, loss = classifier(optimizer), torch.empty(())
    for _ in range(warm_up):
        it.step(*batch())
    exported = Exported(stepjit.jit(it.step, it.model, it.optimizer), tmp_path, *batch())
    assert bool(it.optimizer.state) == bool(warm_up)
    for lr in 0.05, 0.02, 0.01:
        (x, y), settings = batch(), {} if optimizer is torch.optim.Rprop else {"lr": lr}
        exported(x=x, y=y, output0=loss, **settings)
        it.optimizer.param_groups[0] |= settings
        torch.testing.assert_close(loss, it.step(x, y))
    assert_state(weights_and_state(exported), it.model, it.optimizer)


def test_a_first_step_that_differs_from_later_ones_must_have_run(tmp_path):
    it = classifier(momentum=0.9, dampening=0.5)
    step, (x, y) = stepjit.jit(it.step, it.model, it.optimizer), batch()
    with refused("run one step before the export", "optimizer.step()"):
        step.export(tmp_path / "step.o", x, y)
    assert not it.optimizer.state
    it.step(x, y)
    exported = Exported(step, tmp_path, x, y)
    exported(x=x, y=y, output0=torch.empty(()))
    it.step(x, y)
    assert_state(exported.saved(), it.model, it.optimizer)


def test_a_read_after_the_update_leaves_the_users_objects_alone(tmp_path):
    it = classifier(torch.optim.Adam, lambda: nn.BatchNorm1d(8), weight_decay=0)
    it.step(*batch())

    def function(x, y):
        it.model.train()
        it.step(x, y)
        return it.model[0].weight.norm().item(), it.model[1].num_batches_tracked.item()

    def observe():
        tensors = [*it.model.state_dict(keep_vars=True).values()]
        objects = [*it.optimizer.param_groups[0].values(), *(p.grad for p in it.model.parameters())]
        return [x._version for x in tensors], list(map(id, objects)), it.model.training

    it.model.eval()
    before, values = observe(), copy.deepcopy((it.model.state_dict(), it.optimizer.state_dict()["state"]))
    (x, y), results = batch(), {"output0": torch.empty((), dtype=torch.float64), "output1": torch.tensor(0)}
    exported = Exported(stepjit.jit(function, it.model, it.optimizer), tmp_path, x, y)
    assert observe() == before
    torch.testing.assert_close((it.model.state_dict(), it.optimizer.state_dict()["state"]), values, rtol=0, atol=0)
    exported(x=x, y=y, **results)
    assert [result.item() for result in results.values()] == pytest.approx(function(x, y))


def test_an_obstacle_ends_the_call_before_it_has_its_effect(tmp_path, capsys):
    log = []

    def logging(x):
        try:
            log.append(x.sum())
        except Exception:
            print("caught")
        return x

    with refused("changes log", "log.append"):
        stepjit.jit(logging).export(tmp_path / "step.o", torch.ones(3))
    with refused(r"calls print\(\)", "print(1)"):
        stepjit.jit(lambda x: print(1)).export(tmp_path / "step.o", torch.ones(3))
    with pytest.raises(stepjit.UnsupportedError):
        stepjit.jit(counting).export(tmp_path / "step.o", torch.ones(3))
    assert (log, capsys.readouterr().out, counter) == ([], "", {"calls": 0})


def test_changes_that_pytorch_would_make_to_a_tensor_are_refused(tmp_path):
    total, weight = torch.zeros(3), torch.ones(3, requires_grad=True)
    with refused("part of an autograd graph", "total.add_"):
        stepjit.jit(lambda x: total.add_(x * weight)).export(tmp_path / "step.o", torch.ones(3))
    with refused("changes the layout", "total.unsqueeze_"):
        stepjit.jit(lambda x: total.unsqueeze_(0) + x).export(tmp_path / "step.o", torch.ones(3))
    with refused("changes weight", "register_post"):
        stepjit.jit(lambda: weight.register_post_accumulate_grad_hook(print)).export(tmp_path / "step.o")
    assert (total.shape, total.grad_fn, weight._post_accumulate_grad_hooks) == ((3,), None, None)


def test_an_assignment_to_a_part_of_an_argument_is_refused(tmp_path):
    def function(record):
        record.count += 1
        return record.x * record.count

    record = SimpleNamespace(x=torch.ones(3), count=1000)
    with refused(r"assigns to args\[0\]\.count", "+= 1"):
        stepjit.jit(function).export(tmp_path / "step.o", record)
    assert record.count == 1000


def test_a_mistake_in_the_step_is_pytorchs_own_error(tmp_path):
    with pytest.raises(RuntimeError, match="invalid for input of size 3") as caught:
        stepjit.jit(lambda x: x.view(2, 2)).export(tmp_path / "step.o", torch.ones(3))
    assert not isinstance(caught.value, stepjit.Error)


def test_integers_and_functions_of_arguments(tmp_path):
    def function(x, row, epoch):
        return x[row] * (epoch + 1) * math.cos(epoch / 10), epoch % 3

    x, results = torch.randn(5, 4), {"output0": torch.empty(4), "output1": torch.tensor(0)}
    exported = Exported(stepjit.jit(function), tmp_path, x, 0, 0)
    exported(x=x, row=3, epoch=8, **results)
    torch.testing.assert_close(results["output0"], function(x, 3, 8)[0])
    assert results["output1"] == 2


def test_a_slice_may_move_but_keeps_its_length(tmp_path):
    data, result = torch.randn(10, 3), torch.empty(3)

    def function(first, count):
        rows = data[first : first + count]
        return rows.sum(0) / len(rows)

    exported = Exported(stepjit.jit(function), tmp_path, 0, 4)
    exported(first=6, output0=result)
    torch.testing.assert_close(result, function(6, 4))
    for wrong in {"first": 7}, {"first": -5}, {"count": 3}:
        with pytest.raises(Refused, match="the step needs"):
            exported(output0=result, **wrong)


def test_python_computes_with_numbers_that_it_reads(tmp_path):
    def function(x, scale):
        positive, (low, high) = (x > 0).sum().item(), torch.stack([x.min(), x.max()]).tolist()
        assert not math.isnan(low) and high * scale < 100
        return x / (high - low), (positive + 1) / len(x)

    x, results = torch.randn(9), {"output0": torch.empty(9), "output1": torch.empty((), dtype=torch.float64)}
    exported = Exported(stepjit.jit(function), tmp_path, -x.abs(), 1.0)
    exported(x=x, scale=2.0, **results)
    torch.testing.assert_close(results["output0"], function(x, 2.0)[0])
    assert results["output1"].item() == function(x, 2.0)[1]
    with pytest.raises(Refused, match="takes another branch"):
        exported(x=x.fill_(10), scale=10.0, **results)


def test_a_number_that_meets_a_dynamic_size_is_checked(tmp_path):
    def function(x, scale, limit):
        return x * (scale / x.size(0)) * (limit if limit < x.size(0) else 0.0)

    x, result, dynamic = torch.randn(9), torch.empty(9), {"x": {0: stepjit.Dim("n", min=3)}}
    exported = Exported(stepjit.jit(function), tmp_path, x[:6], 1.5, 2.5, dynamic=dynamic)
    exported(n=9, x=x, output0=result)
    torch.testing.assert_close(result, function(x, 1.5, 2.5))
    for name in "scale", "limit":
        with pytest.raises(Refused, match=f"but {name} is 4"):
            exported(n=3, x=x, output0=result, **{name: 4.0})


def test_slices_follow_a_dynamic_length(tmp_path):
    positions = nn.Parameter(torch.randn(8, 3))
    optimizer = torch.optim.SGD([positions], lr=0.1)
    step = training(lambda x: (x[:, :, :] + positions[: x.size(1)])[:, -1] @ torch.eye(3), optimizer)
    dynamic = {"x": {0: BATCH, 1: stepjit.Dim("length", min=2, max=8)}, "y": {0: BATCH}}
    exported = Exported(stepjit.jit(step, optimizer), tmp_path, torch.randn(6, 8, 3), batch()[1], dynamic=dynamic)
    x, y, loss = torch.randn(4, 5, 3), batch(4)[1], torch.empty(())
    exported(batch=4, length=5, x=x, y=y, output0=loss)
    torch.testing.assert_close(loss, step(x, y))
    torch.testing.assert_close([*exported.saved().values()], [positions.detach()])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(x.view(-1, 2, 2))[0][:, -1]


def under_autocast(model, x):
    with torch.autocast("cpu", torch.bfloat16, enabled=False):
        return model(x)


def under_a_choice_of_attention(model, x):
    with sdpa_kernel(SDPBackend.MATH):
        return model(F.scaled_dot_product_attention(*[x[None, None]] * 3))


def in_a_context(model, x, scale=contextvars.ContextVar("scale", default=2.0)):  # noqa: B008
    token = scale.set(scale.get() * 2)
    try:
        return model(x) * scale.get()
    finally:
        scale.reset(token)


@pytest.mark.parametrize(
    "forward",
    [
        under_autocast,
        in_a_context,
        under_a_choice_of_attention,
        lambda model, x: model(x + torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)),
        lambda model, x: torch.distributions.Categorical(logits=model(x)).probs,
        lambda model, x: torch.ops.aten.tanh.default(model(x)),
        lambda model, x: checkpoint(model, x, use_reentrant=False),
    ],
)
def test_what_training_code_uses(tmp_path, forward):
    model = Recurrent()
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    inner, (x, y), loss = stepjit.jit(forward), batch(), torch.empty(())
    exported = Exported(stepjit.jit(training(lambda x: inner(model, x), optimizer), model, optimizer), tmp_path, x, y)
    for _ in range(2):
        exported(x=x, y=y, output0=loss, lr=scheduler.get_last_lr()[0])
        torch.testing.assert_close(loss, training(lambda x: forward(model, x), optimizer)(x, y))
        scheduler.step()
    assert_state(exported.saved(), model, optimizer)


def test_a_warning_is_given_by_the_export(tmp_path):
    step = stepjit.jit(lambda x: warnings.warn("mind", stacklevel=1) or x + 1)
    with pytest.warns(UserWarning, match="mind"):
        step.export(tmp_path / "step.o", torch.ones(3))


def test_a_checkpoint_that_would_update_statistics_twice_is_refused(tmp_path):
    norm = nn.BatchNorm1d(4)
    with refused("checkpoint.. changes a tensor", "checkpoint(norm"):
        stepjit.jit(lambda x: checkpoint(norm, x, use_reentrant=False)).export(tmp_path / "step.o", batch()[0])


def test_numpy_computes_with_plain_numbers(tmp_path):
    scale = np.sqrt(np.float32(3))

    def function(x):
        return x.view(int(np.prod(x.shape))) / np.sqrt(x.shape[1]) * (np.log(2.0) * scale + np.pi)

    x, result = torch.randn(2, 4), torch.empty(8)
    Exported(stepjit.jit(function), tmp_path, x)(x=x, output0=result)
    torch.testing.assert_close(result, function(x))
    with pytest.raises(stepjit.UnsupportedError, match=r"test_export_python\.py"):
        stepjit.jit(lambda x: x * np.random.rand()).export(tmp_path / "random.o", x)
