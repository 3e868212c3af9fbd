"""The proof of _skipping/, as an export needs it.

The first obstacle ends the call before its instruction has run. So all that a call does to Python's objects is store
in places that the proof knows of, and those get their contents back. A number that is read from a tensor is a source
like any other, since an exported step can compute with it and check it before it changes anything.
"""

import collections
import contextlib
import inspect
import numbers
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .. import _native
from .._deferring.updates import RULES
from .._native import MISSING, distinct
from .._sites import Site, current_site
from .._skipping.calls import Calls
from .._skipping.heap import Heap, Store
from .._skipping.objects import Objects
from .._skipping.provenance import Numbers
from .._skipping.sources import Obstacle, Opcode, Source, Then, is_a, is_number
from .._skipping.tensors import Consume, Tensors
from .._skipping.watch import Watch
from .._tensors import storage_of
from . import collectives
from .checkpoints import call_without_checkpoint
from .dry_run import DryRun
from .examples import identifier

# The settings that are reals even where they are written as 0.
_REAL_SETTINGS = frozenset(("lr", "weight_decay", "betas", *(name for rule in RULES for name in rule.numbers)))
# They have no effects, or only on the tape. A skipped call could not guard what they read, but an export need not.
_TRUSTED = collectives.TRUSTED | {inspect.signature}
_USUAL_NAMES = {"betas_0": "beta1", "betas_1": "beta2"}


class Halt(BaseException):
    """Ends a call at an obstacle, past the step's own handlers."""

    def __init__(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle


class Setting(NamedTuple):
    """A hyperparameter."""

    name: str
    path: str
    value: float


class Loan(contextlib.ExitStack):
    """The user's objects, while an export works on them. On exit, each place has what it had before."""

    def __init__(self) -> None:
        super().__init__()
        self.optimizers: dict[Optimizer, str] = {}  # with their paths
        self.settings: list[Setting] = []  # each is an object of its own, and so can be followed

    def lend(self, opcode: Opcode, owner: Any, key: Any, contents: object) -> None:
        self.callback(_put, opcode, owner, key, contents)

    def replace(self, mapping: dict[str, Any], key: str, contents: object) -> None:
        self.lend(Opcode.ITEM, mapping, key, mapping.get(key, MISSING))
        mapping[key] = contents

    def adopt(self, optimizer: Optimizer, path: str) -> None:
        if optimizer not in self.optimizers:
            self.optimizers[optimizer] = path
            for index, group in enumerate(optimizer.param_groups):
                for key in [key for key in group if key != "params"]:
                    place = f"{path}.param_groups[{index}][{key!r}]"
                    self.replace(group, key, self._setting(group[key], key, place, key in _REAL_SETTINGS))

    def _setting(self, value: Any, name: str, path: str, is_real: bool) -> Any:
        if type(value) in (tuple, list):
            items = enumerate(value)
            return type(value)(self._setting(item, f"{name}_{at}", f"{path}[{at}]", is_real) for at, item in items)
        if not isinstance(value, numbers.Real) or (isinstance(value, numbers.Integral) and not is_real):
            return value
        self.settings.append(Setting(_USUAL_NAMES.get(name, identifier(name)), path, distinct(float(value))))
        return self.settings[-1].value


def _put(opcode: Opcode, owner: Any, key: Any, contents: object) -> None:
    if contents is not MISSING:
        owner.__setitem__(key, contents) if opcode is Opcode.ITEM else key.__set__(owner, contents)
    else:
        with contextlib.suppress(KeyError, AttributeError):  # the store has not happened
            owner.__delitem__(key) if opcode is Opcode.ITEM else key.__delete__(owner)


class LendingHeap(Heap):
    max_sources = sys.maxsize  # nothing will check them

    def __init__(self, loan: Loan) -> None:
        super().__init__()
        self.loan = loan
        self.overwritten: list[tuple[Store, object]] = []  # with what each place held

    def add(self, source: Source) -> Source:
        value = source.value
        if is_a(value, Optimizer):
            self.loan.adopt(value, source.path)
        elif is_a(value, DistributedDataParallel) and "forward" not in vars(value):
            self.loan.replace(vars(value), "forward", types.MethodType(collectives.replica_forward, value))
        return super().add(source)

    def store(self, opcode: Opcode, container: object, key: object) -> None:
        count = len(self.stores)
        super().store(opcode, container, key)
        if len(self.stores) > count:
            store = next(reversed(self.stores.values()))
            self.overwritten.append((store, store.value()))
            self.loan.lend(opcode, container, key, store.value())


class FollowedNumbers(Numbers):
    run: DryRun

    def __init__(self, heap: Heap, run: DryRun) -> None:
        super().__init__(heap, run)
        self.sites: dict[Source, Site] = {}  # of those that arithmetic gives
        self.scalars: dict[int, Source] = {}  # by storage: the tensors that are made of one number
        self.awaits_result = False

    def note_read(self, value: Any) -> None:
        if type(value) is list:
            for item in value:
                self.note_read(item)
        elif is_number(value):
            self.heap.add(Source(None, (), value, "a tensor's value"))

    def compute(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Then:
        def derive(result: object) -> None:
            self.heap.derive(function, args, result)
            self.sites[self.heap.sources[-1]] = site

        site, self.awaits_result = current_site(), True
        return derive

    def trace_into_operator(self, name: str, numbers: list[Any], start: int, result: Any, has_options: bool) -> None:
        """Also follows a number into `torch.tensor(x)`, and into `data[i]` unless a gradient is going to need it."""
        tape, source = self.run.mode.queue.tape, self.heap.find(numbers[0]) if len(numbers) == 1 else None
        operations = tape.operations[start:]
        is_index = name in ("__getitem__", "select") and [it.name for it in operations] == ["aten.select.int"]
        if source and name in ("tensor", "as_tensor"):
            self.scalars[storage_of(result)] = source
        elif source and is_index and not result.requires_grad and tape.literals[operations[0].args[2]] == source.value:
            self.literals[operations[0].args[2]] = source
        else:
            super().trace_into_operator(name, numbers, start, result, has_options)


class _Tensors(Tensors):
    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], consume: Consume) -> Then:
        if name not in ("equal", "tolist"):
            return super().call(name, args, kwargs, consume)
        consume(*args)
        return self.numbers.note_read


class _Objects(Objects):
    def load_attribute(self, value: Any, name: str) -> None:
        if not (dist.is_available() and value is dist.ReduceOp):  # whose members are constants
            super().load_attribute(value, name)

    def require_plain(self, value: object) -> None:
        if type(value) is not types.MappingProxyType:  # as a signature's parameters are
            super().require_plain(value)


class _Calls(Calls):
    def _call_python(self, function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Then:
        if function is call_without_checkpoint:
            self.expect_call(args[0])
        elif function is collectives.replica_forward:
            self.expect_call(self.heap.hold(args[0].module, f"{self.heap.path_of(args[0])}.module").value)
        elif function in _TRUSTED:
            self.objects.consume(*filter(is_number, (*args, *kwargs.values())))
        else:
            return super()._call_python(function, args, kwargs)
        return None

    def _load(self, name: str, container: Any, key: object) -> None:
        """An optimizer makes its state by looking for it."""
        is_lookup = name == "__getitem__" and type(container) is collections.defaultdict
        if is_lookup and container.default_factory is dict and key not in container:
            self.objects.store_item(container, key)
        else:
            super()._load(name, container, key)


class HaltingWatch(Watch):
    def __init__(self, run: DryRun, loan: Loan, site: Site) -> None:
        self.lender = LendingHeap(loan)
        tensors = _Tensors(self.lender, run)
        self.numbers = tensors.numbers = FollowedNumbers(self.lender, run)
        super().__init__(_Calls(_Objects(self.lender, tensors)), site)
        self.thrown_at: Site | None = None  # where an exception came out of PyTorch

    def attempt(self, action: Callable[..., object], *args: object) -> None:
        if not self.obstacle:
            super().attempt(action, *args)
            if self.obstacle:
                raise Halt(self.obstacle)

    def is_trusted(self, frame: types.FrameType) -> bool:
        return _native.function_of(frame) in _TRUSTED or super().is_trusted(frame)

    def _hand_over_result(self, activation: Any, frame: types.FrameType, depth: int) -> None:
        """Arithmetic that gives a small integer gives Python's shared one, which could not be followed."""
        if self.numbers.awaits_result:
            self.numbers.awaits_result = False
            _native.distinguish_operand(frame, depth)
        super()._hand_over_result(activation, frame, depth)

    def throw(self, frame: types.FrameType) -> None:
        """The exception is the export's own if it leaves the step, so it is no obstacle yet."""
        activation = self._stack[-1] if self._stack else None
        if activation and activation.frame is frame and activation.then:
            activation.then, self.numbers.awaits_result = None, False
            self.thrown_at = self.thrown_at or current_site()
