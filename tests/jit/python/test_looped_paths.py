"""After a few lengths of a Python loop, a new one is followed without a recording."""

import contextlib
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from loop_programs import Recurrence, Style, training
from stepjit._following.atlas import Atlas
from support import assert_same, compare, state_of, watched
from torch import nn

FIRST, LATER = (10, 13, 11, 16), (12, 20, 9, 31, 14)


def recordings_by_call(make_step, examples):
    """Holds it to eager mode. `make_step` gives a function and its model. Gives how many paths each call recorded."""
    counts = []

    def scenario(jit):
        counts.clear()
        function, model = make_step()
        step = jit(function)
        for example in examples():
            with mock.patch.object(Atlas, "add", autospec=True, side_effect=Atlas.add) as add:
                result = step(*example)
            counts.append(add.call_count)
            yield result, state_of(model)

    compare(scenario)
    return counts


@pytest.mark.parametrize("seed", range(23))
def test_new_lengths_are_not_recorded(seed):
    def make_step():
        model = Recurrence(style)
        return training(model, torch.optim.SGD(model.parameters(), lr=0.1)), model

    style = Style.of_seed(seed)
    counts = recordings_by_call(make_step, lambda: map(Recurrence(style).example, FIRST + LATER))
    assert counts == [1] * len(FIRST) + [0] * len(LATER), style


def descending(loss_of):
    """For a loss of a layer and the step's arguments."""

    def make_step():
        layer = nn.Linear(3, 3)
        optimizer = torch.optim.Adam(layer.parameters(), lr=0.01)

        def step(*args):
            optimizer.zero_grad()
            loss = loss_of(layer, *args)
            loss.backward()
            optimizer.step()
            return loss.detach()

        make_step.optimizer = optimizer
        return step, layer

    return make_step


def states(layer, x):
    h = torch.zeros(2, 3)
    for row in x:
        yield (h := torch.tanh(layer(h) + row))


def sequences(lengths):
    return lambda: ([torch.randn(length, 2, 3)] for length in lengths)


def test_a_count_that_no_size_tells():
    def loss_of(layer, h, turns):
        for _ in range(turns):
            h = h + 0.1 * layer(h).tanh()
        return h.square().sum()

    lengths = *range(10, 20), 20, 90, 40, 9  # some of the first calls are watched, and leave no path
    counts = recordings_by_call(descending(loss_of), lambda: ((torch.randn(2, 3), n) for n in lengths))
    assert counts[-4:] == [0] * 4


def test_two_loops_with_counts_of_their_own():
    def loss_of(layer, x, y):
        *_, h = states(layer, x)
        loss = 0
        for row in y:
            h = layer(h).sin()
            loss = loss + F.mse_loss(h, row)
        return loss

    lengths = [(10, 12), (13, 10), (11, 15), (16, 11), (12, 17), (18, 18), (14, 9), (20, 13), (9, 25), (30, 10)]
    counts = recordings_by_call(descending(loss_of), lambda: ([torch.randn(n, 2, 3) for n in it] for it in lengths))
    assert counts[-3:] == [0, 0, 0]


def test_each_turn_s_number_may_change_from_call_to_call():
    def loss_of(layer, x, returns):
        return sum(h.sum() * weight for h, weight in zip(states(layer, x), returns, strict=True))

    def examples():
        return ((torch.randn(length, 2, 3), torch.randn(length).tolist()) for length in (*FIRST, 15, 17, *LATER))

    assert recordings_by_call(descending(loss_of), examples)[-len(LATER) :] == [0] * len(LATER)


def test_a_learning_rate_may_change_with_each_call():
    make_step = descending(lambda layer, x: sum(h.sum() for h in states(layer, x)))

    def examples():
        for call, example in enumerate(sequences(FIRST + LATER)()):
            make_step.optimizer.param_groups[0]["lr"] = 0.1 / (call + 1)
            yield example

    assert recordings_by_call(make_step, examples)[len(FIRST) :] == [0] * len(LATER)


def test_a_weight_that_equals_its_own_complement_for_a_while():
    """The gradient of `lerp` takes 1 - weight, which no argument has."""

    def loss_of(layer, x, weight):
        h = torch.zeros(2, 3)
        for row in x:
            h = h.lerp(layer(h + row).tanh(), weight)
        return h.square().sum()

    calls = [(10, 0.1), (10, 0.2), *((length, 0.5) for length in (*FIRST, 15, 17)), (12, 0.25), (20, 0.125)]
    counts = recordings_by_call(descending(loss_of), lambda: ((torch.randn(n, 2, 3), weight) for n, weight in calls))
    assert counts[-4:-2] == [0, 0]


def test_a_rounded_size_is_not_taken_for_a_straight_line():
    def loss_of(layer, x):
        pooled = F.avg_pool1d(torch.stack(list(states(layer, x)), 2), 2)
        return (pooled * torch.ones_like(pooled).cumsum(2)).sum()

    assert recordings_by_call(descending(loss_of), sequences((10, 14, 12, 18, 16, 11, 21)))[-2:] == [1, 1]


def test_an_index_that_leaves_its_range_raises_as_in_eager_mode():
    table = torch.linspace(0, 1, 20)

    def scenario(jit):
        step, layer = descending(lambda layer, x: sum(h.sum() * table[t] for t, h in enumerate(states(layer, x))))()
        step = jit(step)
        for length in (*FIRST, 20):
            yield step(torch.randn(length, 2, 3))
        with pytest.raises(IndexError, match="index 20 is out of bounds"):
            step(torch.randn(21, 2, 3))
        yield step(torch.randn(19, 2, 3)), state_of(layer)

    compare(scenario, recordings=len(FIRST) + 1)


def test_a_run_may_leave_in_the_middle_of_a_loop():
    def loss_of(layer, x, turn):
        h = torch.zeros(2, 3)
        for t, row in enumerate(x):
            h = torch.tanh(layer(h) + row)
            h = h.flip(0) if t == turn else h
        return h.square().sum()

    calls = [*((length, None) for length in FIRST), (24, 17), (25, None)]
    counts = recordings_by_call(descending(loss_of), lambda: ((torch.randn(n, 2, 3), turn) for n, turn in calls))
    assert counts[len(FIRST) :] == [1, 0]


def test_a_watched_program_s_new_lengths_are_followed():
    def losses(context):
        torch.manual_seed(0)
        model = Recurrence(Style("matrices"))
        step = training(model, torch.optim.SGD(model.parameters(), lr=0.1))
        with context as watcher:
            values = [step(*model.example(10 + call))[0].item() for call in range(30)]
            return values, watcher and sum(it.followed for it in watcher.stretches.values())

    values, followed = losses(watched())
    assert_same(values, losses(contextlib.nullcontext())[0])
    assert followed >= 15
