"""Sources: how a later call finds, or computes, the counterpart of a value that the watched call met."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch

from .._native import MISSING
from .._sites import Site
from . import numerics

# What a model of an instruction may give: a function to call with its result. The instruction must then not raise.
Then = Callable[[Any], object] | None


class Opcode(IntEnum):
    """What extension/script.c can do with operands a, b, c and so on. Containers are read as C code reads them."""

    VALUE = 0  # a itself
    CALL = 1  # a(b, c, ...)
    ITEM = 2  # a[b] of a dict, list or tuple, or MISSING
    FIELD = 3  # what the descriptor b gives for a, or MISSING
    DICT = 4  # a.__dict__
    # The others give no value.
    TYPE = 5  # checks that a's class is b
    LENGTH = 6  # checks a's length
    KEYS = 7  # checks that the keys of a dict, or the members of a set, are the tuple b, in that order
    VERSION = 8  # checks that the class a has not changed
    FUNCTION = 9  # checks that the function a has the code b, the defaults c and the keyword defaults d
    TENSOR = 10  # checks a's layout, and hands it to compiled code if it is an argument
    OUTPUT = 11  # hands a's memory to compiled code, which sees it in another layout of as many elements
    DISTINCT = 12  # checks that no two operands are one object
    STORE = 13  # has the descriptor b give a the value c, unless that is d, which it is known to have


class Obstacle(Exception):
    """Something that a call does which cannot be skipped. Its text goes on from "the step"."""

    def __init__(self, text: str, site: Site | None = None) -> None:
        super().__init__(text)
        self.site = site


@dataclass(eq=False, slots=True)
class Source:
    """Operands are other sources, or else constants. One without an opcode is given: an argument, or a read."""

    opcode: Opcode | None
    operands: tuple[Any, ...]
    value: Any  # in the watched call
    path: str  # in the user's terms
    is_fixed: bool = False  # whether a later call must find the same value. Otherwise the same type will do.
    is_late: bool = False  # whether it depends on a tensor's data, and so is known only after compiled code
    is_internal: bool = False  # whether it is a library's own affair, which the user need not hear of
    is_lasting: bool = False  # whether it is a tensor that the call updates in place, and so is hardly replaced
    twin: "Source | None" = None  # an earlier source of the same object, with which it must go on agreeing
    detail: tuple[int, ...] = ()  # a length, a class's version or a tensor's layout

    @property
    def owner(self) -> "Source | None":
        """What it is a part of."""
        return self.operands[0] if self.opcode in (Opcode.ITEM, Opcode.FIELD, Opcode.DICT) else None

    @property
    def is_from_arguments(self) -> bool:
        return self.owner.is_from_arguments if self.owner else self.opcode is None and not self.is_late


class Work:
    """Sources that are no guards, but make a call's result and have its effects. They hold no values."""

    def __init__(self) -> None:
        self.sources: list[Source] = []  # each after its operands

    def call(self, function: Callable[..., object], *operands: object, is_late: bool = False) -> Source:
        is_late = is_late or any(type(operand) is Source and operand.is_late for operand in operands)
        self.sources.append(Source(Opcode.CALL, (function, *operands), None, "", is_late=is_late))
        return self.sources[-1]

    def define(self, source: Source, function: Callable[..., object], *operands: object) -> None:
        """Says how a source that was given is computed."""
        source.opcode, source.operands = Opcode.CALL, (function, *operands)
        self.sources.append(source)


_ATOMS = frozenset(
    {type(None), type(...), type(NotImplemented), bool, str, bytes, complex, range}
    | {torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size}
    | numerics.SCALARS
)
_SHARED_INTEGERS = frozenset(id(n) for n in range(-5, 1 << 12) if n is int(str(n)))  # how many depends on the version


def is_number(value: object) -> bool:
    """Whether it can be followed by its identity. Python has one object for each small integer, so those cannot."""
    return type(value) is float or (type(value) is int and id(value) not in _SHARED_INTEGERS)


def is_atom(value: Any) -> bool:
    """Whether it is immutable throughout, and is only ever guarded by its value."""
    if type(value) is tuple:
        return all(map(is_atom, value))
    return type(value) in _ATOMS or value is MISSING or id(value) in _SHARED_INTEGERS


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance`, but it asks nothing of the object, whose Python must not run more often than in eager mode."""
    return issubclass(type(value), kinds)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
