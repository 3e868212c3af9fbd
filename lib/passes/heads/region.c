// Follows the rows of a wide product forward through the graph.
#include "lib/passes/heads/region.h"

#include "lib/ops/compose.h"

bool is_matrix_product(const Node *node) {
    Value value = value_node((Node *)node);
    return (calls(value, "stepjit.product.default") || calls(value, "stepjit.wide_product.default") ||
            calls(value, "stepjit.masked_product.default")) &&
           rank_of(value) == 2 && dtype_is_real(dtype_of(value));
}

int leading_dims(const Region *region, const Dims *sizes) {
    for (Dims leading = {1, {sizes->at[0]}}; leading.rank <= sizes->rank; leading.rank++) {
        leading.at[leading.rank - 1] = sizes->at[leading.rank - 1];
        if (sym_exact_div(dims_product(region->units->table, &leading), region->units)) return leading.rank;
    }
    return 0;
}

static int64_t elements_of(const Node *node) {
    return node->type && node->type->storage ? numel_of(value_node((Node *)node))->hint.integer : 0;
}

bool is_wide(const Region *region, const Node *node) {
    return 4 * elements_of(node) >= elements_of(region->head);
}

static Role role_of(const Region *region, Value value) {
    return value.kind == VALUE_NODE ? region->roles[value.node->id] : ROLE_BEFORE;
}

static bool same_leading_dims(const Dims *a, const Dims *b, int count) {
    for (int d = 0; d < count; d++)
        if (a->rank != b->rank || !sym_same(a->at[d], b->at[d])) return false;
    return true;
}

static Role product_role(const Region *region, const Node *node) {
    const Value *args = node->args.items;
    Role left = role_of(region, args[0]), right = role_of(region, args[1]);
    if (node->args.count > 2 && role_of(region, args[2]) != ROLE_BEFORE) return ROLE_AFTER; // its mask
    if (leading_dims(region, &type_of(args[0])->sizes) == 1 && left == ROLE_ROWS && right == ROLE_BEFORE)
        return is_wide(region, node) && sym_same(node->type->sizes.at[1], region->head->type->sizes.at[1])
                   ? ROLE_ROWS
                   : ROLE_EXIT;
    bool sums_rows =
        left != ROLE_ROWS && right != ROLE_TRANSPOSED && leading_dims(region, &type_of(args[1])->sizes) == 1;
    return sums_rows ? ROLE_TOTAL : ROLE_AFTER;
}

static Role permute_role(const Region *region, const Node *node) {
    Value operand = node->args.items[0];
    Order order = as_order(node->args.items[1], rank_of(operand));
    bool is_transposed = role_of(region, operand) == ROLE_TRANSPOSED;
    int leading = is_transposed ? 1 : leading_dims(region, &type_of(operand)->sizes);
    if (order.rank == 2 && leading == 1) return is_transposed == order.at[0] ? ROLE_ROWS : ROLE_TRANSPOSED;
    for (int d = 0; d < leading; d++)
        if (order.at[d] != d) return ROLE_AFTER;
    return ROLE_ROWS;
}

static Role reduction_role(const Region *region, const Node *node) {
    Value operand = node->args.items[0];
    DimSet dims = as_dim_set(node->args.items[1], rank_of(operand)),
           leading = all_dims(leading_dims(region, &type_of(operand)->sizes));
    if (!(dims & leading)) return ROLE_ROWS;
    bool is_total =
        calls(value_node((Node *)node), "stepjit.sum.default") && dtype_is_real(dtype_of(operand));
    return is_total && (dims & leading) == leading && is_wide(region, operand.node) ? ROLE_TOTAL : ROLE_AFTER;
}

static bool is_contiguous(const Type *type) {
    Dims strides = strides_contiguous(&type->sizes);
    return strides_same(&type->sizes, &type->strides, &strides);
}

static bool only_reshapes(Value value) {
    Value operand = value.node->args.items[0];
    return calls(value, "aten.view.default") ||
           (calls(value, "stepjit.window.default") && is_contiguous(type_of(value)) &&
            is_contiguous(type_of(operand)) && sym_same(numel_of(value), numel_of(operand)));
}

// Whether an overwrite puts each entry of its contents' first dimension into the same entry of the whole.
static bool writes_within_rows(const Node *node) {
    const Value *args = node->args.items;
    const Type *whole = node->type;
    SymTable *table = whole->offset->table;
    Dims sizes = sizes_of(args[1]), strides = {0};
    FOR_EACH (stride, args[2]) dims_push(&strides, sym_of_value(table, *stride));
    if (!is_contiguous(whole) || !same_leading_dims(&sizes, &whole->sizes, 1) ||
        !sym_same(strides.at[0], whole->strides.at[0]))
        return false;
    dims_remove(&sizes, 0);
    dims_remove(&strides, 0);
    const Sym *end = sym_add(sym_of_value(table, args[3]), strides_span(table, &sizes, &strides));
    return sym_known(sym_le(end, whole->strides.at[0]));
}

// For an operator that leaves the leading dimensions as they are.
static bool keeps_rows(const Region *region, const Node *node, const Slots *operands) {
    Value value = value_node((Node *)node);
    int leading = leading_dims(region, &node->type->sizes);
    if (!leading) return false;
    if (only_reshapes(value)) return true;
    FOR_EACH (operand, *operands)
        if (role_of(region, **operand) == ROLE_ROWS &&
            !same_leading_dims(&type_of(**operand)->sizes, &node->type->sizes, leading))
            return false;
    if (calls(value, "stepjit.narrow.default") || calls(value, "stepjit.gather.default") ||
        calls(value, "stepjit.scatter.default"))
        return as_dim(node->args.items[1], node->type->sizes.rank) >= leading;
    if (calls(value, "stepjit.overwrite.default")) return leading == 1 && writes_within_rows(node);
    return node->op->pointwise || node->op->traits & OP_COPY || calls(value, "stepjit.convert.default") ||
           calls(value, "aten.expand.default") || calls(value, "aten.alias.default") ||
           calls(value, "aten.detach.default");
}

// Whether it makes a tensor like the head's from narrow ones: the head itself, a teacher's head, or the
// gradient of a gather.
static bool is_source(const Region *region, const Node *node, const Slots *operands) {
    Value value = value_node((Node *)node), head = value_node((Node *)region->head);
    if (is_matrix_product(node)) return dims_same(&node->type->sizes, &region->head->type->sizes);
    return calls(value, "stepjit.scatter.default") && is_wide(region, node) &&
           sym_same(size_of(value, rank_of(value) - 1), size_of(head, 1)) &&
           keeps_rows(region, node, operands);
}

static Role find_role(const Region *region, const Node *node, const Slots *operands) {
    unsigned met = 0;
    FOR_EACH (operand, *operands) met |= 1U << role_of(region, **operand);
    if (met & (1U << ROLE_EXIT | 1U << ROLE_TOTAL | 1U << ROLE_AFTER)) return ROLE_AFTER;
    if (!(met & ~(1U << ROLE_BEFORE))) return is_source(region, node, operands) ? ROLE_ROWS : ROLE_BEFORE;
    if (!node->op || node->type->kind != TYPE_TENSOR) return ROLE_AFTER;
    Value value = value_node((Node *)node);
    if (is_matrix_product(node)) return product_role(region, node);
    if (calls(value, "aten.permute.default")) return permute_role(region, node);
    if (met & 1U << ROLE_TRANSPOSED) return ROLE_AFTER;
    if (calls(value, "stepjit.sum.default") || calls(value, "stepjit.max.default") ||
        calls(value, "stepjit.min.default"))
        return reduction_role(region, node);
    return keeps_rows(region, node, operands) ? ROLE_ROWS : ROLE_AFTER;
}

// What must wait for the blocks is moved behind them, which an effect cannot be.
static bool assign_roles(const Graph *graph, Region *region) {
    SCRATCH_ARENA(scratch);
    bool has_waiting_effect = false;
    FOR_NODES (node, graph) {
        Slots operands = {0};
        value_find_nodes(scratch, &node->args, &operands);
        Role role = region->roles[node->id] = find_role(region, node, &operands);
        if (is_in_blocks(role) && has_waiting_effect) return false;
        if (is_in_blocks(role)) region->last = node;
        if (role != ROLE_AFTER) continue;
        has_waiting_effect |= node->op && node->op->traits & (OP_HOST | OP_EFFECT | OP_MUTATES);
        FOR_EACH (operand, operands) {
            Role own = role_of(region, **operand);
            if ((own == ROLE_ROWS || own == ROLE_TRANSPOSED) && is_wide(region, (*operand)->node))
                return false;
        }
    }
    return region->roles[region->head->id] == ROLE_ROWS;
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

bool find_region(Arena *arena, const Graph *graph, const Node *head, Region *region) {
    *region = (Region){head, NULL, head->type->sizes.at[0], NEW_ARRAY(arena, Role, graph->node_count)};
    if (assign_roles(graph, region)) return true;
    region->units = samples_of(head);
    return region->units && region->units->hint.integer > 1 && assign_roles(graph, region);
}
