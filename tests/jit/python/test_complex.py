"""Steps with complex numbers and Fourier transforms."""

import pytest
import stepjit
import torch
from exporting import BATCH, Exported, assert_state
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


@matches_eager()
def test_a_write_reaches_pairs_that_were_taken_before_the_step(jit):
    z = torch.randn(3, 4, dtype=torch.complex64)
    pairs = torch.view_as_real(z)

    def function(z, pairs):
        z[1:].mul_(1 + 1j)
        pairs[..., 0].add_(1)
        return z * pairs.sum(-1)

    step = jit(function, strict=True)
    for _ in range(4):
        yield step(z, pairs), z


@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_parts_of_a_conjugate_view_keep_their_signs(mode):
    def function(z):
        mirror = (z * 2).conj()
        return mirror.imag + 1, mirror.real * 3, mirror.imag.resolve_neg(), mirror.mH * 1j, mirror.resolve_conj()

    step, before = stepjit.jit(function), stepjit.stats().compiles
    with mode():
        for _ in range(4):
            z = torch.randn(3, 4, dtype=torch.complex64)
            assert_same(step(z), function(z))
    assert stepjit.stats().compiles > before


@pytest.mark.parametrize("name", ["sqrt", "log", "log1p", "expm1", "asin", "acos", "atan", "asinh", "acosh", "atanh"])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_functions_keep_their_digits_near_zero_and_on_both_sides_of_a_cut(name, dtype):
    parts = torch.tensor([0.0, -0.0, 1e-9, -1e-9, 0.5, -0.5, 3, -3, 40, -40], dtype=dtype.to_real())
    z, function = torch.complex(*torch.meshgrid(parts, parts, indexing="ij")), getattr(torch, name)
    expected = torch.tensor([[complex(function(it.cdouble())) for it in row] for row in z], dtype=dtype)
    step, before = stepjit.jit(lambda z: function(z), strict=True), stepjit.stats().compiles
    for _ in range(3):
        actual = step(z)
    assert stepjit.stats().compiles > before
    torch.testing.assert_close(actual, expected, rtol=8 * torch.finfo(dtype).eps, atol=0)


def test_an_exported_step_has_complex_arguments_results_and_state(tmp_path):
    model = Spectral()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    def train(z):
        optimizer.zero_grad()
        error = torch.fft.fft(model(z.real + z.imag)) - z
        error.abs().square().mean().backward()
        optimizer.step()
        return error.detach().conj()

    def draw(batch):
        return torch.randn(batch, 3, 11, dtype=torch.complex64)

    exported = Exported(stepjit.jit(train, model, optimizer), tmp_path, draw(5), dynamic={"z": {0: BATCH}})
    assert ("sjx_c64", "*", "z") in exported.fields
    for batch in (5, 2, 9):
        z, error = draw(batch), draw(batch)
        exported(batch=batch, z=z, output0=error)
        torch.testing.assert_close(error, train(z), rtol=1e-4, atol=1e-5)
    assert_state(exported.saved(), model, optimizer, rtol=1e-4, atol=1e-5)


def test_an_export_with_a_bounded_workspace_takes_complex128(tmp_path):
    def function(z):
        return (torch.fft.fft(z * torch.tensor(0.5 - 2j, dtype=z.dtype)).tanh() @ z[:4].mH).sum(1)

    z, sums = torch.randn(64, 48, dtype=torch.complex128) / 9, torch.empty(64, dtype=torch.complex128)
    Exported(stepjit.jit(function), tmp_path, z, max_workspace=160_000)(z=z, output0=sums)
    torch.testing.assert_close(sums, function(z))


def test_exported_state_of_complex128_is_stored_as_pairs(tmp_path):
    model, z = nn.Module(), torch.randn(3, dtype=torch.complex128)
    model.register_buffer("total", torch.randn(3, dtype=torch.complex128))
    exported = Exported(stepjit.jit(lambda z: model.total.mul_(z).sum(), model), tmp_path, z)
    exported(z=z, output0=torch.empty((), dtype=z.dtype))
    torch.testing.assert_close(exported.saved()["total"], torch.view_as_real(model.total * z))


def test_export_refuses_a_negative_view(tmp_path):
    with pytest.raises(stepjit.UnsupportedError, match="the imag of a conjugate view"):
        stepjit.jit(lambda z: (z * 2).conj().imag).export(tmp_path / "step.so", torch.randn(3, dtype=torch.complex64))
