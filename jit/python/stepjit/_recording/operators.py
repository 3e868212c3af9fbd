"""What the recorder needs to know about each of PyTorch's operators."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import _native, _torch
from .._dispatcher import Bare
from .._tensors import tensors_in

aten = torch.ops.aten
_COMPOSITE = _torch.DispatchKey.CompositeImplicitAutograd
_EXPLICIT = _torch.DispatchKey.CompositeExplicitAutograd
_WRITTEN_IN_PYTHON = "torch_nn"  # the namespace of PyTorch's own custom operators, which only call ATen's

# What the schemas do not admit: these update running statistics, and those give views.
_UNDECLARED_WRITES = {
    "aten::native_batch_norm": ("running_mean", "running_var"),
    "aten::batch_norm_update_stats": ("running_mean", "running_var"),
}
_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
# Nor do the tags say that the lengths in a tensor decide the sizes of these ones' results.
_SIZED_BY_DATA = ("_pack_padded_sequence", "_padded_dense_to_jagged_forward")
# Their numbers decide the sizes of their results, although they are not of a size's type.
_SIZED_BY_NUMBERS = ("arange", "range", "upsample", "_upsample")
_UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_CHECKING = re.compile(
    "assert|embedding|gather|index|nll_loss|margin_loss|one_hot|put|scatter|take|unpool|^binary_cross_entropy$"
    "|linalg_.*_ex$|linalg_check_errors|lu_solve|lu_unpack|cholesky_inverse|ctc_loss|polynomial|zeta"
)
_DIVIDING = re.compile("div|fmod|remainder")
_POSITIONS = {aten.select.int: ("index",), aten.slice.Tensor: ("start", "end")}


@dataclass(frozen=True, eq=False)
class Operator:
    overload: _torch.OpOverload
    name: str
    parameters: tuple[str, ...]
    written: tuple[str, ...]
    operands: frozenset[str]  # the parameters whose numbers are only computed with, and decide no size or path
    is_aten: bool
    is_native: bool
    is_view: bool
    is_uninitialised: bool
    reshapes_in_place: bool
    returns_list: bool
    may_draw: bool
    depends_on_data: bool  # whether the sizes of its results may, or results that are no tensors
    reads_only_layout: bool
    checks_values: bool  # such as indices; a backward pass meets none that the forward pass has not
    takes_indices: bool  # as those do, and their gradients
    divides: bool
    expansion: Callable[..., Any] | None  # what PyTorch itself replaces it with, above the dispatcher's modes

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.parameters, args, strict=False)) | kwargs

    def targets(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        """The tensors that a call writes to."""
        if not self.written:
            return []
        bound = self.bind(args, kwargs)
        if self.overload is aten.native_batch_norm.default and not bound["training"]:
            return []
        return list(tensors_in([bound.get(name) for name in self.written]))


def is_native(name: str) -> bool:
    return _native.has_operator(name)


@functools.cache
def operator_of(overload: _torch.OpOverload) -> Operator:
    schema, name, tags = _torch.schema(overload), str(overload), overload.tags
    short_name = schema.name.partition("::")[2]
    written = tuple(p.name for p in schema.arguments if p.alias_info and p.alias_info.is_write)
    operands = [
        p.name
        for p in schema.arguments
        if not short_name.startswith(_SIZED_BY_NUMBERS) and ("number" in str(p.type) or "Tensor" in str(p.type))
    ]
    has_kernel = functools.partial(_torch.dispatch_has_kernel_for_dispatch_key, overload.name())
    is_expanded = (
        _torch.dispatch_has_kernel(overload.name())
        and has_kernel(_COMPOSITE)
        and not any(map(has_kernel, ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")))
    )
    key = _COMPOSITE if is_expanded else _EXPLICIT if overload.namespace == _WRITTEN_IN_PYTHON else None
    return Operator(
        overload,
        name,
        parameters=tuple(p.name for p in schema.arguments),
        written=written + _UNDECLARED_WRITES.get(schema.name, ()),
        operands=frozenset([*operands, *_POSITIONS.get(overload, ())]),
        is_aten=overload.namespace in ("aten", "prims", "stepjit"),
        is_native=is_native(name),
        is_view=(not written and any(result.alias_info for result in schema.returns))
        or short_name in _UNDECLARED_VIEWS,
        is_uninitialised=short_name in _UNINITIALISED and not written,
        reshapes_in_place=torch.Tag.inplace_view in tags or short_name == "shallow_copy_data_",
        returns_list=[str(result.type) for result in schema.returns] == ["List[Tensor]"],
        may_draw=torch.Tag.nondeterministic_seeded in tags and "attention" not in short_name,
        depends_on_data=torch.Tag.dynamic_output_shape in tags
        or torch.Tag.data_dependent_output in tags
        or short_name in _SIZED_BY_DATA,
        reads_only_layout=short_name.endswith("_like") or short_name.startswith("new_"),
        checks_values=bool(_CHECKING.search(short_name)) and "backward" not in short_name,
        takes_indices=bool(_CHECKING.search(short_name)),
        divides=bool(_DIVIDING.search(short_name)),
        expansion=functools.partial(_torch.op_dk(overload), key) if key else None,
    )


@functools.cache
def factors_as_the_library(name: str) -> bool:
    """Some operators also give LU factors, for their gradients: of a contiguous matrix, or of its transpose.

    Which of the two differs between PyTorch's versions. The library takes the transpose only for determinants.
    """
    if name not in ("aten._linalg_solve_ex.default", "aten._linalg_det.default", "aten._linalg_slogdet.default"):
        return True
    with Bare():
        a = torch.tensor([[2.0, 1.0], [0.0, 2.0]], device="cpu")
        if "solve" in name:
            return torch.equal(aten._linalg_solve_ex(a, a)[1], a)
        return not torch.equal(getattr(aten, name.split(".")[1])(a)[-2], a)


@functools.cache
def decomposition_of(overload: _torch.OpOverload) -> Callable[..., Any] | None:
    table: dict[object, Callable[..., Any]] = _torch.decomposition_table
    return getattr(overload, "impl_aten", None) or table.get(overload)


@functools.cache
def functional_form(overload: _torch.OpOverload) -> _torch.OpOverload | None:
    """The operator that gives what an in-place or `out=` one writes."""
    schema = _torch.schema(overload)
    outs = [p for p in schema.arguments if p.is_out]
    name = schema.name.partition("::")[2]
    if not outs and (not name.endswith("_") or operator_of(overload).written != (schema.arguments[0].name,)):
        return None
    packet = getattr(getattr(torch.ops, overload.namespace), name if outs else name[:-1], None)
    wanted = [(p.name, str(p.type)) for p in schema.arguments if not p.is_out]
    for candidate in (getattr(packet, overload_name) for overload_name in (packet.overloads() if packet else ())):
        if [(p.name, str(p.type)) for p in _torch.schema(candidate).arguments] == wanted and not _torch.schema(
            candidate
        ).is_mutable:
            return candidate  # type: ignore[no-any-return]
    return None


@contextlib.contextmanager
def without_onednn() -> Iterator[None]:
    was_enabled = _torch.get_mkldnn_enabled()
    _torch.set_mkldnn_enabled(False)
    try:
        yield
    finally:
        _torch.set_mkldnn_enabled(was_enabled)
