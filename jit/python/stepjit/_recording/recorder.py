"""Gives tensors their slots, and writes operators on a tape. It runs nothing but views.

A tensor is known by its window on a storage, and not by its Python object alone: autograd, `.data` and `nn.Parameter`
all make aliases that no operator shows, and an in-place reshape changes what an object means.
"""

from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._sites import NOWHERE
from .._tape import ADOPT, Layout, Operation, Slot, Tape
from .._tensors import Window, window_of
from .operators import Operator, aten, operator_of


class Unrecordable(Exception):
    """The tape has no way to name a tensor until all that is on it has run."""


class Recorder:
    def __init__(self) -> None:
        self.site = NOWHERE  # of what is being recorded
        self.start_tape()

    def start_tape(self) -> None:
        self.tape = Tape()
        self.made: dict[int, Slot] = {}  # by storage: the roots that operations make
        self._by_object: dict[int, tuple[Window, Slot]] = {}
        self._by_window: dict[Window, Slot] = {}

    def window_of(self, tensor: Tensor) -> Window:
        return window_of(tensor)

    def add_input(self, tensor: Tensor) -> Slot:
        return self.tape.input(Layout.of(tensor))

    def slot_of(self, tensor: Tensor) -> Slot:
        window = self.window_of(tensor)
        known = self._by_object.get(_torch.cdata(tensor))
        if known and known[0] == window:
            return known[1]
        root = self.made.get(window[0])
        if root is None:
            slot = self.add_input(tensor)
        elif (slot := self._by_window.get(window, -1)) < 0:
            slot = self._add_unseen_view(tensor, root)
        self._by_object[_torch.cdata(tensor)] = (window, slot)
        return slot

    def knows(self, tensor: Tensor) -> bool:
        """Whether its slot would be no new input."""
        window, known = self.window_of(tensor), self._by_object.get(_torch.cdata(tensor))
        return window[0] in self.made or bool(known and known[0] == window)

    def bind(self, tensor: Tensor, slot: Slot) -> Window:
        window = self.window_of(tensor)
        self._by_object[_torch.cdata(tensor)], self._by_window[window] = (window, slot), slot
        return window

    def forget(self, slots: Container[Slot]) -> None:
        """A tensor that has one of these will be met as an unseen view of its root."""
        self._by_object = {key: known for key, known in self._by_object.items() if known[1] not in slots}
        self._by_window = {window: slot for window, slot in self._by_window.items() if slot not in slots}

    def _add_unseen_view(self, tensor: Tensor, root: Slot) -> Slot:
        if self.tape.layouts[root].dtype != tensor.dtype:
            raise Unrecordable
        view, numbers = self.unseen_view(tensor, self.tape.layouts[root])
        args = root, *self.encode(numbers)
        slot: Slot = self._add_view(tensor, root)
        self.append(Operation(operator_of(view).name, args, (), slot, (), view))
        return slot

    def unseen_view(self, tensor: Tensor, root: Layout) -> tuple[_torch.OpOverload, tuple[Any, ...]]:
        """An operator that takes it from its root, and the other arguments. A row's are the same at all sizes."""
        for dim, stride in enumerate(root.strides if tensor.ndim == len(root.sizes) - 1 else ()):
            row, rest = divmod(int(tensor.storage_offset()), stride or 1)
            others = [(*it[:dim], *it[dim + 1 :]) for it in root[1:]]
            if others == [tensor.shape, tensor.stride()] and not rest and row < root.sizes[dim]:
                return aten.select.int, (dim, row)
        return strided_view(tensor)

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is int or kind is float or kind is bool:
            return self.tape.literal(value)
        if kind is list or kind is tuple:
            return tuple([self.encode(item) for item in value])
        return self.slot_of(value) if isinstance(value, Tensor) else value

    def encode_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        return self.encode(args), tuple([(name, self.encode(value)) for name, value in kwargs.items()])

    def append(self, operation: Operation) -> None:
        self.tape.append(operation, self.site)

    def add_root(self, tensor: Tensor, slot: Slot) -> None:
        self.tape.layouts[slot] = Layout.of(tensor)
        self.made[self.bind(tensor, slot)[0]] = slot

    def _add_view(self, result: Any, root: Slot) -> Any:
        """For the operation that is appended next."""
        if not isinstance(result, Tensor):
            return tuple([self._add_view(item, root) for item in result])
        tape, slot = self.tape, self.tape.new_slot()
        tape.layouts[slot], tape.roots[slot], tape.definitions[slot] = Layout.of(result), root, len(tape.operations)
        self.bind(result, slot)
        return slot

    def record_view(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A view that the library lacks stays off the tape. Its result is met as an unseen view, or as an input."""
        result = operator.overload(*args, **kwargs)
        if operator.overload is aten._conj.default:  # a slot stands for memory, whatever a view's bits say of it
            operator = operator_of(aten.alias.default)
        keeps_dtype = getattr(result, "dtype", None) in (None, args[0].dtype) or "view_as_" in operator.name
        if operator.is_native and "as_strided" not in operator.name and keeps_dtype:
            encoded, keywords = self.encode_call(args, kwargs)
            results = self._add_view(result, self.tape.root(encoded[0]))
            self.append(Operation(operator.name, encoded, keywords, results, (), operator.overload))
        return result


def strided_view(tensor: Tensor) -> tuple[_torch.OpOverload, tuple[Any, ...]]:
    return aten.as_strided.default, (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def adoption(part: Slot, result: Slot) -> Operation:
    return Operation(ADOPT, (part,), (), result, (), torch.clone)
