// Puts kernels into chains and phases.
//
// Kernels are taken in the program's order. One that depends only on the same rows of the latest phase that
// it depends on joins the chains there; any other needs a barrier first, and then runs as soon as it can.
// But one whose result would only lie in memory waits, and is placed with the first kernel that needs it.
#include "jit/plan/chain.h"

// A result of more than this part of a large tensor is not computed ahead of the program, to lie in memory.
enum { SMALL_PART = 16 };
enum { NOT_PLACED = -1, ANY_PHASE = -1 };
enum { LONGEST_QUEUE = 4 }; // of waiting kernels; without a limit, a whole network would wait for its loss
// Merging chains takes the square of their number, and saves only one barrier.
enum { MOST_MERGED = 1024 };

// Of a kernel that is not placed yet.
typedef struct Wait {
    int queue; // how many in a row are waiting, up to and with it
    int phase; // the first that it could have
} Wait;

typedef struct Scheduler {
    Plan *plan;
    bool chains_enabled, is_threaded;
    double *remaining; // by kernel id: the work of the longest path from it to the end
    Wait *waits;       // by kernel id
    Kernels held;      // those but fills that have been made to wait since a collective last ended
    int first_open;    // the phase after the last host call, which nothing later may hold up
    int front;         // the latest phase with a large result
} Scheduler;

// The program's order, but what a collective needs goes ahead of the rest, so that it starts early and has
// the rest to hide behind.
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

// Each after those that it depends on. Depth first, since fusion can make a kernel depend on a later one.
static Kernels in_dependency_order(Arena *arena, const Plan *plan) {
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

// A loss, say, must not put a short chain on one thread when the backward pass is to go on with its rows.
static bool holds_up_others(const Scheduler *s, const Merger *merger, const Kernel *kernel) {
    if (!s->is_threaded || !chain_is_whole(&merger->merged)) return false;
    FOR_EACH (part, merger->parts) {
        const Chain *chain = part->chain;
        if (!chain_is_whole(chain) && s->remaining[LAST(chain->kernels)->id] >
                                          s->remaining[kernel->id] + chain->cost.work + WORK_WORTH_A_BARRIER)
            return true;
    }
    return false;
}

// With those of its dependencies that are in that phase.
static bool can_chain(const Scheduler *s, Arena *arena, Kernel *kernel, int phase, Merger *merger) {
    if (!s->chains_enabled || phase < s->first_open) return false;
    Kernels earlier = {0};
    FOR_EACH (other, kernel->after)
        if ((*other)->phase == phase) PUSH(arena, earlier, *other);
    if (earlier.count > MOST_MERGED) return false;
    *merger = merger_begin(arena, kernel, &earlier);
    return merger_pays(merger, s->plan->target->cores) && !holds_up_others(s, merger, kernel);
}

static int64_t large_bytes(const Scheduler *s, const Use *use) {
    int64_t bytes = use->buffer->count->hint.integer * (int64_t)sj_dtype_size(use->buffer->dtype);
    return bytes > s->plan->target->large_bytes / SMALL_PART ? bytes : 0;
}

// Of the large temporaries that it writes, or of those that it only reads.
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

// It is chained with no phase before `soonest`. Leaves the merger without parts if it is to begin a chain.
static int phase_for(const Scheduler *s, Arena *arena, Kernel *kernel, int soonest, Merger *merger) {
    int latest = latest_dependency(kernel);
    if (latest >= soonest && can_chain(s, arena, kernel, latest, merger)) return latest;
    *merger = (Merger){0};
    if (soonest == ANY_PHASE && temporary_bytes(s, kernel, true)) soonest = s->front;
    return MAX(latest + 1, MAX(soonest, s->first_open));
}

// Such as the zeros that a gradient is scattered into.
static bool is_large_fill(const Scheduler *s, const Kernel *kernel) {
    return kernel->uses.count == 1 && kernel->uses.items[0].writes && large_bytes(s, kernel->uses.items);
}

// Whether running it now would only add to the memory that is in use.
static bool may_wait(const Scheduler *s, const Kernel *kernel) {
    if (!kernel->chain || s->remaining[kernel->id] <= kernel->cost.work) return false;
    if (is_large_fill(s, kernel)) return true;
    int64_t written = temporary_bytes(s, kernel, true);
    return written && (kernel->statements.items[0]->is_late || written >= temporary_bytes(s, kernel, false));
}

// Where the kernel goes if it is not to be put on one thread.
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

// The greatest among its dependencies.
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

// Each goes where `kernel` would, to be chained with it; failing that, just before.
static void place_waiting(Scheduler *s, Kernel *kernel, int soonest) {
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
    place_waiting(s, kernel, soonest);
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
}

// What the program does before it waits for a collective is there to hide the exchange.
static void release_held(Scheduler *s) {
    FOR_EACH (kernel, s->held)
        if ((*kernel)->phase == NOT_PLACED) place(s, *kernel, ANY_PHASE);
    s->held.count = 0;
}

static void place_or_hold(Scheduler *s, Kernel *kernel) {
    const Statement *first = kernel->statements.items[0];
    if (first->kind != STATEMENT_HOST)
        chain_create(s->plan->arena, kernel);
    else if ((first->node->op->traits & (OP_COLLECTIVE | OP_STARTS)) == OP_COLLECTIVE)
        release_held(s);
    Wait wait = wait_before(s, kernel);
    if (wait.queue == LONGEST_QUEUE || !may_wait(s, kernel)) {
        place(s, kernel, ANY_PHASE);
        return;
    }
    s->waits[kernel->id] = (Wait){wait.queue + 1, MAX(wait.phase, phase_with_rows(s, kernel, 0))};
    if (!is_large_fill(s, kernel)) PUSH(s->plan->arena, s->held, kernel);
}

// Chains that are not shared are dealt out to the cores, and each core's become one.
static void finish_phase(const Plan *plan, Phase *phase, int cores) {
    SCRATCH_ARENA(scratch);
    Vec(Chain *) hands = {0};
    int kept = 0;
    FOR_EACH (entry, phase->chains) {
        Chain *chain = *entry, *lightest = NULL;
        if (!chain->kernels.count) continue;
        chain_finish(chain, &plan->target->core);
        if (chain_is_whole(chain) && hands.count == cores) {
            FOR_EACH (hand, hands)
                if (!lightest || (*hand)->cost.work < lightest->cost.work) lightest = *hand;
            chain_absorb(plan->arena, lightest, chain);
            continue;
        }
        if (chain_is_whole(chain)) PUSH(scratch, hands, chain);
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
    Kernels order = in_dependency_order(scratch, plan);
    Scheduler s = {plan, chains_enabled, work >= WORK_WORTH_THREADS, remaining_work(scratch, &order),
                   NEW_ARRAY(scratch, Wait, order.count)};
    FOR_EACH (kernel, order) place_or_hold(&s, *kernel);
    FOR_EACH (phase, plan->phases)
        finish_phase(plan, phase, work < WORK_WORTH_A_BARRIER ? 1 : plan->target->cores);
}
