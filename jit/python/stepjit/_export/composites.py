"""Replaces the composites of PyTorch's that ask a tensor for its real sizes, and so would fix the symbolic ones.

`matmul` does so in 2.10. `unsafe_chunk`, by which recurrent cells split their gates, does in all versions.
"""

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


def _is_symbolic_run() -> bool:
    run = threads.current_run()
    return bool(run and isinstance(run.mode, SymbolicMode))


def _unsafe_chunk(x: Tensor, chunks: int, dim: int = 0) -> Any:
    if _is_symbolic_run() and x.ndim and chunks > 0 and x.size(dim) > 0:
        return aten.unsafe_split.Tensor(x, (x.size(dim) + chunks - 1) // chunks, dim)
    return _torch.op_dk(aten.unsafe_chunk.default)(_COMPOSITE, x, chunks, dim)


def _matmul(a: Tensor, b: Tensor) -> Any:
    if _is_symbolic_run():
        return aten.matmul.default.py_kernels[_COMPOSITE](a, b)
    return _torch.op_dk(aten.matmul.default)(_COMPOSITE, a, b)


@contextlib.contextmanager
def symbolic_composites() -> Iterator[None]:
    """In here, a symbolic run gets forms of them that are written in Python."""
    with _torch.scoped_library("aten", "IMPL") as library:
        library.impl("unsafe_chunk", _unsafe_chunk, "AutogradCPU")
        if not _keeps_symbols():
            library.impl("matmul", _matmul, "AutogradCPU")
        yield
