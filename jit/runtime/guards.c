#include "jit/runtime/guards.h"

#define REFUSE(mismatch, ...) \
    ((mismatch) && !(mismatch)->reason.length ? text_add(&(mismatch)->reason, __VA_ARGS__) : (void)0, false)

static bool leaf_fits(const Node *placeholder, const sj_data *data) {
    const Type *type = placeholder->type;
    NumberType number_type;
    Number number;
    if (type->kind == TYPE_SYM)
        return data_as_number(data, &number_type, &number) && number_type == type->sym->type;
    if (type->kind == TYPE_HANDLE) return data->kind == SJ_HANDLE;
    return data->kind == SJ_TENSOR && data->tensor && data->tensor->array.dtype == type->dtype &&
           data->tensor->array.rank == type->sizes.rank;
}

static bool structure_fits(Value expected, const sj_data *data, const Match *match, Mismatch *mismatch) {
    if (expected.kind == VALUE_NODE) {
        match->inputs[expected.node->input] = data;
        return leaf_fits(expected.node, data) || REFUSE(mismatch, "%s: is no longer %s", expected.node->name,
                                                        describe(mismatch->reason.arena, expected));
    }
    bool fits = data->kind == (is_nest(expected) ? nest_public_kind(expected.kind) : SJ_NONE) &&
                (!is_nest(expected) || (data->count == expected.count && (data->items || !data->count)));
    for (int i = 0; fits && i < expected.count; i++)
        fits = (expected.kind != VALUE_DICT || same_string(expected.items[i].key, data->items[i].key)) &&
               structure_fits(expected.items[i], &data->items[i], match, mismatch);
    return fits || REFUSE(mismatch, "the arguments' structure changed");
}

static const sj_tensor *tensor_of(const Graph *graph, const Match *match, int input) {
    return match->inputs[input] ? match->inputs[input]->tensor : graph->inputs.items[input].tensor;
}

static Number read_origin(const Graph *graph, const Match *match, Origin origin) {
    if (origin.facet == ORIGIN_VALUE) {
        NumberType type;
        Number number;
        if (!match->inputs[origin.input]) return graph->inputs.items[origin.input].cell->value;
        data_as_number(match->inputs[origin.input], &type, &number);
        return number;
    }
    const sj_tensor *tensor = tensor_of(graph, match, origin.input);
    if (origin.facet == ORIGIN_OFFSET) return (Number){tensor_offset(tensor)};
    return (Number){(origin.facet == ORIGIN_SIZE ? tensor->array.sizes : tensor->array.strides)[origin.dim]};
}

static bool facet_holds(const Graph *graph, const Match *match, const Sym *expected, Origin origin,
                        Mismatch *mismatch) {
    Number was = sym_evaluate(expected, match->symbols), now = read_origin(graph, match, origin);
    if (was.integer == now.integer) return true;
    if (!mismatch) return false;
    Arena *arena = mismatch->reason.arena;
    PUSH(arena, mismatch->changed, origin);
    const char *name = graph->inputs.items[origin.input].node->name;
    if (origin.facet != ORIGIN_VALUE)
        name = format(arena, "%s.%s(%d)", name, origin.facet == ORIGIN_SIZE ? "size" : "stride", origin.dim);
    return REFUSE(mismatch, "%s: was %s, now %s; now dynamic", name,
                  describe(arena, value_number(expected->type, was)),
                  describe(arena, value_number(expected->type, now)));
}

static bool input_holds(const Graph *graph, const Match *match, int index, Mismatch *mismatch) {
    const Input *input = &graph->inputs.items[index];
    const Type *type = input->node->type;
    if (type->kind == TYPE_SYM)
        return facet_holds(graph, match, type->sym, (Origin){index, ORIGIN_VALUE}, mismatch);
    if (type->kind != TYPE_TENSOR) return true;
    const sj_tensor *tensor = tensor_of(graph, match, index);
    tensor_require_data(tensor);
    if (tensor->requires_grad != input->requires_grad)
        return REFUSE(mismatch, "%s: requires_grad changed", input->node->name);
    if (!match->inputs[index]) return true;
    if ((input->tensor && input->tensor != tensor) ||
        (input->twin && tensor != tensor_of(graph, match, input->twin->input)))
        return REFUSE(mismatch, "%s: is another tensor", input->node->name);

    bool holds = true, is_empty = array_count(&tensor->array) == 0;
    for (int d = 0; d < type->sizes.rank; d++)
        holds &= facet_holds(graph, match, type->sizes.at[d], (Origin){index, ORIGIN_SIZE, d}, mismatch);
    for (int d = 0; d < type->sizes.rank && holds && !is_empty; d++)
        if (tensor->array.sizes[d] != 1)
            holds =
                facet_holds(graph, match, type->strides.at[d], (Origin){index, ORIGIN_STRIDE, d}, mismatch);
    return holds;
}

static bool is_own_tensor(const Input *input) {
    return input->node->type->kind == TYPE_TENSOR && !input->twin;
}

// What is written must lie among the others as it did when traced.
static bool overlaps_hold(const Layout *layout, const Match *match, Mismatch *mismatch) {
    const Graph *graph = layout->graph;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Input *a = &graph->inputs.items[i];
        for (int j = 0; is_own_tensor(a) && match->inputs[i] && j < graph->inputs.count; j++) {
            const Input *b = &graph->inputs.items[j];
            if (i == j || !is_own_tensor(b) || !(layout->is_written[i] || layout->is_written[j])) continue;
            const Array *x = &tensor_of(graph, match, i)->array, *y = &tensor_of(graph, match, j)->array;
            int64_t distance = (intptr_t)y->data - (intptr_t)x->data, x_bytes = array_span(x),
                    y_bytes = array_span(y);
            bool are_apart = !x_bytes || !y_bytes || distance >= x_bytes || -distance >= y_bytes;
            if (a->group && a->group == b->group ? distance != b->address - a->address : !are_apart)
                return REFUSE(mismatch, "%s and %s: overlap differently", a->node->name, b->node->name);
        }
    }
    return true;
}

bool guards_hold(const Layout *layout, const sj_data *args, int count, const Match *match,
                 Mismatch *mismatch) {
    const Graph *graph = layout->graph;
    const SymTable *table = graph->symbols;
    sj_data all = sj_data_nest(SJ_TUPLE, args, count);
    for (int i = 0; i < graph->inputs.count; i++) match->inputs[i] = NULL;
    if (!structure_fits(graph->signature, &all, match, mismatch)) return false;
    for (int i = 0; i < table->symbols.count; i++)
        match->symbols[i] = read_origin(graph, match, table->symbols.items[i].origin);

    bool holds = true;
    for (int i = 0; i < graph->inputs.count && (holds || mismatch); i++)
        holds &= input_holds(graph, match, i, mismatch);
    if (!holds) return false;
    FOR_EACH (guard, table->guards) {
        if (sym_evaluate(guard->condition, match->symbols).integer) continue;
        if (!mismatch) return false;
        Text condition = {mismatch->reason.arena};
        sym_print(&condition, guard->condition);
        return REFUSE(mismatch, "%s no longer holds", text_string(&condition));
    }
    return overlaps_hold(layout, match, mismatch);
}
