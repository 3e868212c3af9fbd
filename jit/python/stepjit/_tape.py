"""The tape: operators as plain data.

Every tensor and every number has a slot. Even literals do, so two tapes that differ only in sizes and numbers have
equal lists of operations, and can share compiled code. A slot that owns its storage is a *root*; all others are views.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ._sites import Site

Slot = int
Number = bool | int | float

ADOPT = "adopt"  # an operation that is no operator: a copy of its argument, in the layout of its result


class Layout(NamedTuple):
    dtype: torch.dtype
    sizes: Sequence[int]
    strides: Sequence[int]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(tensor.dtype, tensor.size(), tensor.stride())

    @classmethod
    def contiguous(cls, dtype: torch.dtype, sizes: Sequence[int]) -> "Layout":
        return cls(dtype, sizes, tuple([math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]))

    def allocate(self) -> torch.Tensor:
        return torch.empty_strided(self.sizes, self.strides, dtype=self.dtype, device="cpu")

    def order(self) -> tuple[int, ...]:
        """The dimensions from the outermost in memory to the innermost."""
        return tuple(sorted(range(len(self.sizes)), key=lambda d: (-self.strides[d], self.sizes[d] == 1)))

    def significant_order(self) -> tuple[int, ...]:
        return tuple(d for d in self.order() if self.sizes[d] != 1) if 0 not in self.sizes else ()


class Operation(NamedTuple):
    """In arguments and results an int is a slot, a tuple is a list, and anything else stands for itself."""

    name: str
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    results: Any
    writes: tuple[Slot, ...] = ()
    eager: Any = None  # what runs it in PyTorch

    def operands(self) -> Iterator[Slot]:
        return slots_in((self.args, self.kwargs))

    def run(self, lookup: Callable[[Slot], Any]) -> Any:
        return self.eager(*fill(self.args, lookup), **{name: fill(value, lookup) for name, value in self.kwargs})


def slots_in(value: object) -> Iterator[Slot]:
    if type(value) is int:
        yield value
    elif type(value) is tuple:
        for item in value:
            if type(item) is int:
                yield item
            elif type(item) is tuple:
                yield from slots_in(item)


def fill(value: Any, lookup: Callable[[Slot], Any]) -> Any:
    """Arguments with each slot replaced by its value."""
    if type(value) is int:
        return lookup(value)
    return [fill(item, lookup) for item in value] if type(value) is tuple else value


def mapped(value: Any, function: Callable[[Slot], Slot]) -> Any:
    """Arguments or results with other slots."""
    if type(value) is tuple:
        return tuple([mapped(item, function) for item in value])
    return function(value) if type(value) is int else value


def paired(expected: Any, actual: Any) -> Iterator[tuple[Slot, Any]]:
    """Each slot among an operation's results, with its counterpart in a run's."""
    if type(expected) is tuple:
        for pair in zip(expected, actual, strict=True):
            yield from paired(*pair)
    elif expected is not None:
        yield expected, actual


class Tape:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.sites: list[Site] = []
        self.inputs: list[Slot] = []
        self.outputs: list[Slot] = []
        self.literals: dict[Slot, Number] = {}
        self.variables: set[Slot] = set()  # the literals that are expected to change, such as learning rates
        self.layouts: dict[Slot, Layout] = {}
        self.roots: dict[Slot, Slot] = {}  # of each view
        self.definitions: dict[Slot, int] = {}  # of each view: the index of its operation
        self.targets: dict[Slot, Slot] = {}  # of a fragment: the input that takes each root, in its last operations
        self.slot_count = 0

    def new_slot(self) -> Slot:
        self.slot_count += 1
        return self.slot_count - 1

    def literal(self, value: Number) -> Slot:
        slot = self.new_slot()
        self.literals[slot] = value
        return slot

    def input(self, layout: Layout) -> Slot:
        slot = self.new_slot()
        self.inputs.append(slot)
        self.layouts[slot] = layout
        return slot

    def quantity(self, which: Slot | tuple[Slot, int]) -> Number:
        """A literal, or one size of a tensor."""
        return self.layouts[which[0]].sizes[which[1]] if isinstance(which, tuple) else self.literals[which]

    def root(self, slot: Slot) -> Slot:
        return self.roots.get(slot, slot)

    def append(self, operation: Operation, site: Site) -> None:
        self.operations.append(operation)
        self.sites.append(site)
