"""Products of a sparse matrix and a dense one, as a gather, a multiplication and a scatter over the stored elements.

Compiled code does those three in one pass, and their gradient in another. The sparse matrix's indices and values
become inputs like any others.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._recording.operators import aten
from .._tensors import flaw_of
from .counted import segment_numbers

_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)

PRODUCTS = (torch.sparse.mm, torch.spmm, torch.mm, torch.matmul, Tensor.mm, Tensor.matmul, Tensor.__matmul__)


class Matrix(NamedTuple):
    layout: torch.layout
    height: int
    rows: Tensor  # or where each row begins, if they are compressed
    columns: Tensor  # likewise
    values: Tensor


def is_product(a: Any, b: Any) -> bool:
    """Whether `multiply` can stand for it. A gradient for the sparse matrix would be sparse too."""
    if type(a) is not Tensor or a.layout not in _LAYOUTS or not a.is_cpu or a.requires_grad or a.dense_dim():
        return False
    if not isinstance(b, Tensor) or flaw_of(b) or torch.is_autocast_enabled("cpu"):
        return False
    return a.ndim == b.ndim == 2 and a.shape[1] == len(b) and a.dtype is b.dtype and a.dtype.itemsize >= 4


def take_apart(a: Tensor) -> Matrix:
    if a.layout is torch.sparse_coo:
        rows, columns = aten._indices(a)
        return Matrix(a.layout, len(a), rows, columns, aten._values(a))
    if a.layout is torch.sparse_csr:
        return Matrix(a.layout, len(a), a.crow_indices(), a.col_indices(), a.values())
    return Matrix(a.layout, len(a), a.row_indices(), a.ccol_indices(), a.values())


def multiply(a: Matrix, b: Tensor) -> Tensor:
    rows = segment_numbers(a.rows[1:], len(a.values)) if a.layout is torch.sparse_csr else a.rows
    columns = segment_numbers(a.columns[1:], len(a.values)) if a.layout is torch.sparse_csc else a.columns
    return b.new_zeros(a.height, b.shape[1]).index_add(0, rows, a.values[:, None] * b.index_select(0, columns))
