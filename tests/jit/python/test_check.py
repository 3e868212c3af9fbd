"""`--check` passes a sound program without changing its results, and finds planted faults."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import stepjit
import torch
from stepjit._compiling.programs import Programs
from stepjit._stress.sampling import Sampler
from support import frozen, training
from test_stress import keep_stale_hyperparameters, lose_second_moments, normed_net, spoil_the_tail


@pytest.fixture
def sampler(monkeypatch):
    monkeypatch.setattr(Programs, "wrap", None)
    return Sampler()


def train():
    """Batches are slices of one tensor and vary in size, and the learning rate changes."""
    torch.manual_seed(0)
    model, optimizer = normed_net(lr=0.01)
    function, x, y = training(model, optimizer), torch.randn(99, 6), torch.arange(99) % 3
    step = stepjit.jit(lambda *batch: (function(*batch), print(end="")))  # so that it is followed, checked or not
    for call in range(20):
        optimizer.param_groups[0]["lr"] *= 0.9
        rows = slice(call, call + 6 + call // 5)
        step(x[rows], y[rows])
    assert step._memory.followed_calls
    return frozen([list(model.parameters()), optimizer.state_dict()["state"]])


def test_a_sound_program_passes_and_is_not_disturbed(sampler, capsys):
    unchecked = train()
    sampler.start()
    torch.testing.assert_close(train(), unchecked, rtol=0, atol=0)
    assert (sampler.runs, sampler.mismatches, capsys.readouterr().err) == (20, 0, "")
    assert 5 <= sampler.checked < 20 and sampler.ill_conditioned


@pytest.mark.parametrize(
    ("plant", "ending"),
    [
        (spoil_the_tail, r"\):\n    t\d+ = torch.ops.aten.relu.default\(t\d+\)  # .*\n(.*copy_.*\n)+    return \(\)\n"),
        (
            lose_second_moments,
            r"\):\n(.*(\.t\.|view|detach|scalar).*\n)*    torch.ops.stepjit.adam_\(.*\n    return \(\)\n",
        ),
        (keep_stale_hyperparameters, r"what stepjit.adam_ writes .*\nCompiled anew .* it agrees"),
    ],
)
def test_a_planted_fault_is_found_and_shrunk(plant, ending, sampler, monkeypatch, capsys):
    plant(monkeypatch)
    sampler.start()
    train()
    errors = capsys.readouterr().err
    assert sampler.mismatches and re.search(ending, errors), errors


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("spoil_the_tail(pytest.MonkeyPatch())", 1)])
def test_the_launcher_counts_and_sets_the_exit_status(fault, status, tmp_path):
    (tmp_path / "train.py").write_text(
        f"import sys\nsys.path.append({str(Path(__file__).parent)!r})\nfrom test_stress import *\n{fault}\n"
        "step = training(*normed_net())\nfor _ in range(12):\n    step(*examples())\nsys.exit()\n"
    )
    command = [sys.executable, "-m", "stepjit", "--check", "train.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    counts = re.search(r"held [1-9]\d* of \d+ runs .*: (\d+) mismatches", run.stderr)
    assert counts and run.returncode == status == bool(int(counts[1])), run.stderr
