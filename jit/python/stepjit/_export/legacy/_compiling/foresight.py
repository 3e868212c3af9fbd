"""Makes a recording hold for sizes that have not been seen yet.

Compiled code takes any size once sizes have varied, but only a run of the step's Python says what the literals on
its tape are for a new one. So the step is run once more, on PyTorch's fake tensors with symbolic sizes. That gives
a formula for each literal, and the conditions under which the Python takes the same path.

The run is trusted only if its operations are those of a real run of the same call. If anything differs or fails,
nothing is lost: each new size is then recorded for real, once.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv
from torch.utils._pytree import tree_map_only
from torch.utils._sympy.printers import PythonPrinter

from .._recording.capture import Capture, Entry
from .._recording.operators import Operator, aten, operator_of, without_onednn
from .._recording.recorder import Recorder, plain
from .._recording.results import Results
from .._script import Opcode, Operand
from .._state.tensors import External
from .._state.walk import State
from .._tape import Layout, Operation, Slot
from .lowering import Quantity
from .programs import Binding, Program

_TO_THE_END = 2**63 - 1
_SLICING = (aten.slice.Tensor, aten.slice_backward.default)
_CONVOLVING = (aten.convolution.default, aten.convolution_backward.default)
_FAKE = "_stepjit_fake"


class Strayed(Exception):
    """The symbolic run does not do what the real one did."""


def _is_symbolic(value: object) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) and isinstance(value.node, SymNode)


def _varies(number: Any) -> bool:
    return _is_symbolic(number) and bool(number.node.is_symbolic())


def _hint(number: Any) -> Any:
    return number.node.hint if _is_symbolic(number) else number


class _Shown(Tensor):
    """What the step sees of a fake tensor with symbolic sizes. Libraries take other paths for a fake one itself."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, *call: object, **keywords: object) -> None:
        raise Strayed


def _shown(fake: Tensor) -> Tensor:
    """With constant sizes it is a plain tensor, whose memory nothing touches."""
    shown: Tensor
    if any(_varies(number) for number in (*fake.shape, *fake.stride())):
        shown = Tensor._make_wrapper_subclass(
            _Shown, fake.shape, fake.stride(), dtype=fake.dtype, device=torch.device("cpu")
        )
    else:
        shown = torch.empty_strided([*map(_hint, fake.shape)], [*map(_hint, fake.stride())], dtype=fake.dtype)
    vars(shown)[_FAKE] = fake
    return shown


class Symbols:
    """The symbolic sizes of one run, and where each call finds their values."""

    def __init__(self) -> None:
        self.environment = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.environment)
        self.sources: list[Operand] = []  # tensors and integers
        self.facets: list[torch.SymInt | int] = []  # of each in turn: a tensor's sizes and strides, or the integer

    def _symbol(self, value: int) -> Any:
        source = ConstantSource(f"size{len(self.environment.var_to_sources)}")
        symbol = self.environment.create_symbol(value, source, DimDynamic.DUCK)
        return self.environment.create_symintnode(symbol, hint=value)

    def integer(self, value: int, operand: Operand) -> Any:
        self.sources.append(operand)
        self.facets.append(self._symbol(value))
        return self.facets[-1]

    def tensor(self, real: Tensor, operand: Operand, dims: Collection[int]) -> Tensor:
        sizes = [self._symbol(size) if d in dims else size for d, size in enumerate(real.shape)]
        strides, inside = list(real.stride()), 1
        for d in reversed(Layout(real.dtype, real.shape, strides).order()):
            strides[d] = inside if strides[d] == _hint(inside) else strides[d]
            inside = strides[d] * sizes[d]
        self.sources.append(operand)
        self.facets += [*sizes, *strides]
        with self.mode:
            return torch.empty_strided(sizes, strides, dtype=real.dtype)

    def solver(self, wanted: list[Any]) -> Callable[..., tuple[Any, ...]]:
        """A function of the sources that gives the values of `wanted`, and raises unless the guards hold."""
        placeholders: list[Any] = self.facets
        guards = self.environment.produce_guards_expression(placeholders, ignore_static=False) or "True"
        holds = compile(guards, "<guards>", "eval")
        formulas = compile(f"({''.join(f'{_formula(number)}, ' for number in wanted)})", "<formulas>", "eval")
        names = [_formula(facet) for facet in self.facets]

        @functools.lru_cache(maxsize=4096)
        def solve(*values: int) -> Any:
            if not eval(holds, SYMPY_INTERP, {"L": {f"t{i}": value for i, value in enumerate(values)}}):
                return None
            return eval(formulas, SYMPY_INTERP, dict(zip(names, values, strict=True)))

        def solver(*sources: Any) -> Any:
            values: list[int] = []
            for source in sources:
                values += (source,) if type(source) is int else (*source.shape, *source.stride())
            return solve(*values)

        return solver


def _formula(number: Any) -> str:
    return str(PythonPrinter().doprint(number.node.expr)) if _is_symbolic(number) else repr(number)


class _State(State):
    symbols: Symbols
    dims: Mapping[str, Collection[int]]  # by path: those that vary
    shown: dict[int, Tensor]  # by the id of the real tensor
    reals: dict[int, Tensor]  # the other way round

    def show(self, value: Any, register: Operand, path: str) -> Any:
        if type(value) is int and self.history.integers_are_sizes:
            return self.symbols.integer(value, register)
        if not isinstance(value, Tensor) or (path not in self.dims and id(value) not in self.shown):
            return super().show(value, register, path)
        if id(value) not in self.shown:
            shown = _shown(self.symbols.tensor(value, register, self.dims[path])).requires_grad_(value.requires_grad)
            self.shown[id(value)], self.reals[id(shown)] = shown, value
            self.script.allow_any_sizes(register)
        return self.shown[id(value)]

    def external(self, tensor: Tensor) -> External:
        return super().external(self.reals.get(id(tensor), tensor))


class _Recorder(Recorder):
    state: _State
    real: Recorder  # of the run that this one must follow
    numbers: dict[Quantity, Any]  # the symbolic ones among the tape's
    fakes: dict[int, tuple[Tensor, Tensor]]  # by id: real tensors, and their fakes
    is_real = False

    def _fake(self, tensor: Tensor) -> Any:
        tensor = self.state.shown.get(id(tensor), tensor)
        if _FAKE not in vars(tensor) and id(tensor) not in self.fakes:
            with self.state.symbols.mode:
                self.fakes[id(tensor)] = tensor, torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        return vars(tensor)[_FAKE] if _FAKE in vars(tensor) else self.fakes[id(tensor)][1]

    def slot_of(self, tensor: Tensor) -> Slot:
        return super().slot_of(self.state.reals.get(id(tensor), tensor))

    def is_external(self, tensor: Tensor) -> bool:
        if id(tensor) in self.state.reals:
            return True
        return _FAKE not in vars(tensor) and super().is_external(tensor)

    def _describe(self, slot: Slot, tensor: Tensor) -> None:
        fake = self._fake(tensor)
        super()._describe(slot, fake)
        self.tape.layouts[slot] = Layout(fake.dtype, tuple(map(_hint, fake.shape)), tuple(map(_hint, fake.stride())))
        self.numbers |= {(slot, d): size for d, size in enumerate(fake.shape) if _is_symbolic(size)}

    def encode(self, value: Any, is_symbolic: bool) -> Any:
        if not _is_symbolic(value):
            return super().encode(value, is_symbolic)
        slot = self.tape.literal(_hint(value))
        self.numbers[slot] = value
        return slot

    def _read(self, tensor: Tensor) -> Any:
        """A guess is enough, since all that Python does with it is checked at run time."""
        self.readings.append(self.real.readings[len(self.readings)])
        return self.readings[-1]

    def _has_drawn(self) -> bool:
        return self._next().is_random

    def _next(self) -> Operation:
        """What the real run did at this point."""
        return self.real.tape.operations[len(self.tape.operations)]

    def _is_next(self, operator: Operator, args: tuple[Any, ...]) -> bool:
        """Whether the real run took a slice of the same dimension."""
        if self._next().overload is not operator.overload:
            return False
        dim = operator.bind(self._next().args, {}).get("dim", -1)
        return bool(self.real.tape.literals.get(dim, 0) == operator.bind(args, {}).get("dim", 0))

    def record(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], symbolic: tuple[str, ...] = ()
    ) -> Any:
        if self.rewriter.decomposing or operator.overload not in _SLICING or self._is_next(operator, args):
            return super().record(operator, args, kwargs, symbolic)
        if not _is_whole_slice(operator, args):
            raise Strayed
        # Indexing leaves out such a slice where it knows the size, and takes an alias if that leaves nothing to do.
        if self._next().overload is aten.alias.default:
            return super().record(operator_of(aten.alias.default), args[:1], {})
        result = self.run(operator, args, kwargs)
        self.rebind(result, self.slot_of(args[0]))
        return result

    def _reshape_in_place(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensor = super()._reshape_in_place(operator, args, kwargs)
        fake = self._fake(self.run(operator, args, kwargs))
        if tensor.shape != fake.shape or tensor.stride() != fake.stride():
            raise Strayed
        return tensor

    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        fake_args, fake_kwargs = tree_map_only(
            Tensor, self._fake, (plain(args), {k: plain(v) for k, v in kwargs.items()})
        )
        backend = _one_backend() if operator.overload in _CONVOLVING else contextlib.nullcontext()
        with self.state.symbols.mode, backend, enable_python_dispatcher():  # whose rules keep more sizes symbolic
            result = operator.overload(*fake_args, **fake_kwargs)
        return args[0] if operator.written and result is fake_args[0] else tree_map_only(Tensor, _shown, result)


@contextlib.contextmanager
def _one_backend() -> Iterator[None]:
    """Choosing among PyTorch's backends would put conditions on the sizes, although none of them is to run."""
    with without_onednn(), torch.backends.nnpack.flags(enabled=False):
        yield


def _is_whole_slice(operator: Operator, args: tuple[Any, ...]) -> bool:
    bound = {name: plain(value) for name, value in operator.bind(args, {}).items()}
    size = bound.get("input_sizes", args[0].shape)[bound.get("dim", 0)]
    end = bound.get("end")
    return (
        not bound.get("start")
        and bound.get("step", 1) == 1
        and (end is None or _hint(end) == _TO_THE_END or bool(end >= size))
    )


class _Results(Results):
    wanted: list[tuple[Any, Operand]]

    def build(self, value: Any, what: str, copies_objects: bool = True) -> Operand:
        if isinstance(value, torch.Size):
            return self.script.then(torch.Size, super().build(tuple(value), what))
        if not _is_symbolic(value):
            return super().build(value, what, copies_objects)
        self.wanted.append((value, self.script.new_register()))
        return self.wanted[-1][1]


class SymbolicCapture(Capture):
    state: _State
    recorder: _Recorder
    state_type, recorder_type = _State, _Recorder

    def __init__(self, real: Capture, dims: Mapping[str, Collection[int]], symbols: Symbols) -> None:
        super().__init__(real.memory, real.state.scalars is not None)
        self.symbols = self.state.symbols = symbols
        self.state.dims, self.state.shown, self.state.reals = dims, {}, {}
        self.recorder.real, self.recorder.numbers, self.recorder.fakes = real.recorder, {}, {}
        self.wanted: list[tuple[Any, Operand]] = []  # symbolic numbers, and the registers for their values

    def _results(self) -> Results:
        results = _Results(self.recorder, self.memory.grad_buffers)
        results.wanted = self.wanted
        return results

    def _bind(self) -> Binding:
        for key, shown in self.state.shown.items():
            external = self.state.externals.by_id[key]
            if external.reads_grad or external.sets_grad or shown.requires_grad != external.tensor.requires_grad:
                raise Strayed

        def supply(quantity: Quantity) -> Operand:
            self.wanted.append((self.recorder.numbers[quantity], self.script.new_register()))
            return self.wanted[-1][1]

        formulas = {quantity: _formula(number) for quantity, number in self.recorder.numbers.items() if _varies(number)}
        binding = self.memory.programs.bind_symbolic(self.tape, self.script, formulas, supply)
        if (
            binding is None
            or not self.symbols.environment.var_to_range.keys() - self.symbols.environment.replacements.keys()
        ):
            raise Strayed
        script, subject = self.script, "a condition on the sizes"
        solver = script.hold(self.symbols.solver([number for number, _ in self.wanted]))
        values = script.load(subject, Opcode.CALL, solver, *self.symbols.sources)
        script.check(subject, Opcode.TYPE, values, expected=script.hold(tuple))
        for index, (_, register) in enumerate(self.wanted):
            script.load(subject, Opcode.ITEM, values, script.hold(index), into=register)
        return binding


def foresee(real: Capture, program: Program, run: Callable[[Capture], None]) -> Entry | None:
    """An entry for other sizes that `program` takes. `run` repeats the call that `real` has recorded and undone."""
    dims: dict[str, set[int]] = {}
    for slot, dim in (quantity for group in program.groups for quantity in group if isinstance(quantity, tuple)):
        if slot in real.recorder.inputs:
            dims.setdefault(real.recorder.inputs[slot].path, set()).add(dim)
    capture = SymbolicCapture(real, dims, Symbols())
    try:
        run(capture)
        return capture.entry(signature=0)
    except Exception:
        return None
    finally:
        capture.undo(has_failed=True)
