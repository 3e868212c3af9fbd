"""Starts training in PyTorch, lets a program of plain C go on from there, and loads the result back.

usage: python fashion.py [FOLDER]    (FOLDER holds the four gzipped idx files of Fashion-MNIST)
"""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import stepjit
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

BATCH = 128


def read_idx(path: Path, header: int) -> Tensor:
    return torch.frombuffer(bytearray(gzip.decompress(path.read_bytes())), dtype=torch.uint8, offset=header)


def read_set(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", 16).view(-1, 784)
    return images, read_idx(folder / f"{part}-labels-idx1-ubyte.gz", 8)


def main() -> None:
    data = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist")
    images, labels = read_set(data, "train")
    test_images, test_labels = read_set(data, "t10k")

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)

    def train_step(images: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images / 255), labels.long())
        loss.backward()
        optimizer.step()
        return loss.detach()

    def report(when: str) -> None:
        with torch.no_grad():
            right = model.eval()(test_images / 255).argmax(1) == test_labels
        model.train()
        print(f"{when}: test accuracy {100 * right.float().mean():.1f}%", flush=True)

    for first in range(0, 20 * BATCH, BATCH):
        train_step(images[first : first + BATCH], labels[first : first + BATCH])
    report("after 20 steps in PyTorch")

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        batch = stepjit.Dim("batch", min=2, max=BATCH)
        stepjit.jit(train_step, model, optimizer).export(
            folder / "fashion.o",
            images[:BATCH],
            labels[:BATCH],
            dynamic={"images": {0: batch}, "labels": {0: batch}},
            results=["loss"],
        )
        (folder / "examples").write_bytes(torch.cat([labels[:, None], images], 1).numpy().tobytes())
        source = Path(__file__).resolve().with_name("train.c")
        subprocess.run(
            ["cc", "-O2", "-fopenmp", "-I.", source, "fashion.o", "-lm", "-o", "train"], cwd=folder, check=True
        )
        subprocess.run(["./train", "examples", "fashion.safetensors"], cwd=folder, check=True)
        state = load_file(folder / "fashion.safetensors")

    model.load_state_dict({name: tensor for name, tensor in state.items() if "/" not in name})
    for name, parameter in model.named_parameters():
        for key, tensor in optimizer.state[parameter].items():
            tensor.copy_(state[f"optimizer/{name}/{key}"])
    report(f"back in PyTorch, after {optimizer.state[model[0].bias]['step']:.0f} steps")


if __name__ == "__main__":
    main()
