"""Stands in for DistributedDataParallel while a step's Python runs.

PyTorch's reducer works out of a recorder's sight, and chooses its buckets from how the first backward pass went.
This does its work with plain operators and collectives, in buckets that follow from the model alone. So a rank
sends the same whether it runs one variant, another, or the step's Python.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ...._sites import refusal
from .._tape import Layout

Reader = Callable[[DistributedDataParallel, list[Any]], None]

_FIRST_BUCKET_BYTES = 1 << 20  # small, so that sending starts early

_lock = threading.Lock()
_replicas: dict[int, "_Replicas"] = {}  # by thread
_own_forward: list[Any] = []  # PyTorch's, while it is replaced


def _in_buckets(tensors: list[Tensor], first_limit: float, limit: float) -> list[list[Tensor]]:
    buckets: list[list[Tensor]] = []
    open_buckets: dict[torch.dtype, list[Tensor]] = {}
    for tensor in tensors:
        bucket = open_buckets.setdefault(tensor.dtype, [])
        if not bucket:
            buckets.append(bucket)
        bucket.append(tensor)
        if sum(member.nbytes for member in bucket) >= (first_limit if bucket is buckets[0] else limit):
            del open_buckets[tensor.dtype]
    return buckets


def _in_memory_order(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.permute(Layout(like.dtype, like.shape, like.stride()).order())


def _exchange(buckets: list[list[Tensor]], start: Callable[[Tensor], Any], divisor: int = 1) -> None:
    """Runs a collective on each bucket's tensors, joined."""
    joined = [torch.cat([(x / divisor if divisor > 1 else x).reshape(-1) for x in bucket]) for bucket in buckets]
    works = [start(whole) for whole in joined]
    for bucket, whole, work in zip(buckets, joined, works, strict=True):
        work.wait()
        for tensor, piece in zip(bucket, whole.split([tensor.numel() for tensor in bucket]), strict=True):
            tensor.copy_(piece.view(tensor.shape))


def _refuse_options(model: Any) -> None:
    options = {
        "find_unused_parameters": model.find_unused_parameters,
        "static_graph": model.static_graph,
        "mixed_precision": model.mixed_precision,
        "delay_all_reduce_named_params": model._delay_all_reduce_params,
        "a communication hook": model._comm_hooks or model._get_ddp_logging_data().get("comm_hook"),
        "a buffer hook": hasattr(model, "buffer_hook"),
        "join()": model._join_config.enable,
    }
    for option, is_used in options.items():
        if is_used:
            way_out = 'do without it, or use torch.compile(model, backend="stepjit")'
            raise refusal(f"DistributedDataParallel cannot be compiled with {option}", way_out)


def _broadcast_buffers(model: Any) -> None:
    buffers = [buffer for name, buffer in model.module.named_buffers() if name not in model.parameters_to_ignore]
    with torch.no_grad(), torch.autograd.grad_mode._unsafe_preserve_version_counter(tuple(buffers)):
        _exchange(
            _in_buckets(buffers, model.broadcast_bucket_size, model.broadcast_bucket_size),
            lambda whole: dist.broadcast(whole, group=model.process_group, async_op=True, group_src=0),
        )


class _Reduction:
    """Averages a model's gradients at the end of the backward pass that completes them."""

    def __init__(self, model: Any) -> None:
        self.group, self.limit = model.process_group, model.bucket_bytes_cap
        named = model.module.named_parameters()
        self.missing = {name: p for name, p in named if p.requires_grad and name not in model.parameters_to_ignore}
        self.parameters: list[Tensor] = list(self.missing.values())[::-1]  # as the backward pass is likely to go
        self.hooks = [
            torch.autograd.graph.get_gradient_edge(parameter).node.register_hook(lambda *_, name=name: self._note(name))
            for name, parameter in self.missing.items()
        ]

    def _note(self, name: str) -> None:
        if self.missing.pop(name, None) is not None and not self.missing:
            torch.autograd.Variable._execution_engine.queue_callback(self._average)

    def _average(self) -> None:
        with torch.no_grad():
            grads = [_in_memory_order(p.grad, like=p) for p in self.parameters if p.grad is not None]
            _exchange(
                _in_buckets(grads, min(_FIRST_BUCKET_BYTES, self.limit), self.limit),
                lambda whole: dist.all_reduce(whole, group=self.group, async_op=True),
                divisor=self.group.size(),
            )

    def check(self) -> None:
        if 0 < len(self.missing) < len(self.parameters):
            problem = f"DistributedDataParallel got no gradient for {next(iter(self.missing))}"
            raise refusal(problem, "let every parameter that requires one take part in the loss")


class _Replicas:
    """The models of one run."""

    def __init__(self, on_read: Reader | None) -> None:
        self.on_read = on_read
        self.reductions: list[tuple[DistributedDataParallel, _Reduction]] = []

    def forward(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        if self.on_read:
            readers = (_Replicas.forward, _Reduction.__init__, _refuse_options, _broadcast_buffers)
            self.on_read(model, [reader.__code__ for reader in readers])
        _refuse_options(model)
        if model.will_sync_module_buffers():
            _broadcast_buffers(model)
        result = model.module(*args, **kwargs)
        synchronises = torch.is_grad_enabled() and bool(model.require_backward_grad_sync)
        model.require_forward_param_sync = synchronises
        if synchronises and not any(owner is model and reduction.missing for owner, reduction in self.reductions):
            self.reductions.append((model, _Reduction(model)))
        return result


def _forward(model: DistributedDataParallel, *args: Any, **kwargs: Any) -> Any:
    replicas = _replicas.get(threading.get_ident())
    return (replicas.forward if replicas else _own_forward[0])(model, *args, **kwargs)


@contextlib.contextmanager
def standing_in(on_read: Reader | None = None) -> Iterator[None]:
    """Holds for this thread. `on_read` is told of each model, and of the code that is about to read its attributes."""
    thread, patched = threading.get_ident(), DistributedDataParallel
    if thread in _replicas or not (dist.is_available() and dist.is_initialized()):
        yield
        return
    with _lock:
        if not _replicas:
            _own_forward[:] = [patched.forward]
            patched.forward = _forward  # type: ignore[method-assign, assignment]
        replicas = _replicas[thread] = _Replicas(on_read)
    try:
        yield
        for _, reduction in replicas.reductions:
            reduction.check()
    finally:
        for hook in (hook for _, reduction in replicas.reductions for hook in reduction.hooks):
            hook.remove()
        with _lock:
            del _replicas[thread]
            if not _replicas:
                patched.forward = _own_forward[0]  # type: ignore[method-assign]
