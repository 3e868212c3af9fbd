"""Clamps narrow integers as the newer versions of PyTorch do, which ignore a bound beyond the dtype's range.

Older ones wrap it around, as the library does. A bound may vary along a path, so each such call is widened.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._dispatcher import Bare
from .._recording.operators import aten

_NARROW = (torch.uint8, torch.int8, torch.int16, torch.int32)


@functools.cache
def _ignores_far_bounds() -> bool:
    with Bare():
        return torch.zeros(1, dtype=torch.uint8, device="cpu").clamp_min(-1).tolist() == [0]


def _widened(input: Tensor, low: Any, high: Any) -> Any:
    if input.dtype not in _NARROW or not {type(low), type(high)} <= {int, type(None)} or not _ignores_far_bounds():
        return NotImplemented
    limits = torch.iinfo(input.dtype)
    if (low is not None and low > limits.max) or (high is not None and high < limits.min):
        return NotImplemented  # for PyTorch to refuse
    return aten._to_copy(aten.clamp(aten._to_copy(input, dtype=torch.int64), low, high), dtype=input.dtype)


def _in_place(rewrite: Callable[..., Any]) -> Callable[..., Any]:
    def write(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = rewrite(input, *args, **kwargs)
        return result if result is NotImplemented else aten.copy_(input, result)

    return write


_BY_NAME: dict[str, Callable[..., Any]] = {
    "clamp": lambda input, min=None, max=None: _widened(input, min, max),
    "clamp_min": lambda input, min: _widened(input, min, None),
    "clamp_max": lambda input, max: _widened(input, None, max),
    "hardtanh": lambda input, min_val=-1, max_val=1: _widened(input, min_val, max_val),
}
# Each gives NotImplemented for a call that needs no widening.
WIDENINGS: dict[Any, Callable[..., Any]] = {
    **{getattr(aten, name).default: rewrite for name, rewrite in _BY_NAME.items()},
    **{getattr(aten, f"{name}_").default: _in_place(rewrite) for name, rewrite in _BY_NAME.items()},
}
