// Concatenates a sum of shallow products along their depth, K.
//
// If a loop uses a weight in each iteration, the weight's gradient is a sum of products, each only as deep as
// the batch. Concatenated, they are one deep product, which keeps its sums in registers and not in memory.
// The bias's gradient is likewise a sum of sums over rows, and it can share the concatenated rows.
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/sums.h"

enum { FEWEST_PRODUCTS = 3 };

// The operands of a term that is a product worth moving, under any even number of transpositions; else NULL.
static const Value *shallow_operands(Value term) {
    if (rank_of(term) != 2) return NULL;
    bool is_transposed = false;
    for (; calls(term, "aten.permute.default"); term = term.node->args.items[0])
        is_transposed ^= as_order(term.node->args.items[1], 2).at[0] == 1;
    if (is_transposed || !calls(term, "stepjit.product.default")) return NULL;
    const Value *operands = term.node->args.items;
    double rows = (double)size_of(term, 0)->hint.integer, columns = (double)size_of(term, 1)->hint.integer;
    // Concatenating the operands must move fewer elements than adding up the result does.
    return (double)size_of(operands[0], 1)->hint.integer * (rows + columns) < rows * columns ? operands
                                                                                             : NULL;
}

// In half precision each term and each partial sum is rounded, which one deep product would leave out.
static bool has_half_precision(Value terms) {
    return dtype_arithmetic(dtype_of(terms.items[0])) != dtype_of(terms.items[0]);
}

static bool has_shallow_products(SymTable *table, Value terms) {
    int count = 0;
    FOR_EACH (term, terms) count += shallow_operands(*term) != NULL;
    return count >= FEWEST_PRODUCTS && !has_half_precision(terms);
}

// Keeps the first part's order in memory, so that nothing is transposed on the way.
static Value end_to_end(Trace *t, Value parts, int dim) {
    const Type *first = type_of(parts.items[0]);
    Order order =
        order_of_strides(&first->sizes, &first->strides, 1); // of two dimensions, so its own inverse
    FOR_EACH (part, parts) *part = permute(t, *part, order);
    return permute(t, Call("stepjit.concatenate", parts, order.at[dim]), order);
}

static Value as_one_product(Retrace *retrace, const Node *sum, Value terms) {
    Trace *t = retrace->t;
    Value left = value_nest(t->arena, VALUE_LIST, NULL, terms.count),
          right = value_nest(t->arena, VALUE_LIST, NULL, terms.count);
    int count = 0;
    FOR_EACH (term, terms) {
        const Value *operands = shallow_operands(*term);
        if (!operands) continue;
        left.items[count] = retrace_value(retrace, operands[0]);
        right.items[count++] = retrace_value(retrace, operands[1]);
    }
    left.count = right.count = count;
    Value a = end_to_end(t, left, 1), total = Call("stepjit.product", a, end_to_end(t, right, 0));
    FOR_EACH (term, terms)
        if (!shallow_operands(*term)) total = Add(total, retrace_value(retrace, *term));
    return total;
}

// If a term is a sum over the rows of a matrix, perhaps under a view, returns that matrix; else None.
static Value summed_rows(Value term) {
    if (calls(term, "aten.view.default")) term = term.node->args.items[0];
    bool sums_rows = calls(term, "stepjit.sum.default") && rank_of(term) == 2 &&
                     as_dim_set(term.node->args.items[1], 2) == 1;
    return sums_rows ? term.node->args.items[0] : NONE;
}

static bool are_sums_of_rows(SymTable *table, Value terms) {
    FOR_EACH (term, terms)
        if (is_none(summed_rows(*term)) || !sym_same(size_of(summed_rows(*term), 1), numel_of(*term)))
            return false;
    return terms.count >= FEWEST_PRODUCTS && !has_half_precision(terms);
}

static Value summed_at_once(Retrace *retrace, const Node *sum, Value terms) {
    Trace *t = retrace->t;
    Value rows = value_nest(t->arena, VALUE_LIST, NULL, terms.count);
    for (int i = 0; i < terms.count; i++) rows.items[i] = retrace_value(retrace, summed_rows(terms.items[i]));
    return View(Sum(end_to_end(t, rows, 0), 1), sum->type->sizes);
}

Graph *concatenate_along_k(sj_context *context, Graph *graph) {
    Graph *rewritten = rewrite_sums(context, graph, has_shallow_products, as_one_product);
    if (rewritten == graph) return graph;
    rewritten = rewrite_sums(context, rewritten, are_sums_of_rows, summed_at_once);
    eliminate_common_subexpressions(rewritten); // these gradients often share an operand
    return rewritten;
}
