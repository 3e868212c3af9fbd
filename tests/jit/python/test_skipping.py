"""A step's Python is skipped where it can be, with eager mode's results and effects, and goes on running elsewhere."""

import collections
import contextlib
import dataclasses
import itertools
import linecache
import math
import random
import re
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest
import stepjit
import torch
import torch.nn.functional as F
from case_support import Box
from skipping_support import X, against_eager, skipped, skips
from support import batch, classifier, state_of
from torch import nn

# What is skipped


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam"])
def test_a_training_step_is_skipped_from_its_third_call(name):
    def scenario(jit):
        net = classifier(getattr(torch.optim, name), lambda: nn.Sequential(nn.LayerNorm(8), nn.Dropout(0.3)))
        step = jit(net.step)
        for _ in range(6):
            yield step(*batch()), state_of(net.model, net.optimizer)

    (step,) = against_eager(scenario)
    assert skipped(step) == 4, step.explain()


def test_no_python_runs_and_nothing_is_compiled_in_the_third_call():
    net, entered = classifier(), []
    step, (x, y) = stepjit.jit(net.step), batch()
    step(x, y), step(x, y)
    compiles = stepjit.stats().compiles
    step._miss = lambda *call: entered.append(call)
    assert step(x, y).isfinite()
    assert not entered and stepjit.stats().compiles == compiles


def test_the_first_step_of_a_process_is_skipped_from_its_third_call():
    program = """
import stepjit, torch
optimizer = torch.optim.Adam([weight := torch.ones(3, requires_grad=True)])
step = stepjit.jit(lambda: (optimizer.zero_grad(), weight.sum().backward(), optimizer.step()))
step(), step(), step()
print(step.explain())
"""
    assert "calls whose Python was skipped: 1" in subprocess.check_output([sys.executable, "-c", program], text=True)


@skips(at_least=17)
def test_a_scheduler_outside_the_step(jit):
    net = classifier(torch.optim.Adam)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(net.optimizer, 0.1, total_steps=30)
    step = jit(net.step)
    for _ in range(20):
        yield step(*batch()), state_of(net.model)
        scheduler.step()


@skips(at_least=8)
def test_a_weight_of_the_loss_that_changes(jit):
    weight = nn.Parameter(torch.randn(3))

    @jit
    def step(x, beta):
        loss = (x * weight).sum() * (1 - beta) + (weight.square().sum() / beta) - beta
        return torch.autograd.grad(loss, weight), loss.item() * beta, beta

    for turn in range(12):
        yield step(X, 0.15 + turn / 17)


@skips(at_least=0)
def test_a_number_in_derivatives_that_do_not_show_it(jit):
    weight = nn.Parameter(torch.rand(3) + 1)

    @jit
    def step(power, scale, factor):
        (first,) = torch.autograd.grad((weight**power + weight.sin() * scale).sum(), weight, create_graph=True)
        part = weight * 1
        part[:2].mul_(factor)
        return torch.autograd.grad((first + part).sum(), weight)

    for numbers in itertools.product((2.5, 3.5), (0.3, 0.7), (1.5, 4.5)):
        for _ in range(6):
            yield step(*numbers)


@skips(at_least=4)
def test_clipping_accumulation_and_autocast(jit):
    net = classifier()

    @jit
    def step(x, y):
        net.optimizer.zero_grad(set_to_none=False)
        for half in range(2):
            with torch.autocast("cpu", enabled=False):
                F.cross_entropy(net.model(x[half::2]), y[half::2]).backward()
        norm = nn.utils.clip_grad_norm_(net.model.parameters(), 0.1)
        net.optimizer.step()
        return norm

    for _ in range(6):
        yield step(*batch()), state_of(net.model)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation(mode):
    def scenario(jit):
        model = nn.Linear(3, 2)
        step = jit(mode()(lambda x: model(x)))
        for turn in range(5):
            result = step(X + turn)
            yield result, result.is_inference(), result.requires_grad

    assert skipped(*against_eager(scenario)) == 3


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    extra: dict


Pair = collections.namedtuple("Pair", "low high")


@skips(at_least=4)
def test_structures_that_are_new_in_each_call(jit):
    @jit
    def step(sample, *, shift):
        x = sample.x + sample.extra["parts"][0] + shift
        sample.extra["seen"] = x.sum()
        shared = [x]
        return Batch(x, collections.OrderedDict(a=shared, b=shared)), Pair(*x.aminmax()), x.max(0), sample

    for turn in range(6):
        sample = Batch(X * turn, {"parts": [X + turn]})
        made, pair, maxima, same = step(sample, shift=X[0] * turn)
        assert same is sample and made.extra["a"] is made.extra["b"] and made.extra["a"][0] is made.x
        yield made.x, type(made.extra).__name__, pair.high, maxima.indices, sample.extra["seen"]


@skips(at_least=4)
def test_stores_are_repeated(jit):
    model, latest = nn.Linear(3, 3), None
    model.hidden, box = torch.zeros(4, 3), Box(total=0.0, is_dirty=False, history=[None])

    @jit
    def step(x):
        nonlocal latest
        model.zero_grad()
        model.hidden = (model(x) + model.hidden.detach()).tanh()
        latest = model.hidden.mean()
        latest.backward()
        box.total += latest.item() / 2
        box.is_dirty, box.history[0] = True, {"x": x + 1}

    for turn in range(7):
        step(X + turn)
        yield model.hidden, model.hidden.requires_grad, latest, dict(vars(box)), state_of(model)
        box.is_dirty = False


@skips(at_least=4)
def test_an_argument_that_is_made_a_leaf(jit):
    step = jit(lambda x: x.requires_grad_().sin().sum().backward())
    for turn in range(6):
        x = X + turn
        step(x)
        yield x.grad, x.requires_grad


@skips(at_least=4)
def test_a_step_within_a_step(jit):
    outer = jit(lambda x: inner(x) + 1)
    inner = jit(lambda x: x * 2)
    for turn in range(6):
        yield inner(X), outer(X + turn)


@skips(at_least=4)
def test_a_function_with_its_own_gradient(jit):
    class Spike(torch.autograd.Function):
        @staticmethod
        def forward(context, x, width):
            context.save_for_backward(x)
            context.width = width
            return (x > 0).float()

        @staticmethod
        def backward(context, grad):
            return grad / (1 + context.width * context.saved_tensors[0].abs()), None

    weight = nn.Parameter(torch.randn(3))
    step = jit(lambda x: torch.autograd.grad(Spike.apply(x * weight, 10).sum(), weight))
    for turn in range(6):
        yield step(X - turn / 3)


# Branches on data


@skips(at_least=12)
def test_a_branch_on_data_after_random_numbers(jit):
    net = classifier(torch.optim.Adam, nn.Dropout)

    @jit
    def step(x, y):
        net.optimizer.zero_grad()
        loss = F.cross_entropy(net.model(x), y)
        if not math.isfinite(loss.item()) or loss.item() > 1e4 or loss < 0:
            return "passed over"
        loss.backward()
        net.optimizer.step()
        return loss.item()

    for turn in range(20):
        x, y = batch()
        yield step(x * {7: math.nan, 11: 1e9}.get(turn, 1), y), state_of(net.model, net.optimizer)


@skips(at_least=3)
def test_a_distribution_checks_its_arguments(jit):
    step = jit(lambda x: torch.distributions.Normal(x, x.abs() + 1, validate_args=True).log_prob(x * 2))
    for turn in range(6):
        yield step(X + turn)
    with pytest.raises(ValueError, match="loc"):
        step(X * math.nan)


@skips(at_least=4)
def test_a_bad_label_raises_and_changes_no_parameter(jit):
    net = classifier(torch.optim.Adam)
    step = jit(net.step)
    for turn in range(8):
        x, y = batch()
        with pytest.raises(IndexError) if turn == 4 else contextlib.nullcontext():
            step(x, y + 3 * (turn == 4))
        yield state_of(net.model, net.optimizer)


# Results


@skips(at_least=4)
def test_results_are_new_and_alias_as_in_eager_mode(jit):
    table = torch.zeros(2, 3)

    @jit
    def step(x):
        y = x * 2
        return y, y[1], x[0], table.T, torch.tensor([1.0, 2.0]), x + 1

    kept = []
    for turn in range(6):
        x = X + turn
        _, row, of_argument, of_table, constant, alone = results = step(x)
        kept.append(results)
        row += 1
        of_argument += 1
        of_table += 1
        constant += turn
        alone.resize_(5, 3)[4] = 0
        yield x, table, kept


@pytest.mark.parametrize(
    "keep", [lambda grad: grad, torch.detach, lambda grad: grad[0], torch.Tensor.numpy, torch.Tensor.untyped_storage]
)
def test_a_gradient_that_the_user_keeps_is_not_overwritten(keep):
    def scenario(jit):
        net, kept = classifier(), []
        step = jit(net.step)
        for turn in range(9):
            step(*batch())
            kept += [keep(net.model[0].weight.grad)] * (turn % 3 == 0)
        yield [torch.empty(0).set_(it) if type(it) is torch.UntypedStorage else torch.as_tensor(it) for it in kept]

    assert skipped(*against_eager(scenario)) == 7


@skips(at_least=6)
def test_a_gradient_that_the_user_has_changed_is_not_reused(jit):
    net, array = classifier(), np.ones((8, 4), np.float32)
    step, weight = jit(net.step), net.model[0].weight
    changes = {
        3: lambda: setattr(weight.grad, "data", torch.from_numpy(array)),
        4: lambda: setattr(weight.grad, "note", 1),
        5: lambda: weight.grad.requires_grad_(),
        6: lambda: weight.grad.resize_(2),
    }
    for turn in range(8):
        step(*batch())
        yield weight.grad, vars(weight.grad), weight.grad.requires_grad, array.tolist()
        changes.get(turn, list)()


@skips(at_least=2)
def test_autograd_learns_of_writes_and_of_spent_graphs(jit):
    net = classifier()

    @jit
    def step(x, y):
        net.optimizer.zero_grad()
        loss = F.cross_entropy(net.model(x), y)
        loss.backward()
        net.optimizer.step()
        return loss

    for _ in range(4):
        earlier, loss = net.model(batch()[0]).sum(), step(*batch())
        yield loss, loss.requires_grad, type(loss.grad_fn).__name__
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            earlier.backward()


# What is not skipped

WEIGHT = nn.Parameter(torch.ones(3))
WEAKLY = weakref.ref(WEIGHT)


def stateful(make):
    return make(Box(log=[], calls=0, counter=itertools.count(), array=np.ones(1), queue=collections.deque([1])))


def counts(box):
    def step(x):
        box.calls += 1
        return x * 2

    return step


def leaves_grad_mode_off(x):
    torch.set_grad_enabled(False)
    return x * 2


def makes_a_class(x):
    class Local: ...

    return x * 2


OBSTACLES = {
    "append": (stateful(lambda box: lambda x: box.log.append(x * 2)), "changes box.log", "log.append"),
    "counter": (stateful(counts), "depends on box.calls, and changes it", "box.calls += 1"),
    "iterator": (stateful(lambda box: lambda x: x * next(box.counter)), "box.counter, a count", "next(box"),
    "array": (stateful(lambda box: lambda x: x * box.array[0]), "ndarray", "box.array"),
    "deque": (stateful(lambda box: lambda x: x * sum(box.queue)), "deque is not written in Python", "box.queue"),
    "weak reference": (lambda x: x * (WEAKLY() is None), "weak reference WEAKLY", "WEAKLY()"),
    "print": (lambda x: print(end="") or x * 2, r"calls print\(\)", "print("),
    "random": (lambda x: x * random.random(), r"Random.random\(\)", "random.random"),
    "time": (lambda x: x * time.time(), r"calls time\(\)", "time.time"),
    "seed": (lambda x: (torch.default_generator.manual_seed(0), x * 2)[1], "manual_seed", "manual_seed"),
    "version": (lambda x: x * WEIGHT._version, "reads _version", "_version"),
    "pointer": (lambda x: (x * 2, x.data_ptr()), "data_ptr", "data_ptr"),
    "value": (lambda x: x * math.exp(x.sum().item()), "needs the value", "math.exp"),
    "list": (lambda x: (x * 2).tolist(), "tolist", "tolist"),
    "graph": (lambda x: x * WEIGHT, "can still be differentiated", "x * WEIGHT"),
    "sizes": (lambda x: (x * 2)[x > 0], "needs the value", "x > 0"),
    "cut": (lambda x: (x * 2).to_sparse().to_dense(), "not one piece", "to_sparse"),
    "grad mode": (leaves_grad_mode_off, "does not change it back", "def leaves"),
    "class": (makes_a_class, "LOAD_BUILD_CLASS", "class Local"),
    "own function": (lambda x: (x * 2, stepjit.stats()), "stepjit's stats", "stats"),
}


@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
@pytest.mark.parametrize("name", OBSTACLES)
def test_explain_says_what_stands_in_the_way_and_where(name):
    function, message, line = OBSTACLES[name]
    step = stepjit.jit(function)
    for _ in range(5):
        with torch.enable_grad():
            step(X)
    file, number, text = re.search(r"not skipped:\n  (.+?):(\d+): (.*)", step.explain()).groups()
    assert skipped(step) == 0
    assert re.search(message, text), text
    assert line in linecache.getline(file, int(number))


def test_explain_lists_guards_and_those_that_failed():
    net = classifier(middle=nn.Dropout)
    step = stepjit.jit(net.step)
    for turn in range(6):
        net.model.train(turn < 4)
        step(*batch())
    guards, _, failed = step.explain().partition("guards that failed:")
    assert "calls whose Python was skipped: 3" in guards
    assert {"  the layout of x", "  model.1.p", "  optimizer.param_groups[0]['lr']"} <= set(guards.splitlines())
    assert failed.splitlines()[1] == "  model.1.training"


def test_a_debugger_sees_every_call():
    step, lines = stepjit.jit(function := lambda x: x * 2), []

    def debugger(frame, event, value):
        lines.extend([event] * (frame.f_code is function.__code__))

    for is_debugged in (True, False, True):
        outer = sys.gettrace()
        sys.settrace(debugger if is_debugged else None)
        try:
            results = [step(X) for _ in range(4)]
        finally:
            sys.settrace(outer)
        assert all(torch.equal(result, X * 2) for result in results)
    assert (len(lines), skipped(step)) == (8, 3)


def test_a_step_that_never_repeats_is_watched_ever_more_rarely(monkeypatch):
    step, watched = stepjit.jit(lambda x, name: x * len(name[:0] + "a")), []
    watch = step._skipper.watch
    monkeypatch.setattr(step._skipper, "watch", lambda *call: watched.append(None) or watch(*call))
    for number in range(500):
        step(X, str(number))
    assert len(watched) <= 10 and not step._entries


def test_sizes_that_seldom_return_are_not_all_watched(monkeypatch):
    step, watched = stepjit.jit(lambda x: x * 2), []
    watch = step._skipper.watch
    monkeypatch.setattr(step._skipper, "watch", lambda *call: watched.append(None) or watch(*call))
    for size in range(2, 200):
        for _ in range(3):
            step(torch.ones(size))
    assert 8 <= len(watched) <= 20


def test_a_step_of_large_operators_is_not_watched():
    step, x = stepjit.jit(lambda x: x * 2), torch.ones(1 << 22)
    for _ in range(4):
        step(x)
    assert skipped(step) == 0 and "so large" in step.explain()
