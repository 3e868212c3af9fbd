// Runs a wide product, its loss and their gradients a block of rows at a time.
//
// A language model's logits are its largest tensor, yet each row is needed only until its own gradient has
// been multiplied. So the blocks run one after another in the same memory, and each adds its share to the
// weight's gradient. A loss whose gradient needs all rows first, or logits that the caller keeps, leave the
// graph as it is.
#include "lib/ops/compose.h"
#include "lib/passes/blocks/blocks.h"
#include "lib/passes/passes.h"

// A head's result has at least WIDENING times the columns of its operand, which no hidden layer's has.
enum { WIDENING = 8, MOST_BLOCKS = 16 };

// The nodes that go through the blocks.
typedef struct Region {
    Rows rows;
    const Node *head, *last;
} Region;

static int64_t elements_of(const Node *node) {
    return node->type && node->type->storage ? numel_of(value_node((Node *)node))->hint.integer : 0;
}

// Whether it has about as many elements as the head.
static bool is_wide(const Region *region, const Node *node) {
    return 4 * elements_of(node) >= elements_of(region->head);
}

// The region ends at a product that takes the rows back to the width of the network.
static bool is_exit(const Region *region, const Node *node) {
    return region->rows.roles[node->id] == ROLE_ROWS && is_matrix_product(node) &&
           !sym_same(node->type->sizes.at[1], region->head->type->sizes.at[1]);
}

// Whether it makes a tensor like the head's from narrow ones: the head itself, a teacher's head, or the
// gradient of a gather.
static bool is_source(const Region *region, const Node *node, const Slots *operands) {
    Value value = value_node((Node *)node), head = value_node((Node *)region->head);
    if (is_matrix_product(node)) return dims_same(&node->type->sizes, &region->head->type->sizes);
    return calls(value, "stepjit.scatter.default") && is_wide(region, node) &&
           sym_same(size_of(value, rank_of(value) - 1), size_of(head, 1)) &&
           keeps_rows(&region->rows, node, operands);
}

static Role role_in(const Region *region, const Node *node, const Slots *operands) {
    FOR_EACH (operand, *operands)
        if (is_exit(region, (*operand)->node)) return ROLE_AFTER;
    Role role = find_role(&region->rows, node, operands);
    if (mentions_produced_size(node)) return role == ROLE_BEFORE ? ROLE_BEFORE : ROLE_AFTER;
    if (role == ROLE_BEFORE && is_source(region, node, operands)) return ROLE_ROWS;
    bool is_small_sum =
        role == ROLE_TOTAL && operands->count == 1 && !is_wide(region, operands->items[0]->node);
    return is_small_sum ? ROLE_AFTER : role;
}

// False if some wide tensor is needed whole. What must wait for the blocks is moved behind them, which an
// effect cannot be, nor a node that produces a size.
static bool assign_roles(const Graph *graph, Region *region) {
    SCRATCH_ARENA(scratch);
    bool has_waiting_effect = false;
    FOR_NODES (node, graph) {
        Slots operands = {0};
        value_find_nodes(scratch, &node->args, &operands);
        Role role = region->rows.roles[node->id] = role_in(region, node, &operands);
        if (is_in_blocks(role) && has_waiting_effect) return false;
        if (is_in_blocks(role)) region->last = node;
        if (role != ROLE_AFTER) continue;
        has_waiting_effect |=
            node->op && node->op->traits & (OP_HOST | OP_EFFECT | OP_MUTATES | OP_PRODUCES_SIZE);
        FOR_EACH (operand, operands) {
            Role own = role_of(&region->rows, **operand);
            if (is_in_blocks(own) && own != ROLE_TOTAL && is_wide(region, (*operand)->node)) return false;
        }
    }
    return region->rows.roles[region->head->id] == ROLE_ROWS;
}

// The first size of the first view that divides the head's rows into samples, or NULL.
static const Sym *samples_of(const Node *head) {
    for (Node *node = head->next; node; node = node->next)
        if (calls(value_node(node), "aten.view.default") && node->type->sizes.rank > 2 &&
            sym_same(numel_of(value_node(node)), numel_of(value_node((Node *)head))) &&
            sym_exact_div(head->type->sizes.at[0], node->type->sizes.at[0]))
            return node->type->sizes.at[0];
    return NULL;
}

static bool find_region(Arena *arena, const Graph *graph, const Node *head, Region *region) {
    *region = (Region){{head->type->sizes.at[0], NEW_ARRAY(arena, Role, graph->node_count)}, head};
    if (assign_roles(graph, region)) return true;
    region->rows.units = samples_of(head);
    return region->rows.units && assign_roles(graph, region);
}

// Splitting

typedef struct Part {
    Block block;
    const Sym *first; // in units
    Value earlier; // a list of what the part before has computed from its wide tensors, until it is awaited
} Part;

typedef struct Splitter {
    Region region;
    Retrace retrace;
    Part *parts;
    int part_count;
    Value *totals; // by old node id
} Splitter;

// A part begins with the rows of its head's operand, which wait for the part before.
static Value narrowed(Block *block, Value whole, int dim) {
    if (dim == NO_ROWS) return whole;
    Part *part = (Part *)block;
    Trace *t = block->t;
    const Sym *each = sym_exact_div(size_of(whole, dim), block->rows->units);
    Value rows = Narrow(whole, dim, sym_mul(part->first, each), sym_mul(block->count, each));
    if (part->earlier.count) rows = Call("stepjit.after", rows, part->earlier);
    part->earlier = NONE;
    return rows;
}

// Returns the narrow tensors that it computes from wide ones. Once those are done, the wide ones are dead.
static Value add_part(Splitter *s, const Graph *graph, Block *block) {
    Trace *t = block->t;
    const Region *region = &s->region;
    Vec(Value) results = {0};
    FOR_NODES (node, graph) {
        Role role = region->rows.roles[node->id];
        if (!is_in_blocks(role)) continue;
        Value own = block->values[node->id] = block_of(block, node), *total = &s->totals[node->id];
        Value operand = node->args.items[0];
        if (role == ROLE_TOTAL)
            own = *total = is_none(*total) ? own : Call("stepjit.accumulate", *total, own);
        if (role == ROLE_TOTAL || (!is_wide(region, node) && !(node->op->traits & OP_ALIASES) &&
                                   is_tensor(operand) && is_wide(region, operand.node)))
            PUSH(t->arena, results, own);
    }
    return (Value){VALUE_LIST, results.count, .items = results.items};
}

// An old value with all its rows. A view is taken again, since others may show the same memory.
static Value whole_of(Value old, void *splitter) {
    Splitter *s = splitter;
    Trace *t = s->retrace.t;
    if (!is_in_blocks(role_of(&s->region.rows, old)) || !is_none(s->retrace.values[old.node->id]))
        return retrace_value(&s->retrace, old);
    const Node *node = old.node;
    if (node->op->traits & OP_ALIASES)
        return retrace_call(&s->retrace, node, value_map(t->arena, node->args, whole_of, s));
    trace_follow(t, node);
    Value whole = s->totals[node->id];
    if (is_none(whole)) {
        Value parts = value_nest(t->arena, VALUE_LIST, NULL, s->part_count);
        for (int i = 0; i < parts.count; i++) parts.items[i] = s->parts[i].block.values[node->id];
        whole = Call("stepjit.concatenate", parts, 0);
    }
    whole = Cast(whole, node->type->dtype);
    if (!dims_same(&type_of(whole)->sizes, &node->type->sizes))
        whole = dense_copy(t, reshaped(t, whole, node->type->sizes));
    return s->retrace.values[node->id] = with_strides(t, whole, node->type->strides);
}

static Graph *split_region(sj_context *context, const Graph *graph, Region region, int part_count,
                           OpFilter *decomposes) {
    SCRATCH_ARENA(scratch);
    Splitter s = {region, retrace_begin(context, graph), NEW_ARRAY(scratch, Part, part_count), part_count,
                  NEW_ARRAY(scratch, Value, graph->node_count)};
    Trace *t = s.retrace.t;
    t->decomposes = decomposes;
    const Role *roles = region.rows.roles;
    for (const Node *node = graph->first; node != region.last; node = node->next)
        if (node->kind == NODE_CALL && roles[node->id] == ROLE_BEFORE)
            retrace_call(&s.retrace, node, retrace_value(&s.retrace, node->args));

    const Sym *each = sym_floor_div(region.rows.units, sym_int(t->symbols, part_count)),
              *first = sym_int(t->symbols, 0);
    Value earlier = NONE;
    for (int i = 0; i < part_count; i++) {
        // Static units are shared evenly. Symbolic ones keep to one expression, and the last takes the rest.
        const Sym *left = sym_sub(region.rows.units, first), *count = sym_is_constant(left)
                                                                          ? sym_ceil_div(left, part_count - i)
                                                                      : i < part_count - 1 ? each
                                                                                           : left;
        s.parts[i] = (Part){
            {&s.region.rows, t, count, NEW_ARRAY(scratch, Value, graph->node_count), &s.retrace, narrowed},
            first,
            earlier};
        earlier = add_part(&s, graph, &s.parts[i].block);
        first = sym_add(first, count);
    }

    bool is_past = false;
    FOR_NODES (node, graph) {
        if (node->kind == NODE_CALL &&
            (roles[node->id] == ROLE_AFTER || (is_past && roles[node->id] == ROLE_BEFORE)))
            retrace_call(&s.retrace, node, value_map(t->arena, node->args, whole_of, &s));
        is_past |= node == region.last;
    }
    trace_finish(t, value_map(t->arena, graph_result(graph), whole_of, &s));
    eliminate_dead_code(t->graph);
    return t->graph;
}

static bool is_head(const Node *node, HeadLimits limits) {
    if (!is_matrix_product(node) || mentions_produced_size(node)) return false;
    int64_t rows = node->type->sizes.at[0]->hint.integer, columns = node->type->sizes.at[1]->hint.integer;
    return rows > limits.block_rows && columns > WIDENING * size_of(node->args.items[0], 1)->hint.integer &&
           rows * columns * (int64_t)sj_dtype_size(node->type->dtype) >= limits.least_bytes;
}

Graph *split_heads(sj_context *context, Graph *graph, HeadLimits limits, OpFilter *decomposes) {
    FOR_NODES (node, graph) {
        SCRATCH_ARENA(scratch);
        Region region;
        if (!is_head(node, limits) || !find_region(scratch, graph, node, &region)) continue;
        const Sym *units = region.rows.units;
        int64_t parts = MIN(MOST_BLOCKS, ceil_div(node->type->sizes.at[0]->hint.integer, limits.block_rows));
        // A symbolic size of 1 would be guarded as just that.
        parts = MIN(parts, units->hint.integer / (sym_is_constant(units) ? 1 : 2));
        if (parts > 1) return split_region(context, graph, region, (int)parts, decomposes);
    }
    return graph;
}
