"""The tape that an export lowers, and the same with its loops rolled.

The JIT's caller stacks the inputs that each turn has for itself, and fills a table with each turn's numbers. An
exported step has no such caller, so here the tape makes both.
"""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._compiling.rolling.flow import Literal, Unrollable
from .._compiling.rolling.lengths import Survey
from .._compiling.rolling.scans import SCAN
from .._compiling.rolling.writer import Stacked, Table
from .._sites import NOWHERE
from .._skipping.sources import Source
from .._tape import Operation, Slot, Tape
from .counters import Counters
from .decisions import Calculation
from .recording import Recording
from .whiles import WHILE


@dataclass
class Script:
    tape: Tape
    slots: Mapping[Slot, Slot]  # by the recording's: its inputs, and what Python has read
    numbers: dict[Slot, Source]  # the literals and the inputs that follow from numbers that vary
    formulas: dict[Slot, Any]  # the literals that follow from sizes
    tables: dict[Slot, Tensor] = field(default_factory=dict)  # more inputs, with a number for each turn of a loop
    origins: dict[Slot, Slot] = field(default_factory=dict)  # of a rolled tape's roots outside its loops


class Roller:
    def __init__(
        self, script: Script, recording: Recording, recipes: Mapping[Source, int], extents: Mapping[Any, Any]
    ) -> None:
        """Numbers with one recipe are equal, wherever the step has computed them. `extents` are as in `Formulas`."""
        self.script, self.recording = script, recording
        known: dict[Hashable, int] = {}
        groups, self.meanings = dict[Any, int](), dict[int, Any]()  # a group's is a formula or a source
        for quantity, it in {**extents, **script.formulas, **script.numbers}.items():
            groups[quantity] = known.setdefault((recipes[it],) if isinstance(it, Source) else it, len(known))
            self.meanings.setdefault(groups[quantity], it)
        self.survey = Survey.of(script.tape, groups)

    def roll(self, runs: set[int], calculations: Sequence[Calculation] = ()) -> Script:
        """`calculations` are those that may have given the numbers of single turns."""
        old, rolled = self.script, self.survey.roll(runs)
        tape, roots, tables = rolled.tape, dict(rolled.roots), dict[Slot, Tensor]()
        counters, entries = Counters(tape, calculations), iter(rolled.entries)
        prologue = counters.operations
        for slot, source in list(zip(tape.inputs, rolled.sources, strict=True)):
            if isinstance(source, Stacked):
                roots |= {it: tape.input(old.tape.layouts[it]) for it in source.slots if it not in roots}
                prologue.append(Operation("aten.stack.default", (tuple(map(roots.get, source.slots)),), (), slot))
            elif isinstance(source, Table):
                values = _values(list(itertools.islice(entries, source.length)))
                if not counters.compute(values, slot):
                    tables[slot] = torch.tensor(values, dtype=source.dtype, device="cpu")
        made = {it.results for it in prologue}
        tape.inputs = [slot for slot in tape.inputs if slot not in made]
        tape.operations[:0], tape.sites[:0] = prologue, [NOWHERE] * len(prologue)
        for body in (it.args[0].tape for it in tape.operations if it.name == SCAN):
            for site in (site for site, it in zip(body.sites, body.operations, strict=True) if it.name == WHILE):
                raise Unrollable("a turn calls while_loop()", site)
        for reading in self.recording.readings:
            if old.slots[reading.slot] not in roots:
                raise Unrollable("a turn reads a tensor's value", reading.site)

        origins = {new: slot for slot, new in roots.items()}
        meanings = {slot: old.numbers[it] for slot, it in origins.items() if it in old.numbers}
        meanings |= {slot: self.meanings[group] for slot, group in rolled.groups.items() if slot in tape.literals}
        return Script(
            tape,
            {slot: roots[own] for slot, own in old.slots.items() if own in roots},
            {slot: it for slot, it in meanings.items() if isinstance(it, Source)},
            {slot: it for slot, it in meanings.items() if not isinstance(it, Source)},
            tables,
            origins,
        )


def _values(literals: list[Literal]) -> list[Any]:
    if any(it.group is not None for it in literals):
        raise Unrollable("each turn has a number of its own, which follows from an argument or a size")
    return [it.value for it in literals]
