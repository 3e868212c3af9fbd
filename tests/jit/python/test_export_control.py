"""Exported steps with torch.scan, map and cond. The oracle is Python's own loop or branch, in eager mode."""

import copy

import pytest
import stepjit
import torch
import torch.nn.functional as F
from exporting import Exported, assert_state
from support import refused
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan

LENGTH = stepjit.Dim("length", min=2, max=300)


def python_scan(turn, state, x, reverse=False):
    outputs = []
    for row in x.flip(0) if reverse else x:
        state, output = turn(state, row)
        outputs.append(output)
    return state, torch.stack(outputs[::-1] if reverse else outputs)


def python_map(function, x, *others):
    return torch.stack([function(row, *others) for row in x])


class Model(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.a, self.b, self.cell, self.function = nn.Linear(3, 3), nn.Linear(3, 3), nn.LSTMCell(3, 3), forward
        self.scan, self.map, self.cond = scan, map_rows, torch.cond

    def forward(self, x):
        return self.function(self, x)


def plain(model, x):
    def turn(h, row):
        h = torch.tanh(model.a(row) + model.b(h))
        return h, h * 2

    last, outputs = model.scan(turn, torch.zeros(x.shape[1], 3), x)
    return outputs + last


def lstm(model, x):
    def turn(state, row):
        h, c = model.cell(row, state)
        return (h, c), h.clone()

    first = model.b(x[0])
    return model.scan(turn, (first, first.tanh()), model.a(x), reverse=True)[1]


def derived_weights(model, x):
    """It closes over two tensors, of which one is computed from the other."""
    w = model.a.weight.tanh()
    u = w @ model.b.weight

    def turn(state, row):
        h, count = state
        return (torch.tanh(row @ w + h @ u), count + 1), (h / (count + 1)).sum()

    return model.scan(turn, (x[0].clone(), torch.zeros((), dtype=torch.int64)), x)[1]


def layers(model, x):
    """By the time of the gradient, the function's variables hold other values."""
    for layer, scale in (model.a, 0.5), (model.b, 2.0):
        x = model.scan(lambda h, row: ((h := layer(h + row).tanh()), scale * h.detach() * h), x[0].clone(), x)[1]  # noqa: B023
    return x


def scan_in_a_scan(model, x):
    def turn(h, row):
        h = model.scan(lambda h, weight: (torch.tanh(h * weight + row), h * 2), h, model.a.weight)[0]
        return h, model.b(h)

    return model.scan(turn, model.a(x[0]), x)[1]


def rows(model, x):
    return model.map(lambda row, shift: model.a(row).sin() + shift, x, model.b(x[0]))


def trainer(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, optimizer


def pair(forward, folder, example, **options):
    torch.manual_seed(0)
    model = Model(forward)
    twin = copy.deepcopy(model)
    twin.scan, twin.map, twin.cond = python_scan, python_map, None
    step, optimizer = trainer(model)
    return Exported(stepjit.jit(step, model, optimizer), folder, example, **options), twin


def assert_trains_alike(exported, twin, batches):
    (step, optimizer), fields = trainer(twin), [name for *_, name in exported.fields]
    for x in batches:
        loss = torch.zeros((), dtype=torch.float64)
        sizes = zip(("length", "batch"), x.shape, strict=False)
        exported(x=x, output0=loss, **{name: size for name, size in sizes if name in fields})
        assert loss.item() == pytest.approx(step(x), rel=1e-4)
    assert_state(exported.saved(), twin, optimizer, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("forward", [plain, lstm, derived_weights, layers, scan_in_a_scan, rows])
def test_one_export_serves_every_length(forward, tmp_path):
    exported, twin = pair(forward, tmp_path, torch.randn(5, 4, 3), dynamic={"x": {0: LENGTH}})
    assert_trains_alike(exported, twin, [torch.randn(length, 4, 3) for length in (5, 2, 70, 9)])


def test_the_batch_may_be_dynamic_too(tmp_path):
    dynamic = {"x": {0: LENGTH, 1: stepjit.Dim("batch", min=2, max=20)}}
    exported, twin = pair(plain, tmp_path, torch.randn(5, 4, 3), dynamic=dynamic)
    assert_trains_alike(exported, twin, [torch.randn(7, 2, 3), torch.randn(3, 19, 3)])


def test_a_short_scan_of_one_length(tmp_path):
    exported, twin = pair(lstm, tmp_path, torch.randn(4, 2, 3))
    assert_trains_alike(exported, twin, [torch.randn(4, 2, 3) for _ in range(2)])


def test_the_object_does_not_grow_with_the_length(tmp_path):
    """The plan around the loop is made for the example's sizes, which moves the bytes by up to a third."""
    sizes = []
    for length in (10, 1000, 10000):
        step, optimizer = trainer(model := Model(plain))
        x, dynamic = torch.randn(length, 4, 3), {"x": {0: stepjit.Dim("length", min=2)}}
        stepjit.jit(step, model, optimizer).export(tmp_path / "step.o", x, dynamic=dynamic)
        sizes.append((tmp_path / "step.o").stat().st_size)
    assert max(sizes) < 1.5 * min(sizes)


def test_cond_takes_either_branch_and_no_nan_from_the_other(tmp_path):
    def branch(model, x):
        scale = model.b.bias.exp()
        if model.cond is None:
            return model.a((x * scale).sqrt()) if x.sum() > 0 else x * scale + 0 * model.a(x)
        return model.cond(x.sum() > 0, lambda x: model.a((x * scale).sqrt()), lambda x: x * scale, (x,))

    exported, twin = pair(branch, tmp_path, torch.rand(4, 3))
    assert_trains_alike(exported, twin, [sign * torch.rand(4, 3) for sign in (1, -1, 1, -1)])


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w):
        context.save_for_backward(x, w)
        return x * w

    @staticmethod
    def backward(context, grad):
        x, w = context.saved_tensors
        return grad * w, (grad * x).sum(0)


def reading(model, x):
    return model.scan(lambda h, row: (model.a(h) * row.sum().item(), row + 1), x[0], x)[0]


def drawing(model, x):
    return model.scan(lambda h, row: (F.dropout(model.a(h + row)), row + 1), x[0], x)[0]


def writing(model, x):
    total = torch.zeros(4, 3)
    return model.scan(lambda h, row: (model.a(h), total.add_(row) + 1), x[0], x)[0]


def with_a_function(model, x):
    return model.scan(lambda h, row: (Scaled.apply(h + row, model.a.bias), row + 1), x[0], x)[0]


def indexing(model, x):
    return model.cond(x.sum() > 0, lambda i: model.a.weight[i], lambda i: model.b.weight * 2, (x[0, 0].long(),))


def unbounded(model, x):
    return torch.while_loop(lambda x: x.sum() < 0, lambda x: (model.a(x),), (x,))[0]


def nested(model, x):
    return model.scan(lambda h, row: (unbounded(model, h), row + 1), x[0], x)[0]


def carrying_an_int(model, x):
    return torch.while_loop(lambda i, x: x.sum() < i, lambda i, x: (i + 1, model.a(x)), (0, x))[1]


@pytest.mark.parametrize(
    ("forward", "message", "line"),
    [
        (reading, "reads a tensor's value", "item()"),
        (drawing, "draws random numbers", "dropout"),
        (writing, "changes a tensor that it has not made", "add_"),
        (with_a_function, "straight to an autograd.Function", "Scaled.apply"),
        (indexing, "may fail on its data", "weight[i]"),
        (nested, "calls while_loop", "while_loop"),
        (carrying_an_int, "must be tensors", "while_loop"),
    ],
)
def test_what_cannot_be_exported_is_refused(forward, message, line, tmp_path):
    with refused(message, line):
        pair(forward, tmp_path, torch.rand(5, 4, 3))


def test_the_gradient_of_a_while_loop_needs_the_most_turns(tmp_path):
    with refused("give max_turns", "while_loop"):
        pair(unbounded, tmp_path, torch.rand(4, 3))
