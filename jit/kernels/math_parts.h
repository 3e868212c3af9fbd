// What the elementary functions are built from.
#pragma once

#include "jit/kernels/math.h"

// coefficients[0] + coefficients[1] * x + ...
Ref polynomial(Ref x, const double *coefficients, int count);
// The same, with term(0), term(1), ... for coefficients.
Ref series(Ref x, double (*term)(int index), int count);
double factorial(int n);

Element bits_element(Ref real);
int fraction_bits(Ref real);
Ref bits_of(Ref real);
Ref has_sign_bit(Ref x);
// Added to a real of modest size, this leaves the nearest integer in the low bits.
double rounding_shift(Ref like);
// The leading 26 bits of an F64, whose product with up to 27 others is exact.
Ref leading_half(Ref x);

// A double-double: the unevaluated sum of two F64, which has twice their precision.
typedef struct Pair {
    Ref high, low;
} Pair;

Pair exact_sum(Ref a, Ref b);
Pair exact_product(Ref a, Ref b);
Pair pair_add(Pair a, Pair b);
Pair pair_multiply(Pair a, Pair b);
Pair pair_constant(Ref like, double high, double low);

// A function of two F64 scalars, for arguments so rare that they may be taken a lane at a time.
typedef Ref Fallback(Ref x, Ref y);
// Returns `usual`, except in the lanes where `is_rare` holds, which get fallback(x, y). A module holds each
// fallback once, under `name`.
Ref unless_rare(Ref usual, Ref is_rare, const char *name, Fallback *fallback, Ref x, Ref y);
