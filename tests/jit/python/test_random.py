"""A seeded step draws eager mode's own numbers, and leaves the generator as eager mode does."""

import random

import pytest
import stepjit
import torch
import torch.nn.functional as F
from support import compare
from torch.utils.checkpoint import checkpoint


def reseeded(x):
    first = F.dropout(x)
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(5)
        second = F.dropout(x)
    return first + second + torch.rand(())


DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.25),
    "dropout of a transpose": lambda x: F.dropout(x.t(), 0.25),
    "dropout of channels": lambda x: F.dropout1d(x, 0.5) + F.alpha_dropout(x, 0.2, True),
    "native dropout": lambda x: torch.native_dropout(x, 0.3, True)[0],
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, dropout_p=0.3),
    "drop path": lambda x: x * x.new_empty(len(x), 1).bernoulli_(0.7),
    "factories": lambda x: x * torch.randn(20) + torch.rand_like(x) + torch.randint(5, (20,)) + torch.randperm(20),
    "fills": lambda x: x + torch.empty(6, 40)[:, ::2].normal_(1, 2) + torch.empty(20).exponential_().uniform_(-1, 1),
    "bernoulli": lambda x: (
        x * torch.bernoulli(x.sigmoid()) + torch.empty(6, 20).bernoulli_(x[0].detach().double().sigmoid())
    ),
    "normal": lambda x: x + torch.normal(x, x.exp()) + torch.normal(x, 2.0) + torch.normal(1.0, x.exp()),
    "rsample": lambda x: torch.distributions.Normal(x, x.exp()).rsample(),
    "categorical": lambda x: x.sum(1) * torch.distributions.Categorical(logits=x).sample(),
    "multinomial": lambda x: x.gather(1, torch.multinomial(x.softmax(1), 3)),
    "gumbel": lambda x: F.gumbel_softmax(x, hard=True),
    "reseeded": reseeded,
    "checkpoint": lambda x: checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=False) + torch.rand(20),
    "reentrant checkpoint": lambda x: checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=True) + torch.rand(20),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("is_pure", [True, False])
def test_draws(name, is_pure):
    def scenario(jit):
        weight = torch.randn(20, requires_grad=True)

        def step(x):
            weight.grad = None
            result = DRAWS[name](x * weight) if is_pure or random.random() < 1 else None
            result.square().sum().backward()
            return result.detach()

        step = jit(step, strict=True)
        for _ in range(5):
            yield step(torch.randn(6, 20)), weight.grad, torch.get_rng_state()

    compare(scenario)


def test_masks_are_drawn_by_the_extension(monkeypatch):
    sizes, draw = [], stepjit._native.draw_mask
    monkeypatch.setattr(
        stepjit._native, "draw_mask", lambda state, mask, p: sizes.append(len(mask)) or draw(state, mask, p)
    )
    stepjit.jit(F.dropout)(torch.ones(123))
    assert sizes[-1] == 123
