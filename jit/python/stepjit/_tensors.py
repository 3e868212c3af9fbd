"""Which tensors compiled code can hold, and small questions about any tensor."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import _native, _torch

DTYPES = (
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
)
_MAX_RANK = 16

# The address of a storage, an offset into it, a dtype, sizes and strides.
Window = tuple[int, int, torch.dtype, torch.Size, tuple[int, ...]]


_native.connect(Tensor, DTYPES)


def flaw_of(tensor: Tensor) -> str | None:
    """Why compiled code cannot hold it, if it cannot."""
    if _native.is_plain(tensor):
        if tensor.dtype not in DTYPES:
            return f"has the dtype {tensor.dtype}"
        return "has too many dimensions" if tensor.ndim + tensor.is_complex() > _MAX_RANK else None
    if type(tensor) not in (Tensor, torch.nn.Parameter):
        return f"is of the tensor subclass {type(tensor).__name__}"
    if not tensor.is_cpu:
        return f"is on the device {tensor.device}"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return f"is {'nested' if tensor.is_nested else tensor.layout}, not dense"
    return "does not hold its values in plain memory"


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif type(value) is dict:
        yield from tensors_in(tuple(value.values()))


def is_stale_view(tensor: Tensor) -> bool:
    """Whether autograd refuses all questions about its history, as it does for some views once their base has changed.

    Those are the ones taken under `no_grad`, or several at a time. They are still good for work without gradients.
    """
    try:
        tensor.is_leaf  # noqa: B018
    except RuntimeError:
        return True
    return False


def is_leaf(tensor: Tensor) -> bool:
    try:
        return tensor.is_leaf
    except RuntimeError:  # a stale view
        return False


def node_of(tensor: Tensor) -> torch.autograd.graph.Node | None:
    return None if is_stale_view(tensor) else tensor.grad_fn


def grad_of(leaf: Tensor) -> Tensor | None:
    try:
        return leaf.grad
    except RuntimeError:  # it has become a stale view
        return None


def storage_of(tensor: Tensor) -> int:
    return _torch.cdata(tensor.untyped_storage())


def window_of(tensor: Tensor) -> Window:
    return (
        _torch.cdata(tensor.untyped_storage()),
        int(tensor.storage_offset()),
        tensor.dtype,
        tensor.size(),
        tensor.stride(),
    )


def has_aliases(tensor: Tensor) -> bool:
    """Whether another tensor lies on its storage."""
    storage = tensor.untyped_storage()
    return _torch.storage_use_count(_torch.cdata(storage)) > 2


def span_of(tensor: Tensor) -> int:
    """The elements from its first to its last."""
    steps = ((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return 1 + sum(steps) if tensor.numel() else 0


def tensor_of_argument(argument: Any) -> Tensor:
    """For compiled code, a pair is a tensor, and the sizes and then the strides to see its memory in."""
    if isinstance(argument, Tensor):
        return argument
    tensor, geometry = argument
    rank = len(geometry) // 2
    return tensor.data.as_strided(geometry[:rank], geometry[rank:])  # type: ignore[no-any-return]
