"""A step in each tier, against eager mode and perhaps another build of the package.

usage: python tiers.py [NAME ...] [--baseline FOLDER]    (by default all the workloads)

FOLDER holds the other build, as from `pip install --target FOLDER`. It is timed in a process of its own, which takes
turns with this one.
"""

import argparse
import os
import random
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import stepjit
import torch
from timing import fastest
from workloads import WORKLOADS

WARM_UP = 6
ROUNDS = 3


def subject(name: str, tier: str) -> Callable[[], object]:
    work = WORKLOADS[name]()

    def followed(*batch: Any) -> Any:
        random.random()
        return work.step(*batch)

    def deferred(*batch: Any) -> Any:
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
            return followed(*batch)

    function = {"followed": followed, "deferred": deferred}.get(tier, work.step)
    step = function if tier == "eager" else stepjit.jit(function, strict=True)  # which never gives up
    for _ in range(WARM_UP):
        step(*work.batch)
    return lambda: step(*work.batch)


def serve(name: str) -> None:
    """Times a round for each line of input."""
    call = subject(name, "default")
    print(flush=True)
    for _ in sys.stdin:
        print(fastest([call], trials=5)[0], flush=True)


def measure(name: str, baseline: str | None) -> dict[str, float]:
    subjects = {tier: subject(name, tier) for tier in ("default", "followed", "deferred", "eager")}
    rounds = []
    command = [sys.executable, "-B", __file__, name, "--serve"] if baseline else ["true"]
    settings = os.environ | {"PYTHONPATH": baseline or ""}
    with subprocess.Popen(command, env=settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        assert other.stdin and other.stdout
        other.stdout.readline()
        for _ in range(ROUNDS):
            rounds.append(dict(zip(subjects, fastest(list(subjects.values()), trials=5), strict=True)))
            if baseline:
                print(file=other.stdin, flush=True)
                rounds[-1]["baseline"] = float(other.stdout.readline())
    return {tier: min(times[tier] for times in rounds) for tier in rounds[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--baseline", metavar="FOLDER")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.names[0])
    for name in options.names or WORKLOADS:
        times = measure(name, options.baseline)
        print(f"{name}, in ms:", ", ".join(f"{tier} {1e3 * time:.4g}" for tier, time in times.items()), flush=True)


if __name__ == "__main__":
    main()
