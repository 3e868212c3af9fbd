"""Shrinks the history that led to a mismatch, and prints it as a program.

Each candidate is played to a new step from the storm's first state, so the program needs nothing that it does not show.
"""

import textwrap
from collections.abc import Callable, Iterator

from .cases import LIKE, Call, Form
from .changes import Change, Changes
from .snapshot import Snapshot
from .subject import Function, Subject

History = list[Call | Change]  # it ends with the call that goes wrong

_MOST_REPLAYS = 80  # each of which compiles


class Shrinker:
    def __init__(self, subject: Subject, changes: Changes, start: Snapshot, new_step: Callable[[], Function]) -> None:
        self.subject, self.changes, self.start, self.new_step = subject, changes, start, new_step
        self.mismatch = ""  # of the latest history that had one
        self._replays = 0

    def program(self, history: History, seed: int) -> str:
        shrunk = self._shortest_ending(history)
        if shrunk is None:
            return self._print(history[-1:], seed, "This call went wrong, but a new step does not repeat that.")
        shrunk = self._without_needless(self._simplified(self._without_needless(shrunk)))
        summary = f"replay(stepjit.jit(function)) differs from replay(function) in its last call: {self.mismatch}"
        return self._print(shrunk, seed, summary)

    def _fails(self, history: History) -> bool:
        self._replays += 1
        if self._replays > _MOST_REPLAYS:
            return False
        self.start.restore()
        step, (*earlier, last) = self.new_step(), history
        assert isinstance(last, Call)
        try:
            for event in earlier:
                step(*self.subject.cases.build(event)[0]) if isinstance(event, Call) else self.changes.apply(event)
        except Exception:
            return False
        mismatch = self.subject.check(step, last).mismatch
        self.mismatch = mismatch or self.mismatch
        return bool(mismatch)

    def _shortest_ending(self, history: History) -> History | None:
        lengths = (1 << power for power in range(len(history).bit_length() + 1))
        return next((history[-length:] for length in lengths if self._fails(history[-length:])), None)

    def _without_needless(self, history: History) -> History:
        """Drops stretches of events, from long to short."""
        length = len(history) // 2
        while length:
            at = 0
            while at < len(history) - 1:
                candidate = history[:at] + history[min(at + length, len(history) - 1) :]
                if self._fails(candidate):
                    history = candidate
                else:
                    at += length
            length //= 2
        return history

    def _simplified(self, history: History) -> History:
        for candidate in self._simpler(history):
            if self._fails(candidate):
                return self._simplified(candidate)
        return history

    def _simpler(self, history: History) -> Iterator[History]:
        """Calls that have one form keep having one, as a fault may need the steady state."""
        for form in dict.fromkeys(event.form for event in history if isinstance(event, Call)):
            for simpler in (*form.simpler(), *self.subject.cases.smaller(form)):
                if self._weight(simpler) < self._weight(form):
                    yield [
                        it._replace(form=simpler) if isinstance(it, Call) and it.form == form else it for it in history
                    ]

    def _weight(self, form: Form) -> tuple[int, int]:
        oddities = bool(form.twist) + bool(form.alias) + bool(form.offsets) + len(form.numbers)
        sizes = self.subject.cases.given | {place: size for group, size in form.sizes for place in group}
        return oddities, sum(map(abs, sizes.values()))

    def _print(self, history: History, seed: int, summary: str) -> str:
        self.start.restore()
        body = [f"torch.manual_seed({seed})"]
        for position, event in enumerate(history, 1):
            if isinstance(event, Call):
                lines, arguments = self.subject.cases.source(event)
                body += [*lines, f"{'return ' * (position == len(history))}step({arguments})"]
            else:
                body.append(event.line)
        text = textwrap.indent("\n".join(body), "    ")
        notes = [summary, "Both start from the state that the storm started from."]
        notes += [f"`{name}` is {path}." for name, path in self.changes.paths.items() if name != path and name in text]
        notes += ["`examples` are the leaves of the example arguments."] * ("examples[" in text)
        heading = [f"# {line}" for note in notes for line in note.splitlines()]
        heading += ["import copy"] * ("copy." in text) + ["import torch"]
        parts = ["\n".join(heading), *[LIKE] * ("like(" in text), f"def replay(step):\n{text}"]
        return "\n\n\n".join(parts) + "\n"
