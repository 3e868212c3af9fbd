// Turns writes into new values.
//
// Each storage has a current value of its root. A write replaces that value, and a view that was made before
// the write is taken anew, as a window on it, when it is next used. Results that alias an input are taken
// from the input itself, after it has been written back.
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/retrace.h"

typedef struct Contents {
    Value root; // None until the first write
    int writes;
} Contents;

typedef struct Functionalizer {
    Retrace retrace;
    Contents *contents; // by storage id
    int *writes_seen;   // by node id: how many writes to its storage its new value reflects
} Functionalizer;

static Value current_root(const Functionalizer *f, const Storage *storage) {
    Value root = f->contents[storage->id].root;
    return is_none(root) ? f->retrace.values[storage->root->id] : root;
}

static Value current(Value leaf, void *context) {
    Functionalizer *f = context;
    if (is_tensor(leaf)) {
        const Storage *storage = type_of(leaf)->storage;
        int id = leaf.node->id, writes = f->contents[storage->id].writes;
        if (f->writes_seen[id] != writes)
            f->retrace.values[id] =
                read_window(f->retrace.t, current_root(f, storage), storage->root->type, type_of(leaf));
        f->writes_seen[id] = writes;
    }
    return retrace_value(&f->retrace, leaf);
}

static void replace_contents(Functionalizer *f, const Type *destination, Value source) {
    const Storage *storage = destination->storage;
    Contents *contents = &f->contents[storage->id];
    contents->root =
        write_window(f->retrace.t, current_root(f, storage), storage->root->type, destination, source);
    contents->writes++;
}

static void convert_call(Functionalizer *f, const Node *node) {
    Trace *t = f->retrace.t;
    ERROR_PLACE(node->site, node->subject);
    trace_follow(t, node);
    const Type *type = node->type;
    if (node->op->traits & OP_MUTATES) {
        INVARIANT(node->op == op_named("aten.copy_.default"));
        replace_contents(f, type, current(node->args.items[1], f));
        return;
    }
    // A window may reach beyond its operand, and an item of a list of views may be stale: take these from the
    // root.
    bool is_view = type->storage && type->storage->root != node;
    if (is_view && (node->op == op_named("stepjit.window.default") || !is_tensor(node->args.items[0]))) {
        f->writes_seen[node->id] = -1;
        return;
    }
    retrace_call(&f->retrace, node, value_map(t->arena, node->args, current, f));
    if (type->storage) f->writes_seen[node->id] = f->contents[type->storage->id].writes;
}

static void write_back(Functionalizer *f, const Input *input, Node *own) {
    Trace *t = f->retrace.t;
    const Storage *storage = input->node->type->storage;
    if (!storage || !f->contents[storage->id].writes) return;
    Contents *contents = &f->contents[storage->id];
    trace_follow(t, contents->root.node);
    Assign(value_node(own), contents->root);
    *contents = (Contents){value_node(own), contents->writes + 1};
}

Graph *functionalize(sj_context *context, const Graph *graph) {
    SCRATCH_ARENA(scratch);
    Functionalizer f = {retrace_begin(context, graph), NEW_ARRAY(scratch, Contents, graph->storage_count),
                        NEW_ARRAY(scratch, int, graph->node_count)};
    Trace *t = f.retrace.t;
    t->graph->relies_on_overlaps = true;
    FOR_NODES (node, graph)
        if (node->kind == NODE_CALL) convert_call(&f, node);
    for (int i = 0; i < graph->inputs.count; i++)
        write_back(&f, &graph->inputs.items[i], t->graph->inputs.items[i].node);
    trace_finish(t, value_map(t->arena, graph_result(graph), current, &f));
    return t->graph;
}
