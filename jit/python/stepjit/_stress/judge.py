"""Decides whether what compiled code has left agrees with what eager mode leaves, up to rounding."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .noise import Noise

# All that a run has left, by a name for each place.
Values = Mapping[str, Tensor | bool | int | float]

_MOST_NOISY_RUNS = 32
_SPREADS_ALLOWED = 2  # an element may be this many times as far from eager mode's as the farthest noisy run is
# A real passes at once if its error is at most this share of its tensor's largest element, plus the dtype's epsilon.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


class Verdict(NamedTuple):
    mismatch: str | None = None
    place: str | None = None  # the name of the value that differs
    is_ill_conditioned: bool = False  # it agrees, but only noise explains how far off it is


def _as_tensor(value: Tensor | bool | int | float) -> Tensor:
    if isinstance(value, Tensor):
        return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    return torch.tensor(float(value), dtype=torch.float64)


def _kind(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}{list(value.shape)}"
    return "absent" if value is None else f"of the type {type(value).__name__}"


def is_same(a: object, b: object) -> bool:
    """A NaN is the same as another."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return _kind(a) == _kind(b) and (torch.equal(a, b) or not _distance(_as_tensor(a), _as_tensor(b)).any())
    return type(a) is type(b) and (a == b or (a != a and b != b))


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """It is infinite where they differ and one of them is not finite."""
    gap = (a.double() - b.double()).abs().nan_to_num(math.inf, math.inf)
    if not a.is_floating_point():
        return gap.clamp(min=1) * (a != b)
    return gap.masked_fill_((a == b) | (a.isnan() & b.isnan()), 0)


def _allowance(expected: Tensor | bool | int | float) -> float:
    dtype = expected.real.dtype if isinstance(expected, Tensor) else None
    if isinstance(expected, float):
        dtype = torch.float32  # which it may have been
    if dtype not in _TOLERANCES:
        return 0
    return _TOLERANCES[dtype] * float(_as_tensor(expected).nan_to_num(0, 0, 0).abs().max()) + torch.finfo(dtype).eps


class _Suspect:
    """A value whose error is beyond the tolerance."""

    def __init__(self, actual: Tensor, expected: Tensor, allowance: float) -> None:
        self.actual, self.expected, self.allowance = actual, expected, allowance
        self.error = _distance(actual, expected)
        self.unexplained = self.error > allowance

    def explain(self, noisy: Tensor) -> None:
        self.unexplained &= self.error > self.allowance + _SPREADS_ALLOWED * _distance(noisy, self.expected)

    def describe(self, name: str) -> str:
        worst = int(self.error.masked_fill(~self.unexplained, -1).argmax())
        index = [int(at) for at in torch.unravel_index(torch.tensor(worst), self.error.shape)]
        got, wanted = (f"{tensor[tuple(index)].item():.9g}" for tensor in (self.actual, self.expected))
        count = f" ({int(self.unexplained.sum())} of {self.error.numel()} elements differ)" if index else ""
        return f"{name}{index or ''} is {got}, not {wanted}{count}"


def judge(actual: Values, expected: Values, before: Values, rerun: Callable[[Noise], Values | None]) -> Verdict:
    """`rerun` gives what eager mode leaves under that noise, or None if it fails."""
    suspects: dict[str, _Suspect] = {}
    for name in {**expected, **actual}:
        got, wanted = actual.get(name), expected.get(name)
        if got is None or wanted is None or _kind(got) != _kind(wanted):
            return Verdict(f"{name} is {_kind(got)}, not {_kind(wanted)}", name)
        if not is_same(got, wanted):
            # However small an update is, it must not be lost.
            allowance = 0 if is_same(got, before.get(name)) else _allowance(wanted)
            suspect = _Suspect(_as_tensor(got), _as_tensor(wanted), allowance)
            if suspect.unexplained.any():
                suspects[name] = suspect
    if not suspects:
        return Verdict()
    for seed in range(_MOST_NOISY_RUNS):
        noisy = rerun(Noise(seed)) or {}
        for name, suspect in list(suspects.items()):
            if _kind(noisy.get(name)) == _kind(expected[name]):
                suspect.explain(_as_tensor(noisy[name]))
            if not suspect.unexplained.any():
                del suspects[name]
        if not suspects:
            return Verdict(is_ill_conditioned=True)
    name, suspect = next(iter(suspects.items()))
    return Verdict(suspect.describe(name), name)
