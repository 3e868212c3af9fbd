"""Convolutions with both gradients: depthwise ones against their limit, and dense ones in bf16 against f32.

usage: python convolutions.py
"""

from collections.abc import Callable
from functools import partial

import stepjit
import torch
import torch.nn.functional as F
from timing import fastest
from torch import Tensor

BATCH = 16
# Channels, the image's side, the filter's side and the stride, as in ConvNeXt, MobileNet and EfficientNet.
DEPTHWISE = (
    (96, 56, 7, 1),
    (128, 56, 7, 1),
    (384, 14, 7, 1),
    (512, 14, 7, 1),
    (240, 28, 5, 1),
    (32, 112, 3, 1),
    (144, 56, 3, 1),
    (96, 112, 3, 2),
    (384, 14, 3, 1),
)
DENSE = ((64, 56, 3, 1), (256, 14, 3, 1), (128, 28, 3, 2), (128, 28, 5, 1), (256, 28, 1, 1))
PRODUCT_SIDE = 1024


def both_ways(stride: int, groups: int) -> Callable[..., tuple[Tensor, ...]]:
    def step(image: Tensor, weight: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
        output = F.conv2d(image, weight, None, stride, weight.size(-1) // 2, 1, groups)
        return output.detach(), *torch.autograd.grad(output, (image, weight), grad)

    return step


def operands(layer: tuple[int, ...], groups: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    channels, side, taps, stride = layer
    image, grad = (torch.randn(BATCH, n, n, channels, dtype=dtype).movedim(3, 1) for n in (side, side // stride))
    weight = torch.randn(channels, channels // groups, taps, taps, dtype=dtype)
    return image.requires_grad_(), weight.requires_grad_(), grad


def compare_with_limit(layer: tuple[int, ...]) -> str:
    """The limit is the time of as many multiply-adds in a large product, or of a negation that moves as many bytes."""
    channels, _, taps, stride = layer
    image, _, grad = args = operands(layer, channels, torch.float32)
    step, matrix, moved = (
        both_ways(stride, channels),
        torch.randn(PRODUCT_SIDE, PRODUCT_SIDE),
        image.numel() + grad.numel(),
    )
    own, eager, product, negation = fastest(
        [
            partial(stepjit.jit(step, strict=True), *args),
            partial(step, *args),
            partial(stepjit.jit(torch.mm, strict=True), matrix, matrix),
            partial(torch.neg, torch.randn(moved), out=torch.zeros(moved)),
        ]
    )
    multiply_adds = 3 * grad.numel() * taps**2
    limit, cause = max((product * multiply_adds / PRODUCT_SIDE**3, "arithmetic"), (1.5 * negation, "memory"))
    return (
        f"{1e3 * own:.3g} ms, {2e-9 * multiply_adds / own:.0f} GFLOP/s, {12e-9 * moved / own:.0f} GB/s, "
        f"{limit / own:.0%} of the limit of {cause}, {eager / own:.1f}x eager"
    )


def compare_dtypes(layer: tuple[int, ...]) -> str:
    step, half, single = both_ways(layer[-1], 1), operands(layer, 1, torch.bfloat16), operands(layer, 1, torch.float32)
    subjects = [partial(stepjit.jit(step, strict=True), *args) for args in (half, single)]
    own, wide, eager = (1e3 * time for time in fastest([*subjects, partial(step, *half)], trials=7))
    return f"bf16 {own:.3g} ms, f32 {wide:.3g} ms, eager in bf16 {eager:.3g} ms"


def main() -> None:
    for layer in DEPTHWISE:
        print(f"depthwise {layer}: {compare_with_limit(layer)}", flush=True)
    for layer in DENSE:
        print(f"dense {layer}: {compare_dtypes(layer)}", flush=True)


if __name__ == "__main__":
    main()
