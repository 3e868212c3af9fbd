"""Paths: the sequences of calls into torch that a step has made, with what each came to.

A path begins with a call of the step or where the last one ended, and ends at a *boundary*, such as an optimizer's
step, if no graph is left that could still be differentiated. Along it, each tensor that a call takes or gives has a
*register*, numbered in order, and the calls' numbers go on one list. Slots are those of the tape that the same calls
make when they are deferred.

The extension describes calls as *words* (extension/words.c). A *recording* has one value for each word. A path that is
made of several recordings leaves the words in which they differ open, and has *terms* over those wherever a recording
has a size or a number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._compiling.programs import Family
from .._deferring.draws import Draw
from .._dispatcher import past_trap
from .._sites import Site
from .._tape import Layout, Number, Slot, Tape
from .modes import Modes

FIXED, SIZE, STRIDE, INTEGER, REAL = range(5)  # the kinds of word

_MAX_SPARE_BYTES = 1 << 16  # beyond it, allocating a result costs little beside computing it


# The boundaries are calls too. Where the path goes on, the first does nothing, and the second runs all that waits.
def may_end() -> None: ...
def should_end() -> None: ...
def must_end() -> None: ...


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
    spares: list[Tensor] | None = None  # that earlier calls have dropped, if it is small and of one size

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes) * self.dtype.itemsize

    def may_be_spare(self) -> bool:
        return self.nbytes <= _MAX_SPARE_BYTES


class Part(NamedTuple):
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
    """How a call runs what waits."""

    family: Family | None = None  # unless nothing waits, or no tape lies behind it (see loops/)
    positions: Sequence[int] = ()  # of its operations on the tape
    origins: Sequence[Slot] = ()  # of the fragment's slots
    # Its tensors are these registers and these roots, which get memory unless they have some, permuted by `order`.
    held: Sequence[int] = ()
    made: Sequence[tuple[Slot, Layout, tuple[int, ...]]] = ()  # with the layout also as the extension takes it
    order: Sequence[int] = ()
    dropped: tuple[Slot, ...] = ()  # the roots that it does not compute, so nothing may hold them
    written: Sequence[int] = ()  # the registers of the inputs that it writes to
    large: Sequence[Slot] = ()  # among its results
    # Only on a path, or in place of a family:
    code: Callable[..., None] | None = None
    numbers: Sequence[Number] = ()  # that follow its tensors
    # Only at the end:
    ends: bool = False
    counted: list[int] = field(default_factory=list)  # the registers whose versions go up, once for each time
    spent: list[tuple[int, str]] = field(default_factory=list)  # those with a spent graph, and its name
    gone: list[tuple[int, Slot | None]] = field(default_factory=list)  # others with a graph, which nothing may hold


class Extent(NamedTuple):
    """How far a recording has got after a call."""

    argument_words: int  # before its result's
    words: int
    slots: int
    operations: int


@dataclass(eq=False, slots=True)
class Call:
    function: Any
    args: Any  # with registers and numbers in place of what varies
    kwargs: Any
    modes: Modes
    site: Site
    extent: Extent = Extent(0, 0, 0, 0)  # noqa: RUF009  # it is immutable
    results: Any = None  # a recipe: a Fresh, a Part, a register, None, or Items of those
    really_runs: bool = False  # as it only takes views or reads values
    holds: bool = False  # whether a result is a new leaf, which must stay alive
    bounds: Sequence[tuple[int, int]] = ()  # the end of each slice from 0 in its index, with the size that it slices
    sources: dict[Slot, int] = field(default_factory=dict)  # the registers of the inputs that it adds
    keeps: list[int] = field(default_factory=list)  # those of them that are views, and not on the tape
    written: list[int] = field(default_factory=list)  # the registers of the inputs that it writes to
    supplies: list[tuple[Slot, Draw | Callable[[], Tensor]]] = field(default_factory=list)
    snapshots: list[tuple[Slot, int]] = field(default_factory=list)  # to take or check: a slot and its register
    # The registers that require a gradient after its write, with their roots.
    gain_grad: dict[int, Slot | None] = field(default_factory=dict)
    plan: Plan | None = None

    def outcome(self) -> int:
        """Its last word, which tells calls apart that leave a run in different states."""
        plan = self.plan
        ran = plan and (tuple(plan.positions), plan.dropped, plan.ends)
        return hash((self.extent.slots, self.holds, ran or 0))

    def shortcut(self) -> Any:
        """For the extension: True if it only runs, or its recipe if that is all."""
        if self.plan or self.holds or self.supplies or self.snapshots or self.gain_grad or self.keeps or self.written:
            return None
        return True if self.really_runs else self.results

    def operand_count(self) -> int:
        return _count_registers(self.args)


def _count_registers(template: Any) -> int:
    return sum(map(_count_registers, template.items)) if type(template) is Items else type(template) is Register


@dataclass(eq=False)
class Recording:
    words: Sequence[int]
    kinds: bytes  # by word
    calls: list[Call]
    tape: Tape
    is_compiled: bool  # whether compiled code has run all of its fragments
    given: frozenset[Slot]  # the results that NumPy has had, whose memory can never be resized again

    def structure(self) -> Hashable:
        """All that the recordings of one path have in common."""
        fixed = tuple([word for word, kind in zip(self.words, self.kinds, strict=True) if kind == FIXED])
        plans = tuple([(it.family or it.code, *it.gone, *it.spent) for call in self.calls if (it := call.plan)])
        return self.kinds, fixed, plans, tuple(self.tape.operations)
