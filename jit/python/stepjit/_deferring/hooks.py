"""Lets a run see what no torch function mode does. Outside a run, each of these changes nothing.

They are installed for good on the first call of any step, since other code may keep what it finds here.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import handle_torch_function

from .. import _native
from .._dispatcher import TRAP, install_trap, past_trap
from .._following import modes
from .._recording.operators import aten, operator_of
from .._sites import current_site
from .._tensors import storage_of, tensors_in
from . import calls, threads
from .run import Run, updates
from .updates import RULES, Update, is_stock, start_momentum

_optimizers = sys.modules[Optimizer.__module__]


def _active_run() -> Run | None:
    if torch.compiler.is_compiling() or not threads.runs:
        return None
    run = threads.current_run()
    return run if run and torch._C._is_torch_function_mode_enabled() else None


def _on_trap(overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An operator has met a tensor with pending work, and no call into torch of this thread's run stands behind it."""
    with past_trap(), torch._C.DisableTorchFunction():
        operator, run = operator_of(overload), threads.current_run()
        trapped = [tensor for tensor in tensors_in((args, kwargs)) if _native.is_trapped(tensor)]
        if run and run.branches is None and overload in (aten.view_as.default, aten.view.default):
            return run.call(overload, args, kwargs)  # autograd.Function returns an argument
        threads.make_way(trapped, writes=bool(operator.written) or not operator.is_aten)
        if run and run.involves({storage_of(tensor) for tensor in trapped if _native.is_plain(tensor)}):
            run.settle(f"{operator.name} comes from outside Python")
            if not operator.is_view:
                run.memory.report.note(operator.name, current_site(), "TorchScript or native code calls it")
        if len(threads.runs) <= bool(run):
            for tensor in trapped:
                _native.set_trap(tensor, False)
        return overload(*args, **kwargs)


def _before_native_autograd(_: object) -> None:
    """These link their arguments into a graph before any mode sees a call."""
    if threads.runs and (run := threads.current_run()):
        with torch._C.DisableTorchFunction():
            run.leave_path("autograd.Function and tensor subclasses need real graphs")


def _before_step(optimizer: Optimizer, *call: object) -> None:
    if run := _active_run():
        run.state_sizes[optimizer] = len(optimizer.state)


def _after_step(optimizer: Optimizer, *call: object) -> None:
    if run := _active_run():
        known = run.state_sizes.pop(optimizer, len(optimizer.state))
        try:
            with torch._C.DisableTorchFunction():
                run.end_path()
        except _native.DataError:  # eager mode would not have come to make this state
            for parameter in list(optimizer.state)[known:]:
                del optimizer.state[parameter]
            raise


def _replace_update(update: Update) -> None:
    stock, is_sgd = update.stock, update.rule.name == "sgd"

    @functools.wraps(stock)
    def replacement(*lists: Any, **settings: Any) -> Any:
        if _active_run() and update.is_stock() and (not is_sgd or start_momentum(lists, settings)):
            return handle_torch_function(replacement, (), *lists, **settings)
        return stock(*lists, **settings)

    updates[replacement] = update
    setattr(update.rule.module, update.rule.name, replacement)


def _hide(kind: type, name: str, only_inspects: Callable[..., bool]) -> None:
    """For a stock method that asks each parameter a few questions and at most makes zeros. A mode would slow it."""
    stock = vars(kind)[name]

    @functools.wraps(stock)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        run = _active_run()
        if not run or run.is_whole or run.depth or not only_inspects(*args, **kwargs):
            return stock(*args, **kwargs)
        with torch._C.DisableTorchFunction(), past_trap():
            return stock(*args, **kwargs)

    if is_stock(stock, sys.modules[kind.__module__]):
        setattr(kind, name, replacement)


@functools.cache
def install() -> None:
    handlers: dict[Any, Any] = dict.fromkeys(calls.INERT)
    handlers |= dict.fromkeys(calls.BACKWARD, Run.differentiate) | dict.fromkeys(calls.CONSTRUCTORS, Run.construct)
    atoms = (str, torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Generator, types.FunctionType)
    _native.configure_following(
        handlers,
        modes.GETTERS,
        modes.AUTOCAST_DTYPE,
        atoms,
        (Tensor, torch.nn.Parameter),
        torch.empty_strided,
        functools.partial(torch._C._dispatch_tls_set_dispatch_key_excluded, TRAP),
    )
    install_trap(_on_trap)
    _native.observe_method(vars(torch._C._FunctionBase)["apply"], _before_native_autograd)
    _native.observe_method(vars(torch._C.TensorBase)["as_subclass"], _before_native_autograd)
    _optimizers.register_optimizer_step_pre_hook(_before_step)
    _optimizers.register_optimizer_step_post_hook(_after_step)
    _hide(Optimizer, "zero_grad", lambda optimizer, set_to_none=True: set_to_none)
    for rule in RULES:
        _replace_update(Update(rule))
        for kind in vars(rule.module).values():
            if isinstance(kind, type) and kind.__module__ == rule.module.__name__ and "_init_group" in vars(kind):
                _hide(kind, "_init_group", lambda *args, **kwargs: True)
