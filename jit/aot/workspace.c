// How much workspace an exported step can need, and the search for a plan that needs less.
//
// The JIT's plan is made for speed. A plan for memory runs one kernel at a time, may divide the batch
// (jit/plan/microbatch.c), and computes values again to keep under a goal (jit/plan/recompute.c). The search
// takes the first plan that fits, from a list that does not depend on the limit. So the least that it reports
// is a limit that it accepts.
#include <inttypes.h>
#include <math.h>

#include "jit/aot/export.h"
#include "lib/base/context.h"

static const double TOO_LARGE = 0x1p52; // for any memory, and far from overflowing
static const double GOAL_STEP = 0.85;
enum { MOST_FRUITLESS_STEPS = 3, MOST_MICROBATCHES = 32, MOST_KERNELS = 20000 };

// These make products of kinds that micro-batches cannot share, or that take more memory.
#define UNDIVIDABLE "split_k,skip_rows,winograd"

// Unless it is given a limit, a step that is small enough for a device aims at this part of what its
// operators would take one by one. It gives up the JIT's plan only for a clear gain, and the JIT's bits only
// if it would still be large.
static const double USUAL_SHARE = 0.65, CLEAR_GAIN = 0.8;
enum { NEGLIGIBLE_BYTES = 64 << 10, WORTH_OTHER_BITS = 128 << 10, MOST_DEVICE_BYTES = 4 << 20 };
static const double USUAL_EXTRA_WORK = 1, MOST_EXTRA_WORK = 8;

// A size at the example's sizes, or at the largest that a call may give.
typedef double Measure(const Sym *size);

static double typical(const Sym *size) {
    return (double)size->hint.integer;
}

static double largest(const Sym *size) {
    return (double)sym_resolve(size)->range.high;
}

static double whole_lines(double bytes) {
    return ceil(bytes / CACHE_LINE) * CACHE_LINE;
}

static double bytes_of(const Type *type, Measure *measure) {
    return measure(strides_span(type->offset->table, &type->sizes, &type->strides)) *
           (double)sj_dtype_size(type->dtype);
}

// All but the threads' scratch. As `prepare` lays it out, each place where a region starts takes a cache line
// more, and so does the start of the workspace, which may be anywhere.
static double shared_bytes(const Plan *plan, Measure *measure) {
    double bytes = CACHE_LINE;
    FOR_EACH (entry, plan->stacks) {
        const Stack *stack = *entry;
        int64_t start = -1;
        FOR_EACH (region, stack->regions)
            if ((*region)->start > start) start = (*region)->start, bytes += CACHE_LINE;
        bytes += whole_lines((double)stack->height * measure(stack->unit));
    }
    FOR_EACH (output, plan->outputs)
        if (!is_written_directly(graph_result(plan->graph), *output))
            bytes += whole_lines(bytes_of(*output, measure));
    return bytes;
}

WorkspaceBound export_workspace_bound(const Export *x) {
    WorkspaceBound bound = {0};
    FOR_EACH (code, x->codes) {
        double shared = shared_bytes(&code->plan, largest);
        bound.shared = MAX(bound.shared, shared < TOO_LARGE ? (int64_t)shared : UNBOUNDED);
        bound.per_thread = MAX(bound.per_thread, code->layout->scratch_bytes);
    }
    return bound;
}

static void note_use(int *last_uses, Value value, int position) {
    FOR_EACH (item, value) note_use(last_uses, *item, position);
    if (is_stored(value)) last_uses[type_of(value)->storage->id] = position;
}

// The most that a graph's operators' results take at once, if each is freed after its last use.
static double unfused_peak(const Graph *graph) {
    SCRATCH_ARENA(scratch);
    int *last_uses = NEW_ARRAY(scratch, int, graph->storage_count), position = 0;
    FOR_NODES (node, graph) note_use(last_uses, node->args, position++);
    double *freed = NEW_ARRAY(scratch, double, position), live = 0, peak = 0;
    position = 0;
    FOR_NODES (node, graph) {
        const Type *type = node->type;
        if (node->kind == NODE_CALL && type && type->kind == TYPE_TENSOR && type->storage->root == node) {
            live += bytes_of(type, typical);
            freed[MAX(position, last_uses[type->storage->id])] += bytes_of(type, typical);
        }
        peak = fmax(peak, live);
        live -= freed[position++];
    }
    return peak;
}

// One way to compile the step, and its workspace on one thread.
typedef struct Candidate {
    const Compilation *primitives;
    MemoryGoal goal;
    double bytes;
    // Scratch is known only from the kernels' code, but is the same for every goal of bytes. 0 until then.
    double scratch;
    int64_t temporaries; // their bytes at the example's sizes
    int kernels;
} Candidate;

typedef struct Search {
    const Targets *targets;
    Measure *measure;
    double limit, most_extra_work;
    Candidate best;
} Search;

static Compilation begin_code(const Candidate *candidate, const Target *target, Arena *arena) {
    Compilation code = *candidate->primitives;
    code.arena = arena;
    code.target = *target;
    code.memory_goal = candidate->goal;
    code.target.saves_scratch = candidate->goal.bytes;
    return code;
}

static bool is_over(const Search *s) {
    return s->best.bytes <= s->limit;
}

static Candidate evaluate(Search *s, Candidate candidate) {
    Stage stage = candidate.bytes ? STAGE_PLAN : STAGE_SSA;
    double shared = 0;
    candidate.temporaries = 0;
    FOR_EACH (target, *s->targets) {
        SCRATCH_ARENA(arena);
        Compilation code = begin_code(&candidate, target, arena);
        pipeline_run(&code, stage);
        if (stage == STAGE_SSA)
            candidate.scratch = fmax(candidate.scratch, (double)code.layout->scratch_bytes);
        shared = fmax(shared, shared_bytes(&code.plan, s->measure));
        candidate.temporaries = MAX(candidate.temporaries, workspace_bytes(&code.plan));
        candidate.kernels = code.plan.kernels.count;
    }
    candidate.bytes = shared + candidate.scratch;
    log_message(candidate.primitives->context, "workspace",
                "%d micro-batches and a goal of %" PRId64
                " bytes: %d kernels, %.0f bytes, %.0f of them scratch",
                MAX(1, candidate.goal.microbatching.count), candidate.goal.bytes, candidate.kernels,
                candidate.bytes, candidate.scratch);
    if (!is_over(s) && candidate.bytes < s->best.bytes) s->best = candidate;
    return candidate;
}

static Candidate without_recomputing(Search *s, const Compilation *primitives, Microbatching how) {
    return evaluate(s, (Candidate){primitives, {INT64_MAX, s->most_extra_work, how}});
}

// Lowers the goal for as long as that helps.
static void descend(Search *s, Candidate candidate) {
    double least = candidate.bytes;
    for (int fruitless = 0; !is_over(s) && fruitless < MOST_FRUITLESS_STEPS;) {
        candidate.goal.bytes =
            (int64_t)(GOAL_STEP * (double)MIN(candidate.goal.bytes, candidate.temporaries));
        if (!candidate.goal.bytes) return;
        candidate = evaluate(s, candidate);
        fruitless = candidate.bytes < least ? 0 : fruitless + 1;
        least = fmin(least, candidate.bytes);
    }
}

static const Compilation *to_primitives(Export *x, const Compilation *traced, const char *also_disabled) {
    Compilation *c = arena_copy(x->arena, traced, sizeof *traced);
    if (also_disabled) c->disabled = format(x->arena, "%s,%s", c->disabled ? c->disabled : "", also_disabled);
    pipeline_run(c, STAGE_PRIMITIVES);
    return c;
}

// The largest argument that is no state, or NULL.
static const Node *likeliest_batch(const Export *x, const Graph *graph) {
    const Node *best = NULL;
    FOR_EACH (input, graph->inputs) {
        const Node *node = input->node;
        if (node->type->kind == TYPE_TENSOR && !input->tensor &&
            !state_is_named(x, x->given.items[node->input]) &&
            (!best || bytes_of(node->type, typical) > bytes_of(best->type, typical)))
            best = node;
    }
    return best;
}

// The batch is an input's first dimension, or its second if time comes first. Dividing it costs less than
// computing values again.
static void try_microbatches(Export *x, Search *s, const Compilation *primitives) {
    const Node *input = likeliest_batch(x, primitives->graph);
    Vec(Candidate) tried = {0};
    for (int dim = 0; input && dim < MIN(2, input->type->sizes.rank); dim++) {
        int64_t most = MIN(MOST_MICROBATCHES, input->type->sizes.at[dim]->hint.integer);
        for (int count = 2; !is_over(s) && count / 2 < most; count *= 2) {
            Microbatching how = {(int)MIN(count, most), input->input, dim};
            PUSH(x->arena, tried, without_recomputing(s, primitives, how));
            if (2 * LAST(tried).kernels > MOST_KERNELS) break;
        }
    }
    FOR_EACH (candidate, tried) descend(s, *candidate);
}

static void compile_candidate(Export *x, const Targets *targets, const Candidate *candidate) {
    x->graph = candidate->primitives->graph;
    x->codes.count = 0;
    FOR_EACH (target, *targets) PUSH(x->arena, x->codes, begin_code(candidate, target, x->arena));
    FOR_EACH (code, x->codes) pipeline_run(code, STAGE_SSA);
}

static double bytes_on_one_thread(const Export *x, Measure *measure) {
    double shared = 0;
    FOR_EACH (code, x->codes) shared = fmax(shared, shared_bytes(&code->plan, measure));
    return shared + (double)export_workspace_bound(x).per_thread;
}

// Plans that keep the batch whole come first, since they give the JIT's results bit for bit.
void export_compile(Export *x, const Compilation *traced, const Targets *targets) {
    int64_t limit = x->options.max_workspace;
    Candidate quickest = {to_primitives(x, traced, NULL)};
    double usual_limit =
        USUAL_SHARE * fmin(unfused_peak(traced->graph), unfused_peak(quickest.primitives->graph));
    Search s = limit ? (Search){targets, largest, (double)limit, MOST_EXTRA_WORK}
                     : (Search){targets, typical, usual_limit, USUAL_EXTRA_WORK};
    compile_candidate(x, targets, &quickest);
    quickest.bytes = bytes_on_one_thread(x, s.measure);
    s.best = quickest;
    REQUIRE(!limit || quickest.bytes < TOO_LARGE, SJ_ERROR_ARGUMENT,
            "the workspace has no bound unless each dynamic size has a maximum");
    if (is_over(&s) || (!limit && (quickest.bytes < NEGLIGIBLE_BYTES || quickest.bytes > MOST_DEVICE_BYTES)))
        return;

    descend(&s, without_recomputing(&s, quickest.primitives, (Microbatching){0}));
    if (!is_over(&s) && (limit || s.best.bytes > WORTH_OTHER_BITS))
        try_microbatches(x, &s, to_primitives(x, traced, UNDIVIDABLE));
    REQUIRE(!limit || is_over(&s), SJ_ERROR_MEMORY,
            "the step does not fit a workspace of %" PRId64 " bytes; the least that it can do with is %.0f",
            limit, s.best.bytes);
    if (is_over(&s) || s.best.bytes <= CLEAR_GAIN * quickest.bytes) compile_candidate(x, targets, &s.best);
}
