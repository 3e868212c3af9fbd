"""Holds stepjit.jit to eager mode on PyTorch's own databases of operators, modules and optimizers.

usage: tools/dev opinfo [NAME ...] [--database NAME] [--samples N] [--part K/N] [--log FILE]

An entry is *native* if all of its samples compile whole, *fallback* if some work is left to PyTorch, and *uncompiled*
if there was neither compiled code nor a fallback. It is *unchecked* if it compiles but no value could be compared, as
when its results are uninitialised memory or eager mode rejects every sample. It is *refused* if a sample raises
stepjit.UnsupportedError, and otherwise *wrong* or *crashed*. The exit status is 1 if any is one of the last three, or
if a run of a whole database finds less than 70% of its entries in f32 native.
"""

import argparse
import collections
import gc
import json
import sys
from pathlib import Path

import isolation
import opinfo_modules
import opinfo_operators
import opinfo_optimizers
from opinfo_oracle import check_entry

DATABASES = {"operators": opinfo_operators, "modules": opinfo_modules, "optimizers": opinfo_optimizers}
PASSES = ("native", "fallback", "uncompiled", "unchecked")
FAILURES = ("refused", "wrong", "crashed")
SECONDS_AN_ENTRY = 900  # of CPU time, which a busy machine does not stretch
LEAST_NATIVE = 0.7


def read_log(path):
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {tuple(key): isolation.Outcome(*outcome) for key, outcome in map(json.loads, lines)}


def check_entries(database, entries, options):
    """Gives each entry's outcome, and prints those that are not native as they come."""
    outcomes = read_log(options.log)
    waiting = [entry for entry in entries if (database, entry.name, entry.label) not in outcomes]
    for entry, outcome in isolation.outcomes(lambda e: check_entry(e, options.samples), waiting, SECONDS_AN_ENTRY):
        key = database, entry.name, entry.label
        outcomes[key] = outcome
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps([key, outcome]), file=log)
        if outcome.verdict != "native":
            print(
                f"{outcome.verdict:10} {entry.name} {entry.label}: {' '.join(outcome.cause.split()):.300}", flush=True
            )
    return [outcomes[database, entry.name, entry.label] for entry in entries]


def summarise(database, entries, outcomes, is_whole):
    """Prints the counts, and gives whether they pass."""
    by_label, passes = collections.defaultdict(collections.Counter), True
    for entry, outcome in zip(entries, outcomes, strict=True):
        by_label[entry.label][outcome.verdict] += 1
    for label, counts in by_label.items():
        share = counts["native"] / counts.total()
        listed = ", ".join(f"{counts[verdict]} {verdict}" for verdict in PASSES + FAILURES)
        print(f"{database}, {label}: {counts.total()} entries: {listed}; {share:.1%} native")
        passes &= not any(counts[verdict] for verdict in FAILURES)
        passes &= share >= LEAST_NATIVE or label != "f32" or not is_whole
    print(f"{database}: {sum(outcome.seconds for outcome in outcomes):.0f} s of CPU time", flush=True)
    return passes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="only these entries")
    parser.add_argument("--database", action="append", choices=DATABASES, help="only this one; may be repeated")
    parser.add_argument("--samples", type=int, help="at most this many an entry, chosen with a fixed seed")
    parser.add_argument("--part", default="1/1", help="every Nth entry, from the Kth")
    parser.add_argument("--log", type=Path, help="keeps each outcome as a line of JSON; those in it are not run again")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    databases = {name: DATABASES[name].entries() for name in options.database or DATABASES}
    known = {entry.name for entries in databases.values() for entry in entries}
    for name in set(options.names) - known:
        parser.error(f"there is no entry {name}")

    gc.freeze()  # or each collection would walk the databases
    passes = True
    for database, entries in databases.items():
        if chosen := [entry for entry in entries[part - 1 :: parts] if entry.name in (options.names or known)]:
            outcomes = check_entries(database, chosen, options)
            passes &= summarise(database, chosen, outcomes, len(chosen) == len(entries))
    return not passes


if __name__ == "__main__":
    sys.exit(main())
