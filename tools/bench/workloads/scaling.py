"""How the time from graph to machine code grows with a step's length and with its number of parameters."""

import os
from collections.abc import Callable

import stepjit
import torch
from torch import nn
from workloads import WORKLOADS, Block, Workload


def decoder(layers: int) -> Workload:
    model = nn.Sequential(*(Block(256, 4) for _ in range(layers)))
    optimizer = torch.optim.AdamW(model.parameters())
    return Workload(model, optimizer, lambda x: model(x).square().mean(), (torch.randn(2, 128, 256),), clip=1.0)


def adam_alone(count: int) -> tuple[Callable[[], object], torch.optim.Optimizer]:
    parameters = [nn.Parameter(torch.randn(17 + index)) for index in range(count)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    optimizer = torch.optim.Adam(parameters)
    return lambda: optimizer.step(), optimizer


def report(name: str, step: Callable[..., object], *batch: torch.Tensor) -> None:
    before = stepjit.stats().compile_seconds
    for _ in range(2):
        step(*batch)
    print(f"{name}: {1e3 * (stepjit.stats().compile_seconds - before):.0f} ms", flush=True)


def main() -> None:
    os.environ["STEPJIT_CACHE_DIR"] = ""
    for name, work in {"gpt": WORKLOADS["gpt"](), "4 layers": decoder(4), "48 layers": decoder(48)}.items():
        report(name, stepjit.jit(work.step, work.model, work.optimizer), *work.batch)
    report("Adam over 1,000 tensors", stepjit.jit(*adam_alone(1000)))


if __name__ == "__main__":
    main()
