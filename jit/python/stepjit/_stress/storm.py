"""`Step.stress`: seeded calls of a step, each held to eager mode, with a user's changes between them.

A storm goes in rounds. The calls of a round have one form, so they pass through all the tiers, and the next round meets
whatever those have baked in. Training really goes on from call to call, and starts again now and then.
"""

import array
import collections
import contextlib
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._deferring import threads as runs
from .._following.modes import Modes
from .._native import Error
from .._stats import stats
from .cases import Call, Form
from .changes import Changes
from .judge import Verdict, is_same
from .report import StressReport, footprint, percentiles
from .shrink import History, Shrinker
from .snapshot import Snapshot
from .subject import Attempt, Function, Outcome, Subject

_MOST_THREADS = 1024
_ROUND_LENGTHS = (1, 1, 2, 4, 5)  # a step is in its steady state by the third call
_RECENT_FORMS = 8
_MOST_DRAWS, _REFUSALS_KEPT_ONE_IN = 4, 4  # of a form that eager mode refuses
_CALLS_BEFORE_RESTART = 256  # which bounds how far the weights drift, and how long the step's logs grow
_LONGEST_HISTORY = 512
_READINGS = 10


class _Tally:
    def __init__(self, total: int) -> None:
        self.total = total
        self.calls = self.hits = self.refused = self.ill_conditioned = self.mismatches = 0
        self.reasons: collections.Counter[str] = collections.Counter()
        self.call_seconds, self.compile_seconds = array.array("d"), array.array("d")
        self.readings: list[dict[str, int]] = []
        self._before, self._evictions = stats(), _native.evictions()
        self._shows_progress = bool(sys.stderr and sys.stderr.isatty())

    def add(self, attempt: Attempt, verdict: Verdict) -> None:
        self.calls += 1
        self.hits += not attempt.compiles
        self.refused += bool(attempt.error) and not verdict.mismatch
        self.ill_conditioned += verdict.is_ill_conditioned
        self.mismatches += bool(verdict.mismatch)
        if attempt.compiles:
            self.compile_seconds.append(attempt.compile_seconds / attempt.compiles)
        elif not attempt.error:
            self.call_seconds.append(attempt.seconds)
        if self.calls % max(1, self.total // _READINGS) == 0 or self.calls == self.total:
            self.readings.append(footprint(self.calls))
        self.show(f"{self.calls} of {self.total} calls, {self.mismatches} mismatches")

    def show(self, text: str) -> None:
        if self._shows_progress:
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def fields(self) -> dict[str, Any]:
        readings = self.readings or [footprint(0)]
        first, last = readings[0], readings[-1]
        return {
            "calls": self.calls,
            "hit_rate": self.hits / max(1, self.calls),
            "compiles": self.reasons.total(),
            "compiles_by_reason": dict((+self.reasons).most_common()),
            "evictions": _native.evictions() - self._evictions,
            "fallbacks": dict(collections.Counter(stats().fallbacks) - collections.Counter(self._before.fallbacks)),
            "refused": self.refused,
            "ill_conditioned": self.ill_conditioned,
            "mismatches": self.mismatches,
            "compile_seconds": percentiles(self.compile_seconds),
            "call_seconds": percentiles(self.call_seconds),
            "memory": self.readings,
            "rss_growth_bytes": last["rss_bytes"] - first["rss_bytes"],
            "mapping_growth": last["mappings"] - first["mappings"],
        }


def _changes_nothing(before: Snapshot, after: Snapshot) -> bool:
    values = before.values
    return values.keys() == after.values.keys() and all(is_same(it, values[name]) for name, it in after.values.items())


def _spoils(before: Snapshot, after: Snapshot) -> bool:
    """Once a weight is a NaN, all later calls would agree."""

    def is_finite(value: object) -> bool:
        return not isinstance(value, Tensor) or not value.is_floating_point() or bool(value.sum().isfinite())

    return any(not is_finite(value) and is_finite(before.values.get(name)) for name, value in after.values.items())


class _Storm:
    def __init__(self, subject: Subject, step: Function, workers: list[ThreadPoolExecutor], seed: int) -> None:
        self.subject, self.step, self.workers, self.dice = subject, step, workers, random.Random(seed)
        self.start = self.state = subject.snapshot()  # the latter is always current
        self.changes = Changes(self.start)
        self.history: collections.deque[Any] = collections.deque(maxlen=_LONGEST_HISTORY)
        self.first_mismatch: tuple[str, History] | None = None
        self._forms = collections.deque([Form()], maxlen=_RECENT_FORMS)
        self._news: str | None = "first call"  # the latest change, until a call has followed it

    def run(self, tally: _Tally) -> None:
        subject, form, restart = self.subject, Form(), _CALLS_BEFORE_RESTART
        if error := subject.eager(Call(form, 0), self.state).error:
            raise Error(f"the step fails in eager mode on arguments like the examples: {error}") from error
        subject.cases.find_groups(lambda form: subject.accepts(form, self.state))
        length = max(_ROUND_LENGTHS)
        while tally.calls < tally.total:
            self._play_round(form, min(length, tally.total - tally.calls), tally)
            if tally.calls >= restart:
                self.start.restore()
                self.state, restart = self.start, restart + _CALLS_BEFORE_RESTART
            has_changed = self.dice.random() < 0.75 and self._change()
            form = form if has_changed and length > 2 and self.dice.random() < 0.5 else self._next_form()
            length = self.dice.choice(_ROUND_LENGTHS)

    def _next_form(self) -> Form:
        if self.dice.random() < len(self._forms) / (2 * _RECENT_FORMS):
            return self.dice.choice((Form(), *self._forms))
        for _ in range(_MOST_DRAWS):
            form = self.subject.cases.draw_form(self.dice)
            if self.subject.accepts(form, self.state):
                self._forms.append(form)
                break
            if self.dice.randrange(_REFUSALS_KEPT_ONE_IN) == 0:
                break
        return form

    def _change(self) -> bool:
        """One that the step cannot bear in eager mode is taken back."""
        change = self.changes.draw(self.dice)
        if change is None:
            return False
        with contextlib.suppress(Exception):
            self.changes.apply(change)
            if self.subject.accepts(Form(), after := self.subject.snapshot()):
                self.state, self._news = after, change.kind
                self.history.append(change)
                return True
        self.state.restore()
        return False

    def _play_round(self, form: Form, length: int, tally: _Tally) -> None:
        """Calls that change no state run at once, as only those could in eager mode. Others take turns."""
        batch: list[tuple[Call, Outcome]] = []
        for _ in range(length):
            call = Call(form, self.dice.randrange(1 << 20))
            expected = self.subject.eager(call, self.state)
            if len(self.workers) > 1 and _changes_nothing(self.state, expected.state):
                batch.append((call, expected))
                continue
            self._play(batch, tally)
            self._play([(call, expected)], tally)
            batch = []
            if expected.error:  # once is enough
                break
        self._play(batch, tally)

    def _play(self, batch: list[tuple[Call, Outcome]], tally: _Tally) -> None:
        if not batch:
            return
        subject, before, compiles = self.subject, self.state, _native.totals()[0]
        attempts = self._call_on_workers([subject.prepare(call) for call, _ in batch], tally.calls)
        tally.reasons[self._news or batch[0][0].form.novelty] += _native.totals()[0] - compiles
        self._news, after = None, subject.snapshot()
        outcomes = [subject.observe(attempt, after) for attempt in attempts]
        is_kept = not _spoils(before, after)
        for (call, expected), attempt, actual in zip(batch, attempts, outcomes, strict=True):
            verdict = subject.compare(call, before, actual, expected)
            if verdict.mismatch and not self.first_mismatch:
                text = f"call {tally.calls}, on {subject.cases.describe(call)}: {verdict.mismatch}"
                self.first_mismatch = text, [*self.history, call]
            tally.add(attempt, verdict)
            is_kept &= not attempt.error
            if is_kept:
                self.history.append(call)
        self.state = after if is_kept else before
        self.state.restore()

    def _call_on_workers(self, attempts: list[Attempt], first: int) -> list[Attempt]:
        if not self.workers:
            return [attempt.make(self.step) for attempt in attempts]
        modes = Modes.current()

        def work(attempt: Attempt) -> Attempt:
            with modes.entered():
                return attempt.make(self.step)

        workers = self.workers
        futures = [workers[at % len(workers)].submit(work, attempt) for at, attempt in enumerate(attempts, first)]
        return [future.result() for future in futures]


@contextlib.contextmanager
def _workers(count: int) -> Iterator[list[ThreadPoolExecutor]]:
    """One thread is the caller's own."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(ThreadPoolExecutor(1, "stepjit-stress")) for _ in range(count) if count > 1]


def stress(
    function: Function,
    new_step: Callable[[], Function],
    roots: Mapping[str, object],
    examples: tuple[Any, ...],
    calls: int,
    threads: int,
    seed: int,
) -> StressReport:
    """`new_step` gives the function compiled, with no code yet."""
    for name, value in {"calls": calls, "threads": threads, "seed": seed}.items():
        if type(value) is not int:
            raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if calls < 0 or not 1 <= threads <= _MOST_THREADS:
        raise Error(f"a storm makes 0 or more calls on 1 to {_MOST_THREADS} threads, not {calls} on {threads}")
    if runs.current_run():
        raise Error("a step cannot be stressed from within a compiled step")
    subject, tally = Subject(function, roots, examples), _Tally(calls)
    users_state = subject.snapshot()
    try:
        with warnings.catch_warnings(action="ignore"), _workers(threads) as workers:
            torch.default_generator.manual_seed(seed)
            storm = _Storm(subject, new_step(), workers, seed)
            storm.run(tally)
            fields, first_mismatch, program = tally.fields(), None, None
            if storm.first_mismatch:
                tally.show("shrinking the first mismatch")
                first_mismatch, history = storm.first_mismatch
                program = Shrinker(subject, storm.changes, storm.start, new_step).program(history, seed)
    finally:
        users_state.restore()
        tally.show("")
    return StressReport(**fields, threads=threads, first_mismatch=first_mismatch, program=program)
