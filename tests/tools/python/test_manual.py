import re
import subprocess
import sys
from pathlib import Path

import stepjit

MANUAL = Path(__file__).parents[3] / "docs" / "pytorch.md"


def test_the_example_runs():
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", example], check=True)


def test_a_plain_function_needs_nothing_heavy():
    program = (
        "import sys, torch, stepjit; stepjit.jit(torch.relu)(torch.ones(2));"
        "print(stepjit.stats().compiles, {'torch._dynamo', 'sympy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 set()\n"


def test_the_extension_does_not_link_pytorch():
    needed = subprocess.check_output(["readelf", "--dynamic", stepjit._native.__file__], text=True)
    assert "LLVM" in needed
    assert not re.search(r"NEEDED.*(torch|c10)", needed)
