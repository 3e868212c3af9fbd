"""The workspace and time of small exported steps, against the most that eager mode's tensors take during one."""

import functools
import subprocess
import sys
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


def run(folder: str) -> tuple[float, float]:
    """The workspace's bytes and a step's seconds, on one thread."""
    source = Path(__file__).resolve().parents[1] / "exported/workspace.c"
    subprocess.run(["cc", "-O2", "-I.", source, "step.o"], cwd=folder, check=True)
    size, seconds = subprocess.run(["./a.out"], cwd=folder, check=True, stdout=subprocess.PIPE).stdout.split()
    return float(size), float(seconds)


def measure(name: str, is_dynamic: bool) -> str:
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
        export = functools.partial(
            stepjit.jit(step, model, optimizer).export,
            Path(folder, "step.o"),
            x,
            y,
            dynamic={"x": batch, "y": batch} if is_dynamic else None,
            embed_state=True,
        )
        export(max_workspace=2**40)
        quickest = run(folder)
        export()
        usual = run(folder)
        try:
            export(max_workspace=1)
        except stepjit.Error as refusal:
            export(max_workspace=int(str(refusal).split()[-1]))
        least = run(folder)
    cells = [f"{size / 1e3:.0f} KB, {seconds * 1e3:.2f} ms" for size, seconds in (quickest, usual, least)]
    parameters, kind = sum(it.numel() for it in model.parameters()), "up to 16" if is_dynamic else "16"
    return f"| `{name}` | {parameters} | {kind} | {peak / 1e3:.0f} KB | {usual[0] / peak:.2f} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Network | Parameters | Batch | Eager's peak | Ratio | The JIT's plan | By default | The least |")
    for each in sys.argv[1:] or NETWORKS:
        for dynamic in (False,) if each == "gru" else (False, True):  # PyTorch's GRU fixes the batch
            print(measure(each, dynamic), flush=True)
