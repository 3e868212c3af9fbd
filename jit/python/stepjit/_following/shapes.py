"""Works out the sizes of a call's results as terms, by the library's shape rules."""

from collections.abc import Hashable, Sequence
from typing import Any

from .._native import Error, Tracer, Value, trace_aside
from .._tape import ADOPT, Operation, Slot, Tape, fill, paired, slots_in
from .terms import Column, Terms, Unexplained, varies

_LEAST_SIZE, _LEAST_INTEGER = 2, -(1 << 63)
_RESHAPES = ("aten.view.default", "aten._unsafe_view.default")  # of whose sizes any one follows from the others


class Shapes:
    """For tapes with equal operations."""

    def __init__(self, tapes: Sequence[Tape], terms: Terms) -> None:
        self.tapes, self.terms = tapes, terms
        self._sizes: dict[Slot, tuple[Column, ...]] = {}
        self._inferred: set[Hashable] = set()

    def literal(self, slot: Slot) -> Column:
        return tuple([tape.literals[slot] for tape in self.tapes])

    def sizes(self, slot: Slot) -> tuple[Column, ...]:
        if slot not in self._sizes:
            layouts = [tape.layouts[slot].sizes for tape in self.tapes] if slot in self.tapes[0].layouts else []
            if varies([len(sizes) for sizes in layouts] or [0]):
                raise Unexplained
            self._sizes[slot] = tuple(zip(*layouts, strict=True))
        return self._sizes[slot]

    def literals_of(self, operation: Operation) -> list[Column]:
        return [self.literal(slot) for slot in operation.operands() if slot in self.tapes[0].literals]

    def note(self, operation: Operation) -> None:
        """For one whose results' sizes have no need of a rule."""
        for slot in slots_in(operation.results):
            self.terms.add_shape(self.sizes(slot))

    def infer(self, operation: Operation) -> None:
        """Also requires what the rule does, so that a call which would raise is not followed."""
        literals = [column for column in self.literals_of(operation) if type(column[0]) is int]
        shapes = [self.sizes(slot) for slot in operation.operands()]
        columns = [*literals, *(size for shape in shapes for size in shape)]
        key = operation.name, *literals, *shapes, *map(self.sizes, slots_in(operation.results))
        if any(map(varies, columns)) and operation.name != ADOPT and key not in self._inferred:
            if "upsample" in operation.name and any(map(varies, shapes[0][2:])):
                raise Unexplained  # PyTorch has rounded its sizes, and they may stay the same for a while
            try:
                trace_aside(lambda tracer, _: self._apply(tracer, operation))
            except Error:
                self._copy_sizes(operation, columns)
            self._inferred.add(key)
        self.note(operation)

    def _apply(self, tracer: Tracer, operation: Operation) -> list[Value]:
        tape, symbols = self.tapes[-1], dict[Column, Value]()

        def number(column: Column, least: int) -> Any:
            if type(column[0]) is not int or not varies(column):
                return column[-1]
            if column not in symbols:
                symbols[column] = tracer.symbol(column[-1], least)
            return symbols[column]

        def tensor(slot: Slot) -> Any:
            sizes, dtype = [number(size, _LEAST_SIZE) for size in self.sizes(slot)], tape.layouts[slot].dtype
            return tracer.apply("aten.empty.memory_format", sizes, dtype=dtype)

        tensors = {slot: tensor(slot) for slot in operation.operands() if slot in tape.layouts}

        def operand(slot: Slot) -> Any:
            if slot in tape.literals:
                column = self.literal(slot)
                is_rest = operation.name in _RESHAPES and varies(column) and not self.terms.knows(column)
                return -1 if is_rest else number(column, _LEAST_INTEGER)
            return tensors.get(slot, 1.0)  # or else a number that is computed from a tensor

        kwargs = {name: fill(value, operand) for name, value in operation.kwargs}
        result = tracer.apply(operation.name, *fill(operation.args, operand), **kwargs)
        for guard in tracer.guards():
            self.terms.add_guard(guard, list(symbols))
        for slot, value in paired(operation.results, result):
            formulas = isinstance(value, Value) and value.sizes()
            if len(formulas or ()) != len(self.sizes(slot)):
                raise Error("the library's result is not like PyTorch's")
            for formula, column in zip(formulas or (), self.sizes(slot), strict=True):
                self.terms.add_size(formula, list(symbols), column)
        return []

    def _copy_sizes(self, operation: Operation, columns: list[Column]) -> None:
        """An operator that the library lacks may only pass its operands' sizes on."""
        if not all(
            size in columns or set(size) == {1} for slot in slots_in(operation.results) for size in self.sizes(slot)
        ):
            raise Unexplained
