"""Stand-ins for the numbers that change from call to call, so that a recording does not bake them in.

A stand-in knows its present value and how to get the next one. That of an argument or a setting is a register,
and arithmetic on it is repeated by the script, in Python. That of `tensor.item()` is a slot, and arithmetic on
it joins the tape. A comparison becomes a guard on its outcome. Any other use pins the number: the recording then
holds for this value alone. PyTorch carries a stand-in to the dispatcher as it does its own symbolic numbers.
"""

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

import torch

from ..._sites import current_site
from ._script import Opcode, Operand, Script
from ._tape import Slot, Tape

_ARITHMETIC = {
    "add": "aten.add.Tensor",
    "sub": "aten.sub.Tensor",
    "mul": "aten.mul.Tensor",
    "truediv": "aten.div.Tensor",
    "floordiv": "aten.floor_divide",
    "mod": "aten.remainder.Tensor",
    "pow": "aten.pow.Tensor_Tensor",
}
_UNARY = {"neg": "aten.neg", "pos": "aten.alias", "abs": "aten.abs"}
_COMPARISONS = {name: f"aten.{name}.Tensor" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_WRAPPERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_OPERATORS = _ARITHMETIC | _UNARY | _COMPARISONS


def is_number(value: object) -> bool:
    """Whether it can have a stand-in: an int or a float, of Python or of NumPy."""
    kind = type(value)
    return kind is int or kind is float or (kind.__module__ == "numpy" and issubclass(kind, numbers.Real))


def as_scalar(value: Any) -> Any:
    """The stand-in or the plain number inside one of PyTorch's wrappers; anything else as it is."""
    return getattr(value.node, "number", value) if issubclass(type(value), _WRAPPERS) else value


def value_of(number: Any) -> Any:
    """The present value, without a guard."""
    return number._value if isinstance(number, Scalar) else number


class Scalars:
    """Makes the stand-ins of one recording, and records what is done with them."""

    def __init__(self, script: Script, tape: Tape, vet: Callable[[Slot, bool], None]) -> None:
        """`vet(slot, is_exact_real)` raises if a guard on that value would hardly ever hold."""
        self.script, self.tape, self.vet = script, tape, vet
        self.is_open = True
        self.were_made = False
        self._inputs: dict[Operand, Slot] = {}

    def from_register(self, value: Any, register: Operand, name: str) -> Any:
        return _make(self, value, register, name)

    def from_tensor(self, value: Any, tensor: Slot) -> Any:
        """What `item()` gives for a tensor of one element."""
        tensor = self.tape.call("aten.view", tensor, ())
        if isinstance(value, bool):
            return self._branch(tensor, value)
        return _make(self, value, self.tape.call("aten._to_copy", tensor, dtype=_widest(value)), None)

    def slot(self, number: Any) -> Slot:
        """The slot in which operators find it."""
        if not isinstance(number, Scalar) or number._owner is not self:
            value = value_of(number)
            is_plain = type(value) in (bool, int, float)
            return self.tape.literal(value if is_plain else int(value) if _is_integer(value) else float(value))
        if number._name is None:
            return self.tape.call("aten._local_scalar_dense", number._place)
        if number._place not in self._inputs:
            self._inputs[number._place] = self.tape.input(number._place)
        return self._inputs[number._place]

    def register(self, number: Any) -> Operand | None:
        """Where the script finds it; None if it comes from a tensor."""
        if not isinstance(number, Scalar) or number._owner is not self:
            return self.script.hold(value_of(number))
        return None if number._name is None else number._place

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """`function(*operands)`, in a way that holds for later calls."""
        value = function(*map(value_of, operands))
        if not self.is_open or not any(isinstance(operand, Scalar) for operand in operands):
            return value
        registers = [register for register in map(self.register, operands) if register is not None]
        if len(registers) < len(operands):
            return self._apply_on_tape(function, operands, value)
        name = next(operand._name for operand in operands if isinstance(operand, Scalar)) or "a number"
        call = (self.script.hold(function), *registers)
        if not is_number(value):
            self.script.check(
                f"a test of {name} at {current_site()}", Opcode.CALL, *call, expected=self.script.hold(value)
            )
            return value
        register = self.script.load(name, Opcode.CALL, *call)
        self.script.check(name, Opcode.TYPE, register, expected=self.script.hold(type(value)))
        return _make(self, value, register, name)

    def pin(self, number: Any) -> Any:
        """The present value, with a guard that it stays so."""
        if not isinstance(number, Scalar) or not self.is_open or number._owner is not self:
            return value_of(number)
        value = number._value
        if number._name is None:
            self.vet(number._place, not _is_integer(value))
            self.tape.require(self.tape.call("aten.eq.Scalar", number._place, self.tape.literal(value)))
        else:
            subject = f"{number._name}, whose value is used at {current_site()}"
            expected = self.script.hold(value)
            if type(value) in (int, float):
                self.script.check(subject, Opcode.VALUE, number._place, expected=expected)
            else:
                call = (self.script.hold(same_value), number._place, expected)
                self.script.check(subject, Opcode.CALL, *call, expected=self.script.hold(True))
        return value

    def _apply_on_tape(self, function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> Any:
        name = function.__name__
        if name not in _OPERATORS or isinstance(value, complex) or (name == "pow" and _is_integer(value)):
            return function(*map(self.pin, operands))
        if name in ("truediv", "floordiv", "mod"):
            self.apply(operator.ne, operands[1], 0)  # or Python would raise
        is_integral = all(_is_integer(value_of(operand)) for operand in operands) and name not in ("truediv", "pow")
        dtype = torch.int64 if is_integral else torch.float64
        tensors = [self.tape.call("aten.scalar_tensor", self.slot(operand), dtype=dtype) for operand in operands]
        result = self.tape.call(_OPERATORS[name], *tensors)
        return self._branch(result, bool(value)) if name in _COMPARISONS else _make(self, value, result, None)

    def _branch(self, condition: Slot, outcome: bool) -> bool:
        self.vet(condition, False)
        self.tape.require(condition if outcome else self.tape.call("aten.logical_not", condition))
        return outcome


def same_value(a: Any, b: Any) -> bool:
    return type(a) is type(b) and bool(a == b)


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral)


def _widest(value: object) -> torch.dtype:
    return torch.int64 if _is_integer(value) else torch.float64


class Scalar:
    """A stand-in. Its `_place` is a register if it has a `_name`, and else the slot of a 0-d tensor."""

    _owner: Scalars
    _value: Any
    _place: int
    _name: str | None

    __array_ufunc__ = None  # so that NumPy's numbers leave arithmetic to us

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x, float)` true, while C code still has to ask for the value."""
        return type(self._value)

    @property
    def node(self) -> "_Node":
        return _Node(self)

    def __bool__(self) -> bool:
        return bool(self._owner.apply(operator.ne, self, 0))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._value, name):
            raise AttributeError(name)
        return getattr(self._owner.pin(self), name)

    def __reduce_ex__(self, protocol: object) -> Any:
        return type(self._value), (self._owner.pin(self),)

    def __deepcopy__(self, memo: object) -> "Scalar":
        return self


def _binary(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[..., Any]:
    def method(self: Scalar, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        other = as_scalar(other)
        operands = (other, self) if is_reflected else (self, other)
        if isinstance(other, Scalar | bool) or is_number(other):
            return self._owner.apply(function, *operands)
        return function(*map(self._owner.pin, operands))

    return method


def _unary(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self: self._owner.apply(function, self)


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self._owner.pin(self), *args)


def _install_methods() -> None:
    binary = {name: getattr(operator, f"__{name}__") for name in (*_ARITHMETIC, "and", "or", "xor", "lshift", "rshift")}
    for name, function in binary.items():
        setattr(Scalar, f"__{name}__", _binary(function, False))
        setattr(Scalar, f"__r{name}__", _binary(function, True))
    for name in _COMPARISONS:
        setattr(Scalar, f"__{name}__", _binary(getattr(operator, name), False))
    for name in (*_UNARY, "invert"):
        setattr(Scalar, f"__{name}__", _unary(getattr(operator, name)))
    pinning = (
        float,
        int,
        complex,
        operator.index,
        hash,
        repr,
        str,
        format,
        round,
        divmod,
        math.floor,
        math.ceil,
        math.trunc,
    )
    for conversion in pinning:
        setattr(Scalar, f"__{conversion.__name__}__", _pinning(conversion))
    for name in ("is_integer", "as_integer_ratio", "conjugate", "hex", "bit_length"):  # else PyTorch's would be found
        setattr(Scalar, name, _pinning(operator.methodcaller(name)))


_install_methods()
_Int = type("int", (Scalar, torch.SymInt), {})
_Float = type("float", (Scalar, torch.SymFloat), {})


def _make(owner: Scalars, value: Any, place: int, name: str | None) -> Any:
    scalar: Any = object.__new__(_Int if _is_integer(value) else _Float)
    owner.were_made = True
    scalar._owner, scalar._value, scalar._place, scalar._name = owner, value, place, name
    return scalar


class _Node:
    """What PyTorch's C++ calls on a symbolic number. It holds a stand-in or a plain number."""

    _OPERATIONS: dict[str, Callable[..., Any]] = {  # noqa: RUF012
        **{name: getattr(operator, name) for name in _OPERATORS},
        "float_truediv": operator.truediv,
        "int_truediv": operator.truediv,
        "int_floordiv": operator.floordiv,
        "float_pow": operator.pow,
        "pow_by_natural": operator.pow,
        "sym_min": min,
        "sym_max": max,
        "sym_and": operator.and_,
        "sym_or": operator.or_,
        "sym_not": operator.not_,
        "sym_float": lambda number: number * 1.0,
        "ceil": math.ceil,
        "floor": math.floor,
        "clone": lambda number: number,
    }

    def __init__(self, number: Any) -> None:
        self.number = number

    def __getattr__(self, name: str) -> Callable[..., "_Node"]:
        if name not in self._OPERATIONS:
            raise AttributeError(name)
        return lambda *others: _Node(self._OPERATIONS[name](self.number, *(other.number for other in others)))

    def is_bool(self) -> bool:
        return isinstance(self.number, bool)

    def is_int(self) -> bool:
        return _is_integer(value_of(self.number)) and not self.is_bool()

    def is_float(self) -> bool:
        return not _is_integer(value_of(self.number))

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def maybe_as_int(self) -> int | None:
        return None if isinstance(self.number, Scalar) else int(self.number)

    def wrap_int(self, number: object) -> "_Node":
        return _Node(number)

    def guard_int(self, *place: object) -> int:
        return int(self.number)

    def guard_float(self, *place: object) -> float:
        return float(self.number)

    def guard_bool(self, *place: object) -> bool:
        return bool(self.number)

    def _graph_repr(self) -> object:
        return repr(value_of(self.number))

    wrap_float = wrap_bool = wrap_int
    int_ = guard_int
    bool_ = expect_true = guard_or_false = guard_or_true = guard_size_oblivious = statically_known_true = guard_bool
    str = _graph_repr
