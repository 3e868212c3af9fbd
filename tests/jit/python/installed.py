"""Checks an installed stepjit from outside the checkout: `python -I installed.py [--bundled]`.

It trains the benchmark's mlp beside eager mode, and launches a program. A wheel must also bring its own libraries,
and keep them apart from the system's LLVM, which is therefore loaded first and made visible to all.
"""

import ctypes
import ctypes.util
import re
import runpy
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]
STEPS = 5


def loaded(pattern):
    """The shared libraries of this process that have such a name."""
    return set(re.findall(rf"/\S*/lib(?:{pattern})[^/\s]*$", Path("/proc/self/maps").read_text(), re.MULTILINE))


def train():
    import stepjit
    import torch

    assert Path(stepjit.__file__).is_relative_to(sys.prefix), stepjit.__file__
    torch.set_num_threads(2)
    mlp = runpy.run_path(str(CHECKOUT / "tools/bench/workloads/workloads.py"))["WORKLOADS"]["mlp"]
    ours, eager = mlp(), mlp()
    step = stepjit.jit(ours.step, ours.model, ours.optimizer, strict=True)
    losses = torch.stack([step(*ours.batch) for _ in range(STEPS)])
    torch.testing.assert_close(losses, torch.stack([eager.step(*eager.batch) for _ in range(STEPS)]), rtol=1e-4, atol=0)
    assert stepjit.stats().compiles == 1
    runtimes = loaded("gomp|omp|iomp5")
    assert len(runtimes) == 1, runtimes
    print(f"stepjit {stepjit.__version__} on Python {sys.version.split()[0]} and PyTorch {torch.__version__}:")
    print(f"mlp's loss goes from {losses[0]:.3f} to {losses[-1]:.3f} as in eager mode, on {runtimes.pop()}")
    return Path(stepjit._native.__file__)


def launch():
    program = CHECKOUT / "tools/bench/programs/snn_surrogate.py"
    run = subprocess.run([sys.executable, "-I", "-m", "stepjit", "--report", program], capture_output=True, text=True)
    assert run.returncode == 0 and "\nCompiled:" in run.stderr, run.stderr
    print(run.stderr)


def load_another_llvm():
    import torch._dynamo  # noqa: F401  # it may import Triton, whose own LLVM would not survive what follows

    name = next(filter(None, (ctypes.util.find_library(f"LLVM-{major}") for major in range(14, 30))))
    ctypes.CDLL(name, ctypes.RTLD_GLOBAL).LLVMInitializeX86TargetInfo()
    print(f"{name} is loaded")


def check_bundled(extension):
    dynamic = subprocess.check_output(["readelf", "--dynamic", extension], text=True)
    brought = {path.name for path in extension.parent.with_name("stepjit.libs").iterdir()}
    needed = {name.partition(".")[0] for name in set(re.findall(r"NEEDED.*\[(.+)\]", dynamic)) - brought}
    assert needed <= {"ld-linux-x86-64", "libc", "libm", "libz", "libgcc_s", "libstdc++", "libgomp"}, needed
    assert not any("LLVM" in name or "omp" in name for name in brought), brought
    exported = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--format=just-symbols", extension])
    assert exported.split() == [b"PyInit__native"], exported
    print(f"The extension has {extension.stat().st_size / 1e6:.0f} MB, and needs {', '.join(sorted(needed))}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--bundled"]:
        load_another_llvm()
        check_bundled(train())
    else:
        train()
    launch()
