"""The proof of _skipping/, as an export needs it.

The first obstacle ends the call, before its instruction has run. On the other hand nothing that the call reads has to
be guarded, so a few functions are trusted here that a skipped call cannot do without.
"""

import collections
import functools
import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any

from torch.nn.attention import sdpa_kernel

from .. import _native, _torch
from .._deferring import control
from .._sites import Site, current_site, is_library_module
from .._skipping.calls import Calls
from .._skipping.objects import Objects
from .._skipping.sources import Obstacle, Then, is_a, is_number
from .._skipping.tensors import Consume, Tensors
from .._skipping.watch import Watch
from . import checkpoints, collectives
from .dry_run import DryRun
from .loan import LendingHeap, Loan
from .provenance import FollowedNumbers

# They have no effects, or only on the tape.
_TRUSTED = collectives.TRUSTED | {inspect.signature, inspect.unwrap(sdpa_kernel), vars(warnings)["_showwarnmsg"]}


class Halt(BaseException):
    """Ends a call at an obstacle, past the step's own handlers."""

    def __init__(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle


class ExportTensors(Tensors):
    numbers: FollowedNumbers

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], consume: Consume) -> Then:
        if name.startswith("register_"):
            self.heap.require_fresh(args[0])
        if name in ("equal", "tolist"):
            consume(*args)
            return self.numbers.note_read
        if name == "__getitem__" and (bounds := self.numbers.bounds_of(*args)):
            consume(args[0])
            return functools.partial(self.numbers.trace_into_slice, args[0].size(0), bounds, self._position())
        return super().call(name, args, kwargs, consume)


class ExportObjects(Objects):
    def load_attribute(self, value: Any, name: str) -> None:
        is_pytorchs = is_a(value, type) and is_library_module(value.__module__)
        if not (is_pytorchs and hasattr(type(vars(value).get(name)), "__members__")):  # of an enumeration in C++
            super().load_attribute(value, name)

    def require_plain(self, value: object) -> None:
        if type(value) is not types.MappingProxyType:  # as a signature's parameters are
            super().require_plain(value)


class ExportCalls(Calls):
    def _call_python(self, function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Then:
        if checkpoints.is_stand_in(function):
            self.expect_call(args[0] if args else kwargs["function"])
        elif function is collectives.replica_forward:
            self.expect_call(self.heap.hold(args[0].module, f"{self.heap.path_of(args[0])}.module").value)
        elif control.name_of(function):
            self._hand_to_transform([*args, *kwargs.values()])
        elif function in _TRUSTED:
            self.objects.consume(*filter(is_number, _torch.pytree.tree_leaves((args, kwargs))))
        else:
            return super()._call_python(function, args, kwargs)
        return None

    def _call_native(self, native: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Then:
        """A warning is given during the export instead."""
        return None if native is warnings.warn else super()._call_native(native, args, kwargs)

    def _load(self, name: str, container: Any, key: object) -> None:
        """An optimizer makes its state by looking for it."""
        is_lookup = name == "__getitem__" and type(container) is collections.defaultdict
        if is_lookup and container.default_factory is dict and key not in container:
            self.objects.store_item(container, key)
        else:
            super()._load(name, container, key)


class HaltingWatch(Watch):
    def __init__(self, run: DryRun, loan: Loan, site: Site) -> None:
        self.lender = LendingHeap(loan)
        super().__init__(self._make_calls(run), site)
        self.numbers = self.calls.tensors.numbers = FollowedNumbers(self.lender, run)
        self.thrown_at: Site | None = None  # where an exception came out of PyTorch

    def _make_calls(self, run: DryRun) -> Calls:
        return ExportCalls(ExportObjects(self.lender, ExportTensors(self.lender, run)))

    def attempt(self, action: Callable[..., object], *args: object) -> None:
        if not self.obstacle:
            super().attempt(action, *args)
            if self.obstacle:
                raise Halt(self.obstacle)

    def is_trusted(self, frame: types.FrameType) -> bool:
        function = _native.function_of(frame)
        return function in _TRUSTED or bool(control.name_of(function)) or super().is_trusted(frame)

    def _hand_over_result(self, activation: Any, frame: types.FrameType, depth: int) -> None:
        """Arithmetic that gives a small integer gives Python's shared one, which could not be followed."""
        if self.numbers.awaits_result:
            self.numbers.awaits_result = False
            _native.distinguish_operand(frame, depth)
        super()._hand_over_result(activation, frame, depth)

    def throw(self, frame: types.FrameType) -> None:
        """The exception is the export's own if it leaves the step, so it is no obstacle yet."""
        activation = self._stack[-1] if self._stack else None
        if activation and activation.frame is frame and activation.then:
            activation.then, self.numbers.awaits_result = None, False
            self.thrown_at = self.thrown_at or current_site()
