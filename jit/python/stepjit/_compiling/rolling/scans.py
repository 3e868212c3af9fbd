"""The operation that stands for a loop on a tape, and its lowering.

Its arguments are a body, what is carried in, the sequences, and all else that the body reads. Its results are what
is carried out, and then the stacks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..._native import Tracer, Value
from ..._tape import Operation, Slot, Tape, fill, mapped, paired, slots_in
from ..lowering import Lowering

SCAN = "scan"


@dataclass(frozen=True)
class Body:
    """One turn, as a tape of its own without literals.

    Its inputs are what is carried, a slice of each sequence, and the other operands. Its outputs are what is carried
    on, and a slice of each stack.
    """

    tape: Tape = field(compare=False)
    work: tuple[object, ...]  # all that equal bodies have in common
    is_reversed: bool


def scan_operation(
    turn: Tape, carried: Sequence[Slot], sequences: Sequence[Slot], results: Iterable[Slot], is_reversed: bool
) -> Operation:
    """`turn` has the slots of the tape that the operation is for. Its inputs are only what differs between turns."""
    own, numbers, others = Tape(), dict[Slot, Slot](), list[Slot]()

    def define(slot: Slot) -> Slot:
        numbers[slot] = own.new_slot()
        if slot in turn.layouts:
            own.layouts[numbers[slot]] = turn.layouts[slot]
        return numbers[slot]

    def use(slot: Slot) -> Slot:
        if slot not in numbers:
            others.append(slot)
            own.inputs.append(define(slot))
        return numbers[slot]

    own.inputs = list(map(define, turn.inputs))
    for (name, args, kwargs, made, writes, eager), site in zip(turn.operations, turn.sites, strict=True):
        own.append(
            Operation(name, mapped(args, use), mapped(kwargs, use), mapped(made, define), mapped(writes, use), eager),
            site,
        )
        own.roots |= {numbers[slot]: numbers.get(turn.roots[slot], -1) for slot in slots_in(made) if slot in turn.roots}
    own.outputs = list(map(use, turn.outputs))
    body = Body(own, (*(it[:5] for it in own.operations), *own.outputs), is_reversed)
    return Operation(SCAN, (body, tuple(carried), tuple(sequences), tuple(others)), (), tuple(results), (), _interpret)


def _interpret(body: Body, carried: list[Tensor], sequences: list[Tensor], others: list[Any]) -> list[Tensor]:
    tape, order, turns = body.tape, -1 if body.is_reversed else 1, []
    for row in range(len(sequences[0]))[::order]:
        parameters = [it.contiguous() for it in (*carried, *(sequence[row] for sequence in sequences))]
        values = dict(zip(tape.inputs, (*parameters, *others), strict=True))
        for operation in tape.operations:
            values.update(paired(operation.results, operation.run(values.__getitem__)))
        outputs = [values[slot] for slot in tape.outputs]
        carried = outputs[: len(carried)]
        turns.append(outputs[len(carried) :])
    return [*(it.clone() for it in carried), *map(torch.stack, zip(*turns[::order], strict=True))]


class ScanLowering(Lowering):
    def _apply(self, operation: Operation) -> None:
        if operation.name != SCAN:
            return super()._apply(operation)
        body, carried, sequences, others = fill(operation.args, self.lookup)

        def turn(tracer: Tracer, parameters: tuple[Value, ...]) -> list[Value]:
            inputs = dict(zip(body.tape.inputs, (*parameters, *others), strict=True))
            return ScanLowering(body.tape, tracer, inputs, {}, self.leave_to_pytorch).run()

        results = self.tracer.apply("stepjit.python_scan", id(turn), carried, sequences, body.is_reversed)
        self.values.update(zip(operation.results, results, strict=True))
