// Products in groups whose lengths are data, as those of a mixture's experts are.
//
// A vector `ends` divides one dimension into consecutive groups. Group g ends before ends[g], which is
// clamped to lie between the end of the group before it and the dimension's size.
#include "lib/ops/define.h"

typedef struct Group {
    int64_t number, first, end;
} Group;

// The group that comes after `group`, in a dimension of `size`.
static Group next_group(Group group, const Array *ends, int64_t size) {
    int64_t number = group.number + 1, end = array_load(ends, &number, 1).integer;
    return (Group){number, group.end, MIN(MAX(end, group.end), size)};
}

static const Group BEFORE_GROUPS = {-1};

EVALUATE(grouped_product_evaluate) {
    Array a = array_of(type_of(args[0])), b = array_of(type_of(args[1])), ends = array_of(type_of(args[2])),
          out = array_of(result);
    bool divides_rows = b.rank == 3;
    FOR_POSITIONS (index, &out) {
        int64_t row = index[out.rank - 2], column = index[out.rank - 1];
        Group group = BEFORE_GROUPS, depth;
        if (divides_rows) {
            while (group.end <= row && group.number + 1 < ends.sizes[0])
                group = next_group(group, &ends, a.sizes[0]);
            depth = (Group){.end = row < group.end ? a.sizes[1] : 0};
        } else {
            while (group.number < index[0]) group = next_group(group, &ends, a.sizes[1]);
            depth = group;
        }
        Number total = {.real = 0};
        for (int64_t k = depth.first; k < depth.end; k++) {
            int64_t in_a[] = {row, k}, in_b[] = {group.number, k, column};
            total.real += array_load(&a, in_a, 2).real * array_load(&b, in_b + !divides_rows, b.rank).real;
        }
        array_store(&out, index, total);
    }
}

static Value transposed(Trace *t, Value x) {
    return Transpose(x, -2, -1);
}

// The same product, from the transposes of its operands.
static Value multiply_reversed(Trace *t, Value a, Value b, Value ends) {
    return transposed(t, Call("stepjit.grouped_product", transposed(t, b), transposed(t, a), ends));
}

// Also takes a batch on the left, whose groups are then columns of `b`.
static Value multiply(Trace *t, Value a, Value b, Value ends) {
    return rank_of(a) == 3 ? multiply_reversed(t, a, b, ends) : Call("stepjit.grouped_product", a, b, ends);
}

// A batch's gradient is laid out like the batch, so that an optimizer reads both in one order.
GRADIENT(grouped_product_gradient) {
    Value left = arg == 0 ? b->grad : transposed(t, b->args[0]);
    Value right = arg == 0 ? transposed(t, b->args[1]) : b->grad;
    const Type *operand = type_of(b->args[arg]);
    bool is_transposed =
        operand->sizes.rank == 3 && order_of_strides(&operand->sizes, &operand->strides, 1).at[2] == 1;
    return (is_transposed ? multiply_reversed : multiply)(t, left, right, b->args[2]);
}

// If `other` is a batch, the groups are rows of `self`, and each is multiplied by its own matrix. Rows past
// the last group give zeros. If `other` is a matrix, the groups are steps of the depth, and each gives a
// matrix.
PRIMITIVE(grouped_product, "stepjit::grouped_product(Tensor self, Tensor other, Tensor ends) -> Tensor",
          .evaluate = grouped_product_evaluate, .gradient = grouped_product_gradient,
          .examples =
              "x[2n,4], x[3,4,5], i64[3]{1,1,4}; x[3,2n]@10, x[2n,5], i64[3]{1,0,99}; "
              "x[5,n], x[n,n,2]@021, i64[n]{-1,2,3}; bf16[3,7], bf16[7,2], i64[2]{3,6}; "
              "f32[2,3], f32[0,3,2], i64[0]; f32[2,3], f32[3,2], i64[0]; f32[2,0], f32[0,3], i64[1]{0}; "
              "! f32[2,3], f32[2,3,2], i64[3]; ! f32[2,3], f32[2,2], i64[1]; ! f32[2,3], f32[3,2], i32[1]") {
    Value a = args[0], b = args[1], ends = args[2];
    REQUIRE(rank_of(a) == 2 && (rank_of(b) == 2 || rank_of(b) == 3), SJ_ERROR_SHAPE,
            "expected a matrix and a matrix or a batch, got %s and %s", Describe(a), Describe(b));
    require_real(t, a);
    REQUIRE(dtype_of(a) == dtype_of(b), SJ_ERROR_DTYPE, "dtypes differ: %s and %s", Describe(a), Describe(b));
    REQUIRE(sym_equal(size_of(a, 1), size_of(b, rank_of(b) - 2)), SJ_ERROR_SHAPE,
            "inner sizes differ: %s and %s", Describe(a), Describe(b));
    require_rank(t, ends, 1, "the ends of the groups");
    REQUIRE(dtype_of(ends) == SJ_I64, SJ_ERROR_DTYPE, "the ends of the groups must be i64, not %s",
            Describe(ends));
    Dims sizes = {2, {size_of(a, 0), size_of(b, rank_of(b) - 1)}};
    if (rank_of(b) == 2)
        dims_insert(&sizes, 0, size_of(ends, 0));
    else
        REQUIRE(sym_equal(size_of(b, 0), size_of(ends, 0)), SJ_ERROR_SHAPE,
                "%s has not one matrix for each of the groups %s", Describe(b), Describe(ends));
    return fresh_tensor(t, dtype_of(a), &sizes, NULL);
}

static Value checked_ends(Trace *t, Value offsets) {
    require_rank(t, offsets, 1, "the offsets");
    REQUIRE(dtype_of(offsets) == SJ_I32, SJ_ERROR_DTYPE, "the offsets must be i32, not %s",
            Describe(offsets));
    Value ends = Cast(offsets, SJ_I64), places = positions(t, size_of(ends, 0), 0, 1);
    Value firsts = Where(Gt(places, 0), Call("stepjit.gather", ends, 0, Sub(places, 1)), 0);
    return Call("stepjit.require", ends, Le(firsts, ends),
                "the offset {} is negative or below the one before it");
}

COMPOSITE(grouped_mm,
          "aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? "
          "out_dtype=None) -> Tensor",
          .examples = "f32[8,4], f32[3,4,8], i32[3]{4,4,8}; f32[2,4,4], f32[4,8]@10, i32[2]{4,8}; "
                      "f32[4,8], f32[8,4], i32[2]{4,8}; f32[n,4,8], f32[n,8,4]; "
                      "! f32[4,4], f32[2,4,4]; ! f32[2,4,4], f32[2,4,4], i32[2]{2,4}; "
                      "! f32[4,4], f32[2,4,4], i64[2]{2,4}; ! f32[4,4], f32[2,4,4], i32[3]{1,2,4}") {
    Value a = args[0], b = args[1];
    REQUIRE(MIN(rank_of(a), rank_of(b)) >= 2 && MAX(rank_of(a), rank_of(b)) <= 3, SJ_ERROR_SHAPE,
            "expected matrices or batches of them, got %s and %s", Describe(a), Describe(b));
    REQUIRE(is_none(args[3]), SJ_ERROR_UNSUPPORTED, "a bias is not supported; add it to the result");
    REQUIRE(dtype_or(args[4], dtype_of(a)) == dtype_of(a), SJ_ERROR_DTYPE,
            "the result must have the dtype of %s", Describe(a));
    bool are_batches = rank_of(a) == 3 && rank_of(b) == 3;
    REQUIRE(are_batches == is_none(args[2]), SJ_ERROR_ARGUMENT,
            "there must be offsets if and only if one of %s and %s is a matrix", Describe(a), Describe(b));
    return are_batches ? Call("aten.bmm", a, b) : contiguous(t, multiply(t, a, b, checked_ends(t, args[2])));
}
