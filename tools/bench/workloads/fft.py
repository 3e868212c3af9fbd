"""Batches of FFTs in complex64, under stepjit.jit and in eager mode, with their errors against complex128.

usage: python fft.py [POINTS ...]
"""

import sys
from functools import partial
from statistics import geometric_mean

import stepjit
import torch
from timing import fastest
from torch import Tensor

LENGTHS = (64, 128, 256, 512, 1024, 2048, 4096)
ELEMENTS = 1 << 18  # of a batch


def error_of(result: Tensor, exact: Tensor) -> float:
    """The root of the mean square, in units of f32's epsilon."""
    return float((result - exact).norm() / exact.norm()) / torch.finfo(torch.float32).eps


def main() -> None:
    ratios = []
    print("| Points | stepjit, ms | Eager, ms | Ratio | Error | Eager's error |\n|---|---|---|---|---|---|")
    for length in map(int, sys.argv[1:] or LENGTHS):
        x = torch.randn(max(ELEMENTS // length, 1), length, dtype=torch.complex64)
        subjects = [partial(function, x) for function in (stepjit.jit(lambda x: torch.fft.fft(x)), torch.fft.fft)]
        ours, eager = fastest(subjects, trials=7)
        errors = " | ".join(f"{error_of(it(), torch.fft.fft(x.cdouble())):.2f}" for it in subjects)
        ratios.append(eager / ours)
        print(f"| {length} | {1e3 * ours:.3g} | {1e3 * eager:.3g} | {ratios[-1]:.2f}x | {errors} |", flush=True)
    print(f"\nThe geometric mean of the ratios is {geometric_mean(ratios):.2f}x.")


if __name__ == "__main__":
    main()
