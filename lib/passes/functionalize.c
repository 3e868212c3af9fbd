// Turns writes into new values.
//
// Each storage has a current value of its root. A write replaces that value, and a view that was made before
// the write is taken anew, as a window on it, when it is next used. Results that alias an input are taken
// from the input itself, after it has been written back.
//
// Inputs that overlap in memory are gathered, before the first write to any of them, into one synthetic root,
// on which they are all windows from then on.
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/retrace.h"

typedef struct Contents {
    Value root;
    const Type *frame; // the layout of `root`, in terms of which windows are given
    int version;       // differs after each write
} Contents;

typedef struct Tracked {
    Contents *contents; // NULL until something writes to its memory
    const Sym *shift;   // turns an offset in the storage into one in the frame; it counts parts
    bool is_written, is_addressed;
} Tracked;

typedef struct Functionalizer {
    Retrace retrace;
    const Graph *graph;
    Tracked *storages;  // by id
    int *versions_seen; // by node id: the version of its storage that its new value reflects
    int versions;
} Functionalizer;

enum { NEVER_SEEN = -1 };

static int version_of(const Functionalizer *f, const Storage *storage) {
    const Contents *contents = f->storages[storage->id].contents;
    return contents ? contents->version : 0;
}

static Type window_in_frame(const Tracked *tracked, const Type *type) {
    Type window = *type;
    window.storage = tracked->contents->frame->storage;
    if (!tracked->shift) return window;
    const Sym *parts = type_in_parts(type, sym_int(type->offset->table, 1));
    REQUIRE(!sym_decide(sym_mod(tracked->shift, parts)), SJ_ERROR_UNSUPPORTED,
            "complex numbers overlap a written input that begins in the middle of one; clone one of them");
    window.offset = sym_add(window.offset, sym_floor_div(tracked->shift, parts));
    return window;
}

static Value read_current(Functionalizer *f, const Type *type) {
    const Tracked *tracked = &f->storages[type->storage->id];
    const Node *root = type->storage->root;
    if (!tracked->contents) return read_window(f->retrace.t, f->retrace.values[root->id], root->type, type);
    Type window = window_in_frame(tracked, type);
    return read_window(f->retrace.t, tracked->contents->root, tracked->contents->frame, &window);
}

static Value current(Value leaf, void *context) {
    Functionalizer *f = context;
    if (is_tensor(leaf)) {
        int id = leaf.node->id, version = version_of(f, type_of(leaf)->storage);
        if (f->versions_seen[id] != version) f->retrace.values[id] = read_current(f, type_of(leaf));
        f->versions_seen[id] = version;
    }
    return retrace_value(&f->retrace, leaf);
}

static Value own_input(const Functionalizer *f, const Input *input) {
    return value_node(f->retrace.t->graph->inputs.items[input->node->input].node);
}

// An input's offset in parts from `start`, the lowest address of any input in its group.
static const Sym *place_in_group(const Functionalizer *f, const Input *member, int64_t start) {
    return sym_int(f->graph->symbols,
                   (member->address - start) / (int64_t)sj_dtype_size(dtype_part(member->node->type->dtype)));
}

static const Sym *span_of(const Type *type) {
    return strides_span(type->offset->table, &type->sizes, &type->strides);
}

// All of a storage that writes may reach. That is its root, unless the root repeats elements, or has gaps
// that windows may look into: then it is the whole stretch from the root's first element to its last.
static const Type *reach_of(const Functionalizer *f, const Storage *storage) {
    const Type *root = storage->root->type;
    if (strides_are_dense(&root->sizes, &root->strides) ||
        (!f->storages[storage->id].is_addressed && strides_are_injective(&root->sizes, &root->strides)))
        return root;
    Type *stretch = arena_copy(f->graph->arena, root, sizeof *root);
    stretch->sizes = (Dims){1, {span_of(root)}};
    stretch->strides = (Dims){1, {sym_int(f->graph->symbols, 1)}};
    return stretch;
}

static void gather_group(Functionalizer *f, const Input *written) {
    Trace *t = f->retrace.t;
    sj_dtype dtype = dtype_part(written->node->type->dtype);
    int64_t start = written->address;
    FOR_EACH (input, f->graph->inputs)
        if (input->group == written->group) start = MIN(start, input->address);
    const Sym *length = sym_int(t->symbols, 0);
    FOR_EACH (input, f->graph->inputs) {
        if (input->group != written->group) continue;
        const Type *type = type_as_pairs(t->arena, input->node->type);
        REQUIRE(type->dtype == dtype, SJ_ERROR_UNSUPPORTED,
                "'%s' is written, and overlaps '%s', which has another dtype; clone one of them",
                written->node->name, input->node->name);
        length = sym_max(length, sym_add(place_in_group(f, input, start), span_of(type)));
    }
    Contents *contents = NEW(t->arena, Contents, Full(((Dims){1, {length}}), 0, dtype));
    contents->frame = type_of(contents->root);
    FOR_EACH (input, f->graph->inputs) {
        if (input->group != written->group) continue;
        const Type *type = type_as_pairs(t->arena, input->node->type);
        const Sym *place = place_in_group(f, input, start);
        Value stretch =
            Call("stepjit.window", as_pairs(t, own_input(f, input)), List(span_of(type)), List(1), 0);
        contents->root = Call("stepjit.overwrite", contents->root, stretch, List(1), place);
        f->storages[type->storage->id].contents = contents;
        f->storages[type->storage->id].shift = sym_sub(place, type->offset);
    }
}

static void replace_contents(Functionalizer *f, const Type *destination, Value source) {
    Trace *t = f->retrace.t;
    const Storage *storage = destination->storage;
    const Input *input = storage_input(f->graph, storage);
    Tracked *tracked = &f->storages[storage->id];
    if (!tracked->contents && input && input->group) gather_group(f, input);
    if (!tracked->contents) {
        const Type *frame = reach_of(f, storage);
        Value root = read_current(f, frame);
        tracked->contents = NEW(t->arena, Contents, root, frame);
    }
    Contents *contents = tracked->contents;
    Type window = window_in_frame(tracked, destination);
    contents->root = write_window(t, contents->root, contents->frame, &window, source);
    contents->version = ++f->versions;
    tracked->is_written = true;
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
    bool is_view = type->kind == TYPE_TENSOR && type->storage->root != node;
    if (is_view && (node->op->traits & OP_ADDRESSES || !is_tensor(node->args.items[0]))) {
        f->versions_seen[node->id] = NEVER_SEEN;
        return;
    }
    retrace_call(&f->retrace, node, value_map(t->arena, node->args, current, f));
    if (type->storage) f->versions_seen[node->id] = version_of(f, type->storage);
}

static void write_back(Functionalizer *f, const Input *input) {
    Trace *t = f->retrace.t;
    const Type *type = input->node->type;
    Tracked *tracked = type->storage ? &f->storages[type->storage->id] : NULL;
    if (!tracked || !tracked->contents) return;
    trace_follow(t, tracked->contents->root.node);
    if (tracked->is_written) {
        const Type *reach = reach_of(f, type->storage);
        Assign(read_window(t, own_input(f, input), type, reach), read_current(f, reach));
    }
    *tracked = (Tracked){NEW(t->arena, Contents, own_input(f, input), type, ++f->versions)};
}

Graph *functionalize(sj_context *context, const Graph *graph) {
    SCRATCH_ARENA(scratch);
    Functionalizer f = {retrace_begin(context, graph), graph,
                        NEW_ARRAY(scratch, Tracked, graph->storage_count),
                        NEW_ARRAY(scratch, int, graph->node_count)};
    Trace *t = f.retrace.t;
    t->graph->relies_on_overlaps = true;
    FOR_NODES (node, graph)
        if (node->op && node->op->traits & OP_ADDRESSES && is_tensor(node->args.items[0]))
            f.storages[type_of(node->args.items[0])->storage->id].is_addressed = true;
    FOR_NODES (node, graph)
        if (node->kind == NODE_CALL) convert_call(&f, node);
    FOR_EACH (input, graph->inputs) write_back(&f, input);
    trace_finish(t, value_map(t->arena, graph_result(graph), current, &f));
    return t->graph;
}
