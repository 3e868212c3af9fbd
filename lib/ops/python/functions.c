// Functions of torch and methods of Tensor that Python defines on top of ATen.
#include "lib/ops/define.h"

#define PYTHON(id, schema) COMPOSITE(python_##id, schema, .traits = OP_INLINE)

// The default dtype of the highest category among the numbers in `data`.
static sj_dtype dtype_in(Value data) {
    if (!is_nest(data)) return is_complex(data) ? SJ_C64 : dtype_default(dtype_category(dtype_of(data)));
    sj_dtype dtype = data.count ? SJ_BOOL : SJ_F32;
    FOR_EACH (item, data) dtype = dtype_promote(dtype, dtype_in(*item));
    return dtype;
}

static Value tensor_from(Trace *t, Value data, sj_dtype dtype) {
    if (is_tensor(data)) return dense_copy(t, Cast(Detach(data), dtype));
    if (!is_nest(data)) return Full((Dims){0}, data, dtype);
    if (!data.count) return Full(as_dims(t, List(0)), 0, dtype);
    Value items = value_nest(t->arena, VALUE_LIST, NULL, data.count);
    for (int i = 0; i < data.count; i++) items.items[i] = tensor_from(t, data.items[i], dtype);
    return Call("aten.stack", items);
}

#define DATA_OPTIONS "ScalarType? dtype=None, Device? device=None, bool? pin_memory=None) -> Tensor"

PYTHON(tensor, "torch::tensor(Any data, *, " DATA_OPTIONS) {
    sj_dtype own = is_tensor(args[0]) ? dtype_of(args[0]) : dtype_in(args[0]);
    return tensor_from(t, args[0], dtype_or(args[1], own));
}

PYTHON(as_tensor, "torch::as_tensor(Any(a) data, ScalarType? dtype=None, Device? device=None) -> Tensor(a)") {
    if (is_tensor(args[0])) return Cast(args[0], dtype_or(args[1], dtype_of(args[0])));
    return Call("torch.tensor", args[0], args[1]);
}

PYTHON(new_tensor, "Tensor::new_tensor(Tensor self, Any data, *, " DATA_OPTIONS) {
    return tensor_from(t, args[1], dtype_or(args[2], dtype_of(args[0])));
}

// The forms that ATen has no overload for: with only a device, or with another tensor.
PYTHON(to, "Tensor::to(Tensor(a) self, Any target, Any dtype=None, bool non_blocking=False, bool copy=False) "
           "-> Tensor(a)") {
    sj_dtype dtype = is_tensor(args[1]) ? dtype_of(args[1]) : dtype_of(args[0]);
    for (int i = 1; i <= 2; i++)
        if (args[i].kind == VALUE_DTYPE) dtype = args[i].dtype;
    return Call("aten.to.dtype", args[0], value_dtype(dtype), args[3], args[4]);
}

PYTHON(norm, "torch::norm(Tensor input, Any p=\"fro\", int[1]? dim=None, bool keepdim=False, ScalarType? "
             "dtype=None) -> Tensor") {
    bool is_euclidean = is_none(args[1]) || value_equal(args[1], value_string("fro"));
    REQUIRE(is_euclidean || is_number(args[1]), SJ_ERROR_UNSUPPORTED, "stepjit lacks the norm %s",
            Describe(args[1]));
    return Call("aten.linalg_vector_norm", args[0], is_euclidean ? Lift(2) : args[1], args[2], args[3],
                args[4]);
}

PYTHON(einsum, "torch::einsum(str equation, Tensor[] *operands) -> Tensor") {
    return Call("aten.einsum", args[0], args[1]);
}

PYTHON(broadcast_tensors, "torch::broadcast_tensors(Tensor(a)[] *tensors) -> Tensor(a)[]") {
    return Call("aten.broadcast_tensors", args[0]);
}

PYTHON(meshgrid, "torch::meshgrid(Tensor(a)[] *tensors, *, str? indexing=None) -> Tensor(a)[]") {
    return Call("aten.meshgrid.indexing", args[0], is_none(args[1]) ? Lift("ij") : args[1]);
}

// The checks take a message, or a function that makes one.
static Value check(Trace *t, const Op *op, const Value *args) {
    Value message = args[1].kind == VALUE_STRING ? args[1] : Lift("a check does not hold");
    return Call(is_tensor(args[0]) ? "aten._assert_async.msg" : "aten._assert_scalar", args[0], message);
}

OPERATOR(python_check, "torch::_check(Tensor condition, Any message=None) -> ()",
         .traits = OP_INLINE | OP_FALLIBLE, .compose = check);
OPERATOR(python_assert, "torch::_assert(Tensor condition, Any message) -> ()",
         .traits = OP_INLINE | OP_FALLIBLE, .compose = check);
