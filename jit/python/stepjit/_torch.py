"""All that the package takes from PyTorch's private names, under the same names without the underscore.

They change from one release to the next, so no other module names one; a test sees to that. The exception is the
proofs' tables in _skipping/, which list native functions that PyTorch's own Python calls. One that is missing there
only keeps a call from being skipped.
"""

import functools
import importlib
import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.utils.clip_grad as _clipping
from torch import _C, Tensor, _ops
from torch.autograd import forward_ad
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils import _device, _python_dispatch, _pytree
from torch.utils.data import dataloader

C: Any = _C
pytree = _pytree
DataLoaderIterator: Any = dataloader._BaseDataLoaderIter

# Torch function modes
DisableTorchFunction = _C.DisableTorchFunction
DisableTorchFunctionSubclass = _C.DisableTorchFunctionSubclass
EnableTorchFunction = _C._EnableTorchFunction
DeviceContext = _device.DeviceContext
disabled_torch_function_impl = _C._disabled_torch_function_impl
get_current_function_mode_stack: Callable[[], list[object]] = torch.overrides._get_current_function_mode_stack
get_function_stack_at = _C._get_function_stack_at
is_torch_function_all_disabled = _C._is_torch_function_all_disabled
is_torch_function_enabled = _C._is_torch_function_enabled
is_torch_function_mode_enabled = _C._is_torch_function_mode_enabled
len_torch_function_stack = _C._len_torch_function_stack
pop_torch_function_stack = _C._pop_torch_function_stack
push_on_torch_function_stack = _C._push_on_torch_function_stack

# Dispatch modes
DisableTorchDispatch = _C._DisableTorchDispatch
TorchDispatchMode = _python_dispatch.TorchDispatchMode
disable_current_modes = _python_dispatch._disable_current_modes
get_dispatch_stack_at = _C._get_dispatch_stack_at
len_torch_dispatch_stack = _C._len_torch_dispatch_stack
pop_torch_dispatch_stack = _C._pop_torch_dispatch_stack
push_on_torch_dispatch_stack = _C._push_on_torch_dispatch_stack

# Dispatch keys
AutoDispatchBelowADInplaceOrView = _C._AutoDispatchBelowADInplaceOrView
DispatchKey = _C.DispatchKey
DispatchKeySet = _C.DispatchKeySet
ExcludeDispatchKeyGuard = _C._ExcludeDispatchKeyGuard
ForceDispatchKeyGuard = _C._ForceDispatchKeyGuard
PreserveDispatchKeyGuard = _C._PreserveDispatchKeyGuard
dispatch_has_kernel = _C._dispatch_has_kernel
dispatch_has_kernel_for_dispatch_key = _C._dispatch_has_kernel_for_dispatch_key
dispatch_keys = _C._dispatch_keys
dispatch_keyset_full = _C._dispatch_keyset_full
dispatch_tls_local_exclude_set = _C._dispatch_tls_local_exclude_set
dispatch_tls_local_include_set = _C._dispatch_tls_local_include_set
dispatch_keyset_full_after = _C._dispatch_keyset_full_after
dispatch_tls_set_dispatch_key_excluded = _C._dispatch_tls_set_dispatch_key_excluded
parse_dispatch_key = _C._parse_dispatch_key
set_meta_in_tls_dispatch_include = _C._set_meta_in_tls_dispatch_include

# Operators
HigherOrderOperator = _ops.HigherOrderOperator
OpOverload = _ops.OpOverload
OpOverloadPacket = _ops.OpOverloadPacket
jit_get_schemas_for_operator = _C._jit_get_schemas_for_operator
nested_tensor_from_mask_left_aligned = torch._nested_tensor_from_mask_left_aligned
pack_padded_sequence = torch._pack_padded_sequence
pad_packed_sequence = torch._pad_packed_sequence
forward_class: Callable[[Any], type] = operator.attrgetter("_forward_cls")
opname: Callable[[Any], str] = operator.attrgetter("_opname")
op_dk: Callable[[Any], Any] = operator.attrgetter("_op_dk")
qualified_op_name: Callable[[Any], str] = operator.attrgetter("_qualified_op_name")
scoped_library = torch.library._scoped_library
schema: Callable[[Any], Any] = operator.attrgetter("_schema")

# Tensors and storages
TensorBase = _C.TensorBase
base: Callable[[Tensor], Any] = operator.attrgetter("_base")
cdata: Callable[[Any], int] = operator.attrgetter("_cdata")
debug_has_internal_overlap = torch._debug_has_internal_overlap
has_symbolic_sizes_strides: Callable[[Tensor], bool] = operator.attrgetter("_has_symbolic_sizes_strides")
is_view: Callable[[Tensor], bool] = operator.methodcaller("_is_view")
storage_use_count = _C._storage_Use_Count
swap_data_ptr = getattr(C.StorageBase, "_swap_data_ptr_", lambda storage, other: None)  # PyTorch 2.10 has none
swap_tensor_impl = _C._swap_tensor_impl
to_dlpack = _C._to_dlpack
to_dlpack_versioned = _C._to_dlpack_versioned
version: Callable[[Tensor], int] = operator.attrgetter("_version")

# Autograd
ENGINE_RUN_BACKWARD = "_engine_run_backward"  # in torch.autograd, whose `backward` and `grad` call it
AccumulateGrad = _C._functions.AccumulateGrad
FunctionBase = _C._FunctionBase
InferenceMode = _C._InferenceMode
backward_hooks: Callable[[Tensor], Any] = operator.attrgetter("_backward_hooks")
current_autograd_node = _C._current_autograd_node
increment_version = _C._increment_version
pop_saved_tensors_default_hooks = _C._autograd._pop_saved_tensors_default_hooks
post_accumulate_grad_hooks: Callable[[Tensor], Any] = operator.attrgetter("_post_accumulate_grad_hooks")
push_saved_tensors_default_hooks = _C._autograd._push_saved_tensors_default_hooks
set_grad_enabled = _C._set_grad_enabled
set_multithreading_enabled = _C._set_multithreading_enabled
top_saved_tensors_default_hooks = _C._autograd._top_saved_tensors_default_hooks
unsafe_set_version_counter = _C._autograd._unsafe_set_version_counter

# The thread's other settings
active_ddp_module = functools.partial(getattr, DistributedDataParallel, "_active_ddp_module")
are_functorch_transforms_active = _C._are_functorch_transforms_active
forward_ad_level = functools.partial(vars(forward_ad).get, "_current_level")
get_flash_sdp_enabled = _C._get_flash_sdp_enabled
get_math_sdp_enabled = _C._get_math_sdp_enabled
get_mkldnn_enabled = _C._get_mkldnn_enabled
get_tracing_state = _C._get_tracing_state
is_any_autocast_enabled = _C._is_any_autocast_enabled
is_tracing = _C._is_tracing
peek_interpreter_stack = _C._functorch.peek_interpreter_stack
profiler_enabled = _C._autograd._profiler_enabled
set_mkldnn_enabled = _C._set_mkldnn_enabled
set_sdp_use_flash = _C._set_sdp_use_flash
set_sdp_use_math = _C._set_sdp_use_math

# Python of PyTorch's that a proof trusts
_apply = getattr(torch.autograd.Function.apply, "__code__", None)  # none where it is written in C++
TRUSTED = [
    function.__code__
    for owner, name in (
        (torch.autograd.function, "_bind_default_args"),  # of a `forward`, which is guarded when it is entered
        (torch._library.simple_registry, "find_torch_dispatch_rule"),  # on the way to the run's dispatch mode
        (Optimizer, "_accelerator_graph_capture_health_check"),  # it asks only about a GPU's streams
        (Optimizer, "_cuda_graph_capture_health_check"),  # its name in PyTorch 2.10
    )
    if (function := getattr(owner, name, None))
] + [
    code  # the first of those, which PyTorch 2.10 has inside `apply`
    for code in (_apply.co_consts if _apply else ())
    if getattr(code, "co_name", None) == "bind_default_args"
]

# Activation checkpointing. PyTorch 2.10 has no function for the work, so there it is what the wrapper for Dynamo calls.
CHECKPOINT_IMPL = "_checkpoint_impl"  # in torch.utils.checkpoint
DYNAMO_DISABLE = "__dynamo_disable"  # in the function that is wrapped

# Optimizers
INIT_GROUP = "_init_group"
_optimizers: Any = sys.modules[Optimizer.__module__]


def count_step_hooks(optimizer: Optimizer) -> int:
    """The global ones count too."""
    shared = len(_optimizers._global_optimizer_pre_hooks) + len(_optimizers._global_optimizer_post_hooks)
    return shared + len(optimizer._optimizer_step_pre_hooks) + len(optimizer._optimizer_step_post_hooks)


def parts_of_clipping() -> tuple[object, ...]:
    return _clipping._get_total_norm, _clipping._clip_grads_with_norm_


# Distributed training


def canonicalize_group_rank(group: Any, rank: int | None, group_rank: int | None) -> int:
    return torch.distributed.distributed_c10d._canonicalize_group_rank(group, rank, group_rank)


def bucket_assignment(tensors: list[Tensor], limits: list[int]) -> list[list[int]]:
    return _C._distributed_c10d._compute_bucket_assignment_by_size(tensors, limits)[0]


def hidden_options(model: Any) -> dict[str, object]:
    """Of a DistributedDataParallel, by the words of a message."""
    return {
        "delay_all_reduce_named_params": model._delay_all_reduce_params,
        "a hook": model._comm_hooks or model._get_ddp_logging_data().get("comm_hook") or hasattr(model, "buffer_hook"),
        "join()": model._join_config.enable,
    }


# TorchScript and Dynamo
ScriptFunction = _C.ScriptFunction
ScriptMethod = _C.ScriptMethod
disable_dynamo = torch._compile._disable_dynamo
set_eval_frame = _C._dynamo.eval_frame.set_eval_frame


def wrap_hop_compile_and_call(wrapper: Callable[..., Any]) -> None:
    """Control flow's operators reach Dynamo through this. `wrapper` gets the original first."""
    utils = torch._higher_order_ops.utils
    if stock := getattr(utils, "_hop_compile_and_call", None):
        utils._hop_compile_and_call = functools.wraps(stock)(functools.partial(wrapper, stock))
        return
    stock_compile = torch.compile  # which those of PyTorch 2.10 call themselves

    @functools.wraps(stock_compile)
    def compile(model: Any = None, **options: Any) -> Any:
        if not (inspect.isfunction(model) and str(model.__module__).startswith("torch._higher_order_ops.")):
            return stock_compile(model, **options)

        def call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            return stock_compile(function, **options)(*args, **kwargs)

        return lambda *args, **kwargs: wrapper(call, model, args, kwargs)

    torch.compile = compile


def swap_dynamo_stance(stance: object = None) -> object:
    """Without one, it makes Dynamo do nothing. Gives the stance before, or None if Dynamo has not been imported."""
    frames: Any = sys.modules.get("torch._dynamo.eval_frame")
    if not frames:
        return None
    before, frames._stance = frames._stance, stance or frames.DynamoStance("force_eager")
    return before


# These are slow to import, or not in every build, so each is imported from its module when it is first used.
LATE = {
    "ConstantSource": "torch._dynamo.source",
    "FakeTensor": "torch._subclasses.fake_tensor",
    "FakeTensorMode": "torch._subclasses.fake_tensor",
    "TracingContext": "torch._guards",
    "aot_autograd": "torch._dynamo.backends.common",
    "decomposition_table": "torch._decomp",
    "dtype_abbrs": "torch.utils._dtype_abbrs",
    "enable_python_dispatcher": "torch._dispatch.python",
    "make_boxed_func": "torch._functorch._aot_autograd.utils",
    "temporarily_clear_interpreter_stack": "torch._functorch.pyfunctorch",
}


def __getattr__(name: str) -> Any:
    if name not in LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(LATE[name]), name)
