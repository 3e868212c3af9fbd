"""stepjit compiles a whole PyTorch training step into CPU machine code.

    step = stepjit.jit(train_step, model, optimizer)

The names in `__all__` are the public API. Every module of the package is private.
"""

import torch as _torch  # noqa: F401  # first, so that the extension shares its OpenMP runtime

from ._export.dimensions import Dim
from ._fx import compile_fx
from ._native import DataError, Error, UnsupportedError, __version__
from ._stats import FallbackWarning, Stats, stats
from ._step import Step, jit
from ._stress.report import StressReport

__all__ = [
    "DataError",
    "Dim",
    "Error",
    "FallbackWarning",
    "Stats",
    "Step",
    "StressReport",
    "UnsupportedError",
    "__version__",
    "compile_fx",
    "jit",
    "stats",
]

# Pickles and messages then name these by their public paths.
for _public in (Dim, FallbackWarning, Stats, Step, StressReport, compile_fx, jit, stats):
    _public.__module__ = __name__
