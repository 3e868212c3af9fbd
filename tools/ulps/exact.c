#include "tools/ulps/exact.h"

#include <float.h>
#include <math.h>

#include "lib/base/containers.h"

static long double rsqrt_exactly(long double x) {
    return 1 / sqrtl(x);
}

const Elementary elementaries[] = {
    {"aten.exp", expl, NULL, 4, 750},
    {"aten.expm1", expm1l, NULL, 4, 750},
    {"aten.log", logl, NULL, 4, 4},
    {"aten.log1p", log1pl, NULL, 4, 4},
    {"aten.log2", log2l, NULL, 4, 4},
    {"aten.tanh", tanhl, NULL, 4, 25},
    {"aten.erf", erfl, NULL, 4, 7},
    {"aten.sin", sinl, NULL, 4, 2e6},
    {"aten.cos", cosl, NULL, 4, 2e6},
    {"aten.tan", tanl, NULL, 4, 2e6},
    {"aten.floor", floorl, NULL, 0, 1e8},
    {"aten.round", nearbyintl, NULL, 0, 1e8},
    {"aten.atan2", NULL, atan2l, 4, 4},
    {"aten.pow.Tensor_Tensor", NULL, powl, 4, 40},
    {"aten.fmod.Tensor", NULL, fmodl, 0, 1e9},
    {"aten.copysign.Tensor", NULL, copysignl, 0, 4},
    // Compositions
    {"aten.rsqrt", rsqrt_exactly, NULL, 4, 4},
    {"aten.exp2", exp2l, NULL, 4, 1100},
    {"aten.log10", log10l, NULL, 4, 4},
    {"aten.asin", asinl, NULL, 4, 1},
    {"aten.acos", acosl, NULL, 4, 1},
    {"aten.atan", atanl, NULL, 4, 4},
    {"aten.sinh", sinhl, NULL, 4, 750},
    {"aten.cosh", coshl, NULL, 4, 750},
    {"aten.asinh", asinhl, NULL, 4, 4},
    {"aten.acosh", acoshl, NULL, 4, 4},
    {"aten.atanh", atanhl, NULL, 4, 1},
    {"aten.ceil", ceill, NULL, 0, 1e8},
    {"aten.trunc", truncl, NULL, 0, 1e8},
};
const int elementary_count = COUNT_OF(elementaries);

sj_value elementary_apply(sj_trace *trace, const sj_value *args, void *user) {
    const Elementary *function = user;
    return sj_apply_at(SJ_HERE, function->name, args, function->binary ? 2 : 1);
}

double ulps_between(double actual, long double exact, sj_dtype dtype) {
    bool is_single = dtype == SJ_F32;
    double rounded = is_single ? (float)exact : (double)exact;
    if (isnan(rounded) || isnan(actual)) return isnan(rounded) && isnan(actual) ? 0 : INFINITY;
    if (!signbit(actual) != !signbit(rounded)) return INFINITY;
    if (actual == rounded) return 0;
    int exponent = MAX(ilogbl(exact), (is_single ? FLT_MIN_EXP : DBL_MIN_EXP) - 1);
    return (double)ldexpl(fabsl(actual - exact), (is_single ? FLT_MANT_DIG : DBL_MANT_DIG) - 1 - exponent);
}
