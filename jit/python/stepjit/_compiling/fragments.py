"""Cuts fragments out of a tape, and runs one in PyTorch when compiled code cannot.

A fragment is a tape of its own, numbered from 0, so that equal work is an equal list of operations wherever it stood.
It has no results. The roots that outlive it already have memory, which is among its inputs and is written last.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from torch import Tensor

from .._recording.operators import aten
from .._tape import Layout, Operation, Slot, Tape, paired, slots_in


class Fragment(NamedTuple):
    tape: Tape
    origins: list[Slot]  # by the fragment's slots: those of the whole tape
    indices: list[int]  # by the fragment's operations, but for the last copies: those of the whole tape

    @property
    def outputs(self) -> dict[Slot, Slot]:
        """The input that takes each root which outlives the fragment."""
        return self.tape.targets


def _with_views(tape: Tape, indices: Iterable[int]) -> list[int]:
    """Views cost nothing, so each fragment takes its own from their roots."""
    chosen = set(indices)
    waiting = list(chosen)
    while waiting:
        for slot in tape.operations[waiting.pop()].operands():
            index = tape.definitions.get(slot)
            if index is not None and index not in chosen:
                chosen.add(index)
                waiting.append(index)
    return sorted(chosen)


class _Renumbering:
    def __init__(self, whole: Tape) -> None:
        self.whole, self.own = whole, Tape()
        self.numbers: dict[Slot, Slot] = {}  # in the order of their values

    def __call__(self, value: Any, is_result: bool = False) -> Any:
        if type(value) is tuple:
            return tuple([self(item, is_result) for item in value])
        if type(value) is not int:
            return value
        slot = self.numbers.get(value)
        if slot is None:
            whole, own = self.whole, self.own
            slot = self.numbers[value] = own.new_slot()
            if value in whole.literals:
                own.literals[slot] = whole.literals[value]
            elif not is_result:
                own.inputs.append(slot)
            if value in whole.layouts:
                own.layouts[slot] = whole.layouts[value]
            if value in whole.roots:
                own.roots[slot] = self.numbers[whole.roots[value]]
        return slot


def extract(tape: Tape, indices: Iterable[int], outputs: Collection[Slot]) -> Fragment:
    """Any root that these operations use but do not make becomes an input."""
    renumbered, chosen = _Renumbering(tape), _with_views(tape, indices)
    own, numbers = renumbered.own, renumbered.numbers
    for index in chosen:
        name, args, kwargs, results, writes, eager = tape.operations[index]
        args, kwargs, results = renumbered(args), renumbered(kwargs), renumbered(results, True)
        own.append(Operation(name, args, kwargs, results, writes and renumbered(writes), eager), tape.sites[index])
    own.variables = {numbers[slot] for slot in tape.variables if slot in numbers}
    own.targets = {numbers[root]: own.input(tape.layouts[root]) for root in sorted(outputs)}
    for root, target in own.targets.items():
        copy = Operation("aten.copy_.default", (target, root), (), None, (target,), aten.copy_.default)
        own.append(copy, own.sites[-1])
    return Fragment(own, [*numbers, *sorted(outputs)], chosen)


class Interrupted(Exception):
    """An operation of a fragment raised the cause of this. Those before it have run."""

    def __init__(self, position: int) -> None:
        self.position = position


def interpret(fragment: Fragment, inputs: list[Tensor]) -> None:
    """Keeps no value longer than it is needed, and fills each output as soon as it is made."""
    tape = fragment.tape
    operations = tape.operations[: len(fragment.indices)]
    values: dict[Slot, Any] = {**tape.literals, **dict(zip(tape.inputs, inputs, strict=True))}
    last_uses = {slot: position for position, operation in enumerate(operations) for slot in operation.operands()}
    for position, operation in enumerate(operations):
        try:
            results = operation.run(values.__getitem__)
        except Exception as error:
            raise Interrupted(position) from error
        for slot, value in paired(operation.results, results):
            if slot in fragment.outputs:
                value = values[fragment.outputs[slot]].copy_(value)
            elif slot in tape.layouts and slot not in tape.roots and not _has_layout(value, tape.layouts[slot]):
                value = tape.layouts[slot].allocate().copy_(value)
            values[slot] = value
        for slot in slots_in((operation.args, operation.kwargs, operation.results)):
            if last_uses.get(slot, position) == position:
                values.pop(slot, None)


def _has_layout(tensor: Tensor, layout: Layout) -> bool:
    return tensor.stride() == layout.strides and not tensor.storage_offset()
