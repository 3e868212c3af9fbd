"""Turns a sum of zero-padded slices into one stack.

The gradient of `x[t]` is as large as `x`, and autograd adds one such tensor in each turn. A rolled loop would carry
that sum, in time that grows with the square of its length.
"""

import collections
import copy
from collections.abc import Collection
from typing import Any, NamedTuple

from .._tape import Layout, Operation, Slot, Tape, slots_in
from .runs import FEWEST_TURNS

_SELECT, _SLICE, _ADD = "aten.select_backward.default", "aten.slice_backward.default", "aten.add.Tensor"


class _Term(NamedTuple):
    padding: Operation
    dim: int
    start: int
    end: int


class _Sum(NamedTuple):
    terms: list[_Term]
    rest: list[Slot]  # the other tensors in it
    indices: list[int]  # of its operations


def stack_slices(tape: Tape, varying: Collection[object]) -> Tape:
    """`varying` has the literals whose values must not be relied on. The tape's own slots keep their meaning."""
    if sum(it.name in (_SELECT, _SLICE) for it in tape.operations) < FEWEST_TURNS:
        return tape
    new = copy.copy(tape)
    new.operations, new.sites, new.literals, new.layouts = [], [], dict(tape.literals), dict(tape.layouts)
    replacements: dict[int, list[Operation]] = {}
    for total, found in _find_sums(tape, varying).items():
        if len(found.terms) >= FEWEST_TURNS and (layers := _layers(found.terms)):
            replacements |= {index: [] for index in found.indices}
            replacements[max(found.indices)] = _stacked(new, layers, found.rest, total, varying)
    for index, (operation, site) in enumerate(zip(tape.operations, tape.sites, strict=True)):
        for each in replacements.get(index, [operation]):
            new.append(each, site)
    return new


def _find_sums(tape: Tape, varying: Collection[object]) -> dict[Slot, _Sum]:
    """Their operands are read later than they were, so nothing may write to those."""
    uses = collections.Counter([*tape.outputs, *(slot for it in tape.operations for slot in it.operands())])
    last_writes = {tape.root(slot): index for index, it in enumerate(tape.operations) for slot in it.writes}
    inputs = set(tape.inputs)
    sums: dict[Slot, _Sum] = {}

    def stays(slot: Slot, index: int) -> bool:
        return tape.root(slot) not in inputs and last_writes.get(tape.root(slot), -1) < index

    for index, operation in enumerate(tape.operations):
        if operation.name in (_SELECT, _SLICE):
            if stays(operation.args[0], index) and (term := _term(tape, operation, varying)):
                sums[operation.results] = _Sum([term], [], [index])
        elif operation.name == _ADD and not operation.kwargs:
            layout = tape.layouts[operation.results]
            parts = [slot for slot in operation.args if slot in sums and uses[slot] == 1]
            rest = [slot for slot in operation.args if slot not in parts]
            are_alike = all(tape.layouts.get(slot, ())[:2] == layout[:2] for slot in operation.args)
            if parts and are_alike and all(stays(slot, index) for slot in rest):
                joined, *others = sorted(map(sums.pop, parts), key=lambda it: -len(it.terms))
                for other in (*others, _Sum([], rest, [index])):
                    for ours, theirs in zip(joined, other, strict=True):
                        ours += theirs  # type: ignore[attr-defined]  # all three are lists
                sums[operation.results] = joined
    return sums


def _term(tape: Tape, operation: Operation, varying: Collection[object]) -> _Term | None:
    numbers, sizes = operation.args[2:], tape.layouts[operation.results].sizes
    if any(slot in varying for slot in numbers):
        return None
    dim, start, *rest = (int(tape.literals[slot]) for slot in numbers)
    end, step = rest or (start + 1, 1)
    return _Term(operation, dim % len(sizes), start, end) if 0 <= start < end <= sizes[dim] and step == 1 else None


def _layers(terms: list[_Term]) -> list[list[_Term]] | None:
    """Groups of slices that lie side by side. A loop that reads each slice twice has two."""
    layers: dict[object, list[_Term]] = {}
    seen = collections.Counter[object]()
    for term in terms:
        place = term.padding.name, term.dim, term.start
        seen[place] += 1
        layers.setdefault((*place[:2], seen[place]), []).append(term)
    for layer in layers.values():
        layer.sort(key=lambda it: it.start)
        if any(a.end != b.start for a, b in zip(layer, layer[1:], strict=False)):
            return None
    return list(layers.values())


def _stacked(
    tape: Tape, layers: list[list[_Term]], rest: list[Slot], total: Slot, varying: Collection[object]
) -> list[Operation]:
    operations: list[Operation] = []
    whole = tape.layouts[total]

    def add(name: str, layout: Layout | None, *args: Any) -> Slot:
        operations.append(Operation(name, args, (), result := tape.new_slot()))
        if layout:
            tape.layouts[result] = layout
        return result

    parts = list(rest)
    for layer in layers:
        (padding, dim, start, _), end = layer[0], layer[-1].end
        name, sizes = "aten.stack.default" if padding.name == _SELECT else "aten.cat.default", padding.args[1]
        is_whole = end - start == whole.sizes[dim] and sizes[dim] not in varying
        part = add(name, whole if is_whole else None, tuple([it.padding.args[0] for it in layer]), tape.literal(dim))
        parts.append(part if is_whole else add(_SLICE, whole, part, sizes, *map(tape.literal, (dim, start, end, 1))))
    result = parts[0]
    for part in parts[1:]:
        result = add(_ADD, whole, result, part)
    assert [result] == list(slots_in(operations[-1].results))
    operations[-1] = operations[-1]._replace(results=total)
    return operations
