"""A dry run on symbolic sizes, which gives a formula for each literal that depends on them.

Its tensors are plain ones on real storage, whose sizes are PyTorch's symbols, so the recorder tells them apart as it
does any. Views are taken by PyTorch's meta kernels, and fake tensors give the sizes of all other results.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, statically_known_true

from .. import _torch
from .._deferring import threads
from .._deferring.mode import Args, Kwargs
from .._recording.operators import Operator, aten, operator_of, without_onednn
from .._recording.probes import Forecast, Probe
from .._recording.recorder import strided_view
from .._sites import Site, current_site
from .._tape import Layout, Slot
from .._tensors import Window, storage_of
from .dimensions import Dim, FixedSizes
from .dry_run import DryMode, DryQueue, Reading

_TO_THE_END = 2**63 - 1


def _is_symbol(value: object) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def _has_symbols(value: object) -> bool:
    leaves = _torch.pytree.tree_leaves(value)
    return any(
        _torch.has_symbolic_sizes_strides(leaf) if isinstance(leaf, Tensor) else _is_symbol(leaf) for leaf in leaves
    )


def _hint(value: Any) -> Any:
    """The same in the example's sizes."""
    if isinstance(value, tuple | list):
        return tuple(map(_hint, value))
    if not _is_symbol(value):
        return value
    return value.node.shape_env.hint_at_bounds(value.node) if value.node.hint is None else value.node.hint


def hint_of(layout: Layout) -> Layout:
    return Layout(layout.dtype, torch.Size(_hint(layout.sizes)), _hint(layout.strides))


def _concrete(tensor: Tensor) -> Tensor:
    window = _hint((tensor.storage_offset(), tensor.shape, tensor.stride()))
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage(), *window)


def _stretched(layout: Layout, sizes: Sequence[Any]) -> Layout:
    """A dense layout with symbols for its sizes."""
    strides, inside = list(layout.strides), 1
    for dim in reversed(layout.order()):
        strides[dim] = inside if strides[dim] == _hint(inside) else strides[dim]
        inside = inside if layout.sizes[dim] == 1 else strides[dim] * sizes[dim]
    return Layout(layout.dtype, tuple(sizes), tuple(strides))


@contextlib.contextmanager
def _meta_kernels() -> Iterator[None]:
    with _torch.PreserveDispatchKeyGuard(), _torch.enable_python_dispatcher():  # whose rules keep more sizes symbolic
        _torch.set_meta_in_tls_dispatch_include(True)
        yield


def _with_layout(tensor: Tensor, layout: Layout) -> Tensor:
    if not _has_symbols(layout[1:]):
        return tensor
    with _torch.AutoDispatchBelowADInplaceOrView(), _meta_kernels():
        return aten.as_strided.default(tensor, layout.sizes, layout.strides, 0)  # type: ignore[no-any-return]


class Symbols(ShapeEnv):
    """One for each name, whatever the sizes happen to be."""

    def __init__(self) -> None:
        super().__init__()
        self.fakes = _torch.FakeTensorMode(shape_env=self)
        self.by_name: dict[str, Any] = {}
        self.tests: set[Site] = set()  # where the step's own Python has tested a size
        self.produced: dict[Any, int] = {}  # the symbols that depend on data, with their bounds in the example

    def produce(self, bound: Any, least: int) -> torch.SymInt:
        size = self.create_unbacked_symint()
        self.pending_fresh_unbacked_symbols.clear()
        self.produced[size.node.expr] = _hint(bound)
        self.constrain_symbol_range(size.node.expr, least, _TO_THE_END - 1)
        return size

    def requirements(self) -> list[Any]:
        """What PyTorch's operators need of the produced sizes."""
        return [self.replace(it.expr) for some in self.deferred_runtime_asserts.values() for it in some]

    def equal_counts(self) -> dict[Any, Any]:
        """For each produced size, the first one that it is required to equal."""
        firsts, order = {it: it for it in self.produced}, list(self.produced)
        for requirement in self.requirements():
            if requirement.is_Equality and firsts.keys() >= set(requirement.args):
                first, second = sorted((firsts[it] for it in requirement.args), key=order.index)
                firsts = {size: first if it == second else it for size, it in firsts.items()}
        return firsts

    def hint_at_bounds(self, node: Any) -> Any:
        """The library, too, plans for the most that a produced size can be."""
        hints = self.produced | {symbol: size.node.hint for symbol, size in self.by_name.values()}
        return node.pytype(node.expr.subs(hints))

    def stretch(self, tensor: Tensor, dims: Mapping[int, Dim]) -> Tensor:
        sizes = list(tensor.shape)
        for index, dim in dims.items():
            if sizes[index] != 1 and dim.name not in self.by_name:
                symbol = self.create_symbol(sizes[index], _torch.ConstantSource(dim.name), DimDynamic.DYNAMIC)
                self.by_name[dim.name] = symbol, self.create_symintnode(symbol, hint=sizes[index])
            sizes[index] = self.by_name[dim.name][1] if dim.name in self.by_name else 1
        return _with_layout(tensor.detach(), _stretched(Layout.of(tensor), sizes)).requires_grad_(tensor.requires_grad)

    def fixed(self) -> list[str]:
        """The names of the sizes that Python has turned into plain numbers."""
        return [name for name, (symbol, _) in self.by_name.items() if self.replacements.get(symbol, symbol).is_number]

    def evaluate_sym_node(self, *args: Any, **kwargs: Any) -> Any:
        if (run := threads.current_run()) and not run.depth:
            self.tests.add(current_site())
        return super().evaluate_sym_node(*args, **kwargs)


class _Probe(Probe):
    """Probes at the example's sizes, and then finds the symbols for them."""

    def __init__(self, symbols: Symbols, operator: Operator, args: Args, kwargs: Kwargs, targets: list[Tensor]):
        self._fakes, self._call = symbols.fakes, (args, kwargs)
        stand_ins: dict[int, Tensor] = {}

        def concrete(value: Any) -> Any:
            if not isinstance(value, Tensor) or not _torch.has_symbolic_sizes_strides(value):
                return _hint(value)
            return stand_ins.setdefault(id(value), _concrete(value))

        super().__init__(operator, *_torch.pytree.tree_map(concrete, (args, kwargs, targets)))

    def forecast(self, has_values: Callable[[Tensor], bool]) -> Forecast | None:
        forecast = super().forecast(has_values)
        if forecast is None or forecast.obstacle or not _has_symbols(self._call):
            return forecast

        def fake(value: Any) -> Any:
            return Layout.of(value).allocate() if isinstance(value, Tensor) else value

        # Choosing among PyTorch's backends would put conditions on the sizes, although none of them is to run.
        with (
            self._fakes,
            _torch.enable_python_dispatcher(),
            without_onednn(),
            torch.backends.nnpack.flags(enabled=False),
        ):
            args, kwargs = _torch.pytree.tree_map(fake, self._call)
            return forecast._replace(results=_resized(forecast.results, self.operator.overload(*args, **kwargs)))


def _resized(results: Any, fakes: Any) -> Any:
    if type(results) is tuple:
        return tuple(map(_resized, results, fakes))
    is_alike = type(results) is Layout and fakes is not None and _hint(fakes.shape) == results.sizes
    return _stretched(results, fakes.shape) if is_alike else results


def _is_whole_slice(operator: Operator, args: Args) -> bool:
    """Indexing leaves out such a slice where it knows the size."""
    if operator.overload not in (aten.slice.Tensor, aten.slice_backward.default):
        return False
    bound = operator.bind(args, {})
    bounds = bound.get("start") or 0, bound.get("end", _TO_THE_END), bound.get("step", 1)
    return not _has_symbols(bounds) and bounds in ((0, None, 1), (0, _TO_THE_END, 1))


class SymbolicQueue(DryQueue):
    def __init__(self, readings: list[Reading]) -> None:
        """`readings` are those of the same call on real sizes."""
        super().__init__()
        self.symbols, self.expected = Symbols(), readings
        self.formulas: dict[Slot, Any] = {}  # of literals

    def window_of(self, tensor: Tensor) -> Window:
        return (
            storage_of(tensor),
            _hint(tensor.storage_offset()),
            tensor.dtype,
            _hint(tensor.shape),
            _hint(tensor.stride()),
        )

    def encode(self, value: Any) -> Any:
        if not _is_symbol(value):
            return super().encode(value)
        slot = self.tape.literal(_hint(value))
        self.formulas[slot] = value
        return slot

    def unseen_view(self, tensor: Tensor, root: Layout) -> tuple[_torch.OpOverload, tuple[Any, ...]]:
        """A row is looked for at the example's sizes, which puts no conditions on them. It must be one at all sizes."""
        view, numbers = super().unseen_view(_concrete(tensor), hint_of(root))
        if view is aten.select.int:
            dim, row = numbers
            expected = row * root.strides[dim], *(it for each in root[1:] for at, it in enumerate(each) if at != dim)
            pairs = zip((tensor.storage_offset(), *tensor.shape, *tensor.stride()), expected, strict=True)
            if all(statically_known_true(a == b) for a, b in pairs):
                return view, numbers
        return strided_view(tensor)

    def plain_layout(self, layout: Layout) -> Layout:
        return hint_of(layout)

    def allocate(self, layout: Layout) -> Tensor:
        return _with_layout(hint_of(layout).allocate(), layout)

    def record_view(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        with _meta_kernels() if _has_symbols((args, kwargs)) else contextlib.nullcontext():
            return super().record_view(operator, args, kwargs)


class SymbolicMode(DryMode):
    queue: SymbolicQueue

    def __init__(self, queue: SymbolicQueue, lock: Any, arguments: list[Tensor]) -> None:
        super().__init__(queue, lock, arguments)
        self.probe = functools.partial(_Probe, queue.symbols)

    def dispatch(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if names := self.queue.symbols.fixed():
            raise FixedSizes(names)
        if _is_whole_slice(operator, args):
            return self._view(operator_of(aten.alias.default), args[:1], {})
        return super().dispatch(operator, args, kwargs)

    def _reshape_in_place(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        """It would have the sizes fit the example's storage."""
        with _meta_kernels(), self.queue.symbols.suppress_guards():
            return super()._reshape_in_place(operator, args, kwargs)

    def size_from(self, count: Tensor, bound: Any, least: int) -> Any:
        return self.queue.symbols.produce(bound, least)

    def with_values(self, tensor: Tensor) -> Tensor:
        """The real call's are as good as any, since all that Python does with them is checked at run time."""
        sizes, first = [int(size) for size in tensor.shape], len(self.readings)
        values = [reading.value for reading in self.queue.expected[first : first + torch.Size(sizes).numel()]]
        return torch.tensor(values, dtype=tensor.dtype).view(sizes)
