"""Totals for the whole process."""

from collections import Counter
from dataclasses import dataclass

from . import _native

fallbacks: Counter[str] = Counter()


@dataclass(frozen=True, kw_only=True)
class Stats:
    compiles: int
    """The variants that were built, from the cache or not."""
    compile_seconds: float
    """The time from graphs to machine code."""
    fallbacks: dict[str, int]
    """For each operator, the number of nodes that were left to PyTorch."""


def stats() -> Stats:
    """What stepjit has done in this process so far."""
    compiles, seconds = _native.totals()
    return Stats(compiles=compiles, compile_seconds=seconds, fallbacks=dict(fallbacks))
