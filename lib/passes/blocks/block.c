// Repeats a node that keeps to its rows for one block of them.
#include "lib/ops/compose.h"
#include "lib/passes/blocks/blocks.h"

static Dims merged(Dims sizes, int leading) {
    for (; leading > 1; leading--) {
        sizes.at[0] = sym_mul(sizes.at[0], sizes.at[1]);
        dims_remove(&sizes, 1);
    }
    return sizes;
}

Value reshaped(Trace *t, Value x, Dims sizes) {
    return dims_same(&type_of(x)->sizes, &sizes) ? x : View(contiguous(t, x), sizes);
}

Dims block_sizes(const Block *block, const Dims *whole) {
    Dims sizes = merged(*whole, leading_dims(block->rows, whole));
    sizes.at[0] = sym_mul(sym_exact_div(sizes.at[0], block->rows->units), block->count);
    return sizes;
}

static Value operand_of(Block *block, Value old, int dim) {
    if (role_of(block->rows, old) != ROLE_BEFORE) return block->values[old.node->id];
    Value whole = retrace_value(block->before, old);
    return whole.kind == VALUE_NODE ? block->import(block, whole, dim) : whole;
}

// The block's part of an operand that is broadcast to these sizes. What is the same in all rows has one.
static Value broadcast_rows(Block *block, Value old, const Dims *sizes) {
    int leading = leading_dims(block->rows, sizes);
    if (role_of(block->rows, old) != ROLE_BEFORE || !is_tensor(old) || rank_of(old) <= sizes->rank - leading)
        return operand_of(block, old, NO_ROWS);
    Trace *t = block->before->t;
    Value x = retrace_value(block->before, old);
    while (rank_of(x) < sizes->rank) x = Unsqueeze(x, 0);
    for (int d = 0; d < leading; d++)
        if (sym_is(type_of(x)->strides.at[d], 0) && sym_decide(size_of(x, d))) x = Narrow(x, d, 0, 1);
    Dims spread = sizes_of(x), own = merged(spread, leading);
    if (sym_is(own.at[0], 1)) return block->import(block, View(x, own), NO_ROWS);
    for (int d = 0; d < leading; d++) spread.at[d] = sizes->at[d];
    return block->import(block, reshaped(t, Expand(x, spread), merged(spread, leading)), 0);
}

Value block_rows(Block *block, Value old, const Dims *sizes) {
    Trace *t = block->t;
    Value rows = broadcast_rows(block, old, sizes);
    Dims own = block_sizes(block, sizes);
    return dims_same(&type_of(rows)->sizes, &own) ? rows : Expand(rows, own);
}

static Value product_of(Block *block, const Node *node) {
    Trace *t = block->t;
    const Value *old = node->args.items;
    bool is_total = block->rows->roles[node->id] == ROLE_TOTAL, is_masked = node->args.count > 2;
    Value args = value_nest(t->arena, VALUE_TUPLE, old, node->args.count);
    args.items[0] = operand_of(block, old[0], is_total);
    args.items[1] = operand_of(block, old[1], is_total ? 0 : NO_ROWS);
    if (is_masked)
        args.items[2] = operand_of(block, old[2], as_dim(old[3], 2) == is_total ? is_total : NO_ROWS);
    if (is_masked && is_total) args.items[4] = Lift((bool)true);
    bool widens = is_total && !is_masked && dtype_arithmetic(node->type->dtype) != node->type->dtype;
    return trace_call(t, widens ? op_named("stepjit.wide_product.default") : node->op, args);
}

// For a permutation or a reduction, whose second argument lists dimensions of its operand.
static Value over_dims(Block *block, const Node *node) {
    Trace *t = block->t;
    Value old = node->args.items[0], x = block->values[old.node->id], list = node->args.items[1];
    int dropped = rank_of(old) - rank_of(x);
    if (node->op->traits & OP_ALIASES) {
        Order whole = as_order(list, rank_of(old)), order = {rank_of(x)};
        for (int d = 0; d < order.rank; d++) order.at[d] = whole.at[d + dropped] - dropped;
        return permute(t, x, order);
    }
    if (block->rows->roles[node->id] == ROLE_TOTAL) x = Widen(x, dtype_of(x));
    return reduce(t, node->op->name, x, as_dim_set(list, rank_of(old)) >> dropped);
}

typedef struct User {
    Block *block;
    const Dims *sizes;
} User;

// An operand has the leading dimensions of its user, or is broadcast to them.
static Value rows_in(Value old, void *context) {
    const User *user = context;
    if (!is_tensor(old)) return operand_of(user->block, old, NO_ROWS);
    Dims sizes = sizes_of(old);
    for (int d = 0; d < leading_dims(user->block->rows, user->sizes); d++) sizes.at[d] = user->sizes->at[d];
    return block_rows(user->block, old, &sizes);
}

Value block_of(Block *block, const Node *node) {
    Trace *t = block->t;
    Value value = value_node((Node *)node);
    const Value *old = node->args.items;
    ERROR_PLACE(node->site, node->subject);
    trace_follow(t, node);
    if (is_matrix_product(node)) return product_of(block, node);
    if (calls(value, "aten.permute.default") || calls(value, "stepjit.sum.default") ||
        calls(value, "stepjit.max.default") || calls(value, "stepjit.min.default"))
        return over_dims(block, node);
    Dims sizes = block_sizes(block, &node->type->sizes);
    if (only_reshapes(value)) return reshaped(t, block->values[old[0].node->id], sizes);
    if (calls(value, "stepjit.window.default")) {
        Value whole = contiguous(t, block->values[old[0].node->id]);
        return Call("stepjit.window", whole, sizes, node->type->strides,
                    sym_add(type_of(whole)->offset, node->type->offset));
    }
    if (calls(value, "aten.expand.default")) return Expand(block->values[old[0].node->id], sizes);
    if (node->op->traits & OP_COPY) return block->values[old[0].node->id];
    Value args = value_nest(t->arena, VALUE_TUPLE, NULL, node->args.count);
    for (int i = 0; i < args.count; i++)
        args.items[i] = node->op->pointwise
                            ? broadcast_rows(block, old[i], &node->type->sizes)
                            : value_map(t->arena, old[i], rows_in, &(User){block, &node->type->sizes});
    if (calls(value, "stepjit.overwrite.default")) args.items[0] = contiguous(t, args.items[0]);
    if (node->op->parameter_count > 1 && same_string(node->op->parameters[1].name, "dim"))
        args.items[1] = Lift(as_dim(old[1], node->type->sizes.rank) - (node->type->sizes.rank - sizes.rank));
    return trace_call(t, node->op, args);
}
