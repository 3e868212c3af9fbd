// Groups statements into kernels, in one pass.
//
// A statement joins the kernel that produces one of its operands, or else a recent one that reads the same
// operand, if their loops can be made equal and every buffer that one writes and the other touches is touched
// at the same element. Levels rule out cycles: a kernel's level is above that of all it depends on.
#include "jit/plan/plan.h"

// A kernel's size is limited, since LLVM's compile time grows faster than the length of a loop's body.
enum { MOST_STATEMENTS = 48, MOST_LOADS = 256, RECENT_KERNELS = 6 };

typedef struct History {
    Kernels writers, readers;
    const Buffer *partner; // for a rematerialized value: the routine result whose epilogue reads it
} History;

typedef struct Depth {
    int level;
    bool has_dependents;
    int mark; // for add_all
} Depth;

typedef struct Fuser {
    Plan *plan;
    Arena *arena;
    History *histories; // by Buffer.memory
    Depth *depths;      // by kernel id
    Kernels fallible;   // kernels that can fail, from the last host call on
    Kernel *sizing;     // the latest that produces a size; may be NULL
    bool is_small;      // the step is too small for threads, so only the number of kernels matters
    int marks;
} Fuser;

typedef struct Touch {
    const Access *access;
    bool writes;
    bool is_elementwise; // it is a read, or each iteration writes an element of its own
    bool is_concat_part;
} Touch;

typedef Vec(Touch) Touches;

static Touches touches_of(Arena *arena, const Statement *statement) {
    Touches touches = {0};
    Accesses accesses = statement_accesses(arena, statement);
    FOR_EACH (access, accesses) {
        bool writes = *access == &statement->target;
        if ((*access)->buffer)
            PUSH(arena, touches,
                 {*access, writes, !writes || statement->kind == STATEMENT_STORE,
                  writes && statement->is_concat_part});
    }
    FOR_EACH (memref, statement->inputs) PUSH(arena, touches, {&memref->access});
    FOR_EACH (memref, statement->outputs)
        PUSH(arena, touches, {&memref->access, true, memref == statement->outputs.items});
    return touches;
}

static void add_once(Arena *arena, Kernels *kernels, Kernel *kernel) {
    FOR_EACH (member, *kernels)
        if (*member == kernel) return;
    PUSH(arena, *kernels, kernel);
}

// Adds the kernels of `more` that are not yet in `kernels`, leaving out `except`. It takes linear time.
static void add_all(Fuser *f, Arena *arena, Kernels *kernels, const Kernels *more, const Kernel *except) {
    if (!more->count) return;
    int mark = ++f->marks;
    FOR_EACH (kernel, *kernels) f->depths[(*kernel)->id].mark = mark;
    FOR_EACH (kernel, *more) {
        int *own = &f->depths[(*kernel)->id].mark;
        if (*own != mark && *kernel != except) PUSH(arena, *kernels, *kernel);
        *own = mark;
    }
}

static bool commits(const Statement *statement) {
    FOR_EACH (memref, statement->outputs)
        if (memref->access.buffer->kind == BUFFER_INPUT) return true;
    return statement->target.buffer && statement->target.buffer->kind == BUFFER_INPUT;
}

static bool conflicts(Arena *scratch, const Kernel *kernel, const Statement *statement) {
    Touches own = touches_of(scratch, statement);
    FOR_EACH (member, kernel->statements) {
        Touches others = touches_of(scratch, *member);
        FOR_EACH (a, own) {
            FOR_EACH (b, others) {
                if (a->access->buffer->memory != b->access->buffer->memory || !(a->writes || b->writes) ||
                    (a->is_concat_part && b->is_concat_part))
                    continue;
                if (a->access->buffer != b->access->buffer || !a->is_elementwise || !b->is_elementwise ||
                    !access_same(&kernel->sizes, a->access, b->access))
                    return true;
            }
        }
    }
    return false;
}

static int loads_of(const Statement *statement) {
    return statement->value ? statement->value->loads : 0;
}

static bool accepts(const Kernel *kernel, const Statement *statement) {
    const Statement *first = kernel->statements.items[0];
    int loads = loads_of(statement);
    FOR_EACH (member, kernel->statements) loads += loads_of(*member);
    if (loads > MOST_LOADS || statement->turn != first->turn) return false;
    if (kernel->statements.count == MOST_STATEMENTS || (kernel->can_fail && commits(statement))) return false;
    if (first->kind == STATEMENT_ROUTINE)
        return first->routine->takes_epilogue && statement->kind == STATEMENT_STORE;
    return first->kind != STATEMENT_SCATTER && first->kind != STATEMENT_HOST;
}

static Kernel copy_kernel(Arena *arena, const Kernel *kernel) {
    Kernel copy = *kernel;
    copy.statements.items = NEW_ARRAY(arena, Statement *, kernel->statements.count);
    for (int i = 0; i < kernel->statements.count; i++)
        copy.statements.items[i] = arena_copy(arena, kernel->statements.items[i], sizeof(Statement));
    return copy;
}

static bool reshape_kernel(Arena *arena, Kernel *kernel, const Dims *sizes) {
    if (kernel->statements.items[0]->kind == STATEMENT_ROUTINE) return false;
    kernel->sizes = *sizes;
    kernel->ordered = 0;
    FOR_EACH (member, kernel->statements) {
        if (!statement_reshape(arena, *member, sizes)) return false;
        kernel->ordered |= statement_ordered_loops(*member);
    }
    return true;
}

// A kernel that reduces over its outermost loop cannot be split on that loop. Other statements join it only
// in a step that is too small for threads.
static bool loops_agree(const Fuser *f, const Kernel *kernel, const Statement *statement) {
    DimSet ordered = statement_ordered_loops(statement);
    if (statement->kind == STATEMENT_REDUCE)
        FOR_EACH (member, kernel->statements)
            if ((*member)->kind == STATEMENT_REDUCE) return ordered == kernel->ordered;
    return f->is_small || !dim_in(ordered | kernel->ordered, 0);
}

// Whether joining this kernel would run a rematerialized statement early, so that its result stays in memory
// after all.
static bool would_be_early(const Fuser *f, const Kernel *kernel, const Statement *statement) {
    if (!statement->is_late) return false;
    FOR_EACH (member, kernel->statements)
        if ((*member)->is_late) return f->depths[kernel->id].has_dependents;
    return true;
}

// If the statement can join the kernel, reshapes the loops of the coarser of the two to match the other's.
static bool try_to_match(Fuser *f, Kernel *kernel, Statement *statement) {
    SymTable *table = f->plan->graph->symbols;
    if (!accepts(kernel, statement) ||
        !sym_same(dims_product(table, &kernel->sizes), dims_product(table, &statement->sizes)))
        return false;
    SCRATCH_ARENA(scratch);
    Statement newcomer = *statement;
    Kernel trial = *kernel;
    if (!statement_reshape(f->arena, &newcomer, &kernel->sizes)) {
        trial = copy_kernel(scratch, kernel);
        if (!reshape_kernel(f->arena, &trial, &newcomer.sizes)) return false;
    }
    if (!loops_agree(f, &trial, &newcomer) || conflicts(scratch, &trial, &newcomer)) return false;

    *statement = newcomer;
    kernel->sizes = trial.sizes;
    kernel->ordered = trial.ordered;
    for (int i = 0; i < trial.statements.count; i++)
        *kernel->statements.items[i] = *trial.statements.items[i];
    return true;
}

static int level_above(const Fuser *f, const Kernels *kernels, const Kernel *except) {
    int level = 0;
    FOR_EACH (kernel, *kernels)
        if (*kernel != except) level = MAX(level, f->depths[(*kernel)->id].level + 1);
    return level;
}

static bool try_to_join(Fuser *f, Kernel *kernel, Statement *statement, const Kernels *dependencies) {
    Depth depth = f->depths[kernel->id];
    bool can_wait = !depth.has_dependents;
    return (can_wait || level_above(f, dependencies, kernel) <= depth.level) &&
           try_to_match(f, kernel, statement);
}

static Kernel *kernel_of_partner(const Fuser *f, const Statement *statement) {
    const Buffer *target = statement->target.buffer,
                 *partner = target ? f->histories[target->memory].partner : NULL;
    const Kernels *writers = partner ? &f->histories[partner->memory].writers : NULL;
    return writers && writers->count ? LAST(*writers) : NULL;
}

static Kernel *find_kernel(Fuser *f, Statement *statement, const Touches *touches,
                           const Kernels *dependencies) {
    if (statement->kind > STATEMENT_CHECK || statement->kind == STATEMENT_SCATTER) return NULL;
    Kernel *reader = kernel_of_partner(f, statement);
    if (reader && try_to_join(f, reader, statement, dependencies)) return reader;
    SCRATCH_ARENA(scratch);
    Kernels candidates = {0};
    FOR_EACH (touch, *touches) {
        const Kernels *writers = &f->histories[touch->access->buffer->memory].writers;
        if (!touch->writes && writers->count) add_once(scratch, &candidates, LAST(*writers));
    }
    int producers = candidates.count;
    FOR_EACH (touch, *touches) {
        const Kernels *readers = &f->histories[touch->access->buffer->memory].readers;
        bool is_whole = sym_same(touch->access->buffer->count,
                                 dims_product(touch->access->offset->table, &statement->sizes));
        if (is_whole && readers->count && LAST(*readers)->id >= f->plan->kernels.count - RECENT_KERNELS)
            add_once(scratch, &candidates, LAST(*readers));
    }
    for (int i = 0; i < candidates.count; i++) {
        Kernel *kernel = candidates.items[i];
        bool is_sibling_of_routine =
            i >= producers && kernel->statements.items[0]->routine && !commits(statement);
        if (!is_sibling_of_routine && !would_be_early(f, kernel, statement) &&
            try_to_join(f, kernel, statement, dependencies))
            return kernel;
    }
    return NULL;
}

static void join(Fuser *f, Kernel *kernel, Statement *statement, const Touches *touches,
                 const Kernels *dependencies) {
    PUSH(f->arena, kernel->statements, statement);
    kernel->ordered |= statement_ordered_loops(statement);
    kernel->commits |= commits(statement);
    Depth *depth = &f->depths[kernel->id];
    depth->level = MAX(depth->level, level_above(f, dependencies, kernel));
    add_all(f, f->arena, &kernel->after, dependencies, kernel);
    FOR_EACH (dependency, *dependencies) f->depths[(*dependency)->id].has_dependents |= *dependency != kernel;
    FOR_EACH (touch, *touches) {
        History *history = &f->histories[touch->access->buffer->memory];
        Kernels *kernels = touch->writes ? &history->writers : &history->readers;
        if (!kernels->count || LAST(*kernels) != kernel) PUSH(f->arena, *kernels, kernel);
    }
    if (statement->kind == STATEMENT_HOST) f->fallible.count = 0;
    if (statement_can_fail(statement) && !kernel->can_fail) {
        kernel->can_fail = true;
        PUSH(f->arena, f->fallible, kernel);
    }
}

static void place(Fuser *f, Statement *statement, bool may_join) {
    SCRATCH_ARENA(scratch);
    Touches touches = touches_of(scratch, statement);
    Kernels dependencies = {0};
    FOR_EACH (touch, touches) {
        const History *history = &f->histories[touch->access->buffer->memory];
        if (!touch->is_concat_part) add_all(f, scratch, &dependencies, &history->writers, NULL);
        if (touch->writes) add_all(f, scratch, &dependencies, &history->readers, NULL);
    }
    if (commits(statement) || statement->kind == STATEMENT_HOST || is_conditional_loop(statement))
        add_all(f, scratch, &dependencies, &f->fallible, NULL);
    if (f->sizing) add_once(scratch, &dependencies, f->sizing);

    Kernel *kernel = may_join ? find_kernel(f, statement, &touches, &dependencies) : NULL;
    if (!kernel) {
        kernel = NEW(f->arena, Kernel, f->plan->kernels.count, .sizes = statement->sizes);
        PUSH(f->arena, f->plan->kernels, kernel);
    }
    join(f, kernel, statement, &touches, &dependencies);
    if (kernel_produces_size(kernel)) f->sizing = kernel;
}

static bool only(const Kernels *kernels, const Kernel *kernel) {
    return kernels->count == 0 || (kernels->count == 1 && kernels->items[0] == kernel);
}

static void mark_virtual(const Fuser *f, const Kernel *kernel, Statement *statement) {
    bool has_epilogue = statement->routine && statement->routine->takes_epilogue;
    if (statement->kind != STATEMENT_STORE && !has_epilogue) return;
    const Buffer *buffer =
        has_epilogue ? statement->outputs.items[0].access.buffer : statement->target.buffer;
    const History *history = &f->histories[buffer->memory];
    statement->is_virtual = buffer->kind == BUFFER_TEMPORARY && only(&history->writers, kernel) &&
                            only(&history->readers, kernel);
}

static bool is_small(const Plan *plan) {
    double elements = 0;
    FOR_EACH (statement, plan->statements)
        elements += (double)dims_product(plan->graph->symbols, &(*statement)->sizes)->hint.integer;
    return elements < WORK_WORTH_THREADS;
}

typedef struct Usage {
    const Statement *writer, *reader;
    int reads;
} Usage;

// Pairs each late value with the routine whose epilogue reads it, so that it can be made in that epilogue. An
// activation and its derivative then share their loads and their arithmetic.
static void find_partners(Fuser *f) {
    SCRATCH_ARENA(scratch);
    Usage *usages = NEW_ARRAY(scratch, Usage, f->plan->buffers.count);
    FOR_EACH (statement, f->plan->statements) {
        Touches touches = touches_of(scratch, *statement);
        FOR_EACH (touch, touches) {
            Usage *usage = &usages[touch->access->buffer->id];
            if (touch->writes) usage->writer = *statement;
            if (!touch->writes) usage->reader = *statement, usage->reads++;
        }
    }
    FOR_EACH (result, f->plan->buffers) {
        Usage usage = usages[(*result)->id];
        bool is_epilogue = usage.writer && usage.writer->routine && usage.writer->routine->takes_epilogue &&
                           usage.reads == 1 && usage.reader->kind == STATEMENT_STORE;
        Touches touches = is_epilogue ? touches_of(scratch, usage.reader) : (Touches){0};
        FOR_EACH (touch, touches) {
            const Statement *writer = usages[touch->access->buffer->id].writer;
            if (!touch->writes && writer && writer->is_late)
                f->histories[touch->access->buffer->memory].partner = *result;
        }
    }
}

void plan_fuse(Plan *plan, bool enabled) {
    Fuser f = {plan, plan->arena, NEW_ARRAY(plan->arena, History, plan->buffers.count),
               NEW_ARRAY(plan->arena, Depth, plan->statements.count), .is_small = is_small(plan)};
    bool has_late = false;
    FOR_EACH (statement, plan->statements) has_late |= (*statement)->is_late;
    if (has_late) find_partners(&f);
    FOR_EACH (statement, plan->statements) place(&f, *statement, enabled);
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (statement, (*kernel)->statements) mark_virtual(&f, *kernel, *statement);
}
