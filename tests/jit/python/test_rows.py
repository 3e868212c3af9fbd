"""Transformers that skip the rows that nothing needs, against eager mode.

Each seed draws a model and its masks. STEPJIT_TEST_SCALE multiplies the number of seeds.
"""

import os
import random

import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import assert_same, frozen
from torch import nn

WIDTH, HEADS, WORDS, BATCH = 64, 4, 70, 3
HIDING = ("bool", -torch.inf, torch.finfo(torch.float32).min, -1e4)
LOSSES = ("labels", "pooled", "first", "last", "terms", "shifted")


class Layer(nn.Module):
    def __init__(self, dice):
        super().__init__()
        self.kind = dice.choice(["kernel", "grouped", "dropout", "composed", "chosen"])
        self.hiding, self.is_causal = dice.choice(HIDING), dice.random() < 0.4
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, dice.random() < 0.5) for _ in range(4))
        # The second makes NaN of a row that was skipped.
        self.norm = dice.choice([nn.LayerNorm(96), lambda x: x / x.square().mean(-1, keepdim=True).sqrt()])
        self.up, self.down = nn.Linear(WIDTH, 96, bias=False), nn.Linear(96, WIDTH)

    def attend(self, q, k, v, keeps):
        seen, past = keeps[:, None, None, :], torch.ones(q.size(2), k.size(2), dtype=torch.bool).tril()
        hiding = -torch.inf if self.hiding == "bool" else self.hiding
        if self.kind == "chosen":
            scores = torch.where(past, q @ k.mT / 4, HIDING[2]) + torch.where(seen, 0.0, hiding)
            return scores.softmax(-1) @ v
        if self.kind == "composed":
            return (q @ k.mT / 4).masked_fill(~(seen & past if self.is_causal else seen), hiding).softmax(-1) @ v
        mask = seen & past if self.is_causal else seen
        mask = mask if self.hiding == "bool" else torch.where(mask, 0.0, hiding)
        if self.kind == "grouped":
            return F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], mask, enable_gqa=True)
        return F.scaled_dot_product_attention(q, k, v, mask, 0.2 * (self.kind == "dropout"))

    def forward(self, x, memory, keeps):
        parts = self.query(x), self.key(memory), self.value(memory)
        mixed = self.attend(*(part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in parts), keeps)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.norm(self.up(x))))


class Model(nn.Module):
    def __init__(self, dice, loss):
        super().__init__()
        self.loss, self.crosses, self.shows = loss, dice.random() < 0.4, dice.random() < 0.15
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.layers = nn.ModuleList(Layer(dice) for _ in range(2))

    def forward(self, ids, keeps, other_ids, labels):
        x = self.embedding(ids)
        x = self.layers[0](x, x, keeps)
        x = self.layers[1](self.embedding(other_ids) if self.crosses else x, x, keeps)
        counted = labels != -100
        if self.loss == "labels":
            loss = F.cross_entropy(self.head(x).flatten(0, 1), labels.flatten(), reduction="sum")
        elif self.loss == "shifted":
            loss = F.cross_entropy(self.head(x)[:, :-1].flatten(0, 1), labels[:, 1:].flatten(), reduction="sum")
        elif self.loss == "terms":
            loss = -(self.head(x).log_softmax(-1).gather(2, ids[..., None])[..., 0] * counted.float()).sum()
        elif self.loss == "pooled":
            loss = (x * counted[..., None]).sum(1).square().mean()
        else:
            rows = x[:, 0] if self.loss == "first" else x[torch.arange(BATCH), (keeps.sum(1) - 1).clamp(min=0)]
            loss = self.head(rows).square().sum()
        return loss / 50, x.detach() if self.shows else None


def batch(dice, length, fill):
    lengths = {"full": [length] * BATCH, "empty": [0] * BATCH}.get(fill)
    lengths = torch.tensor(lengths or [dice.randint(fill == "ragged", length) for _ in range(BATCH)])
    keeps = torch.arange(length) < lengths[:, None]
    keeps = keeps.flip(1) if dice.random() < 0.5 else keeps
    ids, other_ids, labels = torch.randint(WORDS, (3, BATCH, length))
    counted = keeps if dice.random() < 0.5 else torch.rand(BATCH, length) < 0.4
    return ids.clone(), keeps, other_ids.clone(), labels.masked_fill(~counted, -100)


def train(seed, compiler):
    """Gives each step's results, and the compiled step."""
    torch.manual_seed(seed)
    dice = random.Random(seed)
    model = Model(dice, LOSSES[seed % len(LOSSES)])

    def step(*args):
        model.zero_grad()
        loss, shown = model(*args)
        loss.backward()
        return loss.detach(), shown

    step, results = compiler(step, model), []
    fills = ["ragged", "ragged", "full", "any", "empty", "ragged", "ragged"]
    usual = 19 if seed % 2 else 12  # dropout joins attention's kernel only in the longer
    for fill, length in zip(fills, [usual] * 5 + ([9, 21] if seed % 3 == 0 else [usual] * 2), strict=True):
        loss, shown = step(*batch(dice, length, fill))
        gradients = [p.grad for p in model.parameters() if p.grad is not None]
        results.append(frozen((loss, shown, gradients)))
    return results, step


@pytest.mark.parametrize("seed", range(6 * int(os.environ.get("STEPJIT_TEST_SCALE", "1"))))
def test_results_are_eagers(seed):
    expected, _ = train(seed, lambda step, model: step)
    actual, step = train(seed, stepjit.jit)
    crosses = Model(random.Random(seed), None).crosses
    for (loss, shown, gradients), (wanted_loss, wanted_shown, wanted) in zip(actual, expected, strict=True):
        # Where a softmax sees no key, eager mode spreads a NaN even from a row that nothing needs.
        if not all(gradient.isfinite().all() for gradient in wanted):
            if crosses and shown is not None:  # then the first layer's rows are only keys, which may be such rows
                shown = shown.where(wanted_shown.isfinite(), wanted_shown)
            assert_same(shown, wanted_shown)
            continue
        assert_same((loss, shown, gradients), (wanted_loss, wanted_shown, wanted))
    assert all(gradient.isfinite().all() for gradient in expected[2][2]), "a full mask leaves no query blind"
    assert "masked_product" in step.explain(profile=True)
