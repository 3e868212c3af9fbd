"""Copies all the state that a function can reach, and puts it back into the very same objects.

Eager mode and compiled code can then start from one state, and the step's guards see its objects as a program has them.
The walk goes through closures, the globals that the user's code names, containers and attributes. Iterators, files and
other objects that keep their state in C are left as they are.
"""

import argparse
import collections
import functools
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._native import MISSING, Dispatcher, Error, is_plain
from .._sites import is_library_file, is_library_module
from .._tensors import is_leaf, storage_of

Children = Iterable[tuple[str, object]]

_ATOMS = (type(None), str, bytes, torch.dtype, torch.device)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)


@functools.cache
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = (name for constant in code.co_consts if type(constant) is types.CodeType for name in _names_in(constant))
    return tuple(dict.fromkeys((*code.co_names, *inner)))


def _is_users_file(file: str | None) -> bool:
    return file is not None and not is_library_file(file) and "-packages/" not in file


def _is_users_module(module: object) -> bool:
    return getattr(module, "__name__", None) == "__main__" or _is_users_file(getattr(module, "__file__", None))


def _bytes_of(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _same_objects(ours: list[Any], theirs: list[Any]) -> bool:
    return len(ours) == len(theirs) and all(a is b for a, b in zip(ours, theirs, strict=True))


def _read_slot(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # the latter is an empty cell's
        return MISSING


def generators() -> dict[str, object]:
    """The ones that any function can draw from."""
    found: dict[str, object] = {"PyTorch's generator": torch.default_generator, "random": vars(random)["_inst"]}
    if numpy_random := sys.modules.get("numpy.random"):
        found["numpy.random"] = numpy_random.mtrand._rand
    return found


class Snapshot:
    def __init__(self, roots: Mapping[str, object]) -> None:
        self.values: dict[str, Tensor | bool | int | float] = {}  # copies, by their paths
        self.objects: dict[int, tuple[str, object]] = {}  # all that was met, by identity, with its first path
        self.tensors: list[Tensor] = []
        self._undo: list[Callable[[], object]] = []
        self._storages: dict[int, Tensor] = {}
        self._numpy: Any = sys.modules.get("numpy")
        waiting = list(roots.items())[::-1]
        with torch.no_grad():
            while waiting:
                path, value = waiting.pop()
                if type(value) in (bool, int, float):
                    self.values[path] = value  # type: ignore[assignment]
                elif not isinstance(value, _ATOMS) and id(value) not in self.objects:
                    self.objects[id(value)] = path, value
                    # Modules go first, so that their parameters get the usual names.
                    children = sorted(self._visit(path, value), key=lambda it: not isinstance(it[1], torch.nn.Module))
                    waiting += children[::-1]

    def restore(self) -> None:
        with torch.no_grad():
            for undo in self._undo:
                undo()

    def _visit(self, path: str, value: Any) -> Iterator[tuple[str, object]]:
        if isinstance(value, Tensor):
            yield from self._tensor(path, value)
        elif isinstance(value, dict):
            self.values[f"len({path})"] = len(value)
            yield from ((f"{path}[{self._key(key, at)}]", item) for at, (key, item) in enumerate(self._dict(value)))
        elif isinstance(value, list | tuple | set | collections.deque):
            yield from self._collection(path, value)
        elif isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, types.MethodType):
            yield from (("self", value.__self__), (path, value.__func__))
        elif isinstance(value, functools.partial):
            yield from ((f"{path}.{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
        elif isinstance(value, Dispatcher | staticmethod | classmethod):
            yield f"{path}.__wrapped__", value.__wrapped__  # type: ignore[union-attr]
        elif isinstance(value, type):
            yield from self._class(value)
        elif not self._native_state(path, value) and not isinstance(value, types.ModuleType):
            yield from self._instance(path, value)

    def _key(self, key: object, position: int) -> str:
        if id(key) in self.objects and isinstance(key, Tensor):
            return self.objects[id(key)][0]
        return repr(key) if type(key) in (str, int, bool, float) else f"#{position}"

    # Containers

    def _dict(self, mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
        keys, items = list(mapping), list(mapping.values())

        def undo() -> None:
            if not (_same_objects(list(mapping), keys) and _same_objects(list(mapping.values()), items)):
                mapping.clear()
                for key, item in zip(keys, items, strict=True):
                    mapping[key] = item

        self._undo.append(undo)
        return list(zip(keys, items, strict=True))

    def _collection(self, path: str, collection: Any) -> Children:
        items = list(collection)
        self.values[f"len({path})"] = len(items)

        def undo() -> None:
            if not _same_objects(list(collection), items):
                collection.clear()
                collection.update(items) if isinstance(collection, set) else collection.extend(items)

        self._undo.append(undo)
        return () if isinstance(collection, set) else ((f"{path}[{at}]", item) for at, item in enumerate(items))

    def _slot(self, owner: object, name: str, read: Callable[[Any, str], object] = _read_slot) -> object:
        """An attribute, whose owner may have others that are none of the step's business."""
        contents = read(owner, name)

        def undo() -> None:
            if read(owner, name) is not contents:
                delattr(owner, name) if contents is MISSING else setattr(owner, name, contents)

        self._undo.append(undo)
        return contents

    # Code

    def _function(self, function: types.FunctionType) -> Children:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield name, self._slot(cell, "cell_contents")
        if _is_users_file(code.co_filename):
            yield f"{function.__name__}.__defaults__", function.__defaults__
            yield f"{function.__name__}.__kwdefaults__", function.__kwdefaults__
            yield from ((f"{function.__name__}.{name}", item) for name, item in self._dict(vars(function)))
            yield from self._globals("", function.__globals__, _names_in(code), set())

    def _globals(self, prefix: str, variables: dict[str, Any], names: tuple[str, ...], seen: set[int]) -> Children:
        seen.add(id(variables))
        saved = {name: variables[name] for name in names if name in variables}

        def undo() -> None:
            for name in variables.keys() & set(names) - saved.keys():
                del variables[name]
            variables.update(saved)

        self._undo.append(undo)
        for name, value in saved.items():
            if not isinstance(value, types.ModuleType):
                yield prefix + name, value
            elif _is_users_module(value) and id(vars(value)) not in seen:
                yield from self._globals(f"{prefix}{name}.", vars(value), names, seen)

    def _class(self, kind: type) -> Children:
        if _is_users_module(sys.modules.get(kind.__module__)):
            for name in [name for name, it in vars(kind).items() if not name.startswith("__") or callable(it)]:
                yield f"{kind.__name__}.{name}", self._slot(kind, name, lambda it, key: vars(it).get(key, MISSING))
            yield from ((base.__name__, base) for base in kind.__bases__)

    # Objects

    def _instance(self, path: str, value: Any) -> Children:
        kind = type(value)
        package = kind.__module__.partition(".")[0]
        if is_library_module(package) and package != "torch" and kind not in _NAMESPACES:
            return
        for name, item in self._dict(vars(value)) if type(getattr(value, "__dict__", None)) is dict else ():
            if isinstance(value, torch.nn.Module) and name in ("_parameters", "_buffers", "_modules"):
                yield from ((f"{path}.{key}", part) for key, part in self._dict(item))
            elif isinstance(item, dict) and not item:  # a module has a dozen of these, for hooks
                self._dict(item)
            else:
                yield f"{path}.{name}", item
        for name in getattr(kind, "__slots__", ()):
            yield f"{path}.{name}", self._slot(value, name)
        yield kind.__name__, kind

    def _native_state(self, path: str, value: Any) -> bool:
        """Gives False unless it is a generator or an array."""
        numpy = self._numpy
        if isinstance(value, torch.Generator):
            self.values[path] = state = value.get_state()
            self._undo.append(functools.partial(value.set_state, state))
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self._undo.append(functools.partial(value.setstate, value.getstate()))
        elif not numpy or not type(value).__module__.startswith("numpy"):
            return False
        elif isinstance(value, numpy.ndarray) and value.flags.writeable:
            self._undo.append(functools.partial(numpy.copyto, value, copy := value.copy()))
            if copy.dtype.kind in "bif" and copy.dtype.isnative:
                self.values[path] = torch.from_numpy(copy)
        elif isinstance(value, numpy.random.RandomState):
            self._undo.append(functools.partial(value.set_state, value.get_state(legacy=False)))
        elif isinstance(value, numpy.random.Generator):
            self._slot(value.bit_generator, "state")
        return True

    def _tensor(self, path: str, tensor: Tensor) -> Children:
        if torch.nn.parameter.is_lazy(tensor):
            raise Error(f"{path} belongs to a lazy module that has not run yet; call the step once first")
        self.tensors.append(tensor)
        if is_plain(tensor):
            self.values[path] = self._copy_plain(tensor)
        elif tensor.is_sparse:
            self.values[path] = tensor.to_dense()
            self._undo.append(functools.partial(tensor.copy_, tensor.clone()))
        self.values[f"{path}.requires_grad"] = tensor.requires_grad
        if is_leaf(tensor):
            self._slot(tensor, "requires_grad")
            yield f"{path}.grad", self._slot(tensor, "grad")

    def _copy_plain(self, tensor: Tensor) -> Tensor:
        alias, storage = tensor.data, storage_of(tensor)
        if storage not in self._storages:
            live = _bytes_of(tensor)
            saved = self._storages[storage] = live.clone()
            self._undo.append(lambda: torch.equal(live, saved) or live.copy_(saved))  # it may be read-only memory
        version = None if tensor.is_inference() else _torch.version(tensor)

        def undo() -> None:
            if not tensor.is_set_to(alias) and alias.numel() + tensor.numel():
                tensor.data = alias
            if version is not None:  # so that a graph which the caller holds can still be differentiated
                _torch.unsafe_set_version_counter((tensor,), (version,))

        self._undo.append(undo)
        memory = self._storages[storage].untyped_storage()
        return alias.new_empty(0).set_(memory, alias.storage_offset(), alias.shape, alias.stride())
