// Conversions among dtypes. Where a target has no instructions for half precision they are written out, since
// LLVM would call a library.
#include <math.h>

#include "jit/kernels/elements.h"

Element memory_element(sj_dtype dtype) {
    static const Element elements[] = {
        [SJ_BOOL] = I8, [SJ_U8] = I8,   [SJ_I8] = I8,    [SJ_I16] = I16, [SJ_I32] = I32,
        [SJ_I64] = I64, [SJ_F16] = I16, [SJ_BF16] = I16, [SJ_F32] = F32, [SJ_F64] = F64};
    return elements[dtype];
}

Element register_element(sj_dtype dtype) {
    return dtype == SJ_BOOL ? I1 : memory_element(dtype_arithmetic(dtype));
}

// Adds what rounds to nearest even, once the low `bits` bits are dropped.
static Ref add_rounding(Ref integer, int bits) {
    Ref is_odd = ssa_and(ssa_lshr(integer, bits), 1);
    return ssa_add(integer, ssa_add(is_odd, (1 << (bits - 1)) - 1));
}

// The high half of these 32 bits is the nearest bf16.
static Ref nearest_bf16(Ref value) {
    return ssa_select(ssa_ne(value, value), 0x7fc00000, add_rounding(ssa_bitcast(value, I32), 16));
}

enum {
    F16_SHIFT = 23 - 10,
    F16_REBIAS = (127 - 15) << 23,
    F16_INFINITY = 0x7c00,
    F16_SMALLEST_NORMAL = 0x0400
};

static bool has_f16_instructions(Ref value) {
    return function_of(value)->module->converts_f16;
}

static Ref encode_f16(Ref value) {
    Ref magnitude = ssa_abs(value), sign = ssa_and(ssa_lshr(ssa_bitcast(value, I32), 16), 0x8000);
    Ref normal = ssa_min(
        ssa_lshr(add_rounding(ssa_sub(ssa_bitcast(magnitude, I32), F16_REBIAS), F16_SHIFT), F16_SHIFT),
        F16_INFINITY);
    // Next to 0.5, an f32's last place is that of an f16 subnormal, so the addition does the rounding.
    Ref subnormal = ssa_and(ssa_bitcast(ssa_add(magnitude, 0.5), I32), 0x7ff);
    return ssa_select(ssa_ne(value, value), 0x7e00,
                      ssa_or(sign, ssa_select(ssa_lt(magnitude, 0x1p-14), subnormal, normal)));
}

static Ref decode_f16(Ref bits) {
    Ref magnitude = ssa_and(bits, 0x7fff), sign = ssa_shl(ssa_and(bits, 0x8000), 16);
    Ref normal = ssa_add(ssa_shl(magnitude, F16_SHIFT), F16_REBIAS);
    Ref subnormal = ssa_bitcast(ssa_mul(ssa_convert(magnitude, F32), 0x1p-24), I32);
    Ref finite = ssa_select(ssa_lt(magnitude, F16_SMALLEST_NORMAL), subnormal, normal);
    return ssa_bitcast(
        ssa_or(sign, ssa_select(ssa_lt(magnitude, F16_INFINITY), finite, ssa_add(normal, F16_REBIAS))), F32);
}

// Adding 2^13 times the number's power of two makes an f32's last place equal to the number's last place as
// an f16. So adding that and subtracting it again rounds the number to f16.
static Ref round_to_f16(Ref value) {
    Ref magnitude = ssa_abs(value), sign = ssa_and(ssa_bitcast(value, I32), INT32_MIN);
    Ref power = ssa_bitcast(ssa_and(ssa_bitcast(value, I32), 0x7f800000), F32);
    Ref shift = ssa_mul(ssa_min(ssa_max(power, 0x1p-14), 0x1p16), 0x1p13);
    Ref rounded = ssa_sub(ssa_add(magnitude, shift), shift);
    rounded = ssa_select(ssa_gt(rounded, 65504.0), (double)INFINITY, rounded);
    return ssa_bitcast(ssa_or(ssa_bitcast(rounded, I32), sign), F32);
}

Ref decode(Ref stored, sj_dtype dtype) {
    switch (dtype) {
    case SJ_BOOL: return ssa_ne(stored, 0);
    case SJ_BF16: return ssa_bitcast(ssa_shl(ssa_widen(stored, I32), 16), F32);
    case SJ_F16:
        return has_f16_instructions(stored) ? ssa_from_f16(stored) : decode_f16(ssa_widen(stored, I32));
    default: return stored;
    }
}

Ref encode(Ref value, sj_dtype dtype) {
    switch (dtype) {
    case SJ_BOOL: return ssa_widen(value, I8);
    case SJ_BF16: return ssa_convert(ssa_lshr(nearest_bf16(value), 16), I16);
    case SJ_F16: return has_f16_instructions(value) ? ssa_to_f16(value) : ssa_convert(encode_f16(value), I16);
    default: return value;
    }
}

Ref convert(Ref value, sj_dtype from, sj_dtype to) {
    if (from == to) return value;
    if (to == SJ_BOOL) return ssa_ne(value, 0);
    Element element = register_element(to);
    if (from == SJ_BOOL) return ssa_select(value, ssa_real(function_of(value), scalar_of(element), 1), 0);
    if (from == SJ_U8) value = ssa_widen(value, I32);
    if (dtype_is_real(from) && !dtype_is_real(to))
        value = ssa_select(ssa_lt(ssa_abs(value), 0x1p63), ssa_convert(value, I64), INT64_MIN);
    value = ssa_convert(value, element);
    if (to == SJ_BF16) return ssa_bitcast(ssa_and(nearest_bf16(value), -0x10000), F32);
    if (to != SJ_F16) return value;
    return has_f16_instructions(value) ? ssa_from_f16(ssa_to_f16(value)) : round_to_f16(value);
}
