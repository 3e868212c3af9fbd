"""Memory that can change without any operator: NumPy's, or what was lent through DLPack or a pointer.

A waiting operation reads a snapshot of such a tensor. One that writes to it, or takes a small part of a large one,
runs at once.
"""

import torch
from torch import Tensor

from .._tensors import span_of

_SMALL_BYTES = 1 << 20  # copied in less time than a fragment of its own would cost


def lend(tensor: Tensor) -> None:
    """The mark is an attribute, as the key of a call sees whether a storage has any."""
    vars(tensor.untyped_storage())["is_lent"] = True


def may_change_unseen(tensor: Tensor) -> bool:
    """Weights that are mapped from a file look the same, and large ones are too dear to copy in every step."""
    storage = tensor.untyped_storage()
    if storage.resizable() and not vars(storage):
        return False
    return tensor.nbytes <= _SMALL_BYTES or not isinstance(tensor, torch.nn.Parameter)


def dwarfs(tensor: Tensor, result_bytes: int) -> bool:
    return span_of(tensor) * tensor.element_size() > max(_SMALL_BYTES, 16 * result_bytes)


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.detach().as_strided((span_of(tensor),), (1,)).view(torch.uint8)


def snapshot(tensor: Tensor) -> Tensor:
    return _bytes_of(tensor).clone().view(tensor.dtype).as_strided(tensor.shape, tensor.stride())


def is_current(copy: Tensor, tensor: Tensor) -> bool:
    return torch.equal(_bytes_of(copy), _bytes_of(tensor))
