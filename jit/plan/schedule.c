// Puts kernels into chains and phases.
//
// Kernels are taken in the program's order. One that depends only on the same rows of the latest phase that
// it depends on joins the chains there; any other needs a barrier first, and then runs as soon as it can.
#include "jit/plan/chain.h"

// A result of more than this is not computed ahead of the program, to wait in memory for its use.
enum { SMALL_RESULT_BYTES = 32 << 10 };
enum { NOT_PLACED = -1 };
// Merging chains takes the square of their number, and saves only one barrier.
enum { MOST_MERGED = 1024 };

typedef struct Scheduler {
    Plan *plan;
    bool chains_enabled, is_threaded;
    double *remaining; // by kernel id: the work of the longest path from it to the end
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
        remaining[kernel->id] += kernel->work;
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
                                          s->remaining[kernel->id] + chain->work + WORK_WORTH_A_BARRIER)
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

static bool is_large(const Use *use) {
    return use->buffer->count->hint.integer * (int64_t)sj_dtype_size(use->buffer->dtype) > SMALL_RESULT_BYTES;
}

static bool has_large_result(const Kernel *kernel) {
    FOR_EACH (use, kernel->uses)
        if (use->writes && use->buffer->kind == BUFFER_TEMPORARY && is_large(use)) return true;
    return false;
}

static int latest_dependency(const Kernel *kernel) {
    int latest = -1;
    FOR_EACH (earlier, kernel->after) latest = MAX(latest, (*earlier)->phase);
    return latest;
}

// Leaves the merger without parts if the kernel is to begin a chain.
static int phase_for(const Scheduler *s, Arena *arena, Kernel *kernel, Merger *merger) {
    int latest = latest_dependency(kernel);
    bool goes_back =
        latest < s->front && role_of(s->plan, kernel->statements.items[0]->node) == ROLE_RECALLED;
    if (!goes_back && can_chain(s, arena, kernel, latest, merger)) return latest;
    *merger = (Merger){0};
    return MAX(latest + 1, has_large_result(kernel) ? s->front : s->first_open);
}

static void begin_chain(const Scheduler *s, Kernel *kernel, int phase) {
    Plan *plan = s->plan;
    kernel->phase = phase;
    if (phase == plan->phases.count) PUSH(plan->arena, plan->phases, {0});
    PUSH(plan->arena, plan->phases.items[phase].chains, kernel->chain);
}

// Such as the zeros that a gradient is scattered into. It waits for the first kernel that needs it.
static bool is_large_fill(const Scheduler *s, const Kernel *kernel) {
    const Use *use = kernel->uses.items;
    return kernel->chain && kernel->uses.count == 1 && use->writes && is_large(use) &&
           s->remaining[kernel->id] > kernel->work;
}

// Where the kernel goes if it is not to be put on one thread.
static int phase_with_rows(const Scheduler *s, Kernel *kernel) {
    if (!kernel->chain) return s->plan->phases.count;
    SCRATCH_ARENA(scratch);
    Merger merger;
    int phase = phase_for(s, scratch, kernel, &merger);
    return merger.parts.count && chain_is_whole(&merger.merged) ? phase + 1 : phase;
}

// Each goes where `kernel` would, to be chained with it; failing that, just before.
static void place_waiting_fills(const Scheduler *s, Kernel *kernel) {
    SCRATCH_ARENA(scratch);
    int wanted = -1;
    FOR_EACH (fill, kernel->after) {
        if ((*fill)->phase != NOT_PLACED) continue;
        if (wanted < 0) wanted = phase_with_rows(s, kernel);
        Merger merger = kernel->chain ? merger_begin(scratch, kernel, &(Kernels){fill, 1}) : (Merger){0};
        bool chains = s->chains_enabled && kernel->chain && merger_pays(&merger, s->plan->target->cores);
        begin_chain(s, *fill,
                    MAX(MAX(latest_dependency(*fill) + 1, s->first_open), chains ? wanted : wanted - 1));
    }
}

static void place(Scheduler *s, Kernel *kernel) {
    Plan *plan = s->plan;
    bool is_host_call = kernel->statements.items[0]->kind == STATEMENT_HOST;
    if (!is_host_call) chain_create(plan->arena, kernel);
    place_waiting_fills(s, kernel);
    if (is_large_fill(s, kernel)) return;
    if (is_host_call) {
        kernel->phase = plan->phases.count;
        PUSH(plan->arena, plan->phases, {.host_call = kernel});
        s->first_open = s->front = plan->phases.count;
        return;
    }
    SCRATCH_ARENA(scratch);
    Merger merger;
    kernel->phase = phase_for(s, scratch, kernel, &merger);
    merger.parts.count ? merger_commit(plan->arena, &merger) : begin_chain(s, kernel, kernel->phase);
    if (has_large_result(kernel)) s->front = MAX(s->front, kernel->phase);
}

// Chains that are not shared are dealt out to the cores, and each core's become one.
static void finish_phase(const Plan *plan, Phase *phase, int cores) {
    SCRATCH_ARENA(scratch);
    Vec(Chain *) hands = {0};
    int kept = 0;
    FOR_EACH (entry, phase->chains) {
        Chain *chain = *entry, *lightest = NULL;
        if (!chain->kernels.count) continue;
        chain_finish(chain);
        if (chain_is_whole(chain) && hands.count == cores) {
            FOR_EACH (hand, hands)
                if (!lightest || (*hand)->work < lightest->work) lightest = *hand;
            chain_absorb(plan->arena, lightest, chain);
            continue;
        }
        if (chain_is_whole(chain)) PUSH(scratch, hands, chain);
        phase->chains.items[kept++] = chain;
    }
    phase->chains.count = kept;
}

void plan_schedule(Plan *plan, bool chains_enabled) {
    SCRATCH_ARENA(scratch);
    double work = 0;
    FOR_EACH (kernel, plan->kernels) {
        kernel_split(plan, *kernel);
        (*kernel)->phase = NOT_PLACED;
        work += (*kernel)->work;
    }
    Kernels order = in_dependency_order(scratch, plan);
    Scheduler s = {plan, chains_enabled, work >= WORK_WORTH_THREADS, remaining_work(scratch, &order)};
    FOR_EACH (kernel, order) place(&s, *kernel);
    FOR_EACH (phase, plan->phases)
        finish_phase(plan, phase, work < WORK_WORTH_A_BARRIER ? 1 : plan->target->cores);
}
