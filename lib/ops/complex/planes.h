// Complex numbers as *planes*: their real and their imaginary parts, as two real values.
//
// Only stepjit.parts takes a complex tensor apart, and only aten.complex puts one together. All arithmetic is
// a composition between the two, so its evaluation and its gradient follow from those of real operators. The
// gradient of a complex value is that of its real part plus i times that of its imaginary part, as in
// PyTorch.
#pragma once

#include "lib/ops/define.h"

// Each is a tensor or a number.
typedef struct Planes {
    Value re, im; // `im` is None for a real operand, which saves the arithmetic on its zeros
} Planes;

// Of a tensor or a number, real or not. Tensors get the precision of `dtype`.
Planes planes_of(Trace *t, Value x, sj_dtype dtype);
// The same, but both are tensors, with the sizes of `x`.
Planes tensor_planes_of(Trace *t, Value x, sj_dtype dtype);
// A tensor of `dtype`, even if both planes are numbers.
Value join_planes(Trace *t, Planes z, sj_dtype dtype);
// The same, laid out as the result of a pointwise operator on these operands.
Value join_pointwise(Trace *t, Planes z, sj_dtype dtype, const Value *operands, int count);

// `product` names an operator that is linear in both of its operands.
Planes planes_product(Trace *t, const char *product, Planes z, Planes w);
Planes planes_multiply(Trace *t, Planes z, Planes w);
Planes planes_divide(Trace *t, Planes z, Planes w);

// For a function with a complex derivative: the conjugate of what its rule for reals makes of the conjugate
// of the gradient.
Gradient holomorphic_gradient;
