"""Decides what becomes of each operator that PyTorch dispatches during a step.

The mode sits below autograd and autocast, so it sees the backward pass and all casts as plain operators. An operator
waits on the queue if the sizes of its results are known without running it, or once a count has been read. Any other is
a *cut*: all that waits runs first, and then PyTorch runs the operator. Nothing is ever undone.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _torch
from .._dispatcher import Bare, with_lazy_signs
from .._native import call_untraced, is_trapped
from .._recording.operators import Operator, aten, decomposition_of, functional_form, operator_of
from .._recording.probes import Forecast, Probe, Target, depends_on_data
from .._recording.recorder import Unrecordable, adoption
from .._sites import is_library_file
from .._tape import Layout, Operation, Slot
from .._tensors import DTYPES, flaw_of, is_inexact, span_of, tensors_in
from . import counted, ctc, threads
from .clamps import WIDENINGS
from .draws import REWRITES, independent_draw
from .handlers import is_caught
from .queue import Queue

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# These are the step's own communication, which compiled code would ask of the same process group.
_COLLECTIVES = ("allreduce_", "broadcast_", "all_reduce", "all_reduce_", "broadcast", "wait_tensor")


class Read(NamedTuple):
    """Python has seen the value of a tensor."""

    position: int  # the length of the tape then
    function: Any
    slots: tuple[Slot, ...]
    value: Any


class Mode:
    supports_higher_order_operators = False
    is_dry = False  # then the tape is for other data, so no size may come from a read

    def __init__(self, queue: Queue, lock: Any) -> None:
        self.queue, self.lock, self.report = queue, lock, queue.memory.report
        self.thread = threading.get_ident()
        self.cuts: list[str] = []  # why, each time that a tape had to end early
        self.reads: list[Read] = []
        self.is_whole = False  # whether the tape should say all that a call does
        self.probe: Callable[..., Probe] = Probe
        self.outer_frames = 0  # of the stack, whose handlers are too far out to matter
        self.nesting = 0  # of the operators that are being dispatched

    def __enter__(self) -> None:
        _torch.push_on_torch_dispatch_stack(self)  # type: ignore[arg-type]  # any class will do

    def __exit__(self, *exception: object) -> None:
        _torch.pop_torch_dispatch_stack(None)

    def is_on_top(self) -> bool:
        count = _torch.len_torch_dispatch_stack()
        return count > 0 and _torch.get_dispatch_stack_at(count - 1) is self

    @contextlib.contextmanager
    def absent(self) -> Iterator[None]:
        was_on_top = self.is_on_top()
        if was_on_top:
            self.__exit__()
        try:
            yield
        finally:
            if was_on_top:
                self.__enter__()

    def __torch_dispatch__(self, func: Any, types: object, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        kwargs = kwargs or {}
        if threading.get_ident() != self.thread and not self.queue.is_replaying:
            return func(*args, **kwargs)  # a callback on a worker, which has inherited this thread's modes
        if self.is_whole and not types:  # a proof trusts all that happens here, unless a subclass has a say
            return call_untraced(self._take, func, args, kwargs)
        return self._take(func, args, kwargs)

    def _take(self, func: Any, args: Args, kwargs: Kwargs) -> Any:
        with _torch.DisableTorchFunction():
            if len(threads.runs) > 1 and not self.queue.is_replaying:
                threads.make_way(filter(is_trapped, tensors_in((args, kwargs))), writes=False)
            with self.lock:
                operator = operator_of(func)
                if not self.nesting and not operator.is_view and _is_from_extension():
                    return self.cut(operator, args, kwargs, "native code calls it, which may read any memory")
                self.nesting += 1
                try:
                    return self.dispatch(operator, args, kwargs)
                except Unrecordable:
                    self.end_early("a tensor is read as another dtype")
                    return self.dispatch(operator, args, kwargs)
                finally:
                    self.nesting -= 1

    def end_early(self, reason: str) -> None:
        self.cuts.append(f"{self.queue.site}: {reason}")
        self.queue.end_tape()

    def cut(self, operator: Operator, args: Args, kwargs: Kwargs, reason: str | None) -> Any:
        """Without a reason, it is no work that compiled code could do."""
        self.end_early(f"{operator.name} runs in PyTorch")
        threads.make_way(operator.targets(args, kwargs), writes=True)
        with with_lazy_signs():
            result = operator.overload(*args, **kwargs)
        if reason:
            self.report.note(operator.name, self.queue.site, reason)
        return result

    def dispatch(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        overload = operator.overload
        if overload.namespace in ("profiler", "prim") or _touches_no_data(operator, args, kwargs):
            return overload(*args, **kwargs)
        if operator.expansion:
            return self._rewrite(operator.expansion, args, kwargs)
        if not operator.is_aten:
            is_collective = "c10d" in overload.namespace and _torch.opname(overload) in _COLLECTIVES
            return self.cut(operator, args, kwargs, None if is_collective else "it is not one of ATen's operators")
        if flaw := _flaw_in(args, kwargs):
            if self._has_only_conjugates(operator, args, kwargs):
                return self._with_conjugates(operator, args, kwargs)
            return (
                overload(*args, **kwargs)
                if operator.is_view and overload is not aten.lift_fresh.default
                else self.cut(operator, args, kwargs, flaw)
            )
        if special := _SPECIAL.get(overload):
            return special(self, *args, **kwargs)
        if (widen := WIDENINGS.get(overload)) and (result := self._rewrite(widen, args, kwargs)) is not NotImplemented:
            return result
        if operator.is_view:
            return self._view(operator, args, kwargs)
        if operator.reshapes_in_place:
            return self._reshape_in_place(operator, args, kwargs)
        if operator.may_draw:
            return self._draw(operator, args, kwargs)
        if depends_on_data(operator, args):
            return self._count(operator, args, kwargs)
        if (
            operator.written
            and (not operator.is_native or "out" in kwargs)
            and (functional := functional_form(overload))
        ):
            return self._write_by_copy(operator, operator_of(functional), args, kwargs)
        return self.defer(operator, args, kwargs)

    def _rewrite(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        with self:
            return function(*args, **kwargs)

    def _count(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        rewrite = counted.OPERATORS.get(operator.overload)
        if rewrite and (result := self._rewrite(rewrite, args, kwargs)) is not NotImplemented:
            return result
        return self.cut(operator, args, kwargs, "the sizes of its results, or a Python value, depend on data")

    def count_of(self, mask: Tensor, least: int) -> int:
        """The number of its true elements, as a size. It is known to be no less than `least`."""
        return int(mask.count_nonzero().item())

    def _view(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        result = self.queue.record_view(operator, args, kwargs)
        for tensor in tensors_in(result):
            self.queue.trap(tensor)
        return result

    def _has_only_conjugates(self, operator: Operator, args: Args, kwargs: Kwargs) -> bool:
        """Whether all that is wrong is that it reads conjugate views, which have been taken on this tape."""
        flawed = [tensor for tensor in tensors_in((args, kwargs)) if flaw_of(tensor)]
        if not flawed or operator.reshapes_in_place or any(map(flaw_of, operator.targets(args, kwargs))):
            return False
        return all(it.is_conj() and not flaw_of(aten._conj.default(it)) and self.queue.knows(it) for it in flawed)

    def _with_conjugates(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        def resolved(tensor: Tensor) -> Any:
            if not tensor.is_conj():
                return tensor
            memory = self._view(operator_of(aten._conj.default), (tensor,), {})
            return self.defer(operator_of(aten._conj_physical.default), (memory,), {})

        if operator.is_view:
            return self._view(operator, args, kwargs)
        return self.dispatch(operator, *_torch.pytree.tree_map_only(Tensor, resolved, (args, kwargs)))

    def _reshape_in_place(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        tensor, overload = args[0], operator.overload
        is_resize = overload in (aten.resize_.default, aten.resize_as_.default)
        if (
            is_resize
            and not kwargs
            and tuple(args[1].shape if isinstance(args[1], Tensor) else args[1]) == tensor.shape
        ):
            return tensor
        view = functional_form(overload)
        if not view or not operator_of(view).is_view:
            return self.cut(operator, args, kwargs, None)
        slot = self.queue.slot_of(self._view(operator_of(view), args, kwargs))
        self.queue.bind(overload(*args, **kwargs), slot)
        return tensor

    def _draw(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if (rewrite := REWRITES.get(operator.overload)) and (
            result := self._rewrite(rewrite, args, kwargs)
        ) is not NotImplemented:
            return result
        draw = None if "out" in kwargs else independent_draw(operator, args, kwargs)
        if draw is None:
            return self.cut(operator, args, kwargs, "the numbers that it draws depend on data")
        drawn = self.queue.add_draw(draw)
        if operator.written:
            return self.defer(operator_of(aten.copy_.default), (args[0], drawn), {})
        return self.defer(operator_of(aten.clone.default), (drawn,), {})

    def _write_by_copy(self, operator: Operator, functional: Operator, args: Args, kwargs: Kwargs) -> Any:
        """An in-place or `out=` form becomes the functional one and a copy, if its own kernel accepts the call."""
        targets = operator.targets(args, kwargs)
        forecast = self.probe(operator, args, kwargs, targets).forecast(self.queue.has_value)
        may_grow = operator.written[0] in kwargs and not any(target.untyped_storage().nbytes() for target in targets)
        if forecast is None or (forecast.obstacle and not may_grow):
            return self.defer(operator, args, kwargs)
        values = self.dispatch(functional, args, {k: v for k, v in kwargs.items() if k not in operator.written})
        for target, value in zip(targets, tensors_in(values), strict=True):
            if target.shape != value.shape:
                self.queue.trap(target.set_(self._empty_like(value, target.dtype)))
            self.defer(operator_of(aten.copy_.default), (target, value), {})
        if not _torch.schema(operator.overload).returns:
            return None
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _empty_like(self, tensor: Tensor, dtype: torch.dtype) -> Any:
        return self.defer(operator_of(aten.empty_like.default), (tensor,), {"dtype": dtype})

    def defer(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        queue, targets = self.queue, operator.targets(args, kwargs)
        probe = self.probe(operator, args, kwargs, targets)
        forecast = probe.forecast(queue.has_value)
        if forecast is None:  # nearly always a mistake in the step, for PyTorch to word
            before = list(map(Layout.of, targets))
            result = self.cut(operator, args, kwargs, "its first run needs real operands")
            probe.learn(result, args, kwargs, targets, before)
            return result
        if obstacle := forecast.obstacle or _addresses_storage(operator, args):
            return self.cut(operator, args, kwargs, obstacle)
        if forecast.decomposes:
            decomposition = decomposition_of(operator.overload)
            assert decomposition
            return self._adopt(self._rewrite(decomposition, args, kwargs), forecast.results)
        if not operator.is_native:
            self.report.announce(operator.name, queue.site, "the library lacks it")
        if queue.is_full():
            self.end_early("the tape is full")
        result = self._enqueue(operator, args, kwargs, targets, forecast)
        if queue.waiting and _may_fail_on_data(operator, args):
            queue.fallible.add(queue.waiting[-1].position)
            if is_caught(self.outer_frames):
                queue.flush()
        return result

    def _enqueue(
        self, operator: Operator, args: Args, kwargs: Kwargs, targets: list[Tensor], forecast: Forecast
    ) -> Any:
        queue = self.queue
        encoded, keywords = queue.encode_call(args, kwargs)
        operation = Operation(operator.name, encoded, keywords, None, (), operator.overload)
        reads = queue.roots_read(operation.operands())
        writes = tuple([queue.slot_of(target) for target in targets])
        if queue.unwritten and not operator.reads_only_layout and (reads - queue.roots_read(writes)) & queue.unwritten:
            self.end_early("a tensor that was made empty is filled by native code")
            return self._enqueue(operator, args, kwargs, targets, forecast)

        result, results = self._results(forecast.results, targets)
        if "pin_memory" in operator.parameters and "dtype" not in kwargs and isinstance(result, Tensor):
            keywords += (("dtype", result.dtype),)  # a factory's default may not be the library's
        queue.enqueue(Operation(operator.name, encoded, keywords, results, writes, operator.overload), reads)
        if operator.is_uninitialised and result.numel():
            queue.unwritten.add(results)
        return list(result) if operator.returns_list else result

    def _results(self, expected: Any, targets: list[Tensor]) -> tuple[Any, Any]:
        """Pending tensors, and their slots."""
        if type(expected) is Layout:
            return self.queue.add_result(expected)
        if type(expected) is not tuple:
            return targets[expected.position] if type(expected) is Target else None, None
        made = [self._results(item, targets) for item in expected]
        return tuple([pair[0] for pair in made]), tuple([pair[1] for pair in made])

    def _adopt(self, parts: Any, layouts: Any) -> Any:
        """Lets the results of a decomposition stand for those of the operator, with their layout and own memory."""
        if type(layouts) is tuple:
            results = [self._adopt(*pair) for pair in zip(parts, layouts, strict=True)]
            return results if type(parts) is list else tuple(results)
        if layouts is None:
            return None
        part = self.queue.slot_of(parts)
        result, slot = self.queue.add_result(layouts)
        self.queue.enqueue(adoption(part, slot), self.queue.roots_read([part]))
        return result

    def read(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        """For a function that takes tensors' values into Python, and keeps no way to their memory."""
        queue, tensors = self.queue, list(tensors_in((args, kwargs)))
        with Bare():
            threads.make_way(filter(is_trapped, tensors), writes=False)
            with self.lock:
                if any(map(flaw_of, tensors)):
                    self.end_early("an unusual tensor is read")
                    tensors = []
                slots = tuple(map(queue.slot_of, tensors)) if self.is_whole else ()
                queue.compute(tensors)
                queue.reads += 1
        value = function(*args, **kwargs)
        if self.is_whole:
            self.reads.append(Read(len(queue.tape.operations), function, slots, value))
        return value

    def _constant(self, tensor: Tensor) -> Tensor:
        self.queue.note_constant(tensor)
        return tensor


def _touches_no_data(operator: Operator, args: Args, kwargs: Kwargs) -> bool:
    """Forward-mode differentiation has zeros without memory, and works out their sizes on the meta device."""
    if not (operator.is_aten or operator.overload.namespace == "prims"):
        return False
    first, device = args[0] if args else None, kwargs.get("device")
    if operator.overload is aten._efficientzerotensor.default or (device and device.type == "meta"):
        return True
    return isinstance(first, Tensor) and first.is_meta and not device and all(x.is_meta for x in tensors_in(args))


def _flaw_in(args: Args, kwargs: Kwargs) -> str | None:
    for tensor in tensors_in((args, kwargs)):
        if flaw := flaw_of(tensor):
            return f"an operand {flaw}"
    device, layout, dtype = kwargs.get("device"), kwargs.get("layout"), kwargs.get("dtype")
    if (device and device.type != "cpu") or layout not in (None, torch.strided) or dtype not in (None, *DTYPES):
        return "its result is not a dense CPU tensor of a usual dtype"
    return None


def _addresses_storage(operator: Operator, args: Args) -> str | None:
    """Compiled code knows nothing of the memory around an operand."""
    if "as_strided" not in operator.name:
        return None
    is_whole = span_of(args[0]) * args[0].element_size() == args[0].untyped_storage().nbytes()
    return None if is_whole else "it addresses the memory around its operand"


def _may_fail_on_data(operator: Operator, args: Args) -> bool:
    if operator.checks_values or not operator.is_native:
        return True
    return operator.divides and not any(map(is_inexact, tensors_in(args)))


def _is_from_extension() -> bool:
    """A call into torch passes through the package, so the user's own frame can only have called other native code."""
    node = _torch.current_autograd_node()
    if node is None:
        return False
    return not is_library_file(sys._getframe(3).f_code.co_filename) or "CppNode" in node.name()


def _reading(overload: _torch.OpOverload) -> Callable[..., Any]:
    return lambda mode, *args, **kwargs: mode.read(overload, args, kwargs)


def _as(overload: _torch.OpOverload) -> Callable[..., Any]:
    return lambda mode, *args: mode.defer(operator_of(overload), args, {})


def _linspace(mode: Mode, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's decomposition for bounds that are tensors rounds to integers in another way than its kernel."""
    numbers = tuple(mode.read(Tensor.item, (arg,), {}) if isinstance(arg, Tensor) else arg for arg in args)
    return mode.defer(operator_of(aten.linspace.default), numbers, kwargs)


def _aligning(overload: _torch.OpOverload) -> Callable[..., Any]:
    return lambda mode, *args: mode.defer(ctc.operator_for(overload), args, {})


def _conj(mode: Mode, value: Tensor | complex) -> Any:
    """A number that autograd has saved as a tensor comes here as a number."""
    if isinstance(value, Tensor):
        return mode._view(operator_of(aten._conj.default), (value,), {})
    return mode.defer(operator_of(aten.scalar_tensor.default), (value.conjugate(),), {"dtype": torch.complex128})


_SPECIAL: dict[_torch.OpOverload, Callable[..., Any]] = {
    **{read: _reading(read) for read in (aten._local_scalar_dense.default, aten.equal.default, aten.allclose.default)},
    aten._is_all_true.default: _as(aten.all.default),
    aten._is_any_true.default: _as(aten.any.default),
    aten.is_same_size.default: lambda mode, a, b: a.shape == b.shape,
    aten._has_same_storage_numel.default: lambda mode, a, b: aten._has_same_storage_numel(a, b),
    aten.is_set_to.default: lambda mode, a, b: a.is_set_to(b),
    aten.is_pinned.default: lambda mode, *args: False,
    aten._conj.default: _conj,
    **{overload: _aligning(overload) for overload in ctc.KERNELS},
    aten.lift_fresh.default: Mode._constant,
    **dict.fromkeys((aten.linspace.Tensor_Tensor, aten.linspace.Tensor_Scalar, aten.linspace.Scalar_Tensor), _linspace),
}
