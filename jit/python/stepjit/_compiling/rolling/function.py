"""Runs the code of a rolled tape in place of an unrolled one's, on the same arguments."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ... import _native
from ..._dispatcher import Bare
from ..._tape import Slot, Tape
from ..._tensors import storage_of, tensor_of_argument
from .writer import Rolled, Stacked

if TYPE_CHECKING:
    from ..programs import Binding, Program

Lower = Callable[..., Any]


class RolledFunction:
    """It has the methods of `_native.Function`. What the rolled code cannot do is left to the unrolled function."""

    def __init__(self, program: "Program", tape: Tape, rolled: Rolled, binding: "Binding", decline: Lower) -> None:
        """`program` is that of the unrolled tape, and `binding` that of the rolled one."""
        self.unrolled, self.binding, self._decline = program.function, binding, decline
        position = {slot: at for at, slot in enumerate(tape.inputs)}
        self._sources: list[Any] = [
            Stacked(tuple(map(position.__getitem__, it.slots)), it.is_output)
            if isinstance(it, Stacked)
            else position.get(it, it)  # type: ignore[arg-type]
            for it in rolled.sources
        ]
        self._stacked = {at: it for at, it in enumerate(self._sources) if isinstance(it, Stacked)}
        written = {tape.root(slot) for operation in tape.operations for slot in operation.writes}
        self._written = [position[slot] for slot in written.difference(tape.targets.values()) if slot in position]

        # Each number that varies in the unrolled program comes from an argument, or from the size of one.
        self._numbers: dict[int, tuple[int, int | None]] = {}
        for at, (first, *_) in enumerate(binding.program.passed, len(rolled.sources)):
            if first in rolled.groups:
                group: Any = program.groups[rolled.groups[first]]
                is_passed = group in program.passed
                self._numbers[at] = (
                    (len(position) + program.passed.index(group), None)
                    if is_passed
                    else (position[group[0][0]], group[0][1])
                )
        # The unrolled code would have a guard on these, and the rolled code has none.
        inputs: dict[Slot, int] = {slot: at for at, slot in enumerate(rolled.tape.inputs)}
        self._fixed_sizes = [
            (inputs[it[0]], it[1], rolled.tape.layouts[it[0]].sizes[it[1]])
            for group in binding.program.groups
            for it in group
            if isinstance(it, tuple) and it not in rolled.groups
        ]

    @property
    def compiles(self) -> int:
        return self._function.compiles

    @property
    def _function(self) -> "_native.Function | RolledFunction":
        return self.unrolled if self.binding.family.obstacle else self.binding.program.function

    def profile(self, as_trace: bool) -> str:
        return self._function.profile(as_trace)

    def prepare(self, lower: Lower, *arguments: Any) -> None:
        if self._attempt(self.binding.program.function.prepare, lower, arguments) is None:
            self.unrolled.prepare(lower, *arguments)

    def __call__(self, lower: Lower, *arguments: Any) -> None:
        own = self._attempt(self.binding.program.function, lower, arguments)
        if own is None:
            return self.unrolled(lower, *arguments)
        for at, (positions, is_output) in self._stacked.items():
            if is_output:
                with Bare():
                    torch.unbind_copy(own[at], out=[tensor_of_argument(arguments[it]) for it in positions])

    def _attempt(self, action: Callable[..., None], lower: Lower, arguments: tuple[Any, ...]) -> list[Any] | None:
        """Gives the rolled code's arguments, or None if it has done nothing."""
        family = self.binding.family
        own = None if family.obstacle else self._translate(arguments)
        if own is None:
            return None
        try:
            action(lower if lower is self._decline else self.binding.lower, *own)
        except _native.DataError:
            raise
        except _native.Error as error:
            if lower is not self._decline and not self.binding.program.function.compiles:
                family.obstacle = str(error)
            return None
        return own

    def _translate(self, arguments: tuple[Any, ...]) -> list[Any] | None:
        own = [arguments[it] if type(it) is int else it for it in self._sources] + self.binding.numbers
        with Bare():
            if self._stacked and not self._stack(own, arguments):
                return None
            for at, (position, dim) in self._numbers.items():
                own[at] = arguments[position] if dim is None else _size(arguments[position], dim)
            return own if all(_size(own[at], dim) == size for at, dim, size in self._fixed_sizes) else None

    def _stack(self, own: list[Any], arguments: tuple[Any, ...]) -> bool:
        """A copy that is made now would miss a write to the same memory."""
        written = {storage_of(tensor_of_argument(arguments[position])) for position in self._written}
        for at, (positions, is_output) in self._stacked.items():
            tensors = [tensor_of_argument(arguments[position]) for position in positions]
            if len({it.shape for it in tensors}) > 1 or not (is_output or written.isdisjoint(map(storage_of, tensors))):
                return False
            sizes = len(tensors), *tensors[0].shape
            own[at] = torch.empty(sizes, dtype=tensors[0].dtype, device="cpu")
            if not is_output:
                torch.stack(tensors, out=own[at])
        return True


def _size(argument: Tensor | tuple[Tensor, tuple[int, ...]], dim: int) -> int:
    return argument[1][dim] if isinstance(argument, tuple) else argument.shape[dim]
