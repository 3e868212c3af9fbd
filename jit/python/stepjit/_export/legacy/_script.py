"""Scripts: the straight-line programs that the extension runs around compiled code.

The script *before* a call checks the guards and fetches the arguments; the one *after* builds the result and
repeats the step's effects on Python objects. Both work on operands, which are registers or constants.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from ... import _native

Operand = int
ARGS: Operand = 0
KWARGS: Operand = 1  # None if there are none


class Opcode(IntEnum):
    CALL = 0  # a(b, c, ...)
    ITEM = 1  # a[b]; MISSING if the dict a lacks it
    ATTRIBUTE = 2  # getattr(a, b, MISSING)
    TYPE = 3
    LENGTH = 4
    VALUE = 5  # a itself
    CONTENTS = 6  # checks a's items (a dict's keys and values in turn) against the tuple b; ANYTHING is a wildcard
    TENSOR = 7  # checks a's layout, and hands it to compiled code if it is an argument
    DISTINCT = 8  # checks that no two operands are one object


class Instruction(NamedTuple):
    opcode: Opcode
    operands: tuple[Operand, ...]
    target: int | None = None
    expected: Operand | None = None
    layout: tuple[int, ...] = ()


class Script:
    """The two scripts of one recording, as they are being written."""

    def __init__(self) -> None:
        self.constants: list[object] = []
        self.registers = 2
        self.before: list[Instruction] = []
        self.subjects: list[str] = []  # what each of `before` looks at, in the user's terms
        self.after: list[Instruction] = []
        self._held: dict[int, Operand] = {}
        self._tensor_checks: dict[Operand, int] = {}

    def hold(self, constant: object) -> Operand:
        operand = self._held.get(id(constant))
        if operand is None:
            operand = self._held[id(constant)] = ~len(self.constants)
            self.constants.append(constant)
        return operand

    def new_register(self) -> Operand:
        self.registers += 1
        return self.registers - 1

    def load(self, subject: str, opcode: Opcode, *operands: Operand, into: Operand | None = None) -> Operand:
        target = self.new_register() if into is None else into
        self._add(subject, Instruction(opcode, operands, target))
        return target

    def check(self, subject: str, opcode: Opcode, *operands: Operand, expected: Operand | None = None) -> None:
        self._add(subject, Instruction(opcode, operands, None, expected))

    def call(self, subject: str, function: Callable[[], object]) -> None:
        self._add(subject, Instruction(Opcode.CALL, (self.hold(function),)))

    def check_call(self, subject: str, function: Callable[..., object], *args: object) -> Any:
        """Guards what `function(*args)` gives now, and returns that."""
        value = function(*args)
        self.check(subject, Opcode.CALL, *map(self.hold, (function, *args)), expected=self.hold(value))
        return value

    def check_layout(self, subject: str, operand: Operand, tensor: torch.Tensor) -> None:
        dtype, sizes, strides = _native.layout(tensor)
        self._tensor_checks[operand] = len(self.before)
        self._add(subject, Instruction(Opcode.TENSOR, (operand,), layout=(dtype, len(sizes), *sizes, *strides)))

    def allow_any_sizes(self, operand: Operand) -> None:
        """Leaves only the dtype and the rank in the check of a tensor's layout."""
        index = self._tensor_checks[operand]
        dtype, rank, *geometry = self.before[index].layout
        self.before[index] = self.before[index]._replace(layout=(dtype, rank, *(-1 for _ in geometry)))

    def pass_arguments(self, arguments: list[Operand]) -> None:
        """Lets the check of each tensor among `arguments` also hand it over, which saves a second look at it."""
        for position, operand in enumerate(arguments):
            index = self._tensor_checks.get(operand)
            if index is not None:
                self.before[index] = self.before[index]._replace(target=position)

    def then(self, function: Callable[..., object], *operands: Operand) -> Operand:
        """Calls `function` after the compiled code."""
        target = self.new_register()
        self.after.append(Instruction(Opcode.CALL, (self.hold(function), *operands), target))
        return target

    def _add(self, subject: str, instruction: Instruction) -> None:
        self.before.append(instruction)
        self.subjects.append(subject)
