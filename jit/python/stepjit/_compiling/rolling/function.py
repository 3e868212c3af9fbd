"""Runs the code of a rolled tape in place of an unrolled one's, on the same arguments."""

import collections
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ... import _native
from ..._dispatcher import Bare
from ..._tape import Number, Slot, Tape
from ..._tensors import storage_of, tensor_of_argument
from .flow import Literal
from .writer import Rolled, Stacked, Table

if TYPE_CHECKING:
    from ..programs import Binding, Program

Lower = Callable[..., Any]


class _Inputs(NamedTuple):
    """Where the rolled tape's come from, by positions among the unrolled tape's."""

    sources: list[int | Stacked | Table]
    written: list[int]
    carried: list[int]  # through a loop

    @property
    def entries(self) -> int:
        return sum(source.length for source in self.sources if isinstance(source, Table))

    def gather(self, tensors: Sequence[Any], numbers: Sequence[Number]) -> list[Any] | None:
        """The rolled code's arguments. The tables take the first of the numbers."""
        own, rest = list[Any](), iter(numbers)
        with Bare():
            if self.carried and self._overlaps_carried(tensors):
                return None
            for source in self.sources:
                if isinstance(source, Table):
                    values = list(itertools.islice(rest, source.length))
                    own.append(torch.tensor(values, dtype=source.dtype, device="cpu"))
                else:
                    own.append(self._stack(source, tensors) if isinstance(source, Stacked) else tensors[source])
        return None if any(it is None for it in own) else [*own, *rest]

    def _overlaps_carried(self, arguments: Sequence[Any]) -> bool:
        """A turn would miss the earlier turns' writes to that memory."""
        parts = (it.slots if isinstance(it, Stacked) else (it,) for it in self.sources if not isinstance(it, Table))
        storages = {at: storage_of(tensor_of_argument(arguments[at])) for part in parts for at in part}
        counts = collections.Counter(storages.values())
        return any(counts[storages[at]] > 1 for at in self.carried)

    def _stack(self, source: Stacked, arguments: Sequence[Any]) -> Tensor | None:
        """A copy that is made now would miss a write to the same memory."""
        written = {storage_of(tensor_of_argument(arguments[position])) for position in self.written}
        tensors = [tensor_of_argument(arguments[position]) for position in source.slots]
        if len({it.shape for it in tensors}) > 1 or not (
            source.is_output or written.isdisjoint(map(storage_of, tensors))
        ):
            return None
        stack = torch.empty((len(tensors), *tensors[0].shape), dtype=tensors[0].dtype, device="cpu")
        return stack if source.is_output else torch.stack(tensors, out=stack)

    def hand_back(self, own: list[Any], tensors: Sequence[Any]) -> None:
        for source, stack in zip(self.sources, own, strict=False):
            if isinstance(source, Stacked) and source.is_output:
                with Bare():
                    torch.unbind_copy(stack, out=[tensor_of_argument(tensors[it]) for it in source.slots])


@dataclass(eq=False)
class RolledCall:
    """Rolled code that takes the unrolled tape's inputs, and then so many numbers of its own."""

    code: Callable[..., None]
    inputs: _Inputs
    numbers: int

    def __call__(self, lower: Lower, *arguments: Any) -> None:
        if (own := self.inputs.gather(arguments, arguments[len(arguments) - self.numbers :])) is None:
            raise _native.Error("the inputs of the turns cannot be stacked")
        self.code(lower, *own)
        self.inputs.hand_back(own, arguments)


class RolledFunction:
    """It has the methods of `_native.Function`. What the rolled code cannot do is left to the unrolled function."""

    def __init__(self, program: "Program", tape: Tape, rolled: Rolled, binding: "Binding", decline: Lower) -> None:
        """`program` is that of the unrolled tape, and `binding` that of the rolled one."""
        self.unrolled, self.binding, self._rolled, self._decline = program.function, binding, rolled, decline
        position = {slot: at for at, slot in enumerate(tape.inputs)}
        sources: list[Any] = [
            it._replace(slots=tuple(map(position.__getitem__, it.slots)))
            if isinstance(it, Stacked)
            else position.get(it, it)  # type: ignore[arg-type]
            for it in rolled.sources
        ]
        written = {tape.root(slot) for operation in tape.operations for slot in operation.writes}
        written.difference_update(tape.targets.values())
        self._inputs = _Inputs(
            sources,
            sorted(position[slot] for slot in written if slot in position),
            [position[it] for it in rolled.carried],
        )
        self._literals = self._literals_for(binding.program)

        # Each number that varies in the unrolled program is an argument, or the size of one.
        passed = itertools.count(len(position))
        self._places: list[tuple[int, int | None]] = [
            (position[first[0]], first[1])
            if isinstance(first, tuple) and first[0] in position
            else (next(passed), None)
            for first, *_ in program.groups
        ]
        # The unrolled code would have a guard on these, and the rolled code has none.
        inputs: dict[Slot, int] = {slot: at for at, slot in enumerate(rolled.tape.inputs)}
        self._fixed_sizes = [
            (inputs[it[0]], it[1], rolled.tape.layouts[it[0]].sizes[it[1]])
            for group in binding.program.groups
            for it in group
            if isinstance(it, tuple) and it not in rolled.groups
        ]

    def _literals_for(self, program: "Program") -> list[Literal]:
        """The numbers that a program of the rolled tape takes, after those of the tables."""
        tape, groups = self._rolled.tape, self._rolled.groups
        return self._rolled.entries + [Literal(tape.quantity(first), groups.get(first)) for first, *_ in program.passed]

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
        self._inputs.hand_back(own, arguments)

    def latest_code(self, values: Sequence[Number]) -> tuple[RolledCall, list[Number]]:
        """With the numbers that it takes. `values` has one for each of the unrolled program's groups."""
        program = self.binding.family.program
        numbers = [it.value if it.group is None else values[it.group] for it in self._literals_for(program)]
        return RolledCall(program.run, self._inputs, len(numbers)), numbers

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
        with Bare():
            values = [arguments[at] if dim is None else _size(arguments[at], dim) for at, dim in self._places]
            numbers = [it.value if it.group is None else values[it.group] for it in self._literals]
            own = self._inputs.gather(arguments, numbers)
            return own if own and all(_size(own[at], dim) == size for at, dim, size in self._fixed_sizes) else None


def _size(argument: Tensor | tuple[Tensor, tuple[int, ...]], dim: int) -> int:
    return argument[1][dim] if isinstance(argument, tuple) else argument.shape[dim]
