"""The predicted efficiency of whole steps on many cores, and the prediction for 2 cores beside a measurement.

usage: python cores.py STEPJIT [NAME ...]
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import models
import stepjit
import torch
import workloads

CORES = (2, 16, 64)
STEPS = workloads.WORKLOADS | models.WORKLOADS


def measured_efficiency(name: str) -> float:
    work = STEPS[name]()
    step = stepjit.jit(work.step, work.model, work.optimizer)
    best = {1: float("inf"), 2: float("inf")}
    for threads in (2, 2, 2, 1, 2, 1, 2, 1):
        torch.set_num_threads(threads)
        start = time.perf_counter()
        step(*work.batch)
        best[threads] = min(best[threads], time.perf_counter() - start)
    return best[1] / (2 * best[2])


def row(program: str, name: str) -> str:
    environment = os.environ | {"STEPJIT_LOG": "graph"}
    command = [sys.executable, "-B", __file__, "--only", name]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    cells = [f"`{name}`", run.stdout.strip()]
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "step.fx")
        graph.write_text(max(run.stderr.split("stepjit [graph]"), key=len))
        for cores in CORES:
            command = [program, "show", str(graph), "--stage", "plan", "--cores", str(cores)]
            plan = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            cells += re.findall(r"predicted efficiency on \d+ cores: (\d+%)", plan)
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    if sys.argv[1] == "--only":
        print(f"{measured_efficiency(sys.argv[2]):.0%}")
    else:
        print(f"| Step | Measured on 2 cores | {' | '.join(f'Predicted on {cores}' for cores in CORES)} |")
        for name in sys.argv[2:] or ("gpt", "resnet", "distilbert"):
            print(row(sys.argv[1], name), flush=True)
