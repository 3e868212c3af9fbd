"""The objects that were there before the watched call, and what it has read from them and stored in them.

An object is *old* once it has a source, and *fresh* otherwise. Fresh objects need no guards, since every call makes
them anew. So an old object must get its source before the step's code gets hold of it: each way of taking one object
out of another goes through here, or is an obstacle. No reference to a fresh object is kept, save to numbers.
"""

import operator
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .. import _native
from .._native import MISSING, class_attribute
from .._sites import Site, current_site, is_library_module
from .sources import Obstacle, Opcode, Source, is_a, is_atom, is_number

_REGISTRIES = ("._modules", "._parameters", "._buffers")  # whose items a module shows as its attributes
_LAZY_IMPORT = getattr(types, "LazyImportType", None)

CONTAINERS = (dict, list, tuple, set, frozenset)
VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
CELL_CONTENTS = vars(types.CellType)["cell_contents"]


class Store(NamedTuple):
    """A place in an old object that the call has written."""

    opcode: Opcode  # ITEM or FIELD
    owner: Source
    key: Any
    path: str
    is_new: bool  # whether the place was empty
    site: Site

    def value(self) -> Any:
        return _peek(self.opcode, self.owner.value, self.key)


def _peek(opcode: Opcode, owner: Any, key: Any) -> Any:
    if opcode is Opcode.ITEM:
        return dict.get(owner, key, MISSING) if is_a(owner, dict) else container_class(owner).__getitem__(owner, key)
    try:
        return key.__get__(owner)
    except AttributeError:
        return MISSING


def container_class(container: object) -> Any:
    return next(kind for kind in (OrderedDict, *CONTAINERS) if is_a(container, kind))


def members_of(container: object) -> tuple[Any, ...]:
    """A dict's keys, or the items of another container, whatever a subclass may have overridden."""
    return tuple(container_class(container).__iter__(container))


def is_native_iterator(value: object) -> bool:
    """Whether it gives objects from a place that cannot be seen."""
    advance = class_attribute(type(value), "__next__")
    return is_a(value, VIEWS) or not (advance is MISSING or is_a(advance, types.FunctionType))


def _tells_if_unchanged(kind: type) -> Callable[[], bool]:
    def contents() -> list[object]:
        return [part for base in kind.__mro__ for part in (base, *vars(base), *vars(base).values())]

    def is_unchanged() -> bool:
        now = contents()
        return len(now) == len(then) and all(map(operator.is_, now, then))

    then = contents()
    return is_unchanged


class Heap:
    # Checking a guard takes about 10 ns, so this many take as long as following a hundred operators does.
    max_sources = 50_000

    def __init__(self) -> None:
        self.sources: list[Source] = []  # each after its operands
        self.stores: dict[object, Store] = {}
        self.names: dict[tuple[Source, object], str] = {}  # of places that the user knows by a name of their own
        self._old: dict[int, Source] = {}
        self._loads: dict[object, Source] = {}
        self._checks: dict[tuple[Opcode, int], Source] = {}
        self._namespaces: set[Source] = set()  # dicts whose keys the user thinks of as attributes or variables
        self._unversioned: set[int] = set()  # the classes that are guarded by their contents

    def find(self, value: object) -> Source | None:
        source = self._old.get(id(value))
        if source is None and is_a(value, (type, types.ModuleType)):  # a call that makes one has no proof
            return self.hold(value, str(getattr(value, "__name__", "a module")))
        return source

    def path_of(self, value: object) -> str:
        source = self._old.get(id(value))
        return source.path if source else f"a {type(value).__name__}"

    def add(self, source: Source) -> Source:
        if len(self.sources) >= self.max_sources:
            raise Obstacle("reads too many objects to guard")
        self.sources.append(source)
        value = source.value
        if type(value) is _LAZY_IMPORT:  # the step would get hold of what it stands for
            raise Obstacle(f"imports {source.path}")
        source.is_internal |= source.owner is not None and source.owner.is_internal
        if is_atom(value):
            source.is_fixed = True
            for size in filter(is_number, value if type(value) is torch.Size else ()):
                self.hold(size, source.path)
        elif id(value) in self._old:
            source.twin = self._old[id(value)]
            source.twin.is_fixed |= source.is_fixed
        else:
            self._old[id(value)] = source
            self._adopt_parts(source)
        return source

    def _adopt_parts(self, source: Source) -> None:
        """Some objects give up their parts in too many ways to follow."""
        value = source.value
        if is_a(value, tuple):
            self.read_all(value)
        elif type(value) in (types.MethodType, slice):
            for name in ("start", "stop", "step") if type(value) is slice else ("__self__", "__func__"):
                self.field(value, class_attribute(type(value), name))
        elif type(value) in (types.BuiltinMethodType, types.MethodWrapperType):
            source.is_fixed = True
            if not self.find(value.__self__):
                self.hold(value.__self__, f"{source.path}.__self__")
        elif is_native_iterator(value) or type(value) is super:
            raise Obstacle(f"uses {source.path}, a {type(value).__name__} from before the call")

    def hold(self, value: object, path: str, is_internal: bool = False) -> Source:
        """Makes an object old which every call that gets this far finds in the same way."""
        source = self._old.get(id(value)) or self.add(
            Source(Opcode.VALUE, (value,), value, path, is_internal=is_internal)
        )
        source.is_fixed = True
        return source

    def hold_namespace(self, namespace: dict[str, Any], is_internal: bool) -> None:
        if type(namespace) is not dict:
            raise Obstacle(f"runs code whose globals are a {type(namespace).__name__}")
        self._namespaces.add(self.hold(namespace, "", is_internal))

    def fix(self, value: object) -> None:
        """Notes that the call depends on which object, or which number, this is."""
        if source := self._old.get(id(value)):
            source.is_fixed = True
            for operand in source.operands if source.is_late else ():  # only compiled code can check these
                if type(operand) is Source:
                    self.fix(operand.value)

    def check(self, opcode: Opcode, path: str, subject: object, *others: object, detail: tuple[int, ...] = ()) -> bool:
        """Says whether it is the first such check of its subject."""
        is_internal = (
            subject.is_internal
            if type(subject) is Source
            else is_library_module(getattr(subject, "__module__", "torch"))
        )
        check = Source(opcode, (subject, *others), None, path, is_internal=is_internal, detail=detail)
        first = self._checks.setdefault((opcode, id(subject)), check)
        if first is check:
            self.sources.append(check)
        elif first.detail != detail or not _native.is_same(first.operands[1:], others):
            raise Obstacle(f"depends on {path}, which changes while it runs")
        return first is check

    def ask(self, path: str, function: Callable[..., Any], *args: object) -> Source:
        """Guards what a function without effects gives, as of the first time that it is asked."""
        key = (function, *(id(arg) if id(arg) in self._old else arg for arg in args))
        if key not in self._loads:
            operands = (function, *(self._old.get(id(arg), arg) for arg in args))
            self._loads[key] = self.add(Source(Opcode.CALL, operands, function(*args), path, is_fixed=True))
        return self._loads[key]

    def derive(self, function: Callable[..., Any], args: tuple[object, ...], value: object) -> None:
        """Notes that a pure function of numbers, some of them old, has given `value`."""
        sources = [self._old.get(id(arg)) for arg in args]
        operands = tuple(source or arg for source, arg in zip(sources, args, strict=True))
        path = f"{function.__name__}({', '.join(it.path if type(it) is Source else repr(it) for it in operands)})"
        is_late = any(source and source.is_late for source in sources)
        if not is_late or (is_number(value) and id(value) not in self._old):
            is_constant = any(value is operand for operand in operands)  # as min() may give, and it has other uses
            self.add(Source(Opcode.CALL, (function, *operands), value, path[:200], is_constant, is_late))
        elif function is not float:  # which has given its argument back
            for arg in args:
                self.fix(arg)

    # Reading. Each of these also takes a fresh object, and then guards nothing.

    def class_of(self, value: object) -> type:
        """Guards the class of an object, and all that is in it."""
        source = self._old.get(id(value))
        if source and _native.is_mutable_class(type(value)):
            self.check(Opcode.TYPE, f"the type of {source.path}", source, type(value))
        self.read_class(type(value))
        return type(value)

    def read_class(self, kind: type) -> None:
        if (Opcode.VERSION, id(kind)) not in self._checks and _native.is_mutable_class(kind):
            if version := _native.class_version(kind):
                self.check(Opcode.VERSION, f"the class {kind.__name__}", kind, detail=(version,))
            elif id(kind) not in self._unversioned:  # Python gives a class only so many versions
                self._unversioned.add(id(kind))
                self.ask(f"the class {kind.__name__}", _tells_if_unchanged(kind))

    def namespace(self, value: object) -> dict[str, Any] | None:
        """The dict that holds an object's attributes."""
        namespace = _native.instance_dict(value)
        if namespace is not None and (source := self.find(value)):
            self._load(Opcode.DICT, source, (), namespace, lambda: source.path)
            self._namespaces.add(self._old[id(namespace)])
        return namespace

    def item(self, container: object, key: object) -> Any:
        """`key` is a constant, and an index is within bounds."""
        return self._read(Opcode.ITEM, container, key)

    def field(self, value: object, descriptor: object) -> Any:
        return self._read(Opcode.FIELD, value, descriptor)

    def length(self, container: object) -> int:
        length: int = container_class(container).__len__(container)
        if source := self._old.get(id(container)):
            if any(store.is_new and store.owner is source for store in self.stores.values()):
                raise Obstacle(f"adds to {source.path}")
            self.check(Opcode.LENGTH, f"the length of {source.path}", source, detail=(length,))
        return length

    def read_keys(self, container: object) -> None:
        source = self._old.get(id(container))
        keys = members_of(container) if source and self.length(container) else ()
        if source and keys and self.check(Opcode.KEYS, f"the keys of {source.path}", source, keys):
            for key in keys:
                if not is_atom(key):
                    self.hold(key, f"a key of {source.path}")

    def read_all(self, container: object) -> None:
        if id(container) not in self._old:
            return
        if is_a(container, (list, tuple)):
            for index in range(self.length(container)):
                self.item(container, index)
            return
        self.read_keys(container)
        if is_a(container, dict):
            for key in members_of(container):
                self.require_plain_key(key)
                self.item(container, key)

    def require_plain_key(self, key: Any) -> None:
        """Guards look a key up again, which must not run the user's Python."""
        if is_a(key, tuple):
            for part in members_of(key):
                self.require_plain_key(part)
        for name in ("__hash__", "__eq__"):
            method = class_attribute(type(key), name)
            if is_a(method, types.FunctionType) and method.__module__ not in ("enum", "torch._tensor"):
                raise Obstacle(f"uses a {type(key).__name__} as a key")

    def _read(self, opcode: Opcode, container: object, key: object) -> Any:
        value, owner = _peek(opcode, container, key), self._old.get(id(container))
        if owner and (opcode, owner, key) not in self.stores:
            self._load(opcode, owner, (key,), value, lambda: self._path(opcode, owner, key))
        return value

    def _load(self, opcode: Opcode, owner: Source, key: tuple[Any, ...], value: Any, path: Callable[[], str]) -> Source:
        source = self._loads.get((opcode, owner, *key))
        if source is None:
            source = self._loads[opcode, owner, *key] = Source(opcode, (owner, *key), value, path())
            self.add(source)
        elif not _native.is_same(source.value, value):
            raise Obstacle(f"reads {source.path}, which changes while it runs")
        return source

    def _path(self, opcode: Opcode, owner: Source, key: Any) -> str:
        if (owner, key) in self.names:
            return self.names[owner, key]
        if opcode is Opcode.FIELD:
            return owner.path if key is CELL_CONTENTS else f"{owner.path}.{getattr(key, '__name__', 'item')}"
        if owner in self._namespaces and type(key) is str:
            return f"{owner.path}.{key}" if owner.path else key
        if owner.path.endswith(_REGISTRIES) and type(key) is str:
            return f"{owner.path.rpartition('.')[0]}.{key}"
        return f"{owner.path}[{repr(key) if is_atom(key) or is_number(key) else self.path_of(key)}]"

    # Writing

    def store(self, opcode: Opcode, container: object, key: object) -> None:
        """Comes before the store. A skipping call stores only what the place is left with."""
        owner = self.find(container)
        if owner and (opcode, owner, key) not in self.stores:
            is_new = opcode is Opcode.ITEM and _peek(opcode, container, key) is MISSING
            path = self._path(opcode, owner, key)
            self.stores[opcode, owner, key] = Store(opcode, owner, key, path, is_new, current_site())

    def first_read(self, opcode: Opcode, owner: Source, key: object) -> Source | None:
        """What the call found in a place, if it looked before it stored anything there."""
        return self._loads.get((opcode, owner, key))

    def require_fresh(self, value: object) -> None:
        if source := self.find(value):
            raise Obstacle(f"changes {source.path or 'its globals'}")
