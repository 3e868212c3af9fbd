"""A seeded slice of what opinfo.py runs whole, and proof that its checks can fail."""

import itertools
import random

import opinfo
import pytest
import stepjit
import torch
from opinfo_oracle import Entry, attempt, check_entry
from torch.utils._pytree import tree_map_only

ENTRIES = {name: database.entries() for name, database in opinfo.DATABASES.items()}
SLICE_SIZES = {"operators": 100, "modules": 24, "optimizers": 12}
LEAST_NATIVE = {"operators": 70, "modules": 21, "optimizers": 12}


@pytest.mark.parametrize("database", SLICE_SIZES)
def test_slice_equals_eager(database):
    entries = random.Random(0).sample(ENTRIES[database], SLICE_SIZES[database])
    outcomes = {(entry.name, entry.label): check_entry(entry, limit=2) for entry in entries}
    assert {key: outcome for key, outcome in outcomes.items() if outcome[0] in opinfo.FAILURES} == {}
    assert sum(verdict == "native" for verdict, _ in outcomes.values()) >= LEAST_NATIVE[database]


def test_an_entry_whose_values_are_not_compared_is_not_native():
    def rejected(jit, widen):
        yield attempt(jit(lambda x: (x + 1).item()), torch.ones(2)), ()

    assert check_entry(next(it for it in ENTRIES["operators"] if it.name == "empty_like"), limit=1)[0] == "unchecked"
    assert check_entry(Entry("rejected", "f32", lambda: [rejected]))[0] == "unchecked"


def keeps_the_first_arguments(step, first, arguments):
    return step(*first)


def draws_other_numbers(step, first, arguments):
    with torch.random.fork_rng():
        torch.manual_seed(5)
        result = step(*arguments)
    step(*arguments)
    return result


def draws_once_more(step, first, arguments):
    return (step(*arguments), torch.rand(1))[0]


def steps_twice(step, first, arguments):
    return (step(*arguments), step(*arguments))[0]


def detaches_results(step, first, arguments):
    return tree_map_only(torch.Tensor, torch.Tensor.detach, step(*arguments))


def refuses(step, first, arguments):
    raise stepjit.UnsupportedError("no")


@pytest.mark.parametrize(
    ("database", "name", "fault", "verdict"),
    [
        ("operators", "sin", keeps_the_first_arguments, "wrong"),
        ("operators", "rand_like", draws_other_numbers, "wrong"),
        ("operators", "sin", draws_once_more, "wrong"),
        ("operators", "sin", refuses, "refused"),
        ("modules", "nn.Linear", keeps_the_first_arguments, "wrong"),
        ("modules", "nn.BatchNorm1d", steps_twice, "wrong"),
        ("modules", "nn.Tanh", detaches_results, "wrong"),
        ("optimizers", "Adam", steps_twice, "wrong"),
    ],
)
def test_late_fault_is_found(database, name, fault, verdict):
    def jit(step):
        calls, first = itertools.count(), []

        def faulty(*arguments):
            first[:] = first or arguments
            return step(*arguments) if next(calls) < 3 else fault(step, first, arguments)

        return faulty

    entry = next(entry for entry in ENTRIES[database] if entry.name == name)
    assert check_entry(entry, limit=3, jit=lambda step: step) == ("uncompiled", "")
    assert check_entry(entry, limit=3, jit=jit)[0] == verdict
