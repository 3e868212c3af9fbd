"""Calls that reach a run directly behave as those that PyTorch brings to it."""

import random

import pytest
import stepjit
import torch
import torch.nn.functional as F
from stepjit._deferring.run import Run
from support import matches_eager
from torch.overrides import TorchFunctionMode


def usual(x):
    random.random()
    y = F.relu(torch.add(x, 1) * 2).sum(-1, keepdim=True)[1:] @ x[:1]
    y[0] = len(y) + y.size(0) + y.dim() + y.shape[1]
    return y


def test_a_followed_step_needs_no_torch_function(monkeypatch):
    step, x, named = stepjit.jit(usual), torch.randn(3, 3), []
    for _ in range(6):
        step(x)
    stock, followed = Run.__torch_function__, step._memory.followed_calls
    monkeypatch.setattr(Run, "__torch_function__", lambda run, *call: named.append(call[0]) or stock(run, *call))
    torch.testing.assert_close(step(x), usual(x))
    assert step._memory.followed_calls == followed + 1
    assert [function for function in named if function.__name__ not in ("relu", "__len__")] == []


class Names(TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(func.__name__)
        return func(*args, **(kwargs or {}))


@matches_eager()
def test_a_mode_above_the_run_sees_the_same_calls(jit):
    def step(x, mode):
        y = usual(x)
        with mode:
            return y, usual(x)

    step = jit(step)
    for _ in range(4):
        mode = Names()
        yield step(torch.randn(3, 3), mode), mode.seen


class Marked(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return f"{func.__name__} of a subclass"


class Duck:
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return f"{func.__name__} of a duck"


class Right:
    def __rmul__(self, other):
        return "reflected"


@matches_eager(compiles=1, recordings=1)
def test_other_types_keep_their_say(jit):
    marked = torch.ones(3, 3).as_subclass(Marked)

    def step(x):
        y = torch.cat([usual(x), x])
        others = torch.add(x, Duck()), torch.add(x, other=marked), torch.cat([x, marked]), x[marked], F.relu(marked)
        return y, others, marked.shape, marked.dim(), x * Right()

    step = jit(step)
    for _ in range(4):
        yield step(torch.randn(3, 3))


@matches_eager()
def test_a_call_that_fails_leaves_the_run_in_place(jit):
    def step(x):
        y, errors = usual(x), []
        for mistake in (
            lambda: torch.add(x),
            lambda: x.size(5),
            lambda: x[7],
            lambda: x.dim(1),
            lambda: x.__delitem__(0),
        ):
            with pytest.raises((TypeError, IndexError)) as caught:
                mistake()
            errors.append(str(caught.value))
        return y, usual(x), errors

    step = jit(step)
    for _ in range(3):
        yield step(torch.randn(3, 3)), torch.overrides.has_torch_function((torch.ones(1),))
