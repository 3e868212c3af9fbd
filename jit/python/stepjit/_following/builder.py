"""Makes a recording of calls as they are deferred."""

import array
import dataclasses
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _torch
from .._deferring.pages import LARGE_BYTES
from .._deferring.queue import Flush, Queue
from .._native import Follower
from .._sites import NOWHERE, current_site
from .._tape import Operation, Slot
from .._tensors import flaw_of, is_leaf, node_of, span_of, storage_of, tensors_in
from . import graphs, rules
from .modes import Modes, unusual_mode
from .paths import Call, Extent, Fresh, Items, NumberAt, Part, Plan, Recording, Register, should_end
from .rules import Unfollowable

# Limits on a path that cannot end, since some graph is always alive.
_MAX_CALLS = 1 << 15
_MAX_PASSED_STEPS = 8


class _Marks(NamedTuple):
    """How far the queue had got when a call began."""

    slots: int
    operations: int
    inputs: int
    flushes: int
    comparisons: int
    reads: int


class Builder:
    def __init__(self, follower: Follower, queue: Queue) -> None:
        self.follower, self.queue, self.tape = follower, queue, queue.tape
        self.calls: list[Call] = []
        self.is_compiled = True
        self.has_backward = False
        self.passed_steps = 0  # of optimizers, at which the path could not end
        self.sources: dict[Slot, int] = {}
        self.versions: dict[int, int] = {}  # of the held registers, when they were first seen
        self.graphed: dict[int, Slot | None] = {}  # the registers that have had a `grad_fn`, with their roots
        self.without_grad: set[int] = set()  # the held registers that required none when they were first seen
        self.joined: dict[int, int] = {}  # those of them that a write has made part of a graph, by their storages
        self.registers = self.numbers = 0  # as far as earlier calls account for them
        self._mark()

    def _mark(self) -> None:
        queue, tape = self.queue, self.tape
        self.marks = _Marks(
            tape.slot_count,
            len(tape.operations),
            len(tape.inputs),
            len(queue.flushes),
            len(queue.compared),
            queue.reads,
        )
        self.handed_out: set[Slot] = set()  # the roots that the call's results lie on

    def note_versions(self) -> None:
        for register, tensor in self.follower.held.items():
            if register not in self.versions:
                self.versions[register] = 0 if tensor.is_inference() else _torch.version(tensor)
                if not (tensor.requires_grad or _torch.is_view(tensor)):
                    self.without_grad.add(register)

    def before(self, is_described: bool, function: Any, args: Any, kwargs: Any) -> None:
        """For a call that the follower has just tried to describe."""
        if not is_described or (mode := unusual_mode()):
            raise Unfollowable(f"it is called under {mode}" if is_described else "an argument cannot be matched")
        if len(self.calls) > _MAX_CALLS or self.passed_steps > _MAX_PASSED_STEPS:
            raise Unfollowable("a result always has a graph that can still be differentiated")
        follower = self.follower
        for register in range(self.registers, len(follower.registers)):
            if function is graphs.differentiate and follower.held[register].requires_grad:
                raise Unfollowable("it differentiates what no call on the path has used")
            if storage_of(follower.held[register]) in self.queue.made:
                raise Unfollowable("an argument is an alias that no call into torch made")
        self.note_versions()
        self.required_grad = bool(args) and isinstance(args[0], Tensor) and args[0].requires_grad
        positions = iter(range(self.numbers, len(follower.numbers)))
        templates = self._template(args, positions), self._template(kwargs, positions)
        self.call = Call(function, *templates, Modes.current(), current_site(), bounds=rules.bounds_of(function, args))
        self.argument_words = follower.word_count

    def _template(self, value: Any, positions: Any) -> Any:
        if isinstance(value, Tensor):
            register = self.follower.register_of(value)
            assert register is not None
            return Register(register)
        if type(value) is int or isinstance(value, float):
            return NumberAt(next(positions))
        if type(value) is dict:
            return {name: self._template(item, positions) for name, item in value.items()}
        if type(value) is slice:
            return Items(slice, [self._template(item, positions) for item in (value.start, value.stop, value.step)])
        if isinstance(value, tuple | list):
            return Items(type(value), [self._template(item, positions) for item in value])
        return value

    def after(self, arguments: list[Tensor], result: Any, is_read: bool) -> None:
        follower, queue, call = self.follower, self.queue, self.call
        if queue.tape is not self.tape:
            raise Unfollowable("it ends the tape")
        operations, flushes = self.tape.operations[self.marks.operations :], queue.flushes[self.marks.flushes :]
        call.really_runs = all(map(rules.is_view, operations))
        has_read = queue.reads > self.marks.reads and not is_read  # as of a tensor that stands for a number
        if has_read or len(flushes) > 1 or any(it.tape_length != len(self.tape.operations) for it in flushes):
            raise Unfollowable("it reads a value on its way")
        if call.really_runs and not is_read and not self._is_harmless(call, arguments, result):
            raise Unfollowable("it does more than compute")
        if not call.really_runs:
            call.results = self._recipe(result)
            call.gain_grad = self._gaining(operations)
            self._note_joined(call)
        self._check_graph(call, arguments, result)
        self._add_inputs(call, self.tape.inputs[self.marks.inputs :])
        compared = dict.fromkeys(queue.compared[self.marks.comparisons :])
        call.snapshots = [(slot, self.sources[slot]) for slot in compared]
        written = {self.tape.root(slot) for operation in operations for slot in operation.writes}
        call.written = [self.sources[slot] for slot in sorted(written) if slot in self.sources]
        for source in call.written:
            follower.note_write(follower.held[source])
        call.plan = self._plan(flushes[0]) if flushes else None
        if not follower.finish_recorded(result, call.really_runs):
            raise Unfollowable("its result cannot be matched")
        call.extent = Extent(self.argument_words, follower.word_count, self.tape.slot_count, len(self.tape.operations))
        for tensor in tensors_in(result):
            register = follower.register_of(tensor)
            assert register is not None
            self.note_result(call, register, tensor)
        self.registers = len(follower.registers)
        self.advance(call, len(follower.numbers))

    def note_result(self, call: Call, register: int, tensor: Tensor) -> None:
        if node_of(tensor) is not None and register not in self.follower.held:
            self.graphed[register] = self.queue.made.get(storage_of(tensor))
        elif tensor.requires_grad and is_leaf(tensor) and not any(tensor is leaf for leaf in self.follower.leaves):
            call.holds = True
            self.follower.held[register] = tensor
            self.follower.leaves.append(tensor)

    def advance(self, call: Call, numbers: int) -> None:
        self.calls.append(call)
        self.sources |= call.sources
        self.graphed |= call.gain_grad
        self._note_joined(call)
        self.has_backward |= call.function is graphs.differentiate
        self.passed_steps += call.function is should_end
        self.numbers = numbers
        self._mark()

    def advance_followed(self, call: Call, numbers: int) -> None:
        """For a call of the follower's path, which has been replayed."""
        fill, plan = self.follower.fill, call.plan
        self.advance(
            dataclasses.replace(
                call,
                results=fill(call.results),
                bounds=fill(call.bounds),
                supplies=fill(call.supplies),
                plan=plan and dataclasses.replace(plan, made=fill(plan.made), numbers=fill(plan.numbers)),
            ),
            numbers,
        )

    def _is_harmless(self, call: Call, arguments: list[Tensor], result: Any) -> bool:
        """Whether running it again, on a path and then in a replay, does no more than it did now."""
        if call.function is graphs.differentiate:  # which would find no graph on a path
            return False
        if rules.name_of(call.function) != "requires_grad_":
            return rules.only_takes_views(call.function, arguments, result)
        register = self.follower.register_of(result)
        is_known_input = register in self.follower.held and register < self.registers
        return not is_known_input or self.required_grad == result.requires_grad

    def _recipe(self, result: Any) -> Any:
        if type(result) in (tuple, list) or _torch.pytree.is_structseq_instance(result):
            return Items(type(result), [self._recipe(item) for item in result])
        if result is None:
            return None
        if type(result) not in (Tensor, torch.nn.Parameter):
            raise Unfollowable(f"it gives a {type(result).__name__}")
        if (register := self.follower.register_of(result)) is not None:
            return register
        if flaw := flaw_of(result):
            raise Unfollowable(f"its result {flaw}")
        root = self.queue.made.get(storage_of(result))
        if root is None or self.tape.layouts[root].dtype != result.dtype:
            raise Unfollowable("it both computes and gives a view of an argument")
        layout, sizes, strides = self.tape.layouts[root], tuple(result.shape), result.stride()
        is_first = root >= self.marks.slots and root not in self.handed_out
        self.handed_out.add(root)
        if is_first and span_of(result) == result.numel() == math.prod(layout.sizes):
            return Fresh(root, sizes, strides, result.dtype, result.requires_grad)
        return Part(root, layout, (sizes, strides, int(result.storage_offset())), result.requires_grad)

    def _gaining(self, operations: list[Operation]) -> dict[int, Slot | None]:
        """The earlier results and the inputs that a write has made part of a graph, with their roots."""
        queue, roots = self.queue, {self.tape.root(slot) for operation in operations for slot in operation.writes}
        if not roots or not torch.is_grad_enabled():
            return {}
        inputs = {storage_of(queue.originals[root]) for root in roots if root in queue.originals}
        tensors = ((register, reference()) for register, reference in enumerate(self.follower.registers))
        return {
            register: root
            for register, tensor in tensors
            if tensor is not None and register not in self.graphed and node_of(tensor) is not None
            if (root := queue.made.get(storage_of(tensor))) in roots or storage_of(tensor) in inputs
        }

    def _note_joined(self, call: Call) -> None:
        self.joined |= {storage_of(self.follower.held[it]): it for it in self.without_grad.intersection(call.gain_grad)}

    def _check_graph(self, call: Call, arguments: list[Tensor], result: Any) -> None:
        """A graph from outside the path, or one that reaches out of it, needs real nodes."""
        outer = [x for x in arguments if storage_of(x) not in self.queue.made and self._is_outer_graph(x)]
        has_graph = any(tensor.requires_grad for tensor in tensors_in(result)) or result is None
        if outer and ((call.modes.has_grad and has_graph) or call.function is graphs.differentiate):
            raise Unfollowable("it extends or differentiates a graph that is older than the path")
        if any(register in self.follower.held for register in call.gain_grad.keys() - self.without_grad):
            raise Unfollowable("it makes a leaf part of a graph")

    def _is_outer_graph(self, tensor: Tensor) -> bool:
        base = _torch.base(tensor) if _torch.base(tensor) is not None else tensor
        register = self.follower.register_of(tensor)
        if (joined := self.joined.get(storage_of(tensor))) is not None and base is self.follower.held[joined]:
            return register != joined and register not in self.graphed
        return node_of(tensor) is not None and (register in self.versions or base.grad_fn is not None)

    def _add_inputs(self, call: Call, slots: list[Slot]) -> None:
        follower, queue = self.follower, self.queue
        for slot in slots:
            register = follower.register_of(queue.originals[slot])
            if register is not None:
                call.sources[slot] = register
                if register not in follower.held:  # a view that is not on the tape
                    call.keeps.append(register)
                    follower.held[register] = queue.originals[slot]
            elif slot in queue.supplies:
                call.supplies.append((slot, queue.supplies[slot]))
            else:
                raise Unfollowable("it uses a tensor that is not among its arguments")
        self.sources |= call.sources

    def _plan(self, flush: Flush) -> Plan:
        fragment = flush.fragment
        if not flush.family or flush.family.obstacle:
            raise Unfollowable("a fragment runs in PyTorch")
        self.is_compiled &= flush.is_compiled
        origins = [fragment.origins[slot] for slot in fragment.tape.inputs]
        is_held = [slot in self.sources and slot not in flush.snapshots for slot in origins]
        places = sorted(range(len(origins)), key=lambda place: not is_held[place])
        made = [(origins[place], self.tape.layouts[origins[place]]) for place in places if not is_held[place]]
        outputs = [fragment.origins[root] for root in sorted(fragment.outputs)]
        written = {fragment.origins[fragment.tape.root(slot)] for it in fragment.tape.operations for slot in it.writes}
        return Plan(
            flush.family,
            fragment.indices,
            fragment.origins,
            held=[self.sources[origins[place]] for place in places if is_held[place]],
            made=[(slot, layout, (*layout.sizes, *layout.strides)) for slot, layout in made],
            order=sorted(range(len(places)), key=places.__getitem__),
            dropped=flush.dropped,
            written=[self.sources[slot] for slot in sorted(written) if slot in self.sources],
            large=[slot for slot in outputs if self.queue.values[slot].nbytes >= LARGE_BYTES],
        )

    def _is_free(self, register: int) -> bool:
        """Whether Python may keep it, with its graph, past the end of the path."""
        return register not in self.follower.held or register in self.without_grad

    def has_live_graph(self) -> bool:
        """Whether Python holds a result that could still be differentiated."""
        follower, verdicts = self.follower, dict[Any, bool]()
        tensors = (follower.registers[register]() for register in reversed(self.graphed) if self._is_free(register))
        return any(x is not None and not (self.has_backward and graphs.is_spent(x, verdicts)) for x in tensors)

    def finish(self, boundary: Any) -> Recording:
        """To be called once the boundary has been described, and all has run."""
        follower, queue = self.follower, self.queue
        if queue.tape is not self.tape:
            raise Unfollowable("the tape has ended")
        if self.has_live_graph():
            raise Unfollowable("a result outlives the path with a graph that can still be differentiated")
        flushes = queue.flushes[self.marks.flushes :]
        plan = self._plan(flushes[0]) if flushes else Plan()
        held = follower.held
        plan.ends = True
        plan.counted = [
            register
            for register, version in self.versions.items()
            for _ in range(0 if held[register].is_inference() else _torch.version(held[register]) - version)
        ]
        for register, root in self.graphed.items():
            tensor = follower.registers[register]()
            if tensor is None or not self._is_free(register):
                plan.gone += [] if root in plan.dropped else [(register, root)]
            else:
                plan.spent.append((register, type(tensor.grad_fn).__name__))
        follower.finish_recorded(None, False)
        extent = Extent(follower.word_count - 1, follower.word_count, self.tape.slot_count, len(self.tape.operations))
        calls = [*self.calls, Call(boundary, None, None, Modes.current(), NOWHERE, extent, really_runs=True, plan=plan)]
        values, kinds = follower.words()
        words = array.array("q", values)
        for call in calls:
            words[call.extent.words - 1] = call.outcome()
        return Recording(words, kinds, calls, self.tape, self.is_compiled, frozenset(queue.given))
