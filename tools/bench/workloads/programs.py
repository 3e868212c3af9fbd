"""Times the training programs of ../programs under `python` and `python -m stepjit`, and compares their numbers.

Each run is a fresh process with an empty cache. The two take turns of a tenth of a second, each with all the cores, so
that a slow spell of the machine falls on both. A program's last line is {"values": [...], "start": T, "seconds": S},
where the time is that of all its training, compiles included.

tolerances.json says for each program how many of the first values must agree one by one (`steady`), by what share they
may differ (`within`), how far the mean of the last quarter may move (`drift`), and whether the number of values may
differ (`chaotic`). Those come from a second eager run whose parameters were nudged by 1e-6.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

from report import chart

FOLDER = Path(__file__).resolve().parents[1] / "programs"
TURN_SECONDS = 0.1


class Outcome(NamedTuple):
    values: list[float]
    seconds: float


class Run:
    """A program that is stopped but for its turns."""

    def __init__(self, name: str, launcher: list[str], folder: Path) -> None:
        self._command = [sys.executable, "-B", *launcher, str(FOLDER / f"{name}.py")]
        self._output, self._errors = folder / "output", folder / "errors"
        environment = os.environ | {"STEPJIT_CACHE_DIR": f"{folder}/cache"}
        with self._output.open("w") as output, self._errors.open("w") as errors:
            self.process = subprocess.Popen(self._command, cwd=folder, env=environment, stdout=output, stderr=errors)
        self.process.send_signal(signal.SIGSTOP)
        self._turns: list[tuple[float, float]] = []

    def take_turn(self) -> None:
        start = time.perf_counter()
        self.process.send_signal(signal.SIGCONT)
        time.sleep(TURN_SECONDS)
        self.process.send_signal(signal.SIGSTOP)
        self._turns.append((start, time.perf_counter()))

    def outcome(self) -> Outcome:
        if self.process.returncode:
            sys.exit(f"{' '.join(self._command)} failed:\n{self._errors.read_text()}")
        report = json.loads(self._output.read_text().splitlines()[-1])
        start, end = report["start"], report["start"] + report["seconds"]
        return Outcome(report["values"], sum(max(0, min(b, end) - max(a, start)) for a, b in self._turns))


def side_by_side(name: str) -> list[Outcome]:
    with contextlib.ExitStack() as stack:
        runs = []
        for launcher in ([], ["-m", "stepjit"]):
            runs.append(Run(name, launcher, Path(stack.enter_context(tempfile.TemporaryDirectory()))))
            stack.callback(runs[-1].process.kill)
        while unfinished := [run for run in runs if run.process.poll() is None]:
            for run in unfinished:
                run.take_turn()
        return [run.outcome() for run in runs]


def agree(
    eager: list[float], ours: list[float], steady: int, drift: float, chaotic: bool, within: float = 0.02
) -> bool:
    if len(ours) != len(eager) and (not chaotic or len(ours) < steady):
        return False
    slack = within / 2 * fmean(map(abs, eager[:steady]))
    ends = [fmean(values[len(values) * 3 // 4 :]) for values in (eager, ours)]
    starts_alike = all(abs(a - b) <= within * abs(a) + slack for a, b in zip(eager[:steady], ours, strict=False))
    return starts_alike and abs(ends[0] - ends[1]) <= drift * fmean(map(abs, eager))


def main() -> None:
    tolerances = json.loads((FOLDER / "tolerances.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(tolerances)}")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    args = parser.parse_args()
    if unknown := set(args.names) - set(tolerances):
        parser.error(f"there is no program {', '.join(sorted(unknown))}")
    ratios, different = {}, []
    print("| Program | Eager, s | stepjit, s | Ratio |\n|---|---|---|---|")
    for name in args.names or tolerances:
        eager, ours = side_by_side(name)
        ratios[name] = eager.seconds / ours.seconds
        different += [] if agree(eager.values, ours.values, **tolerances[name]) else [name]
        print(f"| `{name}` | {eager.seconds:.1f} | {ours.seconds:.1f} | {ratios[name]:.2f}x |", flush=True)
    print(f"\nThe geometric mean of the ratios is {geometric_mean(ratios.values()):.2f}x.")
    if args.chart:
        ranked = dict(sorted(ratios.items(), key=lambda item: -item[1]))
        args.chart.write_text(chart(ranked, "Speed of a whole run, over eager mode (the dashed line)"))
    if different:
        sys.exit(f"These do not give eager mode's numbers: {', '.join(different)}")


if __name__ == "__main__":
    main()
