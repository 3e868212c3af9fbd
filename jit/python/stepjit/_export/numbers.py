"""Moves what a step's Python does with numbers into the graph.

Numeric arguments and hyperparameters become *fields* of the exported step. They and the numbers that are read from
tensors *vary*, and so does what arithmetic makes of them. Where the proof has fixed a number that varies, as it does
the outcome of a comparison, the graph checks it. Arithmetic is done on symbols where the library can, and else on
tensors of no dimensions.
"""

import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import torch

from .._native import Tracer, Value
from .._sites import Site, refusal
from .._skipping.sources import Opcode, Source, is_number
from .._tape import Slot, slots_in
from .dry_run import Reading
from .examples import Examples
from .loan import Setting
from .recording import Recording

_BY_SIGNS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "eq", "ne", "lt", "le", "gt", "ge")
# For each function, the operator on symbols and the one on tensors.
_OPERATORS: dict[Any, tuple[str | None, str]] = {
    **{getattr(operator, name): (f"operator.{name}", f"operator.{name}") for name in _BY_SIGNS},
    **{getattr(math, name): (None, f"aten.{name}") for name in ("exp", "log", "sin", "cos", "isnan", "isinf")},
    **{getattr(math, name): (f"math.{name}", f"aten.{name}") for name in ("floor", "ceil", "trunc", "sqrt")},
    math.isfinite: (None, "aten.isfinite"),
    abs: ("operator.abs", "aten.abs"),
    min: ("torch.sym_min", "aten.minimum"),
    max: ("torch.sym_max", "aten.maximum"),
    float: ("torch.sym_float", "aten.alias"),
    int: ("math.trunc", "aten.trunc"),
    bool: (None, "aten.alias"),
}
_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def _is_repeatable(source: Source) -> bool:
    """Whether the graph can do this arithmetic as Python does."""
    function, *operands = source.operands
    if function in (min, max):
        return len(operands) == 2
    return function in _OPERATORS and (function is not math.log or len(operands) == 1)


class Arithmetic:
    """Which of a recording's numbers vary, and which of those must be checked."""

    def __init__(self, recording: Recording, examples: Examples, settings: list[Setting]) -> None:
        self.recording, heap = recording, recording.heap
        self.readings = {source: it for it in recording.readings if (source := heap.find(it.value))}
        self.fields: dict[Source, str] = {}  # with their names
        used = {leaf for source in recording.literals.values() for leaf in _ancestors(source)}
        for name, value in settings:
            if (source := heap.find(value)) in used:
                self.fields[source] = f"optimizer/{name}"  # the library then holds it to its range
        for source in heap.sources:
            if is_number(source.value) and source.owner and (place := examples.place(source.path)):
                self.fields[source] = place[0]

        self.varying = {*self.fields, *self.readings}
        self.checked: dict[Source, None] = {}
        for source in heap.sources:
            operands = [it for it in source.operands if type(it) is Source and it in self.varying]
            if operands and source.opcode is Opcode.CALL and _is_repeatable(source):
                self.varying.add(source)
            else:
                self.checked |= dict.fromkeys(operands)
            if source.is_fixed and source in self.varying:
                self.checked[source] = None
        self.literals = {slot: source for slot, source in recording.literals.items() if source in self.varying}

    def keep_apart_from_sizes(self, literals: Collection[Slot], tests: Collection[Site]) -> None:
        """Arithmetic is followed with the example's sizes, so a number that meets a dynamic one must not vary."""
        sites = self.recording.sites
        mixed = [self.literals.pop(slot) for slot in list(self.literals) if slot in literals]
        mixed += [it for it in self.varying if (it.is_fixed or it.twin) and sites.get(it) in tests]
        self.checked |= dict.fromkeys(self.fields_behind(mixed))

    def fields_behind(self, mixed: Iterable[Source]) -> list[Source]:
        """Those that must keep their values, for the sake of these numbers, which have met a dynamic size."""
        found = set[Source]()
        for source in mixed:
            found |= _ancestors(source)
            if not found.isdisjoint(self.readings):
                problem = "the step computes with a dynamic size and a number that it has read from a tensor"
                raise refusal(problem, "do that before item()", self.recording.sites.get(source))
        return [field for field in self.fields if field in found]

    def pin(self, names: Collection[str]) -> None:
        """Checks these fields, and makes constants of the literals that follow from them."""
        if pinned := [field for field, name in self.fields.items() if name in names]:
            mixed = [slot for slot, source in self.literals.items() if not _ancestors(source).isdisjoint(pinned)]
            self.checked |= dict.fromkeys([*pinned, *self.fields_behind(map(self.literals.pop, mixed))])

    def recipes(self, known: dict[Hashable, int]) -> dict[Source, int]:
        """Numbers what varies, so that equal arithmetic has one number, also in all recordings that share `known`."""
        leaves: dict[Source, Hashable] = {source: at for at, source in enumerate(self.readings)}
        leaves |= self.fields
        numbers: dict[Source, int] = {}
        for source in filter(self.varying.__contains__, self.recording.heap.sources):
            operands = (numbers.get(it, repr(it.value)) if type(it) is Source else repr(it) for it in source.operands)
            numbers[source] = known.setdefault(leaves[source] if source in leaves else tuple(operands), len(known))
        return numbers

    def refuse_hopeless_checks(self, arguments: Collection[Slot]) -> None:
        """A check that would fail on most calls is of no use to anyone."""
        recording, tape = self.recording, self.recording.tape
        changing = {slot for slot, tensor in recording.inputs.items() if slot in arguments or tensor.requires_grad}
        changing |= {tape.root(slot) for it in tape.operations for slot in it.writes} & recording.inputs.keys()
        checks = [(reading, reading.value) for reading in self.unfollowed_readings()]
        checks += [
            (self.readings[it], own.value) for own in self.checked for it in _ancestors(own) & self.readings.keys()
        ]
        data, random = self._tainted(changing - recording.constants.keys()), self._tainted(recording.draws)
        for reading, value in checks:
            if reading.slot in data and type(value) is float:
                problem = "Python needs the exact value of a number that is computed from a tensor"
                raise refusal(problem, "compute with the tensor, or return it", reading.site)
            if reading.slot in random - data:
                raise refusal("Python branches on a random number", "use torch.where", reading.site)

    def unfollowed_readings(self) -> list[Reading]:
        """Truths, and what PyTorch has read for itself."""
        return [reading for reading in self.recording.readings if not self.recording.heap.find(reading.value)]

    def _tainted(self, roots: Iterable[Slot]) -> set[Slot]:
        tape, tainted = self.recording.tape, set(roots)
        for operation in tape.operations:
            if not tainted.isdisjoint(map(tape.root, operation.operands())):
                tainted.update(map(tape.root, slots_in((operation.results, operation.writes))))
        return tainted


def _ancestors(source: Source) -> set[Source]:
    """It, and the numbers that it is computed from."""
    found, work = set(), [source]
    while work:
        if (each := work.pop()) not in found:
            found.add(each)
            work += [it for it in each.operands if type(it) is Source and each.opcode is Opcode.CALL]
    return found


class Traced:
    """The numbers of one trace. Each is traced when it is first needed, as a reading has to wait for its tensor."""

    def __init__(
        self, arithmetic: Arithmetic, tracer: Tracer, fields: Iterable[Value], lookup: Callable[[Slot], Value]
    ) -> None:
        self.arithmetic, self.tracer, self.lookup = arithmetic, tracer, lookup
        self._values: dict[Source, Any] = dict(zip(arithmetic.fields, fields, strict=True))

    def number(self, source: Source, dtype: torch.dtype | None) -> Any:
        """With a dtype, as a tensor."""
        value = self._value(source)
        number = self.tracer.apply("aten._local_scalar_dense", value) if _is_tensor(value) else value
        return self.tracer.apply("aten.scalar_tensor", number, dtype=dtype) if dtype else number

    def check(self) -> None:
        arithmetic = self.arithmetic
        for reading in arithmetic.unfollowed_readings():
            self.tracer.locate(*reading.site)
            self._require_equal(self._read(reading), reading.value)
        for source in arithmetic.recording.heap.sources:
            if site := arithmetic.recording.sites.get(source):
                self.tracer.locate(*site)
            if source in arithmetic.checked:
                self._require_equal(self._value(source), source.value)
            elif source.twin and not arithmetic.varying.isdisjoint((source, source.twin)):
                self._require_equal(self._value(source), self._value(source.twin))

    def _value(self, source: Any) -> Any:
        if type(source) is not Source or source not in self.arithmetic.varying:
            return source.value if type(source) is Source else source
        if source not in self._values:
            if reading := self.arithmetic.readings.get(source):
                self._values[source] = self._read(reading)
            else:
                operands = list(map(self._value, source.operands[1:]))
                self._values[source] = self._apply(source.operands[0], operands, type(source.value))
        return self._values[source]

    def _read(self, reading: Reading) -> Any:
        flat = self.tracer.apply("aten.reshape", self.lookup(reading.slot), [-1])
        return self.tracer.apply("aten.select.int", flat, 0, reading.element)

    def _apply(self, function: Any, operands: list[Any], kind: type) -> Any:
        apply, (on_symbols, on_tensors) = self.tracer.apply, _OPERATORS[function]
        if not any(map(_is_tensor, operands)) and (on_symbols or function is bool):
            return apply(on_symbols, *operands) if on_symbols else apply("operator.ne", *operands, 0)
        # Integers beyond 2**53 are the only ones that this gets wrong.
        tensors = [
            apply("aten._to_copy" if _is_tensor(operand) else "aten.scalar_tensor", operand, dtype=torch.float64)
            for operand in operands
        ]
        return apply("aten._to_copy", apply(on_tensors, *tensors), dtype=_DTYPES[kind])

    def _require_equal(self, value: Any, expected: Any) -> None:
        self._require(self._apply(operator.eq, [value, expected], bool), "the step takes another branch")

    def _require(self, condition: Any, message: str) -> None:
        self.tracer.apply(
            "aten._assert_async.msg" if _is_tensor(condition) else "aten._assert_scalar", condition, message
        )


def _is_tensor(value: object) -> bool:
    return isinstance(value, Value) and value.layout() is not None
