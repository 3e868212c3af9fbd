// The geometry of arrays, and access to their elements one at a time.
#include <inttypes.h>
#include <string.h>

#include "lib/tensor/tensor.h"

static int64_t checked(int64_t product, int64_t factor, int64_t addend, int64_t limit) {
    bool overflows = __builtin_mul_overflow(product, factor, &product) ||
                     __builtin_add_overflow(product, addend, &product) || product > limit;
    REQUIRE(!overflows, SJ_ERROR_UNSUPPORTED, "the tensor is larger than 2^56 bytes");
    return product;
}

Array array_describe(sj_dtype dtype, int rank, const int64_t *sizes, const int64_t *strides) {
    dtype_check(dtype);
    REQUIRE(rank >= 0 && rank <= SJ_MAX_RANK, SJ_ERROR_SHAPE, "the rank is %d, but must be from 0 to %d",
            rank, SJ_MAX_RANK);
    if (rank) REQUIRE_GIVEN(sizes);
    REQUIRE(rank < SJ_MAX_RANK || !dtype_is_complex(dtype), SJ_ERROR_SHAPE,
            "a complex tensor has at most %d dimensions", SJ_MAX_RANK - 1);
    Array array = {.dtype = dtype, .rank = rank};
    int64_t limit = MAX_TENSOR_BYTES / (int64_t)sj_dtype_size(dtype), count = 1, reach = 0;
    for (int d = rank - 1; d >= 0; d--) {
        array.sizes[d] = sizes[d];
        array.strides[d] = strides ? strides[d] : count;
        REQUIRE(sizes[d] >= 0, SJ_ERROR_SHAPE, "size %d is negative: %" PRId64, d, sizes[d]);
        REQUIRE(array.strides[d] >= 0, SJ_ERROR_SHAPE, "stride %d is negative: %" PRId64, d,
                array.strides[d]);
        count = checked(count, MAX(sizes[d], 1), 0, limit);
        reach = checked(MAX(sizes[d] - 1, 0), array.strides[d], reach, limit);
    }
    return array;
}

int64_t array_count(const Array *array) {
    int64_t count = 1;
    for (int d = 0; d < array->rank; d++) count *= array->sizes[d];
    return count;
}

bool array_same_sizes(const Array *a, const Array *b) {
    return a->rank == b->rank && memcmp(a->sizes, b->sizes, a->rank * sizeof *a->sizes) == 0;
}

bool array_is_contiguous(const Array *array) {
    if (array_count(array) == 0) return true;
    int64_t inside = 1;
    for (int d = array->rank - 1; d >= 0; inside *= array->sizes[d--])
        if (array->sizes[d] > 1 && array->strides[d] != inside) return false;
    return true;
}

size_t array_span(const Array *array) {
    int64_t span = 1;
    for (int d = 0; d < array->rank; d++) {
        if (array->sizes[d] == 0) return 0;
        span += (array->sizes[d] - 1) * array->strides[d];
    }
    return span * sj_dtype_size(array->dtype);
}

int64_t array_offset(const Array *array, const int64_t *index, int rank) {
    int64_t offset = 0;
    for (int d = 0; d < array->rank; d++)
        if (array->sizes[d] != 1) offset += index[rank - array->rank + d] * array->strides[d];
    return offset;
}

Number array_load(const Array *array, const int64_t *index, int rank) {
    return element_load(array->data, array->dtype, array_offset(array, index, rank));
}

void array_store(const Array *array, const int64_t *index, Number value) {
    element_store(array->data, array->dtype, array_offset(array, index, array->rank), value);
}

Array array_part(const Array *array, int part) {
    Array reals = *array;
    reals.dtype = dtype_part(array->dtype);
    reals.is_conjugate = false;
    if (part && array->data) reals.data = (char *)array->data + sj_dtype_size(reals.dtype);
    for (int d = 0; d < array->rank; d++) reals.strides[d] *= 2;
    return reals;
}

Array array_as_pairs(const Array *array) {
    if (!dtype_is_complex(array->dtype)) return *array;
    Array pairs = array_part(array, 0);
    pairs.sizes[pairs.rank] = 2;
    pairs.strides[pairs.rank++] = 1;
    return pairs;
}

// After the real parts have been copied. A complex number is true if either part is.
static void copy_imaginary_parts(const Array *destination, const Array *source) {
    Array from = array_part(source, 1), to = array_part(destination, 1);
    FOR_POSITIONS (index, destination) {
        Number part = array_load(&from, index, destination->rank);
        if (source->is_conjugate != destination->is_conjugate) part.real = -part.real;
        if (dtype_is_complex(destination->dtype)) array_store(&to, index, part);
        if (destination->dtype == SJ_BOOL && part.real != 0) array_store(destination, index, (Number){1});
    }
}

void array_copy(const Array *destination, const Array *source) {
    if (source->dtype == destination->dtype && source->is_conjugate == destination->is_conjugate &&
        array_same_sizes(source, destination) && array_count(source) && array_is_contiguous(source) &&
        array_is_contiguous(destination)) {
        memcpy(destination->data, source->data, array_span(source));
        return;
    }
    FOR_POSITIONS (index, destination) {
        Number value = array_load(source, index, destination->rank);
        if (source->dtype != destination->dtype)
            value = element_convert(value, dtype_category(source->dtype), destination->dtype);
        array_store(destination, index, value);
    }
    if (dtype_is_complex(source->dtype)) copy_imaginary_parts(destination, source);
}

bool index_next(int64_t *index, const Array *array) {
    for (int d = array->rank - 1; d >= 0; d--) {
        if (++index[d] < array->sizes[d]) return true;
        index[d] = 0;
    }
    return false;
}
