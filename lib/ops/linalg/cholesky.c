// Cholesky's factorisation, and the solves that use its factor.
#include <math.h>

#include "lib/ops/linalg/linalg.h"

EVALUATE(cholesky_evaluate) {
    SCRATCH_ARENA(scratch);
    Dense u = dense_for(scratch, result);
    Array a = array_of(type_of(args[0])), batch = dense_batch(&u);
    FOR_POSITIONS (position, &batch) {
        dense_load(&u, &a, position);
        bool is_positive = true;
        for (int64_t i = 0; i < u.rows; i++) {
            for (int64_t j = i; j < u.columns; j++)
                for (int64_t k = 0; k < i; k++) AT(u, i, j) -= AT(u, k, i) * AT(u, k, j);
            is_positive &= AT(u, i, i) > 0;
            if (is_positive) AT(u, i, i) = sqrt(AT(u, i, i));
            for (int64_t j = 0; j < i; j++) AT(u, i, j) = 0;
            for (int64_t j = i + 1; j < u.columns; j++) AT(u, i, j) /= is_positive ? AT(u, i, i) : INFINITY;
        }
        dense_store(&u, position);
    }
}

// The upper triangular U with UᵀU = A, from the upper triangle of A. From the first pivot on that is not
// positive, each row has its pivot on the diagonal, and zeros beside it.
PRIMITIVE(cholesky, "stepjit::cholesky(Tensor A) -> Tensor", .evaluate = cholesky_evaluate,
          .examples = "const x[n,3,3]" POSITIVE_DEFINITE_3 "; const x[3,3]{4,1,2,1,-3,1,2,1,5}@10") {
    require_square(t, args[0]);
    return fresh_matrices(t, args[0], &type_of(args[0])->sizes, NULL);
}

static Value as_upper(Trace *t, Value factor, Value is_upper) {
    require_square(t, factor);
    return value_is(is_upper, true) ? factor : Adjoint(factor);
}

// As in PyTorch, it is the gradient among Hermitian matrices, although only one triangle is read.
GRADIENT(cholesky_gradient) {
    Value u = as_upper(t, b->result.items[0], b->args[1]);
    Value product = MatMul(as_upper(t, b->grad.items[0], b->args[1]), Adjoint(u));
    Value symmetric = Mul(Add(Upper(product, 0), Adjoint(Upper(product, 1))), 0.5);
    return solve_left(t, UPPER, u, Adjoint(solve_left(t, UPPER, u, symmetric)));
}

COMPOSITE(cholesky_ex,
          "aten::linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor L, "
          "Tensor info)",
          .traits = OP_FALLIBLE, .gradient = cholesky_gradient,
          .examples = "x[n,3,3]" POSITIVE_DEFINITE_3 "; x[2,2]{4,1,9,3}, upper=True; const x[2,2]{1,2,2,1}; "
                      "x[2,0,0]; ! x[2,2]{1,2,2,1}, check_errors=True; ! x[2,3]") {
    Value u = Call("stepjit.cholesky", as_upper(t, args[0], args[1]));
    Value info = first_failure(t, Not(Gt(real_part(t, Diagonal(u)), 0)));
    return Tuple(column_major(t, as_upper(t, u, args[1])), checked_info(t, info, args[2], "linalg.cholesky"));
}

COMPLEX_RULE(cholesky_ex, "linalg_cholesky_ex", .gradient = cholesky_gradient);

COMPOSITE(linalg_cholesky, "aten::linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor",
          .traits = OP_INLINE, .examples = "x[n,3,3]" POSITIVE_DEFINITE_3 "; ! x[1,1]{-1}") {
    return Call("aten.linalg_cholesky_ex", args[0], args[1], (bool)true).items[0];
}

static Value solve_factored(Trace *t, Value u, Value b) {
    return column_major(t, solve_left(t, UPPER, u, solve_left(t, LOWER, Adjoint(u), b)));
}

COMPOSITE(cholesky_solve, "aten::cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor",
          .examples = "x[2,n,2], x[n,n](1..2); x[3,n], const x[2,3,3](1..2), True") {
    return solve_factored(t, as_upper(t, args[1], args[2]), args[0]);
}

COMPOSITE(cholesky_inverse, "aten::cholesky_inverse(Tensor self, bool upper=False) -> Tensor",
          .traits = OP_FALLIBLE, .examples = "x[n,3,3](1..2); const x[n,n](1..2), True; ! x[2,2]{1,0,1,0}") {
    Value u = as_upper(t, args[0], args[1]);
    checked_info(t, first_failure(t, Eq(Diagonal(u), 0)), Lift((bool)true), "cholesky_inverse");
    return solve_factored(t, u, identity(t, row_count(u), row_count(u), dtype_of(u)));
}
