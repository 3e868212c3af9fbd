// Tensors: strided arrays in memory, counted by reference.
//
// Each function here that returns a tensor gives the caller a reference. A tensor's dtype, sizes and strides
// never change. References may be taken and released from any thread; access to the elements is for the
// caller to synchronise.
#ifndef STEPJIT_TENSOR_H
#define STEPJIT_TENSOR_H

#include <stepjit/core.h>

#define SJ_MAX_RANK 16 // in every version

typedef SJ_ENUM_(sj_dtype) {
    SJ_BOOL,
    SJ_U8,
    SJ_I8,
    SJ_I16,
    SJ_I32,
    SJ_I64,
    SJ_F16,
    SJ_BF16,
    SJ_F32,
    SJ_F64,
    SJ_C64,  // a real and an imaginary part of f32, laid out as C's float complex
    SJ_C128, // the same of f64
} sj_dtype;

// "f32", "i64", ...; NULL for a value that is no dtype.
SJ_API const char *sj_dtype_name(sj_dtype dtype);
// Bytes an element; 0 for a value that is no dtype.
SJ_API size_t sj_dtype_size(sj_dtype dtype);

typedef struct sj_tensor sj_tensor;

// A contiguous tensor of zeros.
SJ_API sj_tensor *sj_tensor_create(sj_dtype dtype, int rank, const int64_t *sizes);

// A tensor over the caller's memory, which must outlive it, its views and the results that alias it. Strides
// count elements and are not negative; NULL means contiguous.
SJ_API sj_tensor *sj_tensor_wrap(void *data, sj_dtype dtype, int rank, const int64_t *sizes,
                                 const int64_t *strides);

// A tensor without elements, of any size, to trace with. It and its views can be neither read nor written,
// and their data is NULL.
SJ_API sj_tensor *sj_tensor_fake(sj_dtype dtype, int rank, const int64_t *sizes, const int64_t *strides);

// Another view of `base`'s memory, which it keeps alive, starting `offset` elements after its first one.
SJ_API sj_tensor *sj_tensor_view(sj_tensor *base, int rank, const int64_t *sizes, const int64_t *strides,
                                 int64_t offset);

// The view of `length` entries of dimension `dim`, from `start`.
SJ_API sj_tensor *sj_tensor_narrow(sj_tensor *base, int dim, int64_t start, int64_t length);

// The view of a complex tensor's parts: its reals, with a last dimension of 2.
SJ_API sj_tensor *sj_tensor_view_as_real(sj_tensor *base);

// A contiguous copy.
SJ_API sj_tensor *sj_tensor_clone(const sj_tensor *tensor);

// Both accept NULL.
SJ_API sj_tensor *sj_tensor_retain(sj_tensor *tensor);
SJ_API void sj_tensor_release(sj_tensor *tensor);

// These cannot fail, and so do not accept NULL. Nor does sj_tensor_requires_grad.
SJ_API sj_dtype sj_tensor_dtype(const sj_tensor *tensor);
SJ_API int sj_tensor_rank(const sj_tensor *tensor);
SJ_API const int64_t *sj_tensor_sizes(const sj_tensor *tensor);
SJ_API const int64_t *sj_tensor_strides(const sj_tensor *tensor);
SJ_API int64_t sj_tensor_numel(const sj_tensor *tensor);
// The address of the first element.
SJ_API void *sj_tensor_data(const sj_tensor *tensor);

// The element at a position in row-major order, converted; NaN past either end. A complex element gives
// its real part, and is set to a real number.
SJ_API double sj_tensor_get(const sj_tensor *tensor, int64_t position);
SJ_API sj_status sj_tensor_set(sj_tensor *tensor, int64_t position, double value);

// Whether sj_backward computes a gradient for it. Only floating-point and complex tensors can have one.
SJ_API bool sj_tensor_requires_grad(const sj_tensor *tensor);
SJ_API sj_status sj_tensor_set_requires_grad(sj_tensor *tensor, bool requires_grad);

#endif
