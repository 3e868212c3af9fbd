"""Keeps Ctrl-C, and any other signal that a program handles, from landing in the package's own bookkeeping.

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

# Those with which users and schedulers ask a program to stop or to save.
_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM, _signal.SIGHUP)


def _is_on_our_behalf(frame: FrameType | None) -> bool:
    """PyTorch's way into a mode counts too, since it has the mode off the stack for a moment."""
    while frame and is_library_file(frame.f_code.co_filename):
        if is_own_file(frame.f_code.co_filename) or frame.f_code is handle_torch_function.__code__:
            return True
        frame = frame.f_back
    return False


class Interrupts:
    def __init__(self, lock: Any, thread: int) -> None:
        self._lock, self._is_main = lock, thread == threading.main_thread().ident
        self._handlers: dict[int, Any] = {}
        self._postponed: list[int] = []

    def start(self) -> None:
        for number in _SIGNALS if self._is_main else ():
            if callable(handler := _signal.getsignal(number)) and handler != self._on_signal:
                self._handlers[number] = handler
                _signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._lock._is_owned() or _is_on_our_behalf(frame):
            self._postponed.append(number)
        else:
            self._handlers[number](number, frame)

    def deliver(self) -> None:
        while self._postponed:
            number = self._postponed.pop(0)
            self._handlers[number](number, sys._getframe(1))

    def stop(self) -> None:
        for number, handler in self._handlers.items():
            if _signal.getsignal(number) == self._on_signal:
                _signal.signal(number, handler)
        self.deliver()
