"""Exported steps with torch.while_loop. The oracle is Python's own loop, in eager mode."""

import copy

import pytest
import stepjit
import torch
from exporting import BATCH, Exported, Refused, assert_state
from torch import nn
from torch._higher_order_ops.scan import scan

MOST_TURNS = 40


class Model(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.a, self.b, self.table, self.function = nn.Linear(3, 3), nn.Linear(3, 3), nn.Embedding(12, 3), forward
        self.turns = None  # a list in the oracle

    def loop(self, condition, body, state):
        if self.turns is None:
            return torch.while_loop(condition, body, state)
        self.turns.append(0)
        while condition(*state):
            state = body(*state)
            self.turns[-1] += 1
        return state

    def forward(self, x):
        unused = sum(it.sum() for it in self.parameters()) * 0  # a loop without turns gives zeros too
        return self.function(self, x) + unused


def growing(model, x):
    scale = model.b.bias.exp() + 1
    return model.loop(lambda h: h.square().mean() < 9, lambda h: (h * scale + h * model.a(h).tanh() / 4,), (x,))[0]


def counting(model, x):
    def turn(count, state):
        h = torch.tanh(model.a(state["h"]) + x)
        return count + 1, {"h": h, "total": state["total"] + h.sum(1)}

    first = torch.tensor(0), {"h": model.b(x), "total": x.sum(1)}
    count, state = model.loop(lambda count, _: count * x.abs().mean() < 0.2, turn, first)
    return state["total"] / (count + 1)


def indexing(model, x):
    def turn(i, h):
        return i + 1, torch.tanh(model.a(h) + model.table(i))

    return model.loop(lambda i, _: i * x.abs().mean() < 0.1, turn, (torch.tensor(0), model.b(x)))[1]


def twice(model, x):
    return growing(model, growing(model, x) / 50)


def with_a_scan(model, x):
    def cell(h, row):
        return torch.tanh(h + row), h * 2

    def turn(i, h):
        if model.turns is None:
            return i + 1, scan(cell, h, model.a.weight)[0]
        for row in model.a.weight:
            h, _ = cell(h, row)
        return i + 1, h

    return model.loop(lambda i, _: i * x.abs().mean() < 0.1, turn, (torch.tensor(0), model.b(x)))[1]


def selected(model, x):
    """Its state has a size that depends on data."""
    return growing(model, x[x[:, 0] >= x[:, 0].mean()]).sum(0)


def trainer(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.5)

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, optimizer


def pair(forward, folder, **options):
    torch.manual_seed(0)
    model = Model(forward).double()
    twin = copy.deepcopy(model)
    twin.turns = []
    step, optimizer = trainer(model)
    return Exported(stepjit.jit(step, model, optimizer), folder, batch(1), **options), twin


def batch(scale, rows=4):
    return scale * (torch.rand(rows, 3, dtype=torch.float64) + 0.5)


def loss_of(exported, x, **sizes):
    loss = torch.zeros((), dtype=torch.float64)
    exported(x=x, output0=loss, **sizes)
    return loss.item()


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("forward", [growing, counting, indexing, twice, with_a_scan, selected])
def test_it_trains_through_as_many_turns_as_its_data_says(forward, is_dynamic, tmp_path):
    exported, twin = pair(forward, tmp_path, max_turns=MOST_TURNS, dynamic={"x": {0: BATCH}} if is_dynamic else None)
    step, optimizer = trainer(twin)
    for scale, rows in (0.012, 2), (5, 40), (0.05, 7), (1, 4):
        x = batch(scale, rows if is_dynamic else 4)
        assert loss_of(exported, x, **({"batch": rows} if is_dynamic else {})) == pytest.approx(step(x), rel=1e-9)
    assert len(set(twin.turns)) > 2
    assert_state(exported.saved(), twin, optimizer)


@pytest.mark.parametrize(
    ("forward", "scale", "message"),
    [(growing, 0, f"has not ended after {MOST_TURNS} turns"), (indexing, 0.005, "12 is out of range")],
)
def test_a_call_that_fails_in_the_loop_changes_nothing(forward, scale, message, tmp_path):
    exported, twin = pair(forward, tmp_path, max_turns=MOST_TURNS)
    before = exported.saved()
    with pytest.raises(Refused, match=rf"test_export_while.py:\d+: .*{message}"):
        loss_of(exported, batch(scale))
    torch.testing.assert_close(exported.saved(), before, rtol=0, atol=0)
    x = batch(1)
    assert loss_of(exported, x) == pytest.approx(trainer(twin)[0](x), rel=1e-9)


def test_a_size_without_a_maximum_may_not_outgrow_the_example(tmp_path):
    exported, twin = pair(growing, tmp_path, max_turns=MOST_TURNS, dynamic={"x": {0: stepjit.Dim("batch", min=2)}})
    x = batch(1, 3)
    assert loss_of(exported, x, batch=3) == pytest.approx(trainer(twin)[0](x), rel=1e-9)
    with pytest.raises(Refused, match="but batch is 5"):
        loss_of(exported, batch(1, 5), batch=5)


def collatz(n):
    def turn(n, count):
        return torch.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1

    return torch.while_loop(lambda n, _: n != 1, turn, (n, torch.zeros_like(n)))[1]


@pytest.mark.parametrize("max_turns", [None, 111])
def test_a_loop_without_a_gradient_needs_no_bound(max_turns, tmp_path):
    exported, count = Exported(stepjit.jit(collatz), tmp_path, torch.tensor(6), max_turns=max_turns), torch.tensor(-1)
    for n, turns in (1, 0), (6, 8), (27, 111):
        exported(n=torch.tensor(n), output0=count)
        assert count == turns
    if max_turns:
        with pytest.raises(Refused, match="has not ended after 111 turns"):
            exported(n=torch.tensor(54), output0=count)


def test_an_endless_loop_does_not_start_after_a_failed_check(tmp_path):
    def step(table, i):
        return collatz(table[i].sum())

    table, count = torch.tensor([6, 0, 0]), torch.tensor(-1)
    exported = Exported(stepjit.jit(step), tmp_path, table, torch.tensor([0]))
    with pytest.raises(Refused, match="out of range"):
        exported(table=torch.zeros_like(table), i=torch.tensor([7]), output0=count)


def test_python_may_branch_on_its_result(tmp_path):
    def step(n):
        return 2 * n if collatz(n) == 8 else n

    exported, count = Exported(stepjit.jit(step), tmp_path, torch.tensor(6)), torch.tensor(-1)
    exported(n=torch.tensor(40), output0=count)
    assert count == 80
    with pytest.raises(Refused, match="another branch"):
        exported(n=torch.tensor(27), output0=count)
