"""Sizes that change from call to call."""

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
