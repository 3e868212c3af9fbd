// Runs a wide product, its loss and their gradients a block of rows at a time.
//
// A language model's logits are its largest tensor, yet each row is needed only until its own gradient has
// been multiplied. So the blocks run one after another in the same memory, and each adds its share to the
// weight's gradient. A loss whose gradient needs all rows first, or logits that the caller keeps, leave the
// graph as it is.
#include "lib/ops/compose.h"
#include "lib/passes/heads/region.h"
#include "lib/passes/passes.h"

// A head's result has at least WIDENING times the columns of its operand, which no hidden layer's has.
enum { WIDENING = 8, MOST_BLOCKS = 16 };

typedef struct Block {
    const Sym *first, *count; // in units
    Value *values;            // by old node id, with the leading dimensions merged into one
    Value earlier;            // a list of what the block before has computed from its wide tensors
} Block;

typedef struct Splitter {
    Region region;
    Retrace retrace;
    Block *blocks;
    int block_count;
    Value *totals; // by old node id
} Splitter;

static Dims merged(Trace *t, Dims sizes, int leading) {
    for (; leading > 1; leading--) {
        sizes.at[0] = sym_mul(sizes.at[0], sizes.at[1]);
        dims_remove(&sizes, 1);
    }
    return sizes;
}

static Dims block_sizes(Splitter *s, const Block *block, const Dims *whole) {
    Dims sizes = merged(s->retrace.t, *whole, leading_dims(&s->region, whole));
    sizes.at[0] = sym_mul(sym_exact_div(sizes.at[0], s->region.units), block->count);
    return sizes;
}

static Value narrowed(Splitter *s, const Block *block, Value x, int dim) {
    Trace *t = s->retrace.t;
    const Sym *each = sym_exact_div(size_of(x, dim), s->region.units);
    return Narrow(x, dim, sym_mul(block->first, each), sym_mul(block->count, each));
}

// The block's part of an operand that is broadcast to these sizes in the leading dimensions.
static Value rows_of(Splitter *s, const Block *block, Value old, const Dims *sizes) {
    Trace *t = s->retrace.t;
    if (old.kind == VALUE_NODE && s->region.roles[old.node->id] != ROLE_BEFORE)
        return block->values[old.node->id];
    Value x = retrace_value(&s->retrace, old);
    int leading = leading_dims(&s->region, sizes);
    if (!is_tensor(x) || rank_of(x) <= sizes->rank - leading) return x;
    while (rank_of(x) < sizes->rank) x = Unsqueeze(x, 0);
    Dims spread = sizes_of(x), own = merged(t, spread, leading);
    if (sym_is(own.at[0], 1)) return View(x, own);
    for (int d = 0; d < leading; d++) spread.at[d] = sizes->at[d];
    return narrowed(s, block, Reshape(Expand(x, spread), merged(t, spread, leading)), 0);
}

// A total is kept in the dtype of its arithmetic, and rounded once.
static Value product_of(Splitter *s, const Block *block, const Node *node) {
    Trace *t = s->retrace.t;
    const Value *old = node->args.items;
    bool is_total = s->region.roles[node->id] == ROLE_TOTAL, is_masked = node->args.count > 2;
    Value args = value_nest(t->arena, VALUE_TUPLE, old, node->args.count);
    for (int i = 0; i < 2 + is_masked; i++) {
        bool is_cut = i == 2 ? as_dim(old[3], 2) == is_total : i == 0 || is_total;
        Value whole = s->retrace.values[old[i].node->id];
        args.items[i] = s->region.roles[old[i].node->id] != ROLE_BEFORE ? block->values[old[i].node->id]
                        : is_cut ? narrowed(s, block, whole, is_total && i != 1)
                                 : whole;
    }
    if (!is_total && s->region.roles[old[0].node->id] == ROLE_BEFORE && block->earlier.count)
        args.items[0] = Call("stepjit.after", args.items[0], block->earlier);
    if (is_total && is_masked) args.items[4] = Lift((bool)true);
    bool widens = is_total && dtype_arithmetic(node->type->dtype) != node->type->dtype && !is_masked;
    return trace_call(t, widens ? op_named("stepjit.wide_product.default") : node->op, args);
}

// For a permutation or a reduction, whose second argument lists dimensions of its operand.
static Value over_dims(Splitter *s, const Block *block, const Node *node) {
    Trace *t = s->retrace.t;
    Value old = node->args.items[0], x = block->values[old.node->id], list = node->args.items[1];
    int dropped = rank_of(old) - rank_of(x);
    if (node->op->traits & OP_ALIASES) {
        Order whole = as_order(list, rank_of(old)), order = {rank_of(x)};
        for (int d = 0; d < order.rank; d++) order.at[d] = whole.at[d + dropped] - dropped;
        return permute(t, x, order);
    }
    if (s->region.roles[node->id] == ROLE_TOTAL) x = Widen(x, dtype_of(x));
    return reduce(t, node->op->name, x, as_dim_set(list, rank_of(old)) >> dropped);
}

static Value block_of(Splitter *s, const Block *block, const Node *node) {
    Trace *t = s->retrace.t;
    Value value = value_node((Node *)node);
    const Value *old = node->args.items;
    if (is_matrix_product(node)) return product_of(s, block, node);
    if (calls(value, "aten.permute.default") || calls(value, "stepjit.sum.default") ||
        calls(value, "stepjit.max.default") || calls(value, "stepjit.min.default"))
        return over_dims(s, block, node);
    Dims sizes = block_sizes(s, block, &node->type->sizes);
    if (calls(value, "aten.view.default") || calls(value, "stepjit.window.default"))
        return Reshape(block->values[old[0].node->id], sizes);
    Value args = value_nest(t->arena, VALUE_TUPLE, NULL, node->args.count);
    for (int i = 0; i < args.count; i++) args.items[i] = rows_of(s, block, old[i], &node->type->sizes);
    if (node->op->traits & OP_COPY) return args.items[0];
    if (calls(value, "aten.expand.default")) return Expand(args.items[0], sizes);
    if (calls(value, "stepjit.overwrite.default")) args.items[0] = contiguous(t, args.items[0]);
    if (calls(value, "stepjit.narrow.default") || calls(value, "stepjit.gather.default") ||
        calls(value, "stepjit.scatter.default"))
        args.items[1] = Lift(as_dim(old[1], node->type->sizes.rank) - (node->type->sizes.rank - sizes.rank));
    return trace_call(t, node->op, args);
}

// Returns the narrow tensors that it computes from wide ones. Once those are done, the wide ones are dead.
static Value add_block(Splitter *s, const Graph *graph, const Block *block) {
    Trace *t = s->retrace.t;
    Vec(Value) results = {0};
    FOR_NODES (node, graph) {
        Role role = s->region.roles[node->id];
        if (!is_in_blocks(role)) continue;
        ERROR_PLACE(node->site, node->subject);
        trace_follow(t, node);
        Value part = block->values[node->id] = block_of(s, block, node), *total = &s->totals[node->id];
        Value operand = node->args.items[0];
        if (role == ROLE_TOTAL)
            part = *total = is_none(*total) ? part : Call("stepjit.accumulate", *total, part);
        if (role == ROLE_TOTAL || role == ROLE_EXIT ||
            (!is_wide(&s->region, node) && !(node->op->traits & OP_ALIASES) && is_tensor(operand) &&
             is_wide(&s->region, operand.node)))
            PUSH(t->arena, results, part);
    }
    return (Value){VALUE_LIST, results.count, .items = results.items};
}

// An old value with all its rows. A view is taken again, since others may show the same memory.
static Value whole_of(Value old, void *splitter) {
    Splitter *s = splitter;
    Trace *t = s->retrace.t;
    if (old.kind != VALUE_NODE || !is_none(s->retrace.values[old.node->id]) ||
        !is_in_blocks(s->region.roles[old.node->id]))
        return retrace_value(&s->retrace, old);
    const Node *node = old.node;
    if (node->op->traits & OP_ALIASES)
        return retrace_call(&s->retrace, node, value_map(t->arena, node->args, whole_of, s));
    trace_follow(t, node);
    Value whole = s->totals[node->id];
    if (is_none(whole)) {
        Value parts = value_nest(t->arena, VALUE_LIST, NULL, s->block_count);
        for (int i = 0; i < parts.count; i++) parts.items[i] = s->blocks[i].values[node->id];
        whole = Call("stepjit.concatenate", parts, 0);
    }
    whole = Cast(whole, node->type->dtype);
    if (!dims_same(&type_of(whole)->sizes, &node->type->sizes))
        whole = dense_copy(t, Reshape(whole, node->type->sizes));
    return s->retrace.values[node->id] = with_strides(t, whole, node->type->strides);
}

static Graph *split_region(sj_context *context, const Graph *graph, Region region, int block_count,
                           OpFilter *decomposes) {
    SCRATCH_ARENA(scratch);
    Splitter s = {region, retrace_begin(context, graph), NEW_ARRAY(scratch, Block, block_count), block_count,
                  NEW_ARRAY(scratch, Value, graph->node_count)};
    Trace *t = s.retrace.t;
    t->decomposes = decomposes;
    for (const Node *node = graph->first; node != region.last; node = node->next)
        if (node->kind == NODE_CALL && region.roles[node->id] == ROLE_BEFORE)
            retrace_call(&s.retrace, node, retrace_value(&s.retrace, node->args));

    const Sym *each = sym_floor_div(region.units, sym_int(t->symbols, block_count));
    Value earlier = NONE;
    for (int i = 0; i < block_count; i++) {
        // Static units are shared evenly. Symbolic ones keep to one expression, and the last takes the rest.
        const Sym *first = i ? sym_add(s.blocks[i - 1].first, s.blocks[i - 1].count) : sym_int(t->symbols, 0),
                  *left = sym_sub(region.units, first);
        const Sym *count = sym_is_constant(left) ? sym_ceil_div(left, block_count - i)
                           : i < block_count - 1 ? each
                                                 : left;
        s.blocks[i] = (Block){first, count, NEW_ARRAY(scratch, Value, graph->node_count), earlier};
        earlier = add_block(&s, graph, &s.blocks[i]);
    }

    bool is_past = false;
    FOR_NODES (node, graph) {
        Role role = region.roles[node->id];
        if (node->kind == NODE_CALL && (role == ROLE_AFTER || (is_past && role == ROLE_BEFORE)))
            retrace_call(&s.retrace, node, value_map(t->arena, node->args, whole_of, &s));
        is_past |= node == region.last;
    }
    trace_finish(t, value_map(t->arena, graph_result(graph), whole_of, &s));
    eliminate_dead_code(t->graph);
    return t->graph;
}

static bool is_head(const Node *node, HeadLimits limits) {
    if (!is_matrix_product(node)) return false;
    int64_t rows = node->type->sizes.at[0]->hint.integer, columns = node->type->sizes.at[1]->hint.integer;
    return rows > limits.block_rows && columns > WIDENING * size_of(node->args.items[0], 1)->hint.integer &&
           rows * columns * (int64_t)sj_dtype_size(node->type->dtype) >= limits.least_bytes;
}

Graph *split_heads(sj_context *context, Graph *graph, HeadLimits limits, OpFilter *decomposes) {
    FOR_NODES (node, graph) {
        SCRATCH_ARENA(scratch);
        Region region;
        if (!is_head(node, limits) || !find_region(scratch, graph, node, &region)) continue;
        int64_t blocks = ceil_div(node->type->sizes.at[0]->hint.integer, limits.block_rows);
        // A symbolic size of 1 would be guarded as just that.
        blocks = MIN(MIN(blocks, MOST_BLOCKS),
                     region.units->hint.integer / (sym_is_constant(region.units) ? 1 : 2));
        if (blocks > 1) return split_region(context, graph, region, (int)blocks, decomposes);
    }
    return graph;
}
