"""What the recorder needs to know about each of PyTorch's operators."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload

from .... import _native

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# These update running statistics, which their schemas do not admit.
_UNDECLARED_WRITES = {
    "aten::native_batch_norm": ("running_mean", "running_var"),
    "aten::batch_norm_update_stats": ("running_mean", "running_var"),
}
# Their numbers decide the sizes of their results, although they are not of a size's type.
_SIZED_BY_NUMBERS = ("arange", "range", "upsample", "_upsample")


@dataclass(frozen=True)
class Operator:
    overload: OpOverload
    name: str
    parameters: tuple[str, ...]
    written: tuple[str, ...]
    symbolic: frozenset[str]  # the parameters whose numbers may change without changing any size
    is_native: bool
    is_view: bool
    reshapes_in_place: bool
    may_draw: bool
    depends_on_data: bool  # whether the sizes of its results may, or results that are no tensors
    reads_only_layout: bool
    expansion: Callable[..., Any] | None  # what PyTorch itself replaces it with, above the dispatcher's modes

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.parameters, args, strict=False)) | kwargs


@functools.cache
def operator_of(overload: OpOverload) -> Operator:
    schema, name, tags = overload._schema, str(overload), overload.tags
    short_name = schema.name.partition("::")[2]
    written = tuple(p.name for p in schema.arguments if p.alias_info and p.alias_info.is_write)
    is_aten = overload.namespace in ("aten", "prims")
    symbolic = [
        p.name
        for p in schema.arguments
        if is_aten
        and not short_name.startswith(_SIZED_BY_NUMBERS)
        and ("number" in str(p.type) or "Tensor" in str(p.type))
    ]
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, overload.name())
    is_expanded = (
        torch._C._dispatch_has_kernel(overload.name())
        and has_kernel(_COMPOSITE)
        and not any(map(has_kernel, ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")))
    )
    return Operator(
        overload,
        name,
        parameters=tuple(p.name for p in schema.arguments),
        written=written + _UNDECLARED_WRITES.get(schema.name, ()),
        symbolic=frozenset([*symbolic, "index"] if overload is aten.select.int else symbolic),
        is_native=_native.has_operator(name),
        is_view=not written and any(result.alias_info for result in schema.returns),
        reshapes_in_place=torch.Tag.inplace_view in tags,
        may_draw=torch.Tag.nondeterministic_seeded in tags or not is_aten,
        depends_on_data=torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags,
        reads_only_layout=short_name.endswith("_like") or short_name.startswith(("new_", "sym_", "is_same_size")),
        expansion=functools.partial(overload._op_dk, _COMPOSITE) if is_expanded else None,
    )


@functools.cache
def decomposition_of(overload: OpOverload) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table  # slow to import, and most steps never need it

    return getattr(overload, "impl_aten", None) or decomposition_table.get(overload)


@functools.cache
def functional_form(overload: OpOverload) -> OpOverload | None:
    """The operator that gives what an in-place or `out=` one writes."""
    schema = overload._schema
    outs = [p for p in schema.arguments if p.is_out]
    name = schema.name.partition("::")[2]
    if not outs and (not name.endswith("_") or operator_of(overload).written != (schema.arguments[0].name,)):
        return None
    packet = getattr(getattr(torch.ops, overload.namespace), name if outs else name[:-1], None)
    wanted = [(p.name, str(p.type)) for p in schema.arguments if not p.is_out]
    for candidate in (getattr(packet, overload_name) for overload_name in (packet.overloads() if packet else ())):
        if [(p.name, str(p.type)) for p in candidate._schema.arguments] == wanted and not candidate._schema.is_mutable:
            return candidate  # type: ignore[no-any-return]
    return None


@contextlib.contextmanager
def without_onednn() -> Iterator[None]:
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)
