"""Watches one call of a step, and gives the proof that its Python can be skipped, or else the first obstacle."""

from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _native, _torch
from .._compiling.fragments import Fragment, extract
from .._deferring.draws import Draw
from .._deferring.run import Run
from .._dispatcher import past_trap
from .._following import graphs, modes
from .._sites import Site, current_site, is_library_file
from .._tape import Layout, Slot
from .._tensors import is_leaf, window_of
from .calls import Calls
from .checks import Checks
from .heap import Heap, Store
from .objects import Objects
from .results import Results
from .sources import Obstacle, Opcode, Source, Work
from .storages import Storages
from .tensors import GRAD, IS_LEAF, REQUIRES_GRAD, Tensors, version_of
from .tracing import OTHER_TRACERS
from .watch import Watch

# Under any other value of these, somebody expects to see the step's operators.
_UNOBSERVED: dict[str, tuple[Callable[[], object], object]] = {
    "a dispatch mode": (_torch.len_torch_dispatch_stack, 0),
    "a torch function mode": (_torch.len_torch_function_stack, 0),
    "anomaly detection": (torch.is_anomaly_enabled, False),
    "a transform of torch.func": (_torch.are_functorch_transforms_active, False),
    "hooks on saved tensors": modes.UNUSUAL["hooks on saved tensors"],
    "torch.jit.trace": (_torch.get_tracing_state, None),
    "PyTorch's profiler": (_torch.profiler_enabled, False),
}
_MODES: dict[str, Callable[[], object]] = {
    "grad mode": torch.is_grad_enabled,
    "inference mode": torch.is_inference_mode_enabled,
    "the default dtype": torch.get_default_dtype,
    "autocast": _torch.is_any_autocast_enabled,
}


@dataclass
class Proof:
    """All that a call does, for as long as the guards hold. It keeps the watched call's old objects alive."""

    arguments: tuple[Source, Source]  # the tuple of them, and the dict of keywords or None
    guards: list[Source]  # all that it read, each after its operands
    draws: list[tuple[Source, Draw]]  # in their order
    work: list[Source]  # what makes its result and has its effects. The late ones come after the fragment.
    fragment: Fragment  # all its operators
    tensors: dict[Slot, Source]  # for each input of the fragment
    examples: list[Tensor]  # the same in the watched call
    numbers: dict[Slot, Source]  # for those of the fragment's literals that are not constants
    gradients: dict[Source, tuple[Source, Source]]  # memory that only a leaf's `.grad` shows: the leaf, and its last
    outputs: dict[Source, Layout]  # the tensors that are made for the fragment to fill
    unused: list[Source]  # memory for outputs that nothing looks at
    result: object  # a source, or a constant


class Prover:
    """Make it before the run starts, have the run make `call`, and then `finish` before the run is closed."""

    def __init__(self, run: Run, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.run, self.heap = run, Heap()
        self.tensors = Tensors(self.heap, run)
        self.calls = Calls(Objects(self.heap, self.tensors))
        self._watch = Watch(self.calls, _site_of(function))
        self._call = function, args, kwargs
        self._work = Work()
        self._modes: dict[str, object] = {}
        self._arguments = (Source(None, (), args, "args"), Source(None, (), kwargs or None, "kwargs"))
        self._watch.attempt(self._begin)

    def call(self) -> Any:
        try:
            return self._watch.call(*self._call)
        finally:
            self.tensors.numbers.close()

    def has_failed(self) -> bool:
        """The rest of such a call is not watched."""
        if self.run.mode.cuts:
            self._watch.attempt(self._check_cuts)
        return self._watch.obstacle is not None

    def finish(self, result: object) -> Proof | Obstacle:
        proofs: list[Proof] = []
        with past_trap():
            self._watch.attempt(lambda: proofs.append(self._conclude(result)))
        return self._watch.obstacle or proofs[0]

    def _begin(self) -> None:
        heap = self.heap
        for name, (getter, usual) in _UNOBSERVED.items():
            if heap.ask(name, getter).value != usual:
                raise Obstacle(f"runs under {name}")
        heap.hold_namespace(vars(forward_ad), is_internal=True)
        if heap.item(vars(forward_ad), "_current_level") >= 0:
            raise Obstacle("runs under forward-mode differentiation")
        for tracer in OTHER_TRACERS:
            heap.ask("a debugger", *tracer)
        self._modes = {name: heap.ask(name, getter).value for name, getter in _MODES.items()}
        if self._modes["autocast"]:
            heap.ask("autocast", torch.is_autocast_enabled, "cpu")
            heap.ask("the dtype of autocast", torch.get_autocast_dtype, "cpu")
        function, _, kwargs = self._call
        if type(function) is MethodType:
            heap.hold(function.__self__, "self")
        is_function = type(function) in (FunctionType, MethodType)
        heap.hold(function, "the step" if is_function else "self", is_internal=is_function)
        heap.names |= {(self._arguments[0], index): name for index, name in enumerate(_parameters_of(function))}
        heap.names |= {(self._arguments[1], name): name for name in kwargs}
        for source in self._arguments:
            heap.add(source)
        heap.read_all(kwargs)

    def _conclude(self, result: object) -> Proof:
        heap, queue = self.heap, self.run.mode.queue
        self._check_run()
        self._check_old_tensors()
        storages = Storages(self._work, self.tensors, queue)
        results = Results(self.calls.objects, storages)
        checks = Checks(queue.tape)
        self._account_for_reads(checks, storages)
        self._count_writes()
        gradients = self._repeat_stores(results)
        built = results.build(result, "its result")

        if len(queue.flushes) == 1:
            storages.match(queue.flushes[0].fragment)
        tape = checks.finish()
        views = set(tape.definitions.values())
        fragment = extract(tape, [at for at in range(len(tape.operations)) if at not in views], storages.outputs)
        origins = fragment.origins
        tensors = {slot: storages.source_of(origins[slot]) for slot in fragment.tape.inputs}
        roots = [origins[slot] for slot in fragment.tape.inputs]
        examples = [queue.values[root] if root in queue.values else tape.layouts[root].allocate() for root in roots]
        literals = self.tensors.numbers.literals
        numbers = {slot: literals[origins[slot]] for slot in fragment.tape.literals if origins[slot] in literals}
        guards = [source for source in heap.sources if not source.is_late]
        private = {memory: owner for memory, owner in gradients.items() if storages.is_private(memory, owner[1])}
        return Proof(
            arguments=self._arguments,
            guards=guards,
            draws=storages.draws,
            work=self._work.sources,
            fragment=fragment,
            tensors=tensors,
            examples=examples,
            numbers=numbers,
            gradients=private,
            outputs=storages.layouts,
            unused=storages.unused,
            result=built,
        )

    def _check_cuts(self) -> None:
        if self.run.mode.cuts:
            place, _, reason = self.run.mode.cuts[0].partition(": ")
            file, _, line = place.rpartition(":")
            raise Obstacle(f"is not one piece of compiled code: {reason}", Site(file, int(line)))

    def _check_run(self) -> None:
        self._check_cuts()
        changed = [name for name, getter in _MODES.items() if getter() != self._modes[name]]
        changed += self.calls.changed_settings()
        if changed:
            raise Obstacle(f"changes {changed[0]} and does not change it back")

    def _check_old_tensors(self) -> None:
        for source, window, _ in self.tensors.old.values():
            tensor, was_leaf = source.value, self.heap.first_read(Opcode.FIELD, source, IS_LEAF)
            if window_of(tensor) != window or is_leaf(tensor) != (was_leaf is None or was_leaf.value):
                raise Obstacle(f"changes the layout, the memory or the history of {source.path}")
            required = self.heap.first_read(Opcode.FIELD, source, REQUIRES_GRAD)
            is_stored = (Opcode.FIELD, source, REQUIRES_GRAD) in self.heap.stores
            if required and required.value != tensor.requires_grad and not is_stored:
                raise Obstacle(f"detaches {source.path}")
        for leaf in self.tensors.leaves.values():
            if leaf.requires_grad:
                graphs.inspect_accumulator(leaf)
            if leaf in graphs.hooked:
                raise Obstacle(f"has a hook on the gradient accumulator of {self.heap.path_of(leaf)}")

    def _account_for_reads(self, checks: Checks, storages: Storages) -> None:
        for read in self.run.mode.reads:
            reading = self.tensors.numbers.readings.get(id(read.value))
            site = reading.site if reading else checks.site_of(read)
            if len(read.slots) != 1 or type(read.value) not in (bool, int, float):
                raise Obstacle(f"reads tensors with {read.function.__name__}()", site)
            if reading is None or reading.source.is_fixed:
                if type(read.value) is not bool and checks.depends_on(read, storages.changing_inputs()):
                    raise Obstacle("needs the value of a number that it has computed from its data", site)
                checks.require_value(read)
            if reading:
                for test in reading.tests:
                    checks.require_test(read, test)
                root = checks.keep(read)
                self._work.define(reading.source, Tensor.item, storages.output(root, checks.tape.layouts[root]))
        self._work.sources += [
            source for source in self.heap.sources if source.is_late and source not in self._work.sources
        ]

    def _count_writes(self) -> None:
        """Autograd must learn that tensors which it may have saved have changed."""
        written = [old.source for old in self.tensors.old.values() if version_of(old.source.value) != old.version]
        for source in written:
            source.is_lasting = not source.is_from_arguments and GRAD not in source.operands
        if written:
            self._work.call(_torch.increment_version, self._work.call(_native.pack, *written), is_late=True)

    def _repeat_stores(self, results: Results) -> dict[Source, tuple[Source, Source]]:
        """Gives the gradients that the call leaves."""
        stores = [(store, results.build(store.value(), store.path)) for store in self.heap.stores.values()]
        gradients = {}
        for store, value in stores:
            before = self.heap.first_read(store.opcode, store.owner, store.key)
            if before and (value is (before.twin or before) or (before.is_fixed and value is before.value)):
                continue
            self._check_repeatable(store, before)
            if store.key is GRAD and type(value) is Source:
                before = before or self._last_gradient(store.owner)
                gradients[value] = store.owner, before
            results.store(store, value, before)
        return gradients

    def _check_repeatable(self, store: Store, before: Source | None) -> None:
        """An entry whose own effect fails its guards would never run."""
        is_settled = not before or not before.is_fixed or _native.is_same(before.value, store.value())
        if not (is_settled or store.key in (GRAD, REQUIRES_GRAD) or store.owner.is_from_arguments):
            raise Obstacle(f"depends on {store.path}, and changes it", store.site)

    def _last_gradient(self, leaf: Source) -> Source:
        """For a call that has replaced it unseen. It is no guard."""
        self._work.sources.insert(0, Source(Opcode.FIELD, (leaf, GRAD), None, f"{leaf.path}.grad"))
        return self._work.sources[0]


def _parameters_of(function: Any) -> tuple[str, ...]:
    code = getattr(function, "__code__", None)
    return code.co_varnames[type(function) is MethodType : code.co_argcount] if code else ()


def _site_of(function: Any) -> Site:
    """Where the user has written it, or else called it."""
    code = getattr(function.forward if isinstance(function, torch.nn.Module) else function, "__code__", None)
    return (
        Site(code.co_filename, code.co_firstlineno)
        if code and not is_library_file(code.co_filename)
        else current_site()
    )
