// Making, copying and converting tensors. aten.copy_ is the only primitive that writes to an argument.
#include "lib/ops/define.h"

EVALUATE(copy_evaluate) {
    Number cell;
    Array destination = array_of(result), source = operand_array(args[0], &cell);
    array_copy(&destination, &source);
}

PRIMITIVE(full, "stepjit::full(Scalar value, SymInt[] size, ScalarType dtype) -> Tensor",
          .evaluate = copy_evaluate, .examples = "1.5, [n,2], torch.float32") {
    REQUIRE(!is_complex(args[0]) || dtype_is_complex(args[2].dtype) || args[2].dtype == SJ_BOOL ||
                args[0].parts[1] == 0,
            SJ_ERROR_DTYPE, "%s cannot hold %s", sj_dtype_name(args[2].dtype), Describe(args[0]));
    Dims sizes = as_dims(t, args[1]);
    return fresh_tensor(t, args[2].dtype, &sizes, NULL);
}

EVALUATE(iota_evaluate) {
    Array array = array_of(result);
    FOR_POSITIONS (index, &array) array_store(&array, index, (Number){index[0]});
}

PRIMITIVE(iota, "stepjit::iota(SymInt count) -> Tensor", .evaluate = iota_evaluate, .examples = "n") {
    return fresh_tensor(t, SJ_I64, &(Dims){1, {as_sym(t, args[0])}}, NULL);
}

Value positions(Trace *t, const Sym *count, int dim, int rank) {
    Dims sizes = dims_filled(rank, sym_int(t->symbols, 1));
    sizes.at[dim] = count;
    return View(Call("stepjit.iota.default", count), sizes);
}

PRIMITIVE(convert, "stepjit::convert(Tensor self, ScalarType dtype) -> Tensor", .evaluate = copy_evaluate,
          .gradient = pass_gradient, .examples = "x[n,7](0..99), torch.float16; x[5](-99..99), torch.int8") {
    Dims strides = dense_strides(args[0]);
    return fresh_tensor(t, args[1].dtype, &type_of(args[0])->sizes, &strides);
}

Value with_strides(Trace *t, Value x, Dims strides) {
    const Type *own = type_of(x);
    return strides_same(&own->sizes, &own->strides, &strides) ? x : Call("stepjit.copy.default", x, strides);
}

Value contiguous(Trace *t, Value x) {
    return is_tensor(x) ? with_strides(t, x, strides_contiguous(&type_of(x)->sizes)) : x;
}

Dims preserved_strides(Trace *t, Value x) {
    const Type *type = type_of(x);
    return strides_are_injective(&type->sizes, &type->strides) ? type->strides : dense_strides(x);
}

PRIMITIVE(copy, "stepjit::copy(Tensor self, SymInt[] stride) -> Tensor", .traits = OP_COPY,
          .evaluate = copy_evaluate, .gradient = pass_gradient, .examples = "x[n,2], [1,n]") {
    const Type *self = type_of(args[0]);
    Dims strides = as_dims(t, args[1]);
    const Type *type = fresh_tensor(t, self->dtype, &self->sizes, &strides);
    REQUIRE(strides_same(&self->sizes, &self->strides, &strides) ||
                strides_are_injective(&self->sizes, &strides),
            SJ_ERROR_SHAPE, "strides %s put several elements of %s in one place", Describe(strides),
            Describe(args[0]));
    return type;
}

PRIMITIVE(local_scalar, "aten::_local_scalar_dense(Tensor self) -> Scalar", .traits = OP_DETACHED,
          .evaluate = copy_evaluate, .examples = "x[]") {
    require_rank(t, args[0], 0, "the tensor");
    sj_dtype dtype = dtype_widest(dtype_category(dtype_of(args[0])));
    return graph_new_type(t->graph, TYPE_NUMBER, dtype, &(Dims){0}, &(Dims){0});
}

// The source is read whole first, as it may overlap the destination.
EVALUATE(assign_evaluate) {
    Number cell;
    Array destination = array_of(result), source = operand_array(args[1], &cell);
    sj_tensor *staged = tensor_zeros(source.dtype, source.rank, source.sizes);
    array_copy(&staged->array, &source);
    array_copy(&destination, &staged->array);
    sj_tensor_release(staged);
}

PRIMITIVE(assign, "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
          .evaluate = assign_evaluate, .examples = "x[n,3], x[3]; x[2,3]@10, i32[2,3]; ! x[2], x[3]") {
    const Type *self = type_of(args[0]);
    Dims sizes = broadcast_sizes(t, args, 2);
    REQUIRE(dims_equal(&sizes, &self->sizes), SJ_ERROR_SHAPE, "%s does not broadcast to %s",
            Describe(args[1]), Describe(args[0]));
    REQUIRE(strides_are_injective(&self->sizes, &self->strides), SJ_ERROR_SHAPE,
            "cannot write to %s, several of whose elements share one place in memory; clone it first",
            Describe(args[0]));
    return self;
}

Dims strides_for_format(Trace *t, Value like, Value memory_format) {
    Dims sizes = sizes_of(like);
    const char *name = memory_format.kind == VALUE_NAME ? memory_format.text : NULL;
    if (is_none(memory_format) || same_string(name, "torch.preserve_format")) return dense_strides(like);
    if (same_string(name, "torch.contiguous_format")) return strides_contiguous(&sizes);
    bool is_3d = same_string(name, "torch.channels_last_3d");
    REQUIRE(is_3d || same_string(name, "torch.channels_last"), SJ_ERROR_ARGUMENT, "%s is no memory format",
            Describe(memory_format));
    require_rank(t, like, is_3d ? 5 : 4, "a channels-last tensor");
    return strides_in_order(&sizes, is_3d ? &(Order){5, {0, 2, 3, 4, 1}} : &(Order){4, {0, 2, 3, 1}});
}

COMPOSITE(clone, "aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor",
          .gradient = pass_gradient,
          .examples = "x[n,2]; x[2,3]@10; x[2,3,2,2], memory_format=torch.channels_last") {
    return Call("stepjit.copy", args[0], strides_for_format(t, args[0], args[1]));
}

COMPOSITE(to_copy,
          "aten::_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
          "bool? pin_memory=None, bool non_blocking=False, MemoryFormat? memory_format=None) -> Tensor",
          .gradient = pass_gradient,
          .examples = "x[n,7](0..99), dtype=torch.int32; x[2,3]@10, dtype=torch.float64; x[12]" EDGES
                      ", dtype=torch.bool; x[12]" EDGES ", dtype=torch.bfloat16; x[12]" EDGES
                      ", dtype=torch.float16") {
    return Call("stepjit.copy", convert_to(t, args[0], dtype_or(args[1], dtype_of(args[0]))),
                strides_for_format(t, args[0], args[6]));
}

COMPOSITE(to_dtype,
          "aten::to.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, bool copy=False, "
          "MemoryFormat? memory_format=None) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "x[n,2], torch.float64") {
    if (dtype_of(args[0]) == args[1].dtype && value_is(args[3], false) && is_none(args[4])) return args[0];
    return Call("aten._to_copy", args[0], args[1], Keyword("memory_format", args[4]));
}

COMPOSITE(to_device,
          "aten::to.device(Tensor(a) self, Device device, ScalarType dtype, bool non_blocking=False, bool "
          "copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "x[n,2], 'cpu', torch.float64") {
    return Call("aten.to.dtype", args[0], args[2], args[3], args[4], args[5]);
}

COMPOSITE(to_options,
          "aten::to.dtype_layout(Tensor(a) self, *, " TENSOR_OPTIONS
          ", bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
          .traits = OP_INLINE, .examples = "x[n,2], dtype=torch.float64; x[2], copy=True") {
    return Call("aten.to.dtype", args[0], value_dtype(dtype_or(args[1], dtype_of(args[0]))), args[5], args[6],
                args[7]);
}

COMPOSITE(type_as, "aten::type_as(Tensor self, Tensor other) -> Tensor", .traits = OP_INLINE,
          .examples = "x[n,2], f64[1]") {
    return Call("aten.to.dtype", args[0], value_dtype(dtype_of(args[1])));
}
