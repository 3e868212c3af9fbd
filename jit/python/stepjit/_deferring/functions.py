"""How a run makes the calls into torch that need more than the dispatch mode around them.

Each function here takes the run, and then the call. calls.py lists which of PyTorch's functions are of which kind.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function

from .. import _torch
from .._dispatcher import Bare, past_trap, untrapped
from .._following import graphs
from .._following.paths import may_end, should_end
from .._following.rules import name_of
from .._native import is_plain
from .._recording.operators import aten, operator_of, without_onednn
from .._sites import current_site, is_library_module
from .._tensors import grad_of, node_of, tensors_in
from . import calls, ctc, recurrent, sharing, splitting, stack, threads
from .mode import Args, Kwargs
from .queue import Queue
from .updates import unscale, updates

if TYPE_CHECKING:
    from .run import Run

Handler = Callable[["Run", Any, Args, Kwargs], Any]


def pointer_read(*tensors: Tensor) -> None:
    """Stands for native code that reads these tensors."""


def check_data() -> None:
    """A call that runs all that waits if some of it may fail on its data. It goes ahead of what cannot be put right."""


def hand_over() -> None:
    """A call that runs all that waits, since another thread is about to be given work."""


FLUSHES: dict[Callable[[], None], Callable[[Queue], None]] = {
    check_data: Queue.check_data,
    hand_over: Queue.flush,
    should_end: Queue.flush,
    may_end: lambda queue: None,
}


def announce(run: Run, flush: Callable[[], None]) -> None:
    """Makes one of those calls from outside PyTorch."""
    with stack.without(run):
        run.call(flush, (), None)


# Before any path is tried


def differentiate(run: Run, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
    if run.depth or not (run.builder or run.paths is not None):
        return run.defer(function, args, kwargs, False)
    leaves = run.leaves.copy()
    if run.builder:
        for leaf in filter(run.mode.queue.has_value, leaves):
            graphs.inspect_accumulator(leaf)
    if not all(map(graphs.is_plain_leaf, leaves)):
        run.leave_path("a leaf has hooks")
        return run.defer(function, args, kwargs, False)
    before = list(map(grad_of, leaves))
    result, after = run.call(graphs.differentiate, (function, args, kwargs or {}, leaves, before), None)
    for leaf, old, new in zip(leaves, before, after, strict=True):
        if new is not old:
            leaf.grad = new
    return result


_stock_engine = getattr(torch.autograd, _torch.ENGINE_RUN_BACKWARD)


@functools.wraps(_stock_engine)
def run_engine(*args: Any, **kwargs: Any) -> Any:
    """Takes the place of the entry to autograd's engine, which puts the run back among the modes for its callbacks."""
    run = threads.current_run() if threads.runs else None
    if run and run.enters_engine:
        run.enters_engine = False
        with stack.pushed(run):
            return _stock_engine(*args, **kwargs)
    if run and stack.holds(run) and _torch.is_torch_function_mode_enabled():  # PyTorch 2.10's `backward` asks no mode
        return handle_torch_function(run_engine, (), *args, **kwargs)
    return _stock_engine(*args, **kwargs)


def construct(run: Run, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
    """A tensor that is made from Python's data is simply a new input."""
    kwargs = kwargs or {}
    is_method = function in calls.LEGACY_CONSTRUCTORS
    data = args[is_method] if len(args) > is_method else kwargs.get("data", kwargs.get("obj"))
    if isinstance(data, Tensor) or run.aside:
        return run.call(function, args, kwargs)
    with run.mode.absent() if run.depth else contextlib.nullcontext(), past_trap():
        if listed := list(tensors_in(data)):
            run.leave_path("a tensor is made from a list of tensors")
            run.mode.read(pointer_read, tuple(listed), {})
        with untrapped(args[0]) if is_method else contextlib.nullcontext():
            result = function(*args, **kwargs)
    if run.is_whole and not listed and is_plain(constant := torch.func.debug_unwrap(result)):
        with Bare():
            run.mode.queue.note_constant(constant)
    return result


EARLY: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((*calls.BACKWARD, run_engine), differentiate),
    **dict.fromkeys(calls.CONSTRUCTORS, construct),
    **recurrent.EARLY,
    **splitting.EARLY,
}


# In place of the dispatch mode


def _leave_to_pytorch(reason: str, run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    run.settle(reason)
    with run.mode.absent():
        result = function(*args, **kwargs)
    run.memory.report.note(name_of(function), current_site(), reason)
    return result


def _step_aside(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    result = _leave_to_pytorch("nested tensors follow, and so does the rest of the step", run, function, args, kwargs)
    run.aside = _torch.DisableTorchFunction()
    run.aside.__enter__()
    return result


def _escape(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    run.settle(f"{name_of(function)} gives access to a tensor's memory")
    with run.mode.absent():
        threads.make_way(tensors_in(args), writes=True)
        if function is Tensor.data_ptr and is_plain(args[0]):
            sharing.lend(args[0])
        return function(*args, **kwargs)


def _to_numpy(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """A result that is only logged this way, as many are, need not end the path."""
    with run.mode.absent(), run.lock, past_trap():
        if not run.is_whole and not run.depth and is_plain(args[0]) and run.mode.queue.give_away(args[0]):
            return function(*args, **kwargs)
    return _escape(run, function, args, kwargs)


def _read(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if (function is Tensor.__repr__ or (function is Tensor.__format__ and args[0].ndim)) and args[0].requires_grad:
        run.leave_path("a tensor is printed with its grad_fn")
    with run.mode.absent(), past_trap():
        return run.mode.read(function, args, kwargs)


def _flush(run: Run, function: Any, args: Args, kwargs: Kwargs) -> None:
    with run.lock:
        FLUSHES[function](run.mode.queue)


_INSTEAD: dict[Any, Handler] = {
    **dict.fromkeys(calls.ESCAPES, _escape),
    **dict.fromkeys(calls.TO_NUMPY, _to_numpy),
    **dict.fromkeys(calls.READS, _read),
    **dict.fromkeys(calls.SPARSE_CONSTRUCTORS, functools.partial(_leave_to_pytorch, "it makes a sparse tensor")),
    calls.PACKS: _step_aside,
    **dict.fromkeys(FLUSHES, _flush),
}


def instead_of_dispatch(function: Any, has_other_mode: bool) -> Handler | None:
    if has_other_mode and function not in FLUSHES:
        return functools.partial(_leave_to_pytorch, "another dispatch mode must see its operators")
    if isinstance(function, _torch.HigherOrderOperator):
        return functools.partial(_leave_to_pytorch, "it takes other operators as arguments")
    if hasattr(function, "__code__") and not is_library_module(function.__module__):
        return functools.partial(_leave_to_pytorch, "it is not PyTorch's, and asks for __torch_function__")
    return _INSTEAD.get(function)


# Under the dispatch mode


def _leave_node_to_pytorch(gradients: object) -> None:
    """The engine puts the thread's modes back after each node."""
    if (run := threads.current_run()) and run.mode.is_on_top():
        run.settle("PyTorch checks the gradient of a complex decomposition")
        run.mode.__exit__()


def note_results(result: Any) -> None:
    """Under any mode, PyTorch leaves out the checks in the derivatives of complex singular vectors and eigenvectors."""
    for node in {node_of(tensor) for tensor in tensors_in(result) if tensor.is_complex()}:
        if node and node.name().startswith(("LinalgSvd", "LinalgEig")):
            node.register_prehook(_leave_node_to_pytorch)


def _with_callbacks(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """The engine may call the step's Python, such as a hook, whose own calls into torch must reach the run too."""
    run.enters_engine = not run.mode.queue.is_replaying
    try:
        return function(*args, **kwargs)
    finally:
        run.enters_engine = False


def _differentiate_on_path(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """A debugger's frames would make the engine copy gradients that it takes over in a replay, or the reverse."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        return function(lambda *given, **options: _with_callbacks(run, args[0], given, options), *args[1:])
    finally:
        sys.settrace(tracer)


def _compute_integers(run: Run, tensors: Iterable[Tensor]) -> None:
    if integers := tuple(tensor for tensor in tensors if not tensor.is_floating_point()):
        run.leave_path("PyTorch reads integers through a pointer")
        run.mode.read(pointer_read, integers, {})


def _read_integers(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if results := recurrent.padded_layers(function, args, kwargs):
        return results
    _compute_integers(run, tensors_in((args, kwargs)))
    with without_onednn() if function in calls.RECURRENT else contextlib.nullcontext():  # or a layer is one operator
        return function(*args, **kwargs)


def _ctc_loss(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Under a dispatch mode, PyTorch leaves lengths that are in tensors to its operators."""
    given = dict(zip(ctc.PARAMETERS, args, strict=False)) | kwargs
    operands = [given.get(name) for name in ctc.PARAMETERS]
    if ctc.is_padded(*operands):
        return function(*args, **kwargs)
    run.leave_path("the lengths of a CTC loss are in lists, or its targets in one row")
    _compute_integers(run, tensors_in(operands))
    if not (padded := ctc.padded(*operands)):
        return function(*args, **kwargs)
    options = {name: value for name, value in kwargs.items() if name not in ctc.PARAMETERS}
    return function(*padded, *args[len(padded) :], **options)


def _index(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """A list in an index becomes a tensor out of the dispatcher's sight."""
    parts = args[1] if type(args[1]) is tuple else (args[1],)
    _compute_integers(run, tensors_in([part for part in parts if type(part) in (list, tuple)]))
    return function(*args, **kwargs)


def _construct_like(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    with untrapped(args[0]):
        return function(*args, **kwargs)


def _one_hot(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """PyTorch would check the labels by reading their extremes, which only matters if it has to count them."""
    given = dict(zip(("tensor", "num_classes"), args, strict=False)) | kwargs
    labels, count = given.get("tensor"), given.get("num_classes")
    if not isinstance(labels, Tensor) or not is_plain(labels) or type(count) is not int or count < 1:
        return function(*args, **kwargs)
    with run.mode.absent(), run.lock:
        return run.mode.defer(operator_of(aten.one_hot.default), (labels, count), {})


def _update(run: Run, function: Any, lists: Args, settings: Kwargs) -> Any:
    update, queue = updates[function], run.mode.queue
    if not update.accepts(lists, settings):
        return update.stock(*lists, **settings)
    unscale(lists[1], settings)
    with Bare():
        threads.make_way(tensors_in(lists), writes=False)
        with run.lock:
            for operation in update.operations(queue, lists, settings):
                queue.enqueue(operation, queue.roots_read(operation.operands()))
    _torch.increment_version([tensor for tensor in tensors_in((lists[0], lists[2:])) if not tensor.is_inference()])
    return None


def _set_data(run: Run, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """The old data would be lost if the new were never computed."""
    with run.mode.absent():
        _flush(run, check_data, (), {})
    return function(*args, **kwargs)


_UNDER: dict[Any, Handler] = {
    **dict.fromkeys((*calls.BACKWARD, run_engine), _with_callbacks),
    **dict.fromkeys(calls.READ_INTEGERS, _read_integers),
    **dict.fromkeys(calls.CTC_LOSSES, _ctc_loss),
    **dict.fromkeys(calls.INDEXING, _index),
    **dict.fromkeys(calls.LEGACY_CONSTRUCTORS, _construct_like),
    graphs.differentiate: _differentiate_on_path,
    torch.nn.functional.one_hot: _one_hot,
    calls.SET_DATA: _set_data,
    recurrent.packed_call: recurrent.defer_packed_call,
}


def under_dispatch(function: Any) -> Handler | None:
    return _update if function in updates else _UNDER.get(function)
