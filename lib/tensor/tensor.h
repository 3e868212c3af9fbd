// Tensors in memory, as the rest of the library sees them.
#pragma once

#include <stdatomic.h>

#include "lib/tensor/dtype.h"

// No tensor holds or spans more, which keeps every address computation far from overflow.
#define MAX_TENSOR_BYTES (INT64_C(1) << 56)

// The bytes that one or more tensors view.
typedef struct Memory {
    atomic_int references;
    char *bytes;
    size_t size;
    void (*release)(void *owner); // of bytes that are not ours; may be NULL
    void *owner;
    bool is_fake; // then `bytes` only serves to tell offsets
    bool is_read_only;
} Memory;

Memory *memory_create(size_t size); // aligned to a cache line, and not cleared
Memory *memory_borrow(void *bytes, size_t size, void (*release)(void *owner), void *owner);
Memory *memory_fake(size_t size);
Memory *memory_retain(Memory *memory);
void memory_release(Memory *memory); // accepts NULL

// Elements in memory, owned by someone else.
typedef struct Array {
    void *data; // the first element
    sj_dtype dtype;
    int rank;
    int64_t sizes[SJ_MAX_RANK], strides[SJ_MAX_RANK];
    bool is_conjugate; // it shows the conjugates of what its memory holds; never so in an sj_tensor
} Array;

// Checks the dtype and the geometry, overflow included. NULL strides are contiguous. Leaves `data` NULL.
Array array_describe(sj_dtype dtype, int rank, const int64_t *sizes, const int64_t *strides);
int64_t array_count(const Array *array);
bool array_same_sizes(const Array *a, const Array *b);
bool array_is_contiguous(const Array *array);
// The bytes from the first element to the end of the last.
size_t array_span(const Array *array);
// The offset of a position. The array is broadcast to `rank` dimensions, which `index` has.
int64_t array_offset(const Array *array, const int64_t *index, int rank);
Number array_load(const Array *array, const int64_t *index, int rank);
void array_store(const Array *array, const int64_t *index, Number value);
// The reals in the memory of complex numbers, with a last dimension of 2. Any other array comes back as it
// is.
Array array_as_pairs(const Array *array);
// The real (0) or the imaginary (1) parts in the memory of complex numbers.
Array array_part(const Array *array, int part);
// Broadcasts and converts. The two must not overlap.
void array_copy(const Array *destination, const Array *source);
bool index_next(int64_t *index, const Array *array);

// Visits the positions of an array in row-major order.
#define FOR_POSITIONS(index, array)                                               \
    for (int64_t index[SJ_MAX_RANK] = {0}, more_ = array_count(array) > 0; more_; \
         more_ = index_next(index, array))

struct sj_tensor {
    atomic_int references;
    bool requires_grad;
    Memory *memory;
    Array array;
};

// `array` is valid and lies in `memory`, of which the tensor takes a reference of its own.
sj_tensor *tensor_over(Memory *memory, const Array *array);
// New memory of that geometry, not cleared.
sj_tensor *tensor_allocate(const Array *geometry);
sj_tensor *tensor_zeros(sj_dtype dtype, int rank, const int64_t *sizes);
// Fails if it is NULL or fake. Whatever touches the elements of a user's tensor asks this first.
void tensor_require_data(const sj_tensor *tensor);
// The same, and fails if it is read-only.
void tensor_require_writable(const sj_tensor *tensor);
// Elements from the start of its memory.
int64_t tensor_offset(const sj_tensor *tensor);
