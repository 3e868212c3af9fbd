"""Turns a sum of sparse terms into one operation: zero-padded slices into a stack, and lookups' gradients into one.

The gradient of `x[t]` is as large as `x`, and that of an embedding as large as its table. Autograd adds one such
tensor in each turn. A rolled loop would carry that sum, and go over all of it each time.
"""

import collections
import copy
import functools
import itertools
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

from ..._tape import ADOPT, Layout, Operation, Slot, Tape
from .runs import FEWEST_TURNS

_SELECT, _SLICE = "aten.select_backward.default", "aten.slice_backward.default"
_LOOKUP, _ADD, _STACK = "aten.embedding_dense_backward.default", "aten.add.Tensor", "aten.stack.default"


class _Term(NamedTuple):
    operation: Operation
    position: int  # on the tape
    kind: Hashable  # what the terms that can be joined have in common
    start: int = 0  # of a slice
    end: int = 0


class _Sum(NamedTuple):
    terms: list[_Term]
    rest: list[Slot]  # the other tensors in it
    indices: list[int]  # of its operations


def join_sparse_sums(tape: Tape, varying: Collection[object]) -> Tape:
    """`varying` has the literals whose values must not be relied on. The tape's own slots keep their meaning."""
    if sum(it.name in (_SELECT, _SLICE, _LOOKUP) for it in tape.operations) < FEWEST_TURNS:
        return tape
    rewrite = _Rewrite(tape, varying)
    for total, found in _find_sums(tape, varying).items():
        if len(found.terms) >= FEWEST_TURNS and (layers := _layers(found.terms)):
            rewrite.replace(found, layers, total)
    for index, (operation, site) in enumerate(zip(tape.operations, tape.sites, strict=True)):
        for each in rewrite.replacements.get(index, [operation]):
            rewrite.tape.append(each, site)
    return rewrite.tape


def _find_sums(tape: Tape, varying: Collection[object]) -> dict[Slot, _Sum]:
    """Their operands are read later than they were, so nothing may write to those."""
    uses = collections.Counter([*tape.outputs, *(slot for it in tape.operations for slot in it.operands())])
    last_writes = {tape.root(slot): index for index, it in enumerate(tape.operations) for slot in it.writes}
    inputs = set(tape.inputs)
    sums: dict[Slot, _Sum] = {}

    def stays(slot: Slot, index: int) -> bool:
        return tape.root(slot) not in inputs and last_writes.get(tape.root(slot), -1) < index

    for index, operation in enumerate(tape.operations):
        if operation.name in (_SELECT, _SLICE, _LOOKUP):
            if stays(operation.args[0], index) and (term := _term(tape, index, varying)):
                sums[operation.results] = _Sum([term], [], [index])
        elif operation.name == _ADD and not operation.kwargs:
            layout = tape.layouts[operation.results]
            parts = [slot for slot in operation.args if slot in sums and uses[slot] == 1]
            rest = [slot for slot in operation.args if slot not in parts]
            are_alike = all(tape.layouts.get(slot, ())[:2] == layout[:2] for slot in operation.args)
            if parts and are_alike and all(stays(slot, index) for slot in rest):
                joined, *others = sorted(map(sums.pop, parts), key=lambda it: -len(it.terms))
                for other in (*others, _Sum([], rest, [index])):
                    joined.terms.extend(other.terms)
                    joined.rest.extend(other.rest)
                    joined.indices.extend(other.indices)
                sums[operation.results] = joined
    return sums


def _term(tape: Tape, index: int, varying: Collection[object]) -> _Term | None:
    operation = tape.operations[index]
    if any(slot in varying for slot in operation.args[2:]):
        return None
    numbers, sizes = [int(tape.literals[slot]) for slot in operation.args[2:]], tape.layouts[operation.results].sizes
    if operation.name == _LOOKUP:
        is_scaled = numbers[-1]  # by how often each index comes in this one call
        return None if is_scaled else _Term(operation, index, (*numbers, tape.layouts[operation.args[0]][:2]))
    dim, start, *rest = numbers
    end, step = rest or (start + 1, 1)
    is_plain = 0 <= start < end <= sizes[dim] and step == 1
    return _Term(operation, index, (operation.name, dim % len(sizes)), start, end) if is_plain else None


def _layers(terms: list[_Term]) -> list[list[_Term]] | None:
    """Groups whose slices lie side by side. A loop that reads each slice twice has two."""
    layers: dict[object, list[_Term]] = {}
    seen = collections.Counter[object]()
    for term in terms:
        seen[term.kind, term.start] += term.end > term.start
        layers.setdefault((term.kind, seen[term.kind, term.start]), []).append(term)
    for layer in layers.values():
        layer.sort(key=lambda it: (it.start, -it.position))
        if any(a.end != b.start for a, b in itertools.pairwise(layer)):
            return None
    return list(layers.values())


class _Rewrite:
    def __init__(self, tape: Tape, varying: Collection[object]) -> None:
        self.tape, self.varying = copy.copy(tape), varying
        self.tape.operations, self.tape.sites = [], []
        self.tape.literals, self.tape.layouts = dict(tape.literals), dict(tape.layouts)
        self.replacements: dict[int, list[Operation]] = {}  # by the positions on the old tape

    def replace(self, found: _Sum, layers: list[list[_Term]], total: Slot) -> None:
        self.replacements |= {index: [] for index in found.indices}
        last, whole = max(found.indices), self.tape.layouts[total]
        joined = (
            (self._lookups if layer[0].operation.name == _LOOKUP else self._slices)(layer, last, whole)
            for layer in layers
        )
        functools.reduce(lambda a, b: self._add(last, _ADD, whole, a, b), [*found.rest, *joined])
        self.replacements[last][-1] = self.replacements[last][-1]._replace(results=total)

    def _add(self, position: int, name: str, layout: Layout | None, *args: Any) -> Slot:
        self.replacements[position].append(Operation(name, args, (), result := self.tape.new_slot()))
        if layout:
            self.tape.layouts[result] = layout
        return result

    def _slices(self, terms: list[_Term], last: int, whole: Layout) -> Slot:
        first, literal, start, end = terms[0].operation, self.tape.literal, terms[0].start, terms[-1].end
        dim, sizes = int(self.tape.literals[first.args[2]]) % len(whole.sizes), first.args[1]
        is_whole = end - start == whole.sizes[dim] and sizes[dim] not in self.varying
        name, parts = _STACK if first.name == _SELECT else "aten.cat.default", [it.operation.args[0] for it in terms]
        part = self._add(last, name, whole if is_whole else None, tuple(parts), literal(dim))
        return part if is_whole else self._add(last, _SLICE, whole, part, sizes, *map(literal, (dim, start, end, 1)))

    def _lookups(self, terms: list[_Term], last: int, whole: Layout) -> Slot:
        """Each turn copies its indices, whatever view they are, so that they too are a stack of the loop's."""
        grads, indices = [it.operation.args[0] for it in terms], list[Slot]()
        for operation, position, *_ in terms:
            dtype, sizes, _ = self.tape.layouts[operation.args[1]]
            indices.append(self._add(position, ADOPT, Layout.contiguous(dtype, sizes), operation.args[1]))
        stacks = [self._add(last, _STACK, None, tuple(it), self.tape.literal(0)) for it in (grads, indices)]
        return self._add(last, _LOOKUP, whole, *stacks, *terms[0].operation.args[2:])
