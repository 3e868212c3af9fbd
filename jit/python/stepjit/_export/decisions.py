"""Notes each number on which the path of a step's Python rests, by the instruction that looks at it.

A loop's length reaches Python as a plain integer, and so do its counters and the lengths of its lists. None of them is
followed. Instead, trends.py compares these notes from several lengths, and so finds what changes with a length. Sums
and products decide nothing, and a number that goes into torch is on the tape.
"""

import contextlib
import gc
import itertools
import math
import numbers
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sized
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._sites import Site, current_site
from .._skipping import natives
from .._skipping.calls import Args, Calls, Kwargs
from .._skipping.heap import CONTAINERS, is_native_iterator, members_of
from .._skipping.sources import Then, is_a
from .._skipping.tensors import Consume
from .dry_run import DryRun
from .loan import Loan
from .watching import ExportCalls, ExportObjects, ExportTensors, HaltingWatch

Function = Callable[..., Any]

_RELATIONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt)
_SMOOTH = (operator.add, operator.sub, operator.mul, operator.neg, operator.truediv, operator.pow, pow, float)
_SMOOTH_IN_MATH = (math.sqrt, math.exp, math.log, math.pow, math.sin, math.cos)
_PASSING_ON = (slice, sum, enumerate, operator.index, itertools.repeat, torch.Size, (torch.Size, "numel"))
_SEQUENCES = (list, tuple, range)
_RANGE_ITERATOR = type(iter(range(0)))
_ADVANCING = {"FOR_ITER": 1, "SEND": 2}  # with the depth of the iterator on the stack


class Place(NamedTuple):
    """An instruction, and one of the questions that it asks."""

    code: object
    offset: int
    site: Site  # the user's line that has led to it
    part: object = None


class Calculation(NamedTuple):
    """The arithmetic of one instruction."""

    function: Function
    calls: list[Args]

    def results(self) -> list[Any]:
        return [self.function(*args) for args in self.calls]

    def is_geometric(self) -> bool:
        """Whether each call multiplies the last one's result by one factor, as `x *= c` does."""
        is_scaling = self.function is operator.mul and len({factor for _, factor in self.calls}) == 1
        return is_scaling and len(self.calls) > 1 and [x for x, _ in self.calls[1:]] == self.results()[:-1]


class Decisions:
    def __init__(self) -> None:
        self.comparisons: dict[tuple[Place, Function], set[tuple[Any, Any]]] = defaultdict(set)
        self.divisions: dict[Place, set[tuple[int, int]]] = defaultdict(set)  # whose quotient is rounded down
        self.indices: dict[Place, set[tuple[int, int]]] = defaultdict(set)  # with the length of the list
        self.leftovers: dict[Place, int] = {}  # the items that an iterator had when it was last advanced
        self.uses: dict[Place, set[str]] = defaultdict(set)  # of any other kind
        self.arithmetic: dict[Place, Calculation] = {}
        self.frame: FrameType | None = None  # of the present instruction
        self.is_explained = False  # whether all that it takes from its operands has been noted

    def _place(self, part: object = None) -> Place:
        code, offset = (self.frame.f_code, self.frame.f_lasti) if self.frame else (None, 0)
        return Place(code, offset, current_site(), part)

    @contextlib.contextmanager
    def explained(self, is_explained: bool = True) -> Iterator[None]:
        before, self.is_explained = self.is_explained, self.is_explained or is_explained
        try:
            yield
        finally:
            self.is_explained = before

    def use(self, *values: object) -> None:
        """C code may look at all numbers in these."""
        if not self.is_explained and (found := [*_numbers_in(values, set())]):
            self.uses[self._place()].update(map(repr, found))

    def compare(self, relation: Function, a: Any, b: Any, part: object = None) -> None:
        self.comparisons[self._place(part), relation].add((a, b))

    def test(self, value: Any) -> None:
        if _is_number(value) or type(value) in _SEQUENCES:
            self.compare(operator.ne, value if _is_number(value) else len(value), 0)

    def advance(self, iterator: object) -> None:
        for at, source in enumerate(_sources_of(iterator)):
            self.compare(operator.gt, left := operator.length_hint(source), 0, at)
            if type(source) is not _RANGE_ITERATOR:
                self.leftovers[self._place(at)] = left
            if not left:
                break

    # These tell whether they have noted all that the operation takes from the numbers in its operands.

    def compute(self, function: Function, args: Args) -> bool:
        if not all(map(_is_number, args)):
            return self._compute_with_sequences(function, args)
        if function in _RELATIONS:
            self.compare(function, *args)
        elif function in (min, max):
            for at, (a, b) in enumerate(itertools.combinations(args, 2)):
                self.compare(operator.le, a, b, at)
        elif function in (abs, bool):
            self.compare(operator.ge if function is abs else operator.ne, args[0], 0)
        elif function in (operator.floordiv, operator.mod) and all(type(it) is int for it in args):
            self.divisions[self._place(function)].add(args)
        elif function in _SMOOTH or function in _SMOOTH_IN_MATH:
            self.arithmetic.setdefault(self._place(function), Calculation(function, [])).calls.append(args)
        else:
            return function is int and type(args[0]) is int
        return True

    def _compute_with_sequences(self, function: Function, args: Args) -> bool:
        sequences = [it for it in args if is_a(it, (list, tuple))]
        if function in (operator.eq, operator.ne) and len(sequences) == 2:
            if not all(map(_is_number, itertools.chain(*sequences))):
                return False
            for at, (a, b) in enumerate([map(len, sequences), *zip(*sequences, strict=False)]):
                self.compare(operator.eq, a, b, at)
            return True
        return bool(sequences) and function in (operator.add, operator.mul)

    def call(self, native: natives.Native, args: Args) -> bool:
        if type(native) is tuple and native[1] in ("__getitem__", "__setitem__", "__delitem__"):
            return self._subscript(*args[:2])
        if native is range and all(type(it) is int for it in args):
            own = range(*args)
            self.compare(operator.le, own.start, own.stop)
            if abs(own.step) > 1:
                self.divisions[self._place()].add(((own.start - own.stop) * (1 if own.step > 0 else -1), abs(own.step)))
            return True
        if native is next:
            self.advance(args[0])
        elif native is itertools.islice:  # the length of a generator cannot be known, so it never counts as the same
            if isinstance(args[0], Sized) or _sources_of(args[0]):
                self._slice(min(map(operator.length_hint, _sources_of(args[0]) or args[:1])), slice(*args[1:]))
                return True
            self.uses[self._place()].add(repr(self))
        return native in _PASSING_ON

    def _subscript(self, container: Any, key: Any) -> bool:
        if is_a(container, Tensor):
            for dim, item in _indexed_dims(container.ndim, key if type(key) is tuple else (key,)):
                if type(item) is slice:
                    self._slice(container.size(dim), item, dim)
                elif type(item) is int:
                    self.compare(operator.ge, item, 0, dim)
        elif is_a(container, _SEQUENCES) and type(key) is slice:
            self._slice(len(container), key)
        elif is_a(container, _SEQUENCES) and type(key) is int:
            self.compare(operator.ge, key, 0)
            self.indices[self._place()].add((key, len(container)))
        else:
            return False
        return True

    def _slice(self, length: int, bounds: slice, dim: int = 0) -> None:
        """A bound may count from the end, and is clamped."""
        for at, bound in enumerate((bounds.start, bounds.stop)):
            if type(bound) is int:
                self.compare(operator.ge, bound, 0, (dim, at))
                self.compare(operator.lt, abs(bound), length, (dim, at))
        if type(bounds.step) is int and abs(bounds.step) > 1:
            self.uses[self._place(dim)].add(repr((length, bounds)))


def _is_number(value: object) -> bool:
    return issubclass(type(value), numbers.Real)


def _numbers_in(value: Any, seen: set[int]) -> Iterator[object]:
    if _is_number(value) or type(value) is range:
        yield value
    elif id(value) not in seen and (is_a(value, (*CONTAINERS, slice)) or is_native_iterator(value)):
        seen.add(id(value))
        for part in members_of(value) if is_a(value, CONTAINERS) else gc.get_referents(value):
            yield from _numbers_in(part, seen)


def _iterator_at(frame: FrameType, height: int, depth: int) -> object:
    """Python 3.15 keeps an index above each iterator. Where that is a number, it goes through a sequence by it."""
    has_index = sys.version_info >= (3, 15)
    iterator, *above = _native.operands(frame, height, depth + has_index)
    if has_index and type(above[0]) is int:
        iterator = iter(iterator)
        iterator.__setstate__(above[0])
    return iterator


def _sources_of(iterator: object) -> list[object]:
    """The iterators of known lengths that this one advances, as `zip` does those of its arguments."""
    if not is_native_iterator(iterator):
        return []
    if hasattr(iterator, "__length_hint__"):
        return [iterator] if operator.length_hint(iterator, -1) >= 0 else []
    parts = (it for part in gc.get_referents(iterator) for it in (part if type(part) is tuple else (part,)))
    return [source for part in parts for source in _sources_of(part)]


def _indexed_dims(rank: int, key: tuple[Any, ...]) -> Iterator[tuple[int, Any]]:
    """Each item of a tensor's index, with the first dimension that it applies to."""

    def width(item: Any) -> int:
        if is_a(item, Tensor):
            return int(item.ndim) if item.dtype in (torch.bool, torch.uint8) else 1
        return 0 if item is None or item is ... or type(item) is bool else 1

    dim = 0
    for item in key:
        yield dim, item
        dim += rank - sum(map(width, key)) if item is ... else width(item)


class _Tensors(ExportTensors):
    decisions: Decisions

    def operate(self, symbol: str, operands: Args, consume: Consume) -> Then:
        with self.decisions.explained():
            return super().operate(symbol, operands, consume)

    def call(self, name: str, args: Args, kwargs: Kwargs, consume: Consume) -> Then:
        with self.decisions.explained():
            return super().call(name, args, kwargs, consume)


class _Objects(ExportObjects):
    decisions: Decisions

    def consume(self, *values: object) -> None:
        self.decisions.use(*values)
        super().consume(*values)

    def test(self, value: Any) -> None:
        self.decisions.test(value)
        super().test(value)


class _Calls(ExportCalls):
    decisions: Decisions

    def compute(self, function: Function, args: Args) -> Then:
        with self.decisions.explained(self.decisions.compute(function, args)):
            self.decisions.use(*args)
            return super().compute(function, args)

    def _call_native(self, native: Any, args: Args, kwargs: Kwargs) -> Then:
        with self.decisions.explained(self.decisions.call(native, args)):
            return super()._call_native(native, args, kwargs)


class DecisionWatch(HaltingWatch):
    def __init__(self, run: DryRun, loan: Loan, site: Site, decisions: Decisions) -> None:
        self.decisions = decisions
        super().__init__(run, loan, site)

    def _make_calls(self, run: DryRun) -> Calls:
        calls = _Calls(objects := _Objects(self.lender, tensors := _Tensors(self.lender, run)))
        calls.decisions = objects.decisions = tensors.decisions = self.decisions
        return calls

    def execute(self, frame: FrameType, offset: int) -> None:
        activation = self._stack[-1] if self._stack else None
        if activation and activation.frame is frame and (instruction := activation.instructions.get(offset)):
            self.decisions.frame = frame
            if depth := _ADVANCING.get(instruction.name):
                self.attempt(self.decisions.advance, _iterator_at(frame, instruction.depth, depth))
        super().execute(frame, offset)

    def leave(self, frame: FrameType, value: object) -> None:
        """C code hands a length on, or tests whether it is 0."""
        if is_length := frame.f_code.co_name == "__len__":
            self.attempt(self.decisions.test, value)
        with self.decisions.explained(is_length):
            super().leave(frame, value)

    def _stop(self) -> None:
        self.decisions.frame = None
        super()._stop()
