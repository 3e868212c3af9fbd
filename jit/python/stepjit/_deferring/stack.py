"""Puts a run on the thread's stack of torch function modes, and takes it off again."""

import contextlib
from collections.abc import Iterator

from .. import _torch


def push_lowest(mode: object) -> None:
    """The user's modes must see each call first, and only a default device has to stay at the very bottom."""
    others = []
    while (count := _torch.len_torch_function_stack()) and not isinstance(
        _torch.get_function_stack_at(count - 1), _torch.DeviceContext
    ):
        others.append(_torch.pop_torch_function_stack())
    _torch.push_on_torch_function_stack(mode)
    while others:
        _torch.push_on_torch_function_stack(others.pop())


def holds(mode: object) -> bool:
    return any(_torch.get_function_stack_at(at) is mode for at in range(_torch.len_torch_function_stack()))


def remove(mode: object) -> bool:
    """Gives False if it was not there."""
    others, top = [], None
    while _torch.len_torch_function_stack() and (top := _torch.pop_torch_function_stack()) is not mode:
        others.append(top)
    while others:
        _torch.push_on_torch_function_stack(others.pop())
    return top is mode


class without:
    """As while the mode is handling a call, if it is on top."""

    def __init__(self, mode: object) -> None:
        self._mode = mode

    def __enter__(self) -> None:
        count = _torch.len_torch_function_stack()
        self._was_on_top = count > 0 and _torch.get_function_stack_at(count - 1) is self._mode
        if self._was_on_top:
            _torch.pop_torch_function_stack()

    def __exit__(self, *exception: object) -> None:
        if self._was_on_top:
            _torch.push_on_torch_function_stack(self._mode)


@contextlib.contextmanager
def pushed(mode: object) -> Iterator[None]:
    _torch.push_on_torch_function_stack(mode)
    try:
        yield
    finally:
        _torch.pop_torch_function_stack()
