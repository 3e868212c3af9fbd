"""Estimates what a recording's work costs in each way of running it, in microseconds.

They come from counts and sizes alone, so a seeded run makes the same choices each time. The constants were measured
on two Zen 5 cores, and only their ratios matter.
"""

import math
from typing import NamedTuple

from .._following.paths import Call
from .._tape import Operation, Tape, slots_in

WATCHING = 0.4  # a call into torch that only passes through the watcher
_EAGER_OPERATOR, _EAGER_VIEW = 3.0, 1.2  # with autograd's share
_EAGER_UPDATE, _EAGER_PARAMETER, _EAGER_STATE = 12.0, 1.5, 8.0  # a stock optimizer's, and for each of its tensors
_ELEMENT, _MULTIPLICATION = 4e-4, 2e-5
_COMPILED_SHARE = 0.5  # of eager mode's time for arithmetic
_FOLLOWED_PATH, _FOLLOWED_CALL, _FOLLOWED_FRAGMENT = 20.0, 1.5, 12.0
_DEFERRED_OPERATOR = 70.0
_COMPILED_OPERATOR, _COMPILED_FRAGMENT = 400.0, 10_000.0
_PRODUCTS = ("mm", "convolution", "attention")


class Costs(NamedTuple):
    eager: float = 0.0
    followed: float = 0.0
    deferring: float = 0.0  # on top of running the operators
    compiling: float = 0.0

    @property
    def gain(self) -> float:
        return self.eager - self.followed

    @property
    def is_light(self) -> bool:
        """Whether the operators are so small that the Python around them matters."""
        return self.eager <= self.deferring / 2

    @property
    def deferring_pays(self) -> bool:
        """Whether the operators are so large that they gain from compiled code even off all paths."""
        return self.gain > 2 * self.deferring


def _arithmetic(tape: Tape, operation: Operation) -> float:
    def elements(slots: object) -> list[int]:
        return [math.prod(tape.layouts[slot].sizes) for slot in slots_in(slots) if slot in tape.layouts]

    written = elements((operation.results, operation.writes))
    cost = _ELEMENT * sum(written)
    if written and any(name in operation.name for name in _PRODUCTS):  # the sizes of a product's three matrices
        cost += _MULTIPLICATION * math.sqrt(math.prod(sorted(elements(operation.args))[-2:]) * written[0])
    return cost


def _update(operation: Operation) -> float:
    parameters = len(operation.args[0])
    return _EAGER_UPDATE + _EAGER_PARAMETER * parameters + _EAGER_STATE * (len(operation.writes) - parameters)


def costs_of(tape: Tape, calls: list[Call]) -> Costs:
    overhead = arithmetic = 0.0
    for operation in tape.operations:
        if next(slots_in(operation.results), None) in tape.roots:
            overhead += _EAGER_VIEW
            continue
        overhead += _update(operation) if operation.name.startswith("stepjit.") else _EAGER_OPERATOR
        arithmetic += _arithmetic(tape, operation)
    fragments = sum(1 for call in calls if call.plan and (call.plan.family or call.plan.code))
    return Costs(
        overhead + arithmetic,
        _FOLLOWED_PATH + _FOLLOWED_CALL * len(calls) + _FOLLOWED_FRAGMENT * fragments + _COMPILED_SHARE * arithmetic,
        _DEFERRED_OPERATOR * len(tape.operations),
        _COMPILED_OPERATOR * len(tape.operations) + _COMPILED_FRAGMENT * fragments,
    )
