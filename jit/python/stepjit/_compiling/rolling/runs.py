"""Finds the stretches of a tape in which the same operators come again and again. Views do not count.

A run is only a candidate for a loop: nothing here looks at what the operators read.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ..._sites import Site
from ..._tape import Tape, slots_in

FEWEST_TURNS = 4
_PREFIX = 4  # operators that must come again for a distance to be tried as a period
_MOST_TRIES = 16  # of periods at one place


class Run(NamedTuple):
    """In positions among the computations. It may end within a turn."""

    start: int
    end: int
    period: int

    @property
    def turns(self) -> int:
        return (self.end - self.start) // self.period


def computations(tape: Tape) -> list[int]:
    """The indices of the operations that are neither views nor the last copies of a fragment."""
    own = tape.operations[: len(tape.operations) - len(tape.targets)]
    return [index for index, it in enumerate(own) if next(slots_in(it.results), None) not in tape.roots]


def find_runs(tape: Tape, indices: Sequence[int]) -> list[Run]:
    letters: dict[Hashable, str] = {}
    text = []
    for index in indices:
        operation = tape.operations[index]
        made = next(slots_in((operation.results, operation.writes)), -1)
        key = operation.name, tape.sites[index], tape.layouts.get(made)
        text.append(letters.get(key) or letters.setdefault(key, chr(len(letters))))
    return list(_runs_in("".join(text), 0, len(text)))


def outline(tape: Tape, indices: Sequence[int], runs: list[Run]) -> tuple[int, tuple[tuple[str, Site], ...]]:
    """What stays the same when only the numbers of turns change, or sizes."""
    kept, start = list[int](), 0
    for run in runs:
        kept += indices[start : run.end - (run.turns - 1) * run.period]
        start = run.end
    return len(runs), tuple([(tape.operations[at].name, tape.sites[at]) for at in (*kept, *indices[start:])])


def _runs_in(text: str, start: int, end: int) -> Iterator[Run]:
    """Of two loops, one inside the other, it gives the one with more turns."""
    while start < end:
        run = _longest_run_at(text, start, end)
        if run is None:
            start += 1
            continue
        inner = list(_runs_in(text, start, start + run.period))
        if any(it.turns > run.turns for it in inner):
            start += 1
            continue
        yield run
        start = run.end


def _longest_run_at(text: str, start: int, end: int) -> Run | None:
    prefix, limit = text[start : start + _PREFIX], min(end, start + (end - start) // FEWEST_TURNS + _PREFIX)
    best, again = None, start
    for _ in range(_MOST_TRIES):
        again = text.find(prefix, again + 1, limit)
        if again < 0:
            break
        if best and again + _PREFIX <= best.end:
            again = best.end - _PREFIX  # a longer period within it would end where it does
            continue
        run = Run(start, _end_of_run(text, start, again - start, end), again - start)
        if run.turns >= FEWEST_TURNS and (best is None or run.turns > best.turns):
            best = run
    return best


def _end_of_run(text: str, start: int, period: int, end: int) -> int:
    turn, at = text[start : start + period], start + period
    while text.startswith(turn, at, end):
        at += period
    if at - start >= FEWEST_TURNS * period:
        while at < end and text[at] == text[at - period]:
            at += 1
    return at
