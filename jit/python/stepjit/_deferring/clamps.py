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


def _widened(input: Tensor, low: Any = None, high: Any = None) -> Any:
    if input.dtype not in _NARROW or not {type(low), type(high)} <= {int, type(None)} or not _ignores_far_bounds():
        return NotImplemented
    limits = torch.iinfo(input.dtype)
    if (low is not None and low > limits.max) or (high is not None and high < limits.min):
        return NotImplemented  # for PyTorch to refuse
    return aten._to_copy(aten.clamp(aten._to_copy(input, dtype=torch.int64), low, high), dtype=input.dtype)


def _hardtanh(input: Tensor, low: Any = -1, high: Any = 1) -> Any:
    return _widened(input, low, high)


def _in_place(rewrite: Callable[..., Any]) -> Callable[..., Any]:
    def write(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = rewrite(input, *args, **kwargs)
        return result if result is NotImplemented else aten.copy_(input, result)

    return write


_BY_NAME: dict[str, Callable[..., Any]] = {
    "clamp": _widened,
    "clamp_min": _widened,
    "clamp_max": lambda input, high: _widened(input, None, high),
    "hardtanh": _hardtanh,
}
# Each gives NotImplemented for a call that needs no widening.
WIDENINGS: dict[Any, Callable[..., Any]] = {
    **{getattr(aten, name).default: rewrite for name, rewrite in _BY_NAME.items()},
    **{getattr(aten, f"{name}_").default: _in_place(rewrite) for name, rewrite in _BY_NAME.items()},
}
