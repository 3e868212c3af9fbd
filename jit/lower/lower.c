// Walks a graph and turns its nodes into statements. It decides which values are inlined and which are
// stored, and with what strides. The plan has only reals: a complex tensor is its pairs of them.
#include "jit/lower/lower.h"

#include "jit/kernels/pointwise.h"
#include "jit/kernels/routines.h"
#include "lib/distributed/collectives.h"

// Limits on an expression's cost, in instructions, up to which it is computed again and not stored.
enum {
    CHEAP_TO_REPEAT = 2, // for an expression that is broadcast
    CHEAP_WITHOUT_LOADS = 8,
    CHEAP_IF_INVARIANT = 24,
    CHEAP_TO_RECOMPUTE = 12,
    CHEAP_IF_ADVISED = 28,

    LARGEST_INLINED = 96,
    LONGEST_VIEW_CHAIN = 64,
};

typedef struct NodeState {
    const Lowering *lowering;
    int users;        // counted through views
    const Expr *expr; // NULL for a view, whose expression is derived from its source's at each use
    int view_depth;
    bool is_written_back; // it is copied to an input, so it is in memory anyway
    bool is_addressed;    // a user takes strides into it, so it needs those of its type
    bool takes_epilogue;
    const MemRef *list; // for a mask: its list of indices, which all its products share
} NodeState;

struct Lowerer {
    Plan *plan;
    Arena *arena;
    const Advice *advice; // by node id; may be NULL
    NodeState *nodes;     // by id
    Buffer **buffers;     // by storage id, of the inputs, the outputs and the items of nests
};

Plan *lowerer_plan(Lowerer *l) {
    return l->plan;
}

Advice advice_for(const Lowerer *l, const Node *node) {
    return l->advice ? l->advice[node->id] : (Advice){0};
}

const Sym *node_sym(const Node *node, Value static_number) {
    if (static_number.kind == VALUE_SYM) return sym_resolve(static_number.sym);
    return sym_constant(node->type->offset->table, dtype_category(dtype_of(static_number)),
                        static_number.number);
}

static Buffer *add_buffer(Lowerer *l, int kind, int index, sj_dtype dtype, const Dims *sizes,
                          const Dims *strides) {
    const Sym *count = strides_span(l->plan->graph->symbols, sizes, strides);
    PUSH(l->arena, l->plan->buffers,
         NEW(l->arena, Buffer, kind, l->plan->buffers.count, index, dtype, count, l->plan->buffers.count));
    return LAST(l->plan->buffers);
}

static MemRef whole(Buffer *buffer, const Dims *sizes, const Dims *strides) {
    return (MemRef){{buffer, sym_int(buffer->count->table, 0), *strides}, *sizes};
}

MemRef temporary_memref(Lowerer *l, sj_dtype dtype, const Dims *sizes, const Dims *strides) {
    return whole(add_buffer(l, BUFFER_TEMPORARY, -1, dtype, sizes, strides), sizes, strides);
}

MemRef result_memref(Lowerer *l, const Type *type) {
    type = type_as_pairs(l->arena, type);
    Buffer **buffer = &l->buffers[type->storage->id];
    if (!*buffer) *buffer = temporary_memref(l, type->dtype, &type->sizes, &type->strides).access.buffer;
    return whole(*buffer, &type->sizes, &type->strides);
}

MemRef result_memref_like(Lowerer *l, const Type *type, const Expr *source) {
    if (l->buffers[type->storage->id]) return result_memref(l, type);
    Dims strides = suitable_strides(type, source);
    return temporary_memref(l, type->dtype, &type->sizes, &strides);
}

MemRef result_memref_around(Lowerer *l, const Node *node, Value part) {
    const Type *type = node->type;
    if (l->buffers[type->storage->id] || l->nodes[node->id].is_addressed) return result_memref(l, type);
    Dims strides = strides_around(type, &type_of(part)->sizes, lowered(l, part));
    if (dims_same(&strides, &type->strides)) return result_memref(l, type);
    return temporary_memref(l, type->dtype, &type->sizes, &strides);
}

void add_statement(Lowerer *l, Statement statement) {
    if (statement.kind < STATEMENT_ROUTINE) {
        if (sym_is(dims_product(l->plan->graph->symbols, &statement.sizes), 0)) return;
        statement_normalize(l->arena, &statement);
    }
    statement.is_late = advice_for(l, statement.node).is_late;
    if (statement.routine) l->nodes[statement.node->id].takes_epilogue = statement.routine->takes_epilogue;
    PUSH(l->arena, l->plan->statements, arena_copy(l->arena, &statement, sizeof statement));
}

static Statement store_statement(const Node *node, const MemRef *target, const Expr *value) {
    Dims sizes = target->sizes;
    for (int d = 0; d < sizes.rank; d++) // a layout that repeats an element stores it once
        if (sym_is(target->access.strides.at[d], 0))
            sizes.at[d] = sym_min(sizes.at[d], sym_int(sizes.at[d]->table, 1));
    return (Statement){STATEMENT_STORE, node, sizes, target->access, value};
}

void add_store(Lowerer *l, const Node *node, const MemRef *target, const Expr *value) {
    add_statement(l, store_statement(node, target, value));
}

static void add_result_memrefs(Lowerer *l, Statement *statement, const Type *type) {
    if (type->storage) PUSH(l->arena, statement->outputs, result_memref(l, type));
    for (int i = 0; i < type->count; i++) add_result_memrefs(l, statement, type->items[i]);
}

static const Expr *add_opaque(Lowerer *l, Statement statement) {
    add_result_memrefs(l, &statement, statement.node->type);
    if (statement.outputs.count) statement.sizes = statement.outputs.items[0].sizes;
    add_statement(l, statement);
    return statement.node->type->storage ? expr_load(l->arena, statement.outputs.items[0].access) : NULL;
}

const Expr *add_routine(Lowerer *l, const Node *node, const Routine *routine, const MemRef *inputs,
                        int count) {
    Statement statement = {STATEMENT_ROUTINE, node, .routine = routine};
    for (int i = 0; i < count; i++) PUSH(l->arena, statement.inputs, inputs[i]);
    return add_opaque(l, statement);
}

static MemRef memref_from(Lowerer *l, const Node *node, const Type *type, Value operand) {
    const Type *old = operand.node->type;
    Buffer **own = &l->buffers[type->storage->id], *spare = l->buffers[old->storage->id];
    const Expr *expr = lowered(l, operand);
    bool is_spare = spare && spare->kind == BUFFER_TEMPORARY && old->storage->root == operand.node &&
                    l->nodes[operand.node->id].users == 1 && expr_is_plain_load(expr) &&
                    expr->access->buffer == spare &&
                    strides_same(&type->sizes, &type->strides, &old->strides);
    if (!*own && is_spare) *own = spare;
    MemRef result = result_memref(l, type);
    if (*own != spare) add_store(l, node, &result, expr);
    return result;
}

MemRef result_memref_from(Lowerer *l, const Node *node, Value operand) {
    return memref_from(l, node, node->type, operand);
}

static const Node *viewed(const Node *view) {
    return view->args.items[0].node;
}

static const Node *source_of(const Lowerer *l, const Node *node) {
    while (!l->nodes[node->id].expr) node = viewed(node);
    return node;
}

static void store_node(Lowerer *l, const Node *node, MemRef memref) {
    add_store(l, node, &memref, l->nodes[node->id].expr);
    l->nodes[node->id].expr = expr_load(l->arena, memref.access);
}

static void store_as_typed(Lowerer *l, const Node *node) {
    const Type *type = type_as_pairs(l->arena, node->type);
    store_node(l, node, temporary_memref(l, type->dtype, &type->sizes, &type->strides));
}

static void store_in_temporary(Lowerer *l, const Node *node) {
    Dims strides = suitable_strides(node->type, l->nodes[node->id].expr);
    store_node(l, node, temporary_memref(l, node->type->dtype, &node->type->sizes, &strides));
}

MemRef lowered_as_typed(Lowerer *l, Value tensor) {
    const Node *node = tensor.node;
    const Type *type = type_as_pairs(l->arena, node->type);
    const NodeState *state = &l->nodes[node->id];
    Access access;
    if (state->expr) {
        const Expr *expr = state->expr;
        if (!expr_is_plain_load(expr) || expr->dtype != type->dtype ||
            !strides_same(&type->sizes, &type->strides, &expr->access->strides))
            store_as_typed(l, node);
        access = *state->expr->access;
    } else {
        access = lowered_as_typed(l, node->args.items[0]).access;
        if (state->lowering->shift)
            access.offset = sym_add(access.offset, state->lowering->shift(node, &access.strides));
    }
    access.strides = type->strides;
    return (MemRef){access, type->sizes};
}

typedef struct View {
    const Node *node;
    const Lowering *lowering;
} View;

static bool restride_view(Access *access, const void *how) {
    const View *view = how;
    if (view->lowering->shift)
        access->offset = sym_add(access->offset, view->lowering->shift(view->node, &access->strides));
    return view->lowering->view(access, view->node);
}

// Whether an expression is too costly to compute more than once. The limit is higher if it reads no memory,
// as storing it would add a dependency between kernels.
static bool exceeds(const Expr *expr, int cost_with_loads) {
    return expr->cost > (expr->loads               ? cost_with_loads
                         : expr_is_invariant(expr) ? CHEAP_IF_INVARIANT
                                                   : CHEAP_WITHOUT_LOADS);
}

// Stores a costly node before it is broadcast, which would compute each element many times.
static void store_if_costly(Lowerer *l, const Node *node) {
    const Node *source = source_of(l, node);
    if (exceeds(l->nodes[source->id].expr, CHEAP_TO_REPEAT)) store_in_temporary(l, source);
}

const Expr *lowered(Lowerer *l, Value value) {
    if (is_static_number(value)) {
        SymTable *table = l->plan->graph->symbols;
        return expr_number(value.kind == VALUE_SYM
                               ? sym_resolve(value.sym)
                               : sym_constant(table, dtype_category(dtype_of(value)), value.number));
    }
    const NodeState *state = &l->nodes[value.node->id];
    if (state->expr) return state->expr;
    View view = {value.node, state->lowering};
    const Expr *expr = expr_restride(l->arena, lowered(l, value.node->args.items[0]), restride_view, &view);
    return expr ? expr : expr_load(l->arena, lowered_as_typed(l, value).access);
}

static bool restride_broadcast(Access *access, const void *how) {
    const Reshaping *sizes = how;
    access->strides =
        strides_broadcast(access->offset->table, sizes->from, &access->strides, sizes->to->rank);
    return true;
}

static bool repeats(const Type *type, const Dims *sizes) {
    SymTable *table = type->offset->table;
    return !sym_same(dims_product(table, &type->sizes), dims_product(table, sizes));
}

const Expr *lowered_over(Lowerer *l, Value value, const Dims *sizes) {
    if (is_static_number(value) || dims_same(&value.node->type->sizes, sizes)) return lowered(l, value);
    if (repeats(value.node->type, sizes)) store_if_costly(l, value.node);
    return expr_restride(l->arena, lowered(l, value), restride_broadcast,
                         &(Reshaping){&value.node->type->sizes, sizes});
}

MemRef lowered_in_memory(Lowerer *l, Value tensor) {
    const Expr *expr = lowered(l, tensor);
    if (!expr_is_plain_load(expr) || expr->dtype != tensor.node->type->dtype)
        return lowered_as_typed(l, tensor);
    return (MemRef){*expr->access, tensor.node->type->sizes};
}

MemRef lowered_as_list(Lowerer *l, Value mask) {
    const MemRef **list = &l->nodes[mask.node->id].list;
    if (*list) return **list;
    Dims sizes = {1, {sym_offset(numel_of(mask), 1)}}, strides = strides_contiguous(&sizes);
    Statement statement = {STATEMENT_ROUTINE, mask.node, sizes, .routine = &listing_routine};
    PUSH(l->arena, statement.inputs, lowered_in_memory(l, mask));
    PUSH(l->arena, statement.outputs, temporary_memref(l, SJ_I64, &sizes, &strides));
    add_statement(l, statement);
    *list = statement.outputs.items;
    return **list;
}

const Expr *apply_pointwise(Lowerer *l, const Op *op, const Expr *const *operands) {
    const PointwiseLowering *lowering = pointwise_lowering(op);
    sj_dtype dtype = operands[op->parameter_count - 1]->dtype;
    if (!lowering->is_exact) dtype = dtype_arithmetic(dtype);
    if (op->pointwise->promotion == PROMOTE_COMPARISON) dtype = SJ_BOOL;
    return expr_apply(l->arena, op, dtype, lowering->cost, operands);
}

static const Expr *lower_pointwise(Lowerer *l, const Node *node) {
    const Expr *operands[MAX_POINTWISE_OPERANDS];
    for (int i = 0; i < node->args.count; i++) {
        Value arg = node->args.items[i];
        sj_dtype dtype = pointwise_operand_dtype(node->op, node->args.items, i);
        operands[i] = lowered_over(l, arg, &node->type->sizes);
        if (dtype_of(arg) != dtype) operands[i] = expr_convert(l->arena, operands[i], dtype);
    }
    return expr_convert(l->arena, apply_pointwise(l, node->op, operands), node->type->dtype);
}

static const Expr *lower_host_call(Lowerer *l, const Node *node) {
    Statement statement = {STATEMENT_HOST, node};
    Slots operands = {0};
    value_find_nodes(l->arena, (Value *)&node->args, &operands);
    FOR_EACH (operand, operands) PUSH(l->arena, statement.inputs, lowered_as_typed(l, **operand));
    return add_opaque(l, statement);
}

// The start of a collective works in place, in its operand's memory if nothing else needs that. The wait
// returns the same memory.
static const Expr *lower_collective(Lowerer *l, const Node *node) {
    Value operand = node->args.items[0];
    bool starts = node->op->traits & OP_STARTS;
    MemRef memref =
        starts ? memref_from(l, node, node->type->items[0], operand) : lowered_as_typed(l, operand);
    Statement statement = {STATEMENT_HOST, node};
    PUSH(l->arena, statement.inputs, memref);
    if (starts) return add_opaque(l, statement);
    PUSH(l->arena, statement.inputs, lowered_as_typed(l, node->args.items[1]));
    PUSH(l->arena, statement.outputs, memref);
    statement.sizes = memref.sizes;
    add_statement(l, statement);
    return expr_load(l->arena, memref.access);
}

static void lower_view(Lowerer *l, const Node *node) {
    NodeState *state = &l->nodes[node->id];
    if (repeats(viewed(node)->type, &node->type->sizes) && !state->lowering->shift)
        store_if_costly(l, viewed(node));
    state->view_depth = l->nodes[viewed(node)->id].view_depth + 1;
    if (state->view_depth < LONGEST_VIEW_CHAIN) return;
    state->expr = expr_load(l->arena, lowered_as_typed(l, value_node((Node *)node)).access);
    state->view_depth = 0;
}

// Whether it only gathers whole rows, and more of them than there are, as over the edges of a graph. Reading
// those again takes less memory traffic than storing them.
static bool repeats_rows(const Expr *expr, const Type *type) {
    int last = type->sizes.rank - 1;
    const Access *access = expr->kind == EXPR_LOAD ? expr->access : NULL;
    return access && access->indirect && last > 0 && sym_is(access->strides.at[last], 1) &&
           !expr_varies(access->indirect, last) &&
           access->buffer->count->hint.integer <
               dims_product(type->offset->table, &type->sizes)->hint.integer;
}

// A value that follows cheaply from a single stored tensor, or from broadcast ones alone, need not be stored
// too. The limit is higher for a large value, which its users would read from beyond the nearest caches.
static bool is_cheaper_to_recompute(const Lowerer *l, const Expr *expr, const Node *node) {
    const Type *type = node->type;
    if (advice_for(l, node).avoids_memory && expr->cost <= CHEAP_IF_ADVISED) return true;
    if (repeats_rows(expr, type)) return true;
    int64_t bytes =
        dims_product(type->offset->table, &type->sizes)->hint.integer * (int64_t)sj_dtype_size(type->dtype);
    if (expr->cost > (bytes < l->plan->target->large_bytes ? CHEAP_TO_REPEAT : CHEAP_TO_RECOMPUTE))
        return false;
    SCRATCH_ARENA(scratch);
    Accesses accesses = {0};
    expr_find_accesses(scratch, expr, &accesses);
    const Access *only = NULL;
    FOR_EACH (access, accesses) {
        if ((*access)->indirect) return false;
        if (!(*access)->buffer || !access_is_whole(*access, &type->sizes)) continue;
        if (only && !access_same(&type->sizes, only, *access)) return false;
        only = *access;
    }
    if (!only) return bytes >= l->plan->target->large_bytes;
    return only->buffer->kind == BUFFER_TEMPORARY &&
           sj_dtype_size(only->buffer->dtype) <= sj_dtype_size(type->dtype);
}

// Whether storing a pointwise node lowers peak memory. If it is the only user of a routine's result, it
// becomes that routine's epilogue and the result is never stored. If it also reads another full-size tensor,
// one tensor is then live in place of two.
static bool saves_memory_as_epilogue(const Lowerer *l, const Node *node) {
    if (!node->op->pointwise) return false;
    int whole = 0, results = 0;
    FOR_EACH (arg, node->args) {
        if (!is_tensor(*arg) || arg->node->type->dtype != node->type->dtype ||
            repeats(arg->node->type, &node->type->sizes))
            continue;
        const NodeState *operand = &l->nodes[arg->node->id];
        whole++;
        results += operand->takes_epilogue && operand->users == 1;
    }
    return results && whole > 1;
}

static bool is_worth_storing(const Lowerer *l, const Node *node) {
    const NodeState *state = &l->nodes[node->id];
    const Expr *expr = state->expr;
    if (expr->cost + expr->loads > LARGEST_INLINED || saves_memory_as_epilogue(l, node)) return true;
    return state->users > 1 && exceeds(expr, 0) &&
           (state->is_written_back || !is_cheaper_to_recompute(l, expr, node));
}

static void lower_call(Lowerer *l, const Node *node) {
    ERROR_PLACE(node->site, node->subject);
    NodeState *state = &l->nodes[node->id];
    const Op *op = node->op;
    REQUIRE(plan_lowers(op), SJ_ERROR_UNSUPPORTED, "%s cannot be compiled", op->name);
    if (state->lowering && state->lowering->view) {
        lower_view(l, node);
        return;
    }
    const Expr *expr = op->traits & OP_COLLECTIVE ? lower_collective(l, node)
                       : op->traits & OP_HOST     ? lower_host_call(l, node)
                       : op->pointwise            ? lower_pointwise(l, node)
                                                  : state->lowering->lower(l, node);
    state->expr = expr;
    if (!expr) return;
    const Buffer *own = l->buffers[node->type->storage->id];
    if (own && own->kind == BUFFER_OUTPUT && !(expr_is_plain_load(expr) && expr->access->buffer == own))
        store_node(l, node, result_memref(l, node->type));
    else if (is_worth_storing(l, node))
        store_in_temporary(l, node);
}

bool plan_lowers(const Op *op) {
    if (op->real_form) return false;
    return op->traits & OP_HOST || (op->pointwise ? pointwise_lowering(op) != NULL : lowering_of(op) != NULL);
}

static void count_uses(Lowerer *l, Value value, int weight) {
    if (value.kind == VALUE_NODE)
        l->nodes[value.node->id].users = MIN(l->nodes[value.node->id].users + weight, 2);
    for (int i = 0; i < value.count; i++) count_uses(l, value.items[i], weight);
}

static void add_outputs(Lowerer *l, Value result) {
    for (int i = 0; i < result.count; i++) add_outputs(l, result.items[i]);
    const Storage *storage = result.kind == VALUE_NODE ? result.node->type->storage : NULL;
    if (!storage || l->buffers[storage->id]) return;
    const Type *root = type_as_pairs(l->plan->graph->arena, storage->root->type);
    l->buffers[storage->id] =
        add_buffer(l, BUFFER_OUTPUT, l->plan->outputs.count, root->dtype, &root->sizes, &root->strides);
    PUSH(l->arena, l->plan->outputs, root);
}

static const Node *original_of(const Node *node) {
    while (node->op && node->op->traits & OP_COPY) node = node->args.items[0].node;
    return node;
}

// For a write-back of `where(c, new, input)`, the condition c, outside which the input is unchanged; else
// None.
static Value changed_part(const Lowerer *l, const Node *write) {
    const Node *input = write->args.items[0].node, *contents = original_of(write->args.items[1].node);
    if (contents->op != op_named("aten.where.self") || l->plan->graph->inputs.items[input->input].group)
        return NONE;
    const Value *args = contents->args.items;
    bool keeps_rest = is_tensor(args[2]) && original_of(args[2].node) == input &&
                      contents->type->dtype == input->type->dtype;
    return keeps_rest && is_tensor(args[0]) && dtype_of(args[0]) == SJ_BOOL ? args[0] : NONE;
}

static void store_apart_from_inputs(Lowerer *l, Value value) {
    if (is_none(value)) return;
    const Node *source = source_of(l, value.node);
    const Expr *expr = l->nodes[source->id].expr;
    if (!expr_is_plain_load(expr) || expr->access->buffer->kind == BUFFER_INPUT) store_as_typed(l, source);
}

// Stores the inputs' new contents. All of them go to temporaries first, so that no input changes while it may
// still be read. Fusion removes most of those temporaries.
static void write_back(Lowerer *l, const Graph *graph) {
    FOR_NODES (node, graph) {
        if (!node->op || !(node->op->traits & OP_MUTATES)) continue;
        store_apart_from_inputs(l, node->args.items[1]);
        store_apart_from_inputs(l, changed_part(l, node));
    }
    FOR_NODES (node, graph) {
        if (!node->op || !(node->op->traits & OP_MUTATES)) continue;
        MemRef input = result_memref(l, type_of(node->args.items[0]));
        Statement store = store_statement(node, &input, lowered_over(l, node->args.items[1], &input.sizes));
        Value changed = changed_part(l, node);
        if (!is_none(changed)) store.condition = lowered_over(l, changed, &input.sizes);
        add_statement(l, store);
    }
}

void plan_lower(Plan *plan, const Advice *advice) {
    const Graph *graph = plan->graph;
    collectives_verify(graph);
    Lowerer *l = &(Lowerer){plan, plan->arena, advice, NEW_ARRAY(plan->arena, NodeState, graph->node_count),
                            NEW_ARRAY(plan->arena, Buffer *, graph->storage_count)};
    FOR_EACH (input, graph->inputs) {
        const Type *type = type_as_pairs(l->arena, input->node->type);
        if (!type->storage) continue;
        l->buffers[type->storage->id] =
            add_buffer(l, BUFFER_INPUT, input->node->input, type->dtype, &type->sizes, &type->strides);
        if (input->group)
            l->buffers[type->storage->id]->memory =
                l->buffers[graph->inputs.items[input->group - 1].node->type->storage->id]->id;
        l->nodes[input->node->id].expr = expr_load(l->arena, result_memref(l, type).access);
    }
    add_outputs(l, graph_result(graph));
    for (const Node *node = graph->last; node; node = node->previous) {
        NodeState *state = &l->nodes[node->id];
        state->lowering = node->op && !node->op->pointwise ? lowering_of(node->op) : NULL;
        bool is_view = state->lowering && state->lowering->view;
        bool waits = state->lowering && state->lowering->waits;
        count_uses(l, waits ? node->args.items[0] : node->args, is_view ? state->users : 1);
        if (node->op && node->op->traits & OP_ADDRESSES) l->nodes[viewed(node)->id].is_addressed = true;
        if (node->op && node->op->traits & OP_MUTATES)
            l->nodes[node->args.items[1].node->id].is_written_back = true;
        if (state->is_written_back && (is_view || (node->op && node->op->traits & OP_COPY)))
            l->nodes[viewed(node)->id].is_written_back = true;
    }
    FOR_NODES (node, graph)
        if (node->op && !(node->op->traits & OP_MUTATES)) lower_call(l, node);
    share_packings(l);
    write_back(l, graph);
}
