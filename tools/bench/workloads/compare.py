"""Times the workloads under stepjit and its peers, side by side.

Every measurement is a fresh process. Rounds are interleaved, and the best round's median is kept. The first steps
are timed with empty caches, so they and the peak memory come from the first round.
"""

import argparse
import importlib
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from report import Result, Row, chart, table
from workloads import Workload

ENGINES = ("stepjit", "eager", "eager-tuned", "inductor", "jax")
CHECKED_STEPS = 5
FIRST_STEPS = {"workloads": 2, "models": 3, "families": 3}  # by the module that has the suite


def tune(work: Workload) -> None:
    """What a PyTorch user who cares about speed turns on."""
    work.model.to(memory_format=torch.channels_last)
    if "fused" in work.optimizer.defaults:
        options = {k: v for k, v in work.optimizer.defaults.items() if k != "decoupled_weight_decay"}
        work.optimizer = type(work.optimizer)(work.model.parameters(), **options | {"fused": True})


def step_under(engine: str, work: Workload) -> Callable[..., Any]:
    if engine == "stepjit":
        import stepjit

        return stepjit.jit(work.step, work.model, work.optimizer)
    if engine != "eager":
        tune(work)
    if engine == "inductor":
        work.loss = torch.compile(work.loss)
    return work.step


def measure(suite: str, name: str, engine: str) -> dict[str, Any]:
    work = importlib.import_module(suite).WORKLOADS[name]()
    step = step_under(engine, work)
    times: list[float] = []
    losses: list[float] = []
    timed = 0.0
    while len(times) < 12 or timed < 1.5:
        start = time.perf_counter()
        loss = step(*work.batch)
        times.append(time.perf_counter() - start)
        if len(losses) < CHECKED_STEPS:
            losses.append(float(loss))
        else:
            timed += times[-1]
    return {
        "first": sum(times[: FIRST_STEPS[suite]]),
        "step": statistics.median(times[CHECKED_STEPS:]),
        "losses": losses,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def in_fresh_process(suite: str, name: str, engine: str, cache: str) -> Result | None:
    command = [sys.executable, "-B", __file__, name, "--suite", suite, "--only", engine]
    if engine == "jax":
        command = [sys.executable, "-B", str(Path(__file__).with_name("workloads_jax.py")), name]
    env = os.environ | {"STEPJIT_CACHE_DIR": f"{cache}/stepjit", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        print(f"{name} under {engine} failed: {done.stderr.strip()[-200:]}", file=sys.stderr)
        return None
    return Result(**json.loads(done.stdout.splitlines()[-1]))


def fma_peak(program: Path) -> float:
    """The best of several readings, since a disturbed one is too low, and would flatter a share of it."""
    output = subprocess.run([program, *["peak"] * 3], capture_output=True, text=True, check=True).stdout
    return max(map(float, re.findall(r"([\d.]+) GFLOP/s", output)))


def compare(suite: str, name: str, engines: list[str], rounds: int, peak_program: Path | None) -> Row:
    row = Row(name)
    with tempfile.TemporaryDirectory() as cache:
        for turn in range(rounds):
            if peak_program:
                row.peak = max(row.peak, fma_peak(peak_program))
            for engine in engines if turn == 0 else list(row.results):
                if result := in_fresh_process(suite, name, engine, cache):
                    kept = row.results.setdefault(engine, result)
                    kept.step = min(kept.step, result.step)
    if peak_program:
        row.peak = max(row.peak, fma_peak(peak_program))
    if "stepjit" in row.results and "eager" in row.results:
        pairs = zip(row.results["stepjit"].losses, row.results["eager"].losses, strict=True)
        if not all(abs(ours - theirs) <= 5e-3 * abs(theirs) + 1e-5 for ours, theirs in pairs):
            print(f"{name}: stepjit's losses differ from eager's, so its time does not count", file=sys.stderr)
            del row.results["stepjit"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default all of the suite")
    parser.add_argument("--suite", choices=FIRST_STEPS, default="workloads")
    parser.add_argument("--engines", default=",".join(ENGINES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peak", type=Path, help="the program stepjit_bench, to measure the FMA peak with")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_args()
    known = importlib.import_module(args.suite).WORKLOADS
    if unknown := set(args.names) - set(known):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    if args.only:
        print(json.dumps(measure(args.suite, args.names[0], args.only)))
        return
    engines, rows = args.engines.split(","), []
    for name in args.names or known:
        rows.append(compare(args.suite, name, engines, args.rounds, args.peak))
        print(rows[-1], file=sys.stderr, flush=True)
    print(table(rows, engines, FIRST_STEPS[args.suite]))
    if args.chart:
        ratios = {row.name: ratio for row in rows if (ratio := row.speedup())}
        args.chart.write_text(chart(ratios, "Steps a second, over the fastest peer (the dashed line)"))


if __name__ == "__main__":
    main()
