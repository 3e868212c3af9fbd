"""The tensors that exist before a step runs: their guards, their gradients, and how to put them back."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from .... import _native
from .._script import Opcode, Operand, Script

DTYPES = (
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
)
# Compiled code holds a complex tensor as pairs of reals, and leaves all operators on it to PyTorch.
_HELD_DTYPES = frozenset((*DTYPES, torch.complex32, torch.complex64, torch.complex128))


def _view_of(tensor: Tensor, sizes: tuple[int, ...], strides: tuple[int, ...], shift: int) -> Tensor:
    return tensor.detach().as_strided(sizes, strides, tensor.storage_offset() + shift)


def flaw_of(tensor: Tensor) -> str | None:
    """Why compiled code cannot hold it, if it cannot."""
    if type(tensor) not in (Tensor, torch.nn.Parameter):
        return f"is of the tensor subclass {type(tensor).__name__}"
    if not tensor.is_cpu:
        return f"is on the device {tensor.device}"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return f"is {'nested' if tensor.is_nested else tensor.layout}, not dense"
    if tensor.dtype not in _HELD_DTYPES:
        return f"has the dtype {tensor.dtype}"
    return None


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def window_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


@dataclass(eq=False)
class External:
    tensor: Tensor
    operand: Operand
    path: str
    grad: Tensor | None  # as the step found it
    argument: Operand | None = None  # what compiled code is given for it
    reads_grad: bool = False  # whether the step depends on the gradient that it found
    sets_grad: bool = False
    old_data: Tensor | None = None  # if the step assigned to `.data`


class Externals:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.by_id: dict[int, External] = {}
        self._owners: dict[int, External] = {}  # by the id of the gradient that they came with

    def add(self, tensor: Tensor, operand: Operand, path: str) -> External:
        script = self.script
        external = External(tensor, operand, path, tensor.grad if tensor.is_leaf else None)
        self.by_id[id(tensor)] = external
        if external.grad is not None:
            self._owners[id(external.grad)] = external
        if operand >= 0:
            script.check(f"the type of {path}", Opcode.TYPE, operand, expected=script.hold(type(tensor)))
            if tensor.requires_grad:
                script.check(
                    path, Opcode.ATTRIBUTE, operand, script.hold("is_leaf"), expected=script.hold(tensor.is_leaf)
                )
        if flaw_of(tensor) or tensor.is_neg() or tensor.is_conj():
            script.check(path, Opcode.VALUE, operand, expected=script.hold(tensor))
            return external
        if operand >= 0:
            script.check(path, Opcode.CALL, script.hold(Tensor.is_neg), operand, expected=script.hold(False))
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor)
            operand = script.load(path, Opcode.CALL, script.hold(torch.view_as_real), operand)
        try:
            script.check_layout(f"the dtype, sizes or strides of {path}", operand, tensor)
            external.argument = operand
        except (RuntimeError, BufferError):  # it has no memory of its own, as under vmap
            script.check(path, Opcode.VALUE, external.operand, expected=script.hold(external.tensor))
        return external

    def owner_of_grad(self, tensor: Tensor) -> External | None:
        return self._owners.get(id(tensor))

    def check_distinct(self) -> None:
        """Autograd and `is` tell tensors apart by identity, so those that were distinct must stay so."""
        operands = sorted((external.operand for external in self.by_id.values()), reverse=True)
        if len(operands) > 1 and operands[0] >= 0:
            self.script.check("which tensors are one and the same", Opcode.DISTINCT, *operands)

    def restore(self) -> None:
        for external in self.by_id.values():
            if external.old_data is not None:
                external.tensor.data = external.old_data
            if external.tensor.is_leaf and external.tensor.grad is not external.grad:
                external.tensor.grad = external.grad
