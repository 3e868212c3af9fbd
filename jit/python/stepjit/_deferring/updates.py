"""The stock optimizers' updates, each as one node.

An optimizer's `step` really runs, with its hooks, its closure and whatever a subclass adds. Only the function that it
calls for a parameter group, such as `torch.optim.adam.adam`, is replaced, and only while that is PyTorch's own code.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native, _torch
from .._dispatcher import past_trap
from .._recording.recorder import Recorder
from .._tape import Operation, Slot
from .._tensors import flaw_of, is_inexact, tensors_in

_KERNELS = ("_single_tensor_{}", "_multi_tensor_{}", "_fused_{}")


class Rule(NamedTuple):
    name: str
    lists: int  # how many lists of tensors it takes first: parameters, gradients and then states
    numbers: tuple[str, ...]
    switches: tuple[str, ...]

    @property
    def module(self) -> Any:
        return sys.modules[f"torch.optim.{self.name}"]


def _rules() -> Iterator[Rule]:
    """One for each of the library's operators. Only its SGD counts steps where PyTorch's does not."""
    for operator, states, settings in {it[0]: it for it in _native.optimizers()}.values():
        name = operator.removeprefix("stepjit.").removesuffix("_")
        numbers, switches = (tuple(it[0] for it in settings if it[1] == is_switch) for is_switch in (False, True))
        yield Rule(name, 2 + states - (name == "sgd"), numbers, switches)


RULES = tuple(_rules())


def unwrapped(function: Any) -> Any:
    """Without PyTorch's own wrappers, such as those that TorchDynamo adds when it is first used."""
    while hasattr(function, "__wrapped__") and function.__code__.co_filename.startswith(torch.__path__[0]):
        function = function.__wrapped__
    return function


def is_stock(function: Any, module: Any) -> bool:
    """Whether it was written in this module, and has no wrapper from outside PyTorch."""
    return bool(getattr(getattr(unwrapped(function), "__code__", None), "co_filename", None) == module.__file__)


class Update:
    """The node for one of PyTorch's functions."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.stock = rule, getattr(rule.module, rule.name)
        self._names = vars(rule.module)
        self.kernels = [name for pattern in _KERNELS if (name := pattern.format(rule.name)) in self._names]
        self._seen: list[object] = []
        self._is_stock = False

    def is_stock(self) -> bool:
        kernels = [self._names[name] for name in self.kernels]
        if kernels != self._seen:
            self._seen = kernels
            self._is_stock = all(is_stock(function, self.rule.module) for function in (self.stock, *kernels))
        return self._is_stock

    def accepts(self, lists: tuple[Any, ...], settings: dict[str, Any]) -> bool:
        if len(lists) != self.rule.lists or not lists[0] or settings.get("differentiable") or torch.is_grad_enabled():
            return False
        if settings.get("capturable") or (settings.get("foreach") and isinstance(settings["lr"], Tensor)):
            return False  # PyTorch may refuse these
        if settings.get("foreach") and settings.get("nesterov"):
            return False  # PyTorch's update may add the momentum to `.grad` itself
        tensors = list(tensors_in((lists, settings)))
        if any(flaw_of(tensor) or not is_inexact(tensor) for tensor in tensors):
            return False
        if settings.get("fused") and any(tensor.element_size() < 4 for tensor in lists[0]):
            return False  # the node rounds after each operator, and PyTorch's fused kernel only once
        states = [tensors for tensors in lists[1:] if tensors]
        return all(
            isinstance(other, Tensor) and (other.ndim == 0 or (other.shape, other.dtype) == (first.shape, first.dtype))
            for first, *others in zip(lists[0], *states, strict=True)
            for other in others
        )

    def operations(self, recorder: Recorder, lists: tuple[Any, ...], settings: dict[str, Any]) -> list[Operation]:
        tape, rule, operations = recorder.tape, self.rule, []

        def call(overload: Any, *args: Slot, **kwargs: object) -> Slot:
            operations.append(Operation(str(overload), args, tuple(kwargs.items()), tape.new_slot(), (), overload))
            return operations[-1].results  # type: ignore[no-any-return]

        def number(value: Any) -> Slot:
            if isinstance(value, Tensor):
                return call(torch.ops.aten._local_scalar_dense.default, recorder.slot_of(value))
            tape.variables.add(slot := tape.literal(value if type(value) is float else float(value)))
            return slot

        slots = {name: number(settings[name]) for name in rule.numbers}
        # The operator leaves out a decay that it can see to be 0, and would be compiled again when that changes.
        decay = call(torch.ops.aten.scalar_tensor.default, slots["weight_decay"], dtype=torch.float64)
        slots["weight_decay"] = call(torch.ops.aten._local_scalar_dense.default, decay)
        slots |= {name: tape.literal(bool(settings.get(name))) for name in rule.switches}
        if settings.get("found_inf") is not None:
            slots["found_inf"] = recorder.slot_of(settings["found_inf"])
        args = recorder.encode(lists)
        writes = tuple([slot for slots in (args[0], *args[2:]) for slot in slots])
        args += ((),) * (rule.name == "sgd")  # the library's also has steps
        return [*operations, Operation(f"stepjit.{rule.name}_", args, tuple(slots.items()), None, writes, self.run)]

    def run(self, *lists: list[Tensor], found_inf: Tensor | None = None, **settings: Any) -> None:
        """Runs the node in PyTorch."""
        if found_inf is None or found_inf.item() != 1:
            stock: Callable[..., None] = inspect.unwrap(self.stock)
            stock(*lists[: self.rule.lists], foreach=False, **settings)


updates: dict[Any, Update] = {}  # by the functions that stand in for the stock ones


def unscale(gradients: list[Tensor], settings: dict[str, Any]) -> None:
    """What a fused kernel does for a GradScaler, and the user can see afterwards."""
    scale, found_inf = settings.get("grad_scale"), settings.get("found_inf")
    if scale is not None:
        divisor = scale if found_inf is None else torch.where(found_inf == 1, 1.0, scale)
        for gradient in gradients:
            gradient.div_(divisor.reshape(()))


def start_momentum(lists: tuple[Any, ...], settings: dict[str, Any]) -> bool:
    """SGD's buffers start as the first gradients, which zeros give too unless there is dampening."""
    parameters, _, buffers = lists
    missing = [index for index, buffer in enumerate(buffers) if buffer is None]
    if not missing:
        return True
    if settings["dampening"] or settings.get("found_inf") is not None or any(g.is_sparse for g in lists[1]):
        return False
    with _torch.DisableTorchFunction(), past_trap():
        for index in missing:
            buffers[index] = torch.zeros_like(parameters[index])
    return True
