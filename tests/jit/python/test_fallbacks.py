"""Operators that the library lacks."""

import pytest
import stepjit
import torch
from support import compare, matches_eager, refused

pytestmark = pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")


@torch.library.custom_op("stepjit_tests::triple", mutates_args=())
def triple(x: torch.Tensor, shift: float) -> torch.Tensor:
    if x.isnan().any():
        raise ValueError("not a number")
    return torch.from_numpy(x.numpy() * 3 + shift)


triple.register_autograd(lambda context, grad: (grad * 3, None))


@torch.library.custom_op("stepjit_tests::bump", mutates_args=("x",))
def bump(x: torch.Tensor) -> None:
    x.numpy()[...] += 1


def test_one_warning_and_a_count_of_nodes():
    step, before = stepjit.jit(lambda x: triple(triple(x + 1, 0.0), 1.0)), stepjit.stats().fallbacks
    with pytest.warns(stepjit.FallbackWarning, match="triple") as caught:
        for _ in range(3):
            assert step(torch.ones(2)).tolist() == [19, 19]
    name = "stepjit_tests.triple.default"
    assert [warning.filename for warning in caught] == [__file__]
    assert stepjit.stats().fallbacks[name] - before.get(name, 0) == 2
    assert f"{name} runs in PyTorch" in step.explain()


def test_strict():
    with refused("triple.*cannot be compiled", "triple(x, 0.0)"):
        stepjit.jit(lambda x: triple(x, 0.0), strict=True)(torch.ones(2))


@matches_eager(compiles=2)
def test_gradients_writes_and_changing_sizes(jit):
    weight, counts = torch.randn(3, requires_grad=True), torch.zeros(4)

    @jit
    def step(x):
        weight.grad = None
        bump(counts[1:3])
        y = triple(x * weight, 0.5)
        y.sum().backward()
        return y

    for n in (2, 3, 4, 5, 2):
        yield step(torch.randn(n, 3)), weight.grad, counts


def test_an_exception_in_a_fallback_changes_nothing():
    total = torch.zeros(2)
    step = stepjit.jit(lambda x: triple(total.add_(1) * x, 0.0))
    step(torch.ones(2))
    with pytest.raises(ValueError, match="not a number"):
        step(torch.full((2,), torch.nan))
    assert total.tolist() == [1, 1]


@matches_eager()
def test_sizes_that_depend_on_data(jit):
    function = jit(lambda x: (x[x > 0] * 2, len(x.nonzero())))
    for values in ([1, -1, 2], [3, 4, -1], [1, 2, 3], [0, 0, 0], [5, 0, 6]):
        yield function(torch.tensor(values))


@matches_eager(compiles=1)
def test_complex_numbers(jit):
    turn = torch.polar(torch.ones(4), torch.randn(4))
    function = jit(lambda x: (torch.view_as_real(torch.view_as_complex(x * 1) * turn), torch.fft.rfft(x[:, 0])))
    for _ in range(3):
        yield function(torch.randn(4, 2))


@matches_eager(compiles=1)
def test_a_generator_of_the_users_own(jit):
    generator = torch.Generator().manual_seed(3)
    function = jit(lambda x: x + torch.randn(3, generator=generator))
    for _ in range(3):
        yield function(torch.zeros(3))


def test_random_fallbacks_follow_the_seed():
    function = stepjit.jit(lambda x: (torch._standard_gamma(x), torch._standard_gamma(x)))

    def run():
        torch.manual_seed(1)
        return torch.stack([sample for _ in range(2) for sample in function(torch.ones(8))])

    samples = run()
    assert torch.equal(samples, run())
    assert len(samples.unique(dim=0)) == 4


@torch.library.custom_op("stepjit_tests::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


@pytest.mark.parametrize(("decomposition", "nodes_left"), [(lambda x: x.contiguous() * 0.5, 0), (lambda x: x // 2, 1)])
def test_a_decomposition_comes_first_if_it_gives_the_kernels_result(monkeypatch, decomposition, nodes_left):
    overload = torch.ops.stepjit_tests.halve.default
    monkeypatch.setitem(torch._decomp.decomposition_table, overload, decomposition)
    stepjit._recording.operators.decomposition_of.cache_clear()
    before = stepjit.stats().fallbacks.get(str(overload), 0)

    def scenario(jit):
        function = jit(lambda x: halve(x.t()))
        for _ in range(2):
            result = function(torch.randn(3, 2))
            yield result, result.stride()

    compare(scenario, compiles=1)
    assert stepjit.stats().fallbacks.get(str(overload), 0) - before == nodes_left


@matches_eager(compiles=1)
def test_integers_spaced_between_tensors(jit):
    function = jit(lambda start, end: torch.linspace(start, end, 50, dtype=torch.int64), strict=True)
    for end in (4.0, 4.3, 9.7):
        yield function(torch.tensor(-2.0), torch.tensor(end))
