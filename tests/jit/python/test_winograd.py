"""The error of convolutions by Winograd's method. With -s it prints the figures of docs/numerics.md."""

import pytest
import stepjit
import torch
import torch.nn.functional as F


def three_maps(x, weight, slopes):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    y = F.conv2d(x, weight, padding=1)
    return y.detach(), *torch.autograd.grad(y, (x, weight), slopes)


def error(actual, exact):
    return ((actual - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize(("batch", "channels", "size"), [(8, 32, 32), (4, 128, 28), (16, 256, 7)])
def test_error_is_within_ten_times_eagers(batch, channels, size):
    image = torch.randn(batch, channels, size, size).relu()
    args = image, torch.randn(channels, channels, 3, 3), torch.randn_like(image)
    step, compiles = stepjit.jit(three_maps, strict=True), stepjit.stats().compiles
    step(*args)
    results = zip(step(*args), three_maps(*args), three_maps(*(arg.double() for arg in args)), strict=True)
    assert stepjit.stats().compiles > compiles
    for compiled, eager, exact in results:
        print(f"{channels} channels: {error(compiled, exact):.1e}, eager {error(eager, exact):.1e}")
        assert error(compiled, exact) < 10 * error(eager, exact)
