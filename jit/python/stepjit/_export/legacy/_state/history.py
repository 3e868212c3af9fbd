"""What earlier recordings of a step found, which tells the values that change from those that can be baked in."""

import weakref

import torch
from torch import Tensor

from .._scalars import is_number

ATOMS = frozenset((type(None), bool, int, float, str, bytes, torch.dtype, torch.layout, torch.memory_format))


class History:
    def __init__(self, integers_are_sizes: bool) -> None:
        self.integers_are_sizes = integers_are_sizes  # as among the inputs of a graph with symbolic sizes
        self._found: dict[str, object] = {}
        self._changed: set[str] = set()
        self._unreached: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.changes: list[str] = []  # the paths, each when it first changed
        self.replaced_tensors = 0
        self.lazy_tensors: set[int] = set()  # the ids of those that have had a chance to be initialised

    def has_met(self, tensor: Tensor) -> bool:
        is_known = self._unreached.get(id(tensor)) is tensor
        self._unreached[id(tensor)] = tensor
        return is_known

    def has_changed(self, path: str, value: object) -> bool:
        key = value if type(value) in ATOMS or is_number(value) else (id(value),)
        old = self._found.setdefault(path, key)
        if old is not key and (type(old) is not type(key) or old != key):
            self._found[path] = key
            self.replaced_tensors += isinstance(value, Tensor) and (
                path not in self._changed or isinstance(value, torch.nn.Parameter)
            )
            self.changes += [path] * (path not in self._changed)
            self._changed.add(path)
        return path in self._changed
