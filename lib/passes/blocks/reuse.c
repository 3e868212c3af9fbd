// Lets a loop take from an earlier one what it would compute again, as the loop of a gradient does.
//
// Where a turn has the slices and the other operands that the earlier loop had in the same turn, equal nodes
// have equal values. The earlier loop then stacks the products among those, unless it already stacks what
// follows from them.
#include "lib/passes/blocks/turns.h"

typedef struct Matching {
    const LoopPlan *earlier, *later;
    Node **equals; // by the later turn's node ids: the earlier turn's node with the same value, or NULL
} Matching;

static Node *node_of(Value x) {
    return x.kind == VALUE_NODE ? x.node : NULL;
}

// The earlier turn's node for a slice of this sequence, if it is one of that loop's stacks.
static Node *stacked_as(const LoopPlan *earlier, Value sequence) {
    const Node *item = node_of(uncopied(sequence));
    if (!item || !is_item(item) || item->args.items[0].node != earlier->node) return NULL;
    int64_t index = item->args.items[1].number.integer - earlier->turn.carried_count;
    return index < 0 ? NULL : node_of(earlier->turn.results.items[index]);
}

static Node *taken_as(Value operands, const Value *inputs, Value operand) {
    for (int i = 0; i < operands.count; i++)
        if (value_equal(uncopied(operands.items[i]), uncopied(operand)) && node_of(inputs[i]))
            return inputs[i].node;
    return NULL;
}

// False unless the later loop goes over a stack of the earlier one, and so has the same turns.
static bool match_inputs(const Matching *m) {
    Loop theirs = m->earlier->iteration.loop, ours = m->later->iteration.loop;
    const Value *slices = m->earlier->turn.inputs.items + theirs.carried.count,
                *own = m->later->turn.inputs.items + ours.carried.count;
    bool takes_a_stack = false;
    FOR_EACH (sequence, ours.sequences) {
        Node *input = node_of(*own++), *stacked = stacked_as(m->earlier, *sequence);
        takes_a_stack |= stacked != NULL;
        Node *equal = stacked ? stacked : taken_as(theirs.sequences, slices, *sequence);
        // Some operators address their operand's memory, so the strides must agree too.
        if (input && equal && dims_same(&input->type->strides, &equal->type->strides))
            m->equals[input->id] = equal;
    }
    FOR_EACH (other, ours.others) {
        Node *input = node_of(*own++);
        if (input) m->equals[input->id] = taken_as(theirs.others, slices + theirs.sequences.count, *other);
    }
    return takes_a_stack;
}

static Value unaliased(Value x) {
    while (calls(x, "aten.alias.default") || calls(x, "aten.detach.default")) x = x.node->args.items[0];
    return x;
}

static bool are_equal(const Matching *m, Value ours, Value theirs) {
    ours = unaliased(ours), theirs = unaliased(theirs);
    if (ours.kind == VALUE_NODE) return theirs.kind == VALUE_NODE && m->equals[ours.node->id] == theirs.node;
    if (!is_nest(ours) || !is_nest(theirs) || ours.count != theirs.count) return value_equal(ours, theirs);
    for (int i = 0; i < ours.count; i++)
        if (!are_equal(m, ours.items[i], theirs.items[i])) return false;
    return true;
}

static void match_calls(const Matching *m) {
    FOR_NODES (ours, m->later->turn.graph) {
        if (ours->kind != NODE_CALL) continue;
        FOR_NODES (theirs, m->earlier->turn.graph)
            if (theirs->op == ours->op && are_equal(m, ours->args, theirs->args))
                m->equals[ours->id] = theirs;
    }
}

static bool is_worth_keeping(const LoopPlan *earlier, Node *node) {
    const Turn *turn = &earlier->turn;
    if (!turn->waits[node->id] || turn->rows.roles[node->id] != ROLE_ROWS) return false;
    for (int i = 0; i < turn->results.count; i++)
        if (earlier->is_used.items[turn->carried_count + i] && node_of(turn->results.items[i]) == node)
            return true;
    return is_matrix_product(node);
}

void reuse_stacks(Arena *arena, Trace *t, LoopPlan *earlier, LoopPlan *later) {
    Turn *turn = &earlier->turn;
    const Graph *graph = later->turn.graph;
    Matching m = {earlier, later, NEW_ARRAY(arena, Node *, graph->node_count)};
    const Sym *units = later->turn.rows.units;
    if (!units || !turn->rows.units || !sym_same(units, turn->rows.units) || !match_inputs(&m)) return;
    match_calls(&m);
    bool *is_needed = NEW_ARRAY(arena, bool, graph->node_count);
    mark_nodes(is_needed, graph_result(graph));
    for (const Node *node = graph->last; node; node = node->previous) {
        if (node->kind != NODE_CALL || !is_needed[node->id] || later->known[node->id]) continue;
        Node *equal = m.equals[node->id];
        if (!equal || later->turn.rows.roles[node->id] != ROLE_ROWS || !is_worth_keeping(earlier, equal)) {
            mark_nodes(is_needed, node->args);
            continue;
        }
        turn->results = Joined(turn->results, Tuple(value_node(equal)));
        PUSH(arena, earlier->is_used, true);
        later->known[node->id] = NEW_ARRAY(arena, Value, 1);
        PUSH(arena, earlier->kept, later->known[node->id]);
    }
}
