"""The tree of paths: the sequences of calls into torch that a step has made, with what each came to.

A *path* starts with a call of the step or after an optimizer's step, and ends at the next such place. Along it, each
tensor that a call takes or gives has a *register*, numbered in order, and the calls' numbers go on one list. A call is
found by its key (extension/keys.c). Slots are those of the tape that the same calls make when they are deferred.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._compiling.programs import Binding
from .._dispatcher import past_trap
from .._sites import Site
from .._tape import Layout, Number, Slot
from .modes import Modes

END = "end"  # the key of the last call of a path, which is no function's

_MAX_CALLS = 1 << 16
_MAX_SPARE_BYTES = 1 << 16  # beyond it, allocating a result costs little beside computing it
_MAX_ALL_SPARE_BYTES = 1 << 26

# By key: a call, or a dict of calls by their numbers.
Branches = dict[Any, Any]


class Register(NamedTuple):
    number: int


class NumberAt(NamedTuple):
    position: int


class Fresh(NamedTuple):
    """The recipe of a result that fills a root's memory, in whichever layout."""

    root: Slot
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool
    spares: list[Tensor] | None  # that earlier calls have dropped, unless it is too large to keep


@dataclass(frozen=True)
class Part:
    """The recipe of any other result on a root's memory."""

    root: Slot
    layout: Layout  # of the root
    window: tuple[Sequence[int], Sequence[int], int]
    requires_grad: bool

    def __call__(self, made: dict[Slot, Tensor]) -> Tensor:
        if self.root not in made:
            made[self.root] = self.layout.allocate()
        with past_trap():
            tensor = made[self.root].data.as_strided(*self.window).data
        tensor.requires_grad = self.requires_grad
        return tensor


class Items(NamedTuple):
    kind: type
    items: list[Any]


@dataclass(eq=False, slots=True)
class Plan:
    """One way to run what waits."""

    numbers: list[Number]  # of the path, as recorded
    free_numbers: frozenset[int]  # the positions of those that the keys leave open
    binding: Binding | None = None  # unless nothing waits
    positions: Sequence[int] = ()  # of its operations on the tape
    # Its arguments are these registers and these roots, which get memory unless they have some, permuted by `order`.
    held: Sequence[int] = ()
    made: Sequence[tuple[Slot, Layout, tuple[int, ...]]] = ()  # with the layout also as the extension takes it
    order: Sequence[int] = ()
    dropped: tuple[Slot, ...] = ()  # the roots that it does not compute, so nothing may hold them
    written: Sequence[int] = ()  # the registers of the inputs that it writes to
    large: Sequence[Slot] = ()  # among its results
    # Positions among the numbers that vary, those of a group together, and the literals that take their values.
    groups: list[list[int]] = field(default_factory=list)
    literals: dict[Slot, int] = field(default_factory=dict)
    # Only at the end of a path:
    counted: list[int] = field(default_factory=list)  # the registers whose versions go up, once for each time
    spent: list[tuple[int, str]] = field(default_factory=list)  # those with a spent graph, and its name
    gone: list[int] = field(default_factory=list)  # others that have a graph, so nothing may hold them
    branches: Branches = field(default_factory=dict)

    def fits(self, numbers: list[Number]) -> bool:
        expected = self.numbers.copy() if self.groups else self.numbers
        for group in self.groups:
            for position in group:
                expected[position] = numbers[group[0]]
        return expected == numbers


@dataclass(eq=False, slots=True)
class Call:
    function: Any
    args: Any  # with registers and numbers in place of what varies
    kwargs: Any
    modes: Modes
    site: Site
    results: Any = None  # a recipe: a Fresh, a Part, a register, None, or Items of those
    really_runs: bool = False  # as it only takes views or reads values
    shortcut: Any = None  # for the extension: True if it only runs, or its recipe if that is all
    sources: dict[Slot, int] = field(default_factory=dict)  # the registers of the inputs that it adds
    supplies: list[tuple[Slot, Callable[[], Tensor]]] = field(default_factory=list)
    snapshots: list[tuple[Slot, int]] = field(default_factory=list)  # to take or check: a slot and its register
    gain_grad: list[int] = field(default_factory=list)  # registers that require a gradient after its write
    slot_count: int = 0  # of the tape, after it
    is_free: bool = False  # whether other numbers would make the same operations
    holds: bool = False  # whether its results must stay alive
    plans: list[Plan] | None = None  # if something runs, one of these does, and says what follows
    branches: Branches = field(default_factory=dict)


class Paths:
    def __init__(self) -> None:
        self.root: Branches = {}
        self.calls = self.spare_bytes = 0
        self.obstacles: dict[str, None] = {}  # why some stretches cannot be followed

    def spares_for(self, tensor: Tensor) -> list[Tensor] | None:
        if tensor.nbytes > _MAX_SPARE_BYTES or self.spare_bytes > _MAX_ALL_SPARE_BYTES:
            return None
        self.spare_bytes += tensor.nbytes
        return []

    def start(self) -> Branches:
        if self.calls > _MAX_CALLS:
            self.root, self.calls, self.spare_bytes = {}, 0, 0
        return self.root
