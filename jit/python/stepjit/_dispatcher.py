"""What stepjit needs of PyTorch's dispatcher: the trap, and ways to run an operator out of anyone's sight.

The trap is a dispatch key that nothing else uses, above autograd. A tensor carries it while work on it is pending, so
an operator from another thread, TorchScript or an extension reaches `on_trap` first. The tensor stays a plain one.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _native, _torch
from ._tensors import storage_of

_TRAP_NAME = "TESTING_ONLY_GenericWrapper"
TRAP: Any = _torch.parse_dispatch_key(_TRAP_NAME)
TRAP_KEYS = _torch.DispatchKeySet(TRAP)

_BACKEND_SELECT = _torch.DispatchKeySet(_torch.DispatchKey.BackendSelect)
# Kernels take conjugate and negated views of their own, which mean nothing without these.
_LAZY_SIGNS = _torch.DispatchKeySet(_torch.DispatchKey.Conjugate).add(_torch.DispatchKey.Negative)
_ABOVE_KERNELS = (
    _torch.dispatch_keyset_full() - _torch.dispatch_keyset_full_after(_torch.DispatchKey.Python) - _LAZY_SIGNS
)
_libraries: list[torch.library.Library] = []


def _connect() -> None:
    with _torch.DisableTorchDispatch(), _torch.DisableTorchFunction(), torch.inference_mode(False):
        samples = [torch.empty(0, device="cpu"), torch.empty(0, device="meta")]
        plain, other = ((x, _torch.cdata(x), storage_of(x), _torch.dispatch_keys(x).raw_repr()) for x in samples)
    _native.find_internals(plain, other, TRAP_KEYS.raw_repr())


_connect()


def install_trap(on_trap: Callable[..., Any]) -> None:
    """`on_trap` is called like the operator, with that as its first argument."""
    _libraries.extend((torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")))
    _libraries[0].fallback(on_trap, _TRAP_NAME)
    # PyTorch gives the results of these a class of its choice, which it cannot do once Python has seen them.
    for name in ("detach", "alias"):
        _libraries[1].impl(name, torch.library.fallthrough_kernel, _TRAP_NAME)


def past_trap() -> Any:
    return _torch.ExcludeDispatchKeyGuard(TRAP_KEYS)


def with_lazy_signs() -> Any:
    """For an operator that a dispatch mode runs. PyTorch has turned off all keys above the mode's."""
    return _torch.ForceDispatchKeyGuard(
        _torch.dispatch_tls_local_include_set(), _torch.dispatch_tls_local_exclude_set() - _LAZY_SIGNS
    )


def with_autograd() -> Any:
    """For a kernel that differentiates. Modes, transforms, autocast and the trap stay off."""
    views = _torch.DispatchKeySet(_torch.DispatchKey.ADInplaceOrView)
    autograd = _torch.DispatchKeySet(_torch.DispatchKey.AutogradFunctionality)
    return _torch.ForceDispatchKeyGuard(_BACKEND_SELECT | views, _ABOVE_KERNELS - views - autograd)


@contextlib.contextmanager
def untrapped(tensor: torch.Tensor) -> Iterator[None]:
    """For a use that reads no data."""
    was_trapped = _native.is_trapped(tensor)
    _native.set_trap(tensor, False)
    try:
        yield
    finally:
        _native.set_trap(tensor, was_trapped)


class Bare:
    """In here an operator goes straight to its kernel, past modes, transforms, autocast, autograd and the trap."""

    def __enter__(self) -> None:
        self._guards = (
            _torch.DisableTorchFunction(),
            _torch.ForceDispatchKeyGuard(_BACKEND_SELECT, _ABOVE_KERNELS),
        )
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *exception: Any) -> None:
        for guard in reversed(self._guards):
            guard.__exit__(*exception)
