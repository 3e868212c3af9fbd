"""Exports a function under activation checkpointing as a plain call. The library plans its own recomputation."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import checkpoint

from .. import _torch
from .._deferring import threads
from .._sites import refusal
from .._tensors import tensors_in
from .dry_run import DryRun
from .loan import Loan

_stock: Any = vars(checkpoint).get(_torch.CHECKPOINT_IMPL)
_whole: Any = vars(checkpoint.checkpoint)["__wrapped__"]
_OPTIONS = {
    "use_reentrant": None,
    "preserve_rng_state": True,
    "context_fn": checkpoint.noop_context_fn,
    **dict.fromkeys(("determinism_check", "debug", "early_stop")),
}


def replace_checkpoint(loan: Loan) -> None:
    if _stock:
        loan.replace(vars(checkpoint), _torch.CHECKPOINT_IMPL, call_without_checkpoint)
    else:
        loan.replace(vars(_whole), _torch.DYNAMO_DISABLE, _stand_in_for_whole)


def is_stand_in(function: object) -> bool:
    """Whether it leads straight to `call_without_checkpoint`, with the function as its first argument."""
    return function is (call_without_checkpoint if _stock else checkpoint.checkpoint)


def _stand_in_for_whole(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not isinstance(threads.current_run(), DryRun):
        return _whole(function, *args, **kwargs)
    options = {name: kwargs.pop(name, default) for name, default in _OPTIONS.items()}
    return call_without_checkpoint(function, args, kwargs, **options)


def call_without_checkpoint(function: Callable[..., Any], args: Any, kwargs: Any, **options: Any) -> Any:
    """Takes the place of PyTorch's. It refuses the cases in which eager mode's second run would show."""
    run = threads.current_run()
    if not isinstance(run, DryRun):
        return _stock(function, args, kwargs, **options)
    if options["context_fn"] is not checkpoint.noop_context_fn or not options["preserve_rng_state"]:
        raise refusal("checkpoint() cannot be exported with context_fn, or without preserve_rng_state", "leave it out")
    queue = run.mode.queue
    start, is_reentrant = len(queue.tape.operations), options["use_reentrant"] is not False
    has_graph = not is_reentrant or any(tensor.requires_grad for tensor in tensors_in(args))
    with torch.set_grad_enabled(torch.is_grad_enabled() and has_graph):
        result = function(*args, **kwargs)
    written = queue.roots_read(slot for operation in queue.tape.operations[start:] for slot in operation.writes)
    if not written.isdisjoint(queue.originals.keys() - queue.supplies.keys()):
        raise refusal("a function under checkpoint() changes a tensor, and would do so twice", "call it directly")
    return result
