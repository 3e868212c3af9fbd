"""Sources for what leaves a call: its result, and the values that it stores in old objects."""

import collections
import types
from typing import Any

from torch import Tensor

from .. import _native, _torch
from .._following import graphs
from .._native import MISSING
from .._tensors import flaw_of, is_stale_view
from .heap import CONTAINERS, Store, container_class, members_of
from .objects import Objects
from .sources import Obstacle, Opcode, Source, is_a, is_atom, is_number
from .storages import Storages
from .tensors import GRAD

_REBUILT = (collections.defaultdict, collections.OrderedDict, *CONTAINERS, types.SimpleNamespace, object)


def _instance(kind: type, base: Any, items: Any, attributes: dict[str, object], fields: dict[Any, object]) -> object:
    """Runs none of the class's own Python, whose outcome is what the other arguments are."""
    if base in (tuple, frozenset):
        instance = base.__new__(kind, items)
    else:
        instance = base.__new__(kind)
        if issubclass(base, dict):
            for key, value in items.items():
                base.__setitem__(instance, key, value)
        elif base in (list, set):
            base.__init__(instance, items)
    if attributes:
        _native.instance_dict(instance).update(attributes)  # type: ignore[union-attr]
    for field, value in fields.items():
        field.__set__(instance, value)
    return instance


class Results:
    def __init__(self, objects: Objects, storages: Storages) -> None:
        self.objects, self.heap, self.storages, self.work = objects, objects.heap, storages, storages.work
        self._verdicts: dict[Any, bool] = {}
        self._built: dict[int, tuple[object, Source | None]] = {}

    def build(self, value: Any, path: str) -> Any:
        """Gives a source, or a constant."""
        if is_atom(value):
            return value
        if source := self.heap.find(value):
            return source
        if is_number(value):
            return value
        if id(value) not in self._built:
            self._built[id(value)] = (value, None)
            self._built[id(value)] = (value, self._build_fresh(value, path))
        built = self._built[id(value)][1]
        if built is None:
            raise Obstacle(f"makes {path} contain itself")
        return built

    def store(self, store: Store, value: object, before: Source | None) -> None:
        """It is late, so that a call which fails has changed nothing."""
        if store.opcode is Opcode.FIELD:
            operands = (store.owner, store.key, value, before) if before else (store.owner, store.key, value)
            self.work.sources.append(Source(Opcode.STORE, operands, None, "", is_late=True))
        else:
            self.work.call(container_class(store.owner.value).__setitem__, store.owner, store.key, value, is_late=True)

    def _build_fresh(self, value: Any, path: str) -> Source:
        kind = type(value)
        if is_a(value, Tensor):
            return self._build_tensor(value, path)
        if kind is dict:
            return self._build_dict(value, path)
        if kind in CONTAINERS or kind.__module__ == "torch.return_types":
            members = self._build_items(value, path)
            return members if kind is tuple else self.work.call(kind, members)
        base = next(base for base in kind.__mro__ if not _native.is_mutable_class(base))
        if base not in _REBUILT:
            raise Obstacle(f"leaves a new {kind.__name__} in {path}")
        self.objects.require_plain(value)
        items = None
        if is_a(value, CONTAINERS):
            items = self._build_dict(value, path) if is_a(value, dict) else self._build_items(value, path)
        attributes = self.build(_native.instance_dict(value), path)
        return self.work.call(_instance, kind, base, items, attributes, self._build_fields(value, path))

    def _build_tensor(self, tensor: Tensor, path: str) -> Source:
        if type(tensor) is not Tensor or _native.instance_dict(tensor) or _torch.backward_hooks(tensor):
            raise Obstacle(f"leaves a new tensor with attributes or hooks in {path}")
        if flaw := flaw_of(tensor):
            raise Obstacle(f"leaves a tensor that {flaw} in {path}")
        if is_stale_view(tensor):
            raise Obstacle(f"leaves a view whose base has changed in {path}")
        is_bare = not tensor.requires_grad and tensor.grad is None
        source = self.storages.escaping(tensor, path, is_bare)
        if not tensor.is_leaf:
            if not graphs.is_spent(tensor, self._verdicts):
                raise Obstacle(f"leaves a tensor that can still be differentiated in {path}")
            self.work.call(graphs.mark_spent, source, type(tensor.grad_fn).__name__)
        elif not is_bare:
            self.work.call(Tensor.requires_grad_, source, tensor.requires_grad)
            self.work.call(GRAD.__set__, source, self.build(tensor.grad, path))
        return source

    def _build_items(self, container: object, path: str) -> Source:
        return self.work.call(_native.pack, *(self.build(item, path) for item in members_of(container)))

    def _build_dict(self, mapping: Any, path: str) -> Source:
        keys = members_of(mapping)
        for key in keys:
            self.heap.require_plain_key(key)
        return self._pair([self.build(key, path) for key in keys], [dict.get(mapping, key) for key in keys], path)

    def _build_fields(self, value: object, path: str) -> Source:
        """Its slots, and the like."""
        members = (member for base in type(value).__mro__ for member in vars(base).values())
        fields = [it for it in members if type(it) is types.MemberDescriptorType and it.__name__ != "__dict__"]
        contents = {field: it for field in fields if (it := self.heap.field(value, field)) is not MISSING}
        return self._pair(list(contents), list(contents.values()), path)

    def _pair(self, keys: list[object], values: list[object], path: str) -> Source:
        """It runs no Python, in which Ctrl-C could come between a call's work and its effects."""
        pairs = self.work.call(zip, self.work.call(_native.pack, *keys), self._build_items(values, path))
        return self.work.call(dict, pairs)
