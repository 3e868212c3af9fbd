// Matrix products.
#include "lib/ops/define.h"

// The sum of `depth` products along a row of `a` and a column of `b`, from these offsets on.
static Number dot(const Array *a, int64_t a_start, const Array *b, int64_t b_start, int64_t depth) {
    Number total = {0};
    for (int64_t k = 0; k < depth; k++) {
        Number x = element_load(a->data, a->dtype, a_start + k * a->strides[a->rank - 1]);
        Number y = element_load(b->data, b->dtype, b_start + k * b->strides[b->rank - 2]);
        if (dtype_is_real(a->dtype))
            total.real += x.real * y.real;
        else
            total.integer = WRAP(total.integer, +, WRAP(x.integer, *, y.integer));
    }
    return total;
}

EVALUATE(product_evaluate) {
    Array a = array_of(type_of(args[0])), b = array_of(type_of(args[1])), out = array_of(result);
    int row = out.rank - 2, column = out.rank - 1;
    FOR_POSITIONS (index, &out) {
        int64_t a_start = index[row] * a.strides[row], b_start = index[column] * b.strides[column];
        for (int d = 0; d < row; d++) {
            a_start += index[d] * a.strides[d];
            b_start += index[d] * b.strides[d];
        }
        array_store(&out, index, dot(&a, a_start, &b, b_start, a.sizes[column]));
    }
}

static Value transposed(Trace *t, Value x) {
    return rank_of(x) == 2 ? Call("aten.t", x) : Transpose(x, -2, -1);
}

// A gradient is laid out like its operand, so that an optimizer reads both in one order.
GRADIENT(product_gradient) {
    const Type *operand = type_of(b->args[arg]);
    Value grad = Cast(b->grad, operand->dtype);
    Value left = arg == 0 ? grad : transposed(t, b->args[0]);
    Value right = arg == 0 ? transposed(t, b->args[1]) : grad;
    Order order = order_of_strides(&operand->sizes, &operand->strides, 1);
    if (order.at[order.rank - 1] != order.rank - 2) return Call("aten.matmul", left, right);
    return transposed(t, Call("aten.matmul", transposed(t, right), transposed(t, left)));
}

static Dims product_sizes(Trace *t, Value a, Value b) {
    int rank = rank_of(a);
    REQUIRE(rank >= 2 && rank == rank_of(b), SJ_ERROR_SHAPE, "expected matrices, got %s and %s", Describe(a),
            Describe(b));
    REQUIRE(dtype_of(a) == dtype_of(b), SJ_ERROR_DTYPE, "dtypes differ: %s and %s", Describe(a), Describe(b));
    REQUIRE(dtype_of(a) != SJ_BOOL, SJ_ERROR_DTYPE, "bools cannot be multiplied as matrices");
    REQUIRE(sym_equal(size_of(a, rank - 1), size_of(b, rank - 2)), SJ_ERROR_SHAPE,
            "inner sizes differ: %s and %s", Describe(a), Describe(b));
    for (int d = 0; d < rank - 2; d++)
        REQUIRE(sym_equal(size_of(a, d), size_of(b, d)), SJ_ERROR_SHAPE, "batch sizes differ: %s and %s",
                Describe(a), Describe(b));
    Dims sizes = sizes_of(a);
    sizes.at[rank - 1] = size_of(b, rank - 1);
    return sizes;
}

// Over the last two dimensions. The others are a batch, and are equal.
PRIMITIVE(product, "stepjit::product(Tensor self, Tensor other) -> Tensor", .evaluate = product_evaluate,
          .gradient = product_gradient,
          .examples = "x[2,n,4], x[2,4,5]; x[2,0,3], x[2,3,2]; x[2,3,2], x[2,2,0]; x[0,2,3], x[0,3,2]; "
                      "x[2,2,0], x[2,0,3]; x[0,0], x[0,0]") {
    Dims sizes = product_sizes(t, args[0], args[1]);
    return fresh_tensor(t, dtype_of(args[0]), &sizes, NULL);
}

// The same, but the sums of half precision are left in f32, for an operator that adds to them before it
// rounds.
PRIMITIVE(wide_product, "stepjit::wide_product(Tensor self, Tensor other) -> Tensor",
          .evaluate = product_evaluate, .gradient = product_gradient,
          .examples = "x[2,n,4], x[2,4,5]; bf16[n,5], bf16[5,3]; f16[2,1], f16[1,n]") {
    Dims sizes = product_sizes(t, args[0], args[1]);
    return fresh_tensor(t, dtype_arithmetic(dtype_of(args[0])), &sizes, NULL);
}

EVALUATE(masked_product_evaluate) {
    Array a = array_of(type_of(args[0])), b = array_of(type_of(args[1])), mask = array_of(type_of(args[2])),
          out = array_of(result);
    int dim = as_dim(args[3], 2);
    FOR_POSITIONS (index, &out) {
        Number total = {.real = 0};
        for (int64_t k = 0; k < a.sizes[1]; k++)
            if (element_load(mask.data, SJ_BOOL, (dim ? k : index[0]) * mask.strides[dim]).integer)
                total.real += dot(&a, index[0] * a.strides[0] + k * a.strides[1], &b,
                                  k * b.strides[0] + index[1] * b.strides[1], 1)
                                  .real;
        array_store(&out, index, total);
    }
}

// The product of two matrices of reals, without the rows (`dim` is 0) or the columns (1) of `self` that the
// mask hides. Those are never read, and a hidden row gives zeros. `is_wide` is as for wide_product.
PRIMITIVE(masked_product,
          "stepjit::masked_product(Tensor self, Tensor other, Tensor mask, int dim, bool is_wide) -> Tensor",
          .evaluate = masked_product_evaluate,
          .examples =
              "const f32[n,4], const f32[4,5], b8[n,1], 0, False; const f32[3,n]@10, const f32[n,5], "
              "b8[1,n], 1, False; const bf16[5,n], const bf16[n,2], b8[1,n], 1, True; const f64[2,1], "
              "const f64[1,1], b8[2,1], 0, False; ! f32[2,3], f32[3,2], b8[2,3], 0, False") {
    require_rank(t, args[0], 2, "the first operand");
    require_real(t, args[0]);
    require_rank(t, args[2], 2, "the mask");
    Dims sizes = product_sizes(t, args[0], args[1]);
    int dim = as_dim(args[3], 2);
    REQUIRE(dtype_of(args[2]) == SJ_BOOL && sym_equal(size_of(args[2], !dim), sym_int(t->symbols, 1)) &&
                sym_equal(size_of(args[2], dim), size_of(args[0], dim)),
            SJ_ERROR_SHAPE, "%s is no mask for dimension %d of %s", Describe(args[2]), dim,
            Describe(args[0]));
    sj_dtype dtype = dtype_of(args[0]);
    return fresh_tensor(t, value_is(args[4], true) ? dtype_arithmetic(dtype) : dtype, &sizes, NULL);
}

EVALUATE(piecewise_product_evaluate) {
    Array a = array_of(type_of(args[0])), b = array_of(type_of(args[1])), out = array_of(result);
    int64_t length = args[2].number.integer;
    FOR_POSITIONS (index, &out) {
        int64_t k = index[0] * length;
        array_store(&out, index,
                    dot(&a, index[1] * a.strides[0] + k * a.strides[1], &b,
                        k * b.strides[0] + index[2] * b.strides[1], MIN(length, a.sizes[1] - k)));
    }
}

// The products of two matrices over each `length` steps of their depth. The last piece may be shorter.
PRIMITIVE(piecewise_product, "stepjit::piecewise_product(Tensor self, Tensor other, int length) -> Tensor",
          .traits = OP_INTERNAL, .evaluate = piecewise_product_evaluate,
          .examples = "const x[3,n], const x[n,5], 2; const x[2,0], const x[0,3], 4; ! x[2,3], x[3,2], 0") {
    require_rank(t, args[0], 2, "the first operand");
    Dims sizes = product_sizes(t, args[0], args[1]);
    REQUIRE(args[2].kind != VALUE_SYM && args[2].number.integer > 0, SJ_ERROR_ARGUMENT,
            "the length must be a positive constant, got %s", Describe(args[2]));
    dims_insert(&sizes, 0, sym_ceil_div(size_of(args[0], 1), args[2].number.integer));
    return fresh_tensor(t, dtype_of(args[0]), &sizes, NULL);
}

COMPOSITE(mm, "aten::mm(Tensor self, Tensor mat2) -> Tensor", .gradient = product_gradient,
          .examples = "x[n,4], x[4,5]; x[3,4]@10, x[4,n]@10; x[2,0], x[0,3]; ! x[2,3], x[2,3]") {
    require_rank(t, args[0], 2, "the first operand");
    return Call("stepjit.product", args[0], args[1]);
}

COMPOSITE(bmm, "aten::bmm(Tensor self, Tensor mat2) -> Tensor", .gradient = product_gradient,
          .examples = "x[2,n,4], x[2,4,5]; x[2,0,3], x[2,3,2]; x[2,3,2], x[2,2,0]; x[0,2,3], x[0,3,2]; "
                      "x[2,2,0], x[2,0,3]; ! x[2,1,1], x[3,1,1]") {
    require_rank(t, args[0], 3, "the first operand");
    return Call("stepjit.product", args[0], args[1]);
}

static Value unrounded_product(Trace *t, Value a, Value b, int rank) {
    require_rank(t, a, rank, "the first factor");
    return Call(dtype_arithmetic(dtype_of(a)) == dtype_of(a) ? "stepjit.product" : "stepjit.wide_product", a,
                b);
}

// beta * self + alpha * product, where that is the product of the two arguments after self.
static Value add_product(Trace *t, const Value *args, Value product) {
    Value beta = args[3], alpha = args[4];
    sj_dtype dtype = dtype_of(args[1]);
    REQUIRE(dtype_of(args[0]) == dtype, SJ_ERROR_DTYPE, "dtypes differ: %s and %s", Describe(args[0]),
            Describe(args[1]));
    if (!dtype_is_inexact(dtype)) { // PyTorch truncates the factors of integers
        if (dtype_is_real(dtype_of(alpha))) alpha = Cast(alpha, SJ_I64);
        if (dtype_is_real(dtype_of(beta))) beta = Call("aten._local_scalar_dense", Cast(beta, SJ_I64));
    }
    Value addend = Expand(Widen(args[0], dtype), sizes_of(product));
    if (!value_is(alpha, 1)) product = Mul(product, alpha);
    bool reads_self = !is_static_number(beta) || sym_decide(as_sym(t, beta)); // else not even a NaN is read
    return Cast(reads_self ? Call("aten.add.Tensor", product, addend, beta) : product, dtype);
}

COMPOSITE(
    addmm, "aten::addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    USUAL_FORMS,
    .examples = "x[n,5], x[n,4], x[4,5]; x[5], x[2,4], x[4,5], beta=0.5, alpha=-2; x[2,2]{nan}, x[2,2], "
                "x[2,2], beta=0") {
    return add_product(t, args, unrounded_product(t, args[1], args[2], 2));
}

COMPOSITE(
    baddbmm,
    "aten::baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    USUAL_FORMS, .examples = "x[2,n,5], x[2,n,4], x[2,4,5], alpha=2.5, beta=1.5") {
    return add_product(t, args, unrounded_product(t, args[1], args[2], 3));
}

COMPOSITE(addmv,
          "aten::addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
          USUAL_FORMS, .examples = "x[n], x[n,4], x[4], beta=2") {
    require_rank(t, args[2], 1, "the vector");
    return add_product(t, args,
                       drop_dims(t, unrounded_product(t, args[1], Unsqueeze(args[2], 1), 2), 1U << 1));
}

// One product, whose depth runs through the batch.
COMPOSITE(
    addbmm,
    "aten::addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    USUAL_FORMS, .examples = "x[n,5], x[2,n,4], x[2,4,5], alpha=2.5, beta=1.5; ! x[], x[2,1,3], x[3,2,1]") {
    Value left = args[1], right = args[2];
    require_rank(t, left, 3, "the first batch");
    require_rank(t, right, 3, "the second batch");
    REQUIRE(sym_equal(size_of(left, 0), size_of(right, 0)) && sym_equal(size_of(left, 2), size_of(right, 1)),
            SJ_ERROR_SHAPE, "%s and %s cannot be multiplied", Describe(left), Describe(right));
    return Call("aten.addmm", args[0], Call("aten.flatten.using_ints", Transpose(left, 0, 1), 1, 2),
                Call("aten.flatten.using_ints", right, 0, 1), args[3], args[4]);
}

COMPOSITE(mv, "aten::mv(Tensor self, Tensor vec) -> Tensor", .examples = "x[n,4], x[4]") {
    require_rank(t, args[0], 2, "the matrix");
    require_rank(t, args[1], 1, "the vector");
    return Call("aten.matmul", args[0], args[1]);
}

COMPOSITE(outer, "aten::outer(Tensor self, Tensor vec2) -> Tensor", .traits = OP_INLINE,
          .examples = "x[n], x[4]") {
    require_rank(t, args[0], 1, "the first operand");
    require_rank(t, args[1], 1, "the second operand");
    return Mul(Unsqueeze(args[0], 1), args[1]);
}

COMPOSITE(dot, "aten::dot(Tensor self, Tensor tensor) -> Tensor", .examples = "x[n], x[n]; ! x[1], x[2]") {
    require_rank(t, args[0], 1, "the first operand");
    require_rank(t, args[1], 1, "the second operand");
    return Call("aten.matmul", args[0], args[1]);
}

COMPOSITE(vdot, "aten::vdot(Tensor self, Tensor other) -> Tensor", .examples = "x[n], x[n]; ! x[1], x[2]") {
    return Call("aten.dot", conjugate(t, args[0]), args[1]);
}

// All dimensions but the last, as one.
static Value as_rows(Trace *t, Value x) {
    Dims leading = sizes_of(x);
    const Sym *columns = leading.at[--leading.rank];
    return leading.rank == 1 ? x : Reshape(x, List(dims_product(t->symbols, &leading), columns));
}

static Value rows_like(Trace *t, Value rows, Value x) {
    Dims sizes = sizes_of(x);
    sizes.at[sizes.rank - 1] = size_of(rows, 1);
    return sizes.rank == 2 ? rows : View(rows, sizes);
}

static Value batched_product(Trace *t, Value a, Value b) {
    Dims a_batch = sizes_of(a), b_batch = sizes_of(b);
    a_batch.rank -= 2;
    b_batch.rank -= 2;
    Dims batch = broadcast_dims(t, a_batch, b_batch);
    Value operands[] = {a, b};
    for (int i = 0; i < 2; i++) {
        Dims sizes = batch;
        dims_push(&sizes, size_of(operands[i], rank_of(operands[i]) - 2));
        dims_push(&sizes, size_of(operands[i], rank_of(operands[i]) - 1));
        if (!dims_same(&sizes, &type_of(operands[i])->sizes)) operands[i] = Expand(operands[i], sizes);
    }
    return Call(batch.rank == 1 ? "aten.bmm" : "stepjit.product", operands[0], operands[1]);
}

COMPOSITE(matmul, "aten::matmul(Tensor self, Tensor other) -> Tensor", .traits = OP_INLINE,
          .examples = "x[n,2,4], x[4,5]; x[4], x[4]; x[4], x[2,4,3]; x[2,1,2,3], x[3,3,2]; x[2,3], x[3]") {
    Value a = args[0], b = args[1];
    REQUIRE(rank_of(a) && rank_of(b), SJ_ERROR_SHAPE, "operands need a dimension: %s and %s", Describe(a),
            Describe(b));
    if (rank_of(b) == 1) return drop_dims(t, Call("aten.matmul", a, Unsqueeze(b, 1)), 1U << (rank_of(a) - 1));
    if (rank_of(b) == 2) return rows_like(t, Call("aten.mm", as_rows(t, a), b), a);
    if (rank_of(a) == 1) return drop_dims(t, batched_product(t, Unsqueeze(a, 0), b), 1U << (rank_of(b) - 2));
    return batched_product(t, a, b);
}

COMPOSITE(linear, "aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
          .traits = OP_INLINE, .examples = "x[n,2,4], x[5,4], x[5]; x[4], x[3,4]") {
    Value x = args[0], weight = Call("aten.t", args[1]), bias = args[2];
    if (!is_none(bias) && rank_of(x) > 0 && rank_of(weight) == 2 && rank_of(bias) <= 1)
        return rows_like(t, Call("aten.addmm", bias, as_rows(t, x), weight), x);
    Value product = Call("aten.matmul", x, weight);
    return is_none(bias) ? product : Add(product, bias);
}
