"""Results whose sizes depend on data, and products in groups whose lengths do."""

import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import compare, matches_eager, state_of, watched
from torch import nn

aten = torch.ops.aten

CALLS = {
    "mask": lambda x, i: x[x > 0],
    "rows": lambda x, i: x[i > 1],
    "columns": lambda x, i: x.t()[:, i > 1],
    "mask among other parts": lambda x, i: x.view(4, 6, 3)[None, 1:, ..., x[0] > 0],
    "mask and integers": lambda x, i: x[i > 1, i[:1] % 3],
    "two masks": lambda x, i: (x @ x.t())[i > 1, i > 1],
    "operator": lambda x, i: aten.index.Tensor(x.t(), [None, i > 1]),
    "masked_select": lambda x, i: x.masked_select(i[:, None] > 1),
    "nonzero": lambda x, i: (x.relu().nonzero(), torch.argwhere(i), torch.nonzero(i[0])),
    "tuples": lambda x, i: (torch.where(x > 0), i.nonzero(as_tuple=True), i[0].nonzero(as_tuple=True)),
    "bincount": lambda x, i: (i.bincount(), torch.bincount(i.int(), x.detach()[:, 0], minlength=4), i.bincount(i)),
    "repeat_interleave": lambda x, i: (x.repeat_interleave(i, 0), torch.repeat_interleave(i.int())),
    "one repeat": lambda x, i: x.repeat_interleave(i[0]),
    "unique": lambda x, i: (i.unique(), torch.unique(x.detach().round(), return_inverse=True, return_counts=True)),
    "unique with NaN": lambda x, i: x.detach().round().sqrt().unique(return_counts=True),
    "unique rows": lambda x, i: (x > 0).unique(dim=0, return_inverse=True, return_counts=True),
    "unique columns": lambda x, i: torch.unique(i.view(2, 6, 2) % 2, dim=1),
    "runs": lambda x, i: torch.unique_consecutive(i.view(4, 6), return_inverse=True, return_counts=True),
    "runs of rows": lambda x, i: (x > 0).unique_consecutive(dim=0, return_counts=True),
    "dispatched": lambda x, i: (aten.masked_select(x, x > 0), aten._unique2(i, True, True), aten.nonzero(x)),
}


def significant_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]


@pytest.mark.parametrize("name", CALLS)
def test_values_layouts_and_gradients_at_any_count(name):
    def call(x, i):
        results = torch.utils._pytree.tree_leaves(CALLS[name](x, i))
        loss = sum(result.square().sum() for result in results if result.requires_grad)
        return results, torch.autograd.grad(loss, x) if torch.is_tensor(loss) else None

    def scenario(jit):
        function = jit(call, strict=True)
        for shift, limit in [(0, 4), (0, 5), (1, 6), (-9, 1), (9, 3), (0, 4), (-2, 7)]:
            x, i = (torch.randn(24, 3) + shift).requires_grad_(), torch.randint(limit, (24,))
            results, gradient = function(x, i)
            yield results, gradient, list(map(significant_strides, results))

    compare(scenario)


def selective_training():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    def step(x, y):
        optimizer.zero_grad()
        hidden = model[:2](x)
        is_kept = hidden.sum(1) > hidden.sum(1).mean()
        loss = F.cross_entropy(model[2](hidden[is_kept]), y[is_kept])
        loss.backward()
        optimizer.step()
        return loss.item()

    return model, step


@matches_eager(compiles=7, recordings=8)
def test_new_counts_are_followed_and_compile_nothing(jit):
    model, step = selective_training()
    step = jit(step, strict=True)
    for _ in range(60):
        yield step(torch.randn(200, 4), torch.randint(3, (200,)))
    yield state_of(model)


@matches_eager()
def test_a_count_that_changes_after_it_has_long_been_the_same(jit):
    function = jit(lambda x, mask: (x[mask].mean(), x.masked_select(mask) * 2), strict=True)
    for count in [3] * 8 + [4, 0, 3, 3, 1, 5]:
        yield function(torch.randn(6), torch.randperm(6) < count)


def test_a_watched_program_follows_new_counts():
    def losses():
        torch.manual_seed(0)
        _, step = selective_training()
        return (step(torch.randn(200, 4), torch.randint(3, (200,))) for _ in range(60))

    expected = list(losses())
    with watched() as watcher:
        training = losses()
        first = [next(training) for _ in range(20)]
        before = stepjit.stats()
        assert [*first, *training] == pytest.approx(expected, rel=1e-4)
        assert max(stretch.followed for stretch in watcher.stretches.values()) > 45
    assert stepjit.stats() == before


@matches_eager(compiles=1)
def test_repeats_with_a_given_size_read_nothing(jit):
    function = jit(lambda x, repeats: x.repeat_interleave(repeats, 0, output_size=6), strict=True)
    for repeats in ([1, 2, 3], [0, 6, 0], [4, 0, 2]):
        yield function(torch.randn(3, 2), torch.tensor(repeats))


@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda i: i[torch.ones(4, dtype=torch.bool)], IndexError, "shape of the mask"),
        (lambda i: i[i > 0, i > 0], IndexError, "too many indices"),
        (lambda i: i.masked_select(i), RuntimeError, "expected BoolTensor"),
        (lambda i: (i - 1).bincount(), RuntimeError, "non-negative"),
        (lambda i: i.bincount(torch.ones(2)), RuntimeError, "same length"),
        (lambda i: i.repeat_interleave(i - 1), RuntimeError, "negative"),
        (lambda i: i.repeat_interleave(i, output_size=5), RuntimeError, "output_size"),
        (lambda i: i.unique(dim=1), IndexError, "out of range"),
        (lambda i: i.nonzero(tuples=True), TypeError, "nonzero"),
    ],
)
def test_mistakes_raise_as_in_eager_mode(call, error, message):
    with pytest.raises(error):
        call(torch.arange(3))
    with pytest.raises(error, match=message):
        stepjit.jit(call)(torch.arange(3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("sizes", [((32, 16), (3, 16, 8)), ((3, 8, 16), (16, 32)), ((8, 32), (32, 16))])
def test_grouped_products_compile_once_for_all_offsets(sizes, dtype):
    def call(a, b, offsets):
        product = torch._grouped_mm(a, b, offsets)
        return product, torch.autograd.grad(product, (a, b), product.detach().sign())

    def scenario(jit):
        function = jit(call, strict=True)
        for offsets in ([8, 16, 32], [0, 0, 32], [24, 32, 32], [8, 24, 32]):
            a, b = (torch.randint(-2, 3, size).to(dtype).requires_grad_() for size in sizes)
            yield function(a, b, torch.tensor(offsets, dtype=torch.int32))

    compare(scenario, compiles=1)


def test_what_reads_no_count_can_be_exported(tmp_path):
    def experts(x, weights, choices):
        counts = torch.histc(choices, bins=3, min=0, max=2).int()
        rows = torch._grouped_mm(x, weights, counts.cumsum(0, dtype=torch.int32))
        return rows + weights[:, 0].repeat_interleave(counts, 0, output_size=len(x))

    args = torch.randn(8, 4), torch.randn(3, 4, 8), torch.randint(3, (8,)).float()
    stepjit.jit(experts).export(tmp_path / "step.o", *args)
    assert (tmp_path / "step.o").stat().st_size
