"""PyTorch's private names stand in one module, and a PyTorch that has changed them leaves programs in eager mode."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import stepjit

PROGRAM = """
import stepjit, torch
stepjit.install()
step = stepjit.jit(lambda x: (2 * x).sum())
print([step(torch.ones(3)).item() for _ in range(3)], stepjit.stats().compiles > 0)
"""
# An untested version, as every process that starts here will find it.
SITE = """
import torch
torch.__version__ = "99.0.0"
"""


def test_no_other_module_names_a_private_part_of_pytorch():
    private = re.compile(r"""(?<![\w"])torch(\.(?!ops\b)\w+)*\._[a-zA-Z]|from torch[\w.]* import (.*\W)?_[a-zA-Z]""")
    sources = [path for path in Path(stepjit.__file__).parent.rglob("*.py") if path.name != "_torch.py"]
    assert len(sources) > 50 and private.search("torch._C._x") and private.search("from torch.utils import _pytree")
    assert not [f"{path}: {line}" for path in sources for line in path.read_text().splitlines() if private.search(line)]


@pytest.mark.parametrize(("change", "works"), [("", True), ("del torch._C._swap_tensor_impl", False)])
def test_an_untested_pytorch_is_checked(tmp_path, change, works):
    (tmp_path / "sitecustomize.py").write_text(SITE + change)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    run = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=True)
    assert run.stdout == f"[6.0, 6.0, 6.0] {works}\n"
    assert run.stderr.count("does not work with PyTorch 99.0.0") == (not works)
    assert works or "_swap_tensor_impl" in run.stderr
