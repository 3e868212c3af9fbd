// A leaf function is a primitive whose evaluation calls the user's code.
//
// One that writes to arguments is a composite around a twin that does not: the twin copies those arguments,
// lets the user's code write to the copies, and gives them as further results, which are then assigned.
#include "lib/trace/leaf.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/context.h"
#include "lib/base/options.h"
#include "lib/base/strings.h"
#include "lib/trace/call.h"
#include "lib/trace/handles.h"

typedef struct Leaf {
    Op op; // first, so that an operator leads to its leaf
    sj_leaf definition;
    const Op *writer, *twin; // of the twin and of the composite: the other one
} Leaf;

typedef struct Registry {
    pthread_mutex_t lock;
    Arena arena;
    Table by_name;
} Registry;

static void *create_registry(sj_context *context) {
    Registry *registry = allocate_zeroed(sizeof *registry);
    pthread_mutex_init(&registry->lock, NULL);
    return registry;
}

static void destroy_registry(void *state) {
    Registry *registry = state;
    arena_free(&registry->arena);
    pthread_mutex_destroy(&registry->lock);
    free(registry);
}

static Registry *registry_of(sj_context *context) {
    static const Service service = {create_registry, destroy_registry};
    return context_service(context, &service);
}

static bool has_name(const void *op, const void *name) {
    return same_string(((const Op *)op)->name, name);
}

static const Op *registered(const Registry *registry, const char *name) {
    const Op *op = table_find(&registry->by_name, hash_string(name), has_name, name);
    if (op) return op;
    SCRATCH_ARENA(scratch);
    name = format(scratch, "%s.default", name);
    return table_find(&registry->by_name, hash_string(name), has_name, name);
}

const Op *op_lookup(sj_context *context, const char *name) {
    name = without_prefix(name, "torch.ops.");
    const Op *op = op_find(name);
    if (op) return op;
    Registry *registry = registry_of(context);
    LOCKED(&registry->lock);
    return registered(registry, name);
}

const Op *op_in_context(sj_context *context, const char *name) {
    const Op *op = op_lookup(context, name);
    return op ? op : op_named(name);
}

static Evaluate leaf_evaluate;

const Op *leaf_writer(const Op *op) {
    return op->evaluate == leaf_evaluate ? ((const Leaf *)op)->writer : NULL;
}

const Type *host_result_type(Trace *t, Value like) {
    if (is_none(like)) return NEW(t->arena, Type, TYPE_NONE);
    if (is_tensor(like)) return fresh_tensor(t, dtype_of(like), &type_of(like)->sizes, NULL);
    if (is_number(like) || is_stored(like))
        return graph_new_type(t->graph, is_number(like) ? TYPE_NUMBER : TYPE_HANDLE, dtype_of(like),
                              &(Dims){0}, &(Dims){0});
    REQUIRE(like.kind == VALUE_LIST || like.kind == VALUE_TUPLE, SJ_ERROR_ARGUMENT,
            "a leaf function gives tensors, numbers, handles, and lists or tuples of them, but not %s",
            Describe(like));
    const Type **items = NEW_ARRAY(t->arena, const Type *, like.count);
    for (int i = 0; i < like.count; i++) items[i] = host_result_type(t, like.items[i]);
    return NEW(t->arena, Type, like.kind == VALUE_LIST ? TYPE_LIST : TYPE_TUPLE, .count = like.count,
               .items = items);
}

static Value written_arguments(Trace *t, const Op *writer, const Value *args) {
    Vec(Value) written = {0};
    for (int i = 0; i < writer->parameter_count; i++)
        if (writer->parameters[i].is_mutated) PUSH(t->arena, written, args[i]);
    return value_nest(t->arena, VALUE_TUPLE, written.items, written.count);
}

static const Type *leaf_infer(Trace *t, const Op *op, const Value *args) {
    const Leaf *leaf = (const Leaf *)op;
    for (int i = 0; i < op->parameter_count; i++)
        REQUIRE(args[i].kind != VALUE_SUBGRAPH, SJ_ERROR_UNSUPPORTED, "a leaf function cannot take a graph");
    Value like = leaf->writer || !op->parameter_count ? NONE : args[0];
    if (leaf->definition.shape) {
        t->inferring++;
        t->hidden++;
        like = trace_run(t, leaf->definition.shape, leaf->definition.user,
                         value_nest(t->arena, VALUE_TUPLE, args, op->parameter_count));
        t->hidden--;
        t->inferring--;
    }
    return host_result_type(t, leaf->writer ? Tuple(like, written_arguments(t, leaf->writer, args)) : like);
}

static sj_data lend_stored(Arena *arena, const Type *type) {
    sj_data data = stored_to_data(type, NULL, real_place(NULL, type->storage));
    if (data.kind == SJ_KIND_TENSOR) ARENA_OWN(arena, sj_tensor_release, data.tensor);
    return data;
}

sj_data host_lend(Arena *arena, Value value, const Type *copy) {
    if (is_nest(value)) {
        sj_data *items = NEW_ARRAY(arena, sj_data, value.count);
        for (int i = 0; i < value.count; i++)
            items[i] = sj_data_named(value.items[i].key,
                                     host_lend(arena, value.items[i], copy ? copy->items[i] : NULL));
        return sj_data_nest(nest_public_kind(value.kind), items, value.count);
    }
    if (is_stored(value) && copy) {
        Array source = array_of(type_of(value)), destination = array_of(copy);
        array_copy(&destination, &source);
    }
    if (is_stored(value)) return lend_stored(arena, copy ? copy : type_of(value));
    if (is_static_number(value)) return hint_to_data(value);
    if (value.kind == VALUE_DTYPE) return sj_data_int(value.dtype);
    return is_none(value) ? (sj_data){0} : sj_data_handle((void *)value.text);
}

static void make_real(sj_data *data) {
    for (int i = 0; i < data->count; i++) make_real((sj_data *)&data->items[i]);
    if (data->kind == SJ_KIND_INT || data->kind == SJ_KIND_BOOL) *data = sj_data_float((double)data->integer);
}

typedef Vec(const Type *) Types;

static void flatten(Arena *arena, const Type *type, Types *types) {
    for (int i = 0; i < type->count; i++) flatten(arena, type->items[i], types);
    if (type->kind != TYPE_LIST && type->kind != TYPE_TUPLE) PUSH(arena, *types, type);
}

static void call_user(const Leaf *leaf, const sj_data *args, sj_data *results) {
    unsigned failures = failure_count();
    Trace *outer = trace_swap_innermost(NULL);
    sj_status status = leaf->definition.run(args, results, leaf->definition.user);
    trace_swap_innermost(outer);
    if (status == SJ_OK) return;
    bool is_explained = failure_count() != failures;
    fail(status, "the leaf function '%s' failed%s%s", (leaf->writer ? leaf->writer : &leaf->op)->name,
         is_explained ? ": " : "", is_explained ? sj_last_error() : "");
}

EVALUATE(leaf_evaluate) {
    const Leaf *leaf = (const Leaf *)op;
    SCRATCH_ARENA(scratch);
    sj_data *given = NEW_ARRAY(scratch, sj_data, op->parameter_count);
    for (int i = 0, copies = 0; i < op->parameter_count; i++) {
        bool is_written = leaf->writer && leaf->writer->parameters[i].is_mutated;
        given[i] = host_lend(scratch, args[i], is_written ? result->items[1]->items[copies++] : NULL);
        if (after_prefix(op->parameters[i].type, "float")) make_real(&given[i]);
    }
    Types types = {0};
    flatten(scratch, leaf->writer ? result->items[0] : result, &types);
    sj_data *results = NEW_ARRAY(scratch, sj_data, types.count);
    for (int i = 0; i < types.count; i++) {
        const Type *type = types.items[i];
        if (type->storage && type->kind != TYPE_TENSOR)
            element_store(array_of(type).data, type->dtype, 0, (Number){0});
        if (type->storage) results[i] = lend_stored(scratch, type);
    }
    call_user(leaf, given, results);
    for (int i = 0; i < types.count; i++) {
        const Type *type = types.items[i];
        if (!type->storage || type->kind == TYPE_TENSOR) continue;
        NumberType category;
        Number number;
        if (!data_as_number(&results[i], &category, &number))
            category = NUMBER_INT, number.integer = (intptr_t)results[i].handle;
        element_store(array_of(type).data, type->dtype, 0, element_convert(number, category, type->dtype));
    }
}

typedef struct GradientCall {
    const Leaf *leaf;
    int arg;
} GradientCall;

static sj_value call_gradient(sj_trace *t, const sj_value *args, void *user) {
    const GradientCall *call = user;
    const Leaf *leaf = call->leaf;
    int count = leaf->op.parameter_count;
    return leaf->definition.gradient(t, args, args[count], args[count + 1], call->arg, leaf->definition.user);
}

static bool is_gradient_for(Value grad, Value argument) {
    if (is_none(grad) || !is_nest(argument)) return is_none(grad) || is_tensor(grad);
    bool fits = is_nest(grad) && grad.count == argument.count;
    for (int i = 0; fits && i < grad.count; i++) fits = is_gradient_for(grad.items[i], argument.items[i]);
    return fits;
}

GRADIENT(leaf_gradient) {
    int count = b->op->parameter_count;
    Value args = value_nest(t->arena, VALUE_TUPLE, NULL, count + 2);
    memcpy(args.items, b->args, count * sizeof(Value));
    args.items[count] = b->result;
    args.items[count + 1] = b->grad;
    Value grad = trace_run(t, call_gradient, &(GradientCall){(const Leaf *)b->op, arg}, args);
    REQUIRE(is_gradient_for(grad, b->args[arg]), SJ_ERROR_ARGUMENT, "%s is no gradient for %s",
            Describe(grad), Describe(b->args[arg]));
    return grad;
}

static void assign_all(Trace *t, Value destinations, Value sources) {
    for (int i = 0; i < destinations.count; i++) assign_all(t, destinations.items[i], sources.items[i]);
    if (!is_nest(destinations) && !is_none(destinations)) Assign(destinations, sources);
}

static Value compose_writer(Trace *t, const Op *op, const Value *args) {
    Value both = trace_apply(t, ((const Leaf *)op)->twin, args, op->parameter_count);
    assign_all(t, written_arguments(t, op, args), both.items[1]);
    return both.items[0];
}

static Leaf *parse_leaf(Arena *arena, sj_leaf definition) {
    bool has_namespace = strcspn(definition.schema, ":") < strcspn(definition.schema, "(");
    Leaf *leaf = NEW(arena, Leaf, {format(arena, "%s%s", has_namespace ? "" : "leaf::", definition.schema)},
                     definition);
    Op *op = &leaf->op;
    op_parse_schema(arena, op);
    if (!has_namespace) op->name = op->short_name;
    REQUIRE(!(op->traits & OP_ALIASES), SJ_ERROR_UNSUPPORTED,
            "the results of a leaf function are new, not aliases");
    REQUIRE(!(op->traits & OP_MUTATES && definition.gradient), SJ_ERROR_UNSUPPORTED,
            "a leaf function that writes to its arguments cannot have a gradient");
    op->traits |= OP_LEAF | OP_HOST | OP_COMPLEX | (definition.has_effects ? OP_EFFECT : 0);
    op->infer = leaf_infer;
    op->evaluate = leaf_evaluate;
    op->gradient = definition.gradient ? leaf_gradient : NULL;
    return leaf;
}

static const Op *split_off_twin(Arena *arena, Leaf *writer) {
    Leaf *twin = arena_copy(arena, writer, sizeof *writer);
    Parameter *parameters =
        arena_copy(arena, twin->op.parameters, twin->op.parameter_count * sizeof *parameters);
    for (int i = 0; i < twin->op.parameter_count; i++) parameters[i].is_mutated = false;
    twin->op.parameters = parameters;
    twin->op.name = format(arena, "%s_functional", writer->op.name);
    twin->op.traits &= ~OP_MUTATES;
    twin->writer = &writer->op;

    writer->op.traits &= ~OP_HOST;
    writer->op.infer = NULL;
    writer->op.evaluate = NULL;
    writer->op.compose = compose_writer;
    return writer->twin = &twin->op;
}

sj_status sj_leaf_register(sj_context *context, const sj_leaf *leaf) {
    TRY_STATUS();
    ERROR_PLACE((sj_site){0}, "leaf_register");
    REQUIRE_GIVEN(context);
    REQUIRE_GIVEN(leaf);
    sj_leaf definition = READ_OPTIONS(sj_leaf, leaf);
    REQUIRE_GIVEN(definition.schema);
    REQUIRE_GIVEN(definition.run);
    Registry *registry = registry_of(context);
    Arena *arena = &registry->arena;
    LOCKED(&registry->lock);
    Leaf *parsed = parse_leaf(arena, definition);
    const char *name = parsed->op.name;
    REQUIRE(!op_find(name) && !registered(registry, name), SJ_ERROR_ARGUMENT, "'%s' is defined already",
            name);
    if (parsed->op.traits & OP_MUTATES) {
        const Op *twin = split_off_twin(arena, parsed);
        table_add(arena, &registry->by_name, hash_string(twin->name), twin);
    }
    table_add(arena, &registry->by_name, hash_string(name), parsed);
    return SJ_OK;
}
