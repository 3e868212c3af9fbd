"""Eager PyTorch is the oracle: a test runs one scenario twice, and compares all that it yields."""

import contextlib
import copy
import linecache
import re
from types import SimpleNamespace
from unittest import mock

import pytest
import stepjit
import torch
import torch.nn.functional as F
from stepjit._automatic import costs
from stepjit._deferring import threads
from torch import nn


def eager(function, *state, **options):
    return function


def assert_same(actual, expected, where="result"):
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(
            actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True, msg=lambda m: f"{where}: {m}"
        )
        return
    assert type(actual) is type(expected), where
    if isinstance(expected, dict):
        assert list(actual) == list(expected), where
        for key in expected:
            assert_same(actual[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), where
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-6, nan_ok=True), where
    else:
        assert actual == expected, where


def frozen(value):
    """A copy that later steps cannot change."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return [frozen(item) for item in value] if isinstance(value, list | tuple) else copy.copy(value)


def compare(scenario, compiles=None, recordings=None):
    """`scenario(jit)` is a generator. The limits are on the compiled run."""
    steps = []

    def jit(function, *state, **options):
        steps.append(stepjit.jit(function, *state, **options))
        return steps[-1]

    def run(compiler):
        torch.manual_seed(0)
        return [frozen(value) for value in scenario(compiler)]

    expected = run(eager)
    before = stepjit.stats().compiles
    assert_same(run(jit), expected)
    report = "\n".join(step.explain() for step in steps)
    assert 0 < stepjit.stats().compiles - before <= (compiles or 99), report
    deferred = sum(step._memory.deferred_calls for step in steps)
    assert deferred <= (recordings or 999), report


def matches_eager(compiles=None, recordings=None):
    """Makes a test of a scenario."""

    def decorate(scenario):
        def test():
            compare(scenario, compiles, recordings)

        return test

    return decorate


@contextlib.contextmanager
def watched(defers=False, skips=False, real_costs=False):
    """Installs stepjit, and makes it find even a test's small stretches worth following, or worth deferring."""
    prices = {"_FOLLOWED_PATH": 0, "_FOLLOWED_CALL": 0, "_FOLLOWED_FRAGMENT": 0, "_COMPILED_OPERATOR": 0}
    prices |= {"_COMPILED_FRAGMENT": 0, "_DEFERRED_OPERATOR": 0 if defers else 70}
    with contextlib.nullcontext() if real_costs else mock.patch.multiple(costs, **prices):
        stepjit.install()
        if not skips:
            threads.current_watcher()._try_step = lambda *args, **kwargs: False
        try:
            yield threads.current_watcher()
        finally:
            stepjit.uninstall()


@contextlib.contextmanager
def refused(message, line):
    """Expects a stepjit.Error whose place is a line of source that contains `line`."""
    with pytest.raises(stepjit.Error, match=message) as caught:
        yield
    file, number = re.match(r"(.+?):(\d+): ", str(caught.value)).groups()
    assert line in linecache.getline(file, int(number)), caught.value


def batch(n=6):
    return torch.randn(n, 4), torch.randint(3, (n,))


def training(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def classifier(optimizer=torch.optim.SGD, middle=nn.ReLU, **settings):
    model = nn.Sequential(nn.Linear(4, 8), middle(), nn.Linear(8, 3))
    optimizer = optimizer(model.parameters(), **{"lr": 0.05} | settings)
    return SimpleNamespace(model=model, optimizer=optimizer, step=training(model, optimizer))


def state_of(*owners):
    """All that a step leaves behind."""
    return [
        (owner.state_dict(), [p.grad for p in owner.parameters()] if isinstance(owner, nn.Module) else None)
        for owner in owners
    ]
