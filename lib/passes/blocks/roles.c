// Which nodes keep to the rows of their operands.
#include "lib/passes/blocks/blocks.h"

#include "lib/ops/compose.h"

bool is_matrix_product(const Node *node) {
    Value value = value_node((Node *)node);
    return (calls(value, "stepjit.product.default") || calls(value, "stepjit.wide_product.default") ||
            calls(value, "stepjit.masked_product.default")) &&
           rank_of(value) == 2 && dtype_is_real(dtype_of(value));
}

int leading_dims(const Rows *rows, const Dims *sizes) {
    for (Dims leading = {1, {sizes->at[0]}}; leading.rank <= sizes->rank; leading.rank++) {
        leading.at[leading.rank - 1] = sizes->at[leading.rank - 1];
        if (sym_exact_div(dims_product(rows->units->table, &leading), rows->units)) return leading.rank;
    }
    return 0;
}

static bool same_leading_dims(const Dims *a, const Dims *b, int count) {
    for (int d = 0; d < count; d++)
        if (a->rank != b->rank || !sym_same(a->at[d], b->at[d])) return false;
    return true;
}

static Role product_role(const Rows *rows, const Node *node) {
    const Value *args = node->args.items;
    Role left = role_of(rows, args[0]), right = role_of(rows, args[1]);
    if (node->args.count > 2 && role_of(rows, args[2]) != ROLE_BEFORE) return ROLE_AFTER; // its mask
    if (leading_dims(rows, &type_of(args[0])->sizes) == 1 && left == ROLE_ROWS && right == ROLE_BEFORE)
        return ROLE_ROWS;
    bool sums_rows =
        left != ROLE_ROWS && right != ROLE_TRANSPOSED && leading_dims(rows, &type_of(args[1])->sizes) == 1;
    return sums_rows ? ROLE_TOTAL : ROLE_AFTER;
}

static Role permute_role(const Rows *rows, const Node *node) {
    Value operand = node->args.items[0];
    Order order = as_order(node->args.items[1], rank_of(operand));
    bool is_transposed = role_of(rows, operand) == ROLE_TRANSPOSED;
    int leading = is_transposed ? 1 : leading_dims(rows, &type_of(operand)->sizes);
    if (order.rank == 2 && leading == 1) return is_transposed == order.at[0] ? ROLE_ROWS : ROLE_TRANSPOSED;
    for (int d = 0; d < leading; d++)
        if (order.at[d] != d) return ROLE_AFTER;
    return ROLE_ROWS;
}

static Role reduction_role(const Rows *rows, const Node *node) {
    Value operand = node->args.items[0];
    DimSet dims = as_dim_set(node->args.items[1], rank_of(operand)),
           leading = all_dims(leading_dims(rows, &type_of(operand)->sizes));
    if (!(dims & leading)) return ROLE_ROWS;
    bool is_total =
        calls(value_node((Node *)node), "stepjit.sum.default") && dtype_is_real(dtype_of(operand));
    return is_total && (dims & leading) == leading ? ROLE_TOTAL : ROLE_AFTER;
}

static bool is_contiguous(const Type *type) {
    Dims strides = strides_contiguous(&type->sizes);
    return strides_same(&type->sizes, &type->strides, &strides);
}

bool only_reshapes(Value value) {
    Value operand = value.node->args.items[0];
    return calls(value, "aten.view.default") ||
           (calls(value, "stepjit.window.default") && is_contiguous(type_of(value)) &&
            is_contiguous(type_of(operand)) && sym_same(numel_of(value), numel_of(operand)));
}

// For a window or an overwrite: whether each entry of the window's first dimension lies in the same entry of
// the whole.
static bool stays_within_rows(const Node *node, Dims sizes) {
    const Value *args = node->args.items;
    const Type *whole = type_of(args[0]);
    SymTable *table = whole->offset->table;
    Dims strides = {0};
    FOR_EACH (stride, args[2]) dims_push(&strides, sym_of_value(table, *stride));
    if (!is_contiguous(whole) || !same_leading_dims(&sizes, &whole->sizes, 1) ||
        !sym_same(strides.at[0], whole->strides.at[0]))
        return false;
    dims_remove(&sizes, 0);
    dims_remove(&strides, 0);
    const Sym *end = sym_add(sym_of_value(table, args[3]), strides_span(table, &sizes, &strides));
    return sym_known(sym_le(end, whole->strides.at[0]));
}

bool keeps_rows(const Rows *rows, const Node *node, const Slots *operands) {
    Value value = value_node((Node *)node);
    int leading = leading_dims(rows, &node->type->sizes);
    if (!leading) return false;
    if (only_reshapes(value)) return true;
    FOR_EACH (operand, *operands)
        if (role_of(rows, **operand) == ROLE_ROWS &&
            !same_leading_dims(&type_of(**operand)->sizes, &node->type->sizes, leading))
            return false;
    if (calls(value, "stepjit.narrow.default") || calls(value, "stepjit.gather.default") ||
        calls(value, "stepjit.scatter.default") || calls(value, "stepjit.concatenate.default"))
        return as_dim(node->args.items[1], node->type->sizes.rank) >= leading;
    if (calls(value, "stepjit.product.default")) return leading <= node->type->sizes.rank - 2;
    if (calls(value, "stepjit.overwrite.default"))
        return leading == 1 && stays_within_rows(node, sizes_of(node->args.items[1]));
    if (calls(value, "stepjit.window.default"))
        return leading == 1 && sym_is(type_of(node->args.items[0])->offset, 0) &&
               stays_within_rows(node, node->type->sizes);
    return node->op->pointwise || node->op->traits & OP_COPY || calls(value, "stepjit.convert.default") ||
           calls(value, "aten.expand.default") || calls(value, "aten.alias.default") ||
           calls(value, "aten.detach.default");
}

Role find_role(const Rows *rows, const Node *node, const Slots *operands) {
    unsigned met = 0;
    FOR_EACH (operand, *operands) met |= 1U << role_of(rows, **operand);
    if (!(met & ~(1U << ROLE_BEFORE))) return ROLE_BEFORE;
    if (met & (1U << ROLE_TOTAL | 1U << ROLE_AFTER) || !node->op || node->type->kind != TYPE_TENSOR)
        return ROLE_AFTER;
    Value value = value_node((Node *)node);
    if (is_matrix_product(node)) return product_role(rows, node);
    if (calls(value, "aten.permute.default")) return permute_role(rows, node);
    if (met & 1U << ROLE_TRANSPOSED) return ROLE_AFTER;
    if (calls(value, "stepjit.sum.default") || calls(value, "stepjit.max.default") ||
        calls(value, "stepjit.min.default"))
        return reduction_role(rows, node);
    return keeps_rows(rows, node, operands) ? ROLE_ROWS : ROLE_AFTER;
}
