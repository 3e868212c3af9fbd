// What FX's graphs ask of a tensor's metadata, and what they assert of sizes.
#include "lib/base/strings.h"
#include "lib/ops/define.h"

static Value tuple_of(Trace *t, Dims dims) {
    Value tuple = Lift(dims);
    tuple.kind = VALUE_TUPLE;
    return tuple;
}

COMPOSITE(sym_sizes, "aten::sym_size(Tensor self) -> SymInt[]", .traits = OP_INLINE) {
    return tuple_of(t, sizes_of(args[0]));
}

COMPOSITE(sym_strides, "aten::sym_stride(Tensor self) -> SymInt[]", .traits = OP_INLINE) {
    return tuple_of(t, type_of(args[0])->strides);
}

COMPOSITE(sym_stride, "aten::sym_stride.int(Tensor self, int dim) -> SymInt", .traits = OP_INLINE) {
    REQUIRE(rank_of(args[0]) > 0, SJ_ERROR_SHAPE, "a 0-d tensor has no strides");
    return Lift(type_of(args[0])->strides.at[as_dim(args[1], rank_of(args[0]))]);
}

COMPOSITE(sym_numel, "aten::sym_numel(Tensor self) -> SymInt", .traits = OP_INLINE) {
    return Lift(numel_of(args[0]));
}

COMPOSITE(sym_storage_offset, "aten::sym_storage_offset(Tensor self) -> SymInt", .traits = OP_INLINE) {
    return Lift(type_of(args[0])->offset);
}

COMPOSITE(dim, "aten::dim(Tensor self) -> int", .traits = OP_INLINE) {
    return value_int(rank_of(args[0]));
}

COMPOSITE(sym_is_contiguous,
          "aten::sym_is_contiguous(Tensor self, MemoryFormat memory_format=contiguous_format) -> SymBool",
          .traits = OP_INLINE) {
    const Type *type = type_of(args[0]);
    Dims expected = strides_for_format(t, args[0], args[1]);
    return Lift(strides_agree(t->symbols, &type->sizes, &type->strides, &expected));
}

COMPOSITE(reversed_dims, "aten::numpy_T(Tensor(a) self) -> Tensor(a)", .traits = OP_INLINE,
          .examples = "x[2,n,4]; x[3]") {
    Order order = {rank_of(args[0])};
    for (int d = 0; d < order.rank; d++) order.at[d] = order.rank - 1 - d;
    return permute(t, args[0], order);
}

COMPOSITE(transposed_matrices, "aten::mT(Tensor(a) self) -> Tensor(a)", .traits = OP_INLINE,
          .examples = "x[2,n,4]; ! x[3]") {
    return Transpose(args[0], -2, -1);
}

// The attributes that are no calls in Python.
COMPOSITE(python_getattr, "builtins::getattr(Tensor(a) self, str name) -> Tensor(a)", .traits = OP_INLINE) {
    const char *name = args[1].text;
    if (same_string(name, "dtype")) return value_dtype(dtype_of(args[0]));
    if (same_string(name, "device")) return value_name("device(type='cpu')");
    if (same_string(name, "data")) return Detach(args[0]);
    if (is_among("mT mH real imag", name)) return Call(format(t->arena, "aten.%s", name), args[0]);
    if (same_string(name, "H")) return Call("aten.matrix_H", args[0]);
    REQUIRE(same_string(name, "T"), SJ_ERROR_UNSUPPORTED, "stepjit does not know the attribute '%s' of %s",
            name, Describe(args[0]));
    return Call("aten.numpy_T", args[0]);
}

COMPOSITE(python_len, "builtins::len(Any sized) -> int", .traits = OP_INLINE) {
    return is_nest(args[0]) ? value_int(args[0].count) : Call("aten.sym_size.int", args[0], 0);
}

COMPOSITE(assert_scalar, "aten::_assert_scalar(Scalar self, str assert_msg) -> ()",
          .traits = OP_INLINE | OP_FALLIBLE) {
    if (is_static_number(args[0]))
        REQUIRE(sym_decide(as_sym(t, args[0])), SJ_ERROR_VALUE, "%s", args[1].text);
    else
        Call("aten._assert_async.msg", Full((Dims){0}, args[0], SJ_BOOL), args[1]);
    return NONE;
}

COMPOSITE(constrain_range, "aten::sym_constrain_range(Scalar size, *, int? min=None, int? max=None) -> ()",
          .traits = OP_INLINE | OP_FALLIBLE) {
    if (!is_none(args[1])) Call("aten._assert_scalar", Ge(args[0], args[1]), "a number is below its range");
    if (!is_none(args[2])) Call("aten._assert_scalar", Le(args[0], args[2]), "a number is above its range");
    return NONE;
}

COMPOSITE(constrain_size,
          "aten::sym_constrain_range_for_size(Scalar size, *, int? min=None, int? max=None) -> ()",
          .traits = OP_INLINE | OP_FALLIBLE) {
    return Call("aten.sym_constrain_range", args[0], is_none(args[1]) ? value_int(0) : args[1], args[2]);
}

COMPOSITE(item, "aten::item(Tensor self) -> Scalar", .traits = OP_INLINE) {
    REQUIRE(sym_equal(numel_of(args[0]), sym_int(t->symbols, 1)), SJ_ERROR_SHAPE, "needs one element, not %s",
            Describe(args[0]));
    return Call("aten._local_scalar_dense", rank_of(args[0]) ? Reshape(args[0], (Dims){0}) : args[0]);
}
