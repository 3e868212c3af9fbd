"""Exported steps with sizes that depend on data. The oracle is eager mode, at every count."""

import contextlib
import copy
import re

import pytest
import stepjit
import torch
import torch.nn.functional as F
from exporting import Exported, Refused, assert_state
from support import refused
from torch import nn
from torch._higher_order_ops.map import map as map_rows

ROWS = 6
BATCH = stepjit.Dim("batch", min=2, max=40)


def labelled(model, x, y):
    mask = y >= 0
    return F.cross_entropy(model(x)[mask], y[mask])


def selected_first(model, x, y):
    mask = y >= 0
    return F.mse_loss(model(x[mask]).tanh(), x[mask], reduction="sum")


def equal_masks(model, x, y):
    return F.cross_entropy(model(x)[y >= 0], y[y >= 0], reduction="sum")


def two_masks(model, x, y):
    return model(x)[y >= 0].square().sum() + model(x)[y < 0].sin().sum()


def changed_mask(model, x, y):
    mask = y >= 0
    first = x[mask].square().sum()
    return first + model(x)[mask.logical_not_()].sin().sum()


def elements(model, x, y):
    return model(x).masked_select((y >= 0)[:, None]).square().sum()


def positions(model, x, y):
    (rows,) = torch.where(y >= 0)
    return model(x)[rows].sin().sum() * (y >= 0).nonzero().cos().sum() / 10


def by_size(model, x, y):
    chosen = model(x)[y >= 0]
    return chosen.square().sum() / (chosen.shape[0] + 1)


def put_back(model, x, y):
    mask, out = y >= 0, model(x)
    out[mask] = model(x[mask]).tanh()
    return out.square().mean()


def distinct(model, x, y):
    values, inverse, counts = y.unique(return_inverse=True, return_counts=True)
    return (model(x).square().sum(1) / (inverse + 1)).mean() + (values * counts.square()).sum()


def trainer(model, loss_of):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(model, x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step, optimizer


def batch(rows, count):
    y = torch.full((rows,), -1)
    y[torch.randperm(rows)[:count]] = torch.randint(3, (count,))
    return torch.randn(rows, 3), y


def pair(loss_of, folder, count=3, **options):
    torch.manual_seed(0)
    model = nn.Linear(3, 3)
    twin, (step, optimizer) = copy.deepcopy(model), trainer(model, loss_of)
    return Exported(stepjit.jit(step, model, optimizer), folder, *batch(ROWS, count), **options), twin


def assert_trains_alike(exported, twin, loss_of, sizes):
    (step, optimizer), is_dynamic = trainer(twin, loss_of), "batch" in [name for *_, name in exported.fields]
    for rows, count in sizes:
        (x, y), loss = batch(rows, count), torch.zeros(())
        exported(x=x, y=y, output0=loss, **({"batch": rows} if is_dynamic else {}))
        assert loss.item() == pytest.approx(step(x, y).item(), rel=1e-4, nan_ok=not count)
    state = {name: it for name, it in exported.saved().items() if name != "random/state"}
    assert_state(state, twin, optimizer, rtol=1e-4, atol=1e-5)


LOSSES = [
    labelled,
    selected_first,
    equal_masks,
    two_masks,
    changed_mask,
    elements,
    positions,
    by_size,
    put_back,
    distinct,
]


def outcome_of(loss_of):
    """For some operators, PyTorch 2.10 itself needs the value of the count."""
    if torch.__version__ < (2, 11) and loss_of in (selected_first, equal_masks, elements):
        return pytest.raises(stepjit.UnsupportedError, match="needs the value of a size")
    return contextlib.nullcontext()


@pytest.mark.parametrize("loss_of", LOSSES)
def test_one_export_serves_every_count(loss_of, tmp_path):
    with outcome_of(loss_of):
        assert_trains_alike(*pair(loss_of, tmp_path), loss_of, [(ROWS, count) for count in (3, 0, 1, ROWS, 2)])


@pytest.mark.parametrize("loss_of", LOSSES)
def test_the_batch_may_be_dynamic_too(loss_of, tmp_path):
    with outcome_of(loss_of):
        exported, twin = pair(loss_of, tmp_path, dynamic={"x": {0: BATCH}, "y": {0: BATCH}})
        assert_trains_alike(exported, twin, loss_of, [(9, 4), (2, 0), (5, 1), (40, 40)])


@pytest.mark.parametrize("count", [0, 1, ROWS])
def test_the_count_of_the_example_is_not_kept(count, tmp_path):
    assert_trains_alike(*pair(labelled, tmp_path, count), labelled, [(ROWS, 4), (ROWS, 1)])


def test_a_batch_may_have_one_row(tmp_path):
    exported, twin = pair(labelled, tmp_path, dynamic={name: {0: stepjit.Dim("batch")} for name in "xy"})
    assert_trains_alike(exported, twin, labelled, [(1, 1), (1, 0), (7, 2)])


def test_the_step_may_read_its_loss_and_return_the_count(tmp_path):
    def step(x):
        chosen = x[x > 0]
        return chosen.sum().item() * 2, torch.full((), chosen.size(0))

    total, count = torch.zeros((), dtype=torch.float64), torch.zeros((), dtype=torch.int64)
    exported = Exported(stepjit.jit(step), tmp_path, torch.arange(-2.0, 3))
    for x in torch.arange(1.0, 6), torch.zeros(5):
        exported(x=x, output0=total, output1=count)
        assert (total.item(), count.item()) == step(x)


def test_counts_that_must_agree_are_checked(tmp_path):
    exported = Exported(stepjit.jit(lambda a, b: a[a > 0].dot(b[b > 0])), tmp_path, torch.ones(3), torch.ones(3))
    a, result = torch.tensor([2.0, 0, 3]), torch.zeros(())
    exported(a=a, b=torch.tensor([0.0, 5, 7]), output0=result)
    assert result.item() == 31
    with pytest.raises(Refused, match="another number of elements"):
        exported(a=a, b=torch.ones(3), output0=result)


def test_a_mask_may_be_random(tmp_path):
    def halves(model, x, y):
        mask = torch.rand(ROWS * 3) < 0.5
        squares = (model(x) - y[:, None]).square().flatten() / 10
        return squares[mask].sum() + squares[~mask].sum()

    assert_trains_alike(*pair(halves, tmp_path), halves, [(ROWS, 3)] * 3)


def length(model, x, y):
    chosen = model(x)[y >= 0]
    return chosen.sum() / len(chosen)


def branching(model, x, y):
    chosen = model(x)[y >= 0]
    return chosen.mean() if chosen.shape[0] > 0 else chosen.sum()


def greatest(model, x, y):
    return model(x)[y >= 0].amax()


def by_inverse(model, x, y):
    _, inverse, counts = y.unique(return_inverse=True, return_counts=True)
    return (model(x).sum(1) / counts[inverse]).sum()


def binned(model, x, y):
    return model(x).sum() * (y + 1).bincount().sum()


def repeated(model, x, y):
    return model(x).repeat_interleave(y + 1, 0).sum()


def in_a_loop(model, x, y):
    return map_rows(lambda row: row[row > 0].sum(), model(x)).sum()


@pytest.mark.parametrize(
    ("loss_of", "message", "line"),
    [
        (length, "needs the value of a size that depends on data", "len(chosen)"),
        (branching, "needs the value of a size that depends on data", "shape[0] > 0"),
        (greatest, "depends on data", "amax"),
        (binned, "has no bound", "bincount"),
        (repeated, "has no bound", "repeat_interleave"),
        (in_a_loop, "makes a size that depends on data", "row > 0"),
    ],
)
def test_what_needs_the_count_is_refused(loss_of, message, line, tmp_path):
    map_rows(torch.sin, torch.ones(2))  # PyTorch 2.10 imports modules the first time, which a step may not
    with refused(message, line):
        pair(loss_of, tmp_path)


def test_a_selection_is_neither_a_result_nor_indexed(tmp_path):
    with pytest.raises(stepjit.UnsupportedError, match=r"depends on data, so it cannot be that of .* result"):
        stepjit.jit(lambda x: x[x > 0]).export(tmp_path / "step.o", torch.randn(9))
    with pytest.raises(stepjit.UnsupportedError, match=r"depends on data, so it cannot be that of .* range of indices"):
        pair(by_inverse, tmp_path)


def workspace_of(exported):
    return int(re.search(r"#define STEP_WORKSPACE_BYTES_FOR\(threads\) \D*(\d+)", exported.header)[1])


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("total", [labelled, two_masks, changed_mask, positions, put_back, distinct])
def test_a_plan_for_memory_serves_every_count(total, is_dynamic, tmp_path):
    rows = 256

    def loss_of(*args):
        return total(*args) / 64  # a sum over so many rows would make the training diverge

    torch.manual_seed(0)
    hidden = [it for _ in range(5) for it in (nn.Linear(16, 16), nn.Tanh())]
    model = nn.Sequential(nn.Linear(3, 16), *hidden, nn.Linear(16, 3))
    twin, (step, optimizer) = copy.deepcopy(model), trainer(model, loss_of)
    size = stepjit.Dim("batch", min=2, max=rows)

    def export(folder, limit):
        (tmp_path / folder).mkdir()
        dynamic = {"x": {0: size}, "y": {0: size}} if is_dynamic else None
        function = stepjit.jit(step, model, optimizer)
        return Exported(function, tmp_path / folder, *batch(rows, 100), dynamic=dynamic, max_workspace=limit)

    with pytest.raises(stepjit.Error, match="the least that it can do with") as caught:
        export("none", 1)
    exported = export("least", int(str(caught.value).split()[-1]))
    assert workspace_of(exported) < 0.75 * workspace_of(export("quickest", 1 << 40))
    sizes = [(rows, 100), (rows, 0), (7 if is_dynamic else rows, 1), (rows, rows)]
    assert_trains_alike(exported, twin, loss_of, sizes)
