"""The operations that wait, and the memory that their results will have.

A pending tensor is an ordinary one whose memory is yet to be filled, so autograd, views and `.grad` need no help. It
and every input are in the trap (see _dispatcher.py) until the tape ends. A result is computed only if some tensor
other than the queue's own still lies on its storage.
"""

import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from .._compiling.fragments import Fragment, Interrupted, extract, interpret
from .._compiling.programs import Family
from .._dispatcher import Bare
from .._native import DataError, Error, is_plain, is_trapped, set_trap
from .._recording.recorder import Recorder
from .._sites import Site
from .._tape import Layout, Operation, Slot, slots_in
from .._tensors import has_aliases, is_leaf, storage_of
from . import sharing, threads
from .draws import Draw
from .memory import Memory
from .pages import LARGE_BYTES

# Limits on one tape, which holds its inputs alive and is compiled as a whole.
_MAX_OPERATIONS = 1 << 16
_MAX_INPUT_BYTES = 1 << 30


class Waiting(NamedTuple):
    position: int  # on the tape
    reads: frozenset[Slot]  # roots
    writes: frozenset[Slot]  # the roots that it makes or changes


class Flush(NamedTuple):
    """A fragment that has run."""

    fragment: Fragment
    family: Family | None  # unless the run is dry
    is_compiled: bool  # or else PyTorch ran it
    dropped: tuple[Slot, ...]  # the roots that nothing could see any more
    snapshots: frozenset[Slot]  # the inputs for which it took those
    tape_length: int


class Queue(Recorder):
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.preset: dict[Slot, Tensor] = {}  # memory that roots already have, as a path was being followed
        self.is_replaying = False  # then all flushes have happened already
        super().__init__()

    def start_tape(self) -> None:
        super().start_tape()
        self.values: dict[Slot, Tensor] = {}  # of each root: an alias that is ours alone
        self.originals: dict[Slot, Tensor] = {}  # of each input
        self.supplies: dict[Slot, Draw | Callable[[], Tensor]] = {}  # of the inputs that calls make for themselves
        self.constants: dict[int, Tensor] = {}  # by storage: a copy of each such input that is always the same
        self.generator_states: dict[Slot, tuple[torch.Generator, Tensor]] = {}  # before each draw
        self.shared: set[Slot] = set()  # inputs that NumPy may change
        self.given: set[Slot] = set()  # results that it may change
        self.snapshots: dict[Slot, Tensor] = {}
        self.compared: list[Slot] = []  # a history of the snapshots that were taken or checked
        self.unwritten: set[Slot] = set()
        self.waiting: list[Waiting] = []
        self.fallible: set[int] = set()  # the positions of the operations that may fail on their data
        self.flushes: list[Flush] = []
        self.input_bytes = 0
        self.reads = 0  # of values, by Python or by PyTorch
        self._trapped: list[weakref.ref[Tensor]] = []

    # Tensors

    def trap(self, tensor: Tensor) -> Tensor:
        set_trap(tensor, True)
        self._trapped.append(weakref.ref(tensor))
        return tensor

    def add_input(self, tensor: Tensor) -> Slot:
        slot = super().add_input(tensor)
        self.values[slot], self.originals[slot] = _alias(tensor), tensor
        if (constant := self.constants.get(storage_of(tensor))) is not None:
            self.supplies[slot] = constant.clone
        elif sharing.may_change_unseen(tensor):
            self.shared.add(slot)
        if not isinstance(tensor, torch.nn.Parameter):
            self.input_bytes += tensor.numel() * tensor.element_size()
        self.trap(tensor)
        return slot

    def note_constant(self, tensor: Tensor) -> None:
        """For a tensor that PyTorch has filled from Python's numbers."""
        storage = storage_of(tensor)
        if storage not in self.made and tensor.untyped_storage().resizable():
            self.constants[storage] = _alias(tensor).clone()
            self.originals[-len(self.constants)] = tensor  # so that no other storage gets its address

    def add_draw(self, draw: Draw) -> Tensor:
        """Draws at once, so that the generator is always in the state that eager mode would have left."""
        slot = self.tape.slot_count
        tensor = self.preset.pop(slot, None)
        if tensor is None:
            self.generator_states[slot] = draw.generator, draw.generator.get_state()
            tensor = draw()
        self.slot_of(tensor)
        self.supplies[slot] = draw
        return tensor

    def allocate(self, layout: Layout) -> Tensor:
        return layout.allocate()

    def add_result(self, layout: Layout) -> tuple[Tensor, Slot]:
        slot = self.tape.new_slot()
        memory = self.preset.pop(slot, None)
        tensor = self.allocate(layout) if memory is None else _alias(memory.as_strided(layout.sizes, layout.strides))
        self.values[slot] = _alias(tensor)
        self.add_root(tensor, slot)
        return self.trap(tensor), slot

    def has_value(self, tensor: Tensor) -> bool:
        """Whether its memory holds sound data, if not the latest."""
        return storage_of(tensor) not in self.made

    def conflicts(self, storage: int, writes: bool) -> bool:
        """Whether reading a storage now, or writing to it, would overtake a waiting operation."""
        roots = {slot for slot, value in self.values.items() if storage_of(value) == storage}
        return any(roots & entry.writes or (writes and roots & entry.reads) for entry in self.waiting)

    # Operations

    def is_full(self) -> bool:
        return len(self.tape.operations) > _MAX_OPERATIONS or self.input_bytes > _MAX_INPUT_BYTES

    def roots_read(self, operands: Iterable[Slot]) -> frozenset[Slot]:
        tape = self.tape
        return frozenset([tape.root(slot) for slot in operands if slot not in tape.literals])

    def enqueue(self, operation: Operation, reads: frozenset[Slot]) -> None:
        written = frozenset([self.tape.root(slot) for slot in slots_in((operation.results, operation.writes))])
        shared = reads & self.shared
        is_urgent = bool(shared) and self._protect(shared, written)
        self.unwritten -= written
        self.waiting.append(Waiting(len(self.tape.operations), reads, written))
        self.append(operation)
        if is_urgent or (self.given and not self.given.isdisjoint(reads | written)):
            self.flush()

    def _protect(self, shared: frozenset[Slot], written: frozenset[Slot]) -> bool:
        """Takes or checks the snapshots that an operation will read. Gives True if it must run at once instead."""
        result_bytes = sum(self.values[slot].nbytes for slot in written if slot in self.values)
        direct = {slot for slot in shared if slot in written or sharing.dwarfs(self.values[slot], result_bytes)}
        for slot in sorted(shared):
            if (
                slot in self.snapshots
                and not self.is_replaying
                and not sharing.is_current(self.snapshots[slot], self.values[slot])
            ):
                self.flush()
                del self.snapshots[slot]
            if slot in self.snapshots or slot not in direct:
                self.compared.append(slot)
            if slot in direct:
                self.snapshots.pop(slot, None)
            elif slot not in self.snapshots:
                taken = self.preset.pop(slot, None)
                self.snapshots[slot] = sharing.snapshot(self.values[slot]) if taken is None else taken
        return bool(direct)

    # Running them

    def compute(self, tensors: Iterable[Tensor]) -> None:
        """Runs what these need, and leaves the rest to fuse with what is to come.

        Two inputs may overlap in ways that the tape does not show, so writes to inputs are never overtaken.
        """
        needed = {self.made.get(storage_of(tensor), -1) for tensor in tensors}
        overwritten: set[Slot] = set()
        chosen: list[Waiting] = []
        takes_all = False
        for entry in reversed(self.waiting):
            takes_all = takes_all or not entry.writes.isdisjoint(self.originals)
            if takes_all or not entry.writes.isdisjoint(needed) or not entry.reads.isdisjoint(overwritten):
                chosen.append(entry)
                needed |= entry.reads
                overwritten |= entry.writes
        if chosen:  # once most must run, what is left would gain less from fusion than it costs to compile apart
            self._run(self.waiting if 2 * len(chosen) > len(self.waiting) else chosen[::-1])

    def flush(self) -> None:
        if self.waiting:
            self._run(self.waiting)

    def give_away(self, tensor: Tensor) -> bool:
        """Lets NumPy have a result. Any later operation on it runs at once. Gives False for any other tensor."""
        root = self.made.get(storage_of(tensor))
        if root is None or root in self.unwritten:
            return False
        self.flush()
        self.given.add(root)
        return True

    def check_data(self) -> None:
        if any(entry.position in self.fallible for entry in self.waiting):
            self.flush()

    def run_views(self) -> None:
        """For a call that has done nothing else."""
        self._run([Waiting(position, frozenset(), frozenset()) for position in range(len(self.tape.operations))])

    def mark_done(self, positions: Iterable[int]) -> None:
        done = set(positions)
        self.waiting = [entry for entry in self.waiting if entry.position not in done]

    def _run(self, chosen: list[Waiting]) -> None:
        if self.is_replaying:
            return
        positions = [entry.position for entry in chosen]
        self.mark_done(positions)
        with Bare():
            needed_later = {slot for entry in self.waiting for slot in entry.reads}
            operations = self.tape.operations
            made = [slot for at in positions for slot in slots_in(operations[at].results) if slot in self.values]
            dropped = tuple([slot for slot in made if slot not in needed_later and not has_aliases(self.values[slot])])
            outputs = set(made).difference(dropped, self.unwritten - needed_later)
            fragment = extract(self.tape, positions, outputs)
            origins = [fragment.origins[slot] for slot in fragment.tape.inputs]
            inputs = [self.snapshots.get(slot, self.values[slot]) for slot in origins]
            threads.make_way(
                [self.values[slot] for entry in chosen for slot in entry.writes if slot in self.originals], writes=True
            )
            self.memory.pages.provide(
                self.values[slot] for slot in sorted(outputs) if self.values[slot].nbytes >= LARGE_BYTES
            )
            family, is_compiled = self._execute(fragment, inputs)
        self.flushes.append(Flush(fragment, family, is_compiled, dropped, frozenset(self.snapshots), len(operations)))

    def _execute(self, fragment: Fragment, inputs: list[Tensor]) -> tuple[Family | None, bool]:
        """Compiled code that fails has changed nothing. PyTorch then gets as far as eager mode would have."""
        binding = self.memory.programs.bind(fragment.tape)
        failure: BaseException | None = None
        reason = binding.family.obstacle if binding.has_code() else self.memory.reason_not_to_compile(binding.family)
        if reason is None:
            try:
                binding.run(*inputs, *binding.numbers)
            except BaseException as error:
                failure = error
            else:
                return binding.family, True
        try:
            interpret(fragment, inputs)
        except Interrupted as interruption:
            self._abandon(fragment.indices[interruption.position])
            cause = interruption.__cause__
            assert cause is not None
            raise _located(cause, failure, fragment.tape.sites[interruption.position]) from None
        if failure is not None and (not isinstance(failure, Error) or self.memory.report.is_strict):
            raise failure
        if failure is not None and not isinstance(failure, DataError):
            binding.family.obstacle = str(failure)
        self.memory.report.note("a fragment", fragment.tape.sites[0], reason or str(failure))
        return binding.family, False

    def _abandon(self, position: int) -> None:
        """Eager mode would have raised at this operation, and never come to the later ones."""
        tape = self.tape
        late = tape.operations[position:]
        late += [tape.operations[entry.position] for entry in self.waiting]
        unmade = {
            storage_of(self.values[slot].zero_()) for op in late for slot in slots_in(op.results) if slot in self.values
        }
        for tensor in self.originals.values():
            if (
                is_leaf(tensor)
                and tensor.grad is not None
                and is_plain(tensor.grad)
                and storage_of(tensor.grad) in unmade
            ):
                tensor.grad = None
        used = {slot for operation in tape.operations[: position + 1] for slot in operation.operands()}
        for slot, (generator, state) in reversed(self.generator_states.items()):
            if slot not in used:
                generator.set_state(state)
        self.waiting = []
        self.end_tape()

    def end_tape(self) -> None:
        """Runs all that waits, and starts anew."""
        self.flush()
        with Bare():
            leaves = [tensor for tensor in self.originals.values() if tensor.requires_grad and is_leaf(tensor)]
            for tensor in (*(reference() for reference in self._trapped), *(leaf.grad for leaf in leaves)):
                if tensor is not None and is_trapped(tensor):
                    set_trap(tensor, False)
        self.memory.pages.end_tape()
        self.start_tape()


def _alias(tensor: Tensor) -> Tensor:
    """It has no history, no trap and a version counter of its own, and no in-place reshape can reach it."""
    alias = tensor.data
    set_trap(alias, False)
    return alias


def _located(error: BaseException, failure: BaseException | None, site: Site) -> BaseException:
    """PyTorch's exception with the line of its operator, since the traceback shows only where the fragment ran."""
    if isinstance(failure, DataError) and type(error) in (IndexError, RuntimeError):
        return DataError(f"{failure} ({error})")
    error.add_note(f"The operator was called at {site}.")
    return error
