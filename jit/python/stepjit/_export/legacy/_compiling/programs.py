"""Lets recordings that differ only in numbers share compiled code.

Tapes with equal operations form a family. Its program bakes in each quantity, a literal or a size, that has been
the same on all of them, and takes the others at run time. Quantities that have always been equal to one another
are one symbol. A tape that breaks either assumption starts a more general program.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from .... import _native
from ...._native import Tracer, Value
from ...._sites import Site
from .._script import Operand, Script
from .._tape import Number, Slot, Tape
from .fallback import Fallback
from .lowering import Lowering, Quantity

_MAX_FAMILIES = 64
OnFallback = Callable[[str, Site, str], None]


def _quantities(tape: Tape, with_results: bool) -> dict[Quantity, Number]:
    """Sizes of inputs come first. Those of results matter only to operators that are left to PyTorch."""
    slots = [slot for slot in tape.inputs if slot in tape.layouts] + (list(tape.layouts) if with_results else [])
    sizes: dict[Quantity, Number] = {
        (slot, d): size for slot in slots for d, size in enumerate(tape.layouts[slot].sizes)
    }
    return sizes | tape.literals


def _shape_of(tape: Tape) -> object:
    """What a program assumes of a tape beside its operations."""
    layouts = [(slot, layout.dtype, layout.significant_order()) for slot, layout in tape.layouts.items()]
    return list(tape.inputs), tape.outputs, tape.random_state, layouts


@dataclass
class Program:
    function: _native.Function
    groups: list[list[Quantity]]  # that vary; the members of each are equal
    fallbacks: list[Fallback] = field(default_factory=list)  # which its compiled code calls
    signatures: set[int] = field(default_factory=set)  # of the calls that it was recorded for

    def passed(self, tape: Tape) -> list[list[Quantity]]:
        """The groups that are arguments of their own, as no input has them for a size."""
        return [group for group in self.groups if not _is_input_size(group[0], tape)]


class Binding(NamedTuple):
    program: Program
    arguments: list[Operand]
    lower: Callable[[Tracer, tuple[Value, ...]], list[Value] | None]


def _has_sizes_of(tape: Tape, inputs: dict[Slot, Value]) -> bool:
    layouts = ((value.layout(), tape.layouts.get(slot)) for slot, value in inputs.items())
    return all(now[1][: len(then.sizes)] == then.sizes for now, then in layouts if now and then)


def _is_input_size(quantity: Quantity, tape: Tape) -> bool:
    return isinstance(quantity, tuple) and quantity[0] in tape.inputs


@dataclass
class _Family:
    first: Tape
    program: Program
    has_fallbacks: bool = False


class Programs:
    def __init__(self, name: str, on_fallback: OnFallback) -> None:
        self.name, self.on_fallback = name, on_fallback
        self._families: list[_Family] = []

    def bind(self, tape: Tape, script: Script) -> Binding:
        """Finds or makes the program for a tape."""
        family = self._find(tape)
        if family:
            self._generalise(family, tape)
        else:
            family = _Family(tape, self._program(tape, []))
            self._families = [family, *self._families][:_MAX_FAMILIES]
        values = _quantities(tape, family.has_fallbacks) if family.program.groups else {}
        return self._binding(family, tape, lambda quantity: script.hold(values[quantity]))

    def bind_symbolic(
        self, tape: Tape, script: Script, formulas: dict[Quantity, str], supply: Callable[[Quantity], Operand]
    ) -> Binding | None:
        """The same for a tape some of whose quantities have formulas, if there is a program that serves them all."""
        family = self._find(tape)
        if not family:
            return None
        values = _quantities(tape, family.has_fallbacks)
        texts = {quantity: formulas.get(quantity, repr(value)) for quantity, value in values.items()}
        if self._groups(family, texts) != family.program.groups:
            return None
        return self._binding(family, tape, lambda it: supply(it) if it in formulas else script.hold(values[it]))

    def _binding(self, family: _Family, tape: Tape, supply: Callable[[Quantity], Operand]) -> Binding:
        program = family.program

        def keep(fallback: Fallback, site: Site, reason: str) -> None:
            self.on_fallback(fallback.operation.name, site, reason)
            program.fallbacks.append(fallback)
            family.has_fallbacks = True

        def lower(tracer: Tracer, arguments: tuple[Value, ...]) -> list[Value] | None:
            inputs = dict(zip(tape.inputs, arguments, strict=False))
            if not _has_sizes_of(tape, inputs):  # without the layouts of a real run, results cannot be checked
                return None
            rest = iter(arguments[len(inputs) :])
            varying: dict[Quantity, Value] = {}
            for group in program.groups:
                if isinstance(group[0], tuple) and group[0][0] in inputs:
                    value = tracer.apply("aten.sym_size.int", inputs[group[0][0]], group[0][1])
                else:
                    value = next(rest)
                varying |= dict.fromkeys(group, value)
            return Lowering(tape, tracer, inputs, varying, keep).run()

        return Binding(program, [*tape.inputs.values(), *(supply(group[0]) for group in program.passed(tape))], lower)

    def _find(self, tape: Tape) -> _Family | None:
        alike = (family for family in self._families if family.first.operations == tape.operations)
        return next((family for family in alike if _shape_of(family.first) == _shape_of(tape)), None)

    def _groups(self, family: _Family, texts: dict[Quantity, str]) -> list[list[Quantity]]:
        """Quantities are compared as text, which tells 1 from 1.0, and 0.0 from -0.0."""
        first = _quantities(family.first, family.has_fallbacks)
        group_of = {quantity: index for index, group in enumerate(family.program.groups) for quantity in group}
        groups: dict[object, list[Quantity]] = {}
        for quantity, text in texts.items():
            if quantity in group_of or text != repr(first[quantity]):
                groups.setdefault((group_of.get(quantity, repr(first[quantity])), text), []).append(quantity)
        return list(groups.values())

    def _generalise(self, family: _Family, tape: Tape) -> None:
        values = _quantities(tape, family.has_fallbacks)
        groups = self._groups(family, {quantity: repr(value) for quantity, value in values.items()})
        if groups != family.program.groups:
            family.program = self._program(tape, groups)

    def _program(self, tape: Tape, groups: list[list[Quantity]]) -> Program:
        position = {slot: index for index, slot in enumerate(tape.inputs)}
        sizes = [
            (position[quantity[0]], quantity[1])
            for group in groups
            for quantity in group
            if isinstance(quantity, tuple) and quantity[0] in position
        ]
        return Program(_native.Function(self.name, sizes), groups)
