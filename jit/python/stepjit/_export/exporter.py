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
from .counts import COUNT, has_counts
from .dimensions import Dim, Sizes
from .dry_run import refuse_fallback
from .examples import Examples
from .loan import Loan
from .numbers import Arithmetic, Traced
from .recording import Roots, Subject
from .regions import replace_control_flow
from .state import State, input_paths
from .whiles import WhileLowering

if TYPE_CHECKING:
    from .formulas import Formulas, Sizing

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
            self.waiting = {slot: partial(sizing.literal, slot) for slot in sizing.formulas.literals}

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
        self.recording = recording = subject.record(lambda: examples.copies(examples.sizes))
        self.arithmetic = Arithmetic(recording, examples, subject.loan.settings)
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
        if recording.draws:
            self.state.tensors["random/state"] = random_state
            self.arguments.append(("random/state", random_state))
        self.formulas: Formulas | None = None
        self.dims = self._make_dynamic(subject, examples) if examples.dims or has_counts(recording.tape) else {}
        self.arithmetic.refuse_hopeless_checks(arguments)

    def _make_dynamic(self, subject: Subject, examples: Examples) -> dict[str, Dim]:
        from .formulas import find_formulas, settle_ranges  # slow to import

        def formulas_at(sizes: Sizes) -> "Formulas":
            return find_formulas(subject, subject.watch(examples.copies(sizes)), examples, sizes)

        self.formulas = formulas = find_formulas(subject, self.recording, examples, examples.sizes)
        unsized = {slot for slot, counterpart in formulas.slots.items() if counterpart not in formulas.literals}
        self.arithmetic.keep_apart_from_sizes(self.arithmetic.literals.keys() - unsized, formulas.tests)
        return settle_ranges(formulas, examples.dims, examples.sizes, formulas_at)

    def dimensions(self) -> list[tuple[str, int, str, int, int, int]]:
        places = ((it.name, index, self.dims[dim.name]) for it in self.inputs for index, dim in it.dims.items())
        return [(name, index, dim.name, dim.min, dim.max or 0, dim.multiple_of) for name, index, dim in places]

    def lower(self, tracer: Tracer, arguments: tuple[Value, ...]) -> list[Value]:
        recording, formulas, given = self.recording, self.formulas, iter(arguments)

        def own(slot: Slot) -> Slot:
            return formulas.slots[slot] if formulas else slot

        inputs, sizes = dict[Slot, Value](), dict[str, Value]()
        for (slot, _, _, dims), value in zip(self.inputs, given, strict=False):
            inputs[own(slot)] = tracer.apply("aten.clone", value) if slot in recording.constants else value
            sizes |= {dim.name: tracer.apply("aten.sym_size.int", value, index) for index, dim in dims.items()}
        inputs |= {own(slot): _spell_out(tracer, tensor) for slot, tensor in self.constants.items()}
        fields = [next(given) for _ in self.arithmetic.fields]
        if recording.draws:
            tracer.use_random_state(next(given))
        sizing = formulas.sizing(tracer, sizes) if formulas else None
        lowering = _Lowering(formulas.tape if formulas else recording.tape, tracer, inputs, sizing)
        numbers = Traced(self.arithmetic, tracer, fields, lambda slot: lowering.lookup(own(slot)))
        for slot, source in self.arithmetic.literals.items():
            dtype = recording.inputs[slot].dtype if slot in recording.inputs else None
            lowering.waiting[own(slot)] = partial(numbers.number, source, dtype)
        results = lowering.run()
        numbers.check()
        if sizing:
            sizing.finish()
        return results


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
