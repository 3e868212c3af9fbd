"""`python -m stepjit` beside `python`."""

import re
import signal
import subprocess
import sys
import textwrap

import pytest

TRAINING = """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
data = torch.utils.data.TensorDataset(torch.randn(120, 4), torch.randint(3, (120,)))

def train(model=model, **options):
    for x, y in torch.utils.data.DataLoader(data, 6, **options):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    return f"{loss.item():.3f}"
"""


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=300)


def outcome(run):
    return run.returncode, run.stdout, run.stderr


@pytest.mark.parametrize("command", [["tools/show.py"], ["-m", "tools.show"], ["tools"], ["-m", "tools"]], ids=" ".join)
def test_the_program_sees_what_it_does_under_python(tmp_path, command):
    source = """
        import atexit, pickle, sys
        class Point: pass
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Point()))), "torch" in sys.modules))
        print(__name__, __file__, __package__, __spec__ and __spec__.name, sys.argv, sys.path[0], sorted(globals()))
        sys.exit(3)
    """
    (tmp_path / "tools").mkdir()
    for name in ("show", "__main__"):
        (tmp_path / f"tools/{name}.py").write_text(textwrap.dedent(source))
    arguments = [*command, "--report", "-m", "two words"]
    expected = python(tmp_path, *arguments)
    assert expected.returncode == 3
    assert outcome(python(tmp_path, "-m", "stepjit", *arguments)) == outcome(expected)


@pytest.mark.parametrize(
    "source",
    [
        b"def f():\n    1 / 0\ntry:\n    f()\nfinally:\n    [][0]\n",
        b"x = (\n",
        b"raise KeyboardInterrupt\n",
        b"import os, signal\nos.kill(os.getpid(), signal.SIGTERM)\n",
        b"\xef\xbb\xbfprint(ascii('\xc3\xa9'))\r\n",
        b"# coding: latin-1\nprint(ascii('\xe9'))",
    ],
)
def test_failures_and_encodings(tmp_path, source):
    (tmp_path / "program.py").write_bytes(source)
    assert outcome(python(tmp_path, "-m", "stepjit", "program.py")) == outcome(python(tmp_path, "program.py"))


def test_bad_commands(tmp_path):
    for arguments, message in [([], "name a program"), (["none.py"], "can't open file"), (["--fast"], "--fast")]:
        run = python(tmp_path, "-m", "stepjit", *arguments)
        assert run.returncode == 2 and message in run.stderr


def test_training_with_workers_is_silent_and_ends_as_under_python(tmp_path):
    ending = """
        import os, sys
        print(torch.get_num_threads(), train(num_workers=1, multiprocessing_context="fork"))
        print("stepjit" in sys.modules and sys.modules["stepjit"].stats().compiles > 0)
        torch.nn.functional.relu(torch.ones(2) * 1j)
    """
    (tmp_path / "train.py").write_text(
        "import os\nos.environ['OMP_NUM_THREADS'] = '1'" + TRAINING + textwrap.dedent(ending)
    )
    expected, run = python(tmp_path, "train.py"), python(tmp_path, "-m", "stepjit", "train.py")
    assert "Traceback" in expected.stderr and expected.stdout.startswith("1 ")
    assert outcome(run) == (1, expected.stdout.replace("False", "True"), expected.stderr)


def test_ctrl_c_and_the_report(tmp_path):
    ending = """
        class Step(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x.tanh())
            backward = staticmethod(lambda context, gradient: gradient)
        wide = torch.nn.Linear(4, 4)
        train()
        for _ in range(30):
            train(lambda x: model(Step.apply(wide(x))))
        print("trained", flush=True)
        while True:
            train()
    """
    (tmp_path / "train.py").write_text(TRAINING + textwrap.dedent(ending))
    with subprocess.Popen(
        [sys.executable, "-m", "stepjit", "--report", "train.py"],
        cwd=tmp_path,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "trained\n"
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert process.returncode and errors.endswith("KeyboardInterrupt\n")
    report = errors.partition("Traceback")[0]
    assert len(report.splitlines()) < 30
    assert all(f"%  {name}" in report for name in ("compiled code", "compiling", "operators left", "Python"))
    assert re.search(r"train\.py:\d+: \d+ of \d+ times", report)
    assert re.search(r"train\.py:\d+\n +autograd\.Function", report)


def test_ipython(tmp_path):
    (tmp_path / "cells.ipy").write_text(
        f"%load_ext stepjit\n{TRAINING}\ntrain()\nimport stepjit\nprint(stepjit.stats().compiles > 0)\n"
        "%unload_ext stepjit\nprint(torch._C._len_torch_function_stack())\n"
    )
    run = python(tmp_path, "-m", "IPython", "--no-banner", f"--ipython-dir={tmp_path}", "cells.ipy")
    assert run.stdout.split() == ["True", "0"], run.stderr
