"""Opens the entrances (extension/entrances.c) that a run cannot find by itself.

A function gets one when PyTorch first names it to a run. But PyTorch names `add` for `__add__`, and an attribute's
getter for the attribute.
"""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode, handle_torch_function

from .. import _native, _torch
from . import calls, stack

_OPERATORS = "add radd iadd sub isub mul rmul imul truediv matmul and or lt le gt ge eq ne"


class _Echo(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        return func


def install() -> None:
    methods = vars(_torch.TensorBase)
    operators = [methods[f"__{name}__"] for name in _OPERATORS.split() if f"__{name}__" in methods]
    with _torch.DisableTorchDispatch(), _torch.DisableTorchFunction():
        sample = torch.empty(0, device="cpu")
    with _torch.EnableTorchFunction(), stack.pushed(_Echo()):
        named = {operator: operator(sample, sample) for operator in operators}
    _native.open_entrances(
        (_torch.is_torch_function_mode_enabled, _torch.pop_torch_function_stack, _torch.push_on_torch_function_stack),
        torch.Size,
        calls.INERT_ATTRIBUTES,
        named,
        handle_torch_function,
    )
