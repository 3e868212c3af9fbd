"""A program that fails unless PyTorch has all of the private names, and a step gives eager mode's numbers."""

import random
from collections.abc import Callable
from typing import Any

import torch

from . import _api, _torch


def _train(wrap: Callable[[Any], Any], has_effect: bool) -> list[object]:
    """A step without an effect goes from deferred to skipped, and one with an effect to followed."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 3))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

    def train_step(x: torch.Tensor) -> torch.Tensor:
        if has_effect:
            random.random()
        optimizer.zero_grad()
        loss: torch.Tensor = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = wrap(train_step)
    return [*(step(torch.randn(5, 4)) for _ in range(5)), *model.parameters(), torch.get_rng_state()]


for _name in _torch.LATE:
    getattr(_torch, _name)
for _has_effect in (False, True):
    torch.testing.assert_close(_train(_api.jit(strict=True), _has_effect), _train(lambda step: step, _has_effect))
if not _api.stats().compiles:
    raise SystemExit("nothing was compiled")
