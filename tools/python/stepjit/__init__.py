"""stepjit compiles a whole PyTorch training step into CPU machine code.

step = stepjit.jit(train_step, model, optimizer)
"""

import torch  # noqa: F401  # first, so that the extension shares its OpenMP runtime

from ._native import VERSION, DataError, Error, Unsupported
from .dimensions import Dim
from .fx import compile_fx
from .statistics import Stats, stats
from .step import FallbackWarning, Step, jit

__version__ = VERSION
__all__ = ["DataError", "Dim", "Error", "FallbackWarning", "Stats", "Step", "Unsupported", "compile_fx", "jit", "stats"]
