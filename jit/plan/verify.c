// The verifier of a finished plan: no two threads can race, and no region holds two live buffers.
#include "jit/plan/plan.h"

#define CHECK(condition, kernel, fault) \
    REQUIRE(condition, SJ_ERROR_INTERNAL, "malformed plan: kernel %d %s", (kernel)->id, fault)

// How a buffer has been used in the latest phase that used it.
typedef struct Usage {
    int phase;
    const Chain *chain;   // NULL if several
    const Sym *row_bytes; // NULL unless every use divides the buffer into the same rows
    bool is_written, only_by_parts, was_ever_written;
} Usage;

typedef struct Verifier {
    const Plan *plan;
    Usage *usages;            // by Buffer.memory
    const Buffer **occupants; // by region
    const Use **tenants;      // by cache line of scratch: the latest use of the local that starts there
    bool *has_run;            // by kernel id
} Verifier;

// Whether the use is ordered after this phase's earlier uses, because the same thread does both for each row.
static bool follows(const Usage *earlier, const Kernel *kernel, const Use *use) {
    return kernel->chain && earlier->chain == kernel->chain &&
           (chain_is_whole(kernel->chain) ||
            (earlier->row_bytes && use->pitch && sym_same(earlier->row_bytes, row_bytes(kernel, use))));
}

static void verify_place(const Verifier *v, const Kernel *kernel, const Use *use, int phase) {
    const Buffer *buffer = use->buffer;
    const Usage *usage = &v->usages[buffer->memory];
    if (buffer->kind == BUFFER_TEMPORARY) {
        const Buffer *occupant = v->occupants[buffer->index];
        bool takes_over = !usage->was_ever_written && (!occupant || v->usages[occupant->id].phase < phase ||
                                                       follows(&v->usages[occupant->id], kernel, use));
        CHECK(occupant == buffer || takes_over, kernel, "uses a region that another buffer holds");
        v->occupants[buffer->index] = buffer;
        const MemoryRegion *region = &v->plan->regions.items[buffer->index];
        CHECK(region->first_phase <= kernel->phase && kernel->phase <= region->last_phase, kernel,
              "uses a region out of its time");
    }
    if (buffer->kind != BUFFER_LOCAL) return;
    const Local *local = &v->plan->locals.items[buffer->index];
    const Use **tenant = &v->tenants[local->offset / CACHE_LINE];
    CHECK(use->pitch && sym_is(sym_scale(row_bytes(kernel, use), kernel->chain->block), local->bytes) &&
              (!usage->was_ever_written || usage->chain == kernel->chain),
          kernel, "takes a local out of its block");
    bool is_contested = false;
    FOR_EACH (other, kernel->uses) is_contested |= other == *tenant;
    CHECK(!is_contested && (!usage->was_ever_written || (*tenant)->buffer == buffer), kernel,
          "uses scratch that another buffer holds");
    *tenant = use;
}

static void verify_use(const Verifier *v, const Kernel *kernel, const Use *use, const Chain *chain,
                       int phase) {
    verify_place(v, kernel, use, phase);
    Usage *usage = &v->usages[use->buffer->memory];
    const Sym *bytes = kernel->chain && use->pitch ? row_bytes(kernel, use) : NULL;
    bool is_first = usage->phase != phase;
    if (is_first) *usage = (Usage){phase, chain, bytes, false, true, usage->was_ever_written};
    if (usage->chain != chain) usage->chain = NULL;
    if (usage->row_bytes && !(bytes && sym_same(bytes, usage->row_bytes))) usage->row_bytes = NULL;
    usage->is_written |= use->writes;
    usage->only_by_parts &= use->is_concat_part;
    usage->was_ever_written |= use->writes;
    if (!is_first && usage->is_written && !usage->only_by_parts)
        CHECK(usage->chain && (usage->row_bytes || chain_is_whole(chain)), kernel, "races with another");
}

static void verify_kernel(const Verifier *v, const Kernel *kernel, const Chain *chain, int phase) {
    FOR_EACH (earlier, kernel->after) {
        CHECK(v->has_run[(*earlier)->id], kernel, "runs before one that it depends on");
        CHECK(!kernel_produces_size(*earlier) || (*earlier)->phase < kernel->phase, kernel,
              "runs before its sizes are known");
    }
    FOR_EACH (statement, kernel->statements)
        CHECK(dims_same(&(*statement)->sizes, &kernel->sizes), kernel, "mixes loop nests");
    for (int writes = 0; writes < 2; writes++)
        FOR_EACH (use, kernel->uses)
            if (use->writes == writes) verify_use(v, kernel, use, chain, phase);
    v->has_run[kernel->id] = true;
}

// In order of their starts, each region must begin above all earlier ones that are live in any of its phases.
static void verify_stack(const Stack *stack, int64_t *heights) {
    FOR_EACH (entry, stack->regions) {
        const MemoryRegion *region = *entry;
        for (int phase = region->first_phase; phase <= region->last_phase; phase++) {
            REQUIRE(heights[phase] <= region->start, SJ_ERROR_INTERNAL,
                    "malformed plan: two regions overlap in phase %d", phase);
            heights[phase] = region->start + region->length;
        }
    }
    FOR_EACH (region, stack->regions)
        for (int phase = (*region)->first_phase; phase <= (*region)->last_phase; phase++) heights[phase] = 0;
}

void plan_verify(const Plan *plan) {
    SCRATCH_ARENA(scratch);
    Verifier v = {plan, NEW_ARRAY(scratch, Usage, plan->buffers.count),
                  NEW_ARRAY(scratch, const Buffer *, plan->regions.count),
                  NEW_ARRAY(scratch, const Use *, plan->local_bytes / CACHE_LINE),
                  NEW_ARRAY(scratch, bool, plan->kernels.count)};
    int64_t *heights = NEW_ARRAY(scratch, int64_t, plan->phases.count);
    FOR_EACH (stack, plan->stacks) verify_stack(*stack, heights);
    const Chain alone = {.rows = sym_int(plan->graph->symbols, 1)};
    for (int p = 0; p < plan->phases.count; p++) {
        const Phase *phase = &plan->phases.items[p];
        if (phase->host_call) verify_kernel(&v, phase->host_call, &alone, p + 1);
        FOR_EACH (chain, phase->chains)
            FOR_EACH (kernel, (*chain)->kernels) verify_kernel(&v, *kernel, *chain, p + 1);
    }
    FOR_EACH (kernel, plan->kernels) CHECK(v.has_run[(*kernel)->id], *kernel, "never runs");
}
