"""One direction of a recurrent layer as one operator with a gradient, so that a tape does not grow with the length.

The library compiles both operators. The kernels here serve probes and fragments that PyTorch has to run.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _dispatcher

_LAYER = (
    "str cell, Tensor input, Tensor w_ih, Tensor w_hh, Tensor? b_ih, Tensor? b_hh, Tensor? w_hr, Tensor? active, "
    "bool reverse"
)
_library = torch.library.Library("stepjit", "FRAGMENT")
_library.define(f"recurrence({_LAYER}, Tensor h, Tensor? c) -> ({', '.join(['Tensor'] * 6)})")
_library.define(
    f"recurrence_backward({_LAYER}, Tensor of_h, Tensor? of_c, Tensor of_output, Tensor gates, Tensor hs, Tensor? cs)"
    f" -> ({', '.join(['Tensor'] * 8)})"
)


def _step(cell: str, from_input: Tensor, from_state: Tensor, h: Tensor, c: Any) -> tuple[Tensor, Any, Tensor]:
    """The next state, and the gates that the library's backward pass reads."""
    if cell == "gru":
        reset, update, _ = (from_input + from_state).sigmoid().chunk(3, -1)
        candidate = (from_input.chunk(3, -1)[2] + reset * from_state.chunk(3, -1)[2]).tanh()
        return (h - candidate) * update + candidate, None, from_state
    sums = from_input + from_state
    if cell != "lstm":
        return sums.tanh() if cell == "rnn_tanh" else sums.relu(), None, sums
    admit, forget, candidate, emit = sums.chunk(4, -1)
    c = forget.sigmoid() * c + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * c.tanh(), c, sums


def _forward(cell: str, x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    w_ih, w_hh, b_ih, b_hh, w_hr, active, reverse, h, c = rest
    from_inputs = F.linear(x, w_ih, b_ih).unbind()
    turns: list[Any] = [None] * len(from_inputs)
    for time in range(len(turns))[:: -1 if reverse else 1]:
        output, next_c, gates = _step(cell, from_inputs[time], F.linear(h, w_hh, b_hh), h, c)
        output = output if w_hr is None else F.linear(output, w_hr)
        turns[time] = output, gates, h, c
        h = output if active is None else torch.where(active[time], output, h)
        c = next_c if active is None or c is None else torch.where(active[time], next_c, c)
    stacks = (x.new_empty(0) if items[0] is None else torch.stack(items) for items in zip(*turns, strict=True))
    return h.clone(memory_format=torch.contiguous_format), x.new_empty(0) if c is None else c.contiguous(), *stacks


def _gradients(arguments: tuple[Any, ...], grads: tuple[Any, ...], is_differentiable: bool) -> list[Any]:
    """By autograd, in the order of `arguments`."""
    with torch.enable_grad():
        own: list[Any] = [it.view_as(it) if isinstance(it, Tensor) and it.requires_grad else it for it in arguments]
        pairs = [pair for pair in zip(_forward(*own), grads, strict=False) if pair[0].requires_grad]
    wanted = [it for it in own if isinstance(it, Tensor) and it.requires_grad]
    results, seeds = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(results, wanted, seeds, create_graph=is_differentiable, allow_unused=True))
    return [next(found) if isinstance(it, Tensor) and it.requires_grad else None for it in own]


def _backward_kernel(cell: str, x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    w_ih, w_hh, b_ih, b_hh, w_hr, active, reverse, of_h, of_c, of_output, _, hs, cs = rest
    first = -1 if reverse else 0
    b_ih, b_hh = (w_ih.new_zeros(len(w_ih)) if bias is None else bias for bias in (b_ih, b_hh))
    with _dispatcher.with_autograd():
        tensors = (x, w_ih, w_hh, b_ih, b_hh, w_hr, hs[first], None if cs is None else cs[first])
        leaves = [None if it is None else it.clone().requires_grad_() for it in tensors]
        grads = _gradients((cell, *leaves[:6], active, reverse, *leaves[6:]), (of_h, of_c, of_output), False)
    ordered = grads[1], *grads[9:], *grads[2:7]
    return tuple([x.new_empty(0) if it is None else it.clone(memory_format=torch.contiguous_format) for it in ordered])


def _forward_sizes(cell: str, x: Tensor, w_ih: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    h, c, length = *rest[-2:], x.shape[0]
    of_c = (0,) if c is None else c.shape
    sizes = h.shape, of_c, (length, *h.shape), (*x.shape[:2], w_ih.shape[0]), (length, *h.shape)
    return tuple(map(x.new_empty, (*sizes, of_c if c is None else (length, *of_c))))


def _backward_sizes(cell: str, x: Tensor, w_ih: Tensor, w_hh: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    likes = x, rest[5], rest[6], w_ih, w_hh, w_ih[:, 0], w_ih[:, 0], rest[2]
    return tuple([x.new_empty((0,) if it is None else it.shape) for it in likes])


for _name, _kernels in {
    "recurrence": (_forward, _forward_sizes),
    "recurrence_backward": (_backward_kernel, _backward_sizes),
}.items():
    for _kernel, _key in zip(_kernels, ("CPU", "Meta"), strict=True):
        _library.impl(_name, _kernel, _key)


class Recurrence(torch.autograd.Function):
    """Takes the operator's arguments, and gives the last state and the outputs."""

    is_trusted = True  # by the watch

    @staticmethod
    def forward(context: Any, cell: str, *arguments: Any) -> tuple[Tensor, ...]:
        *results, gates, hs, cs = torch.ops.stepjit.recurrence.default(cell, *arguments)
        *tensors, context.reverse, h, c = arguments
        context.cell = cell
        context.save_for_backward(*tensors, h, c, gates, hs, None if c is None else cs)
        return tuple(results)

    @staticmethod
    def backward(context: Any, of_h: Tensor, of_c: Tensor, of_output: Tensor) -> tuple[Any, ...]:
        *tensors, h, c, gates, hs, cs = context.saved_tensors
        layer = context.cell, *tensors, context.reverse
        if torch.is_grad_enabled():
            return tuple(_gradients((*layer, h, c), (of_h, of_c, of_output), True))
        of_x, of_h, of_c, *of_weights = torch.ops.stepjit.recurrence_backward.default(
            *layer, of_h, None if c is None else of_c, of_output, gates, hs, cs
        )
        grads = None, of_x, *of_weights, None, None, of_h, of_c
        return tuple([it if is_needed else None for it, is_needed in zip(grads, context.needs_input_grad, strict=True)])
