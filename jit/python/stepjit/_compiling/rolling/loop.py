"""Writes one loop: its body, what it carries, and the stacks that later operations ask of it."""

import math
from collections.abc import Hashable
from typing import Any, Protocol

from ..._tape import Layout, Operation, Slot, Tape
from .draws import draw_for_all_turns, drawn_slot, is_draw
from .flow import Flow, Literal, Operand, Unrollable, View, Window, window_at
from .scans import scan_operation
from .sheet import Scope, Sheet
from .turns import Listed, Numbers, Recent, Rule, Same, Sliced, Turns

Place = tuple[int, int]  # a step of a turn, and one of its results


class Outside(Protocol):
    """What a loop takes from the tape ahead of it. Sequences come in the order of the list that they are made of."""

    scope: Scope

    def root(self, root: Slot) -> Slot: ...
    def sequence(self, reads: list[Operand]) -> Slot: ...
    def numbers(self, literals: list[Literal]) -> Slot: ...
    def descends(self, roots: list[Slot]) -> bool: ...


class Loop:
    """The *rows* of its sequences and stacks are its turns, from the last to the first if it is reversed."""

    def __init__(self, sheet: Sheet, outside: Outside, turns: Turns) -> None:
        self.sheet, self.flow, self.outside, self.turns = sheet, sheet.flow, outside, turns
        self.body = Scope(sheet)
        self.made: dict[Place, Slot] = {}
        self.carried: dict[Hashable, tuple[Slot, Slot, Slot]] = {}  # what goes in, the parameter, what comes out
        self.sequences: dict[Hashable, tuple[Slot, Slot]] = {}  # each with its parameter
        self.stacks: dict[Slot, Slot] = {}  # by the body's result
        self._arranged: dict[Slot, Slot] = {}
        self.is_reversed = self._mostly_descends()
        self.changed = {
            root: self.body.copy(self._carry(root, root), self.flow.tape.layouts[root]) for root in turns.changed
        }
        for place in turns.places:
            operation, index, _ = self.flow.steps[turns.start + place]
            sheet.site = self.flow.tape.sites[index]
            if is_draw(operation):
                self._draw(place)
                continue
            operands = [self._operand(rule, place, which) for which, rule in enumerate(turns.rules[place])]
            for number, slot in enumerate(self.body.compute(operation, operands).values()):
                self.made[place, number] = slot
        if not self.sequences:  # the library counts the turns by a sequence
            self.sequences[None] = (
                outside.scope.call("aten.arange.default", sheet.tape.literal(turns.count)),
                self._new(),
            )

    def makes(self, root: Slot) -> bool:
        turn, place = divmod(self.flow.made_at(root) - self.turns.start, self.turns.period)
        return 0 <= turn < self.turns.count and (place, 0) in self.made

    def locate(self, root: Slot) -> tuple[Place, int]:
        """Where in a turn one of its roots is made, and in which row."""
        position, number = self.flow.places[root]
        turn, place = divmod(position - self.turns.start, self.turns.period)
        return (place, number), self.turns.count - 1 - turn if self.is_reversed else turn

    def stack(self, place: Place, view: View | None = None, starts: tuple[int, ...] = ()) -> Slot:
        result = self.body.view(self.made[place], view, starts)
        return self.stacks[result] if result in self.stacks else self.stacks.setdefault(result, self._new())

    def carried_out(self, root: Slot) -> Slot | None:
        """If it is among the values that the loop ends with."""
        if root in self.changed:
            return self.carried[root][2]
        position, number = self.flow.places[root]
        lag, place = divmod(position - self.turns.end, self.turns.period)
        found = self.carried.get(((place, number), -lag))
        return found and found[2]

    def operation(self) -> Operation:
        """Once nothing more will be asked of it."""
        carried, sequences = list(self.carried.values()), list(self.sequences.values())
        turn = Tape()
        turn.operations, turn.sites, turn.layouts = self.body.operations, self.body.sites, self.sheet.tape.layouts
        turn.inputs = [it[1] for it in (*carried, *sequences)]
        turn.outputs = [*map(self._carried_on, self.carried), *self.stacks]
        results = *(it[2] for it in carried), *self.stacks.values()
        return scan_operation(turn, [it[0] for it in carried], [it[0] for it in sequences], results, self.is_reversed)

    def _new(self) -> Slot:
        return self.sheet.tape.new_slot()

    def _draw(self, place: int) -> None:
        step, rules = self.flow.steps[self.turns.start + place], self.turns.rules[place]
        self.sequences[place] = draw_for_all_turns(self.outside.scope, step, rules, self.turns.count), self._new()
        row = self.sequences[place][1]
        if step.operation.writes:
            self.body.store(self._operand(rules[0], place, 0), row)
        else:
            self.made[place, 0] = self.body.copy(row, self.flow.tape.layouts[drawn_slot(step.operation)])

    def _column(self, place: int, which: int) -> list[Any]:
        """What each turn reads there."""
        turns = self.turns
        return [step.reads[which] for step in self.flow.steps[turns.start + place : turns.end : turns.period]]

    def _mostly_descends(self) -> bool:
        """Then going through the rows backwards saves flipping the sequences."""
        votes = 0
        for place in self.turns.places:
            for which, rule in enumerate(self.turns.rules[place]):
                if isinstance(rule, Sliced):
                    votes += 1 if rule.stride < 0 else -1
                elif isinstance(rule, Listed):
                    votes += 1 if self.outside.descends([it.root for it in self._column(place, which)]) else -1
        return votes > 0

    def _operand(self, rule: Rule, place: int, which: int) -> Slot:
        read: Any = self.flow.steps[self.turns.start + place].reads[which]
        if isinstance(rule, Same):
            return self.sheet.literal(read) if type(read) is Literal else self._lasting(read)
        if isinstance(rule, Recent):
            turn, made = divmod(place - rule.distance, self.turns.period)
            if not turn:
                return self.body.view(self.made[made, rule.result], *read[1:])
            return self._view_of_parameter(self._earlier((made, rule.result), -turn), read)
        rows = self._column(place, which)[:: -1 if self.is_reversed else 1]
        if isinstance(rule, Numbers):
            key: Hashable = tuple(rows)
            if key not in self.sequences:
                self.sequences[key] = self.outside.numbers(rows), self._new()
            return self.body.call("aten.item.default", self.sequences[key][1])
        if isinstance(rule, Sliced):
            return self._sliced(rows[0], rows[-1], rule.which)
        return self._listed(rows)

    def _listed(self, rows: list[Operand]) -> Slot:
        read = rows[0]
        if read.root not in self.flow.places and _elements(self.flow, [read.root]) > self._elements_of_a_turn():
            # Stacking such inputs would cost more than the turns.
            raise Unrollable("each turn has weights of its own", self.sheet.site)
        key = tuple(map(self.flow.part_to_keep, rows))
        if len({it.view for it in key}) > 1:
            key = tuple([Operand(it.root) for it in rows])
        if key not in self.sequences:
            self.sequences[key] = self.outside.sequence(list(key)), self._new()
        if key[0].view:
            return self.body.view(self.sequences[key][1], read.view, read.starts[1:], key[0].view)
        return self._view_of_parameter(self.sequences[key][1], read)

    def _elements_of_a_turn(self) -> int:
        steps = range(self.turns.start, self.turns.start + self.turns.period)
        return _elements(self.flow, [root for position in steps for root in self.flow.results_of(position)])

    def _lasting(self, read: Operand) -> Slot:
        """Windows are taken outside, so that a body does not depend on the sizes that they leave out."""
        if read.root in self.changed:
            return self.body.view(self.changed[read.root], *read[1:])
        known = window_at(*read[1:], len(read.starts) - 1) if read.starts else None
        return self.body.view(
            self.outside.scope.view(self.outside.root(read.root), known, read.starts), *read[1:], known
        )

    def _view_of_parameter(self, parameter: Slot, read: Operand) -> Slot:
        """A parameter is contiguous, and not every view can be taken of every layout."""
        layout: Layout = self.flow.tape.layouts[read.root]
        if read.view and list(layout.significant_order()) != sorted(layout.significant_order()):
            if parameter not in self._arranged:
                self._arranged[parameter] = self.body.copy(parameter, layout)
            parameter = self._arranged[parameter]
        return self.body.view(parameter, *read[1:])

    def _sliced(self, first: Operand, last: Operand, which: int) -> Slot:
        """From what the first row reads, and the last."""
        window, scope, count = window_at(*first[1:], which), self.outside.scope, self.turns.count
        assert isinstance(window.step, Window)
        start, other = first.starts[which], last.starts[which]
        key = first.root, window, first.starts[: which + 1], other
        if key not in self.sequences:
            whole = scope.view(self.outside.root(first.root), window.parent, first.starts[:which])
            self.sequences[key] = scope.slices(whole, window.step, start, other, count), self._new()
        return self.body.view(self.sequences[key][1], first.view, first.starts[which + 1 :], window)

    def _carry(self, key: Hashable, first: Slot) -> Slot:
        self.carried[key] = self.outside.root(first), self._new(), self._new()
        return self.carried[key][1]

    def _earlier(self, place: Place, lag: int) -> Slot:
        """What was made there so many turns ago."""
        if (place, lag) not in self.carried:
            if lag > 1:
                self._earlier(place, lag - 1)
            position = self.turns.start + place[0] - lag * self.turns.period
            self._carry((place, lag), self.flow.results_of(position)[place[1]])
        return self.carried[place, lag][1]

    def _carried_on(self, key: Any) -> Slot:
        if key in self.changed:
            return self.changed[key]
        place, lag = key
        return self.made[place] if lag == 1 else self.carried[place, lag - 1][1]


def _elements(flow: Flow, roots: list[Slot]) -> int:
    return sum(math.prod(flow.tape.layouts[root].sizes) for root in roots)
