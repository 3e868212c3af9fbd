"""Where the order of operations shows: optimizers in half precision and near overflow, and scale factors."""

import pytest
import stepjit
import torch
import torch.nn.functional as F
from torch import optim

OPTIMIZERS = [
    (optim.SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True}),
    (optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "eps": 1e-3}),
    (optim.AdamW, {"eps": 1e-3}),
    (optim.Adagrad, {"lr_decay": 0.1, "eps": 1e-3}),
    (optim.RMSprop, {"centered": True, "momentum": 0.5, "eps": 1e-3}),
    (optim.RMSprop, {"eps": 1e-3}),
    (optim.Adadelta, {"eps": 1e-3}),
    (optim.Adamax, {"eps": 1e-3}),
    (optim.NAdam, {"eps": 1e-3}),
    (optim.RAdam, {"eps": 1e-3}),
]


def both_ways(scenario):
    """What `scenario(jit)` gives when compiled, and in eager mode."""
    before = stepjit.stats()
    actual = scenario(stepjit.jit)
    assert stepjit.stats().compiles > before.compiles
    assert stepjit.stats().fallbacks == before.fallbacks
    return actual, scenario(lambda function, *state: function)


def training(kind, settings, start, grads):
    def scenario(jit):
        parameter = torch.nn.Parameter(start.clone())
        optimizer = kind([parameter], lr=0.03, **settings)

        def step(grad):
            optimizer.zero_grad()
            parameter.backward(grad)
            optimizer.step()

        step = jit(step, optimizer)
        for grad in grads:
            step(grad.clone())
        return parameter.detach(), optimizer.state[parameter]

    return scenario


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_an_optimizer_has_eagers_bits_in_half_precision(kind, settings, dtype):
    size = 64  # whole vectors, as PyTorch rounds more often in a loop's tail
    scenario = training(kind, settings, torch.randn(size, dtype=dtype), torch.randn(8, size, dtype=dtype))
    torch.testing.assert_close(*both_ways(scenario), rtol=0, atol=0)


@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_an_optimizer_overflows_where_eager_does(kind, settings):
    grad = torch.tensor([1e18, 3e19, -3e19, 1e20, 1e21, 1e30])
    scenario = training(kind, settings, torch.ones(6), [grad] * 7)
    torch.testing.assert_close(*both_ways(scenario), rtol=1e-5, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(
    ("mode", "rank"),
    [(mode, rank) for mode in ("nearest", "nearest-exact") for rank in (1, 2, 3)]
    + [("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)],
)
@pytest.mark.parametrize(("factor", "width"), [(1.1, 8), (2.1, 5), (1.005, 150)])
@pytest.mark.parametrize("is_channels_last", [False, True])
def test_a_scale_factor_that_keeps_or_doubles_a_size(mode, rank, factor, width, is_channels_last):
    image = torch.randn(1, 4, *(3,) * (rank - 1), width)
    if is_channels_last:
        image = image.movedim(1, -1).contiguous().movedim(-1, 1)

    def resize(x):
        y = F.interpolate(x, scale_factor=factor, mode=mode)
        return y.detach(), torch.autograd.grad(y.square().sum(), x)

    results = both_ways(lambda jit: jit(resize)(image.clone().requires_grad_()))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 2e-7), (torch.float64, 2e-13)])
def test_tails_and_bessel_functions_keep_their_relative_accuracy(dtype, error):
    special = torch.special

    def functions(x, p):
        names = ("erfc", "erfcx", "log_ndtr", "i0", "i0e", "i1", "i1e")
        return {name: getattr(special, name)(x) for name in names} | {"ndtri": special.ndtri(p)}

    x, p = torch.linspace(-9, 25, 3001, dtype=dtype), torch.logspace(-37, -0.001, 3001, dtype=dtype)
    actual = both_ways(lambda jit: jit(functions)(x, p))[0]
    expected = {name: it.to(dtype) for name, it in functions(x.double(), p.double()).items()}
    torch.testing.assert_close(actual, expected, rtol=error, atol=torch.finfo(dtype).tiny)
