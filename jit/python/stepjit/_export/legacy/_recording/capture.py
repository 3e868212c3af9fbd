"""One recording of a step, from running its Python to the entry that repeats it.

The run is real, and is then taken back: compiled code makes the call, so its result does not depend on whether
it had to be recorded. Only a run whose effects on Python's state cannot be repeated is kept as the call.
"""

import contextlib
import os
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .... import _native
from ...._native import MISSING
from ...._sites import NOWHERE, Site, refusal, site_of_name
from .._compiling.programs import Binding, Program, Programs
from .._scalars import Scalars
from .._script import Opcode, Operand, Script
from .._state.history import History
from .._state.snapshots import Change, Fingerprint, Obstacle
from .._state.walk import State
from .._tape import Slot, Tape
from . import data_parallel
from .interception import Interception
from .optimizers import Optimizers
from .randomness import reseeding
from .recorder import Recorder
from .results import Results, without_stand_ins

_MODES: dict[str, Callable[[], object]] = {
    "a dispatch mode": torch._C._len_torch_dispatch_stack,
    "a torch function mode": torch._C._len_torch_function_stack,
    "grad mode": torch.is_grad_enabled,
    "inference mode": torch.is_inference_mode_enabled,
    "the default dtype": torch.get_default_dtype,
    "anomaly detection": torch.is_anomaly_enabled,
    "autocast": torch._C._is_any_autocast_enabled,
}


@dataclass
class Memory:
    """What a step keeps from one recording to the next."""

    programs: Programs
    history: History
    grad_buffers: dict[int, Tensor] = field(default_factory=dict)


class Entry(_native.Entry):
    """A recording, ready to be called."""

    subjects: list[str]  # of its guards, in their order
    program: Program
    operations: int


class Capture:
    state_type, recorder_type = State, Recorder

    def __init__(self, memory: Memory, has_stand_ins: bool) -> None:
        self.memory = memory
        self.script, self.tape, self.watcher = Script(), Tape(), _native.Watcher()
        self.scalars = Scalars(self.script, self.tape, self._vet)
        self.state = self.state_type(self.script, self.scalars if has_stand_ins else None, memory.history)
        self.recorder = self.recorder_type(self.tape, self.state, self.scalars, self.watcher)
        self.randomness = self.recorder.randomness
        self.optimizers = Optimizers(self.recorder)
        self.state.on_optimizer = self.optimizers.adopt
        self.result: Any = None

    def run(self, function: Callable[..., Any], roots: dict[str, object], args: Any, kwargs: Any) -> None:
        """Afterwards, one of `undo` and `keep` must be called, whether or not this raises."""
        modes = self._guard_modes()
        self.state.fingerprints += _global_generators()
        with self.optimizers.intercepted(), self.randomness.intercepted(), _fresh_autocast_cache(), _no_dynamo():
            for path, root in roots.items():
                self.state.visit(root, path)
            args, kwargs = self.state.arguments(args, kwargs)
            self.state.visit(function, "the step")
            with (
                data_parallel.standing_in(self._on_replica),
                self.recorder,
                Interception(self.recorder),
                self.state.backward_forbidden,
                self._watching(),
            ):
                self.result = function(*args, **kwargs)
        if self.recorder.error:
            raise self.recorder.error
        self.recorder.collectives.finish()
        self.randomness.check()
        for subject, value in modes.items():
            if _MODES[subject]() != value:
                self.state.obstacles.append(Obstacle(f"the step changes {subject} and does not change it back"))

    def _guard_modes(self) -> dict[str, object]:
        modes = {subject: self.script.check_call(subject, getter) for subject, getter in _MODES.items()}
        if modes["autocast"]:
            self.script.check_call("autocast", torch.is_autocast_enabled, "cpu")
            self.script.check_call("autocast's dtype", torch.get_autocast_dtype, "cpu")
        level = map(self.script.hold, (vars(forward_ad), "_current_level"))
        self.script.check("forward-mode differentiation", Opcode.ITEM, *level, expected=self.script.hold(-1))
        # Asking makes PyTorch pass its setting on to OpenMP, which keeps one for each thread.
        self.script.call("the number of threads", torch.get_num_threads)
        return modes

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        self.watcher.start(self._on_code, self._on_builtin)
        try:
            yield
        finally:
            if not self.watcher.stop():
                self.state.obstacles.append(Obstacle("the step starts or stops a profiler"))

    def _on_code(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code.co_name in ("manual_seed", "seed") and frame.f_globals is vars(torch.random):
            raise reseeding()
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return self.state.enter(code, frame.f_globals)

    def _on_replica(self, model: object, readers: list[CodeType]) -> None:
        with self.recorder.unobserved():
            self.state.visit(model, "the distributed model")
            for code in readers:
                self.state.follow_names(code)

    def _on_builtin(self, frame: FrameType, function: Any) -> None:
        owner, name = getattr(function, "__self__", None), function.__name__
        if isinstance(owner, torch.Generator) and name in ("manual_seed", "seed", "set_state"):
            raise reseeding()
        if (
            (getattr(owner, "__name__", None) == "time" and name != "sleep")
            or function is os.urandom
            or name in ("now", "utcnow", "today")
        ):
            self.state.obstacles.append(Obstacle(f"the step calls {name}()", name))

    def _vet(self, slot: Slot, is_exact_real: bool) -> None:
        """Refuses a guard on a tensor's data that would fail on most calls."""
        inputs, is_random = self.tape.origins(slot)
        externals = [self.recorder.inputs[slot] for slot in inputs if slot in self.recorder.inputs]
        has_data = any(external.operand >= 0 or external.tensor.requires_grad for external in externals)
        if is_random and not has_data:
            error = refusal("Python branches on a random number", "use torch.where, or draw it outside and pass it in")
        elif is_exact_real and has_data:
            error = refusal(
                "Python needs the exact value of a number that is computed from a tensor",
                "return the tensor or its .item(), and do that outside the compiled function",
            )
        else:
            return
        self.recorder.refuse_later(error)

    def site_of(self, obstacle: Obstacle) -> Site:
        codes = self.state.user_code
        name = obstacle.name.partition("[")[0].rpartition(".")[2]
        return site_of_name(name, codes) or (Site(codes[0].co_filename, codes[0].co_firstlineno) if codes else NOWHERE)

    # After the run

    def changes(self) -> list[Change]:
        return [change for snapshot in self.state.snapshots for change in snapshot.changes()]

    def entry(self, signature: int) -> Entry:
        """Raises an Obstacle if the run cannot be repeated."""
        script, changes = self.script, self.changes()
        self.check_repeatable(changes)
        results = self._results()
        result = results.build(self.result, "the result")
        stores = [results.build(it.value, it.path, copies_objects=False) for it in changes if it.value is not MISSING]
        self._write_tensor_effects(results)
        for change in changes:
            place = (change.snapshot.operand, script.hold(change.key))
            if change.value is MISSING:
                script.then(change.snapshot.remove, *place)
            else:
                script.then(change.snapshot.store, *place, stores.pop(0))

        self.state.externals.check_distinct()
        self.randomness.reserve_state(script)
        program, arguments, lower = self._bind()
        subjects = list(script.subjects)
        self.randomness.supply_state(script)
        script.pass_arguments(arguments)
        entry = Entry(
            constants=tuple(script.constants),
            before=script.before,
            function=program.function,
            lower=lower,
            arguments=arguments,
            outputs=results.registers,
            after=script.after,
            result=result,
            registers=script.registers,
            signature=signature,
            may_diverge=self.tape.may_diverge,
        )
        entry.subjects, entry.program, entry.operations = subjects, program, len(self.tape.operations)
        return entry

    def _results(self) -> Results:
        return Results(self.recorder, self.memory.grad_buffers)

    def _bind(self) -> Binding:
        return self.memory.programs.bind(self.tape, self.script)

    def check_repeatable(self, changes: list[Change]) -> None:
        if self.state.obstacles:
            raise self.state.obstacles[0]
        for fingerprint in self.state.fingerprints:
            if fingerprint.has_changed():
                raise Obstacle(f"the step changes the state of {fingerprint.path}", fingerprint.path)
        deferred = [update for update in self.optimizers.pending if not update.is_native]
        settings = {id(group) for update in deferred for group in update.optimizer.param_groups}
        for change in changes:
            container = change.snapshot.container
            if not change.is_repeatable:
                raise Obstacle(f"the step adds to or removes from {change.snapshot.path}", change.snapshot.path)
            if id(container) in settings:
                raise Obstacle(f"the step changes {change.path}, but that optimizer runs in Python", "param_groups")
            if isinstance(container, Tensor) and not container.is_leaf:
                raise Obstacle(f"the step makes {change.snapshot.path} part of an autograd graph", change.snapshot.path)
        if self.optimizers.is_first_step:
            raise Obstacle("the step starts an optimizer's state anew", "step")

    def _write_tensor_effects(self, results: Results) -> None:
        script, externals = self.script, self.state.externals.by_id
        moved = [external for external in externals.values() if external.old_data is not None]
        data = [results.detached(external.tensor) for external in moved]
        deferred = [update for update in self.optimizers.pending if not update.is_native]
        written_at = len(script.after)
        for external, value in zip(moved, data, strict=True):
            script.then(setattr, external.operand, script.hold("data"), value)
        for update in deferred:
            results.set_grads([(self.state.external(parameter), grad) for parameter, grad in update.grads])
            script.then(update.step)
        results.set_grads(
            [
                (external, external.tensor.grad)
                for external in list(externals.values())
                if external.tensor.is_leaf and (external.sets_grad or external.tensor.grad is not external.grad)
            ]
        )
        for optimizer in dict.fromkeys(self.optimizers.stepped):
            if "step" in vars(optimizer):  # a scheduler's wrapper, which would have noted the call
                script.then(setattr, *map(script.hold, (optimizer, "_opt_called", True)))
        self._count_writes(written_at)

    def _count_writes(self, position: int) -> None:
        """Autograd must learn that tensors which it may have saved have changed."""
        script, recorder = self.script, self.recorder
        written: list[Operand] = [
            external.operand
            for slot, external in recorder.inputs.items()
            if self.tape.root(slot) in recorder.written and not external.tensor.is_inference()
        ]
        if written:
            later, script.after = script.after[position:], script.after[:position]
            script.then(torch._C._increment_version, script.then(_native.pack, *written))
            script.after += later

    def undo(self, has_failed: bool) -> None:
        self.scalars.is_open = False
        self.recorder.undo()
        self.randomness.undo()
        self.state.externals.restore()
        for snapshot in reversed(self.state.snapshots):
            snapshot.restore()
        if has_failed:
            self.optimizers.forget_new_state()

    def keep(self) -> Any:
        """Lets the run stand as the call, and gives its result."""
        self.scalars.is_open = False
        changed = {(id(change.snapshot), change.key): change for change in self.changes()}
        for snapshot in self.state.snapshots:
            for key in snapshot.shown:
                if (id(snapshot), key) not in changed:
                    snapshot.store(snapshot.container, key, snapshot.original[key])
        for change in changed.values():
            if (value := without_stand_ins(change.value)) is not change.value:
                change.snapshot.store(change.snapshot.container, change.key, value)
        self.optimizers.finish()
        return without_stand_ins(self.result)


def _global_generators() -> list[Fingerprint]:
    generators: dict[str, Callable[[], object]] = {"random": random.getstate}
    if numpy := sys.modules.get("numpy.random"):
        generators["numpy.random"] = lambda: [
            getattr(part, "tobytes", lambda part=part: part)() for part in numpy.get_state()
        ]
    return [Fingerprint(path, take, take()) for path, take in generators.items()]


@contextlib.contextmanager
def _fresh_autocast_cache() -> Iterator[None]:
    """A cast that autocast has kept from before would look like a constant."""
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()


def _no_dynamo() -> Any:
    """What the step calls through torch.compile must show its operators."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()
