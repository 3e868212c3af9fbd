// The four primitives of linear algebra for complex matrices. The other operators follow from them.
//
// With each a + ib replaced by the block [[a, -b], [b, a]], complex matrices multiply as real ones of twice
// the order. That keeps a triangle with a real diagonal triangular, so the real kernels serve Cholesky's
// factorisation and substitution. But they would choose other pivots and reflections than LAPACK does, so LU
// and QR are loops over the columns, whose turns update the whole matrix.
#include "lib/ops/complex/planes.h"
#include "lib/ops/control/control.h"
#include "lib/ops/linalg/linalg.h"

static Planes split(Trace *t, Value z) {
    return tensor_planes_of(t, z, dtype_of(z));
}

static Value join(Trace *t, Value re, Value im) {
    return Call("aten.complex", re, im);
}

// Real kernels

// `dim` is negative.
static Value interleaved(Trace *t, Value even, Value odd, int dim) {
    Dims sizes = sizes_of(even);
    sizes.at[sizes.rank + dim] = sym_scale(sizes.at[sizes.rank + dim], 2);
    return Reshape(Call("aten.stack", List(even, odd), dim), sizes);
}

// The even or the odd places along a negative dimension.
static Value alternate(Trace *t, Value x, int dim, int parity) {
    Dims sizes = sizes_of(x);
    int at = sizes.rank + dim;
    sizes.at[at] = sym_floor_div(sizes.at[at], Int(2));
    dims_insert(&sizes, at + 1, Int(2));
    return Call("aten.select.int", Reshape(x, sizes), dim, parity);
}

static Value as_blocks(Trace *t, Planes z) {
    return interleaved(t, interleaved(t, z.re, Neg(z.im), -1), interleaved(t, z.im, z.re, -1), -2);
}

// Each pivot is there twice, and rounding may leave only one of the two positive.
COMPLEX_FORM(cholesky, "stepjit.cholesky") {
    require_square(t, args[0]);
    Planes a = split(t, args[0]);
    Value blocks = Call(op->name, as_blocks(t, (Planes){a.re, Upper(a.im, 1)}));
    Value rows = alternate(t, blocks, -2, 0), twice = Diagonal(blocks);
    Value pivots = Unsqueeze(Minimum(alternate(t, twice, -1, 0), alternate(t, twice, -1, 1)), -1);
    const Sym *order = row_count(args[0]);
    Value re = Where(identity(t, order, order, SJ_BOOL), pivots, alternate(t, rows, -1, 0));
    return contiguous(t, join(t, re, Upper(Neg(alternate(t, rows, -1, 1)), 1)));
}

// Each equation is first divided by its element of the diagonal.
COMPLEX_FORM(substitute, "stepjit.substitute", .gradient = holomorphic_gradient) {
    Value a = args[0], b = args[1];
    require_system(t, a, b);
    if (!value_is(args[3], true)) {
        Value diagonal = Unsqueeze(Diagonal(a), -1);
        a = Div(a, diagonal);
        b = Div(b, diagonal);
    }
    Value blocks = as_blocks(t, split(t, value_is(args[2], true) ? Upper(a, 1) : Lower(a, -1)));
    Planes right = split(t, b);
    Value x = Call(op->name, blocks, interleaved(t, right.re, right.im, -2), args[2], (bool)true);
    Value re = alternate(t, x, -2, 0);
    return contiguous(t, join(t, re, alternate(t, x, -2, 1)));
}

// Loops over the columns

// A matrix with one more row or column for what a step notes, ahead of step k.
typedef struct Step {
    Value z, k, rows, columns; // the last three are positions, with the rank of `z`
} Step;

typedef Value Eliminate(Trace *t, Step step);

static Value row_at(Trace *t, Value x, Value rows) {
    return Call("stepjit.gather", x, rank_of(x) - 2, rows);
}

static Value column_at(Trace *t, Value x, Value columns) {
    return Call("stepjit.gather", x, rank_of(x) - 1, columns);
}

static Value take_step(Trace *t, Value parameters, void *eliminate) {
    Value z = join(t, parameters.items[0], parameters.items[1]);
    int rank = rank_of(z);
    Step step = {z, View(parameters.items[2], dims_filled(rank, Int(1)))};
    step.rows = positions(t, row_count(z), rank - 2, rank);
    step.columns = positions(t, column_count(z), rank - 1, rank);
    Planes next = split(t, (*(Eliminate **)eliminate)(t, step));
    return Tuple(next.re, next.im);
}

// `padding` adds the row or the column for the notes.
static Value in_steps(Trace *t, Value a, Value padding, Eliminate *eliminate) {
    require_matrices(t, a);
    const Sym *count = sym_min(row_count(a), column_count(a));
    Value padded = Call("aten.constant_pad_nd", Detach(a), padding);
    bool wants_only_the_type = t->hidden && !t->is_real;
    if (wants_only_the_type || sym_decide(sym_eq(count, Int(0)))) return padded;
    Planes z = split(t, padded);
    Value last =
        scan_function(t, take_step, &eliminate, Tuple(z.re, z.im), Tuple(positions(t, count, 0, 1)), false);
    return join(t, last.items[0], last.items[1]);
}

// As in LAPACK, the pivot has the greatest sum of the magnitudes of its parts.
static Value eliminate_column(Trace *t, Step s) {
    Planes candidates = split(t, column_at(t, s.z, s.k));
    Value sizes = Where(Ge(s.rows, s.k), Add(Abs(candidates.re), Abs(candidates.im)), -1);
    Value chosen = Call("aten.argmax", sizes, -2, (bool)true), is_pivot_row = Eq(s.rows, s.k);
    Value z = row_at(t, s.z, Where(is_pivot_row, chosen, Where(Eq(s.rows, chosen), s.k, s.rows)));
    Value column = column_at(t, z, s.k), pivot = row_at(t, column, s.k);
    Value factors = Div(column, Where(Eq(pivot, 0), 1, pivot)),
          is_note = Eq(s.columns, sym_offset(column_count(z), -1));
    Value below = Where(Eq(s.columns, s.k), factors, Sub(z, Mul(factors, row_at(t, z, s.k))));
    Value changes = And(Gt(s.rows, s.k), And(Ge(s.columns, s.k), Not(is_note)));
    return Where(And(is_pivot_row, is_note), Cast(Add(chosen, 1), dtype_of(z)), Where(changes, below, z));
}

COMPLEX_FORM(lu, "stepjit.lu", .gradient = holomorphic_gradient) {
    return column_major(t, in_steps(t, args[0], List(0, 1), eliminate_column));
}

// The length of each column, without overflow in the squares.
static Value length_of(Trace *t, Value columns) {
    DimSet down = 1U << (rank_of(columns) - 2);
    Value sizes = Abs(columns), most = Max(sizes, down), scaled = Div(sizes, Where(Eq(most, 0), 1, most));
    return Mul(most, Sqrt(Call("aten.sum.dim_IntList", Mul(scaled, scaled), List(-2), (bool)true)));
}

// The reflection leaves a real number, β, on the diagonal. There is none if the column has that form already.
static Value reflect_column(Trace *t, Step s) {
    Value is_note = Eq(s.rows, sym_offset(row_count(s.z), -1)), is_below = And(Gt(s.rows, s.k), Not(is_note));
    Value column = column_at(t, s.z, s.k), alpha = row_at(t, column, s.k), rest = Where(is_below, column, 0);
    Planes parts = split(t, alpha);
    Value below = length_of(t, rest), is_done = And(Eq(below, 0), Eq(parts.im, 0));
    Value beta = Where(is_done, parts.re,
                       Neg(Call("aten.copysign.Tensor", Call("aten.hypot", Abs(alpha), below), parts.re)));
    Value tau = Where(is_done, 0, Div(Sub(beta, alpha), beta)), is_first = Eq(s.rows, s.k);
    Value v = Where(is_first, 1, Div(rest, Where(is_done, 1, Sub(alpha, beta)))),
          is_inside = Or(is_first, is_below);
    Value dots =
        Call("aten.sum.dim_IntList", Where(is_inside, Mul(conjugate(t, v), s.z), 0), List(-2), (bool)true);
    Value reflected = Sub(s.z, Mul(v, Mul(conjugate(t, tau), dots)));
    Value own = Where(is_note, tau, Where(is_first, Cast(beta, dtype_of(v)), Where(is_below, v, column)));
    return Where(Eq(s.columns, s.k), own, Where(And(is_inside, Gt(s.columns, s.k)), reflected, s.z));
}

COMPLEX_FORM(householder, "stepjit.householder") {
    return contiguous(t, in_steps(t, args[0], List(0, 0, 0, 1), reflect_column));
}
