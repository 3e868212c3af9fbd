// Collects the products of symbolic sizes that a graph's tensors have, and checks at each call that no tensor
// exceeds the size limit.
#include "jit/runtime/bounds.h"

#include <math.h>

typedef struct Bound {
    Dims sizes;        // those that vary
    double bytes;      // for each of their positions, in the largest tensor that has them
    const Node *place; // of that tensor
} Bound;

typedef struct Survey {
    Arena *arena;
    Table by_sizes;
    Vec(Bound *) bounds;
} Survey;

static bool has_sizes(const void *bound, const void *sizes) {
    return dims_same(&((const Bound *)bound)->sizes, sizes);
}

static void note_tensor(Survey *survey, const Node *node) {
    Bound own = {.bytes = (double)sj_dtype_size(node->type->dtype), .place = node};
    uint64_t hash = 0;
    for (int d = 0; d < node->type->sizes.rank; d++) {
        const Sym *size = sym_bound(node->type->sizes.at[d]);
        if (sym_is_constant(size)) {
            own.bytes *= (double)MAX(1, size->hint.integer);
        } else {
            dims_push(&own.sizes, size);
            hash = hash_word(hash, size->id);
        }
    }
    if (!own.sizes.rank) return;
    Bound *known = table_find(&survey->by_sizes, hash, has_sizes, &own.sizes);
    if (known && known->bytes < own.bytes) *known = own;
    if (known) return;
    PUSH(survey->arena, survey->bounds, arena_copy(survey->arena, &own, sizeof own));
    table_add(survey->arena, &survey->by_sizes, hash, LAST(survey->bounds));
}

Bounds bounds_create(Extractor *x, const Graph *graph) {
    Bounds bounds = {0};
    if (!graph->symbols->symbols.count) return bounds;
    Survey survey = {x->scratch};
    FOR_NODES (node, graph)
        if (node->op && node->type->kind == TYPE_TENSOR) note_tensor(&survey, node);
    FOR_EACH (bound, survey.bounds)
        PUSH(x->arena, bounds,
             {extract_dims(x, &(*bound)->sizes), (*bound)->bytes, extract_place(x, (*bound)->place)});
    return bounds;
}

// Evaluates an integer expression with its sums and products in doubles, so that they cannot wrap around.
static double unwrapped(const Sym *sym, const Number *symbols) {
    if (sym->kind != SYM_ADD && sym->kind != SYM_MUL) return (double)sym_evaluate(sym, symbols).integer;
    double value = unwrapped(sym->operands[0], symbols);
    for (int i = 1; i < sym->count; i++) {
        double operand = unwrapped(sym->operands[i], symbols);
        value = sym->kind == SYM_ADD ? value + operand : value * operand;
    }
    return value;
}

void bounds_check(const Bounds *bounds, const Number *symbols) {
    FOR_EACH (bound, *bounds) {
        double bytes = bound->bytes;
        for (int d = 0; d < bound->sizes.rank; d++) {
            double size = fabs(unwrapped(bound->sizes.at[d], symbols));
            if (size > 1) bytes *= size;
        }
        if (bytes <= (double)MAX_TENSOR_BYTES) continue;
        ERROR_PLACE(bound->place->site, bound->place->subject);
        fail(SJ_ERROR_UNSUPPORTED, "the tensor is larger than 2^56 bytes");
    }
}
