"""Follows the calls that the extension does not answer by itself, and replays a path that has been left.

Following makes no tape and no autograd graph. When no path has a call, those before it are made again, for
real and deferred, on the memory that they were given. Python's tensors then take over the new ones' identities.
"""

import array
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _native, _torch
from .._compiling.programs import decline
from .._deferring import sharing, threads
from .._deferring.draws import Draw
from .._deferring.memory import Memory
from .._deferring.queue import Queue
from .._dispatcher import Bare
from .._native import MISSING, Error
from .._tape import Slot
from .._tensors import grad_of, is_leaf, node_of, storage_of, tensors_in
from . import graphs
from .atlas import Atlas
from .builder import Builder
from .modes import usual_modes
from .paths import Call, Items, NumberAt, Plan, Register


class Follower(_native.Follower):
    memory: Memory
    atlas: Atlas
    generator_states: dict[Slot, tuple[torch.Generator, Tensor]]

    def _new_path(self) -> _native.Path | None:
        """For words that no path has."""
        return self.atlas.loops.new_path(array.array("q", self.words()[0])) if self.atlas.loops else None

    def _prepare(self, call: Call) -> Any:
        """Gives the call's result, True if it is to run for real, or MISSING if it does not fit after all.

        What it has drawn then stays in `made`.
        """
        if (call.supplies or call.snapshots or call.keeps) and not self._supply(call):
            return MISSING
        result = True if call.really_runs else self.make(call.results)
        if call.plan and not self._run(call.plan):
            return MISSING
        for register in call.written:
            self.note_write(self.held[register])
        for register in call.gain_grad:
            if (tensor := self.registers[register]()) is not None and not _torch.is_view(tensor):
                tensor.requires_grad = True
        return result

    def _supply(self, call: Call) -> bool:
        made = self.made
        for register in call.keeps:
            self.held[register] = self.registers[register]()  # type: ignore[assignment]  # it is an argument
        with Bare():
            for slot, register in call.snapshots:
                if slot not in made:
                    made[slot] = sharing.snapshot(self.held[register])
                elif not sharing.is_current(made[slot], self.held[register]):
                    return False
            for slot, supply in self.fill(call.supplies):
                if slot in made:
                    continue
                if isinstance(supply, Draw):
                    self.generator_states[slot] = supply.generator, supply.generator.get_state()
                made[slot] = supply()
        return True

    def _hold_leaves(self, call: Call, result: Any) -> None:
        for tensor in tensors_in(result) if call.holds else ():
            register = self.register_of(tensor)
            assert register is not None
            self.held[register] = tensor
            if tensor.requires_grad and is_leaf(tensor) and not any(tensor is leaf for leaf in self.leaves):
                self.leaves.append(tensor)

    def _run(self, plan: Plan) -> bool:
        """Compiled code that fails has changed nothing, and the failure comes again once the path is left."""
        if not self.has_dropped(plan.dropped) or not self.are_gone(plan.gone):
            return False
        if plan.code is None:
            return True
        held, made = self.held, self.made
        tensors: list[object] = [held[register] for register in plan.held]
        for slot, layout, geometry in self.fill(plan.made):
            if slot not in made:
                made[slot] = layout.allocate()
            tensors.append((made[slot], geometry))
        if plan.large:
            self.memory.pages.provide([made[slot] for slot in plan.large])
        if len(threads.runs) > 1:
            threads.make_way([held[register] for register in plan.written], writes=True)
        try:
            plan.code(decline, *[tensors[place] for place in plan.order], *self.fill(plan.numbers))
        except Exception:
            return False
        return True

    def finish_path(self) -> bool:
        """For a boundary that has been followed. Gives False if the path goes on."""
        path, paths = self.path, self.paths
        assert path and paths is not None
        plan = path.calls[self.position - 1].plan
        if not plan or not plan.ends:
            return False
        if paths and paths[0] is not path and path in paths:  # the latest is the first to be tried
            paths.remove(path)
            paths.insert(0, path)
        if plan.counted:
            _torch.increment_version([self.held[register] for register in plan.counted])
        spent = [(self.registers[register], name) for register, name in plan.spent]
        self.paths = None
        self.forget()
        self.memory.pages.end_tape()
        for reference, name in spent:
            if (tensor := reference()) is not None:
                graphs.mark_spent(tensor, name)
        return True

    def replay(self, queue: Queue, builder: Builder, defer: Callable[[Any, Any, Any], Any]) -> None:
        """Brings a new queue and builder to where they would be had the followed calls been deferred."""
        with usual_modes():
            queue.preset = {slot: tensor.data for slot, tensor in self.made.items()}
            queue.generator_states |= self.generator_states
            self.made.clear()
            for call in self.path.calls[: self.position] if self.path else ():
                for register in call.gain_grad.keys() & self.held.keys():
                    if not _torch.is_view(self.held[register]):
                        self.held[register].requires_grad = False
            builder.note_versions()
            grads = [(leaf, grad_of(leaf)) for leaf in self.leaves]
            queue.is_replaying = True
            try:
                _Replay(self, queue, builder, defer).run()
            except Exception:  # eager mode would never have made the remaining results
                unmade = {storage_of(tensor.zero_()) for tensor in queue.preset.values()}
                grads = [(leaf, grad) for leaf, grad in grads if grad is None or storage_of(grad) not in unmade]
                raise
            finally:
                queue.is_replaying = False
                for leaf, grad in grads:
                    if grad_of(leaf) is not grad:
                        leaf.grad = grad


class _Replay:
    def __init__(self, follower: Follower, queue: Queue, builder: Builder, defer: Callable[[Any, Any, Any], Any]):
        self.follower, self.queue, self.builder, self.defer = follower, queue, builder, defer
        self.tensors: dict[int, Tensor] = {}  # by register
        self.identities: set[int] = set()
        self.displaced: list[Tensor] = []  # so that no other tensor gets their identities
        self.numbers = 0

    def run(self) -> None:
        path = self.follower.path
        for entry in path.calls[: self.follower.position] if path else ():
            args, kwargs = self._fill(entry.args), self._fill(entry.kwargs)
            self.queue.site = entry.site
            with entry.modes.entered():
                result = self.defer(entry.function, args, kwargs)
            if self.queue.tape.slot_count != entry.extent.slots:
                raise Error(
                    f"{entry.site}: internal error: a call dispatches other operators than when it was recorded"
                )
            for tensor in tensors_in(result):
                self._take_over(entry, tensor)
            if entry.plan:
                self.queue.mark_done(entry.plan.positions)
            self.builder.advance_followed(entry, self.numbers)
        self.builder.registers = len(self.tensors)

    def _fill(self, template: Any) -> Any:
        if type(template) is Register:
            if template.number not in self.tensors:
                self._keep(template.number, self.follower.held[template.number])
            return self.tensors[template.number]
        if type(template) is NumberAt:
            self.numbers = template.position + 1
            return self.follower.numbers[template.position]
        if type(template) is dict:
            return {name: self._fill(item) for name, item in template.items()}
        if type(template) is not Items:
            return template
        items = [self._fill(item) for item in template.items]
        return slice(*items) if template.kind is slice else list(items) if template.kind is list else tuple(items)

    def _keep(self, register: int, tensor: Tensor) -> None:
        self.tensors[register] = tensor
        self.identities.add(id(tensor))

    def _take_over(self, call: Call, tensor: Tensor) -> None:
        if id(tensor) in self.identities:
            known = next(register for register, other in self.tensors.items() if other is tensor)
            return self.builder.note_result(call, known, tensor)
        register = len(self.tensors)
        own = self.follower.registers[register]()
        if own is not None:
            self.displaced.append(tensor)
            _torch.swap_tensor_impl(own, tensor)
            if node_of(own) is not None:
                graphs.pass_gradients_on(tensor, own)
            tensor = self.queue.trap(own)
        self._keep(register, tensor)
        self.builder.note_result(call, register, tensor)
