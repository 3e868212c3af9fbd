"""Views and other ways to a tensor's memory."""

import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import stepjit
import torch
from support import batch, classifier, compare, matches_eager, state_of


def rows_are_normalised(net, kept, x, y):
    loss = net.step(x, y)
    with torch.no_grad():
        for row in net.model[2].weight:
            row /= row.norm()
    return loss


def view_spans_the_update(net, kept, x, y):
    with torch.no_grad():
        flat = net.model[0].weight.view(-1)
        before = flat.norm()
    net.step(x, y)
    with torch.no_grad():
        return flat.mul_(0.9).norm() - before


def view_is_from_before_the_call(net, kept, x, y):
    net.step(x, y)
    with torch.no_grad():
        return kept.mul_(0.5) + 1


def base_changes_before_the_backward_pass(net, kept, x, y):
    hidden = net.model(x)
    first, second, _ = hidden.unbind(1)
    loss = (first + second).sum()
    with torch.no_grad():
        row = hidden[0]
        hidden.mul_(2)
        total = row.sum()
    loss.backward()
    return total


@pytest.mark.parametrize("is_pure", [False, True])
@pytest.mark.parametrize(
    "body",
    [rows_are_normalised, view_spans_the_update, view_is_from_before_the_call, base_changes_before_the_backward_pass],
)
def test_views_whose_history_autograd_refuses(body, is_pure):
    def scenario(jit):
        net = classifier()
        with torch.no_grad():
            kept = net.model[0].weight[0]

        @jit
        def step(x, y):
            if not is_pure:
                random.random()
            return body(net, kept, x, y)

        for _ in range(6):
            yield step(*batch()), state_of(net.model)

    compare(scenario)


def test_an_inference_tensor_arrives_late():
    step = stepjit.jit(lambda x: x.add_(2) * (random.random() < 1))
    for _ in range(4):
        step(torch.ones(3))
    assert step._memory.followed_calls
    with torch.inference_mode():
        x = torch.ones(3)
    with pytest.raises(RuntimeError, match="inference tensor"):
        step(x)


@pytest.mark.filterwarnings("ignore::stepjit.FallbackWarning")
@matches_eager()
def test_an_empty_view_grows_into_its_base(jit):
    base = torch.zeros(8)
    step = jit(lambda x: torch.mul(x + 1, 2, out=base[:0]))
    for _ in range(4):
        yield step(torch.randn(5)), base


@pytest.mark.parametrize("take", [copy.deepcopy, lambda tensor: pickle.loads(pickle.dumps(tensor))])
def test_another_thread_copies_a_pending_result(take):
    def scenario(jit):
        with ThreadPoolExecutor(1) as pool:
            step = jit(lambda x: pool.submit(take, x * 2).result())
            for _ in range(4):
                yield step(torch.randn(5))

    compare(scenario)


def test_clipping_can_still_be_pickled():
    stepjit.jit(torch.sin)
    assert pickle.loads(pickle.dumps(torch.nn.utils.clip_grad_norm_)) is torch.nn.utils.clip_grad_norm_


@matches_eager()
def test_a_view_without_gradients_outlives_a_spent_result(jit):
    net = classifier()

    @jit
    def step(x):
        random.random()
        logits = net.model(x)
        with torch.no_grad():
            last = logits[-1]
        logits.square().mean().backward()
        return logits, last

    for _ in range(6):
        logits, last = step(batch()[0])
        yield last.softmax(0), logits._version
