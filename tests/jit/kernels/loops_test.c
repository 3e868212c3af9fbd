#include <math.h>

#include "tests/support/plans.h"
#include "tools/fuzz/fences.h"

#define REALS(...) sj_data_tensor(random_tensor(SJ_F32, -2, 2, SIZES(__VA_ARGS__)))

// 0, 1, primes, and multiples of every vector width.
static const int64_t lengths[] = {0, 1, 3, 16, 37, 64};

TRACED(loops) {
    sj_value x = args[0], row = args[1], column = args[2], turned = sj_transpose(args[3], 0, 1);
    sj_value y =
        sj_where(sj_lt(x, row), sj_exp(sj_mul(x, column)), sj_log(sj_add(sj_mul(turned, turned), 1)));
    return sj_tuple(y, sj_sum_over(y, 0), sj_sum_over(y, 1), sj_mean(y), sj_log_softmax(x, 1),
                    sj_softmax(x, 0));
}

Test(loops, symbolic_sizes_cover_every_length) {
    for (const char *const *cpu = runnable_cpus(); *cpu; cpu++) {
        for (const int *threads = (const int[]){1, 2, 7, 0}; *threads; threads++) {
            sj_function *function = test_function(loops, NULL, *cpu, *threads, true);
            assert_matches_reference(function,
                                     ARGS(REALS(300, 200), REALS(200), REALS(300, 1), REALS(200, 300)), 1e-5);
            for (int i = 0; i < 36; i++) {
                int64_t m = lengths[i / 6], n = lengths[i % 6];
                assert_matches_reference(function, ARGS(REALS(m, n), REALS(n), REALS(m, 1), REALS(n, m)),
                                         1e-5);
            }
            cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
        }
    }
}

Test(loops, static_sizes) {
    for (int i = 0; i < 6; i++) {
        int64_t m = lengths[(i + 3) % 6], n = lengths[i];
        assert_compiles(loops, NULL, ARGS(REALS(m, n), REALS(n), REALS(m, 1), REALS(n, m)), 1e-5);
    }
}

TRACED(extrema) {
    sj_value root = sj_sqrt(args[0]);
    return sj_tuple(sj_argmax(root, 1), sj_op("aten.amin", root, 0), sj_maximum(1.0, root), sj_relu(root));
}

Test(loops, nan_wins_in_a_vector_and_in_a_tail) {
    sj_tensor *x = random_tensor(SJ_F32, 0, 4, SIZES(3, 19));
    sj_tensor_set(x, 3, -4);
    sj_tensor_set(x, 37, -4);
    assert_compiles(extrema, NULL, ARGS(sj_data_tensor(x)), 1e-6);
}

TRACED(mean) {
    return sj_mean(args[0]);
}

Test(loops, a_long_sum_keeps_its_precision) {
    sj_tensor *x = keep(sj_tensor_create(SJ_F32, SIZES((1 << 22) + 5)));
    for (int64_t i = 0; i < sj_tensor_numel(x); i++) ((float *)sj_tensor_data(x))[i] = 0.1F;
    sj_data result;
    ASSERT_OK(sj_call(test_function(mean, NULL, NULL, 0, false), ARGS(sj_data_tensor(x)), &result));
    assert_tensors_close(keep(result.tensor), tensor_of(SJ_F32, SCALAR, VALUES(0.1)), 1e-8, "mean");
}

TRACED(every_cast) {
    sj_value casts[SJ_F64 + 1];
    for (sj_dtype to = SJ_BOOL; to <= SJ_F64; to++) casts[to] = sj_to(args[0], to);
    return sj_nest_at(SJ_HERE, SJ_KIND_LIST, casts, SJ_F64 + 1);
}

Test(loops, casts_round_and_wrap_exactly) {
    const double values[] = {0,    -0.0,   1,     -1,         2.5,        -3.5,     127,       128,  255,
                             257,  2049,   2051,  65504,      65520,      1e5,      -3e9,      1e30, 6e-8,
                             3e-8, 6.1e-5, 1e-40, 1.00390625, 1.01171875, INFINITY, -INFINITY, NAN};
    for (sj_dtype from = SJ_BOOL; from <= SJ_F64; from++) {
        sj_data x = sj_data_tensor(tensor_of(from, SIZES(sizeof values / sizeof *values), values));
        for (const char *const *cpu = runnable_cpus(); *cpu; cpu++)
            assert_matches_reference(test_function(every_cast, NULL, *cpu, 1, false), &x, 1, 0);
    }
}

TRACED(gather_and_scatter) {
    sj_value rows = sj_reshape(args[1], -1, 1), gathered = sj_op("stepjit.gather", args[0], 0, rows);
    return sj_tuple(sj_op("stepjit.scatter", args[0], 0, rows, gathered, "sum"),
                    sj_op("stepjit.gather", args[0], 1, args[2]),
                    sj_op("stepjit.scatter", args[0], 1, args[2], sj_slice(args[0], 1, 0, 11), "max"),
                    sj_op("stepjit.concatenate", sj_list(gathered, args[0]), 0));
}

Test(loops, indices_that_repeat) {
    sj_data rows = sj_data_tensor(random_tensor(SJ_I64, 0, 5, SIZES(200))),
            columns = sj_data_tensor(random_tensor(SJ_I64, 0, 67, SIZES(5, 11)));
    assert_compiles(gather_and_scatter, NULL, ARGS(REALS(5, 67), rows, columns), 1e-5);
}

// The sum is long enough that the kernels are not optimized.
TRACED(choices) {
    return sj_tuple(sj_where(sj_lt(args[0], 1), args[1], 0), sj_sum(args[2]));
}

// LLVM's quick selector can fold the load of a real into a blend of vectors, if reals are compared just
// before.
Test(loops, a_choice_reads_nothing_past_its_operands) {
    for (sj_dtype dtype = SJ_F32; dtype <= SJ_F64; dtype++) {
        sj_data args[] = {{0}, {0}, REALS(50000)};
        for (int i = 0; i < 2; i++) {
            Memory *memory = fenced_memory(sj_dtype_size(dtype), FENCE_AFTER);
            args[i] = sj_data_tensor(keep(tensor_over(memory, &(Array){memory->bytes, dtype})));
            memory_release(memory);
            ASSERT_OK(sj_tensor_set(args[i].tensor, 0, i));
        }
        for (const char *const *cpu = runnable_cpus(); *cpu; cpu++) {
            sj_data result;
            ASSERT_OK(sj_call(test_function(choices, NULL, *cpu, 1, false), args, COUNT_OF(args), &result));
            cr_assert_eq(sj_tensor_get(result.items[0].tensor, 0), 1);
            sj_data_release(&result);
        }
    }
}

// A filter from PyTorch's order to a contraction's, and back with an update.
TRACED(transposes) {
    sj_value taps_first = sj_op("aten.contiguous", sj_op("aten.permute", args[0], sj_list(2, 1, 0)));
    return sj_tuple(taps_first, sj_add(args[0], sj_op("aten.permute", args[1], sj_list(2, 1, 0))));
}

Test(loops, transposes_go_a_cache_line_at_a_time) {
    sj_data args[] = {sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(75, 21, 9))),
                      sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(9, 21, 75)))};
    const Plan *plan = plan_of(transposes, args, 2);
    cr_assert_eq(plan->kernels.count, 2);
    FOR_EACH (kernel, plan->kernels) cr_assert((*kernel)->tiled);
    assert_compiles(transposes, NULL, args, 2, 0);
}
