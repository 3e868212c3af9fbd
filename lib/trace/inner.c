// Records a function in the running trace, and then moves its nodes into an inner graph.
#include "lib/trace/inner.h"

#include "lib/graph/subgraph.h"
#include "lib/trace/autograd.h"
#include "lib/trace/call.h"
#include "lib/trace/replay.h"

// Stand-ins

static const Op stand_in_operator = {.name = "an argument of a branch or a loop", .traits = OP_EFFECT};

static Value add_stand_in(Trace *t, TypeKind kind, sj_dtype dtype, Dims sizes) {
    Dims strides = strides_contiguous(&sizes);
    Node *node = trace_add_node(t, NODE_CALL, graph_new_type(t->graph, kind, dtype, &sizes, &strides));
    node->op = &stand_in_operator;
    node->args = (Value){VALUE_TUPLE};
    node->type->storage->root = node;
    return value_node(node);
}

Value trace_stand_in(Trace *t, sj_dtype dtype, Dims sizes) {
    t->hidden++;
    Value x = add_stand_in(t, TYPE_TENSOR, dtype, sizes);
    t->hidden--;
    return x;
}

static Value parameter_like(Value x, void *trace) {
    Trace *t = trace;
    if (is_none(x)) return x;
    if (is_number(x))
        return add_stand_in(t, TYPE_NUMBER, dtype_widest(dtype_category(dtype_of(x))), (Dims){0});
    Value parameter = add_stand_in(t, TYPE_TENSOR, dtype_of(x), sizes_of(x));
    if (dtype_is_real(dtype_of(x))) autograd_make_leaf(t, parameter.node);
    return parameter;
}

// Running a function

typedef struct Outside {
    Trace *t;
    int inferring, first_writable;
} Outside;

static void go_outside(const Outside *outside) {
    outside->t->inferring = outside->inferring;
    outside->t->first_writable = outside->first_writable;
    outside->t->inner_depth--;
}

Value trace_without_effects(Trace *t, InnerBody *body, Value parameters, void *user) {
    REQUIRE(t->inner_depth + 1 < MAX_GRAPH_DEPTH, SJ_ERROR_UNSUPPORTED,
            "branches and loops are nested more than %d deep", MAX_GRAPH_DEPTH - 1);
    Outside outside = {t, t->inferring++, t->first_writable};
    t->inner_depth++;
    t->first_writable = t->graph->storage_count;
    DEFER(go_outside, &outside);
    return body(t, parameters, user);
}

// Taking its nodes out of the trace

typedef struct Recording {
    Value parameters, result;
    Vec(Node *) nodes;
} Recording;

// The values of the trace that the functions use, each once.
typedef struct Closure {
    Trace *t;
    Vec(Value) values;
    Table positions; // Node or Sym -> int
} Closure;

// A node that has been taken out is hidden.
static const void *outer_identity(Value leaf) {
    if (leaf.kind == VALUE_SYM) return leaf.sym;
    return leaf.kind == VALUE_NODE && !leaf.node->is_hidden ? leaf.node : NULL;
}

static void close_over(Closure *closure, Value value) {
    FOR_EACH (item, value) close_over(closure, *item);
    const void *identity = outer_identity(value);
    if (!identity || map_get(&closure->positions, identity)) return;
    Arena *arena = closure->t->arena;
    map_set(arena, &closure->positions, identity, NEW(arena, int, closure->values.count));
    PUSH(arena, closure->values, value_keyed(NULL, value));
}

// Whether autograd made this node to save an outer tensor or to renew an outer view's history. It does so
// where it first needs to, which may be inside the function. The outer trace goes on using such nodes, so
// they stay in it.
static bool serves_the_tape(const Node *node) {
    Value first = node->args.count ? node->args.items[0] : NONE;
    bool is_copy = node->op->infer && node->op->traits & (OP_COPY | OP_ADDRESSES);
    if (!node->is_auxiliary || !is_copy || !outer_identity(first)) return false;
    for (int i = 1; i < node->args.count; i++)
        if (node->args.items[i].kind == VALUE_NODE) return false;
    return true;
}

// Views are chosen for the stand-ins' strides, which the arguments need not have.
static Value made_contiguous(Value x, void *trace) {
    Trace *t = trace;
    return is_tensor(x) ? Call("aten.clone", x, value_name("torch.contiguous_format")) : x;
}

static Recording record_function(Closure *closure, Value like, const InnerFunction *function) {
    Trace *t = closure->t;
    const Node *last_before = t->graph->last;
    int auxiliary = t->auxiliary, leaves = t->leaves.count;
    bool grad_enabled = t->grad_enabled;
    t->auxiliary = 0;
    Recording recording = {value_map(t->arena, like, parameter_like, t)};
    t->inferring++;
    t->grad_enabled = true;
    Value arguments = value_map(t->arena, recording.parameters, made_contiguous, t);
    t->grad_enabled = grad_enabled;
    t->inferring--;
    recording.result = trace_without_effects(t, function->body, arguments, function->user);
    t->auxiliary = auxiliary;
    t->grad_enabled = grad_enabled;

    for (Node *node = last_before ? last_before->next : t->graph->first; node; node = node->next) {
        if (node->kind != NODE_CALL) continue;
        if (serves_the_tape(node)) {
            trace_catch_up(t, node);
            continue;
        }
        close_over(closure, node->args);
        graph_unlink(t->graph, node);
        node->is_hidden = true;
        if (node->op != &stand_in_operator) PUSH(t->arena, recording.nodes, node);
    }
    close_over(closure, recording.result);
    for (int i = leaves; i < t->leaves.count; i++)
        if (!t->leaves.items[i]->is_hidden) t->leaves.items[leaves++] = t->leaves.items[i];
    t->leaves.count = leaves;
    return recording;
}

// Making a graph of them

typedef struct Builder {
    Replay replay;
    const Closure *closure;
    const Value *closed; // the graph's parameters for the closure's values
    Table copies;        // of the nodes
} Builder;

static Value copy_of(Builder *b, Value value) {
    const char *key = replay_string(&b->replay, value.key);
    const void *identity = outer_identity(value);
    if (identity) return value_keyed(key, b->closed[*(int *)map_get(&b->closure->positions, identity)]);
    if (value.kind == VALUE_NODE) return value_keyed(key, *(Value *)map_get(&b->copies, value.node));
    if (!is_nest(value)) return replay_translate(&b->replay, value);
    Value copy = value_nest(b->replay.t->arena, value.kind, NULL, value.count);
    for (int i = 0; i < value.count; i++) copy.items[i] = copy_of(b, value.items[i]);
    return value_keyed(key, copy);
}

static Value build_graph(const Closure *closure, const Recording *recording, const char *name) {
    SCRATCH_ARENA(scratch);
    Subgraph *subgraph = subgraph_create(closure->t->arena, closure->t->context);
    Trace *t = trace_create(closure->t->context, subgraph->owner->graph);
    t->is_untyped = true;
    t->graph->name = arena_string(t->arena, name);
    int count = recording->parameters.count;
    Value placeholders = trace_untyped_arguments(t, count + closure->values.count);
    Builder b = {{t}, closure, placeholders.items + count};
    for (int i = 0; i < count; i++)
        if (!is_none(recording->parameters.items[i]))
            map_set(scratch, &b.copies, recording->parameters.items[i].node, &placeholders.items[i]);
    FOR_EACH (each, recording->nodes) {
        const Node *node = *each;
        trace_set_place(t, (sj_site){replay_string(&b.replay, node->site.file), node->site.line},
                        replay_string(&b.replay, node->subject));
        t->grad_enabled = !node->is_untracked;
        t->auxiliary = node->is_auxiliary;
        Value copy = replay_call(&b.replay, node, copy_of(&b, node->args));
        map_set(scratch, &b.copies, node, arena_copy(scratch, &copy, sizeof copy));
    }
    trace_finish(t, copy_of(&b, recording->result));
    trace_forget(t);
    return value_subgraph(subgraph);
}

Value trace_inner_functions(Trace *t, Value like, InnerFunction *functions, int count) {
    REQUIRE(!t->is_untyped && !t->hidden && !t->before, SJ_ERROR_UNSUPPORTED,
            "a branch or a loop cannot be recorded in a sketch, an edit or a pause");
    Closure closure = {t};
    Recording *recordings = NEW_ARRAY(t->arena, Recording, count);
    for (int i = 0; i < count; i++) recordings[i] = record_function(&closure, like, &functions[i]);
    for (int i = 0; i < count; i++)
        functions[i].graph = build_graph(&closure, &recordings[i], functions[i].name);
    return value_nest(t->arena, VALUE_TUPLE, closure.values.items, closure.values.count);
}
