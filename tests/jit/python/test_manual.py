"""Runs the Python of README.md and the guides, and their commands that launch it."""

import operator
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import stepjit
import torch
from support import classifier

ROOT = Path(__file__).parents[3]
PROGRAMS = ("pytorch.md", "distributed.md")  # whose first examples stand alone


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def fragments(page):
    return blocks(page, "python")[page.name in PROGRAMS :]


def setting():
    """The names and files that fragments take for granted."""
    net, images, labels, offset = classifier(torch.optim.Adam), torch.randn(6, 4), torch.arange(6) % 3, torch.ones(4)
    net.step(images, labels)
    safetensors.torch.save_model(net.model, "weights.safetensors")
    safetensors.torch.save_file(net.model.state_dict() | {"optimizer/step": torch.ones(())}, "checkpoint.safetensors")
    return {
        **{module.__name__: module for module in (operator, safetensors, stepjit, torch)},
        "model": net.model,
        "optimizer": net.optimizer,
        "train_step": lambda images, labels: net.step(images, labels),
        "images": images,
        "labels": labels,
        "step": lambda x: x + torch.tensor(offset.tolist()),
        "example_inputs": (images,),
    }


@pytest.mark.parametrize(
    "page",
    [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if fragments(page)],
    ids=os.path.basename,
)
def test_fragments(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = setting()
    for fragment in fragments(page):
        exec(compile(fragment, f"<{page.name}>", "exec"), variables)


def test_the_first_example():
    program = blocks(ROOT / "docs/pytorch.md", "python")[0]
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], check=True)


# torchrun listens on every interface, so it gets a network of its own, which has nothing but loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
SET_UP = f"""
    set -e
    ip link set lo up
    hostname localhost
    torchrun() {{ '{sys.executable}' -m torch.distributed.run "$@"; }}
    export GLOO_SOCKET_IFNAME=lo FIRST_HOST=localhost
"""


@pytest.mark.parametrize("machines", [1, 2])
def test_the_launch_commands(machines, tmp_path):
    if subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("this system allows no network namespace")
    page = ROOT / "docs/distributed.md"
    (tmp_path / "train.py").write_text(blocks(page, "python")[0])
    command = blocks(page, "sh")[0].splitlines()[machines - 1]
    script = "".join(f"(RANK={rank}; {command}\n) & jobs{rank}=$!\n" for rank in range(machines))
    script += "".join(f"wait $jobs{rank}\n" for rank in range(machines))
    run = subprocess.run(
        [*ISOLATED, "bash", "-c", SET_UP + script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr
    losses = dict(re.findall(r"rank (\d): loss (\d\.\d+)", run.stdout))
    assert losses["0"] == losses["1"] and float(losses["0"]) < 0.3, run.stdout
