"""Depthwise convolutions, pooling and resampling of images, with their gradients."""

import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import compare


def with_gradients(function):
    def step(*args):
        y = function(*args)
        return y.detach(), torch.autograd.grad(y, args, y.detach())

    return step


@pytest.mark.parametrize(
    ("shape", "weight", "stride", "padding", "dilation", "is_transposed"),
    [
        ((2, 20, 37), (20, 1, 9), 1, 8, 1, False),
        ((2, 6, 9, 20), (12, 1, 3, 5), 2, 2, 1, False),
        ((2, 12, 9, 7), (6, 2, 3, 3), 3, 1, 2, False),
        ((2, 6, 4, 5), (6, 1, 4, 4), 2, 1, 1, True),
        ((1, 5, 3, 4, 5), (5, 2, 2, 3, 3), 2, 1, 2, True),
    ],
)
def test_depthwise(shape, weight, stride, padding, dilation, is_transposed):
    groups = min(shape[1], weight[0])

    def convolve(x, w):
        settings = ([n] * (x.dim() - 2) for n in (stride, padding, dilation))
        return torch.convolution(x, w, None, *settings, is_transposed, [0] * (x.dim() - 2), groups)

    def scenario(jit):
        step = jit(with_gradients(convolve), strict=True)
        for _ in range(3):
            yield step(*(torch.randint(-3, 4, sizes).float().requires_grad_() for sizes in (shape, weight)))

    compare(scenario)


def test_an_infinity_does_not_meet_the_padding():
    def scenario(jit):
        step = jit(lambda x, w: F.conv2d(x, w, padding=1, groups=32), strict=True)
        weight = torch.ones(32, 1, 3, 3)
        weight[:, :, 0, 0] = torch.inf
        for _ in range(3):
            y = step(torch.ones(2, 32, 6, 6), weight)
            assert y[:, :, 0].isfinite().all()
            yield y

    compare(scenario)


@pytest.mark.parametrize("pool", [F.avg_pool2d, F.max_pool2d])
def test_a_window_far_larger_than_the_image_takes_no_memory(pool):
    def scenario(jit):
        step = jit(with_gradients(lambda x: pool(x, 100_000, ceil_mode=True)), strict=True)
        for side in (7, 7, 7, 5, 9, 9):
            yield step(torch.randn(4, 8, side, 6, requires_grad=True))

    compare(scenario)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.interpolate(x, scale_factor=(2, 3)),
        lambda x: F.interpolate(x, (9, 4), mode="bicubic"),
        lambda x: F.pad(x, (2, 1, 1, 3), "reflect"),
        lambda x: F.avg_pool2d(x, 3, 2, 1),
        lambda x: F.adaptive_avg_pool2d(x, (2, 3)),
        lambda x: F.group_norm(x, 3).sin(),
    ],
)
def test_with_the_channels_in_the_lanes(function, layout):
    def scenario(jit):
        step = jit(with_gradients(function), strict=True)
        for _ in range(3):
            y, grads = step(torch.randn(2, 6, 5, 6).contiguous(memory_format=layout).requires_grad_())
            yield y, grads, y.stride()

    compare(scenario)


def test_group_norm_keeps_its_digits_beside_a_large_mean():
    """With the channels last, eager mode loses them in f32, so its f64 is the oracle."""
    torch.manual_seed(0)
    x = (torch.randn(2, 6, 50, 60) + 100).contiguous(memory_format=torch.channels_last)
    step, before = stepjit.jit(lambda x: F.group_norm(x, 3), strict=True), stepjit.stats().compiles
    for _ in range(3):
        torch.testing.assert_close(step(x), F.group_norm(x.double(), 3).float())
    assert stepjit.stats().compiles > before
