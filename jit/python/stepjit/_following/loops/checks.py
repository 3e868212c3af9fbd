"""Holds what is predicted of a call at new counts to the library's shape rules.

Three lengths cannot tell a size that is affine from one that is rounded, nor say where an index leaves its range. What
holds for the first turn and for the last also holds between them, so only those two are checked.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._native import Error, Tracer, Value, trace_aside
from ..._tape import ADOPT, Layout, Operation, Slot, Tape, fill, slots_in
from .. import graphs, rules
from ..terms import Column, Unexplained, varies
from .counts import Counts
from .outlines import Outline
from .progressions import Fitter, Formula, flatten, value_of


class _Signature(NamedTuple):
    """An operation with layouts and numbers in place of its slots."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[Layout]

    @classmethod
    def of(cls, tape: Tape, operation: Operation) -> "_Signature":
        is_any_real = rules.takes_any_numbers([operation])

        def operand(slot: Slot) -> Any:
            literal = tape.literals.get(slot, 1.0)  # or else a number that is computed from a tensor
            return tape.layouts.get(slot) or (1.0 if is_any_real and type(literal) is float else literal)

        kwargs = {name: fill(value, operand) for name, value in operation.kwargs}
        results = [tape.layouts[slot] for slot in slots_in(operation.results) if slot in tape.layouts]
        return cls(operation.name, fill(operation.args, operand), kwargs, results)

    def holds(self) -> bool:
        try:
            trace_aside(lambda tracer, _: self._apply(tracer))
        except Error:
            return False
        return True

    def _apply(self, tracer: Tracer) -> list[Value]:
        tensors: dict[Layout, Any] = {}

        def operand(item: Any) -> Any:
            if type(item) is Layout and item not in tensors:
                tensors[item] = tracer.apply("aten.empty.memory_format", list(item.sizes), dtype=item.dtype)
            return tensors[item] if type(item) is Layout else list(map(operand, item)) if type(item) is list else item

        result = tracer.apply(self.name, *operand(self.args), **{k: operand(v) for k, v in self.kwargs.items()})
        layouts = [it.layout() for it in (result if isinstance(result, tuple | list) else [result]) if it is not None]
        if self.results and [it and tuple(it[1]) for it in layouts] != [tuple(it.sizes) for it in self.results]:
            raise Error("the sizes are not those that were predicted")
        return []


def _ways(signature: _Signature) -> set[tuple[int, ...]]:
    """PyTorch may take other ways for sizes of 0 and 1."""
    return {tuple([min(size, 2) for size in layout.sizes]) for layout in signature.results}


class Checks:
    def __init__(self, fitter: Fitter) -> None:
        self._fitter = fitter
        self._signatures: list[tuple[Formula, set[tuple[int, ...]]]] = []
        self._bounds: list[tuple[Formula, list[bool]]] = []

    def add(self, outlines: Sequence[Outline], positions: Column) -> None:
        """For the same call in each recording. A view really runs, and a gradient has the sizes of its operand."""
        calls = [it.calls[at] for it, at in zip(outlines, positions, strict=True)]
        operations = [it.operations[at] for it, at in zip(outlines, positions, strict=True)]
        call, tapes = calls[-1], [it.recording.tape for it in outlines]
        if varies(bounds := [each.bounds for each in calls]):
            self._bounds.append((self._fitter.formula(bounds), [end < size for end, size in call.bounds]))
        if call.really_runs or call.function is graphs.differentiate:
            return
        if varies(list(map(len, operations))):
            raise Unexplained
        for column in zip(*operations, strict=True):
            signatures = list(map(_Signature.of, tapes, column))
            if column[0].name != ADOPT and varies([flatten(signature)[1] for signature in signatures]):
                if rules.chooses_by_size(call.function, call.operand_count()):
                    raise Unexplained
                self._signatures.append((self._fitter.formula(signatures), _ways(signatures[-1])))

    def hold_at(self, counts: Counts) -> bool:
        if any([end < size for end, size in value_of(formula, counts)] != order for formula, order in self._bounds):
            return False
        signatures = ((value_of(formula, counts), ways) for formula, ways in self._signatures)
        return all(_ways(signature) == ways and signature.holds() for signature, ways in signatures)
