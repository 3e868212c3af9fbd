"""What a call into torch reads and does beside the operators that it puts on the tape."""

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native, _torch
from .._deferring import optimizers
from .._deferring.run import Run
from .._deferring.updates import updates
from .._dispatcher import TRAP_KEYS
from .._following import graphs
from .._sites import is_own_file
from .._tensors import Window, flaw_of, is_leaf, is_stale_view, tensors_in, window_of
from .heap import Heap
from .provenance import Numbers
from .sources import Obstacle, Opcode, Source, Then, is_a, words

Consume = Callable[..., None]

_FIELDS = vars(_torch.TensorBase)
GRAD, IS_LEAF, REQUIRES_GRAD = _FIELDS["grad"], _FIELDS["is_leaf"], _FIELDS["requires_grad"]

_MODULES_OF_STAND_INS = (optimizers.__name__, "stepjit._automatic.installing")
# PyTorch's own wrapper, which only hides a function from TorchDynamo, and sets itself up on its first call.
WITHOUT_DYNAMO = _torch.disable_dynamo(id).__code__

# These depend on nothing but what `look_at` guards.
_PROPERTIES = words(
    """shape dtype device ndim layout requires_grad is_leaf itemsize nbytes is_cpu is_cuda is_meta is_mps is_xla is_xpu
    is_sparse is_sparse_csr is_nested is_quantized is_mkldnn data"""
)
_QUESTIONS = words(
    """size dim ndimension numel nelement stride is_contiguous is_floating_point is_complex is_signed is_conj is_neg
    is_inference is_same_size element_size get_device result_type promote_types can_cast __len__"""
)
_VIEWS = frozenset(("T", "mT", "H", "mH", "real", "imag"))
# The run notes what these read.
_READS = frozenset(("item", "is_nonzero", "__bool__", "__int__", "__index__", "__float__"))
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "<": "lt", "<=": "le", ">=": "ge", ">": "gt"}


class Old(NamedTuple):
    """A tensor from before the call, as the call first met it."""

    source: Source
    window: Window
    version: int


def layout_guard(tensor: Tensor) -> tuple[int, ...]:
    """The detail of a TENSOR instruction."""
    dtype, sizes, strides = _native.layout(tensor)
    keys = _torch.dispatch_keys(tensor).raw_repr() & ~TRAP_KEYS.raw_repr()
    return keys, dtype, len(sizes), *sizes, *strides


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else _torch.version(tensor)


class Tensors:
    def __init__(self, heap: Heap, run: Run) -> None:
        self.heap, self.run, self.numbers = heap, run, Numbers(heap, run)
        self.old: dict[int, Old] = {}
        self.leaves: dict[int, Tensor] = {}  # the old ones that a backward pass may have reached
        self.callbacks: set[int] = set()  # ids of the code that trusted frames may call, and that is then watched

    def look_at(self, value: Any) -> None:
        """Guards all but the data and the history of each tensor in a structure."""
        if not is_a(value, Tensor):
            if is_a(value, (list, tuple)):
                self.heap.read_all(value)
                for item in value:
                    self.look_at(item)
            self.heap.class_of(value)
            return
        self._guard_layout(value)
        if id(value) in self.old and self.heap.field(value, REQUIRES_GRAD):
            if is_stale_view(value):
                raise Obstacle(f"uses {self.heap.path_of(value)}, a view whose base has changed")
            self.heap.field(value, IS_LEAF)

    def _guard_layout(self, tensor: Tensor) -> None:
        if id(tensor) in self.old:
            return
        source = self.heap.find(tensor)
        if self.heap.class_of(tensor) not in (Tensor, torch.nn.Parameter) or (source and flaw_of(tensor)):
            raise Obstacle(f"uses {self.heap.path_of(tensor)}, which {flaw_of(tensor) or 'is of a subclass'}")
        if source:
            self.old[id(tensor)] = Old(source, window_of(tensor), version_of(tensor))
            self.heap.check(Opcode.TENSOR, f"the layout of {source.path}", source, detail=layout_guard(tensor))

    def use(self, tensor: Tensor) -> None:
        """It may become an operand."""
        self.look_at(tensor)
        if id(tensor) in self.old and not is_leaf(tensor) and torch.is_grad_enabled():
            raise Obstacle(f"uses {self.heap.path_of(tensor)}, whose autograd graph is from before the call")

    def load_field(self, tensor: Tensor, field: Any) -> None:
        name = field.__name__
        if field is GRAD:
            self.heap.field(tensor, field)
        elif name in _PROPERTIES or (name == "grad_fn" and (is_leaf(tensor) or not self.heap.find(tensor))):
            self.look_at(tensor)
        elif name in _VIEWS:
            self.use(tensor)
        else:
            raise Obstacle(f"reads {name} of {self.heap.path_of(tensor)}")

    def store_field(self, tensor: Tensor, field: Any) -> None:
        if field not in (GRAD, REQUIRES_GRAD):
            raise Obstacle(f"sets {field.__name__} of {self.heap.path_of(tensor)}")
        self.look_at(tensor)
        self.heap.store(Opcode.FIELD, tensor, field)

    def _position(self) -> int:
        return len(self.run.mode.queue.tape.operations)

    def operate(self, symbol: str, operands: tuple[Any, ...], consume: Consume) -> Then:
        """For an operator of Python's, which on tensors is nothing but operators of PyTorch's."""
        numbers = self.numbers.travelling(operands) if symbol in _OPERATORS else []
        consume(*(operand for operand in operands if not any(operand is number for number in numbers)))
        if not numbers:
            return _nothing
        name, start = _OPERATORS[symbol], self._position()
        if numbers[0] is operands[0] and name in ("sub", "div"):
            name = f"r{name}"
        return lambda result: self.numbers.trace_into_operator(name, numbers, start, result, False)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], consume: Consume) -> Then:
        if name in _QUESTIONS or name == "detach":
            self.look_at(args)
            consume(*(arg for arg in (*args, *kwargs.values()) if not is_a(arg, Tensor)))
            self.look_at(tuple(kwargs.values()))
            return None
        if name == "register_hook":
            self.heap.require_fresh(args[0])
            self.expect(args[1])
            return None
        values = (*args, *kwargs.values())
        numbers = self.numbers.travelling(values)
        consume(*(value for value in values if not any(value is number for number in numbers)))
        if name == "requires_grad_":
            self.store_field(args[0], REQUIRES_GRAD)
        elif name in ("backward", "grad"):
            if any(id(tensor) in self.old and not is_leaf(tensor) for tensor in tensors_in(values)):
                raise Obstacle("differentiates a tensor whose autograd graph is from before the call")
            self._differentiate(accumulates=name == "backward")
        elif name.startswith("as_strided"):  # which may count from the start of the storage
            for source, _, _ in list(self.old.values()):
                self.heap.ask(f"the offset of {source.path}", Tensor.storage_offset, source.value)
        start, has_options = self._position(), len(values) > 2

        def check(result: object) -> None:
            self.numbers.trace_into_operator(name, numbers, start, result, has_options)
            if name in _READS:
                self.numbers.note_read(result)
            elif not _is_explained(name, result, has_operations=self._position() > start):
                raise Obstacle(f"calls {name}()")

        return check

    def _differentiate(self, accumulates: bool) -> None:
        """Which leaves the graph reaches is not known here, so each that the call has used is taken to be one."""
        heap = self.heap
        for old in list(self.old.values()):
            leaf = old.source.value
            if not is_leaf(leaf) or not (
                leaf.requires_grad or (Opcode.FIELD, old.source, REQUIRES_GRAD) in heap.stores
            ):
                continue
            self.leaves[id(leaf)] = leaf
            heap.field(leaf, _FIELDS["grad_dtype"])
            for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
                if (registered := heap.field(leaf, _FIELDS[name])) is not None:
                    heap.read_all(registered)
                    for hook in registered.values():
                        self.expect(hook)
            if accumulates:
                if (grad := heap.field(leaf, GRAD)) is not None:
                    self.use(grad)
                heap.store(Opcode.FIELD, leaf, GRAD)
        heap.check(Opcode.KEYS, "the hooks on gradient accumulators", graphs.hooked.data, tuple(graphs.hooked.data))

    def is_callback(self, code: types.CodeType) -> bool:
        """PyTorch's decompositions share the code of some wrappers, such as no_grad's, with the step."""
        return id(code) in self.callbacks and not self.run.mode.nesting

    def expect(self, function: Any) -> None:
        """Trusted code is going to call it."""
        function = function.__func__ if type(function) is types.MethodType else function
        while getattr(function, "__code__", None) is WITHOUT_DYNAMO:
            function = function.__wrapped__
        if type(function) is not types.FunctionType or is_own_file(function.__code__.co_filename):
            raise Obstacle(f"has PyTorch call {getattr(function, '__name__', type(function).__name__)}")
        self.callbacks.add(id(function.__code__))

    def call_own(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], consume: Consume) -> Then:
        """Of stepjit's functions, a step may call only those that stand in PyTorch's places."""
        if function.__globals__["__name__"] not in _MODULES_OF_STAND_INS:
            raise Obstacle(f"calls stepjit's {function.__name__}()")
        if function not in updates:
            if hasattr(function, "__wrapped__"):
                self.expect(function.__wrapped__)
            return None
        update, start = updates[function], self._position()
        self.heap.hold_namespace(vars(update.rule.module), is_internal=True)
        for name in update.kernels:
            self.heap.item(vars(update.rule.module), name)
        consume(*(value for value in kwargs.values() if type(value) is not float))
        for tensors in args:
            if type(tensors) is not list or torch.is_grad_enabled():
                consume(tensors)
                continue
            self.heap.read_all(tensors)
            for tensor in tensors_in(tensors):  # autograd has no part in the update
                self._guard_layout(tensor)
        return lambda _: self.numbers.trace_into_update(kwargs, start)


def _nothing(result: object) -> None:
    """An instruction that waits for its result, if only with this, must not raise."""


def _is_explained(name: str, result: Any, has_operations: bool) -> bool:
    """Whether all that a call into torch did is on the tape. A tensor from elsewhere is found out when it is used."""
    if name in ("backward", "requires_grad_"):
        return True
    if not _holds_only_tensors(result):
        return False
    changes_operand = name.endswith("_") and not name.endswith("__")
    return has_operations or not (changes_operand or next(tensors_in(result), None) is None)


def _holds_only_tensors(value: Any) -> bool:
    if is_a(value, (list, tuple)):
        return all(map(_holds_only_tensors, value))
    return value is None or type(value) in (Tensor, torch.nn.Parameter)
