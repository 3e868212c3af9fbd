// The gradient rules that several families share.
#include "lib/ops/define.h"

Value pass_gradient(Trace *t, const Backward *b, int arg) {
    return b->grad;
}

Value flat_gradient(Trace *t, const Backward *b, int arg) {
    return zeros_like(t, b->grad);
}

Value reshape_gradient(Trace *t, const Backward *b, int arg) {
    return Reshape(b->grad, sizes_of(b->args[0]));
}

static Value nonzero_part(Trace *t, Value x) {
    return Where(Eq(x, 0), 1, x);
}

// Zero throughout, but with the derivative of the zeros in `x`.
static Value zero_part(Trace *t, Value x) {
    return Where(Eq(x, 0), x, 0);
}

static Value zero_count(Trace *t, Value x) {
    return Cast(Eq(x, 0), SJ_I64);
}

// The product of the other factors, where there are `count` zeros among them that add up to `zeros`.
static Value with_zeros(Trace *t, Value product, Value count, Value zeros) {
    return Where(Eq(count, 0), product, Where(Eq(count, 1), Mul(product, zeros), 0));
}

Value product_rule(Trace *t, const Backward *b, int arg, CombineParts *combine, Collect *collect) {
    Value x = b->args[arg], weighted = Mul(b->grad, combine(t, b, nonzero_part, "prod"));
    Value count = combine(t, b, zero_count, "sum"), zeros = combine(t, b, zero_part, "sum");
    Value of_nonzero = Div(collect(t, b, arg, with_zeros(t, weighted, count, zeros)), nonzero_part(t, x));
    Value of_zero = Sub(collect(t, b, arg, with_zeros(t, weighted, Sub(count, 1), zeros)),
                        Mul(zero_part(t, x), collect(t, b, arg, Where(Eq(count, 2), weighted, 0))));
    return Where(Eq(x, 0), of_zero, of_nonzero);
}
