// The table of dtypes, and the loading, storing and conversion of single elements.
#include "lib/tensor/dtype.h"

#include <math.h>

static const struct {
    const char *name, *torch_name;
    size_t size;
    Range range;
} dtypes[DTYPE_COUNT] = {
    [SJ_BOOL] = {"b8", "bool", 1, {0, 1}},
    [SJ_U8] = {"u8", "uint8", 1, {0, UINT8_MAX}},
    [SJ_I8] = {"i8", "int8", 1, {INT8_MIN, INT8_MAX}},
    [SJ_I16] = {"i16", "int16", 2, {INT16_MIN, INT16_MAX}},
    [SJ_I32] = {"i32", "int32", 4, {INT32_MIN, INT32_MAX}},
    [SJ_I64] = {"i64", "int64", 8, {INT64_MIN, INT64_MAX}},
    [SJ_F16] = {"f16", "float16", 2},
    [SJ_BF16] = {"bf16", "bfloat16", 2},
    [SJ_F32] = {"f32", "float32", 4},
    [SJ_F64] = {"f64", "float64", 8},
    [SJ_C64] = {"c64", "complex64", 8},
    [SJ_C128] = {"c128", "complex128", 16},
};

const char *sj_dtype_name(sj_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].name : NULL;
}

size_t sj_dtype_size(sj_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].size : 0;
}

void dtype_check(sj_dtype dtype) {
    REQUIRE(sj_dtype_size(dtype), SJ_ERROR_DTYPE, "%d is not a dtype", (int)dtype);
}

const char *dtype_torch_name(sj_dtype dtype) {
    return dtypes[dtype].torch_name;
}

sj_dtype dtype_promote(sj_dtype a, sj_dtype b) {
    sj_dtype low = MIN(a, b), high = MAX(a, b);
    if (low == SJ_U8 && high == SJ_I8) return SJ_I16;
    if (low == SJ_F16 && high == SJ_BF16) return SJ_F32;
    return low == SJ_F64 && high == SJ_C64 ? SJ_C128 : high;
}

Number dtype_lowest(sj_dtype dtype) {
    return dtype_is_real(dtype) ? (Number){.real = -INFINITY} : (Number){dtypes[dtype].range.low};
}

Number dtype_highest(sj_dtype dtype) {
    return dtype_is_real(dtype) ? (Number){.real = INFINITY} : (Number){dtypes[dtype].range.high};
}

// The two 16-bit formats, which differ only in where the exponent ends.
static int fraction_bits(sj_dtype dtype) {
    return dtype == SJ_F16 ? 10 : 7;
}

static double half_decode(uint16_t bits, int fraction) {
    int top = 0x7fff >> fraction, exponent = (bits & 0x7fff) >> fraction,
        digits = bits & ((1 << fraction) - 1);
    double magnitude =
        ldexp(exponent ? digits + (1 << fraction) : digits, MAX(exponent, 1) - top / 2 - fraction);
    if (exponent == top) magnitude = digits ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t half_encode(float value, int fraction) {
    int top = 0x7fff >> fraction, bias = top / 2, infinity = top << fraction,
        sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value)) return infinity | 1 << (fraction - 1);
    if (isinf(value)) return sign | infinity;
    int exponent = value == 0 ? 1 : MAX(ilogbf(value) + bias, 1);
    int digits = (int)nearbyint(ldexp(fabsf(value), fraction + bias - exponent));
    return sign | MIN(((exponent - 1) << fraction) + digits, infinity);
}

Number element_load(const void *base, sj_dtype dtype, int64_t index) {
    switch (dtype) {
    case SJ_BOOL: return (Number){((const uint8_t *)base)[index] != 0};
    case SJ_U8: return (Number){((const uint8_t *)base)[index]};
    case SJ_I8: return (Number){((const int8_t *)base)[index]};
    case SJ_I16: return (Number){((const int16_t *)base)[index]};
    case SJ_I32: return (Number){((const int32_t *)base)[index]};
    case SJ_I64: return (Number){((const int64_t *)base)[index]};
    case SJ_F32: return (Number){.real = ((const float *)base)[index]};
    case SJ_F64: return (Number){.real = ((const double *)base)[index]};
    case SJ_C64:
    case SJ_C128: return element_load(base, dtype_part(dtype), 2 * index);
    default: return (Number){.real = half_decode(((const uint16_t *)base)[index], fraction_bits(dtype))};
    }
}

void element_store(void *base, sj_dtype dtype, int64_t index, Number value) {
    switch (dtype) {
    case SJ_BOOL: ((uint8_t *)base)[index] = value.integer != 0; break;
    case SJ_U8:
    case SJ_I8: ((uint8_t *)base)[index] = (uint8_t)value.integer; break;
    case SJ_I16: ((uint16_t *)base)[index] = (uint16_t)value.integer; break;
    case SJ_I32: ((uint32_t *)base)[index] = (uint32_t)value.integer; break;
    case SJ_I64: ((int64_t *)base)[index] = value.integer; break;
    case SJ_F32: ((float *)base)[index] = (float)value.real; break;
    case SJ_F64: ((double *)base)[index] = value.real; break;
    case SJ_C64:
    case SJ_C128:
        element_store(base, dtype_part(dtype), 2 * index, value);
        element_store(base, dtype_part(dtype), 2 * index + 1, (Number){0});
        break;
    default: ((uint16_t *)base)[index] = half_encode((float)value.real, fraction_bits(dtype));
    }
}

Number element_convert(Number value, NumberType from, sj_dtype to) {
    to = dtype_part(to);
    if (from != NUMBER_REAL && dtype_is_real(to))
        value.real = to == SJ_F64 ? (double)value.integer : (float)value.integer;
    else if (from == NUMBER_REAL && to == SJ_BOOL)
        value.integer = value.real != 0;
    else if (from == NUMBER_REAL && !dtype_is_real(to))
        value.integer = fabs(value.real) < 0x1p63 ? (int64_t)value.real : INT64_MIN;

    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        int64_t i64;
        float f32;
        double f64;
    } element;
    element_store(&element, to, 0, value);
    return element_load(&element, to, 0);
}
