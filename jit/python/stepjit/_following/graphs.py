"""What following must know of autograd, which does not run on a path.

There, a result that requires a gradient is merely marked so. That is enough while it stays on the path, and if its
graph has been spent by `backward()` when the path ends.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .. import _native, _torch
from .._dispatcher import untrapped
from .._tensors import grad_of, is_leaf, is_stale_view, node_of

_ACCUMULATOR = _torch.AccumulateGrad
_SPENT = (
    "Trying to backward through the graph a second time (or directly access saved tensors after they have already been "
    "freed). Specify retain_graph=True if you need to backward through the graph a second time."
)

hooked = WeakIdKeyDictionary()  # leaves whose accumulators have had a hook


def _note_hook(node: Any, hook: object) -> None:
    if isinstance(node, _ACCUMULATOR):
        hooked[node.variable] = True


for _name in ("register_hook", "register_prehook"):
    _native.observe_method(vars(_ACCUMULATOR)[_name], _note_hook)


def is_plain_leaf(leaf: Tensor) -> bool:
    """Whether the engine does nothing for it but add to its `.grad`."""
    has_hooks = (
        _torch.backward_hooks(leaf) or _torch.post_accumulate_grad_hooks(leaf) or (hooked.data and leaf in hooked)
    )
    return not has_hooks and (is_stale_view(leaf) or leaf.grad_dtype is leaf.dtype)


def inspect_accumulator(leaf: Tensor) -> None:
    """Finds hooks that are older than this module. A node shows them only to one who adds another."""
    is_view_without_node = (
        _torch.base(leaf) is not None and _torch.base(leaf).requires_grad
    )  # it was taken under no_grad
    if leaf in hooked or leaf.is_inference() or is_view_without_node or not leaf.requires_grad:
        return
    with untrapped(leaf):
        node = torch.autograd.graph.get_gradient_edge(leaf).node
    counts = []
    for register in (node.register_prehook, node.register_hook):
        with register(print) as handle:
            counts.append(len(handle.hooks_dict_ref() or ()))
    if counts == [1, 1]:
        del hooked[leaf]


@functools.cache
def _saved_names(kind: type) -> list[str]:
    return [name.replace("_raw", "") for name in dir(kind) if name.startswith("_raw_saved_") and "tensors" not in name]


def is_spent(tensor: Tensor, verdicts: dict[Any, bool]) -> bool:
    """Whether differentiating it would raise. `verdicts` keeps what is known of nodes."""
    waiting, seen = [node_of(tensor)], set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if node not in verdicts:
            try:
                for name in ("saved_tensors", *_saved_names(type(node))):
                    getattr(node, name, None)
                verdicts[node] = False
            except RuntimeError as error:  # or else one has changed, which matters only to some gradients
                verdicts[node] = "a second time" in str(error)
        if verdicts[node]:
            return True
        waiting += [edge for edge, _ in node.next_functions]
    return False


@functools.cache
def _spent_function(name: str) -> Any:
    class Spent(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, tensor: Tensor, anchor: Tensor) -> Tensor:
            context.mark_dirty(tensor)
            return tensor

        @staticmethod
        def backward(context: Any, *gradients: Tensor) -> None:
            raise RuntimeError(_SPENT)

    Spent._backward_cls.__name__ = Spent._backward_cls.__qualname__ = name
    return Spent.apply


@functools.cache
def _anchor() -> Tensor:
    with torch.inference_mode(False):
        return torch.zeros((), device="cpu", requires_grad=True)


def mark_spent(tensor: Tensor, name: str) -> None:
    """Gives a tensor that has no history a `grad_fn` of this name, which raises as a spent graph does."""
    if _torch.is_view(tensor):
        _torch.swap_tensor_impl(tensor, tensor.data)
    tensor.requires_grad = False
    had_grad, version = torch.is_grad_enabled(), _torch.version(tensor)
    _torch.set_grad_enabled(True)
    try:
        _spent_function(name)(tensor, _anchor())
    finally:
        _torch.set_grad_enabled(had_grad)
    _torch.unsafe_set_version_counter((tensor,), (version,))  # or its views would be stale


def pass_gradients_on(stand_in: Tensor, real: Tensor) -> None:
    """An extension's own autograd node may have taken a marked result for a leaf, before the path could be left."""
    if stand_in.requires_grad and is_leaf(stand_in):
        stand_in.register_hook(lambda gradient: real.backward(gradient, retain_graph=True))


def differentiate(function: Any, args: Any, kwargs: Any, leaves: list[Tensor], grads: list[Tensor | None]) -> Any:
    """A backward pass as a call whose arguments and results include the `.grad` of each leaf."""
    for leaf, grad in zip(leaves, grads, strict=True):
        if grad_of(leaf) is not grad:
            leaf.grad = grad
    return function(*args, **kwargs), list(map(grad_of, leaves))
