// The two entries of a module, which frame.h describes.
//
// The schedule is data and `run` walks it, so a step's own code does not grow with its length.
#include <stddef.h>

#include "jit/kernels/elements.h"

#define CHAIN_FIELD(name) ((int64_t)(offsetof(sjx_chain_, name) / sizeof(int64_t)))
enum { CHAIN_FIELDS = sizeof(sjx_chain_) / sizeof(int64_t) };
enum { TASK_OPERANDS, TASK_SCALE, TASK_EXTENT, TASK_COMMITS, TASK_FIELDS };

typedef Vec(int64_t) Integers;

typedef struct Postponed {
    const Kernel *kernel;
    int task;
} Postponed;

typedef struct Tables {
    Integers chains, tasks, operands;
    Vec(const Function *) kernels; // by task
    Vec(Postponed) sizes;          // the kernels that produce one
} Tables;

static void append(Arena *arena, Integers *list, const int64_t *integers, int count) {
    for (int i = 0; i < count; i++) PUSH(arena, *list, integers[i]);
}

// A kernel's name in profiles: the primitives of its statements, such as "product+add+where".
static const char *name_of(Arena *arena, const Kernel *kernel) {
    enum { MOST_NAMED = 4 };
    Text name = {arena};
    for (int i = 0; i < MIN(kernel->statements.count, MOST_NAMED); i++) {
        const Statement *statement = kernel->statements.items[i];
        const Op *op = statement->kind == STATEMENT_STORE && statement->value->op ? statement->value->op
                                                                                  : statement->node->op;
        // A statement for an input has no operator.
        text_add(&name, "%s%s", i ? "+" : "", op ? op->short_name : "copy");
    }
    if (kernel->statements.count > MOST_NAMED) text_add(&name, "+...");
    return text_string(&name);
}

static void describe_task(FrameLayout *layout, const Kernel *kernel) {
    const Graph *graph = layout->graph;
    const Sym *zero = sym_int(graph->symbols, 0);
    Task task = {name_of(graph->arena, kernel), kernel->statements.items[0]->node, kernel->sizes,
                 kernel->flops ? kernel->flops : zero, zero};

    FOR_EACH (use, kernel->uses)
        task.bytes =
            sym_add(task.bytes, sym_scale(use->elements, (int64_t)sj_dtype_size(use->buffer->dtype)));
    PUSH(graph->arena, layout->tasks, task);
}

static void generate_task(Generator *g, Tables *s, const Kernel *kernel, int task) {
    Emitter e;
    s->kernels.items[task] = emit_kernel(&e, g, kernel);
    s->tasks.items[task * TASK_FIELDS + TASK_OPERANDS] = s->operands.count;
    append(g->module->arena, &s->operands, e.slots.items, e.slots.count);
}

static void add_task(Generator *g, Tables *s, const Kernel *kernel) {
    Arena *arena = g->module->arena;
    describe_task(g->layout, kernel);
    int64_t task[TASK_FIELDS] = {
        [TASK_SCALE] = slot_of_sym(g, kernel->scale),
        [TASK_EXTENT] = slot_of_sym(g, kernel->extent),
        [TASK_COMMITS] = kernel->commits,
    };
    append(arena, &s->tasks, task, TASK_FIELDS);
    PUSH(arena, s->kernels, NULL);
    if (kernel_produces_size(kernel))
        PUSH(arena, s->sizes, {kernel, s->kernels.count - 1});
    else
        generate_task(g, s, kernel, s->kernels.count - 1);
}

static void add_chain(Generator *g, Tables *s, const Chain *chain, bool ends_phase) {
    int first_task = s->kernels.count;
    FOR_EACH (kernel, chain->kernels) add_task(g, s, *kernel);
    union {
        sjx_chain_ chain;
        int64_t fields[CHAIN_FIELDS];
    } row = {{slot_of_sym(g, chain->rows), chain->granule, chain->block ? chain->block : INT64_MAX / 2,
              chain->grain, chain->shift, first_task, s->kernels.count, ends_phase}};
    append(g->module->arena, &s->chains, row.fields, CHAIN_FIELDS);
}

// A chain's cycles, as a multiple of its rows, which may be symbolic.
static const Sym *work_of(const Chain *chain) {
    return sym_scale(sym_bound(chain->rows),
                     (int64_t)MIN(chain->cost.work / (double)MAX(1, chain->rows->hint.integer) + 1, 0x1p30));
}

static void add_host_operands(Generator *g, Segment *segment, const MemRef *memrefs, int count) {
    for (int i = 0; i < count; i++)
        PUSH(g->layout->graph->arena, segment->operands,
             {slot_of_buffer(g, memrefs[i].access.buffer), memrefs[i].access.offset});
}

static Tables make_tables(Generator *g) {
    Tables s = {0};
    FrameLayout *layout = g->layout;
    const Sym *nothing = sym_int(layout->graph->symbols, 0);
    Segment segment = {.work = nothing};
    FOR_EACH (phase, g->plan->phases) {
        if (phase->host_call) {
            const Statement *call = phase->host_call->statements.items[0];
            segment.host_call = call->node;
            add_host_operands(g, &segment, call->inputs.items, call->inputs.count);
            add_host_operands(g, &segment, call->outputs.items, call->outputs.count);
            PUSH(layout->graph->arena, layout->segments, segment);
            segment = (Segment){segment.end, segment.end, nothing};
            continue;
        }
        FOR_EACH (chain, phase->chains) {
            add_chain(g, &s, *chain, chain == &LAST(phase->chains));
            segment.work = sym_add(segment.work, work_of(*chain));
            segment.end++;
        }
    }
    if (segment.end > segment.first) PUSH(layout->graph->arena, layout->segments, segment);
    for (int i = s.sizes.count - 1; i >= 0; i--)
        generate_task(g, &s, s.sizes.items[i].kernel, s.sizes.items[i].task);
    return s;
}

static Ref table_of(Function *f, const char *name, const Integers *integers) {
    return ssa_table(f, (DataTable){name, integers->count, integers->items});
}

static Ref integer_at(Ref pointer, Operand index) {
    return ssa_load(scalar_of(I64), ssa_offset(pointer, index, sizeof(int64_t)), NULL);
}
#define INTEGER_AT(pointer, index) integer_at(pointer, OPERAND(index))

typedef struct Runner {
    Ref frame, thread, scratch;
    Ref tasks, operands, kernels;
} Runner;

static void notify(const Runner *r, Ref task) {
    Ref slot = ssa_at(r->frame, SLOT_OBSERVER, PTR);
    SSA_IF (ssa_ne(INTEGER_AT(slot, 0), 0)) {
        Ref observer = ssa_load(scalar_of(PTR), slot, NULL);
        ssa_call_pointer(ssa_load(scalar_of(PTR), observer, NULL), observer, r->thread, task);
    }
}

static void run_block(const Runner *r, Ref chain, Ref first_row, Ref end_row) {
    SSA_FOR (index, INTEGER_AT(chain, CHAIN_FIELD(first_task)), INTEGER_AT(chain, CHAIN_FIELD(end_task)), 1) {
        Ref task = ssa_at(r->tasks, ssa_mul(index, TASK_FIELDS), I64),
            scale = INTEGER_AT(r->frame, INTEGER_AT(task, TASK_SCALE));
        Ref begin = ssa_mul(first_row, scale),
            end = ssa_min(ssa_mul(end_row, scale), INTEGER_AT(r->frame, INTEGER_AT(task, TASK_EXTENT)));
        // A failure skips only the writes to inputs, so the rows still count as done.
        Ref is_cancelled =
            ssa_ne(ssa_and(INTEGER_AT(task, TASK_COMMITS), INTEGER_AT(r->frame, SLOT_FAILED)), 0);
        SSA_IF (ssa_and(ssa_lt(begin, end), ssa_not(is_cancelled))) {
            notify(r, ssa_index(function_of(index), -1));
            ssa_call_pointer(ssa_load(scalar_of(PTR), ssa_at(r->kernels, index, PTR), NULL), r->frame,
                             ssa_at(r->operands, INTEGER_AT(task, TASK_OPERANDS), I64), begin, end,
                             r->scratch);
            notify(r, index);
        }
    }
}

static void generate_run(const Generator *g, const Tables *s) {
    Function *f = function_begin(g->module, "run", VOID);
    f->is_entry = true;
    Runner r = {ssa_parameter(f, PTR)};
    Ref first = ssa_parameter(f, I64), end = ssa_parameter(f, I64);
    Ref first_row = ssa_parameter(f, I64), end_row = ssa_parameter(f, I64);
    r.thread = ssa_parameter(f, I64);
    Ref chains = ssa_read(scalar_of(PTR), ssa_at(r.frame, SLOT_CHAINS, I64), NULL);
    r.scratch = ssa_at(ssa_read(scalar_of(PTR), ssa_at(r.frame, SLOT_SCRATCH, I64), NULL),
                       ssa_mul(r.thread, g->layout->scratch_bytes), I8);
    r.tasks = table_of(f, "tasks", &s->tasks);
    r.operands = table_of(f, "operands", &s->operands);
    r.kernels = ssa_table(f, (DataTable){"kernels", s->kernels.count, .functions = s->kernels.items});
    SSA_FOR (index, first, end, 1) {
        Ref chain = ssa_at(chains, ssa_mul(index, CHAIN_FIELDS), I64),
            block = INTEGER_AT(chain, CHAIN_FIELD(block));
        Ref below = ssa_min(end_row, INTEGER_AT(r.frame, INTEGER_AT(chain, CHAIN_FIELD(rows_slot))));
        SSA_FOR (row, first_row, below, block) run_block(&r, chain, row, ssa_min(ssa_add(row, block), below));
    }
    function_finish(f);
}

static void fill_derived_slots(const Generator *g, Function *f, Ref frame) {
    Arena *arena = g->module->arena;
    Integers constants = {0}; // pairs of a slot and its value
    append(arena, &constants, (int64_t[]){SLOT_FAILED, 0, SLOT_STOPPED, 0, SLOT_OBSERVER, 0}, 6);
    FOR_EACH (check, g->layout->checks) append(arena, &constants, (int64_t[]){check->slot, 0}, 2);
    FOR_EACH (derived, g->derived) {
        const Sym *sym = derived->sym;
        if (sym->kind == SYM_CONSTANT)
            append(arena, &constants, (int64_t[]){derived->slot, sym->hint.integer}, 2);
        else if (!sym_is_produced(sym))
            fill_derived_slot(frame, *derived);
    }
    Ref pairs = table_of(f, "constants", &constants);
    SSA_FOR (i, ssa_index(f, 0), constants.count, 2)
        ssa_store(INTEGER_AT(pairs, ssa_add(i, 1)), ssa_at(frame, INTEGER_AT(pairs, i), I64), NULL);
}

// A workspace's size saturates at this value, so that it fails to allocate and never wraps around.
#define TOO_MANY_BYTES (INT64_C(1) << 60)

enum { STACK_UNIT, STACK_MOST_UNIT, STACK_HEIGHT, STACK_SKEW, STACK_FIRST, STACK_END, STACK_FIELDS };
enum { REGION_SLOT, REGION_START, REGION_SKEW, REGION_FIELDS };

// Each region is shifted by one more cache line than those that start lower. That leaves room to align it,
// and keeps equal offsets of equal regions out of the same sets of a cache.
static void describe_stack(Generator *g, const Stack *stack, Integers *stacks, Integers *regions) {
    Arena *arena = g->module->arena;
    int64_t first = regions->count, skew = 0, start = 0;
    FOR_EACH (entry, stack->regions) {
        const MemoryRegion *region = *entry;
        if (region->start > start) start = region->start, skew += CACHE_LINE;
        int64_t slot = g->layout->first_region_slot + (region - g->plan->regions.items);
        append(arena, regions, (int64_t[]){slot, start, skew}, REGION_FIELDS);
    }
    append(arena, stacks,
           (int64_t[]){slot_of_sym(g, stack->unit), TOO_MANY_BYTES / stack->height + 1, stack->height,
                       skew + CACHE_LINE, first, regions->count},
           STACK_FIELDS);
}

// The bytes of `count` units, rounded up to whole cache lines, plus the skew.
static Ref bytes_up_to(Ref count, Ref unit, Ref skew) {
    return ssa_add(ssa_and(ssa_add(ssa_mul(count, unit), CACHE_LINE - 1), -CACHE_LINE), skew);
}

static void generate_prepare(Generator *g, const Tables *s) {
    Integers stack_fields = {0}, region_fields = {0};
    FOR_EACH (stack, g->plan->stacks) describe_stack(g, *stack, &stack_fields, &region_fields);
    Function *f = function_begin(g->module, "prepare", I64);
    f->is_entry = true;
    Ref frame = ssa_parameter(f, PTR), workspace = ssa_parameter(f, PTR);
    Ref stacks = table_of(f, "stacks", &stack_fields), regions = table_of(f, "regions", &region_fields);
    fill_derived_slots(g, f, frame);
    ssa_store(table_of(f, "chains", &s->chains), ssa_at(frame, SLOT_CHAINS, I64), NULL);
    Mutable *used = ssa_mutable(ssa_index(f, 0));
    SSA_FOR (i, ssa_index(f, 0), stack_fields.count, STACK_FIELDS) {
        Ref stack = ssa_at(stacks, i, I64), base = ssa_at(workspace, ssa_get(used), I8);
        Ref unit =
            ssa_min(INTEGER_AT(frame, INTEGER_AT(stack, STACK_UNIT)), INTEGER_AT(stack, STACK_MOST_UNIT));
        SSA_FOR (j, INTEGER_AT(stack, STACK_FIRST), INTEGER_AT(stack, STACK_END), REGION_FIELDS) {
            Ref region = ssa_at(regions, j, I64);
            ssa_store(
                ssa_at(base,
                       bytes_up_to(INTEGER_AT(region, REGION_START), unit, INTEGER_AT(region, REGION_SKEW)),
                       I8),
                ssa_at(frame, INTEGER_AT(region, REGION_SLOT), PTR), NULL);
        }
        Ref bytes = bytes_up_to(INTEGER_AT(stack, STACK_HEIGHT), unit, INTEGER_AT(stack, STACK_SKEW));
        ssa_set(used, ssa_min(ssa_add(ssa_get(used), bytes), TOO_MANY_BYTES));
    }
    ssa_store(ssa_at(workspace, ssa_get(used), I8), ssa_at(frame, SLOT_SCRATCH, PTR), NULL);
    ssa_return(ssa_get(used));
    function_finish(f);
}

static FrameLayout *begin_layout(const Plan *plan) {
    const Graph *graph = plan->graph;
    FrameLayout *layout = NEW(graph->arena, FrameLayout, graph,
                              .is_written = NEW_ARRAY(graph->arena, bool, graph->inputs.count));
    layout->first_input_slot = FIRST_SYMBOL_SLOT + graph->symbols->symbols.count;
    layout->first_output_slot = layout->first_input_slot + graph->inputs.count;
    layout->first_region_slot = layout->first_output_slot + plan->outputs.count;
    layout->slot_count = layout->first_region_slot + plan->regions.count;
    FOR_EACH (region, plan->regions) PUSH(graph->arena, layout->regions, region->bytes);
    FOR_EACH (output, plan->outputs) PUSH(graph->arena, layout->outputs, *output);
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (use, (*kernel)->uses)
            if (use->writes && use->buffer->kind == BUFFER_INPUT)
                layout->is_written[use->buffer->index] = true;
    return layout;
}

// Optimizing a whole module of this many instructions adds only a few milliseconds to compiling it.
enum { INSTRUCTIONS_WORTH_OPTIMIZING = 1500 };

static void optimize_if_cheap(Module *module) {
    int64_t instructions = 0;
    FOR_EACH (function, module->functions) instructions += (*function)->instruction_count;
    if (instructions > INSTRUCTIONS_WORTH_OPTIMIZING) return;
    FOR_EACH (function, module->functions) (*function)->is_hot = true;
}

FrameLayout *generate_step(Module *module, const Plan *plan) {
    Generator g = {plan, module, begin_layout(plan)};
    Tables tables = make_tables(&g);
    generate_run(&g, &tables);
    generate_prepare(&g, &tables);
    optimize_if_cheap(module);
    return g.layout;
}
