// Half precision is rounded after every operator, fused or not. The numbers written out here are PyTorch's.
#include "tests/support/compiled.h"
#include "tests/support/files.h"

static const sj_dtype halves[] = {SJ_BF16, SJ_F16};

static sj_data filled(sj_dtype dtype, double value, int rank, const int64_t *sizes) {
    return sj_data_tensor(random_tensor(dtype, value, value, rank, sizes));
}

// The first element of the result, which compiled code and the reference must agree on.
static double first_of(sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    assert_compiles(fn, user, args, count, 0);
    sj_data result;
    ASSERT_OK(sj_call(test_function(fn, user, NULL, 1, false), args, count, &result));
    return sj_tensor_get(keep(result.tensor), 0);
}

TRACED(compensated_update) {
    sj_value weight = args[0], lost = args[1];
    sj_op("aten.add_.Tensor", lost, args[2]);
    sj_value before = sj_op("aten.clone", weight);
    sj_op("aten.add_.Tensor", weight, lost);
    sj_op("aten.add_.Tensor", lost, sj_sub(before, weight));
    return sj_none();
}

Test(rounding, a_compensated_update_moves) {
    for (int i = 0; i < COUNT_OF(halves); i++) {
        double change = halves[i] == SJ_BF16 ? 0x1p-10 : 0x1p-13;
        sj_data weight = filled(halves[i], 1, SIZES(19)), lost = filled(halves[i], 0, SIZES(19));
        sj_function *function = test_function(compensated_update, NULL, NULL, 1, false);
        for (int step = 0; step < 64; step++)
            ASSERT_OK(sj_call(function, ARGS(weight, lost, filled(halves[i], change, SIZES(19))), NULL));
        cr_assert_eq(sj_tensor_get(weight.tensor, 18), 1 + 64 * change);
        cr_assert_eq(sj_tensor_get(lost.tensor, 18), 0);
    }
}

TRACED(formula) {
    sj_value x = args[0], y = args[1];
    sj_value z =
        sj_div(sj_sub(sj_mul(sj_add(x, 0.3337), y), sj_mul(x, 0.3337)), sj_add(sj_op("aten.abs", y), 1));
    z = sj_op("aten.maximum", sj_op("aten.sqrt", sj_op("aten.abs", z)), sj_mul(z, z));
    return sj_sub(sj_to(z, SJ_F32), sj_to(x, SJ_F32));
}

Test(rounding, a_fused_formula_has_the_bits_of_its_operators) {
    for (int i = 0; i < COUNT_OF(halves); i++)
        assert_compiles(formula, NULL,
                        ARGS(sj_data_tensor(random_tensor(halves[i], -3, 3, SIZES(7, 101))),
                             sj_data_tensor(random_tensor(halves[i], -3, 3, SIZES(7, 101)))),
                        0);
}

TRACED(there_and_back) {
    sj_value rounded = sj_to(sj_to(args[0], *(const sj_dtype *)user), SJ_F32);
    return sj_list(rounded, sj_div(1, rounded)); // which shows the sign of a zero
}

// Every 4,096th f32, among which are all the ties, and its two neighbours.
Test(rounding, registers_round_as_memory_does) {
    enum { STEP = 1 << 12, COUNT = 3 << 20 };
    sj_tensor *x = keep(sj_tensor_create(SJ_F32, SIZES(COUNT)));
    for (uint32_t i = 0; i < COUNT; i++) ((uint32_t *)sj_tensor_data(x))[i] = i / 3 * STEP + i % 3 - 1;
    // The lowest level has no instructions for f16, and the host most likely has.
    const char *const cpus[] = {target_named(test_arena(), NULL).platform->baseline, NULL};
    for (int i = 0; i < COUNT_OF(halves); i++)
        for (int c = 0; c < COUNT_OF(cpus); c++)
            assert_matches_reference(test_function(there_and_back, (void *)&halves[i], cpus[c], 1, false),
                                     ARGS(sj_data_tensor(x)), 0);
}

TRACED(with_number) {
    return sj_op(user, args[0], 1 + 0x1p-9 + 0x1p-10);
}

Test(rounding, a_number_is_rounded_first_unless_it_scales) {
    cr_assert_eq(first_of(with_number, "aten.sub.Tensor", ARGS(filled(SJ_BF16, 1, SIZES(16)))), 0);
    cr_assert_eq(first_of(with_number, "aten.mul.Tensor", ARGS(filled(SJ_BF16, 1.5, SIZES(16)))), 1.5078125);
}

TRACED(product_then_sum) {
    return sj_add(sj_op("aten.mm", args[1], args[2]), args[0]);
}

TRACED(product_with_bias) {
    return sj_op("aten.addmm", args[0], args[1], args[2]);
}

// The product is 257, which is no bf16.
Test(rounding, a_product_is_rounded_before_a_sum_but_not_before_its_bias) {
    const sj_data args[] = {filled(SJ_BF16, -256, SIZES(20)), filled(SJ_BF16, 1, SIZES(9, 257)),
                            filled(SJ_BF16, 1, SIZES(257, 20))};
    cr_assert_eq(first_of(product_then_sum, NULL, args, 3), 0);
    cr_assert_eq(first_of(product_with_bias, NULL, args, 3), 1);
}

TRACED(sum_of_shallow_products) {
    sj_value total = sj_op("aten.mm", args[0], args[2]);
    for (int i = 0; i < 4; i++) total = sj_add(total, sj_op("aten.mm", args[1], args[2]));
    return total;
}

Test(rounding, each_sum_of_products_is_rounded) {
    cr_assert_eq(first_of(sum_of_shallow_products, NULL,
                          ARGS(filled(SJ_BF16, 256, SIZES(16, 1)), filled(SJ_BF16, 1, SIZES(16, 1)),
                               filled(SJ_BF16, 1, SIZES(1, 16)))),
                 256);
}

TRACED(added_at) {
    return sj_op(user, args[0], 0, args[1], args[2]);
}

Test(rounding, scatters_round_as_often_as_in_pytorch) {
    sj_data index = filled(SJ_I64, 0, SIZES(1000));
    sj_data vector = filled(SJ_BF16, 0, SIZES(2)), terms = filled(SJ_BF16, 1, SIZES(1000));
    cr_assert_eq(first_of(added_at, "aten.scatter_add", ARGS(vector, index, terms)), 1000);
    cr_assert_eq(first_of(added_at, "aten.index_add", ARGS(vector, index, terms)), 256);
    cr_assert_eq(first_of(added_at, "aten.index_add",
                          ARGS(filled(SJ_BF16, 0, SIZES(2, 8)), index, filled(SJ_BF16, 1, SIZES(1000, 8)))),
                 1000);
}
