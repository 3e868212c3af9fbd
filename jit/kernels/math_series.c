// Recurrences and series in which each lane takes a number of turns of its own.
//
// The loop goes on until the last lane is done, and leaves the others as they are. So a result does not
// depend on which elements share its vector.
#include "jit/kernels/math.h"
#include "jit/kernels/pointwise.h"

// The largest of the counts, from 0 to LONGEST_SERIES, as an i64. A NaN counts as 0.
static Ref most_turns(Ref counts) {
    Ref bounded = ssa_min(ssa_max(counts, 0), LONGEST_SERIES);
    return ssa_convert(fold_lanes(bounded, op_named("aten.maximum"), SJ_F64), I64);
}

// A constant with as many lanes as the widest of three operands.
static Ref spread(double value, Ref x, Ref y, Ref z) {
    int lanes = MAX(x->type.lanes, MAX(y->type.lanes, z->type.lanes));
    return ssa_real(function_of(x), (SsaType){x->type.element, lanes}, value);
}

// The polynomial of degree k + 1, from those of degrees k and k - 1.
typedef Ref Successor(Ref x, Ref z, Ref k, Ref last, Ref before);

static Ref recur(Successor *successor, Ref first, Ref x, Ref degree, Ref z) {
    Ref one = spread(1, x, degree, z);
    Mutable *before = ssa_mutable(one), *last = ssa_mutable(ssa_splat(first, one->type.lanes));
    SSA_FOR (turn, ssa_index(function_of(x), 1), most_turns(degree), 1) {
        Ref k = ssa_convert(turn, x->type.element), next = successor(x, z, k, ssa_get(last), ssa_get(before));
        ssa_set(before, ssa_get(last));
        ssa_set(last, ssa_select(ssa_le(ssa_add(k, 1), degree), next, ssa_get(last)));
    }
    return ssa_select(ssa_ge(degree, 1), ssa_get(last), ssa_select(ssa_gt(degree, -1), one, 0));
}

static Ref next_chebyshev(Ref x, Ref z, Ref k, Ref last, Ref before) {
    return ssa_sub(ssa_mul(ssa_mul(x, 2), last), before);
}

static Ref next_hermite(Ref x, Ref variance, Ref k, Ref last, Ref before) {
    return ssa_sub(ssa_mul(x, last), ssa_mul(ssa_mul(k, variance), before));
}

static Ref next_laguerre(Ref x, Ref z, Ref k, Ref last, Ref before) {
    return ssa_div(ssa_sub(ssa_mul(ssa_sub(ssa_fma(k, 2, 1), x), last), ssa_mul(k, before)), ssa_add(k, 1));
}

static Ref next_legendre(Ref x, Ref z, Ref k, Ref last, Ref before) {
    return ssa_div(ssa_sub(ssa_mul(ssa_mul(ssa_fma(k, 2, 1), x), last), ssa_mul(k, before)), ssa_add(k, 1));
}

Ref math_chebyshev(Ref x, Ref degree, Ref first) {
    return recur(next_chebyshev, first, x, degree, first);
}

Ref math_hermite(Ref x, Ref degree, Ref variance) {
    return recur(next_hermite, x, x, degree, variance);
}

Ref math_laguerre(Ref x, Ref degree) {
    return recur(next_laguerre, ssa_sub(1, x), x, degree, x);
}

Ref math_legendre(Ref x, Ref degree) {
    return recur(next_legendre, x, x, degree, x);
}

// The series and the continued fraction both go from their last term to their first, and share a division.
Ref math_gamma_expansion(Ref a, Ref x, Ref terms) {
    Ref count = most_turns(terms), is_series = ssa_lt(x, ssa_add(a, 1));
    Mutable *rest = ssa_mutable(spread(1, a, x, terms));
    SSA_FOR (turn, ssa_index(function_of(x), 0), count, 1) {
        Ref k = ssa_convert(ssa_sub(count, turn), x->type.element), old = ssa_get(rest);
        Ref quotient = ssa_div(ssa_select(is_series, ssa_mul(x, old), ssa_mul(k, ssa_sub(a, k))),
                               ssa_select(is_series, ssa_add(a, k), old));
        Ref whole = ssa_select(is_series, 1, ssa_add(ssa_sub(x, a), ssa_fma(k, 2, -1)));
        ssa_set(rest, ssa_select(ssa_le(k, terms), ssa_add(whole, quotient), old));
    }
    return ssa_div(ssa_select(is_series, ssa_get(rest), 1), ssa_select(is_series, a, ssa_get(rest)));
}

Ref math_power_sum(Ref start, Ref exponent, Ref terms) {
    Mutable *sum = ssa_mutable(spread(0, start, exponent, terms));
    SSA_FOR (turn, ssa_index(function_of(start), 0), most_turns(terms), 1) {
        Ref k = ssa_convert(turn, start->type.element), term = math_pow(ssa_add(start, k), exponent);
        ssa_set(sum, ssa_add(ssa_get(sum), ssa_select(ssa_le(ssa_add(k, 1), terms), term, 0)));
    }
    return ssa_get(sum);
}
