"""Makes one call in eager mode and compiled, from the same state, and compares all that the two leave."""

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .cases import Call, Cases, Form
from .judge import Values, Verdict, is_same, judge
from .noise import Noise
from .snapshot import Snapshot, generators

Function = Callable[..., Any]


@dataclass
class Attempt:
    """A call that has been made."""

    args: tuple[Any, ...]
    memories: dict[str, Tensor]
    result: Any = None
    error: Exception | None = None
    seconds: float = 0.0
    compiles: int = 0  # these two are the process's, so another thread's count as well
    compile_seconds: float = 0.0

    def make(self, function: Function) -> "Attempt":
        compiles, compile_seconds = _native.totals()
        start = time.perf_counter()
        try:
            self.result = function(*self.args)
        except Exception as error:
            self.error = error
        self.seconds = time.perf_counter() - start
        self.compiles, self.compile_seconds = _native.totals()[0] - compiles, _native.totals()[1] - compile_seconds
        return self


class Outcome(NamedTuple):
    error: Exception | None
    values: Values  # its result, its arguments and the state
    state: Snapshot


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


class Subject:
    """A function with its examples and all that it reaches."""

    def __init__(self, function: Function, roots: Mapping[str, object], examples: tuple[Any, ...]) -> None:
        self.function, self.cases = function, Cases(examples)
        is_module = isinstance(function, torch.nn.Module)
        self._roots = {**roots, "module" if is_module else "function": function, **self.cases.constants()}
        self._roots |= generators()

    def snapshot(self) -> Snapshot:
        return Snapshot(self._roots)

    def prepare(self, call: Call) -> Attempt:
        return Attempt(*self.cases.build(call))

    def observe(self, attempt: Attempt, state: Snapshot) -> Outcome:
        result, arguments = Snapshot({"result": attempt.result}), Snapshot({**attempt.memories, "args": attempt.args})
        return Outcome(attempt.error, {**result.values, **arguments.values, **state.values}, state)

    def eager(self, call: Call, before: Snapshot, noise: Noise | None = None) -> Outcome:
        """The state is `before` when it starts, and again when it ends."""
        attempt = self.prepare(call)
        try:
            if noise:
                for tensor in (*attempt.memories.values(), *before.tensors):
                    noise.disturb(tensor)
            with noise or contextlib.nullcontext():
                attempt.make(self.function)
            return self.observe(attempt, self.snapshot())
        finally:
            before.restore()

    def accepts(self, form: Form, before: Snapshot) -> bool:
        return not self.eager(Call(form, 0), before).error

    def compare(self, call: Call, before: Snapshot, actual: Outcome, expected: Outcome) -> Verdict:
        """It may change the state. After an error only its class is compared, since Python may have run past it."""
        if actual.error and expected.error:
            is_alike = isinstance(actual.error, type(expected.error))
            return Verdict(
                None if is_alike else f"it raises {_describe(actual.error)}, not {_describe(expected.error)}"
            )
        if actual.error:
            return Verdict(f"only the compiled call raises {_describe(actual.error)}")
        if expected.error:
            return Verdict(f"only eager mode raises {_describe(expected.error)}")
        again: list[Outcome] = []

        def rerun(noise: Noise) -> Values | None:
            if not again:
                before.restore()
                again.append(self.eager(call, before))
            noisy = self.eager(call, before, noise)
            if noisy.error:
                return None
            # Noise is no excuse for a tensor that differs from one run of eager mode to the next.
            return {name: value for name, value in noisy.values.items() if self._repeats(name, expected, again[0])}

        verdict = judge(actual.values, expected.values, before.values, rerun)
        if verdict.place and again and not self._repeats(verdict.place, expected, again[0]):
            cause = "eager mode does not repeat it either, so the step reads something that cannot be put back"
            return verdict._replace(mismatch=f"{verdict.mismatch}; {cause}")
        return verdict

    @staticmethod
    def _repeats(name: str, first: Outcome, second: Outcome) -> bool:
        """A float that Python keeps may be a time."""
        value = first.values.get(name)
        return (type(value) is float and not name.startswith("result")) or is_same(value, second.values.get(name))

    def check(self, step: Function, call: Call) -> Verdict:
        before = self.snapshot()
        expected = self.eager(call, before)
        actual = self.observe(self.prepare(call).make(step), self.snapshot())
        return self.compare(call, before, actual, expected)
