"""The functions of torch that need more than to run under the dispatch mode."""

import re
import types
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._recording.operators import aten
from .._sites import is_library_module

_BASE = vars(_torch.TensorBase)


def _methods(*names: str) -> list[Any]:
    return [getattr(Tensor, name) for name in names if hasattr(Tensor, name)]


def _spellings(*names: str) -> list[Any]:
    """Each as a function of `torch`, as a method, and as the operators that a graph would call."""
    packets = [getattr(aten, name) for name in names]
    overloads = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    return [*(getattr(torch, name) for name in names if hasattr(torch, name)), *_methods(*names), *packets, *overloads]


_ATTRIBUTES = """shape dtype device ndim layout requires_grad grad itemsize nbytes is_cpu is_cuda is_meta is_sparse
    is_nested is_quantized is_mkldnn is_mps is_xla is_xpu is_sparse_csr"""
_QUESTIONS = """size dim ndimension numel nelement stride is_contiguous is_floating_point is_complex is_signed is_conj
    is_neg element_size get_device __len__"""
_profiler = torch.ops.profiler

# They neither touch data nor depend on a graph, so they simply run.
INERT_ATTRIBUTES = tuple(_BASE[name] for name in _ATTRIBUTES.split())
INERT = frozenset(
    (
        *(attribute.__get__ for attribute in INERT_ATTRIBUTES),
        _BASE["grad"].__set__,
        _BASE["grad"].__delete__,
        *_methods(*_QUESTIONS.split()),
        *(torch.numel, torch.is_floating_point, torch.is_complex, torch.result_type, torch.device),
        *(_torch.set_grad_enabled, _torch.set_multithreading_enabled, torch.promote_types, torch.can_cast),
        *(_profiler._record_function_enter_new, _profiler._record_function_exit._RecordFunction),
    )
)
# They take values into Python.
READS = frozenset(
    (
        *_methods("tolist", "__bool__", "__int__", "__float__", "__index__", "__complex__", "__format__", "__repr__"),
        *_spellings("item", "is_nonzero", "equal", "allclose", "_local_scalar_dense"),
    )
)
# A step often ends with these, after the optimizer's. They need not begin a path.
AFTERWARDS = frozenset(_methods("detach", "item"))
SET_DATA = _BASE["data"].__set__
# They give other code a way to the memory.
TO_NUMPY = frozenset(_methods("numpy", "__array__"))
ESCAPES = frozenset(
    (
        *TO_NUMPY,
        *_methods("__dlpack__", "data_ptr", "const_data_ptr", "storage", "untyped_storage"),
        *_methods("__reduce_ex__", "__deepcopy__", "__setstate__", "share_memory_", "apply_", "map_", "map2_"),
    )
)
# They fill a tensor from Python's data, and take the values of any tensors in there past all modes.
LEGACY_CONSTRUCTORS = frozenset((Tensor.new_tensor, Tensor.new))  # which would take the trap for a device
CONSTRUCTORS = LEGACY_CONSTRUCTORS | {torch.tensor, torch.as_tensor, torch.asarray}
# They read their integer tensors through a pointer.
READ_INTEGERS = frozenset(
    _spellings(
        "tensor_split",
        "_pack_padded_sequence",
        "_pad_packed_sequence",
        "lstm",
        "gru",
        "rnn_tanh",
        "rnn_relu",
    )
)
CTC_LOSSES = frozenset((torch.ctc_loss, torch.nn.functional.ctc_loss))
# They compute the extremes of their indices, and then read those through a pointer.
SPARSE_CONSTRUCTORS = frozenset(
    _spellings(
        *(f"sparse_{layout}_tensor" for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed")),
        *(f"_validate_sparse_{layout}_tensor_args" for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed")),
    )
)
RECURRENT = frozenset(_spellings("lstm", "gru", "rnn_tanh", "rnn_relu"))
INDEXING = frozenset(_methods("__getitem__", "__setitem__"))
# They may call the step's Python back.
BACKWARD = frozenset((Tensor.backward, torch.autograd.backward, torch.autograd.grad))
# PyTorch asks this just before it packs a padded batch, which it would not do if it saw a torch function mode.
PACKS = _torch.nested_tensor_from_mask_left_aligned

_WRITES_NOTHING, _MAY_END_PATH, _ALERTS_WATCHER = 1, 2, 4  # as CallTraits in extension/follower.h
_NATIVE = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, types.MethodWrapperType)
# PyTorch's names say which functions work in place, but for those that keep statistics or noise in an argument.
_WRITING = re.compile(r"[^_]_$|^__(i(?!nvert)|set|del)|norm|_obs_|rrelu")


class Traits(dict[Any, int]):
    """What a watcher must know of each function."""

    def __missing__(self, function: Any) -> int:
        name = getattr(function, "__name__", "")
        is_known = isinstance(function, _NATIVE) or (name.startswith("__") and getattr(Tensor, name, None) is function)
        takes_values = function in READS or function in ESCAPES
        is_setting = name in ("__set__", "requires_grad_")  # as when a model is frozen, which is no stretch's work
        traits = (
            _WRITES_NOTHING * (function in READS or (is_known and not takes_values and not _WRITING.search(name)))
            | _MAY_END_PATH * takes_values
            | _ALERTS_WATCHER * (takes_values or is_setting or function in (*BACKWARD, _torch.set_grad_enabled))
        )
        if is_known or takes_values or is_library_module(getattr(function, "__module__", "")):
            self[function] = traits
        return traits
