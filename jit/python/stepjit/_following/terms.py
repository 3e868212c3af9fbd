"""Terms: the sizes and numbers of a path, as a straight-line program over the words that it leaves open.

Each term has a *column*: its value in each of the recordings. A size that a recording has from PyTorch, such as the
rows of a flattened batch, is explained by the term with the same column. The candidates are the open words, the sizes
that the library's shape rules give, and the products of a tensor's sizes. Where several fit, the path is followed only
while they agree.
"""

import array
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any

from .._native import apply_term

Column = tuple[Any, ...]
_Product = tuple[int, tuple[int, ...]]  # a constant, and the terms that it multiplies

# As SymKind in lib/sym/sym.h, and as extension/path.c evaluates them.
_CONDITION, _CONSTANT, _SYMBOL, _MUL, _TO_REAL, _EQ, _LT, _NOT = -1, 0, 1, 3, 9, 11, 12, 14
_MAX_RANK = 6  # of the tensors whose products of sizes are candidates


class Term(int):
    """The position of an integer in the program."""


class RealTerm(int):
    """The position of a real."""


class Unexplained(Exception):
    """The recordings differ in something that follows from no word."""


def varies(column: Sequence[Any]) -> bool:
    return column.count(column[0]) < len(column)


class Terms:
    def __init__(self, recordings: int) -> None:
        self.program = array.array("q")
        self._recordings = recordings
        self._columns: list[Column] = []  # by term, with reals as their bits
        self._positions: dict[tuple[int, int, int], int] = {}
        self._integers: dict[Column, int] = {}
        self._reals: dict[Column, int] = {}
        self._candidates: dict[Column, list[_Product]] = {}  # that are not yet in the program
        self._products: dict[int, _Product] = {}
        self._shapes: set[tuple[Column, ...]] = set()

    def __len__(self) -> int:
        return len(self._columns)

    def _add(self, kind: int, a: int, b: int = 0, column: Column | None = None) -> int:
        if (kind, a, b) not in self._positions:
            self._positions[kind, a, b] = len(self._columns)
            self._columns.append(column or tuple(map(apply_term, itertools.repeat(kind), *self._operands(a, b))))
            self.program.extend((kind, a, b))
        return self._positions[kind, a, b]

    def _operands(self, a: int, b: int) -> tuple[Column, Column]:
        return self._columns[a], self._columns[b]

    def _constant(self, value: int) -> int:
        return self._add(_CONSTANT, value, column=(value,) * self._recordings)

    def _require(self, condition: int) -> None:
        if not all(self._columns[condition]):
            raise Unexplained
        self._add(_CONDITION, condition, column=self._columns[condition])

    def _identify(self, known: dict[Column, int], column: Column, term: int) -> None:
        first = known.setdefault(column, term) if varies(column) else self._constant(column[0])
        if first != term:
            self._require(self._add(_EQ, first, term))

    # What is known

    def add_integer(self, position: int, column: Column) -> None:
        """For a word that the path leaves open."""
        self._settle(column)
        self._identify(self._integers, column, self._add(_SYMBOL, position, column=column))

    def add_real(self, position: int, bits: Column) -> None:
        column = struct.unpack(f"{len(bits)}d", struct.pack(f"{len(bits)}q", *bits))
        self._identify(self._reals, column, self._add(_SYMBOL, position, column=bits))

    def add_repeated_real(self, position: int, first: int) -> RealTerm:
        """For an open word that must be equal to an earlier one, unless it is itself that `first`."""
        term, original = (self._add(_SYMBOL, at, column=(first,) * self._recordings) for at in (position, first))
        if term != original:
            self._require(self._add(_EQ, original, term))
        return RealTerm(original)

    def add_size(self, formula: Any, symbols: Sequence[Column], column: Column) -> None:
        """For a formula of the library's, whose symbols have these columns."""
        term = self._formula(formula, symbols)
        if self._columns[term] != column:
            raise Unexplained
        self._settle(column)
        self._identify(self._integers, column, term)
        if varies(column):  # PyTorch may take other ways for sizes of 0 and 1
            self._require(self._add(_LT, self._constant(1), self._integers[column]))

    def add_guard(self, formula: Any, symbols: Sequence[Column]) -> None:
        self._require(self._formula(formula, symbols))

    def add_shape(self, sizes: tuple[Column, ...]) -> None:
        """The sizes that nothing explains are passed over."""
        if sizes in self._shapes:
            return
        known = [size for size in sizes if not varies(size) or self.knows(size)]
        if len(known) == len(sizes):
            self._shapes.add(sizes)
        known = [size for size in known if size != (1,) * self._recordings]
        for count in range(2, len(known) + 1) if len(known) <= _MAX_RANK else ():
            for factors in itertools.combinations(known, count):
                if any(map(varies, factors)):
                    self._add_candidate(factors)

    def _add_candidate(self, factors: Sequence[Column]) -> None:
        constant, terms = 1, list[int]()
        for factor in factors:
            scale, parts = self._product_of(self._integer(factor)) if varies(factor) else (factor[0], ())
            constant *= scale
            terms += parts
        column = tuple(map(math.prod, zip(*factors, strict=True)))
        self._candidates.setdefault(column, []).append((constant, tuple(sorted(terms))))
        if not varies(column):
            self._settle(column)

    def _product_of(self, term: int) -> _Product:
        return self._products.get(term, (1, (term,)))

    def _settle(self, column: Column) -> None:
        for constant, factors in self._candidates.pop(column, ()):
            term = self._constant(constant)
            for factor in factors:
                term = self._add(_MUL, term, factor)
            self._products[term] = constant, factors
            self._identify(self._integers, column, term)

    def _formula(self, formula: Any, symbols: Sequence[Column]) -> int:
        if formula is None:
            raise Unexplained
        kind, *operands = formula
        if kind == _CONSTANT:
            return self._constant(operands[0])
        if kind == _SYMBOL:
            return self._integer(symbols[operands[0]])
        term, *others = (self._formula(operand, symbols) for operand in operands)
        for other in others or [term]:
            term = self._add(kind, term, other)
        return term

    def keep_order(self, a: Column, b: Column) -> None:
        """Makes it a condition that the first is less than the second, or that it is not."""
        less = self._add(_LT, self._integer(a), self._integer(b))
        self._require(less if a[0] < b[0] else self._add(_NOT, less, less))

    # What follows from it

    def knows(self, column: Column) -> bool:
        return column in self._integers or column in self._candidates

    def _integer(self, column: Column) -> int:
        if not varies(column):
            return self._constant(column[0])
        self._settle(column)
        if column not in self._integers:
            raise Unexplained
        return self._integers[column]

    def explain(self, column: Column) -> Any:
        """A number, or a reference to the term that stands for it."""
        if not varies(column):
            return column[0]
        if type(column[0]) is int:
            return Term(self._integer(column))
        if type(column[0]) is not float:
            raise Unexplained
        if column in self._reals:
            return RealTerm(self._reals[column])
        integer = self._integer(column)  # a whole real is equal to an int
        return RealTerm(self._add(_TO_REAL, integer, integer))
