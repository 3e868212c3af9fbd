// The language that compositions, gradient rules and optimizers are written in.
//
// The capitalised macros apply operators in the trace `t`, which must be in scope. Their arguments may be
// Values, C numbers, strings, Syms or Dims. Arithmetic on numbers alone makes no node, so Sub(1, beta) is as
// good for a literal as for a symbol or a tensor.
#pragma once

#include "lib/trace/trace.h"

Value lift_value(Trace *t, Value value);
Value lift_int(Trace *t, int64_t value);
Value lift_real(Trace *t, double value);
Value lift_bool(Trace *t, bool value);
Value lift_string(Trace *t, const char *text);
Value lift_sym(Trace *t, const Sym *sym);
Value lift_dims(Trace *t, Dims dims);

#define Lift(x)                    \
    _Generic((x),                  \
        Value: lift_value,         \
        double: lift_real,         \
        bool: lift_bool,           \
        char *: lift_string,       \
        const char *: lift_string, \
        const Sym *: lift_sym,     \
        Dims: lift_dims,           \
        default: lift_int)(t, x)
#define LIFT_ALL_(...) (const Value[]){LIFT_MAP_(__VA_ARGS__)}, SJ_COUNT_(__VA_ARGS__)
#define LIFT_MAP_(...) SJ_MAP_(Lift, __VA_ARGS__)

#define Call(name, ...) trace_apply(t, op_named(name), LIFT_ALL_(__VA_ARGS__))
#define List(...) value_nest(t->arena, VALUE_LIST, LIFT_ALL_(__VA_ARGS__))
#define Tuple(...) value_nest(t->arena, VALUE_TUPLE, LIFT_ALL_(__VA_ARGS__))
#define Keyword(key, x) value_keyed(key, Lift(x))
#define Describe(x) describe(t->arena, Lift(x))

#define Add(a, b) Call("aten.add.Tensor", a, b)
#define Sub(a, b) Call("aten.sub.Tensor", a, b)
#define Mul(a, b) Call("aten.mul.Tensor", a, b)
#define Div(a, b) Call("aten.div.Tensor", a, b)
#define Neg(x) Call("aten.neg.default", x)
#define Abs(x) Call("aten.abs.default", x)
#define Sqrt(x) Call("aten.sqrt.default", x)
#define Exp(x) Call("aten.exp.default", x)
#define Log(x) Call("aten.log.default", x)
#define Rsqrt(x) Call("aten.rsqrt.default", x)
#define Expm1(x) Call("aten.expm1.default", x)
#define Log1p(x) Call("aten.log1p.default", x)
#define Tanh(x) Call("aten.tanh.default", x)
#define Floor(x) Call("aten.floor.default", x)
#define Sign(x) Call("aten.sign.default", x)
#define Pow(x, exponent) Call("aten.pow.Tensor_Tensor", x, exponent)
#define Maximum(a, b) Call("aten.maximum.default", a, b)
#define Minimum(a, b) Call("aten.minimum.default", a, b)
#define Eq(a, b) Call("aten.eq.Tensor", a, b)
#define Ne(a, b) Call("aten.ne.Tensor", a, b)
#define Lt(a, b) Call("aten.lt.Tensor", a, b)
#define Le(a, b) Call("aten.le.Tensor", a, b)
#define Gt(a, b) Lt(b, a)
#define Ge(a, b) Le(b, a)
#define And(a, b) Call("aten.bitwise_and.Tensor", a, b)
#define Or(a, b) Call("aten.bitwise_or.Tensor", a, b)
#define Not(x) Call("aten.bitwise_not.default", x)
#define Where(condition, a, b) Call("aten.where.self", condition, a, b)

#define View(x, sizes) Call("aten.view.default", x, sizes)
#define Reshape(x, sizes) Call("aten.reshape.default", x, sizes)
#define Flatten(x) Call("aten.flatten.using_ints", x)
#define Expand(x, sizes) Call("aten.expand.default", x, sizes)
#define Transpose(x, dim0, dim1) Call("aten.transpose.int", x, dim0, dim1)
#define Unsqueeze(x, dim) Call("aten.unsqueeze.default", x, dim)
#define Narrow(x, dim, start, length) Call("stepjit.narrow.default", x, dim, start, length)
#define Detach(x) Call("aten.detach.default", x)
#define Assign(destination, source) Call("aten.copy_.default", destination, source)

// `x` itself where it has that dtype already.
#define Cast(x, dtype) cast(t, Lift(x), dtype)
// These two leave a number as it is. The second gives the dtype that `dtype` does its arithmetic in.
#define CastTensor(x, dtype) cast_tensor(t, Lift(x), dtype)
#define Widen(x, dtype) CastTensor(x, dtype_arithmetic(dtype))
#define Full(sizes, x, dtype) full(t, sizes, Lift(x), dtype)
// These keep the reduced dimensions, with size 1.
#define Sum(x, dims) reduce(t, "stepjit.sum.default", x, dims)
#define Max(x, dims) reduce(t, "stepjit.max.default", x, dims)
#define Min(x, dims) reduce(t, "stepjit.min.default", x, dims)

// idioms.c

// A cast refuses to drop imaginary parts, which convert_to does.
Value cast(Trace *t, Value x, sj_dtype dtype);
Value convert_to(Trace *t, Value x, sj_dtype dtype);
Value cast_tensor(Trace *t, Value x, sj_dtype dtype);
Value full(Trace *t, Dims sizes, Value number, sj_dtype dtype);
Value zeros_like(Trace *t, Value x);
// A copy with the same order of dimensions in memory, and no gaps.
Value dense_copy(Trace *t, Value x);
Dims dense_strides(Value x);
// A view of a complex tensor, or a literal. Anything else is its own conjugate.
Value conjugate(Trace *t, Value x);
// A copy of a conjugate view, and anything else as it is.
Value resolve_conjugate(Trace *t, Value x);
// The parts of a complex tensor along a last dimension: a view, unless it is a conjugate one. Anything else
// is given as it is.
Value as_pairs(Trace *t, Value x);
Value reduce(Trace *t, const char *primitive, Value x, DimSet dims);
Value drop_dims(Trace *t, Value x, DimSet dims);
// Undoes broadcasting.
Value sum_to_sizes(Trace *t, Value x, Dims sizes);
// The part of `root` that `window` is of `frame`. The root has the frame's layout. Either of the two may be
// a conjugate view, or show as pairs of reals what the other shows as complex numbers.
Value read_window(Trace *t, Value root, const Type *frame, const Type *window);
// A new root, in which that part is `contents`.
Value write_window(Trace *t, Value root, const Type *frame, const Type *window, Value contents);

// call.c

// Whether it is a node that calls the operator of this name.
bool calls(Value value, const char *name);

// Reading arguments.
const Sym *as_sym(Trace *t, Value static_number);
Dims as_dims(Trace *t, Value list);
// Counts negative dimensions from the end. A 0-d tensor takes 0 and -1.
int as_dim(Value dim, int rank);
// None or an empty list means all.
DimSet as_dim_set(Value list, int rank);
DimSet all_dims(int rank);
sj_dtype dtype_or(Value dtype, sj_dtype otherwise);

// PyTorch's result type: tensors with dimensions outrank 0-d ones, which outrank numbers, unless the lower
// rank has a higher category.
sj_dtype common_dtype(const Value *operands, int count);
// The same, but integers become f32. Complex numbers stay so.
sj_dtype common_real_dtype(const Value *operands, int count);
Dims broadcast_dims(Trace *t, Dims a, Dims b);
// Numbers and None are passed over.
Dims broadcast_sizes(Trace *t, const Value *operands, int count);
// Dense strides for those sizes, in the operands' order in memory.
Dims broadcast_strides(Trace *t, const Value *operands, int count, const Dims *sizes);
void require_real(Trace *t, Value x);
void require_inexact(Trace *t, Value x); // real or complex
void require_rank(Trace *t, Value x, int rank, const char *noun);

// For shape rules. NULL strides are contiguous.
const Type *fresh_tensor(Trace *t, sj_dtype dtype, const Dims *sizes, const Dims *strides);
const Type *view_of(Trace *t, const Type *source, const Dims *sizes, const Dims *strides, const Sym *shift);

// For evaluations: a static number's hint, or a stored value's data, as an array. `cell` holds the former.
Array operand_array(Value value, Number *cell);
int64_t hint_of(Value integer);
