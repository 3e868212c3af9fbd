"""Finds out what an operator gives without the values of its operands.

PyTorch's own kernel runs once on dummy data, for each distinct set of layouts, or on miniatures of large ones. That
gives exactly eager mode's strides and its errors, which neither meta kernels nor the library's shape rules promise. An
operator that the library lacks is decomposed with PyTorch's tables, if that agrees with the kernel on the dummies.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native, _torch
from .._tape import Layout
from .._tensors import flaw_of, is_inexact, span_of, storage_of, tensors_in
from .miniatures import Miniatures
from .operators import Operator, decomposition_of, functional_form, operator_of

_LARGE_BYTES = 1 << 20
_MAX_FORECASTS = 1 << 16
_LARGEST_HALF = 65504.0  # some kernels refuse a number that their dtype cannot hold


class Target(NamedTuple):
    """A result that is one of the tensors that the operator writes to."""

    position: int


class Forecast(NamedTuple):
    results: Any  # a Layout, a Target or None, or a tuple of those
    decomposes: bool = False
    obstacle: str | None = None  # why the operator cannot wait


_forecasts: dict[Hashable, Forecast] = {}


def _signature(value: Any, is_operand: bool) -> Any:
    kind = type(value)
    if kind is int or kind is float or kind is bool:
        return (kind, abs(value) > _LARGEST_HALF, kind is int and value < 0) if is_operand else (kind, value)
    if kind is list or kind is tuple:
        return tuple([_signature(item, is_operand) for item in value])
    return (value.dtype, value.size(), value.stride()) if isinstance(value, Tensor) else value


def _mapped(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    if type(value) in (list, tuple):
        return [_mapped(function, item) for item in value]
    return function(value) if isinstance(value, Tensor) else value


def _agree(a: Tensor, b: Tensor) -> bool:
    """PyTorch's decompositions do not all round or treat edge cases as its kernels do."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if not is_inexact(a):
        return torch.equal(a, b)
    tolerance = max(1e-3, 8 * torch.finfo(a.dtype).eps)
    scale = b.nan_to_num(0, 0, 0).abs().max().item() if b.numel() else 0
    return torch.allclose(a, b, rtol=0, atol=tolerance * scale + 1e-6, equal_nan=True)


class _Undecomposable(Exception):
    pass


class _NativeOnly(_torch.TorchDispatchMode):
    """Runs a decomposition as the recorder would, and objects to any part that could not be compiled."""

    def __init__(self, outermost: _torch.OpOverload) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.open = [outermost]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import it

    def __torch_dispatch__(self, func: _torch.OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        operator, kwargs = operator_of(func), kwargs or {}
        if func.namespace == "prim" or operator.is_view or operator.reshapes_in_place:
            return func(*args, **kwargs)
        if func in self.open or operator.may_draw or depends_on_data(operator, args):
            raise _Undecomposable
        if operator.is_native and not operator.expansion:
            result = func(*args, **kwargs)
            if any(map(flaw_of, tensors_in((args, result)))):
                raise _Undecomposable
            return result
        functional = functional_form(func) if operator.written else None
        if functional and operator_of(functional).is_native:
            return func(*args, **kwargs)
        decomposition = operator.expansion or decomposition_of(func)
        if not decomposition:
            raise _Undecomposable
        self.open.append(func)
        with self:
            result = decomposition(*args, **kwargs)
        self.open.pop()
        return result


def depends_on_data(operator: Operator, args: tuple[Any, ...]) -> bool:
    """Whether a call's sizes, or a result that is no tensor, follow from values."""
    if operator.overload is torch.ops.aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
    return operator.depends_on_data and not (operator.is_native and operator.name.startswith("aten.one_hot"))


def _described(result: Any, targets: list[Tensor], taken: set[int], obstacles: list[str]) -> Any:
    """Adds the results' storages to `taken`, and to `obstacles` what is wrong with them."""
    if isinstance(result, list | tuple):
        return tuple([_described(item, targets, taken, obstacles) for item in result])
    for position, target in enumerate(targets):
        if result is target:
            return Target(position)
    if result is None:
        return None
    if not isinstance(result, Tensor):
        obstacles.append("its result is a Python value")
    elif flaw := flaw_of(result):
        obstacles.append(f"its result {flaw}")
    elif storage_of(result) in taken or span_of(result) != result.numel():
        obstacles.append("its result shares its memory, or has gaps in it")
    else:
        taken.add(storage_of(result))
        return Layout.of(result)
    return None


def _zeros(layout: Layout) -> Tensor:
    span = 1 + sum((size - 1) * stride for size, stride in zip(layout.sizes, layout.strides, strict=True))
    return torch.zeros(max(span, 0), dtype=layout.dtype, device="cpu").as_strided(layout.sizes, layout.strides)


def _never(tensor: Tensor) -> bool:
    return False


class Probe:
    """One call of an operator, whose operands may have no values yet."""

    def __init__(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], targets: list[Tensor]):
        self.operator, self.args, self.kwargs, self.targets = operator, args, kwargs, targets
        operands = operator.operands
        self.overlapping = self._overlapping() if targets else []
        self.key = (
            operator,
            torch.get_default_dtype(),
            *[_signature(value, name in operands) for name, value in zip(operator.parameters, args, strict=False)],
            *[(name, _signature(value, name in operands)) for name, value in kwargs.items()],
            *[tensor.storage_offset() for tensor in self.overlapping],
        )

    def _overlapping(self) -> list[Tensor]:
        """The operands on the first target's storage, if it is not alone there. Kernels refuse some overlaps."""
        storage = storage_of(self.targets[0])
        sharing = [tensor for tensor in tensors_in((self.args, self.kwargs)) if storage_of(tensor) == storage]
        return sharing if len(sharing) > 1 else []

    def forecast(self, has_values: Callable[[Tensor], bool]) -> Forecast | None:
        """None if only the real operands can tell."""
        known = _forecasts.get(self.key)
        if known:
            return known
        operands = list(tensors_in((self.args, self.kwargs)))
        is_large = sum(tensor.nbytes for tensor in operands) > _LARGE_BYTES
        try:
            if is_large and self.operator.is_native and not self.overlapping and (small := self._try_miniatures()):
                return self._remember(small)
            return self._try_dummies(operands, has_values)
        finally:
            if is_large:  # pending tensors would take the dummies' place, and keep their pages resident
                _native.trim_heap()

    def _try_dummies(self, operands: list[Tensor], has_values: Callable[[Tensor], bool]) -> Forecast | None:
        is_risky = not self.operator.is_native and not decomposition_of(self.operator.overload)
        if is_risky and not all(is_inexact(tensor) or has_values(tensor) for tensor in operands):
            return None  # a kernel that trusts its indices might crash on dummies
        attempts = [(0, has_values), (1, has_values)] if is_risky else [(0, has_values), (0, _never), (1, _never)]
        for attempt in attempts:
            try:
                return self._try(*attempt)
            except (RuntimeError, IndexError, ValueError, TypeError):
                continue
        return None

    def _try_miniatures(self) -> Forecast | None:
        miniatures = Miniatures(self.operator, self.operator.bind(self.args, self.kwargs))
        if (layouts := miniatures.layouts()) is None:
            return None

        dummies = {id(it): _zeros(layouts.get(id(it)) or Layout.of(it)) for it in tensors_in((self.args, self.kwargs))}

        def dummy(tensor: Tensor) -> Tensor:
            return dummies[id(tensor)]

        args, kwargs = _mapped(dummy, self.args), {name: _mapped(dummy, item) for name, item in self.kwargs.items()}
        small = Probe(self.operator, args, kwargs, list(map(dummy, self.targets)))
        before = list(map(Layout.of, small.targets))
        try:
            known = _forecasts.get(small.key)
            known = known or small.learn(self.operator.overload(*args, **kwargs), args, kwargs, small.targets, before)
            return known._replace(results=miniatures.enlarged(known.results))
        except (RuntimeError, IndexError, ValueError, TypeError):
            return None

    def _try(self, integer: int, has_values: Callable[[Tensor], bool]) -> Forecast:
        generator = torch.Generator()
        dummies: dict[int, Tensor] = {}

        def filled(count: int, dtype: torch.dtype) -> Tensor:
            memory = torch.empty(count, dtype=dtype, device="cpu")
            if is_inexact(memory) and not self.operator.is_native:
                return memory.uniform_(-1, 1, generator=generator)
            return memory.fill_(integer)

        if self.overlapping:
            first = self.overlapping[0]
            shared = filled(first.untyped_storage().nbytes() // first.element_size(), first.dtype)
            for tensor in self.overlapping:
                dummies[id(tensor)] = shared.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

        def dummy(tensor: Tensor) -> Tensor:
            if id(tensor) not in dummies:
                if has_values(tensor) and not any(tensor is target for target in self.targets):
                    return tensor
                dummies[id(tensor)] = filled(span_of(tensor), tensor.dtype).as_strided(tensor.shape, tensor.stride())
            return dummies[id(tensor)]

        args, kwargs = _mapped(dummy, self.args), {name: _mapped(dummy, item) for name, item in self.kwargs.items()}
        targets = [dummy(target) for target in self.targets]
        result = self.operator.overload(*args, **kwargs)
        return self.learn(result, args, kwargs, targets, [Layout.of(target) for target in self.targets])

    def learn(self, result: Any, args: Any, kwargs: Any, targets: list[Tensor], before: list[Layout]) -> Forecast:
        """From a run of the kernel, whose targets had the layouts `before`."""
        taken = {storage_of(tensor) for tensor in tensors_in((args, kwargs))}
        obstacles = ["it resizes its output"] if before != [Layout.of(target) for target in targets] else []
        results = _described(result, targets, taken, obstacles)
        decomposes = not obstacles and not targets and self._decomposes(args, kwargs, result)
        return self._remember(Forecast(results, decomposes, next(iter(obstacles), None)))

    def _remember(self, forecast: Forecast) -> Forecast:
        if len(_forecasts) >= _MAX_FORECASTS:
            _forecasts.clear()
        _forecasts[self.key] = forecast
        return forecast

    def _decomposes(self, args: Any, kwargs: Any, result: Any) -> bool:
        decomposition = None if self.operator.is_native else decomposition_of(self.operator.overload)
        if not decomposition:
            return False
        try:
            with _NativeOnly(self.operator.overload):
                parts = decomposition(*args, **kwargs)
            pairs = zip(*((x if isinstance(x, list | tuple) else [x]) for x in (parts, result)), strict=True)
            return all(whole is None or _agree(part, whole) for part, whole in pairs)
        except Exception:  # a decomposition may not cover every case
            return False
