// Reference-counted memory and tensors, and the public functions on tensors.
#include "lib/tensor/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/poison.h"

Memory *memory_create(size_t size) {
    REQUIRE(size < PTRDIFF_MAX / 2, SJ_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", size);
    Memory *memory = allocate(sizeof *memory + CACHE_LINE + size);
    char *after = (char *)(memory + 1);
    *memory = (Memory){1, after + -(uintptr_t)after % CACHE_LINE, size};
    poison(after, CACHE_LINE + size);
    unpoison(memory->bytes, size);
    return memory;
}

Memory *memory_borrow(void *bytes, size_t size, void (*release)(void *owner), void *owner) {
    Memory *memory = allocate(sizeof *memory);
    *memory = (Memory){1, bytes, size, release, owner};
    return memory;
}

Memory *memory_fake(size_t size) {
    // No process has this address, nor any up to the largest tensor's size beyond it.
    Memory *memory =
        memory_borrow((void *)(UINT64_C(1) << 62), size, NULL, NULL); // NOLINT(performance-no-int-to-ptr)
    memory->is_fake = true;
    return memory;
}

Memory *memory_retain(Memory *memory) {
    atomic_fetch_add_explicit(&memory->references, 1, memory_order_relaxed);
    return memory;
}

void memory_release(Memory *memory) {
    if (!memory || atomic_fetch_sub(&memory->references, 1) > 1) return;
    if (memory->release) memory->release(memory->owner);
    free(memory);
}

sj_tensor *tensor_over(Memory *memory, const Array *array) {
    sj_tensor *tensor = allocate(sizeof *tensor);
    atomic_init(&tensor->references, 1);
    tensor->requires_grad = false;
    tensor->memory = memory_retain(memory);
    tensor->array = *array;
    return tensor;
}

// Takes over the caller's reference to `memory`.
static sj_tensor *tensor_at_start(Memory *memory, const Array *geometry) {
    DEFER(memory_release, memory);
    sj_tensor *tensor = tensor_over(memory, geometry);
    tensor->array.data = memory->bytes;
    return tensor;
}

sj_tensor *tensor_allocate(const Array *geometry) {
    return tensor_at_start(memory_create(array_span(geometry)), geometry);
}

sj_tensor *tensor_zeros(sj_dtype dtype, int rank, const int64_t *sizes) {
    Array geometry = array_describe(dtype, rank, sizes, NULL);
    sj_tensor *tensor = tensor_allocate(&geometry);
    memset(tensor->array.data, 0, tensor->memory->size);
    return tensor;
}

void tensor_require_data(const sj_tensor *tensor) {
    REQUIRE_GIVEN(tensor);
    REQUIRE(!tensor->memory->is_fake, SJ_ERROR_ARGUMENT,
            "a fake tensor has no elements; it only serves for tracing");
}

void tensor_require_writable(const sj_tensor *tensor) {
    tensor_require_data(tensor);
    REQUIRE(!tensor->memory->is_read_only, SJ_ERROR_ARGUMENT, "the tensor is read-only");
}

int64_t tensor_offset(const sj_tensor *tensor) {
    return ((char *)tensor->array.data - tensor->memory->bytes) / (int64_t)sj_dtype_size(tensor->array.dtype);
}

sj_tensor *sj_tensor_create(sj_dtype dtype, int rank, const int64_t *sizes) {
    TRY(NULL);
    return tensor_zeros(dtype, rank, sizes);
}

sj_tensor *sj_tensor_wrap(void *data, sj_dtype dtype, int rank, const int64_t *sizes,
                          const int64_t *strides) {
    TRY(NULL);
    Array geometry = array_describe(dtype, rank, sizes, strides);
    if (array_count(&geometry)) REQUIRE_GIVEN(data);
    REQUIRE((uintptr_t)data % sj_dtype_size(dtype_part(dtype)) == 0, SJ_ERROR_ARGUMENT,
            "the data is not aligned for %s", sj_dtype_name(dtype));
    return tensor_at_start(memory_borrow(data, array_span(&geometry), NULL, NULL), &geometry);
}

sj_tensor *sj_tensor_fake(sj_dtype dtype, int rank, const int64_t *sizes, const int64_t *strides) {
    TRY(NULL);
    Array geometry = array_describe(dtype, rank, sizes, strides);
    return tensor_at_start(memory_fake(array_span(&geometry)), &geometry);
}

sj_tensor *sj_tensor_view(sj_tensor *base, int rank, const int64_t *sizes, const int64_t *strides,
                          int64_t offset) {
    TRY(NULL);
    REQUIRE_GIVEN(base);
    Array view = array_describe(base->array.dtype, rank, sizes, strides);
    int64_t item = (int64_t)sj_dtype_size(view.dtype), first = tensor_offset(base);
    int64_t room = (int64_t)base->memory->size / item - (int64_t)array_span(&view) / item;
    if (array_count(&view) == 0) offset = 0;
    REQUIRE(offset >= -first && offset <= room - first, SJ_ERROR_SHAPE,
            "a view of %zu bytes at element %" PRId64 " lies outside the tensor's %zu bytes",
            array_span(&view), offset, base->memory->size);
    view.data = offset ? (char *)base->array.data + offset * item : base->array.data;
    return tensor_over(base->memory, &view);
}

sj_tensor *sj_tensor_narrow(sj_tensor *base, int dim, int64_t start, int64_t length) {
    TRY(NULL);
    REQUIRE_GIVEN(base);
    Array view = base->array;
    REQUIRE(dim >= 0 && dim < view.rank, SJ_ERROR_SHAPE, "a tensor of rank %d has no dimension %d", view.rank,
            dim);
    REQUIRE(start >= 0 && length >= 0 && length <= view.sizes[dim] - start, SJ_ERROR_SHAPE,
            "%" PRId64 " entries from %" PRId64 " do not fit in a size of %" PRId64, length, start,
            view.sizes[dim]);
    view.sizes[dim] = length;
    return sj_tensor_view(base, view.rank, view.sizes, view.strides, start * view.strides[dim]);
}

sj_tensor *sj_tensor_view_as_real(sj_tensor *base) {
    TRY(NULL);
    REQUIRE_GIVEN(base);
    REQUIRE(dtype_is_complex(base->array.dtype), SJ_ERROR_DTYPE, "expected a complex tensor, got one of %s",
            sj_dtype_name(base->array.dtype));
    Array pairs = array_as_pairs(&base->array);
    return tensor_over(base->memory, &pairs);
}

sj_tensor *sj_tensor_clone(const sj_tensor *tensor) {
    TRY(NULL);
    tensor_require_data(tensor);
    sj_tensor *clone = tensor_zeros(tensor->array.dtype, tensor->array.rank, tensor->array.sizes);
    array_copy(&clone->array, &tensor->array);
    return clone;
}

sj_tensor *sj_tensor_retain(sj_tensor *tensor) {
    if (tensor) atomic_fetch_add_explicit(&tensor->references, 1, memory_order_relaxed);
    return tensor;
}

void sj_tensor_release(sj_tensor *tensor) {
    if (!tensor || atomic_fetch_sub(&tensor->references, 1) > 1) return;
    memory_release(tensor->memory);
    free(tensor);
}

sj_dtype sj_tensor_dtype(const sj_tensor *tensor) {
    return tensor->array.dtype;
}

int sj_tensor_rank(const sj_tensor *tensor) {
    return tensor->array.rank;
}

const int64_t *sj_tensor_sizes(const sj_tensor *tensor) {
    return tensor->array.sizes;
}

const int64_t *sj_tensor_strides(const sj_tensor *tensor) {
    return tensor->array.strides;
}

int64_t sj_tensor_numel(const sj_tensor *tensor) {
    return array_count(&tensor->array);
}

void *sj_tensor_data(const sj_tensor *tensor) {
    return tensor->memory->is_fake ? NULL : tensor->array.data;
}

static int64_t offset_of_position(const sj_tensor *tensor, int64_t position) {
    tensor_require_data(tensor);
    const Array *array = &tensor->array;
    REQUIRE(position >= 0 && position < array_count(array), SJ_ERROR_VALUE,
            "position %" PRId64 " is outside a tensor of %" PRId64 " elements", position, array_count(array));
    int64_t offset = 0;
    for (int d = array->rank - 1; d >= 0; position /= array->sizes[d--])
        offset += position % array->sizes[d] * array->strides[d];
    return offset;
}

double sj_tensor_get(const sj_tensor *tensor, int64_t position) {
    TRY(NAN);
    int64_t offset = offset_of_position(tensor, position);
    Number value = element_load(tensor->array.data, tensor->array.dtype, offset);
    return dtype_is_inexact(tensor->array.dtype) ? value.real : (double)value.integer;
}

sj_status sj_tensor_set(sj_tensor *tensor, int64_t position, double value) {
    TRY_STATUS();
    tensor_require_writable(tensor);
    int64_t offset = offset_of_position(tensor, position);
    sj_dtype dtype = tensor->array.dtype;
    element_store(tensor->array.data, dtype, offset,
                  element_convert((Number){.real = value}, NUMBER_REAL, dtype));
    return SJ_OK;
}

bool sj_tensor_requires_grad(const sj_tensor *tensor) {
    return tensor->requires_grad;
}

sj_status sj_tensor_set_requires_grad(sj_tensor *tensor, bool requires_grad) {
    TRY_STATUS();
    REQUIRE_GIVEN(tensor);
    REQUIRE(!requires_grad || dtype_is_inexact(tensor->array.dtype), SJ_ERROR_DTYPE,
            "only floating-point tensors can require a gradient, and this one is %s",
            sj_dtype_name(tensor->array.dtype));
    tensor->requires_grad = requires_grad;
    return SJ_OK;
}
