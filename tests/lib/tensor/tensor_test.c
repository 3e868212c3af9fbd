// Tensors, their views and their elements.
#include <math.h>

#include "lib/tensor/tensor.h"
#include "tests/support/support.h"

static void assert_refused(const sj_tensor *tensor, sj_status status, const char *piece) {
    cr_assert_null(tensor);
    assert_fails(sj_last_status(), status, piece);
}

Test(tensor, refuses_impossible_geometry) {
    float data[4];
    assert_refused(sj_tensor_create(SJ_F32, SIZES(2, -1)), SJ_ERROR_SHAPE, "size 1 is negative");
    assert_refused(sj_tensor_create(SJ_F32, SJ_MAX_RANK + 1, NULL), SJ_ERROR_SHAPE, "the rank is 17");
    assert_refused(sj_tensor_create(SJ_F32, 1, NULL), SJ_ERROR_ARGUMENT, "sizes is NULL");
    assert_refused(sj_tensor_create((sj_dtype)99, SCALAR), SJ_ERROR_DTYPE, "99 is not a dtype");
    assert_refused(sj_tensor_create(SJ_F32, SIZES(INT64_MAX, INT64_MAX, 0)), SJ_ERROR_UNSUPPORTED, "2^56");
    assert_refused(sj_tensor_wrap(data, SJ_F32, SIZES(3), (int64_t[]){INT64_MAX}), SJ_ERROR_UNSUPPORTED,
                   "2^56");
    assert_refused(sj_tensor_wrap(data, SJ_F32, SIZES(2), (int64_t[]){-1}), SJ_ERROR_SHAPE,
                   "stride 0 is negative");
    assert_refused(sj_tensor_wrap((char *)data + 1, SJ_F32, SIZES(2), NULL), SJ_ERROR_ARGUMENT,
                   "not aligned");
    assert_refused(sj_tensor_wrap(NULL, SJ_F32, SIZES(2), NULL), SJ_ERROR_ARGUMENT, "data is NULL");
}

Test(tensor, a_view_stays_inside_its_memory_and_keeps_it_alive) {
    sj_tensor *base = sj_tensor_create(SJ_I16, SIZES(2, 3)), *tail = keep(sj_tensor_narrow(base, 1, 1, 2));
    cr_assert(sj_tensor_sizes(tail)[1] == 2 && sj_tensor_strides(tail)[0] == 3);
    for (int i = 0; i < 6; i++) sj_tensor_set(base, i, i);
    sj_tensor_release(base);
    assert_tensors_close(keep(sj_tensor_clone(tail)), tensor_of(SJ_I16, SIZES(2, 2), VALUES(1, 2, 4, 5)), 0,
                         "narrowed");
    cr_assert_eq(sj_tensor_get(keep(sj_tensor_view(tail, SIZES(6), NULL, -1)), 5), 5);
    const int64_t offsets[] = {-2, 4, INT64_MAX, INT64_MIN};
    for (int i = 0; i < COUNT_OF(offsets); i++)
        assert_refused(sj_tensor_view(tail, SIZES(2), NULL, offsets[i]), SJ_ERROR_SHAPE, "lies outside");
    assert_refused(sj_tensor_narrow(tail, 0, 1, INT64_MAX), SJ_ERROR_SHAPE, "do not fit");
    cr_assert(isnan(sj_tensor_get(tail, 4)) && sj_tensor_numel(keep(sj_tensor_narrow(tail, 0, 2, 0))) == 0);
}

Test(tensor, an_empty_slice_of_one_row_may_have_any_stride) {
    sj_tensor *row = keep(sj_tensor_wrap((float[2]){0}, SJ_F32, SIZES(1, 2), (int64_t[]){INT64_MAX, 1}));
    cr_assert_eq(sj_tensor_numel(keep(sj_tensor_narrow(row, 0, 1, 0))), 0);
}

Test(tensor, a_view_cannot_be_larger_than_memory_of_an_odd_size) {
    Memory *memory = memory_create(6);
    DEFER(memory_release, memory);
    Array one = array_describe(SJ_F32, SIZES(1), NULL);
    one.data = memory->bytes;
    assert_refused(sj_tensor_view(keep(tensor_over(memory, &one)), SIZES(2), NULL, 0), SJ_ERROR_SHAPE,
                   "lies outside");
}

Test(tensor, every_half_survives_a_round_trip_and_ties_go_to_even) {
    for (sj_dtype dtype = SJ_F16; dtype <= SJ_BF16; dtype++) {
        for (uint32_t pattern = 0; pattern <= UINT16_MAX; pattern++) {
            uint16_t bits[] = {pattern, pattern + 1, 0, 0};
            Number value = element_load(bits, dtype, 0), next = element_load(bits, dtype, 1);
            element_store(bits, dtype, 2, value);
            element_store(bits, dtype, 3, (Number){.real = (value.real + next.real) / 2});
            bool is_kept = isnan(value.real) ? isnan(element_load(bits, dtype, 2).real) : bits[2] == pattern;
            bool is_even = !isfinite(value.real + next.real) || bits[3] == pattern + pattern % 2;
            if (!is_kept || !is_even) cr_assert_fail("%s %#x", sj_dtype_name(dtype), pattern);
        }
    }
    cr_assert_eq(element_load((uint16_t[]){0x3555}, SJ_F16, 0).real, 0.333251953125);
    cr_assert_eq(element_load((uint16_t[]){0xc049}, SJ_BF16, 0).real, -3.140625);
    cr_assert_eq(element_convert((Number){.real = 65519}, NUMBER_REAL, SJ_F16).real, 65504);
    cr_assert(isinf(element_convert((Number){.real = 65520}, NUMBER_REAL, SJ_F16).real));
}

Test(tensor, conversions_truncate_and_wrap) {
    cr_assert_eq(element_convert((Number){.real = -2.9}, NUMBER_REAL, SJ_I32).integer, -2);
    cr_assert_eq(element_convert((Number){.real = -1}, NUMBER_REAL, SJ_U8).integer, 255);
    cr_assert_eq(element_convert((Number){200}, NUMBER_INT, SJ_I8).integer, -56);
    cr_assert_eq(element_convert((Number){256}, NUMBER_INT, SJ_BOOL).integer, 1);
    cr_assert_eq(element_convert((Number){.real = NAN}, NUMBER_REAL, SJ_BOOL).integer, 1);
    cr_assert_eq(element_convert((Number){.real = NAN}, NUMBER_REAL, SJ_I64).integer, INT64_MIN);
    cr_assert_eq(element_convert((Number){(1 << 24) + 1}, NUMBER_INT, SJ_F32).real, 1 << 24);
}

Test(tensor, promotion_is_a_join) {
    for (sj_dtype a = SJ_BOOL; a <= SJ_F64; a++)
        for (sj_dtype b = SJ_BOOL; b <= SJ_F64; b++)
            for (sj_dtype c = SJ_BOOL; c <= SJ_F64; c++)
                cr_assert_eq(dtype_promote(dtype_promote(a, b), c), dtype_promote(dtype_promote(c, b), a));
    cr_assert(dtype_promote(SJ_U8, SJ_I8) == SJ_I16 && dtype_promote(SJ_F16, SJ_BF16) == SJ_F32 &&
              dtype_promote(SJ_I64, SJ_F16) == SJ_F16);
}
