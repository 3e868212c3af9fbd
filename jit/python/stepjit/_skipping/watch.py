"""Watches one call of a step, and decides for each frame whether its instructions must be accounted for.

Two kinds of frame are trusted instead: stepjit's own, and PyTorch's within a call whose operators go on the tape.
Watching stops at the first obstacle. The call is an ordinary one, and goes on whatever happens here.
"""

import abc
import gc
import sys
import typing
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.profiler import record_function

from .. import _native, _torch
from .._sites import Site, current_site, is_library_file, is_library_module, is_own_file
from .bytecode import Instructions, decode
from .calls import Calls, is_transform
from .interpreter import Interpreter, is_inert
from .sources import Obstacle, Then, is_a
from .tensors import WITHOUT_DYNAMO
from .tracing import Tracing

_BACKWARD_METHODS = [name for name in ("apply", "apply_boxed") if hasattr(BackwardCFunction, name)]
# These only fill caches.
_SUBCLASS_CHECKS = {id(abc.ABCMeta.__instancecheck__.__code__), id(abc.ABCMeta.__subclasscheck__.__code__)}
_TRUSTED = _SUBCLASS_CHECKS | {
    id(code)
    for code in (
        torch.overrides.handle_torch_function.__code__,  # Calls has a model of it
        _torch.OpOverload.__call__.__code__,  # and of these three
        WITHOUT_DYNAMO,
        _torch.OpOverloadPacket.__call__.__code__,
        type(typing.Optional).__getitem__.__code__,  # it subscripts a type, through a cache
        record_function.__init__.__code__,  # they do nothing while no profiler runs, which is among the modes
        record_function.__enter__.__code__,
        record_function.__exit__.__code__,
        *_torch.TRUSTED,
    )
}


@dataclass(slots=True)
class _Activation:
    """A watched frame."""

    frame: FrameType
    instructions: Instructions
    is_callback: bool = False  # whether trusted code has called it
    then: Then = None  # what takes the result of its present instruction
    has_result: bool = True
    uses_results: bool = False  # whether that instruction's C code looks into what Python returns to it


class Watch:
    def __init__(self, calls: Calls, site: Site) -> None:
        """`site` is the place of an obstacle that no line of the step stands for."""
        self._site = site
        self.calls, self.objects, self.heap = calls, calls.objects, calls.heap
        self.interpreter = Interpreter(calls)
        self.obstacle: Obstacle | None = None
        self._stack: list[_Activation] = []
        self._decoded: dict[int, Instructions] = {}
        self._tracing: Tracing | None = None
        self._collects_garbage = False
        calls.tensors.callbacks.update(id(getattr(BackwardCFunction, name).__code__) for name in _BACKWARD_METHODS)

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._stack = [_Activation(sys._getframe(), {})]
        self.attempt(self._begin, self._stack[0], self.calls.call, function, args, kwargs)
        then = self._stack[0].then if self._stack else None
        try:
            self._start()
            result = function(*args, **kwargs)
        finally:
            self._stop()
        if then:
            self.attempt(then, result)
        self.attempt(self.interpreter.fix_constants)
        return result

    def _start(self) -> None:
        if self.obstacle:
            return
        self._collects_garbage = gc.isenabled()
        gc.disable()  # the finalisers that it would run are no part of the step
        self._tracing = Tracing(self)
        if not self._tracing.start():
            self.attempt(_refuse, "runs while another is being watched")

    def _stop(self) -> None:
        tracing, self._tracing = self._tracing, None
        if tracing:
            tracing.stop()
        if self._collects_garbage:
            self._collects_garbage = False
            gc.enable()
        self._stack = []

    def attempt(self, action: Callable[..., object], *args: object) -> None:
        if self.obstacle:
            return
        try:
            with _torch.DisableTorchFunction():
                action(*args)
        except Obstacle as obstacle:
            self._give_up(str(obstacle), obstacle.site)
        except BaseException as error:
            # A call that is about to fail, as with the wrong arguments, makes its model fail first.
            self._give_up(f"cannot be watched: {error!r}")
            if not isinstance(error, Exception):
                raise

    def _give_up(self, text: str, site: Site | None = None) -> None:
        self.obstacle = Obstacle(text, site or (current_site() if len(self._stack) > 1 else self._site))
        self._stop()

    def _begin(self, activation: _Activation, model: Callable[..., Then], *args: object) -> None:
        self.objects.may_call_back = False
        activation.then = model(*args)
        activation.uses_results = self.objects.may_call_back

    # What Tracing calls

    def enter(self, frame: FrameType) -> bool:
        if not self._stack:
            return False
        code, is_callback = frame.f_code, frame.f_back is not self._stack[-1].frame
        if is_callback:
            is_watched = self.calls.tensors.is_callback(code) and not _is_of_own_node(frame)
            if not is_watched and not _is_of_library(frame):
                self.attempt(_refuse, f"has PyTorch call {code.co_qualname}")
        else:
            is_watched = not self.is_trusted(frame)
            if id(code) in _SUBCLASS_CHECKS:
                self.attempt(self.heap.ask, "the classes registered as abstract ones", abc.get_cache_token)
        if is_watched:
            self.attempt(self._enter, frame, is_callback)
        return is_watched

    def is_trusted(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code.co_name == "_callback_from_stance":  # what TorchDynamo is to do, and a run has told it to do nothing
            return frame.f_globals.get("__name__") == "torch._dynamo.eval_frame"
        return id(code) in _TRUSTED or is_own_file(code.co_filename) or is_transform(_native.function_of(frame))

    def _enter(self, frame: FrameType, is_callback: bool) -> None:
        code = frame.f_code
        arguments = (_native.variable(frame, index) for index in range(code.co_argcount))
        if code.co_name == "__del__" or any(is_a(argument, (FrameType, weakref.ref)) for argument in arguments):
            raise Obstacle("is interrupted by a signal or a finaliser")
        self.interpreter.enter(frame)
        if id(code) not in self._decoded:
            self._decoded[id(code)] = decode(code)
        self._stack.append(_Activation(frame, self._decoded[id(code)], is_callback))

    def execute(self, frame: FrameType, offset: int) -> None:
        activation = self._stack[-1] if self._stack else None
        if activation and activation.frame is frame and (instruction := activation.instructions.get(offset)):
            if activation.then:
                self.attempt(self._hand_over_result, activation, frame, instruction.depth)
            activation.uses_results = False
            if not is_inert(instruction):
                activation.has_result = not instruction.name.startswith(("STORE", "DELETE"))
                self.attempt(self._begin, activation, self.interpreter.execute, frame, instruction)

    def _hand_over_result(self, activation: _Activation, frame: FrameType, depth: int) -> None:
        then, activation.then = activation.then, None
        assert then
        then(_native.operands(frame, depth, 1)[0] if activation.has_result else None)

    def throw(self, frame: FrameType) -> None:
        if self._stack and self._stack[-1].frame is frame and self._stack[-1].then:
            self.attempt(_refuse, "meets an exception that may depend on its data")

    def leave(self, frame: FrameType, value: object) -> None:
        if len(self._stack) > 1 and self._stack[-1].frame is frame:
            is_looked_into = self._stack.pop().is_callback or self._stack[-1].uses_results
            if is_looked_into or id(frame.f_code) in self.objects.predicates:
                self.attempt(self.objects.consume, value)


def _is_of_own_node(frame: FrameType) -> bool:
    """Whether autograd has called the gradient of one of stepjit's operators."""
    node = _native.variable(frame, 0) if frame.f_code.co_argcount else None
    return is_a(node, BackwardCFunction) and _is_trusted_function(_torch.forward_class(node))


def _is_trusted_function(kind: type) -> bool:
    return kind.__module__.startswith("stepjit.") and hasattr(kind, "is_trusted")


def _is_of_library(frame: FrameType) -> bool:
    code: CodeType = frame.f_code
    if code.co_filename != "<string>":
        return is_library_file(code.co_filename)
    module = str(frame.f_globals.get("__name__"))  # it is a method that a named tuple or a data class has generated
    return module.startswith("namedtuple_") or is_library_module(module)


def _refuse(text: str) -> None:
    raise Obstacle(text)
