"""The public names for a PyTorch that stepjit does not work with. Programs run, and nothing is compiled."""

import functools
import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ._export.dimensions import Dim as Dim
from ._native import DataError as DataError
from ._native import Error as Error
from ._native import UnsupportedError as UnsupportedError
from ._native import __version__ as __version__
from ._stats import FallbackWarning as FallbackWarning
from ._stats import Stats as Stats
from ._stats import count_fallback
from ._stats import stats as stats
from ._stress.report import StressReport as StressReport

_REASON = f"stepjit does not work with PyTorch {torch.__version__}"


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise UnsupportedError(f"{_REASON}; install a newer stepjit or an older PyTorch")


def _do_nothing(*args: object, **kwargs: object) -> None: ...


class Step:
    export = save_graph = stress = _refuse

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        count_fallback("the whole step")
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def explain(self, **options: object) -> str:
        return _REASON


def jit(function: Any = None, /, *state: object, strict: bool = False, rewrites: Any = ()) -> Any:
    if strict or rewrites:
        _refuse()
    return Step if function is None else Step(function)


def compile_fx(graph_module: Any, example_inputs: object, *, strict: bool = False) -> Any:
    return jit(graph_module, strict=strict)


def backend(graph_module: Any, example_inputs: object, options: dict[str, Any] | None = None) -> Any:
    return compile_fx(graph_module, example_inputs, **(options or {}))


install = uninstall = load_ipython_extension = unload_ipython_extension = _do_nothing
