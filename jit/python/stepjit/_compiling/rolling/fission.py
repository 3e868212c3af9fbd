"""Splits a loop into up to three, so that the recurrence itself can become a kernel.

A loop is one kernel, whose rows threads share, only if nothing in it can fail and all that differs between its turns
has rows. A turn's loss, the lookup of its tokens or a number of its own breaks that, but is seldom part of the
recurrence. Such steps go to a loop ahead of it, with what they need, or to one after it, with what needs them.
"""

from collections.abc import Iterable

from ... import _torch
from ..._recording.operators import operator_of
from ..._tape import Slot
from .flow import Flow, Operand
from .turns import Listed, Numbers, Recent, Same, Turns

Graph = list[set[int]]  # by the steps of a turn


def split(flow: Flow, turns: Turns) -> list[Turns]:
    awkward = {place for place in turns.places if _is_awkward(flow, turns, place)}
    needs = _needs(flow, turns)
    users: Graph = [set() for _ in needs]
    for place, needed in enumerate(needs):
        for other in needed:
            users[other].add(place)
    carrying = {
        place
        for place in turns.places
        for rule, read in zip(turns.rules[place], flow.steps[turns.start + place].reads, strict=True)
        if (isinstance(rule, Recent) and rule.distance > place)
        or (isinstance(read, Operand) and read.root in turns.changed)
    }
    ahead = _reach(needs, awkward - _reach(users, carrying))
    after = _reach(users, [it for it in awkward - ahead if _reach(users, [it]) & _reach(needs, [it]) <= awkward])
    return [_part(flow, turns, it) for it in (ahead, set(turns.places) - ahead - after, after) if it]


def _is_awkward(flow: Flow, turns: Turns, place: int) -> bool:
    operation = flow.steps[turns.start + place].operation
    if isinstance(operation.eager, _torch.OpOverload) and operator_of(operation.eager).takes_indices:
        return True
    slots = [
        slot for slot, rule in zip(operation.operands(), turns.rules[place], strict=True) if type(rule) is not Same
    ]
    layouts = [flow.tape.layouts.get(slot) for slot in (*slots, *flow.results_of(turns.start + place))]
    return Numbers in map(type, turns.rules[place]) or any(it and not it.sizes for it in layouts)


def _needs(flow: Flow, turns: Turns) -> Graph:
    """The steps whose results each one reads. All that touch a root which is written to need one another."""
    needs: Graph = [set() for _ in turns.places]
    touching: dict[object, set[int]] = {}
    written = set[object]()
    for place in turns.places:
        operation, _, reads = flow.steps[turns.start + place]
        for slot, rule, read in zip(operation.operands(), turns.rules[place], reads, strict=True):
            if not isinstance(read, Operand):
                continue
            root: object = read.root
            if isinstance(rule, Recent):
                needs[place].add(maker := (place - rule.distance) % turns.period)
                touching.setdefault(root := (maker, rule.result), set()).add(maker)
            touching.setdefault(root, set()).add(place)
            written.update([root] * (slot in operation.writes))
    for root in written:
        for place in touching[root]:
            needs[place] |= touching[root]
    return needs


def _reach(graph: Graph, places: Iterable[int]) -> set[int]:
    waiting = list(places)
    found = set(waiting)
    while waiting:
        new = graph[waiting.pop()] - found
        found |= new
        waiting += new
    return found


def _part(flow: Flow, turns: Turns, places: set[int]) -> Turns:
    """What another part has made is one more list of roots from before the loop."""
    rules = [
        [
            Listed() if isinstance(it, Recent) and (place - it.distance) % turns.period not in places else it
            for it in own
        ]
        for place, own in enumerate(turns.rules)
    ]
    reads = (read for place in places for read in flow.steps[turns.start + place].reads)
    roots: set[Slot] = {read.root for read in reads if isinstance(read, Operand)}
    return turns._replace(rules=rules, places=sorted(places), changed=[it for it in turns.changed if it in roots])
