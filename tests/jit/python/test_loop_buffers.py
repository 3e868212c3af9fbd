"""Python loops that write to `out[t]` are rolled up too."""

import pytest
import torch
from support import state_of
from test_loops import LENGTHS, compiles_by_call
from torch import nn

SIZES = [(length, 4) for length in LENGTHS]


def rows(cell, x):
    out, h = torch.zeros(x.shape), torch.zeros_like(x[0])
    for t in range(len(x)):
        out[t] = h = cell(x[t], h)
    return out


def batch_first(cell, x):
    out, h = x.new_empty(x.shape[1], len(x), 3), torch.zeros_like(x[0])
    for t in range(len(x)):
        out[:, t, :] = h = cell(x[t], h)
    return out


def backwards_in_part(cell, x):
    out, h = cell(x.flatten(0, 1)).view_as(x).double(), torch.zeros_like(x[0])
    for t in reversed(range(1, len(x) - 1)):
        out[t] = h = cell(x[t], h)
    return out


def two_buffers(cell, x):
    states, squares, h = torch.zeros_like(x), torch.ones_like(x), torch.zeros_like(x[0])
    for t, row in enumerate(x):
        states[t] = h = cell(row, h)
        squares[t] = h * h
    return states + squares


def changed_afterwards(cell, x):
    out, total = torch.zeros_like(x), torch.zeros_like(x[0])
    for t, row in enumerate(x):
        total += row
        out[t] = total
    return cell(out.flatten(0, 1))


def reads_earlier_rows(cell, x):
    out = torch.ones_like(x)
    for t in range(1, len(x)):
        out[t] = cell(x[t], out[t - 1].clone())
    return out


def reads_it_whole(cell, x):
    out = torch.ones_like(x)
    for t in range(len(x)):
        out[t] = cell(x[t], out.mean(0))
    return out


def overwrites(cell, x):
    out, h = torch.zeros_like(x), torch.zeros_like(x[0])
    for t in range(len(x)):
        out[4 - abs(t % 8 - 4)] = h = cell(x[t], h)
    return out


def training(forward, sizes):
    def scenario(jit):
        cell = nn.RNNCell(3, 3)
        optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)

        @jit
        def step(x, y):
            optimizer.zero_grad()
            out = forward(cell, x)
            (out.flatten() - y.flatten()).square().mean().backward()
            optimizer.step()
            return out.detach()

        for size in sizes:
            yield step(torch.randn(*size, 3), torch.randn(*size, 3)), state_of(cell)

    return scenario


@pytest.mark.parametrize("forward", [rows, batch_first, backwards_in_part, two_buffers, changed_afterwards])
def test_only_the_first_two_lengths_compile(forward):
    assert compiles_by_call(training(forward, SIZES)) == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("forward", [rows, batch_first])
def test_the_batch_may_vary_too(forward):
    sizes = [(10, 4), (12, 5), (12, 7), (12, 3), (10, 6), (15, 9), (12, 8), (15, 2), (10, 4)]
    counts = compiles_by_call(training(forward, sizes))
    assert sum(counts[3:]) == 0 and 0 < sum(counts) <= 3


@pytest.mark.parametrize("forward", [reads_earlier_rows, reads_it_whole, overwrites])
def test_a_loop_that_comes_back_to_its_rows_stays_right(forward):
    assert compiles_by_call(training(forward, SIZES[:2])) == [1, 1]
