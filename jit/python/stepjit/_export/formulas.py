"""Says how a recording depends on the sizes that an export keeps dynamic.

A run on symbolic sizes gives a formula for each literal, and the conditions under which the step's Python takes the
same path. Both become expressions of the library. PyTorch's symbols stand for 2 or more, so a size of 1 is allowed
only if a run with that size bears the formulas out.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import sympy  # type: ignore[import-untyped]
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .._compiling.fragments import Fragment
from .._compiling.rolling.scans import SCAN
from .._native import Tracer, UnsupportedError, Value
from .._sites import NOWHERE, Site, refusal, site_of_error
from .._tape import Operation, Slot, Tape, slots_in
from .composites import symbolic_composites
from .counts import has_counts
from .dimensions import Dim, FixedSizes, Sizes, allows, ends, warn
from .dry_run import DryRun
from .examples import Examples
from .recording import Recording, Subject, run_dry, tensors_among, work_of
from .symbolic import SymbolicMode, SymbolicQueue, hint_of
from .whiles import WHILE, loops_in

_UNFOLLOWED = "the step cannot be followed on symbolic sizes, so they cannot be dynamic"
_WAY_OUT = "export it once for each size"
_NEEDS_COUNT = "the step needs the value of a size that depends on data, which cannot be exported"
_COUNT_WAY_OUT = "write y.size(0) for len(y), do not branch on it, and select with one mask throughout"
_BROKEN = "a condition on the sizes is broken"
_MAY_FOLLOW_VIEWS = ("aten.slice_backward.default", "aten.clone.default")

# By the names of SymPy's and PyTorch's classes, and of those of trends.py.
_OPERATORS = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "operator.floordiv"),
    **dict.fromkeys(("Mod", "PythonMod"), "operator.mod"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "operator.truediv"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "operator.pow"),
    **dict.fromkeys(("Add", "FloatAdd"), "operator.add"),
    **dict.fromkeys(("Mul", "FloatMul"), "operator.mul"),
    "FloatSub": "operator.sub",
    "Abs": "operator.abs",
    "Max": "torch.sym_max",
    "Min": "torch.sym_min",
    "ToFloat": "torch.sym_float",
    "TruncToInt": "math.trunc",
    "FloorToInt": "math.floor",
    "CeilToInt": "math.ceil",
    "OpaqueUnaryFn_sqrt": "math.sqrt",
    "Equality": "operator.eq",
    "Unequality": "operator.ne",
    "StrictLessThan": "operator.lt",
    "LessThan": "operator.le",
    "StrictGreaterThan": "operator.gt",
    "GreaterThan": "operator.ge",
    "And": "torch.sym_and",
    "Or": "torch.sym_or",
    "Not": "torch.sym_not",
}


def size_symbol(name: str) -> Any:
    return sympy.Symbol(name, integer=True, positive=True)


@dataclass
class Formulas:
    """A recording's tape for any sizes, in symbols that have the names of the dimensions."""

    tape: Tape
    slots: dict[Slot, Slot]  # by the recording's, for all that its numbers and its inputs have to do with
    literals: dict[Slot, Any]  # those that vary
    conditions: list[Any]
    tests: set[Site]  # where the step's Python tests a size
    produced: set[Any]  # the symbols that depend on data
    requirements: list[Any]  # of those, where PyTorch's operators would otherwise fail
    read: dict[Slot, Any]  # a symbol for each literal that is a tensor's value, which differs among examples
    extents: dict[tuple[Slot, int], Any]  # the roots' sizes that vary, by slot and dimension
    assumed: dict[tuple[Slot, int], Any] = field(default_factory=dict)  # sizes that the library has to confirm

    def covers(self, other: "Formulas", sizes: Sizes) -> bool:
        """Whether these, with some sizes put in, are the other's."""
        ours, theirs = work_of(self.tape), work_of(other.tape)
        values = {size_symbol(name): sympy.Integer(size) for name, size in sizes.items()}
        conditions = {condition.xreplace(values) for condition in self.conditions}
        return (
            [operation[:5] for operation in ours.tape.operations] == [it[:5] for it in theirs.tape.operations]
            and [literal.xreplace(values) for literal in self._literals(ours)] == other._literals(theirs)
            and sympy.false not in conditions
            and conditions.issuperset(other.conditions)
            and {it.xreplace(values) for it in self.requirements}.issuperset(other.requirements)
        )

    def _literals(self, work: Fragment) -> list[Any]:
        known = self.read | self.literals
        return [sympy.sympify(known.get(work.origins[slot], it)) for slot, it in work.tape.literals.items()]

    def sizing(self, tracer: Tracer, sizes: dict[str, Value], literals: dict[Slot, Any]) -> "Sizing":
        """`literals` are those of the tape that is traced, whose loops may have been rolled."""
        return Sizing(self, tracer, sizes, literals)


class Sizing:
    """The formulas in one trace. Each is traced when it is first needed, as a produced size waits for its count."""

    def __init__(self, formulas: Formulas, tracer: Tracer, sizes: dict[str, Value], literals: dict[Slot, Any]) -> None:
        self.formulas, self.tracer, self.sizes, self.literals = formulas, tracer, sizes, literals
        self._require(formulas.conditions)

    def literal(self, slot: Slot) -> Any:
        return _trace(self.tracer, self.literals[slot], self.sizes)

    def produce(self, count: Value, bound: Any, least: int, slot: Slot) -> None:
        """Where an operator needs two sizes to be equal, they have one formula, which is checked."""
        formula, apply = self.literals[slot], self.tracer.apply
        if formula in self.formulas.produced and formula.name not in self.sizes:
            self.sizes[formula.name] = apply("stepjit.size", count, bound, least)
        else:
            agrees = apply("aten.eq.Scalar", count, self.literal(slot))
            apply("aten._assert_async.msg", agrees, "a mask selects another number of elements than the step needs")

    def finish(self, lookup: Callable[[Slot], Value | None]) -> None:
        self._require(self.formulas.requirements)
        apply = self.tracer.apply
        for (slot, dim), formula in self.formulas.assumed.items():
            if (tensor := lookup(slot)) is not None:
                sizes = apply("aten.sym_size.int", tensor, dim), _trace(self.tracer, formula, self.sizes)
                apply("aten._assert_scalar", apply("operator.eq", *sizes), _BROKEN)

    def _require(self, conditions: list[Any]) -> None:
        for condition in conditions:
            traced = _trace(self.tracer, condition, self.sizes)
            self.tracer.apply("aten._assert_scalar", traced, _BROKEN)


def find_formulas(
    subject: Subject, recording: Recording, examples: Examples, sizes: Sizes, symbolic: Collection[str]
) -> Formulas:
    """Repeats a call with symbols for the sizes of these names. Raises FixedSizes if one does not stay a symbol."""
    queue = SymbolicQueue(recording.readings)

    def stretch(tensor: Tensor, dims: Mapping[int, Dim]) -> Tensor:
        return queue.symbols.stretch(tensor, {index: dim for index, dim in dims.items() if dim.name in symbolic})

    args = examples.mapped(stretch, examples.copies(sizes))
    try:
        with symbolic_composites():
            call = run_dry(DryRun(queue, tensors_among(args), SymbolicMode), subject.function, args, subject.site)
    except GuardOnDataDependentSymNode as error:
        raise refusal(_NEEDS_COUNT, _COUNT_WAY_OUT, site_of_error(error) or subject.site) from error
    except Exception as error:
        if fixed := queue.symbols.fixed():
            raise FixedSizes(fixed) from None
        reason = str(error).partition("\n")[0] or repr(error)
        raise refusal(f"{_UNFOLLOWED} ({reason})", _WAY_OUT, site_of_error(error) or subject.site) from error
    if fixed := queue.symbols.fixed():
        raise FixedSizes(fixed)
    symbols, produced = queue.symbols, set(queue.symbols.produced)
    names = {symbol: size_symbol(name) for name, (symbol, _) in symbols.by_name.items()} | symbols.equal_counts()
    literals = {slot: number.node.expr.xreplace(names) for slot, number in queue.formulas.items()}
    extents = {place: size.node.expr.xreplace(names) for place, size in _symbolic_sizes(call.tape)}
    call.tape.layouts = {slot: hint_of(layout) for slot, layout in call.tape.layouts.items()}
    conditions = [guard.expr.xreplace(names) for guard in symbols.guards]
    requirements = [it.xreplace(names) for it in symbols.requirements()]
    counted = {slot for slot, formula in literals.items() if not produced.isdisjoint(formula.free_symbols)}
    slots = _counterparts(recording.tape, call.tape, counted)
    values = {
        id(it.value): sympy.Symbol(f"reading {at}") for at, it in enumerate(call.readings) if type(it.value) is float
    }
    read = {slot: values[id(it)] for slot, it in call.tape.literals.items() if id(it) in values}
    return Formulas(call.tape, slots, literals, conditions, symbols.tests, produced, requirements, read, extents)


def _symbolic_sizes(tape: Tape) -> Iterator[tuple[tuple[Slot, int], Any]]:
    """Those of its roots, by slot and dimension."""
    for slot, layout in tape.layouts.items():
        if slot not in tape.roots:
            yield from (((slot, dim), size) for dim, size in enumerate(layout.sizes) if type(size) is not int)


def _counterparts(real: Tape, symbolic: Tape, counted: set[Slot]) -> dict[Slot, Slot]:
    """PyTorch takes other views of a tensor whose sizes it does not know. All else must be the same in both runs.

    The `counted` literals follow from the example's counts in one run, and from their bounds in the other.
    """

    def essentials(tape: Tape) -> list[tuple[Operation, Site]]:
        return [
            (operation, site)
            for operation, site in zip(tape.operations, tape.sites, strict=True)
            if _is_essential(tape, operation)
        ] + [(Operation("return", (*tape.outputs, *tape.inputs), (), None), tape.sites[-1] if tape.sites else NOWHERE)]

    slots: dict[Slot, Slot] = {}
    for (ours, site), (theirs, _) in zip(essentials(real), essentials(symbolic), strict=False):
        left, right = _essential_slots(ours), _essential_slots(theirs)
        numbers = [
            (real.literals.get(a), symbolic.literals.get(b))
            for a, b in zip(left, right, strict=False)
            if b not in counted
        ]
        if (ours.name, len(left)) != (theirs.name, len(right)) or any(repr(a) != repr(b) for a, b in numbers):
            way_out = "give an example in which each mask selects several elements" if has_counts(real) else _WAY_OUT
            raise refusal(f"{_UNFOLLOWED} ({ours.name} becomes other work)", way_out, site)
        slots.update(zip(left, right, strict=True))
    return slots


def _essential_slots(operation: Operation) -> list[Slot]:
    """Of the numbers that a loop's body takes, those of its views are left out."""
    if operation.name not in (SCAN, WHILE):
        return [*operation.operands(), *slots_in(operation.results)]
    slots = list(operation.results)
    for body, carried, sequences, others in loops_in(operation.args):
        outer = dict(zip(reversed(body.tape.inputs), reversed(others), strict=False))
        inner = [slot for it in body.tape.operations if _is_essential(body.tape, it) for slot in _essential_slots(it)]
        slots += [*carried, *sequences, *(outer[slot] for slot in inner if slot in outer)]
    return slots


def _is_essential(tape: Tape, operation: Operation) -> bool:
    is_view = next(slots_in(operation.results), None) in tape.roots
    return operation.name == "aten.select.int" or not (is_view or operation.name in _MAY_FOLLOW_VIEWS)


def _trace(tracer: Tracer, formula: Any, sizes: dict[str, Value]) -> Any:
    if formula.is_Symbol:
        if formula.name not in sizes:
            raise UnsupportedError(f"the step uses the size {formula.name}, but none of the tensors that have it")
        return sizes[formula.name]
    if not formula.args:
        return int(formula) if formula.is_Integer else float(formula) if formula.is_Number else bool(formula)
    name = _OPERATORS.get(type(formula).__name__)
    if name is None:
        raise UnsupportedError(
            f"the step computes {formula} from its sizes, which cannot be exported; use tensor operators"
        )
    first, *rest = (_trace(tracer, operand, sizes) for operand in formula.args)
    return functools.reduce(functools.partial(tracer.apply, name), rest, first) if rest else tracer.apply(name, first)


def settle_ranges(
    formulas: Formulas, dims: dict[str, Dim], example: Sizes, run: Callable[[Sizes], Formulas]
) -> dict[str, Dim]:
    """Gives the dimensions as far as the formulas hold for them, and warns where that is less than was asked."""
    dims = dict(dims)
    for count in range(1, len(dims) + 1):
        for names in itertools.combinations(dims, count):
            ones = dict.fromkeys(names, 1)
            if all(allows(dims[name], 1) for name in names) and not _holds_at(formulas, ones, example, run):
                dims[names[-1]] = replace(dims[names[-1]], min=2)
                warn(f"the exported step needs {names[-1]} to be at least 2: PyTorch takes another path at 1")
    for condition in formulas.conditions:
        corners = itertools.product(
            *([(size_symbol(name), sympy.Integer(end)) for end in ends(dim)] for name, dim in dims.items())
        )
        if any(condition.xreplace(dict(corner)) == sympy.false for corner in corners):
            warn(f"the exported step holds only where {condition}, and refuses other sizes")
    return dims


def _holds_at(formulas: Formulas, sizes: Sizes, example: Sizes, run: Callable[[Sizes], Formulas]) -> bool:
    try:
        return formulas.covers(run(example | sizes), sizes)
    except Exception:  # as batch normalisation does
        return False
