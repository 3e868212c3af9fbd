"""Random numbers, which are eager mode's own.

Nearly every draw depends on sizes alone. It is made when it is called, and becomes an input of the tape. Dropout's
masks come from the extension's copy of the generator; PyTorch makes the rest. A draw that depends on pending values
is rewritten as PyTorch's kernel does it: an independent draw, and then arithmetic.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native, _torch
from .._recording.operators import Operator, aten
from .._tape import Layout
from .._tensors import tensors_in

_FILLS = ("bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_", "normal_", "random_", "uniform_")
# What torch.compile's graphs have in their place. These too take nothing from their operand but its layout.
_FUNCTIONAL_FILLS = ("cauchy", "exponential", "geometric", "log_normal", "normal_functional", "random", "uniform")


class Draw(NamedTuple):
    generator: torch.Generator
    function: Callable[..., Tensor]
    args: tuple[Any, ...]

    def __call__(self) -> Tensor:
        return self.function(*self.args)


def _mask(generator: torch.Generator, layout: Layout, p: float) -> Tensor:
    mask = layout._replace(dtype=torch.bool).allocate()
    flat = mask.as_strided((mask.numel(),), (1,))
    while True:
        state = generator.get_state()
        before = state.clone()
        _native.draw_mask(state, flat, p)
        if torch.equal(before, generator.get_state()):  # or another thread has drawn meanwhile
            generator.set_state(state)
            return mask


@functools.cache
def _has_our_masks() -> bool:
    """Builds of PyTorch differ in how they draw."""
    ours, theirs = torch.Generator(), torch.Generator()
    layout = Layout(torch.float32, (7, 100), (1, 7))
    masks = _mask(ours, layout, 0.3), layout.allocate().bernoulli_(0.3, generator=theirs).bool()
    return torch.equal(*masks) and torch.equal(ours.get_state(), theirs.get_state())


def _on_layout(overload: Any, layout: Layout | None, rest: tuple[Any, ...], keywords: Any) -> Tensor:
    return overload(*([layout.allocate()] if layout else []), *rest, **dict(keywords))  # type: ignore[no-any-return]


def independent_draw(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Draw | None:
    """The draw that gives a call's result, or what it writes, if no values go into it."""
    generator = operator.bind(args, kwargs).get("generator") or torch.default_generator
    count = sum(1 for _ in tensors_in((args, kwargs)))
    if count == 0:
        return Draw(generator, _on_layout, (operator.overload, None, args, tuple(kwargs.items())))
    is_fill = _torch.opname(operator.overload) in _FILLS + _FUNCTIONAL_FILLS
    if count > 1 or not (is_fill or operator.reads_only_layout or operator.overload is aten.bernoulli.p):
        return None
    layout = Layout.of(args[0])
    if operator.overload is aten.bernoulli_.float:
        p = operator.bind(args, kwargs).get("p", 0.5)
        if 0 <= p <= 1 and torch.ops.aten.is_non_overlapping_and_dense(args[0]) and _has_our_masks():
            return Draw(generator, _mask, (generator, layout, p))
    return Draw(generator, _on_layout, (operator.overload, layout, args[1:], tuple(kwargs.items())))


def _bernoulli_into(out: Tensor, p: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
    aten._assert_async.msg(((p >= 0) & (p <= 1)).all(), "a probability is not in [0, 1]")
    dtype = torch.float64 if p.dtype is torch.float64 else torch.float32
    uniform = out.new_empty(out.shape, dtype=dtype).uniform_(generator=generator)
    return out.copy_(uniform < p.to(dtype))


def _bernoulli(p: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
    return _bernoulli_into(p.new_empty(p.shape), p, generator=generator)


def _normal(mean: Tensor | float, std: Tensor | float = 1.0, *, generator: torch.Generator | None = None) -> Tensor:
    if not isinstance(std, Tensor):
        assert isinstance(mean, Tensor)
        return mean.new_empty(mean.shape).normal_(0, std, generator=generator).add_(mean)
    aten._assert_async.msg((std >= 0).all(), "normal expects all elements of std >= 0.0")
    like = mean if isinstance(mean, Tensor) else std
    shape = torch.broadcast_shapes(like.shape, std.shape)
    return like.new_empty(shape).normal_(generator=generator).mul_(std).add_(mean)


def _multinomial(
    weights: Tensor, num_samples: int, replacement: bool = False, *, generator: torch.Generator | None = None
) -> Any:
    is_usual = weights.is_floating_point() and weights.ndim in (1, 2) and weights.numel()
    if not is_usual or not 0 < num_samples <= weights.shape[-1] or (replacement and num_samples > 1):
        return NotImplemented
    is_sound = ((weights >= 0) & (weights < torch.inf)).all() & (weights.sum(-1) != 0).all()
    aten._assert_async.msg(is_sound, "the probabilities are negative, not finite or all 0")
    race = weights / torch.empty_like(weights).exponential_(generator=generator)
    return race.argmax(-1, keepdim=True) if num_samples == 1 else race.topk(num_samples).indices


def _native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or not x.numel():
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
    return (x * mask).mul_(0.0 if p == 1 else 1 / (1 - p)), mask


REWRITES: dict[object, Callable[..., Any]] = {
    aten.bernoulli.default: _bernoulli,
    aten.bernoulli_.Tensor: _bernoulli_into,
    aten.normal.Tensor_Tensor: _normal,
    aten.normal.Tensor_float: _normal,
    aten.normal.float_Tensor: _normal,
    aten.multinomial.default: _multinomial,
    aten.native_dropout.default: _native_dropout,
}
