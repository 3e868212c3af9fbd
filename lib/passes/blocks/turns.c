// Traces a loop's body, and finds out whether each row of a batch goes through it on its own.
#include "lib/passes/blocks/turns.h"

#include "lib/passes/passes.h"

static Value placeholder_for(Trace *t, Value x, bool is_sliced) {
    if (x.kind != VALUE_NODE) return x;
    Dims sizes = sizes_of(x);
    if (is_sliced) dims_remove(&sizes, 0);
    Dims strides = strides_contiguous(&sizes);
    Node like = {NODE_PLACEHOLDER,
                 .type = graph_new_type(t->graph, type_of(x)->kind, dtype_of(x), &sizes, &strides)};
    return value_node(trace_copy_input(t, &(Input){&like}));
}

static Value own_input(Value old, void *graph) {
    return old.kind == VALUE_NODE ? value_node(((Graph *)graph)->inputs.items[old.node->input].node) : old;
}

Value uncopied(Value x) {
    while (is_tensor(x) && x.node->op && x.node->op->traits & OP_COPY) x = x.node->args.items[0];
    return x;
}

void mark_nodes(bool *marks, Value value) {
    if (value.kind == VALUE_NODE) marks[value.node->id] = true;
    FOR_EACH (item, value) mark_nodes(marks, *item);
}

static int count_uses(const Graph *graph, const Node *used) {
    int uses = 0;
    FOR_NODES (node, graph) uses += value_uses(node->args, used);
    return uses;
}

// What the turn adds to a carried value that it does not otherwise use, or None.
static Value added_term(const Graph *graph, const Carried *carried) {
    Value sum = carried->after;
    if (!calls(sum, "aten.add.Tensor") || !value_is(sum.node->args.items[2], 1) ||
        count_uses(graph, carried->before.node) != 1 || count_uses(graph, sum.node) != 1)
        return NONE;
    const Value *args = sum.node->args.items;
    for (int i = 0; i < 2; i++)
        if (value_equal(args[i], carried->before) && is_tensor(args[!i]) && args[!i].node != args[i].node &&
            dtype_is_real(dtype_of(sum)) && dims_same(&type_of(args[!i])->sizes, &type_of(sum)->sizes))
            return args[!i];
    return NONE;
}

// Whether it is linear in sums over the rows, so that those can be taken over all turns first.
static bool is_made_of_totals(const Rows *rows, Value x) {
    if (role_of(rows, x) != ROLE_AFTER) return role_of(rows, x) == ROLE_TOTAL;
    const Value *args = x.node->args.items;
    if (calls(x, "aten.add.Tensor") || calls(x, "aten.sub.Tensor"))
        return is_made_of_totals(rows, args[0]) && is_made_of_totals(rows, args[1]);
    if (calls(x, "stepjit.overwrite.default"))
        return calls(args[0], "stepjit.full.default") && value_is(args[0].node->args.items[0], 0) &&
               is_made_of_totals(rows, args[1]);
    bool scales =
        (calls(x, "aten.mul.Tensor") || calls(x, "aten.div.Tensor")) && role_of(rows, args[1]) == ROLE_BEFORE;
    bool is_linear = scales || x.node->op->traits & (OP_ALIASES | OP_COPY) || calls(x, "aten.neg.default") ||
                     (calls(x, "stepjit.convert.default") && dtype_is_real(dtype_of(x)));
    return is_linear && is_made_of_totals(rows, args[0]);
}

static bool has_rows(const Turn *turn, Value x) {
    return is_tensor(x) && rank_of(x) && sym_same(size_of(x, 0), turn->rows.units);
}

static bool is_in_rows(const Turn *turn, Value x) {
    return is_none(x) || (has_rows(turn, x) && role_of(&turn->rows, x) <= ROLE_ROWS);
}

static bool mark_input(Turn *turn, Value input, bool waits) {
    if (is_none(input)) return true;
    if (!turn->rows.units && is_tensor(input) && rank_of(input)) turn->rows.units = size_of(input, 0);
    turn->rows.roles[input.node->id] = ROLE_ROWS;
    turn->waits[input.node->id] = waits;
    return turn->rows.units && has_rows(turn, input);
}

static bool follow_rows(Turn *turn, int sequence_count) {
    SCRATCH_ARENA(scratch);
    for (int i = 0; i < turn->carried_count + sequence_count; i++) {
        bool is_carried = i < turn->carried_count;
        if ((!is_carried || is_none(turn->carried[i].term)) &&
            !mark_input(turn, turn->inputs.items[i], is_carried))
            return false;
    }
    if (!turn->rows.units || turn->rows.units->hint.integer < 1) return false;
    FOR_NODES (node, turn->graph) {
        if (node->kind != NODE_CALL) continue;
        Slots operands = {0};
        value_find_nodes(scratch, &node->args, &operands);
        turn->rows.roles[node->id] = find_role(&turn->rows, node, &operands);
        FOR_EACH (operand, operands) turn->waits[node->id] |= turn->waits[(*operand)->node->id];
    }
    for (Carried *carried = turn->carried; carried < turn->carried + turn->carried_count; carried++) {
        if (is_made_of_totals(&turn->rows, carried->term)) continue;
        if (!is_none(carried->term)) { // each row adds to its own
            if (!mark_input(turn, carried->before, true) || !is_in_rows(turn, carried->term)) return false;
            turn->rows.roles[carried->after.node->id] = ROLE_ROWS,
            turn->waits[carried->after.node->id] = true;
            carried->term = NONE;
        }
        if (!is_in_rows(turn, carried->after)) return false;
    }
    FOR_EACH (result, turn->results) {
        for (int i = 0; i < turn->carried_count; i++)
            if (!is_none(turn->carried[i].term) && value_equal(*result, turn->carried[i].before))
                return false;
        if (!is_in_rows(turn, *result)) return false;
    }
    return true;
}

// Whether the size of a row depends on a symbol. A kernel for blocks of rows would fix that.
static bool has_symbolic_rows(const Turn *turn) {
    FOR_NODES (node, turn->graph) {
        if (!node->type || !node->type->storage) continue;
        Role role = turn->rows.units ? turn->rows.roles[node->id] : ROLE_BEFORE;
        const Sym *count = numel_of(value_node(node));
        if (role == ROLE_ROWS || role == ROLE_TRANSPOSED) count = sym_exact_div(count, turn->rows.units);
        if (!count || !sym_is_constant(count)) return true;
    }
    return false;
}

// The inputs, but for the slices of a constant, such as the gradient of a stack that nothing has used.
static Value with_constants(Trace *t, Loop loop, Value inputs) {
    Value operands = Joined(inputs), *slice = operands.items + loop.carried.count;
    for (int i = 0; i < loop.sequences.count; i++) {
        Value whole = uncopied(loop.sequences.items[i]);
        if (calls(whole, "stepjit.full.default") && is_static_number(whole.node->args.items[0]))
            slice[i] =
                Expand(Full((Dims){0}, whole.node->args.items[0], dtype_of(whole)), sizes_of(slice[i]));
    }
    return operands;
}

bool trace_turn(Arena *arena, Trace *outer, const Iteration *iteration, OpFilter *decomposes, Turn *turn) {
    Loop loop = iteration->loop;
    Trace *t = trace_create(outer->context, graph_create(outer->arena, outer->symbols));
    t->decomposes = decomposes;
    Value inputs = Joined(loop.carried, loop.sequences, loop.others);
    int carried = loop.carried.count;
    for (int i = 0; i < inputs.count; i++)
        inputs.items[i] =
            placeholder_for(t, inputs.items[i], i >= carried && i < carried + loop.sequences.count);
    int input_count = t->graph->inputs.count;
    t->graph->signature = inputs;
    trace_finish(t, as_tuple(t, inline_graph(t, loop.body, with_constants(t, loop, inputs))));
    unsigned unfit = UNFIT_FOR_A_KERNEL & ~(iteration->is_exported ? OP_FALLIBLE : 0);
    if (t->traits_met & unfit || t->graph->inputs.count > input_count) return false;

    Graph *graph = forward_stores(t->context, split_complex(t->context, functionalize(t->context, t->graph)));
    eliminate_common_subexpressions(graph);
    eliminate_dead_code(graph);
    graph = concatenate_slices(t->context, graph);
    Value given = Joined(graph_result(graph));
    FOR_EACH (result, given) {
        if (!is_none(*result) && !is_tensor(*result)) return false;
        *result = uncopied(*result);
    }
    inputs = value_map(t->arena, inputs, own_input, graph);
    for (Value *slice = inputs.items + carried; slice < inputs.items + carried + loop.sequences.count;
         slice++)
        if (!is_none(*slice) && !count_uses(graph, slice->node)) *slice = NONE;
    *turn = (Turn){graph,
                   inputs,
                   NEW_ARRAY(arena, Carried, carried),
                   carried,
                   Joined(part_of(given, carried, given.count - carried),
                          part_of(inputs, 0, iteration->keeps_states ? carried : 0)),
                   {NULL, NEW_ARRAY(arena, Role, graph->node_count)},
                   iteration->is_conditional || t->traits_met & OP_FALLIBLE,
                   NEW_ARRAY(arena, bool, graph->node_count)};
    for (int i = 0; i < carried; i++) {
        if (is_none(inputs.items[i])) continue;
        turn->carried[i] = (Carried){inputs.items[i], given.items[i]};
        turn->carried[i].term = added_term(graph, &turn->carried[i]);
    }
    if (!turn->is_serial && follow_rows(turn, loop.sequences.count) &&
        !(iteration->is_exported && has_symbolic_rows(turn)))
        return true;
    turn->rows.units = NULL;
    turn->is_serial |= iteration->is_exported && has_symbolic_rows(turn);
    for (int i = 0; i < carried; i++) turn->carried[i].term = NONE;
    return true;
}
