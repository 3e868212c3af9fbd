"""Makes a call whose sizes or course depend on data as several calls: reads, and operators that a path can hold."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _torch
from .._native import is_plain
from .._tensors import flaw_of, tensors_in
from . import control, counted, sparse, stack
from .mode import Args, Kwargs

if TYPE_CHECKING:
    from .run import Run

_COUNTED = counted.DIFFERENTIABLE | counted.UNDIFFERENTIABLE
_SIGNATURES = {function: inspect.signature(replacement) for function, replacement in _COUNTED.items()}


def fill(run: Run, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
    """A size that is a tensor is read in a call of its own, which a path can follow."""
    if Tensor in map(type, args):
        args = tuple([run.call(Tensor.item, (it,), None) if _is_one_integer(it) else it for it in args])
    return run.call(function, args, kwargs)


def _is_one_integer(value: object) -> bool:
    return type(value) is Tensor and value.dtype is torch.int64 and not value.ndim


def _is_outermost(run: Run) -> bool:
    return not run.depth and not _torch.len_torch_dispatch_stack()


def _may_split(run: Run) -> bool:
    """Whether several calls, with reads among them, may take the place of one."""
    return _is_outermost(run) and not run.mode.is_dry


def _may_count(run: Run, function: Any, args: Args, kwargs: Kwargs) -> bool:
    if not _is_outermost(run) or (run.mode.is_dry and function in counted.UNBOUNDED):
        return False
    try:
        _SIGNATURES[function].bind(*args, **kwargs)
    except TypeError:
        return False
    tensors = list(tensors_in((args, kwargs)))
    with _torch.DisableTorchFunction():
        needs_gradient = function in counted.UNDIFFERENTIABLE and any(tensor.requires_grad for tensor in tensors)
        return not needs_gradient and not any(map(flaw_of, tensors))


def count_first(run: Run, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
    if _may_count(run, function, args, kwargs or {}):
        with stack.pushed(run):
            if (result := _COUNTED[function](*args, **(kwargs or {}))) is not NotImplemented:
                return result
    return run.call(function, args, kwargs)


def multiply_sparse(run: Run, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
    with _torch.DisableTorchFunction():
        may_split = len(args) == 2 and not kwargs and _may_split(run) and sparse.is_product(*args)
        matrix = sparse.take_apart(args[0]) if may_split else None
    if matrix is None:
        return run.call(function, args, kwargs)
    with stack.pushed(run):
        return sparse.multiply(matrix, args[1])


def run_graphs(run: Run, function: Any, args: Args, kwargs: Kwargs | None) -> Any:
    """A branch or a loop of a graph becomes Python's own."""
    own = control.IN_GRAPHS[function.name()]
    has_options = any((kwargs or {}).values()) or len(args) != own.__code__.co_argcount
    if has_options or not _may_split(run) or _torch.peek_interpreter_stack():
        return run.call(function, args, kwargs)
    with stack.pushed(run):
        return own(*args)


def _only_if(is_needed: Callable[[Args], bool], handler: Callable[..., Any]) -> Callable[..., Any]:
    """For the functions that are called often, and seldom need their handler."""
    return lambda run, function, args, kwargs: (
        handler(run, function, args, kwargs) if args and is_needed(args) else run.call(function, args, kwargs)
    )


EARLY: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((torch.zeros, torch.ones, torch.empty), fill),
    **dict.fromkeys(_COUNTED, count_first),
    **dict.fromkeys(sparse.PRODUCTS, _only_if(lambda args: not is_plain(args[0]), multiply_sparse)),
    **dict.fromkeys(filter(None, (getattr(torch.ops.higher_order, it, None) for it in control.IN_GRAPHS)), run_graphs),
    Tensor.__getitem__: _only_if(lambda args: counted.has_mask(args[1]), count_first),
    torch.where: _only_if(lambda args: len(args) == 1, count_first),
}
