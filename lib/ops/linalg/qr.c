// QR factorisation by Householder's reflections, each of which is I - τ v vᴴ.
//
// As in LAPACK, column k holds the kth v below the diagonal, and the element on the diagonal is taken to
// be 1.
#include <math.h>

#include "lib/ops/linalg/linalg.h"

EVALUATE(householder_evaluate) {
    SCRATCH_ARENA(scratch);
    Dense x = dense_for(scratch, result);
    Array a = array_of(type_of(args[0])), batch = dense_batch(&x);
    int64_t rows = x.rows - 1;
    FOR_POSITIONS (position, &batch) {
        dense_load(&x, &a, position);
        for (int64_t k = 0; k < MIN(rows, x.columns); k++) {
            double alpha = AT(x, k, k), below = 0;
            for (int64_t i = k + 1; i < rows; i++) below = hypot(below, AT(x, i, k));
            if (below == 0) continue;
            double beta = alpha < 0 ? hypot(alpha, below) : -hypot(alpha, below), tau = (beta - alpha) / beta;
            for (int64_t i = k + 1; i < rows; i++) AT(x, i, k) /= alpha - beta;
            AT(x, k, k) = 1;
            for (int64_t j = k + 1; j < x.columns; j++) {
                double dot = 0;
                for (int64_t i = k; i < rows; i++) dot += AT(x, i, k) * AT(x, i, j);
                for (int64_t i = k; i < rows; i++) AT(x, i, j) -= tau * dot * AT(x, i, k);
            }
            AT(x, k, k) = beta;
            AT(x, rows, k) = tau;
        }
        dense_store(&x, position);
    }
}

// R and the reflections, with one more row that has each τ and then zeros.
PRIMITIVE(householder, "stepjit::householder(Tensor A) -> Tensor", .evaluate = householder_evaluate,
          .examples = "const x[2,n,3]; const x[3,3]{1,2,3,0,1e-30,1,0,1e-30,2}@10") {
    require_matrices(t, args[0]);
    Dims sizes = sizes_of(args[0]);
    sizes.at[sizes.rank - 2] = sym_offset(row_count(args[0]), 1);
    return fresh_matrices(t, args[0], &sizes, NULL);
}

COMPOSITE(geqrf, "aten::geqrf(Tensor self) -> (Tensor a, Tensor tau)",
          .examples = "const x[2,n,3]; const x[2,4]; const x[0,2]") {
    Value packed = Call("stepjit.householder", args[0]);
    const Sym *rows = row_count(args[0]), *count = sym_min(rows, column_count(args[0]));
    return Tuple(column_major(t, Rows(packed, 0, rows)),
                 contiguous(t, Narrow(Call("aten.select.int", packed, -2, rows), -1, 0, count)));
}

// Q x or Qᴴ x, with all reflections at once: Q = I - V T Vᴴ, where the triangle T⁻¹ has VᴴV above its
// diagonal and 1/τ on it.
static Value reflect(Trace *t, Value reflections, Value tau, Value x, bool is_adjoint) {
    require_matrices(t, reflections);
    require_same_dtype(t, reflections, tau);
    require_rank(t, tau, rank_of(reflections) - 1, "tau");
    const Sym *count = size_of(tau, rank_of(tau) - 1);
    Dims sizes = batch_of(reflections, 2);
    dims_push(&sizes, count);
    require_sizes(t, tau, sizes, "tau");
    REQUIRE(sym_decide(sym_le(count, sym_min(row_count(reflections), column_count(reflections)))),
            SJ_ERROR_SHAPE, "%s has too few reflections for %s", Describe(reflections), Describe(tau));
    Value v = unit_lower(t, Columns(reflections, 0, count)),
          scaled = Mul(Unsqueeze(is_adjoint ? conjugate(t, tau) : tau, -1), Adjoint(v));
    Triangle triangle = is_adjoint ? UNIT_LOWER : UNIT_UPPER;
    return Sub(x, MatMul(v, solve_left(t, triangle, MatMul(scaled, v), MatMul(scaled, x))));
}

static Value columns_of_q(Trace *t, Value reflections, Value tau, const Sym *count) {
    Value start = identity(t, row_count(reflections), count, dtype_of(reflections));
    return column_major(t, reflect(t, reflections, tau, start, false));
}

COMPOSITE(householder_product, "aten::linalg_householder_product(Tensor input, Tensor tau) -> Tensor",
          .examples = "x[n,4,3](-1..1), x[n,2](0..1); ! x[2,3], x[2]") {
    require_matrices(t, args[0]);
    REQUIRE(sym_decide(sym_le(column_count(args[0]), row_count(args[0]))), SJ_ERROR_SHAPE,
            "%s has more columns than rows", Describe(args[0]));
    return columns_of_q(t, args[0], args[1], column_count(args[0]));
}

COMPOSITE(ormqr,
          "aten::ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False) -> "
          "Tensor",
          .examples = "x[n,4,3](-1..1), x[n,3](0..1), x[n,4,2]; x[3,3](-1..1), x[3](0..1), x[n,3], False; "
                      "x[3,2](-1..1), x[2](0..1), x[3,n], True, True") {
    bool is_left = value_is(args[3], true), is_adjoint = value_is(args[4], true);
    require_matrices(t, args[0]);
    require_matrices(t, args[2]);
    Value x = is_left ? args[2] : Adjoint(args[2]);
    Dims sizes = batch_of(args[0], 1);
    dims_push(&sizes, column_count(x));
    require_sizes(t, x, sizes, "what is multiplied");
    Value product = reflect(t, args[0], args[1], x, is_adjoint == is_left);
    return column_major(t, is_left ? product : Adjoint(product));
}

// Beside its square part, a wide matrix has R₂ = Qᴴ A₂.
GRADIENT(qr_gradient) {
    Value a = b->args[0], q = b->result.items[0], to_q = b->grad.items[0], to_r = b->grad.items[1];
    const Sym *k = sym_min(row_count(a), column_count(a)), *rest = sym_sub(column_count(a), k);
    REQUIRE(rank_of(q) > 1 && sym_decide(sym_eq(column_count(q), k)), SJ_ERROR_UNSUPPORTED,
            "the QR factorisation of %s has no gradient in mode '%s'", Describe(a), b->args[1].text);
    bool is_wide = sym_decide(sym_lt(Int(0), rest));
    if (is_wide) to_q = Add(to_q, MatMul(Columns(a, k, rest), Adjoint(Columns(to_r, k, rest))));
    Value r = Columns(b->result.items[1], 0, k);
    Value inner = Sub(MatMul(r, Adjoint(Columns(to_r, 0, k))), MatMul(Adjoint(to_q), q));
    Value below = Lower(inner, -1), diagonal = Where(identity(t, k, k, SJ_BOOL), real_part(t, inner), 0);
    Value hermitian = Add(Add(below, diagonal), Adjoint(below));
    Value to_a = solve_right(t, LOWER, Adjoint(r), Add(to_q, MatMul(q, hermitian)));
    return is_wide ? Call("aten.cat", List(to_a, MatMul(q, Columns(to_r, k, rest))), -1) : to_a;
}

COMPOSITE(qr, "aten::linalg_qr(Tensor A, str mode=\"reduced\") -> (Tensor Q, Tensor R)",
          .gradient = qr_gradient,
          .examples = "x[n,4,3]; x[2,3]; const x[4,2], 'complete'; const x[n,2], 'r'; x[0,2]; "
                      "! x[2,2], 'thin'") {
    const char *mode = args[1].text;
    bool is_complete = same_string(mode, "complete"), has_q = !same_string(mode, "r");
    REQUIRE(is_complete || !has_q || same_string(mode, "reduced"), SJ_ERROR_ARGUMENT,
            "the mode must be 'reduced', 'complete' or 'r', not '%s'", mode);
    const Value *parts = Call("aten.geqrf", args[0]).items;
    const Sym *rows = row_count(args[0]), *count = is_complete ? rows : sym_min(rows, column_count(args[0]));
    Value q = has_q ? columns_of_q(t, parts[0], parts[1], count) : unwanted(t, dtype_of(args[0]));
    return Tuple(q, column_major(t, Upper(Rows(parts[0], 0, count), 0)));
}

COMPLEX_RULE(qr, "linalg_qr", .gradient = qr_gradient);
