"""Holds stepjit.jit to eager mode on small random programs.

usage: tools/dev fuzz --programs [N [SEED]] [--watched] [--without KIND ...] [--shrink N] [--show]

Each program runs twice. After every call the two runs must agree on the result or the exception's class, on the
arguments, on all state and gradients, on which tensors share memory, and on the generators. The first failures are
shrunk, and printed as programs that run on their own. The exit status is 1 if any program fails, or if none compiles.
"""

import argparse
import collections
import dataclasses
import gc
import linecache
import math
import random
import re
import sys
import warnings
import zlib

import isolation
import numpy as np
import programs
import stepjit
import torch
from raised import Raised
from support import eager, watched

PASSES = ("compiled", "with a fallback", "not compiled")
FAILURES = ("wrong", "crashed", "invalid")  # an invalid program is the generator's fault
SECONDS_A_PROGRAM = 20
TOLERANCE = 1e-9  # relative and absolute; all arithmetic is in f64
PROLOGUE = "from stepjit import jit  # for eager mode: jit = lambda function: function\nobserve = print\n"


def describe_tensor(tensor, storages):
    facts = {
        "class": type(tensor).__name__,
        "dtype": str(tensor.dtype),
        "shape": list(tensor.shape),
        "values": tensor.tolist(),
        "requires_grad": tensor.requires_grad,
        "is_leaf": tensor.is_leaf,
        "strides": [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1],
        "storage": storages.setdefault(tensor.untyped_storage().data_ptr(), len(storages)),
    }
    if tensor.is_leaf or tensor.retains_grad:
        facts["grad"] = describe(tensor.grad, storages)
    return facts


def describe(value, storages):
    """Plain data that holds no tensor. `storages` numbers the blocks of memory in the order in which they are met."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case Exception():
            return Raised(value)
        case torch.Tensor():
            return describe_tensor(value, storages)
        case dict():
            return {key: describe(item, storages) for key, item in value.items()}
        case list() | tuple():
            return {"class": type(value).__name__, "items": [describe(item, storages) for item in value]}
        case np.ndarray():
            return value.tolist()
        case torch.Generator():
            return zlib.crc32(value.get_state().numpy())
        case random.Random():
            return hash(value.getstate()[1])
        case torch.nn.Module() | torch.optim.Optimizer():
            options = {"keep_vars": True} if isinstance(value, torch.nn.Module) else {}
            return describe(value.state_dict(**options), storages)
    return describe(vars(value), storages)


def difference(actual, expected, where):
    """Says where two descriptions first differ, if they do."""
    if type(actual) is not type(expected):
        same = False
    elif isinstance(expected, dict) and actual.keys() == expected.keys():
        return next(filter(None, (difference(actual[k], expected[k], f"{where}.{k}") for k in expected)), None)
    elif isinstance(expected, list) and len(actual) == len(expected):
        pairs = enumerate(zip(actual, expected, strict=True))
        return next(filter(None, (difference(*pair, f"{where}[{index}]") for index, pair in pairs)), None)
    elif isinstance(expected, float):
        same = math.isclose(actual, expected, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
        same |= math.isnan(actual) and math.isnan(expected)
    else:
        same = actual == expected
    return None if same else f"{where} is {actual!r:.200}, but in eager mode {expected!r:.200}"


def run(program, jit):
    """Gives a description of all that the program sees after each call."""
    source, name, seen = program.source(), f"program_{program.seed}.py", []
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {"__name__": "program", "jit": jit, "observe": lambda state: seen.append(describe(state, {}))}
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(compile(source, name, "exec"), scope)
    finally:
        linecache.cache.pop(name, None)
    return seen


def watching(function):
    """In place of `jit`, for a program that runs under a watcher."""
    return function


def run_watched(program):
    with watched(defers=program.seed % 4 == 0, skips=program.seed % 2 == 1):
        return run(program, eager)


def until_bad_index(seen, count):
    """A bad index surfaces when its fragment runs, and Python has gone on by then. What must hold is the exception, and
    that no parameter or optimizer state has changed."""
    last = seen[count]
    owners = {name: last[name] for name in ("w", "bias", "table") if name in last} | last.get("model", {})
    parameters = {name: facts["values"] for name, facts in owners.items() if facts["class"] == "Parameter"}
    states = [
        {key: item["values"] if isinstance(item, dict) else item for key, item in state.items()}
        for state in last.get("optimizer", {}).get("state", {}).values()
    ]
    return [*seen[:count], {"result": last["result"], "parameters": parameters, "states": states}]


def compare(actual, expected):
    for count, call in enumerate(expected):
        if isinstance(call["result"], Raised) and call["result"].is_bad_index and count < len(actual):
            return difference(until_bad_index(actual, count), until_bad_index(expected, count), "call")
    return difference(actual, expected, "call")


def check(program, jit=stepjit.jit):
    """Gives the verdict and its cause."""
    try:
        expected = run(program, eager)
    except Exception as error:
        return "invalid", repr(error)
    before = stepjit.stats()
    try:
        cause = compare(run_watched(program) if jit is watching else run(program, jit), expected)
    except Exception as error:
        cause = f"{error!r} outside the step"
    after = stepjit.stats()
    if cause:
        return "wrong", cause
    if after.compiles == before.compiles:
        return "not compiled", ""
    return "compiled" if after.fallbacks == before.fallbacks else "with a fallback", ""


def check_apart(program, jit):
    [(_, outcome)] = isolation.outcomes(lambda program: check(program, jit), [program], SECONDS_A_PROGRAM)
    return outcome


def symptom(outcome):
    """What shrinking must keep, so that a rare failure does not turn into a common one."""
    return outcome.verdict, re.findall(r"\w+Error", outcome.cause)


def shrink(program, outcome, jit=stepjit.jit):
    """Deletes statements, and then calls, for as long as the program fails in the same way."""

    def fails(candidate):
        return symptom(check_apart(candidate, jit)) == symptom(outcome)

    count = math.inf
    while len(program.statements) < count:
        count = len(program.statements)
        for index in reversed(range(count)):
            if fails(program.without(index)):
                program = program.without(index)
    while program.calls > 1 and fails(shorter := dataclasses.replace(program, calls=program.calls - 1)):
        program = shorter
    return program


def print_shrunk(program, jit):
    outcome = check_apart(program, jit)
    if outcome.verdict not in FAILURES:
        print(f"# Seed {program.seed} fails only after the programs before it.", flush=True)
        return
    program = shrink(program, outcome, jit)
    print(f"# Seed {program.seed}, shrunk: {check_apart(program, jit).cause}")
    print(PROLOGUE + program.source(), flush=True)


def warm_up():
    """Loads what PyTorch and stepjit load on first use, or each forked process would."""
    torch.set_num_threads(1)
    weight = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    step = stepjit.jit(lambda: (weight.square().sum().backward(), optimizer.step()))
    for _ in range(3):
        step()
    gc.freeze()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", nargs="?", type=int, default=1000, help="how many programs")
    parser.add_argument("seed", nargs="?", type=int, default=0, help="that of the first; the others follow it")
    parser.add_argument("--without", nargs="+", default=(), choices=programs.KINDS, help="statements to leave out")
    parser.add_argument("--watched", action="store_true", help="as under python -m stepjit, and not under jit")
    parser.add_argument("--shrink", type=int, default=3, help="how many failures to shrink and print")
    parser.add_argument("--show", action="store_true", help="print the programs, and run nothing")
    return parser.parse_args()


def main():
    options = parse_options()
    seeds = range(options.seed, options.seed + options.count)
    generate, jit = (programs.watched, watching) if options.watched else (programs.generate, stepjit.jit)
    if options.show:
        print(*(PROLOGUE + generate(seed, options.without).source() for seed in seeds), sep="\n")
        return 0
    warm_up()
    counts, seconds, failed = collections.defaultdict(collections.Counter), 0.0, 0
    for seed, outcome in isolation.outcomes(
        lambda seed: check(generate(seed, options.without), jit), seeds, SECONDS_A_PROGRAM
    ):
        program = generate(seed, options.without)
        counts[program.style][outcome.verdict] += 1
        seconds += outcome.seconds
        if outcome.verdict in FAILURES:
            failed += 1
            print(f"# {outcome.verdict}: seed {seed}: {outcome.cause}", flush=True)
            if failed <= options.shrink:
                print_shrunk(program, jit)
    total = sum(counts.values(), collections.Counter())
    for style, count in [*sorted(counts.items()), ("all", total)]:
        print(f"{style}: {count.total()} programs:", ", ".join(f"{count[key]} {key}" for key in PASSES + FAILURES))
    print(f"{seconds:.0f} s of CPU time")
    return int(failed > 0 or total["not compiled"] == total.total())


if __name__ == "__main__":
    sys.exit(main())
