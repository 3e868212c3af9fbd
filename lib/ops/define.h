// What operators are defined with. One block defines an operator and enters it in the table:
//
//     COMPOSITE(silu, "aten::silu(Tensor self) -> Tensor", .traits = OP_HAS_IN_PLACE) {
//         return Mul(args[0], Call("aten.sigmoid", args[0]));
//     }
//
// Its `.examples` are argument lists in Python's notation, separated by semicolons. The tests hold each to
// PyTorch, to finite differences and to compiled code, and try the first with every dtype.
//
//     x[2,3]          a tensor whose dtype the tests choose; i64[2,3], b8[] or f32[4] keep theirs
//     z[2,3]          the same, but complex
//     x[4](0.5..2)    elements from 0.5 up to 2, which is left out; by default from -2
//     x[4]{1,nan}     these elements, over and over
//     x[2,3,4,5]@0231 the order of dimensions in memory, from the outermost
//     x.dtype         the dtype that the tests chose
//     complex(1,-2)   a complex literal
//     const x[3]      not differentiated
//     n, 2n+1         a size or an integer that varies: one graph must serve several values of n
//     ! x[2], x[3]    arguments that must be refused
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

// The rules of operators that keep their operand's values, that are constant but for jumps, and that only
// change its sizes.
Gradient pass_gradient, flat_gradient, reshape_gradient;

// Pointwise primitives. Their expressions are over x, y and z; the first two are followed by the gradient
// rule.
Infer pointwise_infer;
Evaluate pointwise_evaluate;
bool pointwise_fold(Trace *t, const Op *op, const Value *args, Value *result);

#define POINTWISE_(id, schema_text, promotion, real_expression, integer_expression, ...)          \
    static double id##_real(double x, double y, double z) {                                       \
        return real_expression;                                                                   \
    }                                                                                             \
    static int64_t id##_integer(int64_t x, int64_t y, int64_t z) {                                \
        return integer_expression;                                                                \
    }                                                                                             \
    static const Pointwise id##_pointwise = {promotion, id##_real, id##_integer, pointwise_fold}; \
    OPERATOR(id, schema_text, .infer = pointwise_infer, .evaluate = pointwise_evaluate,           \
             .pointwise = &id##_pointwise, __VA_ARGS__)
#define DIFFERENTIABLE_(id, ...)                            \
    static Gradient id##_gradient;                          \
    POINTWISE_(id, __VA_ARGS__, .gradient = id##_gradient); \
    GRADIENT(id##_gradient)

// After the expressions come any other fields of Op.
#define ARITHMETIC(id, schema, ...) DIFFERENTIABLE_(id, schema, PROMOTE_ARITHMETIC, __VA_ARGS__)
#define REAL_FUNCTION(id, schema, real, ...) \
    DIFFERENTIABLE_(id, schema, PROMOTE_TO_REAL, real, 0, __VA_ARGS__)
#define COMPARISON(id, schema, expression, ...) \
    POINTWISE_(id, schema, PROMOTE_COMPARISON, expression, expression, __VA_ARGS__)
#define BITWISE(id, schema, ...) POINTWISE_(id, schema, PROMOTE_BITWISE, 0, __VA_ARGS__)

// An operator that passes its arguments on to another, in the same order.
#define SYNONYM(id, schema, base_name, ...) \
    OPERATOR(id, schema, .base = (base_name), .compose = compose_synonym, __VA_ARGS__)

// Lets operators that are defined elsewhere take complex numbers. After the names come any other fields of
// ComplexRule. The second is followed by the composition.
#define COMPLEX_RULE(id, ...)                                    \
    static const ComplexRule id##_rule = {.names = __VA_ARGS__}; \
    static const ComplexRule *const id##_rule_entry              \
        __attribute__((used, retain, section("stepjit_complex_rules"))) = &id##_rule
#define COMPLEX_FORM(id, ...)                               \
    static Compose id##_compose;                            \
    COMPLEX_RULE(id, __VA_ARGS__, .compose = id##_compose); \
    static Value id##_compose(Trace *t, const Op *op, const Value *args)

// The forms and examples that most pointwise operators have.
#define USUAL_FORMS .traits = OP_HAS_IN_PLACE, .out = "out"
#define BINARY_FORMS(out_name) .traits = OP_HAS_IN_PLACE | OP_HAS_SCALAR, .out = (out_name)
#define EDGES "{0,-0.0,1,-1,0.5,-2.5,3,1e-30,-1e30,inf,-inf,nan}"
#define UNARY_EXAMPLES(range) "x[n,7]" range "; x[]" range "; x[12]" EDGES
#define BINARY_EXAMPLES(range) "x[n,7], x[7]" range "; x[2,3]@10, x[]" range "; x[12,1]" EDGES ", x[12]" EDGES

// The keywords of operators that make a tensor. Only the dtype matters on a CPU.
#define TENSOR_OPTIONS \
    "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"

// Integer arithmetic wraps.
#define WRAP(x, operator, y) ((int64_t)((uint64_t)(x) operator(uint64_t)(y)))

// The gradient of a primitive whose results are products of its operands' elements, with no division by zero.
// `combine` applies the primitive to a part of each operand, by "sum" or "prod". `collect` sums, for each
// element of args[arg], what `x` holds for the results that it is a factor of.
typedef Value Part(Trace *t, Value x);
typedef Value CombineParts(Trace *t, const Backward *b, Part *part, const char *combine);
typedef Value Collect(Trace *t, const Backward *b, int arg, Value x);
Value product_rule(Trace *t, const Backward *b, int arg, CombineParts *combine, Collect *collect);
