// Building blocks of the elementary functions: polynomials, double-double arithmetic and slow paths.
#include "jit/kernels/math_parts.h"

#include <math.h>

Ref polynomial(Ref x, const double *coefficients, int count) {
    Ref sum = ssa_real(function_of(x), x->type, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = ssa_fma(sum, x, coefficients[i]);
    return sum;
}

Ref series(Ref x, double (*term)(int index), int count) {
    double *coefficients = NEW_ARRAY(function_of(x)->arena, double, count);
    for (int i = 0; i < count; i++) coefficients[i] = term(i);
    return polynomial(x, coefficients, count);
}

double factorial(int n) {
    return n > 1 ? n * factorial(n - 1) : 1;
}

Element bits_element(Ref real) {
    return real->type.element == F32 ? I32 : I64;
}

int fraction_bits(Ref real) {
    return real->type.element == F32 ? 23 : 52;
}

Ref bits_of(Ref real) {
    return ssa_bitcast(real, bits_element(real));
}

Ref has_sign_bit(Ref x) {
    return ssa_lt(bits_of(x), 0);
}

double rounding_shift(Ref like) {
    return ldexp(1.5, fraction_bits(like));
}

Ref leading_half(Ref x) {
    return ssa_bitcast(ssa_and(bits_of(x), -(INT64_C(1) << 27)), F64);
}

// Knuth's TwoSum, which is exact whichever operand is larger.
Pair exact_sum(Ref a, Ref b) {
    Ref sum = ssa_add(a, b), from_b = ssa_sub(sum, a);
    return (Pair){sum, ssa_add(ssa_sub(a, ssa_sub(sum, from_b)), ssa_sub(b, from_b))};
}

// Dekker's product. Only the last and smallest of its partial products is rounded.
Pair exact_product(Ref a, Ref b) {
    Ref a_high = leading_half(a), a_low = ssa_sub(a, a_high), b_high = leading_half(b),
        b_low = ssa_sub(b, b_high);
    Ref product = ssa_mul(a, b), error = ssa_fma(a_high, b_high, ssa_neg(product));
    return (Pair){product, ssa_fma(a_low, b_low, ssa_fma(a_low, b_high, ssa_fma(a_high, b_low, error)))};
}

Pair pair_add(Pair a, Pair b) {
    Pair sum = exact_sum(a.high, b.high);
    return exact_sum(sum.high, ssa_add(sum.low, ssa_add(a.low, b.low)));
}

Pair pair_multiply(Pair a, Pair b) {
    Pair product = exact_product(a.high, b.high);
    return (Pair){product.high, ssa_fma(a.high, b.low, ssa_fma(a.low, b.high, product.low))};
}

Pair pair_constant(Ref like, double high, double low) {
    return (Pair){ssa_real(function_of(like), scalar_of(F64), high),
                  ssa_real(function_of(like), scalar_of(F64), low)};
}

static const Function *fallback_function(Module *module, const char *name, Fallback *fallback) {
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, F64);
    Ref x = ssa_parameter(f, F64), y = ssa_parameter(f, F64);
    ssa_return(fallback(x, y));
    return function_finish(f);
}

Ref unless_rare(Ref usual, Ref is_rare, const char *name, Fallback *fallback, Ref x, Ref y) {
    const Function *callee = fallback_function(function_of(x)->module, name, fallback);
    // The operands pass through variables, so that the builder does not hoist the lane extraction out of the
    // branch.
    Mutable *result = ssa_mutable(usual), *first = ssa_mutable(x), *second = ssa_mutable(y);
    SSA_IF (ssa_any(is_rare)) {
        Ref lanes[MAX_LANES];
        for (int i = 0; i < usual->type.lanes; i++)
            lanes[i] = ssa_call(callee, ssa_lanes(ssa_get(first), i, 1), ssa_lanes(ssa_get(second), i, 1));
        Ref rare = ssa_convert(ssa_build(lanes, usual->type.lanes), usual->type.element);
        ssa_set(result, ssa_select(is_rare, rare, usual));
    }
    return ssa_get(result);
}
