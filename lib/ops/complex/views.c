// The views of complex tensors: as pairs of reals, as one part, and as conjugates.
#include "lib/ops/define.h"

static void require_complex(Trace *t, Value x) {
    REQUIRE(dtype_is_complex(type_of(x)->dtype), SJ_ERROR_DTYPE, "expected a complex tensor, got %s",
            Describe(x));
}

GRADIENT(as_real_gradient) {
    return Call("aten.view_as_complex",
                Call("stepjit.copy", b->grad, strides_contiguous(&type_of(b->grad)->sizes)));
}

PRIMITIVE(as_real, "aten::view_as_real(Tensor(a) self) -> Tensor(a)", .traits = OP_COMPLEX,
          .gradient = as_real_gradient, .examples = "z[n,3]; z[2,3]@10; z[]; ! f32[2]") {
    require_complex(t, args[0]);
    REQUIRE(!is_conjugate_view(args[0]), SJ_ERROR_ARGUMENT,
            "a conjugate view cannot be seen as reals; apply resolve_conj first");
    return type_as_pairs(&t->graph->own, type_of(args[0]));
}

GRADIENT(as_complex_gradient) {
    return as_pairs(t, b->grad);
}

static const Sym *halved(Trace *t, const Sym *reals, bool *is_even) {
    const Sym *two = sym_int(t->symbols, 2), *half = sym_exact_div(reals, two);
    if (half) return half;
    *is_even &= !sym_decide(sym_mod(reals, two));
    return sym_floor_div(reals, two);
}

PRIMITIVE(as_complex, "aten::view_as_complex(Tensor(a) self) -> Tensor(a)", .traits = OP_COMPLEX,
          .gradient = as_complex_gradient,
          .examples = "x[n,3,2]; x[2]; x[2,3,2]@102; ! x[2,3]; ! x[3,2]@10; ! x[]; ! i32[2]") {
    const Type *self = type_of(args[0]);
    REQUIRE(is_tensor(args[0]) && (self->dtype == SJ_F32 || self->dtype == SJ_F64), SJ_ERROR_DTYPE,
            "expected a tensor of f32 or f64, got %s", Describe(args[0]));
    int last = self->sizes.rank - 1;
    REQUIRE(last >= 0 && sym_equal(self->sizes.at[last], sym_int(t->symbols, 2)), SJ_ERROR_SHAPE,
            "the last size must be 2, but the tensor is %s", Describe(args[0]));
    bool fits = sym_equal(self->strides.at[last], sym_int(t->symbols, 1)), ignored;
    Type *view = NEW(&t->graph->own, Type, TYPE_TENSOR, dtype_complex(self->dtype), self->storage,
                     halved(t, self->offset, &fits));
    for (int d = 0; d < last; d++) {
        dims_push(&view->sizes, self->sizes.at[d]);
        dims_push(&view->strides,
                  halved(t, self->strides.at[d], sym_is(self->sizes.at[d], 1) ? &ignored : &fits));
    }
    REQUIRE(fits, SJ_ERROR_SHAPE,
            "the last stride must be 1, and the others and the offset even, but they are %s and %s; clone it "
            "first",
            Describe(self->strides), sym_text(self->offset));
    return view;
}

GRADIENT(conjugate_gradient) {
    return conjugate(t, b->grad);
}

PRIMITIVE(conjugate_view, "stepjit::conjugate(Tensor(a) self) -> Tensor(a)", .traits = OP_COMPLEX,
          .gradient = conjugate_gradient, .examples = "z[n,3]; z[2,3]@10") {
    require_complex(t, args[0]);
    Type *view = arena_copy(&t->graph->own, type_of(args[0]), sizeof *view);
    view->is_conjugate = !view->is_conjugate;
    return view;
}

// PyTorch's backward graphs also conjugate the numbers that autograd has saved.
COMPOSITE(aten_conjugate, "aten::_conj(Tensor(a) self) -> Tensor(a)", .traits = OP_COMPLEX,
          .gradient = conjugate_gradient, .examples = "z[n,3]; z[2,3]@10") {
    return conjugate(t, Cast(args[0], dtype_of(args[0])));
}

// ATen's view.dtype, in which Inductor's graphs add complex numbers. It is no cast of bits here.
COMPOSITE(
    view_dtype, "stepjit::view_dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)",
    .traits = OP_COMPLEX | OP_DETACHED,
    .examples =
        "c64[n,3], torch.float32; f64[n,4], torch.complex128; f32[2], torch.float32; ! f32[2], torch.int32; "
        "! f32[3], torch.complex64; ! c64[], torch.float32") {
    sj_dtype from = type_of(args[0])->dtype, to = args[1].dtype;
    if (from == to) return args[0];
    REQUIRE(dtype_part(from) == dtype_part(to), SJ_ERROR_UNSUPPORTED,
            "%s cannot be viewed as %s; only complex numbers and their parts can", Describe(args[0]),
            sj_dtype_name(to));
    Dims sizes = sizes_of(args[0]);
    REQUIRE(sizes.rank, SJ_ERROR_SHAPE, "a 0-d tensor cannot be viewed as elements of another size");
    const Sym **last = &sizes.at[sizes.rank - 1], *two = sym_int(t->symbols, 2);
    *last = dtype_is_complex(from) ? sym_mul(*last, two) : sym_floor_div(*last, two);
    if (dtype_is_complex(from)) return View(Call("aten.view_as_real", args[0]), sizes);
    dims_push(&sizes, two);
    return Call("aten.view_as_complex", View(args[0], sizes));
}

#define VIEW(id, text)                                                                            \
    COMPOSITE(id, "aten::" #id "(Tensor(a) self) -> Tensor(a)", .traits = OP_INLINE | OP_COMPLEX, \
              .examples = text)

VIEW(conj, "x[n,3]") {
    return conjugate(t, args[0]);
}

VIEW(resolve_conj, "x[n,3]") {
    return resolve_conjugate(t, args[0]);
}

// There are no negative views. A copy stands for one, and refuses a write that would not reach its source.
COMPOSITE(negative_view, "aten::_neg_view(Tensor(a) self) -> Tensor(a)", .traits = OP_COMPLEX,
          .examples = "f32[n,3]; z[2]") {
    Value negated = Neg(args[0]);
    type_of(negated)->storage->is_read_only = true;
    return negated;
}

VIEW(resolve_neg, "x[n,3]") {
    return args[0];
}

static Value stored_part(Trace *t, Value z, int part) {
    return Call("aten.select.int", as_pairs(t, is_conjugate_view(z) ? conjugate(t, z) : z), -1, part);
}

COMPOSITE(real, "aten::real(Tensor(a) self) -> Tensor(a)", .traits = OP_COMPLEX, .gradient = pass_gradient,
          .examples = "x[n,3]") {
    return is_complex(args[0]) ? stored_part(t, args[0], 0) : args[0];
}

GRADIENT(imag_gradient) {
    return Call("aten.complex", zeros_like(t, b->grad), b->grad);
}

COMPOSITE(imag, "aten::imag(Tensor(a) self) -> Tensor(a)", .traits = OP_COMPLEX, .gradient = imag_gradient,
          .examples = "z[n,3]; ! f32[2]") {
    require_complex(t, args[0]);
    Value part = stored_part(t, args[0], 1);
    return is_conjugate_view(args[0]) ? Call("aten._neg_view", part) : part;
}

VIEW(mH, "x[2,n,4]; ! x[3]") {
    return conjugate(t, Call("aten.mT", args[0]));
}

VIEW(adjoint, "x[2,n,4]") {
    return Call("aten.mH", args[0]);
}

VIEW(matrix_H, "x[n,4]; ! x[2,2,2]") {
    require_rank(t, args[0], 2, "the matrix");
    return Call("aten.mH", args[0]);
}

COMPOSITE(conjugate_copy, "aten::_conj_physical(Tensor self) -> Tensor", .traits = OP_COMPLEX,
          .examples = "z[n,3]; z[2,3]@10") {
    return dense_copy(t, conjugate(t, args[0]));
}

COMPOSITE(conj_physical, "aten::conj_physical(Tensor self) -> Tensor", .traits = OP_COMPLEX | OP_HAS_IN_PLACE,
          .out = "out", .examples = "z[n,3]; f32[2]") {
    return Call("aten._conj_physical", args[0]);
}
