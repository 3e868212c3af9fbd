"""Times the training programs of ../programs under `python` and `python -m stepjit`, and compares their numbers.

Each run is a fresh process with an empty cache. A program's last line is {"values": [...], "seconds": S}, where the
time is that of all its training, compiles included. tolerances.json says for each program how many of the first values
must agree one by one (`steady`), by what share they may differ (`within`), how far the mean of the last quarter may
move (`drift`), and whether the number of values may differ (`chaotic`). Those come from a second eager run whose
parameters were nudged by 1e-6.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

from report import chart

FOLDER = Path(__file__).resolve().parents[1] / "programs"


class Outcome(NamedTuple):
    values: list[float]
    seconds: float


def run(name: str, *launcher: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-B", *launcher, str(FOLDER / f"{name}.py")]
        environment = os.environ | {"STEPJIT_CACHE_DIR": f"{folder}/cache"}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return Outcome(**json.loads(done.stdout.splitlines()[-1]))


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
        eager, ours = run(name), run(name, "-m", "stepjit")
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
