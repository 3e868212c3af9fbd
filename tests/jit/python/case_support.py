"""What the cases share.

A case takes `compile`, applies it to a function, and returns what the calls gave. Eager PyTorch is the right answer,
its errors included. A case leaves global state as it found it.
"""

import contextlib
import itertools
import math
import threading

import torch
from torch import nn

T = torch.tensor
X = torch.linspace(-1, 1, 12).reshape(4, 3)
STEADY = 4  # equal calls, the last of which comes after a step has reached its steady state
_operator_numbers = itertools.count()


def ramp(*shape):
    return torch.arange(math.prod(shape), dtype=torch.float32).reshape(shape)


def operator_name(stem):
    """A custom operator stays registered, so each needs a name of its own."""
    return f"cases::{stem}{next(_operator_numbers)}"


def linear():
    torch.manual_seed(0)
    return nn.Linear(3, 2)


def trainer(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def repeat(step, *arguments):
    return [step(*arguments) for _ in range(STEADY)]


def around(step, change):
    """Calls before and after a change."""
    results = repeat(step, X)
    change()
    return [*results, step(X), step(X)]


@contextlib.contextmanager
def meanwhile(action):
    """Gives a function whose first call waits while another thread, which already runs, does `action`."""
    is_due = threading.Event()
    thread = threading.Thread(target=lambda: is_due.wait() and action())

    def pause():
        is_due.set()
        thread.join()

    thread.start()
    try:
        yield pause
    finally:
        pause()


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)
