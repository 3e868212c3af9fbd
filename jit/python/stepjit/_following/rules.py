"""Which calls can be followed, judged by the operations that they made."""

import re
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._recording.operators import operator_of
from .._tape import ADOPT, Operation
from .._tensors import is_leaf, storage_of, tensors_in

_POSITIONAL_VIEW = re.compile(r"aten\.(select|slice|alias|detach)\.")
# PyTorch does not tag these as pointwise, but they too only compute with their numbers.
_ALSO_POINTWISE = re.compile(
    r"aten\.(_foreach_(add|sub|mul|div|lerp)|fill_|full_like|masked_fill|rsub|scalar_tensor|_local_scalar_dense)"
)


class Unfollowable(Exception):
    """Says why."""


def is_view(operation: Operation) -> bool:
    return isinstance(operation.eager, _torch.OpOverload) and operator_of(operation.eager).is_view


def _is_pointwise(operation: Operation) -> bool:
    if not isinstance(operation.eager, _torch.OpOverload):
        return operation.name != ADOPT  # an optimizer's update, and not a decomposition, which may test its numbers
    is_alias = operation.name.startswith(("aten.alias.", "aten.detach."))
    return is_alias or torch.Tag.pointwise in operation.eager.tags or bool(_ALSO_POINTWISE.match(operation.name))


def takes_any_numbers(operations: list[Operation]) -> bool:
    """Whether other numbers would make the same operations. New results must keep their layouts, but views need not."""
    is_indexing = all(_POSITIONAL_VIEW.match(operation.name) for operation in operations)
    return bool(operations) and (is_indexing or all(map(_is_pointwise, operations)))


def chooses_by_size(function: Any, operand_count: int) -> bool:
    """Whether other sizes may make other operations, with the same result."""
    name = name_of(function)
    return name in ("linalg_multi_dot", "chain_matmul", "cdist") or (name == "einsum" and operand_count > 2)


def bounds_of(function: Any, args: Any) -> list[tuple[int, int]]:
    """Indexing leaves out a slice that takes all there is. This pairs the end of each that might with its size."""
    if function is not Tensor.__getitem__ and function is not Tensor.__setitem__:
        return []
    parts = [part for part in (args[1] if type(args[1]) is tuple else (args[1],)) if part is not None]
    bounds, sizes, first = [], args[0].shape, 0
    for dim, part in enumerate(parts):
        if part is ...:
            first = len(sizes) - len(parts)
        elif type(part) is slice and type(part.stop) is int and (part.start is None or type(part.start) is int):
            bounds += [(part.stop, size) for size in sizes[first + dim :][:1] if not part.start]
    return bounds


def name_of(function: Any) -> str:
    """An attribute's getter and setter go by the attribute."""
    name = getattr(function, "__name__", None)
    return getattr(function.__self__, "__name__", name) if name in ("__get__", "__set__") else name or str(function)


def only_takes_views(function: Any, arguments: list[Tensor], result: Any) -> bool:
    """For a call that has computed nothing: whether it has changed nothing either, and told nothing of a graph."""
    name, results = name_of(function), list(tensors_in(result))
    if name in ("grad_fn", "is_leaf"):
        return is_leaf(arguments[0])
    if name == "_base" or (name.endswith("_") and not name.endswith("__")):
        return False
    return bool(results) and set(map(storage_of, arguments)).issuperset(map(storage_of, results))
