// Elementary functions as inline code, on scalars or vectors of F32 or F64. None calls a library, or counts
// on a fused multiply-add. All are within 4 ulp, and treat zeros, subnormals, infinities and NaN as C does.
#pragma once

#include "jit/ssa/builder.h"

// math_exact.c

Ref math_copysign(Ref magnitude, Ref sign);
Ref math_round(Ref x); // to even
Ref math_floor(Ref x);
Ref math_fmod(Ref x, Ref y);
Ref math_binade(Ref x); // as stepjit.binade

// math_exponential.c

Ref math_exp(Ref x);
// Quicker, for weights: results within a factor of 2 of the normal range's ends may become 0 or infinity.
Ref math_exp_flushed(Ref x);
Ref math_expm1(Ref x);
Ref math_log(Ref x);
Ref math_log1p(Ref x);
Ref math_log2(Ref x);
Ref math_pow(Ref x, Ref y);
Ref math_tanh(Ref x);
Ref math_erf(Ref x);

// math_circular.c

Ref math_sin(Ref x);
Ref math_cos(Ref x);
Ref math_tan(Ref x);
Ref math_atan2(Ref y, Ref x);

// math_series.c. As the primitives of these names, whose errors grow with their turns.

Ref math_chebyshev(Ref x, Ref degree, Ref first);
Ref math_hermite(Ref x, Ref degree, Ref variance);
Ref math_laguerre(Ref x, Ref degree);
Ref math_legendre(Ref x, Ref degree);
Ref math_gamma_expansion(Ref a, Ref x, Ref terms);
Ref math_power_sum(Ref start, Ref exponent, Ref terms);

// philox.c. As philox() does, on i64.
Ref math_philox(Ref seed, Ref draw, Ref position);
