"""Inputs on which users of tensor compilers have reported wrong results or crashes. test_cases.py runs them."""

import torch
from case_support import STEADY, T, ramp


def calls(compiled, *argument_lists):
    """Each call several times, on fresh arguments."""
    results = []
    for make in argument_lists:
        for _ in range(STEADY):
            try:
                results.append(compiled(*make()))
            except (RuntimeError, IndexError, ZeroDivisionError, ValueError):
                results.append("raised")
    return results


def case_nan_in_extrema(compile):
    def f(x):
        root, one = x.sqrt(), torch.ones_like(x)
        return root.argmax(1), root.argmin(1), torch.maximum(one, root), root.clamp(min=1.0), root.relu()

    x = ramp(2, 19) + 1
    x[0, 3] = x[1, 18] = -4.0  # one NaN in a full vector, one in the tail
    return calls(compile(f), lambda: (x,))


def case_integer_floor_division(compile):
    def ints(*values):
        return T(values, dtype=torch.int32)

    overflow = ints(-7, 7, -7, -(2**31)), ints(2, -2, -2, -1)
    return calls(compile(lambda n, d: n // d), lambda: overflow, lambda: (ints(1, 2, 3, 4), ints(1, 0, 1, 1)))


def case_float_floor_division(compile):
    f = compile(lambda t, width: torch.div(t, width, rounding_mode="floor"))
    return calls(f, lambda: (T([2.0, 4.0, 3.0]), T([0.2, 0.4, 0.1])))


def case_narrow_integers_wrap(compile):
    f = compile(lambda a, b: ((a + b).long(), (b - a).float()))
    return calls(f, lambda: (T([200, 255], dtype=torch.uint8), T([100, 1], dtype=torch.uint8)))


def case_long_sum_keeps_precision(compile):
    return calls(compile(lambda x: x.mean()), lambda: (torch.full((1 << 24,), 0.1),))


def case_variance_far_from_one(compile):
    steps = ramp(64) % 4
    f = compile(lambda x, scale: x.std() * scale)
    return calls(f, lambda: (steps + 3e5, T(1.0)), lambda: (steps * 1e-28, T(1e28)), lambda: (steps * 1e28, T(1e-28)))


def case_unused_lanes_do_not_divide(compile):
    return calls(compile(lambda a, b: a % b), lambda: (ramp(2, 5).long() - 6, T([2, 3, 4, 5, 7])))


def case_copy_precedes_mutation(compile):
    def f(previous, w):
        previous[:] = w[:]
        w.mul_(0.5)
        return previous, w

    return calls(compile(f), lambda: (torch.zeros(2, 2), ramp(2, 2) + 2))


def case_result_is_not_the_input(compile):
    f, g = compile(lambda g: g * 1), T([4.0, 5.0])
    f(g).zero_()
    f(g).zero_()
    return g


def case_repeated_index_reads_first(compile):
    def f(table, rows):
        table[rows] = table[rows] + 10
        return table

    return calls(compile(f), lambda: (ramp(1, 3), T([0, 0, 0])), lambda: (ramp(3, 2), T([2, 2, 0])))


def case_bad_index_in_threaded_kernel(compile):
    table = torch.ones(3, 400_000)
    f = compile(lambda table, rows: table.neg()[rows].sum(1))
    return calls(f, lambda: (table, T([0, 2])), lambda: (table, T([0, 3])), lambda: (table, T([1, -1])))


def case_statistics_of_nothing(compile):
    return calls(compile(lambda x: torch.var_mean(x, correction=0)), lambda: (torch.zeros(0, 3),))


def case_batches_of_one_and_zero(compile):
    f = compile(lambda x, w: (x @ w).relu().sum(0))
    return calls(f, *(lambda n=n: (torch.ones(n, 3), ramp(3, 2)) for n in (6, 4, 1, 0)))


def case_float_argument_is_never_stale(compile):
    f = compile(lambda g, cap: (g * 2).clamp(max=cap) + g.clamp(-cap, cap))
    return calls(f, *(lambda cap=cap: (T([-9.0, 9.0]), cap) for cap in (0.25, 0.75, 1.5, 3.0)))


def case_inputs_start_to_overlap(compile):
    def f(total, other):
        total.sub_(1)
        return total * other

    def overlapping():
        both = ramp(5) + 2
        return both[:3], both[1:4]

    return calls(compile(f), lambda: (ramp(3) + 2, ramp(3) + 3), overlapping)


def case_step_size_from_a_counter(compile):
    def f(w, numerator, denominator, count):
        for _ in range(5):
            count += 1
            w.addcdiv_(numerator, denominator, value=-1.0 / count.item())
        return w

    f = compile(f)
    return calls(
        f, *(lambda t=t: (torch.zeros(2), torch.full((2,), 120.0), torch.full((2,), 2.0), T(t)) for t in (0.0, 7.0))
    )


def case_size_breaks_a_view(compile):
    f = compile(lambda x: x.view(-1, 4).sum(1))
    return calls(f, *(lambda n=n: (ramp(n),) for n in (8, 12, 10, 16)))
