"""A slice of `tools/dev fuzz --torch`."""

import os
import re
import subprocess
import sys
from pathlib import Path

DEV = Path(__file__).parents[3] / "tools" / "dev"
GRAPHS = 108


def test_random_graphs_equal_eager(tmp_path):
    environment = {**os.environ, "STEPJIT_PYTHON": sys.executable}
    command = [DEV, "fuzz", "--torch", str(GRAPHS), "1000"]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    refused = re.search(r"0 failed, and PyTorch refused (\d+)", run.stdout)
    assert refused and int(refused[1]) < GRAPHS / 10, run.stderr
