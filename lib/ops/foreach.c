// The _foreach_ operators: another operator for each item of their lists. Fusion makes them fast.
#include "lib/ops/define.h"

#define EACH(id, name, parameters, base_name, own_traits, text)                            \
    OPERATOR(each_##id, "aten::_foreach_" name "(" parameters ") -> Tensor[]", own_traits, \
             .compose = compose_each, .base = "aten." base_name, .examples = text)
#define EACH_IN_PLACE(id, name, parameters, base_name, text) \
    EACH(id, name, "Tensor[] self" parameters, base_name, OP_HAS_IN_PLACE, TENSORS text)

#define TENSORS "[x[n,2](0.2..0.9), x[](0.2..0.9)]"
#define NUMBERS "[0.5, 3]"

#define UNARY(name) EACH_IN_PLACE(name, #name, "", #name, "")

EACH(clone, "clone", "Tensor[] self, *, MemoryFormat? memory_format=None", "clone", 0, TENSORS);

UNARY(abs);
UNARY(acos);
UNARY(asin);
UNARY(atan);
UNARY(ceil);
UNARY(cos);
UNARY(cosh);
UNARY(erf);
UNARY(exp);
UNARY(expm1);
UNARY(floor);
UNARY(frac);
UNARY(log);
UNARY(log10);
UNARY(log1p);
UNARY(log2);
UNARY(neg);
UNARY(reciprocal);
UNARY(round);
UNARY(rsqrt);
UNARY(sigmoid);
UNARY(sign);
UNARY(sin);
UNARY(sinh);
UNARY(sqrt);
UNARY(tan);
UNARY(tanh);
UNARY(trunc);
UNARY(zero);

#define BINARY(name, base_name, keywords)                                                            \
    EACH_IN_PLACE(name##_list, #name ".List", ", Tensor[] other" keywords, base_name, ", " TENSORS); \
    EACH_IN_PLACE(name##_scalar, #name ".Scalar", ", Scalar scalar", base_name, ", 0.5");            \
    EACH_IN_PLACE(name##_scalars, #name ".ScalarList", ", Scalar[] scalars", base_name, ", " NUMBERS)
#define ALPHA ", *, Scalar alpha=1"

BINARY(add, "add.Tensor", ALPHA);
BINARY(sub, "sub.Tensor", ALPHA);
BINARY(mul, "mul.Tensor", "");
BINARY(div, "div.Tensor", "");
BINARY(maximum, "maximum", "");
BINARY(minimum, "minimum", "");
BINARY(clamp_min, "clamp_min.Tensor", "");
BINARY(clamp_max, "clamp_max.Tensor", "");
EACH_IN_PLACE(add_tensor, "add.Tensor", ", Tensor other" ALPHA, "add.Tensor", ", x[], alpha=2");
EACH_IN_PLACE(mul_tensor, "mul.Tensor", ", Tensor other", "mul.Tensor", ", x[]");
EACH_IN_PLACE(div_tensor, "div.Tensor", ", Tensor other", "div.Tensor", ", x[](1..3)");

EACH_IN_PLACE(pow_list, "pow.List", ", Tensor[] exponent", "pow.Tensor_Tensor", ", " TENSORS);
EACH_IN_PLACE(pow_scalar, "pow.Scalar", ", Scalar exponent", "pow.Tensor_Scalar", ", 2");
EACH_IN_PLACE(pow_scalars, "pow.ScalarList", ", Scalar[] exponent", "pow.Tensor_Scalar", ", " NUMBERS);
// PyTorch differentiates this one with an f32 logarithm, so its example is constant.
EACH(pow_of_scalar, "pow.ScalarAndTensor", "Scalar self, Tensor[] exponent", "pow.Scalar", 0,
     "0.9, [const x[n,2], const x[]]");

#define SCALED(name)                                                                                      \
    EACH_IN_PLACE(name##_scalar, #name ".Scalar", ", Tensor[] tensor1, Tensor[] tensor2, Scalar value=1", \
                  #name, ", " TENSORS ", " TENSORS ", 3");                                                \
    EACH_IN_PLACE(name##_scalars, #name ".ScalarList",                                                    \
                  ", Tensor[] tensor1, Tensor[] tensor2, Scalar[] scalars", #name,                        \
                  ", " TENSORS ", " TENSORS ", " NUMBERS)

SCALED(addcmul);
SCALED(addcdiv);

EACH_IN_PLACE(lerp_list, "lerp.List", ", Tensor[] tensors1, Tensor[] weights", "lerp.Tensor",
              ", " TENSORS ", " TENSORS);
EACH_IN_PLACE(lerp_scalar, "lerp.Scalar", ", Tensor[] tensors1, Scalar weight", "lerp.Scalar",
              ", " TENSORS ", 0.1");
EACH_IN_PLACE(lerp_scalars, "lerp.ScalarList", ", Tensor[] tensors1, Scalar[] weight", "lerp.Scalar",
              ", " TENSORS ", " NUMBERS);
EACH_IN_PLACE(copy, "copy", ", Tensor[] src, bool non_blocking=False", "copy", ", [x[n,2], f32[]]");
EACH(max, "max", "Tensor[] self", "max", 0, TENSORS);

COMPOSITE(each_norm,
          "aten::_foreach_norm.Scalar(Tensor[] self, Scalar ord=2, ScalarType? dtype=None) -> Tensor[]",
          .examples = TENSORS "; " TENSORS ", inf; " TENSORS ", 1, torch.float64") {
    Value norms = value_nest(t->arena, VALUE_LIST, args[0].items, args[0].count);
    FOR_EACH (item, norms) *item = Call("aten.linalg_vector_norm", *item, args[1], NONE, false, args[2]);
    return norms;
}
