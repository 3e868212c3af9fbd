"""Steps with complex numbers and Fourier transforms."""

import pytest
import stepjit
import torch
from support import assert_same, compare, matches_eager
from torch import nn


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 3, 4, dtype=torch.complex64) / 3)
        self.bias = nn.Parameter(torch.zeros(3, 1))

    def forward(self, x):
        waves = torch.fft.rfft(x)
        mixed = torch.zeros_like(waves)
        mixed[..., :4] = torch.einsum("bik,iok->bok", waves[..., :4], self.weight)
        return torch.fft.irfft(mixed, x.shape[-1]) + self.bias


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop, torch.optim.Rprop])
@pytest.mark.parametrize("logs", [False, True], ids=["skipped", "followed"])
def test_complex_parameters_train(kind, logs):
    def scenario(jit):
        model, log = Spectral(), []
        optimizer = kind(model.parameters(), lr=0.01)

        def train(x):
            optimizer.zero_grad()
            loss = (model(x) - x.flip(-1)).square().mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            if logs:
                log.append(len(x))
            return loss.detach()

        step = jit(train, model, optimizer, strict=True)
        for _ in range(6):
            yield step(torch.randn(5, 3, 22))
        yield list(model.parameters()), model.weight.grad, optimizer.state_dict()["state"]

    compare(scenario, recordings=3)


@matches_eager(recordings=5)
def test_a_spectral_loss_at_any_batch(jit):
    gain, window, log = torch.ones(64, requires_grad=True), torch.hann_window(16), []

    def gradient(x):
        log.append(len(x))
        bins = torch.stft(x * gain, 16, window=window, center=False, return_complex=True)
        loss = (bins * bins.conj()).real.mean() + (bins.abs() + 1).log().mean() + (bins / (2 + 1j)).imag.mean()
        return torch.autograd.grad(loss, gain)

    step = jit(gradient, strict=True)
    for size in (3, 3, 5, 4, 7, 9, 6, 8):
        yield step(torch.randn(size, 64))


@matches_eager()
def test_writes_are_seen_through_every_view(jit):
    def function(z, pairs):
        made = z * 2j
        torch.view_as_real(made)[1].mul_(3)
        real = made.real
        made += z.conj()
        torch.view_as_complex(pairs).mul_(made)
        z.imag.zero_()
        z.mul_(1j)
        return made, real, made.conj()

    step = jit(function)
    for _ in range(5):
        z, pairs = torch.randn(3, 4, dtype=torch.complex128), torch.randn(3, 4, 2, dtype=torch.float64)
        yield [it.resolve_conj() for it in step(z, pairs)], z, pairs


@matches_eager()
def test_a_complex_tensor_is_not_taken_for_pairs_of_reals(jit):
    step = jit(lambda x: x * x)
    for _ in range(4):
        yield step(torch.randn(3, dtype=torch.complex64))
    yield step(torch.randn(3, 2))


@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
def test_pytorchs_own_kernels_may_take_conjugates():
    a = torch.randn(4, 3, dtype=torch.complex128)
    step = stepjit.jit(lambda a: (torch.linalg.pinv(a * 2), torch.linalg.pinv(a.conj()) + 1))
    for _ in range(4):
        assert_same(step(a), (torch.linalg.pinv(a * 2), torch.linalg.pinv(a.conj()) + 1))


def test_export_refuses_complex_state(tmp_path):
    model = Spectral().requires_grad_(False)
    with pytest.raises(stepjit.UnsupportedError, match="cannot be complex"):
        stepjit.jit(model.forward, model).export(tmp_path / "step", torch.randn(2, 3, 8))
