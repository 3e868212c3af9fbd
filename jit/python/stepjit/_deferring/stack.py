"""Puts a run on the thread's stack of torch function modes, and takes it off again."""

import contextlib
from collections.abc import Iterator

from torch._C import (
    _get_function_stack_at,
    _len_torch_function_stack,
    _pop_torch_function_stack,
    _push_on_torch_function_stack,
)
from torch.utils._device import DeviceContext


def push_lowest(mode: object) -> None:
    """The user's modes must see each call first, and only a default device has to stay at the very bottom."""
    others = []
    while (count := _len_torch_function_stack()) and not isinstance(_get_function_stack_at(count - 1), DeviceContext):
        others.append(_pop_torch_function_stack())
    _push_on_torch_function_stack(mode)
    while others:
        _push_on_torch_function_stack(others.pop())


def remove(mode: object) -> bool:
    """Gives False if it was not there."""
    others, top = [], None
    while _len_torch_function_stack() and (top := _pop_torch_function_stack()) is not mode:
        others.append(top)
    while others:
        _push_on_torch_function_stack(others.pop())
    return top is mode


@contextlib.contextmanager
def without(mode: object) -> Iterator[None]:
    """As while the mode is handling a call, if it is on top."""
    count = _len_torch_function_stack()
    is_on_top = count > 0 and _get_function_stack_at(count - 1) is mode
    if is_on_top:
        _pop_torch_function_stack()
    try:
        yield
    finally:
        if is_on_top:
            _push_on_torch_function_stack(mode)


@contextlib.contextmanager
def pushed(mode: object) -> Iterator[None]:
    _push_on_torch_function_stack(mode)
    try:
        yield
    finally:
        _pop_torch_function_stack()
