"""Plays a tape into the library's tracer.

Each result is held to what PyTorch made of it. One with other strides is copied into PyTorch's, so that later
views mean the same. An operator that the library refuses, or whose result has another dtype or other sizes, is
left to PyTorch.
"""

from collections.abc import Callable
from typing import Any

from ...._native import Error, Tracer, Value
from ...._sites import Site, refusal
from .._recording.operators import operator_of
from .._tape import (
    ADOPT,
    RESTORE_RANDOM_STATE,
    SAVE_RANDOM_STATE,
    Exactly,
    Layout,
    Operation,
    Slot,
    Tape,
    fill,
    paired,
    slots_in,
)
from .fallback import Fallback

# A number that may differ between runs with equal operations: a literal, or a dimension of a tensor.
Quantity = Slot | tuple[Slot, int]


class Lowering:
    def __init__(
        self,
        tape: Tape,
        tracer: Tracer,
        inputs: dict[Slot, Value],
        varying: dict[Quantity, Value],
        on_fallback: Callable[[Fallback, Site, str], None],
    ) -> None:
        self.tape, self.tracer, self.varying, self.on_fallback = tape, tracer, varying, on_fallback
        self.values: dict[Any, Any] = {**tape.literals, **varying, **inputs}
        self.complex_slots = {slot for slot, layout in tape.layouts.items() if layout.dtype.is_complex}
        self.state = None if tape.random_state is None else inputs[tape.random_state]

    def run(self) -> list[Value]:
        if self.state:
            self.tracer.use_random_state(self.state)
        site = None
        for index, operation in enumerate(self.tape.operations):
            if site != self.tape.sites[index]:
                site = self.tape.sites[index]
                self.tracer.locate(*site)
            try:
                self._apply(operation)
            except Error as error:
                if operation.overload is None:
                    raise
                self._leave_to_pytorch(index, str(error).removeprefix(f"{site}: "))
        return [self.values[slot] for slot in self.tape.outputs]

    def _apply(self, operation: Operation) -> None:
        lookup, name = self.values.__getitem__, operation.name
        args = fill(operation.args, lookup)
        if name == ADOPT:
            result = args[0]
        elif name in (SAVE_RANDOM_STATE, RESTORE_RANDOM_STATE):
            result = self.state and self.tracer.apply("aten.copy_" if args else "aten.clone", self.state, *args)
        else:
            if operation.overload:
                self._check_native(operation)
            result = self.tracer.apply(name, *args, **{key: fill(value, lookup) for key, value in operation.kwargs})
        for slot, value in paired(operation.results, result):
            if not isinstance(slot, Exactly):
                self.values[slot] = self._conform(slot, value)
            elif operation.overload and operator_of(operation.overload).depends_on_data:
                raise Error("its result is a Python value")

    def _check_native(self, operation: Operation) -> None:
        arguments = (operation.args, operation.kwargs, operation.results)
        if self.complex_slots and not self.complex_slots.isdisjoint(slots_in(arguments)):
            raise Error("it works on complex numbers")
        if operator_of(operation.overload).may_draw and operation.has_own_generator():
            raise Error("it draws from a generator of its own")
        if "as_strided" in operation.name:
            layout, (_, _, strides) = self.tape.layouts[operation.args[0]], self.values[operation.args[0]].layout()
            if not _same_strides(layout, strides):
                raise Error("its operand has other strides than in PyTorch")

    def _conform(self, slot: Slot, value: Any) -> Any:
        recorded = self.tape.layouts.get(slot)
        if recorded is None or slot in self.complex_slots:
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
        uses = (slots_in((operation.args, operation.kwargs)) for operation in self.tape.operations)
        return slot in self.tape.outputs or any(slot in slots for slots in uses)

    def _leave_to_pytorch(self, index: int, reason: str) -> None:
        operation, site = self.tape.operations[index], self.tape.sites[index]
        results = list(slots_in(operation.results))
        self._check_copies_will_do(index, results, reason)
        operands = list(dict.fromkeys(slots_in((operation.args, operation.kwargs))))
        is_seeded = operation.is_random and not operation.has_own_generator()
        fallback = Fallback(operation, operands, self.complex_slots, is_seeded)
        self.on_fallback(fallback, site, reason)

        values = [self.values[slot] for slot in operands] + [self.state] * is_seeded
        layouts = [self._output_layout(slot) for slot in (*results, *operation.writes)]
        outputs = self.tracer.apply("stepjit.pytorch", operation.name, id(fallback), values, layouts)
        self.values.update(zip(results, outputs, strict=False))
        for slot, contents in zip(operation.writes, outputs[len(results) :], strict=True):
            self.tracer.apply("aten.copy_", self.values[slot], contents)
        if is_seeded:
            self.tracer.apply("aten.add_.Scalar", self.tracer.apply("aten.select.int", self.state, 0, 1), 1)

    def _check_copies_will_do(self, index: int, results: list[Slot], reason: str) -> None:
        """A view that PyTorch takes comes back as a copy, and one that it addresses has other memory around it."""
        tape, operation = self.tape, self.tape.operations[index]
        viewed = {tape.roots[slot] for slot in results if slot in tape.roots}
        is_written = viewed and any(
            tape.root(slot) in viewed for later in tape.operations[index:] for slot in later.writes
        )
        if is_written or "as_strided" in operation.name:
            problem = f"{operation.name} cannot be compiled ({reason}), and a copy cannot stand in for its view"
            raise refusal(problem, "clone the tensor before writing to it", tape.sites[index])

    def _output_layout(self, slot: Slot) -> tuple[object, ...]:
        layout = self.tape.layouts[slot]
        sizes = [self.varying.get((slot, dim), size) for dim, size in enumerate(layout.sizes)]
        if layout.dtype.is_complex:
            return layout.dtype.to_real(), [*sizes, 2], [*layout.order(), len(sizes)]
        return layout.dtype, sizes, layout.order()


def _same_strides(layout: Layout, strides: tuple[int, ...]) -> bool:
    if strides == layout.strides or 0 in layout.sizes:
        return True
    return all(size == 1 or a == b for size, a, b in zip(layout.sizes, layout.strides, strides, strict=True))
