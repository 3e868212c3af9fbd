"""Sizes that depend on data, such as that of `x[mask]`, in an export.

A dry run puts each count on its tape, as an operation whose last operand is the size that Python goes on with. On real
sizes that is the example's count. On symbolic ones it is a symbol of which nothing is known but its range, so PyTorch
raises wherever the step's path would depend on it. The library then produces that size as the step runs.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from .._recording.operators import aten
from .._sites import refusal
from .._tape import Tape
from .._tensors import tensors_in

COUNT = "stepjit.size"  # takes the count as a tensor, its bound, its least value, and the size that stands for it
PUTS = (aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)

_UNBOUNDED = {
    aten.bincount.default: "use zeros(bins).index_add_(0, x, weights)",
    aten.repeat_interleave.Tensor: "give it an output_size",
}


def has_counts(tape: Tape) -> bool:
    return any(operation.name == COUNT for operation in tape.operations)


def require_bound(overload: Any, kwargs: dict[str, Any]) -> None:
    """An exported step plans its memory ahead."""
    if overload in _UNBOUNDED and kwargs.get("output_size") is None:
        problem = f"the size that {overload} gives depends on data and has no bound, so it cannot be exported"
        raise refusal(problem, _UNBOUNDED[overload])


def masks_in(indices: Any) -> list[Tensor]:
    return [it for it in tensors_in(indices) if it.dtype is torch.bool]


def identity_of(tape: Tape, root: int, window: Hashable) -> Hashable:
    """Two masks with one identity have the same elements."""
    return root, window, sum(tape.root(slot) == root for it in tape.operations for slot in it.writes)
