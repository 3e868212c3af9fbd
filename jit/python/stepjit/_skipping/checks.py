"""Puts on a tape what stands in for the reads that Python made of tensors.

A read whose value decided something becomes a check, which makes compiled code fail before it has changed anything.
One whose value only travels becomes an output.
"""

import copy
from collections.abc import Collection
from typing import Any

import torch

from .._deferring.mode import Read
from .._recording.operators import aten
from .._sites import NOWHERE, Site
from .._tape import Layout, Operation, Slot, Tape, slots_in
from .provenance import Test


class Checks:
    def __init__(self, tape: Tape) -> None:
        self._original = tape
        self.tape = copy.copy(tape)
        self.tape.literals, self.tape.layouts = dict(tape.literals), dict(tape.layouts)
        self._insertions: dict[int, list[Operation]] = {}  # by the position of the operation that they come before

    def site_of(self, read: Read) -> Site:
        sites = self._original.sites
        return sites[max(read.position - 1, 0)] if sites else NOWHERE

    def depends_on(self, read: Read, roots: Collection[Slot]) -> bool:
        tape = self._original
        needed = {tape.root(slot) for slot in read.slots}
        for operation in reversed(tape.operations[: read.position]):
            if any(tape.root(slot) in needed for slot in slots_in((operation.results, operation.writes))):
                needed.update(map(tape.root, operation.operands()))
        return not needed.isdisjoint(roots)

    def require_value(self, read: Read) -> None:
        if type(read.value) is bool:
            self._require(read, self._truth(read), read.value)
        else:
            value = self._widened(read) if type(read.value) is float else read.slots[0]
            self._require(read, self._add(read, aten.eq.Scalar, value, self.tape.literal(read.value)), True)

    def require_test(self, read: Read, test: Test) -> None:
        value = self._widened(read)
        if test.of_magnitude:
            value = self._add(read, aten.abs.default, value)
        condition = self._add(read, getattr(aten, test.relation).Scalar, value, self.tape.literal(test.bound))
        self._require(read, condition, test.outcome)

    def keep(self, read: Read) -> Slot:
        """A root that holds nothing but the value, once all operations have run."""
        tape, (slot,) = self._original, read.slots
        root = tape.root(slot)
        later = (tape.root(written) for it in tape.operations[read.position :] for written in it.writes)
        if root not in tape.inputs and tape.layouts[root] == tape.layouts[slot] and root not in later:
            return root
        kept = self._add(read, aten.clone.default, slot)
        dtype, sizes, _ = tape.layouts[slot]
        self.tape.layouts[kept] = Layout(dtype, sizes, (1,) * len(sizes))
        return kept

    def finish(self) -> Tape:
        original, tape = self._original, self.tape
        tape.operations, tape.sites = [], []
        moved: list[int] = []
        for position in range(len(original.operations) + 1):
            for operation in self._insertions.get(position, ()):
                tape.append(operation, tape.sites[-1] if tape.sites else NOWHERE)
            if position < len(original.operations):
                moved.append(len(tape.operations))
                tape.append(original.operations[position], original.sites[position])
        tape.definitions = {slot: moved[position] for slot, position in original.definitions.items()}
        return tape

    def _add(self, read: Read, overload: Any, *args: object, **kwargs: object) -> Slot:
        result = self.tape.new_slot()
        operation = Operation(str(overload), args, tuple(kwargs.items()), result, (), overload)
        self._insertions.setdefault(read.position, []).append(operation)
        return result

    def _truth(self, read: Read) -> Slot:
        if self.tape.layouts[read.slots[0]].dtype is torch.bool:
            return read.slots[0]
        return self._add(read, aten.ne.Scalar, read.slots[0], self.tape.literal(0))

    def _widened(self, read: Read) -> Slot:
        """Python compares in double precision."""
        return self._add(read, aten._to_copy.default, read.slots[0], dtype=torch.float64)

    def _require(self, read: Read, condition: Slot, outcome: bool) -> None:
        if not outcome:
            condition = self._add(read, aten.logical_not.default, condition)
        overload = aten._assert_async.msg
        check = Operation(str(overload), (condition, "the step takes another branch"), (), None, (), overload)
        self._insertions.setdefault(read.position, []).append(check)
