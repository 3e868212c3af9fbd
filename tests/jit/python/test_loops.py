"""Python loops whose turns repeat are rolled up, so that their lengths share one compile."""

import contextlib
import signal

import pytest
import stepjit
import torch
import torch.nn.functional as F
from loop_programs import CHOICES, Recurrence, Style, training
from support import assert_same, compare, frozen, state_of, watched
from torch import nn
from torch._higher_order_ops.scan import scan

LENGTHS = (10, 13, 11, 16, 12)
SEEDS = range(23)


def compiles_by_call(scenario):
    """Holds it to eager mode. Gives how many compiles each of its yields took."""
    counts = []

    def counted(jit):
        counts.clear()
        before = stepjit.stats().compiles
        for value in scenario(jit):
            counts.append(stepjit.stats().compiles - before - sum(counts))
            yield value

    fallbacks = stepjit.stats().fallbacks
    compare(counted)
    assert stepjit.stats().fallbacks == fallbacks
    return counts


def trains(style, sizes, steps=None):
    def scenario(jit):
        model = Recurrence(style)
        step = jit(training(model, torch.optim.SGD(model.parameters(), lr=0.1)))
        if steps is not None:
            steps[:] = [step]
        for size in sizes:
            yield step(*model.example(*size)), state_of(model)

    return scenario


@pytest.mark.parametrize("seed", SEEDS)
def test_only_the_first_two_lengths_compile(seed):
    style = Style.of_seed(seed)
    fragments = 2 if style.ending == "read_first" else 1
    counts = compiles_by_call(trains(style, [(length,) for length in LENGTHS]))
    assert counts == [fragments, fragments, 0, 0, 0], style


def test_the_seeds_take_every_choice():
    for name, options in CHOICES.items():
        assert {getattr(Style.of_seed(seed), name) for seed in SEEDS} == set(options)


def test_the_batch_may_vary_too():
    sizes = [(10, 4), (12, 5), (12, 7), (12, 3), (10, 6), (15, 9), (12, 8), (15, 2), (10, 4)]
    counts = compiles_by_call(trains(Style("lstm", "projected", "dropout", "stacked", "keep_outputs"), sizes))
    assert sum(counts[3:]) == 0 and sum(counts) <= 3


def test_a_learning_rate_and_a_number_in_the_loop_may_vary():
    def scenario(jit):
        layer = nn.Linear(3, 3)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)

        @jit
        def step(x, decay):
            optimizer.zero_grad()
            h = torch.zeros(2, 3)
            for row in x:
                h = torch.tanh(layer(h) * decay + row) * 0.5
            h.square().sum().backward()
            optimizer.step()
            return h.detach()

        for call, length in enumerate((10, 12, 12, 12, 12, 14, 14, 12, 14, 10)):
            optimizer.param_groups[0]["lr"] = 0.1 / (call + 1)
            yield step(torch.randn(length, 2, 3), 0.5 if call < 2 else 0.1 * call), state_of(layer)

    assert sum(compiles_by_call(scenario)[3:]) == 0


@pytest.mark.parametrize("style", [Style(), Style("gru", "iterate", "dropout", "stacked", "keep_outputs")])
def test_a_rolled_step_is_skipped(style):
    steps = []
    counts = compiles_by_call(trains(style, [(10,), *[(12,)] * 6], steps))
    assert counts == [1, 1, 0, 0, 0, 0, 0]
    assert steps[0]._skipper.skipped_calls == 4
    assert "loops rolled" in steps[0].explain()


def test_a_loop_of_one_length_stays_unrolled_unless_it_is_long():
    for length, is_rolled in (40, False), (200, True):
        steps = []
        assert compiles_by_call(trains(Style("matrices", loss="last"), [(length,)] * 2, steps)) == [1, 0]
        assert ("loops rolled" in steps[0].explain()) == is_rolled


def test_a_stack_of_equal_layers_stays_unrolled_whatever_its_depth():
    steps = []

    def scenario(jit):
        layers = [nn.Linear(16, 16) for _ in range(14)]
        steps[:] = [jit(lambda x, depth: nn.Sequential(*layers[:depth])(x).detach())]
        for depth in (10, 14, 12):
            yield steps[0](torch.randn(2, 16), depth)

    assert compiles_by_call(scenario) == [1, 1, 1]
    assert "loops rolled" not in steps[0].explain()


def growing(x, w):
    h = x[0]
    for row in x:
        h = torch.cat([h, (row @ w).tanh() + h.mean()])
    return h


def filling(x, w):
    out, h = torch.zeros_like(x), x[0]
    for t in range(len(x)):
        out[t] = h = torch.tanh(h @ w + x[t])
    return out


def changing_the_last_turn_s(x, w):
    states = [x[0].clone()]
    for row in x:
        states.append(torch.tanh(states[-1].clone() @ w) + row)
        states[-2].mul_(0.5)
    return torch.stack(states)


def striding(x, w):
    return sum((x[t * t % len(x)] @ w).sin() for t in range(len(x)))


def uneven(x, w):
    h = x[0]
    for t, row in enumerate(x):
        h = torch.tanh(h @ w + row) * (2 if t % 5 == 3 else 1)
        h = h.flip(0) if t == 7 else h
    return h


def counting(x, w):
    """The library takes only some of these numbers from a tensor."""
    h = x[0]
    for t, row in enumerate(x):
        h = torch.tanh(h @ w + row.roll(t, 1).tril(t - 9)).sub(row, alpha=t).clamp(max=t / 4)
    return h


def weighting(x, w):
    h = x[0]
    for t, row in enumerate(x):
        h = torch.tanh(h @ w).sub(row, alpha=1 / (t + 1)).clamp(max=t / 4) + torch.full((3,), t % 3) / 2
    return h


def transposed(x, w):
    h = x[0].t().contiguous().t()
    for t in range(-len(x), 0):
        h = (h.t().reshape(-1).sin().view(3, 2).t() + (x[t] @ w).t().contiguous().t()).tanh()
    return h


def reading_twice(x, w):
    x, h = x @ w, 0
    for t in range(1, len(x)):
        h = torch.tanh(h + x[t] * x[t - 1])
    return h + x.sum(0)


def changing_a_state_afterwards(x, w):
    states = [x[0]]
    for row in x:
        states.append(torch.tanh(states[-1].clone() @ w) + row)
    states[5].add_(1)
    return torch.stack(states[::-1], 2)


def in_chunks(x, w):
    h = 0
    for chunk in x.repeat(2, 1, 1).split(2):
        h = torch.tanh(h + (chunk @ w).sum(0))
    return h


def layer_by_layer(x, w):
    for _ in range(4):
        h, outputs = torch.zeros(2, 3), []
        for row in x:
            h = torch.tanh(h @ w + row)
            outputs.append(h)
        x = torch.stack(outputs)
    return x


def without_inputs(x, w):
    h = x[0]
    for _ in x:
        h = h + 0.1 * torch.tanh(h @ w)
    return h


def scanning(x, w):
    first = torch.zeros(2, 3, requires_grad=True)
    return scan(lambda h, row: (torch.tanh(h @ w + row), h * row), first, x, reverse=True)[1]


def every_other(x, w):
    h = x[0]
    for t in range(len(x) - 1, 0, -2):
        h = torch.tanh(h @ w + x[t])
    return h


def in_overlapping_windows(x, w):
    h = x[0]
    for t in range(len(x) - 2):
        h = torch.tanh(h @ w + x[t : t + 3].square().mean(0))
    return h


def differentiates(function, lengths):
    def scenario(jit):
        w = torch.randn(3, 3, requires_grad=True)

        @jit
        def step(x):
            y = function(x, w)
            return y.detach(), torch.autograd.grad(y.sin().sum(), w)

        for length in lengths:
            yield step(torch.randn(length, 2, 3))

    return scenario


@pytest.mark.parametrize(
    "function",
    [transposed, reading_twice, changing_a_state_afterwards, in_chunks, layer_by_layer, without_inputs, scanning],
)
def test_less_usual_loops_roll(function):
    assert compiles_by_call(differentiates(function, (20, 24, 22, 27))) == [1, 1, 0, 0]


@pytest.mark.parametrize(
    "function", [growing, filling, changing_the_last_turn_s, striding, uneven, counting, weighting]
)
def test_irregular_loops_give_eager_mode_s_numbers(function):
    compare(differentiates(function, (20, 24, 22)))


@pytest.mark.parametrize("function", [every_other, in_overlapping_windows])
def test_loops_with_other_strides_roll(function):
    assert compiles_by_call(differentiates(function, (20, 24, 22, 28))) == [1, 1, 0, 0]


@pytest.mark.parametrize("projects", [False, True])
def test_a_loop_that_detaches_every_fifth_turn_rolls(projects):
    def truncated(x, w):
        h, states = x[0], []
        for t, row in enumerate(x @ w if projects else x):
            h = torch.tanh((h.detach() if t % 5 == 0 else h) @ w + row)
            states.append(h)
        return torch.stack(states)

    assert compiles_by_call(differentiates(truncated, (40, 50, 45, 65))) == [1, 1, 0, 0]
    compare(differentiates(truncated, (40, 50, 45, 65, 55, 42, 47, 60, 52, 43, 57, 70)))


def test_a_loop_that_updates_running_statistics_rolls():
    def scenario(jit):
        model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.BatchNorm1d(3), nn.Tanh())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        @jit
        def step(x):
            optimizer.zero_grad()
            h = x[0]
            for row in x:
                h = model(0.5 * h + row)
            h.sin().mean().backward()
            optimizer.step()
            return h.detach()

        for length in (10, 14, 12, 17, 11, 19, 13):
            yield step(torch.randn(length, 16, 3)), state_of(model)

    assert compiles_by_call(scenario) == [1, 1, 0, 0, 0, 0, 0]


def test_a_turn_sees_earlier_writes_through_another_argument():
    def scenario(jit):
        @jit
        def step(x, total, other):
            h = x[0]
            for row in x:
                total.add_(row)
                h = torch.tanh(h + other)
            return h

        for length, overlaps in (10, False), (14, False), (12, True), (12, False), (14, True):
            memory = torch.randn(4)
            yield step(torch.randn(length, 3), memory[:3], memory[1:] if overlaps else torch.randn(3)), memory

    compare(scenario)


def test_a_bad_label_in_a_rolled_loop_changes_nothing():
    model = Recurrence(Style(loss="labels"))
    step = stepjit.jit(training(model, torch.optim.SGD(model.parameters(), lr=0.1)))
    for length in (10, 12):
        step(*model.example(length))
    before, (x, y) = frozen(model.state_dict()), model.example(14)
    y[6, 1] = 99
    with pytest.raises(IndexError, match="99"):
        step(x, y)
    assert_same(frozen(model.state_dict()), before)
    assert "loops rolled" in step.explain()


def test_an_input_of_a_turn_sees_an_earlier_write_to_its_memory():
    def scenario(jit):
        @jit
        def step(whole, rows):
            whole.mul_(2)
            h = torch.zeros(3)
            for row in rows:
                h = torch.tanh(h + row)
            return h

        for length in (10, 12, 14):
            whole = torch.randn(length, 3)
            yield step(whole, [row.clone() for row in whole] if length < 14 else list(whole)), whole

    assert compiles_by_call(scenario) == [1, 1, 1]


def test_a_watched_program_s_loop_rolls():
    def losses(context):
        torch.manual_seed(0)
        model = Recurrence(Style("matrices"))
        step = training(model, torch.optim.SGD(model.parameters(), lr=0.1))
        with context as watcher:
            values = [step(*model.example(10 + call % 6))[0].item() for call in range(42)]
            return values, watcher and sum(it.followed for it in watcher.stretches.values())

    before = stepjit.stats().compiles
    values, followed = losses(watched())
    assert_same(values, losses(contextlib.nullcontext())[0])
    assert followed >= 12 and 1 <= stepjit.stats().compiles - before <= 2


def test_a_while_loop_that_never_ends_can_be_interrupted():
    turns = []

    def body(x):
        turns.append(None)
        if len(turns) == 20:
            signal.raise_signal(signal.SIGINT)
        return (F.relu(x) + 1,)

    step = stepjit.jit(lambda x: torch.while_loop(lambda x: x.sum() > 0, body, (x,)))
    with pytest.raises(KeyboardInterrupt):
        step(torch.ones(3))
    assert 20 <= len(turns) <= 21
