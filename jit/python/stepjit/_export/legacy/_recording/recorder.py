"""Runs a step for real, and puts each operator that PyTorch dispatches on a tape.

The recorder sits below autograd and autocast, so it sees the backward pass and all casts as plain operators.
It keeps what they overwrite outside the step, so that the run can be taken back.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ...._native import Error, Watcher
from ...._sites import Site, current_site, refusal
from .._scalars import Scalar, Scalars, as_scalar, value_of
from .._script import Opcode
from .._state.tensors import External, flaw_of, tensors_in, window_of
from .._state.walk import Hold, State
from .._tape import Exactly, Layout, Operation, Slot, Tape
from .collectives import Collectives
from .operators import Operator, aten, functional_form, operator_of
from .randomness import Randomness
from .rewriting import Rewriter

_UNINITIALISED = frozenset(("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"))
_KEEP_OUTSIDE = "do that outside the compiled function"


def plain(value: Any) -> Any:
    """An argument with the present values of its stand-ins."""
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, Tensor) else value_of(as_scalar(value))


class _WeakSlots:
    """Slots by the identity of objects, which it does not keep alive."""

    def __init__(self) -> None:
        self._slots: dict[int, tuple[weakref.ref[Any], Slot]] = {}

    def get(self, key: object) -> Slot | None:
        found = self._slots.get(id(key))
        return found[1] if found and found[0]() is key else None

    def set(self, key: object, slot: Slot) -> None:
        self._slots[id(key)] = (weakref.ref(key), slot)


class Recorder(TorchDispatchMode):
    is_real = True  # whether its tensors have data

    def __init__(self, tape: Tape, state: State, scalars: Scalars, watcher: Watcher) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape, self.state, self.scalars, self.watcher = tape, state, scalars, watcher
        self.inputs: dict[Slot, External] = {}
        self.readings: list[Any] = []  # what item() gave
        self.written: set[Slot] = set()  # roots
        self.error: Error | None = None
        self.before_use: Callable[[list[Slot]], None] | None = None  # told of the roots that an operator uses
        self.randomness = Randomness(tape, self.unobserved)
        self.collectives, self.rewriter = Collectives(self), Rewriter(self)
        self._tensors, self._storages = _WeakSlots(), _WeakSlots()
        self._unwritten: dict[Slot, Site] = {}  # the roots of uninitialised memory
        self._undo: list[tuple[Tensor, Tensor]] = []
        self._saved: set[Slot] = set()  # roots that are whole in `_undo`
        self._used: list[Slot] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import it

    @contextlib.contextmanager
    def unobserved(self) -> Iterator[None]:
        """For stepjit's own use of PyTorch in the middle of a step."""
        self.watcher.paused += 1
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                yield
        finally:
            self.watcher.paused -= 1

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.watcher.paused += 1
        try:
            with torch._C.DisableTorchFunction():
                return self.dispatch(func, args, kwargs or {})
        except Error as error:
            self.refuse_later(error)
            raise
        finally:
            self.watcher.paused -= 1

    def refuse_later(self, error: Error) -> None:
        """If the step ends without an exception of its own: it may catch ours, or be wording one."""
        self.error = self.error or error

    # Tensors and their slots

    def slot_of(self, tensor: Tensor) -> Slot:
        slot = self._tensors.get(tensor)
        if slot is not None:
            return slot
        if self.is_external(tensor):
            slot = self._add_input(self.state.external(tensor))
        else:
            slot = self._add_unseen_view(tensor)
        self._tensors.set(tensor, slot)
        return slot

    def is_external(self, tensor: Tensor) -> bool:
        externals = self.state.externals
        if id(tensor) in externals.by_id or externals.owner_of_grad(tensor):
            return True
        if self._tensors.get(tensor) is not None:
            return False
        if flaw_of(tensor) or not torch._C._has_storage(tensor):
            return True
        root = self._storages.get(tensor.untyped_storage())
        return root is None or (root in self.inputs and self.inputs[root].operand < 0)

    def rebind(self, tensor: Tensor, slot: Slot) -> None:
        self._tensors.set(tensor, slot)

    def _add_input(self, external: External) -> Slot:
        tensor = external.tensor
        if external.argument is None:
            flaw = flaw_of(tensor) or "has no plain memory of its own"
            raise refusal(f"{external.path} {flaw}", "stepjit takes dense CPU tensors of the plain class")
        if tensor.grad_fn:
            self.state.forbid_backward(external)
        slot = self.tape.input(external.argument)
        self.inputs[slot] = external
        self._describe(slot, tensor)
        return slot

    def _add_unseen_view(self, tensor: Tensor) -> Slot:
        """Some ways to alias a tensor, such as making a Parameter of it, dispatch no operator."""
        root = self._storages.get(tensor.untyped_storage())
        assert root is not None
        layout, external = self.tape.layouts[root], self.inputs.get(root)
        if layout.dtype != tensor.dtype or (external and window_of(external.tensor) != window_of(tensor)):
            raise refusal("a tensor shares memory with another in a way that was not recorded", "clone it")
        if external:
            slot = self.tape.call("aten.alias", root)
        else:
            geometry = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
            slot = self.tape.call("aten.as_strided", root, *self.encode(geometry, False))
        self._describe(slot, tensor)
        return slot

    def _describe(self, slot: Slot, tensor: Tensor) -> None:
        self.tape.layouts[slot] = Layout(tensor.dtype, tensor.shape, tensor.stride())
        storage = tensor.untyped_storage()
        root = self._storages.get(storage)
        if root is None:
            self._storages.set(storage, slot)
        else:
            self.tape.roots[slot] = root

    def encode(self, value: Any, is_symbolic: bool) -> Any:
        if isinstance(value, Tensor):
            slot = self.slot_of(value)
            self._used.append(self.tape.root(slot))
            return slot
        kind = type(value)
        if kind is int or kind is float or kind is bool:
            return self.tape.literal(value)
        if kind is list or kind is tuple:
            return tuple([self.encode(item, is_symbolic) for item in value])
        number = as_scalar(value)
        if number is value and not isinstance(value, Scalar):
            return value
        return self.scalars.slot(number if is_symbolic else self.scalars.pin(number))

    def add_results(self, operator: Operator, result: Any, written: list[Tensor]) -> Any:
        if isinstance(result, list | tuple):
            return tuple([self.add_results(operator, item, written) for item in result])
        if not isinstance(result, Tensor):
            return None if result is None else Exactly(result)
        if any(result is tensor for tensor in written):
            return None
        if self.is_real and (flaw := flaw_of(result)):
            hint = ", so an embedding needs sparse=False" if result.is_sparse else ""
            raise refusal(f"the result of {operator.name} {flaw}", f"stepjit works on dense CPU tensors{hint}")
        slot = self.tape.new_slot()
        self._describe(slot, result)
        self._tensors.set(result, slot)
        return slot

    # Taking the run back

    def save(self, tensor: Tensor) -> None:
        """To be called before a write to `tensor`."""
        root = self.tape.root(self.slot_of(tensor))
        self.written.add(root)
        self._unwritten.pop(root, None)
        if self.is_real and root in self.inputs and root not in self._saved:
            with torch._C._DisableTorchDispatch():
                self._undo.append((tensor.detach(), tensor.detach().clone()))
            if tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes():
                self._saved.add(root)

    def undo(self) -> None:
        while self._undo:
            tensor, old = self._undo.pop()
            with torch.inference_mode(tensor.is_inference()):
                tensor.data.copy_(old)

    # Operators

    def dispatch(self, overload: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if overload.namespace in ("profiler", "prim"):
            return overload(*args, **kwargs)
        if "c10d" in overload.namespace:
            return self.collectives.dispatch(overload, args)
        operator = operator_of(overload)
        special = _SPECIAL.get(overload)
        if special:
            return special(self, *args, **kwargs)
        if operator.expansion:
            with self:
                return operator.expansion(*args, **kwargs)
        if operator.reshapes_in_place:
            return self._reshape_in_place(operator, args, kwargs)
        if not operator.is_native or "out" in kwargs:
            result = self.rewriter.rewrite(operator, args, kwargs)
            if result is not NotImplemented:
                return result
        return self.record(operator, args, kwargs)

    def record(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], symbolic: tuple[str, ...] = ()
    ) -> Any:
        """Runs an operator and appends it. `symbolic` names more parameters whose numbers need no pinning."""
        used: list[Slot] = []
        self._used = used
        is_symbolic = operator.symbolic.union(symbolic).__contains__ if symbolic else operator.symbolic.__contains__
        encoded = tuple(
            [self.encode(value, is_symbolic(name)) for name, value in zip(operator.parameters, args, strict=False)]
        )
        keywords = tuple([(name, self.encode(value, is_symbolic(name))) for name, value in kwargs.items()])
        if self.before_use and not operator.is_view:
            self.before_use(used)
        written: list[Tensor] = []
        if operator.written or operator.may_draw or "storage_offset" in operator.parameters:
            written, encoded = self._prepare(operator, operator.bind(args, kwargs), encoded)
        if self._unwritten and not (operator.is_view or operator.reads_only_layout):
            self._check_initialised(used)

        sizes = [tensor.shape for tensor in written]
        result = self.run(operator, args, kwargs)
        if sizes != [tensor.shape for tensor in written]:
            raise refusal(f"{operator.name} resizes its output", "give it one of the right sizes, or none")
        if "pin_memory" in operator.parameters and "dtype" not in kwargs and isinstance(result, Tensor):
            keywords += (("dtype", result.dtype),)  # a factory's default may not be the library's
        results = self.add_results(operator, result, written)
        writes = tuple([self.slot_of(tensor) for tensor in written])
        is_random = operator.may_draw and self._has_drawn()
        self.tape.append(Operation(operator.name, encoded, keywords, results, writes, operator.overload, is_random))
        if operator.overload._opname in _UNINITIALISED and result.numel():
            self._unwritten[results] = self.tape.sites[-1]
        return result

    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return operator.overload(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})
        except Exception:
            if not operator.is_view and not self.rewriter.decomposing:  # whether a view fails does not depend on data
                self.refuse_later(refusal(f"the step catches an exception from {operator.name}", _KEEP_OUTSIDE))
            raise

    def _has_drawn(self) -> bool:
        """Attention without dropout, for one, is marked as random but leaves the generator alone."""
        return self.randomness.after_draw()

    def _prepare(
        self, operator: Operator, bound: dict[str, Any], encoded: tuple[Any, ...]
    ) -> tuple[list[Tensor], tuple[Any, ...]]:
        if operator.may_draw:
            self.randomness.before_draw(bound.get("generator"))
        if bound.get("storage_offset") is not None:
            encoded = self._rebase_offset(operator, bound, encoded)
        is_inference = bound.get("training") is False and operator.overload is aten.native_batch_norm.default
        written = [] if is_inference else list(tensors_in([bound.get(name) for name in operator.written]))
        for tensor in written:
            self.save(tensor)
        return written, encoded

    def _rebase_offset(self, operator: Operator, bound: dict[str, Any], encoded: tuple[Any, ...]) -> tuple[Any, ...]:
        """Compiled code counts offsets from an input's first element, and PyTorch from the start of its storage."""
        external = self.inputs.get(self.tape.root(encoded[0]))
        if not external:
            return encoded
        script, start = self.state.script, int(external.tensor.storage_offset())
        call = (script.hold(Tensor.storage_offset), external.operand)
        script.check(f"the storage offset of {external.path}", Opcode.CALL, *call, expected=script.hold(start))
        if start and (operator.overload is not aten.as_strided.default or plain(bound["storage_offset"]) < start):
            raise refusal(f"{operator.name} addresses memory around {external.path}", "clone that first")
        if start:
            self.tape.literals[encoded[3]] -= start
        return encoded

    def _check_initialised(self, roots: list[Slot]) -> None:
        for root in roots:
            if root in self._unwritten:
                raise refusal(
                    f"a tensor that was made empty at {self._unwritten[root]} is read, but no operator wrote to it",
                    "if an extension fills it, register that with torch.library.custom_op",
                )

    def _reshape_in_place(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The tensor stays the same Python object, but becomes another value on the tape."""
        tensor, overload = args[0], operator.overload
        if overload is aten.detach_.default:
            return overload(tensor)
        view = functional_form(overload)
        is_resize = overload in (aten.resize_.default, aten.resize_as_.default)
        if is_resize and not kwargs and tuple(getattr(args[1], "shape", args[1])) == tensor.shape:
            return tensor
        if self.is_external(tensor):
            raise refusal(f"{operator.name} changes the layout of {self.state.external(tensor).path}", _KEEP_OUTSIDE)
        if view and operator_of(view).is_view:
            slot = self.slot_of(self.dispatch(view, args, kwargs))
            overload(*map(plain, args), **kwargs)
        elif is_resize and tensor.numel() == 0:
            overload(*map(plain, args), **kwargs)
            geometry = self.encode((list(tensor.shape), tensor.stride()), False)
            slot = self.tape.call("aten.empty_strided", *geometry, dtype=tensor.dtype)
            self.tape.layouts[slot] = Layout(tensor.dtype, tensor.shape, tensor.stride())
            self._storages.set(tensor.untyped_storage(), slot)
        else:
            raise refusal(f"{operator.name} moves a tensor to other memory", "make a new tensor instead")
        self._tensors.set(tensor, slot)
        return tensor

    # Operators with a meaning of their own

    def item(self, tensor: Tensor) -> Any:
        slot = self.slot_of(tensor)
        if self.before_use:
            self.before_use([self.tape.root(slot)])
        if tensor.is_complex():
            raise refusal("a complex number is read from a tensor", _KEEP_OUTSIDE)
        return self.scalars.from_tensor(self._read(tensor), slot)

    def _read(self, tensor: Tensor) -> Any:
        self.readings.append(tensor.item())
        return self.readings[-1]

    def _equal(self, a: Tensor, b: Tensor) -> Any:
        with self:
            return a.shape == b.shape and (a == b).all().item()

    def _linspace(self, *args: Any, **kwargs: Any) -> Any:
        """PyTorch's decomposition for bounds that are tensors rounds to integers in another way than its kernel."""
        numbers = tuple(self.item(arg) if isinstance(arg, Tensor) else arg for arg in args)
        return self.record(operator_of(aten.linspace.default), numbers, kwargs)

    def _constant(self, tensor: Tensor) -> Tensor:
        """`torch.tensor` has filled it out of the dispatcher's sight."""
        if not self.is_external(tensor):
            return tensor
        self.state.visit(held := tensor.detach().clone(), f"the constant made at {current_site()}", Hold.FIXED)
        slot = self.tape.call("aten.clone", self.slot_of(held))
        self._describe(slot, tensor)
        self._tensors.set(tensor, slot)
        return tensor

    def _slice(self, tensor: Tensor, *rest: Any, **kwargs: Any) -> Any:
        """Bounds that move together, as in `data[i : i + n]`, may change as long as the length does not."""
        operator = operator_of(aten.slice.Tensor)
        bound = operator.bind((tensor, *rest), kwargs)
        start, end = as_scalar(bound.get("start")), as_scalar(bound.get("end"))
        if not isinstance(start, Scalar) or any(self.scalars.register(number) is None for number in (start, end)):
            return self.record(operator, (tensor, *rest), kwargs)
        self.scalars.pin(self.scalars.apply(_extent, int(tensor.size(plain(bound["dim"]))), start, end))
        return self.record(operator, (tensor, *rest), kwargs, symbolic=("start", "end"))


def _extent(size: int, start: int, end: int | None) -> int:
    return len(range(size)[start:end])


_SPECIAL: dict[OpOverload, Callable[..., Any]] = {
    aten._local_scalar_dense.default: Recorder.item,
    aten.equal.default: Recorder._equal,
    aten._is_all_true.default: lambda recorder, x: recorder.record(operator_of(aten.all.default), (x,), {}),
    aten._is_any_true.default: lambda recorder, x: recorder.record(operator_of(aten.any.default), (x,), {}),
    aten.is_same_size.default: lambda recorder, a, b: a.shape == b.shape,
    aten._has_same_storage_numel.default: lambda recorder, a, b: aten._has_same_storage_numel(a, b),
    aten.lift_fresh.default: Recorder._constant,
    aten.linspace.Tensor_Tensor: Recorder._linspace,
    aten.linspace.Tensor_Scalar: Recorder._linspace,
    aten.linspace.Scalar_Tensor: Recorder._linspace,
    aten.slice.Tensor: Recorder._slice,
}
