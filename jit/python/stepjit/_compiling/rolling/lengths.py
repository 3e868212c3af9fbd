"""Decides which loops of a tape to roll: those that have been seen with two lengths, and very long ones.

Unrolled code fuses across turns and shares each of them among threads, so a loop of one length stays as it is.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._sites import Site
from ..._tape import Tape
from .buffers import join_row_writes
from .flow import Unrollable
from .runs import Run, computations, find_runs, outline
from .sums import join_sparse_sums
from .writer import Rolled, roll

_MOST_UNROLLED_TURNS = 128  # of a few dozen operators each, which take seconds to compile
_MAX_OUTLINES = 64


class Survey(NamedTuple):
    """A tape that is ready to be rolled, with its runs."""

    tape: Tape
    indices: list[int]
    runs: list[Run]
    groups: Mapping[Any, int]

    @classmethod
    def of(cls, tape: Tape, groups: Mapping[Any, int]) -> "Survey":
        tape = join_sparse_sums(join_row_writes(tape, groups), groups)
        indices = computations(tape)
        return cls(tape, indices, find_runs(tape, indices), groups)

    def outline(self) -> tuple[int, tuple[tuple[str, Site], ...]]:
        return outline(self.tape, self.indices, self.runs)

    def long_runs(self) -> set[int]:
        return {at for at, run in enumerate(self.runs) if run.turns > _MOST_UNROLLED_TURNS}

    def runs_unlike(self, other: "Survey") -> set[int]:
        """Those that have another number of turns there. Both have one outline."""
        return {at for at, run in enumerate(self.runs) if run.turns != other.runs[at].turns}

    def roll(self, chosen: set[int]) -> Rolled:
        if any(layout.dtype.is_complex for layout in self.tape.layouts.values()):
            raise Unrollable("the step has complex numbers")
        return roll(self.tape, self.indices, [self.runs[at] for at in sorted(chosen)], self.groups)

    def try_to_roll(self, chosen: set[int]) -> Rolled | None:
        try:
            return self.roll(chosen)
        except Unrollable:
            return None


@dataclass
class _Kin:
    """Tapes with one outline."""

    first: Survey
    varying: set[int] = field(default_factory=set)  # the runs whose turns have differed in number


class Lengths:
    def __init__(self) -> None:
        self._kins: dict[Hashable, _Kin] = {}

    def roll(self, tape: Tape, groups: Mapping[Any, int]) -> list[Rolled]:
        """Gives nothing, or the tape rolled. An earlier one may come ahead of it, to show what varies with a length."""
        survey = Survey.of(tape, groups)
        if not survey.runs:
            return []
        kin = self._kins.setdefault(survey.outline(), _Kin(survey))
        if len(self._kins) > _MAX_OUTLINES:
            del self._kins[next(iter(self._kins))]
        new = survey.runs_unlike(kin.first) - kin.varying
        kin.varying |= new
        chosen = kin.varying | survey.long_runs()
        if not chosen or not (rolled := survey.try_to_roll(chosen)):
            return []
        earlier = kin.first.try_to_roll(chosen) if new else None
        return [earlier, rolled] if earlier else [rolled]
