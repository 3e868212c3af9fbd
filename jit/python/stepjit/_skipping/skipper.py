"""Decides when a step's call is watched, and which of its entries are kept. It goes by counts, never by the clock."""

import collections
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._compiling.programs import Programs
from .._deferring.run import Run
from .entries import Entry, make_entry
from .proof import Proof, Prover
from .sources import Obstacle, is_atom, is_number
from .tracing import can_trace

_MAX_ENTRIES = 64
_MAX_SCHEDULES = 4096
_MAX_MISSES = 8  # in a row, after which an entry is dropped
_MAX_NOTES = 16
# A watched call takes about a hundred times as long as a followed one, and skipping saves most of the latter.
_CALLS_TO_PAY_OFF = 128
_FREE_WATCHES = (
    8  # that need not have paid off. Each further one doubles the pause before the next, whatever its sizes.
)
_FEW_SIZES = 8  # Past so many, calls with certain sizes are watched only once enough have come to pay for that.
# An operator on this many elements takes 100 us or more. Following it takes 2, and some more for its memory.
_ELEMENTS_OF_LARGE_OPERATORS = 1 << 18


@dataclass
class _Schedule:
    """For the calls whose arguments have certain sizes."""

    wait: int  # the calls that are to go by before one is watched
    pause: int = 0  # what `wait` becomes after that one
    calls: int = 0


class Skipper:
    def __init__(self, entries: list[Entry], programs: Programs, first_wait: int = 1) -> None:
        """A first call makes the optimizer's state, so as a rule the second is watched."""
        self.entries, self.programs, self._first_wait = entries, programs, first_wait
        self.is_enabled = Programs.wrap is None  # an entry would call its code past any wrapper
        self.obstacle: Obstacle | None = None  # of the latest watched call
        self._schedules: dict[int, _Schedule] = {}
        self._provers: dict[int, Prover] = {}  # by thread
        self._volatile: set[str] = set()
        self._changes: collections.deque[str] = collections.deque(maxlen=_MAX_NOTES)
        self._retired_calls = self._watches = 0
        self._wait = 0  # as a schedule's, for all sizes

    @property
    def skipped_calls(self) -> int:
        return self._retired_calls + sum(entry.calls for entry in self.entries)

    def wants_to_watch(self, signature: int) -> bool:
        """For a call that no entry has fitted."""
        if not self.is_enabled or (self.entries and not can_trace()):
            return False
        if len(self._schedules) > _MAX_SCHEDULES:
            self._schedules.clear()
        schedule = self._schedules.get(signature) or self._schedules.setdefault(signature, _Schedule(self._first_wait))
        for entry in [entry for entry in self.entries if entry.signature == signature]:
            if entry.calls - entry.calls_seen >= _CALLS_TO_PAY_OFF:
                schedule.wait = schedule.pause = 0
            self._note_miss(entry)
        schedule.wait -= 1
        self._wait -= 1
        schedule.calls += 1
        is_rare = len(self._schedules) > _FEW_SIZES and schedule.calls < _CALLS_TO_PAY_OFF
        if schedule.wait >= 0 or self._wait >= 0 or is_rare or not can_trace():
            return False
        schedule.wait, schedule.pause = schedule.pause, 2 * schedule.pause + 1
        self._watches += 1
        unpaid = self._watches - _FREE_WATCHES - self.skipped_calls // _CALLS_TO_PAY_OFF
        self._wait = 1 << unpaid if unpaid > 0 else 0
        return not self._has_large_operators()

    def watch(self, run: Run, function: Callable[..., Any], args: Any, kwargs: Any, signature: int) -> Any:
        """Makes the call."""
        prover = self._provers[run.thread] = Prover(run, function, args, kwargs)
        try:
            result = run.run_step(prover.call, (), {})
        finally:
            del self._provers[run.thread]
        outcome = prover.finish(result)
        self.obstacle = outcome if isinstance(outcome, Obstacle) else None
        if isinstance(outcome, Proof):
            self._add_entry(outcome, signature)
        return result

    def has_failed(self, run: Run) -> bool:
        """For a call that is being watched."""
        return self._provers[run.thread].has_failed()

    def _add_entry(self, proof: Proof, signature: int) -> None:
        buffers = {key: buffer for entry in self.entries for key, buffer in entry.buffers.items()}
        try:
            self.entries.insert(0, make_entry(proof, self.programs, signature, self._volatile, buffers))
        except Obstacle as obstacle:
            self.obstacle = Obstacle(str(obstacle), obstacle.site)
        for entry in self.entries[_MAX_ENTRIES:]:
            self._drop(entry)

    def explain(self) -> list[str]:
        lines = [f"calls whose Python was skipped: {self.skipped_calls}"]
        for number, entry in enumerate(self.entries, 1):
            paths = dict.fromkeys(guard.path for guard in entry.guards if guard.is_notable)
            lines += [f"proof {number}: calls {entry.calls}, guards {len(entry.guards)}, among them:"]
            lines += [f"  {path}" for path in paths]
        if self._changes:
            lines += ["guards that failed:", *(f"  {path}" for path in dict.fromkeys(self._changes))]
        if self.obstacle:
            lines += ["not skipped:", f"  {self.obstacle.site}: the step {self.obstacle}"]
        elif not self.entries and self._has_large_operators():
            lines += ["not skipped:", "  its operators are so large that its Python takes no time beside them"]
        return lines

    def _note_miss(self, entry: Entry) -> None:
        entry.misses = entry.misses + 1 if entry.calls == entry.calls_seen else 1
        entry.calls_seen = entry.calls
        guard = entry.guards[entry.failed_at] if entry.failed_at < len(entry.guards) else None
        self._changes.append(guard.path if guard else "a check on the data")
        if entry.misses >= _MAX_MISSES:
            self._drop(entry)
        if guard is None or guard.instruction.expected is None or guard.instruction.expected >= 0:
            return
        replaced = entry.pinned[~guard.instruction.expected]
        if guard.may_float:
            self._volatile.add(guard.path)
        if not (is_atom(replaced) or is_number(replaced)) and (guard.may_float or not guard.is_of_arguments):
            for other in [other for other in self.entries if any(held is replaced for held in other.pinned)]:
                self._drop(other)  # it would keep the old object alive

    def drop_all(self) -> None:
        for entry in self.entries[:]:
            self._drop(entry)

    def _drop(self, entry: Entry) -> None:
        if entry in self.entries:
            self.entries.remove(entry)
            self._retired_calls += entry.calls

    def _has_large_operators(self) -> bool:
        return self.programs.elements_an_operator() > _ELEMENTS_OF_LARGE_OPERATORS
