"""Tells a listener of each frame that one thread enters and leaves, and of each instruction in those that it picks.

The package's own frames may be left out. This is all that knows how a version of Python reports such things.
"""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Protocol

from .. import _native
from .._sites import is_own_file


class Listener(Protocol):
    def enter(self, frame: FrameType) -> bool:
        """Says whether it wants this frame's instructions. A generator is entered each time that it resumes."""

    def execute(self, frame: FrameType, offset: int) -> None:
        """Comes before the instruction. It may also come for frames that did not ask."""

    def throw(self, frame: FrameType) -> None: ...
    def leave(self, frame: FrameType, value: object) -> None: ...


if sys.version_info >= (3, 12):
    _monitoring, _events = sys.monitoring, sys.monitoring.events
    _SPARE_TOOLS = (4, 3)  # those that Python has not set aside for a purpose

    # Each gives None unless some tool expects to see the step's Python run.
    OTHER_TRACERS: list[tuple[Any, ...]] = [
        (_monitoring.get_tool, _monitoring.DEBUGGER_ID),
        (_monitoring.get_tool, _monitoring.COVERAGE_ID),
    ]

    def _claim(tool: int) -> bool:
        try:
            _monitoring.use_tool_id(tool, "stepjit")
        except ValueError:
            return False
        return True

    class Tracing:
        def __init__(self, listener: Listener) -> None:
            self._listener = listener
            self._thread = threading.get_ident()
            self._tool: int | None = None
            self._codes: dict[int, CodeType] = {}

        def start(self) -> bool:
            tool = self._tool = next(filter(_claim, _SPARE_TOOLS), None)
            if tool is None:
                return False
            callbacks = self._callbacks()
            for event, callback in callbacks.items():
                _monitoring.register_callback(tool, event, callback)
            _monitoring.set_events(tool, sum(callbacks) - _events.INSTRUCTION)
            return True

        def stop(self) -> None:
            tool, self._tool = self._tool, None
            if tool is None:
                return
            _monitoring.set_events(tool, 0)
            for code in self._codes.values():
                _monitoring.set_local_events(tool, code, 0)
            for event in self._callbacks():
                _monitoring.register_callback(tool, event, None)
            _monitoring.free_tool_id(tool)

        def _callbacks(self) -> dict[int, Callable[..., object]]:
            return {
                **dict.fromkeys((_events.PY_START, _events.PY_RESUME), self._on_start),
                _events.PY_THROW: self._on_throw,
                **dict.fromkeys((_events.PY_RETURN, _events.PY_YIELD), self._on_exit),
                _events.PY_UNWIND: self._on_unwind,
                _events.RAISE: self._on_raise,
                _events.INSTRUCTION: self._on_instruction,
            }

        def _on_start(self, code: CodeType, offset: int) -> object:
            if is_own_file(code.co_filename):
                return _monitoring.DISABLE
            self._enter(code, sys._getframe(1))
            return None

        def _on_throw(self, code: CodeType, offset: int, error: BaseException) -> None:
            self._enter(code, sys._getframe(1))

        def _enter(self, code: CodeType, frame: FrameType) -> None:
            is_wanted = threading.get_ident() == self._thread and self._listener.enter(frame)
            if is_wanted and id(code) not in self._codes and self._tool is not None:
                self._codes[id(code)] = code
                _monitoring.set_local_events(self._tool, code, _events.INSTRUCTION)

        def _on_instruction(self, code: CodeType, offset: int) -> None:
            if threading.get_ident() == self._thread:
                self._listener.execute(sys._getframe(1), offset)

        def _on_raise(self, code: CodeType, offset: int, error: BaseException) -> None:
            if threading.get_ident() == self._thread:
                self._listener.throw(sys._getframe(1))

        def _on_exit(self, code: CodeType, offset: int, value: object) -> object:
            if is_own_file(code.co_filename):
                return _monitoring.DISABLE
            if threading.get_ident() == self._thread:
                self._listener.leave(sys._getframe(1), value)
            return None

        def _on_unwind(self, code: CodeType, offset: int, error: BaseException) -> None:
            if threading.get_ident() == self._thread:
                self._listener.leave(sys._getframe(1), None)

else:
    OTHER_TRACERS: list[tuple[Any, ...]] = []

    class Tracing:
        def __init__(self, listener: Listener) -> None:
            self._listener = listener

        def start(self) -> bool:
            sys.settrace(self._on_entry)
            return True

        def stop(self) -> None:
            if sys.gettrace() == self._on_entry:
                sys.settrace(None)

        def _on_entry(self, frame: FrameType, event: str, value: object) -> Any:
            if not self._listener.enter(frame):
                return None
            frame.f_trace_lines, frame.f_trace_opcodes = False, True
            return self._on_event

        def _on_event(self, frame: FrameType, event: str, value: object) -> None:
            if event == "opcode":
                self._listener.execute(frame, frame.f_lasti)
            elif event == "exception":
                self._listener.throw(frame)
            elif event == "return":
                self._listener.leave(frame, value)


def iterates_unseen(code: CodeType) -> bool:
    """Whether a call of it takes an iterator from its argument, with instructions that no tracer hears of."""
    return sys.version_info >= (3, 15) and code.co_name == "<genexpr>"


def is_traced() -> bool:
    """Whether a debugger or the like is at work in this thread."""
    return bool(sys.gettrace() or sys.getprofile() or any(ask(tool) for ask, tool in OTHER_TRACERS))


def can_trace() -> bool:
    return _native.KNOWS_FRAMES and not is_traced()
