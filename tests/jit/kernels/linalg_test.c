// Factorisations and triangular solves, at sizes that have whole tiles, several panels and every kind of
// tail.
#include "tests/support/compiled.h"

static sj_data batch(sj_dtype dtype, int64_t count, int64_t rows, int64_t columns) {
    return sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(count, rows, columns)));
}

// Its diagonal outweighs the rest, so any triangle of it is well conditioned, and positive definite if
// mirrored.
static sj_value dominant(sj_trace *t, sj_value x) {
    sj_value weights = sj_op("aten.sum.dim_IntList", sj_op("aten.ones_like", x), sj_list(-1));
    return sj_add(x, sj_op("aten.diag_embed", weights));
}

TRACED(solves) {
    sj_value a = dominant(t, args[0]), small = sj_mul(args[0], 0.02);
    return sj_tuple(sj_op("stepjit.substitute", a, args[1], false, false),
                    sj_op("stepjit.substitute", sj_transpose(small, 1, 2), args[1], true, true));
}

Test(linalg, triangular_solves_match_the_reference) {
    assert_compiles(solves, NULL, ARGS(batch(SJ_F32, 3, 21, 21), batch(SJ_F32, 3, 21, 115)), 1e-5);
}

TRACED(factors) {
    return sj_tuple(sj_op("aten.linalg_cholesky", dominant(t, args[0])), sj_op("aten.linalg_lu", args[1]),
                    sj_op("aten.geqrf", args[1]));
}

Test(linalg, factorisations_match_the_reference) {
    assert_compiles(factors, NULL, ARGS(batch(SJ_F64, 3, 43, 43), batch(SJ_F64, 2, 53, 37)), 1e-10);
}

TRACED(everything) {
    return sj_tuple(factors(t, (sj_value[]){args[0], args[1]}, NULL), solves(t, args, NULL));
}

Test(linalg, symbolic_code_serves_every_shape) {
    for (int is_f32 = 0; is_f32 < 2; is_f32++) {
        sj_function *function = test_function(everything, NULL, NULL, 2, true);
        sj_dtype dtype = is_f32 ? SJ_F32 : SJ_F64;
        for (int trial = 0; trial < scaled_trials(12); trial++) {
            int64_t count = 2 + random_below(3), rows = 2 + random_below(70), columns = 2 + random_below(70);
            assert_matches_reference(
                function, ARGS(batch(dtype, count, rows, rows), batch(dtype, count, rows, columns)),
                is_f32 ? 1e-3 : 1e-10);
        }
        cr_assert_leq(sj_function_count(function, SJ_COUNT_COMPILES), 2); // tall and wide
    }
}

TRACED(unchecked_cholesky) {
    return sj_op("aten.linalg_cholesky_ex", args[0]);
}

Test(linalg, a_matrix_that_is_not_positive_definite_gives_its_info_and_finite_rows) {
    assert_compiles(unchecked_cholesky, NULL, ARGS(batch(SJ_F64, 4, 19, 19)), 1e-9);
}

TRACED(gradient_of_an_older_solve) {
    sj_value parts = sj_op("aten._linalg_solve_ex", args[0], args[0]);
    return sj_op("aten.linalg_lu_solve", sj_item(parts, 1), sj_item(parts, 2), args[0]);
}

Test(linalg, a_graph_that_expects_the_factors_of_the_transpose_is_refused) {
    sj_function *function = test_function(gradient_of_an_older_solve, NULL, NULL, 1, false);
    assert_fails(sj_call(function, ARGS(batch(SJ_F32, 1, 3, 3)), NULL), SJ_ERROR_UNSUPPORTED, "PyTorch 2.14");
}
