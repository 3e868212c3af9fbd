"""The thread's settings that change what a call into torch does."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from .. import _torch
from .._dispatcher import TRAP_KEYS

_top_hooks = functools.partial(_torch.top_saved_tensors_default_hooks, True)


def _autocast() -> torch.dtype | None:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None


def _count_function_modes() -> int:
    """A default device is the lowest mode, and changes nothing if it is the CPU."""
    count = _torch.len_torch_function_stack()
    if (
        count
        and type(lowest := _torch.get_function_stack_at(0)) is _torch.DeviceContext
        and lowest.device.type == "cpu"
    ):
        return count - 1
    return count


# Each decides which operators a call dispatches, and comes with its setter.
_SWITCHES: dict[Callable[[], bool], Callable[[bool], None]] = {
    _torch.get_flash_sdp_enabled: _torch.set_sdp_use_flash,
    _torch.get_math_sdp_enabled: _torch.set_sdp_use_math,
}
# A path is recorded only while each of these gives what it does here. The results are compared by identity.
UNUSUAL: dict[str, tuple[Callable[[], object], object]] = {
    "a dispatch mode": (_torch.len_torch_dispatch_stack, 0),
    "a torch function mode": (_count_function_modes, 0),
    "torch.jit.trace": (_torch.is_tracing, False),
    "anomaly detection": (torch.is_anomaly_enabled, False),
    "a transform of torch.func": (_torch.are_functorch_transforms_active, False),
    "hooks on saved tensors": (_top_hooks, None),
    "forward-mode differentiation": (_torch.forward_ad_level, -1),
    "DistributedDataParallel": (_torch.active_ddp_module, None),
}
GETTERS = (
    torch.is_grad_enabled,
    (_torch.is_any_autocast_enabled, _autocast),
    (_torch.len_torch_function_stack, _count_function_modes),
    torch.is_inference_mode_enabled,
    torch.get_default_dtype,
    *_SWITCHES,
    *(getter for getter, _ in UNUSUAL.values() if getter is not _count_function_modes),
)


def unusual_mode() -> str | None:
    return next((name for name, (getter, usual) in UNUSUAL.items() if getter() != usual), None)


class Modes(NamedTuple):
    has_grad: bool
    is_inference: bool
    default_dtype: torch.dtype
    autocast: torch.dtype | None
    switches: tuple[bool, ...]

    @classmethod
    def current(cls) -> "Modes":
        autocast = _autocast()
        switches = tuple([getter() for getter in _SWITCHES])
        return cls(
            torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype(), autocast, switches
        )

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        outer = Modes.current()
        with torch.inference_mode(self.is_inference), torch.set_grad_enabled(self.has_grad):
            self._set()
            try:
                yield
            finally:
                outer._set()

    def _set(self) -> None:
        for setter, is_on in zip(_SWITCHES.values(), self.switches, strict=True):
            setter(is_on)
        torch.set_autocast_enabled("cpu", self.autocast is not None)
        if self.autocast:
            torch.set_autocast_dtype("cpu", self.autocast)
        if torch.get_default_dtype() is not self.default_dtype:
            torch.set_default_dtype(self.default_dtype)


@contextlib.contextmanager
def usual_modes() -> Iterator[None]:
    """Steps out of whatever the thread has entered since a path's calls were made, be it an operator's dispatch."""
    keys = _torch.DispatchKey
    included = _torch.DispatchKeySet(keys.BackendSelect).add(keys.ADInplaceOrView)
    hooks = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(_torch.DisableTorchFunction())
        stack.enter_context(_torch.disable_current_modes())
        if _torch.are_functorch_transforms_active():
            stack.enter_context(_torch.temporarily_clear_interpreter_stack())
        stack.enter_context(_torch.ForceDispatchKeyGuard(included, TRAP_KEYS.add(keys.AutocastCPU)))
        while pair := _top_hooks():
            hooks.append(pair)
            _torch.pop_saved_tensors_default_hooks()
        try:
            yield
        finally:
            for pair in reversed(hooks):
                _torch.push_saved_tensors_default_hooks(*pair)
