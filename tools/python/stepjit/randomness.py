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

from .script import Opcode, Script
from .sites import refusal
from .tape import RESTORE_RANDOM_STATE, SAVE_RANDOM_STATE, Layout, Slot, Tape

_get_state, _set_state = torch.get_rng_state, torch.set_rng_state


def new_random_state() -> Tensor:
    return torch.empty(2, dtype=torch.int64, device="cpu").random_()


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

    def after_draw(self) -> None:
        self._expected = _get_state()

    def check(self) -> None:
        if not torch.equal(_get_state(), self._expected):
            raise reseeding()

    def undo(self) -> None:
        for generator, state in reversed(self._originals.items()):
            generator.set_state(state)

    def supply_state(self, script: Script) -> None:
        """Gives the tape its random state, if it draws at all. This must come after every guard."""
        if any(operation.is_random for operation in self.tape.operations):
            register = script.load("the random state", Opcode.CALL, script.hold(new_random_state))
            script.check_layout("the random state", register, torch.zeros(2, dtype=torch.int64))
            self.tape.random_state = self.tape.input(register)
            self.tape.layouts[self.tape.random_state] = Layout(torch.int64, (2,), (1,))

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
