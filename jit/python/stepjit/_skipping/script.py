"""Turns sources into scripts: the straight-line programs that the extension runs around compiled code.

A source is either *pinned*, and then a guard compares it with a constant, or it *floats*, and then it is loaded into a
register and only its class is checked. Pinning is quicker, so a source floats only where it is expected to vary.
"""

import types
from collections import OrderedDict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch

from .._native import MISSING
from .natives import ARITHMETIC
from .sources import Opcode, Source, is_a, is_atom, is_number

Operand = int  # a register if it is not negative, and else the constant ~operand

_LASTING = (torch.nn.Module, torch.optim.Optimizer)
_ALWAYS_PINNED = (type, types.ModuleType, types.FunctionType)
_WITHOUT_IDENTITY = (tuple, slice, float, int, types.MethodType)


class Instruction(NamedTuple):
    opcode: Opcode
    operands: tuple[Operand, ...]
    target: int | None = None  # the register that takes the value; of TENSOR, the argument that it fills
    expected: Operand | None = None  # what the value must be
    detail: tuple[int, ...] = ()


class Guard(NamedTuple):
    instruction: Instruction
    path: str
    is_notable: bool = True  # whether the user would want to hear of it
    may_float: bool = False  # whether it pins an object that the step could do without knowing
    is_of_arguments: bool = False


def _guard(instruction: Instruction, source: Source) -> Guard:
    is_notable = not (source.is_internal or source.value is MISSING or source.opcode is Opcode.TYPE)
    return Guard(instruction, source.path, is_notable, is_of_arguments=source.is_from_arguments)


class Script:
    def __init__(self, arguments: Iterable[Source], volatile: Collection[str]) -> None:
        """`volatile` has the paths of places whose objects are known to be replaced."""
        self.constants: list[object] = []
        self._volatile = volatile
        self._held: dict[int, Operand] = {}
        self._operands = {source: register for register, source in enumerate(arguments)}
        self.registers = len(self._operands)
        self._objects: dict[type, list[Operand]] = {}  # those with an identity, by class
        self._blocks: list[list[Guard]] = []
        self._checks_of_dicts: dict[Operand, list[Guard]] = {}

    def operand(self, value: object) -> Operand:
        if type(value) is Source:
            return self._operands[value]
        if id(value) not in self._held:
            self._held[id(value)] = ~len(self.constants)
            self.constants.append(value)
        return self._held[id(value)]

    def has(self, source: Source) -> bool:
        return source in self._operands

    def compute(self, source: Source) -> Instruction:
        """For a source that is no guard."""
        assert source.opcode is not None
        operands = tuple(map(self.operand, source.operands))
        if source.opcode > Opcode.DICT:
            return Instruction(source.opcode, operands, detail=source.detail)
        self._operands[source] = self.registers
        self.registers += 1
        return Instruction(source.opcode, operands, self._operands[source])

    def guard(self, source: Source) -> None:
        if source.opcode is None:
            self._guard_given(source)
        elif source.opcode > Opcode.DICT:
            check = self.compute(source)
            if source.opcode is not Opcode.TYPE or check.operands[0] < 0:  # a register's was checked as it was loaded
                self._add(_guard(check, source))
        elif source.twin or self._is_pinned(source):
            self._pin(source, source.opcode)
        else:
            self._add(_guard(self.compute(source), source))
            self._check_class(source)
        if not (source.twin or is_atom(source.value) or is_a(source.value, _WITHOUT_IDENTITY)):
            self._objects.setdefault(type(source.value), []).append(self._operands[source])

    def guards(self) -> list[Guard]:
        guards: list[Guard] = []
        for block in self._blocks:
            first = block[0].instruction
            if self._checks_of_dicts.get(first.operands[0]) is block:
                guards.append(
                    Guard(Instruction(Opcode.UNCHANGED, first.operands[:1], detail=(len(block), 0)), "", False)
                )
            guards += block
        for kind, operands in self._objects.items():
            if len(operands) > 1 and max(operands) >= 0:
                check = Instruction(Opcode.DISTINCT, tuple(sorted(operands, reverse=True)))
                guards.append(Guard(check, f"which objects of the class {kind.__name__} are one and the same"))
        return guards

    def _is_pinned(self, source: Source) -> bool:
        value = source.value
        if source.is_fixed or is_a(value, _ALWAYS_PINNED) or self._is_foldable(source):
            return True
        if source.path in self._volatile or is_number(value) or is_a(value, tuple) or type(value) is torch.Tensor:
            return False
        return is_a(value, _LASTING) or source.owner is None or self._operands[source.owner] < 0

    def _is_foldable(self, source: Source) -> bool:
        is_pure = source.opcode is Opcode.VALUE or (source.opcode is Opcode.CALL and source.operands[0] in ARITHMETIC)
        return is_pure and all(self.operand(operand) < 0 for operand in source.operands)

    def _pin(self, source: Source, opcode: Opcode) -> None:
        expected = self._operands[source] = self.operand(source.twin or source.value)
        if not self._is_foldable(source) or expected >= 0:
            check = Instruction(opcode, tuple(map(self.operand, source.operands)), None, expected)
            self._add(_guard(check, source)._replace(may_float=not (source.is_fixed or source.twin)))

    def _guard_given(self, source: Source) -> None:
        if source.is_fixed:
            check = Instruction(Opcode.VALUE, (self._operands[source],), None, self.operand(source.value))
            self._add(_guard(check, source))
        else:
            self._check_class(source)

    def _check_class(self, source: Source) -> None:
        check = Instruction(Opcode.TYPE, (self._operands[source], self.operand(type(source.value))))
        self._add(Guard(check, f"the type of {source.path}", False))

    def _add(self, guard: Guard) -> None:
        """Checks that depend on nothing but one pinned dict are kept together, so that one test can pass them all."""
        opcode, operands, target, expected, _ = guard.instruction
        is_constant = target is None and all(operand < 0 for operand in (*operands, expected or -1)) and expected != 0
        subject = self.constants[~operands[0]] if is_constant else None
        is_reorderable = opcode is Opcode.KEYS and is_a(subject, OrderedDict)  # which leaves its version as it is
        if not is_a(subject, dict) or opcode not in (Opcode.ITEM, Opcode.LENGTH, Opcode.KEYS) or is_reorderable:
            self._blocks.append([guard])
            return
        block = self._checks_of_dicts.setdefault(operands[0], [])
        if not block:
            self._blocks.append(block)
        block.append(guard)
