"""Products of sparse matrices with dense ones."""

import pytest
import stepjit
import torch
from support import compare, matches_eager, state_of
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def adjacency(size, layout=torch.sparse_coo):
    return (torch.randn(size, size) * (torch.rand(size, size) < 0.2)).to_sparse(layout=layout)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_graphs_of_any_size_are_followed(layout):
    def scenario(jit):
        first, second = nn.Linear(4, 8), nn.Linear(8, 3)
        optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.01)

        def step(a, x):
            optimizer.zero_grad()
            loss = (a @ second(torch.sparse.mm(a, first(x)).relu())).square().mean()
            loss.backward()
            optimizer.step()
            return loss.item()

        step = jit(step, strict=True)
        for size in range(20, 40):
            yield step(adjacency(size, layout), torch.randn(size, 4))
        yield state_of(first, second)

    compare(scenario, compiles=2, recordings=4)


@matches_eager()
def test_repeated_elements_empty_rows_and_no_elements(jit):
    function = jit(lambda a, x: (torch.mm(a, x), torch.spmm(a, x), a.matmul(x)), strict=True)
    repeated = torch.sparse_coo_tensor([[2, 0, 2], [1, 3, 1]], [1.0, 2.0, 4.0], (5, 4))
    for a in (repeated, repeated.to_sparse_csr(), torch.zeros(5, 4).to_sparse(), torch.zeros(5, 4).to_sparse_csr()):
        yield function(a, torch.randn(4, 3))


@matches_eager()
def test_values_that_change_in_place(jit):
    values = torch.randn(3)
    a = torch.sparse_csr_tensor([0, 1, 3], [0, 0, 1], values, (2, 2))

    def call(x):
        before = a @ x
        values.add_(1)
        return before, a @ x

    function = jit(call, strict=True)
    for _ in range(5):
        yield function(torch.randn(2, 3))


def test_a_gradient_for_the_sparse_matrix_is_left_to_pytorch():
    a, x = adjacency(6).requires_grad_(), torch.randn(6, 2)

    def gradient():
        return torch.autograd.grad(torch.sparse.mm(a, x).sum(), a)[0].to_dense()

    with pytest.warns(stepjit.FallbackWarning):
        torch.testing.assert_close(stepjit.jit(gradient)(), gradient())
