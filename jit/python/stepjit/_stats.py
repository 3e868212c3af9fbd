"""Totals for the whole process, and each step's account of what it leaves to PyTorch."""

import warnings
from collections import Counter
from dataclasses import dataclass

from . import _native
from ._sites import Site, refusal

_fallbacks: Counter[str] = Counter()


class FallbackWarning(UserWarning):
    """Some of a step's work is left to PyTorch. The results are right, but come more slowly."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    compiles: int
    """The variants that were built, from the cache or not."""
    compile_seconds: float
    """The time from graphs to machine code."""
    fallbacks: dict[str, int]
    """For each operator, or other stretch of work, the number of times that it ran in PyTorch."""


def stats() -> Stats:
    """What stepjit has done in this process so far."""
    compiles, seconds = _native.totals()
    return Stats(compiles=compiles, compile_seconds=seconds, fallbacks=dict(_fallbacks))


def count_fallback(name: str) -> None:
    _fallbacks[name] += 1


class Fallbacks:
    def __init__(self, is_strict: bool) -> None:
        self.is_strict, self.is_silent = is_strict, False
        self.lines: dict[tuple[str, Site], str] = {}
        self._warned: set[str] = set()

    def announce(self, name: str, site: Site, reason: str) -> None:
        if self.is_strict:
            raise refusal(f"{name} cannot be compiled: {reason}", "without strict=True it runs in PyTorch", site)
        self.lines[name, site] = f"{site}: {name} runs in PyTorch: {reason}"
        if name not in self._warned and not self.is_silent:
            self._warned.add(name)
            warnings.warn_explicit(f"{name} runs in PyTorch: {reason}", FallbackWarning, site.file, site.line)

    def note(self, name: str, site: Site, reason: str) -> None:
        self.announce(name, site, reason)
        count_fallback(name)
