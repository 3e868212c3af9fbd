// How a kernel can be shared among threads, and what it touches when it is.
#include "jit/plan/plan.h"

// Bytes that one core moves through its caches in a cycle, and instructions that it retires.
static const double BYTES_A_CYCLE = 16, INSTRUCTIONS_A_CYCLE = 2;
enum { CALL_CYCLES = 20 };
enum { FEWEST_RUNS = 4 }; // threads share a tiled loop only if it has at least this many tiles

// When threads split a scatter's target, each block of it scans all the indices. That pays only with few
// indices and long blocks; and if the number of indices is symbolic, only with a small target.
enum { MOST_INDICES = 8192, ELEMENTS_AN_INDEX = 8, FEW_BLOCKS_OF_ELEMENTS = 1 << 20 };

bool kernel_splits_target(const Kernel *kernel) {
    const Statement *scatter = kernel->statements.items[0];
    if (scatter->kind != STATEMENT_SCATTER || kernel->sizes.rank != 2 || kernel->ordered != 1) return false;
    const Access *target = &scatter->target;
    const Sym *indices = kernel->sizes.at[0], *width = kernel->sizes.at[1];
    if (!sym_is_constant(indices) && target->buffer->count->hint.integer > FEW_BLOCKS_OF_ELEMENTS)
        return false;
    return sym_is(target->offset, 0) && sym_is(target->strides.at[1], 1) &&
           sym_same(scatter->row_pitch, width) && !expr_varies(target->indirect, 1) &&
           sym_exact_div(target->buffer->count, width) && indices->hint.integer <= MOST_INDICES &&
           indices->hint.integer * width->hint.integer < target->buffer->count->hint.integer;
}

int kernel_split_loop(const Kernel *kernel) {
    if (kernel_splits_target(kernel)) return -1;
    for (int d = 0; d < kernel->sizes.rank; d++) {
        bool is_few_runs =
            dim_in(kernel->tiled, d) && kernel->sizes.at[d]->hint.integer < FEWEST_RUNS * TRANSPOSED_RUN;
        if (!dim_in(kernel->ordered, d) && !is_few_runs) return d;
    }
    return -1;
}

// The access's stride along `loop`, if iteration i stays within elements [i * stride, (i + 1) * stride); else
// NULL.
static const Sym *pitch_of(const Access *access, const Dims *sizes, int loop) {
    if (loop < 0 || sym_is(access->strides.at[loop], 0)) return NULL;
    const Sym *pitch = access->strides.at[loop],
              *last = access->indirect ? sym_add(access->offset, access->reach) : access->offset;
    for (int d = 0; d < sizes->rank; d++)
        if (d != loop) last = sym_add(last, sym_mul(sym_offset(sizes->at[d], -1), access->strides.at[d]));
    return sym_known(sym_lt(last, pitch)) ? sym_resolve(pitch) : NULL;
}

static bool is_virtual(const Kernel *kernel, const Buffer *buffer) {
    FOR_EACH (entry, kernel->statements) {
        const Statement *statement = *entry;
        if (statement->is_virtual &&
            (statement->routine ? statement->outputs.items[0].access : statement->target).buffer == buffer)
            return true;
    }
    return false;
}

// Merges the access into the kernel's uses. The caller has set `writes` and `is_concat_part` in `use`.
static void add_use(Arena *arena, Kernel *kernel, const Access *access, const Dims *sizes, int loop,
                    Use use) {
    if (!access->buffer || is_virtual(kernel, access->buffer)) return;
    use.pitch = pitch_of(access, sizes, loop);
    FOR_EACH (known, kernel->uses) {
        if (known->buffer != access->buffer) continue;
        known->writes |= use.writes;
        known->is_concat_part &= use.is_concat_part;
        if (known->pitch != use.pitch) known->pitch = NULL;
        return;
    }
    use.buffer = access->buffer;
    use.elements = sym_min(access->buffer->count, dims_product(access->offset->table, sizes));
    PUSH(arena, kernel->uses, use);
}

static void find_uses(Arena *arena, Kernel *kernel, int loop) {
    SCRATCH_ARENA(scratch);
    FOR_EACH (entry, kernel->statements) {
        const Statement *statement = *entry;
        Use read = {0}, write = {.writes = true, .is_concat_part = statement->is_concat_part};
        Accesses accesses = statement_accesses(scratch, statement);
        FOR_EACH (access, accesses)
            add_use(arena, kernel, *access, &kernel->sizes, loop,
                    *access == &statement->target ? write : read);
        FOR_EACH (memref, statement->inputs)
            add_use(arena, kernel, &memref->access, &memref->sizes, memref->follows_rows ? 0 : -1, read);
        FOR_EACH (memref, statement->outputs)
            add_use(arena, kernel, &memref->access, &memref->sizes, memref->follows_rows ? 0 : -1, write);
    }
}

bool uses_conflict(const Use *a, const Use *b) {
    return a->buffer->memory == b->buffer->memory && (a->writes || b->writes) &&
           !(a->is_concat_part && b->is_concat_part);
}

static double cycles_of_loops(const Plan *plan, const Kernel *kernel) {
    double elements = (double)dims_product(plan->graph->symbols, &kernel->sizes)->hint.integer, cycles = 0;
    double lanes = plan->target->isa.vector_bytes / (double)sizeof(float);
    if (kernel->sizes.rank)
        lanes = MIN(lanes, (double)MAX(1, kernel->sizes.at[kernel->sizes.rank - 1]->hint.integer));
    FOR_EACH (entry, kernel->statements) {
        const Expr *value = (*entry)->value;
        if (value)
            cycles += (value->cost + 1) / INSTRUCTIONS_A_CYCLE / lanes +
                      (value->loads + 1) * sizeof(float) / BYTES_A_CYCLE / 2;
    }
    return elements * cycles;
}

static void split_target(Kernel *kernel) {
    const Statement *scatter = kernel->statements.items[0];
    kernel->extent = sym_exact_div(scatter->target.buffer->count, scatter->row_pitch);
    kernel->granule =
        MAX(1, ELEMENTS_AN_INDEX * kernel->sizes.at[0]->hint.integer / scatter->row_pitch->hint.integer);
    FOR_EACH (use, kernel->uses)
        if (use->writes) use->pitch = sym_resolve(scatter->row_pitch);
}

// A kernel with fewer rows than there are cores shares out its second loop too. That takes it out of any
// chain, which is worth it if the cores that it gains save more than a barrier costs.
static bool gains_by_collapsing(const Plan *plan, const Kernel *kernel) {
    const Sym *const *sizes = kernel->sizes.at;
    int cores = plan->target->cores;
    if (kernel->sizes.rank < 3 || kernel->ordered & 3 || kernel->tiled ||
        kernel->statements.items[0]->kind >= STATEMENT_ROUTINE || sizes[0]->hint.integer >= cores)
        return false;
    return cost_of_not_chaining(
               cost_duration(kernel->cost, sizes[0]->hint.integer * sizes[1]->hint.integer, cores)) <
           cost_duration(kernel->cost, sizes[0]->hint.integer, cores);
}

// The loop to tile for a transposing access, or the empty set. Such an access touches a new cache line in
// each lane, and is contiguous along an outer loop. That loop is tiled if the lines would be evicted before
// it returns to them. Only a quarter of L1 is counted, since large strides map to few of its sets.
static DimSet loop_to_tile(const Access *access, const Dims *sizes, int64_t l1_bytes) {
    int64_t line = CACHE_LINE / (int64_t)sj_dtype_size(access->buffer->dtype), least = line, lines = 1;
    int last = sizes->rank - 1, loop = -1;
    if (access->strides.at[last]->hint.integer < line) return 0;
    for (int d = 0; d < last; d++) {
        int64_t stride = access->strides.at[d]->hint.integer;
        if (stride > 0 && stride < least) least = stride, loop = d;
    }
    for (int d = loop + 1; d <= last; d++) lines *= sizes->at[d]->hint.integer;
    return loop >= 0 && lines * CACHE_LINE >= l1_bytes / 4 ? 1U << loop : 0;
}

static DimSet tiled_loops(const Plan *plan, const Kernel *kernel) {
    if (kernel->sizes.rank < 2 || kernel->ordered) return 0;
    SCRATCH_ARENA(scratch);
    DimSet tiled = 0;
    FOR_EACH (statement, kernel->statements) {
        if ((*statement)->kind != STATEMENT_STORE || (*statement)->condition) return 0;
        Accesses accesses = statement_accesses(scratch, *statement);
        FOR_EACH (access, accesses)
            if (!tiled && (*access)->buffer && !is_virtual(kernel, (*access)->buffer))
                tiled = loop_to_tile(*access, &kernel->sizes,
                                     MIN(plan->target->core.l1_bytes, plan->target->large_bytes));
    }
    return tiled;
}

void kernel_split(const Plan *plan, Kernel *kernel) {
    const Statement *first = kernel->statements.items[0];
    kernel->tiled = tiled_loops(plan, kernel);
    int loop = first->kind == STATEMENT_HOST ? -1 : kernel_split_loop(kernel);
    kernel->extent = loop < 0 ? sym_int(plan->graph->symbols, 1) : kernel->sizes.at[loop];
    // Threads that split the innermost loop, or a tiled one, keep to whole vectors and cache lines.
    bool spans_lines = loop >= 0 && (loop == kernel->sizes.rank - 1 || dim_in(kernel->tiled, loop));
    kernel->granule = spans_lines ? CACHE_LINE / sizeof(float) : 1;
    if (first->routine) {
        first->routine->plan(plan->arena, kernel, plan->target);
        loop = first->outputs.items[0].follows_rows ? 0 : -1;
    }
    kernel->cost.work += cycles_of_loops(plan, kernel) + CALL_CYCLES;
    kernel->cost.per_call += CALL_CYCLES;
    kernel->collapses = gains_by_collapsing(plan, kernel);
    if (kernel->collapses) kernel->extent = sym_mul(kernel->sizes.at[0], kernel->sizes.at[1]);
    find_uses(plan->arena, kernel, kernel->collapses ? -1 : loop);
    if (kernel_splits_target(kernel)) split_target(kernel);
}
