"""Lets tapes that differ only in numbers share compiled code.

Tapes with equal operations form a family. Its program bakes in each quantity, a literal or a size, that has been
the same on all of them, and takes the others at run time. Quantities that have always been equal to one another
are one symbol. A tape that breaks either assumption starts a more general program.

A loop's lengths are different families, whose programs may all run the code of one rolled tape (see rolling/).
"""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from .. import _native
from .._native import Error, Tracer, Value
from .._recording.operators import is_native
from .._sites import Site
from .._stats import Fallbacks, count_fallback
from .._tape import ADOPT, Number, Operation, Slot, Tape
from .fallback import Fallback
from .lowering import Quantity
from .rolling.function import RolledFunction
from .rolling.lengths import Lengths
from .rolling.scans import SCAN, ScanLowering

_MAX_FAMILIES = 512


def _quantities(tape: Tape, with_results: bool) -> dict[Quantity, Number]:
    """Sizes of inputs come first. Those of results matter only to operators that are left to PyTorch."""
    slots = [*tape.inputs, *(tape.layouts if with_results else ())]
    sizes: dict[Quantity, Number] = {
        (slot, d): size for slot in slots for d, size in enumerate(tape.layouts[slot].sizes)
    }
    return sizes | tape.literals


def _identity(tape: Tape) -> Hashable:
    """All that the members of a family have in common."""
    orders = {layout: layout.significant_order() for layout in set(tape.layouts.values())}
    layouts = tuple([(layout.dtype, len(layout.sizes), orders[layout]) for layout in tape.layouts.values()])
    kinds = tuple(map(type, tape.literals.values()))
    return tuple(tape.operations), tuple(tape.outputs), frozenset(tape.variables), layouts, kinds


def _is_input_size(quantity: Quantity, inputs: set[Slot]) -> bool:
    return isinstance(quantity, tuple) and quantity[0] in inputs


def decline(tracer: Tracer, arguments: tuple[Value, ...]) -> None:
    """What lowers a tape for a call that autograd has not seen.

    Such a call needs new code only if it is unlike the recorded one, as when its inputs have come to overlap. PyTorch
    may then have an error to raise.
    """


@dataclass(eq=False)
class Program:
    function: _native.Function | RolledFunction
    run: Callable[..., None]  # the function, or what stands around it
    groups: list[list[Quantity]]  # that vary; the members of each are equal
    passed: list[list[Quantity]]  # the groups that are arguments of their own, as no input has them for a size
    fallbacks: list[Fallback] = field(default_factory=list)  # which its compiled code calls

    def rolled_family(self) -> "Family | None":
        family = self.function.binding.family if isinstance(self.function, RolledFunction) else None
        return None if not family or family.obstacle else family

    def rolled_loops(self) -> int:
        family = self.rolled_family()
        return sum(operation.name == SCAN for operation in family.first.operations) if family else 0

    def for_any_length(self, value_of: Callable[[Quantity], Number]) -> tuple[Callable[..., None], list[Number]]:
        """Code that needs nothing of this program but its tape's inputs, and the numbers that follow those."""
        if isinstance(self.function, RolledFunction) and self.rolled_family():
            return self.function.latest_code([value_of(group[0]) for group in self.groups])
        return self.run, [value_of(group[0]) for group in self.passed]


@dataclass(eq=False)
class Family:
    first: Tape
    program: Program
    has_fallbacks: bool = False
    sightings: int = 0
    is_wanted: bool = False  # whether a watcher has found it in a stretch that would gain
    obstacle: str | None = None  # why it cannot be compiled

    def with_rolled(self) -> list["Family"]:
        """It, and the family that it shares with its loops' other lengths."""
        return list(filter(None, (self, self.program.rolled_family())))

    def baked_literals(self) -> list[Number]:
        """Those that the code which it runs has built in."""
        family = self.program.rolled_family() or self
        varying = {quantity for group in family.program.groups for quantity in group}
        return [value for slot, value in family.first.literals.items() if slot not in varying]


class Binding(NamedTuple):
    """A tape with the program that serves it, whose arguments are the tape's inputs and then `numbers`."""

    family: Family
    program: Program
    tape: Tape
    numbers: list[Number]  # one for each of `program.passed`
    report: Fallbacks

    def has_code(self) -> bool:
        """Whether another length of the tape's loops has already been compiled for it."""
        return isinstance(self.program.function, RolledFunction) and self.program.function.compiles > 0

    def run(self, *arguments: object) -> None:
        self.program.run(self.lower, *arguments)

    def lower(self, tracer: Tracer, arguments: tuple[Value, ...]) -> list[Value] | None:
        inputs = dict(zip(self.tape.inputs, arguments, strict=False))
        layouts = ((value.layout(), self.tape.layouts[slot]) for slot, value in inputs.items())
        if not all(now and now[1] == then.sizes for now, then in layouts):
            return None  # without the tape's layouts, results cannot be checked
        rest = iter(arguments[len(inputs) :])
        varying: dict[Quantity, Value] = {}
        for group in self.program.groups:
            if isinstance(group[0], tuple) and group[0][0] in inputs:
                value = tracer.apply("aten.sym_size.int", inputs[group[0][0]], group[0][1])
            else:
                value = next(rest)
            varying |= dict.fromkeys(group, value)
        may_use_lapack = not self.report.is_strict
        return ScanLowering(self.tape, tracer, inputs, varying, self._leave_to_pytorch, may_use_lapack).run()

    def _leave_to_pytorch(self, operation: Operation, operands: list[Slot], site: Site, reason: str) -> Fallback:
        self.report.announce(operation.name, site, reason)
        self.family.has_fallbacks = True
        self.program.fallbacks.append(Fallback(operation, operands, count_fallback))
        return self.program.fallbacks[-1]


class _NoFallbacks(Fallbacks):
    """For rolled tapes. The unrolled one then runs, and reports the operator."""

    def announce(self, name: str, site: Site, reason: str) -> None:
        raise Error(f"{site}: {name}: {reason}")


class Families:
    def __init__(self, name: str, report: Fallbacks) -> None:
        self.name, self.report = name, report
        self.families: dict[Hashable, Family] = {}  # the latest to be used comes last

    def bind(self, tape: Tape, apart: Mapping[Quantity, int] | None = None) -> Binding:
        """Finds or makes the program for a tape. It is compiled when it first runs.

        The quantities in `apart` are taken to vary, and to be equal only if they have the same number there.
        """
        identity = _identity(tape)
        family = self.families.pop(identity, None)
        is_new = family is None
        if family is None:
            family = Family(tape, self._program(tape, [[slot] for slot in sorted(tape.variables)]))
            family.has_fallbacks = not all(map(is_native, {it.name for it in tape.operations} - {ADOPT, SCAN}))
        self.families[identity] = family
        if len(self.families) > _MAX_FAMILIES:
            del self.families[next(iter(self.families))]
        family.sightings += 1
        values = _quantities(tape, family.has_fallbacks)
        groups = self._groups(family, values, apart or {})
        if groups != family.program.groups:
            family.program, is_new = self._program(tape, groups), True
        program = family.program
        if is_new:
            self._finish(family, tape)
        return Binding(family, program, tape, [values[group[0]] for group in program.passed], self.report)

    def _finish(self, family: Family, tape: Tape) -> None:
        """For a family that has a new program, which was made for this tape."""

    def _groups(
        self, family: Family, values: dict[Quantity, Number], apart: Mapping[Quantity, int]
    ) -> list[list[Quantity]]:
        """Quantities are compared as text, which tells 0.0 from -0.0 and finds a NaN equal to itself."""
        first = _quantities(family.first, family.has_fallbacks)
        group_of = {quantity: index for index, group in enumerate(family.program.groups) for quantity in group}
        groups: dict[object, list[Quantity]] = {}
        for quantity, value in values.items():
            was = first[quantity]
            if quantity in group_of or quantity in apart or (value is not was and repr(value) != repr(was)):
                key = group_of.get(quantity, repr(was)), repr(value), apart.get(quantity)
                groups.setdefault(key, []).append(quantity)
        return list(groups.values())

    def _program(self, tape: Tape, groups: list[list[Quantity]]) -> Program:
        position = {slot: index for index, slot in enumerate(tape.inputs)}
        sizes = [
            (position[quantity[0]], quantity[1])
            for group in groups
            for quantity in group
            if isinstance(quantity, tuple) and quantity[0] in position
        ]
        passed = [group for group in groups if not _is_input_size(group[0], set(position))]
        function = _native.Function(self.name, sizes)
        return Program(function, function, groups, passed)


class Programs(Families):
    """The compiled code of one step."""

    # If set, gives what runs each new program in place of its function.
    wrap: ClassVar[Callable[[Program, Tape], Callable[..., None]] | None] = None

    def __init__(self, name: str, report: Fallbacks) -> None:
        super().__init__(name, report)
        self._lengths, self._rolled = Lengths(), Families(name, _NoFallbacks(report.is_strict))

    def elements_an_operator(self) -> float:
        """The mean of what they make. Views are free, and do not count."""
        tapes = [family.first for family in list(self.families.values())]
        roots = (layout for tape in tapes for slot, layout in tape.layouts.items() if slot not in tape.roots)
        operations = sum(it.results not in tape.roots for tape in tapes for it in tape.operations)
        return sum(math.prod(layout.sizes) for layout in roots) / max(operations, 1)

    def _finish(self, family: Family, tape: Tape) -> None:
        program = family.program
        groups = {quantity: number for number, group in enumerate(program.groups) for quantity in group}
        if not family.has_fallbacks and (rolled := self._lengths.roll(tape, groups)):
            bindings = [self._rolled.bind(it.tape, it.groups) for it in rolled]
            program.run = program.function = RolledFunction(program, tape, rolled[-1], bindings[-1], decline)
        if Programs.wrap:
            program.run = Programs.wrap(program, tape)
