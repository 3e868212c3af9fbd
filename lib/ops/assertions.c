// Checks that a program asks for. One that fails stops the call before anything is written.
#include "lib/ops/define.h"

COMPOSITE(assert_with_message, "aten::_assert_async.msg(Tensor self, str assert_msg) -> ()",
          .traits = OP_FALLIBLE, .examples = "x[1]{1}, 'wrong'; ! b8[]{0}, 'wrong'; ! b8[2]{1}, 'wrong'") {
    REQUIRE(sym_equal(numel_of(args[0]), sym_int(t->symbols, 1)), SJ_ERROR_SHAPE,
            "expected one element, got %s", Describe(args[0]));
    Value holds = Cast(args[0], SJ_BOOL);
    Call("stepjit.require", holds, holds, args[1]);
    return NONE;
}

COMPOSITE(assert, "aten::_assert_async(Tensor self) -> ()", .traits = OP_FALLIBLE,
          .examples = "x[]{1}; ! x[]{0}") {
    return Call("aten._assert_async.msg", args[0], "an assertion does not hold");
}

COMPOSITE(assert_metadata,
          "aten::_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, ScalarType? "
          "dtype=None, *, Device? device=None, Layout? layout=None) -> ()",
          .examples = "x[n,2], [n,2], [2,1]; ! x[2], [3]; ! f32[2], dtype=torch.int64") {
    const Type *type = type_of(args[0]);
    Dims sizes = as_dims(t, args[1]), strides = as_dims(t, args[2]);
    REQUIRE(is_none(args[1]) || dims_equal(&sizes, &type->sizes), SJ_ERROR_SHAPE, "%s does not have sizes %s",
            Describe(args[0]), Describe(sizes));
    bool fits = strides.rank == type->sizes.rank;
    for (int d = 0; fits && d < strides.rank; d++)
        fits = sym_decide(sym_or(sym_eq(strides.at[d], type->strides.at[d]),
                                 sym_lt(type->sizes.at[d], sym_int(t->symbols, 2))));
    REQUIRE(is_none(args[2]) || fits, SJ_ERROR_SHAPE, "%s has strides %s, not %s", Describe(args[0]),
            Describe(type->strides), Describe(strides));
    REQUIRE(dtype_or(args[3], type->dtype) == type->dtype, SJ_ERROR_DTYPE, "%s is not of %s",
            Describe(args[0]), Describe(args[3]));
    return NONE;
}
