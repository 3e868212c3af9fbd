"""Finds where a later call gets the memory of each tensor that the tape takes in, or that outlives the call."""

import functools
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from .. import _torch
from .._compiling.fragments import Fragment
from .._deferring.draws import Draw
from .._deferring.queue import Queue
from .._tape import Layout, Slot
from .._tensors import Window, span_of, storage_of, window_of
from .sources import Obstacle, Opcode, Source, Work
from .tensors import Tensors

_MAX_UNUSED_BYTES = 1 << 14  # written in about a microsecond


def allocator(layout: Layout, is_inference: bool = False) -> Callable[[], Tensor]:
    """It takes no memory of its own, and no default device or dtype can change what it makes."""
    with torch.inference_mode(False):
        like = torch.empty(0, dtype=layout.dtype, device="cpu")
    allocate = functools.partial(like.new_empty_strided, tuple(layout.sizes), tuple(layout.strides))
    return torch.inference_mode()(allocate) if is_inference else allocate


def _view_of(tensor: Tensor, sizes: tuple[int, ...], strides: tuple[int, ...], shift: int) -> Tensor:
    return tensor.detach().as_strided(sizes, strides, tensor.storage_offset() + shift)


def _fills(view: Tensor, root: Tensor) -> bool:
    is_dense = all(
        span_of(tensor) == tensor.numel() and not _torch.debug_has_internal_overlap(tensor) for tensor in (view, root)
    )
    return is_dense and view.dtype is root.dtype and view.numel() == root.numel() and not view.storage_offset()


class Storages:
    def __init__(self, work: Work, tensors: Tensors, queue: Queue) -> None:
        self.work, self.tensors, self.queue = work, tensors, queue
        self.outputs: dict[Slot, Source] = {}  # by root
        self.layouts: dict[Source, Layout] = {}  # in which those are made
        self.unused: list[Source] = []  # some of those
        self.draws: list[tuple[Source, Draw]] = []
        self._supplied: dict[int, tuple[Source, Window]] = {}  # by storage: draws and constants
        self._exposed: Counter[Source] = Counter()  # how many tensors that outlive the call lie on each
        self._used: set[Source] = set()
        self._written = {queue.tape.root(slot) for operation in queue.tape.operations for slot in operation.writes}
        for slot, supply in queue.supplies.items():
            if isinstance(supply, Draw):
                self.draws.append((Source(Opcode.CALL, (supply.function, *supply.args), None, "a random draw"), supply))
                self._supplied[storage_of(queue.values[slot])] = self.draws[-1][0], window_of(queue.values[slot])

    def changing_inputs(self) -> set[Slot]:
        """Those that will hardly hold the same data in the next call."""
        queue, heap = self.queue, self.tensors.heap
        changing = {slot for slot in self._written & queue.originals.keys() if slot not in queue.supplies}
        for slot in queue.tape.inputs:
            tensor = queue.originals[slot]
            source = heap.find(tensor)
            if (
                tensor.requires_grad
                or isinstance(queue.supplies.get(slot), Draw)
                or (source and source.is_from_arguments)
            ):
                changing.add(slot)
        return changing

    def output(self, root: Slot, layout: Layout, is_inference: bool = False) -> Source:
        if root not in self.outputs:
            is_switched = is_inference and not torch.is_inference_mode_enabled()
            self.outputs[root] = self.work.call(allocator(layout, is_switched))
            self.layouts[self.outputs[root]] = layout
        return self.outputs[root]

    def match(self, fragment: Fragment) -> None:
        """Adds the outputs that only the step's variables held when this fragment ran, if that spares a compile."""
        roots = {fragment.origins[root] for root in fragment.outputs}
        extra = sorted(roots - self.outputs.keys())
        if roots >= self.outputs.keys() and sum(self.queue.values[root].nbytes for root in extra) <= _MAX_UNUSED_BYTES:
            self.unused = [self.output(root, self.queue.tape.layouts[root]) for root in extra]

    def source_of(self, slot: Slot) -> Source:
        """For an input of the fragment."""
        if slot in self.outputs:
            return self.outputs[slot]
        tensor = self.queue.originals[slot]
        if old := self.tensors.old.get(id(tensor)):
            source, window = old.source, old.window
        else:
            source, window = self._owner(self.queue.values[slot], "an operand", is_shared=not self._is_written(slot))
        self._used.add(source)
        return self._view(source, window, window_of(self.queue.values[slot]), must_be_new=False)

    def escaping(self, tensor: Tensor, path: str, is_bare: bool) -> Source:
        """For a fresh tensor that outlives the call. A bare one is nothing to autograd."""
        root = self.queue.made.get(storage_of(tensor))
        if root is None:
            owner, window = self._owner(tensor, path, is_shared=False)
        else:
            whole = self.queue.values[root]
            if root not in self.outputs and _fills(tensor, whole):  # then it need not be made as a view
                whole = tensor
            owner = self.output(root, Layout.of(whole), tensor.is_inference())
            dtype, sizes, strides = self.layouts[owner]
            window = (storage_of(whole), 0, dtype, torch.Size(sizes), tuple(strides))
        self._exposed[owner] += 1
        self._used.add(owner)
        is_taken = self._exposed[owner] > 1 or owner.value is not None
        if not is_bare:
            self._exposed[owner] += 1  # a buffer could not give such a tensor again
        return self._view(owner, window, window_of(tensor), must_be_new=is_taken)

    def is_private(self, gradient: Source, last: Source) -> bool:
        """Whether a gradient is the only tensor on its memory, and the call has no use for the one before it."""
        is_alone = gradient in self.outputs.values() and self._exposed[gradient] == 1
        is_used = last in self._used or any(
            last in source.operands[: 3 if source.opcode is Opcode.STORE else None] for source in self.work.sources
        )
        return is_alone and not is_used

    def _is_written(self, slot: Slot) -> bool:
        storage = storage_of(self.queue.values[slot])
        return any(
            storage_of(self.queue.values[root]) == storage for root in self._written & self.queue.originals.keys()
        )

    def _owner(self, tensor: Tensor, path: str, is_shared: bool) -> tuple[Source, Window]:
        """The tensor with a source that this one is an alias of. With `is_shared`, all calls may have the same one."""
        storage = storage_of(tensor)
        if storage not in self._supplied and (constant := self.queue.constants.get(storage)) is not None:
            source = self.work.call(Tensor.clone, constant)
            if is_shared:
                source.opcode, source.operands = Opcode.VALUE, (constant,)
            self._supplied[storage] = source, window_of(constant)
        if storage in self._supplied:
            return self._supplied[storage]
        owners = [old for old in self.tensors.old.values() if old.window[0] == storage]
        if len(owners) != 1:
            raise Obstacle(f"has a tensor of unknown origin for {path}")
        return owners[0].source, owners[0].window

    def _view(self, owner: Source, whole: Window, part: Window, must_be_new: bool) -> Source:
        if part[1:] == whole[1:]:
            return self.work.call(Tensor.detach, owner) if must_be_new else owner
        if part[2] != whole[2]:
            raise Obstacle("views a tensor as another dtype")
        return self.work.call(_view_of, owner, tuple(part[3]), part[4], part[1] - whole[1])
