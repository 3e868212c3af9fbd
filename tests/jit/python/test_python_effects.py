"""What compiled code cannot do by itself either behaves as in eager mode, or is refused at the user's line."""

import functools
import itertools
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import assert_same, batch, classifier, frozen, matches_eager, refused, state_of
from torch import nn


@matches_eager(compiles=1, recordings=1)
def test_numbers_read_from_tensors(jit):
    @jit
    def function(x):
        mean, count = x.mean().item(), (x > 0).sum().item()
        return {"mean": mean, "share": 100 * count / len(x), "rest": count // 2 - 1}, x - mean, x.argsort().tolist()

    for _ in range(4):
        yield function(torch.randn(5))


@matches_eager(compiles=2, recordings=2)
def test_a_branch_on_data(jit):
    net = classifier(torch.optim.Adam)

    def step(x, y):
        net.optimizer.zero_grad()
        loss = F.cross_entropy(net.model(x), y)
        if not torch.isfinite(loss) or loss.item() > 1e4:
            return "skipped"
        loss.backward()
        net.optimizer.step()
        return loss.item()

    step = jit(step)
    for turn in range(7):
        x, y = batch()
        yield step(x * (math.nan if turn % 3 == 1 else 1), y), state_of(net.model, net.optimizer)


@matches_eager(compiles=2)
def test_a_branch_that_protects_an_index(jit):
    function = jit(lambda table, rows: table[rows] if rows.max() < len(table) else -table)
    for rows in ([0, 1], [1, 0], [0, 5], [1, 1], [9, 9]):
        yield function(torch.randn(2), torch.tensor(rows))


@matches_eager(compiles=2, recordings=2)
def test_counters_and_stores(jit):
    class Tracker(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.total, self.latest = 0, 0.0, {"x": torch.zeros(3)}
            self.register_buffer("average", torch.zeros(3))

        def forward(self, x):
            self.calls += 1
            self.total += x.sum().item()
            self.average = 0.9 * self.average + 0.1 * x
            self.latest["x"] = x * 2
            return self.average / (1 - 0.9**self.calls)

    tracker = Tracker()
    function = jit(tracker)
    for _ in range(6):
        yield function(torch.randn(3)), tracker.calls, tracker.total, tracker.average, tracker.latest


@matches_eager()
def test_lazy_initialisation(jit):
    model, cache = nn.LazyLinear(3), []

    @jit
    def function(x):
        if not cache:
            cache.append(x.flip(0) * 2)
        return model(x + cache[0]).sum().item()

    for _ in range(4):
        yield function(torch.randn(4))


@matches_eager()
def test_arguments_that_the_step_edits(jit):
    @jit
    def function(sample):
        sample["y"] = sample.pop("x") + 1

    for _ in range(3):
        sample = {"x": torch.randn(2)}
        yield function(sample), sample


def appends():
    log = []
    return lambda x: log.append(x.sum().item())


def draws_from(generator):
    return lambda x: x * generator.random()


def iterates():
    counter = itertools.count()
    return lambda x: x + next(counter)


def catches(x):
    try:
        return torch.linalg.cholesky(-x.diag().abs())
    except RuntimeError:
        return x


def delegates(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.neg, x).result() + 1


def reseeds(x):
    torch.manual_seed(0)
    return x + torch.rand(3)


class Tagged(torch.Tensor):
    pass


REFUSED = {
    "append": (appends(), "adds to or removes from log", "log.append"),
    "random": (lambda x: x * random.random(), "state of random", "random.random"),
    "numpy.random": (lambda x: x * np.random.rand(), "state of numpy.random", "np.random"),
    "generator": (draws_from(random.Random(0)), "state of generator", "generator.random"),
    "numpy generator": (draws_from(np.random.default_rng(0)), "state of generator", "generator.random"),
    "iterator": (iterates(), "iterator or file counter", "next(counter)"),
    "time": (lambda x: x * time.time(), "calls time", "time.time"),
    "numpy": (lambda x: x.numpy().sum(), "numpy", "x.numpy"),
    "asarray": (lambda x: np.asarray(x), "NumPy", "np.asarray"),
    "print": (lambda x: print(x), "printing", "print(x)"),
    "format": (lambda x: f"{x.sum().item():.3f}", "exact value", ".3f"),
    "float": (lambda x: float(x.sum()), "exact value", "float(x"),
    "math": (lambda x: math.exp(x.sum().item()), "exact value", "math.exp"),
    "tensor of tensors": (lambda x: torch.tensor([x[0], x[1]]), "exact value", "torch.tensor(["),
    "coin": (lambda x: x if torch.rand(()) < 0.5 else -x, "random number", "torch.rand"),
    "thread": (delegates, "another thread", "def delegates"),
    "seed": (reseeds, "seeds or sets", "manual_seed"),
    "caught": (catches, "catches an exception", "cholesky"),
    "sparse": (lambda x: x.to_sparse(), "not dense", "to_sparse"),
    "meta": (lambda x: x.to("meta"), "on the device meta", "x.to("),
    "layout": (lambda x: x.unsqueeze_(0), "changes the layout of args", "unsqueeze_"),
    "uninitialised": (lambda x: x + torch.empty(3), "no operator wrote", "torch.empty"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    function, message, line = REFUSED[name]
    step = stepjit.jit(function)
    with refused(message, line):
        for _ in range(2):
            step(torch.randn(3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.as_subclass(Tagged), "subclass Tagged"),
        (lambda x: x.to_sparse(), "not dense"),
        (lambda x: x.to("meta"), "device meta"),
        (lambda x: x.to(torch.uint16), "dtype torch.uint16"),
    ],
)
def test_tensors_that_compiled_code_cannot_hold(make, message):
    step = stepjit.jit(lambda x: x.clone())
    step(torch.ones(3))
    with refused(message, "x.clone()"):
        step(make(torch.ones(3)))


def test_a_refused_call_changes_nothing():
    net, log = classifier(torch.optim.Adam, lambda: nn.BatchNorm1d(8)), []
    step = stepjit.jit(lambda x, y: log.append((net.step(x, y).item(), net.model(x))))
    step(*batch())
    assert type(log[0][0]) is float
    before = frozen(state_of(net.model, net.optimizer))
    with refused("adds to", "log.append"):
        step(*batch())
    assert len(log) == 1
    assert_same(frozen(state_of(net.model, net.optimizer)), before)
    assert type(net.optimizer.param_groups[0]["lr"]) is float
    assert "step" not in vars(net.optimizer)


def test_gradients_do_not_cross_the_boundary():
    weight = torch.ones(3, requires_grad=True)
    forward = stepjit.jit(lambda x: (x * weight).sum())
    for _ in range(2):
        with pytest.raises(stepjit.Error, match="cannot be differentiated"):
            forward(torch.ones(3)).backward()
    with refused("computed outside the step", "x.sum().backward()"):
        stepjit.jit(lambda x: x.sum().backward())(weight * 2)
    assert weight.grad is None


def test_a_step_that_never_repeats_runs_eagerly_with_a_warning():
    def function(x, rate):
        return x * math.cos(rate)

    step, x = stepjit.jit(function), torch.ones(2)
    with pytest.warns(stepjit.FallbackWarning, match=r"args\[1\], whose value is used at") as caught:
        for rate in np.linspace(0, 1, 20).tolist():
            assert_same(step(x, rate), function(x, rate))
    assert len(caught) == 1
    assert step._recordings < 10


def test_a_branch_after_random_numbers_keeps_their_distribution():
    step, x = stepjit.jit(lambda x: bool(torch.rand(()) < x)), torch.tensor(0.2)
    assert sum(step(x) for _ in range(2000)) / 2000 == pytest.approx(0.2, abs=0.03)


@matches_eager(compiles=1)
def test_a_tensor_in_a_cache_and_one_stored_on_a_tensor(jit):
    table, weight = functools.cache(torch.arange), torch.ones(3)
    table(3)

    @jit
    def function(x):
        weight.latest = x + table(3)

    for _ in range(4):
        yield function(torch.randn(3)), weight.latest


@matches_eager(compiles=1, recordings=2)
def test_distributions_check_their_arguments_in_compiled_code(jit):
    function = jit(lambda logits, y: torch.distributions.Categorical(None, logits, True).log_prob(y))
    for _ in range(3):
        yield function(*batch())
    with pytest.raises(ValueError, match="support"):
        function(torch.randn(6, 4), torch.full((6,), 4))
