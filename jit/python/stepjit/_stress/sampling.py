"""`python -m stepjit --check`: holds a sample of a running program's fragments to eager mode.

A sampled run goes ahead as usual. PyTorch then repeats the fragment's operators on copies of the inputs as they were,
and all that the two have written must agree. The program never sees PyTorch's results.
"""

import copy
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._compiling.programs import Program, Programs
from .._dispatcher import Bare
from .._tape import Slot, Tape
from .._tensors import tensor_of_argument
from .excerpts import Trial, shrunk, source_of

_LONGEST_GAP = 1024  # between a program's checked runs, which begin as the 1st, 2nd, 4th and so on
_MOST_SIZES = 8  # the first run with each of so many sets of sizes is checked too
_MOST_SHOWN = 4  # mismatches, each of another fragment


def _with_numbers(tape: Tape, program: Program, inputs: list[Tensor], numbers: Sequence[Any]) -> Tape:
    """The tape from which the program was made, with this run's literals."""
    tensors, passed = dict(zip(tape.inputs, inputs, strict=True)), iter(numbers)
    tape = copy.copy(tape)
    tape.literals = dict(tape.literals)
    for group in program.groups:
        first: Any = group[0]
        value = next(passed) if group in program.passed else tensors[first[0]].shape[first[1]]
        tape.literals |= {quantity: value for quantity in group if isinstance(quantity, Slot)}
    return tape


class Sampler:
    def __init__(self) -> None:
        self.runs = self.checked = self.ill_conditioned = self.mismatches = 0
        self._wrong: set[Hashable] = set()

    def start(self) -> None:
        Programs.wrap = self._wrap

    def _wrap(self, program: Program, tape: Tape) -> Callable[..., None]:
        runs, count, sizes_seen = 0, len(tape.inputs), set[Hashable]()

        def run(lower: Any, *arguments: Any) -> None:
            nonlocal runs
            with Bare():
                inputs = [tensor_of_argument(argument) for argument in arguments[:count]]
                sizes = tuple([tensor.shape for tensor in inputs])
                is_new = len(sizes_seen) < _MOST_SIZES and sizes not in sizes_seen
                is_due = is_new or runs & (runs + 1) == 0 or (runs + 1) % _LONGEST_GAP == 0
                trial = Trial(_with_numbers(tape, program, inputs, arguments[count:]), inputs) if is_due else None
            program.function(lower, *arguments)
            runs, self.runs = runs + 1, self.runs + 1
            if is_new:
                sizes_seen.add(sizes)
            if trial:
                with Bare(), torch.no_grad():
                    self._judge(trial, inputs, runs)

        return run

    def _judge(self, trial: Trial, written: list[Tensor], run: int) -> None:
        verdict = trial.judge(written)
        self.checked += 1
        self.ill_conditioned += verdict.is_ill_conditioned
        if not verdict.mismatch:
            return
        self.mismatches += 1
        identity = tuple(trial.tape.operations)
        if identity in self._wrong or len(self._wrong) >= _MOST_SHOWN:
            return
        self._wrong.add(identity)
        print(f"stepjit: run {run} of a fragment differs from eager mode: {verdict.mismatch}", file=sys.stderr)
        if excerpt := shrunk(trial):
            tape, mismatch = excerpt
            print(f"# Compiled on its own, this goes wrong too: {mismatch}\n{source_of(tape)}", file=sys.stderr)
        else:
            print("Compiled anew for these sizes and numbers, it agrees.", file=sys.stderr)

    def summary(self) -> str:
        return (
            f"stepjit: held {self.checked} of {self.runs} runs of compiled fragments to eager mode: "
            f"{self.mismatches} mismatches, {self.ill_conditioned} ill-conditioned"
        )
