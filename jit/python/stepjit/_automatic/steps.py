"""Finds the function that holds a stretch, and skips its Python under a proof, as if it were wrapped in `jit`.

That also compiles what cannot be followed, such as torch.func and autograd.Function. A call that no proof fits is the
watcher's as before, so a function that cannot be proved costs one watched call.
"""

import inspect
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any

import torch

from .. import _native
from .._deferring import stack, threads
from .._deferring.mode import Args, Kwargs
from .._deferring.run import Run
from .._following.modes import unusual_mode
from .._native import MISSING
from .._sites import Site, is_library_file, is_own_file
from .._skipping.skipper import Skipper
from .memory import ProgramMemory

if TYPE_CHECKING:
    from .watcher import Watcher

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_FREE_WATCHES = 3  # since a number that turns out to vary takes another
_MAX_FORMS = 64
_MAX_OPERATORS = 1 << 15
_SMALL_MODEL = 1 << 20  # in parameters' elements
_TO_BE_WATCHED = object()

Form = tuple[int, bool]  # of a call: its arguments' sizes, and whether gradients are on


def _calls(frames: list[FrameType]) -> Iterator[tuple[FunctionType | None, int, bool]]:
    """For each frame but PyTorch's and stepjit's: its function, its arguments' sizes, and whether one is a tensor."""
    for frame in frames if _native.KNOWS_FRAMES else ():
        code = frame.f_code
        if not (is_library_file(code.co_filename) or is_own_file(code.co_filename) or code.co_flags & _RESUMABLE):
            count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARRED).bit_count()
            arguments = tuple(_native.variable(frame, index) for index in range(count))
            function = _native.function_of(frame) if code.co_flags & inspect.CO_OPTIMIZED else None
            yield function, _native.signature(arguments, None), any(isinstance(it, torch.Tensor) for it in arguments)


def common_functions(frames: list[FrameType], others: list[FrameType]) -> tuple[FunctionType | None, ...]:
    """The outermost that two passes of a stretch have called for themselves, and the outermost that takes a tensor.

    Either is None unless both passes gave it equal sizes.
    """
    pairs = list(zip(_calls(frames), _calls(others), strict=False))
    firsts = pairs[:1], [pair for pair in pairs if pair[0][2]][:1]
    return tuple([next((call[0] for call, other in first if call == other), None) for first in firsts])


class _Trial(Run):
    """The run of a watched call. The function may be a whole epoch, so the watcher takes over once the proof fails."""

    def __init__(self, memory: ProgramMemory, skipper: Skipper, watcher: "Watcher") -> None:
        super().__init__(memory, is_whole=True)
        self._skipper, self._watcher = skipper, watcher
        self._started: float | None = time.perf_counter()
        self._was_watching = watcher.rest()

    def _stops_deferring(self) -> bool:
        if self.depth or not (len(self.mode.queue.tape.operations) > _MAX_OPERATORS or self._skipper.has_failed(self)):
            return False
        self.settle("it goes on for too long")
        self._skipper.has_failed(self)
        self.close()
        self.is_idle, self.patience = True, 1
        self.interrupts.stop()
        return True

    def notice(self, function: object, parameter: object) -> None:
        """An idle run is told of each."""

    def tire(self) -> None:
        """As for the watcher, this comes when the stack of modes may be changed."""
        if (
            self.thread == threading.get_ident()
            and not is_library_file(sys._getframe(1).f_code.co_filename)
            and stack.remove(self)
        ):
            self.hand_back()
        else:
            self.patience = 1

    def hand_back(self) -> None:
        if self._started is not None:
            self._watcher.deferring_seconds += time.perf_counter() - self._started
            self._started = None
            if self._was_watching:
                self._watcher.wake()


class FoundStep(_native.Dispatcher):
    __call__: Callable[..., Any]
    calls_to_pay_off = 256  # a watched call and its compile

    def __init__(self, function: FunctionType, watcher: "Watcher", is_light: Callable[[], bool]) -> None:
        self.function, self._watcher, self._is_light = function, watcher, is_light
        code = inspect.unwrap(function, stop=lambda it: not is_own_file(it.__code__.co_filename)).__code__
        self.site = Site(code.co_filename, code.co_firstlineno)
        self._memory = ProgramMemory()
        self.skipper = Skipper(self._entries, self._memory.programs, first_wait=0)
        self._misses = Counter[Form]()
        self._barred: set[Form] = set()
        self._kinds: set[bool] = set()  # of the stretches that have found it: whether they only infer
        self._untried: set[bool] = set()
        self._first_forms: set[Form] = set()  # that came after each kind was found
        self._watches = self._misses_in_a_row = self._skipped_calls = 0

    def start(self, only_infers: bool) -> None:
        """A model's `forward` cannot be proved in training, which says nothing of inference."""
        if only_infers in self._kinds:
            return
        self._kinds.add(only_infers)
        self._untried.add(only_infers)
        self._misses_in_a_row = 0
        _native.intercept(self.function, self._take_call, threads.runs)

    def stop(self) -> None:
        _native.stop_intercepting(self.function)
        self.skipper.drop_all()

    def _take_call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Gives MISSING if the function is simply to be called."""
        watcher, start = self._watcher, time.perf_counter()
        if threads.current_watcher() is not watcher:
            return MISSING
        if (
            threads.runs
            and watcher.stretch
            and self.function in (watcher.stretch.function, watcher.stretch.model_function)
        ):
            watcher.offer_end()  # of the previous call's pass
        if threads.runs:
            return MISSING
        with stack.without(watcher):
            result = self(*args, **kwargs)
        if result is _TO_BE_WATCHED:
            return self._watch(args, kwargs)
        if result is not MISSING:
            watcher.compiled_seconds += time.perf_counter() - start
            self._after_skip()
        return result

    def _after_skip(self) -> None:
        self._watcher.is_alert = True

    def _miss(self, args: Args, kwargs: Kwargs | None) -> Any:
        signature = _native.signature(args, kwargs)
        is_due = self._is_due((signature, torch.is_grad_enabled())) and self.skipper.wants_to_watch(signature)
        return _TO_BE_WATCHED if is_due else MISSING

    def _watch(self, args: Args, kwargs: Kwargs) -> Any:
        self._watches += 1
        signature, trial = _native.signature(args, kwargs or None), _Trial(self._memory, self.skipper, self._watcher)
        try:
            return trial.carry_out(self.skipper.watch, trial, self.function, args, kwargs, signature)
        finally:
            trial.hand_back()
            if not (self._entries or self._untried):
                self.stop()
            elif self.skipper.obstacle:
                self._barred.add((signature, torch.is_grad_enabled()))

    def _is_due(self, form: Form) -> bool:
        """A first form is watched at once, and others when that would have paid."""
        skipped, self._skipped_calls = self._skipped_calls, self.skipper.skipped_calls
        self._misses_in_a_row = 1 + self._misses_in_a_row * (skipped == self._skipped_calls)
        if kinds := self._untried & {False, not form[1]}:
            self._untried.remove(max(kinds))
            self._first_forms.add(form)
        self._misses[form] += 1
        is_hopeless = self._misses_in_a_row > 2 * self.calls_to_pay_off or len(self._misses) > _MAX_FORMS
        if is_hopeless or not (self._watches or self._is_light()):
            self.stop()
            return False
        is_paid = self._watches < _FREE_WATCHES + self._skipped_calls // (8 * self.calls_to_pay_off)
        is_common = self._misses[form] > (0 if form in self._first_forms else self.calls_to_pay_off)
        return is_paid and is_common and form not in self._barred and not unusual_mode()


class FoundUpdate(FoundStep):
    """The `step` of a class of stock optimizers, whose Python takes longer than a small update's code."""

    calls_to_pay_off = 32

    def _miss(self, args: Args, kwargs: Kwargs | None) -> Any:
        """A large optimizer would gain nothing, and its proof would keep it alive."""
        parameters = (it for optimizer in args[:1] for group in optimizer.param_groups for it in group["params"])
        return super()._miss(args, kwargs) if sum(it.numel() for it in parameters) <= _SMALL_MODEL else MISSING

    def _after_skip(self) -> None:
        self._watcher.after_step()
