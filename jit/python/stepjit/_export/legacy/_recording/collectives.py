"""Puts the collectives of torch.distributed on a tape, and lends process groups to compiled code.

A recording sends nothing, since other ranks may not be recording: it goes on with this rank's own values. So it
must never stand as the call, and once a call has sent something, it must not need to be made again.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._ops import OpOverload

from .... import _native
from ...._native import Error
from ...._sites import refusal
from .._tape import Operation, Slot

if TYPE_CHECKING:
    from .recorder import Recorder

_REDUCTIONS = ("sum", "product", "min", "max")  # in the order of sj_reduction
_groups: weakref.WeakKeyDictionary[dist.ProcessGroup, int] = weakref.WeakKeyDictionary()


class Transport:
    """What compiled code calls to start a collective. It does not keep its process group from ending."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._group = weakref.ref(group)

    def all_reduce(self, tensor: Tensor, reduction: int) -> object:
        return self._live_group().allreduce(tensor, getattr(dist.ReduceOp, _REDUCTIONS[reduction].upper()))

    def broadcast(self, tensor: Tensor, root: int) -> object:
        return self._live_group().broadcast(tensor, root)

    def _live_group(self) -> Any:
        group = self._group()
        if group is None:
            raise Error("the step was recorded for a process group that has been destroyed; call stepjit.jit again")
        return group


def _or_default(group: Any) -> Any:
    return group or dist.group.WORLD


def _number_of(group: dist.ProcessGroup) -> int:
    if group not in _groups:
        _groups[group] = _native.add_group(Transport(group), group.rank(), group.size())
    return _groups[group]


class Work:
    """Stands in for the handle of an asynchronous collective."""

    def __init__(self, collectives: Collectives, tensor: Tensor, started: tuple[Slot, Slot], divisor: int) -> None:
        self._collectives, self._tensor, self._started, self._divisor = collectives, tensor, started, divisor

    def wait(self) -> bool:
        recorder, tape = self._collectives.recorder, self._collectives.recorder.tape
        if self in self._collectives.under_way:
            self._collectives.under_way.remove(self)
            with recorder.unobserved():
                result = tape.call("collective.wait", *self._started)
                if self._divisor != 1:
                    result = tape.call("aten.div.Tensor", result, tape.literal(self._divisor))
                recorder.save(self._tensor)
                slot = recorder.slot_of(self._tensor)
                tape.append(Operation("aten.copy_", (slot, result), (), None, (slot,)))
        return True

    def is_completed(self) -> bool:
        raise refusal("whether a collective has completed differs from call to call", "call wait()")

    def get_future(self) -> None:
        raise refusal("a compiled step has no futures", "call wait()")

    def __reduce_ex__(self, protocol: object) -> Any:
        raise refusal("the handle of a collective leaves the step", "wait for it inside")


class Collectives:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.under_way: list[Work] = []
        self.first: int | None = None  # the position of the first one on the tape

    def all_reduce(self, tensor: Tensor, op: Any, group: Any, async_op: bool) -> Work | None:
        kinds = (*_REDUCTIONS, "avg") if tensor.is_floating_point() else _REDUCTIONS
        kind = next((kind for kind in kinds if op == getattr(dist.ReduceOp, kind.upper())), None)
        if kind is None:
            raise refusal(f"all_reduce cannot be compiled with {op} on {tensor.dtype}", "use SUM, PRODUCT, MIN or MAX")
        if dist.get_rank(group) < 0:
            return None
        reduction, divisor = ("sum", dist.get_world_size(group)) if kind == "avg" else (kind, 1)
        return self._start("all_reduce", tensor, group, reduction, divisor, async_op)

    def broadcast(self, tensor: Tensor, src: Any, group: Any, async_op: bool, group_src: Any) -> Work | None:
        if dist.get_rank(group) < 0:
            return None
        src, group_src = (None if rank is None else int(rank) for rank in (src, group_src))
        root = dist.distributed_c10d._canonicalize_group_rank(_or_default(group), src, group_src)
        return self._start("broadcast", tensor, group, self.recorder.tape.literal(root), 1, async_op)

    def _start(self, name: str, tensor: Tensor, group: Any, how: object, divisor: int, is_async: bool) -> Work | None:
        recorder, tape = self.recorder, self.recorder.tape
        if tensor.is_complex():
            raise refusal(f"{name} cannot be compiled for complex numbers", "pass torch.view_as_real of the tensor")
        with recorder.unobserved():
            slot = recorder.slot_of(tensor)
            if recorder.before_use:
                recorder.before_use([tape.root(slot)])
            if self.first is None:
                self.first = len(tape.operations)
            args = (tape.call("aten.contiguous", slot), tape.literal(_number_of(_or_default(group))), how)
            started = (tape.new_slot(), tape.new_slot())
            tape.append(Operation(f"collective.{name}", args, (), started))
        work = Work(self, tensor, started, divisor)
        self.under_way.append(work)
        if is_async:
            return work
        work.wait()
        return None

    def dispatch(self, overload: OpOverload, args: tuple[Any, ...]) -> Any:
        """What reaches the dispatcher: the functional forms, which torch.compile makes, and all that is refused."""
        name = overload._opname if "functional" in overload.namespace else ""
        if name == "wait_tensor":
            return args[0]
        if name.removesuffix("_") not in ("all_reduce", "broadcast"):
            raise refusal(
                f"{overload} cannot be compiled", "of the collectives, a step may use all_reduce and broadcast"
            )
        tensor, how, group = args
        if isinstance(group, str):
            group = torch._C._distributed_c10d._resolve_process_group(dist.distributed_c10d.GroupName(group))
        if not name.endswith("_"):
            with self.recorder:
                tensor = tensor.clone()
        if name.startswith("broadcast"):
            self.broadcast(tensor, None, group, False, how)
        else:
            self.all_reduce(tensor, getattr(dist.ReduceOp, how.upper()), group, False)
        return tensor

    def finish(self) -> None:
        """Ends a run."""
        for work in list(self.under_way):
            work.wait()
        tape = self.recorder.tape
        for index in range(len(tape.operations) if self.first is None else self.first, len(tape.operations)):
            if tape.operations[index].name == "stepjit.require":
                problem = (
                    "Python depends on a tensor's data after a collective, when it is too late to take another path"
                )
                raise refusal(problem, "use torch.where, or decide before the first collective", tape.sites[index])
