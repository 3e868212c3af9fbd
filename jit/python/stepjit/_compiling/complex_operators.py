"""Plays an operation with complex operands or results into the tracer, as operations on planes.

One that has no rule here raises the library's Error, and so is left to PyTorch.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._native import Error, Tracer
from .._recording.operators import operator_of
from .._tape import ADOPT, Layout, Operation, Slot, slots_in
from .complex_formulas import FORMULAS
from .planes import Planes, Real, copied_pairs, from_pairs, is_tensor, viewed_pairs

# These only move, add or make numbers, so each plane goes through them alone. So does every view.
_LINEAR = """clone _to_copy copy cat stack neg sum mean cumsum trace flip roll repeat tril triu diag_embed where
    masked_fill masked_scatter fill zero index index_select gather take index_put _index_put_impl index_add index_copy
    index_fill scatter_add slice_scatter select_scatter diagonal_scatter slice_backward select_backward
    diagonal_backward unfold_backward constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad1d_backward
    reflection_pad2d_backward replication_pad1d replication_pad2d replication_pad1d_backward
    replication_pad2d_backward zeros zeros_like new_zeros empty empty_like new_empty empty_strided new_empty_strided
    full full_like new_full scalar_tensor"""
_MAKING_REALS = frozenset(("ones", "ones_like", "new_ones", "eye"))
_ON_EACH_PLANE = _MAKING_REALS.union(_LINEAR.split())
_POSITIONS = frozenset(("index", "indices", "mask", "condition"))  # tensors that are no data
_NUMBERS = frozenset(("self", "other", "value", "fill_value", "s"))  # numbers that are


def involves_complex(operation: Operation, layouts: Mapping[Slot, Layout]) -> bool:
    slots = slots_in((operation.args, operation.kwargs, operation.results))
    return any(slot in layouts and layouts[slot].dtype.is_complex for slot in slots)


class ComplexOperation:
    def __init__(self, tracer: Tracer, operation: Operation, layouts: Mapping[Slot, Layout]) -> None:
        self.tracer, self.operation = tracer, operation
        self.name = operation.name.split(".")[1] if operation.name != ADOPT else "clone"
        outputs, inputs = (
            [layouts[slot].dtype for slot in slots if slot in layouts]
            for slots in (slots_in((operation.results, operation.writes)), operation.operands())
        )
        self.result_dtype = (outputs or inputs)[0]
        is_own = self.result_dtype.is_complex
        self.dtype = (self.result_dtype if is_own else functools.reduce(torch.promote_types, inputs)).to_real()

    def apply(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Planes in the result may be numbers, or need broadcasting."""
        name, functional = self.name, self.name.removesuffix("_")
        if self.operation.name == ADOPT:
            return args[0]
        if self.operation.name.startswith("stepjit."):  # optimizers take a complex number for two reals
            return self.tracer.apply(self.operation.name, *_mapped(self._pairs, args), **kwargs)
        operator = operator_of(self.operation.eager)
        if name in _SPECIAL:
            return _SPECIAL[name](self, *args, **kwargs)
        if operator.is_view:
            return self._view(args, kwargs)
        if name == "copy_" and type(args[0]) is Planes is type(args[1]) and args[0].is_interleaved:
            return self._write(args[0], args[1])
        if functional in FORMULAS and "out" not in kwargs and "rounding_mode" not in kwargs:
            result = self._formula(functional, args, kwargs)
            return self._write(args[0], result) if operator.written else result
        if functional in _ON_EACH_PLANE and self.result_dtype is not torch.bool:
            return self._on_each_plane(operator.bind(tuple(args), kwargs), bool(operator.written))
        raise Error("the library lacks it for complex numbers")

    def _planes(self, value: Any) -> Planes:
        """In the dtype of the arithmetic."""
        if type(value) is not Planes:
            value = Planes(value.real, value.imag) if type(value) is complex else Planes(value, 0.0)
        cast = functools.partial(self.tracer.apply, "aten._to_copy", dtype=self.dtype)
        return Planes(*(cast(it) if is_tensor(it) and it.layout()[0] is not self.dtype else it for it in value[:2]))

    def _formula(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        def parts(value: Any) -> tuple[Real, ...]:
            return tuple([Real(self.tracer, plane) for plane in self._planes(value)[:2]])

        result = FORMULAS[name](*map(parts, args), **{key: parts(value) for key, value in kwargs.items()})
        return result.value if isinstance(result, Real) else Planes(result[0].value, result[1].value)

    def _write(self, target: Any, result: Any) -> Any:
        if type(target) is not Planes or type(result) is not Planes:
            raise Error("the library lacks it for complex numbers")
        if target.is_interleaved:  # one write, which can take the place of all that was there
            planes = Planes(*self.tracer.apply("aten.broadcast_tensors", [*result[:2], target.real])[:2])
            pairs = copied_pairs(self.tracer, planes, Layout(*target.real.layout()).order())
            self.tracer.apply("aten.copy_", viewed_pairs(self.tracer, target), pairs)
            return target
        copies = [self.tracer.apply("aten.clone", plane) for plane in result[:2]]  # each may be a plane of the target
        for plane, contents in zip(target, copies, strict=False):
            self.tracer.apply("aten.copy_", plane, contents)
        return target

    def _view(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        source = args[0]
        real, imag = (self.tracer.apply(self.operation.name, plane, *args[1:], **kwargs) for plane in source[:2])
        if type(real) is tuple:
            return tuple([Planes(a, b, source.is_interleaved) for a, b in zip(real, imag, strict=True)])
        return Planes(real, imag, source.is_interleaved)

    def _as_strided(self, source: Planes, sizes: Any, strides: Any, offset: Any) -> Any:
        if not source.is_interleaved:
            return self._view([source, sizes, strides, offset], {})
        *strides, offset = [self.tracer.apply("aten.mul.Tensor", it, 2) for it in (*strides, offset)]
        return from_pairs(
            self.tracer, self.tracer.apply("aten.as_strided", source.real, [*sizes, 2], [*strides, 1], offset)
        )

    def _on_each_plane(self, arguments: dict[str, Any], is_in_place: bool) -> Any:
        if type(arguments.get("alpha")) is complex:
            raise Error("the library lacks it for a complex factor")

        def plane(index: int, name: str, value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return value.to_real()
            is_data = name not in _POSITIONS if type(value) is Planes or is_tensor(value) else name in _NUMBERS
            if not is_data or (is_in_place and name == "self"):
                return value[index] if type(value) is Planes else value
            planes = self._planes(value)
            is_missing = is_tensor(planes.real) and not is_tensor(planes[index])
            return self.tracer.apply("aten.zeros_like", planes.real) if is_missing else planes[index]

        def apply(index: int) -> Any:
            given = {name: _mapped(functools.partial(plane, index, name), it) for name, it in arguments.items()}
            return self.tracer.apply(self.operation.name, **given)

        if not self.result_dtype.is_complex:
            return apply(0)
        return Planes(apply(0), 0.0 if self.name in _MAKING_REALS else apply(1))

    def _pairs(self, value: Any) -> Any:
        """A copy, unless the planes are interleaved. They are if the pairs are written to."""
        if type(value) is not Planes:
            return value
        if value.is_interleaved:
            return viewed_pairs(self.tracer, value)
        return copied_pairs(self.tracer, value, Layout(*value.real.layout()).order())

    def _fft(self, z: Any, dim: Any, normalization: Any, forward: Any = True, onesided: Any = False) -> Planes:
        real, imag = z[:2] if type(z) is Planes else (z, None)
        return Planes(*self.tracer.apply("stepjit.fft", real, imag, dim, normalization, forward, onesided))

    def _norm(self, z: Any, ord: Any = 2, dim: Any = None, keepdim: Any = False, dtype: Any = None) -> Any:
        dtype = dtype and dtype.to_real()
        if type(z) is Planes:
            z = self.tracer.apply("aten.hypot", *(self.tracer.apply("aten._to_copy", it, dtype=dtype) for it in z[:2]))
        return self.tracer.apply("aten.linalg_vector_norm", z, ord, dim, keepdim, dtype=dtype)

    def _scale_each(self, tensors: list[Any], factor: Any) -> None:
        """As clipping does."""
        if type(factor) in (Planes, complex, list):
            raise Error("the library lacks it for a complex factor")
        for tensor in tensors:
            for plane in tensor[:2] if type(tensor) is Planes else (tensor,):
                self.tracer.apply("aten.mul_.Tensor", plane, factor)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    return [_mapped(function, item) for item in value] if type(value) is list else function(value)


_SPECIAL: dict[str, Callable[..., Any]] = {
    "view_as_real": ComplexOperation._pairs,
    "view_as_complex": lambda self, pairs: from_pairs(self.tracer, pairs),
    "as_strided": ComplexOperation._as_strided,
    "_fft_c2c": ComplexOperation._fft,
    "_fft_r2c": lambda self, x, dim, normalization, onesided: self._fft(x, dim, normalization, True, onesided),
    "_fft_c2r": lambda self, z, *rest: self.tracer.apply("stepjit.irfft", *z[:2], *rest),
    "linalg_vector_norm": ComplexOperation._norm,
    "_foreach_norm": lambda self, zs, ord=2, dtype=None: tuple([self._norm(z, ord, dtype=dtype) for z in zs]),
    "_foreach_mul_": ComplexOperation._scale_each,
}
