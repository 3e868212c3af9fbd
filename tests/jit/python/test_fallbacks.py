"""Operators that the library lacks."""

import random

import pytest
import stepjit
import torch
from support import batch, classifier, compare, matches_eager, refused, state_of, training
from torch.autograd import forward_ad
from torch.jit._script import script  # PyTorch 2.16 has no public name for it
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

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


def test_one_warning_and_a_count_of_runs():
    step, before = stepjit.jit(lambda x: triple(triple(x + 1, 0.0), 1.0)), stepjit.stats().fallbacks
    with pytest.warns(stepjit.FallbackWarning, match="triple") as caught:
        for _ in range(3):
            assert step(torch.ones(2)).tolist() == [19, 19]
    name = "stepjit_tests.triple.default"
    assert [warning.filename for warning in caught] == [__file__]
    assert stepjit.stats().fallbacks[name] - before.get(name, 0) == 6
    assert f"{name} runs in PyTorch" in step.explain()


def test_strict():
    with refused("triple.*cannot be compiled", "triple(x, 0.0)"):
        stepjit.jit(lambda x: triple(x, 0.0), strict=True)(torch.ones(2))


@matches_eager(compiles=6)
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


def test_an_exception_in_a_fallback_leaves_what_eager_mode_does():
    total = torch.zeros(2)
    step = stepjit.jit(lambda x: triple(total.add_(1) * x, 0.0))
    step(torch.ones(2))
    with pytest.raises(ValueError, match="not a number"):
        step(torch.full((2,), torch.nan))
    assert total.tolist() == [2, 2]


@matches_eager()
def test_sizes_that_depend_on_data(jit):
    function = jit(lambda x: (x[x > 0] * 2, len(x.nonzero())))
    for values in ([1, -1, 2], [3, 4, -1], [1, 2, 3], [0, 0, 0], [5, 0, 6]):
        yield function(torch.tensor(values))


@matches_eager(compiles=1)
def test_complex_operators_that_have_no_formula(jit):
    turn = torch.polar(torch.ones(4), torch.randn(4))
    function = jit(lambda x: ((torch.view_as_complex(x * 1) * turn).sinc_() + 1, torch.fft.rfft(x[:, 0]).logsumexp(0)))
    for _ in range(3):
        yield function(torch.randn(4, 2))


@matches_eager(compiles=1)
def test_a_generator_of_the_users_own(jit):
    generator = torch.Generator().manual_seed(3)
    function = jit(lambda x: x + torch.randn(3, generator=generator))
    for _ in range(3):
        yield function(torch.zeros(3))


@matches_eager()
def test_draws_that_depend_on_data(jit):
    function = jit(lambda x: (torch._standard_gamma(x + 1), torch.poisson(x * 3), torch.rand(2)))
    for _ in range(4):
        yield function(torch.ones(8)), torch.get_rng_state()


@pytest.mark.parametrize(
    ("decomposition", "runs_left"), [(lambda x: torch.special.i0e(x * 1).t().t(), 2), (None, 0), (lambda x: x // 2, 2)]
)
def test_a_decomposition_comes_first_if_it_is_native_and_gives_the_kernels_result(
    monkeypatch, decomposition, runs_left
):
    overload = torch.ops.aten.special_entr.default
    decomposition = decomposition or torch._decomp.decomposition_table[overload]
    monkeypatch.setattr("stepjit._recording.probes.decomposition_of", {overload: decomposition}.get)
    monkeypatch.setattr("stepjit._deferring.mode.decomposition_of", {overload: decomposition}.get)
    monkeypatch.setattr("stepjit._recording.probes._forecasts", {})
    before = stepjit.stats().fallbacks.get(str(overload), 0)

    def scenario(jit):
        function = jit(lambda x: torch.special.entr(x.t()))
        for _ in range(2):
            result = function(torch.rand(3, 2))
            yield result, result.stride()

    compare(scenario, compiles=1)
    assert stepjit.stats().fallbacks.get(str(overload), 0) - before == runs_left


@matches_eager(compiles=2)
def test_integers_spaced_between_tensors(jit):
    function = jit(lambda start, end: torch.linspace(start, end, 50, dtype=torch.int64), strict=True)
    for end in (4.0, 4.3, 9.7):
        yield function(torch.tensor(-2.0), torch.tensor(end))


class Tagged(torch.Tensor):
    pass


class Counting(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += 1
        return func(*args, **(kwargs or {}))


@script
def scripted(x: torch.Tensor) -> torch.Tensor:
    return x.sin() * 2


def with_a_mode(x):
    with Counting() as mode:
        return (x * 2 + 1) * mode.count


def forward_mode(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x.detach(), x.detach() + 1).sin()).tangent * x


def swapped(x):
    first, second = x.detach() * 2, x.detach().exp()
    torch.utils.swap_tensors(first, second)
    return x * first + second


UNUSUAL = {
    "swap": swapped,
    "sparse": lambda x: torch.sparse.mm(torch.eye(3).to_sparse(), x),
    "subclass": lambda x: (x.as_subclass(Tagged).exp() + 1).as_subclass(torch.Tensor),
    "script": scripted,
    "dispatch mode": with_a_mode,
    "forward mode": forward_mode,
    "other dtype": lambda x: x * x.detach().sign().view(torch.int32).remainder(7),
    "legacy": lambda x: x + x.new([1, 2]) + x.new_tensor([3, 4]) + torch.autograd.Variable(x.data),
    "cond": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.detach(),)) * x,
}


@pytest.mark.parametrize("name", UNUSUAL)
@pytest.mark.parametrize("first_call", [0, 4])
def test_unusual_work_in_the_middle_of_a_step(name, first_call):
    def scenario(jit):
        weight = torch.randn(3, 2, requires_grad=True)

        @jit
        def step(x, is_unusual):
            weight.grad = None
            hidden = (x * weight).tanh()
            loss = (
                (UNUSUAL[name](hidden) if is_unusual and random.random() < 1 else hidden + random.random() * 0)
                .square()
                .sum()
            )
            loss.backward()
            return loss.detach()

        for call in range(7):
            yield step(torch.randn(3, 2), call >= first_call), weight.grad

    compare(scenario)


@matches_eager()
def test_sparse_gradients(jit):
    model = torch.nn.Embedding(9, 3, sparse=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    step = jit(training(model, optimizer))
    for _ in range(4):
        yield step(torch.randint(9, (5,)), torch.randint(3, (5,))), model.weight


@matches_eager()
def test_an_update_under_a_dispatch_mode(jit):
    net = classifier(torch.optim.Adam)

    @jit
    def step(x, y):
        x = x * 2
        with FlopCounterMode(display=False) as counter:
            loss = net.step(x, y)
        return loss + 1, counter.get_total_flops()

    for _ in range(4):
        yield step(*batch()), state_of(net.model, net.optimizer)


@matches_eager()
def test_packed_sequences_whose_lengths_change(jit):
    @jit
    def step(x, lengths):
        packed = torch.nn.utils.rnn.pack_padded_sequence(x.sin(), lengths + 1, enforce_sorted=False)
        return packed.data * 2, packed.batch_sizes

    for lengths in ([2, 0, 1], [2, 2, 1], [0, 0, 0], [1, 2, 0], [2, 2, 2]):
        yield step(torch.randn(3, 3, 2), torch.tensor(lengths))


@matches_eager()
def test_a_sparse_tensor_takes_its_size_from_pending_indices(jit):
    step = jit(lambda rows, values: torch.sparse_coo_tensor(rows[None] + 1, values * 2, check_invariants=True))
    for rows in ([0, 1], [4, 2], [3, 7], [1, 0]):
        yield step(torch.tensor(rows), torch.randn(2)).to_dense()
