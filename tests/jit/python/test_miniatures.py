"""What small stand-ins tell of a kernel's results, against the kernel at the real sizes."""

import random

import pytest
import torch
from stepjit._recording.operators import aten, operator_of
from stepjit._recording.probes import Probe
from stepjit._tape import Layout


def image(dice, *sizes):
    last = torch.channels_last if len(sizes) == 4 else torch.channels_last_3d
    return torch.zeros(sizes).contiguous(memory_format=dice.choice([torch.contiguous_format, last]))


def assert_foreseen(overload, *args):
    forecast = Probe(operator_of(overload), args, {}, [])._try_miniatures()
    results = overload(*args)
    assert forecast.results == (tuple(map(Layout.of, results)) if type(results) is tuple else Layout.of(results))
    return results


@pytest.mark.parametrize("seed", range(40))
def test_a_cropped_convolution_tells_the_layouts_of_the_whole(seed):
    dice = random.Random(seed)
    rank, groups, is_transposed = dice.choice([2, 2, 3]), dice.choice([1, 2]), dice.random() < 0.3

    def each(least, most):
        return [dice.randint(least, most) for _ in range(rank)]

    stride = each(1, 3)
    extra = [dice.randrange(step) * is_transposed for step in stride]
    options = stride, each(0, 2), each(1, 2)[: dice.choice([1, rank])], is_transposed, extra, groups
    x = image(dice, dice.randint(2, 5), 6, *each(9, 40 // (rank - 1)))
    weight = image(dice, *((6, 4 // groups) if is_transposed else (4, 6 // groups)), *each(1, 4))
    y = assert_foreseen(aten.convolution.default, x, weight, torch.zeros(4), *options)
    assert_foreseen(aten.convolution_backward.default, image(dice, *y.shape), x, weight, [4], *options, [True] * 3)
