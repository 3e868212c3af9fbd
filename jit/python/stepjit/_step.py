"""The compiled step: what happens when no recording fits a call."""

import collections
import functools
import inspect
import os
import sys
import threading
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

import torch

from . import _native
from ._compiling.programs import Programs
from ._export.dimensions import Dim
from ._native import MISSING, Error
from ._recording import data_parallel
from ._recording.capture import Capture, Entry, Memory
from ._sites import Site, current_site, refusal
from ._state.history import History
from ._state.snapshots import Obstacle
from ._state.walk import Uninitialised
from ._stats import fallbacks

P = ParamSpec("P")
R = TypeVar("R")

_MAX_ENTRIES = 1024
_MAX_UNUSED = 8  # recordings for arguments of one size that no later call has fitted
_MAX_REASONS = 32
_LAZY_KINDS = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)

# Recording replaces a few of PyTorch's functions for its length.
_recording = threading.RLock()


class FallbackWarning(UserWarning):
    """Some of a step's work is left to PyTorch. The results are right, but come more slowly."""


class Step(_native.Dispatcher, Generic[P, R]):
    """What `stepjit.jit` and `stepjit.compile_fx` give, and only they may make. Call it like the function.

    It keeps the function and all that it reaches alive, and owns the compiled code. Threads may call it at the same
    time wherever they could call the function so. A copy or a pickle of it starts with no recordings.
    """

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], state: tuple[object, ...], strict: bool, is_graph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", type(function).__name__)
        self._roots = _name_roots(state)
        self._strict = strict
        self._memory = Memory(Programs(self._name, self._note_fallback), History(is_graph))
        self._recordings = 0
        self._reasons: collections.deque[str] = collections.deque(maxlen=_MAX_REASONS)
        self._fallbacks: dict[str, str] = {}
        self._obstacles: dict[int, str] = {}  # by signature: what kept its latest run from being repeated

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<stepjit.Step of {self._name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = vars(self).get("__qualname__", "")
        if _look_up(self.__module__, name) is self:
            return name  # as a decorator, it has taken the function's place
        is_graph = self._memory.history.integers_are_sizes
        return Step, (self.__wrapped__, tuple(self._roots.values()), self._strict, is_graph)

    def explain(self, *, profile: bool = False, trace: str | os.PathLike[str] | None = None) -> str:
        """Describes the variants, their guards, why the function was recorded again, and what is left to PyTorch.

        The text is for people, and its form may change. `profile` adds each kernel's time, from a sample of the calls
        so far. `trace` names a file for the latest sampled call of the variant that has run most, in Chrome's format.
        """
        entries: list[Entry] = list(self._entries)
        programs = {id(entry.program): entry.program for entry in entries}
        compiles = sum(program.function.compiles for program in programs.values())
        lines = [f"{self._name}: recordings {self._recordings}, compiled variants in use {compiles}"]
        for number, program in enumerate(programs.values(), 1):
            own = [entry for entry in entries if entry.program is program]
            lines.append(
                f"variant {number}: operators {own[0].operations}, dynamic quantities {len(program.groups)}, "
                f"recordings {len(own)}, calls {sum(entry.calls for entry in own)}"
            )
            lines += ["  guards:", *(f"    {subject}" for subject in dict.fromkeys(own[0].subjects))]
            if profile:
                lines += ["  profile:", *(f"    {line}" for line in program.function.profile(False).splitlines())]
        if trace is not None:
            if not entries:
                raise Error(f"{self._name} has not run compiled yet, so there is nothing to trace")
            Path(trace).write_text(max(entries, key=lambda entry: entry.calls).program.function.profile(True))
        lines += ["recompile reasons:", *(f"  {reason}" for reason in self._reasons or ["none"])]
        lines += ["fallbacks:", *(f"  {text}" for text in self._fallbacks.values() or ["none"])]
        return "\n".join(lines)

    def export(
        self,
        path: str | os.PathLike[str],
        *example_args: Any,
        dynamic: Mapping[str, Mapping[int, Dim]] | None = None,
        results: Sequence[str] = (),
        name: str | None = None,
        target: str | None = None,
        cpu: str | None = None,
        embed_state: bool = False,
    ) -> None:
        """Writes the step as NAME.o (or .so, .ll, .s), NAME.h and its present state as NAME.safetensors.

        `dynamic` names the sizes that the exported step takes at run time, by parameter and dimension:
        `{"x": {0: batch}, "y": {0: batch}}`. `results` names the step's results in order. Nothing is trained or
        changed, and a failure leaves no file.
        """
        from ._export.exporter import export  # slow to import

        with _recording:
            export(
                self.__wrapped__,
                self._roots,
                path,
                example_args,
                dynamic or {},
                results,
                (name, target, cpu, embed_state),
            )

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # a caller is under torch.compile, which must not trace stepjit
            return torch._compile._disable_dynamo(Step._miss)(self, args, kwargs)
        if _is_observed():
            return self._run_eagerly(args, kwargs)
        signature = _native.signature(args, kwargs)
        subject = self._subject_of_miss(signature, args, kwargs)
        if sum(entry.signature == signature and entry.calls <= 1 for entry in self._entries) >= _MAX_UNUSED:
            self._note_fallback(
                "the whole step", current_site(), f"it keeps needing to be recorded again, as {subject} changes"
            )
            return self._run_eagerly(args, kwargs)
        with _recording:
            try:
                entry = self._record(signature, args, kwargs, subject)
            except Uninitialised:
                return self._run_eagerly(args, kwargs)
        if not isinstance(entry, Entry):
            return entry[0]
        result = entry.run(args, kwargs)
        self._entries.insert(0, entry)
        del self._entries[_MAX_ENTRIES:]
        # Rounding can take compiled code down another branch than the recording took.
        return self._run_eagerly(args, kwargs) if result is MISSING else result

    def _run_eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        with data_parallel.standing_in():
            return self.__wrapped__(*args, **(kwargs or {}))

    def _subject_of_miss(self, signature: int, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> str | None:
        if not self._entries:
            return None
        entry: Entry = next((entry for entry in self._entries if entry.signature == signature), self._entries[0])
        passed = entry.guards_passed(args, kwargs, len(entry.subjects))
        return entry.subjects[passed] if passed < len(entry.subjects) else "the path that the data takes"

    def _record(
        self, signature: int, args: tuple[Any, ...], kwargs: dict[str, Any] | None, subject: str | None
    ) -> Entry | tuple[Any]:
        """Gives the entry for a call that is yet to be made, or else the result of the call."""
        self._recordings += 1
        history = self._memory.history
        replaced, known = history.replaced_tensors, len(history.changes)
        capture = self._run(args, kwargs)
        if subject:  # a guard on a whole container does not know which item it was
            subject = next((path for path in history.changes[known:] if path.startswith(subject)), subject)
            self._reasons.append(f"recording {self._recordings}: {subject} changed")
        if history.replaced_tensors != replaced:  # the old entries would keep the old tensors alive
            self._entries.clear()
            self._memory.grad_buffers.clear()
        try:
            entry = capture.entry(signature)
        except Obstacle as obstacle:
            # Once, it is lazy initialisation. Twice, it is what the step does.
            if self._obstacles.get(signature) != str(obstacle):
                self._obstacles[signature] = str(obstacle)
                self._reasons.append(f"recording {self._recordings} was not kept: {obstacle}")
                if capture.recorder.collectives.first is None:
                    return (capture.keep(),)
                capture.undo(has_failed=True)  # it has sent nothing
                return (self._run_eagerly(args, kwargs),)
            capture.undo(has_failed=True)
            problem = f"{obstacle}, which compiled calls cannot repeat, as they do not run its Python"
            raise refusal(
                problem, "do that outside, with values that the step returns or takes", capture.site_of(obstacle)
            ) from None
        except BaseException:
            capture.undo(has_failed=True)
            raise
        self._obstacles.pop(signature, None)
        capture.undo(has_failed=False)
        self._look_ahead(capture, entry, args, kwargs)
        return entry

    def _look_ahead(self, capture: Capture, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
        """From the third set of sizes on, tries ever more rarely to spare later ones their own recordings."""
        signatures = entry.program.signatures
        is_new = entry.signature not in signatures
        signatures.add(entry.signature)
        if is_new and len(signatures) > 1 and len(signatures).bit_count() == 1:
            from ._compiling.foresight import foresee  # slow to import

            general = foresee(
                capture, entry.program, lambda other: other.run(self.__wrapped__, self._roots, args, kwargs)
            )
            if general:
                self._entries.insert(0, general)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None, has_stand_ins: bool = True) -> Capture:
        capture = Capture(self._memory, has_stand_ins)
        try:
            capture.run(self.__wrapped__, self._roots, args, kwargs)
        except BaseException as error:
            capture.undo(has_failed=True)
            may_mind_stand_ins = has_stand_ins and capture.scalars.were_made and isinstance(error, Exception)
            if not may_mind_stand_ins or isinstance(error, Error):
                raise
        else:
            return capture
        return self._run(args, kwargs, has_stand_ins=False)

    def _note_fallback(self, name: str, site: Site, reason: str) -> None:
        if self._strict:
            raise refusal(f"{name} cannot be compiled: {reason}", "without strict=True it runs in PyTorch", site)
        fallbacks[name] += 1
        if name not in self._fallbacks:
            self._fallbacks[name] = f"{site}: {name} runs in PyTorch: {reason}"
            warnings.warn_explicit(f"{name} runs in PyTorch: {reason}", FallbackWarning, site.file, site.line)


def _is_observed() -> bool:
    """Whoever is recording or transforming a call, be it an outer step, needs to see its operators."""
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    return has_tangents or bool(torch._C._len_torch_dispatch_stack()) or torch._C._are_functorch_transforms_active()


def _look_up(module: str, qualified_name: str) -> object:
    found: object = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _name_roots(state: tuple[object, ...]) -> dict[str, object]:
    roots: dict[str, object] = {}
    for item in state:
        if not isinstance(item, torch.nn.Module | torch.optim.Optimizer):
            raise TypeError(f"stepjit.jit takes modules and optimizers after the function, not {type(item).__name__}")
        kind = "model" if isinstance(item, torch.nn.Module) else "optimizer"
        roots[f"{kind}{sum(name.startswith(kind) for name in roots) + 1}" if kind in roots else kind] = item
    return roots


@overload
def jit(
    function: Callable[P, R], /, *modules_and_optimizers: torch.nn.Module | torch.optim.Optimizer, strict: bool = False
) -> Step[P, R]: ...
@overload
def jit(*, strict: bool = False) -> Callable[[Callable[P, R]], Step[P, R]]: ...
def jit(function: Any = None, /, *modules_and_optimizers: object, strict: bool = False) -> Any:
    """Compiles a training step, or any other function of CPU tensors.

    The function's Python runs only while it is recorded: on the first call, and when a guard finds that something
    which it depends on has changed. With `strict`, work that would be left to PyTorch raises `stepjit.Error`.
    Without a function, this gives a decorator.
    """
    if function is None and not modules_and_optimizers:
        return functools.partial(jit, strict=strict)
    if any(is_lazy(function) for is_lazy in _LAZY_KINDS):
        raise TypeError("stepjit.jit takes a plain function, not a generator or a coroutine")
    if not callable(function):
        raise TypeError(f"stepjit.jit takes a function first, not {type(function).__name__}")
    return Step(function, modules_and_optimizers, strict, is_graph=False)
