"""A step with `rewrites` gives what the function gives in eager mode once it is rewritten by hand."""

import copy
import math

import pytest
import stepjit
import torch
import torch.nn.functional as F
from exporting import Exported
from support import assert_same, batch, classifier, frozen, state_of
from torch import nn
from torch.utils.checkpoint import checkpoint

CUBE_CALLS = []


@torch.library.custom_op("rewrites_test::cube", mutates_args=())
def cube(x: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    CUBE_CALLS.append(scale)
    return scale * x**3


cube.register_fake(lambda x, scale=1.0: torch.empty_like(x))


def check(function, pattern, replacement, by_hand, matches=1, **options):
    step, before = stepjit.jit(function, rewrites=[(pattern, replacement)], **options), stepjit.stats().compiles
    for rows in (3, 3, 3, 3, 5):
        x, y = torch.randn(rows, 4), torch.randn(rows, 4)
        assert_same(step(x.clone(), y.clone()), by_hand(x, y))
    assert stepjit.stats().compiles > before
    assert f"pattern {pattern.__name__}: matches {5 * matches}\n" in step.explain()


def test_every_spelling_matches():
    def function(x, y):
        aten = torch.ops.aten
        return [
            F.relu(x + y),
            torch.add(x, other=y, alpha=1).relu(),
            nn.ReLU()(y.add(x)),
            aten.relu.default(aten.add.Tensor(x, y)),
            (x + 2).relu(),
            torch.add(x, y, alpha=2).relu(),
        ]

    def by_hand(x, y):
        return [x - y, x - y, y - x, x - y, x - 2, (x + 2 * y).relu()]

    check(function, lambda a, b: torch.relu(a + b), lambda a, b: a - b, by_hand, matches=5)


def test_an_argument_is_one_value_and_literals_must_agree():
    check(
        lambda x, y: [2 * x * x.sigmoid(), 2 * x * y.sigmoid(), 3 * x * x.sigmoid(), x * 2 * torch.sigmoid(x)],
        lambda a: 2 * a * a.sigmoid(),
        lambda a: a.cos(),
        lambda x, y: [x.cos(), 2 * x * y.sigmoid(), 3 * x * x.sigmoid(), x.cos()],
        matches=2,
    )


def test_a_pattern_may_read_sizes_and_take_one_of_several_results():
    check(
        lambda x, y: [F.softmax(x @ y.T / 2.0, dim=-1).max(1).values, (x @ y.T / 3.0).softmax(-1).max(1)[0]],
        lambda q, k: torch.max(torch.softmax(q @ k.T / math.sqrt(q.size(-1)), -1), 1)[0],
        lambda q, k: (q * k).sum(1),
        lambda x, y: [(x * y).sum(1), (x @ y.T / 3.0).softmax(-1).max(1)[0]],
    )


def test_a_value_inside_a_match_keeps_its_other_uses_and_a_write_ends_the_match():
    def function(x, y):
        inner, late = x.exp(), y.exp()
        results = [inner.log(), inner]
        y.add_(1)
        return [*results, late.log()]

    check(function, lambda a: a.exp().log(), lambda a: -a, lambda x, y: [-x, x.exp(), y.exp().log()])


def test_a_custom_operator_is_a_leaf():
    CUBE_CALLS.clear()
    check(
        lambda x, y: cube(x + y, 2.0) + 1,
        lambda a, scale: torch.ops.rewrites_test.cube(a, scale),
        lambda a, scale: a * a * a * scale,
        lambda x, y: 2 * (x + y) ** 3 + 1,
        strict=True,
    )
    assert not CUBE_CALLS
    with pytest.warns(stepjit.FallbackWarning, match="cube"):
        check(lambda x, y: x * x * x + y, lambda a: a * a * a, lambda a: cube(a), lambda x, y: x**3 + y)
    assert len(CUBE_CALLS) == 5


def test_gradients_are_the_replacements_and_calls_are_followed():
    def run(middle, jit):
        torch.manual_seed(0)
        net = classifier(torch.optim.Adam, middle)
        step = jit(net.step)
        return step, [frozen([step(*batch()), state_of(net.model, net.optimizer)]) for _ in range(6)]

    rewrites = [(lambda a: a.relu(), lambda a: a.tanh()), (lambda a: a.sqrt(), lambda a: a)]  # not Adam's own root
    step, actual = run(nn.ReLU, lambda function: stepjit.jit(function, strict=True, rewrites=rewrites))
    assert_same(actual, run(nn.Tanh, lambda function: function)[1])
    assert step._memory.followed_calls >= 3, step.explain()


def test_a_checkpointed_function_is_left_alone():
    def gradient(x, y):
        x.requires_grad_()
        return torch.autograd.grad(checkpoint(torch.sin, x, use_reentrant=False).sum() + x.sin().sum(), x)[0]

    check(gradient, lambda a: a.sin(), lambda a: 3 * a, lambda x, y: x.cos() + 3)


def test_decorators_and_copies_keep_the_rewrites():
    @stepjit.jit(rewrites=[(lambda a: a.neg(), lambda a: a)])
    def negate(x):
        return -x

    assert negate(torch.ones(1)).item() == copy.deepcopy(negate)(torch.ones(1)).item() == 1


@pytest.mark.parametrize(
    ("rewrites", "error", "message"),
    [
        ((torch.sin, torch.cos), TypeError, "a list of pairs"),
        ([(lambda a, b: a + b, lambda a: a)], TypeError, "must take the 2 arguments"),
        ([(lambda a, b: -a, lambda a, b: a)], stepjit.Error, "does not use its argument 'b'"),
        ([(lambda a: a, lambda a: a)], stepjit.Error, "one result, of an operator"),
        ([(lambda a: (-a, a + 1), lambda a: a)], stepjit.Error, "one result, of an operator"),
        ([(lambda a: a.relu_(), lambda a: a)], stepjit.Error, "in-place"),
        ([(lambda a: -a if a.sum() > 0 else a, lambda a: a)], stepjit.Error, "cannot be traced"),
    ],
)
def test_bad_rewrites(rewrites, error, message):
    with pytest.raises(error, match=message):
        stepjit.jit(torch.sin, rewrites=rewrites)


def test_an_exported_step_has_the_replacements(tmp_path):
    x, scale = torch.randn(3, 4), torch.randn(4)
    step = stepjit.jit(lambda x: cube(x + 1).sum(1), rewrites=[(lambda a: cube(a), lambda a: a.sin() * scale)])
    total = torch.empty(3)
    Exported(step, tmp_path, x)(x=x, output0=total)
    assert_same(total, ((x + 1).sin() * scale).sum(1))
