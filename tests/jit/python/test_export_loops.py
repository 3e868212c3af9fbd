"""Exported steps with Python loops, which are rolled. The oracle is the same Python in eager mode."""

import copy
import itertools
import math
import re

import pytest
import stepjit
import torch
import torch.nn.functional as F
from exporting import BATCH, Exported, Refused, assert_state
from loop_programs import Recurrence, Style, training
from torch import nn

pytestmark = pytest.mark.filterwarnings("error:the exported step")

LENGTH = stepjit.Dim("length", min=10, max=90)
SHORT = stepjit.Dim("length", min=10, max=32)  # an export records the greatest length too


class Trial:
    """An exported training step, and a twin of its model that eager mode trains."""

    def __init__(self, folder, model, make_step, *args, **options):
        self.twin = copy.deepcopy(model)
        own, self.optimizer = (torch.optim.SGD(it.parameters(), 0.05, momentum=0.5) for it in (model, self.twin))
        self.eager = make_step(self.twin, self.optimizer)
        step = stepjit.jit(make_step(model, own), model, own)
        step(*args)  # which makes the momentum
        self.eager(*args)
        self.exported = Exported(step, folder, *args, results=["loss"], **options)

    def check(self, sizes, **args):
        loss = torch.zeros(())
        self.exported(loss=loss, **sizes, **args)
        torch.testing.assert_close(loss, self.eager(**args))
        state = {name: it for name, it in self.exported.saved().items() if not name.startswith("captured/")}
        assert_state(state, self.twin, self.optimizer)


def giving_the_loss(model, optimizer):
    step = training(model, optimizer)
    return lambda x, y: step(x, y)[0]


STYLES = [
    Style("concatenated", "index", "none", "summed"),
    Style("gru", "iterate", "none", "stacked"),
    Style("lstm", "batch_first", "gate", "labels"),
    Style("two_layers", "backwards", "none", "in_place"),
    Style("two_loops", "projected", "none", "concatenated"),
    Style("skip", "narrow", "none", "listed", "read_first"),
    Style("matrices", "tokens", "none", "last", "truncated"),
    Style("gru", "embedded", "schedule", "summed"),
]


@pytest.mark.parametrize("style", STYLES, ids=lambda it: "-".join(vars(it).values()))
def test_any_length_and_batch(tmp_path, style):
    model, is_batch_first = Recurrence(style), style.source in ("batch_first", "narrow")
    dynamic = {"x": {int(is_batch_first): SHORT, int(not is_batch_first): BATCH}, "y": {0: SHORT, 1: BATCH}}
    trial = Trial(tmp_path, model, giving_the_loss, *model.example(12), dynamic=dynamic)
    for length, batch in (10, 2), (11, 40), (27, 9), (32, 3):
        x, y = model.example(length, batch)
        trial.check({"length": length, "batch": batch}, x=x, y=y)


class Cell(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.cell, self.mix, self.function = nn.GRUCell(3, 4), nn.Linear(4, 4), function

    def forward(self, *args):
        return self.function(self, *args)

    def states(self, x, change=lambda t, h: h):
        h, states = torch.zeros(x.size(1), 4), []
        for t in range(len(x)):
            h = change(t, self.cell(x[t], h))
            states.append(h)
        return torch.stack(states)


def updating(model, optimizer):
    def step(x, **others):
        optimizer.zero_grad()
        loss = model(x, *others.values()).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def trial_of(folder, function, dim=LENGTH, length=12):
    dynamic = {"x": {0: dim}} if dim else {}
    return Trial(folder, Cell(function), updating, torch.randn(length, 2, 3), dynamic=dynamic)


def check_lengths(trial, *lengths):
    for length in lengths:
        trial.check({"length": length}, x=torch.randn(length, 2, 3))


def plain(model, x):
    return model.states(x)


def into_a_buffer(model, x):
    h, out = None, torch.empty(2, len(x), 4)
    for t, row in enumerate(x):
        out[:, t] = h = model.cell(row, h)
    return out


def with_a_while(model, x):
    t, h = 0, torch.zeros(2, 4)
    while t < x.shape[0]:
        h, t = model.cell(x[t], h), t + 1
    return h


def both_ways(model, x):
    h, back = None, []
    for row in reversed(x.unbind()):
        back.append(h := model.cell(row, h))
    return model.states(x) + torch.stack(back[::-1])


def with_the_ends_apart(model, x):
    return model.states(x, lambda t, h: h * 2 if t < 2 else h.sin() if t == len(x) - 1 else h)


def by_its_counter(model, x):
    return model.states(x, lambda t, h: h / (t + 1) + (len(x) - t) * 0.01)


def by_its_length(model, x):
    return model.states(x, lambda t, h: h * (1 - 1 / len(x))) / math.sqrt(len(x))


def discounted(model, x):
    total, discount = 0, 1.0
    for h in model.states(x):
        total, discount = total + discount * h, discount * 0.9
    return total


def attending_to_all(model, x):
    keys = model.states(x).transpose(0, 1)
    return model.states(x, lambda t, h: ((keys @ h[..., None]).softmax(1) * keys).sum(1))


@pytest.mark.parametrize(
    "function",
    [
        into_a_buffer,
        with_a_while,
        both_ways,
        with_the_ends_apart,
        by_its_counter,
        by_its_length,
        discounted,
        attending_to_all,
    ],
)
def test_other_loops(tmp_path, function):
    check_lengths(trial_of(tmp_path, function, SHORT), 10, 13, 32)


def test_running_statistics(tmp_path):
    model = Cell(lambda model, x: model.states(x, lambda t, h: model.norm(h).tanh()))
    model.norm = nn.BatchNorm1d(4)
    trial = Trial(tmp_path, model, updating, torch.randn(12, 16, 3), dynamic={"x": {0: LENGTH, 1: BATCH}})
    for length, batch in (10, 40), (31, 24):
        trial.check({"length": length, "batch": batch}, x=torch.randn(length, batch, 3))


def test_a_length_without_a_maximum(tmp_path):
    check_lengths(trial_of(tmp_path, plain, stepjit.Dim("length", min=10)), 10, 400)


def test_an_example_at_the_maximum(tmp_path):
    check_lengths(trial_of(tmp_path, plain, stepjit.Dim("length", min=10, max=30), 30), 10, 29, 30)


def test_two_lengths(tmp_path):
    def translate(model, x, y):
        h = model.states(x)[-1]
        for row in y:
            h = model.mix(h + row).tanh()
        return h

    def make_step(model, optimizer):
        return lambda x, y, step=updating(model, optimizer): step(x, y=y)  # noqa: B008

    dynamic = {"x": {0: LENGTH}, "y": {0: stepjit.Dim("other", min=8, max=50)}}
    args = torch.randn(12, 2, 3), torch.randn(12, 2, 4)
    trial = Trial(tmp_path, Cell(translate), make_step, *args, dynamic=dynamic)
    for length, other in (10, 50), (61, 8), (10, 8):
        trial.check({"length": length, "other": other}, x=torch.randn(length, 2, 3), y=torch.randn(other, 2, 4))


def test_a_number_that_a_turn_takes_stays_an_argument(tmp_path):
    def make_step(model, optimizer):
        return lambda x, leak, step=updating(model, optimizer): step(x, leak=leak)  # noqa: B008

    model = Cell(lambda model, x, leak: model.states(x, lambda t, h: h * (1 - leak)))
    trial = Trial(tmp_path, model, make_step, torch.randn(12, 2, 3), 0.25, dynamic={"x": {0: LENGTH}})
    for length, leak in (10, 0.25), (33, 0.6):
        trial.check({"length": length}, x=torch.randn(length, 2, 3), leak=leak)


def test_a_number_that_meets_the_length_is_checked(tmp_path):
    def make_step(model, optimizer):
        return lambda x, scale, step=updating(model, optimizer): step(x, scale=scale)  # noqa: B008

    model = Cell(lambda model, x, scale: model.states(x) * (scale / len(x)))
    trial = Trial(tmp_path, model, make_step, torch.randn(12, 2, 3), 9.5, dynamic={"x": {0: LENGTH}})
    trial.check({"length": 33}, x=torch.randn(33, 2, 3), scale=9.5)
    with pytest.raises(Refused, match="scale"):
        trial.check({"length": 33}, x=torch.randn(33, 2, 3), scale=2.0)


@pytest.mark.parametrize("draw", [lambda x: F.dropout(x, 0.5) / 2, torch.rand_like, lambda x: torch.rand(x.shape)])
def test_each_turn_draws_numbers_of_its_own(tmp_path, draw):
    def step(x):
        total, draws = torch.zeros_like(x[0]), []
        for row in x:
            draws.append(draw(row))
            total = total * 0.5 + draws[-1]
        return torch.stack(draws), total

    dynamic = {"x": {0: LENGTH, 1: BATCH}}
    exported = Exported(stepjit.jit(step), tmp_path, torch.ones(12, 3, 8), dynamic=dynamic, results=["draws", "total"])
    draws, total = torch.zeros(80, 9, 8), torch.zeros(9, 8)
    exported(x=torch.ones(80, 9, 8), draws=draws, total=total, length=80, batch=9)
    torch.testing.assert_close(total, sum(it * 0.5**age for age, it in enumerate(draws.flip(0))))
    assert len(draws.flatten(1).unique(dim=0)) == 80
    assert abs(draws.mean() - 0.5) < 0.03


def test_a_bad_label_in_a_turn_changes_nothing(tmp_path):
    model = Recurrence(Style(loss="labels"))
    trial = Trial(tmp_path, model, giving_the_loss, *model.example(12), dynamic={"x": {0: LENGTH}, "y": {0: LENGTH}})
    (x, y), before = model.example(40), trial.exported.saved()
    y[25, 1] = 7
    with pytest.raises(Refused, match="label 7"):
        trial.exported(x=x, y=y, length=40, loss=torch.zeros(()))
    torch.testing.assert_close(trial.exported.saved(), before, rtol=0, atol=0)


def test_the_least_length_is_one_that_rolls(tmp_path):
    with pytest.warns(UserWarning, match=r"needs length to be at least \d: .*test_export_loops.py") as caught:
        trial = trial_of(tmp_path, with_the_ends_apart, stepjit.Dim("length", max=40), 3)
    least = int(re.search(r"least (\d)", str(caught[0].message))[1])
    assert caught[0].filename.endswith("exporting.py")
    check_lengths(trial, *range(least, 20))
    with pytest.raises(Refused, match=f"{least} <= length"):
        check_lengths(trial, least - 1)


def counting(model, x):
    h, turns = None, 0
    for row in x:
        turns += 2
        h = model.cell(row, h if turns <= 100 else None)
    return h


def breaking(model, x):
    states = [None]
    for row in x:
        if len(states) > 50:
            break
        states.append(model.cell(row, states[-1]))
    return states[-1]


def over(rows):
    def function(model, x):
        h = None
        for row in rows(x):
            h = model.cell(row, h)
        return h

    return function


def with_two_limits(model, x):
    def change(t, h):
        for limit in 2, 50:
            h = h * 0.9 if t >= limit else h
        return h

    return model.states(x, change)


@pytest.mark.parametrize(
    "function",
    [
        lambda model, x: model.states(x) * 2 if len(x) > 50 else model.states(x),
        lambda model, x: model.states(x) * (1 + x.size(0) // 51),
        lambda model, x: model.states(x, lambda t, h: h.detach() if t == 50 else h),
        lambda model, x: model.states(x, lambda t, h: h.detach() if t < len(x) - 50 else h),
        lambda model, x: model.states(x[-50:]),
        lambda model, x: model.states(x.transpose(0, 1)[:, :50].transpose(0, 1)),
        over(lambda x: list(x)[-50:]),
        over(lambda x: [x[t] for t in range(min(len(x), 50))]),
        over(lambda x: (row for row, _ in zip(x, range(50), strict=False))),
        over(lambda x: itertools.islice(x.unbind(), 50)),
        counting,
        breaking,
        with_two_limits,
    ],
)
def test_what_python_would_do_otherwise_narrows_the_range(tmp_path, function):
    with pytest.warns(UserWarning, match=r"needs length to be at most 50: .*test_export_loops.py:\d+"):
        trial = trial_of(tmp_path, function)
    check_lengths(trial, 10, 50)
    with pytest.raises(Refused, match="length <= 50"):
        check_lengths(trial, 51)


@pytest.mark.parametrize(("length", "bound", "lengths"), [(50, "most 50", (10, 50)), (51, "least 51", (51, 90))])
def test_the_example_chooses_the_branch(tmp_path, length, bound, lengths):
    with pytest.warns(UserWarning, match=f"needs length to be at {bound}"):
        trial = trial_of(tmp_path, lambda model, x: model.states(x) * (2 if len(x) > 50 else 1), length=length)
    check_lengths(trial, *lengths)


def test_one_length_that_is_special_is_refused(tmp_path):
    with pytest.warns(UserWarning, match="holds only where"):
        trial = trial_of(tmp_path, lambda model, x: model.states(x) * (2 if len(x) == 40 else 1))
    check_lengths(trial, 39, 41)
    with pytest.raises(Refused, match="length is 40"):
        check_lengths(trial, 40)


def test_a_length_in_multiples(tmp_path):
    in_pairs = over(lambda x: (x[t : t + 2].sum(0) for t in range(0, len(x), 2)))
    check_lengths(trial_of(tmp_path, in_pairs, stepjit.Dim("length", min=20, max=90, multiple_of=2), 40), 20, 90)


def test_a_detach_in_every_fifth_turn(tmp_path):
    def truncated(model, x):
        return model.states(x, lambda t, h: h.detach() * model.mix.bias if t % 5 == 4 else h)

    check_lengths(trial_of(tmp_path, truncated, stepjit.Dim("length", min=40, max=100, multiple_of=5), 40), 40, 65, 100)


RATES = [1.0] * 50 + [0.5] * 50


def growing(model, x):
    past = x[:0]
    for row in x:
        past = torch.cat([past, row[None]])
    return model.cell(past.sum(0))


def stopping_within_a_list(model, x):
    t, h = 0, None
    for _ in RATES:
        t, h = t + 1, model.cell(x[t], h)
        if t == len(x):
            break
    return h


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda model, x: model.states(x, lambda t, h: h.detach() if t % 50 == 49 else h), "takes a quotient or a rem"),
        (lambda model, x: model.states(x, lambda t, h: h * RATES[t]), "goes through more of a list"),
        (over(lambda x: (row * it for row, it in zip(x, RATES, strict=False))), "goes through more of a list"),
        (stopping_within_a_list, "goes through more of a list"),
        (lambda model, x: model.states(x, lambda t, h: h * 2 if t in (50, 60) else h), "other than by comparing"),
        (lambda model, x: model.states(x, lambda t, h: h * {50: 2.0}.get(t, 1.0)), "other than by comparing"),
        (lambda model, x: model.states(x, lambda t, h: h if 0.99**t > 0.5 else -h), "not a linear function"),
        (lambda model, x: model.states(x) * torch.tensor([len(x)]), "takes other tensors"),
        (lambda model, x: model.states(x, lambda t, h: h * h.sum().item()), "a turn reads a tensor's value"),
        (lambda model, x: model.states(x, lambda t, h: h * h.detach().sigmoid().bernoulli()), "a distribution of its"),
        (lambda model, x: model.states(x, lambda t, h: torch.native_dropout(h, 0.5, True)[0]), "has to be unrolled"),
        (growing, "a loop cannot be rolled"),
    ],
)
def test_what_cannot_have_any_length_is_named(tmp_path, function, message):
    model = Cell(function)
    with pytest.raises(stepjit.UnsupportedError, match=rf"test_export_loops.py:\d+: .*{message}.*cannot be dynamic"):
        stepjit.jit(lambda x: model(x)).export(tmp_path / "step.o", torch.randn(12, 2, 3), dynamic={"x": {0: LENGTH}})
    assert not list(tmp_path.iterdir())


def test_a_range_that_is_too_short_to_roll(tmp_path):
    with pytest.raises(stepjit.UnsupportedError, match=r"cannot be rolled.*allow 16 turns"):
        trial_of(tmp_path, plain, stepjit.Dim("length", max=4), 3)


def with_a_summary(shorten):
    def function(model, x):
        coarse = shorten(x.permute(1, 2, 0)).permute(2, 0, 1)
        return model.states(x).mean(0) + sum(model.cell(row) for row in coarse)

    return function


def interpolated(x):
    return F.interpolate(x, scale_factor=0.125)


@pytest.mark.parametrize("shorten", [lambda x: F.avg_pool1d(x, 8), interpolated, lambda x: x.unfold(2, 8, 8)[..., 0]])
def test_a_size_that_pytorch_rounds_narrows_the_range(tmp_path, shorten):
    if shorten is interpolated and torch.__version__ < "2.11":  # whose `interpolate` takes no symbol for a size
        with pytest.raises(stepjit.UnsupportedError, match=r"aten\.size\.default runs in PyTorch"):
            trial_of(tmp_path, with_a_summary(shorten), stepjit.Dim("length", min=16, max=40), 16)
        return
    with pytest.warns(UserWarning, match="needs length to be at most 23"):
        trial = trial_of(tmp_path, with_a_summary(shorten), stepjit.Dim("length", min=16, max=40), 16)
    check_lengths(trial, 16, 23)
    with pytest.raises(Refused, match="length is 24"):
        check_lengths(trial, 24)


def test_a_size_that_changes_only_far_away_is_checked(tmp_path):
    function = with_a_summary(lambda x: F.max_pool1d(x, 1, stride=300))
    trial = trial_of(tmp_path, function, stepjit.Dim("length", min=10))
    check_lengths(trial, 300)
    with pytest.raises(Refused, match="length is 301"):
        check_lengths(trial, 301)


@pytest.mark.parametrize("count", [lambda x: x.unfold(0, 1, 300).size(0), lambda x: len(x.split(300))])
def test_a_rounded_size_that_only_python_reads_keeps_the_range_to_what_was_checked(tmp_path, count):
    with pytest.warns(UserWarning, match=r"at most 256: beyond that, .*test_export_loops.py:\d+ rounds a size"):
        trial = trial_of(tmp_path, lambda model, x: model.states(x).mean(0) / count(x), stepjit.Dim("length", min=10))
    check_lengths(trial, 256)
    with pytest.raises(Refused, match="length is 301"):
        check_lengths(trial, 301)


def object_size(folder, length, dynamic):
    model = Cell(plain)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    step = stepjit.jit(updating(model, optimizer), model, optimizer)
    step.export(folder / "step.o", torch.randn(length, 2, 3), dynamic=dynamic)
    return (folder / "step.o").stat().st_size


def test_the_object_does_not_grow_with_the_example(tmp_path):
    short, long = (object_size(tmp_path, length, {"x": {0: LENGTH}}) for length in (12, 80))
    assert long == short


def test_a_long_loop_of_one_length_is_no_larger_than_a_short_one(tmp_path):
    assert object_size(tmp_path, 300, {}) < object_size(tmp_path, 50, {})


@pytest.mark.parametrize(
    "function", [plain, into_a_buffer, lambda model, x: model.states(x, lambda t, h: h * math.cos(t % 7))]
)
def test_a_long_loop_of_one_length(tmp_path, function):
    trial = trial_of(tmp_path, function, None, 140)
    trial.check({}, x=torch.randn(140, 2, 3))
    assert (tmp_path / "step.so").stat().st_size < 200_000
