"""Small stand-ins for large operands, on which a kernel shows its results' layouts at next to no cost.

This serves only operators whose results' sizes are sizes of their operands. Different sizes get different stand-ins,
so the kernel refuses the miniatures whenever it would refuse the real sizes, and each size of a result tells which it
stands for. A convolution's images are also cropped, by whole strides, and its results shrink in step.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._tape import Layout
from .operators import Operator

_KEEP_SIZES = re.compile(
    r"(add|b|badd)?b?mm|_(log_|safe_)?softmax(_backward_data)?|native_(batch|layer)_norm(_backward)?|sum|mean|_to_copy"
    r"|nll_loss_(for|back)ward|embedding(_dense_backward)?|_foreach_(norm|mul_|add_)|copy_"
)
# These compute new sizes, but leave the first, which is a batch's, as it is.
_KEEP_BATCH = re.compile(r"convolution(_backward)?|max_pool\dd_with_indices(_backward)?")
_BATCHED = ("self", "input", "grad_output", "indices")


def _resized(layout: Layout, sizes: Sequence[int]) -> Layout | None:
    """The layout with the same order, gaps and broadcasting at other sizes. None if its elements overlap."""
    old, new = 1, 1
    strides = {0: 0, 1: 1}
    for dim in reversed(layout.significant_order()):
        stride = layout.strides[dim]
        if stride:
            if stride < old:
                return None
            new = strides[stride] = new + (stride > old)
            old, new = stride * layout.sizes[dim], new * sizes[dim]
            strides[old] = new
    if not strides.keys() >= set(layout.strides):
        return None
    return Layout(layout.dtype, torch.Size(sizes), tuple([strides[stride] for stride in layout.strides]))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _crops(arguments: dict[str, Any]) -> tuple[list[int], list[int]]:
    """What a convolution's input and its output can lose along each side."""
    sides, taps = arguments["input"].shape[2:], arguments["weight"].shape[2:]
    settings = (itertools.cycle(arguments[name]) for name in ("stride", "padding", "dilation"))
    inputs, outputs = [], []
    for side, count, stride, padding, dilation in zip(sides, taps, *settings, strict=False):
        spare = max(side - count * dilation - 2 * (stride + padding), 0) if stride > 0 else 0
        outputs.append(spare * stride if arguments["transposed"] else spare // max(stride, 1))
        inputs.append(spare if arguments["transposed"] else outputs[-1] * stride)
    return inputs, outputs


class Miniatures:
    def __init__(self, operator: Operator, arguments: dict[str, Any]) -> None:
        name = _torch.opname(operator.overload)
        self.is_batched = bool(_KEEP_BATCH.fullmatch(name))
        keeps_sizes = torch.Tag.pointwise in operator.overload.tags or _KEEP_SIZES.fullmatch(name)
        leaves = [(key, leaf) for key, value in arguments.items() for leaf in _leaves(value)]
        self.tensors = [
            leaf
            for key, leaf in leaves
            if isinstance(leaf, Tensor) and (keeps_sizes or (self.is_batched and key in _BATCHED))
        ]
        fixed = {0, 1, *(leaf for key, leaf in leaves if type(leaf) is int and key not in operator.operands)}
        sizes = {size for tensor in self.tensors for size in tensor.shape[: 1 if self.is_batched else None]}
        if self.is_batched:  # the results that have no batch begin with a size of the weight's
            fixed = {0, 1, *(size for key, leaf in leaves if key == "weight" for size in leaf.shape[:2])}
            fixed |= set(arguments.get("bias_sizes") or ())
            if len(sizes) > 1 or any(it.ndim < 4 or it is arguments.get("weight") for it in self.tensors):
                sizes = set()
        free = (size for size in itertools.count(2) if size not in fixed)
        self.stand_ins = dict(zip(sorted(sizes - {0, 1} if self.is_batched else sizes - fixed), free, strict=False))
        before, after = _crops(arguments) if name.startswith("convolution") and self.stand_ins else ([], [])
        self._losses = {id(arguments.get("grad_output")): after, id(arguments.get("input")): before}
        self._results_loss = before if "grad_output" in arguments else after

    def _mapped(self, layout: Layout, sizes: dict[int, int], growth: Sequence[int]) -> Layout | None:
        """`growth` is for the sides of an image."""
        count = 1 if self.is_batched else len(layout.sizes)
        mapped = [sizes.get(size, size) if d < count else size for d, size in enumerate(layout.sizes)]
        if growth and layout.sizes and layout.sizes[0] in sizes:
            mapped[2:] = [size + more for size, more in itertools.zip_longest(mapped[2:], growth, fillvalue=0)]
        return _resized(layout, mapped) if len(mapped) == len(layout.sizes) and min(mapped, default=0) >= 0 else None

    def _shrunk(self, tensor: Tensor) -> Layout | None:
        return self._mapped(Layout.of(tensor), self.stand_ins, [-loss for loss in self._losses.get(id(tensor), ())])

    def layouts(self) -> dict[int, Layout] | None:
        """By the id of each operand that has a miniature. None if there are none, or one cannot be made."""
        if not self.stand_ins or not all(tensor.numel() for tensor in self.tensors):
            return None
        layouts = {id(it): layout for it in self.tensors if (layout := self._shrunk(it))}
        return layouts if len(layouts) == len(set(map(id, self.tensors))) else None

    def enlarged(self, results: Any) -> Any:
        """A forecast's results at the real sizes. Raises ValueError if a layout has no counterpart there."""
        if type(results) is tuple:
            return tuple(map(self.enlarged, results))
        if type(results) is not Layout:
            return results
        layout = self._mapped(results, {small: size for size, small in self.stand_ins.items()}, self._results_loss)
        if layout is None:
            raise ValueError("a stride of the result follows from no size")
        return layout
