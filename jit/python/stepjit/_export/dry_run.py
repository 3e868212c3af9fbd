"""A call of a step that puts all its work on one tape, and does none of it.

Only what Python reads is computed, by PyTorch, and on copies of the inputs that are written. So no data of the
user's changes. Whatever would make `stepjit.jit` end the tape or leave work to PyTorch is refused.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from .. import _torch
from .._compiling.fragments import Fragment, Interrupted, interpret
from .._deferring import calls, counted, sharing
from .._deferring.draws import REWRITES
from .._deferring.functions import pointer_read
from .._deferring.memory import Memory
from .._deferring.mode import Args, Kwargs, Mode
from .._deferring.queue import Queue, Waiting
from .._deferring.run import Run
from .._dispatcher import Bare
from .._following.paths import must_end
from .._native import distinct
from .._recording.operators import Operator, aten, decomposition_of, operator_of
from .._sites import Site, current_site, refusal
from .._stats import Fallbacks
from .._tape import Layout, Operation, Slot, Tape, slots_in
from .._tensors import storage_of, tensors_in
from . import counts
from .collectives import Collectives

_KEEP_OUTSIDE = "do that outside the step"
# The dtype that holds what each of these gives, by their names. None stands for the widest of the tensor's kind.
_CONVERSIONS = {
    **dict.fromkeys(("item", "_local_scalar_dense", "__index__", "tolist")),
    **dict.fromkeys(("__bool__", "is_nonzero"), torch.bool),
    "__int__": torch.int64,
    "__float__": torch.float64,
}


class Reading(NamedTuple):
    """A number that has come out of a tensor."""

    slot: Slot  # of a copy of the tensor, in the precision of Python's numbers
    element: int
    value: Any
    site: Site


def refuse_fallback(name: str, site: Site, reason: str) -> NoReturn:
    raise refusal(f"{name} runs in PyTorch ({reason}), so it cannot be exported", "use other operators", site)


class _Refusals(Fallbacks):
    def announce(self, name: str, site: Site, reason: str) -> None:
        refuse_fallback(name, site, reason)


class DryQueue(Queue):
    def __init__(self) -> None:
        memory = Memory("export", is_strict=True)
        memory.report = _Refusals(is_strict=True)
        super().__init__(memory)
        self.versions: list[tuple[Tensor, int]] = []  # of the inputs, before autograd has counted any write
        self.constant_sites: dict[int, Site] = {}  # by storage
        self.draws: set[Slot] = set()  # the roots that take random numbers
        self.copied: set[Slot] = set()  # the inputs whose values are no longer in the user's memory
        self._enclosed: set[Slot] = set()  # the slots that have left the tape for the body of a loop
        self._random_state = torch.Generator().get_state()  # so that a random mask has one count in all dry runs

    def add_input(self, tensor: Tensor) -> Slot:
        slot = super().add_input(tensor)
        self.shared.discard(slot)
        if not tensor.is_inference():
            self.versions.append((tensor, _torch.version(tensor)))
        return slot

    def note_constant(self, tensor: Tensor) -> None:
        super().note_constant(tensor)
        self.constant_sites[storage_of(tensor)] = current_site()

    def record_view(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        """A view of an input cannot be an input of its own, as an exported step keeps its tensors apart."""
        slot, length = self.slot_of(args[0]), len(self.tape.operations)
        if operator.overload in (aten.alias.default, aten.detach.default):  # so that more tapes compare equal
            self.bind(alias := operator.overload(args[0]), slot)
            return alias
        root, result = self.tape.root(slot), super().record_view(operator, args, kwargs)
        if len(self.tape.operations) == length and root in self.originals and not self.values[root].storage_offset():
            for view in tensors_in(result):
                self._add_unseen_view(view, root)
        return result

    def slot_of(self, tensor: Tensor) -> Slot:
        slot = super().slot_of(tensor)
        if self.tape.root(slot) in self._enclosed:
            raise refusal("a tensor is used outside the function of scan() that has made it", "return it from there")
        return slot

    def plain_layout(self, layout: Layout) -> Layout:
        return layout

    def cut_out(self, start: int, parameters: Sequence[Slot]) -> Tape:
        """Moves the operations from this position on to another tape, with the same slots."""
        tape, own = self.tape, Tape()
        own.operations, own.sites, own.roots = tape.operations[start:], tape.sites[start:], tape.roots
        del tape.operations[start:], tape.sites[start:]
        made = {slot for operation in own.operations for slot in slots_in(operation.results)}
        own.layouts = {slot: self.plain_layout(tape.layouts[slot]) for slot in made}
        tape.definitions = {slot: index for slot, index in tape.definitions.items() if index < start}
        self.waiting = [entry for entry in self.waiting if entry.position < start]
        self.fallible = {position for position in self.fallible if position < start}
        self._enclosed |= made.union(parameters)
        self.forget(made)
        return own

    def is_full(self) -> bool:
        return False

    def flush(self) -> None:
        pass

    def _run(self, chosen: list[Waiting]) -> None:
        for slot in {slot for entry in chosen for slot in entry.writes if slot in self.originals} - self.copied:
            self.values[slot] = sharing.snapshot(self.values[slot])
            self.copied.add(slot)
        super()._run(chosen)

    def _execute(self, fragment: Fragment, inputs: list[Tensor]) -> tuple[None, bool]:
        try:
            torch.set_rng_state(self._random_state)
            interpret(fragment, inputs)
            self._random_state = torch.get_rng_state()
        except Interrupted as interruption:
            assert interruption.__cause__
            raise interruption.__cause__ from None
        return None, False


class DryMode(Mode):
    queue: DryQueue
    is_dry = True

    def __init__(self, queue: DryQueue, lock: Any, arguments: list[Tensor]) -> None:
        """`arguments` are not the user's own tensors, but copies."""
        super().__init__(queue, lock)
        self.readings: list[Reading] = []
        self._sizes: dict[Hashable, Any] = {}  # of the masks that have been counted
        self._own_storages = set(map(storage_of, arguments))

    def end_early(self, reason: str) -> None:
        raise refusal(f"{reason}, which cannot be exported", _KEEP_OUTSIDE)

    def cut(self, operator: Operator, args: Args, kwargs: Kwargs, reason: str | None) -> Any:
        refuse_fallback(operator.name, self.queue.site, reason or "the library lacks it")

    def dispatch(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        for target in operator.targets(args, kwargs):
            self._check_target(operator, target, args, kwargs)
        counts.require_bound(operator.overload, kwargs)
        if operator.overload in counts.PUTS and any(
            self._identity(it) in self._sizes for it in counts.masks_in(args[1])
        ):
            args = args[0], self._rewrite(counted.without_masks, args[:2], {}) or args[1], *args[2:]
        return super().dispatch(operator, args, kwargs)

    def _identity(self, mask: Tensor) -> Hashable:
        tape = self.queue.tape
        return counts.identity_of(tape, tape.root(self.queue.slot_of(mask)), self.queue.window_of(mask))

    def count_of(self, mask: Tensor, least: int) -> Any:
        """One mask has one size, so what it selects from two tensors fits together."""
        with _torch.DisableTorchFunction(), self.absent(), self.lock:
            if (identity := self._identity(mask)) not in self._sizes:
                count = self.defer(operator_of(aten.count_nonzero.default), (mask,), {})
                size = self._sizes[identity] = self.size_from(count, mask.numel(), least)
                self.queue.append(
                    Operation(counts.COUNT, self.queue.encode((count, mask.numel(), least, size)), (), None)
                )
        return self._sizes[identity]

    def size_from(self, count: Tensor, bound: Any, least: int) -> Any:
        with Bare():
            return self.with_values(count).item()

    def _check_target(self, operator: Operator, target: Tensor, args: Args, kwargs: Kwargs) -> None:
        """PyTorch itself would make these changes to a tensor of the user's."""
        queue, storage = self.queue, storage_of(target)
        if storage in queue.made or storage in queue.constants or storage in self._own_storages:
            return
        is_reshaped = operator.reshapes_in_place and _torch.base(target) is None and "resize" not in operator.name
        if is_reshaped or (not target.numel() and operator.written[0] in kwargs):
            raise refusal(f"{operator.name} changes the layout of a tensor from before the call", _KEEP_OUTSIDE)
        if (
            torch.is_grad_enabled()
            and args
            and target is args[0]
            and any(x.requires_grad for x in tensors_in(args[1:]))
        ):
            problem = f"{operator.name} makes a tensor from before the call part of an autograd graph"
            raise refusal(problem, "detach its operands")

    def _draw(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        """The exported step draws with a generator of its own."""
        if operator.bind(args, kwargs).get("generator") is not None:
            raise refusal(f"{operator.name} is given a generator, which cannot be exported", "use the default one")
        if not operator.is_native and (rewrite := REWRITES.get(operator.overload, decomposition_of(operator.overload))):
            return self._rewrite(rewrite, args, kwargs)
        result = self.defer(operator, args, kwargs)
        tape = self.queue.tape
        self.queue.draws.update(map(tape.root, slots_in((tape.operations[-1].results, tape.operations[-1].writes))))
        return result

    def read(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        name = function.__name__.partition(".")[0]
        with Bare(), self.lock:
            if name == "equal":
                return args[0].shape == args[1].shape and self._convert(Tensor.item, self._all_equal(*args), None)
            if name in _CONVERSIONS:
                return self._convert(function, args[0], _CONVERSIONS[name])
            if function is not pointer_read:
                raise refusal(f"{name}() of a tensor cannot be exported", _KEEP_OUTSIDE)
            for tensor in args:
                self._convert(Tensor.tolist, tensor, None)
            if not self.queue.copied.isdisjoint(self.queue.roots_read(map(self.queue.slot_of, args))):
                raise refusal("PyTorch takes sizes from a tensor that the step has changed", "pass it a clone")
            return self.queue.compute(args)

    def _all_equal(self, a: Tensor, b: Tensor) -> Any:
        return self.defer(operator_of(aten.all.default), (self.defer(operator_of(aten.eq.Tensor), (a, b), {}),), {})

    def _convert(self, function: Callable[[Tensor], Any], tensor: Tensor, dtype: torch.dtype | None) -> Any:
        widest = torch.float64 if tensor.is_floating_point() else torch.promote_types(tensor.dtype, torch.int64)
        dtype = dtype or (torch.bool if tensor.dtype is torch.bool else widest)
        copy = self.dispatch(operator_of(aten._to_copy.default), (tensor,), {"dtype": dtype})
        slot, first = self.queue.slot_of(copy), len(self.readings)

        def note(value: Any) -> Any:
            if type(value) is list:
                return list(map(note, value))
            self.readings.append(Reading(slot, len(self.readings) - first, distinct(value), current_site()))
            return self.readings[-1].value

        return note(function(self.with_values(copy)))

    def with_values(self, tensor: Tensor) -> Tensor:
        self.queue.compute([tensor])
        return tensor


class DryRun(Run):
    def __init__(self, queue: DryQueue, arguments: list[Tensor], mode_type: type[DryMode] = DryMode) -> None:
        super().__init__(queue.memory, is_whole=True)
        self.mode = self.dry_mode = mode_type(queue, self.lock, arguments)
        self.collectives = Collectives(queue)

    def end_path(self, boundary: Callable[[], None]) -> None:
        if boundary is must_end:
            self.collectives.finish()

    def make_way(self, storages: set[int], writes: bool) -> None:
        pass

    def close(self) -> None:
        with Bare():
            for tensor, version in reversed(self.dry_mode.queue.versions):
                _torch.unsafe_set_version_counter((tensor,), (version,))
        super().close()

    def _dispatch(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if start := self.collectives.starters.get(function):
            return start(*args, **kwargs)
        call = functools.partial(super()._dispatch, function, args, kwargs)
        return self.collectives.averaging_gradients(call) if function in calls.BACKWARD else call()
