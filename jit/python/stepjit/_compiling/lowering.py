"""Plays a tape into the library's tracer.

Each result is held to what PyTorch makes of it. One with other strides is copied into PyTorch's, so that later
views mean the same. An operator that the library refuses, or whose result has another dtype or other sizes, is
left to PyTorch.
"""

import re
from collections.abc import Callable
from typing import Any

from .._native import Error, Tracer, UnsupportedError, Value
from .._recording.operators import factors_as_the_library
from .._sites import Site
from .._tape import ADOPT, Layout, Operation, Slot, Tape, fill, paired, slots_in

# A number that may differ between tapes with equal operations: a literal, or a dimension of a tensor.
Quantity = Slot | tuple[Slot, int]
# Gives the callable that runs an operation in PyTorch on these operands, and keeps it alive. The text says why.
LeaveToPytorch = Callable[[Operation, list[Slot], Site, str], object]

# The library gives a matrix to one thread. Beyond these orders, LAPACK's blocks and threads are quicker.
_FACTORISATIONS = {
    re.compile("linalg_cholesky"): 1024,
    re.compile(r"linalg_(lu_factor|lu\.|solve_ex|inv|\w*det|qr)|geqrf"): 256,
}
# A slot stands for memory, so a conjugate view is an alias. The tape conjugates a copy for whatever reads the view.
_CONJUGATE = "aten._conj.default"


class Lowering:
    def __init__(
        self,
        tape: Tape,
        tracer: Tracer,
        inputs: dict[Slot, Value],
        varying: dict[Quantity, Value],
        leave_to_pytorch: LeaveToPytorch,
        may_use_lapack: bool = False,
    ) -> None:
        self.tape, self.tracer, self.varying, self.leave_to_pytorch = tape, tracer, varying, leave_to_pytorch
        self.values: dict[Any, Any] = {**tape.literals, **varying, **inputs}
        self.may_use_lapack = may_use_lapack

    def run(self) -> list[Value]:
        site = None
        for index, operation in enumerate(self.tape.operations):
            if site != self.tape.sites[index]:
                site = self.tape.sites[index]
                self.tracer.locate(*site)
            try:
                self._apply(operation)
            except Error as error:
                self._call_pytorch(operation, self.tape.sites[index], str(error).removeprefix(f"{site}: "))
        return list(map(self.lookup, self.tape.outputs))

    def lookup(self, slot: Slot) -> Any:
        return self.values[slot]

    def _apply(self, operation: Operation) -> None:
        args = fill(operation.args, self.lookup)
        kwargs = {key: fill(value, self.lookup) for key, value in operation.kwargs}
        if operation.name == _CONJUGATE:
            result = args[0]
        elif operation.name == ADOPT:
            result = self.tracer.arrange(args[0], self.tape.layouts[operation.results].order())
        elif not factors_as_the_library(operation.name):
            raise Error("this version of PyTorch keeps other factors for its gradient")
        elif self._is_for_lapack(operation):
            raise Error("PyTorch's LAPACK is quicker for a matrix of this size")
        else:
            result = self.tracer.apply(operation.name, *args, **kwargs)
        for slot, value in paired(operation.results, result):
            self.values[slot] = self._conform(slot, value)

    def _is_for_lapack(self, operation: Operation) -> bool:
        return self.may_use_lapack and any(
            pattern.search(operation.name) and min(self.tape.layouts[operation.args[0]].sizes[-2:]) > order
            for pattern, order in _FACTORISATIONS.items()
        )

    def _conform(self, slot: Slot, value: Any) -> Any:
        recorded = self.tape.layouts.get(slot)
        if recorded is None:
            return value
        layout = value.layout() if isinstance(value, Value) else None
        if layout is None or layout[0] is not recorded.dtype or layout[1] != recorded.sizes:
            if not self._is_used(slot):
                return None
            raise Error(f"PyTorch gives {recorded.dtype}{list(recorded.sizes)} here, and stepjit would not")
        if slot in self.tape.roots or _same_strides(recorded, layout[2]):
            return value
        return self.tracer.arrange(value, recorded.order())

    def _is_used(self, slot: Slot) -> bool:
        return slot in self.tape.outputs or any(slot in operation.operands() for operation in self.tape.operations)

    def _call_pytorch(self, operation: Operation, site: Site, reason: str) -> None:
        results = list(slots_in(operation.results))
        if operation.eager is None or not all(slot in self.tape.layouts for slot in results):
            raise UnsupportedError(f"{site}: {reason}")
        viewed = {self.tape.roots[slot] for slot in results if slot in self.tape.roots}
        if any(self.tape.root(slot) in viewed for other in self.tape.operations for slot in other.writes):
            raise UnsupportedError(f"{site}: {reason}, and a copy cannot stand in for a view of what is written")
        operands = list(dict.fromkeys(operation.operands()))
        function = self.leave_to_pytorch(operation, operands, site, reason)
        layouts = [self._output_layout(slot) for slot in (*results, *operation.writes)]
        values = list(map(self.lookup, operands))
        outputs = self.tracer.apply("stepjit.pytorch", operation.name, id(function), values, layouts)
        self.values.update(zip(results, outputs, strict=False))
        for slot, contents in zip(operation.writes, outputs[len(results) :], strict=True):
            self.tracer.apply("aten.copy_", self.values[slot], contents)

    def _output_layout(self, slot: Slot) -> tuple[object, ...]:
        layout = self.tape.layouts[slot]
        sizes = [self.varying.get((slot, dim), size) for dim, size in enumerate(layout.sizes)]
        return layout.dtype, sizes, layout.order()


def _same_strides(layout: Layout, strides: tuple[int, ...]) -> bool:
    if strides == layout.strides or 0 in layout.sizes:
        return True
    return all(size == 1 or a == b for size, a, b in zip(layout.sizes, layout.strides, strides, strict=True))
