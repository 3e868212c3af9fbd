// Records a call: applies autocast and decompositions, infers its type, evaluates it in a real trace, and
// tells autograd.
#include "lib/trace/trace.h"

#include "lib/trace/autograd.h"
#include "lib/trace/call.h"

static void release_memory(Storage *storage) {
    memory_release(storage->memory);
    storage->memory = NULL;
}

static void release_all_memory(Trace *t) {
    FOR_EACH (storage, t->holding) release_memory(*storage);
}

Trace *trace_create(sj_context *context, Graph *graph) {
    Trace *t = NEW(graph->arena, Trace, context, graph->arena, graph->symbols, graph, .grad_enabled = true);
    ARENA_OWN(t->arena, release_all_memory, t);
    return t;
}

// Even a check that autograd made may be dropped, since it repeats one of the forward pass.
bool is_dispensable_auxiliary(const Node *node) {
    return node->is_auxiliary && !(node->op->traits & (OP_MUTATES | OP_EFFECT | OP_RANDOM));
}

static Value as_result(Value leaf, void *trace) {
    return leaf.kind == VALUE_COMPLEX ? cast(trace, leaf, SJ_C128) : resolve_conjugate(trace, leaf);
}

Value trace_as_result(Trace *t, Value result) {
    return t->is_untyped ? result : value_map(t->arena, result, as_result, t);
}

void trace_finish(Trace *t, Value result) {
    result = trace_as_result(t, result);
    trace_add_node(t, NODE_OUTPUT, NULL)->args = Tuple(result);
    graph_remove_unused(t->graph, is_dispensable_auxiliary);
}

void trace_forget(Trace *t) {
    release_all_memory(t);
    t->leaves.count = t->tape.count = 0;
    graph_forget_tracing(t->graph);
}

bool trace_set_recording(Trace *t, bool enabled) {
    bool previous = !t->is_paused;
    t->hidden += previous - enabled;
    t->is_paused = !enabled;
    return previous;
}

void trace_set_place(Trace *t, sj_site site, const char *subject) {
    t->site = t->symbols->site = site;
    t->subject = subject;
}

void trace_follow(Trace *t, const Node *node) {
    trace_set_place(t, node->site, node->subject);
    t->replayed_range = node->range;
    t->grad_enabled = !node->is_untracked;
}

const char *range_within(Arena *arena, const char *outer, const char *name) {
    return outer ? format(arena, "%s/%s", outer, name) : name;
}

const char *trace_range(const Trace *t) {
    return t->replayed_range ? t->replayed_range : t->open_ranges.count ? LAST(t->open_ranges).path : NULL;
}

Node *trace_add_node(Trace *t, NodeKind kind, const Type *type) {
    Node *node = graph_new_node(t->graph, kind);
    node->type = type;
    node->site = t->site;
    node->subject = t->subject;
    node->range = trace_range(t);
    node->is_untracked = !t->grad_enabled;
    node->is_hidden = kind == NODE_CALL && t->hidden;
    node->is_auxiliary = kind == NODE_CALL && t->auxiliary;
    if (!node->is_hidden) graph_insert(t->graph, node, t->before);
    return node;
}

void trace_hold(Trace *t, Storage *storage, Memory *memory) {
    ON_FAILURE(memory_release, memory);
    PUSH(t->arena, t->holding, storage);
    storage->memory = memory;
}

typedef struct Freshness {
    Trace *t;
    int first_storage;
    Table claimed;
} Freshness;

static Value made_fresh(Value leaf, void *context) {
    Freshness *freshness = context;
    if (!is_tensor(leaf)) return leaf;
    const Type *type = type_of(leaf);
    if (type->storage->id < freshness->first_storage || map_get(&freshness->claimed, type->storage) ||
        !type_covers_root(type) || type->is_conjugate)
        return dense_copy(freshness->t, leaf);
    map_set(freshness->t->arena, &freshness->claimed, type->storage, type);
    return leaf;
}

// A result that the schema calls new must be so, whatever shortcuts the composition took.
static Value compose(Trace *t, const Op *op, Value args) {
    Freshness freshness = {t, t->graph->storage_count};
    Value result = op->compose(t, op, args.items);
    return op->traits & (OP_ALIASES | OP_INLINE) ? result
                                                 : value_map(t->arena, result, made_fresh, &freshness);
}

const Type *type_of_result(Trace *t, Value result) {
    if (result.kind == VALUE_NODE) return result.node->type;
    if (is_static_number(result)) return NEW(t->arena, Type, TYPE_SYM, .sym = as_sym(t, result));
    if (is_none(result)) return NEW(t->arena, Type, TYPE_NONE);
    INVARIANT(result.kind == VALUE_LIST || result.kind == VALUE_TUPLE);
    const Type **items = NEW_ARRAY(t->arena, const Type *, result.count);
    for (int i = 0; i < result.count; i++) items[i] = type_of_result(t, result.items[i]);
    return NEW(t->arena, Type, result.kind == VALUE_LIST ? TYPE_LIST : TYPE_TUPLE, .count = result.count,
               .items = items);
}

static Node *add_call(Trace *t, const Op *op, Value args, const Type *type) {
    Node *node = trace_add_node(t, NODE_CALL, type);
    node->op = op;
    node->args = args;
    return node;
}

static bool computes(const Trace *t) {
    return t->is_real && !t->inferring;
}

// Takes a node's value apart with getitem nodes. Each leaf becomes the root of a storage that the call made.
static Value unpack(Trace *t, Node *node, int first_storage) {
    const Type *type = node->type;
    if (type->storage && type->storage->id >= first_storage) type->storage->root = node;
    if (type->storage && computes(t) && !type->storage->memory) {
        Array array = type_locate(type, NULL, NULL);
        trace_hold(t, type->storage, memory_create(array_span(&array)));
    }
    if (type->kind == TYPE_NONE) return NONE;
    if (type->kind == TYPE_SYM) return value_sym(type->sym);
    if (type->kind != TYPE_LIST && type->kind != TYPE_TUPLE) return value_node(node);
    Value nest = value_nest(t->arena, type->kind == TYPE_LIST ? VALUE_LIST : VALUE_TUPLE, NULL, type->count);
    for (int i = 0; i < type->count; i++) {
        Node *item =
            add_call(t, op_named("operator.getitem.default"), Tuple(value_node(node), i), type->items[i]);
        nest.items[i] = unpack(t, item, first_storage);
    }
    return nest;
}

Value trace_unpack(Trace *t, Node *node) {
    return unpack(t, node, t->graph->storage_count);
}

void trace_catch_up(Trace *t, Node *node) {
    trace_unpack(t, node);
    if (computes(t) && node->op->evaluate) node->op->evaluate(node->op, node->args.items, node->type);
}

static void release_hidden_memory(Trace *t, int first_held) {
    int kept = first_held;
    for (int i = first_held; i < t->holding.count; i++) {
        if (t->holding.items[i]->root->is_hidden)
            release_memory(t->holding.items[i]);
        else
            t->holding.items[kept++] = t->holding.items[i];
    }
    t->holding.count = kept;
}

// The random state is advanced where a branch or a loop is inlined.
static bool writes_outside(const Trace *t, const Op *op, Value args) {
    if (!t->inner_depth || !(op->traits & OP_MUTATES) || !is_stored(args.items[0])) return false;
    const Storage *storage = type_of(args.items[0])->storage;
    const Input *input = storage_input(t->graph, storage);
    return input ? !input->is_random_state : storage->id < t->first_writable;
}

static void forget_counts_of_written_masks(Trace *t, const Op *op, Value args) {
    for (int i = 0; t->mask_counts.count && i < args.count; i++)
        if (op->parameters[i].is_mutated && (!is_tensor(args.items[i]) || dtype_of(args.items[i]) == SJ_BOOL))
            table_clear(&t->mask_counts);
}

static Value record(Trace *t, const Op *op, Value args) {
    forget_counts_of_written_masks(t, op, args);
    int first_storage = t->graph->storage_count, first_held = t->holding.count;
    if (op->infer) {
        bool is_write = op->traits & OP_MUTATES && is_stored(args.items[0]) && !t->inferring;
        REQUIRE(!t->is_paused || !is_write || type_of(args.items[0])->storage->root->is_hidden,
                SJ_ERROR_ARGUMENT, "a tensor of the graph cannot be written while recording is paused");
        REQUIRE(!is_write || !type_of(args.items[0])->storage->is_read_only, SJ_ERROR_ARGUMENT,
                "it writes to a tensor that is read-only");
        REQUIRE(
            !writes_outside(t, op, args), SJ_ERROR_ARGUMENT,
            "a branch or a loop may write only to tensors that it has made; give the new value as a result");
        Node *node = add_call(t, op, args, op->infer(t, op, args.items));
        Value result = unpack(t, node, first_storage);
        if (!computes(t) || !op->evaluate) return result;
        op->evaluate(op, args.items, node->type);
        if (t->after_evaluation) t->after_evaluation(t->evaluation_user, node->type);
        return result;
    }
    t->hidden++;
    const Type *type = type_of_result(t, compose(t, op, args));
    t->hidden--;
    Value result = unpack(t, add_call(t, op, args, type), first_storage);
    release_hidden_memory(t, first_held);
    return result;
}

static bool is_inlined(const Trace *t, const Op *op, Value args, bool is_tracked) {
    if (!op->compose) return false;
    if (op->is_inlined && op->is_inlined(args.items)) return true;
    if (t->hidden || op->traits & OP_INLINE || (t->decomposes && t->decomposes(op))) return true;
    // Without a gradient rule, the backward pass would run the composition again, which is wrong for these
    // operators. So they are inlined now.
    return is_tracked && !op->gradient && op->traits & (OP_MUTATES | OP_RANDOM | OP_INLINE_FOR_GRADIENT);
}

static Value record_untyped(Trace *t, const Op *op, Value args) {
    bool is_known_item = op == op_named("operator.getitem.default") && is_nest(args.items[0]);
    return is_known_item ? compose(t, op, args) : value_node(add_call(t, op, args, NULL));
}

// Autocast casts an operator's arguments, and is off inside its composition. Operators that are always
// inlined, and are in neither of its lists, do not come here.
static Value call_under_autocast(Trace *t, const Op *op, Value args) {
    Autocast autocast = t->autocast;
    t->autocast.is_on = false;
    Value result = trace_call(t, op, autocast_arguments(t, op, args));
    t->autocast = autocast;
    return result;
}

static void refuse_bools(Trace *t, Value args) {
    FOR_EACH (arg, args)
        REQUIRE(!is_tensor(*arg) || dtype_of(*arg) != SJ_BOOL, SJ_ERROR_DTYPE,
                "it takes no bools, but got %s; convert that first", Describe(*arg));
}

// The first complex tensor, literal or dtype among the arguments; may be NULL.
static const Value *find_complex(const Value *value) {
    if (is_complex(*value) || (value->kind == VALUE_DTYPE && dtype_is_complex(value->dtype))) return value;
    const Value *found = NULL;
    for (int i = 0; !found && i < value->count; i++) found = find_complex(&value->items[i]);
    return found;
}

static Value resolved_leaf(Value leaf, void *trace) {
    return resolve_conjugate(trace, leaf);
}

// A host call sees memory, so it gets a copy in place of a conjugate view.
static const Op *form_for_complex(Trace *t, const Op *op, Value args, Value culprit) {
    const Op *form = op->traits & OP_COMPLEX ? op : op->complex_form;
    REQUIRE(form, SJ_ERROR_DTYPE, "%s takes no complex numbers, but got %s", op->name, Describe(culprit));
    for (int i = 0; op->traits & OP_HOST && i < args.count; i++) {
        Value resolved = value_map(t->arena, args.items[i], resolved_leaf, t);
        REQUIRE(!op->parameters[i].is_mutated || value_equal(resolved, args.items[i]), SJ_ERROR_UNSUPPORTED,
                "%s cannot write to a conjugate view", op->name);
        args.items[i] = resolved;
    }
    return form;
}

Value trace_call(Trace *t, const Op *op, Value args) {
    if (t->autocast.is_on && !t->is_untyped && (!(op->traits & OP_INLINE) || autocast_applies(op)))
        return call_under_autocast(t, op, args);
    const Value *culprit = t->is_untyped ? NULL : find_complex(&args);
    if (op->real_form) op = op->real_form; // a graph may be traced again with reals
    if (culprit) op = form_for_complex(t, op, args, *culprit);
    if (!op->compose) t->traits_met |= op->traits;
    Value result;
    if (op->pointwise && op->pointwise->fold(t, op, args.items, &result)) return result;
    if (t->is_untyped) return record_untyped(t, op, args);
    if (op->traits & OP_REFUSES_BOOL) refuse_bools(t, args);
    if (!t->hidden && trace_decompose(t, op, args, &result)) return result;
    bool is_tracked = autograd_tracks(t, op, args);
    if (is_inlined(t, op, args, is_tracked)) return compose(t, op, args);
    if (t->hidden) return record(t, op, args);

    if (op->traits & OP_MUTATES) autograd_before_write(t, op, args, is_tracked);
    result = record(t, op, args);
    autograd_after_call(t, op, args, result, is_tracked);
    return result;
}

Value trace_apply(Trace *t, const Op *op, const Value *args, int count) {
    return trace_call(t, op, op_bind(t->arena, op, args, count));
}

Value trace_infer(Trace *t, const Op *op, Value args) {
    t->hidden++;
    t->inferring++;
    Value result = trace_apply(t, op, args.items, args.count);
    t->inferring--;
    t->hidden--;
    return result;
}
