"""Puts the collectives of torch.distributed on a dry run's tape, those of DistributedDataParallel included.

Nothing is sent. Where Python reads a value that a collective gives, it sees this rank's own.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _torch
from .._deferring import threads
from .._deferring.queue import Queue
from .._dispatcher import Bare
from .._recording.operators import aten
from .._sites import refusal
from .._tape import Layout, Operation, Slot

_REDUCTIONS = ("sum", "product", "min", "max")
_FIRST_BUCKET_BYTES = 1 << 20  # small, so that sending starts early


class Work:
    """The handle of a collective."""

    def __init__(self, queue: Queue, tensor: Tensor, started: tuple[Slot, Slot], divisor: int) -> None:
        self._queue, self._tensor, self._started, self._divisor = queue, tensor, started, divisor
        self._is_done = False

    def wait(self) -> bool:
        if not self._is_done:
            queue, self._is_done = self._queue, True
            with Bare():
                result = _call(queue, "collective.wait", self._started, lambda tensor, handle: tensor)
                if self._divisor != 1:
                    result = _call(queue, "aten.div.Tensor", (result, queue.encode(self._divisor)), aten.div.Tensor)
                target = queue.slot_of(self._tensor)
                copy = Operation("aten.copy_.default", (target, result), (), None, (target,), aten.copy_.default)
                queue.enqueue(copy, queue.roots_read(copy.args))
        return True


def _call(queue: Queue, name: str, args: tuple[Any, ...], eager: Callable[..., Any], results: Any = None) -> Any:
    operation = Operation(name, args, (), results or queue.tape.new_slot(), (), eager)
    queue.enqueue(operation, queue.roots_read(operation.operands()))
    return operation.results


class Collectives:
    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.starters: dict[Any, Callable[..., Work | None]] = (
            {dist.all_reduce: self._all_reduce, dist.broadcast: self._broadcast} if dist.is_available() else {}
        )
        self.replicas: list[Any] = []  # the DistributedDataParallel models that await a backward pass
        self._groups: list[Any] = []
        self._works: list[Work] = []

    def finish(self) -> None:
        for work in self._works:
            work.wait()

    def _all_reduce(self, tensor: Tensor, op: Any, group: Any, async_op: bool) -> Work | None:
        kinds = (*_REDUCTIONS, "avg") if tensor.is_floating_point() else _REDUCTIONS
        kind = next((kind for kind in kinds if op == getattr(dist.ReduceOp, kind.upper())), None)
        if kind is None:
            raise refusal(f"all_reduce cannot be exported with {op} on {tensor.dtype}", "use SUM, PRODUCT, MIN or MAX")
        reduction, divisor = ("sum", dist.get_world_size(group)) if kind == "avg" else (kind, 1)
        return self._start("all_reduce", tensor, group, reduction, async_op, divisor)

    def _broadcast(self, tensor: Tensor, src: Any, group: Any, async_op: bool, group_src: Any) -> Work | None:
        if dist.get_rank(group) < 0:
            return None
        root = _torch.canonicalize_group_rank(group or dist.group.WORLD, src, group_src)
        return self._start("broadcast", tensor, group, root, async_op)

    def broadcast_from_first(self, tensor: Tensor, group: Any) -> Work | None:
        return self._start("broadcast", tensor, group, 0, is_async=True)

    def _start(
        self, name: str, tensor: Tensor, group: Any, how: object, is_async: bool, divisor: int = 1
    ) -> Work | None:
        if dist.get_rank(group) < 0:
            return None
        queue, group = self.queue, group or dist.group.WORLD
        if group not in self._groups:
            self._groups.append(group)
        with Bare():
            dense = _call(queue, "aten.contiguous.default", (queue.slot_of(tensor),), Tensor.contiguous)
            args = (dense, *queue.encode((self._groups.index(group), how)))
            started = (queue.tape.new_slot(), queue.tape.new_slot())
            _call(queue, f"collective.{name}", args, lambda tensor, *rest: (tensor.clone(), None), started)
        self._works.append(work := Work(queue, tensor, started, divisor))
        if is_async:
            return work
        work.wait()
        return None

    def averaging_gradients(self, backward: Callable[[], Any]) -> Any:
        """Follows a backward pass with the work of the reducer, for each model that the pass has reached."""

        def marks(model: Any) -> list[tuple[int, int]]:
            return [
                (0, 0) if p.grad is None else (_torch.cdata(p.grad), _torch.version(p.grad)) for p in _trained(model)
            ]

        before = [(model, marks(model)) for model in self.replicas]
        result = backward()
        for model, old in before:
            reached = [now != then for now, then in zip(marks(model), old, strict=True)]
            if any(reached) and model in self.replicas:  # one function for the pass may call another
                if not all(reached):
                    raise refusal("DistributedDataParallel lacks a gradient", "use all its parameters in the loss")
                self.replicas.remove(model)
                self._average(model)
        return result

    def _average(self, model: Any) -> None:
        group, limit = model.process_group, model.bucket_bytes_cap
        with torch.no_grad():
            gradients = [p.grad.permute(Layout.of(p).order()) for p in reversed(_trained(model))]
            _exchange(
                gradients,
                [min(_FIRST_BUCKET_BYTES, limit), limit],
                lambda whole: self._start("all_reduce", whole / group.size(), group, "sum", is_async=True),
            )


def _trained(model: Any) -> list[Any]:
    named = model.module.named_parameters()
    return [p for name, p in named if p.requires_grad and name not in model.parameters_to_ignore]


def _exchange(tensors: list[Tensor], limits: list[int], start: Callable[[Tensor], Any]) -> None:
    """Runs a collective on the tensors, joined in buckets. The last of `limits` is for all further ones, in bytes."""
    buckets = [[tensors[at] for at in places] for places in _torch.bucket_assignment(tensors, limits)]
    works = [start(torch.cat([tensor.reshape(-1) for tensor in bucket])) for bucket in buckets]
    for bucket, work in zip(buckets, works, strict=True):
        work.wait()
        for tensor, piece in zip(bucket, work._tensor.split([tensor.numel() for tensor in bucket]), strict=True):
            tensor.copy_(piece.view(tensor.shape))


def replica_forward(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Takes the place of DistributedDataParallel's, whose reducer works out of the dispatcher's sight."""
    options = {
        "find_unused_parameters": model.find_unused_parameters,
        "static_graph": model.static_graph,
        "mixed_precision": model.mixed_precision,
        **_torch.hidden_options(model),
    }
    for option in filter(options.get, options):
        raise refusal(f"DistributedDataParallel cannot be exported with {option}", "do without it")
    run: Any = threads.current_run()
    buffers = [buffer for name, buffer in model.module.named_buffers() if name not in model.parameters_to_ignore]
    if model.will_sync_module_buffers() and buffers:
        with torch.no_grad():
            _exchange(
                [buffer.data for buffer in buffers],
                [model.broadcast_bucket_size],
                lambda whole: run.collectives.broadcast_from_first(whole, model.process_group),
            )
    result = model.module(*args, **kwargs)
    replicas = run.collectives.replicas
    if torch.is_grad_enabled() and model.require_backward_grad_sync and model not in replicas:
        replicas.append(model)
    return result


# What a watched call may use without being looked into. An exported step is for one rank of one group.
TRUSTED: frozenset[object] = frozenset(
    (Work.wait, dist.all_reduce, dist.broadcast, dist.get_rank, dist.get_world_size, dist.is_initialized)
    if dist.is_available()
    else ()
)
