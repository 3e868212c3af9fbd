"""Keeps Ctrl-C from landing in the middle of the package's own bookkeeping.

There it is put off until the step's next call into torch, or its end. Anywhere else it is raised at once, and the
call's end then runs what waits. Either way the state is one that eager mode passes through.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps these in conversions that cost more than a small step
import sys
import threading
from types import FrameType
from typing import Any

from torch.overrides import handle_torch_function

from .._sites import is_library_file, is_own_file


def _is_on_our_behalf(frame: FrameType | None) -> bool:
    """PyTorch's way into a mode counts too, since it has the mode off the stack for a moment."""
    while frame and is_library_file(frame.f_code.co_filename):
        if is_own_file(frame.f_code.co_filename) or frame.f_code is handle_torch_function.__code__:
            return True
        frame = frame.f_back
    return False


class Interrupts:
    _handler: Any = None
    _is_postponed = False

    def __init__(self, lock: Any, thread: int) -> None:
        self._lock, self._is_main = lock, thread == threading.main_thread().ident

    def start(self) -> None:
        if self._is_main and callable(handler := _signal.getsignal(_signal.SIGINT)):
            self._handler = handler
            _signal.signal(_signal.SIGINT, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._lock._is_owned() or _is_on_our_behalf(frame):
            self._is_postponed = True
        else:
            self._handler(number, frame)

    def deliver(self) -> None:
        if self._is_postponed:
            self._is_postponed = False
            self._handler(_signal.SIGINT, sys._getframe(1))

    def stop(self) -> None:
        if self._handler and _signal.getsignal(_signal.SIGINT) == self._on_signal:
            _signal.signal(_signal.SIGINT, self._handler)
        self.deliver()
