// Makes each complex value two real ones, its planes, which fuse and vectorise like any others.
//
// A complex tensor that the graph computes has planes of its own, with its strides. One whose memory others
// see, such as an input or a result, is interleaved: its planes are views of pairs of reals. Arithmetic has
// been decomposed by now, so only the primitives that move elements are left to split.
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/retrace.h"

typedef struct Split {
    Value planes[2];
    bool is_conjugate; // the second plane is yet to be negated
    bool is_interleaved;
    Value pairs; // None until they are needed, unless it is interleaved
} Split;

typedef struct Splitter {
    Retrace retrace; // has the values of the nodes that are not complex
    Split *splits;   // by node id
    bool *is_result; // by storage id
} Splitter;

static Split from_pairs(Trace *t, Value pairs) {
    Split split = {.is_interleaved = true, .pairs = pairs};
    int last = rank_of(pairs) - 1;
    for (int part = 0; part < 2; part++)
        split.planes[part] = drop_dims(t, Narrow(pairs, last, part, 1), 1U << last);
    return split;
}

static Value with_last_dim(Trace *t, Value plane) {
    Dims sizes = sizes_of(plane);
    dims_push(&sizes, sym_int(t->symbols, 1));
    return View(plane, sizes);
}

// Of any tensor or number.
static Value plane_of(Splitter *s, Value x, int part) {
    Trace *t = s->retrace.t;
    if (x.kind == VALUE_COMPLEX) return value_real(x.parts[part]);
    if (!is_complex(x)) {
        x = retrace_value(&s->retrace, x);
        return part == 0 ? x : is_tensor(x) ? zeros_like(t, x) : Lift(0);
    }
    const Split *split = &s->splits[x.node->id];
    return part && split->is_conjugate ? Neg(split->planes[1]) : split->planes[part];
}

static Value interleave(Splitter *s, Value z) {
    Trace *t = s->retrace.t;
    const Type *type = type_of(z);
    Order order = order_of_strides(&type->sizes, &type->strides, 1), back = order_inverse(&order);
    Value planes = value_nest(t->arena, VALUE_LIST, NULL, 2);
    for (int part = 0; part < 2; part++)
        planes.items[part] = with_last_dim(t, permute(t, plane_of(s, z, part), order));
    back.at[back.rank++] = order.rank;
    return permute(t, Call("stepjit.concatenate", planes, order.rank), back);
}

// The memory of a complex node. Those that share a storage get views of the same pairs.
static Value pairs_of(Splitter *s, Value z) {
    Trace *t = s->retrace.t;
    if (!is_complex(z)) return retrace_value(&s->retrace, z);
    Value *pairs = &s->splits[z.node->id].pairs;
    if (!is_none(*pairs)) return *pairs;
    Node *root = type_of(z)->storage->root;
    const Type *frame = type_as_pairs(t->arena, root->type);
    if (root == z.node) return *pairs = with_strides(t, interleave(s, z), frame->strides);
    return *pairs = read_window(t, pairs_of(s, value_node(root)), frame, type_as_pairs(t->arena, type_of(z)));
}

// The elements of a complex node as pairs, in any layout.
static Value elements_of(Splitter *s, Value z) {
    const Split *split = &s->splits[z.node->id];
    return split->is_interleaved && !split->is_conjugate ? pairs_of(s, z) : interleave(s, z);
}

// A view of the planes, or of the pairs if it addresses their memory.
static Split split_view(Splitter *s, const Node *node) {
    Trace *t = s->retrace.t;
    Value source = node->args.items[0];
    Split split = s->splits[source.node->id];
    if (node->op->traits & OP_ADDRESSES && split.is_interleaved)
        return from_pairs(t, read_window(t, pairs_of(s, source), type_as_pairs(t->arena, type_of(source)),
                                         type_as_pairs(t->arena, node->type)));
    for (int part = 0; part < 2; part++) {
        Value args = retrace_value(&s->retrace, node->args);
        args.items[0] = split.planes[part];
        split.planes[part] = trace_call(t, node->op, args);
    }
    split.pairs = NONE;
    return split;
}

// The rules for the primitives that make a complex tensor give one of its planes, in any layout.
typedef Value PlaneRule(Splitter *s, const Node *node, int part);

static Value joined_plane(Splitter *s, const Node *node, int part) {
    Trace *t = s->retrace.t;
    Value plane = retrace_value(&s->retrace, node->args.items[part]);
    return dims_same(&type_of(plane)->sizes, &node->type->sizes) ? plane : Expand(plane, node->type->sizes);
}

static Value converted_plane(Splitter *s, const Node *node, int part) {
    return cast(s->retrace.t, plane_of(s, node->args.items[0], part), dtype_part(node->type->dtype));
}

static Value filled_plane(Splitter *s, const Node *node, int part) {
    return full(s->retrace.t, node->type->sizes, plane_of(s, node->args.items[0], part),
                dtype_part(node->type->dtype));
}

static Value concatenated_plane(Splitter *s, const Node *node, int part) {
    Trace *t = s->retrace.t;
    Value pieces = value_copy(t->arena, node->args.items[0]);
    FOR_EACH (piece, pieces) *piece = plane_of(s, *piece, part);
    return Call("stepjit.concatenate", pieces, node->args.items[1]);
}

static Value overwritten_plane(Splitter *s, const Node *node, int part) {
    Trace *t = s->retrace.t;
    const Value *args = node->args.items;
    Value self = with_strides(t, plane_of(s, args[0], part), node->type->strides);
    return Call("stepjit.overwrite", self, plane_of(s, args[1], part), args[2], args[3]);
}

// NULL for any other operator.
static PlaneRule *rule_for(Node *node) {
    static const struct {
        const char *name;
        PlaneRule *rule;
    } rules[] = {
        {"aten.complex.default", joined_plane},
        {"stepjit.convert.default", converted_plane},
        {"stepjit.copy.default", converted_plane},
        {"stepjit.full.default", filled_plane},
        {"stepjit.concatenate.default", concatenated_plane},
        {"stepjit.overwrite.default", overwritten_plane},
    };
    for (int i = 0; i < COUNT_OF(rules); i++)
        if (calls(value_node(node), rules[i].name)) return rules[i].rule;
    return NULL;
}

static Split split_fresh(Splitter *s, const Node *node, PlaneRule *rule) {
    Trace *t = s->retrace.t;
    const Type *type = node->type;
    Value first = node->args.items[0];
    const Split *source = is_tensor(first) && is_complex(first) ? &s->splits[first.node->id] : NULL;
    // A copy that repeats elements has the strides of its operand, and nothing writes to either any more.
    if (source && node->op->traits & OP_COPY && !strides_are_injective(&type->sizes, &type->strides))
        return *source;
    bool has_pairs = source && source->is_interleaved && !source->is_conjugate;
    const Type *pairs = type_as_pairs(t->arena, type);
    if (has_pairs && node->op->traits & OP_ADDRESSES) { // so that a part of an input is written in place
        Dims strides = as_dims(t, node->args.items[2]);
        const Type *window =
            view_of(t, type, &type_of(node->args.items[1])->sizes, &strides, as_sym(t, node->args.items[3]));
        return from_pairs(t,
                          write_window(t, with_strides(t, pairs_of(s, first), pairs->strides), pairs,
                                       type_as_pairs(t->arena, window), elements_of(s, node->args.items[1])));
    }
    Split split = {0};
    for (int part = 0; part < 2; part++)
        split.planes[part] = with_strides(t, rule(s, node, part), type->strides);
    if (has_pairs && node->op->traits & OP_COPY)
        split.pairs = Call("stepjit.copy", pairs_of(s, first), pairs->strides);
    return split;
}

// As a complex tensor of the new graph, for those who see its memory.
static Value whole_of(Value leaf, void *splitter) {
    Splitter *s = splitter;
    Trace *t = s->retrace.t;
    if (!is_tensor(leaf) || !is_complex(leaf)) return retrace_value(&s->retrace, leaf);
    return Call("aten.view_as_complex", pairs_of(s, leaf));
}

static Split split_complex_node(Splitter *s, Node *node) {
    Trace *t = s->retrace.t;
    Value value = value_node(node), first = node->args.count ? node->args.items[0] : NONE;
    if (calls(value, "aten.view_as_complex.default")) return from_pairs(t, retrace_value(&s->retrace, first));
    if (calls(value, "stepjit.conjugate.default")) {
        Split split = s->splits[first.node->id];
        split.is_conjugate = !split.is_conjugate;
        return split;
    }
    if (node->op->traits & OP_MUTATES) { // through a copy, so that cse may share the pairs with other users
        Value destination = pairs_of(s, first), contents = pairs_of(s, node->args.items[1]);
        return from_pairs(t,
                          Assign(destination, Call("stepjit.copy", contents, type_of(destination)->strides)));
    }
    if (rule_for(node)) return split_fresh(s, node, rule_for(node));
    if (is_complex(first) && node->op->traits & OP_ALIASES) return split_view(s, node);
    return from_pairs(
        t, as_pairs(t, retrace_call(&s->retrace, node, value_map(t->arena, node->args, whole_of, s))));
}

// The complex tensor of which a node takes just one part, through view_as_real; or else None.
static Value source_of_part(const Splitter *s, Node *node) {
    const Value *args = node->args.items;
    if (!calls(value_node(node), "stepjit.narrow.default") || !calls(args[0], "aten.view_as_real.default") ||
        s->is_result[node->type->storage->id])
        return NONE;
    int rank = node->type->sizes.rank;
    bool takes_one = as_dim(args[1], rank) == rank - 1 && is_literal_number(args[2]) && value_is(args[3], 1);
    return takes_one ? args[0].node->args.items[0] : NONE;
}

// A plane in the place of a real tensor. If that is among the results, it must have memory of its own.
static Value laid_out_as(Splitter *s, Value plane, const Type *type) {
    Trace *t = s->retrace.t;
    return s->is_result[type->storage->id] ? Call("stepjit.copy", plane, type->strides)
                                           : with_strides(t, plane, type->strides);
}

// For a node that is not complex, though its operands may be.
static Value value_of(Splitter *s, Node *node) {
    Trace *t = s->retrace.t;
    Value value = value_node(node), first = node->args.count ? node->args.items[0] : NONE;
    if (!is_none(source_of_part(s, node)))
        return with_last_dim(t,
                             plane_of(s, source_of_part(s, node), (int)node->args.items[2].number.integer));
    if (calls(value, "aten.view_as_real.default")) return pairs_of(s, first);
    if (calls(value, "stepjit.parts.default")) {
        Value planes = value_nest(t->arena, VALUE_TUPLE, NULL, 2);
        for (int part = 0; part < 2; part++)
            planes.items[part] = laid_out_as(s, plane_of(s, first, part), node->type->items[part]);
        return planes;
    }
    if (!is_complex(first) || !rule_for(node))
        return retrace_call(&s->retrace, node, value_map(t->arena, node->args, whole_of, s));
    Value converted = rule_for(node)(s, node, 0); // to reals, or to whether either part is other than 0
    if (node->type->dtype == SJ_BOOL) converted = Or(converted, rule_for(node)(s, node, 1));
    return laid_out_as(s, converted, node->type);
}

static void mark_results(Splitter *s, Value result) {
    for (int i = 0; i < result.count; i++) mark_results(s, result.items[i]);
    if (is_stored(result)) s->is_result[type_of(result)->storage->id] = true;
}

static bool has_complex(const Graph *graph) {
    FOR_NODES (node, graph)
        if (is_complex(value_node(node)) || (node->op && node->args.count && is_complex(node->args.items[0])))
            return true;
    return false;
}

Graph *split_complex(sj_context *context, Graph *graph) {
    if (!has_complex(graph)) return graph;
    SCRATCH_ARENA(scratch);
    Splitter s = {retrace_begin(context, graph), NEW_ARRAY(scratch, Split, graph->node_count),
                  NEW_ARRAY(scratch, bool, graph->storage_count)};
    Trace *t = s.retrace.t;
    mark_results(&s, graph_result(graph));
    FOR_EACH (input, graph->inputs)
        if (is_complex(value_node(input->node)))
            s.splits[input->node->id] = from_pairs(t, as_pairs(t, s.retrace.values[input->node->id]));
    FOR_NODES (node, graph) {
        if (node->kind != NODE_CALL) continue;
        ERROR_PLACE(node->site, node->subject);
        trace_follow(t, node);
        if (is_complex(value_node(node)))
            s.splits[node->id] = split_complex_node(&s, node);
        else
            s.retrace.values[node->id] = value_of(&s, node);
    }
    trace_finish(t, value_map(t->arena, graph_result(graph), whole_of, &s));
    eliminate_dead_code(t->graph);
    return t->graph;
}
