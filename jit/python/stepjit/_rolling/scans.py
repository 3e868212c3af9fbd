"""The operation that stands for a loop on a tape, and its lowering.

Its arguments are a body, what is carried in, and the sequences. Its results are what is carried out, and then the
stacks. A body has slots of the same tape, and may read any that were made ahead of the loop.
"""

import copy
from dataclasses import dataclass, field
from typing import Any

from .._compiling.lowering import Lowering
from .._native import Tracer, Value
from .._sites import Site
from .._tape import Operation, Slot, fill

SCAN = "scan"


@dataclass(frozen=True)
class Body:
    parameters: tuple[Slot, ...]  # what is carried, and then a slice of each sequence
    operations: tuple[Operation, ...]
    results: tuple[Slot, ...]  # what is carried on, and then a slice of each stack
    is_reversed: bool
    sites: tuple[Site, ...] = field(compare=False)


class ScanLowering(Lowering):
    def _apply(self, operation: Operation) -> None:
        if operation.name != SCAN:
            return super()._apply(operation)
        body, carried, sequences = fill(operation.args, self.lookup)

        def turn(tracer: Tracer, parameters: tuple[Value, ...]) -> list[Value]:
            tape = copy.copy(self.tape)
            tape.operations, tape.sites, tape.outputs = list(body.operations), list(body.sites), list(body.results)
            known: dict[Any, Any] = self.values | dict(zip(body.parameters, parameters, strict=True))
            return ScanLowering(tape, tracer, known, self.varying, self.leave_to_pytorch).run()

        results = self.tracer.apply("stepjit.python_scan", id(turn), carried, sequences, body.is_reversed)
        self.values.update(zip(operation.results, results, strict=True))
