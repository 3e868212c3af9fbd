"""Fake quantisation gives eager mode's bits, since one bit can move a value by a whole level."""

import pytest
import stepjit
import torch
from support import batch, compare, state_of, training
from torch import nn
from torch.ao import quantization


def assert_same_bits(function, make_arguments, calls):
    step, before = stepjit.jit(function, strict=True), stepjit.stats().compiles
    for seed in range(calls):
        outcomes = []
        for run in (step, function):
            torch.manual_seed(seed)
            arguments = make_arguments(seed)
            outcomes.append([run(*arguments), arguments])
        torch.testing.assert_close(*outcomes, rtol=0, atol=0)
    assert stepjit.stats().compiles > before


def near_ties(scale, dtype=torch.float32):
    """Half way between two levels, or a rounding away from that. Some are out of range."""
    return ((torch.randint(-40, 300, (4, 500)) + 0.5) * scale).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_a_fixed_grid(dtype):
    def quantize(x, scales, zeros):
        results = [
            torch.fake_quantize_per_tensor_affine(x, 0.013, 3, 0, 255),
            torch.fake_quantize_per_tensor_affine(x, scales[:1], zeros[:1], 0, 255),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, 0, 255),
            torch.fake_quantize_per_channel_affine(x, scales, zeros + 0.25, 0, 0, 255),
            torch.fake_quantize_per_channel_affine(x, scales, zeros.float(), 0, 0, 255),
        ]
        return [(result.detach(), torch.autograd.grad(result.sum(), x)) for result in results]

    def arguments(seed):
        scales = torch.rand(4) + 0.01 if seed else torch.full((4,), 0.013)
        return near_ties(scales[:, None], dtype).requires_grad_(), scales, torch.randint(9, (4,), dtype=torch.int32)

    assert_same_bits(quantize, arguments, 4)


@pytest.mark.parametrize(("lowest", "highest", "is_symmetric"), [(0, 255, False), (-128, 127, True), (0, 127, True)])
def test_a_grid_that_follows_the_range(lowest, highest, is_symmetric):
    def quantize(*tensors):
        return torch.fused_moving_avg_obs_fake_quant(*tensors, 0.01, lowest, highest, 0, True, is_symmetric)

    def arguments(seed):
        """Rows are of all magnitudes, with one sign or both. Some have ends that mirror each other, or only zeros."""
        x = (torch.randn(300, 6) + 3 * torch.randint(-1, 2, (300, 1))) * 10 ** torch.randint(-8, 3, (300, 1)).float()
        x[:100, :3], x[:3] = -x[:100, 3:], 0
        ends = (-x[:, 0].abs(), x[:, 1].abs()) if seed % 2 else (torch.full((300,), it * torch.inf) for it in (1, -1))
        switches = torch.tensor([seed != 3], dtype=torch.int64), torch.tensor([seed != 5], dtype=torch.int64)
        return x, *switches, *ends, torch.ones(300), torch.zeros(300, dtype=torch.int32)

    assert_same_bits(quantize, arguments, 8)


def test_a_learnt_grid():
    def gradients(x, scale, zero):
        whole = torch._fake_quantize_learnable_per_tensor_affine(x, scale[:1], zero[:1], 0, 255, 0.01)
        by_rows = torch._fake_quantize_learnable_per_channel_affine(x, scale, zero, 0, 0, 255, 0.01)
        return [(it.detach(), torch.autograd.grad(it.sum(), (x, scale, zero))) for it in (whole, by_rows)]

    def scenario(jit):
        step = jit(gradients, strict=True)
        for zero in ([3.3, -2.0, 300.0, 2.5], [2.5, 3.5, 0.4, 7.0], [-1.0, 1.0, 2.0, 3.0], [5.0, 1.0, 2.0, 3.0]):
            scale = torch.rand(4) + 0.01
            yield step(*(it.requires_grad_() for it in (near_ties(scale[:, None]), scale, torch.tensor(zero))))

    compare(scenario)


@pytest.mark.filterwarnings("ignore:.*(deprecated|reduce_range)")
def test_quantization_aware_training_compiles_whole():
    def scenario(jit):
        model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
        model.qconfig = quantization.get_default_qat_qconfig("x86")
        quantization.prepare_qat(model, inplace=True)
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        model(batch()[0])  # which sizes the observers
        step = jit(training(model, optimizer), strict=True)
        for call in range(6):
            if call == 4:
                model.apply(quantization.disable_observer)
            yield step(*batch()), state_of(model, optimizer)

    compare(scenario, compiles=2)
