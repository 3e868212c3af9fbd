"""Finds the Python state that a step depends on, and writes the guards for it.

The walk starts from the arguments and from the function, and follows names: just before a piece of code first
runs, the globals and cells that it uses are visited, and so is every attribute that it names, on every object
that has been reached. So an object is seen before the step can change it, and state that no code mentions, such
as a growing history beside the model, causes no recompile.

A value is either *fixed*, and guarded by identity, or *loaded* anew on each call and guarded by its structure.
Arguments are loaded, and so is whatever has been seen to change between recordings.
"""

import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import logging
import operator
import os
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...._native import ANYTHING, MISSING, Dispatcher
from ...._sites import is_library_file, is_library_module, is_own_file, refusal
from .._scalars import Scalars, is_number, same_value
from .._script import ARGS, KWARGS, Opcode, Operand, Script
from .history import ATOMS, History
from .names import Names, globals_in
from .snapshots import (
    AttributeSnapshot,
    CellSnapshot,
    ClassSnapshot,
    DictSnapshot,
    Fingerprint,
    GlobalsSnapshot,
    ListSnapshot,
    Obstacle,
    Snapshot,
    TensorSnapshot,
)
from .tensors import External, Externals

_COMPARED_BY_VALUE = (torch.device, torch.Size, range, slice, complex, frozenset)
_OPAQUE = (logging.Logger, enum.Enum, torch._ops.OperatorBase, torch._ops.OpOverloadPacket, types.CodeType)
_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
# A module's members show as its attributes, in paths as they do in Python.
_MEMBERS = ("_parameters", "_buffers", "_modules")
# What optimizers.py guards in its own way.
_OPTIMIZER_INTERNALS = frozenset(("step", "param_groups", "state", "_opt_called"))
# Their names would only drag in state that means nothing to a step.
_UNWATCHED_FILES = tuple(
    os.path.join(os.path.dirname(torch.__file__), *parts) for parts in (("optim", "optimizer.py"), ("_dynamo", ""))
)


class Uninitialised(BaseException):
    """A lazy module has yet to see its first input, which only an eager call can give it."""


class Hold(enum.Enum):
    """How the contents of a container are guarded."""

    AUTO = enum.auto()  # fixed until they change
    FIXED = enum.auto()
    LOADED = enum.auto()  # but numbers and objects are AUTO
    SETTINGS = enum.auto()  # numbers, sequences of them and tensors are loaded, and the rest is FIXED


def _path_of_item(path: str, key: object, index: int) -> str:
    owner, _, last = path.rpartition(".")
    if last in _MEMBERS:
        return f"{owner}.{key}"
    return f"{path}[{key!r}]" if type(key) in ATOMS else f"{path}[#{index}]"


def _is_record(value: object) -> bool:
    return isinstance(value, types.SimpleNamespace | collections.UserDict) or dataclasses.is_dataclass(type(value))


class State:
    def __init__(self, script: Script, scalars: Scalars | None, history: History) -> None:
        """Without `scalars`, every number is baked in."""
        self.script, self.scalars, self.history = script, scalars, history
        self.externals = Externals(script)
        self.snapshots: list[Snapshot] = []
        self.fingerprints: list[Fingerprint] = []
        self.obstacles: list[Obstacle] = []
        self.user_code: list[types.CodeType] = []
        self.on_optimizer: Callable[[torch.optim.Optimizer, str], None] = lambda optimizer, path: None
        self.backward_forbidden = contextlib.ExitStack()
        self._seen: dict[int, tuple[object, Operand]] = {}
        self._names = Names(_MEMBERS)
        self._globals: dict[int, GlobalsSnapshot] = {}
        for name in ("environ", "getenv"):
            self._names.when_named(name, lambda: self.visit(vars(os.environ)["_data"], "os.environ", Hold.FIXED))

    def operand_of(self, value: object) -> Operand | None:
        """Where later calls find an object that the walk has reached."""
        seen = self._seen.get(id(value))
        return seen[1] if seen else None

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        """Guards the arguments, and gives what the step is to be called with."""
        args = self._visit_tuple(args, ARGS, "args", Hold.LOADED)
        self.script.check("the keyword arguments", Opcode.TYPE, KWARGS, expected=self.script.hold(type(kwargs)))
        if kwargs is not None:
            self._visit(kwargs, KWARGS, "kwargs", Hold.LOADED)
        return args, kwargs or {}

    def visit(self, value: object, path: str, hold: Hold = Hold.AUTO) -> None:
        """Guards what a fixed object holds."""
        if type(value) not in ATOMS:
            self._visit(value, self.script.hold(value), path, hold)

    def external(self, tensor: Tensor) -> External:
        """The record of a tensor that the step did not make, even if the walk has not come upon it."""
        owner = self.externals.owner_of_grad(tensor)
        if owner:
            self.read_grad(owner)
        if id(tensor) not in self.externals.by_id:
            # It may have been there all along, as in a cache, or be made on each call out of the recorder's sight.
            if not self.history.has_met(tensor):
                self.obstacles.append(Obstacle("the step uses a tensor that another thread or an extension made"))
            self.visit(tensor, f"a tensor of sizes {list(tensor.shape)}", Hold.FIXED)
        return self.externals.by_id[id(tensor)]

    def read_grad(self, external: External) -> None:
        """Notes that the step depends on the gradient that a tensor came with."""
        if external.reads_grad:
            return
        external.reads_grad = True
        fetch, path = (external.operand, self.script.hold("grad")), f"{external.path}.grad"
        if external.grad is None:
            self.script.check(path, Opcode.ATTRIBUTE, *fetch, expected=self.script.hold(None))
        else:
            self._visit(external.grad, self.script.load(path, Opcode.ATTRIBUTE, *fetch), path, Hold.LOADED)

    def forbid_backward(self, external: External) -> None:
        """Until `backward_forbidden` is left, gradients may not flow into the graph that made a tensor."""

        def refuse(grads: object) -> None:
            problem = f"backward() reaches {external.path}, which was computed outside the step"
            raise refusal(problem, "detach it, or compute it inside")

        assert external.tensor.grad_fn
        self.backward_forbidden.callback(external.tensor.grad_fn.register_prehook(refuse).remove)

    def follow_names(self, code: types.CodeType) -> None:
        """For code of stepjit's own that stands in for a library's."""
        self._names.enter(code, False)

    def enter(self, code: types.CodeType, variables: dict[str, Any]) -> bool:
        """Visits what a piece of code is about to use. Gives whether the code is the user's."""
        file = code.co_filename
        if is_own_file(file) or file.startswith(_UNWATCHED_FILES) or "_tuple_new" in variables:  # a namedtuple's
            return False
        is_users = not is_library_file(file)
        self._names.enter(code, is_users)
        if is_users:
            self.user_code.append(code)
            used, imported = globals_in(code)
            for name in imported:
                self.visit(sys.modules.get(name), name)
        else:  # of a library's globals, only the hooks for all modules are the user's to change
            used = tuple(name for name in code.co_names if name.startswith("_global_") and name in variables)
        for name in used:
            self._follow_global(variables, name, "")
        return is_users

    # Places

    def _is_loaded(self, value: object, path: str, hold: Hold) -> bool:
        if isinstance(value, Tensor) and hold in (Hold.LOADED, Hold.SETTINGS):
            return True
        changed = self.history.has_changed(path, value)
        if hold is Hold.FIXED:
            return False
        if is_number(value):
            return changed or hold is Hold.SETTINGS or type(value) not in ATOMS
        if type(value) in ATOMS or isinstance(value, torch.nn.Parameter):
            return False
        if isinstance(value, (tuple, *_COMPARED_BY_VALUE)):
            return changed or hold is not Hold.AUTO
        if hold is Hold.SETTINGS:
            return isinstance(value, list) and all(map(is_number, value))
        if isinstance(value, Tensor | list | dict) or _is_record(value):
            return changed or hold is Hold.LOADED
        is_data = not callable(value) and not isinstance(value, (torch.optim.Optimizer, types.ModuleType, *_OPAQUE))
        return changed and is_data and hasattr(value, "__dict__")

    def _load(self, value: Any, path: str, hold: Hold, opcode: Opcode, *fetch: Operand) -> Any:
        """Guards a value that is loaded on each call, and gives what the step is to see in its place."""
        script = self.script
        register = script.load(path, opcode, *fetch)
        if not isinstance(value, Tensor):
            script.check(f"the type of {path}", Opcode.TYPE, register, expected=script.hold(type(value)))
        if is_number(value) or isinstance(value, _COMPARED_BY_VALUE):
            return self.show(value, register, path)
        hold = hold if hold is Hold.SETTINGS else Hold.LOADED
        if isinstance(value, tuple):
            return self._visit_tuple(value, register, path, hold)
        self._visit(value, register, path, hold)
        return self.show(value, register, path) if isinstance(value, Tensor) else value

    def show(self, value: Any, register: Operand, path: str) -> Any:
        """What the step sees of a loaded tensor, number or other plain value."""
        if is_number(value) and self.scalars and not (type(value) is int and self.history.integers_are_sizes):
            return self.scalars.from_register(value, register, path)
        if not isinstance(value, Tensor):
            call = (self.script.hold(same_value), register, self.script.hold(value))
            self.script.check(path, Opcode.CALL, *call, expected=self.script.hold(True))
        return value

    def _follow(self, snapshot: Snapshot, key: str, hold: Hold, opcode: Opcode, container: Operand) -> None:
        """Guards one place by itself."""
        value, path = snapshot.original[key], snapshot.path_of(key)
        fetch = (container, self.script.hold(key))
        if self._is_loaded(value, path, hold):
            shown = self._load(value, path, hold, opcode, *fetch)
            if shown is not value:
                snapshot.show(key, shown)
        else:
            self.script.check(path, opcode, *fetch, expected=self.script.hold(value))
            self.visit(value, path, Hold.FIXED if hold is Hold.FIXED else Hold.AUTO)

    def _follow_global(self, variables: dict[str, Any], name: str, path: str) -> None:
        snapshot = self._globals.get(id(variables))
        if not snapshot:
            snapshot = self._globals[id(variables)] = GlobalsSnapshot(variables, self.script.hold(variables), path)
            self.snapshots.append(snapshot)
        if name not in snapshot.original:
            snapshot.original[name] = variables.get(name, MISSING)
            self._follow(snapshot, name, Hold.AUTO, Opcode.ITEM, snapshot.operand)

    def _follow_attribute(self, snapshot: AttributeSnapshot, name: str, hold: Hold) -> None:
        snapshot.original[name] = getattr(snapshot.container, name, MISSING)
        self._follow(snapshot, name, hold, Opcode.ATTRIBUTE, snapshot.operand)

    def _follow_items(
        self, items: dict[Any, Any], operand: Operand, path: str, hold: Hold, is_dict: bool
    ) -> dict[Any, Any]:
        """Guards all the places of a container at once. Gives those in which the step is to see something else."""
        paths = [_path_of_item(path, key, index) for index, key in enumerate(items)]
        loaded = [self._is_loaded(value, at, hold) for value, at in zip(items.values(), paths, strict=True)]
        pattern = [ANYTHING if is_loaded else value for value, is_loaded in zip(items.values(), loaded, strict=True)]
        if is_dict:
            pattern = [part for pair in zip(items, pattern, strict=True) for part in pair]
        self.script.check(path, Opcode.CONTENTS, operand, self.script.hold(tuple(pattern)))
        shown = {}
        for (key, value), at, is_loaded in zip(items.items(), paths, loaded, strict=True):
            if not is_loaded:
                self.visit(value, at, Hold.FIXED if hold in (Hold.FIXED, Hold.SETTINGS) else Hold.AUTO)
            elif (seen := self._load(value, at, hold, Opcode.ITEM, operand, self.script.hold(key))) is not value:
                shown[key] = seen
        return shown

    # Objects

    def _visit_tuple(self, value: Any, operand: Operand, path: str, hold: Hold) -> Any:
        items = dict(enumerate(value))
        shown = self._follow_items(items, operand, path, hold, is_dict=False)
        if not shown:
            return value
        return getattr(type(value), "_make", type(value))((items | shown).values())

    def _visit(self, value: Any, operand: Operand, path: str, hold: Hold) -> None:
        known = self.operand_of(value)
        if known is not None:
            if known != operand:
                self.script.check(f"which object {path} is", Opcode.VALUE, operand, expected=known)
            return
        self._seen[id(value)] = (value, operand)
        if isinstance(value, Tensor):
            self._visit_tensor(value, operand, path)
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, types.ModuleType):
            self._visit_module(value, path)
        elif not isinstance(value, _OPAQUE):
            self._visit_contents(value, operand, path, hold)
            self._visit_callable(value, path)
            self._visit_attributes(value, operand, path, hold)

    def _visit_tensor(self, tensor: Tensor, operand: Operand, path: str) -> None:
        if torch.nn.parameter.is_lazy(tensor) and id(tensor) not in self.history.lazy_tensors:
            self.history.lazy_tensors.add(id(tensor))
            raise Uninitialised
        self.externals.add(tensor, operand, path)
        snapshot = TensorSnapshot(tensor, operand, path)
        self.snapshots.append(snapshot)
        snapshot.original["requires_grad"] = tensor.requires_grad
        fetch, expected = (operand, self.script.hold("requires_grad")), self.script.hold(tensor.requires_grad)
        self.script.check(f"{path}.requires_grad", Opcode.ATTRIBUTE, *fetch, expected=expected)
        if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
            for name in _HOOKS:
                self._follow_attribute(snapshot, name, Hold.FIXED)
        self._names.when_reflective(functools.partial(self._count_attributes, operand, len(vars(tensor)), path))
        for name, member in vars(tensor).items():
            snapshot.original[name] = member
            follow = functools.partial(self._follow, snapshot, name, Hold.AUTO, Opcode.ATTRIBUTE, operand)
            self._when_named_or_computed(name, member, tensor, follow)

    def _visit_class(self, cls: type) -> None:
        for base in cls.__mro__[1:]:
            self.visit(base, base.__name__)
        if is_library_module(cls.__module__):
            return
        snapshot = ClassSnapshot(cls, self.script.hold(cls), cls.__name__)
        self.snapshots.append(snapshot)

        self._count_attributes(snapshot.operand, len(vars(cls)), cls.__name__)

        def follow(name: str) -> None:
            snapshot.original[name] = vars(cls).get(name, MISSING)
            self._follow(snapshot, name, Hold.AUTO, Opcode.ITEM, self.script.hold(vars(cls)))

        for name, member in list(vars(cls).items()):
            if name.startswith("__") and isinstance(member, types.FunctionType):  # called without being named
                self.visit(member, snapshot.path_of(name))
                self._names.when_run(member.__code__, functools.partial(follow, name))
            elif not name.startswith("__"):
                self._when_named_or_computed(name, member, None, functools.partial(follow, name))

    def _visit_module(self, module: types.ModuleType, path: str) -> None:
        if not is_library_module(module.__name__):
            for name in list(vars(module)):
                self._names.when_named(name, functools.partial(self._follow_global, vars(module), name, path))

    def _visit_contents(self, value: Any, operand: Operand, path: str, hold: Hold) -> None:
        if isinstance(value, dict | list):
            kind: Any = DictSnapshot if isinstance(value, dict) else ListSnapshot
            snapshot = kind(value, operand, path)
            self.snapshots.append(snapshot)
            for key, shown in self._follow_items(snapshot.original, operand, path, hold, kind is DictSnapshot).items():
                snapshot.show(key, shown)
        elif isinstance(value, tuple | set | frozenset | collections.deque):
            if not isinstance(value, tuple | frozenset):
                self.script.check(path, Opcode.CONTENTS, operand, self.script.hold(tuple(value)))
                self._fingerprint(path, lambda: [id(item) for item in value])
            for index, item in enumerate(value):
                self.visit(item, f"{path}[{index}]")
        elif isinstance(value, contextvars.ContextVar):
            self.visit(self.script.check_call(path, value.get, MISSING), path)
            self._fingerprint(path, lambda: id(value.get(MISSING)))
        elif isinstance(value, weakref.ref):
            self.visit(value(), path)
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self._fingerprint(path, value.getstate)
        elif type(value).__module__.startswith("numpy.random"):
            self._fingerprint(path, lambda: repr(getattr(value, "bit_generator", value).__getstate__()))
        elif isinstance(value, bytearray) or callable(getattr(type(value), "tobytes", None)):
            contents = bytes if isinstance(value, bytearray) else operator.methodcaller("tobytes")
            self.script.check_call(path, contents, value)
            self._fingerprint(path, lambda: contents(value))
        elif isinstance(value, Iterator) and not isinstance(type(value).__next__, types.FunctionType):
            self.obstacles.append(Obstacle(f"the step uses the iterator or file {path}", path))

    def _fingerprint(self, path: str, take: Callable[[], object]) -> None:
        self.fingerprints.append(Fingerprint(path, take, take()))

    def _visit_callable(self, value: Any, path: str) -> None:
        if isinstance(value, types.FunctionType):
            self._names.when_run(value.__code__, functools.partial(self._visit_function, value))
            self.visit(vars(value).get("__wrapped__"), path)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self.visit(value.__self__, "self" if path == "the step" else path.rpartition(".")[0] or path)
            self.visit(getattr(value, "__func__", None), path)
        elif isinstance(value, functools.partial):
            self.visit((value.func, value.args, value.keywords), path)
        elif isinstance(value, property):
            self.visit((value.fget, value.fset), path)
        elif isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper | Dispatcher):
            self.visit(getattr(value, "__wrapped__", None), path)

    def _visit_function(self, function: types.FunctionType) -> None:
        self.visit((function.__defaults__, function.__kwdefaults__), f"the defaults of {function.__name__}")
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) in self._seen or cell == types.CellType():  # an empty one
                continue
            snapshot = CellSnapshot(cell, self.script.hold(cell), name)
            self._seen[id(cell)] = (cell, snapshot.operand)
            self.snapshots.append(snapshot)
            self._follow_attribute(snapshot, "cell_contents", Hold.AUTO)

    def _visit_attributes(self, value: Any, operand: Operand, path: str, hold: Hold) -> None:
        script, hold = self.script, Hold.LOADED if operand >= 0 else Hold.AUTO
        self.visit(type(value), type(value).__name__)
        slots = [
            name
            for cls in type(value).__mro__
            if "__slots__" in vars(cls)
            for name, member in vars(cls).items()
            if isinstance(member, types.MemberDescriptorType)
        ]
        if slots:
            in_slots = AttributeSnapshot(value, operand, path)
            self.snapshots.append(in_slots)
            for name in slots:
                self._names.when_named(name, functools.partial(self._follow_attribute, in_slots, name, hold))
        if not type(value).__dictoffset__ or isinstance(value, Dispatcher):
            return
        attributes, is_librarys = vars(value), is_library_module(type(value).__module__)
        count = functools.partial(self._count_attributes, operand, len(attributes), path)
        if operand < 0 and (isinstance(value, torch.nn.Module) or not is_librarys):
            script.check(f"the type of {path}", Opcode.TYPE, operand, expected=script.hold(type(value)))
        if operand >= 0:
            operand = script.load(path, Opcode.ATTRIBUTE, operand, script.hold("__dict__"))
        else:
            operand = script.hold(attributes)
        if isinstance(value, torch.optim.Optimizer):
            snapshot = DictSnapshot(attributes, operand, path, _OPTIMIZER_INTERNALS)
            self.on_optimizer(value, path)
            self._names.when_named("state", lambda: self.visit(value.state, f"{path}.state", Hold.FIXED))
        else:
            snapshot = DictSnapshot(attributes, operand, path)
            if isinstance(value, types.FunctionType | dict):
                self._names.when_reflective(count)
            else:
                count()
        self.snapshots.append(snapshot)
        for name, member in snapshot.original.items():
            follow = functools.partial(self._follow, snapshot, name, hold, Opcode.ITEM, operand)
            self._when_named_or_computed(name, member, value, follow)

    def _when_named_or_computed(self, name: str, member: object, owner: object, follow: Callable[[], None]) -> None:
        """Code that uses getattr may read any attribute. Of those that it does not name, only the ones that hold
        data are guarded: the containers of other objects than models and records are mostly logs."""
        is_data = type(member) in ATOMS or isinstance(member, Tensor | tuple)
        is_models = isinstance(owner, torch.nn.Module) and not name.startswith("_")
        if is_data or is_models or _is_record(owner):
            self._names.when_named_or_reflective(name, follow)
        else:
            self._names.when_named(name, follow)

    def _count_attributes(self, owner: Operand, count: int, path: str) -> None:
        """A new attribute may hide a class's, or be looked for."""
        script, subject = self.script, f"the set of attributes of {path}"
        if owner >= 0:
            attributes = script.load(subject, Opcode.ATTRIBUTE, owner, script.hold("__dict__"))
        else:
            attributes = script.hold(vars(script.constants[~owner]))
        script.check(subject, Opcode.LENGTH, attributes, expected=script.hold(count))
