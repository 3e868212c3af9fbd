"""The operators on complex numbers that mix the real and the imaginary parts, as formulas in those parts."""

from collections.abc import Callable
from typing import Any

from .._native import Error
from .planes import Real

Complex = tuple[Real, Real]


def _add(z: Complex, w: Complex) -> Complex:
    return z[0] + w[0], z[1] + w[1]


def _product(name: str) -> Callable[[Complex, Complex], Complex]:
    def multiply(z: Complex, w: Complex) -> Complex:
        (a, b), (c, d) = z, w
        return a.apply(name, c) - b.apply(name, d), a.apply(name, d) + b.apply(name, c)

    return multiply


_mul = _product("aten.mul.Tensor")


def _conj(z: Complex) -> Complex:
    return z[0], -z[1]


def _abs(z: Complex) -> Real:
    return z[0].hypot(z[1])  # type: ignore[no-any-return]


def _angle(z: Complex) -> Real:
    return z[1].atan2(z[0])  # type: ignore[no-any-return]


def _div(z: Complex, w: Complex) -> Complex:
    """The divisor is scaled first, so that its square does not overflow."""
    if w[1].value == 0:
        return z[0] / w[0], z[1] / w[0]
    scale = w[0].abs().maximum(w[1].abs())
    c, d = w[0] / scale, w[1] / scale
    a, b = _mul((z[0] / scale, z[1] / scale), (c, -d))
    square, is_zero = c * c + d * d, scale.equals(0)
    return is_zero.chooses(z[0] / scale, a / square), is_zero.chooses(z[1] / scale, b / square)


def _reciprocal(z: Complex) -> Complex:
    return _div((Real(z[0].tracer, 1.0), Real(z[0].tracer, 0.0)), z)


def _sgn(z: Complex) -> Complex:
    size = _abs(z)
    return size.equals(0).chooses(0.0, z[0] / size), size.equals(0).chooses(0.0, z[1] / size)


def _polar(size: Real, angle: Real) -> Complex:
    return size * angle.cos(), size * angle.sin()


def _sqrt(z: Complex) -> Complex:
    a, b = z
    larger = (_abs(z) * 0.5 + a.abs() * 0.5).sqrt()
    smaller = larger.equals(0).chooses(0.0, b.abs() / (larger * 2))
    is_left = a.apply("aten.lt.Tensor", 0)
    return is_left.chooses(smaller, larger), is_left.chooses(larger, smaller).apply("aten.copysign.Tensor", b)


def _pow(z: Complex, exponent: Complex) -> Complex:
    """These are the exponents that PyTorch does not take through a logarithm."""
    powers: dict[Any, Callable[[], Complex]] = {
        1: lambda: z,
        2: lambda: _mul(z, z),
        3: lambda: _mul(_mul(z, z), z),
        0.5: lambda: _sqrt(z),
        -0.5: lambda: _reciprocal(_sqrt(z)),
        -1: lambda: _reciprocal(z),
        -2: lambda: _reciprocal(_mul(z, z)),
    }
    if exponent[1].value != 0 or exponent[0].value not in powers:
        raise Error("the library lacks this power of complex numbers")
    return powers[exponent[0].value]()


def _equals(z: Complex, w: Complex) -> Real:
    return z[0].equals(w[0]).logical_and(z[1].equals(w[1]))  # type: ignore[no-any-return]


def _scaled(z: Complex, factor: Complex | None) -> Complex:
    return z if factor is None else _mul(z, factor)


def _sum_with_product(name: str) -> Callable[..., Complex]:
    def add(z: Complex, a: Complex, b: Complex, beta: Complex | None = None, alpha: Complex | None = None) -> Complex:
        if beta and not all(type(part.value) in (int, float) for part in beta):
            raise Error("the factor of a complex sum varies")
        product = _scaled(_product(name)(a, b), alpha)
        return product if beta and beta[0].value == beta[1].value == 0 else _add(_scaled(z, beta), product)

    return add


# By the operator's name without its overload. Every argument is a complex number, and the result is one or a real.
FORMULAS: dict[str, Callable[..., Complex | Real]] = {
    "add": lambda z, w, alpha=None: _add(z, _scaled(w, alpha)),
    "sub": lambda z, w, alpha=None: _add(z, _scaled((-w[0], -w[1]), alpha)),
    "rsub": lambda z, w, alpha=None: _add(w, _scaled((-z[0], -z[1]), alpha)),
    "mul": _mul,
    "div": _div,
    "addcmul": lambda z, a, b, value=None: _add(z, _mul(_scaled(a, value), b)),
    "addcdiv": lambda z, a, b, value=None: _add(z, _div(_scaled(a, value), b)),
    "lerp": lambda z, w, weight: _add(z, _mul(weight, (w[0] - z[0], w[1] - z[1]))),
    "reciprocal": _reciprocal,
    "conj_physical": _conj,
    "_conj_physical": _conj,
    "abs": _abs,
    "angle": _angle,
    "sgn": _sgn,
    "complex": lambda real, imag: (real[0], imag[0]),
    "polar": lambda size, angle: _polar(size[0], angle[0]),
    "exp": lambda z: _polar(z[0].exp(), z[1]),
    "log": lambda z: (_abs(z).log(), _angle(z)),
    "sin": lambda z: (z[0].sin() * z[1].cosh(), z[0].cos() * z[1].sinh()),
    "cos": lambda z: (z[0].cos() * z[1].cosh(), -z[0].sin() * z[1].sinh()),
    "sinh": lambda z: (z[0].sinh() * z[1].cos(), z[0].cosh() * z[1].sin()),
    "cosh": lambda z: (z[0].cosh() * z[1].cos(), z[0].sinh() * z[1].sin()),
    "sqrt": _sqrt,
    "rsqrt": lambda z: _reciprocal(_sqrt(z)),
    "pow": _pow,
    "eq": _equals,
    "ne": lambda z, w: _equals(z, w).logical_not(),
    "isnan": lambda z: z[0].isnan().logical_or(z[1].isnan()),
    **{name: _product(f"aten.{name}") for name in ("mm", "bmm", "mv", "dot")},
    "vdot": lambda z, w: _product("aten.dot")(_conj(z), w),
    **{name: _sum_with_product(f"aten.{it}") for name, it in (("addmm", "mm"), ("baddbmm", "bmm"), ("addmv", "mv"))},
}
