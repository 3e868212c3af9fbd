"""Formulas for nests of data that grow with the counts of loops.

What a recording has for one turn differs from what it has for the turn before only in its integers, such as slots,
registers and indices, and each of those moves by a constant step. So a sequence whose length differs among the
recordings is cut into *segments*: single items, and progressions whose counts differ. Every integer that is left must
be an affine function of the counts.
"""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ..._sites import Site
from ..terms import Column, Unexplained, varies
from .counts import Basis, Counts

# Gives its value in each of so many turns. Outside a progression there is one.
Formula = Callable[[Counts, int], Iterable[Any]]

LEAST_TURNS = 3  # by which a progression is told
_LONGEST_PERIOD = 1 << 10


class Segment(NamedTuple):
    starts: Column
    period: int = 1
    turns: Column | None = None  # of a progression


@dataclasses.dataclass
class _Constant:
    value: Any

    def __call__(self, counts: Counts, turns: int) -> Iterable[Any]:
        return itertools.repeat(self.value, turns)


# Nests


@functools.cache
def _structure(kind: type) -> tuple[Callable[[Any], Sequence[Any]], Callable[[Any], Any]] | None:
    """What takes a container apart, and what puts its items together again."""
    if issubclass(kind, tuple) and kind is not Site:
        return tuple, getattr(kind, "_make", tuple)
    if kind is list:
        return tuple, list
    if kind is dict:
        return lambda nest: tuple(nest.items()), dict
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return lambda nest: [getattr(nest, name) for name in names], lambda items: kind(*items)
    return None


def flatten(nest: Any) -> tuple[list[Any], list[int]]:
    """Its skeleton, and its integers."""
    skeleton: list[Any] = []
    integers, waiting = [], [nest]
    while waiting:
        item = waiting.pop()
        kind: Any = type(item)
        skeleton.append(kind)
        if kind is int:
            integers.append(item)
        elif structure := _structure(kind):
            items = structure[0](item)
            skeleton.append(len(items))
            waiting += items
        else:
            skeleton.append(item)
    return skeleton, integers


# Segments


class _Sequence:
    def __init__(self, items: Sequence[Any]) -> None:
        flat = list(map(flatten, items))
        self.skeletons, self.integers = [it[0] for it in flat], [it[1] for it in flat]

    def turns(self, start: int, period: int) -> int:
        """How many there are in the progression from `start`. Any two that look alike are one."""
        skeletons, integers, end = self.skeletons, self.integers, start + period
        while end < len(skeletons) and skeletons[end] == skeletons[end - period]:
            if end >= start + 2 * period:
                first, second, third = integers[end - 2 * period], integers[end - period], integers[end]
                if any(a + c != 2 * b for a, b, c in zip(first, second, third, strict=True)):
                    break
            end += 1
        return (end - start) // period


def _progression(sequences: list[_Sequence], starts: Column) -> Segment | None:
    left = [len(sequence.skeletons) - start for sequence, start in zip(sequences, starts, strict=True)]
    for period in range(1, min(min(left) // LEAST_TURNS, _LONGEST_PERIOD) + 1):
        found = (sequence.turns(start, period) for sequence, start in zip(sequences, starts, strict=True))
        turns = tuple(itertools.takewhile(lambda count: count >= LEAST_TURNS, found))
        if len(turns) == len(sequences) and varies(turns):
            return Segment(starts, period, turns)
    return None


def segments_of(nests: Sequence[Sequence[Any]]) -> list[Segment]:
    """Lines up one sequence from each recording."""
    sequences, segments = list(map(_Sequence, nests)), []
    ends, starts = tuple(map(len, nests)), (0,) * len(nests)
    while starts != ends:
        left = tuple(map(operator.sub, ends, starts))
        if not all(left):
            raise Unexplained
        segment = (_progression(sequences, starts) if varies(left) else None) or Segment(starts)
        segments.append(segment)
        turns = segment.turns or (1,) * len(nests)
        starts = tuple([start + segment.period * count for start, count in zip(starts, turns, strict=True)])
    return segments


# Formulas


def value_of(formula: Formula, counts: Counts) -> Any:
    return next(iter(formula(counts, 1)))


class Fitter:
    """Its methods raise Unexplained."""

    def __init__(self, basis: Basis) -> None:
        self.basis = basis

    def formula(self, nests: Sequence[Any], seconds: Sequence[Any] | None = None) -> Formula:
        """For one nest from each recording. In a progression they are the first turn's, and `seconds` the next's."""
        last = nests[-1]
        kind: Any = type(last)
        if any(type(nest) is not kind for nest in nests):
            raise Unexplained
        if kind is int:
            return self._integer(tuple(nests), tuple(map(operator.sub, seconds or nests, nests)))
        if not (structure := _structure(kind)):
            if varies(nests):
                raise Unexplained
            return _Constant(last)
        take_apart, put_together = structure
        items = list(map(take_apart, nests))
        if varies(list(map(len, items))):
            if seconds:
                raise Unexplained
            sequence = self.sequence(items, segments_of(items))
            return lambda counts, _: [put_together(sequence(counts))]
        later = zip(*map(take_apart, seconds), strict=True) if seconds else itertools.repeat(None)
        parts = list(map(self.formula, zip(*items, strict=True), later))
        if all(type(part) is _Constant for part in parts):
            return _Constant(last)
        return lambda counts, turns: map(put_together, zip(*[part(counts, turns) for part in parts], strict=True))

    def sequence(self, nests: Sequence[Sequence[Any]], segments: list[Segment]) -> Callable[[Counts], list[Any]]:
        def items(starts: Column, offset: int) -> list[Any]:
            return [nest[start + offset] for nest, start in zip(nests, starts, strict=True)]

        pieces = [
            (
                self.basis.explain(turns) if turns else None,
                [self.formula(items(starts, at), turns and items(starts, at + period)) for at in range(period)],
            )
            for starts, period, turns in segments
        ]

        def unroll(counts: Counts) -> list[Any]:
            unrolled: list[Any] = []
            for count, parts in pieces:
                turns = count.at(counts) if count else 1
                if turns < 0:
                    raise Unexplained
                unrolled += itertools.chain.from_iterable(zip(*[part(counts, turns) for part in parts], strict=True))
            return unrolled

        return unroll

    def _integer(self, firsts: Column, steps: Column) -> Formula:
        if not varies(firsts) and not any(steps):
            return _Constant(firsts[0])
        first, step = self.basis.explain(firsts), self.basis.explain(steps)
        return lambda counts, turns: itertools.islice(itertools.count(first.at(counts), step.at(counts)), turns)
