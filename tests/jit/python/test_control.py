"""torch.cond, while_loop, scan and map, whose functions close over a model."""

import pytest
import stepjit
import torch
from support import compare, state_of
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan

# Its scan refuses an empty sequence, and has a wrong gradient unless the first state requires one.
IS_OLDEST = torch.__version__ < (2, 11)


def branch(x, a, b):
    hidden = b(x)  # only one branch uses it
    return torch.cond(x.sum() > 0, lambda x: a(x).tanh(), lambda x: hidden.sin() * x, (x,))


def nested(x, a, b):
    def inner(x):
        return torch.cond(x[0, 0] > 0, lambda x: b(x).relu(), lambda x: x + torch.ones(3), (x,))

    return torch.cond(x.sum() > 0, lambda x: a(x).tanh(), inner, (x,))


def loop(x, a, b):
    def turn(count, state):
        return count + 1, {"x": a(state["x"]).tanh()}

    turns = (x.sum() > 0) * 2 + 1
    return torch.while_loop(lambda count, _: count < turns, turn, (torch.tensor(0), {"x": b(x)}))[1]["x"]


def recurrence(x, a, b):
    def turn(h, row):
        h = a(h + row).tanh()
        return h, {"y": b(h)}

    last, outputs = scan(turn, torch.zeros(3, requires_grad=IS_OLDEST), x, reverse=True)
    return outputs["y"] + last


def rows(x, a, b):
    return map_rows(lambda row, shift: a(row["x"]) + shift, {"x": x}, b(x[0]))


@pytest.mark.parametrize("forward", [branch, nested, loop, recurrence, rows])
def test_trains_as_in_eager_mode_with_no_fallback(forward):
    def scenario(jit):
        model = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, weight_decay=0.5)  # it moves what has zeros

        @jit
        def step(x):
            optimizer.zero_grad()
            loss = forward(x, *model).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        for sign in (1, -1, 1, -1, 1):
            yield step(sign * torch.rand(4, 3)), state_of(model, optimizer)

    before = stepjit.stats()
    compare(scenario)
    assert stepjit.stats().fallbacks == before.fallbacks
    assert stepjit.stats().compiles > before.compiles


def test_the_branch_that_is_not_taken_neither_fails_nor_draws():
    def scenario(jit):
        table = torch.randn(3, requires_grad=True)

        @jit
        def step(i):
            found = torch.cond(i < 3, lambda i: table[i] * torch.rand(1), lambda i: i.float(), (i,))
            return found.detach() + torch.rand(1)

        for i in (1, 7, 2, 9):
            yield step(torch.tensor([i]))

    compare(scenario)


@pytest.mark.skipif(IS_OLDEST, reason="PyTorch refuses it")
def test_a_scan_of_no_turns():
    layer = nn.Linear(3, 2)

    @stepjit.jit
    def step(h, x):
        last, outputs = scan(lambda h, row: (h + row, layer(row)), h, x)
        (last.sum() + outputs.sum()).backward()
        return last.detach(), outputs.detach()

    last, outputs = step(torch.ones(3), torch.empty(0, 3))
    assert (last.tolist(), outputs.shape, layer.bias.grad.tolist()) == ([1, 1, 1], (0, 2), [0, 0])


def test_a_gradient_goes_through_every_turn_whatever_the_first_state():
    """Eager mode stops at the last turn here, so the oracle is Python's own loop."""
    layer, x = nn.Linear(3, 3), torch.rand(2, 3)

    @stepjit.jit
    def step(x):
        _, y = torch.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, layer(x).tanh()), (torch.tensor(0), x))
        return torch.autograd.grad(y.sum(), layer.bias)

    torch.testing.assert_close(step(x), torch.autograd.grad(layer(layer(x).tanh()).tanh().sum(), layer.bias))


def test_a_loop_of_no_turns_passes_the_gradient_through():
    """Eager mode goes back through one turn that never ran."""
    layer = nn.Linear(2, 2)

    @stepjit.jit
    def step(x):
        (y,) = torch.while_loop(lambda x: x.sum() < 0, lambda x: (layer(x),), (x,))
        return torch.autograd.grad(y.sum(), (x, layer.bias))

    assert [grad.tolist() for grad in step(torch.ones(2, requires_grad=True))] == [[1, 1], [0, 0]]


def _graph_scan(layer, h, x):
    return scan(lambda h, row: ((h := layer(h + row).tanh()), h * row), h, x)[1]


def _graph_cond(layer, h, x):
    return torch.cond(x.sum() > 0, lambda h: layer(h).sin(), lambda h: h * 2, (h,))


def _graph_loop(layer, h, x):
    turns = (x.sum() > 0) + 2
    return torch.while_loop(lambda i, _: i < turns, lambda i, h: (i + 1, layer(h).tanh()), (torch.tensor(0), h))[1]


def _graph_map(layer, h, x):
    return map_rows(lambda row, h: layer(row) * h, x, h)


@pytest.mark.parametrize("forward", [_graph_scan, _graph_cond, _graph_loop, _graph_map])
def test_the_backend_of_torch_compile_leaves_none_to_pytorch(forward):
    torch.manual_seed(0)
    torch.compiler.reset()
    layer, compiled = nn.Linear(3, 3), torch.compile(forward, backend="stepjit", dynamic=True, fullgraph=True)
    fallbacks, compiles = stepjit.stats().fallbacks, [stepjit.stats().compiles]
    for length, sign in (12, 1), (17, -1), (14, 1), (20, -1):
        h, x = torch.randn(4, 3, requires_grad=True), sign * torch.rand(length, 4, 3)
        actual, expected = (
            (y.detach(), torch.autograd.grad(y.square().sum(), (h, layer.weight)))
            for y in (compiled(layer, h, x), forward(layer, h, x))
        )
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
        compiles.append(stepjit.stats().compiles)
    assert stepjit.stats().fallbacks == fallbacks
    graphs = 4 if IS_OLDEST and forward is _graph_map else 2  # that version's Dynamo fixes the length of a map
    assert compiles[0] < compiles[graphs] == compiles[4], compiles
