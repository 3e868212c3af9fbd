// Gives each temporary a region of the workspace.
//
// Threads keep step only at barriers, so a temporary holds its region for whole phases. Regions have symbolic
// sizes, and are shared only where one size is known to bound the other.
#include "jit/plan/plan.h"

enum { MOST_REGIONS_TRIED = 64, MOST_WASTE = 4 };

typedef Vec(int) Regions;

// The cost of putting `bytes` in a region, or -1 if they do not go there.
static int64_t misfit(const Sym *region, const Sym *bytes) {
    if (sym_same(region, bytes)) return 0;
    int64_t have = region->hint.integer, want = bytes->hint.integer;
    if (MAX(have, want) > MOST_WASTE * MIN(have, want)) return -1;
    if (sym_known(sym_le(bytes, region))) return have - want + 1;
    return sym_known(sym_le(region, bytes)) ? 2 * (want - have) + 1 : -1;
}

// Among equals, the region that was freed last, as it is the likeliest to be in cache.
static int take_region(Plan *plan, Regions *free_regions, const Sym *bytes) {
    int best = -1;
    int64_t least = INT64_MAX;
    for (int i = free_regions->count - 1; i >= MAX(0, free_regions->count - MOST_REGIONS_TRIED) && least > 0;
         i--) {
        int64_t cost = misfit(plan->regions.items[free_regions->items[i]], bytes);
        if (cost < 0 || cost >= least) continue;
        best = i;
        least = cost;
    }
    if (best < 0) {
        PUSH(plan->arena, plan->regions, bytes);
        return plan->regions.count - 1;
    }
    int region = free_regions->items[best];
    free_regions->count--;
    for (int i = best; i < free_regions->count; i++) free_regions->items[i] = free_regions->items[i + 1];
    plan->regions.items[region] = sym_max(plan->regions.items[region], bytes);
    return region;
}

typedef Vec(Buffer *) Buffers;

static void add_temporaries(Arena *arena, Buffers *buffers, const Kernel *kernel) {
    FOR_EACH (use, kernel->uses)
        if (use->buffer->kind == BUFFER_TEMPORARY) PUSH(arena, *buffers, use->buffer);
}

void plan_memory(Plan *plan, bool reuse_enabled) {
    SCRATCH_ARENA(scratch);
    Buffers *used = NEW_ARRAY(scratch, Buffers, plan->phases.count);
    int *last_phase = NEW_ARRAY(scratch, int, plan->buffers.count);
    for (int p = 0; p < plan->phases.count; p++) {
        const Phase *phase = &plan->phases.items[p];
        if (phase->host_call) add_temporaries(scratch, &used[p], phase->host_call);
        FOR_EACH (chain, phase->chains)
            FOR_EACH (kernel, (*chain)->kernels) add_temporaries(scratch, &used[p], *kernel);
        FOR_EACH (buffer, used[p]) last_phase[(*buffer)->id] = p;
    }

    Regions free_regions = {0};
    for (int p = 0; p < plan->phases.count; p++) {
        FOR_EACH (entry, used[p]) {
            Buffer *buffer = *entry;
            if (buffer->index < 0)
                buffer->index = take_region(plan, &free_regions,
                                            sym_scale(buffer->count, (int64_t)sj_dtype_size(buffer->dtype)));
        }
        FOR_EACH (buffer, used[p]) {
            if (!reuse_enabled || last_phase[(*buffer)->id] != p) continue;
            PUSH(scratch, free_regions, (*buffer)->index);
            last_phase[(*buffer)->id] = -1;
        }
    }
}
