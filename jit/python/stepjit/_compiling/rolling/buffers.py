"""Turns the writes of `out[t] = h` into one write of a stack, which comes after the last of them.

Autograd goes back through each such write by copying the whole gradient of `out`, reading row `t` of the copy, and
filling that row with zeros. Here each copy takes over the memory of the one before, so the turns only read the rows of
one tensor, and their zeros are writes to rows like any others.
"""

import copy
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ..._tape import ADOPT, Layout, Operation, Slot, Tape, mapped, slots_in
from .runs import FEWEST_TURNS, computations

_COPY, _SELECT, _EMPTY = "aten.copy_.default", "aten.select.int", "aten.new_empty_strided.default"


class _Row(NamedTuple):
    dim: int
    number: int


class _Write(NamedTuple):
    position: int  # on the tape
    row: _Row
    value: Slot


def join_row_writes(tape: Tape, groups: Mapping[Any, int]) -> Tape:
    """`groups` has the number of the group of each quantity that varies. Inputs and outputs keep their slots."""
    if sum(it.name == _COPY and it.args[0] in tape.roots for it in tape.operations) < FEWEST_TURNS:
        return tape
    tape = copy.copy(tape)
    tape.literals, tape.layouts, tape.roots = dict(tape.literals), dict(tape.layouts), dict(tape.roots)
    _elide_copies(tape, groups)
    replacements: dict[int, list[Operation]] = {}
    for root, writes, is_read in _find_writes(tape, groups):
        if len(writes) >= FEWEST_TURNS:
            replacements |= _joined(tape, root, writes) if is_read else {it.position: [] for it in writes}
    _replace(tape, replacements)
    return tape


def _replace(tape: Tape, replacements: dict[int, list[Operation]]) -> None:
    old, tape.operations, tape.sites = list(zip(tape.operations, tape.sites, strict=True)), [], []
    for position, (operation, site) in enumerate(old):
        for each in replacements.get(position, [operation]):
            tape.append(each, site)


def _elide_copies(tape: Tape, groups: Mapping[Any, int]) -> None:
    """A root becomes another, if it is made alike and starts as a copy of that, and the other is not used again."""
    kept = {*tape.targets, *map(tape.root, tape.outputs)}
    likeness = {
        it.results: (tape.layouts[it.results], [groups.get(slot) for slot in slots_in(it.args[1:])])
        for it in tape.operations
        if it.name == _EMPTY and it.results not in kept
    }
    uses: dict[Slot, list[int]] = {}
    for position in (*computations(tape), *range(len(tape.operations) - len(tape.targets), len(tape.operations))):
        for slot in tape.operations[position].operands():
            uses.setdefault(tape.root(slot), []).append(position)
    heirs: dict[Slot, Slot] = {}
    copies = set[int]()
    for position, operation in enumerate(tape.operations):
        if operation.name == _COPY and likeness.keys() >= set(operation.args[:2]):
            new, old = operation.args[:2]
            if new != old and uses[new][0] == position == uses[old][-1] and likeness[new] == likeness[old]:
                heirs[new] = heirs.get(old, old)
                copies.add(position)

    def renamed(slot: Slot) -> Slot:
        return heirs.get(slot, slot)

    tape.roots = {view: renamed(root) for view, root in tape.roots.items()}
    tape.operations = [
        it._replace(args=mapped(it.args, renamed), kwargs=mapped(it.kwargs, renamed), writes=mapped(it.writes, renamed))
        for it in tape.operations
    ]
    _replace(tape, {at: [] for at, it in enumerate(tape.operations) if at in copies or it.results in heirs})


def _rows(tape: Tape, varying: Collection[object]) -> dict[Slot, _Row]:
    """The views that are one row of a root which the tape makes. An input might overlap another."""
    rows, inputs = {}, set(tape.inputs)
    for operation in tape.operations:
        if operation.name == _SELECT and not any(slot in varying for slot in operation.args):
            base, dim, number = operation.args
            if base not in tape.roots and base not in inputs and tape.literals[number] >= 0:
                rank = len(tape.layouts[base].sizes)
                rows[operation.results] = _Row(int(tape.literals[dim]) % rank, int(tape.literals[number]))
    return rows


def _find_writes(tape: Tape, varying: Collection[object]) -> list[tuple[Slot, list[_Write], bool]]:
    """Series of writes to neighbouring rows that nothing reads meanwhile, and whether anything may do so later."""
    rows, found, waiting = _rows(tape, varying), [], dict[Slot, list[_Write]]()
    for position, operation in enumerate(tape.operations):
        if next(slots_in(operation.results), None) in tape.roots:
            continue
        write = _write_of(tape, position, rows)
        for slot in operation.operands():
            if writes := waiting.get(root := tape.root(slot)):
                is_next = write and slot in operation.writes and _continues(tape, writes, write)
                if not is_next and (slot in operation.writes or _may_overlap(writes, rows.get(slot))):
                    found.append((root, waiting.pop(root), True))
        if write:
            waiting.setdefault(tape.root(operation.args[0]), []).append(write)
    outputs = set(map(tape.root, tape.outputs))
    return found + [(root, writes, root in outputs) for root, writes in waiting.items()]


def _write_of(tape: Tape, position: int, rows: dict[Slot, _Row]) -> _Write | None:
    operation = tape.operations[position]
    if operation.name != _COPY or operation.args[0] not in rows or operation.args[1] not in tape.layouts:
        return None
    target, value = operation.args[:2]
    is_plain = tape.layouts[target].sizes == tape.layouts[value].sizes and tape.root(target) != tape.root(value)
    return _Write(position, rows[target], value) if is_plain else None


def _continues(tape: Tape, writes: list[_Write], write: _Write) -> bool:
    first, last = writes[0], writes[-1]
    is_alike = write.row.dim == last.row.dim and tape.layouts[write.value].dtype == tape.layouts[last.value].dtype
    return (
        is_alike
        and abs(write.row.number - last.row.number) == 1
        and abs(write.row.number - first.row.number) == len(writes)
    )


def _may_overlap(writes: list[_Write], row: _Row | None) -> bool:
    low, high = sorted((writes[0].row.number, writes[-1].row.number))
    return row is None or row.dim != writes[0].row.dim or low <= row.number <= high


def _joined(tape: Tape, root: Slot, writes: list[_Write]) -> dict[int, list[Operation]]:
    """Each turn keeps a copy of its value, which may be changed before the stack is made."""
    replacements, copies = dict[int, list[Operation]](), list[Slot]()
    ordered = sorted(writes, key=lambda it: it.row)
    for position, _, value in ordered:
        copies.append(tape.new_slot())
        tape.layouts[copies[-1]] = Layout.contiguous(*tape.layouts[value][:2])
        replacements[position] = [Operation(ADOPT, (value,), (), copies[-1])]
    (dim, start), stack, window = ordered[0].row, tape.new_slot(), tape.new_slot()
    dtype, sizes, strides = tape.layouts[root]
    tape.layouts[window], tape.roots[window] = (
        Layout(dtype, (*sizes[:dim], len(writes), *sizes[dim + 1 :]), strides),
        root,
    )
    replacements[writes[-1].position] += [
        Operation("aten.stack.default", (tuple(copies), tape.literal(dim)), (), stack),
        Operation("aten.narrow.default", (root, *map(tape.literal, (dim, start, len(writes)))), (), window),
        Operation(_COPY, (window, stack), (), None, (window,)),
    ]
    return replacements
