"""Sizes that change from call to call."""

import random

import pytest
import torch
import torch.nn.functional as F
from support import batch, classifier, compare, matches_eager, state_of
from torch import nn


@pytest.mark.parametrize("sizes", [range(1, 65), range(64, 0, -1), [32, 1, 5, 64, 2, 1, 32]])
def test_batch_sizes_take_three_compiles(sizes):
    def scenario(jit):
        net = classifier(torch.optim.Adam)
        step = jit(net.step, net.model, net.optimizer)
        for n in sizes:
            yield step(*batch(n))
        yield state_of(net.model, net.optimizer)

    compare(scenario, compiles=3)


@matches_eager(compiles=2)
def test_batch_and_length_together(jit):
    model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    @jit
    def step(sample):
        optimizer.zero_grad()
        x = sample["x"]
        y = model(x + torch.arange(x.shape[1])[:, None] / x.shape[1])
        loss = F.mse_loss(y[:, :-1], x[:, 1:], reduction="sum") / x.shape[0] ** 0.5
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item(), y.shape, x.shape[0] * x.shape[1]

    for n, length in [(2, 5), (4, 7), (3, 9), (7, 4), (6, 6), (2, 11)]:
        yield step({"x": torch.randn(n, length, 8)}), state_of(model)


@matches_eager()
def test_a_branch_on_a_size_that_no_recording_has_taken(jit):
    @jit
    def function(x):
        n = x.shape[0]
        return (x[: n // 2] if n < 10 else -x).sum(0) * (1 + (n % 7 == 0)) + min(n, 12)

    for n in (2, 4, 6, 8, 7, 9, 10, 11, 13, 14, 0, 1, 3, 30):
        yield function(torch.randn(n, 2))


@matches_eager()
def test_arguments_whose_sizes_or_layouts_part_ways(jit):
    function = jit(lambda a, b: a.sum(0) * a.shape[0] + b.reshape(-1).sum() * b.shape[0])
    for n, m in [(2, 2), (3, 3), (4, 4), (5, 5), (5, 6), (2, 9)]:
        yield function(torch.randn(n, 3), torch.randn(m, 3))
        yield function(torch.randn(n, 3), torch.randn(3, m + 7).t())


@matches_eager(compiles=3)
def test_sizes_that_python_takes_the_value_of(jit):
    @jit
    def function(x):
        n, length = len(x), int(x.shape[1])
        return x.reshape(n * length, 2)[1:].sum(0) / n**0.5 + torch.arange(length).sum(), n - 1

    for n, length in [(2, 3), (4, 5), (3, 9), (7, 2), (2, 3), (5, 5)]:
        yield function(torch.randn(n, length, 2))


@matches_eager(compiles=2, recordings=2)
def test_a_moving_window_over_resident_data(jit):
    data = torch.randn(22, 3)
    function = jit(lambda i: data[4 * i : 4 * i + 4].sum(0) + data[i])
    for i in (1, 2, 3, 4, 1, 2):
        yield function(i)


@matches_eager()
def test_a_window_that_runs_off_the_end(jit):
    data = torch.randn(10)
    function = jit(lambda i: data[i : i + 4] / len(data[i : i + 4]))
    for i in (1, 2, 3, 8, 0, 9, -3):
        yield function(i)


def impure(function):
    """So that its Python is not skipped."""
    return lambda *args: (random.random(), function(*args))[1]


def test_a_new_length_needs_no_recording():
    def scenario(jit):
        embedding, layer = nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        optimizer = torch.optim.SGD([*embedding.parameters(), *layer.parameters()], lr=0.1)

        def step(ids, unread):
            optimizer.zero_grad()
            y = layer(embedding(ids) + torch.arange(ids.shape[1])[:, None] / len(ids))
            loss = F.cross_entropy(y[:, :-1].flatten(0, 1), ids[:, 1:].flatten() % 8)
            loss.backward()
            optimizer.step()
            return loss.item(), y.shape, y.stride()

        step = jit(impure(step))
        for n, length in [(3, 5), (4, 7), (5, 12), (7, 4), (6, 6), (2, 11), (8, 8), (2, 3), (16, 40)]:
            yield step(torch.randint(9, (n, length)), torch.ones(n + length)), state_of(layer)

    compare(scenario, compiles=2, recordings=3)


ROUNDED_SIZES = {
    "strided convolution": lambda x: F.conv1d(x, torch.ones(2, 3, 3), stride=4).relu(),
    "pooling": lambda x: F.avg_pool1d(x, 8, ceil_mode=True) * 2,
    "interpolation": lambda x: F.interpolate(x, scale_factor=0.1) * 2,
    "slice that takes all": lambda x: x[..., :40] * 2,
    "assignment that takes all": lambda x: (y := x * 2, y.__setitem__((..., slice(40)), 0))[0],
    "chunks": lambda x: x.chunk(8, -1)[0] * 2,
    "range with a step": lambda x: torch.arange(0, x.shape[-1], 8) * 2,
    "largest few": lambda x: x.topk(min(36, x.shape[-1])).values,
    "chain of products": lambda x: torch.linalg.multi_dot([x[0], x[1].t(), torch.ones(3, 36)]),
}


@pytest.mark.parametrize("name", ROUNDED_SIZES)
def test_sizes_that_stay_the_same_only_for_a_while(name):
    def scenario(jit):
        function = jit(impure(lambda x: ((y := ROUNDED_SIZES[name](x)).shape, y + 1)))
        for length in (33, 34, 33, 34, 50, 40, 41, 12, 90):
            yield function(torch.randn(2, 3, length))

    compare(scenario)


@matches_eager()
def test_a_size_at_which_a_followed_call_raises(jit):
    function = jit(impure(lambda x: (F.conv1d(x, torch.ones(2, 3, 5)).sum(), random.random() < 1)))
    for length in (9, 12, 7, 5, 20):
        yield function(torch.randn(2, 3, length))
    with pytest.raises(RuntimeError, match="Kernel size"):
        function(torch.randn(2, 3, 4))


@matches_eager()
def test_a_product_of_sizes_that_is_constant_at_first(jit):
    weight = torch.randn(3, 3, requires_grad=True)
    function = jit(impure(lambda x: torch.autograd.grad((x @ weight).tanh().mean(), weight)))
    for n, length in [(2, 12), (4, 6), (3, 8), (5, 7), (6, 2)]:
        yield function(torch.randn(n, length, 3))
