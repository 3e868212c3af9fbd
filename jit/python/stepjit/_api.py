"""Gathers the public names."""

import torch  # noqa: F401  # first, so that the extension shares its OpenMP runtime

from . import __all__ as _names
from ._automatic.installing import install as install
from ._automatic.installing import load_ipython_extension as load_ipython_extension
from ._automatic.installing import uninstall as uninstall
from ._automatic.installing import unload_ipython_extension as unload_ipython_extension
from ._export.dimensions import Dim as Dim
from ._fx import backend as backend
from ._fx import compile_fx as compile_fx
from ._native import DataError as DataError
from ._native import Error as Error
from ._native import UnsupportedError as UnsupportedError
from ._native import __version__ as __version__
from ._stats import FallbackWarning as FallbackWarning
from ._stats import Stats as Stats
from ._stats import stats as stats
from ._step import Step as Step
from ._step import jit as jit
from ._stress.report import StressReport as StressReport

# Pickles and messages then name these by their public paths.
for _name in _names:
    if callable(_public := globals()[_name]):
        _public.__module__ = __package__
