"""Steps with factorisations and solves."""

import pytest
import stepjit
import torch
from stepjit._recording.operators import factors_as_the_library
from support import assert_same, matches_eager
from torch import nn


@matches_eager(compiles=2)
def test_a_gaussian_process_at_several_sizes(jit):
    scale, noise = nn.Parameter(torch.zeros(2, dtype=torch.float64)), nn.Parameter(torch.zeros((), dtype=torch.float64))
    optimizer = torch.optim.Adam([scale, noise], lr=0.05)

    def train(x, y):
        optimizer.zero_grad()
        gaps = ((x[:, None] - x) * scale.exp()).square().sum(-1)
        covariance = (-gaps).exp() + noise.exp() * torch.eye(len(x))
        factor = torch.linalg.cholesky(covariance)
        loss = y @ torch.cholesky_solve(y[:, None], factor)[:, 0] + 2 * factor.diagonal().log().sum()
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = jit(train, optimizer, strict=True)
    for size in (20, 20, 33, 47, 12):
        yield step(torch.randn(size, 2, dtype=torch.float64), torch.randn(size, dtype=torch.float64))
    yield scale, noise


@pytest.mark.filterwarnings("ignore:.*keeps other factors")
@matches_eager()
def test_a_flow_with_an_invertible_and_an_orthogonal_layer(jit):
    weights = [nn.Parameter(torch.randn(3, 6, 6, dtype=torch.float64)) for _ in range(2)]
    optimizer = torch.optim.SGD(weights, lr=0.01)

    def train(x):
        optimizer.zero_grad()
        z = torch.linalg.solve(weights[0], torch.linalg.qr(weights[1]).Q @ x).tanh()
        loss = (torch.linalg.inv(weights[1]) @ z).square().mean() - torch.linalg.slogdet(weights[0]).logabsdet.sum()
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = jit(train, optimizer, strict=factors_as_the_library("aten._linalg_solve_ex.default"))
    for _ in range(4):
        yield step(torch.randn(3, 6, 5, dtype=torch.float64))
    yield weights


def test_a_singular_matrix_raises_pytorchs_error_and_changes_nothing():
    total = torch.zeros(2, 2)
    step = stepjit.jit(lambda a: total.add_(torch.linalg.inv(a)))
    for _ in range(4):
        step(torch.eye(2))
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        step(torch.ones(2, 2))
    assert_same(total, 4 * torch.eye(2))


def test_a_large_matrix_goes_to_lapack_unless_all_must_compile():
    a = torch.eye(300) + torch.randn(300, 300) / 100
    with pytest.warns(stepjit.FallbackWarning, match="LAPACK"):
        assert_same(stepjit.jit(torch.linalg.inv)(a), torch.linalg.inv(a))
    assert_same(stepjit.jit(torch.linalg.inv, strict=True)(a), torch.linalg.inv(a))


def hermitian(a):
    return a @ a.mH + torch.eye(a.shape[-1])


COMPLEX = {
    "cholesky": lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky(hermitian(a))),
    "triangular": lambda a, b: torch.linalg.solve_triangular(hermitian(a).mT + a, b, upper=True),
    "solve": lambda a, b: torch.linalg.solve(a, b) + torch.linalg.inv(a.mH) @ b,
    "lu": lambda a, b: torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b, adjoint=True),
    "determinant": lambda a, b: torch.linalg.det(a / 4) + torch.linalg.slogdet(a).sign * b[:, 0, 0],
    "qr": lambda a, b: torch.linalg.qr(a).R @ torch.linalg.qr(b).Q,
}


@pytest.mark.filterwarnings("ignore:.*keeps other factors")
@pytest.mark.parametrize("name", COMPLEX)
def test_complex_matrices(name):
    def gradients(a, b):
        result = COMPLEX[name](a, b)
        return result.detach(), torch.autograd.grad((result * (1 + 2j)).real.tanh().sum(), (a, b))

    step = stepjit.jit(gradients, strict=factors_as_the_library("aten._linalg_solve_ex.default"))
    for order in (5, 5, 70, 9):  # the steps of the first are unrolled, and the others' are a loop
        a, b = (torch.randn(2, order, it, dtype=torch.complex128, requires_grad=True) for it in (order, 3))
        assert_same(step(a, b), gradients(a, b))
