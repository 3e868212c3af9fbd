"""Decides which loops of a tape to roll: those that have been seen with two lengths, and very long ones.

Unrolled code fuses across turns and shares each of them among threads, so a loop of one length stays as it is.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._tape import Tape
from .buffers import join_row_writes
from .flow import Unrollable
from .runs import Run, computations, find_runs, outline
from .sums import join_sparse_sums
from .writer import Rolled, roll

_MOST_UNROLLED_TURNS = 128  # of a few dozen operators each, which take seconds to compile
_MAX_OUTLINES = 64


class _Survey(NamedTuple):
    tape: Tape
    indices: list[int]
    runs: list[Run]
    groups: Mapping[Any, int]

    def roll(self, chosen: set[int]) -> Rolled | None:
        try:
            return roll(self.tape, self.indices, [self.runs[at] for at in sorted(chosen)], self.groups)
        except Unrollable:
            return None


@dataclass
class _Kin:
    """Tapes with one outline."""

    first: _Survey
    varying: set[int] = field(default_factory=set)  # the runs whose turns have differed in number


class Lengths:
    def __init__(self) -> None:
        self._kins: dict[Hashable, _Kin] = {}

    def roll(self, tape: Tape, groups: Mapping[Any, int]) -> list[Rolled]:
        """Gives nothing, or the tape rolled. An earlier one may come ahead of it, to show what varies with a length."""
        tape = join_sparse_sums(join_row_writes(tape, groups), groups)
        indices = computations(tape)
        survey = _Survey(tape, indices, find_runs(tape, indices), groups)
        if not survey.runs or any(layout.dtype.is_complex for layout in tape.layouts.values()):
            return []
        kin = self._kins.setdefault(outline(tape, indices, survey.runs), _Kin(survey))
        if len(self._kins) > _MAX_OUTLINES:
            del self._kins[next(iter(self._kins))]
        new = {at for at, run in enumerate(survey.runs) if run.turns != kin.first.runs[at].turns} - kin.varying
        kin.varying |= new
        chosen = kin.varying | {at for at, run in enumerate(survey.runs) if run.turns > _MOST_UNROLLED_TURNS}
        if not chosen or not (rolled := survey.roll(chosen)):
            return []
        earlier = kin.first.roll(chosen) if new else None
        return [earlier, rolled] if earlier else [rolled]
