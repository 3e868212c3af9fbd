"""What each computation of a tape reads.

A view is no operation here, but an expression over its root. So it does not matter where a view was taken: a weight's
transpose is the same in all turns, and the items of one `unbind` are no different from `x[t]`.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._sites import Site
from ..._tape import Number, Operation, Slot, Tape, slots_in

_MOST_VIEWS = 64  # of one another
_ALIASES = ("aten.detach.default", "aten.alias.default")
_SPLITS = ("aten.split.Tensor", "aten.unsafe_split.Tensor")


class Unrollable(Exception):
    """The tape stays as it is. The reason goes on from "a loop cannot be rolled, as"."""

    def __init__(self, reason: str, site: Site | None = None) -> None:
        super().__init__(reason)
        self.site = site


@dataclass(eq=False, slots=True)
class Literal:
    """Literals that are equal on every tape that the program serves are one object."""

    value: Number
    group: int | None  # among the program's quantities that vary


class Window(NamedTuple):
    """A part of one dimension, wherever it starts."""

    dim: int
    width: int | None  # None if it is one entry, and the dimension is dropped


class Call(NamedTuple):
    """Any other view."""

    operation: Operation
    result: int


@dataclass(eq=False, slots=True)
class View:
    """A chain of views, without its root and without the starts of its windows. Equal ones are one object."""

    parent: "View | None"
    step: Window | Call
    depth: int


class Operand(NamedTuple):
    root: Slot
    view: View | None = None
    starts: tuple[int, ...] = ()


class Step(NamedTuple):
    """A computation."""

    operation: Operation
    index: int  # type: ignore[assignment]  # on the tape
    reads: list[Operand | Literal]  # for each of the operation's operands


class Flow:
    def __init__(self, tape: Tape, indices: Sequence[int], groups: Mapping[Any, int]) -> None:
        """`groups` has the number of the group of each quantity that varies."""
        self.tape, self.groups = tape, groups
        self.meanings: dict[Slot, Any] = {slot: Operand(slot) for slot in tape.inputs}
        self.steps: list[Step] = []
        self.places: dict[Slot, tuple[int, int]] = {}  # of each root that is made: its step, and which result it is
        self.last_writes: dict[Slot, int] = {}  # of each root that is written: the step
        self._views: dict[Hashable, View] = {}
        literals: dict[Hashable, Literal] = {}
        for slot, value in tape.literals.items():
            key = repr(value), groups.get(slot)
            self.meanings[slot] = literals.get(key) or literals.setdefault(key, Literal(value, key[1]))
        computed = set(indices)
        for index, operation in enumerate(tape.operations[: len(tape.operations) - len(tape.targets)]):
            if index in computed:
                self._add_step(operation, index)
            else:
                self._add_views(operation)

    def made_at(self, root: Slot) -> int:
        """An input has -1."""
        return self.places.get(root, (-1, 0))[0]

    def site_of(self, position: int) -> Site:
        return self.tape.sites[self.steps[position].index]

    def results_of(self, position: int) -> list[Slot]:
        return list(slots_in(self.steps[position].operation.results))

    def part_to_keep(self, read: Operand) -> Operand:
        """Its root, or a chunk of one that was changed in place, as gates are. Those need never be put together."""
        if read.starts and read.root in self.last_writes:
            return Operand(read.root, window_at(read.view, read.starts, 0), read.starts[:1])
        return Operand(read.root)

    def _add_step(self, operation: Operation, index: int) -> None:
        position, meanings = len(self.steps), self.meanings
        self.steps.append(Step(operation, index, [meanings[slot] for slot in operation.operands()]))
        for number, slot in enumerate(slots_in(operation.results)):
            meanings[slot], self.places[slot] = Operand(slot), (position, number)
        for slot in operation.writes:
            self.last_writes[meanings[slot].root] = position

    def _add_views(self, operation: Operation) -> None:
        base, *numbers = (self.meanings[slot] for slot in operation.operands())
        if any(type(it) is not Literal for it in numbers):
            raise Unrollable(f"{operation.name} takes a view by a tensor")
        is_fixed = all(it.group is None for it in numbers)
        for number, slot in enumerate(slots_in(operation.results)):
            if operation.name in _ALIASES:
                self.meanings[slot] = base
            elif is_fixed and (found := self._window(operation, number, slot)):
                self.meanings[slot] = Operand(base.root, self._view(base, found[0], found[0]), (*base.starts, found[1]))
            else:
                key = operation.name, blanked((operation.args, operation.kwargs)), *numbers, number
                self.meanings[slot] = base._replace(view=self._view(base, Call(operation, number), key))

    def _view(self, base: Operand, step: Window | Call, key: Hashable) -> View:
        view = self._views.get((base.view, key))
        if view is None:
            view = self._views[base.view, key] = View(base.view, step, base.view.depth + 1 if base.view else 1)
            if view.depth > _MOST_VIEWS:
                raise Unrollable("each turn takes a view of the last one's view")
        return view

    def _window(self, operation: Operation, number: int, slot: Slot) -> tuple[Window, int] | None:
        """With its start. It would fail, and not shrink, if its operand became too small for it."""
        name, sizes = operation.name, self.tape.layouts[operation.args[0]].sizes
        if operation.kwargs or name not in ("aten.select.int", "aten.unbind.int", "aten.slice.Tensor", *_SPLITS):
            return None
        given: list[Any] = [self.tape.literals.get(it) for it in operation.args[1:]]
        if name == "aten.select.int":
            return Window(given[0] % len(sizes), None), given[1]
        if name == "aten.unbind.int":
            return Window((*given, 0)[0] % len(sizes), None), number
        if name in _SPLITS:
            dim, width = (*given, 0)[1] % len(sizes), given[0]
            return (Window(dim, width), number * width) if self.tape.layouts[slot].sizes[dim] == width else None
        dim, start, end, step = given + [0, None, None, 1][len(given) :]
        is_inside = start is not None and end is not None and 0 <= start < end <= sizes[dim] and step == 1
        return (Window(dim % len(sizes), end - start), start) if is_inside else None


def blanked(value: Any) -> Any:
    """Arguments or results without their slots' numbers."""
    if type(value) is tuple:
        return tuple([0 if type(item) is int else blanked(item) for item in value])
    return 0 if type(value) is int else value


def window_at(view: View | None, starts: tuple[int, ...], which: int) -> View:
    """The part of a chain that ends with the window of this start."""
    later = len(starts) - which
    while view:
        later -= type(view.step) is Window
        if not later:
            return view
        view = view.parent
    raise AssertionError("each start has a window")
