"""One call of a step, as the torch function mode that all its calls into torch reach.

A run follows a recorded path for as long as it can (_following/). Otherwise it makes each call for real under the
dispatch mode, which defers the operators, and records the path for next time. Other threads may make it run what
waits, so all state is under its lock, which is never held while the step's own Python runs.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import redispatch_function
from torch.utils._device import DeviceContext

from .._dispatcher import Bare, past_trap, untrapped
from .._following import graphs
from .._following.builder import Builder, Unfollowable
from .._following.follower import Follower
from .._native import MISSING, is_plain, is_trapped
from .._recording.operators import aten, operator_of, without_onednn
from .._sites import current_site, is_library_module
from .._tensors import storage_of, tensors_in
from . import calls, sharing, threads
from .interrupts import Interrupts
from .memory import Memory
from .mode import Args, Kwargs, Mode
from .queue import Queue
from .updates import Update, unscale

updates: dict[Any, Update] = {}  # by the functions that stand in for the stock ones


class Run(Follower):
    def __init__(self, memory: Memory, is_whole: bool = False) -> None:
        """With `is_whole`, one tape says all that the call does unless `mode.cuts` says why not."""
        self.memory, self.is_whole = memory, is_whole
        self.lock, self.thread = threading.RLock(), threading.get_ident()
        self.interrupts = Interrupts(self.lock)
        self.generator_states = {}
        self.builder: Builder | None = None
        self.depth = 0  # of the calls that are being deferred
        self.is_aside = False  # whether it leaves the rest of the call to PyTorch
        self.has_deferred = False  # whether it has left a path
        self.state_sizes: dict[object, int] = {}  # of the optimizers that are in their step

    @functools.cached_property
    def mode(self) -> Mode:
        mode = Mode(Queue(self.memory), self.lock)
        mode.is_whole, mode.thread = self.is_whole, self.thread
        return mode

    def run_step(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        """Afterwards nothing waits. `close` must follow, whether or not this raises."""
        self.memory.start_call()
        torch.get_num_threads()  # asking makes PyTorch pass its setting on to OpenMP, which keeps one for each thread
        threads.runs[self.thread] = self
        self.branches = None if self.is_whole else self.memory.paths.start()
        _push_lowest(self)
        try:
            return function(*args, **kwargs)
        finally:
            with self.lock:
                _remove(self)
                with torch._C.DisableTorchFunction():
                    self.end_path(is_last=True)

    def close(self) -> None:
        with self.lock:
            threads.runs.pop(self.thread, None)
            self.memory.followed_calls += not (self.has_deferred or self.is_whole)
            self.memory.deferred_calls += self.has_deferred
            self.branches = None
            self._drop_path()
            if "mode" in vars(self):
                self.mode.queue.end_tape()

    # Paths

    def _drop_path(self) -> None:
        self.builder = None
        self.generator_states.clear()
        self.forget()

    def leave_path(self, reason: str | None = None) -> None:
        """With a reason, the rest of this path is not recorded either."""
        with self.lock:
            if self.branches is not None:
                queue = self.mode.queue
                self.builder, self.branches, self.has_deferred = Builder(self, queue, self.branches), None, True
                if self.log or self.made:
                    self.replay(queue, self.builder, self._call_deferred)
            if reason and self.builder:
                self._give_up(reason)

    def _give_up(self, reason: str) -> None:
        obstacles = self.memory.paths.obstacles
        obstacles[f"{current_site()}: {reason}"] = None
        if len(obstacles) > 16:
            del obstacles[next(iter(obstacles))]
        tensors = [tensor for reference in self.registers if (tensor := reference()) is not None and is_trapped(tensor)]
        self._drop_path()
        for tensor in tensors:
            self.mode.queue.trap(tensor)

    def end_path(self, is_last: bool = False) -> None:
        """Runs all that waits."""
        with self.lock:
            if self.branches is None or (self.log and not self.finish_path()):
                self.leave_path()
                self._end_deferring(is_last)
            if not self.is_whole:
                self._drop_path()
                self.branches = None if self.depth or self.is_aside else self.memory.paths.start()

    def _end_deferring(self, is_last: bool) -> None:
        queue = self.mode.queue
        if is_last and not queue.waiting and not self.memory.programs.families and not self.mode.cuts:
            queue.run_views()
        queue.flush()
        if self.builder:
            try:
                with past_trap():
                    self.builder.finish()
            except Unfollowable as obstacle:
                self._give_up(str(obstacle))
        if not self.is_whole:
            queue.end_tape()

    def settle(self, reason: str) -> None:
        """Runs all that waits, at a place where no path can end."""
        with self.lock, torch._C.DisableTorchFunction():
            self.leave_path(reason)
            self.mode.queue.site = current_site()
            self.mode.end_early(reason)

    def involves(self, storages: set[int]) -> bool:
        """It takes no lock."""
        tensors = [*self.held.values(), *self.made.values()]
        if mode := vars(self).get("mode"):
            tensors += [*mode.queue.values.values(), *mode.queue.preset.values()]
        with torch._C.DisableTorchFunction():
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
        disabled = torch._C._disabled_torch_function_impl
        has_own = any(kind is not Tensor and kind.__torch_function__ is not disabled for kind in types)  # type: ignore[attr-defined]
        return has_own and torch._C._is_torch_function_enabled()

    def _defer(self, function: Any, args: Args, kwargs: Kwargs | None, key: Any) -> Any:
        kwargs = kwargs or {}
        if self.is_aside or threading.get_ident() != self.thread:
            return function(*args, **kwargs)
        if not self.lock._is_owned():
            self.interrupts.deliver()
        if self.depth:
            return self._call_deferred(function, args, kwargs)
        self.leave_path()
        queue, call, builder = self.mode.queue, None, self.builder
        try:
            if builder:
                with self.lock, past_trap(), torch._C.DisableTorchFunctionSubclass():
                    key = self.describe(function, args, kwargs) if key is MISSING else key
                    call = builder.before(key, function, args, kwargs)
        except Unfollowable as obstacle:
            self.leave_path(f"{_name_of(function)} is not followed, as {obstacle}")
        try:
            result = self._call_deferred(function, args, kwargs)
        except BaseException:
            self.leave_path(f"{_name_of(function)} raises")
            raise
        finally:
            queue.preset.clear()
        try:
            with self.lock, past_trap(), torch._C.DisableTorchFunctionSubclass():
                if call and builder and builder is self.builder:
                    builder.after(key, call, list(tensors_in((args, kwargs))), result, function in calls.READS)
                if queue.tape.operations and function not in calls.ESCAPES:
                    self._trap_results(result)
        except Unfollowable as obstacle:
            self.leave_path(f"{_name_of(function)} is not followed, as {obstacle}")
        return result

    def _trap_results(self, result: Any) -> None:
        """Autograd hands out copies of some results, which have inherited the trap and must lose it in the end."""
        for tensor in tensors_in(result):
            if is_trapped(tensor):
                self.mode.queue.trap(tensor)

    def _call_deferred(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        mode = self.mode
        queue = mode.queue
        if not queue.is_replaying:
            queue.site = current_site()
        has_mode = mode.is_on_top()
        if not has_mode and torch._C._len_torch_dispatch_stack():
            return self._leave_to_pytorch(function, args, kwargs, "another dispatch mode must see its operators")
        if isinstance(function, torch._ops.HigherOrderOperator):
            return self._leave_to_pytorch(function, args, kwargs, "it takes other operators as arguments")
        if not _is_pytorchs(function):
            return function(*args, **kwargs) if has_mode else self._call_openly(function, args, kwargs)
        if function in calls.ESCAPES:
            return self._escape(function, args, kwargs)
        if function is calls.PACKS:
            return self._step_aside(function, args, kwargs)
        self.depth += 1
        had_cache = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)  # a cast that it kept would belong to no call
        try:
            with past_trap():
                if function in calls.READS:
                    return self._read(function, args, kwargs)
                if has_mode:
                    return self._dispatch(function, args, kwargs)
                with mode:
                    return self._dispatch(function, args, kwargs)
        finally:
            torch.set_autocast_cache_enabled(had_cache)
            self.depth -= 1

    def _dispatch(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if function is graphs.differentiate:
            return function(functools.partial(self._with_callbacks, args[0]), *args[1:])
        if function in calls.BACKWARD:
            return self._with_callbacks(function, *args, **kwargs)
        if update := updates.get(function):
            return self._update(update, args, kwargs)
        if function is torch.nn.functional.one_hot:
            return self._one_hot(*args, **kwargs)
        if function in calls.LEGACY_CONSTRUCTORS:
            with untrapped(args[0]):
                return function(*args, **kwargs)
        if function in calls.READ_INTEGERS:
            self._compute_integers(tensors_in((args, kwargs)))
        elif function in calls.INDEXING:
            self._compute_integers(_listed_tensors(args[1]))
        if function not in calls.RECURRENT:
            return function(*args, **kwargs)
        with without_onednn():  # with it, a whole layer is one opaque operator
            return function(*args, **kwargs)

    def _with_callbacks(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The engine may call hooks and the like, whose calls into torch must come here too."""
        if self.mode.queue.is_replaying:
            return function(*args, **kwargs)
        torch._C._push_on_torch_function_stack(self)
        try:
            return redispatch_function(function, (), args, kwargs)
        finally:
            torch._C._pop_torch_function_stack()

    def _read(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if (function is Tensor.__repr__ or (function is Tensor.__format__ and args[0].ndim)) and args[0].requires_grad:
            self.leave_path("a tensor is printed with its grad_fn")
        with self.mode.absent():
            return self.mode.read(function, args, kwargs)

    def _compute_integers(self, tensors: Any) -> None:
        integers = [tensor for tensor in tensors if not tensor.is_floating_point()]
        if integers:
            self.leave_path("PyTorch reads integers through a pointer")
            self.mode.read(pointer_read, tuple(integers), {})

    def _one_hot(self, tensor: Tensor, num_classes: int = -1) -> Any:
        """PyTorch would check the labels by reading their extremes, which only matters if it has to count them."""
        if num_classes < 1 or not is_plain(tensor):
            return torch.nn.functional.one_hot(tensor, num_classes)
        with self.mode.absent(), self.lock:
            return self.mode.defer(operator_of(aten.one_hot.default), (tensor, num_classes), {})

    def _update(self, update: Update, lists: Args, settings: Kwargs) -> None:
        if not update.accepts(lists, settings):
            return update.stock(*lists, **settings)  # type: ignore[no-any-return]
        unscale(lists[1], settings)
        queue = self.mode.queue
        with Bare():
            threads.make_way(tensors_in(lists), writes=False)
            with self.lock:
                for operation in update.operations(queue, lists, settings):
                    queue.enqueue(operation, queue.roots_read(operation.operands()))
        torch._C._increment_version([x for x in tensors_in((lists[0], lists[2:])) if not x.is_inference()])

    def _call_openly(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        """For the user's own function that asks for `__torch_function__`. Its calls into torch come here."""
        self.leave_path(f"{_name_of(function)} is not PyTorch's")
        return self._with_callbacks(function, *args, **kwargs)

    def _escape(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        self.settle(f"{_name_of(function)} gives access to a tensor's memory")
        with self.mode.absent():
            threads.make_way(tensors_in(args), writes=True)
            if function is Tensor.__dlpack__:
                sharing.lent.add(args[0].untyped_storage())
            return function(*args, **kwargs)

    def _leave_to_pytorch(self, function: Any, args: Args, kwargs: Kwargs, reason: str) -> Any:
        self.settle(reason)
        with self.mode.absent():
            result = function(*args, **kwargs)
        self.memory.report.note(_name_of(function), current_site(), reason)
        return result

    def _step_aside(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        result = self._leave_to_pytorch(
            function, args, kwargs, "nested tensors follow, and so does the rest of the step"
        )
        self.is_aside = True
        self.aside = torch._C.DisableTorchFunction()
        self.aside.__enter__()
        return result

    # Handlers, which come before any path is tried

    def differentiate(self, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
        kwargs = kwargs or {}
        if self.depth or (self.branches is None and self.builder is None):
            return self._defer(function, args, kwargs, None)
        leaves = self.leaves.copy()
        if self.branches is None:
            for leaf in leaves:
                if self.mode.queue.has_value(leaf):
                    graphs.inspect_accumulator(leaf)
        is_unknown = any(
            self.register_of(tensor) is None and tensor.requires_grad for tensor in tensors_in((args, kwargs))
        )
        if (
            is_unknown
            or (kwargs.get("create_graph") and function is not torch.autograd.grad)
            or not all(map(graphs.is_plain_leaf, leaves))
        ):
            self.leave_path("the backward pass has hooks, or is not confined to the path")
            return self._defer(function, args, kwargs, None)
        before = [leaf.grad for leaf in leaves]
        result, after = self.call(graphs.differentiate, (function, args, kwargs, leaves, before), None)
        for leaf, old, new in zip(leaves, before, after, strict=True):
            if new is not old:
                leaf.grad = new
        return result

    def construct(self, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
        kwargs = kwargs or {}
        is_method = function in calls.LEGACY_CONSTRUCTORS
        data = args[is_method] if len(args) > is_method else kwargs.get("data", kwargs.get("obj"))
        if isinstance(data, Tensor) or self.is_aside:
            return self.call(function, args, kwargs)
        with self.mode.absent() if self.depth else contextlib.nullcontext():
            if listed := list(tensors_in(data)):
                self.leave_path("a tensor is made from a list of tensors")
                with past_trap():
                    self.mode.read(pointer_read, tuple(listed), {})
            with past_trap(), untrapped(args[0]) if is_method else contextlib.nullcontext():
                result = function(*args, **kwargs)
        if self.is_whole and is_plain(result) and not listed:
            with Bare():
                self.mode.queue.note_constant(result)
        return result


def pointer_read(*tensors: Tensor) -> None:
    """Stands for native code that reads these tensors."""


def _listed_tensors(index: Any) -> list[Tensor]:
    """A list in an index becomes a tensor out of the dispatcher's sight."""
    parts = index if type(index) is tuple else (index,)
    return [tensor for part in parts if type(part) in (list, tuple) for tensor in tensors_in(part)]


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", None)
    return getattr(function.__self__, "__name__", name) if name in ("__get__", "__set__") else name or str(function)


def _is_pytorchs(function: Any) -> bool:
    return not hasattr(function, "__code__") or is_library_module(function.__module__)


def _push_lowest(mode: Run) -> None:
    """The user's modes must see each call first, and only a default device has to stay at the very bottom."""
    others = []
    while (count := torch._C._len_torch_function_stack()) and not isinstance(
        torch._C._get_function_stack_at(count - 1), DeviceContext
    ):
        others.append(torch._C._pop_torch_function_stack())
    for item in (mode, *reversed(others)):
        torch._C._push_on_torch_function_stack(item)


def _remove(mode: Run) -> None:
    if mode.is_aside:
        mode.aside.__exit__(None, None, None)
    others = []
    while torch._C._len_torch_function_stack() and (top := torch._C._pop_torch_function_stack()) is not mode:
        others.append(top)
    for item in reversed(others):
        torch._C._push_on_torch_function_stack(item)
