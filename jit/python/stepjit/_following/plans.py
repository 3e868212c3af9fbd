"""Lets one plan serve all values of the numbers that vary, such as a rate or a position in the data.

Which literals come from which of the calls' numbers is learnt from two recordings: a literal that changed must have
had the value of some number both times. Only calls that pass their numbers on unchanged have any left open.
"""

from .._tape import Number, Slot
from .paths import Plan

_MAX_PLANS = 8  # at one place


def _same(a: Number, b: Number) -> bool:
    return repr(a) == repr(b) or (a == b != 0 and type(a) is float)  # an optimizer takes an int for a float


def _generalised(old: Plan, new: Plan) -> bool:
    """Makes `new` serve the numbers of both, if they differ in nothing else."""
    facts = [
        (plan.binding and plan.binding.family, plan.positions, plan.dropped, plan.held, plan.made, plan.gone)
        for plan in (old, new)
    ]
    if facts[0] != facts[1] or len(old.numbers) != len(new.numbers):
        return False
    group_of = {position: index for index, group in enumerate(old.groups) for position in group}
    groups: dict[object, list[int]] = {}
    for position, (then, now) in enumerate(zip(old.numbers, new.numbers, strict=True)):
        if position in group_of or then != now:
            groups.setdefault((group_of.get(position), repr(then), repr(now)), []).append(position)
    if not all(new.free_numbers.issuperset(group) for group in groups.values()):
        return False
    literals: dict[Slot, int] = {}
    before, after = (plan.binding.tape.literals if plan.binding else {} for plan in (old, new))
    for slot, now in after.items():
        if slot in old.literals or repr(before[slot]) != repr(now):
            origin = group_of.get(old.literals.get(slot, -1))
            matches = [
                group[0]
                for group in groups.values()
                if group_of.get(group[0]) == origin
                and _same(before[slot], old.numbers[group[0]])
                and _same(now, new.numbers[group[0]])
            ]
            if len(matches) != 1:
                return False
            literals[slot] = matches[0]
    passed = [group for group in new.binding.program.passed] if new.binding else []
    if not all(any(slot in group for group in passed) for slot in literals):
        return False
    if any(len({literals.get(slot, -1) if isinstance(slot, int) else -1 for slot in group}) > 1 for group in passed):
        return False
    new.groups, new.literals = list(groups.values()), literals
    return True


def add_plan(plans: list[Plan], new: Plan) -> Plan:
    old = next((old for old in plans if _generalised(old, new)), None)
    if old:
        plans.remove(old)
        new.branches = old.branches
    plans.insert(0, new)
    del plans[_MAX_PLANS:]
    return new
