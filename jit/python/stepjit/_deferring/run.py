"""One call of a step, as the torch function mode that all its calls into torch reach.

A run follows a recorded path for as long as it can (_following/). Otherwise it makes each call for real under the
dispatch mode, which defers the operators, and records the path for next time. Other threads may make it run what
waits, so all state is under its lock, which is never held while the step's own Python runs.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._dispatcher import Bare, past_trap
from .._following.builder import Builder
from .._following.follower import Follower
from .._following.paths import Recording, may_end, must_end
from .._following.rules import Unfollowable, name_of
from .._native import is_plain, is_trapped
from .._sites import current_site
from .._tensors import storage_of, tensors_in
from . import calls, functions, garbage, stack, threads
from .compilers import without_dynamo
from .interrupts import Interrupts
from .memory import Memory
from .mode import Args, Kwargs, Mode
from .queue import Queue


class Run(Follower):
    builder: Builder | None = None
    aside: Any = None  # once the rest of the call is left to PyTorch, the guard that hides the run
    enters_engine = False  # whether a backward pass is about to start
    has_deferred = False  # whether it has left a path

    def __init__(self, memory: Memory, is_whole: bool = False) -> None:
        """With `is_whole`, one tape says all that the call does unless `mode.cuts` says why not."""
        self.memory, self.atlas, self.is_whole = memory, memory.atlas, is_whole
        self.lock, self.thread = threading.RLock(), threading.get_ident()
        self.interrupts = Interrupts(self.lock, self.thread)
        self.generator_states = {}
        self.state_sizes: dict[object, int] = {}  # of the optimizers that are in their step

    @functools.cached_property
    def mode(self) -> Mode:
        mode = Mode(Queue(self.memory), self.lock)
        mode.is_whole, mode.thread = self.is_whole, self.thread
        return mode

    def carry_out(self, action: Callable[..., Any], *args: Any) -> Any:
        """For an action that calls `run_step`. The run is closed afterwards, at whatever moment Ctrl-C comes."""
        try:
            self.interrupts.start()
            with without_dynamo:
                try:
                    return action(*args)
                finally:
                    self.close()
        finally:
            self.interrupts.stop()

    def run_step(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        """Afterwards nothing waits. `close` must follow, whether or not this raises."""
        self.memory.start_call()
        torch.get_num_threads()  # asking makes PyTorch pass its setting on to OpenMP, which keeps one for each thread
        threads.runs[self.thread] = self
        self.paths = None if self.is_whole else self.atlas.paths
        stack.push_lowest(self)
        try:
            return function(*args, **kwargs)
        finally:
            with self.lock:
                if self.aside:
                    self.aside.__exit__(None, None, None)
                stack.remove(self)
                if self.paths is None or self.position:
                    with _torch.DisableTorchFunction():
                        self.end_path(must_end)

    def close(self) -> None:
        with self.lock:
            if threads.runs.get(self.thread) is self:
                del threads.runs[self.thread]
            self.memory.end_call(self.has_deferred, self.is_whole)
            self.paths = None
            self._drop_path()
            if "mode" in vars(self):
                self.mode.queue.end_tape()
            garbage.resume(self)

    # Paths

    def _drop_path(self) -> None:
        self.builder = None
        self.generator_states.clear()
        self.forget()

    def leave_path(self, reason: str | None = None) -> None:
        """With a reason, the rest of this path is not recorded either."""
        with self.lock:
            if self.paths is not None:
                queue = self.mode.queue
                self.builder, self.paths, self.has_deferred = Builder(self, queue), None, True
                if self.position or self.made:
                    self.replay(queue, self.builder, self._call_deferred)
            if reason and self.builder:
                self._give_up(reason)

    def _give_up(self, reason: str) -> None:
        self.atlas.note_obstacle(current_site(), reason)
        tensors = [tensor for reference in self.registers if (tensor := reference()) is not None and is_trapped(tensor)]
        self._drop_path()
        for tensor in tensors:
            self.mode.queue.trap(tensor)

    def end_path(self, boundary: Callable[[], None]) -> None:
        """Runs all that waits, unless the boundary is `may_end` and the path goes on."""
        if self.is_idle:
            return
        with self.lock:
            if self.depth:
                self.leave_path("an optimizer steps inside another call")
            if self.paths is None or self.position:
                has_ended = self.call(boundary, (), None, "_defer_boundary")
                if not (self.finish_path() if has_ended is None else has_ended):
                    return
            if not self.is_whole:
                self._drop_path()
                self._after_path()

    def _after_path(self) -> None:
        garbage.resume(self)
        self.paths = None if self.depth or self.aside else self.atlas.paths

    def _defer_boundary(self, boundary: Any, args: Args, kwargs: None, is_described: bool | None) -> bool:
        """Gives False if the path goes on."""
        with _torch.DisableTorchFunction():
            self.leave_path()
            queue = self.mode.queue
            if self.builder and is_described is None:
                self.describe(boundary, (), {})
            if self.builder and boundary is not must_end and self.builder.has_live_graph():
                with stack.without(self):
                    self.defer(boundary, (), None, True)
                if self.builder or boundary is may_end:
                    return False
            if boundary is must_end and not queue.waiting and self.memory.awaits_code() and not self.mode.cuts:
                queue.run_views()
            queue.flush()
            if self.builder:
                try:
                    with past_trap():
                        self._keep(self.builder.finish(boundary))
                except Unfollowable as obstacle:
                    self._give_up(str(obstacle))
            if not self.is_whole:
                queue.end_tape()
        return True

    def _keep(self, recording: Recording) -> None:
        self.atlas.add(recording)

    def _stops_deferring(self) -> bool:
        """Gives True if it has ended the path, and leaves what follows to PyTorch."""
        return False

    def settle(self, reason: str) -> None:
        """Runs all that waits, at a place where no path can end."""
        with self.lock, _torch.DisableTorchFunction():
            self.leave_path(reason)
            self.mode.queue.site = current_site()
            self.mode.end_early(reason)

    def involves(self, storages: set[int]) -> bool:
        """It takes no lock."""
        tensors = [*self.held.values(), *self.made.values()]
        if mode := vars(self).get("mode"):
            tensors += [*mode.queue.values.values(), *mode.queue.preset.values()]
        with _torch.DisableTorchFunction():
            return not storages.isdisjoint(map(storage_of, filter(is_plain, tensors)))

    def make_way(self, storages: set[int], writes: bool) -> None:
        """For another thread, which holds the lock."""
        with Bare():
            self.leave_path("another thread uses one of the step's tensors")
            if any(self.mode.queue.conflicts(storage, writes) for storage in storages):
                self.settle("another thread uses one of the step's tensors")

    # What the extension passes on

    def _yields_to(self, types: tuple[type, ...]) -> bool:
        """A subclass goes first, and the calls that it makes come back here."""
        disabled = _torch.disabled_torch_function_impl
        has_own = any(kind is not Tensor and kind.__torch_function__ is not disabled for kind in types)  # type: ignore[attr-defined]
        return has_own and _torch.is_torch_function_enabled()

    def defer(self, function: Any, args: Args, kwargs: Kwargs | None, is_described: bool | None) -> Any:
        """For a call that no path has. `is_described` is None if that has not been tried."""
        kwargs = kwargs or {}
        if self.aside or threading.get_ident() != self.thread:
            return function(*args, **kwargs)
        if not self.lock._is_owned():
            self.interrupts.deliver()
        if self.depth:
            return self._call_deferred(function, args, kwargs)
        self.leave_path()
        queue, builder = self.mode.queue, self.builder
        with self._recording(function):
            if builder:
                is_described = self.describe(function, args, kwargs) if is_described is None else is_described
                builder.before(is_described, function, args, kwargs)
        if self._stops_deferring():
            return function(*args, **kwargs)
        try:
            result = self._call_deferred(function, args, kwargs)
        except BaseException:
            self.leave_path(f"{name_of(function)} raises")
            raise
        finally:
            queue.preset.clear()
        with self._recording(function):
            for tensor in filter(is_trapped, tensors_in(result) if function not in calls.ESCAPES else ()):
                queue.trap(tensor)  # autograd hands out copies, which have inherited the trap and must lose it too
            functions.note_results(result)
            if builder and builder is self.builder:
                is_read = function in calls.READS or function in calls.TO_NUMPY or function in functions.FLUSHES
                builder.after(list(tensors_in((args, kwargs))), result, is_read)
        return result

    @contextlib.contextmanager
    def _recording(self, function: Any) -> Iterator[None]:
        try:
            with self.lock, past_trap(), _torch.DisableTorchFunctionSubclass():
                yield
        except Unfollowable as obstacle:
            self.leave_path(f"{name_of(function)} is not followed, as {obstacle}")

    def _call_deferred(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        mode = self.mode
        garbage.put_off(self)
        if not mode.queue.is_replaying:
            mode.queue.site = current_site()
        has_mode = mode.is_on_top()
        has_other_mode = not has_mode and _torch.len_torch_dispatch_stack() > 0
        if handler := functions.instead_of_dispatch(function, has_other_mode):
            return handler(self, function, args, kwargs)
        self.depth += 1
        had_cache = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)  # a cast that it kept would belong to no call
        try:
            with past_trap(), contextlib.nullcontext() if has_mode else mode:
                return self._dispatch(function, args, kwargs)
        finally:
            torch.set_autocast_cache_enabled(had_cache)
            self.depth -= 1

    def _dispatch(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        handler = functions.under_dispatch(function)
        return handler(self, function, args, kwargs) if handler else function(*args, **kwargs)
