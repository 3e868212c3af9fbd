"""Says how a recording depends on the sizes that an export keeps dynamic.

A run on symbolic sizes, as in foresight.py, gives a formula for each literal and the conditions under which the
step's Python takes the same path. Both become expressions of the library. PyTorch's symbols stand for 2 or more,
so a size of 1 is allowed only if a run with that size bears the formulas out.
"""

import functools
import itertools
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sympy  # type: ignore[import-untyped]
from torch import Tensor
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic

from .._native import Tracer, UnsupportedError, Value
from .dimensions import Dim, Sizes, allows, ends
from .legacy._compiling.foresight import SymbolicCapture, Symbols
from .legacy._script import Operand
from .legacy._tape import Slot, Tape

# By the names of SymPy's and PyTorch's classes.
_OPERATORS = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "operator.floordiv"),
    **dict.fromkeys(("Mod", "PythonMod"), "operator.mod"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "operator.truediv"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "operator.pow"),
    "Add": "operator.add",
    "Mul": "operator.mul",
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


class NamedSymbols(Symbols):
    """One symbol for each name, whatever the sizes happen to be."""

    def __init__(self) -> None:
        super().__init__()
        self.by_name: dict[str, Any] = {}
        self._names: list[str] = []  # of the dynamic dimensions of the tensor that is being made

    def tensor(self, real: Tensor, operand: Operand, dims: Collection[int]) -> Tensor:
        assert isinstance(dims, Mapping)
        self._names = [dims[d] for d in sorted(dims)]
        return super().tensor(real, operand, dims)

    def _symbol(self, value: int) -> Any:
        name = self._names.pop(0)
        if name not in self.by_name:
            symbol = self.environment.create_symbol(value, ConstantSource(name), DimDynamic.DYNAMIC)
            self.by_name[name] = symbol, self.environment.create_symintnode(symbol, hint=value)
        return self.by_name[name][1]


def _size(name: str) -> Any:
    return sympy.Symbol(name, integer=True, positive=True)


@dataclass
class Formulas:
    """In symbols that have the names of the dimensions."""

    tape: Tape
    literals: dict[Slot, Any]  # those that vary
    conditions: list[Any]

    @classmethod
    def of(cls, capture: SymbolicCapture) -> "Formulas":
        assert isinstance(capture.symbols, NamedSymbols)
        names = {symbol: _size(name) for name, (symbol, _) in capture.symbols.by_name.items()}
        numbers = capture.recorder.numbers.items()
        literals = {slot: number.node.expr.xreplace(names) for slot, number in numbers if isinstance(slot, int)}
        conditions = [guard.expr.xreplace(names) for guard in capture.symbols.environment.guards]
        return cls(capture.tape, literals, conditions)

    def literal(self, slot: Slot) -> Any:
        return sympy.sympify(self.literals.get(slot, self.tape.literals[slot]))

    def covers(self, other: "Formulas", sizes: Sizes) -> bool:
        """Whether these, with some sizes put in, are the other's."""
        if (self.tape.operations, self.tape.outputs) != (other.tape.operations, other.tape.outputs):
            return False
        values = {_size(name): sympy.Integer(size) for name, size in sizes.items()}
        conditions = {condition.xreplace(values) for condition in self.conditions}
        same_literals = all(self.literal(slot).xreplace(values) == other.literal(slot) for slot in self.tape.literals)
        return same_literals and sympy.false not in conditions and conditions.issuperset(other.conditions)

    def trace(self, tracer: Tracer, sizes: dict[str, Value]) -> dict[Any, Value]:
        """Guards the conditions, and gives the literals."""
        for condition in self.conditions:
            tracer.apply("aten._assert_scalar", _trace(tracer, condition, sizes), "a condition on the sizes is broken")
        return {slot: _trace(tracer, formula, sizes) for slot, formula in self.literals.items()}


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
    for name, size in example.items():
        if sympy.Eq(_size(name), size) in formulas.conditions and ends(dims[name]) != [size, size]:
            raise UnsupportedError(
                f"the step fixes {name} at {size}, as len(), int() and a loop do; size() and shape do not"
            )
    for count in range(1, len(dims) + 1):
        for names in itertools.combinations(dims, count):
            ones = dict.fromkeys(names, 1)
            if all(allows(dims[name], 1) for name in names) and not _holds_at(formulas, ones, example, run):
                dims[names[-1]] = replace(dims[names[-1]], min=2)
                warnings.warn(
                    f"the exported step needs {names[-1]} to be at least 2: PyTorch takes another path at 1",
                    stacklevel=4,
                )
    for condition in formulas.conditions:
        corners = itertools.product(
            *([(_size(name), sympy.Integer(end)) for end in ends(dim)] for name, dim in dims.items())
        )
        if any(condition.xreplace(dict(corner)) == sympy.false for corner in corners):
            warnings.warn(f"the exported step holds only where {condition}, and refuses other sizes", stacklevel=4)
    return dims


def _holds_at(formulas: Formulas, sizes: Sizes, example: Sizes, run: Callable[[Sizes], Formulas]) -> bool:
    try:
        return formulas.covers(run(example | sizes), sizes)
    except Exception:  # as batch normalisation does
        return False
