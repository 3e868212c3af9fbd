// The two primitives between complex tensors and their planes, and the arithmetic that formulas share.
#include "lib/ops/complex/planes.h"

EVALUATE(parts_evaluate) {
    Array z = array_of(type_of(args[0]));
    for (int part = 0; part < 2; part++) {
        Array source = array_part(&z, part), plane = array_of(result->items[part]);
        FOR_POSITIONS (index, &plane) {
            double x = array_load(&source, index, plane.rank).real;
            array_store(&plane, index, (Number){.real = part && z.is_conjugate ? -x : x});
        }
    }
}

GRADIENT(parts_gradient) {
    return Call("aten.complex", b->grad.items[0], b->grad.items[1]);
}

// Copies of the real and of the imaginary parts.
PRIMITIVE(parts, "stepjit::parts(Tensor self) -> (Tensor real, Tensor imag)", .traits = OP_COMPLEX,
          .evaluate = parts_evaluate, .gradient = parts_gradient, .examples = "z[n,2]; z[2,3]@10; ! f32[2]") {
    const Type *self = type_of(args[0]), **planes = NEW_ARRAY(t->arena, const Type *, 2);
    REQUIRE(is_complex(args[0]), SJ_ERROR_DTYPE, "expected a complex tensor, got %s", Describe(args[0]));
    Dims strides = dense_strides(args[0]);
    for (int i = 0; i < 2; i++) planes[i] = fresh_tensor(t, dtype_part(self->dtype), &self->sizes, &strides);
    return NEW(t->arena, Type, TYPE_TUPLE, .count = 2, .items = planes);
}

EVALUATE(complex_evaluate) {
    Array z = array_of(result);
    for (int part = 0; part < 2; part++) {
        Array destination = array_part(&z, part), plane = array_of(type_of(args[part]));
        array_copy(&destination, &plane);
    }
}

GRADIENT(complex_gradient) {
    return Call("stepjit.parts", b->grad).items[arg];
}

PRIMITIVE(complex, "aten::complex(Tensor real, Tensor imag) -> Tensor", .traits = OP_COMPLEX, .out = "out",
          .evaluate = complex_evaluate, .gradient = complex_gradient,
          .examples = "x[n,7], x[7]; x[2,3]@10, x[]; ! f32[2], f64[2]; ! i32[2], i32[2]") {
    sj_dtype dtype = type_of(args[0])->dtype;
    REQUIRE(is_tensor(args[0]) && is_tensor(args[1]) && dtype_of(args[1]) == dtype &&
                (dtype == SJ_F32 || dtype == SJ_F64),
            SJ_ERROR_DTYPE, "expected two tensors of f32 or two of f64, got %s and %s", Describe(args[0]),
            Describe(args[1]));
    Dims sizes = broadcast_sizes(t, args, 2), strides = broadcast_strides(t, args, 2, &sizes);
    return fresh_tensor(t, dtype_complex(dtype), &sizes, &strides);
}

Planes planes_of(Trace *t, Value x, sj_dtype dtype) {
    if (x.kind == VALUE_COMPLEX) return (Planes){value_real(x.parts[0]), value_real(x.parts[1])};
    sj_dtype part = dtype_part(dtype);
    if (!is_complex(x)) return (Planes){CastTensor(x, part), NONE};
    Value both = Call("stepjit.parts", x);
    return (Planes){Cast(both.items[0], part), Cast(both.items[1], part)};
}

Planes tensor_planes_of(Trace *t, Value x, sj_dtype dtype) {
    Planes z = planes_of(t, x, dtype);
    Value re = Cast(z.re, dtype_part(dtype));
    return (Planes){re, is_none(z.im) ? zeros_like(t, re) : Cast(z.im, dtype_part(dtype))};
}

Value join_planes(Trace *t, Planes z, sj_dtype dtype) {
    if (is_none(z.im)) z.im = value_real(0);
    return Call("aten.complex", Cast(z.re, dtype_part(dtype)), Cast(z.im, dtype_part(dtype)));
}

Value join_pointwise(Trace *t, Planes z, sj_dtype dtype, const Value *operands, int count) {
    Value joined = join_planes(t, z, dtype);
    return with_strides(t, joined, broadcast_strides(t, operands, count, &type_of(joined)->sizes));
}

Planes planes_product(Trace *t, const char *product, Planes z, Planes w) {
    Value re = Call(product, z.re, w.re);
    if (is_none(z.im)) return (Planes){re, is_none(w.im) ? NONE : Call(product, z.re, w.im)};
    if (is_none(w.im)) return (Planes){re, Call(product, z.im, w.re)};
    re = Sub(re, Call(product, z.im, w.im));
    Value im = Call(product, z.re, w.im);
    return (Planes){re, Add(im, Call(product, z.im, w.re))};
}

Planes planes_multiply(Trace *t, Planes z, Planes w) {
    return planes_product(t, "aten.mul.Tensor", z, w);
}

static Planes over(Trace *t, Planes z, Value divisor) {
    return (Planes){Div(z.re, divisor), is_none(z.im) ? NONE : Div(z.im, divisor)};
}

// The divisor is scaled first, so that its square does not overflow. By 0, each part is divided alone.
Planes planes_divide(Trace *t, Planes z, Planes w) {
    if (is_none(w.im) || value_is(w.im, 0)) return over(t, z, w.re);
    Value scale = Maximum(Abs(w.re), Abs(w.im)), is_zero = Eq(scale, 0);
    z = over(t, z, scale);
    w = over(t, w, scale);
    Planes quotient =
        over(t, planes_multiply(t, z, (Planes){w.re, Neg(w.im)}), Add(Mul(w.re, w.re), Mul(w.im, w.im)));
    return (Planes){Where(is_zero, z.re, quotient.re),
                    Where(is_zero, is_none(z.im) ? Div(0.0, scale) : z.im, quotient.im)};
}

static Value conjugate_leaf(Value leaf, void *trace) {
    return conjugate(trace, leaf);
}

Value holomorphic_gradient(Trace *t, const Backward *b, int arg) {
    const Op *op = b->op->real_form;
    Value grad = value_map(t->arena, b->grad, conjugate_leaf, t);
    return conjugate(t, op->gradient(t, &(Backward){op, b->args, b->result, grad}, arg));
}
