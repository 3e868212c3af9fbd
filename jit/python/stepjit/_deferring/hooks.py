"""Lets a run see what no torch function mode does. Outside a run, each of these changes nothing.

They are installed for good when the first step is made, since other code may keep what it finds here.
"""

import functools
import os
import threading
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from .. import _native, _torch
from .._dispatcher import TRAP, install_trap, past_trap
from .._following import modes
from .._following.terms import RealTerm, Term
from .._recording.operators import aten, operator_of
from .._recording.recurrence import Recurrence
from .._sites import current_site
from .._tensors import storage_of, tensors_in
from . import calls, control, entrances, functions, garbage, optimizers, sharing, stack, threads

_ON_THE_WAY_TO_NUMPY = aten.resolve_neg.default


def _on_trap(overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An operator has met a tensor with pending work, and no call into torch of this thread's run stands behind it."""
    with past_trap(), _torch.DisableTorchFunction():
        operator, run = operator_of(overload), threads.current_run()
        trapped = [tensor for tensor in tensors_in((args, kwargs)) if _native.is_trapped(tensor)]
        if run and run.paths is None and overload in (aten.view_as.default, aten.view.default):
            return run.call(overload, args, kwargs)  # autograd.Function returns an argument
        threads.make_way(
            trapped, writes=bool(operator.written) or not operator.is_aten or overload is _ON_THE_WAY_TO_NUMPY
        )
        if run and run.involves({storage_of(tensor) for tensor in trapped if _native.is_plain(tensor)}):
            run.settle(f"{operator.name} comes from outside Python")
            if not (operator.is_view or operator.reshapes_in_place):
                run.memory.report.note(operator.name, current_site(), "TorchScript or native code calls it")
        if len(threads.runs) <= bool(run):
            for tensor in trapped:
                _native.set_trap(tensor, False)
        return overload(*args, **kwargs)


def _before_native_autograd(*call: object) -> None:
    """These link their arguments into a graph before any mode sees a call. Our own is inside a call."""
    if threads.runs and not (call and call[0] is Recurrence) and (run := threads.current_run()):
        with _torch.DisableTorchFunction():
            run.leave_path("autograd.Function, TorchScript and tensor subclasses need real graphs")


def _before_dlpack(module: object, args: tuple[Any, ...]) -> None:
    if args and isinstance(tensor := args[0], Tensor) and _native.is_plain(tensor):
        with _torch.DisableTorchFunction():
            if run := threads.current_run():
                run.settle("DLPack gives access to a tensor's memory")
            threads.make_way([tensor], writes=True)
            sharing.lend(tensor)


def _settling(reason: str) -> Callable[[], None]:
    def settle() -> None:
        if run := threads.current_run():
            run.settle(reason)

    return settle


def _in_forked_child() -> None:
    """A data loader's worker never comes to the end of the step."""
    if run := threads.current_run():
        stack.remove(run)
    threads.runs.clear()
    garbage.reset()


def _before_hand_over() -> None:
    """The trap would miss a thread that pickles a tensor, or that goes through an older view."""
    if threads.runs and (run := threads.current_run()) and not run.aside and not run.lock._is_owned():
        functions.announce(run, functions.hand_over)


def _observe(kind: Any, name: str, observer: Callable[[], None]) -> None:
    stock = getattr(kind, name)

    @functools.wraps(stock)
    def observed(*args: Any, **kwargs: Any) -> Any:
        observer()
        return stock(*args, **kwargs)

    setattr(kind, name, observed)


@functools.cache
def install() -> None:
    handlers: dict[Any, Any] = dict.fromkeys(calls.INERT) | dict.fromkeys(calls.AFTERWARDS, True) | functions.EARLY
    atoms = (str, torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Generator, types.FunctionType)
    _native.configure_following(
        handlers,
        modes.GETTERS,
        atoms,
        (Tensor, torch.nn.Parameter),
        torch.empty_strided,
        functools.partial(_torch.dispatch_tls_set_dispatch_key_excluded, TRAP),
        (Term, RealTerm),
        calls.Traits(),
    )
    entrances.install()
    install_trap(_on_trap)
    setattr(torch.autograd, _torch.ENGINE_RUN_BACKWARD, functions.run_engine)
    _native.observe_method(vars(_torch.FunctionBase)["apply"], _before_native_autograd)
    _native.observe_method(vars(_torch.TensorBase)["as_subclass"], _before_native_autograd)
    for export in (_torch.to_dlpack, _torch.to_dlpack_versioned):
        _native.observe_method(export, _before_dlpack)
    os.register_at_fork(before=_settling("the step forks"), after_in_child=_in_forked_child)
    for scripted in (_torch.ScriptFunction, _torch.ScriptMethod):
        _observe(scripted, "__call__", _before_native_autograd)
    # Queues, events, semaphores and futures all notify a condition.
    for kind, name in ((threading.Thread, "start"), (threading.Condition, "notify"), (ThreadPoolExecutor, "submit")):
        _observe(kind, name, _before_hand_over)
    _observe(torch.utils, "swap_tensors", _settling("two tensors are swapped, which nothing else may refer to"))
    control.install()
    optimizers.install()
