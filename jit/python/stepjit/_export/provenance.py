"""Follows numbers further than a skipped call can.

A number that is read from a tensor is a source like any other, since an exported step can compute with it and check it
before it changes anything. Small integers are followed too, as copies that are objects of their own.
"""

import operator
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import _torch
from .._sites import Site, current_site
from .._skipping.heap import Heap
from .._skipping.provenance import Numbers
from .._skipping.sources import Source, Then, is_number
from .._tensors import storage_of
from .dry_run import DryRun


class FollowedNumbers(Numbers):
    run: DryRun

    def __init__(self, heap: Heap, run: DryRun) -> None:
        super().__init__(heap, run)
        self.sites: dict[Source, Site] = {}  # of those that arithmetic gives
        self.scalars: dict[int, Source] = {}  # by storage: the tensors that are made of one number
        self.awaits_result = False

    def note_read(self, value: Any) -> None:
        if type(value) is list:
            for item in value:
                self.note_read(item)
        elif is_number(value):
            self.heap.add(Source(None, (), value, "a tensor's value"))

    def compute(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Then:
        def derive(result: object) -> None:
            self.heap.derive(function, args, result)
            self.sites[self.heap.sources[-1]] = site

        site, self.awaits_result = current_site(), True
        return derive

    def trace_into_operator(self, name: str, numbers: list[Any], start: int, result: Any, has_options: bool) -> None:
        """Also follows a number into `torch.tensor(x)`, and into `data[i]` unless a gradient is going to need it."""
        tape, source = self.run.mode.queue.tape, self.heap.find(numbers[0]) if len(numbers) == 1 else None
        operations = tape.operations[start:]
        is_index = name in ("__getitem__", "select") and [it.name for it in operations] == ["aten.select.int"]
        if _torch.are_functorch_transforms_active():  # which hide the graph that the result is part of
            for number in numbers:
                self.heap.fix(number)
        elif source and name in ("tensor", "as_tensor"):
            self.scalars[storage_of(result)] = source
        elif source and is_index and not result.requires_grad and tape.literals[operations[0].args[2]] == source.value:
            self.literals[operations[0].args[2]] = source
        else:
            super().trace_into_operator(name, numbers, start, result, has_options)

    def bounds_of(self, tensor: Tensor, index: object) -> list[int]:
        """Those of a slice that may move, as in `data[i : i + n]`."""
        bounds = [index.start, index.stop] if type(index) is slice and index.step is None else []
        is_movable = tensor.ndim and not tensor.requires_grad and all(type(bound) is int for bound in bounds)
        return bounds if is_movable and all(map(self.heap.find, bounds)) else []

    def trace_into_slice(self, size: int, bounds: list[int], start: int, result: object) -> None:
        """Its length must stay the same."""
        operations, (first, end) = self.run.mode.queue.tape.operations[start:], bounds
        if len(operations) != 1 or not 0 <= first <= end <= size:
            for bound in bounds:
                self.heap.fix(bound)
            return
        self.literals |= zip(operations[0].args[2:], filter(None, map(self.heap.find, bounds)), strict=False)
        for function, args in (operator.ge, (first, 0)), (operator.le, (end, size)), (operator.sub, (end, first)):
            self.heap.derive(function, args, value := function(*args))
            self.heap.fix(value)
