"""Attention and its gradients: the kernel that stores no scores, against the same arithmetic as separate operators.

usage: python attention.py [BATCHxHEADSxLENGTHxWIDTH ...]
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import stepjit
import torch
import torch.nn.functional as F
from timing import fastest
from torch import Tensor

SHAPES = ("64x4x8x16", "16x12x46x32", "8x4x128x64", "16x3x197x64", "2x8x257x40", "1x1x1024x64")


def composed(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
) -> Tensor:
    scores = query @ key.mT * query.shape[-1] ** -0.5
    if is_causal:
        places = torch.arange(query.shape[-2])
        attn_mask = places[:, None] >= places
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    return F.dropout(scores.softmax(-1), dropout_p) @ value


def both_ways(attend: Callable[..., Tensor], options: dict[str, Any]) -> Callable[..., tuple[Tensor, ...]]:
    def step(grad: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
        mixed = attend(*operands, **options)
        return mixed.detach(), *torch.autograd.grad(mixed, operands, grad)

    return step


def forms(batch: int, length: int) -> dict[str, dict[str, Any]]:
    """The padded samples have from half the length to all of it."""
    is_token = torch.arange(length) < torch.linspace(length, length / 2, batch).view(-1, 1, 1, 1)
    return {"plain": {}, "causal": {"is_causal": True}, "padded, dropout": {"attn_mask": is_token, "dropout_p": 0.1}}


def main() -> None:
    for shape in sys.argv[1:] or SHAPES:
        sizes = [int(size) for size in shape.split("x")]
        args = [torch.randn(sizes), *(torch.randn(sizes, requires_grad=True) for _ in range(3))]
        for name, options in forms(sizes[0], sizes[2]).items():
            steps = [both_ways(attend, options) for attend in (F.scaled_dot_product_attention, composed)]
            subjects = [partial(step, *args) for step in (*map(stepjit.jit, steps), steps[0])]
            kernel, composition, eager = (1e3 * time for time in fastest(subjects, trials=7))
            print(f"{shape}, {name}: {kernel:.3g} ms, composed {composition:.3g} ms, eager {eager:.3g} ms", flush=True)


if __name__ == "__main__":
    main()
