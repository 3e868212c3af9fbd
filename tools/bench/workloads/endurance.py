"""The resident memory of a program under `stepjit.install()`, over 100,000 steps and then over 1,000 sizes."""

import random
import resource
from collections.abc import Sequence
from pathlib import Path

import stepjit
import torch
import torch.nn.functional as F

READINGS = 5


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def train(what: str, batch_sizes: Sequence[int]) -> None:
    layers = [torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Dropout(0.1), torch.nn.Linear(64, 4)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters())
    readings, compiles = [], stepjit.stats().compiles
    for step, size in enumerate(batch_sizes, 1):
        optimizer.zero_grad()
        x = torch.randn(size, 32)
        (F.cross_entropy(model(x), torch.randint(4, (size,)), reduction="sum") / len(x)).backward()
        optimizer.step()
        if step % (len(batch_sizes) // READINGS) == 0:
            readings.append(f"{resident_mib():.0f}")
    print(f"{what}: {', '.join(readings)} MiB after each fifth; compiles {stepjit.stats().compiles - compiles}")


if __name__ == "__main__":
    stepjit.install()
    train("100,000 steps", [16] * 100_000)
    train("1,000 sizes", random.Random(0).sample(range(2, 1002), 1000))
