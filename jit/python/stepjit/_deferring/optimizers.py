"""Lets a run see the optimizers' steps, and makes one call each of `zero_grad`, clipping and a stock `step`.

PyTorch's own functions ask each parameter a few questions, and every one would pass through the run. The replacements
hide the run from those, and only where the function and all that it calls are PyTorch's own. Outside a run they add
nothing.
"""

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import handle_torch_function

from .. import _torch
from .._dispatcher import past_trap
from .._following.paths import should_end
from .._native import DataError
from . import functions, stack, threads
from .run import Run
from .updates import RULES, Update, is_stock, start_momentum, unwrapped, updates

if TYPE_CHECKING:
    from .._automatic.watcher import Watcher

_base = sys.modules[Optimizer.__module__]
_clipping = sys.modules["torch.nn.utils.clip_grad"]
_stock_steps: set[object] = set()


def _active_run() -> Run | None:
    if torch.compiler.is_compiling():
        return None
    run = threads.current_run()
    has_other_mode = run and not run.depth and _torch.len_torch_dispatch_stack()
    return run if run and not run.aside and not has_other_mode else None


def _idle_watcher() -> "Watcher | None":
    if not threads.watchers or torch.compiler.is_compiling() or threads.current_run():
        return None
    return threads.current_watcher()


def _run_on_top() -> Run | None:
    """The thread's run, if no other mode or observer would miss the calls that are hidden from it."""
    run = _active_run()
    if not run or run.is_whole or run.depth or _torch.profiler_enabled():
        return None
    return run if _torch.len_torch_function_stack() == 1 and _torch.is_torch_function_mode_enabled() else None


def _alone(watcher: "Watcher | None") -> Run | None:
    """An idle watcher, on the same terms."""
    if not watcher or _torch.profiler_enabled() or _torch.len_torch_dispatch_stack():
        return None
    modes = _torch.len_torch_function_stack()
    return watcher if modes == 0 or (modes == 1 and _torch.get_function_stack_at(0) is watcher) else None


def _before_step(optimizer: Optimizer, *call: Any) -> None:
    """Any Python but a stock step's may change the optimizer's state, which a bad label must leave as it is."""
    if run := _active_run():
        run.state_sizes[optimizer] = len(optimizer.state)
        if type(optimizer).step not in _stock_steps and not run.depth:
            functions.announce(run, functions.check_data)
    elif watcher := _idle_watcher():
        watcher.is_alert = type(optimizer).step not in _stock_steps or _has_closure(*call)


def _has_closure(args: Any, kwargs: Any) -> bool:
    return len(args) > 1 or bool(kwargs)


def _after_step(optimizer: Optimizer, *call: object) -> None:
    if run := _active_run():
        with _torch.DisableTorchFunction():
            _end_path(run, optimizer, run.state_sizes.pop(optimizer, len(optimizer.state)))
    if watcher := _idle_watcher():
        watcher.after_step()


def _end_path(run: Run, optimizer: Optimizer, state_size: int) -> None:
    try:
        run.end_path(should_end)
    except DataError:  # eager mode would not have come to make new state
        for parameter in list(optimizer.state)[state_size:]:
            del optimizer.state[parameter]
        raise


def _replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    setattr(owner, name, functools.wraps(vars(owner)[name])(replacement))


def _replace_update(update: Update) -> None:
    stock, is_sgd = update.stock, update.rule.name == "sgd"

    def is_node(lists: Any, settings: dict[str, Any]) -> bool:
        return update.is_stock() and (not is_sgd or start_momentum(lists, settings))

    def replacement(*lists: Any, **settings: Any) -> Any:
        run = _active_run()
        if not run and (watcher := _idle_watcher()) and lists and lists[0] and is_node(lists, settings):
            return watcher.update(replacement, stock, lists, settings)
        if not run or run.depth or _torch.is_torch_function_all_disabled():
            return stock(*lists, **settings)
        is_hidden = not _torch.len_torch_function_stack()  # by the step
        if not is_node(lists, settings):
            with stack.pushed(run) if is_hidden else contextlib.nullcontext():
                return stock(*lists, **settings)
        return (
            run.call(replacement, lists, settings)
            if is_hidden
            else handle_torch_function(replacement, (), *lists, **settings)
        )

    updates[replacement] = update
    _replace(update.rule.module, update.rule.name, replacement)


def _replace_init_group(kind: type) -> None:
    """It also makes the state. That must not wait, or a first step would differ from all others."""
    stock = vars(kind)[_torch.INIT_GROUP]

    def replacement(*args: Any, **kwargs: Any) -> Any:
        run = _active_run()
        if not run or run.depth or (run.is_whole and args[0].state):
            return stock(*args, **kwargs)
        with _torch.DisableTorchFunction(), past_trap():
            return stock(*args, **kwargs)

    _replace(kind, _torch.INIT_GROUP, replacement)


def _replace_step(kind: Any, update: Update) -> None:
    if not getattr(kind.step, "hooked", False):
        kind.step = Optimizer.profile_hook_step(kind.step)
        kind.step.hooked = True
    stock, body = kind.step, inspect.unwrap(kind.step)
    parts = getattr(kind, _torch.INIT_GROUP), getattr(update.rule.module, update.rule.name)

    def is_plain(optimizer: Any) -> bool:
        if _torch.count_step_hooks(optimizer) > 2:  # the two of this module
            return False
        now = (
            unwrapped(getattr(getattr(optimizer, _torch.INIT_GROUP), "__func__", None)),
            getattr(update.rule.module, update.rule.name),
        )
        return now == parts and update.is_stock() and not optimizer.defaults.get("differentiable")

    def replacement(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        run = None if args or kwargs else _run_on_top() or _alone(_idle_watcher())
        if not run or not is_plain(optimizer):
            return stock(optimizer, *args, **kwargs)
        had_grad, state_size = torch.is_grad_enabled(), len(optimizer.state)
        is_on_stack, is_alone = _torch.len_torch_function_stack(), run.is_idle
        if is_on_stack:
            _torch.pop_torch_function_stack()
        try:
            _torch.set_grad_enabled(False)
            body(optimizer)
            _end_path(run, optimizer, state_size)
        finally:
            _torch.set_grad_enabled(had_grad)
            if is_on_stack:
                _torch.push_on_torch_function_stack(run)
        if watcher := _idle_watcher():
            watcher.after_step()
            if is_alone:
                watcher.note_lone_step(replacement)
        return None

    _replace(kind, "step", replacement)
    _stock_steps.add(replacement)


def _replace_zero_grad() -> None:
    stock = Optimizer.zero_grad

    def replacement(optimizer: Optimizer, set_to_none: bool = True) -> None:
        if not set_to_none or not (_run_on_top() or _alone(_idle_watcher())):
            return stock(optimizer, set_to_none)
        with _torch.DisableTorchFunction():
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    parameter.grad = None
        return None

    _replace(Optimizer, "zero_grad", replacement)


def _replace_clipping() -> None:
    stock = _clipping.clip_grad_norm_
    parts = _torch.parts_of_clipping()

    def clip(gradients: list[Tensor], args: Any, kwargs: Any) -> Any:
        return stock([types.SimpleNamespace(grad=gradient) for gradient in gradients], *args, **kwargs)

    def replacement(parameters: Tensor | Iterable[Tensor], *args: Any, **kwargs: Any) -> Any:
        run = _run_on_top()
        if not run or isinstance(parameters, Tensor) or parts != _torch.parts_of_clipping():
            return stock(parameters, *args, **kwargs)
        listed = list(parameters)
        if not listed:
            return stock(parameters, *args, **kwargs)
        _torch.pop_torch_function_stack()
        try:
            gradients = [gradient for parameter in listed if (gradient := parameter.grad) is not None]
            return run.call(clip, (gradients, args, kwargs), None)
        finally:
            _torch.push_on_torch_function_stack(run)

    if torch.nn.utils.clip_grad_norm_ is stock and all(is_stock(part, _clipping) for part in (stock, *parts)):
        _replace(torch.nn.utils, "clip_grad_norm_", replacement)
        replacement.__module__ = torch.nn.utils.__name__  # where pickle will find it


def install() -> None:
    _base.register_optimizer_step_pre_hook(_before_step)
    _base.register_optimizer_step_post_hook(_after_step)
    _replace_clipping()
    if is_stock(Optimizer.zero_grad, _base):
        _replace_zero_grad()
    for rule in RULES:
        update, module = Update(rule), rule.module
        _replace_update(update)
        base: Any = next(
            it for it in vars(module).values() if isinstance(it, type) and it.__module__ == module.__name__
        )
        if is_stock(getattr(base, _torch.INIT_GROUP), module):
            _replace_init_group(base)
            # PyTorch gives a class a `step` of its own when it makes the first instance, as with AdamW.
            for kind in (base, *(it for it in base.__subclasses__() if it.__module__.startswith("torch.optim."))):
                if "_init_group" in vars(kind) and is_stock(kind._init_group, module):  # as TorchDynamo leaves it
                    _replace_init_group(kind)
                if "step" in vars(kind) and is_stock(kind.step, module):
                    _replace_step(kind, update)
