// Products of a sparse matrix, given by its indices and values, and a dense one.
//
// Each is a gather, a multiplication and a scatter, which compile to one pass over the stored elements.
#include "lib/ops/define.h"

COMPOSITE(
    coo_product,
    "stepjit::coo_product(Tensor rows, Tensor columns, Tensor values, Tensor other, SymInt height) -> Tensor",
    .examples = "i64[2n](0..4), i32[2n](0..3), x[2n], x[3,5], 4; i64[0], i64[0], x[0], x[3,2], n; "
                "! i64[1]{4}, i64[1]{0}, x[1], x[3,2], 4; ! i64[1]{0}, i64[1]{3}, x[1], x[3,2], 4; "
                "! i64[2]{0}, i64[2]{0}, x[1], x[3,2], 4") {
    require_rank(t, args[3], 2, "the dense matrix");
    for (int i = 0; i < 3; i++)
        REQUIRE(rank_of(args[i]) == 1 && sym_equal(numel_of(args[i]), numel_of(args[0])), SJ_ERROR_SHAPE,
                "expected vectors of one length, got %s, %s and %s", Describe(args[0]), Describe(args[1]),
                Describe(args[2]));
    REQUIRE(dtype_of(args[2]) == dtype_of(args[3]), SJ_ERROR_DTYPE, "dtypes differ: %s and %s",
            Describe(args[2]), Describe(args[3]));
    Value terms = Mul(Unsqueeze(args[2], 1), Call("aten.index_select", args[3], 0, args[1]));
    Value zeros = Call("aten.new_zeros", terms, List(args[4], size_of(terms, 1)));
    return Call("aten.index_add", zeros, 0, args[0], terms);
}

// Row i has the elements from offsets[i] up to offsets[i + 1].
COMPOSITE(csr_product,
          "stepjit::csr_product(Tensor offsets, Tensor columns, Tensor values, Tensor other) -> Tensor",
          .examples = "i64[5]{0,2,2,3,6}, i64[6](0..3), x[6], x[3,n]; i32[3]{0}, i32[0], x[0], x[3,2]; "
                      "! i64[3]{0,2,1}, i64[1]{0}, x[1], x[3,2]; ! i64[2]{0,1}, i64[2]{0}, x[2], x[3,2]; "
                      "! i64[2]{1,2}, i64[1]{0}, x[1], x[3,2]; ! i64[0], i64[0], x[0], x[3,2]") {
    require_rank(t, args[0], 1, "the offsets");
    REQUIRE(sym_decide(numel_of(args[0])), SJ_ERROR_SHAPE,
            "there must be one more offset than rows, not none");
    const Sym *height = sym_offset(numel_of(args[0]), -1);
    Value first = Narrow(args[0], 0, 0, 1);
    Call("stepjit.require", first, Eq(first, 0), "the first offset must be 0, not {}");
    Value lengths = Sub(Narrow(args[0], 0, 1, height), Narrow(args[0], 0, 0, height));
    Value rows = Call("aten.repeat_interleave.Tensor", lengths, Keyword("output_size", numel_of(args[1])));
    return Call("stepjit.coo_product", rows, args[1], args[2], args[3], height);
}
