"""Chooses between stepjit and eager mode, by whether it works with this PyTorch.

The package rests on private names (_torch.py). With a PyTorch that it has not been tested with, it first trains a
small model in a process of its own, since a wrong guess about those might crash.
"""

import functools
import importlib
import os
import subprocess
import sys
import warnings
from typing import Any

import torch  # before the extension, so that the two share an OpenMP runtime

from ._stats import FallbackWarning

OLDEST, NEWEST = (2, 10), (2, 16)
_SECONDS = 120


def _failure_of_check() -> str | None:
    command = [sys.executable, "-W", "ignore", "-m", f"{__package__}._self_check"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        run = subprocess.run(command, env=environment, input="", capture_output=True, text=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (run.stderr.splitlines() or [f"its check ended with {run.returncode}"])[-1] if run.returncode else None


@functools.cache
def api() -> Any:
    """The module that has the public names."""
    failure = None if OLDEST <= tuple(map(int, torch.__version__.split(".")[:2])) <= NEWEST else _failure_of_check()
    if failure:
        message = f"stepjit does not work with PyTorch {torch.__version__}, so all runs in eager mode: {failure}"
        warnings.warn(message, FallbackWarning, stacklevel=3)
    return importlib.import_module("._eager" if failure else "._api", __package__)


def backend(graph_module: torch.fx.GraphModule, example_inputs: list[Any], **settings: Any) -> Any:
    """What `torch.compile(backend="stepjit")` finds."""
    return api().backend(graph_module, example_inputs, **settings)
