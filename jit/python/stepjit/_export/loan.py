"""Gives the user's objects back as an export found them.

A watched call changes Python's objects only by stores that the proof announces, so each place can be noted first.
"""

import contextlib
import numbers
import sys
import types
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .._deferring.updates import RULES
from .._native import MISSING, distinct
from .._skipping.heap import Heap, Store
from .._skipping.sources import Obstacle, Opcode, Source, is_a
from . import collectives
from .examples import identifier

# The settings that are reals even where they are written as 0.
_REAL_SETTINGS = frozenset(("betas", *(name for rule in RULES for name in rule.numbers)))
_USUAL_NAMES = {"betas_0": "beta1", "betas_1": "beta2"}


class Setting(NamedTuple):
    """A hyperparameter."""

    name: str
    value: float


class Loan(contextlib.ExitStack):
    """The user's objects, while an export works on them. On exit, each place has what it had before."""

    def __init__(self) -> None:
        super().__init__()
        self.optimizers: dict[Optimizer, str] = {}  # with their paths
        self.settings: list[Setting] = []  # each is an object of its own, and so can be followed

    def lend(self, opcode: Opcode, owner: Any, key: Any, contents: object) -> None:
        self.callback(_put, opcode, owner, key, contents)

    def replace(self, mapping: dict[str, Any], key: str, contents: object) -> None:
        self.lend(Opcode.ITEM, mapping, key, mapping.get(key, MISSING))
        mapping[key] = contents

    def adopt(self, optimizer: Optimizer, path: str) -> None:
        if optimizer not in self.optimizers:
            self.optimizers[optimizer] = path
            for group in optimizer.param_groups:
                for key in [key for key in group if key != "params"]:
                    self.replace(group, key, self._setting(group[key], key, key in _REAL_SETTINGS))

    def _setting(self, value: Any, name: str, is_real: bool) -> Any:
        if type(value) in (tuple, list):
            items = enumerate(value)
            return type(value)(self._setting(item, f"{name}_{at}", is_real) for at, item in items)
        if not isinstance(value, numbers.Real) or (isinstance(value, numbers.Integral) and not is_real):
            return value
        self.settings.append(Setting(_USUAL_NAMES.get(name, identifier(name)), distinct(float(value))))
        return self.settings[-1].value


def _put(opcode: Opcode, owner: Any, key: Any, contents: object) -> None:
    if contents is not MISSING:
        owner.__setitem__(key, contents) if opcode is Opcode.ITEM else key.__set__(owner, contents)
    else:
        with contextlib.suppress(KeyError, AttributeError):  # the store has not happened
            owner.__delitem__(key) if opcode is Opcode.ITEM else key.__delete__(owner)


class LendingHeap(Heap):
    max_sources = sys.maxsize  # nothing will check them

    def __init__(self, loan: Loan) -> None:
        super().__init__()
        self.loan = loan
        self.overwritten: list[tuple[Store, object]] = []  # with what each place held

    def add(self, source: Source) -> Source:
        value = source.value
        if is_a(value, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)):
            raise Obstacle("initialises a lazy module")
        if is_a(value, Optimizer):
            self.loan.adopt(value, source.path)
        elif is_a(value, DistributedDataParallel) and "forward" not in vars(value):
            self.loan.replace(vars(value), "forward", types.MethodType(collectives.replica_forward, value))
        return super().add(source)

    def store(self, opcode: Opcode, container: object, key: object) -> None:
        count = len(self.stores)
        super().store(opcode, container, key)
        if len(self.stores) > count:
            store = next(reversed(self.stores.values()))
            self.overwritten.append((store, store.value()))
            self.loan.lend(opcode, container, key, store.value())
