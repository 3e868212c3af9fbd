"""What the tests of skipping share."""

import pytest
import stepjit
import torch
from support import assert_same, eager, frozen

X = torch.linspace(-1, 2, 12).reshape(4, 3)


def skipped(step):
    """How many calls have run none of its Python."""
    return step._skipper.skipped_calls


def against_eager(scenario):
    """`scenario(jit)` is a generator. Gives the steps that it made."""
    steps = []

    def jit(function):
        steps.append(stepjit.jit(function))
        return steps[-1]

    def run(compiler):
        torch.manual_seed(0)
        return [frozen(value) for value in scenario(compiler)], torch.get_rng_state().tolist()

    expected = run(eager)
    assert_same(run(jit), expected)
    return steps


def skips(at_least):
    """Makes a test of a scenario whose first step must have its Python skipped so often."""

    def decorate(scenario):
        def test():
            step = against_eager(scenario)[0]
            assert skipped(step) >= at_least, step.explain()

        return test

    return decorate


def examples(registry):
    """Gives a decorator that puts a function in `registry` under its name."""

    def register(function):
        registry[function.__name__] = function
        return function

    return register


def put(container, key, value):
    return lambda: container.__setitem__(key, value)


def assign(owner, name, value):
    return lambda: setattr(owner, name, value)


def assert_noticed(example):
    """An example gives a function and some changes.

    The function's Python must have been skipped before them, and they must make a difference in eager mode, or the
    example would show nothing.
    """

    def scenario(jit):
        function, *changes = example()
        step = jit(function)
        for _ in range(5):
            yield (before := step(X))
        assert step is function or skipped(step) >= 2, step.explain()
        for change in changes:
            change()
            yield (after := step(X))
        with pytest.raises(AssertionError):
            assert_same(after, before)
        for _ in range(4):
            yield step(X)

    against_eager(scenario)
