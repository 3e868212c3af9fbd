// Puts kernels into chains and phases.
//
// Kernels are taken in the program's order. Let P be the latest phase that holds one of a kernel's
// dependencies. If each of its rows needs only the same rows there, it joins those chains in P; else it
// starts a chain in the next phase. A kernel whose large result is not needed yet is delayed, and placed
// along with the first kernel that reads it.
#include "jit/plan/chain.h"

// A result counts as large here if it has more than 1/SMALL_PART of the bytes of the target's large tensor.
enum { SMALL_PART = 16 };
enum { NOT_PLACED = -1, ANY_PHASE = -1 };
enum { LONGEST_QUEUE = 4 }; // delayed kernels in a row; with no limit, all would be delayed
enum { MOST_MERGED = 1024 };

// The state of a delayed kernel.
typedef struct Wait {
    int queue; // the length of the run of delayed kernels that ends with it
    int phase; // the earliest phase that it could be placed in
} Wait;

typedef struct Scheduler {
    Plan *plan;
    bool chains_enabled, is_threaded;
    double *remaining; // by kernel id: the work of the longest path from it to the end
    Wait *waits;       // by kernel id
    Kernels delayed;   // the kernels delayed since the last wait for a collective, except fills
    int first_open;    // the first phase that can still take kernels: after the last host call or new size
    int front;         // the latest phase with a large result
} Scheduler;

// The program's order, except that what a collective needs comes first. The exchange then starts early, and
// overlaps with the rest.
static Kernels in_order_of_urgency(Arena *arena, const Plan *plan) {
    Kernels order = {0}, stack = {0};
    const Kernel **needed_by = NEW_ARRAY(arena, const Kernel *, plan->kernels.count);
    FOR_EACH (start, plan->kernels) {
        const Statement *first = (*start)->statements.items[0];
        if (first->kind != STATEMENT_HOST || !(first->node->op->traits & OP_STARTS)) continue;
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

// A topological sort. Program order is not enough, since fusion can make a kernel depend on a later one.
Kernels kernels_in_dependency_order(Arena *arena, const Plan *plan) {
    int *visited = NEW_ARRAY(arena, int, plan->kernels.count); // how many dependencies, or -1 once listed
    Kernels order = {0}, stack = {0}, roots = in_order_of_urgency(arena, plan);
    FOR_EACH (root, roots) {
        PUSH(arena, stack, *root);
        while (stack.count) {
            Kernel *kernel = LAST(stack);
            int *next = &visited[kernel->id];
            if (*next >= 0 && *next < kernel->after.count) {
                PUSH(arena, stack, kernel->after.items[(*next)++]);
                continue;
            }
            if (*next >= 0) PUSH(arena, order, kernel);
            *next = -1;
            stack.count--;
        }
    }
    return order;
}

static double *remaining_work(Arena *arena, const Kernels *order) {
    double *remaining = NEW_ARRAY(arena, double, order->count);
    for (int i = order->count - 1; i >= 0; i--) {
        const Kernel *kernel = order->items[i];
        remaining[kernel->id] += kernel->cost.work;
        FOR_EACH (earlier, kernel->after)
            remaining[(*earlier)->id] = MAX(remaining[(*earlier)->id], remaining[kernel->id]);
    }
    return remaining;
}

// Whether the merger would put a chain on one thread while other kernels could still go on with its rows, as
// the backward pass does after a loss.
static bool serializes_others(const Scheduler *s, const Merger *merger, const Kernel *kernel) {
    if (!s->is_threaded || !chain_is_whole(&merger->merged)) return false;
    FOR_EACH (part, merger->parts) {
        const Chain *chain = part->chain;
        if (!chain_is_whole(chain) && s->remaining[LAST(chain->kernels)->id] >
                                          s->remaining[kernel->id] + chain->cost.work + WORK_WORTH_A_BARRIER)
            return true;
    }
    return false;
}

// Whether the kernel should join the chains of its dependencies in that phase.
static bool can_chain(const Scheduler *s, Arena *arena, Kernel *kernel, int phase, Merger *merger) {
    if (!s->chains_enabled || phase < s->first_open) return false;
    Kernels earlier = {0};
    FOR_EACH (other, kernel->after)
        if ((*other)->phase == phase) PUSH(arena, earlier, *other);
    if (earlier.count > MOST_MERGED) return false;
    *merger = merger_begin(arena, kernel, &earlier);
    return merger_pays(merger, s->plan->target->cores) && !serializes_others(s, merger, kernel);
}

static int64_t large_bytes(const Scheduler *s, const Use *use) {
    int64_t bytes = use->buffer->count->hint.integer * (int64_t)sj_dtype_size(use->buffer->dtype);
    return bytes > s->plan->target->large_bytes / SMALL_PART ? bytes : 0;
}

// The bytes of the large temporaries that it writes, or else of those that it only reads.
static int64_t temporary_bytes(const Scheduler *s, const Kernel *kernel, bool writes) {
    int64_t bytes = 0;
    FOR_EACH (use, kernel->uses)
        if (use->writes == writes && use->buffer->kind == BUFFER_TEMPORARY) bytes += large_bytes(s, use);
    return bytes;
}

static int latest_dependency(const Kernel *kernel) {
    int latest = -1;
    FOR_EACH (earlier, kernel->after) latest = MAX(latest, (*earlier)->phase);
    return latest;
}

// The kernel's phase, which is no earlier than `soonest`. The merger gets the chains that it joins there, or
// no parts if it starts one.
static int phase_for(const Scheduler *s, Arena *arena, Kernel *kernel, int soonest, Merger *merger) {
    int latest = latest_dependency(kernel);
    if (latest >= soonest && can_chain(s, arena, kernel, latest, merger)) return latest;
    *merger = (Merger){0};
    if (soonest == ANY_PHASE && temporary_bytes(s, kernel, true)) soonest = s->front;
    return MAX(latest + 1, MAX(soonest, s->first_open));
}

// Whether it only fills a large buffer, such as the zeros that a gradient is scattered into.
static bool is_large_fill(const Scheduler *s, const Kernel *kernel) {
    return kernel->uses.count == 1 && kernel->uses.items[0].writes && large_bytes(s, kernel->uses.items);
}

// Whether running it now would only add to the memory that is in use.
static bool should_delay(const Scheduler *s, const Kernel *kernel) {
    if (!kernel->chain || s->remaining[kernel->id] <= kernel->cost.work) return false;
    if (is_large_fill(s, kernel)) return true;
    int64_t written = temporary_bytes(s, kernel, true);
    return written && (kernel->statements.items[0]->is_late || written >= temporary_bytes(s, kernel, false));
}

// Like phase_for, but one phase later if joining would put the kernel on one thread.
static int phase_with_rows(const Scheduler *s, Kernel *kernel, int soonest) {
    if (!kernel->chain) return s->plan->phases.count;
    SCRATCH_ARENA(scratch);
    Merger merger;
    int phase = phase_for(s, scratch, kernel, soonest, &merger);
    return merger.parts.count && chain_is_whole(&merger.merged) ? phase + 1 : phase;
}

static bool would_chain(const Scheduler *s, Kernel *kernel, Kernel *earlier) {
    if (!s->chains_enabled || !kernel->chain) return false;
    SCRATCH_ARENA(scratch);
    Merger merger = merger_begin(scratch, kernel, &(Kernels){&earlier, 1});
    return merger_pays(&merger, s->plan->target->cores);
}

// The longest queue and the latest phase among its delayed dependencies.
static Wait wait_before(const Scheduler *s, const Kernel *kernel) {
    Wait most = {0};
    FOR_EACH (earlier, kernel->after) {
        Wait own = s->waits[(*earlier)->id];
        if ((*earlier)->phase == NOT_PLACED)
            most = (Wait){MAX(most.queue, own.queue), MAX(most.phase, own.phase)};
    }
    return most;
}

static void place(Scheduler *s, Kernel *kernel, int soonest);

// Places the kernel's delayed dependencies: in its own phase if they can be chained with it, else in the one
// before.
static void place_dependencies(Scheduler *s, Kernel *kernel, int soonest) {
    Wait wait = wait_before(s, kernel);
    if (!wait.queue) return;
    int wanted = MAX(wait.phase, phase_with_rows(s, kernel, soonest));
    if (soonest == ANY_PHASE) wanted = MAX(wanted, s->front);
    FOR_EACH (earlier, kernel->after)
        if ((*earlier)->phase == NOT_PLACED)
            place(s, *earlier, would_chain(s, kernel, *earlier) ? wanted : MAX(wanted - 1, 0));
}

static void place(Scheduler *s, Kernel *kernel, int soonest) {
    Plan *plan = s->plan;
    place_dependencies(s, kernel, soonest);
    if (!kernel->chain) {
        kernel->phase = plan->phases.count;
        PUSH(plan->arena, plan->phases, {.host_call = kernel});
        s->first_open = s->front = plan->phases.count;
        return;
    }
    SCRATCH_ARENA(scratch);
    Merger merger;
    kernel->phase = phase_for(s, scratch, kernel, soonest, &merger);
    while (kernel->phase >= plan->phases.count) PUSH(plan->arena, plan->phases, {0});
    if (merger.parts.count)
        merger_commit(plan->arena, &merger);
    else
        PUSH(plan->arena, plan->phases.items[kernel->phase].chains, kernel->chain);
    if (temporary_bytes(s, kernel, true)) s->front = MAX(s->front, kernel->phase);
    if (kernel_produces_size(kernel)) s->first_open = kernel->phase + 1;
}

// Places all delayed kernels. What the program does before it waits for a collective should overlap with the
// exchange.
static void place_all_delayed(Scheduler *s) {
    FOR_EACH (kernel, s->delayed)
        if ((*kernel)->phase == NOT_PLACED) place(s, *kernel, ANY_PHASE);
    s->delayed.count = 0;
}

static void place_or_delay(Scheduler *s, Kernel *kernel) {
    const Statement *first = kernel->statements.items[0];
    if (first->kind != STATEMENT_HOST)
        chain_create(s->plan->arena, kernel);
    else if ((first->node->op->traits & (OP_COLLECTIVE | OP_STARTS)) == OP_COLLECTIVE)
        place_all_delayed(s);
    Wait wait = wait_before(s, kernel);
    if (wait.queue == LONGEST_QUEUE || !should_delay(s, kernel)) {
        place(s, kernel, ANY_PHASE);
        return;
    }
    s->waits[kernel->id] = (Wait){wait.queue + 1, MAX(wait.phase, phase_with_rows(s, kernel, 0))};
    if (!is_large_fill(s, kernel)) PUSH(s->plan->arena, s->delayed, kernel);
}

// Chains of a single row are merged until there is at most one for each core, always into the lightest.
static void finish_phase(const Plan *plan, Phase *phase, int cores) {
    SCRATCH_ARENA(scratch);
    Vec(Chain *) bins = {0};
    int kept = 0;
    FOR_EACH (entry, phase->chains) {
        Chain *chain = *entry, *lightest = NULL;
        if (!chain->kernels.count) continue;
        chain_put_readers_first(chain);
        chain_finish(chain, &plan->target->core);
        if (chain_is_whole(chain) && bins.count == cores) {
            FOR_EACH (bin, bins)
                if (!lightest || (*bin)->cost.work < lightest->cost.work) lightest = *bin;
            chain_absorb(plan->arena, lightest, chain);
            continue;
        }
        if (chain_is_whole(chain)) PUSH(scratch, bins, chain);
        phase->chains.items[kept++] = chain;
    }
    phase->chains.count = kept;
    int64_t short_chains = 0;
    FOR_EACH (chain, phase->chains)
        if (sym_is_constant((*chain)->rows) &&
            ceil_div((*chain)->rows->hint.integer, (*chain)->granule) < cores)
            (*chain)->shift = short_chains++;
}

void plan_schedule(Plan *plan, bool chains_enabled) {
    SCRATCH_ARENA(scratch);
    double work = 0;
    FOR_EACH (kernel, plan->kernels) {
        kernel_split(plan, *kernel);
        (*kernel)->phase = NOT_PLACED;
        work += (*kernel)->cost.work;
    }
    Kernels order = kernels_in_dependency_order(scratch, plan);
    Scheduler s = {plan, chains_enabled, work >= WORK_WORTH_THREADS, remaining_work(scratch, &order),
                   NEW_ARRAY(scratch, Wait, order.count)};
    FOR_EACH (kernel, order) place_or_delay(&s, *kernel);
    FOR_EACH (phase, plan->phases)
        finish_phase(plan, phase, work < WORK_WORTH_A_BARRIER ? 1 : plan->target->cores);
}

void plan_schedule_singly(Plan *plan) {
    FOR_EACH (entry, plan->kernels) {
        Kernel *kernel = *entry;
        kernel_split(plan, kernel);
        kernel->phase = plan->phases.count;
        bool is_host_call = kernel->statements.items[0]->kind == STATEMENT_HOST;
        PUSH(plan->arena, plan->phases, {.host_call = is_host_call ? kernel : NULL});
        if (is_host_call) continue;
        chain_create(plan->arena, kernel);
        // Its operands are in the cache of whichever thread ran the last kernel, so only much work is shared.
        if (kernel->cost.work < WORK_WORTH_THREADS && sym_is_constant(kernel->extent))
            kernel->chain->rows = sym_int(kernel->extent->table, 1);
        chain_finish(kernel->chain, &plan->target->core);
        PUSH(plan->arena, LAST(plan->phases).chains, kernel->chain);
    }
}

static Chain *serial_chain(const Phase *phase) {
    return phase->chains.count == 1 && chain_is_whole(phase->chains.items[0]) ? phase->chains.items[0] : NULL;
}

void plan_join_serial_phases(Plan *plan) {
    int kept = 0;
    FOR_EACH (phase, plan->phases) {
        Chain *earlier = kept ? serial_chain(&plan->phases.items[kept - 1]) : NULL;
        if (earlier && serial_chain(phase) && !kernel_produces_size(LAST(earlier->kernels)))
            chain_absorb(plan->arena, earlier, serial_chain(phase));
        else
            plan->phases.items[kept++] = *phase;
    }
    plan->phases.count = kept;
}
