// Adds seeded noise to the last bits of real values.
#include "jit/stress/noise.h"

#include <math.h>
#include <string.h>

// The noise must exceed what another order of summation can do. Half precision has few bits to give, and
// needs few, since compiled code computes it in f32 and rounds where the reference does.
static int noisy_bits(sj_dtype dtype) {
    return dtype_arithmetic(dtype) == dtype ? 5 : 1;
}

double noise_level(sj_dtype dtype) {
    int fraction_bits = dtype == SJ_F64 ? 52 : dtype == SJ_F32 ? 23 : dtype == SJ_F16 ? 10 : 7;
    return ldexp(1, noisy_bits(dtype) - fraction_bits);
}

static bool is_exact(double value) {
    enum { LARGEST_COUNT = 1 << 16 };
    return !isfinite(value) || (value == trunc(value) && fabs(value) <= LARGEST_COUNT);
}

void add_noise(const Array *elements, uint64_t seed) {
    const Array pairs = array_as_pairs(elements), *array = &pairs;
    if (!dtype_is_real(array->dtype)) return;
    int64_t size = (int64_t)sj_dtype_size(array->dtype);
    // Values fall into cells of neighbours, whose borders move with the seed.
    uint64_t cell_size = UINT64_C(1) << noisy_bits(array->dtype), shift = hash_word(0, seed) % cell_size;
    FOR_POSITIONS (index, array) {
        char *element = (char *)array->data + size * array_offset(array, index, array->rank);
        double value = element_load(element, array->dtype, 0).real;
        if (is_exact(value)) continue;
        uint64_t bits = 0;
        memcpy(&bits, element, size);
        uint64_t cell = (bits + shift) / cell_size;
        bits = cell * cell_size + (hash_word(hash_word(0, seed), cell) >> 32) % cell_size - shift;
        // The cells around zero and infinity reach into the NaNs.
        if (isfinite(element_load(&bits, array->dtype, 0).real)) memcpy(element, &bits, size);
    }
}

static void add_noise_to_result(void *seed, const Type *result) {
    for (int i = 0; i < result->count; i++) add_noise_to_result(seed, result->items[i]);
    if (result->kind != TYPE_TENSOR) return;
    Array array = array_of(result);
    add_noise(&array, *(uint64_t *)seed);
}

void trace_with_noise(Trace *t, uint64_t seed) {
    t->after_evaluation = add_noise_to_result;
    t->evaluation_user = arena_copy(t->arena, &seed, sizeof seed);
}
