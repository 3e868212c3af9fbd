"""What Python's object protocols read: attributes, truth, iteration, hashing and all else that C does with an operand.

A special method that is written in Python needs nothing here but a guard on its class, since it is watched in its turn.
"""

import collections
import functools
import gc
import itertools
import types
from typing import Any

import torch

from .. import _native, _torch
from .._native import MISSING, class_attribute
from .heap import CONTAINERS, VIEWS, Heap, container_class, is_native_iterator, members_of
from .sources import Obstacle, Opcode, is_a, is_atom, is_number
from .tensors import Tensors

_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_TUPLE_FIELD = type(collections.namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
_CALLABLES = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, *_NATIVE_METHODS)

# Classes written in C whose instances have no state but what is guarded here.
_TRANSPARENT = frozenset(
    {object, type, int, float, str, bytes, slice, *CONTAINERS, collections.OrderedDict, collections.defaultdict}
    | {types.SimpleNamespace, types.ModuleType, types.GenericAlias, types.UnionType}
    | {torch.Generator, torch.finfo, torch.iinfo, type(_torch.TensorBase)}
)
# Those whose fields can be read again without effect. The fields of a fresh one lead to nothing old that has no source.
_WITH_PLAIN_FIELDS = _TRANSPARENT | {
    types.CodeType,
    types.FunctionType,
    types.MethodType,
    types.BuiltinFunctionType,
    functools.partial,
}
# Iterators that only pass on what they were made from.
_ADAPTERS = (
    zip,
    enumerate,
    reversed,
    map,
    filter,
    itertools.chain,
    itertools.islice,
    itertools.repeat,
    itertools.product,
)


def is_python_function(value: object) -> bool:
    return type(value) is types.FunctionType or (type(value) is types.MethodType and is_python_function(value.__func__))


def _is_exception_class(kind: type) -> bool:
    return issubclass(kind, BaseException) and kind.__module__ == "builtins"


def _is_transparent(kind: type) -> bool:
    return kind in _TRANSPARENT or _is_exception_class(kind) or kind.__module__ == "torch.return_types"


def _is_written_in_python(kind: type) -> bool:
    """Whether the class adds no special method to its bases but what is watched or known."""
    if not _native.is_mutable_class(kind):
        return False
    for name, member in vars(kind).items():
        if name.startswith("__") and callable(member) and not is_a(member, (types.FunctionType, staticmethod, type)):
            owner = getattr(member, "__objclass__", None) or getattr(member, "__self__", None)
            if not (is_a(owner, type) and owner in _TRANSPARENT) and type(member).__module__ != "typing":
                return False
    return True


class Objects:
    def __init__(self, heap: Heap, tensors: Tensors) -> None:
        self.heap, self.tensors = heap, tensors
        # Set when C code may call Python and use what that returns. The interpreter resets it for each instruction.
        self.may_call_back = False
        self.predicates: set[int] = set()  # ids of the code whose results a filter tests, whenever it is advanced
        self._plain: set[int] = set()

    def require_plain(self, value: object) -> None:
        """Its class must be made of transparent ones and of Python."""
        kind = self.heap.class_of(value)
        if id(kind) not in self._plain:
            if not all(_is_transparent(base) or _is_written_in_python(base) for base in kind.__mro__):
                raise Obstacle(f"uses {self.heap.path_of(value)}, whose class {kind.__name__} is not written in Python")
            self._plain.add(id(kind))

    def consume(self, *values: object) -> None:
        """Guards all that C code without effects could learn from these, however deep it looks."""
        seen: dict[int, object] = {}
        work = list(values)
        while work:
            value = work.pop()
            if id(value) not in seen and not is_atom(value):
                seen[id(value)] = value
                work += self._consume(value)

    def _consume(self, value: Any) -> tuple[object, ...]:
        """Gives the parts."""
        heap = self.heap
        if is_number(value):
            heap.fix(value)
            return ()
        if is_a(value, torch.Tensor):
            self.tensors.use(value)
            return ()
        if type(value) not in CONTAINERS:
            self.may_call_back = True
        if type(value) in (*_CALLABLES, types.GeneratorType):
            heap.fix(value)
            return ()
        if is_native_iterator(value):
            self._require_known_iterator(value)
            return tuple(gc.get_referents(value))
        self.require_plain(value)
        if is_a(value, CONTAINERS):
            heap.read_all(value)
            return (*members_of(value), *dict.values(value)) if is_a(value, dict) else members_of(value)
        if type(value) is slice:
            return value.start, value.stop, value.step
        heap.fix(value)
        if is_a(value, type):
            heap.read_class(value)
        elif is_a(value, BaseException):
            heap.require_fresh(value)
            return (value.args,)
        return (heap.namespace(value),) if is_a(value, types.SimpleNamespace) else ()

    def _require_known_iterator(self, value: object) -> None:
        """It is fresh, so what it was made from has been guarded."""
        if not (type(value) in _ADAPTERS or type(value).__module__ == "builtins"):
            raise Obstacle(f"iterates over a {type(value).__name__}")

    def hash(self, key: Any) -> None:
        if is_a(key, torch.Tensor):
            self.heap.class_of(key)
            self.heap.fix(key)
        elif type(key) is tuple:
            for part in key:
                self.hash(part)
        else:
            self.consume(key)

    def key(self, container: object, key: Any) -> None:
        """A key of a dict or a set."""
        self.hash(key)
        if self.heap.find(container):
            self.heap.require_plain_key(key)
            if not self._lasts(key):
                raise Obstacle(f"uses a new {type(key).__name__} as a key of {self.heap.path_of(container)}")

    def _lasts(self, key: Any) -> bool:
        if type(key) is tuple:
            return all(map(self._lasts, key))
        return is_atom(key) or is_number(key) or self.heap.find(key) is not None

    def test(self, value: Any) -> None:
        """Its truth."""
        if is_number(value):
            if self.heap.find(value):
                self.heap.derive(bool, (value,), bool(value))
        elif is_a(value, torch.Tensor):
            self.tensors.use(value)
        elif not (is_atom(value) or type(value) in _CALLABLES or is_native_iterator(value)):
            self.measure(value)

    def measure(self, value: Any) -> None:
        """Its length."""
        self.may_call_back = True
        if is_a(value, torch.Tensor):
            self.tensors.use(value)
        elif not (is_atom(value) or is_a(value, VIEWS)):
            self.require_plain(value)
            if is_a(value, CONTAINERS):
                self.heap.length(value)

    def iterate(self, value: Any) -> None:
        """Its items are handed on, and not looked into."""
        if is_a(value, torch.Tensor):
            self.tensors.use(value)
        elif is_native_iterator(value):
            self._require_known_iterator(value)
        elif not is_atom(value):
            self.require_plain(value)
            if is_a(value, CONTAINERS):
                self.heap.read_all(value)

    def merge(self, mapping: object) -> None:
        """Its keys and values are put in a dict."""
        if not is_a(mapping, dict):
            raise Obstacle(f"makes a dict of {self.heap.path_of(mapping)}")
        self.iterate(mapping)

    # Items of the built-in containers

    def load_item(self, container: Any, key: Any) -> None:
        heap = self.heap
        if is_a(container, dict):
            self.key(container, key)
            heap.item(container, key)
        elif is_a(container, (set, frozenset)):
            self.key(container, key)
            heap.read_keys(container)
        elif type(key) is int:
            heap.fix(key)
            length = heap.length(container)
            if -length <= key < length:
                heap.item(container, key % length)
        else:
            self.consume(key)
            heap.read_all(container)

    def store_item(self, container: Any, key: Any) -> None:
        if is_a(container, dict):
            self.key(container, key)
        elif self.heap.find(container) and type(key) is int and container_class(container) is list:
            self.heap.fix(key)
            length = self.heap.length(container)
            if not -length <= key < length:
                return
            key %= length
        else:
            self.heap.require_fresh(container)
            self.consume(key)
        self.heap.store(Opcode.ITEM, container, key)

    # Attributes

    def load_attribute(self, value: Any, name: str) -> None:
        kind = self.heap.class_of(value)
        lookup = class_attribute(kind, "__getattribute__")
        if not is_a(lookup, types.FunctionType):
            owner = getattr(lookup, "__objclass__", None)
            if owner is type:
                self._load_from_class(value, name)
            elif owner is super:
                self.load_inherited(value.__thisclass__, value.__self__, name)
            elif owner is types.MethodType and class_attribute(kind, name) is MISSING:
                self.load_attribute(value.__func__, name)
            elif owner in (types.MethodType, types.ModuleType) or _native.is_generic_lookup(lookup):
                self.load_from_instance(value, name)
            else:
                raise Obstacle(f"reads {name} of {self.heap.path_of(value)}, a {kind.__name__}")
        self._require_python(class_attribute(kind, "__getattr__"))

    def load_from_instance(self, value: Any, name: str) -> None:
        """`object.__getattribute__`"""
        member = class_attribute(self.heap.class_of(value), name)
        if not self._is_data_descriptor(member):
            namespace = self.heap.namespace(value)
            if namespace is not None and self.heap.item(namespace, name) is not MISSING:
                return
            if namespace is not None and member is MISSING and is_a(value, types.ModuleType):
                self._require_python(self.heap.item(namespace, "__getattr__"))
        self._bind(member, value, type(value), name)

    def load_inherited(self, after: type, value: Any, name: str) -> None:
        """`super(after, value).name`"""
        is_class = is_a(value, type) and after in value.__mro__
        kind = value if is_class else self.heap.class_of(value)
        self.heap.read_class(kind)
        bases = kind.__mro__[kind.__mro__.index(after) + 1 :]
        member = next((vars(base)[name] for base in bases if name in vars(base)), MISSING)
        self._bind(member, MISSING if is_class else value, kind, name)

    def _load_from_class(self, kind: type, name: str) -> None:
        self.heap.read_class(kind)
        own, of_metaclass = class_attribute(kind, name), class_attribute(type(kind), name)
        if type(of_metaclass) in _FIELDS:
            if name not in ("__name__", "__qualname__", "__module__", "__mro__", "__bases__", "__class__"):
                raise Obstacle(f"reads {kind.__name__}.{name}")
        elif own is MISSING or self._is_data_descriptor(of_metaclass):
            self._bind(of_metaclass, kind, type(kind), name)
        else:
            self._bind(own, MISSING, kind, name)

    def _is_data_descriptor(self, member: object) -> bool:
        kind = type(member)
        self.heap.read_class(kind)
        is_written = any(class_attribute(kind, name) is not MISSING for name in ("__set__", "__delete__"))
        return is_written and class_attribute(kind, "__get__") is not MISSING

    def _bind(self, member: Any, instance: Any, kind: type, name: str) -> None:
        """What becomes of a member of a class when it is read through `instance`, or through the class if MISSING."""
        if member is MISSING or type(member) in _NATIVE_METHODS:
            return
        path = f"{kind.__name__}.{name}"
        if type(member) in (classmethod, staticmethod):
            self.heap.hold(member.__func__, path)
            if type(member) is classmethod:
                self._require_python(member.__func__)
        elif instance is MISSING and type(member) in (_TUPLE_FIELD, *_FIELDS):
            self.heap.hold(member, path)
        elif class_attribute(self.heap.class_of(member), "__get__") is property.__get__:
            self.heap.hold(member, path)
            self._require_python(member.fget)
        elif type(member) in _FIELDS:
            self._load_field(instance, member)
        elif type(member) is not _TUPLE_FIELD:
            self.heap.hold(member, path)
            if type(member) is not types.FunctionType and type(member).__name__ != "instancemethod":
                self._require_python(class_attribute(self.heap.class_of(member), "__get__"))

    def _load_field(self, value: Any, field: Any) -> None:
        owner, name = field.__objclass__, field.__name__
        if name == "__dict__":
            self.heap.namespace(value)
        elif name == "__class__" or is_atom(value):
            pass
        elif owner is _torch.TensorBase:
            self.tensors.load_field(value, field)
        elif is_number(value):
            self.heap.fix(value)
        elif name in ("__globals__", "__builtins__", "__closure__", "__traceback__", "__context__"):
            raise Obstacle(f"reads {name}")
        elif owner is _torch.FunctionBase:
            self.heap.require_fresh(value)
        elif owner in _WITH_PLAIN_FIELDS or _is_transparent(owner) or _is_written_in_python(owner):
            self.heap.field(value, field)
        else:
            raise Obstacle(f"reads {name} of {self.heap.path_of(value)}, a {owner.__name__}")

    def store_attribute(self, value: Any, name: str) -> None:
        """`object.__setattr__`"""
        member = class_attribute(self.heap.class_of(value), name)
        setter = class_attribute(type(member), "__set__")
        self.heap.read_class(type(member))
        if setter is MISSING:
            namespace = self.heap.namespace(value)
            if namespace is not None:
                self.heap.store(Opcode.ITEM, namespace, name)
        elif type(member) is property:
            self._require_python(member.fset)
        elif type(member) not in _FIELDS:
            self.heap.hold(member, f"{type(value).__name__}.{name}")
            self._require_python(setter)
        elif member.__objclass__ is _torch.TensorBase:
            self.tensors.store_field(value, member)
        elif type(member) is types.MemberDescriptorType and _is_written_in_python(member.__objclass__):
            self.heap.store(Opcode.FIELD, value, member)
        elif member.__objclass__ in (_torch.FunctionBase, types.FunctionType):
            self.heap.require_fresh(value)
        else:
            raise Obstacle(f"sets {name} of {self.heap.path_of(value)}")

    def _require_python(self, function: Any) -> None:
        """C code may call it, where no instruction would show the call."""
        if function is not MISSING and function is not None and type(function) is not types.FunctionType:
            raise Obstacle(f"reaches {getattr(function, '__qualname__', type(function).__name__)} through an attribute")
