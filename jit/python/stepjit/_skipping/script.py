"""Turns sources into scripts: the straight-line programs that the extension runs around compiled code.

A source is either *pinned*, and then a guard compares it with a constant, or it *floats*, and then it is loaded into a
register and only its class is checked. Pinning is quicker, so a source floats only where it is expected to vary.
"""

import types
from collections import OrderedDict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch

from .._native import MISSING, pack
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
    is_setting = (is_atom(source.value) or is_number(source.value)) and source.opcode is Opcode.ITEM
    is_variable = source.owner is not None and type(source.owner.value) is types.CellType
    is_notable = source.opcode in (Opcode.TENSOR, Opcode.FUNCTION) or is_setting or is_variable
    is_notable &= not (source.is_internal or source.value is MISSING or "._" in source.path)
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
        self.guards: list[Guard] = []  # but for those among the facts
        self.facts: dict[tuple[Operand, Opcode], list[Guard]] = {}  # see extension/facts.c

    def operand(self, value: object) -> Operand:
        if type(value) is Source:
            return self._operands[value]
        if id(value) not in self._held:
            self._held[id(value)] = ~len(self.constants)
            self.constants.append(value)
        return self._held[id(value)]

    def fold(self, source: Source) -> bool:
        """Makes a constant of a source that is no guard, if it is one, or a tuple of them."""
        function, *parts = source.operands
        if source.opcode is Opcode.VALUE:
            self._operands[source] = self.operand(function)
        elif function is pack and all(type(part) is not Source or self._operands.get(part, 0) < 0 for part in parts):
            self._operands[source] = self.operand(tuple(self.constants[~self.operand(part)] for part in parts))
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

    def guard_identities(self) -> None:
        """Objects that were distinct must stay so. It comes after all other guards."""
        for kind, operands in self._objects.items():
            if len(operands) > 1 and max(operands) >= 0:
                check = Instruction(Opcode.DISTINCT, tuple(sorted(operands, reverse=True)))
                self.guards.append(
                    Guard(check, f"which objects of the class {kind.__name__} are one and the same", False)
                )

    def _is_pinned(self, source: Source) -> bool:
        value = source.value
        if source.is_fixed or is_a(value, _ALWAYS_PINNED) or self._is_foldable(source):
            return True
        is_data = is_number(value) or is_a(value, tuple) or (type(value) is torch.Tensor and not source.is_lasting)
        if is_data or source.path in self._volatile:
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
        opcode, operands, target, expected, _ = guard.instruction
        is_constant = target is None and max(operands) < 0 and (expected is None or expected < 0)
        aspect = _aspect(opcode, self.constants[~operands[0]]) if is_constant else None
        (self.guards if aspect is None else self.facts.setdefault((operands[0], aspect), [])).append(guard)


def _aspect(opcode: Opcode, subject: object) -> Opcode | None:
    """What a check looks at in a constant, if the extension knows where in memory that is."""
    if opcode is Opcode.KEYS and is_a(subject, OrderedDict):  # which keeps its order apart from its dict
        return None
    if opcode in (Opcode.ITEM, Opcode.LENGTH, Opcode.KEYS):
        return Opcode.ITEM if is_a(subject, (dict, list)) else None
    is_cell = opcode is Opcode.FIELD and type(subject) is types.CellType
    return opcode if is_cell or opcode in (Opcode.TYPE, Opcode.DICT, Opcode.VERSION, Opcode.FUNCTION) else None
