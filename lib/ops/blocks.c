// What the compiler joins blocks of rows with, when it runs them one after another.
#include "lib/ops/define.h"

EVALUATE(accumulate_evaluate) {
    Array total = array_of(type_of(args[0])), term = array_of(type_of(args[1])), out = array_of(result);
    FOR_POSITIONS (index, &out)
        array_store(&out, index,
                    (Number){.real = array_load(&total, index, out.rank).real +
                                     array_load(&term, index, out.rank).real});
}

// A sum that takes over the memory of `total`, where nothing else needs that.
PRIMITIVE(accumulate, "stepjit::accumulate(Tensor total, Tensor term) -> Tensor", .traits = OP_INTERNAL,
          .evaluate = accumulate_evaluate,
          .examples = "const f32[n,3], const f32[n,3]@10; ! f32[2], f32[3]; ! f32[2], f64[2]") {
    require_real(t, args[0]);
    REQUIRE(dtype_of(args[0]) == dtype_of(args[1]) &&
                dims_equal(&type_of(args[0])->sizes, &type_of(args[1])->sizes),
            SJ_ERROR_SHAPE, "%s cannot be added to %s", Describe(args[1]), Describe(args[0]));
    Dims strides = dense_strides(args[0]);
    return fresh_tensor(t, dtype_of(args[0]), &type_of(args[0])->sizes, &strides);
}

EVALUATE(after_evaluate) {
    Array self = array_of(type_of(args[0])), out = array_of(result);
    array_copy(&out, &self);
}

// A copy of `self` that is made only once the `earlier` tensors have been computed.
PRIMITIVE(after, "stepjit::after(Tensor self, Tensor[] earlier) -> Tensor", .traits = OP_INTERNAL,
          .evaluate = after_evaluate, .examples = "const x[n,3], [const x[n], const x[2]]") {
    Dims strides = dense_strides(args[0]);
    return fresh_tensor(t, dtype_of(args[0]), &type_of(args[0])->sizes, &strides);
}
