"""Draws the random numbers of all a loop's turns at once, ahead of it. A loop's body cannot draw any.

Only an export has draws on its tape, and promises no order among them.
"""

from ... import _torch
from ..._recording.operators import operator_of
from ..._tape import Operation, Slot, slots_in
from .flow import Literal, Step, Unrollable
from .sheet import Scope
from .turns import Rule, Same


def is_draw(operation: Operation) -> bool:
    """An operator with several results computes more than its draws."""
    may_draw = isinstance(operation.eager, _torch.OpOverload) and operator_of(operation.eager).may_draw
    return may_draw and type(operation.results) is not tuple


def drawn_slot(operation: Operation) -> Slot:
    return next(slots_in((operation.writes, operation.results)))


def draw_for_all_turns(scope: Scope, step: Step, rules: list[Rule], count: int) -> Slot:
    """Gives a stack of what the step draws in each turn."""
    sheet, operation = scope.sheet, step.operation
    flow, tape, drawn = sheet.flow, sheet.tape, drawn_slot(operation)
    has_template = drawn in operation.writes or operator_of(operation.eager).reads_only_layout
    given = list(zip(rules, step.reads, strict=True))[has_template:]
    if drawn in flow.tape.roots or not all(type(rule) is Same and type(read) is Literal for rule, read in given):
        raise Unrollable(f"each turn has {operation.name} draw from a distribution of its own", sheet.site)
    dtype, own, _ = flow.tape.layouts[drawn]
    sizes = (
        tape.literal(count),
        *(sheet.literal(Literal(it, flow.groups.get((drawn, at)))) for at, it in enumerate(own)),
    )
    operands = [sheet.literal(read) for _, read in given if isinstance(read, Literal)]
    if has_template:
        scope.append(Operation("aten.empty.memory_format", (sizes,), (("dtype", dtype),), blank := tape.new_slot()))
        results = scope.repeat(operation, [blank, *operands])
        return blank if operation.writes else results[0]
    (result,) = scope.repeat(operation, operands)
    args = tuple(sizes if type(it) is tuple else it for it in scope.operations[-1].args)
    scope.operations[-1] = scope.operations[-1]._replace(args=args)
    return result
