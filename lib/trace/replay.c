// Replays a graph's calls in a trace. fit.c checks its inputs.
#include "lib/trace/replay.h"

#include "lib/graph/subgraph.h"
#include "lib/trace/call.h"
#include "lib/trace/leaf.h"

const char *replay_string(Replay *replay, const char *text) {
    if (!text) return NULL;
    const char *copy = map_get(&replay->strings, text);
    if (!copy) map_set(replay->t->arena, &replay->strings, text, copy = arena_string(replay->t->arena, text));
    return copy;
}

Value replay_translate(Replay *replay, Value value) {
    const char *key = replay_string(replay, value.key);
    if (value.kind == VALUE_NODE) return value_keyed(key, replay->values[value.node->id]);
    if (value.kind == VALUE_SYM)
        return value_keyed(key, value_sym(bindings_apply(&replay->bindings, value.sym)));
    subgraph_keep(replay->t->arena, value);
    Value copy = is_nest(value) ? value_nest(replay->t->arena, value.kind, NULL, value.count) : value;
    if (value.kind == VALUE_STRING || value.kind == VALUE_NAME) copy.text = replay_string(replay, value.text);
    if (value.kind == VALUE_COMPLEX) copy = value_complex(replay->t->arena, value.parts[0], value.parts[1]);
    for (int i = 0; i < value.count; i++) copy.items[i] = replay_translate(replay, value.items[i]);
    return value_keyed(key, copy);
}

bool may_copy_views(const Graph *graph) {
    return !graph_is_typed(graph) && !graph_has_trait(graph, OP_MUTATES);
}

// Handles two views that PyTorch could take and stepjit may have to copy: a `view`, since a graph's text
// seldom gives its inputs' strides, and a `select` at a computed index, since no view can start at a position
// that is data. Returns false for any other call.
static bool take_view_or_copy(Trace *t, const Op *op, Value args, Value *result) {
    const Value *arg = args.items;
    if (op == op_named("aten.view.default") || op == op_named("aten._unsafe_view.default")) {
        *result = Reshape(arg[0], arg[1]);
        return true;
    }
    if (op != op_named("aten.select.int") || !is_stored(arg[2]) || is_tensor(arg[2])) return false;
    Value index = Full((Dims){0}, arg[2], SJ_I64);
    *result = Call("aten.index.Tensor", Call("aten.movedim.int", arg[0], arg[1], 0), List(index));
    return true;
}

Value replay_call(Replay *replay, const Node *node, Value args) {
    Trace *t = replay->t;
    Value result;
    if (replay->may_copy_views && take_view_or_copy(t, node->op, args, &result)) return result;
    if (!(node->op->traits & OP_UNKNOWN)) return trace_apply(t, node->op, args.items, args.count);
    // Its name may have been registered since, with a schema that takes the arguments as they were written.
    args = as_written(t->arena, node->op, args);
    const Op *op = op_lookup(t->context, node->op->name);
    return trace_apply(t, op ? op : op_unknown(t->arena, node->op->name, args.items, args.count), args.items,
                       args.count);
}

static void replay_node(Replay *replay, const Node *node, const char *outer_range) {
    Trace *t = replay->t;
    sj_site site =
        node->site.file ? (sj_site){replay_string(replay, node->site.file), node->site.line} : t->site;
    const char *subject = replay_string(replay, node->subject ? node->subject : node->op->short_name);
    ERROR_PLACE(site, subject);
    trace_set_place(t, site, subject);
    if (node->range)
        t->replayed_range = range_within(t->arena, outer_range, replay_string(replay, node->range));
    bool was_enabled = t->grad_enabled;
    t->grad_enabled &= !node->is_untracked;
    Value args = replay_translate(replay, node->args);
    replay->values[node->id] = (replay->visit ? replay->visit : replay_call)(replay, node, args);
    bindings_note_result(&replay->bindings, node, replay->values[node->id]);
    if (node->is_untracked) t->grad_enabled = was_enabled;
}

Value replay_run(Replay *replay, Value args) {
    Trace *t = replay->t;
    const Graph *graph = replay->graph;
    replay->values = NEW_ARRAY(t->arena, Value, graph->node_count);
    replay->bindings = bindings_create(t->arena, graph->symbols, t->symbols);
    replay_bind_inputs(replay, args);
    replay->may_copy_views = !t->is_untyped && may_copy_views(graph);
    t->graph->relies_on_overlaps |= graph->relies_on_overlaps;

    sj_site site = t->site;
    const char *subject = t->subject, *range = trace_range(t), *replayed_range = t->replayed_range;
    bool grad_enabled = t->grad_enabled; // a graph may switch these two, but only for itself
    Autocast autocast = t->autocast;
    FOR_NODES (node, graph) {
        if (node->kind != NODE_CALL) continue;
        replay_node(replay, node, range);
        trace_set_place(t, site, subject);
        t->replayed_range = replayed_range;
    }
    t->grad_enabled = grad_enabled;
    t->autocast = autocast;
    return replay_translate(replay, graph_result(graph));
}

Value graph_replay(Trace *t, const Graph *graph, Value args) {
    return replay_run(&(Replay){t, graph}, args);
}
