"""Keeps a recording true to PyTorch's random state.

Compiled code has a generator of its own, which each call seeds from PyTorch's. Saving and restoring PyTorch's
state within a step, as activation checkpointing does, therefore becomes saving and restoring that one.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...._sites import refusal
from .._script import Opcode, Script
from .._tape import RESTORE_RANDOM_STATE, SAVE_RANDOM_STATE, Layout, Slot, Tape

_get_state, _set_state = torch.get_rng_state, torch.set_rng_state


def new_random_state() -> Tensor:
    return torch.empty(2, dtype=torch.int64, device="cpu").random_()


class _Attempts(threading.local):
    """A call that takes another branch is tried again. New numbers for each try would favour some branches."""

    unspent: tuple[Tensor, Tensor] | None = None  # a random state, and what drawing it left PyTorch's as

    def random_state(self) -> Tensor:
        if not self.unspent or not torch.equal(self.unspent[1], _get_state()):
            self.unspent = (new_random_state(), _get_state())
        return self.unspent[0]

    def spend(self) -> None:
        self.unspent = None


_attempts = _Attempts()


def reseeding() -> Exception:
    return refusal("the step seeds or sets a random generator", "do that before calling it")


class Randomness:
    def __init__(self, tape: Tape, unobserved: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self.tape, self.unobserved = tape, unobserved
        self._expected = _get_state()
        self._originals: dict[torch.Generator, Tensor] = {torch.default_generator: self._expected}
        self._saved: dict[int, tuple[Tensor, Slot]] = {}

    def before_draw(self, generator: torch.Generator | None) -> None:
        self.check()
        if generator is not None and generator not in self._originals:
            self._originals[generator] = generator.get_state()

    def after_draw(self) -> bool:
        """Gives whether the default generator has moved."""
        before, self._expected = self._expected, _get_state()
        return not torch.equal(before, self._expected)

    def check(self) -> None:
        if not torch.equal(_get_state(), self._expected):
            raise reseeding()

    def undo(self) -> None:
        for generator, state in reversed(self._originals.items()):
            generator.set_state(state)

    def reserve_state(self, script: Script) -> None:
        """Gives the tape a random state for an input, if it draws at all."""
        if self.tape.may_diverge and len(self._originals) > 1:
            site = next(
                at for it, at in zip(self.tape.operations, self.tape.sites, strict=True) if it.has_own_generator()
            )
            raise refusal("a step that branches on data draws from a generator of its own", "use the default one", site)
        if any(operation.is_random for operation in self.tape.operations):
            self.tape.random_state = self.tape.input(script.new_register())
            self.tape.layouts[self.tape.random_state] = Layout(torch.int64, (2,), (1,))

    def supply_state(self, script: Script) -> None:
        """This must come after every guard, so that a call which does not fit draws nothing."""
        if self.tape.random_state is not None:
            register = self.tape.inputs[self.tape.random_state]
            draw = _attempts.random_state if self.tape.may_diverge else new_random_state
            script.load("the random state", Opcode.CALL, script.hold(draw), into=register)
            if self.tape.may_diverge:
                script.then(_attempts.spend)
            script.check_layout("the random state", register, torch.zeros(2, dtype=torch.int64))

    @contextlib.contextmanager
    def intercepted(self) -> Iterator[None]:
        thread = threading.current_thread()

        def get_rng_state() -> Tensor:
            if threading.current_thread() is not thread:
                return _get_state()
            with self.unobserved():
                state = _get_state()
            self._saved[id(state)] = (state, self.tape.call(SAVE_RANDOM_STATE))
            return state

        def set_rng_state(new_state: Tensor) -> None:
            if threading.current_thread() is not thread:
                return _set_state(new_state)
            if id(new_state) not in self._saved:
                raise reseeding()
            self.tape.call(RESTORE_RANDOM_STATE, self._saved[id(new_state)][1])
            with self.unobserved():
                _set_state(new_state)
                self.after_draw()

        replacements: dict[str, Any] = {"get_rng_state": get_rng_state, "set_rng_state": set_rng_state}
        originals = [(module, name, getattr(module, name)) for module in (torch, torch.random) for name in replacements]
        for module, name, _ in originals:
            setattr(module, name, replacements[name])
        try:
            yield
        finally:
            for module, name, original in originals:
                setattr(module, name, original)
