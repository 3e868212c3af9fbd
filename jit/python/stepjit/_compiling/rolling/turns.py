"""Proves that the turns of a run do the same, and says where each of a turn's operands comes from.

Two turns from the middle of the run suggest a rule for each operand, to which every turn is then held. Those at the
ends often break one, as when a sum has no first term yet. They stay outside the loop.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._tape import Slot
from .flow import Flow, Literal, Operand, Step, Unrollable, blanked
from .runs import Run

_FEWEST_ROLLED, _MOST_PEELED = 2, 6  # turns
_MOST_PERIODS = 8  # in a turn: layers of equal sizes look alike, and differ only in what they read


class Same(NamedTuple):
    """Each turn reads the same number, or the same view of a tensor from before the loop."""


class Numbers(NamedTuple):
    """Each turn has a number of its own."""


class Sliced(NamedTuple):
    """One of the view's windows moves on by the same stride in each turn."""

    which: int
    stride: int


class Recent(NamedTuple):
    """The root was made so many steps ago, in this turn or in an earlier one."""

    distance: int
    result: int


class Listed(NamedTuple):
    """Each turn has a root of its own, from before the loop."""


Rule = Same | Numbers | Sliced | Recent | Listed


class Turns(NamedTuple):
    start: int
    period: int
    count: int  # type: ignore[assignment]
    rules: list[list[Rule]]  # for each step of a turn, and each of its operands
    places: Sequence[int]  # the steps of a turn that it does, as it may be one part of a loop
    changed: list[Slot]  # the roots from before the loop that it writes to

    @property
    def end(self) -> int:
        return self.start + self.count * self.period


def find_turns(flow: Flow, run: Run) -> Turns:
    failures = []
    for periods in range(1, _MOST_PERIODS + 1):
        try:
            return _Proof(flow, run._replace(period=periods * run.period)).turns()
        except Unrollable as failure:
            failures.append(failure)
    raise failures[0]


def _shape_of(step: Step) -> Hashable:
    operation = step.operation
    return operation.name, blanked((operation.args, operation.kwargs, operation.results, operation.writes))


class _Proof:
    def __init__(self, flow: Flow, run: Run) -> None:
        if run.turns < _FEWEST_ROLLED + 1:
            raise Unrollable("it has too few turns", flow.site_of(run.start))
        self.flow, self.run, self.period = flow, run, run.period
        self.middle = run.start + (run.turns - 1) // 2 * run.period
        self.models = flow.steps[self.middle : self.middle + self.period]
        self.shapes = list(map(_shape_of, self.models))
        self.rules: list[list[Rule]] = []
        for at, model in enumerate(self.models, self.middle + self.period):
            if _shape_of(flow.steps[at]) != _shape_of(model):
                raise Unrollable("its turns differ", flow.site_of(at))
            self.rules.append([self._rule(*pair, at) for pair in zip(model.reads, flow.steps[at].reads, strict=True)])

    def turns(self) -> Turns:
        run, period = self.run, self.period
        low = next((at + 1 for at in range(self.middle - 1, run.start - 1, -1) if not self._fits(at)), run.start)
        high = next((at for at in range(self.middle, run.end) if not self._fits(at)), run.end)
        low = max([low, *(self.flow.made_at(root) + 1 for root in self._lasting_roots())])
        costs = self._crossings()
        start = min(range(low, low + period), key=lambda at: costs[(at - self.middle) % period])
        phase, count = (start - self.middle) % period, (high - start) // period
        if count < max(_FEWEST_ROLLED, run.turns - _MOST_PEELED):
            raise Unrollable("its turns differ", self.flow.site_of(high if high < run.end else max(low - 1, 0)))
        turns = Turns(start, period, count, self.rules[phase:] + self.rules[:phase], range(period), [])
        self._check_writes(turns)
        self._check_reads(turns)
        return turns

    def _rule(self, first: Any, second: Any, at: int) -> Rule:
        """From what two turns in a row read. The second does so at this step."""
        flow = self.flow
        if first == second:
            return Same()
        if type(first) is Literal or type(second) is Literal:
            return Numbers()
        if first.view is not second.view:
            raise Unrollable("each turn takes another kind of view", flow.site_of(at))
        moved = [which for which, (a, b) in enumerate(zip(first.starts, second.starts, strict=True)) if a != b]
        if first.root == second.root and len(moved) == 1:
            return Sliced(moved[0], second.starts[moved[0]] - first.starts[moved[0]])
        if moved:
            raise Unrollable("its turns read slices that move in no regular way", flow.site_of(at))
        if flow.made_at(second.root) < self.run.start:
            return Listed()
        return Recent(at - flow.made_at(second.root), flow.places[second.root][1])

    def _fits(self, at: int) -> bool:
        turn, place = divmod(at - self.middle, self.period)
        step, model = self.flow.steps[at], self.models[place]
        return _shape_of(step) == self.shapes[place] and all(
            self._follows(rule, read, like, at, turn)
            for rule, read, like in zip(self.rules[place], step.reads, model.reads, strict=True)
        )

    def _follows(self, rule: Rule, read: Any, like: Any, at: int, turn: int) -> bool:
        """`like` is what the middle turn reads, from which `turn` counts."""
        flow, kind = self.flow, type(rule)
        if type(read) is not type(like):
            return False
        if kind is Same:
            return bool(read == like)
        if kind is Numbers:
            return type(read) is Literal and type(read.value) is type(like.value)
        if isinstance(rule, Sliced):
            starts = list(like.starts)
            starts[rule.which] += turn * rule.stride
            return bool(
                read == (*like[:2], tuple(starts)) and (starts[rule.which] < 0) == (like.starts[rule.which] < 0)
            )
        if read[1:] != like[1:] or flow.tape.layouts[read.root] != flow.tape.layouts[like.root]:
            return False
        return not isinstance(rule, Recent) or flow.places.get(read.root) == (at - rule.distance, rule.result)

    def _lasting_roots(self) -> Iterator[Slot]:
        """Those that all turns read. A first turn may have made one."""
        for model, rules in zip(self.models, self.rules, strict=True):
            for rule, read in zip(rules, model.reads, strict=True):
                if isinstance(rule, Same | Sliced) and isinstance(read, Operand):
                    yield read.root

    def _crossings(self) -> list[tuple[int, int, int]]:
        """For each step of the middle turn, what a loop that began there would cut through.

        That is the writes to roots of an earlier turn, the roots that it carries, and their elements.
        """
        spans: dict[tuple[int, int], tuple[int, int, int]] = {}
        for place, (model, rules) in enumerate(zip(self.models, self.rules, strict=True)):
            written = {self.flow.meanings[slot].root for slot in model.operation.writes}
            for rule, read in zip(rules, model.reads, strict=True):
                if isinstance(rule, Recent) and isinstance(read, Operand):
                    key = (place - rule.distance) % self.period, rule.result
                    to_write, to_read, _ = spans.get(key, (0, 0, 0))
                    spans[key] = (
                        max(to_write, rule.distance if read.root in written else 0),
                        max(to_read, rule.distance),
                        math.prod(self.flow.tape.layouts[read.root].sizes),
                    )
        costs = [(0, 0, 0)] * self.period
        for (made, _), (to_write, to_read, elements) in spans.items():
            for distance in range(1, to_read + 1):
                writes, roots, total = costs[place := (made + distance) % self.period]
                costs[place] = writes + (distance <= to_write), roots + 1, total + elements
        return costs

    def _check_writes(self, turns: Turns) -> None:
        """A turn may write to what it has made, or to one tensor from before the loop, which is then carried."""
        flow = self.flow
        for at in range(turns.start, turns.end):
            operation = flow.steps[at].operation
            place = (at - turns.start) % turns.period
            for slot in operation.writes:
                which = list(operation.operands()).index(slot)
                rule, root = turns.rules[place][which], flow.meanings[slot].root
                if type(rule) is Same:
                    turns.changed.extend({root}.difference(turns.changed))
                elif not isinstance(rule, Recent) or rule.distance > place:
                    raise Unrollable("a turn writes to a tensor that it has not made", flow.site_of(at))

    def _check_reads(self, turns: Turns) -> None:
        """All that does not come from the loop itself must be there when it starts, and stay as it is."""
        flow = self.flow
        for place, rules in enumerate(turns.rules):
            steps, site = flow.steps[turns.start + place : turns.end : turns.period], flow.site_of(turns.start + place)
            for which, rule in enumerate(rules):
                roots = [read.root for step in steps if isinstance(read := step.reads[which], Operand)]
                if type(rule) is not Recent and any(flow.made_at(root) >= turns.start for root in roots):
                    raise Unrollable("its turns read earlier ones' results in no regular way", site)
                if type(rule) is not Same and not set(roots).isdisjoint(turns.changed):
                    raise Unrollable("a turn reads a part of what the loop writes to", site)
                if type(rule) is Listed and len(set(roots)) < len(roots):
                    raise Unrollable("some of its turns share a tensor, and others do not", site)
