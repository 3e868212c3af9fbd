"""Attention's kernels against eager mode, over sizes, layouts, masks and dropout.

STEPJIT_TEST_SCALE multiplies the number of seeds.
"""

import os
import random
import re

import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import assert_same


def draw_mask(dice, batch, queries, keys):
    lengths = torch.tensor([dice.choice([0, keys, dice.randint(1, keys)]) for _ in range(batch)]).view(-1, 1, 1, 1)
    padding = torch.arange(keys) < lengths
    window = (torch.arange(queries)[:, None] * keys // queries - torch.arange(keys)).abs() < 20
    seen = dice.choice([padding, padding.flip(-1), padding & window, window, window.mT.contiguous().mT])
    return dice.choice([seen, torch.randn(seen.shape).masked_fill(~seen, -torch.inf)])


def draw_operand(dice, batch, heads, length, width):
    inside = torch.randn(batch, length, heads, width).transpose(1, 2)
    return dice.choice([inside, inside.contiguous(), inside.mT.contiguous().mT]).requires_grad_()


@pytest.mark.parametrize("seed", range(12 * int(os.environ.get("STEPJIT_TEST_SCALE", "1"))))
def test_results_are_eagers(seed):
    torch.manual_seed(seed)
    dice = random.Random(seed)
    batch, shared, group = (dice.randint(1, 3) for _ in range(3))
    queries, keys = (dice.randint(17, dice.choice([70, 600])) for _ in range(2))
    width = dice.choice([1, 7, 32, 40, 64, 130])
    operands = [draw_operand(dice, batch, shared * group, queries, width)]
    operands += [draw_operand(dice, batch, shared, keys, width) for _ in range(2)]
    grad = torch.randn_like(operands[0])
    hiding = dice.choice([{}, {"is_causal": True}, *[{"attn_mask": draw_mask(dice, batch, queries, keys)}] * 2])

    def step():
        mixed = F.scaled_dot_product_attention(*operands, dropout_p=0.2 * (seed % 2), enable_gqa=group > 1, **hiding)
        return mixed.detach(), torch.autograd.grad(mixed, operands, grad)

    def seeded(function):
        torch.manual_seed(seed)
        return function()

    compiled = stepjit.jit(step, strict=True)
    for _ in range(3):
        actual = seeded(compiled)
    assert_same(actual, seeded(step))
    if seed % 2 or all(operand.stride(-1) == 1 for operand in operands):  # else PyTorch spells it out
        assert "attend" in compiled.explain(profile=True)


def test_heads_are_not_copied_around_attention_with_dropout():
    parts = [torch.nn.Linear(32, 32, bias=False) for _ in range(4)]

    def step(x):
        heads = [part(x).unflatten(2, (4, 8)).transpose(1, 2) for part in parts[:3]]
        mixed = F.scaled_dot_product_attention(*heads, dropout_p=0.1).transpose(1, 2).flatten(2)
        return torch.autograd.grad(parts[3](mixed).square().sum(), [part.weight for part in parts])

    compiled = stepjit.jit(step, strict=True)
    for _ in range(3):
        compiled(torch.randn(3, 20, 32))
    kernels = re.findall(r"(\S+) \[[\d, ]*\]  ", compiled.explain(profile=True))
    assert "attend_with_dropout_backward" in kernels
    assert "copy" not in kernels
