// How much workspace an exported step can need.
#include <math.h>

#include "jit/aot/export.h"

// Beyond any memory, and far from overflowing.
static const double TOO_LARGE = 0x1p52;

static double most(const Sym *sym) {
    return (double)sym_resolve(sym)->range.high;
}

// As `prepare` lays the stacks out: in whole cache lines, with one more for each place where a region starts.
static double most_temporary_bytes(const Plan *plan) {
    double bytes = 0;
    FOR_EACH (entry, plan->stacks) {
        const Stack *stack = *entry;
        int64_t lines = 1, start = 0;
        FOR_EACH (region, stack->regions)
            if ((*region)->start > start) start = (*region)->start, lines++;
        bytes += (ceil((double)stack->height * most(stack->unit) / CACHE_LINE) + (double)lines) * CACHE_LINE;
    }
    return bytes;
}

WorkspaceBound export_workspace_bound(const Export *x) {
    WorkspaceBound bound = {0};
    double shared = 0;
    FOR_EACH (code, x->codes) {
        shared = fmax(shared, most_temporary_bytes(&code->plan));
        bound.per_thread = MAX(bound.per_thread, code->layout->scratch_bytes);
    }
    FOR_EACH (type, x->staged) {
        double span = most(strides_span(x->graph->symbols, &(*type)->sizes, &(*type)->strides));
        shared += ceil(span * (double)sj_dtype_size((*type)->dtype) / CACHE_LINE) * CACHE_LINE;
    }
    bound.shared = shared < TOO_LARGE ? (int64_t)shared + CACHE_LINE : UNBOUNDED; // it may start anywhere
    return bound;
}
