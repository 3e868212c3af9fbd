"""Lets `matmul` take symbolic sizes where PyTorch's own, as in 2.10, asks for the real ones."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._deferring import threads
from .._recording.operators import aten
from .._tape import Layout
from .dimensions import Dim
from .symbolic import SymbolicMode, Symbols

_COMPOSITE = _torch.DispatchKey.CompositeImplicitAutograd


@functools.cache
def _keeps_symbols() -> bool:
    symbols = Symbols()
    layout = Layout.of(symbols.stretch(torch.empty(2, 3, 4, device="cpu"), {0: Dim("batch")}))
    with symbols.fakes, contextlib.suppress(RuntimeError):
        size: Any = (layout.allocate() @ torch.empty(4, 5, device="cpu")).size(0)
        return isinstance(size, torch.SymInt) and not size.node.expr.is_number
    return False


def _matmul(a: Tensor, b: Tensor) -> Any:
    run = threads.current_run()
    if run and isinstance(run.mode, SymbolicMode):
        return aten.matmul.default.py_kernels[_COMPOSITE](a, b)
    return _torch.op_dk(aten.matmul.default)(_COMPOSITE, a, b)


@contextlib.contextmanager
def symbolic_matmul() -> Iterator[None]:
    """In here, a symbolic run gets the form of it that PyTorch has written in Python."""
    with _torch.scoped_library("aten", "IMPL") as library:
        if not _keeps_symbols():
            library.impl("matmul", _matmul, "AutogradCPU")
        yield
