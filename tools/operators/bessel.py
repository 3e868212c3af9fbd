"""Prints lib/ops/bessel_constants.h: polynomials for the Bessel functions of large arguments."""

from collections.abc import Callable

import mpmath
from constants import fit, reals
from mpmath import mpf

ORDERS = {"0": mpf(0), "1": mpf(1), "THIRD": mpf(1) / 3}
WAVES_FROM, DECAY_FROM = 5, 2
WAVE_TERMS, DECAY_TERMS = 19, 25


def amplitude(order: mpf, x: mpf) -> mpmath.mpc:
    """P + iQ."""
    phase = x - (2 * order + 1) * mpmath.pi / 4
    return mpmath.hankel1(order, x) * mpmath.sqrt(mpmath.pi * x / 2) / mpmath.expj(phase)


def wave(name: str, part: Callable[[mpf], mpf]) -> str:
    return reals(name, fit(lambda t: part(WAVES_FROM / mpmath.sqrt((t + 1) / 2)), -1, 1, WAVE_TERMS))


def tables(name: str, order: mpf) -> str:
    def decay(t: mpf) -> mpf:
        x = DECAY_FROM / ((t + 1) / 2)
        return mpmath.besselk(order, x) * mpmath.exp(x) * mpmath.sqrt(x)

    return "\n".join(
        [
            wave(f"P_{name}", lambda x: amplitude(order, x).real),
            wave(f"Q_{name}", lambda x: amplitude(order, x).imag * x),
            reals(f"K_{name}", fit(decay, -1, 1, DECAY_TERMS)),
        ]
    )


def main() -> None:
    print(f"""\
// tools/operators/bessel.py writes this file.
#pragma once

// clang-format off

// From WAVES_FROM on, J + iY = sqrt(2 / (pi x)) (P(t) + i Q(t) / x) exp(i (x - (2 order + 1) pi / 4)), where
// t = 2 (WAVES_FROM / x)^2 - 1. From DECAY_FROM on, K = K(t) exp(-x) / sqrt(x), where t = 2 DECAY_FROM / x - 1.
enum {{ WAVES_FROM = {WAVES_FROM}, DECAY_FROM = {DECAY_FROM} }};
enum {{ WAVE_TERMS = {WAVE_TERMS}, DECAY_TERMS = {DECAY_TERMS} }};""")
    for name, order in ORDERS.items():
        print(f"\n{tables(name, order)}")


if __name__ == "__main__":
    main()
