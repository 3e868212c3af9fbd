// What operators are defined with. One block defines an operator and enters it in the table:
//
//     COMPOSITE(silu, "aten::silu(Tensor self) -> Tensor", .traits = OP_HAS_IN_PLACE) {
//         return Mul(args[0], Call("aten.sigmoid", args[0]));
//     }
#pragma once

#include "lib/ops/compose.h"

// After the schema come any other fields of Op.
#define OPERATOR(id, ...)                                                                           \
    static const Op id##_definition = {.schema = __VA_ARGS__};                                      \
    static const Op *const id##_entry __attribute__((used, retain, section("stepjit_operators"))) = \
        &id##_definition

// Followed by the composition. Unless its schema or OP_INLINE says otherwise, its result is made a fresh
// dense tensor, by a copy if need be.
#define COMPOSITE(id, ...)                              \
    static Compose id##_compose;                        \
    OPERATOR(id, __VA_ARGS__, .compose = id##_compose); \
    static Value id##_compose(Trace *t, const Op *op, const Value *args)

// Followed by the shape rule.
#define PRIMITIVE(id, ...)                          \
    static Infer id##_infer;                        \
    OPERATOR(id, __VA_ARGS__, .infer = id##_infer); \
    static const Type *id##_infer(Trace *t, const Op *op, const Value *args)

#define EVALUATE(name) static void name(const Op *op, const Value *args, const Type *result)
#define GRADIENT(name) static Value name(Trace *t, const Backward *b, int arg)

// Pointwise primitives. Their expressions are over x, y and z; the first two are followed by the gradient
// rule.
Infer pointwise_infer;
Evaluate pointwise_evaluate;

#define POINTWISE_(id, schema_text, gradient_rule, real_expression, integer_expression, ...)           \
    static double id##_real(double x, double y, double z) {                                            \
        return real_expression;                                                                        \
    }                                                                                                  \
    static int64_t id##_integer(int64_t x, int64_t y, int64_t z) {                                     \
        return integer_expression;                                                                     \
    }                                                                                                  \
    static const Pointwise id##_pointwise = {.real = id##_real, .integer = id##_integer, __VA_ARGS__}; \
    OPERATOR(id, schema_text, .traits = OP_HAS_IN_PLACE, .infer = pointwise_infer,                     \
             .evaluate = pointwise_evaluate, .gradient = (gradient_rule), .pointwise = &id##_pointwise)

// After the expressions come any other fields of Pointwise.
#define ARITHMETIC(id, schema, real, ...)                                                      \
    static Gradient id##_gradient;                                                             \
    POINTWISE_(id, schema, id##_gradient, real, __VA_ARGS__, .promotion = PROMOTE_ARITHMETIC); \
    GRADIENT(id##_gradient)
#define REAL_FUNCTION(id, schema, ...) REAL_FUNCTION_(id, schema, __VA_ARGS__, .promotion = PROMOTE_TO_REAL)
#define REAL_FUNCTION_(id, schema, real, ...)                    \
    static Gradient id##_gradient;                               \
    POINTWISE_(id, schema, id##_gradient, real, 0, __VA_ARGS__); \
    GRADIENT(id##_gradient)
#define COMPARISON(id, schema, expression, ...) \
    POINTWISE_(id, schema, NULL, expression, expression, __VA_ARGS__, .promotion = PROMOTE_COMPARISON)
#define BITWISE(id, schema, ...) POINTWISE_(id, schema, NULL, 0, __VA_ARGS__, .promotion = PROMOTE_BITWISE)

// Integer arithmetic wraps.
#define WRAP(x, operator, y) ((int64_t)((uint64_t)(x) operator(uint64_t)(y)))

// For shape rules. NULL strides are contiguous.
const Type *fresh_tensor(Trace *t, sj_dtype dtype, const Dims *sizes, const Dims *strides);
const Type *view_of(Trace *t, const Type *source, const Dims *sizes, const Dims *strides, const Sym *shift);

// For evaluations: a static number's hint, or a stored value's data, as an array. `cell` holds the former.
Array operand_array(Value value, Number *cell);
int64_t hint_of(Value integer);
