"""stepjit compiles PyTorch's training steps into CPU machine code.

    python -m stepjit train.py
    step = stepjit.jit(train_step, model, optimizer)

The names in `__all__` are the public API. Every module of the package is private.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from ._api import *  # noqa: F403

__all__ = [  # noqa: F405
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
    "install",
    "jit",
    "load_ipython_extension",
    "stats",
    "uninstall",
    "unload_ipython_extension",
]


# PyTorch is imported when a name is first used, since a program under `python -m stepjit` may have variables to set.
def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    api = _importlib.import_module("._versions", __name__).api()
    globals().update({public: getattr(api, public) for public in __all__})
    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
