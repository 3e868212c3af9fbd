"""Exports a function under activation checkpointing as a plain call. The library plans its own recomputation."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import checkpoint

from .._deferring import threads
from .._sites import refusal
from .._tensors import tensors_in
from .dry_run import DryRun

_stock: Any = vars(checkpoint).get("_checkpoint_impl")  # which PyTorch 2.10 lacks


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
