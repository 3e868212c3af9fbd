"""Estimates how far rounding can move a result, by running eager mode again with noise in the last bits of every value.

No fixed tolerance would do. A bias ahead of a batch norm has a true gradient of zero, so what is computed for it is
only rounding error, and Adam scales that up to a whole step.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._dispatcher import Bare
from .._recording.operators import operator_of
from .._tensors import flaw_of, tensors_in

# The noise must exceed what another order of summation can do. Half precision needs little, since compiled code rounds
# it where eager mode does.
_EPSILONS, _EPSILONS_OF_HALVES = 16, 1
_LARGEST_COUNT = 1 << 16
# These round nothing, and their gradients look for the operand's elements that equal the result.
_SELECTIONS = frozenset(("amax", "amin", "aminmax", "max", "min", "median", "nanmedian"))


def _as_reals(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() and not flaw_of(tensor) else tensor


class Noise(_torch.TorchDispatchMode):
    """As a mode, it disturbs what each operator writes. It leaves PyTorch's own generator alone."""

    def __init__(self, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seed = seed
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operator = operator_of(func)
        if not operator.reshapes_in_place:
            self.follow(func, operator.targets(args, kwargs or {}), result)
        return result

    def follow(self, function: Any, targets: list[Tensor], result: Any) -> None:
        """For a call that has written to `targets` and given `result`."""
        operator = operator_of(function) if isinstance(function, _torch.OpOverload) else None
        if operator and (operator.is_view or _torch.opname(function) in _SELECTIONS):
            return
        for tensor in {id(tensor): tensor for tensor in tensors_in((targets, result))}.values():
            self._scramble(tensor) if operator and operator.is_uninitialised else self.disturb(tensor)

    def disturb(self, tensor: Tensor) -> None:
        """Small whole numbers, such as counts, are exact and stay as they are."""
        with Bare():
            tensor = _as_reals(tensor)
            if flaw_of(tensor) or not tensor.is_floating_point() or _torch.debug_has_internal_overlap(tensor) == 1:
                return
            share = torch.finfo(tensor.dtype).eps * (_EPSILONS if tensor.element_size() > 2 else _EPSILONS_OF_HALVES)
            factors = torch.empty(tensor.shape, dtype=torch.float64).uniform_(-share, share, generator=self._generator)
            is_exact = (tensor == tensor.trunc()) & (tensor.abs() <= _LARGEST_COUNT)
            tensor.copy_(factors.masked_fill_(is_exact, 0).add_(1).mul_(tensor))

    def _scramble(self, tensor: Tensor) -> None:
        """Memory that nothing has written may hold anything."""
        with Bare():
            tensor = _as_reals(tensor)
            if flaw_of(tensor):
                return
            if tensor.is_floating_point() or tensor.dtype is torch.bool:
                tensor.fill_((math.nan, 0)[self._seed % 2])
            else:
                tensor.fill_((torch.iinfo(tensor.dtype).max, torch.iinfo(tensor.dtype).min)[self._seed % 2])
