"""The counts of a path's loops, and integers as affine functions of them.

A quantity is known by its column: its value in each recording. Some counts follow from others, as when two layers go
over one sequence. The rest are *free*, and their values tell one unrolled path from another.
"""

import functools
import itertools
import operator
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from ..terms import Column, Unexplained

Counts = tuple[int, ...]  # the free ones


class Affine(NamedTuple):
    constant: int
    slopes: tuple[int, ...]

    def at(self, counts: Counts) -> int:
        return self.constant + sum(map(operator.mul, self.slopes, counts))


class _Span:
    """The linear combinations of some columns, by Gaussian elimination."""

    def __init__(self) -> None:
        self._rows: list[tuple[int, list[Fraction], list[Fraction]]] = []  # a pivot, a vector, and its weights

    def reduce(self, column: Column) -> tuple[list[Fraction], list[Fraction]]:
        """Gives what is left of it, and the weights of the columns that account for the rest."""
        rest, weights = list(map(Fraction, column)), [Fraction()] * len(self._rows)
        for pivot, vector, own in self._rows:
            scale = rest[pivot] / vector[pivot]
            rest = [a - scale * b for a, b in zip(rest, vector, strict=True)]
            weights = [a + scale * b for a, b in itertools.zip_longest(weights, own, fillvalue=Fraction())]
        return rest, weights

    def add(self, column: Column) -> bool:
        """Gives False if it is in the span already."""
        rest, weights = self.reduce(column)
        if any(rest):
            pivot = next(at for at, value in enumerate(rest) if value)
            self._rows.append((pivot, rest, [*(-weight for weight in weights), Fraction(1)]))
        return any(rest)


class Basis:
    def __init__(self, recordings: int, counts: Iterable[Column]) -> None:
        """Raises Unexplained unless the recordings can tell every product of two counts from an affine function."""
        self._span, quadratic = _Span(), _Span()
        ones = (1,) * recordings
        self._span.add(ones)
        self.free = [column for column in counts if self._span.add(column)]
        pairs = itertools.combinations_with_replacement([ones, *self.free], 2)
        if not self.free or not all(quadratic.add(tuple(map(operator.mul, a, b))) for a, b in pairs):
            raise Unexplained
        self.fit = functools.cache(self._fit)

    def _fit(self, column: Column) -> Affine | None:
        rest, weights = self._span.reduce(column)
        if any(rest) or any(weight.denominator != 1 for weight in weights):
            return None
        return Affine(int(weights[0]), tuple(map(int, weights[1:])))

    def explain(self, column: Column) -> Affine:
        if (affine := self.fit(column)) is None:
            raise Unexplained
        return affine
