// Element types: their properties, PyTorch's promotion rules, and single elements in memory.
#pragma once

#include "lib/sym/sym.h"

enum { DTYPE_COUNT = SJ_C128 + 1 };

static inline bool dtype_is_complex(sj_dtype dtype) {
    return dtype >= SJ_C64;
}

// Real or complex, and so able to have a gradient.
static inline bool dtype_is_inexact(sj_dtype dtype) {
    return dtype >= SJ_F16;
}

static inline bool dtype_is_real(sj_dtype dtype) {
    return dtype_is_inexact(dtype) && !dtype_is_complex(dtype);
}

// Of a complex number's two parts. Any other dtype is its own one part.
static inline sj_dtype dtype_part(sj_dtype dtype) {
    return dtype == SJ_C64 ? SJ_F32 : dtype == SJ_C128 ? SJ_F64 : dtype;
}

// The complex dtype of the same precision, or else the narrower one.
static inline sj_dtype dtype_complex(sj_dtype dtype) {
    return dtype_part(dtype) == SJ_F64 ? SJ_C128 : SJ_C64;
}

// Of a complex dtype, that of its parts.
static inline NumberType dtype_category(sj_dtype dtype) {
    return dtype_is_inexact(dtype) ? NUMBER_REAL : dtype == SJ_BOOL ? NUMBER_BOOL : NUMBER_INT;
}

// Whether `to` is as high as `from` among bools, integers, reals and complex numbers.
static inline bool dtype_can_hold(sj_dtype to, sj_dtype from) {
    return dtype_is_complex(to) || (!dtype_is_complex(from) && dtype_category(from) <= dtype_category(to));
}

// The dtype that holds any number of a category.
static inline sj_dtype dtype_widest(NumberType category) {
    return category == NUMBER_REAL ? SJ_F64 : category == NUMBER_INT ? SJ_I64 : SJ_BOOL;
}

// The dtype of a tensor that is made from a number.
static inline sj_dtype dtype_default(NumberType category) {
    return category == NUMBER_REAL ? SJ_F32 : dtype_widest(category);
}

// Half-precision arithmetic is done in f32.
static inline sj_dtype dtype_arithmetic(sj_dtype dtype) {
    return dtype == SJ_F16 || dtype == SJ_BF16 ? SJ_F32 : dtype;
}

void dtype_check(sj_dtype dtype);
const char *dtype_torch_name(sj_dtype dtype); // "float32"
sj_dtype dtype_promote(sj_dtype a, sj_dtype b);
// Infinite for real dtypes.
Number dtype_lowest(sj_dtype dtype);
Number dtype_highest(sj_dtype dtype);

// An element of a real dtype is held in Number.real, any other in Number.integer. Conversion rounds to
// nearest even among reals, wraps among integers, and truncates a real to i64 first (INT64_MIN if it does not
// fit). A complex element is loaded as its real part, and stored with an imaginary part of 0.
Number element_convert(Number value, NumberType from, sj_dtype to);
Number element_load(const void *base, sj_dtype dtype, int64_t index);
// `value` is of the dtype's category.
void element_store(void *base, sj_dtype dtype, int64_t index, Number value);
