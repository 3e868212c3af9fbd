"""What compiled code cannot do by itself behaves as in eager mode."""

import functools
import itertools
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stepjit
import torch
import torch.nn.functional as F
from skipping_support import skips
from support import batch, classifier, compare, matches_eager, state_of
from torch import nn


@matches_eager(compiles=5)  # one for each read and for the rest, and again when `mean` turns out to vary
def test_numbers_read_from_tensors(jit):
    @jit
    def function(x):
        mean, count = x.mean().item(), (x > 0).sum().item()
        return {"mean": mean, "share": 100 * count / len(x), "rest": count // 2 - 1}, x - mean, x.argsort().tolist()

    for _ in range(12):
        yield function(torch.randn(5))


@skips(at_least=10)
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
    for turn in range(21):
        x, y = batch()
        yield step(x * (math.nan if turn % 3 == 1 else 1), y), state_of(net.model, net.optimizer)


@skips(at_least=2)
def test_a_branch_that_protects_an_index(jit):
    function = jit(lambda table, rows: table[rows] if rows.max() < len(table) else -table)
    for rows in ([0, 1], [1, 0], [0, 5], [1, 1], [9, 9]):
        yield function(torch.randn(2), torch.tensor(rows))


@matches_eager(compiles=3)  # before and after the read, and again when the divisor turns out to vary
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
    return lambda x: log.append(x.sum().item()) or list(log)


def draws_from(generator):
    return lambda x: x * generator.random()


def iterates():
    counter = itertools.count()
    return lambda x: x + next(counter)


def catches(x):
    try:
        return torch.linalg.cholesky(x.diag())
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


# Each makes a function whose Python cannot be skipped, or not for long.
UNPROVABLE = {
    "append": appends,
    "random": lambda: random.seed(0) or (lambda x: x * random.random()),
    "numpy.random": lambda: np.random.seed(0) or (lambda x: x * np.random.rand()),
    "generator": lambda: draws_from(random.Random(0)),
    "numpy generator": lambda: draws_from(np.random.default_rng(0)),
    "iterator": iterates,
    "numpy": lambda: lambda x: float(x.numpy().sum()),
    "asarray": lambda: lambda x: np.asarray(x).tolist(),
    "print": lambda: print,
    "format": lambda: lambda x: f"{x.sum().item():.3f}",
    "math": lambda: lambda x: math.exp(x.sum().item()),
    "tensor of tensors": lambda: lambda x: torch.tensor([x[0], x[1]]),
    "coin": lambda: lambda x: x if torch.rand(()) < 0.5 else -x,
    "thread": lambda: delegates,
    "seed": lambda: reseeds,
    "caught": lambda: catches,
    "sparse": lambda: lambda x: x.to_sparse().to_dense(),
    "meta": lambda: lambda x: x.to("meta").shape,
    "layout": lambda: lambda x: x.unsqueeze_(0),
}


@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
@pytest.mark.parametrize("name", UNPROVABLE)
def test_python_that_must_run(name, capsys):
    def scenario(jit):
        function = UNPROVABLE[name]()
        step = jit(lambda x: function(x * 2))
        for turn in range(8):
            yield step(torch.arange(3.0) + 4 - turn), capsys.readouterr().out

    compare(scenario)


@pytest.mark.parametrize(
    ("make", "describe"),
    [
        (lambda x: x.as_subclass(Tagged), type),
        (lambda x: x.to_sparse(), lambda x: x.to_dense()),
        (lambda x: x.to("meta"), lambda x: x.device),
        (lambda x: x.to(torch.uint16), lambda x: (x.dtype, x.tolist())),
    ],
)
@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
def test_tensors_that_compiled_code_cannot_hold(make, describe):
    def scenario(jit):
        step = jit(lambda x: x.clone())
        for is_usual in [True] * 4 + [False] * 3:
            yield step(torch.ones(3)) if is_usual else describe(step(make(torch.ones(3))))

    compare(scenario)


@matches_eager()
def test_gradients_cross_the_boundary(jit):
    weight = torch.ones(3, requires_grad=True)
    forward, backward = jit(lambda x: (x * weight).sum()), jit(lambda x: x.sum().backward())
    for turn in range(4):
        forward(torch.ones(3) * turn).backward()
        backward(weight * turn)
        yield weight.grad


@matches_eager(compiles=2)
def test_a_number_that_never_repeats(jit):
    step = jit(lambda x, rate: x * math.cos(rate))
    for rate in np.linspace(0, 1, 20).tolist():
        yield step(torch.ones(2), rate)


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


@skips(at_least=1)
def test_distributions_check_their_arguments_in_compiled_code(jit):
    function = jit(lambda logits, y: torch.distributions.Categorical(None, logits, True).log_prob(y))
    for _ in range(3):
        yield function(*batch())
    with pytest.raises(ValueError, match="support"):
        function(torch.randn(6, 4), torch.full((6,), 4))
