"""A recording as plain data, in which nothing but integers tells one length from another.

Its plans call the rolled code directly, since a family is that of one length. A real that varies among recordings or
turns, such as a learning rate or a discount, is known only by the first word that has its value.
"""

import dataclasses
import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._compiling.rolling.function import RolledCall
from ..._tape import Number, Operation
from .. import rules
from ..paths import REAL, Call, Fresh, Items, Plan, Recording


class Real(NamedTuple):
    first: int


class Constant(NamedTuple):
    """Supplies a tensor that a call fills from Python's numbers."""

    values: Any
    dtype: torch.dtype

    def __call__(self) -> Tensor:
        return torch.tensor(self.values, dtype=self.dtype, device="cpu")


# A call's words. The last, which stands for what the call did, is None.
Words = Sequence[int | Real | None]


def with_recipes(recipe: Any, function: Callable[[Fresh], Fresh]) -> Any:
    if type(recipe) is Items:
        return Items(recipe.kind, [with_recipes(item, function) for item in recipe.items])
    return function(recipe) if type(recipe) is Fresh else recipe


def _bits(real: Number) -> int:
    return int(struct.unpack("q", struct.pack("d", real))[0])


def _supply(supply: Any) -> Any:
    tensor = getattr(supply, "__self__", None)
    return Constant(tensor.tolist(), tensor.dtype) if isinstance(tensor, Tensor) else supply


def _reals_of(recording: Recording) -> set[int]:
    return {word for word, kind in zip(recording.words, recording.kinds, strict=True) if kind == REAL}


def outlines_of(recordings: Sequence[Recording]) -> list["Outline"]:
    steady = set.intersection(*map(_reals_of, recordings))
    return [Outline(recording, steady) for recording in recordings]


class Outline:
    def __init__(self, recording: Recording, steady: set[int]) -> None:
        """`steady` has the bits of the reals that are in all recordings."""
        self.recording = recording
        ends = [(0, 0), *((call.extent.words, call.extent.operations) for call in recording.calls)]
        spans = [(range(a[0], b[0] - 1), slice(a[1], b[1])) for a, b in itertools.pairwise(ends)]
        self.operations: list[list[Operation]] = [recording.tape.operations[it] for _, it in spans]  # by call
        plans = {call: self._with_code(call.plan) for call in recording.calls if call.plan}
        self._reals = self._find_reals([it for it, _ in spans], list(plans.values()), steady)
        words, kinds = recording.words, recording.kinds
        self.words: list[Words] = [
            (*[self._reals.get(words[at], words[at]) if kinds[at] == REAL else words[at] for at in span], None)
            for span, _ in spans
        ]
        self.calls = [self._call(call, plans.get(call)) for call in recording.calls]

    def _with_code(self, plan: Plan) -> Plan:
        if plan.family is None:
            return plan
        code, numbers = plan.family.program.for_any_length(functools.partial(self._quantity, plan.origins))
        return dataclasses.replace(plan, family=None, origins=(), code=code, numbers=numbers)

    def _quantity(self, origins: Sequence[int], which: Any) -> Number:
        return self.recording.tape.quantity((origins[which[0]], which[1]) if type(which) is tuple else origins[which])

    def _find_reals(self, spans: list[range], plans: list[Plan], steady: set[int]) -> dict[int, Real]:
        """By their bits. One that is also built into some code, or on which PyTorch may branch, stays fixed."""
        recording, firsts = self.recording, dict[int, Real]()
        families = [call.plan.family for call in recording.calls if call.plan and call.plan.family]
        baked = [it for family in set(families) for it in family.baked_literals() if type(it) is float]
        fixed = set(map(_bits, [0.0, 1.0, *baked]))
        for span, operations in zip(spans, self.operations, strict=True):
            for at in [at for at in span if recording.kinds[at] == REAL]:
                firsts.setdefault(recording.words[at], Real(at))
                if not rules.takes_any_numbers(operations):
                    fixed.add(recording.words[at])
        varying = set[int]()
        for plan in plans:
            entries = plan.code.inputs.entries if isinstance(plan.code, RolledCall) else 0
            reals = [(at, _bits(number)) for at, number in enumerate(plan.numbers) if type(number) is float]
            varying |= {bits for at, bits in reals if at < entries or bits not in steady}
        return {bits: firsts[bits] for bits in varying - fixed if bits in firsts}

    def _call(self, call: Call, plan: Plan | None) -> Call:
        if plan:
            numbers: Any = [self._reals.get(_bits(it), it) if type(it) is float else it for it in plan.numbers]
            plan = dataclasses.replace(plan, numbers=numbers)
        return dataclasses.replace(
            call,
            results=with_recipes(call.results, lambda recipe: recipe._replace(spares=None)),
            supplies=[(slot, _supply(supply)) for slot, supply in call.supplies],
            plan=plan,
        )
