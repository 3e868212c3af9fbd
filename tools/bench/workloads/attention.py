"""Attention and its gradients: the kernel that stores no scores, against the same arithmetic as separate operators.

usage: python attention.py [BATCHxHEADSxLENGTHxWIDTH ...]
"""

import sys
from collections.abc import Callable
from functools import partial

import stepjit
import torch
import torch.nn.functional as F
from timing import fastest
from torch import Tensor

SHAPES = ("8x4x128x64", "1x1x1024x64", "2x8x257x40", "64x4x8x16")


def composed(query: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> Tensor:
    scores = query @ key.mT * query.shape[-1] ** -0.5
    if is_causal:
        places = torch.arange(query.shape[-2])
        scores = scores.masked_fill(places[:, None] < places, -torch.inf)
    return scores.softmax(-1) @ value


def both_ways(attend: Callable[..., Tensor], is_causal: bool) -> Callable[..., tuple[Tensor, ...]]:
    def step(grad: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
        mixed = attend(*operands, is_causal=is_causal)
        return mixed.detach(), *torch.autograd.grad(mixed, operands, grad)

    return step


def main() -> None:
    for shape in sys.argv[1:] or SHAPES:
        sizes = [int(size) for size in shape.split("x")]
        args = [torch.randn(sizes), *(torch.randn(sizes, requires_grad=True) for _ in range(3))]
        for is_causal in (False, True):
            steps = [both_ways(attend, is_causal) for attend in (F.scaled_dot_product_attention, composed)]
            subjects = [partial(step, *args) for step in (*map(stepjit.jit, steps), steps[0])]
            kernel, composition, eager = (1e3 * time for time in fastest(subjects, trials=7))
            print(
                f"{shape}{', causal' if is_causal else ''}: {kernel:.3g} ms, "
                f"composed {composition:.3g} ms, eager {eager:.3g} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
