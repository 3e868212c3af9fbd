"""Follows numbers by their identity, from where a call finds them to the tape's literals and to its result.

A number that only travels, or goes through arithmetic, needs no guard on its value. Any other use *fixes* it.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _torch
from .._deferring.run import Run
from .._sites import Site, current_site
from .._tape import Slot
from .heap import Heap
from .sources import Source, Then, is_a, is_number, words

# Their results' sizes, and the operators that they become, do not depend on the values of their numbers.
_ELEMENTWISE = words(
    """add sub rsub mul div addcmul addcdiv lerp clamp clamp_min clamp_max pow fill masked_fill full full_like lt le eq
    ne ge gt"""
)
# The backward pass of these makes no other use of their number than to scale by it, if that.
_LINEAR_NODES = words("AddBackward0 SubBackward0 RsubBackward1 MulBackward0 DivBackward0")
# Arithmetic that cannot raise, and so may be done after compiled code has changed the state.
_INFALLIBLE = (operator.add, operator.sub, operator.mul, operator.neg, abs, float)
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "ge": "le", "gt": "lt"}


class Test(NamedTuple):
    """Python has compared a number that it read from a tensor with a constant."""

    relation: str  # the name of an ATen operator
    bound: float
    outcome: bool
    of_magnitude: bool = False


class Reading(NamedTuple):
    """A number that came out of a tensor. If its source is fixed, compiled code must check its value."""

    source: Source
    site: Site
    tests: list[Test]


class Numbers:
    def __init__(self, heap: Heap, run: Run) -> None:
        self.heap, self.run = heap, run
        self.literals: dict[Slot, Source] = {}
        self.readings: dict[int, Reading] = {}  # by the id of the number
        self._hooks: list[Any] = []

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def note_read(self, value: object) -> None:
        if is_number(value) and self.run.mode.reads and self.run.mode.reads[-1].value is value:
            source = self.heap.add(Source(None, (), value, "a tensor's value", is_late=True))
            self.readings[id(value)] = Reading(source, current_site(), [])

    def compute(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Then:
        """For a pure function of numbers, some of which have sources."""
        late = [arg for arg in args if (source := self.heap.find(arg)) and source.is_late]
        if late:
            for arg in args:
                if not any(arg is other for other in late) and (type(arg) is int or function not in _INFALLIBLE):
                    self.heap.fix(arg)
            if len(late) == 1 and self._test(function, args, late[0]):
                return None
            divides_safely = function is operator.truediv and len(late) == 1 and args[0] is late[0]
            if not (function in _INFALLIBLE or divides_safely) or any(type(arg) is int for arg in late):
                for arg in args:
                    self.heap.fix(arg)
                return None
        return lambda result: self.heap.derive(function, args, result)

    def _test(self, function: Callable[..., Any], args: tuple[Any, ...], value: float) -> bool:
        reading, name = self.readings.get(id(value)), function.__name__
        if reading is None or type(value) is not float:
            return False
        if name in _MIRRORED and all(type(arg) is float or abs(arg) <= 1 << 53 for arg in args):
            relation, bound = (name, args[1]) if args[0] is value else (_MIRRORED[name], args[0])
            reading.tests.append(Test(relation, float(bound), function(*args)))
        elif function is math.isnan:
            reading.tests.append(Test("le", math.inf, not math.isnan(value)))
        elif function in (math.isfinite, math.isinf):
            reading.tests.append(Test("lt" if function is math.isfinite else "eq", math.inf, function(value), True))
        else:
            return False
        return True

    # Into the tape

    def travelling(self, values: Iterable[object]) -> list[Any]:
        """Those that could become arguments of compiled code, and that no other among them could be taken for."""
        numbers = [value for value in values if type(value) in (int, float, bool)]
        sources = [(number, self.heap.find(number)) for number in numbers if numbers.count(number) == 1]
        return [number for number, source in sources if source and not (source.is_fixed or source.is_late)]

    def trace_into_operator(self, name: str, numbers: list[Any], start: int, result: Any, has_options: bool) -> None:
        """PyTorch copies a number on its way to the tape, so it is found by its value, in the call's one operation."""
        if not numbers:
            return
        operations = self.run.mode.queue.tape.operations[start:]
        name = _stem(name)
        is_direct = name in _ELEMENTWISE and len(operations) == 1 and _stem(operations[0].name.split(".")[1]) == name
        node = result.grad_fn if torch.is_grad_enabled() and is_a(result, Tensor) else None
        is_direct &= not _torch.are_functorch_transforms_active()  # which hide the graph that the result is part of
        if torch.is_grad_enabled() and (node is not None or not is_a(result, Tensor)):
            is_direct &= node is not None and node.name() in _LINEAR_NODES and not has_options
        for number in numbers:
            if not is_direct or not self._claim(number, start):
                self.heap.fix(number)
            elif node is not None and name in ("mul", "div"):
                self._trace_into_gradient(node, number)

    def _trace_into_gradient(self, node: Any, number: float) -> None:
        """The node scales a gradient by the number again. With create_graph, further nodes would."""
        starts: list[int] = []

        def before(*gradients: object) -> None:
            starts.append(len(self.run.mode.queue.tape.operations))

        def after(*gradients: object) -> None:
            if torch.is_grad_enabled() or not self._claim(number, starts[-1]):
                self.heap.fix(number)

        self._hooks += node.register_prehook(before), node.register_hook(after)

    def _claim(self, number: float, start: int) -> bool:
        """Takes the one literal of this value, among the operations from `start` on, for the number itself."""
        tape, source = self.run.mode.queue.tape, self.heap.find(number)
        slots = [slot for it in tape.operations[start:] for slot in it.operands() if tape.literals.get(slot) == number]
        if source is None or len(slots) != 1 or type(tape.literals[slots[0]]) is not type(number):
            return False
        self.literals[slots[0]] = source
        return True

    def trace_into_update(self, settings: dict[str, Any], start: int) -> None:
        """An optimizer's node has the very objects for its literals."""
        tape = self.run.mode.queue.tape
        operands = {slot for operation in tape.operations[start:] for slot in operation.operands()}
        for name, value in settings.items():
            if is_number(value) and (source := self.heap.find(value)):
                slots = [slot for slot in operands & tape.variables if tape.literals[slot] is value]
                if source.is_late or not slots:
                    self.heap.fix(value)
                    continue
                self.literals |= dict.fromkeys(slots, source)
                if name in ("momentum", "dampening"):  # how the update is made depends on whether they are 0
                    self.heap.derive(bool, (value,), bool(value))


def _stem(name: str) -> str:
    return name.removeprefix("_foreach_").strip("_")
