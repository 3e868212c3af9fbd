"""Records a step for export, and makes sure that each of its calls would do just the same.

The step runs dry twice. The second call starts from what the first has left, such as gradients and a new optimizer's
state, and must leave all as it found it: then every later call is like the second. The first must be like it too,
except that it may make tensors out of nothing, whose values then become the initial state.
"""

import contextlib
import copy
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import _native, _torch
from .._compiling.fragments import Fragment, extract
from .._dispatcher import Bare
from .._following.modes import Modes, unusual_mode
from .._recording.operators import operator_of
from .._rewriting import Rule, rewritten
from .._sites import NOWHERE, Site, refusal
from .._skipping.sources import Source, is_atom, is_number
from .._skipping.tensors import GRAD, REQUIRES_GRAD
from .._tape import Operation, Slot, Tape
from .._tensors import has_aliases, storage_of
from .decisions import Decisions, DecisionWatch
from .dry_run import DryQueue, DryRun, Reading
from .examples import identifier
from .loan import LendingHeap, Loan
from .watching import Halt, HaltingWatch

Roots = dict[str, object]

_WARM_UP = "if it is only a first step that does so, run one before the export"


@dataclass
class Call:
    """What a dry run has put on its tape."""

    tape: Tape
    inputs: dict[Slot, Tensor]
    made: dict[int, Tensor]  # by slot
    constants: dict[Slot, Site]  # the inputs that the call fills from Python's numbers
    draws: set[Slot]
    readings: list[Reading]
    results: list[tuple[str, object]]  # with their default names


@dataclass
class Recording(Call):
    """A call with its proof."""

    heap: LendingHeap
    literals: dict[Slot, Source]  # the literals and constants that come from a number with a source
    sites: dict[Source, Site]  # of arithmetic


def tensors_among(args: object) -> list[Tensor]:
    return [leaf for leaf in _torch.pytree.tree_leaves(args) if isinstance(leaf, Tensor)]


def run_dry(run: DryRun, function: Callable[..., Any], args: tuple[Any, ...], site: Site) -> Call:
    queue = run.dry_mode.queue
    try:
        results = run.run_step(lambda: list(_named_results(function(*args), site)), (), {})
        with Bare():
            queue.tape.outputs = list(queue.encode([value for _, value in results]))
            inputs = {slot: queue.originals[slot] for slot in queue.tape.inputs}
            constants = {slot: queue.constant_sites[storage_of(inputs[slot])] for slot in queue.supplies}
        made = {slot: queue.values[slot] for slot in queue.made.values()}
        return Call(queue.tape, inputs, made, constants, queue.draws, run.dry_mode.readings, results)
    finally:
        run.close()


def _named_results(result: object, site: Site) -> Iterator[tuple[str, object]]:
    """Each has its key or field for a name, or else its position. A conjugate view gives way to a copy."""
    for index, (keys, leaf) in enumerate(_torch.pytree.tree_flatten_with_path(result)[0]):
        if isinstance(leaf, Tensor) and leaf.is_neg():
            raise refusal("the result holds the imag of a conjugate view", "negate the imag of its source", site)
        if isinstance(leaf, Tensor | torch.SymInt | torch.SymFloat) or type(leaf) in (bool, int, float):
            is_named = not all(isinstance(key, _torch.pytree.SequenceKey) for key in keys)
            value = leaf.resolve_conj() if isinstance(leaf, Tensor) and leaf.is_conj() else leaf
            yield identifier(_torch.pytree.keystr(keys)) if is_named else f"output{index}", value
        elif leaf is not None:
            problem = f"the result holds a {type(leaf).__name__}, which cannot be exported"
            raise refusal(problem, "return tensors and numbers", site)


def work_of(tape: Tape, omitted: Collection[int] = ()) -> Fragment:
    """A form in which tapes that do the same are equal. Its last operation takes the results."""
    whole = copy.copy(tape)
    whole.operations = [*tape.operations, Operation("return", tuple(tape.outputs), (), None)]
    whole.sites = [*tape.sites, tape.sites[-1] if tape.sites else NOWHERE]
    return extract(whole, set(range(len(whole.operations))).difference(tape.definitions.values(), omitted), ())


def first_difference(ours: list[Any], theirs: list[Any]) -> int | None:
    """For lists whose last items differ from all the others."""
    return next((at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), None)


@contextlib.contextmanager
def _without_tracer() -> Iterator[None]:
    """Python 3.11 has room for one."""
    tracer = sys.gettrace()
    try:
        yield
    finally:
        if sys.gettrace() is not tracer:
            sys.settrace(tracer)


class Subject:
    """A step that is being exported."""

    def __init__(self, function: Callable[..., Any], roots: Roots, loan: Loan, rules: list[Rule]) -> None:
        self.function, self.roots, self.loan, self.rules = function, roots, loan, rules
        code = getattr(function, "__code__", None)
        self.site = Site(code.co_filename, code.co_firstlineno) if code else NOWHERE
        if not _native.KNOWS_FRAMES:
            raise refusal("stepjit cannot watch a call in this version of Python", "export with another", self.site)
        if mode := unusual_mode():
            raise refusal(f"a step cannot be exported under {mode}", "leave that first")

    def record(self, make_args: Callable[[], tuple[Any, ...]]) -> Recording:
        first = self.watch(make_args())
        starts = _start_state(first)
        second = self.watch(make_args())
        _check_stores(second)
        _check_same_work(first, second, starts)
        return second

    def record_again(self, args: tuple[Any, ...], decisions: Decisions) -> Recording:
        """One more call, which may have other sizes."""
        recording = self.watch(args, decisions)
        _check_stores(recording)
        return recording

    def watch(self, args: tuple[Any, ...], decisions: Decisions | None = None) -> Recording:
        run, modes = DryRun(DryQueue(), tensors_among(args)), Modes.current()
        watch = (
            DecisionWatch(run, self.loan, self.site, decisions)
            if decisions
            else HaltingWatch(run, self.loan, self.site)
        )
        watch.calls.tensors.callbacks.update(id(getattr(rule.rewrite[1], "__code__", None)) for rule in self.rules)
        try:
            watch.attempt(self._hold_roots, watch.lender, args)
            with _without_tracer(), modes.entered(), contextlib.closing(watch.numbers):
                call = run_dry(run, rewritten(watch.call, self.rules), (self.function, args, {}), self.site)
                has_changed_modes = Modes.current() != modes or watch.calls.changed_settings()
        except Halt as halt:
            problem = f"the step {halt.obstacle}, which an exported step cannot do"
            raise refusal(problem, f"move that out of the step, or, {_WARM_UP}", halt.obstacle.site) from None
        if watch.thrown_at:
            raise refusal("the step catches an exception from PyTorch", "test for the case instead", watch.thrown_at)
        if has_changed_modes:
            raise refusal("the step changes one of PyTorch's modes for good", "change it back", self.site)
        literals = dict(watch.numbers.literals)
        for slot, (_, value) in zip(call.tape.outputs, call.results, strict=True):
            if is_number(value) and (source := watch.heap.find(value)):
                literals[slot] = source
        for slot in call.constants:
            if source := watch.numbers.scalars.get(storage_of(call.inputs[slot])):
                literals[slot] = source
        return Recording(**vars(call), heap=watch.lender, literals=literals, sites=watch.numbers.sites)

    def _hold_roots(self, heap: LendingHeap, args: tuple[Any, ...]) -> None:
        """What is held first gives its path to all that is found in it."""
        heap.add(Source(None, (), args, "args"))
        for name, root in self.roots.items():
            for path, part in root.named_modules(prefix=name) if isinstance(root, torch.nn.Module) else [(name, root)]:
                heap.hold(part, path)
        if hasattr(self.function, "__func__"):
            heap.hold(self.function.__self__, "self")  # type: ignore[attr-defined]
        heap.hold(self.function, "the step")


def _start_state(call: Call) -> dict[int, int]:
    """Fills the tensors that outlive a call, if it made them out of nothing. Gives their operations, by storage."""
    tape, starts = call.tape, {}
    for position, operation in enumerate(tape.operations):
        tensor = call.made.get(operation.results)
        if tensor is None or not has_aliases(tensor) or operation.results in call.draws:
            continue
        operands = [slot for slot in operation.operands() if slot not in tape.literals]
        takes_layouts = (
            isinstance(operation.eager, _torch.OpOverload) and operator_of(operation.eager).reads_only_layout
        )
        if takes_layouts or call.constants.keys() >= set(operands):
            with Bare():
                values = {
                    slot: tape.layouts[slot].allocate() if takes_layouts else call.inputs[slot] for slot in operands
                }
                tensor.copy_(operation.run((tape.literals | values).__getitem__))
            starts[storage_of(tensor)] = position
    return starts


def _check_stores(recording: Recording) -> None:
    """No Python will be there to keep what a call stores. It may only leave gradients, which no call reads."""
    heap, storages = recording.heap, set(map(storage_of, recording.inputs.values()))
    for store, before in heap.overwritten:
        now = store.value()
        if store.key is GRAD and now is not before and isinstance(before, Tensor) and storage_of(before) in storages:
            problem = f"the step uses the gradient that {store.owner.path} came with, and leaves another"
            raise refusal(problem, "start it with zero_grad()", store.site)
        is_kept = now is before or ((is_atom(now) or is_number(now)) and _native.is_same(now, before))
        is_constant = now is before or not is_number(now) or not heap.find(now)
        is_of_argument = store.key is REQUIRES_GRAD and store.owner.is_from_arguments
        if not ((is_kept and is_constant) or store.key is GRAD or is_of_argument):
            problem = f"the step assigns to {store.path}, which an exported step cannot do"
            raise refusal(problem, "keep it in a tensor and change that in place, or return it", store.site)


def _check_same_work(first: Recording, second: Recording, starts: dict[int, int]) -> None:
    storages = {slot: storage_of(tensor) for slot, tensor in second.inputs.items()}
    made = {storage_of(tensor) for tensor in first.made.values()}
    for store, before in first.heap.overwritten:
        now = store.value()
        if store.key is GRAD and now is not None and now is not before and storage_of(now) in storages.values():
            problem = f"the step uses the gradient that {store.owner.path} came with"
            raise refusal(problem, f"start it with zero_grad(), or, {_WARM_UP}", store.site)
    carried = [starts[storage] for storage in made.intersection(storages.values(), starts)]
    ours, theirs = work_of(first.tape, carried), work_of(second.tape)
    position = first_difference(_steps(first, ours, second), _steps(second, theirs, second))
    if position is not None:
        problem = "the step's first call does other work than its second, which an exported step cannot do"
        raise refusal(problem, "run one step before the export", ours.tape.sites[position])


def _steps(call: Recording, work: Fragment, later: Recording) -> list[object]:
    """Each operation, with the numbers and the tensors from outside that it takes."""
    outside: dict[Slot, object] = {slot: repr(value) for slot, value in work.tape.literals.items()}
    kept = {storage_of(tensor) for slot, tensor in later.inputs.items() if slot not in later.constants}
    for slot in work.tape.inputs:
        origin = work.origins[slot]
        tensor = call.inputs[origin] if origin in call.inputs else call.made[origin]
        source = call.heap.find(tensor)
        if source and source.is_from_arguments:
            outside[slot] = source.path
        elif origin in call.constants and storage_of(tensor) not in kept:
            outside[slot] = repr(tensor.tolist())
        else:
            outside[slot] = storage_of(tensor)
    return [(operation[:5], [outside.get(slot) for slot in operation.operands()]) for operation in work.tape.operations]
