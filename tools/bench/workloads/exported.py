"""Exports workloads, and compares the time of each object's step with the JIT's.

usage: python exported.py [NAME ...]    (workloads with two inputs; by default mlp and gpt)
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import stepjit
from timing import fastest
from workloads import WORKLOADS

SHIM = Path(__file__).parent.parent / "exported" / "shim.c"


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
