"""What a call reads and does. A function written in Python is watched in its turn, and any other needs a model."""

import collections
import functools
import itertools
import types
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from .. import _native, _torch
from .._native import MISSING, class_attribute
from .._sites import is_own_file
from . import natives, numerics
from .heap import CELL_CONTENTS, CONTAINERS
from .natives import DICTS, Native, methods
from .objects import Objects, is_python_function
from .sources import Obstacle, Then, is_a, is_atom, is_number
from .tensors import WITHOUT_DYNAMO
from .tracing import iterates_unseen

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Model = Callable[..., Then]

_NATIVE_FUNCTIONS = (
    types.BuiltinFunctionType,
    types.MethodWrapperType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)
_PLACEHOLDER = getattr(functools, "Placeholder", MISSING)
_MODELS: dict[Native, Model] = {}
_MODULES_OF_TRANSFORMS = [f"torch._functorch.{name}" for name in ("apis", "eager_transforms", "vmap")]


def is_transform(function: Any) -> bool:
    """Whether it is of torch.func, or was made by that. These have no effect but the operators that they call."""
    return type(function) is types.FunctionType and function.__globals__.get("__name__") in _MODULES_OF_TRANSFORMS


def _models(*functions: Native) -> Callable[[Model], Model]:
    """The model takes the function's own arguments."""

    def register(model: Model) -> Model:
        _MODELS.update(dict.fromkeys(functions, model))
        return model

    return register


class Calls:
    def __init__(self, objects: Objects) -> None:
        self.objects, self.heap, self.tensors = objects, objects.heap, objects.tensors
        self.settings: dict[tuple[Any, ...], object] = {}  # that the call has set: the query, and what it gave before

    def changed_settings(self) -> list[str]:
        return [query.__name__ for (query, *args), value in self.settings.items() if query(*args) != value]

    def call(self, function: Any, args: Args, kwargs: Kwargs) -> Then:
        kind = type(function)
        if kind is types.FunctionType:
            return self._call_python(function, args, kwargs)
        if kind is types.MethodType:
            return self.call(function.__func__, (function.__self__, *args), kwargs)
        if kind in _NATIVE_FUNCTIONS:
            self.heap.fix(function)
            native, bound = natives.identify(function)
            return self._call_native(native, (*bound, *args), kwargs)
        if is_a(function, (_torch.OpOverload, _torch.OpOverloadPacket)):
            self.heap.fix(function)
            return self._call_torch(str(function), args, kwargs)
        if kind is numerics.UFUNC:
            return self._call_numpy(function, args, kwargs)
        if kind is numerics.DISPATCHER:
            self.heap.fix(function)
            self.objects.consume(*args, *kwargs.values())
            self.expect_call(function._implementation)
            return None
        if is_a(function, _native.Dispatcher):  # another step, which within this one only calls its function
            self.expect_call(self.heap.item(self.heap.namespace(function), "__wrapped__"))
            return None
        return self.call_special(function, "__call__", args, kwargs)

    def expect_call(self, function: object) -> None:
        """Trusted code is going to call it."""
        is_direct = is_python_function(function)
        self.tensors.expect(function if is_direct else class_attribute(self.heap.class_of(function), "__call__"))

    def special_method(self, value: object, name: str) -> Any:
        """Python looks it up in the class alone. If it is MISSING, Python raises."""
        method = class_attribute(self.heap.class_of(value), name)
        if method is not MISSING and type(method) not in (types.FunctionType, *_NATIVE_FUNCTIONS[2:]):
            raise Obstacle(f"calls {type(value).__name__}.{name}")
        return method

    def call_special(self, value: object, name: str, args: Args = (), kwargs: Kwargs | None = None) -> Then:
        method = self.special_method(value, name)
        return None if method is MISSING else self.call(method, (value, *args), kwargs or {})

    def call_with_unseen_arguments(self, function: object) -> Then:
        """They come from an iterator."""
        if type(class_attribute(self.heap.class_of(function), "__call__")) is not types.FunctionType:
            self._require_watchable(function)
        return None

    def compute(self, function: Callable[..., Any], args: Args) -> Then:
        """A pure function. If it takes only numbers, a later call can apply it to others."""
        if not all(type(arg) in (int, float, bool) for arg in args):
            self.objects.consume(*args)
        elif any(map(self.heap.find, args)):
            return self.tensors.numbers.compute(function, args)
        return None

    def _call_python(self, function: types.FunctionType, args: Args, kwargs: Kwargs) -> Then:
        if function is torch.overrides.handle_torch_function:
            return self._call_torch(args[0].__name__, args[2:], kwargs)
        if function.__code__ is WITHOUT_DYNAMO:
            self.tensors.expect(function)
            return None
        if function in (_torch.OpOverload.__call__, _torch.OpOverloadPacket.__call__):
            return self._call_torch(str(args[0]), args[1:], kwargs)
        if is_own_file(function.__code__.co_filename):
            return self.tensors.call_own(function, args, kwargs, self.objects.consume)
        if iterates_unseen(function.__code__):
            self.objects.iterate(args[0])
        if is_transform(function):
            self._hand_to_transform([function, *args, *kwargs.values()])
        return None

    def _hand_to_transform(self, values: list[Any]) -> None:
        """It may call the functions among these, and look into all else. What it makes keeps them in a closure."""
        heap, seen = self.heap, set[int]()
        for value in values:
            if id(value) in seen:
                continue
            seen.add(id(value))
            if not callable(value):
                self.objects.consume(value)
            elif is_transform(value):
                cells, is_old = value.__closure__ or (), heap.find(value)
                heap.fix(value)
                for name, cell in zip(value.__code__.co_freevars, cells, strict=True) if is_old else ():
                    heap.hold(cell, name, is_internal=True)
                values += [heap.field(cell, CELL_CONTENTS) for cell in cells]
            else:
                heap.fix(value)
                self.expect_call(value)

    def _call_numpy(self, ufunc: object, args: Args, kwargs: Kwargs) -> Then:
        self.heap.fix(ufunc)
        values = [item for arg in (*args, *kwargs.values()) for item in (arg if type(arg) in (list, tuple) else [arg])]
        if not all(is_atom(value) or is_number(value) for value in values):
            raise Obstacle("calls NumPy on more than numbers")
        self.objects.consume(*args, *kwargs.values())

        def check(result: object) -> None:
            if type(result) not in numerics.SCALARS:
                raise Obstacle("has NumPy make an array")

        return check

    def _call_torch(self, name: str, args: Args, kwargs: Kwargs) -> Then:
        return self.tensors.call(name, args, kwargs, self.objects.consume)

    def _call_native(self, native: Native, args: Args, kwargs: Kwargs) -> Then:
        objects = self.objects
        owner = native[0] if type(native) is tuple else None
        if native == (numerics.UFUNC, "reduce"):
            return self._call_numpy(args[0], args[1:], kwargs)
        if native in _MODELS:
            return _MODELS[native](self, *args, **kwargs)
        if natives.is_torch_operator(native):
            return self._call_torch(natives.name_of(native).rpartition(".")[2], args, kwargs)
        if native in natives.ARITHMETIC and not kwargs:
            if native is float and args and is_a(args[0], torch.Tensor):
                return self._call_torch("__float__", args, {})
            return self.compute(native, args)
        if native in natives.PURE or (
            owner in natives.CLASSES_OF_PURE_METHODS and native not in natives.IMPURE_METHODS
        ):
            self._call_pure(native, args, kwargs)
        elif native in natives.INERT:
            for arg in args:
                self.heap.class_of(arg)
        elif native in natives.ITERATING:
            for arg in args[:1] if native is next else args:
                objects.iterate(arg)
            objects.consume(*kwargs.values())
            if native is reversed:
                objects.measure(args[0])
        elif native in natives.LOADING:
            self._load(native[1], *args[:2])
        elif native in natives.STORING:
            objects.store_item(*args[:2])
            if type(args[1]) is slice:
                objects.iterate(args[2])
        elif native in natives.MOVING:
            self.heap.require_fresh(args[0])
        elif native in natives.CHANGING:
            self.heap.require_fresh(args[0])
            self._call_pure(native, args if native[1] in ("remove", "sort") else args[1:], kwargs)
        elif native in natives.QUERIES:
            self._ask(native, (*args, *kwargs.values()))
        elif native in natives.SETTERS:
            objects.consume(*args)
            query = natives.SETTERS[native]
            self.settings.setdefault((query, *args[:-1]), self._ask(query, args[:-1]))
        elif native in natives.OF_MODES:
            self.tensors.look_at(args)
        else:
            raise Obstacle(f"calls {natives.name_of(native)}()")
        return None

    def _call_pure(self, native: Native, args: Args, kwargs: Kwargs) -> None:
        if kwargs.get("key") is not None and native != (str, "format"):
            self._require_watchable(kwargs["key"])
        if native == (str, "format") and any(mark in field for field in _fields_of(args[0]) for mark in ".["):
            raise Obstacle("formats an attribute or an item by its name")
        self.objects.consume(*args, *kwargs.values())

    def _ask(self, query: Callable[..., object], args: Args) -> object:
        self.objects.consume(*args)
        return self.heap.ask(f"{query.__name__}({', '.join(map(str, args))})", query, *args).value

    def _require_watchable(self, function: Any) -> None:
        """C code will call it, where no instruction shows the call."""
        if not is_python_function(function) or is_own_file(function.__code__.co_filename):
            raise Obstacle(f"hands {getattr(function, '__name__', 'a function')} to a function that is written in C")

    def _load(self, name: str, container: Any, key: object) -> None:
        self.objects.load_item(container, key)
        if name == "__getitem__" and is_a(container, collections.defaultdict) and not dict.__contains__(container, key):
            self.heap.require_fresh(container)

    # Classes

    @_models((type, "__call__"))
    def _instantiate(self, kind: Any, /, *args: Any, **kwargs: Any) -> Then:
        self.heap.read_class(kind)
        if not _native.is_mutable_class(kind) and not issubclass(kind, BaseException):
            return self._call_native(kind, args, kwargs)
        if class_attribute(kind, "__del__") is not MISSING:
            raise Obstacle(f"makes a {kind.__name__}, which has a finaliser")
        if issubclass(kind, BaseException):
            self.objects.consume(*args)
        else:
            allocate = class_attribute(kind, "__new__")
            self.call(getattr(allocate, "__func__", allocate), (kind, *args), kwargs)
            self.call(class_attribute(kind, "__init__"), (None, *args), kwargs)
        return None

    @_models(type)
    def _type(self, value: object, /, *others: object) -> Then:
        if others:
            raise Obstacle("makes a class")
        self.heap.class_of(value)
        return None

    @_models(isinstance, issubclass, *methods(type, "__instancecheck__ __subclasscheck__"))
    def _classify(self, value: object, kinds: object, /) -> Then:
        work = [value, kinds]
        while work:
            each: Any = work.pop()
            lookup = class_attribute(self.heap.class_of(each), "__getattribute__")
            if is_a(each, type):
                self.heap.read_class(each)
            elif each is not value and is_a(each, (tuple, types.UnionType)):
                work += each if is_a(each, tuple) else each.__args__
            elif not _native.is_generic_lookup(lookup):  # a proxy may answer for another object
                self.objects.load_attribute(each, "__class__")
        return None

    # Attributes

    @_models(getattr, hasattr)
    def _getattr(self, value: object, name: str, /, *default: object) -> Then:
        self.objects.load_attribute(value, name)
        return None

    @_models((object, "__getattribute__"))
    def _getattribute(self, value: object, name: str, /) -> Then:
        self.objects.load_from_instance(value, name)
        return None

    @_models(setattr)
    def set_attribute(self, value: object, name: str, new: object, /) -> Then:
        return self.call_special(value, "__setattr__", (name, new))

    @_models(*methods((object, types.ModuleType, types.SimpleNamespace, BaseException), "__setattr__"))
    def _setattr(self, value: object, name: str, new: object, /) -> Then:
        self.objects.store_attribute(value, name)
        return None

    @_models(*methods((object, types.SimpleNamespace), "__delattr__"))
    def _delattr(self, value: object, name: str, /) -> Then:
        self.heap.require_fresh(value)
        return None

    @_models(vars)
    def _vars(self, *values: object) -> Then:
        if not values:
            raise Obstacle("calls vars()")
        self.objects.load_attribute(values[0], "__dict__")
        return None

    # Containers

    @_models(len, *methods(CONTAINERS, "__len__"))
    def _len(self, value: object, /) -> Then:
        self.objects.measure(value)
        return None

    @_models(id, hash, (object, "__hash__"))
    def _identify(self, value: object, /) -> Then:
        self.objects.hash(value)
        self.heap.fix(value)
        return None

    @_models(iter)
    def _iter(self, value: object, /, *sentinel: object) -> Then:
        if sentinel:
            raise Obstacle("calls iter() with a sentinel")
        self.objects.iterate(value)
        return None

    @_models(enumerate, itertools.islice)
    def _count_items(self, iterable: object, *bounds: object, **named: object) -> Then:
        self.objects.iterate(iterable)
        self.objects.consume(*bounds, *named.values())
        return None

    @_models(itertools.repeat)
    def _repeat(self, value: object, /, *times: object) -> Then:
        self.objects.consume(*times)
        return None

    @_models(map)
    def _map(self, function: object, /, *iterables: Any) -> Then:
        if is_python_function(function) or not all(type(iterable) is tuple for iterable in iterables):
            self._require_watchable(function)
            for iterable in iterables:
                self.objects.iterate(iterable)
        elif function in natives.PURE:
            self.objects.consume(*iterables)
        else:
            self._require_watchable(function)
        return None

    @_models(filter)
    def _filter(self, predicate: Any, iterable: object, /) -> Then:
        self._require_watchable(predicate)
        self.objects.predicates.add(id(predicate.__code__))
        self.objects.iterate(iterable)
        return None

    @_models((itertools.chain, "from_iterable"))
    def _flatten(self, kind: type, iterables: Any, /) -> Then:
        if type(iterables) not in (list, tuple):
            raise Obstacle(f"chains what a {type(iterables).__name__} gives")
        for iterable in (iterables, *iterables):
            self.objects.iterate(iterable)
        return None

    @_models(functools.reduce)
    def _reduce(self, function: object, iterable: object, /, *initial: object) -> Then:
        if function in natives.PURE:
            self.objects.consume(iterable, *initial)
        else:
            self._require_watchable(function)
            self.objects.iterate(iterable)
        return None

    @_models((tuple, "__new__"), *methods(list, "__init__ extend"))
    def _fill(self, target: object, /, *iterables: object) -> Then:
        if not is_a(target, type):
            self.heap.require_fresh(target)
        for iterable in iterables:
            self.objects.iterate(iterable)
        return None

    @_models(*DICTS)
    def _make_dict(self, /, *args: object, **kwargs: object) -> Then:
        return self._update(None, *args)

    @_models(collections.defaultdict)
    def _make_defaultdict(self, factory: object = None, /, *args: object, **kwargs: object) -> Then:
        if factory not in (None, list, dict, set, int, float):
            self._require_watchable(factory)
        return self._update(None, *args)

    @_models(*methods(DICTS, "__init__ update"))
    def _update(self, target: object, /, *args: Any, **kwargs: object) -> Then:
        if self.heap.find(target) and type(target) is dict and all(type(arg) is dict for arg in args):
            for key in itertools.chain(*args, kwargs):
                self.objects.store_item(target, key)
        else:
            self.heap.require_fresh(target)
        for arg in args:
            if is_a(arg, dict) or class_attribute(type(arg), "keys") is not MISSING:
                self.objects.merge(arg)
            else:
                self.objects.consume(arg)
        return None

    @_models(*methods(DICTS, "setdefault"))
    def _setdefault(self, target: Any, key: object, /, default: object = None) -> Then:
        self.objects.load_item(target, key)
        if not dict.__contains__(target, key):
            self.objects.store_item(target, key)
        return None

    @_models(*methods(DICTS, "__delitem__ pop"), (set, "discard"))
    def _remove(self, target: Any, key: object, /, default: object = None) -> Then:
        self.objects.load_item(target, key)
        if (dict if is_a(target, dict) else set).__contains__(target, key):
            self.heap.require_fresh(target)
        return None

    @_models((set, "add"))
    def _add(self, target: Any, key: object, /) -> Then:
        self.objects.load_item(target, key)
        if not set.__contains__(target, key):
            self.heap.require_fresh(target)
        return None

    # Functions

    @_models(functools.partial, (functools.partial, "__new__"))
    def _make_partial(self, /, *args: object, **kwargs: object) -> Then:
        for arg in args[:2]:
            if is_a(arg, functools.partial):  # which the new one takes apart
                self._parts_of_partial(arg)
        return None

    @_models((functools.partial, "__call__"))
    def _call_partial(self, partial: object, /, *args: object, **kwargs: object) -> Then:
        function, first, named = self._parts_of_partial(partial)
        if any(value is _PLACEHOLDER for value in first):
            raise Obstacle("calls a partial function that has a placeholder")
        return self.call(function, (*first, *args), named | kwargs)

    def _parts_of_partial(self, partial: object) -> list[Any]:
        parts = [self.heap.field(partial, vars(functools.partial)[name]) for name in ("func", "args", "keywords")]
        self.heap.read_all(parts[2])
        return parts

    @_models((weakref.ref, "__call__"))
    def _dereference(self, reference: Any, /) -> Then:
        """An entry would keep the object alive, so guards must show that something else does."""
        referent = weakref.ref.__call__(reference)
        if not self.heap.find(reference) or not (referent is None or self.heap.find(referent)):
            raise Obstacle(f"follows the weak reference {self.heap.path_of(reference)}")
        self.heap.fix(reference)
        self.heap.fix(referent)
        return None

    @_models((ContextVar, "get"))
    def _get_variable(self, variable: ContextVar[Any], /, *default: object) -> Then:
        path = self.heap.path_of(variable)
        self.heap.ask(f"whether {path} is set", ContextVar.get, variable, MISSING)
        self.heap.ask(f"{path}.get()", _contents, variable)
        return None

    @_models(*methods(ContextVar, "set reset"))
    def _set_variable(self, variable: ContextVar[Any], value: object, /) -> Then:
        self._get_variable(variable)
        self.settings.setdefault((_identity_in, variable), _identity_in(variable))
        return None

    # PyTorch

    @_models((_torch.FunctionBase, "apply"))
    def _apply(self, function: type, /, *args: Any, **kwargs: Any) -> Then:
        """Autograd looks at the tensors, and hands all arguments to `forward`."""
        self.heap.read_class(function)
        for name in ("forward", "setup_context"):
            self._require_watchable(getattr(function, name))
        for value in (*args, *kwargs.values()):
            if is_a(value, torch.Tensor):
                self.tensors.use(value)
        self.objects.may_call_back = True
        return None

    @_models((type(_torch.InferenceMode), "__call__"))
    def _instantiate_extension_class(self, kind: type, /, *args: object) -> Then:
        if kind is not _torch.InferenceMode:
            raise Obstacle(f"makes a {kind.__name__}")
        self.objects.consume(*args)
        return None

    @_models((_native.Dispatcher, "__call__"))
    def _call_step(self, step: object, /, *args: object, **kwargs: object) -> Then:
        """Within another step it only calls its function."""
        self.tensors.expect(self.heap.item(self.heap.namespace(step), "__wrapped__"))
        return None

    @_models(_torch.set_eval_frame)
    def _set_eval_frame(self, callback: object, /) -> Then:
        """PyTorch turns TorchDynamo off around its optimizers, and back on only if it was on."""
        if callback is not None:
            raise Obstacle("calls a function that torch.compile has wrapped")
        return None


def _contents(variable: ContextVar[Any]) -> object:
    try:
        return variable.get()
    except LookupError:
        return MISSING


def _identity_in(variable: ContextVar[Any]) -> int:
    return id(variable.get(MISSING))


def _fields_of(template: str) -> list[str]:
    return [part.partition("}")[0].partition(":")[0] for part in template.split("{")[1:]]
