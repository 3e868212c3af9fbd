"""Batched factorisations and solves in f32, under stepjit.jit and in eager mode.

usage: python linalg.py [BATCHxORDER ...]
"""

import sys
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import stepjit
import torch
from timing import fastest
from torch import Tensor

SHAPES = ("1024x8", "512x16", "256x32", "64x64", "16x128", "8x256")

OPERATIONS: dict[str, Callable[[Tensor, Tensor], object]] = {
    "Cholesky": lambda a, b: torch.linalg.cholesky(a),
    "Triangular solve": lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
    "Solve": lambda a, b: torch.linalg.solve(a, b[..., :1]),
    "Inverse": lambda a, b: torch.linalg.inv(a),
    "QR": lambda a, b: tuple(torch.linalg.qr(b)),
}


def main() -> None:
    ratios: dict[str, list[float]] = {name: [] for name in OPERATIONS}
    print(f"| Batch, order | {' | '.join(OPERATIONS)} |\n{'|---' * (1 + len(OPERATIONS))}|")
    for shape in sys.argv[1:] or SHAPES:
        batch, order = map(int, shape.split("x"))
        b = torch.randn(batch, order, order)
        a = b @ b.mT / order + torch.eye(order)
        cells = []
        for name, operation in OPERATIONS.items():
            ours, eager = fastest([partial(it, a, b) for it in (stepjit.jit(operation), operation)], trials=5)
            ratios[name].append(eager / ours)
            cells.append(f"{1e3 * ours:.3g} ms, {eager / ours:.2f}x")
        print(f"| {batch}, {order} | {' | '.join(cells)} |", flush=True)
    print(f"| Geometric mean | {' | '.join(f'{geometric_mean(it):.2f}x' for it in ratios.values())} |")


if __name__ == "__main__":
    main()
