"""Watches what a step does with tensors above the dispatcher: their gradients, and reads of their data."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function

from ...._native import Error
from ...._sites import is_library_file, refusal
from .._scalars import Scalar
from .._state.tensors import External
from .operators import aten, operator_of, without_onednn
from .recorder import Recorder

_MAX_LISTED = 256  # elements of a tensor that tolist() may read
_RETURN_IT = "return the tensor, and do that outside the compiled function"

# These hand a tensor's memory to code that cannot be recorded.
_EXPOSING: dict[object, str] = {
    Tensor.numpy: "numpy()",
    Tensor.__array__: "a conversion to NumPy",
    Tensor.__repr__: "printing",
    Tensor.__format__: "formatting",
    Tensor.__dlpack__: "DLPack",
    Tensor.__reduce_ex__: "pickling",
    Tensor.__deepcopy__: "deepcopy",
    Tensor.data_ptr: "data_ptr()",
    Tensor.storage: "storage()",
    Tensor.untyped_storage: "untyped_storage()",
    Tensor.apply_: "apply_()",
    Tensor.map_: "map_()",
    Tensor.map2_: "map2_()",
}
_BACKWARD = (Tensor.backward, torch.autograd.backward)
# These read tensors among their arguments with the dispatcher's modes turned off, or run more of the step's Python.
_WATCHED_WITHIN = frozenset(
    (
        *_BACKWARD,
        torch.autograd.grad,
        torch.tensor,
        torch.as_tensor,
        torch.asarray,
        Tensor.new_tensor,
        Tensor.new,
        Tensor.__getitem__,
        Tensor.__setitem__,
    )
)


def _is_resetting_gradients() -> bool:
    """zero_grad looks at each gradient, but leaves None whatever it finds."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    code = frame.f_code
    return code.co_name == "zero_grad" and is_library_file(code.co_filename) and bool(frame.f_locals.get("set_to_none"))


class Interception(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder, self.state, self.scalars = recorder, recorder.state, recorder.scalars

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        handler = _HANDLERS.get(func)
        try:
            if handler and (result := handler(self, func, *args, **kwargs)) is not NotImplemented:
                return result
        except Error as error:
            self.recorder.refuse_later(error)
            raise
        if func not in _WATCHED_WITHIN:
            return func(*args, **kwargs)
        with self:
            return redispatch_function(func, types, args, kwargs)

    # A handler gives the call's result, or NotImplemented to let it run.

    def _external(self, tensor: Tensor) -> External | None:
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # made by torch.func within the step
            return None
        with self.recorder.unobserved():
            return self.state.external(tensor) if self.recorder.is_external(tensor) else None

    def _get_grad(self, func: object, tensor: Tensor) -> Any:
        external = self._external(tensor)
        if external and _is_resetting_gradients():
            external.sets_grad = True
        elif external and not external.sets_grad:
            with self.recorder.unobserved():
                self.state.read_grad(external)
        return NotImplemented

    def _set_grad(self, func: object, tensor: Tensor, *value: object) -> Any:
        if external := self._external(tensor):
            external.sets_grad = True
        return NotImplemented

    def _notice(self, func: object, tensor: Tensor, *args: object, **kwargs: object) -> Any:
        self._external(tensor)
        return NotImplemented

    def _backward(self, func: object, *args: object, **kwargs: object) -> Any:
        with self.recorder.unobserved():
            for external in list(self.recorder.inputs.values()):
                if external.tensor.requires_grad and not external.sets_grad:
                    self.state.read_grad(external)
        return NotImplemented

    def _set_data(self, func: Any, tensor: Tensor, data: Tensor) -> None:
        external = self._external(tensor)
        with self.recorder.unobserved():
            slot = self.recorder.slot_of(data)
            if external and external.old_data is None:
                external.old_data = tensor.data
            func(tensor, data)
            self.recorder.rebind(tensor, slot)

    def _item(self, func: object, tensor: Tensor) -> Any:
        with self.recorder.unobserved():
            return self.recorder.item(tensor) if tensor.numel() == 1 else NotImplemented

    def _convert(self, func: Any, tensor: Tensor) -> Any:
        """float(), int() and the like must give a plain number."""
        self.scalars.pin(self._item(func, tensor))
        with self.recorder.unobserved():
            return func(tensor)

    def _truth(self, func: object, tensor: Tensor) -> Any:
        if tensor.numel() != 1:
            return NotImplemented
        return self._item(func, tensor if tensor.dtype is torch.bool else tensor != 0)

    def _tolist(self, func: object, tensor: Tensor) -> Any:
        if tensor.numel() > _MAX_LISTED:
            raise refusal(f"tolist() reads more than {_MAX_LISTED} elements", _RETURN_IT)
        return [self._tolist(func, row) for row in tensor.unbind()] if tensor.dim() else self._item(func, tensor)

    def _expose(self, func: Any, *args: object, **kwargs: object) -> Any:
        problem = f"{_EXPOSING[func]} reads a tensor's data, which a compiled step does not have at hand"
        if func not in (Tensor.__repr__, Tensor.__format__):
            raise refusal(problem, _RETURN_IT)
        self.recorder.refuse_later(refusal(problem, _RETURN_IT))
        with self.recorder.unobserved():
            return func(*args, **kwargs)

    def _tensor(self, func: object, data: object = None, *args: object, **kwargs: Any) -> Any:
        if not isinstance(data, Scalar) or args or kwargs.keys() - {"dtype", "device"}:
            return NotImplemented
        number: Any = data
        return torch.full((), number, **kwargs)

    def _index(self, func: object, tensor: Tensor, index: Any) -> Any:
        """Indexing would ask for the value of a stand-in, where selecting carries it along."""
        return tensor.select(0, index) if issubclass(type(index), Scalar) and tensor.dim() else NotImplemented

    def _one_hot(self, func: object, tensor: Tensor, num_classes: int = -1) -> Any:
        """PyTorch checks the labels by reading their extremes, which would become guards on their values."""
        if num_classes < 0 or not operator_of(aten.one_hot.default).is_native:
            return NotImplemented
        with self.recorder.unobserved():
            return self.recorder.record(operator_of(aten.one_hot.default), (tensor, num_classes), {})

    def _communicate(self, func: Any, tensor: Tensor, **kwargs: Any) -> Any:
        with self.recorder.unobserved():
            return getattr(self.recorder.collectives, func.__name__)(tensor, **kwargs)

    def _pin_integers(self, func: object, data: object = None, *args: object, **kwargs: object) -> Any:
        """PyTorch reads these functions' lengths and indices through a pointer, so the tape holds for them alone."""
        for tensor in (*args, *kwargs.values()):
            if isinstance(tensor, Tensor) and tensor.dtype is torch.int64 and tensor is not kwargs.get("input"):
                if not self.recorder.is_real:
                    raise refusal("sizes depend on a tensor's data", "keep them fixed")
                torch.equal(tensor, self._as_constant(tensor))  # whose outcome is guarded
        return NotImplemented

    def _as_constant(self, tensor: Tensor) -> Tensor:
        with self.recorder.unobserved():
            values = tensor.tolist()
        return torch.tensor(values, dtype=tensor.dtype)

    def _pad_packed(self, func: Any, *args: object, **kwargs: object) -> Any:
        """It also writes through one."""
        self._pin_integers(func, *args, **kwargs)
        padded, lengths = func(*args, **kwargs)
        return padded, self._as_constant(lengths)

    def _recur(self, func: Any, *args: object, **kwargs: object) -> Any:
        """With oneDNN, a whole LSTM layer is one opaque operator."""
        self._pin_integers(func, *args, **kwargs)
        with without_onednn():
            return func(*args, **kwargs)


def _spellings(*names: str) -> tuple[object, ...]:
    """Each as a function of `torch`, and as the operators that a graph would call."""
    packets = [getattr(aten, name) for name in names]
    overloads = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    return *(getattr(torch, name) for name in names), *packets, *overloads


def _handlers() -> dict[object, Callable[..., Any]]:
    grad, data, requires_grad = (vars(torch._C.TensorBase)[name] for name in ("grad", "data", "requires_grad"))
    groups: dict[Callable[..., Any], tuple[object, ...]] = {
        Interception._get_grad: (grad.__get__,),
        Interception._set_grad: (grad.__set__, grad.__delete__),
        Interception._set_data: (data.__set__,),
        Interception._notice: (requires_grad.__set__, Tensor.requires_grad_, Tensor.register_hook),
        Interception._backward: _BACKWARD,
        Interception._item: (Tensor.item,),
        Interception._convert: (Tensor.__float__, Tensor.__int__, Tensor.__index__, Tensor.__complex__),
        Interception._truth: (Tensor.__bool__, Tensor.is_nonzero, torch.is_nonzero),
        Interception._tolist: (Tensor.tolist,),
        Interception._expose: tuple(_EXPOSING),
        Interception._tensor: (torch.tensor, torch.as_tensor),
        Interception._index: (Tensor.__getitem__,),
        Interception._one_hot: (torch.nn.functional.one_hot,),
        Interception._pin_integers: (Tensor.tensor_split, *_spellings("tensor_split", "_pack_padded_sequence")),
        Interception._pad_packed: _spellings("_pad_packed_sequence"),
        Interception._recur: _spellings("lstm", "gru", "rnn_tanh", "rnn_relu"),
    }
    if torch.distributed.is_available():
        groups[Interception._communicate] = (torch.distributed.all_reduce, torch.distributed.broadcast)
    return {function: handler for handler, functions in groups.items() for function in functions}


_HANDLERS = _handlers()
