"""Exports workloads, and compares the time of each object's step with the JIT's.

usage: python exported.py [NAME ...]    (workloads with two inputs; by default mlp and gpt)
"""

import ctypes
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import stepjit
from workloads import WORKLOADS

SHIM = Path(__file__).parent.parent / "exported" / "shim.c"
TRIALS = 15


def fastest(subjects: list[Callable[[], object]]) -> list[float]:
    """Times them in alternation. Gives for each the mean of its fastest trial."""

    def trial(subject: Callable[[], object], rounds: int) -> float:
        start = time.perf_counter()
        for _ in range(rounds):
            subject()
        return (time.perf_counter() - start) / rounds

    rounds = max(1, int(0.05 / min(trial(subject, 1) for subject in subjects * 2)))
    trials = [[trial(subject, rounds) for subject in subjects] for _ in range(TRIALS)]
    return [min(times) for times in zip(*trials, strict=True)]


def compare(name: str, folder: Path) -> None:
    work = WORKLOADS[name]()
    step = stepjit.jit(work.step, work.model, work.optimizer)
    step.export(folder / "step.o", *work.batch)
    options = ["-O2", "-fopenmp", "-fPIC", "-shared", "-I.", f'-DSTATE="{folder}/step.safetensors"']
    subprocess.run(["cc", *options, SHIM, "step.o", "-o", "shim.so"], cwd=folder, check=True)
    shim = ctypes.CDLL(folder / "shim.so")
    shim.start(*(ctypes.c_void_p(tensor.data_ptr()) for tensor in work.batch))
    jit, exported = fastest([lambda: step(*work.batch), lambda: shim.run(None)])
    print(
        f"{name}: object {(folder / 'step.o').stat().st_size / 1e3:.1f} KB, "
        f"step {1e3 * exported:.2f} ms, {exported / jit:.3f} times the JIT's {1e3 * jit:.2f}"
    )


def main() -> None:
    for name in sys.argv[1:] or ("mlp", "gpt"):
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder))


if __name__ == "__main__":
    main()
