"""Moves what a recording's script does with numbers into the graph, as an exported step has no script.

The script loads hyperparameters and numeric arguments, repeats the step's arithmetic on them, and guards the
outcomes of its tests. Here the loads become arguments, and the rest becomes symbolic arithmetic and guards.
"""

import numbers
import operator
from typing import Any

from .._native import MISSING, Error, Tracer
from .examples import identifier
from .legacy._scalars import is_number, same_value
from .legacy._script import ARGS, Instruction, Opcode, Operand, Script

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "abs")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OPERATORS: dict[Any, str] = {getattr(operator, name): f"operator.{name}" for name in _ARITHMETIC + _COMPARISONS}
_OPERATORS |= {float: "torch.sym_float", same_value: "operator.eq"}

# What the optimizers' constructors ask of a setting, which a program in C has no constructor to check.
_NOT_NEGATIVE = ((operator.ge, 0.0),)
_BOUNDS: dict[str, tuple[tuple[Any, float], ...]] = {
    **dict.fromkeys(("lr", "lr_decay", "weight_decay", "eps", "alpha", "momentum", "momentum_decay"), _NOT_NEGATIVE),
    **dict.fromkeys(("beta1", "beta2"), (*_NOT_NEGATIVE, (operator.lt, 1.0))),
    "rho": (*_NOT_NEGATIVE, (operator.le, 1.0)),
}


def is_setting(path: str) -> bool:
    return ".param_groups[" in path


def setting_name(path: str) -> str:
    name = path.rpartition(".param_groups[")[2].partition("]")[2]
    return {"['betas'][0]": "beta1", "['betas'][1]": "beta2"}.get(name) or identifier(name)


def _plain(value: Any, path: str) -> Any:
    """A setting is a real even if it was written as 0."""
    return int(value) if isinstance(value, numbers.Integral) and not is_setting(path) else float(value)


class Loads:
    """The values that a script's registers get in a call with these arguments."""

    def __init__(self, script: Script, args: tuple[Any, ...]) -> None:
        self.script = script
        self.values: dict[Operand, Any] = {ARGS: args}
        self.paths: dict[Operand, str] = {}
        self._sources: dict[Operand, set[Operand]] = {}  # of a number: the loaded ones that it follows from
        for instruction, path in zip(script.before, script.subjects, strict=True):
            if (target := instruction.target) is None:
                continue
            self.values[target], self.paths[target] = self._load(instruction), path
            if is_number(self.values[target]):
                is_computed = instruction.opcode is Opcode.CALL
                sources = (self._sources.get(operand, set()) for operand in instruction.operands)
                self._sources[target] = set().union(*sources) if is_computed else {target}

    def value(self, operand: Operand) -> Any:
        return self.script.constants[~operand] if operand < 0 else self.values[operand]

    def _load(self, instruction: Instruction) -> Any:
        first, *rest = map(self.value, instruction.operands)
        if instruction.opcode is Opcode.ITEM:
            return first.get(rest[0], MISSING) if isinstance(first, dict) else first[rest[0]]
        return getattr(first, rest[0], MISSING) if instruction.opcode is Opcode.ATTRIBUTE else first(*rest)

    def numbers_behind(self, operands: list[Operand]) -> dict[Operand, Any]:
        """The loaded numbers that the operands follow from, in the order of their loading."""
        sources = set().union(*(self._sources.get(operand, set()) for operand in operands))
        return {source: _plain(self.values[source], self.paths[source]) for source in sorted(sources)}

    def trace(self, tracer: Tracer, loaded: dict[Operand, Any]) -> dict[Operand, Any]:
        """Extends the symbols of loaded numbers to all that follows from them."""
        symbols = dict(loaded)
        for register, symbol in loaded.items():
            self._bound(tracer, register, symbol)

        def guard(symbol: Any, value: Any) -> None:
            plain = (
                bool(value)
                if getattr(value, "dtype", type(value)) == "bool" or type(value) is bool
                else _plain(value, "")
            )
            tracer.apply("aten._assert_scalar", tracer.apply("operator.eq", symbol, plain), "a number has changed")

        for instruction in self.script.before:
            opcode, operands, target, expected = instruction[:4]
            if opcode not in (Opcode.CALL, Opcode.VALUE) or symbols.keys().isdisjoint(operands):
                continue
            name = _OPERATORS.get(self.value(operands[0])) if opcode is Opcode.CALL else None
            if name is None:  # it holds for these values alone
                for operand in symbols.keys() & operands:
                    guard(symbols[operand], self.value(operand))
                continue
            result = tracer.apply(name, *(self.traced(symbols, operand) for operand in operands[1:]))
            if target is not None:
                symbols[target] = result
            elif expected is not None:
                guard(result, self.value(expected))
        return symbols

    def _bound(self, tracer: Tracer, register: Operand, symbol: Any) -> None:
        path, value = self.paths[register], self.values[register]
        for holds, bound in _BOUNDS.get(setting_name(path), ()) if is_setting(path) else ():
            if not holds(value, bound):
                raise Error(f"export: {path} is {value}, which the optimizer's constructor would refuse")
            tracer.apply("aten._assert_scalar", tracer.apply(_OPERATORS[holds], symbol, bound), f"a bad {path}")

    def traced(self, symbols: dict[Operand, Any], operand: Operand) -> Any:
        return symbols[operand] if operand in symbols else _plain(self.value(operand), "")
