"""The training steps that speed is judged on, in plain PyTorch.

`WORKLOADS[name]()` builds a fresh, seeded `Workload`. One step is
`workload.step(*workload.batch)`: zero the gradients, forward, backward, update.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Workload:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    loss: Callable[..., Tensor]
    batch: tuple[Tensor, ...]
    clip: float | None = None

    def update(self) -> None:
        if self.clip is not None:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.clip)
        self.optimizer.step()

    def step(self, *batch: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(*batch)
        loss.backward()
        self.update()
        return loss.detach()


WORKLOADS: dict[str, Callable[[], Workload]] = {}


def seeded(build: Callable[[], Workload]) -> Callable[[], Workload]:
    def build_alike() -> Workload:
        torch.manual_seed(0)
        return build()

    return build_alike


def workload(build: Callable[[], Workload]) -> Callable[[], Workload]:
    WORKLOADS[build.__name__] = seeded(build)
    return WORKLOADS[build.__name__]


def stack(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), activation()]
    return nn.Sequential(*layers[:-1])


@workload
def tiny() -> Workload:
    """One 5x5 layer: nothing but the cost of a call."""
    model = nn.Sequential(nn.Linear(5, 5), nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    return Workload(model, optimizer, lambda x: model(x).sum(), (torch.randn(3, 5),))


@workload
def ppo() -> Workload:
    """A policy-gradient minibatch update: many small operators."""
    model = nn.ModuleDict(
        {"actor": stack(17, 64, 64, 6, activation=nn.Tanh), "critic": stack(17, 64, 64, 1, activation=nn.Tanh)}
    )

    def loss(state: Tensor, action: Tensor, old_logp: Tensor, advantage: Tensor, target: Tensor) -> Tensor:
        logp = F.log_softmax(model["actor"](state), -1)
        ratio = (logp.gather(1, action[:, None])[:, 0] - old_logp).exp()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        policy = torch.max(-advantage * ratio, -advantage * ratio.clamp(0.8, 1.2)).mean()
        entropy = -(logp.exp() * logp).sum(-1).mean()
        return policy - 0.01 * entropy + 0.5 * F.mse_loss(model["critic"](state)[:, 0], target)

    n = 64
    batch = (torch.randn(n, 17), torch.randint(6, (n,)), torch.full((n,), -1.8), torch.randn(n), torch.randn(n))
    return Workload(model, torch.optim.Adam(model.parameters(), lr=3e-4, eps=1e-5), loss, batch, clip=0.5)


@workload
def pinn() -> Workload:
    """A physics-informed network on Burgers' equation: second derivatives inside the loss."""
    model = stack(2, 64, 64, 64, 1, activation=nn.Tanh)

    def loss(points: Tensor) -> Tensor:
        points = points.detach().requires_grad_()
        u = model(points)[:, 0]
        (du,) = torch.autograd.grad(u.sum(), points, create_graph=True)
        (ddu,) = torch.autograd.grad(du[:, 0].sum(), points, create_graph=True)
        residual = du[:, 1] + u * du[:, 0] - 0.01 * ddu[:, 0]
        return residual.square().mean() + (u + torch.sin(torch.pi * points[:, 0])).square().mean()

    return Workload(model, torch.optim.Adam(model.parameters(), lr=1e-3), loss, (torch.rand(1024, 2) * 2 - 1,))


@workload
def mlp() -> Workload:
    """A digit-sized classifier: matrix products and the optimizer's memory traffic."""
    model = stack(784, 512, 256, 10)
    batch = (torch.randn(128, 784), torch.randint(10, (128,)))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    return Workload(model, optimizer, lambda x, y: F.cross_entropy(model(x), y), batch)


@workload
def lstm() -> Workload:
    """A recurrent cell unrolled 32 times: a long graph made of a few distinct kernels."""
    model = nn.ModuleDict({"cell": nn.LSTMCell(64, 128), "head": nn.Linear(128, 10)})

    def loss(x: Tensor, y: Tensor) -> Tensor:
        h = c = x.new_zeros(x.shape[1], 128)
        for frame in x.unbind(0):
            h, c = model["cell"](frame, (h, c))
        return F.cross_entropy(model["head"](h), y)

    batch = (torch.randn(32, 32, 64), torch.randint(10, (32,)))
    return Workload(model, torch.optim.RMSprop(model.parameters(), lr=1e-3), loss, batch)


@workload
def recsys() -> Workload:
    """Eight embedding tables under a small network: gathers and scattered adds."""
    tables = nn.ModuleList(nn.Embedding(10_000, 32) for _ in range(8))
    model = nn.ModuleDict({"tables": tables, "bottom": stack(13, 64, 32), "top": stack(113, 256, 64, 1)})

    def loss(dense: Tensor, ids: Tensor, clicked: Tensor) -> Tensor:
        base = model["bottom"](dense)
        vectors = torch.stack([base] + [table(ids[:, i]) for i, table in enumerate(tables)], 1)
        pairs = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1)
        return F.binary_cross_entropy_with_logits(model["top"](torch.cat([base, pairs], 1))[:, 0], clicked)

    batch = (torch.randn(512, 13), torch.randint(10_000, (512, 8)), torch.randint(2, (512,)).float())
    return Workload(model, torch.optim.Adagrad(model.parameters(), lr=1e-2, initial_accumulator_value=0.1), loss, batch)


class Residual(nn.Module):
    def __init__(self, fan_in: int, fan_out: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(fan_in, fan_out, 3, stride, 1, bias=False),
            nn.BatchNorm2d(fan_out),
            nn.ReLU(inplace=True),
            nn.Conv2d(fan_out, fan_out, 3, 1, 1, bias=False),
            nn.BatchNorm2d(fan_out),
        )
        self.skip = nn.Identity() if stride == 1 else nn.Conv2d(fan_in, fan_out, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x))


@workload
def resnet() -> Workload:
    """A small residual network on 32x32 images: convolutions and batch statistics."""
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, 1, 1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        Residual(32, 32, 1),
        Residual(32, 64, 2),
        Residual(64, 128, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )
    batch = (torch.randn(32, 3, 32, 32), torch.randint(10, (32,)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    return Workload(model, optimizer, lambda x, y: F.cross_entropy(model(x), y), batch)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = stack(width, 4 * width, width, activation=nn.GELU)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


@workload
def gpt() -> Workload:
    """A four-layer decoder: large matrix products, attention and a wide softmax."""
    width, vocabulary, length = 256, 4096, 128
    model = nn.ModuleDict(
        {
            "tokens": nn.Embedding(vocabulary, width),
            "positions": nn.Embedding(length, width),
            "blocks": nn.Sequential(*(Block(width, 4) for _ in range(4)), nn.LayerNorm(width)),
            "head": nn.Linear(width, vocabulary, bias=False),
        }
    )

    def loss(ids: Tensor, targets: Tensor) -> Tensor:
        x = model["tokens"](ids) + model["positions"](torch.arange(ids.shape[1]))
        return F.cross_entropy(model["head"](model["blocks"](x)).flatten(0, 1), targets.flatten())

    batch = (torch.randint(vocabulary, (8, length)), torch.randint(vocabulary, (8, length)))
    return Workload(model, torch.optim.AdamW(model.parameters(), lr=3e-4), loss, batch, clip=1.0)


# For each input, the dimension that holds the batch.
BATCH_DIMS = {"mlp": (0, 0), "lstm": (1, 0), "recsys": (0, 0, 0), "resnet": (0, 0), "gpt": (0, 0)}


def repeated(name: str, batch: tuple[Tensor, ...], times: int) -> tuple[Tensor, ...]:
    if times == 1:
        return batch
    return tuple(torch.cat([x] * times, dim) for x, dim in zip(batch, BATCH_DIMS[name], strict=True))
