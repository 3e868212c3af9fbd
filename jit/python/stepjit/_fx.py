"""FX graphs, and the backend for torch.compile."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _torch
from ._step import Step


def compile_fx(
    graph_module: torch.fx.GraphModule, example_inputs: Sequence[Any], *, strict: bool = False
) -> Step[..., Any]:
    """Compiles a graph of ATen operators, as from `make_fx` or `torch.export`.

    The examples are not run. Compiling happens on the first call, and inputs of other sizes are welcome where the
    graph allows them.
    """
    if not isinstance(graph_module, torch.fx.GraphModule):
        hint = "; pass its .module()" if isinstance(graph_module, torch.export.ExportedProgram) else ""
        raise TypeError(f"compile_fx takes a GraphModule, not {type(graph_module).__name__}{hint}")
    return Step(graph_module, (graph_module,), strict)


def _count_storages(inputs: Sequence[Any]) -> int:
    return len({_torch.cdata(tensor.untyped_storage()) for tensor in inputs if isinstance(tensor, torch.Tensor)})


def backend(
    graph_module: torch.fx.GraphModule, example_inputs: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(backend="stepjit")` calls. It compiles the forward and the backward pass apart."""

    writes_inputs = False

    def compile_pass(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        nonlocal writes_inputs
        context = _torch.TracingContext.try_get()
        if context and context.fw_metadata:
            writes_inputs = any(info.mutates_data for info in context.fw_metadata.input_info)
        step = compile_fx(graph, inputs, **(options or {}))

        def run(*args: object) -> Any:
            if not _torch.len_torch_dispatch_stack():
                return step(*args)
            with _torch.disable_current_modes():  # PyTorch checks the first call under one, which would make it eager
                return step(*args)

        return _torch.make_boxed_func(run)

    compiled: Callable[..., Any] = _torch.aot_autograd(fw_compiler=compile_pass, keep_inference_input_mutations=True)(
        graph_module, example_inputs
    )
    if not writes_inputs:
        return compiled

    # PyTorch has moved the writes to the end on the word of the examples, and does not notice when inputs that
    # were apart come to share memory. The graph that it started from still has them in their places.
    storages, in_order = _count_storages(example_inputs), compile_fx(graph_module, example_inputs, **(options or {}))

    def call(*args: object) -> Any:
        if _count_storages(args) >= storages:
            return compiled(*args)
        needs_grad = torch.is_grad_enabled() and any(getattr(arg, "requires_grad", False) for arg in args)
        return (graph_module if needs_grad else in_order)(*args)

    return call
