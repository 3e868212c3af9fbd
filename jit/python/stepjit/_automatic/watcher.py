"""The run that lasts as long as a program.

It is a torch function mode that is idle at first: calls simply run (extension/watch.c). When the same call takes the
same parameter for the third time, a stretch begins there, and the watcher behaves as a step's run does until the next
boundary. The first recording of a stretch runs in PyTorch, and only the fragments that come again are compiled.

Watching costs a little for each call. Where that is more than the stretches gain, the watcher *rests*: it leaves the
stack of modes, and compiles only the stock updates, which it sees without a mode. It wakes after an optimizer's step,
or when the program has turned gradients off often enough, and each spell that did not pay makes the next rest longer.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from .. import _native, _torch
from .._compiling.programs import Programs
from .._deferring import garbage, stack, threads
from .._deferring.mode import Args, Kwargs
from .._deferring.run import Run
from .._following.paths import Plan, Recording, may_end, must_end
from .._sites import current_site, is_library_file
from .._tensors import grad_of
from .costs import WATCHING, Costs, costs_of
from .memory import ProgramMemory
from .steps import FoundStep, FoundUpdate
from .stretches import Stretch

_SIGHTINGS = 2  # before a stretch is made; set-up code may come to a parameter twice
_MAX_SIGHTED, _MAX_STRETCHES, _MAX_STEPS = 1 << 14, 1 << 10, 16
# In idle calls: while there may be stretches to find, and at least after one has been followed.
_PATIENCE, _LEAST_PATIENCE = 1 << 15, 1 << 10
_TRIAL_STEPS = 32  # of optimizers, after which a spell that has not paid ends early
_LONE_STEPS = 64  # by which time a function around them would have been found
_FIRST_REST, _REST_GROWTH = 16, 4  # in optimizer steps, or in times that gradients are turned off


class Watcher(Run):
    memory: ProgramMemory

    def __init__(self, is_timed: bool) -> None:
        super().__init__(ProgramMemory())
        self.is_watcher = self.is_idle = self.is_resting = True
        self.is_timed = is_timed
        self.stretches: dict[Hashable, Stretch] = {}
        self.steps: dict[object, FoundStep] = {}  # by function
        self.stretch: Stretch | None = None  # the latest, whether or not it was admitted
        self.started = time.perf_counter()
        self.compiled_seconds = self.deferring_seconds = 0.0  # if it is timed
        self._narrow_key: Hashable = None  # of that pass, with its callers
        self._sightings: dict[Hashable, int] = {}
        self._lone_steps = Counter[FunctionType]()
        self._costs_off_path: Costs | None = None  # once the stretch has met an obstacle
        self._compiles, self._is_updating = 0, False
        self._plain_seconds = 0.0
        self._surplus = 0  # what this spell has gained, in idle calls, less all the patience that it was given
        self._steps_watched = self._steps_to_rest = self._blocks_to_rest = 0
        self._next_steps = self._next_blocks = _FIRST_REST
        self.wake()

    # Watching and resting

    def wake(self, patience: int = _PATIENCE) -> None:
        if self.is_resting and _torch.current_autograd_node() is None:  # the engine would put the stack back
            stack.push_lowest(self)
            self.is_resting, self.is_alert = False, True
            self._start_spell(patience)

    def _start_spell(self, patience: int) -> None:
        self.patience, self._surplus, self._steps_watched = patience, -patience, 0

    def _earn(self, gain: float, least_patience: int) -> None:
        earned = int(gain / WATCHING)
        self._surplus += earned
        self._set_patience(min(max(self.patience, 1) + earned, max(2 * earned, least_patience)))

    def _set_patience(self, patience: int) -> None:
        self._surplus -= patience - self.patience
        self.patience = patience

    def rest(self) -> bool:
        """Gives False if it already does, or if PyTorch has it off the stack while it handles a call."""
        try:
            self.finish()
        finally:
            was_watching = stack.remove(self)
            self.is_resting |= was_watching
        return was_watching

    def tire(self) -> None:
        """A report needs every call timed. One of PyTorch's functions may have just found that there is a mode."""
        if self.is_timed or self.patience > 0 or self.is_resting:
            return
        is_safe = threads.current_watcher() is self and not is_library_file(sys._getframe(1).f_code.co_filename)
        if not (is_safe and self.is_idle and self.rest()):
            self.patience = 1
            return
        self._blocks_to_rest, self._next_blocks = self._next_blocks, _REST_GROWTH * self._next_blocks
        has_paid = self._surplus >= 0
        if has_paid or not self.stretches:  # or else it has only seen the set-up
            self._steps_to_rest, self._next_steps = int(not has_paid), _FIRST_REST
        else:
            self._steps_to_rest, self._next_steps = self._next_steps, _REST_GROWTH * self._next_steps

    def abandon(self) -> None:
        """For a forked process, in which nothing waits."""
        self.interrupts.stop()
        self.is_idle = self.is_resting = True
        self.is_alert = False
        stack.remove(self)

    def finish(self) -> None:
        if not self.is_idle:
            with _torch.DisableTorchFunction():
                self.end_path(must_end)

    def after_step(self) -> None:
        """For an optimizer's."""
        self.is_alert = True
        if self.is_resting:
            self._steps_to_rest -= 1
            self._blocks_to_rest = self._next_blocks
            if self._steps_to_rest <= 0:
                self.wake(_PATIENCE if self._steps_to_rest == 0 else 4 * _LEAST_PATIENCE)
            return
        self._steps_watched += 1
        if self._steps_watched == _TRIAL_STEPS and self._surplus + self.patience < 0:
            self._set_patience(1)

    def before_block(self) -> None:
        """For one without gradients, while the watcher rests."""
        self._blocks_to_rest -= 1
        if self._blocks_to_rest == 0 and not threads.current_run():
            self.wake()

    # Stretches

    def notice(self, function: Any, parameter: Tensor) -> None:
        """For the first call on a parameter since a boundary. Any other leaf may be new each time."""
        place = id(parameter) if type(parameter) is torch.nn.Parameter else current_site()
        key = function, place, torch.is_grad_enabled()
        narrow_key = key, _native.callers()
        if self.is_timed:
            self.count_seconds_left()
        stretch = self.stretches.get(narrow_key) or self.stretches.get(key) or self._sight(key)
        if stretch and stretch.outer_frames is None:
            stretch.find_outer_frames(sys._getframe(1))
            # An update tells nothing of the operators before it. Were they followed, they would have found the step.
            self._try_step(stretch.function, False, lambda: function is None or stretch.costs.is_light)
        if threads.current_watcher() is not self or threads.current_run() or _torch.is_tracing():
            return
        self.stretch, self._narrow_key = stretch, narrow_key
        if stretch and stretch.outer_frames is not None and stretch.admits():
            self._begin(stretch)

    def note_lone_step(self, function: Any) -> None:
        """For a stock optimizer's that was all of its stretch."""
        self._lone_steps[function] += 1
        if self._lone_steps[function] == _LONE_STEPS:
            self._try_step(function, False, lambda: True, FoundUpdate)

    def _try_step(
        self,
        function: FunctionType | None,
        only_infers: bool,
        is_light: Callable[[], bool],
        kind: type[FoundStep] = FoundStep,
    ) -> None:
        if not function or Programs.wrap:
            return
        if function not in self.steps:
            if len(self.steps) >= _MAX_STEPS:
                self.steps.pop(min(self.steps, key=lambda key: self.steps[key].skipper.skipped_calls)).stop()
            self.steps[function] = kind(function, self, is_light)
        self.steps[function].start(only_infers)

    def update(self, node: Any, stock: Callable[..., None], lists: Args, settings: Kwargs) -> None:
        """Makes a stock update a stretch of its own, while no other is under way."""
        with stack.without(self):
            if not self._is_updating:
                self.notice(None, lists[0][0])
            if self.is_idle:
                start = time.perf_counter()
                stock(*lists, **settings)
                self.plain_seconds += time.perf_counter() - start
                return
            self._is_updating = True
            try:
                self.call(node, lists, settings)
            finally:
                try:
                    self.finish()
                finally:
                    self._is_updating = False

    def _sight(self, key: Hashable) -> Stretch | None:
        if len(self._sightings) > _MAX_SIGHTED:
            self._sightings.clear()
        self._sightings[key] = self._sightings.get(key, 0) + 1
        return self._add(key, Stretch(current_site())) if self._sightings[key] >= _SIGHTINGS else None

    def _add(self, key: Hashable, stretch: Stretch) -> Stretch:
        if len(self.stretches) >= _MAX_STRETCHES:
            del self.stretches[min(self.stretches, key=lambda key: self.stretches[key].followed)]
        self.stretches[key] = stretch
        return stretch

    def count_seconds_left(self) -> None:
        """The calls since the last stretch was noticed are its own, if it was left to PyTorch."""
        if self.stretch:
            self.stretch.seconds_left += self.plain_seconds - self._plain_seconds
        self._plain_seconds = self.plain_seconds

    def _begin(self, stretch: Stretch) -> None:
        torch.get_num_threads()  # as in run_step
        self.interrupts.start()
        threads.runs[self.thread] = self
        self.atlas, self.paths = stretch.atlas, stretch.atlas.paths
        self.mode.outer_frames = stretch.outer_frames or 0
        self.is_idle = self.has_deferred = False
        self.sets_aside, self.has_had_grad = True, torch.is_grad_enabled()

    def _become_idle(self) -> None:
        threads.runs.pop(self.thread, None)
        self.paths = self._costs_off_path = None
        if self.has_deferred:
            self.mode.cuts.clear()
        garbage.resume(self)
        self.is_idle, self.memory.defers_all = True, False
        self.interrupts.stop()

    def _after_path(self) -> None:
        assert self.stretch
        self.is_alert = self._costs_off_path is None or self._costs_off_path.deferring_pays
        if not self.has_deferred:
            self.stretch.note_followed()
            if not self._is_updating:  # which needs no mode
                self._earn(self.stretch.costs.gain, _LEAST_PATIENCE)
        if self.is_alert:
            self.stretch = None
        self._become_idle()

    def offer_end(self) -> None:
        self.end_path(may_end)

    def leave_model(self) -> None:
        """What follows a backward pass is an update, however long."""
        if not any((grad := grad_of(leaf)) is not None and _native.is_trapped(grad) for leaf in self.leaves):
            self.end_path(may_end)

    def end_path(self, boundary: Callable[[], None]) -> None:
        try:
            super().end_path(boundary)
        except BaseException:
            if not self.is_idle:
                self.leave_path("an operator raises")
                self.mode.queue.end_tape()
                self._drop_path()
                self._become_idle()
            raise

    # Off the paths

    def defer(self, function: Any, args: Args, kwargs: Kwargs | None, is_described: bool | None) -> Any:
        stretch = self.stretch
        if stretch and self.paths is not None and not self.position and not self.made:
            with self.lock:
                if not stretch.records_new_start():
                    self._drop_path()
                    self._become_idle()
        if self.is_idle or self._stops_deferring():
            return function(*args, **(kwargs or {}))
        return self._timed(super().defer, function, args, kwargs, is_described)

    def _defer_boundary(self, boundary: Any, args: Args, kwargs: None, is_described: bool | None) -> bool:
        if self._costs_off_path:
            self._finish_off_path(self._costs_off_path)
        return self._timed(super()._defer_boundary, boundary, args, kwargs, is_described)  # type: ignore[no-any-return]

    def _timed(self, method: Callable[..., Any], *args: Any) -> Any:
        before, start = self.deferring_seconds, time.perf_counter()
        try:
            return method(*args)
        finally:
            self.deferring_seconds = before + time.perf_counter() - start

    def _run(self, plan: Plan) -> bool:
        start = time.perf_counter()
        has_run = super()._run(plan)
        self.compiled_seconds += time.perf_counter() - start
        return has_run

    def _has_compiled(self) -> bool:
        before, self._compiles = self._compiles, _native.totals()[0]
        return before != self._compiles

    def _keep(self, recording: Recording) -> None:
        assert self.stretch
        costs = costs_of(recording.tape, recording.calls)
        if costs.gain <= 0 and self._narrow_key not in self.stretches:
            self.stretch = self._add(self._narrow_key, self.stretch.split_off(costs))
        self.stretch.note_recorded(costs, self._has_compiled())
        if costs.gain > 0:
            self._forget_untried()
            if not self._is_updating:
                self._start_spell(_PATIENCE)
            for call in recording.calls:
                for family in call.plan.family.with_rolled() if call.plan and call.plan.family else ():
                    family.is_wanted = True
            super()._keep(recording)
        elif not (self.has_had_grad or self._is_updating):
            self._try_step(self.stretch.model_function, True, lambda: True)

    def _forget_untried(self) -> None:
        """Most lie within the stretch that has just been recorded, and were only seen while that was not yet known."""
        if not self._is_updating and self.stretch and self.stretch.recorded == 1:
            self._sightings.clear()
            self.stretches = {key: it for key, it in self.stretches.items() if it.outer_frames is not None}

    def _give_up(self, reason: str) -> None:
        assert self.stretch
        costs = self._costs_off_path = costs_of(self.mode.queue.tape, [])
        self.sets_aside = False
        self.memory.defers_all = costs.deferring_pays
        if not costs.deferring_pays:
            self.stretch.note_abandoned(costs)
            self.stretch.note_obstacle(current_site(), reason)
        super()._give_up(reason)

    def _finish_off_path(self, costs: Costs) -> None:
        if self.stretch and costs.deferring_pays:
            costs = max(costs, costs_of(self.mode.queue.tape, []))
            self.stretch.note_deferred(costs, self._has_compiled())
            self._earn(costs.gain, _PATIENCE)

    def _stops_deferring(self) -> bool:
        if self.depth or not self._costs_off_path or self._costs_off_path.deferring_pays:
            return False
        self.finish()
        return True
