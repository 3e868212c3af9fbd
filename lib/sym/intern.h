// What the files of lib/sym share.
#pragma once

#include "lib/sym/sym.h"

// The expression exactly as given, or a constant if its operands or their ranges decide it.
const Sym *sym_intern(SymKind kind, NumberType type, const Sym *const *operands, int count);

// One step of evaluation: `b` is ignored by unary kinds, and n-ary ones fold from the left.
Number sym_apply(SymKind kind, NumberType operand_type, Number a, Number b);
Range range_apply(SymKind kind, Range a, Range b);

// Sums and products of resolved integers, in canonical form.
const Sym *polynomial_add(const Sym *a, const Sym *b);
const Sym *polynomial_mul(const Sym *a, const Sym *b);
// Splits `a` as quotient * divisor + rest, where the quotient takes the terms that `divisor` divides.
const Sym *polynomial_divide(const Sym *a, const Sym *divisor, const Sym **rest);

// Whether it compares integers, and holds for all that the produced symbols can be.
bool sym_follows_from_bounds(const Sym *condition);
// A condition without produced symbols that holds now and implies `fact`. Fails if it finds none.
const Sym *sym_guardable(const Sym *fact);
