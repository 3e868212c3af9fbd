"""`Step.export`: records a step afresh, names its state, and hands its tape to the library's exporter."""

import contextvars
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._deferring import hooks, threads
from .._deferring.compilers import without_dynamo
from .._native import Error, Tracer, Value
from .._rewriting import Rule
from .._sites import Site
from .._tape import Operation, Slot, Tape
from .checkpoints import replace_checkpoint
from .counts import COUNT
from .dimensions import Dim, FixedSizes, is_single
from .dry_run import refuse_fallback
from .examples import Examples
from .forms import Form, General
from .loan import Loan
from .numbers import Traced
from .recording import Roots, Subject
from .regions import replace_control_flow
from .state import State, input_paths
from .whiles import WhileLowering

if TYPE_CHECKING:
    from .formulas import Sizing

_MAX_SPELLED_OUT = 256  # elements of a constant, each of which is a store in the code


class _Input(NamedTuple):
    slot: Slot
    name: str
    tensor: Tensor
    dims: Mapping[int, Dim]


class _Lowering(WhileLowering):
    """Traces each number that varies just ahead of its first use."""

    def __init__(self, tape: Tape, tracer: Tracer, inputs: dict[Slot, Value], sizing: "Sizing | None") -> None:
        super().__init__(tape, tracer, inputs, {}, _refuse_operation)
        self.sizing, self.waiting = sizing, dict[Slot, Callable[[], Value]]()
        if sizing:
            self.waiting = {slot: partial(sizing.literal, slot) for slot in sizing.literals}

    def _apply(self, operation: Operation) -> None:
        if operation.name == COUNT and self.sizing:
            count, bound, least = map(self.lookup, operation.args[:3])
            self.sizing.produce(count, bound, least, operation.args[3])
        else:
            super()._apply(operation)

    def lookup(self, slot: Slot) -> Any:
        if slot in self.waiting:
            self.values[slot] = self.waiting.pop(slot)()
        return super().lookup(slot)


def _refuse_operation(operation: Operation, operands: list[Slot], site: Site, reason: str) -> None:
    refuse_fallback(operation.name, site, reason)


def _spell_out(tracer: Tracer, constant: Tensor) -> Any:
    elements = [tracer.apply("aten.scalar_tensor", it, dtype=constant.dtype) for it in constant.flatten().tolist()]
    return tracer.apply("aten.view", tracer.apply("aten.stack", elements), list(constant.shape))


class _Export:
    """All that the library needs, which no longer depends on what the user's objects hold."""

    def __init__(self, subject: Subject, examples: Examples, random_state: Tensor) -> None:
        form, self.script, self.formulas, ranges = _generalize(subject, examples)
        self.dims = examples.dims | ranges
        self.recording = recording = form.recording
        self.arithmetic = form.arithmetic
        self.state, self.inputs, arguments = State(subject), list[_Input](), list[Slot]()
        self.constants: dict[Slot, Tensor] = {}  # those that the code holds, and not the state
        for slot, path in input_paths(subject, recording, examples):
            if slot in self.arithmetic.literals:
                continue
            tensor, place = recording.inputs[slot], examples.place(path)
            if slot in recording.constants and 0 < tensor.numel() <= _MAX_SPELLED_OUT:
                self.constants[slot] = tensor
                continue
            name, dims = place or (self.state.name_of(tensor, path), {})
            self.inputs.append(_Input(slot, name, tensor, dims))
            arguments += [slot] if place else []
        self.arguments: list[tuple[str, object]] = [(it.name, it.tensor) for it in self.inputs]
        self.arguments += [(name, source.value) for source, name in self.arithmetic.fields.items()]
        self.arguments += [(self.state.name_of(it, "the numbers of a loop"), it) for it in self.script.tables.values()]
        if recording.draws:
            self.state.tensors["random/state"] = random_state
            self.arguments.append(("random/state", random_state))
        self.arithmetic.refuse_hopeless_checks(arguments)

    def dimensions(self) -> list[tuple[str, int, str, int, int, int]]:
        places = ((it.name, index, self.dims[dim.name]) for it in self.inputs for index, dim in it.dims.items())
        return [(name, index, dim.name, dim.min, dim.max or 0, dim.multiple_of) for name, index, dim in places]

    def lower(self, tracer: Tracer, arguments: tuple[Value, ...]) -> list[Value]:
        recording, script, given = self.recording, self.script, iter(arguments)
        values, sizes = dict[Slot, Value](), dict[str, Value]()
        for (slot, _, _, dims), value in zip(self.inputs, given, strict=False):
            values[slot] = tracer.apply("aten.clone", value) if slot in recording.constants else value
            sizes |= {dim.name: tracer.apply("aten.sym_size.int", value, index) for index, dim in dims.items()}
        values |= {slot: _spell_out(tracer, tensor) for slot, tensor in self.constants.items()}
        fields = [next(given) for _ in self.arithmetic.fields]
        inputs = {script.slots[slot]: value for slot, value in values.items() if slot in script.slots}
        inputs |= {slot: next(given) for slot in script.tables}
        if recording.draws:
            tracer.use_random_state(next(given))
        sizing = self.formulas.sizing(tracer, sizes, script.formulas) if self.formulas else None
        lowering = _Lowering(script.tape, tracer, inputs, sizing)
        numbers = Traced(self.arithmetic, tracer, fields, lambda slot: lowering.lookup(script.slots[slot]))
        for slot, source in script.numbers.items():
            dtype = script.tape.layouts[slot].dtype if slot in script.tape.layouts else None
            lowering.waiting[slot] = partial(numbers.number, source, dtype)
        results = lowering.run()
        numbers.check()
        if sizing:
            sizing.finish(lowering.lookup)
        return results


def _generalize(subject: Subject, examples: Examples) -> General:
    """Each dynamic size is tried as a symbol. One that the step's Python counts with is the length of a loop."""
    recording = subject.record(lambda: examples.copies(examples.sizes))
    symbolic, lengths = [name for name, dim in examples.dims.items() if not is_single(dim)], list[str]()
    while True:
        try:
            if not lengths:
                return Form(subject, examples, recording, examples.sizes, symbolic).general()
            from .lengths import for_any_length  # slow to import

            return for_any_length(subject, examples, lengths, symbolic)
        except FixedSizes as fixed:
            symbolic, lengths = [it for it in symbolic if it not in fixed.names], lengths + fixed.names


def prepare(
    function: Callable[..., Any],
    rules: list[Rule],
    roots: Roots,
    args: tuple[Any, ...],
    dynamic: Mapping[str, Mapping[int, Dim]],
) -> _Export:
    if threads.current_run():
        raise Error("a step cannot be exported from within a compiled step")
    examples = Examples(function, args, dynamic)
    hooks.install()
    with torch.random.fork_rng(devices=()), without_dynamo, Loan() as loan:
        random_state = torch.empty(2, dtype=torch.int64, device="cpu").random_()
        replace_checkpoint(loan)
        replace_control_flow(loan)
        return contextvars.copy_context().run(_Export, Subject(function, roots, loan, rules), examples, random_state)


def export(
    function: Callable[..., Any],
    rules: list[Rule],
    roots: Roots,
    path: str | os.PathLike[str],
    args: tuple[Any, ...],
    dynamic: Mapping[str, Mapping[int, Dim]],
    results: Sequence[str],
    options: tuple[str | None, str | None, str | None, bool, int, int],
) -> None:
    if isinstance(results, str):
        raise TypeError(f"results takes a list of names, such as [{results!r}]")
    it = prepare(function, rules, roots, args, dynamic)
    names = [*results, *(name for name, _ in it.recording.results[len(results) :])]
    _native.export(
        os.fsencode(path), it.lower, it.arguments, [*it.state.tensors.items()], it.dimensions(), names, *options
    )
