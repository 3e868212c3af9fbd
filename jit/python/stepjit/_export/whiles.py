"""The operations that stand for a while_loop and its gradient on a tape, and their lowering.

A loop has the arguments of a scan over no sequence, and goes on while the first value that it carries is true. Its
gradient has those too, and then the same for the way back, whose body also takes what was carried into each turn.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from .._compiling.rolling.scans import Body, ScanLowering, scan_operation
from .._native import Tracer, Value
from .._tape import Operation, Slot, Tape, fill, paired

WHILE = "while_loop"


def while_operation(turns: Sequence[Tape], carried: Sequence[Sequence[Slot]], results: Iterable[Slot]) -> Operation:
    """The loop, from one turn and what it carries, or its gradient, from two."""
    scans = (scan_operation(turn, own, (), (), False) for turn, own in zip(turns, carried, strict=True))
    return Operation(WHILE, tuple(it for scan in scans for it in scan.args), (), tuple(results), (), _interpret)


def loops_in(args: Sequence[Any]) -> list[Sequence[Any]]:
    """Each is a body, what it carries, its sequences and its other operands."""
    return [args[at : at + 4] for at in range(0, len(args), 4)]


def _run(body: Body, parameters: Iterable[Tensor], others: Sequence[Any]) -> list[Tensor]:
    values = dict(zip(body.tape.inputs, (*(it.contiguous() for it in parameters), *others), strict=True))
    for operation in body.tape.operations:
        values.update(paired(operation.results, operation.run(values.__getitem__)))
    return [values[slot] for slot in body.tape.outputs]


def _interpret(*args: Any) -> list[Tensor]:
    (body, carried, _, others), *back = loops_in(args)
    states = []
    while carried[0]:
        states += [carried] if back else []
        carried = _run(body, carried, others)
    if back:
        body, carried, _, others = back[0]
        for state in reversed(states):
            carried = _run(body, (*carried, *state), others)
    return [it.clone() for it in carried]


class WhileLowering(ScanLowering):
    def _apply(self, operation: Operation) -> None:
        if operation.name != WHILE:
            return super()._apply(operation)
        loops = [
            (self._turn(body, others), carried)
            for body, carried, _, others in loops_in(fill(operation.args, self.lookup))
        ]
        name = "stepjit.python_while" if len(loops) == 1 else "stepjit.python_while_backward"
        results = self.tracer.apply(name, *(it for turn, carried in loops for it in (id(turn), carried)))
        self.values.update(zip(operation.results, results, strict=True))

    def _turn(self, body: Body, others: Sequence[Any]) -> object:
        def turn(tracer: Tracer, parameters: tuple[Value, ...]) -> list[Value]:
            inputs = dict(zip(body.tape.inputs, (*parameters, *others), strict=True))
            return ScanLowering(body.tape, tracer, inputs, {}, self.leave_to_pytorch).run()

        return turn
