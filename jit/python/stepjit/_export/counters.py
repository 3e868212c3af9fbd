"""Computes the number that each turn of a loop has for itself, for all turns at once.

A counter is an `arange`. A real such as `0.99**t` is found among the results of the step's arithmetic, which is then
repeated on tensors. So nothing here has a constant for each turn, and all serves any length.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._tape import Operation, Slot, Tape
from .decisions import Calculation

_OPERATORS: dict[Any, str] = {
    **{getattr(operator, name): f"operator.{name}" for name in ("add", "sub", "mul", "truediv", "pow", "neg")},
    **{getattr(math, name): f"aten.{name}" for name in ("sqrt", "exp", "log", "sin", "cos")},
    **dict.fromkeys((pow, math.pow), "operator.pow"),
    float: "aten.clone",
}
_REAL = (("dtype", torch.float64),)


class Counters:
    def __init__(self, tape: Tape, calculations: Sequence[Calculation]) -> None:
        self.tape, self.calculations = tape, calculations
        self.operations: list[Operation] = []

    def compute(self, values: list[Any], result: Slot) -> bool:
        """Adds the operations that give these values, if it finds any."""
        start = len(self.operations)
        found = self._count(values, ()) if type(values[0]) is int else self._reals(values, len(self.calculations))
        if found is None:
            del self.operations[start:]
        else:
            self.operations.append(Operation("aten.clone.default", (found,), (), result))
        return found is not None

    def _add(self, name: str, *args: Any, kwargs: tuple[tuple[str, Any], ...] = ()) -> Slot:
        self.operations.append(Operation(name, args, kwargs, result := self.tape.new_slot()))
        return result

    def _count(self, values: list[Any], kwargs: tuple[tuple[str, Any], ...]) -> Slot | None:
        first, step = values[0], values[1] - values[0]
        if not step or values != list(range(first, end := first + step * len(values), step)):
            return None
        return self._add("aten.arange.start_step", *map(self.tape.literal, (first, end, step)), kwargs=kwargs)

    def _reals(self, values: list[Any], end: int) -> Slot | None:
        """It looks only among so many of the first calculations."""
        if len(set(values)) == 1:
            return self._add("aten.scalar_tensor.default", self.tape.literal(values[0]), kwargs=_REAL)
        if all(type(it) is int for it in values):
            return self._count(values, _REAL)
        for at, calculation in enumerate(self.calculations[:end]):
            if (found := self._repeat(calculation, values, at)) is not None:
                return found
            if (found := self._repeat(calculation, values[::-1], at)) is not None:
                return self._add("aten.flip.default", found, (self.tape.literal(0),))
        return None

    def _repeat(self, calculation: Calculation, values: list[Any], end: int) -> Slot | None:
        function, calls = calculation
        if calculation.is_geometric():
            first, factor = map(self.tape.literal, calls[0])
            for start in _occurrences(values, [calls[0][0], *calculation.results()]):
                exponents = self._count(list(range(start, start + len(values))), _REAL)
                return self._add("operator.mul", self._add("operator.pow", factor, exponents), first)
        elif function in _OPERATORS:
            for start in _occurrences(values, calculation.results()):
                operands = [self._reals(list(it), end) for it in zip(*calls[start : start + len(values)], strict=True)]
                if None not in operands:
                    return self._add(_OPERATORS[function], *operands)
        return None


def _occurrences(part: list[Any], whole: list[Any]) -> Iterator[int]:
    return (at for at, it in enumerate(whole) if it == part[0] and whole[at : at + len(part)] == part)
