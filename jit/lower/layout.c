// Chooses the order of a temporary's dimensions in memory.
//
// A temporary need not have its type's strides, since no user sees it. It takes the memory order of what it
// loads. So a layout that suits a routine, such as channels last, lasts until the next routine without being
// transposed and back.
#include "jit/lower/lower.h"

bool access_is_whole(const Access *access, const Dims *sizes) {
    for (int d = 0; d < sizes->rank; d++)
        if (sym_is(access->strides.at[d], 0) && !sym_is(sizes->at[d], 1)) return false;
    return true;
}

static Dims without_gaps(const Dims *sizes, const Dims *strides) {
    Order order = order_of_strides(sizes, strides, 1);
    return strides_in_order(sizes, &order);
}

Dims suitable_strides(const Type *type, const Expr *source) {
    if (!access_is_whole(&(Access){.strides = type->strides}, &type->sizes)) return type->strides;
    SCRATCH_ARENA(scratch);
    Accesses accesses = {0};
    expr_find_accesses(scratch, source, &accesses);
    Dims own = without_gaps(&type->sizes, &type->strides), chosen = own;
    bool is_chosen = false;
    FOR_EACH (access, accesses) {
        if (!(*access)->buffer || !access_is_whole(*access, &type->sizes)) continue;
        Dims strides = without_gaps(&type->sizes, &(*access)->strides);
        if (strides_same(&type->sizes, &strides, &own)) return own;
        if (!is_chosen) chosen = strides;
        is_chosen = true;
    }
    return chosen;
}

Dims strides_around(const Type *type, const Dims *part_sizes, const Expr *part) {
    Dims own = without_gaps(part_sizes, &type->strides),
         suitable = suitable_strides(&(Type){.sizes = *part_sizes, .strides = type->strides}, part);
    bool transposes = false;
    for (int d = 0; d < own.rank; d++)
        transposes |= !sym_is(part_sizes->at[d], 1) && sym_is(suitable.at[d], 1) && !sym_is(own.at[d], 1);
    if (!transposes) return type->strides;
    Order order = order_of_strides(&type->sizes, &suitable, 1);
    return strides_in_order(&type->sizes, &order);
}
