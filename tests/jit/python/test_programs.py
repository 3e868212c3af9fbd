"""A seeded slice of `tools/dev fuzz --programs`, and proof that its checks can fail."""

import functools
import itertools
import os
import signal

import fuzz_programs
import isolation
import programs
import pytest
import torch
from raised import Raised
from support import eager
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

SLICE = [programs.generate(seed) for seed in range(150)]


def test_slice_equals_eager():
    outcomes = {program.seed: fuzz_programs.check(program) for program in SLICE}
    assert {seed: cause for seed, (verdict, cause) in outcomes.items() if verdict in fuzz_programs.FAILURES} == {}
    assert sum(verdict == "not compiled" for verdict, _ in outcomes.values()) < len(SLICE) / 10


def test_slice_equals_eager_under_a_watcher():
    outcomes = {seed: fuzz_programs.check(programs.watched(seed), fuzz_programs.watching) for seed in range(40)}
    assert {seed: cause for seed, (verdict, cause) in outcomes.items() if verdict in fuzz_programs.FAILURES} == {}
    assert sum(verdict == "not compiled" for verdict, _ in outcomes.values()) < len(outcomes) / 2


def test_slice_has_every_kind_of_statement():
    assert {statement.kind for program in SLICE for statement in program.statements} >= set(programs.KINDS)


def test_few_calls_raise():
    calls = [call for program in SLICE for call in fuzz_programs.run(program, eager)]
    assert 0 < sum(isinstance(call["result"], Raised) for call in calls) < len(calls) / 8


def late(fault):
    """A `jit` that is right for some calls, and then has `fault` make them."""

    def jit(function):
        calls = itertools.count()
        return lambda *args: function(*args) if next(calls) < programs.EQUAL_CALLS else fault(function, *args)

    return jit


def draws_once_more(function, *args):
    torch.rand(1)
    return function(*args)


def bakes_in_numbers(function, x, y, labels, rate, column):
    return function(x, y, labels, 0.5, 1)


def copies_arguments(function, x, y, *rest):
    return function(x, y.clone(), *rest)


def detaches_results(function, *args):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach(), function(*args))


def clamps_labels(function, x, y, labels, *rest):
    return function(x, y, labels.clamp(max=3), *rest)


def loses_digits(function, x, *rest):
    return function(x.float().double(), *rest)


def forgets_the_log(function, *args):
    result = function(*args)
    function.__globals__.get("log", []).clear()
    return result


@pytest.mark.parametrize(
    "fault",
    [
        draws_once_more,
        bakes_in_numbers,
        copies_arguments,
        detaches_results,
        clamps_labels,
        loses_digits,
        forgets_the_log,
    ],
)
def test_fault_is_found(fault):
    assert any(fuzz_programs.check(program, late(fault))[0] == "wrong" for program in SLICE)


class OtherRounding(TorchDispatchMode):
    """Moves the results of arithmetic by a few units in the last place."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        is_arithmetic = operator.overloadpacket.__name__ in ("mul", "add", "mm", "addmm", "tanh", "sum", "mean")
        if is_arithmetic and result.dtype is torch.float64:
            noise = torch.arange(result.numel(), dtype=torch.float64).cos().view(result.shape)
            result.mul_(1 + 1e-15 * noise)
        return result


def rounds_otherwise(function):
    @functools.wraps(function)
    def step(*args):
        with OtherRounding():
            return function(*args)

    return step


def test_rounding_is_no_difference():
    assert {fuzz_programs.check(program, rounds_otherwise) for program in SLICE[:40]} == {("not compiled", "")}


def test_failure_is_shrunk():
    jit = late(draws_once_more)
    program = fuzz_programs.shrink(SLICE[0], isolation.Outcome("wrong"), jit)
    assert (program.statements, program.calls) == ((), programs.EQUAL_CALLS + 1)


def test_crash_is_counted_and_the_rest_go_on():
    def check(number):
        if number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return "fine", ""

    outcomes = isolation.outcomes(check, range(5), seconds=60, batch=3)
    assert [outcome.verdict for _, outcome in outcomes] == ["fine", "crashed", "fine", "fine", "fine"]
