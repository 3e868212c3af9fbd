// Trades work for memory: kernels run one at a time, and a temporary that does not fit is dropped and later
// computed again.
//
// The pass plays the kernels through in order. Ahead of each it remakes the operands that were dropped. Where
// the live temporaries then exceed the goal, it drops those that are cheapest to remake for the bytes and the
// time that they free. Each time a temporary is made it is a new buffer, so later passes see an ordinary
// plan. The same kernels compute the same values, so no result changes.
#include "jit/plan/recompute.h"

enum { MOST_KERNELS_FOR_ONE_VALUE = 64 };

typedef struct Recomputer {
    Plan *plan;
    Arena *scratch;
    Kernels order;
    const Lineage *lineages;
    int position;
    int64_t goal, live_bytes;
    double spare_work;

    // By the id of an original buffer
    Buffer **present; // the buffer that has its contents now, or NULL
    Buffer **renamed; // the argument of kernel_copy; all NULL between copies
    int *holds;       // how many kernels are waiting to use it
    Vec(const Buffer *) live;

    int *visited, visit; // by position: the last search that counted the kernel
} Recomputer;

static int next_use(const Recomputer *r, const Buffer *buffer) {
    const Lineage *lineage = &r->lineages[buffer->id];
    return next_position(lineage->users.items, lineage->users.count, r->position);
}

// Like next_use, but after a buffer's last use it may still be needed to remake a dropped value that was
// computed from it.
static int next_need(const Recomputer *r, const Buffer *buffer) {
    int next = next_use(r, buffer);
    if (next != FOREVER) return next;
    FOR_EACH (user, r->lineages[buffer->id].users)
        FOR_EACH (use, r->order.items[*user]->uses)
            if (use->writes && use->buffer->kind == BUFFER_TEMPORARY && !r->present[use->buffer->id])
                next = MIN(next, next_use(r, use->buffer));
    return next;
}

static void make_present(Recomputer *r, const Buffer *buffer) {
    r->present[buffer->id] = plan_add_temporary(r->plan, buffer->dtype, buffer->count);
    r->live_bytes += buffer_bytes(buffer);
    PUSH(r->scratch, r->live, buffer);
}

static void drop(Recomputer *r, const Buffer **entry) {
    r->present[(*entry)->id] = NULL;
    r->live_bytes -= buffer_bytes(*entry);
    *entry = r->live.items[--r->live.count];
}

// The work of remaking the buffer ahead of `position`, if nothing else is dropped. It adds the kernels that
// this takes to `*kernels`.
static double work_to_remake(Recomputer *r, const Buffer *buffer, int position, int *kernels) {
    double work = 0;
    FOR_EACH (writer, r->lineages[buffer->id].writers) {
        if (r->visited[*writer] == r->visit || ++*kernels > MOST_KERNELS_FOR_ONE_VALUE) continue;
        r->visited[*writer] = r->visit;
        const Kernel *kernel = r->order.items[*writer];
        work += kernel->cost.work;
        FOR_EACH (use, kernel->uses) {
            const Buffer *operand = use->buffer;
            if (use->writes || operand->kind != BUFFER_TEMPORARY) continue;
            // An operand that is remade serves its other users too, so its cost is shared among them.
            const Lineage *own = &r->lineages[operand->id];
            if (!r->present[operand->id] || LAST(own->users) < position)
                work += work_to_remake(r, operand, position, kernels) /
                        MAX(1, own->users.count - own->writers.count);
        }
    }
    return work;
}

// The work that dropping it causes, for each byte and position that it frees. Negative if it must stay.
static double price_of_dropping(Recomputer *r, const Buffer *buffer) {
    const Lineage *lineage = &r->lineages[buffer->id];
    int needed = next_need(r, buffer), kernels = 0;
    if (r->holds[buffer->id] || needed == r->position || needed > lineage->repeatable_until ||
        LAST(lineage->writers) >= r->position || !buffer_bytes(buffer))
        return -1;
    r->visit++;
    double work = work_to_remake(r, buffer, needed, &kernels);
    return kernels > MOST_KERNELS_FOR_ONE_VALUE
               ? -1
               : work / (double)buffer_bytes(buffer) / (needed - r->position);
}

static void make_room(Recomputer *r) {
    for (int i = r->live.count - 1; i >= 0; i--)
        if (!r->holds[r->live.items[i]->id] && next_need(r, r->live.items[i]) == FOREVER)
            drop(r, &r->live.items[i]);
    while (r->live_bytes > r->goal && r->spare_work > 0) {
        const Buffer **cheapest = NULL;
        double least = 0;
        FOR_EACH (buffer, r->live) {
            double price = price_of_dropping(r, *buffer);
            if (price >= 0 && (!cheapest || price < least)) cheapest = buffer, least = price;
        }
        if (!cheapest) return;
        drop(r, cheapest);
    }
}

// Where a kernel that runs again for `wanted` puts another of its results; NULL if it need not store it.
static Buffer *place_for_byproduct(Recomputer *r, const Kernel *kernel, const Buffer *buffer) {
    const Lineage *lineage = &r->lineages[buffer->id];
    int needed = next_use(r, buffer);
    if (!r->present[buffer->id] && lineage->writers.count == 1 && needed != FOREVER) {
        make_present(r, buffer);
        return r->present[buffer->id];
    }
    FOR_EACH (statement, kernel->statements) {
        const Access *store = elidable_store(*statement);
        if (store && store->buffer == buffer) return NULL;
    }
    return plan_add_temporary(r->plan, buffer->dtype, buffer->count);
}

static void remake(Recomputer *r, const Buffer *buffer);

static void hold_operands(Recomputer *r, const Kernel *kernel, const Buffer *wanted, int change) {
    FOR_EACH (use, kernel->uses) {
        const Buffer *buffer = use->buffer;
        if (buffer->kind != BUFFER_TEMPORARY || (wanted && use->writes && buffer != wanted)) continue;
        r->holds[buffer->id] += change;
        if (change > 0 && !use->writes && !r->present[buffer->id]) remake(r, buffer);
    }
}

// `wanted` is NULL on the kernel's first run, and else what it runs again for.
static void run(Recomputer *r, const Kernel *kernel, const Buffer *wanted) {
    hold_operands(r, kernel, wanted, 1);
    FOR_EACH (use, kernel->uses) {
        const Buffer *buffer = use->buffer;
        if (buffer->kind != BUFFER_TEMPORARY) continue;
        bool is_byproduct = wanted && use->writes && buffer != wanted;
        if (!is_byproduct && !r->present[buffer->id]) make_present(r, buffer);
        r->renamed[buffer->id] =
            is_byproduct ? place_for_byproduct(r, kernel, buffer) : r->present[buffer->id];
    }
    PUSH(r->plan->arena, r->plan->kernels, kernel_copy(r->plan, kernel, r->renamed));
    FOR_EACH (use, kernel->uses) r->renamed[use->buffer->id] = NULL;
    // What it drops was last used by an earlier kernel, and so is gone during this one. While a value is
    // remade, that may be an operand which is needed again on the way, so it too takes spare work.
    if (!wanted || r->spare_work > 0) make_room(r);
    hold_operands(r, kernel, wanted, -1);
}

static void remake(Recomputer *r, const Buffer *buffer) {
    const Lineage *lineage = &r->lineages[buffer->id];
    if (!lineage->writers.count) return; // it is empty
    INVARIANT(r->position <= lineage->repeatable_until);
    // The first writer may only clear it, so the second's operands are made before it takes memory.
    const Kernel *second = lineage->writers.count > 1 ? r->order.items[lineage->writers.items[1]] : NULL;
    if (second) hold_operands(r, second, buffer, 1);
    r->holds[buffer->id]++;
    FOR_EACH (writer, lineage->writers) {
        const Kernel *kernel = r->order.items[*writer];
        r->spare_work -= kernel->cost.work;
        run(r, kernel, buffer);
        if (kernel == second) hold_operands(r, second, buffer, -1);
    }
    r->holds[buffer->id]--;
}

void plan_recompute(Plan *plan, MemoryGoal goal) {
    SCRATCH_ARENA(scratch);
    Recomputer r = {plan, scratch, .goal = goal.bytes};
    FOR_EACH (kernel, plan->kernels) {
        kernel_split(plan, *kernel);
        r.spare_work += goal.most_extra_work * (*kernel)->cost.work;
    }
    r.order = kernels_in_frugal_order(scratch, plan);
    r.lineages = find_lineages(scratch, plan, &r.order);
    r.present = NEW_ARRAY(scratch, Buffer *, plan->buffers.count);
    r.renamed = NEW_ARRAY(scratch, Buffer *, plan->buffers.count);
    r.holds = NEW_ARRAY(scratch, int, plan->buffers.count);
    r.visited = NEW_ARRAY(scratch, int, r.order.count);
    plan->kernels = (Kernels){0};
    for (; r.position < r.order.count; r.position++) run(&r, r.order.items[r.position], NULL);
}
