// Elementary functions as inline code, on scalars or vectors of F32 or F64. None branches or calls a library.
// All are within 4 ulp, and treat zeros, subnormals, infinities and NaN as C does.
#pragma once

#include "jit/ssa/builder.h"

Ref math_exp(Ref x);
Ref math_log(Ref x);

// coefficients[0] + coefficients[1] * x + ...
Ref math_polynomial(Ref x, const double *coefficients, int count);

// philox.c. As philox() does, on i64.
Ref math_philox(Ref seed, Ref draw, Ref position);
