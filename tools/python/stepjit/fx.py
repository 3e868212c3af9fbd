"""FX graphs, and the backend for torch.compile."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .step import Step


def compile_fx(
    graph_module: torch.fx.GraphModule, example_inputs: Sequence[Any], *, strict: bool = False
) -> Step[..., Any]:
    """Compiles a graph of ATen operators, as from `make_fx` or `torch.export`.

    The examples are not run. Compiling happens on the first call, and inputs of other sizes are welcome where the
    graph allows them.
    """
    if not isinstance(graph_module, torch.fx.GraphModule):
        raise TypeError(f"compile_fx takes a GraphModule, not {type(graph_module).__name__}")
    return Step(graph_module, (graph_module,), strict, is_graph=True)


def backend(
    graph_module: torch.fx.GraphModule, example_inputs: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(backend="stepjit")` calls. It compiles the forward and the backward pass apart."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch._aot_autograd.utils import make_boxed_func

    def compile_pass(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        step = compile_fx(graph, inputs, **(options or {}))

        def run(*args: object) -> Any:
            if not torch._C._len_torch_dispatch_stack():
                return step(*args)
            with _disable_current_modes():  # PyTorch checks the first call under one, which would make it eager
                return step(*args)

        return make_boxed_func(run)

    return aot_autograd(fw_compiler=compile_pass, keep_inference_input_mutations=True)(graph_module, example_inputs)
