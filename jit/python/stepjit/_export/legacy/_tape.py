"""The tape: the operators that one run of a step dispatched, as plain data.

Every tensor and every number has a slot. Even literals do, so two runs that differ only in sizes and numbers
have equal lists of operations, and can share compiled code.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ..._sites import Site, current_site
from ._script import Operand

Slot = int
Number = bool | int | float

# Operations that are not operators, and that the lowering spells out.
ADOPT = "adopt"  # gives a value the layout of the result
SAVE_RANDOM_STATE = "save_random_state"
RESTORE_RANDOM_STATE = "restore_random_state"


class Layout(NamedTuple):
    dtype: torch.dtype
    sizes: Sequence[int]
    strides: Sequence[int]

    def order(self) -> tuple[int, ...]:
        """The dimensions from the outermost in memory to the innermost."""
        return tuple(sorted(range(len(self.sizes)), key=lambda d: (-self.strides[d], self.sizes[d] == 1)))

    def significant_order(self) -> tuple[int, ...]:
        return tuple(d for d in self.order() if self.sizes[d] != 1) if 0 not in self.sizes else ()


class Exactly(NamedTuple):
    """A result that is no tensor. The step's Python has seen it, so it must come out the same."""

    value: object


class Operation(NamedTuple):
    """In arguments and results an int is a slot, a tuple is a list, and anything else stands for itself."""

    name: str
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    results: Any
    writes: tuple[Slot, ...] = ()
    overload: Any = None  # PyTorch's, if it can run this
    is_random: bool = False  # whether it drew from PyTorch's default generator

    def has_own_generator(self) -> bool:
        return any(isinstance(value, torch.Generator) for value in (*self.args, *dict(self.kwargs).values()))


def slots_in(value: object) -> Iterator[Slot]:
    if type(value) is int:
        yield value
    elif type(value) is tuple:
        for item in value:
            yield from slots_in(item)


def fill(value: Any, lookup: Callable[[Slot], Any]) -> Any:
    """Arguments with each slot replaced by its value."""
    if type(value) is int:
        return lookup(value)
    return [fill(item, lookup) for item in value] if type(value) is tuple else value


def paired(expected: Any, actual: Any) -> Iterator[tuple[Any, Any]]:
    """Each slot or exact value among an operation's results, with its counterpart in another run's."""
    if type(expected) is tuple:
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            yield Exactly(expected), actual
            return
        for pair in zip(expected, actual, strict=True):
            yield from paired(*pair)
    elif expected is not None:
        yield expected, actual


class Tape:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.sites: list[Site] = []
        self.inputs: dict[Slot, Operand] = {}
        self.outputs: list[Slot] = []
        self.literals: dict[Slot, Number] = {}
        self.layouts: dict[Slot, Layout] = {}
        self.roots: dict[Slot, Slot] = {}  # of a view: the tensor that its storage was made for
        self.random_state: Slot | None = None
        self.may_diverge = False  # whether other data could take another path through the step's Python
        self.slot_count = 0

    def new_slot(self) -> Slot:
        self.slot_count += 1
        return self.slot_count - 1

    def literal(self, value: Number) -> Slot:
        slot = self.new_slot()
        self.literals[slot] = value
        return slot

    def input(self, operand: Operand) -> Slot:
        slot = self.new_slot()
        self.inputs[slot] = operand
        return slot

    def root(self, slot: Slot) -> Slot:
        return self.roots.get(slot, slot)

    def append(self, operation: Operation) -> None:
        self.operations.append(operation)
        self.sites.append(current_site())

    def truncate(self, length: int) -> None:
        del self.operations[length:], self.sites[length:]

    def call(self, name: str, *args: object, **kwargs: object) -> Slot:
        """Appends an operator that PyTorch did not run."""
        result = self.new_slot()
        self.append(Operation(name, args, tuple(kwargs.items()), result))
        return result

    def require(self, condition: Slot) -> None:
        """Makes the call fail unless a boolean tensor is true."""
        self.call("stepjit.require", condition, condition, "the step takes another branch")
        self.may_diverge = True

    def origins(self, slot: Slot) -> tuple[set[Slot], bool]:
        """The inputs that a value depends on, and whether it depends on random numbers."""
        needed, is_random = {self.root(slot)}, False
        for operation in reversed(self.operations):
            if any(self.root(made) in needed for made in slots_in((operation.results, operation.writes))):
                needed.update(map(self.root, slots_in((operation.args, operation.kwargs))))
                is_random |= operation.is_random
        return needed & self.inputs.keys(), is_random
