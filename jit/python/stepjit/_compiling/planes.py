"""Complex tensors in the library's tracer, which knows only reals.

A complex tensor is two *planes*, its real and its imaginary part. Those that the library makes are tensors of their
own, which vectorise as any other. PyTorch interleaves the two, so at the border they are views of a tensor of *pairs*.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._native import Tracer, Value


class Planes(NamedTuple):
    real: Any  # a value or a number
    imag: Any
    is_interleaved: bool = False  # whether they are views of pairs


class Real:
    """A value or a number, with Python's arithmetic. Any other attribute is ATen's operator of that name."""

    def __init__(self, tracer: Tracer, value: Any) -> None:
        self.tracer, self.value = tracer, value

    def apply(self, name: str, *others: Any) -> "Real":
        operands = [it.value if isinstance(it, Real) else it for it in others]
        return Real(self.tracer, self.tracer.apply(name, self.value, *operands))

    def __getattr__(self, name: str) -> Any:
        return lambda *others: self.apply(f"aten.{name}", *others)

    def __add__(self, other: Any) -> "Real":
        return self.apply("aten.add.Tensor", other)

    def __sub__(self, other: Any) -> "Real":
        return self.apply("aten.sub.Tensor", other)

    def __mul__(self, other: Any) -> "Real":
        return self.apply("aten.mul.Tensor", other)

    def __truediv__(self, other: Any) -> "Real":
        return self.apply("aten.div.Tensor", other)

    def __neg__(self) -> "Real":
        return self.apply("aten.neg")

    def equals(self, other: Any) -> "Real":
        return self.apply("aten.eq.Tensor", other)

    def chooses(self, then: Any, otherwise: Any) -> "Real":
        return self.apply("aten.where.self", then, otherwise)


def is_tensor(value: object) -> bool:
    return isinstance(value, Value) and value.layout() is not None


def from_pairs(tracer: Tracer, pairs: Value) -> Planes:
    return Planes(tracer.apply("aten.select.int", pairs, -1, 0), tracer.apply("aten.select.int", pairs, -1, 1), True)


def copied_pairs(tracer: Tracer, planes: Planes, order: Sequence[int]) -> Any:
    """`order` is that of the planes' dimensions in memory."""
    arranged = [tracer.apply("aten.permute", plane, list(order)) for plane in planes[:2]]
    back = sorted(range(len(order)), key=order.__getitem__)
    pairs = tracer.apply("aten.contiguous", tracer.apply("aten.stack", arranged, -1))
    return tracer.apply("aten.permute", pairs, [*back, len(order)])


def viewed_pairs(tracer: Tracer, planes: Planes) -> Any:
    """For planes that are interleaved."""
    dims = range(len(planes.real.layout()[1]))
    sizes, strides = ([tracer.apply(f"aten.sym_{it}.int", planes.real, d) for d in dims] for it in ("size", "stride"))
    return tracer.apply("aten.as_strided", planes.real, [*sizes, 2], [*strides, 1])
