"""Writes a tape in which loops are single operations, and which is the same for all their lengths.

Whatever grows with a length becomes a literal or a size. A list of one value from each turn becomes a range of a
stack. One input from each turn, or one output, becomes a single input, which the caller stacks or takes apart.
"""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..._tape import Layout, Operation, Slot, Tape
from .fission import split
from .flow import Flow, Literal, Operand, Step, Unrollable, Window
from .loop import Loop
from .runs import Run
from .scans import SCAN
from .sheet import Scope, Sheet
from .turns import find_turns

_MOST_PIECES = 16  # of a sequence: a few ranges, and values of the turns that were left outside their loops
_MOST_INTERLEAVED = 64  # stacks, as when one turn of a loop stands for several of Python's
_JOINS = ("aten.stack.default", "aten.cat.default")


class Stacked(NamedTuple):
    """An input that holds several of the old tape's."""

    slots: tuple[Slot, ...]
    is_output: bool


class Table(NamedTuple):
    """An input that holds a number for each turn."""

    dtype: torch.dtype
    length: int


class Rolled(NamedTuple):
    tape: Tape
    sources: list[Slot | Stacked | Table]  # of its inputs
    entries: list[Literal]  # of all the tables, in order
    groups: dict[Any, int]  # the old program's group of each quantity that varies in it
    roots: dict[Slot, Slot]  # by the old tape's: its inputs, and what is computed outside the loops
    carried: list[Slot]  # the old inputs that a loop changes. It works on copies, so they must overlap no others.


class _Range(NamedTuple):
    """Rows at equal distances in a stack, or in so many stacks that alternate."""

    reads: list[Operand]
    period: int


_Row = tuple[Hashable, int]  # a stack, and a place in it


def roll(tape: Tape, indices: Sequence[int], runs: list[Run], groups: Mapping[Any, int]) -> Rolled:
    """The result holds for any values of the quantities in `groups`, as long as each group's are equal."""
    flow = Flow(tape, indices, groups)
    writer, position = _Writer(flow, groups), 0
    for turns in [find_turns(flow, run) for run in runs]:
        for step in flow.steps[position : turns.start]:
            writer.add_step(step)
        for part in split(flow, turns):
            writer.add_loop(Loop(writer.sheet, writer, part))
        position = turns.end
    for step in flow.steps[position:]:
        writer.add_step(step)
    return writer.finish()


class _Writer:
    def __init__(self, flow: Flow, groups: Mapping[Any, int]) -> None:
        self.flow, self.groups, self.sheet = flow, groups, Sheet(flow)
        self.scope, self.tape, self.layouts = Scope(self.sheet), self.sheet.tape, flow.tape.layouts
        self.slots: dict[Slot | Stacked, Slot] = {}  # by the old roots
        self.sources: list[Slot | Stacked | Table] = []
        self.entries: list[Literal] = []
        self.loops: dict[int, Loop] = {}  # by the index of its operation

    def add_step(self, step: Step) -> None:
        self.sheet.site = self.flow.tape.sites[step.index]
        if step.operation.name not in _JOINS or not self._join(step.operation):
            self.slots.update(self.scope.compute(step.operation, list(map(self._read, step.reads))).items())

    def add_loop(self, loop: Loop) -> None:
        self.loops[len(self.scope.operations)] = loop
        self.scope.append(Operation(SCAN, (), (), None))  # until all its stacks are known
        for root in loop.changed:
            self.scope.store(self.root(root), loop.carried_out(root))

    def finish(self) -> Rolled:
        old, tape = self.flow.tape, self.tape
        kept = sorted(old.targets, key=self._order_of_outputs)
        for piece in self._pieces([Operand(root) for root in kept]):
            if isinstance(piece, _Range):
                targets = Stacked(tuple([old.targets[read.root] for read in piece.reads]), True)
                self.scope.store(self._stacked_input(targets), self._rows(piece))
            else:
                self.scope.store(self.root(old.targets[piece.root]), self.root(piece.root))
        tape.outputs = [self._read(self.flow.meanings[slot]) for slot in old.outputs]
        for index, loop in self.loops.items():
            self.scope.operations[index] = loop.operation()
        tape.operations, tape.sites = self.scope.operations, self.scope.sites
        roots = {old: new for old, new in self.slots.items() if isinstance(old, int) and not self._loop_of(old)}
        carried = [root for loop in self.loops.values() for root in loop.changed if root not in self.flow.places]
        return Rolled(tape, self.sources, self.entries, self.sheet.groups, roots, carried)

    # What loops ask for

    def root(self, root: Slot) -> Slot:
        if root in self.slots:
            return self.slots[root]
        if (loop := self._loop_of(root)) is None:
            slot = self._input(root, self.layouts[root], root, 0)
        else:
            place, row = loop.locate(root)
            value = loop.carried_out(root)
            value = self.scope.call("aten.select.int", loop.stack(place), 0, row) if value is None else value
            slot = self.scope.copy(value, self.layouts[root])
        self.slots[root] = slot
        return slot

    def sequence(self, reads: list[Operand]) -> Slot:
        parts: list[Slot] = []
        for are_inputs, some in itertools.groupby(
            reads, key=lambda it: it.root not in self.flow.places and not it.view
        ):
            own = list(some)
            if are_inputs and len(own) > 1:
                parts.append(self._stacked_input(Stacked(tuple([it.root for it in own]), False)))
            else:
                parts += [self._piece(it, 0, True) for it in self._pieces(own)]
        if len(parts) > _MOST_PIECES:
            raise Unrollable("its turns read a list that no loop has made", self.sheet.site)
        return parts[0] if len(parts) == 1 else self.scope.call("aten.cat.default", tuple(parts), 0)

    def numbers(self, literals: list[Literal]) -> Slot:
        dtype = {bool: torch.bool, int: torch.int64, float: torch.float64}[type(literals[0].value)]
        self.sources.append(Table(dtype, len(literals)))
        self.entries += literals
        return self.tape.input(Layout(dtype, torch.Size([len(literals)]), (1,)))

    def descends(self, roots: list[Slot]) -> bool:
        middle = roots[len(roots) // 2 - 1 :][:2]
        rows = [loop.locate(root)[1] if (loop := self._loop_of(root)) else root for root in middle]
        return rows[1] < rows[0]

    # Inputs

    def _input(self, source: Slot | Stacked, layout: Layout, like: Slot, first_dim: int) -> Slot:
        slot = self.tape.input(layout)
        self.sources.append(source)
        for dim in range(len(layout.sizes) - first_dim):
            if (like, dim) in self.groups:
                self.sheet.groups[slot, first_dim + dim] = self.groups[like, dim]
        return slot

    def _stacked_input(self, stacked: Stacked) -> Slot:
        if stacked not in self.slots:
            if not stacked.is_output and not self.flow.last_writes.keys().isdisjoint(stacked.slots):
                raise Unrollable("each turn reads a tensor of its own that the step changes", self.sheet.site)
            like = self.layouts[stacked.slots[0]]
            layout = Layout.contiguous(like.dtype, torch.Size((len(stacked.slots), *like.sizes)))
            self.slots[stacked] = self._input(stacked, layout, stacked.slots[0], 1)
        return self.slots[stacked]

    # Values of turns

    def _read(self, read: Operand | Literal) -> Slot:
        if isinstance(read, Literal):
            return self.sheet.literal(read)
        part, loop = self.flow.part_to_keep(read), self._loop_of(read.root)
        if loop and part.view and self._row_of(part) and loop.carried_out(read.root) is None:
            place, row = loop.locate(read.root)
            chunk = self.scope.call("aten.select.int", loop.stack(place, *part[1:]), 0, row)
            return self.scope.view(chunk, read.view, read.starts[1:], part.view)
        return self.scope.view(self.root(read.root), *read[1:])

    def _loop_of(self, root: Slot) -> Loop | None:
        return next((it for it in self.loops.values() if it.makes(root)), None)

    def _row_of(self, read: Operand) -> _Row | None:
        """Its stack and its row there. A root that is written after its loop is in none."""
        loop = self._loop_of(read.root)
        if loop is None or self.flow.last_writes.get(read.root, -1) >= loop.turns.end:
            return None
        place, row = loop.locate(read.root)
        return (loop.turns.start, place, *read[1:]), row

    def _order_of_outputs(self, root: Slot) -> Any:
        return self._row_of(Operand(root)) or ((-1,), root)

    def _pieces(self, reads: list[Operand], are_alike: bool = True) -> list[_Range | Operand]:
        """Joins neighbours that go through a stack at an even pace. If they are alike, stacks may alternate."""
        rows, pieces, start = list(map(self._row_of, reads)), list[_Range | Operand](), 0
        while start < len(reads):
            period, count = _progression(rows, start, _MOST_INTERLEAVED if are_alike else 1)
            pieces.append(_Range(reads[start : start + period * count], period) if count > 1 else reads[start])
            start += period * count
        return pieces

    def _rows(self, piece: _Range) -> Slot:
        stacks = [self._rows_of_one_stack(piece.reads[at :: piece.period]) for at in range(piece.period)]
        if piece.period == 1:
            return stacks[0]
        return self.scope.call("aten.flatten.using_ints", self.scope.call(_JOINS[0], tuple(stacks), 1), 0, 1)

    def _rows_of_one_stack(self, reads: list[Operand]) -> Slot:
        loop = self._loop_of(reads[0].root)
        assert loop
        (place, first), (_, last) = loop.locate(reads[0].root), loop.locate(reads[-1].root)
        return self.scope.slices(loop.stack(place, *reads[0][1:]), Window(0, None), first, last, len(reads))

    def _piece(self, piece: _Range | Operand, dim: int, is_new_dim: bool) -> Slot:
        """Ready to be concatenated with others."""
        if isinstance(piece, Operand):
            return (
                self.scope.call("aten.unsqueeze.default", self._read(piece), dim) if is_new_dim else self._read(piece)
            )
        rows = self.scope.call("aten.movedim.int", self._rows(piece), 0, dim)
        return rows if is_new_dim else self.scope.call("aten.flatten.using_ints", rows, dim, dim + 1)

    def _join(self, operation: Operation) -> bool:
        """Writes a `stack` or a `cat` that takes ranges of stacks. Gives False for any other."""
        items, *rest = operation.args
        meanings, is_stack = self.flow.meanings, operation.name == _JOINS[0]
        pieces = self._pieces([meanings[slot] for slot in items], len({self.layouts[slot][:2] for slot in items}) == 1)
        ranks = {len(self.layouts[slot].sizes) for slot in items}
        if len(pieces) == len(items) or len(ranks) > 1 or operation.kwargs or any(it in self.groups for it in rest):
            return False
        dim = (meanings[rest[0]].value if rest else 0) % (ranks.pop() + is_stack)
        result = self.scope.call("aten.cat.default", tuple([self._piece(it, dim, is_stack) for it in pieces]), dim)
        self.slots[operation.results] = result
        if operation.results in self.layouts:
            self.tape.layouts[result] = self.layouts[operation.results]
        return True


def _progression(rows: list[_Row | None], start: int, most_stacks: int) -> tuple[int, int]:
    """How many stacks alternate from here on, and how often. Two rows count only if they are neighbours."""
    first, ahead = rows[start], rows[start + 1 : start + 1 + most_stacks]
    period, second = next(((at, it) for at, it in enumerate(ahead, 1) if it and first and it[0] == first[0]), (0, None))
    heads = [it for it in rows[start : start + period] if it]
    if not first or not second or len(heads) < period or not (step := second[1] - first[1]):
        return 1, 1
    count = 1
    while rows[(at := start + count * period) : at + period] == [(stack, row + count * step) for stack, row in heads]:
        count += 1
    return (period, count) if count > 2 or period == abs(step) == 1 else (1, 1)
