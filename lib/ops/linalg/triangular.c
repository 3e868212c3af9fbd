// Triangular systems, which all other solves come down to.
#include "lib/ops/linalg/linalg.h"

static Triangle triangle_of(Value is_upper, Value is_unit) {
    if (value_is(is_unit, true)) return value_is(is_upper, true) ? UNIT_UPPER : UNIT_LOWER;
    return value_is(is_upper, true) ? UPPER : LOWER;
}

static Triangle opposite(Triangle triangle) {
    return (Triangle[]){UPPER, LOWER, UNIT_UPPER, UNIT_LOWER}[triangle];
}

void require_system(Trace *t, Value a, Value b) {
    Dims sizes = batch_of(a, 2);
    require_square(t, a);
    require_matrices(t, b);
    require_same_dtype(t, a, b);
    dims_push(&sizes, row_count(a));
    dims_push(&sizes, column_count(b));
    REQUIRE(dims_equal(&sizes, &type_of(b)->sizes), SJ_ERROR_SHAPE,
            "%s cannot be the right-hand side of a system of %s", Describe(b), Describe(a));
}

EVALUATE(substitute_evaluate) {
    SCRATCH_ARENA(scratch);
    Dense a = dense_for(scratch, type_of(args[0])), x = dense_for(scratch, result);
    Array b = array_of(type_of(args[1])), batch = dense_batch(&x);
    bool is_upper = value_is(args[2], true), is_unit = value_is(args[3], true);
    FOR_POSITIONS (position, &batch) {
        dense_load(&a, &a.array, position);
        dense_load(&x, &b, position);
        for (int64_t step = 0; step < x.rows; step++) {
            int64_t i = is_upper ? x.rows - 1 - step : step;
            for (int64_t j = 0; j < x.columns; j++) {
                for (int64_t k = is_upper ? i + 1 : 0; k < (is_upper ? x.rows : i); k++)
                    AT(x, i, j) -= AT(a, i, k) * AT(x, k, j);
                AT(x, i, j) /= is_unit ? 1 : AT(a, i, i);
            }
        }
        dense_store(&x, position);
    }
}

GRADIENT(substitute_gradient) {
    const Value *args = b->args;
    Value to_b = solve_left(t, opposite(triangle_of(args[2], args[3])), Transposed(args[0]), b->grad);
    if (arg == 1) return to_b;
    Value to_a = Neg(MatMul(to_b, Transposed(b->result)));
    int unread = value_is(args[3], true);
    return value_is(args[2], true) ? Upper(to_a, unread) : Lower(to_a, -unread);
}

// X such that A X = B, by forward or back substitution. A and B have the same batch.
PRIMITIVE(substitute, "stepjit::substitute(Tensor A, Tensor B, bool upper, bool unitriangular) -> Tensor",
          .evaluate = substitute_evaluate, .gradient = substitute_gradient,
          .examples = "x[n,n](1..2), x[n,3], False, False; x[n,3,3](1..2)@021, x[n,3,2]@021, True, True") {
    require_system(t, args[0], args[1]);
    return fresh_matrices(t, args[0], &type_of(args[1])->sizes, NULL);
}

Value solve_left(Trace *t, Triangle triangle, Value a, Value b) {
    require_matrices(t, a);
    require_matrices(t, b);
    Dims batch = broadcast_dims(t, batch_of(a, 2), batch_of(b, 2));
    bool is_upper = triangle == UPPER || triangle == UNIT_UPPER,
         is_unit = triangle == UNIT_LOWER || triangle == UNIT_UPPER;
    return Call("stepjit.substitute", over_batch(t, a, 2, batch), over_batch(t, b, 2, batch), is_upper,
                is_unit);
}

Value solve_right(Trace *t, Triangle triangle, Value a, Value b) {
    require_matrices(t, a);
    require_matrices(t, b);
    return Transposed(solve_left(t, opposite(triangle), Transposed(a), Transposed(b)));
}

COMPOSITE(solve_triangular,
          "aten::linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool "
          "unitriangular=False) -> Tensor",
          .examples =
              "x[n,n](1..2), x[2,n,3], upper=True; x[n,1,3,3](1..2), x[2,2,3], upper=False, left=False, "
              "unitriangular=True; x[0,0], x[0,2], upper=True; ! x[2,3], x[2,2], upper=True; "
              "! x[2,2], x[3,2], upper=True") {
    Triangle triangle = triangle_of(args[2], args[4]);
    return column_major(t,
                        (value_is(args[3], true) ? solve_left : solve_right)(t, triangle, args[0], args[1]));
}

COMPOSITE(triangular_solve,
          "aten::triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool "
          "unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)",
          .examples = "x[2,n,2], x[n,n](1..2); x[3,n], x[3,3](1..2), False, True, True") {
    Triangle triangle = triangle_of(args[2], args[4]);
    Value a = args[1], x = value_is(args[3], true) ? solve_left(t, opposite(triangle), Transposed(a), args[0])
                                                   : solve_left(t, triangle, a, args[0]);
    return Tuple(column_major(t, x), column_major(t, over_batch(t, a, 2, batch_of(x, 2))));
}
