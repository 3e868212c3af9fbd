"""The operators whose results' sizes depend on data, each as a read of its count and operators of known sizes.

The count is then a number like any other, so code that has been compiled for a few counts serves all. Each function
here is plain PyTorch, with the parameters of what it replaces. It gives NotImplemented for what it leaves to PyTorch,
which is mostly mistakes. An export keeps the count of a mask symbolic, so `len` must not be taken of what it selects.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._recording.operators import aten
from . import threads

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _is_mask(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype is torch.bool


def _coordinates(mask: Tensor, least: int = 0) -> Tensor:
    run = threads.current_run()
    assert run
    return torch.nonzero_static(mask, size=run.mode.count_of(mask, least))


# Masks


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    if not isinstance(input, Tensor) or type(as_tuple) is not bool:
        return NotImplemented
    mask = input if _is_mask(input) else input.detach() != 0
    coordinates = _coordinates(mask[None] if as_tuple and not mask.ndim else mask)
    by_dimension = coordinates.t().clone(memory_format=torch.contiguous_format)  # as PyTorch lays them out
    return by_dimension.unbind() if as_tuple else by_dimension.t()


def where(condition: Tensor) -> Any:
    return nonzero(condition, as_tuple=True)


def masked_select(input: Tensor, mask: Tensor) -> Any:
    if not isinstance(input, Tensor) or not _is_mask(mask):
        return NotImplemented
    input, mask = torch.broadcast_tensors(input, mask)
    return input.reshape(-1).index_select(0, _coordinates(mask.reshape(-1)).view(-1))


def _width(part: Any) -> int | None:
    """The dimensions that a part of a subscript takes, if it is of a usual kind. An ellipsis takes the rest."""
    if isinstance(part, Tensor):
        return (part.ndim or None) if _is_mask(part) else 1 if part.dtype in (torch.int32, torch.int64) else None
    return 0 if part is None or part is ... else 1 if type(part) in (int, slice) else None


def has_mask(subscript: Any) -> bool:
    return any(map(_is_mask, subscript)) if type(subscript) is tuple else _is_mask(subscript)


def _with_coordinates(sizes: Sequence[int], parts: Sequence[Any]) -> list[Any] | None:
    """The parts of a subscript, with the coordinates of each mask's true elements in its place."""
    widths = [width for width in map(_width, parts) if width is not None]
    if len(widths) < len(parts) or sum(widths) > len(sizes):
        return None
    first, replaced = 0, list[Any]()
    for part, width in zip(parts, widths, strict=True):
        if _is_mask(part) and part.shape != sizes[first : first + width]:
            return None
        replaced += _coordinates(part).unbind(1) if _is_mask(part) else [part]
        first += len(sizes) - sum(widths) if part is ... else width
    return replaced


def getitem(input: Tensor, subscript: Any) -> Any:
    parts = _with_coordinates(input.shape, subscript if type(subscript) is tuple else (subscript,))
    return NotImplemented if parts is None else input[tuple(parts)]


def without_masks(input: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None] | None:
    """For the indices of an operator."""
    whole = slice(None)
    parts = _with_coordinates(input.shape, [whole if part is None else part for part in indices])
    return None if parts is None else [None if part is whole else part for part in parts]


def index(input: Tensor, indices: Sequence[Tensor | None]) -> Any:
    parts = without_masks(input, indices) if has_mask(tuple(indices)) else None
    return NotImplemented if parts is None else aten.index.Tensor(input, parts)


# Counts


def _is_vector(value: Any, dtypes: Sequence[torch.dtype]) -> bool:
    return isinstance(value, Tensor) and value.ndim == 1 and value.dtype in dtypes


def _read_unless_negative(number: Tensor, elements: Tensor) -> int:
    """Gives -1 if any of the elements is negative."""
    return int(torch.where((elements < 0).any(), -1, number).item())


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Any:
    if not _is_vector(input, _INTEGERS) or type(minlength) is not int or minlength < 0:
        return NotImplemented
    bins = input.long()
    if not bins.numel():
        return bins.new_zeros(minlength)
    if weights is None:
        weights = torch.ones_like(bins)
    elif isinstance(weights, Tensor) and weights.shape == bins.shape and not weights.is_complex():
        weights = weights if weights.dtype is torch.float32 else weights.double()
    else:
        return NotImplemented
    last = _read_unless_negative(bins.max(), bins)
    return NotImplemented if last < 0 else weights.new_zeros(max(last + 1, minlength)).index_add_(0, bins, weights)


def segment_numbers(ends: Tensor, size: int) -> Tensor:
    """For each of `size` places, which of the consecutive segments with these ends it lies in."""
    return ends.new_zeros(size + 1).index_add_(0, ends, torch.ones_like(ends))[:-1].cumsum(0)


def repeated_positions(repeats: Tensor, *, output_size: int | None = None) -> Any:
    """With a size, it reads nothing."""
    if not _is_vector(repeats, (torch.int32, torch.int64)):
        return NotImplemented
    if not repeats.numel():
        return torch.zeros_like(repeats)
    size = _read_unless_negative(repeats.sum(), repeats) if output_size is None else output_size
    if size < 0:
        return NotImplemented
    if output_size is not None:
        is_sound = (repeats >= 0).all() & (repeats.sum() == size)
        aten._assert_async.msg(is_sound, "repeats must not be negative, and their sum must be output_size")
    return segment_numbers(repeats.cumsum(0), size).to(repeats.dtype)


def _is_dim(dim: Any, tensor: Tensor) -> bool:
    return type(dim) is int and -tensor.ndim <= dim < tensor.ndim


def repeat_interleave(input: Tensor, repeats: Tensor | None = None, dim: int | None = None) -> Any:
    if repeats is None:
        return repeated_positions(input) if dim is None else NotImplemented
    if not (isinstance(input, Tensor) and isinstance(repeats, Tensor) and (dim is None or _is_dim(dim, input))):
        return NotImplemented
    input, dim = (input.flatten(), 0) if dim is None else (input, dim)
    if repeats.shape not in ((), (1,), (input.shape[dim],)):
        return NotImplemented
    positions = repeated_positions(repeats.expand(input.shape[dim]))
    return NotImplemented if positions is NotImplemented else input.index_select(dim, positions)


# Distinct elements


def _edges(rows: Tensor) -> Tensor:
    """For each place before, between and after the rows, whether a run of equal ones begins or ends there."""
    differs = rows != rows.roll(1, 0)
    edges = torch.cat([differs.flatten(1).any(1) if rows.ndim > 1 else differs, differs.new_ones(1)])
    edges[0] = True
    return edges


def _ranks(lines: Tensor) -> Tensor:
    """For each element, the number of distinct smaller ones in its line."""
    ordered, order = lines.sort()
    rises = torch.zeros_like(order)
    rises[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    return torch.zeros_like(order).scatter_(1, order, rises.cumsum(1))


def _lexical_order(rows: Tensor) -> Tensor:
    """Each round halves the columns, by making one number of the ranks in each two."""
    keys = rows.flatten(1).t()
    while len(keys) > 1:
        ranks = _ranks(torch.cat([keys, keys[-1:]]) if len(keys) % 2 else keys)
        keys = ranks[0::2] * rows.shape[0] + ranks[1::2]
    return keys[0].argsort(stable=True)


def _distinct(input: Tensor, dim: int | None, sorts: bool, has_inverse: bool, has_counts: bool) -> Any:
    """The values, the inverse and the counts. Those that are not asked for are empty."""
    if not isinstance(input, Tensor) or input.is_complex():
        return NotImplemented
    if dim is not None and not _is_dim(dim, input):
        return NotImplemented
    rows = input.reshape(-1) if dim is None else input.movedim(dim, 0)
    if 0 in rows.shape[1:]:
        return NotImplemented
    if sorts:
        order = rows.argsort(stable=True) if rows.ndim == 1 else _lexical_order(rows)
        rows = rows.index_select(0, order)
    edges = _edges(rows)
    bounds = _coordinates(edges, least=2 if rows.shape[0] else 1).view(-1)
    values = rows.index_select(0, bounds[:-1])
    inverse = edges[:-1].cumsum(0) - 1 if has_inverse else bounds.new_zeros(0)
    if has_inverse and sorts:
        inverse = torch.zeros_like(inverse).scatter_(0, order, inverse)
    counts = bounds[1:] - bounds[:-1] if has_counts else bounds.new_zeros(0)
    if dim is None:
        return values, inverse.view(input.shape) if has_inverse else inverse, counts
    return values.movedim(0, dim), inverse, counts


def _wanted(input: Tensor, dim: int | None, sorts: bool, has_inverse: bool, has_counts: bool) -> Any:
    results = _distinct(input, dim, sorts, has_inverse, has_counts)
    if results is NotImplemented:
        return results
    wanted = [result for result, is_wanted in zip(results, (True, has_inverse, has_counts), strict=True) if is_wanted]
    return tuple(wanted) if len(wanted) > 1 else wanted[0]


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    return _wanted(input, dim, True, return_inverse, return_counts)


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _wanted(input, dim, False, return_inverse, return_counts)


def _unique2(input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> Any:
    return _distinct(input, None, True, return_inverse, return_counts)


def _unique_dim(input: Tensor, dim: int, *options: bool, **named_options: bool) -> Any:
    return _distinct(input, dim, True, True, True)


def _unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    if dim is None or (dim == 0 and input.ndim == 1):
        return _distinct(input, None, False, return_inverse, return_counts)
    return _distinct(input, dim, False, True, True)


def _public(**replacements: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
    return {getattr(owner, name): it for name, it in replacements.items() for owner in (torch, Tensor)}


# For calls into torch. In their place, a path has the read and the calls that follow it.
DIFFERENTIABLE: dict[Any, Callable[..., Any]] = {
    **_public(nonzero=nonzero, masked_select=masked_select, repeat_interleave=repeat_interleave),
    **_public(argwhere=lambda input: nonzero(input)),
    torch.where: where,
    Tensor.__getitem__: getitem,
    aten.index.Tensor: index,
}
# These replace a call only if it needs no gradient, since PyTorch refuses to give one.
UNDIFFERENTIABLE = _public(bincount=bincount, unique=unique, unique_consecutive=unique_consecutive)
# No bound is known for the sizes that these read.
UNBOUNDED = _public(bincount=bincount, repeat_interleave=repeat_interleave)
# For the operators that any other call dispatches. No path can have such a call.
OPERATORS: dict[Any, Callable[..., Any]] = {
    aten.nonzero.default: nonzero,
    aten.masked_select.default: masked_select,
    aten.index.Tensor: index,
    aten.bincount.default: bincount,
    aten.repeat_interleave.Tensor: repeated_positions,
    aten._unique2.default: _unique2,
    aten.unique_dim.default: _unique_dim,
    aten.unique_consecutive.default: _unique_consecutive,
}
