"""Times the workloads under stepjit and its peers, side by side.

usage: python compare.py [NAME ...] [--engines a,b] [--rounds N] [--module M] [--json FILE]

Every measurement is a fresh process. Rounds are interleaved, and the best round's median is kept.
`first` is the time of the first two steps with empty caches, so it comes from the first round.
JAX runs under $JAX_PYTHON, or else this interpreter.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
ENGINES = ("stepjit", "eager", "eager-tuned", "inductor", "jax")
CHECKED_STEPS = 5


def tune(work):
    """What a PyTorch user who cares about speed turns on."""
    import torch

    work.model.to(memory_format=torch.channels_last)
    if "fused" in work.optimizer.defaults:
        options = {k: v for k, v in work.optimizer.defaults.items() if k != "decoupled_weight_decay"}
        work.optimizer = type(work.optimizer)(work.model.parameters(), **options | {"fused": True})


def step_under(engine, work):
    import torch

    if engine == "stepjit":
        import stepjit

        return stepjit.jit(work.step, work.model, work.optimizer)
    if engine != "eager":
        tune(work)
    if engine == "inductor":
        work.loss = torch.compile(work.loss)
    return work.step


def measure(module, name, engine):
    work = importlib.import_module(module).WORKLOADS[name]()
    step = step_under(engine, work)
    times, losses = [], []
    while len(times) < 12 or sum(times[CHECKED_STEPS:]) < 1.5:
        start = time.perf_counter()
        loss = step(*work.batch)
        times.append(time.perf_counter() - start)
        if len(losses) < CHECKED_STEPS:
            losses.append(float(loss))
    return {"first": sum(times[:2]), "step": statistics.median(times[CHECKED_STEPS:]), "losses": losses}


def in_fresh_process(module, name, engine, cache):
    command = [sys.executable, "-B", __file__, name, "--module", module, "--only", engine]
    if engine == "jax":
        command = [os.environ.get("JAX_PYTHON", sys.executable), "-B", str(HERE / "workloads_jax.py"), name]
    env = os.environ | {"STEPJIT_CACHE_DIR": f"{cache}/stepjit", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        print(f"{name} under {engine} failed: {done.stderr.strip()[-200:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def compare(module, name, engines, rounds):
    best = {}
    with tempfile.TemporaryDirectory() as cache:
        for turn in range(rounds):
            for engine in engines if turn == 0 else list(best):
                if result := in_fresh_process(module, name, engine, cache):
                    kept = best.setdefault(engine, result)
                    kept["step"] = min(kept["step"], result["step"])
    if "stepjit" in best and "eager" in best:
        pairs = zip(best["stepjit"]["losses"], best["eager"]["losses"], strict=False)
        if not all(abs(ours - theirs) <= 5e-3 * abs(theirs) + 1e-5 for ours, theirs in pairs):
            print(f"{name}: stepjit's losses differ from eager's, so its time does not count", file=sys.stderr)
            del best["stepjit"]
    return best


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--engines", default=",".join(ENGINES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--module", default="workloads")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        print(json.dumps(measure(args.module, args.names[0], args.only)))
        return
    results = {}
    for name in args.names or importlib.import_module(args.module).WORKLOADS:
        best = results[name] = compare(args.module, name, args.engines.split(","), args.rounds)
        cells = [f"{engine} {r['step'] * 1e3:.3f} ms (first {r['first']:.2f} s)" for engine, r in best.items()]
        peers = [r["step"] for engine, r in best.items() if engine != "stepjit"]
        if peers and "stepjit" in best:
            cells.append(f"{min(peers) / best['stepjit']['step']:.2f}x the fastest peer")
        print(f"{name:8}", " | ".join(cells), flush=True)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
