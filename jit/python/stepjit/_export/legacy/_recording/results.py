"""Writes the script that turns the outputs of compiled code into the step's result and its effects."""

import copy
import enum
import types
from collections import Counter, OrderedDict, defaultdict
from typing import Any

import torch
from torch import Tensor

from .... import _native
from .._scalars import Scalar, is_number, value_of
from .._script import Operand
from .._state.history import ATOMS
from .._state.snapshots import Obstacle
from .._state.tensors import External
from .._state.walk import Hold
from .._tape import Slot
from .recorder import Recorder

_CONSTANTS = (type, types.ModuleType, types.BuiltinFunctionType, enum.Enum, torch.device, torch.Size, complex, range)
_COLLECTIONS = (Counter, OrderedDict, defaultdict)


class _Sealed(torch.autograd.Function):
    """Marks a result that has a gradient function in eager mode, which compiled code has not kept."""

    @staticmethod
    def forward(ctx: Any, box: list[Tensor], anchor: Tensor) -> Tensor:
        return box[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise _native.UnsupportedError(
            "a result of stepjit.jit cannot be differentiated; call backward() inside the compiled function, "
            'or compile the model alone with torch.compile(model, backend="stepjit")'
        )


with torch.inference_mode(False):
    _ANCHOR = torch.zeros((), device="cpu", requires_grad=True)


def _seal(tensor: Tensor) -> Any:
    return _Sealed.apply([tensor], _ANCHOR)


def _dict_of(*keys_and_values: object) -> dict[object, object]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2], strict=True))


def _rebuild(*recipe: object) -> object:
    return copy._reconstruct(None, None, *recipe)  # type: ignore[attr-defined]


def _is_constant(value: object) -> bool:
    if isinstance(value, types.FunctionType):
        return not value.__closure__ and not value.__defaults__
    return type(value) in ATOMS or is_number(value) or isinstance(value, _CONSTANTS)


def without_stand_ins(value: Any, depth: int = 8) -> Any:
    """The value as eager mode would have made it. What can change in place does."""
    if isinstance(value, Scalar) or depth == 0:
        return value_of(value)
    if isinstance(value, tuple):
        items = [without_stand_ins(item, depth - 1) for item in value]
        is_same = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_same else getattr(type(value), "_make", type(value))(items)
    places = value if isinstance(value, dict | list) or callable(value) else getattr(value, "__dict__", None)
    if isinstance(places, dict | list) and not isinstance(value, types.ModuleType):
        for key, old in list(places.items() if isinstance(places, dict) else enumerate(places)):
            if (new := without_stand_ins(old, depth - 1)) is not old:
                places[key] = new
    return value


class Results:
    def __init__(self, recorder: Recorder, buffers: dict[int, Tensor]) -> None:
        """`buffers` holds gradients' memory from call to call, by the id of their tensor."""
        self.recorder, self.buffers = recorder, buffers
        self.state, self.tape, self.script = recorder.state, recorder.tape, recorder.state.script
        self.registers: list[Operand] = []  # of the tape's outputs
        self.exposed: Counter[Slot] = Counter()  # how many tensors that leave the step each root has
        self._built: dict[int, tuple[object, Operand | None]] = {}
        self._buffered: set[int] = set()

    def output(self, slot: Slot) -> Operand:
        self.tape.outputs.append(slot)
        self.registers.append(self.script.new_register())
        layout = self.tape.layouts.get(slot)
        if layout and layout.dtype.is_complex:
            return self.script.then(torch.view_as_complex, self.registers[-1])
        return self.registers[-1]

    def build(self, value: Any, what: str, copies_objects: bool = True) -> Operand:
        """Where the script finds the counterpart of a value that the recorded run made or passed on."""
        if isinstance(value, Scalar):
            register = self.recorder.scalars.register(value)
            return self.output(self.recorder.scalars.slot(value)) if register is None else register
        if id(value) not in self._built:
            self._built[id(value)] = (value, None)
            self._built[id(value)] = (value, self._build_new(value, what, copies_objects))
        operand = self._built[id(value)][1]
        if operand is None:
            raise Obstacle(f"{what} contains itself")
        return operand

    def _build_new(self, value: Any, what: str, copies_objects: bool) -> Operand:
        script = self.script
        if isinstance(value, Tensor):
            return self._build_tensor(value, what)
        known = self.state.operand_of(value)
        if known is not None:
            return known
        if _is_constant(value):
            return script.hold(value)
        if type(value) in (tuple, list, dict):
            parts = [part for pair in value.items() for part in pair] if type(value) is dict else value
            operands = [self.build(part, what, copies_objects) for part in parts]
            built = script.then(_dict_of if type(value) is dict else _native.pack, *operands)
            return script.then(list, built) if type(value) is list else built
        if not (copies_objects or type(value) in _COLLECTIONS) or callable(value):
            raise Obstacle(f"{what} holds a new {type(value).__name__}", what)
        try:
            recipe = [list(part) if hasattr(part, "__next__") else part for part in value.__reduce_ex__(4)]
        except TypeError as error:
            raise Obstacle(f"{what} holds a {type(value).__name__} that cannot be made anew") from error
        return script.then(_rebuild, *(self.build(part, what, copies_objects) for part in recipe))

    def _build_tensor(self, tensor: Tensor, what: str) -> Operand:
        if self.recorder.is_external(tensor):
            return self.state.external(tensor).operand
        if isinstance(tensor, torch.nn.Parameter):
            raise Obstacle(f"{what} holds a new Parameter", what)
        slot = self.recorder.slot_of(tensor)
        self.exposed[self.tape.root(slot)] += 1
        operand = self.output(slot)
        if tensor.requires_grad:
            operand = self.script.then(Tensor.requires_grad_ if tensor.is_leaf else _seal, operand)
        if (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not None:
            self.script.then(setattr, operand, self.script.hold("grad"), self.build(tensor.grad, what))
        return operand

    def detached(self, tensor: Tensor) -> Operand:
        """The data that an assignment to `.data` has left a tensor with."""
        slot = self.recorder.slot_of(tensor)
        self.exposed[self.tape.root(slot)] += 1
        return self.output(slot)

    def set_grads(self, grads: list[tuple[External, Tensor | None]]) -> None:
        new = {id(grad): grad for _, grad in grads if grad is not None and id(grad) not in self._built}
        sharers = Counter(self.tape.root(self.recorder.slot_of(grad)) for grad in new.values())
        for external, grad in grads:
            if grad is not None and id(grad) not in self._built:
                root = self.tape.root(self.recorder.slot_of(grad))
                if sharers[root] == 1 and not self.exposed[root] and root not in self.recorder.inputs:
                    self._write_to_buffer(external, grad)
            value = self.build(grad, f"{external.path}.grad")
            self.script.then(setattr, external.operand, self.script.hold("grad"), value)

    def _write_to_buffer(self, external: External, grad: Tensor) -> None:
        """A gradient that only `.grad` shows goes into the same memory on every call, which saves making a tensor."""
        key = id(external.tensor)
        if external.operand >= 0 or key in self._buffered or grad.requires_grad or grad.is_complex():
            return
        dtype, sizes, strides = self.tape.layouts[self.recorder.slot_of(grad)]
        buffer = self.buffers.get(key)
        if buffer is None or (buffer.dtype, buffer.shape, buffer.stride()) != (dtype, sizes, strides):
            buffer = self.buffers[key] = torch.empty_strided(sizes, strides, dtype=dtype, device="cpu")
        if self.state.operand_of(buffer) is not None or torch._debug_has_internal_overlap(buffer) != 0:
            return
        self._buffered.add(key)
        self.state.visit(buffer, f"{external.path}.grad", Hold.FIXED)
        slot = self.recorder.slot_of(buffer)
        self.tape.call("aten.copy_", slot, self.recorder.slot_of(grad))
        self.recorder.written.add(slot)
        self._built[id(grad)] = (grad, self.script.hold(buffer))
