// Puts kernels into chains and phases.
//
// Kernels are taken in the program's order. One that depends only on the same rows of the latest phase that
// it depends on joins the chains there; any other needs a barrier first. It then goes into the newest phase,
// not the earliest possible one, so that values are computed near their uses.
#include "jit/plan/plan.h"

enum {
    ENOUGH_SHARES = 16,      // a chain may give up parallelism down to this many granules
    BLOCK_BYTES = 128 << 10, // of the rows that go through a chain together: a part of any L2 cache
    FEWEST_GRANULES_A_BLOCK = 8,
};

typedef struct Placement {
    Chain *chain;
    int phase;
} Placement;

typedef struct Scheduler {
    Plan *plan;
    Placement *placements; // by kernel id
    bool chains_enabled;
    int first_open_phase; // a kernel that joined a chain before it would hold up the start of a collective
} Scheduler;

typedef Vec(Chain *) Chains;

static int64_t gcd(int64_t a, int64_t b) {
    return b ? gcd(b, a % b) : a;
}

static const Sym *common_divisor(const Sym *a, const Sym *b) {
    if (sym_is_constant(a) && sym_is_constant(b))
        return sym_int(a->table, MAX(1, gcd(a->hint.integer, b->hint.integer)));
    return sym_exact_div(a, b) ? b : sym_exact_div(b, a) ? a : sym_int(a->table, 1);
}

// The fewest rows that are whole granules of the kernel's own; 1 where that is not known.
static int64_t granule_in_rows(const Kernel *kernel, const Sym *rows) {
    const Sym *each = sym_exact_div(kernel->extent, rows);
    return sym_is_constant(each) ? kernel->granule / gcd(kernel->granule, each->hint.integer) : 1;
}

static int64_t shares_of(const Chain *chain) {
    return chain->work < WORK_WORTH_A_BARRIER ? 1
                                              : MAX(1, ceil_div(chain->rows->hint.integer, chain->granule));
}

static bool needs_only_same_rows(const Kernel *kernel, const Kernel *earlier) {
    if (kernel->commits && earlier->can_fail) return false;
    FOR_EACH (a, kernel->uses)
        FOR_EACH (b, earlier->uses)
            if (a->buffer->memory == b->buffer->memory && (a->writes || b->writes) &&
                !(a->buffer == b->buffer && a->by_rows && b->by_rows))
                return false;
    return true;
}

// Tries the chains as one. A single row is always right, as it runs on one thread.
static bool can_merge(const Chains *chains, bool by_rows, Chain *merged) {
    *merged = (Chain){.rows = chains->items[0]->rows, .granule = 1};
    double apart = WORK_WORTH_A_BARRIER;
    FOR_EACH (chain, *chains) {
        merged->rows =
            by_rows ? common_divisor(merged->rows, (*chain)->rows) : sym_int(merged->rows->table, 1);
        merged->work += (*chain)->work;
        apart += (*chain)->work / (double)MIN(shares_of(*chain), ENOUGH_SHARES);
    }
    FOR_EACH (chain, *chains) {
        int64_t own = ceil_div((*chain)->granule * MAX(1, merged->rows->hint.integer),
                               MAX(1, (*chain)->rows->hint.integer));
        merged->granule = MAX(merged->granule, own);
    }
    return merged->work / (double)MIN(shares_of(merged), ENOUGH_SHARES) <= apart &&
           (shares_of(merged) > 1 || merged->work < 2 * WORK_WORTH_A_BARRIER);
}

static void absorb(Scheduler *s, Chain *into, Chain *chain, int phase) {
    FOR_EACH (kernel, chain->kernels) {
        PUSH(s->plan->arena, into->kernels, *kernel);
        s->placements[(*kernel)->id] = (Placement){into, phase};
    }
    chain->kernels.count = 0;
}

static bool try_to_chain(Scheduler *s, Kernel *kernel, Chain *own, int phase) {
    SCRATCH_ARENA(scratch);
    Chains chains = {0};
    bool by_rows = true;
    FOR_EACH (earlier, kernel->after) {
        Placement placement = s->placements[(*earlier)->id];
        if (placement.phase != phase) continue;
        if (!placement.chain) return false;
        by_rows &= needs_only_same_rows(kernel, *earlier);
        bool is_new = true;
        FOR_EACH (chain, chains) is_new &= *chain != placement.chain;
        if (is_new) PUSH(scratch, chains, placement.chain);
    }
    PUSH(scratch, chains, own);
    Chain merged;
    if (!can_merge(&chains, by_rows, &merged)) return false;
    Chain *first = chains.items[0];
    merged.kernels = first->kernels;
    *first = merged;
    for (int i = 1; i < chains.count; i++) absorb(s, first, chains.items[i], phase);
    return true;
}

static bool starts_collective(const Kernel *kernel) {
    const Statement *first = kernel->statements.items[0];
    return first->kind == STATEMENT_HOST && first->node->op->traits & OP_STARTS;
}

static void place(Scheduler *s, Kernel *kernel) {
    Plan *plan = s->plan;
    kernel_split(plan, kernel);
    if (kernel->statements.items[0]->kind == STATEMENT_HOST) {
        s->placements[kernel->id] = (Placement){NULL, plan->phases.count};
        PUSH(plan->arena, plan->phases, {.host_call = kernel});
        if (starts_collective(kernel)) s->first_open_phase = plan->phases.count;
        return;
    }
    Chain *own =
        NEW(plan->arena, Chain, .rows = kernel->extent, .granule = kernel->granule, .work = kernel->work);
    PUSH(plan->arena, own->kernels, kernel);
    int latest = -1;
    FOR_EACH (earlier, kernel->after) latest = MAX(latest, s->placements[(*earlier)->id].phase);
    if (latest >= s->first_open_phase && s->chains_enabled && try_to_chain(s, kernel, own, latest)) return;

    if (latest == plan->phases.count - 1 || LAST(plan->phases).host_call)
        PUSH(plan->arena, plan->phases, {0});
    PUSH(plan->arena, LAST(plan->phases).chains, own);
    s->placements[kernel->id] = (Placement){own, plan->phases.count - 1};
}

// The program's order, but what a collective needs goes ahead of the rest, so that it starts early and has
// the rest to hide behind.
static Kernels in_order_of_urgency(Arena *arena, const Plan *plan) {
    Kernels order = {0}, stack = {0};
    const Kernel **needed_by = NEW_ARRAY(arena, const Kernel *, plan->kernels.count);
    FOR_EACH (start, plan->kernels) {
        if (!starts_collective(*start)) continue;
        PUSH(arena, stack, *start);
        while (stack.count) {
            Kernel *kernel = stack.items[--stack.count];
            if (needed_by[kernel->id]) continue;
            needed_by[kernel->id] = *start;
            FOR_EACH (earlier, kernel->after) PUSH(arena, stack, *earlier);
        }
        FOR_EACH (kernel, plan->kernels)
            if (needed_by[(*kernel)->id] == *start) PUSH(arena, order, *kernel);
    }
    FOR_EACH (kernel, plan->kernels)
        if (!needed_by[(*kernel)->id]) PUSH(arena, order, *kernel);
    return order;
}

// Depth first, since fusion can make a kernel depend on a later one.
static void place_all(Scheduler *s) {
    SCRATCH_ARENA(scratch);
    int *visited =
        NEW_ARRAY(scratch, int, s->plan->kernels.count); // how many dependencies, or -1 once placed
    Kernels stack = {0}, roots = in_order_of_urgency(scratch, s->plan);
    FOR_EACH (root, roots) {
        PUSH(scratch, stack, *root);
        while (stack.count) {
            Kernel *kernel = LAST(stack);
            int *next = &visited[kernel->id];
            if (*next >= 0 && *next < kernel->after.count) {
                PUSH(scratch, stack, kernel->after.items[(*next)++]);
                continue;
            }
            if (*next >= 0) place(s, kernel);
            *next = -1;
            stack.count--;
        }
    }
}

static int64_t block_rows(const Chain *chain) {
    if (chain->kernels.count == 1) return 0;
    int64_t bytes = 0, rows = MAX(1, chain->rows->hint.integer);
    FOR_EACH (kernel, chain->kernels)
        FOR_EACH (use, (*kernel)->uses)
            if (use->by_rows && use->writes)
                bytes += use->buffer->count->hint.integer * (int64_t)sj_dtype_size(use->buffer->dtype);
    int64_t fewest = chain->granule > 1 ? FEWEST_GRANULES_A_BLOCK * chain->granule : 1;
    return round_up(MAX(fewest, BLOCK_BYTES / MAX(1, bytes / rows)), chain->granule);
}

static int64_t known_divisor(const Sym *sym, int64_t power_of_two) {
    while (power_of_two > 1 && !sym_exact_div(sym, sym_int(sym->table, power_of_two))) power_of_two /= 2;
    return power_of_two;
}

static void finish_chain(Chain *chain) {
    FOR_EACH (kernel, chain->kernels)
        chain->granule = MAX(chain->granule, granule_in_rows(*kernel, chain->rows));
    // What is too small to share stays whole, unless it may grow.
    if (chain->work < WORK_WORTH_A_BARRIER && sym_is_constant(chain->rows))
        chain->rows = sym_int(chain->rows->table, 1);
    chain->block = block_rows(chain);
    FOR_EACH (entry, chain->kernels) {
        Kernel *kernel = *entry;
        const Sym *unit = sym_scale(sym_exact_div(kernel->extent, chain->rows), chain->granule);
        kernel->is_whole = sym_is(chain->rows, 1);
        kernel->alignment = MIN(known_divisor(unit, CACHE_LINE), known_divisor(kernel->extent, CACHE_LINE));
    }
}

void plan_schedule(Plan *plan, bool chains_enabled) {
    place_all(&(Scheduler){plan, NEW_ARRAY(plan->arena, Placement, plan->kernels.count), chains_enabled});
    FOR_EACH (phase, plan->phases) {
        int kept = 0;
        FOR_EACH (chain, phase->chains) {
            if (!(*chain)->kernels.count) continue;
            finish_chain(*chain);
            phase->chains.items[kept++] = *chain;
        }
        phase->chains.count = kept;
    }
}
