// LU factorisation with partial pivoting, and the solves, inverses and determinants that follow from it.
//
// Pivots are LAPACK's: in step i, row i was swapped with row pivots[i], counting from 1.
#include <math.h>
#include <string.h>

#include "lib/ops/complex/planes.h"
#include "lib/ops/linalg/linalg.h"

#define MOST_ROWS (1 << 24) // so that an f32 can hold any pivot

EVALUATE(pivot_order_evaluate) {
    Array pivots = array_of(type_of(args[0])), order = array_of(result), batch = order;
    int last = order.rank - 1;
    batch.sizes[last] = 1;
    FOR_POSITIONS (position, &batch) {
        int64_t here[SJ_MAX_RANK], there[SJ_MAX_RANK], count = order.sizes[last];
        memcpy(here, position, sizeof here);
        memcpy(there, position, sizeof there);
        for (here[last] = 0; here[last] < count; here[last]++)
            array_store(&order, here, (Number){.integer = here[last]});
        for (here[last] = 0; here[last] < pivots.sizes[last]; here[last]++) {
            there[last] = MAX(1, MIN(array_load(&pivots, here, order.rank).integer, count)) - 1;
            Number row = array_load(&order, here, order.rank);
            array_store(&order, here, array_load(&order, there, order.rank));
            array_store(&order, there, row);
        }
    }
}

// For each of `rows` rows, the one that the pivots' swaps bring there. A pivot that is out of range is
// clamped.
PRIMITIVE(pivot_order, "stepjit::pivot_order(Tensor pivots, SymInt rows) -> Tensor",
          .evaluate = pivot_order_evaluate, .examples = "i32[n,3]{3,3,4,1,9,0}, 4; i32[0], n") {
    REQUIRE(dtype_of(args[0]) == SJ_I32, SJ_ERROR_DTYPE, "pivots must be i32, not %s", Describe(args[0]));
    Dims sizes = sizes_of(args[0]);
    const Sym *rows = as_sym(t, args[1]);
    REQUIRE(sizes.rank && sym_decide(sym_le(sizes.at[sizes.rank - 1], rows)), SJ_ERROR_SHAPE,
            "%s are not the pivots of %s rows", Describe(args[0]), Describe(rows));
    sizes.at[sizes.rank - 1] = rows;
    return fresh_tensor(t, SJ_I64, &sizes, NULL);
}

// Swaps the rows of `x` as the pivots say, or undoes that.
static Value swap_rows(Trace *t, Value x, Value pivots, bool undoes) {
    Dims batch = broadcast_dims(t, batch_of(x, 2), batch_of(pivots, 1));
    Value order = over_batch(t, Unsqueeze(Call("stepjit.pivot_order", pivots, row_count(x)), -1), 2, batch);
    x = over_batch(t, x, 2, batch);
    if (!undoes) return Call("stepjit.gather", x, batch.rank, order);
    return Call("stepjit.scatter", Full(sizes_of(x), 0, dtype_of(x)), batch.rank, order, x, "sum");
}

typedef struct Factors {
    Value lu, pivots; // L below the diagonal and U on and above it
} Factors;

static const Sym *step_count(Value a) {
    return sym_min(row_count(a), column_count(a));
}

static Factors unpack(Trace *t, Value packed) {
    const Sym *columns = sym_offset(column_count(packed), -1);
    Value lu = Columns(packed, 0, columns), last = Detach(Call("aten.select.int", packed, -1, columns));
    return (Factors){lu, contiguous(t, Cast(Narrow(real_part(t, last), -1, 0, step_count(lu)), SJ_I32))};
}

EVALUATE(lu_evaluate) {
    SCRATCH_ARENA(scratch);
    Dense lu = dense_for(scratch, result);
    Array a = array_of(type_of(args[0])), batch = dense_batch(&lu);
    int64_t columns = lu.columns - 1;
    FOR_POSITIONS (position, &batch) {
        dense_load(&lu, &a, position);
        for (int64_t k = 0; k < MIN(lu.rows, columns); k++) {
            int64_t pivot = k;
            for (int64_t i = k + 1; i < lu.rows; i++)
                if (fabs(AT(lu, i, k)) > fabs(AT(lu, pivot, k))) pivot = i;
            AT(lu, k, columns) = (double)(pivot + 1);
            for (int64_t j = 0; j < columns; j++) SWAP(AT(lu, k, j), AT(lu, pivot, j));
            for (int64_t i = k + 1; i < lu.rows; i++) {
                AT(lu, i, k) /= AT(lu, k, k) == 0 ? 1 : AT(lu, k, k);
                for (int64_t j = k + 1; j < columns; j++) AT(lu, i, j) -= AT(lu, i, k) * AT(lu, k, j);
            }
        }
        dense_store(&lu, position);
    }
}

// Beside its square part, a wide matrix has U₂ = L⁻¹ A₂, and a tall one L₂ = A₂ U⁻¹.
GRADIENT(lu_gradient) {
    Factors f = unpack(t, b->result);
    const Sym *k = step_count(f.lu), *rows = row_count(f.lu), *columns = column_count(f.lu);
    Value grad = Columns(b->grad, 0, columns), square = Rows(Columns(f.lu, 0, k), 0, k),
          to_square = Rows(Columns(grad, 0, k), 0, k), to_rest = NONE;
    bool is_wide = sym_decide(sym_lt(rows, columns)), is_tall = sym_decide(sym_lt(columns, rows));
    if (is_wide) {
        to_rest = solve_left(t, UNIT_UPPER, Transposed(square), Columns(grad, k, sym_sub(columns, k)));
        Value rest = Columns(f.lu, k, sym_sub(columns, k));
        to_square = Sub(to_square, Lower(MatMul(to_rest, Transposed(rest)), -1));
    } else if (is_tall) {
        to_rest = solve_right(t, LOWER, Transposed(square), Rows(grad, k, sym_sub(rows, k)));
        to_square = Sub(to_square, Upper(MatMul(Transposed(Rows(f.lu, k, sym_sub(rows, k))), to_rest), 0));
    }
    Value inner = Add(Lower(MatMul(Transposed(unit_lower(t, square)), Lower(to_square, -1)), -1),
                      Upper(MatMul(Upper(to_square, 0), Transposed(Upper(square, 0))), 0));
    Value to_a =
        solve_left(t, UNIT_UPPER, Transposed(square), solve_right(t, LOWER, Transposed(square), inner));
    if (is_wide || is_tall) to_a = Call("aten.cat", List(to_a, to_rest), is_wide ? -1 : -2);
    return swap_rows(t, to_a, f.pivots, true);
}

// The factors, with one more column that has the pivots and then zeros.
PRIMITIVE(lu, "stepjit::lu(Tensor A) -> Tensor", .evaluate = lu_evaluate, .gradient = lu_gradient,
          .examples = "x[n,3,3]" REGULAR_3 "; x[2,4]; x[4,2]@10; const x[3,3]{0,1,2,0,3,1,0,1,5}") {
    require_matrices(t, args[0]);
    REQUIRE(sym_decide(sym_le(row_count(args[0]), Int(MOST_ROWS))), SJ_ERROR_UNSUPPORTED,
            "%s has more than %d rows", Describe(args[0]), MOST_ROWS);
    Dims sizes = sizes_of(args[0]);
    sizes.at[sizes.rank - 1] = sym_offset(column_count(args[0]), 1);
    Dims strides = column_major_strides(&sizes);
    return fresh_matrices(t, args[0], &sizes, &strides);
}

static Factors factor(Trace *t, Value a) {
    return unpack(t, Call("stepjit.lu", a));
}

static Value info_of(Trace *t, Factors f) {
    return first_failure(t, Eq(Diagonal(f.lu), 0));
}

// Factors

COMPOSITE(lu_factor_ex,
          "aten::linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> (Tensor LU, "
          "Tensor pivots, Tensor info)",
          .traits = OP_FALLIBLE,
          .examples = "x[n,3,3]" REGULAR_3 "; x[2,3]{1,2,3,4,-1,0.5}; x[3,2]{1,2,3,4,-1,0.5}; "
                      "const x[2,2]{1,2,2,4}; x[2,0,3]; ! x[2,2]{1,2,2,4}, check_errors=True; "
                      "! x[2,2], pivot=False") {
    REQUIRE(value_is(args[1], true), SJ_ERROR_UNSUPPORTED, "there is no LU factorisation without pivoting");
    Factors f = factor(t, args[0]);
    return Tuple(column_major(t, f.lu), f.pivots,
                 checked_info(t, info_of(t, f), args[2], "linalg.lu_factor"));
}

COMPOSITE(lu_factor, "aten::linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
          .traits = OP_INLINE, .examples = "x[n,3,3]" REGULAR_3) {
    const Value *all = Call("aten.linalg_lu_factor_ex", args[0], args[1], (bool)true).items;
    return Tuple(all[0], all[1]);
}

static Factors given_factors(Trace *t, Value lu, Value pivots) {
    require_matrices(t, lu);
    Dims sizes = batch_of(lu, 2);
    dims_push(&sizes, step_count(lu));
    require_sizes(t, pivots, sizes, "the pivots");
    return (Factors){lu, Call("stepjit.require", pivots, And(Ge(pivots, 1), Le(pivots, row_count(lu))),
                              "pivot {} is not from 1 to {}", row_count(lu))};
}

COMPOSITE(lu_unpack,
          "aten::lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True) "
          "-> (Tensor P, Tensor L, Tensor U)",
          .traits = OP_FALLIBLE,
          .examples = "x[n,3,4], i32[n,3]{3,3,3}; x[3,2], i32[2]{2,3}, False; x[2,2], i32[0], True, False; "
                      "! x[2,2], i32[2]{3,2}") {
    Value lu = args[0];
    require_matrices(t, lu);
    const Sym *rows = row_count(lu), *k = step_count(lu);
    Value p = unwanted(t, dtype_of(lu)), l = p, u = p;
    if (value_is(args[3], true))
        p = swap_rows(t, identity(t, rows, rows, dtype_of(lu)), given_factors(t, lu, args[1]).pivots, true);
    if (value_is(args[2], true)) {
        l = unit_lower(t, Columns(lu, 0, k));
        u = Upper(Rows(lu, 0, k), 0);
    }
    return Tuple(contiguous(t, p), contiguous(t, l), contiguous(t, u));
}

COMPOSITE(linalg_lu, "aten::linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)",
          .examples = "x[n,3,3]" REGULAR_3 "; x[2,3]{1,2,3,4,-1,0.5}") {
    const Value *factors = Call("aten.linalg_lu_factor_ex", args[0], args[1]).items;
    return Call("aten.lu_unpack", factors[0], factors[1]);
}

// Solves

// X such that A X = B, or Aᵀ X = B.
static Value solve_factored(Trace *t, Factors f, Value b, bool is_transposed) {
    if (!is_transposed)
        return solve_left(t, UPPER, f.lu, solve_left(t, UNIT_LOWER, f.lu, swap_rows(t, b, f.pivots, false)));
    Value lu = Transposed(f.lu);
    return swap_rows(t, solve_left(t, UNIT_UPPER, lu, solve_left(t, LOWER, lu, b)), f.pivots, true);
}

// The same on either side, in PyTorch's layout.
static Value solve_on_side(Trace *t, Factors f, Value b, Value is_left, bool is_transposed) {
    require_square(t, f.lu);
    require_matrices(t, b);
    Value side = value_is(is_left, true) ? b : Transposed(b);
    REQUIRE(sym_equal(row_count(side), row_count(f.lu)), SJ_ERROR_SHAPE,
            "%s cannot be the right-hand side of a system of %s", Describe(b), Describe(f.lu));
    if (value_is(is_left, true)) return column_major(t, solve_factored(t, f, b, is_transposed));
    return contiguous(t, Transposed(solve_factored(t, f, side, !is_transposed)));
}

COMPOSITE(
    lu_solve,
    "aten::linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) -> "
    "Tensor",
    .traits = OP_FALLIBLE,
    .examples = "x[3,3](1..2), i32[3]{3,3,3}, x[n,3,2]; x[n,3,3](1..2), i32[n,3]{2,3,3}, x[2,3], "
                "left=False; x[3,3](1..2), i32[3]{2,3,3}, x[3,n], adjoint=True") {
    // An older PyTorch's solve factors the transpose. Its gradient, which is not adjoint, gives that away.
    bool is_from_solve = calls(args[0], "operator.getitem.default") &&
                         calls(args[0].node->args.items[0], "aten._linalg_solve_ex.default");
    REQUIRE(!is_from_solve || value_is(args[4], true), SJ_ERROR_UNSUPPORTED,
            "the factors of linalg.solve serve only its gradient as PyTorch 2.14 has it; trace the graph "
            "with that");
    bool is_adjoint = value_is(args[4], true);
    Factors f = given_factors(t, is_adjoint ? conjugate(t, args[0]) : args[0], args[1]);
    return solve_on_side(t, f, args[2], args[3], is_adjoint);
}

COMPOSITE(old_lu_solve, "aten::lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor",
          .traits = OP_INLINE, .examples = "x[n,3,2], x[3,3](1..2), i32[3]{3,3,3}") {
    return Call("aten.linalg_lu_solve", args[1], args[2], args[0]);
}

static bool holds_vectors(Value a, Value b) {
    if (rank_of(b) != rank_of(a) - 1) return rank_of(b) == 1;
    bool fits = true;
    for (int d = 0; fits && d < rank_of(b); d++) fits = sym_decide(sym_eq(size_of(a, d), size_of(b, d)));
    return fits || rank_of(b) == 1;
}

// It takes one solve, where going back through the factorisation would take six.
GRADIENT(solve_gradient) {
    const Value *args = b->args, *results = b->result.items;
    bool has_vectors = holds_vectors(args[0], args[1]);
    Value x = has_vectors ? Unsqueeze(results[0], -1) : results[0],
          grad = has_vectors ? Unsqueeze(b->grad.items[0], -1) : b->grad.items[0];
    Value to_b = solve_on_side(t, (Factors){results[1], results[2]}, grad, args[2], true);
    if (arg == 1) return has_vectors ? Call("aten.squeeze.dim", to_b, -1) : to_b;
    return Neg(value_is(args[2], true) ? MatMul(to_b, Transposed(x)) : MatMul(Transposed(x), to_b));
}

COMPOSITE(solve_with_factors,
          "aten::_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor "
          "result, Tensor LU, Tensor pivots, Tensor info)",
          .traits = OP_FALLIBLE | OP_HAS_BYPRODUCTS, .gradient = solve_gradient,
          .examples = "x[3,3]" REGULAR_3 ", x[n,3,2]; x[2,3,3]" REGULAR_3 ", x[2,3]; x[n,3,3]" REGULAR_3
                      ", x[3]; x[3,3]" REGULAR_3 ", x[n,3], left=False; ! x[2,2], x[2], left=False") {
    require_square(t, args[0]);
    Factors f = factor(t, args[0]);
    bool has_vectors = holds_vectors(args[0], args[1]);
    REQUIRE(!has_vectors || value_is(args[2], true), SJ_ERROR_SHAPE, "with left=False, %s must be matrices",
            Describe(args[1]));
    Value x = solve_on_side(t, f, has_vectors ? Unsqueeze(args[1], -1) : args[1], args[2], false);
    if (has_vectors) x = Call("aten.squeeze.dim", x, -1);
    return Tuple(has_vectors && rank_of(x) > 1 ? column_major(t, x) : x, column_major(t, f.lu), f.pivots,
                 checked_info(t, info_of(t, f), args[3], "linalg.solve"));
}

COMPOSITE(solve_ex,
          "aten::linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor "
          "result, Tensor info)",
          .traits = OP_INLINE, .examples = "x[3,3]" REGULAR_3 ", x[3,n]") {
    const Value *all = Call("aten._linalg_solve_ex", args[0], args[1], args[2], args[3]).items;
    return Tuple(all[0], all[3]);
}

COMPOSITE(solve, "aten::linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor", .traits = OP_INLINE,
          .examples = "x[n,n], x[n,2]; ! x[2,2]{1,2,2,4}, x[2]") {
    return Call("aten._linalg_solve_ex", args[0], args[1], args[2], (bool)true).items[0];
}

GRADIENT(inverse_gradient) {
    Value transposed = Transposed(b->result.items[0]);
    return Neg(MatMul(MatMul(transposed, b->grad.items[0]), transposed));
}

COMPOSITE(inv_ex,
          "aten::linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
          .traits = OP_FALLIBLE, .gradient = inverse_gradient, .examples = "x[n,3,3]" REGULAR_3 "; x[0,0]") {
    require_square(t, args[0]);
    Factors f = factor(t, args[0]);
    Value x = solve_factored(t, f, identity(t, row_count(f.lu), row_count(f.lu), dtype_of(f.lu)), false);
    return Tuple(column_major(t, x), checked_info(t, info_of(t, f), args[1], "linalg.inv"));
}

COMPLEX_RULE(solves, "_linalg_solve_ex linalg_inv_ex", .gradient = holomorphic_gradient);

COMPOSITE(inv, "aten::linalg_inv(Tensor A) -> Tensor", .traits = OP_INLINE,
          .examples = "x[n,3,3]" REGULAR_3 "; x[2,2]; ! x[2,2]{1,2,2,4}") {
    return Call("aten.linalg_inv_ex", args[0], (bool)true).items[0];
}

SYNONYM(inverse, "aten::inverse(Tensor self) -> Tensor", "aten.linalg_inv", .traits = OP_INLINE,
        .examples = "x[3,3]" REGULAR_3);

// Determinants

// PyTorch factors the transpose of a contiguous real matrix, and its gradients expect that of the factors.
static Factors factor_for_determinant(Trace *t, Value a) {
    require_square(t, a);
    if (is_complex(a)) return factor(t, a);
    const Type *type = type_of(a);
    Dims dense = strides_contiguous(&type->sizes);
    bool is_contiguous = sym_decide(strides_agree(t->symbols, &type->sizes, &type->strides, &dense));
    return factor(t, is_contiguous ? Transposed(a) : a);
}

// U's diagonal, with each element negated whose step swapped two rows.
static Value signed_diagonal(Trace *t, Factors f) {
    Value stays = Eq(f.pivots, Add(positions(t, row_count(f.lu), 0, 1), 1));
    return Where(stays, Diagonal(f.lu), Neg(Diagonal(f.lu)));
}

COMPOSITE(det_with_factors, "aten::_linalg_det(Tensor A) -> (Tensor result, Tensor LU, Tensor pivots)",
          .examples = "x[n,3,3]" REGULAR_3 "; x[3,3]" REGULAR_3 "@10; x[2,0,0]; ! x[2,3]") {
    Factors f = factor_for_determinant(t, args[0]);
    return Tuple(Call("aten.prod.dim_int", signed_diagonal(t, f), -1), column_major(t, f.lu), f.pivots);
}

COMPOSITE(linalg_det, "aten::linalg_det(Tensor A) -> Tensor", .traits = OP_INLINE, .examples = "x[2,n,n]") {
    return Call("aten._linalg_det", args[0]).items[0];
}

SYNONYM(det, "aten::det(Tensor self) -> Tensor", "aten.linalg_det", .traits = OP_INLINE,
        .examples = "x[2,2]");

COMPOSITE(slogdet_with_factors,
          "aten::_linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet, Tensor LU, Tensor pivots)",
          .examples = "x[n,3,3]" REGULAR_3 "; const x[2,2]{1,2,2,4}") {
    Factors f = factor_for_determinant(t, args[0]);
    Value diagonal = signed_diagonal(t, f);
    Value signs = is_complex(diagonal) ? Call("aten.sgn", diagonal) : Sign(Detach(diagonal));
    return Tuple(Call("aten.prod.dim_int", signs, -1),
                 contiguous(t, Call("aten.sum.dim_IntList", Log(Abs(diagonal)), List(-1))),
                 column_major(t, f.lu), f.pivots);
}

COMPOSITE(linalg_slogdet, "aten::linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)",
          .traits = OP_INLINE, .examples = "x[2,n,n]") {
    const Value *all = Call("aten._linalg_slogdet", args[0]).items;
    return Tuple(all[0], all[1]);
}

SYNONYM(slogdet, "aten::slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)", "aten.linalg_slogdet",
        .traits = OP_INLINE, .examples = "x[2,2]");

COMPOSITE(logdet, "aten::logdet(Tensor self) -> Tensor",
          .examples = "x[n,3,3]" POSITIVE_DEFINITE_3 "; const x[2,2]{1,2,3,4}") {
    const Value *parts = Call("aten._linalg_slogdet", args[0]).items;
    if (is_complex(args[0])) return Add(Log(parts[0]), parts[1]);
    return Where(Lt(parts[0], 0), (double)NAN, parts[1]);
}
