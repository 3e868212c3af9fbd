// How things from outside enter a trace: arguments, captured tensors and cells.
#include "lib/trace/autograd.h"

static Input *add_input(Trace *t, NodeKind kind, const Type *type, const char *name) {
    Node *node = trace_add_node(t, kind, type);
    node->name = name;
    node->input = t->graph->inputs.count;
    if (type && type->storage) type->storage->root = node;
    PUSH(t->arena, t->graph->inputs, {node});
    return &LAST(t->graph->inputs);
}

const Sym *facet_symbol(SymTable *table, const Facet *facet, const char *name) {
    Origin origin = facet->origin;
    if (origin.facet == ORIGIN_OFFSET) name = format(table->arena, "offset%d", origin.input);
    return sym_symbol(table, name, facet->type, facet->value,
                      origin.facet == ORIGIN_VALUE ? ANY_INTEGER : ANY_SIZE, origin);
}

// A symbol or a constant, for a facet of the input that is added next.
static const Sym *facet_sym(Trace *t, Facet facet) {
    facet.origin.input = t->graph->inputs.count;
    if (t->make_facet) return t->make_facet(t->dynamic_user, t->symbols, &facet);
    bool varies = facet.is_cell || (t->is_dynamic && t->is_dynamic(t->dynamic_user, facet.origin));
    return varies ? facet_symbol(t->symbols, &facet, NULL)
                  : sym_constant(t->symbols, facet.type, facet.value);
}

// `argument` is the tensor's name, or NULL if the facet cannot vary.
static const Sym *tensor_facet(Trace *t, const char *argument, const Array *array, Origin origin,
                               int64_t value) {
    return argument ? facet_sym(t, (Facet){argument, origin, NUMBER_INT, {value}, array->rank})
                    : sym_int(t->symbols, value);
}

static Order order_in_memory(Trace *t, const Array *array) {
    Dims sizes = {0}, strides = {0};
    bool is_empty = array_count(array) == 0;
    for (int d = 0; d < array->rank; d++) {
        dims_push(&sizes, sym_int(t->symbols, is_empty ? 1 : array->sizes[d]));
        dims_push(&strides, sym_int(t->symbols, array->strides[d]));
    }
    return order_of_strides(&sizes, &strides, 1);
}

// The strides of an input. Where a stride equals the extent of the dimensions inside it, or does not matter,
// it is expressed as that product. Any other becomes a facet of its own, unless it is 0 or 1.
static Dims stride_pattern(Trace *t, const Array *array, const Dims *sizes, const char *argument) {
    Order order = order_in_memory(t, array);
    Dims strides = strides_in_order(sizes, &order);
    if (array_count(array) == 0) return strides;
    const Sym *inside = sym_int(t->symbols, 1);
    for (int i = order.rank - 1; i >= 0; i--) {
        int d = order.at[i];
        Number actual = {array->strides[d]};
        bool agrees = array->sizes[d] == 1 || actual.integer == inside->hint.integer;
        bool is_special = actual.integer == 0 || actual.integer == 1;
        strides.at[d] = agrees ? inside
                               : tensor_facet(t, is_special ? NULL : argument, array,
                                              (Origin){.facet = ORIGIN_STRIDE, .dim = d}, actual.integer);
        if (!sym_is(strides.at[d], 0)) inside = sym_mul(strides.at[d], sizes->at[d]);
    }
    return strides;
}

static Input *add_tensor(Trace *t, NodeKind kind, sj_tensor *tensor, const char *name) {
    const Array *array = &tensor->array;
    const char *argument = kind == NODE_PLACEHOLDER ? name : NULL;
    Dims sizes = {0};
    for (int d = 0; d < array->rank; d++)
        dims_push(&sizes, tensor_facet(t, argument, array, (Origin){.facet = ORIGIN_SIZE, .dim = d},
                                       array->sizes[d]));
    Dims strides = stride_pattern(t, array, &sizes, argument);
    Type *type = graph_new_type(t->graph, TYPE_TENSOR, array->dtype, &sizes, &strides);
    type->offset = tensor_facet(t, argument, array, (Origin){.facet = ORIGIN_OFFSET}, tensor_offset(tensor));
    type->storage->is_read_only = tensor->memory->is_read_only;

    Input *input = add_input(t, kind, type, name);
    input->requires_grad = tensor->requires_grad;
    input->twin = map_get(&t->captured, tensor);
    if (input->twin) return input;
    map_set(t->arena, &t->captured, tensor, input->node);
    trace_note_extent(t, input, tensor);
    if (t->is_real) tensor_require_data(tensor);
    if (t->is_real) trace_hold(t, type->storage, memory_retain(tensor->memory));
    if (tensor->requires_grad) autograd_make_leaf(t, input->node);
    return input;
}

Value input_value(Node *node) {
    return node->type && node->type->kind == TYPE_SYM ? value_sym(node->type->sym) : value_node(node);
}

static Value add_handle(Trace *t, void *handle, const char *name) {
    const Type *type = graph_new_type(t->graph, TYPE_HANDLE, SJ_I64, &(Dims){0}, &(Dims){0});
    Node *node = add_input(t, NODE_PLACEHOLDER, type, name)->node;
    if (t->is_real) {
        trace_hold(t, type->storage, memory_create(sizeof handle));
        *(void **)array_of(type).data = handle;
    }
    return value_node(node);
}

static Value add_argument(Trace *t, const sj_data *data, const char *name, int depth);

static Value add_items(Trace *t, const sj_data *nest, const char *name, int depth) {
    REQUIRE(depth < MAX_NESTING, SJ_ERROR_UNSUPPORTED, "arguments are nested more than %d deep", MAX_NESTING);
    REQUIRE(nest->count >= 0 && (nest->items || !nest->count), SJ_ERROR_ARGUMENT, "%s has no items to read",
            name);
    Value value = value_nest(t->arena, nest_kind(nest->kind), NULL, nest->count);
    for (int i = 0; i < nest->count; i++) {
        const char *key = nest->items[i].key ? arena_string(t->arena, nest->items[i].key) : NULL;
        REQUIRE(key || nest->kind != SJ_KIND_DICT, SJ_ERROR_ARGUMENT, "item %d of the dict %s has no key", i,
                name);
        const char *item_name = depth == 0 ? (key ? key : format(t->arena, "arg%d", i))
                                : key      ? format(t->arena, "%s_%s", name, key)
                                           : format(t->arena, "%s_%d", name, i);
        value.items[i] = value_keyed(nest->kind == SJ_KIND_DICT ? key : NULL,
                                     add_argument(t, &nest->items[i], item_name, depth + 1));
    }
    const char *repeated = value.kind == VALUE_DICT ? repeated_key(value) : NULL;
    REQUIRE(!repeated, SJ_ERROR_ARGUMENT, "the dict %s has the key '%s' twice", name, repeated);
    return value;
}

static Value add_argument(Trace *t, const sj_data *data, const char *name, int depth) {
    NumberType type;
    Number number;
    if (data->kind == SJ_KIND_NONE) return NONE;
    if (kind_is_nest(data->kind)) return add_items(t, data, name, depth);
    if (data_as_number(data, &type, &number)) {
        const Sym *sym = facet_sym(t, (Facet){name, .type = type, .value = number});
        return value_node(
            add_input(t, NODE_PLACEHOLDER, NEW(t->arena, Type, TYPE_SYM, .sym = sym), name)->node);
    }
    if (data->kind == SJ_KIND_HANDLE) return add_handle(t, data->handle, name);
    REQUIRE(data->kind == SJ_KIND_TENSOR, SJ_ERROR_ARGUMENT, "%s is of no known kind", name);
    REQUIRE(data->tensor, SJ_ERROR_ARGUMENT, "the tensor %s is NULL", name);
    return value_node(add_tensor(t, NODE_PLACEHOLDER, data->tensor, name)->node);
}

static Value seen_by_operators(Value leaf, void *trace) {
    if (leaf.kind != VALUE_NODE) return leaf;
    const Input *input = &((Trace *)trace)->graph->inputs.items[leaf.node->input];
    return input_value(input->twin ? (Node *)input->twin : leaf.node);
}

Value trace_arguments(Trace *t, const sj_data *args, int count) {
    INVARIANT(t->graph->inputs.count == 0);
    sj_data all = sj_data_nest(SJ_KIND_TUPLE, args, count);
    t->graph->signature = add_items(t, &all, "the argument list", 0);
    return value_map(t->arena, t->graph->signature, seen_by_operators, t);
}

Value trace_untyped_arguments(Trace *t, int count) {
    REQUIRE(count >= 0, SJ_ERROR_ARGUMENT, "a function cannot take %d arguments", count);
    Value args = t->graph->signature = value_nest(t->arena, VALUE_TUPLE, NULL, count);
    for (int i = 0; i < count; i++)
        args.items[i] = value_node(add_input(t, NODE_PLACEHOLDER, NULL, format(t->arena, "arg%d", i))->node);
    return args;
}

Value trace_capture(Trace *t, sj_tensor *tensor, const char *name) {
    REQUIRE_GIVEN(tensor);
    Node *node = map_get(&t->captured, tensor);
    if (!node) {
        name = name ? arena_string(t->arena, name)
                    : format(t->arena, "_tensor_constant%d", t->graph->inputs.count);
        node = add_tensor(t, NODE_GET_ATTR, tensor, name)->node;
    }
    Input *input = &t->graph->inputs.items[node->input];
    if (!input->tensor) ARENA_OWN(t->arena, sj_tensor_release, sj_tensor_retain(tensor));
    input->tensor = tensor;
    return value_node(node);
}

Value trace_read_cell(Trace *t, Cell *cell) {
    Node *node = map_get(&t->captured, cell);
    if (node) return input_value(node);
    ARENA_OWN(t->arena, cell_release, cell_retain(cell));
    const Sym *sym =
        facet_sym(t, (Facet){cell->name, .type = cell->type, .value = cell->value, .is_cell = true});
    Input *input = add_input(t, NODE_GET_ATTR, NEW(t->arena, Type, TYPE_SYM, .sym = sym), cell->name);
    input->cell = cell;
    map_set(t->arena, &t->captured, cell, input->node);
    return input_value(input->node);
}

Node *trace_copy_input(Trace *t, const Input *input) {
    const Type *type = input->node->type;
    if (type->storage) {
        Type *own = graph_new_type(t->graph, type->kind, type->dtype, &type->sizes, &type->strides);
        own->offset = type->offset;
        type = own;
    }
    Input *copy = add_input(t, input->node->kind, type, input->node->name);
    Node *node = copy->node;
    *copy = *input;
    copy->node = node;
    if (input->twin) copy->twin = t->graph->inputs.items[input->twin->input].node;
    if (input->tensor) map_set(t->arena, &t->captured, input->tensor, node);
    if (input->cell) map_set(t->arena, &t->captured, input->cell, node);
    return node;
}

const Input *trace_random_state(const Trace *t) {
    FOR_EACH (input, t->graph->inputs)
        if (input->is_random_state) return input;
    return NULL;
}

void trace_use_random_state(Trace *t, Value input) {
    REQUIRE(is_tensor(input) && input.node->kind != NODE_CALL, SJ_ERROR_ARGUMENT,
            "a random state must be an argument or a captured tensor");
    REQUIRE(dtype_of(input) == SJ_I64 && rank_of(input) == 1 &&
                sym_equal(size_of(input, 0), sym_int(t->symbols, RANDOM_STATE_SIZE)),
            SJ_ERROR_ARGUMENT, "a random state is i64[2], not %s", describe(t->arena, input));
    REQUIRE(!trace_random_state(t) || trace_random_state(t)->node == input.node, SJ_ERROR_ARGUMENT,
            "the step has a random state already; choose it before the first random operator");
    t->graph->inputs.items[input.node->input].is_random_state = true;
}
