"""The compiled step."""

import functools
import inspect
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

import torch

from . import _native, _torch
from ._deferring import hooks, threads
from ._deferring.memory import Memory
from ._deferring.run import Run
from ._export.dimensions import Dim
from ._native import Error
from ._rewriting import Rewrite, rewritten, rules_for
from ._skipping.skipper import Skipper
from ._stress.report import StressReport

P = ParamSpec("P")
R = TypeVar("R")

_LAZY_KINDS = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)

_exporting = threading.RLock()


class Step(_native.Dispatcher, Generic[P, R]):
    """What `stepjit.jit` and `stepjit.compile_fx` give, and only they may make. Call it like the function.

    It keeps the function and all that it reaches alive, and owns the compiled code. Threads may call it at the same
    time wherever they could call the function so. A copy or a pickle of it starts with no compiled code.
    """

    __wrapped__: Callable[P, R]
    _skipped_calls = 0  # as of the latest call whose Python ran

    def __init__(
        self, function: Callable[P, R], state: tuple[object, ...], strict: bool, rewrites: Iterable[Rewrite] = ()
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", type(function).__name__)
        self._roots = _name_roots(state)
        self._strict = strict
        self._rules = rules_for(rewrites)
        self._rewrites = [rule.rewrite for rule in self._rules]
        self._function = rewritten(function, self._rules)
        hooks.install()
        self._memory = Memory(self._name, strict)
        self._skipper = Skipper(self._entries, self._memory.programs)
        self._skipper.is_enabled &= not self._rules  # no proof covers the matching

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
        return Step, (self.__wrapped__, tuple(self._roots.values()), self._strict, self._rewrites)

    def explain(self, *, profile: bool = False, trace: str | os.PathLike[str] | None = None) -> str:
        """Describes the compiled fragments, what kept calls from a faster tier, and what is left to PyTorch.

        The text is for people, and its form may change. `profile` adds each kernel's time, from a sample of the calls
        so far. `trace` names a file for the latest sampled call of the largest fragment, in Chrome's format.
        """
        memory = self._memory
        families = list(memory.programs.families.values())
        lines = [
            f"{self._name}: calls whose Python ran {memory.calls}, of those on recorded paths {memory.followed_calls}"
        ]
        for number, family in enumerate(families, 1):
            program, tape = family.program, family.first
            place = f" from {tape.sites[0]}" if tape.sites else ""
            lines.append(
                f"fragment {number}{place}: operators {len(tape.operations)}, dynamic quantities {len(program.groups)}"
            )
            if loops := program.rolled_loops():
                lines[-1] += f", loops rolled {loops}"
            if profile:
                lines += ["  profile:", *(f"    {line}" for line in program.function.profile(False).splitlines())]
        if trace is not None:
            if not families:
                raise Error(f"{self._name} has not run compiled yet, so there is nothing to trace")
            Path(trace).write_text(
                max(families, key=lambda it: len(it.first.operations)).program.function.profile(True)
            )
        lines += [f"pattern {rule.name}: matches {rule.matches}" for rule in self._rules]
        lines += self._skipper.explain()
        lines += ["not followed:", *(f"  {text}" for text in memory.atlas.obstacles or ["none"])]
        lines += ["fallbacks:", *(f"  {text}" for text in memory.report.lines.values() or ["none"])]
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
        max_workspace: int | None = None,
        max_turns: int | None = None,
    ) -> None:
        """Writes the step as NAME.o (or .so, .ll, .s), NAME.h and its present state as NAME.safetensors.

        `dynamic` names the sizes that the exported step takes at run time, by parameter and dimension:
        `{"x": {0: batch}, "y": {0: batch}}`. `results` names the step's results in order. `max_workspace` bounds the
        bytes of workspace, by micro-batches and by computing values again. `max_turns` bounds the turns of each
        `while_loop`, which its gradient needs. Nothing is trained or changed, and a failure leaves no file.
        """
        from ._export.exporter import export  # slow to import

        with _exporting:
            export(
                self.__wrapped__,
                self._rules,
                self._roots,
                path,
                example_args,
                dynamic or {},
                results,
                (name, target, cpu, embed_state, max_workspace or 0, max_turns or 0),
            )

    def save_graph(
        self, path: str | os.PathLike[str], *example_args: Any, dynamic: Mapping[str, Mapping[int, Dim]] | None = None
    ) -> None:
        """Writes the step as graph text for the command line, and its present state beside it as NAME.safetensors.

        The graph's inputs are the arguments, the hyperparameters and the step counts. It takes the steps that `export`
        takes, and `dynamic` is as there. Nothing is trained or changed.
        """
        from ._export.graphs import save_graph  # slow to import

        with _exporting:
            save_graph(self.__wrapped__, self._rules, self._roots, path, example_args, dynamic or {})

    def stress(self, *example_args: Any, calls: int = 1000, threads: int = 4, seed: int = 0) -> StressReport:
        """Holds that many compiled calls to the function in eager mode, with variations on the examples.

        Sizes, strides, aliasing and numbers vary, and between calls so do hyperparameters, train and eval mode, frozen
        parameters and groups. Afterwards all is as it was. A mismatch is counted and shrunk, and raises nothing.
        """
        from ._stress.storm import stress

        new_step = functools.partial(Step, self.__wrapped__, (), False, self._rewrites)
        return stress(self.__wrapped__, new_step, self._roots, example_args, calls, threads, seed)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # a caller is under torch.compile, which must not trace stepjit
            return _torch.disable_dynamo(Step._miss)(self, args, kwargs)
        if watcher := threads.current_watcher():  # a step that has been wrapped may have its Python skipped
            watcher.rest()
        if threads.current_run() or self._memory.takes_a_rest():  # an outer step takes this one's work as its own
            return self._function(*args, **(kwargs or {}))
        if self._skipped_calls != (skipped := self._skipper.skipped_calls if self._entries else 0):
            self._skipped_calls = skipped
            self._memory.note_skipped_calls()
        signature = _native.signature(args, kwargs)
        run = Run(self._memory, is_whole=self._skipper.wants_to_watch(signature))
        if run.is_whole:
            return run.carry_out(self._skipper.watch, run, self._function, args, kwargs or {}, signature)
        return run.carry_out(run.run_step, self._function, args, kwargs or {})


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
    function: Callable[P, R],
    /,
    *modules_and_optimizers: torch.nn.Module | torch.optim.Optimizer,
    strict: bool = False,
    rewrites: Iterable[Rewrite] = (),
) -> Step[P, R]: ...
@overload
def jit(*, strict: bool = False, rewrites: Iterable[Rewrite] = ()) -> Callable[[Callable[P, R]], Step[P, R]]: ...
def jit(
    function: Any = None, /, *modules_and_optimizers: object, strict: bool = False, rewrites: Iterable[Rewrite] = ()
) -> Any:
    """Compiles a training step, or any other function of CPU tensors.

    It gives eager mode's results, effects and exceptions. With `strict`, work that would be left to PyTorch raises
    `stepjit.UnsupportedError`. Each of `rewrites` is a pattern and its replacement, as two plain functions.
    Without a function, this gives a decorator.
    """
    if function is None and not modules_and_optimizers:
        return functools.partial(jit, strict=strict, rewrites=rewrites)
    if any(is_lazy(function) for is_lazy in _LAZY_KINDS):
        raise TypeError("stepjit.jit takes a plain function, not a generator or a coroutine")
    if not callable(function):
        raise TypeError(f"stepjit.jit takes a function first, not {type(function).__name__}")
    return Step(function, modules_and_optimizers, strict, rewrites)
