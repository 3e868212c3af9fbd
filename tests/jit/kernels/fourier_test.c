// Fourier transforms, against sums that the test makes itself, and compiled code against the reference.
#include <math.h>

#include "tests/support/compiled.h"
#include "tests/support/plans.h"

#define REALS(dtype, ...) sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(__VA_ARGS__)))

// Along the last dimension and along another, of complex, interleaved and real terms.
TRACED(every_layout) {
    sj_value re = sj_op("aten.select.int", args[1], -1, 0), im = sj_op("aten.select.int", args[1], -1, 1);
    return sj_tuple(sj_op("stepjit.fft", re, im, sj_list(1), 1),
                    sj_op("stepjit.fft", args[0], re, sj_list(1, 0), 1, false),
                    sj_op("stepjit.fft", args[0], sj_none(), sj_list(1), 1, true, true),
                    sj_op("aten.stack",
                          sj_list(sj_op("stepjit.irfft", re, im, sj_list(1), 1, 12),
                                  sj_op("stepjit.irfft", im, re, sj_list(1), 1, 12)),
                          -1));
}

Test(fourier, matches_the_reference_on_every_cpu_and_thread_count) {
    assert_compiles(every_layout, NULL, ARGS(REALS(SJ_F32, 21, 40), REALS(SJ_F32, 21, 40, 2)), 1e-5);
}

// Pairs in and out, along the last dimension and along another, and pairs whose parts have another reader.
TRACED(pairs) {
    sj_value re = sj_op("aten.select.int", args[0], -1, 0), im = sj_op("aten.select.int", args[0], -1, 1);
    sj_value results[3], sums = sj_none();
    for (int i = 0; i < 3; i++) {
        sums = sj_op("stepjit.fft", re, im, sj_list(i != 1), 0, i < 2);
        results[i] = sj_op("aten.stack", sj_list(sj_item(sums, 0), sj_item(sums, 1)), -1);
    }
    return sj_tuple(results[0], results[1], results[2], sj_neg(sj_item(sums, 1)));
}

Test(fourier, sums_that_go_into_pairs_match_the_reference) {
    assert_compiles(pairs, NULL, ARGS(REALS(SJ_F32, 35, 42, 2)), 1e-5);
}

Test(fourier, writes_pairs_itself_unless_their_parts_have_another_reader) {
    const Plan *plan = plan_of(pairs, ARGS(REALS(SJ_F32, 35, 42, 2)));
    int direct = 0, transforms = 0;
    FOR_EACH (statement, plan->statements) {
        if (!(*statement)->routine) continue;
        transforms++;
        direct += (*statement)->outputs.items[0].access.buffer->kind == BUFFER_OUTPUT;
    }
    cr_expect_eq(transforms, 3);
    cr_expect_eq(direct, 2);
}

// Its errors from the definition, and from the terms after a round trip.
TRACED(errors) {
    int64_t length = *(const int64_t *)user;
    sj_value at = sj_op("aten.arange", length, sj_named("dtype", sj_scalar_type(SJ_F64)));
    sj_value angles =
        sj_mul(sj_op("aten.outer", at, sj_op("aten.slice.Tensor", at, 0, 0, sj_none(), 1 + length / 7)),
               -2 * M_PI / (double)length);
    sj_value sums = sj_op("stepjit.fft", args[0], sj_none(), sj_list(1)), re = sj_item(sums, 0),
             im = sj_item(sums, 1);
    sj_value some = sj_op("aten.slice.Tensor", im, 1, 0, sj_none(), 1 + length / 7);
    sj_value gaps[] = {sj_sub(some, sj_matmul(args[0], sj_op("aten.sin", angles))),
                       sj_sub(sj_op("stepjit.irfft", re, im, sj_list(1), 2, length), args[0])};
    return sj_add(sj_op("aten.max", sj_op("aten.abs", gaps[0])),
                  sj_op("aten.max", sj_op("aten.abs", gaps[1])));
}

// Every radix, a product, a split, a convolution, and one that is too long for the kernel.
Test(fourier, any_length_gives_the_sums_of_the_definition) {
    static const int64_t lengths[] = {1, 2, 13, 210, 512, 143, 67, 6000};
    for (int i = 0; i < (int)(sizeof lengths / sizeof *lengths); i++) {
        sj_data error;
        ASSERT_OK(sj_call(test_function(errors, (void *)&lengths[i], NULL, 2, false),
                          ARGS(REALS(SJ_F64, 3, lengths[i])), &error));
        assert_tensors_close(keep(error.tensor), tensor_of(SJ_F64, SCALAR, VALUES(0)), 1e-9, "the error");
    }
}
