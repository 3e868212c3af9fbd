"""A tape that is being written from another, with the scopes of its loops' bodies."""

import sys
from collections.abc import Hashable
from typing import Any

from ..._sites import NOWHERE, Site
from ..._tape import ADOPT, Layout, Number, Operation, Slot, Tape, mapped, slots_in
from .flow import Flow, Literal, View, Window


class Sheet:
    def __init__(self, flow: Flow) -> None:
        self.flow, self.tape = flow, Tape()
        self.groups: dict[Any, int] = {}  # the old program's group of each new quantity that varies in it
        self.site = NOWHERE

    def literal(self, literal: Literal) -> Slot:
        slot = self.tape.literal(literal.value)
        if literal.group is not None:
            self.groups[slot] = literal.group
        return slot


class Scope:
    """Only the results of the old tape's computations keep their layouts, to which the lowering holds them."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self.tape = sheet, sheet.tape
        self.operations: list[Operation] = []
        self.sites: list[Site] = []
        self._views: dict[Hashable, Slot] = {}

    def append(self, operation: Operation) -> None:
        self.operations.append(operation)
        self.sites.append(self.sheet.site)

    def call(self, name: str, tensors: Any, *numbers: Number | tuple[int, ...]) -> Slot:
        literal = self.tape.literal
        args = [tuple(map(literal, it)) if isinstance(it, tuple) else literal(it) for it in numbers]
        self.append(Operation(name, (tensors, *args), (), result := self.tape.new_slot()))
        return result

    def copy(self, slot: Slot, layout: Layout) -> Slot:
        result = self.call(ADOPT, slot)
        self.tape.layouts[result] = layout
        return result

    def slices(self, whole: Slot, window: Window, first: int, last: int, count: int) -> Slot:
        """A stack of so many windows at equal distances, from the one that starts at `first` to the one at `last`."""
        (dim, width), stride = window, abs(last - first) // (count - 1)
        rows = self.call("aten.narrow.default", whole, dim, min(first, last), abs(last - first) + (width or 1))
        if width == stride:
            rows = self.call("aten.unflatten.int", rows, dim, (count, width))
        elif width:
            rows = self.call(
                "aten.movedim.int", self.call("aten.unfold.default", rows, dim, width, stride), -1, dim + 1
            )
        elif stride > 1:
            rows = self.call("aten.slice.Tensor", rows, dim, 0, sys.maxsize, stride)
        rows = self.call("aten.movedim.int", rows, dim, 0)
        return self.call("aten.flip.default", rows, (0,)) if last < first else rows

    def store(self, target: Slot, value: Slot | None) -> None:
        self.append(Operation("aten.copy_.default", (target, value), (), None, (target,)))

    def repeat(self, operation: Operation, operands: list[Slot]) -> list[Slot]:
        """The same operation on other operands. Gives its results."""
        rest = iter(operands)
        args, kwargs = mapped((operation.args, operation.kwargs), lambda _: next(rest))
        results = mapped(operation.results, lambda _: self.tape.new_slot())
        writes = tuple([operands[list(operation.operands()).index(slot)] for slot in operation.writes])
        self.append(Operation(operation.name, args, kwargs, results, writes, operation.eager))
        return list(slots_in(results))

    def compute(self, operation: Operation, operands: list[Slot]) -> dict[Slot, Slot]:
        """Gives its results by the old ones."""
        results = dict(zip(slots_in(operation.results), self.repeat(operation, operands), strict=True))
        layouts = self.sheet.flow.tape.layouts
        self.tape.layouts |= {new: layouts[old] for old, new in results.items() if old in layouts}
        return results

    def view(self, base: Slot, view: View | None, starts: tuple[int, ...], known: View | None = None) -> Slot:
        """`base` is the root, or else the part of the chain that is `known`."""
        if view is None or view is known:
            return base
        if (base, view, starts) not in self._views:
            self._views[base, view, starts] = self._take(base, view, starts, known)
        return self._views[base, view, starts]

    def _take(self, base: Slot, view: View, starts: tuple[int, ...], known: View | None) -> Slot:
        step = view.step
        if isinstance(step, Window):
            parent = self.view(base, view.parent, starts[:-1], known)
            if step.width is None:
                return self.call("aten.select.int", parent, step.dim, starts[-1])
            return self.call("aten.narrow.default", parent, step.dim, starts[-1], step.width)
        parent, meanings = self.view(base, view.parent, starts, known), self.sheet.flow.meanings
        numbers = [self.sheet.literal(meanings[slot]) for slot in list(step.operation.operands())[1:]]
        return self.repeat(step.operation, [parent, *numbers])[step.result]
