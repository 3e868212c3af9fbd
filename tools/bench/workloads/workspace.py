"""The workspace of small exported steps, against the most that eager mode's tensors take during one."""

import argparse
import re
import tempfile
from pathlib import Path

import stepjit
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

BATCH, CLASSES = 16, 4


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.cell, self.out = kind(6, 32, batch_first=True), nn.Linear(32, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.cell(x)[0][:, -1])


def head(channels: int) -> list[nn.Module]:
    return [nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(channels, CLASSES)]


# Each network, and the sizes of a sample.
NETWORKS = {
    "pooled": lambda: (
        nn.Sequential(nn.Conv1d(6, 16, 5), nn.ReLU(), nn.MaxPool1d(2), nn.Conv1d(16, 16, 3), *head(16)),
        (6, 128),
    ),
    "normalised": lambda: (
        nn.Sequential(
            nn.Conv1d(6, 16, 5, padding=2), nn.BatchNorm1d(16), nn.ReLU(), nn.Conv1d(16, 16, 3, padding=1), *head(16)
        ),
        (6, 64),
    ),
    "strided": lambda: (
        nn.Sequential(nn.Conv1d(3, 12, 7, 2, 3), nn.ReLU(), nn.Conv1d(12, 18, 5, 2, 2), *head(18)),
        (3, 128),
    ),
    "gru": lambda: (Recurrent(nn.GRU), (50, 6)),
}


def measure(name: str, is_dynamic: bool, options: argparse.Namespace) -> str:
    model, sizes = NETWORKS[name]()
    optimizer = torch.optim.Adam(model.parameters())
    x, y = torch.randn(BATCH, *sizes), torch.randint(CLASSES, [BATCH])

    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    step(x, y)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as eager:
        step(x, y)
    changes = [it for it in eager.profiler.kineto_results.events() if it.name() == "[memory]"]
    peak = int(torch.tensor([it.nbytes() for it in sorted(changes, key=lambda it: it.start_ns())]).cumsum(0).max())
    batch = {0: stepjit.Dim("batch", min=2, max=BATCH)}
    with tempfile.TemporaryDirectory() as folder:
        stepjit.jit(step, model, optimizer).export(
            Path(folder, "step.ll"), x, y, dynamic={"x": batch, "y": batch} if is_dynamic else None, cpu=options.cpu
        )
        bound = re.search(r"_FOR\(threads\) \((\d+) \+ (\d+)", Path(folder, "step.h").read_text())
    shared, own = map(int, bound.groups()) if bound else (0, 0)
    parameters = sum(it.numel() for it in model.parameters())
    kind = "up to 16" if is_dynamic else "16"
    return f"| {name} | {parameters} | {kind} | {peak} | {shared + own} | {own} | {(shared + own) / peak:.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(NETWORKS))
    parser.add_argument("--cpu")
    arguments = parser.parse_args()
    print("| Network | Parameters | Batch | Eager's peak | Workspace | Of it, for each thread | Ratio |")
    for each in arguments.names:
        for dynamic in (False, True):
            print(measure(each, dynamic, arguments), flush=True)
