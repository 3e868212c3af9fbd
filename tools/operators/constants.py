"""Prints jit/kernels/math_constants.h: the numbers that the inline elementary functions cannot derive."""

import textwrap
from collections.abc import Callable, Iterable

import mpmath
from mpmath import mpf

mpmath.mp.prec = 1400


def array(kind: str, name: str, items: Iterable[str]) -> str:
    rows = textwrap.fill(", ".join(items), 108, initial_indent="    ", subsequent_indent="    ")
    return f"static const {kind} {name}[] = {{\n{rows}}};"


def reals(name: str, values: Iterable[mpf]) -> str:
    return array("double", name, (repr(float(value)) for value in values))


def fit(function: Callable[[mpf], mpf], low: float, high: float, terms: int) -> list[mpf]:
    """The interpolant at Chebyshev's nodes, lowest power first."""
    with mpmath.workprec(200):
        return list(reversed(mpmath.chebyfit(function, [low, high], terms)))


def erf_polynomials(name: str, middle: float, near_terms: int, far_terms: int) -> str:
    near = fit(lambda z: mpmath.erf(mpmath.sqrt(z)) / mpmath.sqrt(z) - 1, 0, 1, near_terms)
    far = fit(lambda t: mpmath.erfc(middle + t), 1 - middle, middle - 1, far_terms)
    middle_line = f"static const double ERF_MIDDLE_{name} = {middle};"
    return "\n".join([reals(f"ERF_NEAR_{name}", near), middle_line, reals(f"ERF_FAR_{name}", far)])


def parts(value: mpf, count: int) -> list[mpf]:
    """All but the last have 33 bits."""
    if count == 1:
        return [value]
    head = mpmath.fadd(value, 0, prec=33, rounding="d")
    return [head, *parts(value - head, count - 1)]


def main() -> None:
    digits = (hex(int(2 / mpmath.pi * 2 ** (24 * i)) % 2**24) for i in range(1, 50))
    print(f"""\
// tools/operators/constants.py writes this file.
#pragma once

#include <stdint.h>

// clang-format off

// erf(x) = x + x * NEAR(x^2) up to 1, and 1 - FAR(x - MIDDLE) from there to 2 * MIDDLE - 1, where it is 1.
{erf_polynomials("F32", 2.5, 7, 14)}
{erf_polynomials("F64", 3.5, 13, 36)}

// Terms that add up to pi / 2. All but the last have 33 bits.
{reals("QUARTER_TURN_F32", parts(mpmath.pi / 2, 2))}
{reals("QUARTER_TURN_F64", parts(mpmath.pi / 2, 4))}

// 2 / pi in base 2^24, after the point.
{array("int64_t", "QUARTER_TURNS_A_RADIAN", digits)}""")


if __name__ == "__main__":
    main()
