"""The extension's dropout masks against Tensor.bernoulli_: the same draws, and the same generator afterwards."""

import math

import pytest
import torch
from stepjit import _native


def generator_at(words: int, seed: int = 1) -> torch.Generator:
    generator = torch.Generator().manual_seed(seed)
    torch.rand(words, generator=generator)  # an f32 takes one word
    return generator


def check_draws(generator: torch.Generator, count: int, p: float) -> torch.Tensor:
    state = generator.get_state()
    mask = torch.empty(count, dtype=torch.bool)
    _native.draw_mask(state, mask, p)
    expected = torch.empty(count, dtype=torch.bool).bernoulli_(p, generator=generator)
    assert torch.equal(mask.view(torch.uint8), expected.view(torch.uint8))
    assert torch.equal(state, generator.get_state())
    return mask


@pytest.mark.parametrize("words", [0, 1, 2, 77, 622, 623, 624, 625])
@pytest.mark.parametrize("count", [0, 1, 311, 312, 313, 624, 100_003])
def test_any_size_from_any_position(words, count):
    check_draws(generator_at(words), count, 0.3)


@pytest.mark.parametrize("p", [0.0, 1.0, 0.5, 0.9, 1e-3, 5e-324, 1 - 2**-53])
@pytest.mark.parametrize("seed", [0, 7, 2**63 + 5])
def test_any_probability(p, seed):
    check_draws(generator_at(0, seed), 5000, p)


@pytest.mark.parametrize("position", [0, 100, 311, 400])
def test_the_last_bit_of_a_draw_decides(position):
    fraction = torch.rand(500, dtype=torch.float64, generator=generator_at(1))[position].item()
    assert not check_draws(generator_at(1), 500, fraction)[position]
    assert check_draws(generator_at(1), 500, math.nextafter(fraction, 1))[position]


def test_a_cached_normal_deviate_is_kept():
    generator = generator_at(0)
    torch.randn(1, dtype=torch.float64, generator=generator)
    check_draws(generator, 1000, 0.5)


def test_bad_arguments_are_refused_and_draw_nothing():
    state, mask = generator_at(3).get_state(), torch.empty(8, dtype=torch.bool)
    for arguments, message in [
        ((state[:-1], mask, 0.5), "state"),
        ((torch.full_like(state, 127), mask, 0.5), "state"),
        ((state, mask[::2], 0.5), "mask must"),
        ((state, mask.float(), 0.5), "mask must"),
        ((state, mask, 1.5), "between"),
        ((state, mask, math.nan), "between"),
    ]:
        with pytest.raises(ValueError, match=message):
            _native.draw_mask(*arguments)
    assert torch.equal(state, generator_at(3).get_state())
