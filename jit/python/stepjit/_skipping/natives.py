"""The lists of functions written in C that a proof can account for. Any other is an obstacle.

A function stands for itself here, and a method is its class and its name.
"""

import builtins
import collections
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from .._torch import C as _C

Native = Any


def methods(kinds: type | tuple[type, ...], names: str) -> set[Native]:
    return {(kind, name) for kind in (kinds if isinstance(kinds, tuple) else (kinds,)) for name in names.split()}


def _functions(module: object, names: str) -> set[Native]:
    """A function that this version lacks cannot be called either."""
    return {getattr(module, name) for name in names.split() if hasattr(module, name)}


DICTS = (dict, collections.OrderedDict)

# Of numbers, these give a number or a truth, which a later call can compute again.
ARITHMETIC = (
    _functions(builtins, "abs bool float int max min pow round")
    | _functions(operator, "add sub mul truediv floordiv mod pow neg lt le eq ne ge gt")
    | {function for function in vars(math).values() if type(function) is types.BuiltinFunctionType}
) - {math.frexp, math.modf}

# These have no effect, and may look at anything in their arguments.
PURE = (
    ARITHMETIC
    | _functions(
        builtins, "all any bin chr complex divmod format frozenset hex ord range repr set slice sorted str sum"
    )
    | _functions(torch, "Size device finfo iinfo")
    | _functions(_C, "_log_api_usage_once _infer_size")
    | {math.frexp, math.modf, operator.index, types.GenericAlias}
    | methods((list, tuple), "__contains__ count index")
    | methods((set, frozenset), "copy difference intersection isdisjoint issubset issuperset union")
    | methods(object, "__eq__ __ne__ __repr__ __str__")
    | methods(dict, "fromkeys")
    | methods(types.GenericAlias, "__new__")
)
CLASSES_OF_PURE_METHODS = (int, float, complex, str, bytes, range, slice, torch.Size, torch.dtype)
IMPURE_METHODS = methods(str, "format_map")

# These look at nothing but the classes of their arguments, or belong to objects that are always fresh.
INERT = (
    {callable, object, super, types.MethodType, types.SimpleNamespace}
    | {_C._InferenceMode.__enter__.__func__, _C._InferenceMode.__exit__.__func__}  # modes are compared at the end
    | methods(object, "__new__ __init__")
    | methods((dict, list, set, property, BaseException), "__new__")
    | methods(types.FunctionType, "__get__")
    | methods(types.GeneratorType, "__iter__ __next__ close send throw")
)

# These hand on the items of their arguments.
ITERATING = (
    {list, tuple, zip, reversed, next, itertools.chain, itertools.product}
    | methods((list, tuple, set, frozenset, *DICTS), "__iter__ __reversed__")
    | methods(DICTS, "copy items keys values")
    | methods(list, "copy")
)

# These read, or change, the place in their object that their next argument names.
LOADING = (
    methods((dict, list, tuple), "__getitem__") | methods(dict, "get") | methods((dict, set, frozenset), "__contains__")
)
STORING = methods((list, *DICTS), "__setitem__")

# These change their object, which must be fresh. The first only move their arguments, and the others look into them.
MOVING = methods(list, "append clear reverse") | methods((set, *DICTS), "clear popitem") | methods(property, "__init__")
CHANGING = (
    methods(list, "__delitem__ insert pop remove sort")
    | methods(set, "__init__ difference_update intersection_update remove update")
    | methods(collections.OrderedDict, "move_to_end")
    | methods(BaseException, "__init__")
)

# Settings of the process or the thread, which a guard can ask for again.
QUERIES = {sys.getrecursionlimit} | _functions(
    _C,
    """is_grad_enabled is_inference_mode_enabled is_anomaly_enabled is_anomaly_check_nan_enabled get_default_dtype
    is_autocast_enabled get_autocast_dtype is_autocast_cache_enabled _is_autocast_available _get_tracing_state
    _is_tracing _are_functorch_transforms_active _accelerator_getAccelerator _get_privateuse1_backend_name
    _get_deterministic_algorithms _get_cudnn_enabled _get_mkldnn_enabled get_num_threads""",
)

# Each changes what a query gives. The query takes all its arguments but the last.
SETTERS: dict[Native, Callable[..., object]] = {
    _C._set_grad_enabled: _C.is_grad_enabled,
    _C.set_autocast_enabled: _C.is_autocast_enabled,
    _C.set_autocast_dtype: _C.get_autocast_dtype,
    _C.set_autocast_cache_enabled: _C.is_autocast_cache_enabled,
}

# What these give depends only on the modes, which are guarded, and on the classes and layouts of tensors.
OF_MODES = _functions(
    _C,
    """_has_torch_function _has_torch_function_unary _has_torch_function_variadic _is_any_autocast_enabled
    _is_torch_function_mode_enabled _len_torch_function_stack _get_function_stack_at
    autocast_increment_nesting autocast_decrement_nesting clear_autocast_cache _group_tensors_by_device_and_dtype""",
) | _functions(_C._functorch, "unwrap_if_dead")

_OPERATOR_MODULES = (_C._VariableFunctions, _C._nn, _C._linalg, _C._fft, _C._special)


def is_torch_operator(native: Native) -> bool:
    if type(native) is tuple:
        return native[0] is _C.TensorBase
    name = getattr(native, "__name__", "")
    return any(getattr(module, name, None) is native for module in _OPERATOR_MODULES)


def identify(function: Any) -> tuple[Native, tuple[Any, ...]]:
    """What stands for a function in these lists, and the object that it is bound to, if any."""
    if type(function) in (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType):
        return (function.__objclass__, function.__name__), ()
    owner, name = function.__self__, function.__name__
    if type(function) is types.MethodWrapperType:
        return (function.__objclass__, name), (owner,)
    if owner is None or type(owner) is types.ModuleType or type(owner).__module__ == "pybind11_builtins":
        return function, ()
    if name == "__new__":
        return (owner, name), ()
    for kind in (*(owner.__mro__ if issubclass(type(owner), type) else ()), *type(owner).__mro__):
        method = vars(kind).get(name)
        if type(method) is types.MethodDescriptorType and method.__get__(owner) == function:
            return (method.__objclass__, name), (owner,)
        if type(method) is types.ClassMethodDescriptorType and method.__get__(None, owner) == function:
            return (method.__objclass__, name), (owner,)
    return function, ()


def name_of(native: Native) -> str:
    return f"{native[0].__name__}.{native[1]}" if type(native) is tuple else str(native.__name__)
