// Turns a loop that would be a host call into one kernel, stepjit.turns.
//
// In a recurrence the rows of a batch do not meet. So a thread can take a block of rows through all the turns
// with no barrier, while the block's state stays in its cache. Only what depends on the state is left in the
// body: a product of the inputs is taken for all turns ahead of the loop, and a weight's gradient as one
// product after it. A body that mixes its rows runs as it is, on one thread.
#include "lib/passes/blocks/turns.h"
#include "lib/passes/passes.h"

// A block has enough rows to repay reading the weights. Their number fixes the order of sums, so it does not
// depend on the cores.
enum { FEWEST_ROWS = 8, MOST_ROWS = 48, ENOUGH_BLOCKS = 16 };
// A turn of so many multiply-adds is quicker as a host call with threads, than as a single block.
enum { WORTH_A_HOST_CALL = 1 << 20 };

typedef struct Builder {
    Block body;      // the kernel's turn, for one block of rows
    Block all_turns; // in the outer trace
    Retrace before;  // likewise
    const Turn *turn;
    const Iteration *iteration;
    Value *const *known;                 // as in LoopPlan
    Vec(Value) operands, kinds, results; // of the kernel; the operands match the body's inputs
} Builder;

static Value add_input(Builder *b, Value operand, LoopOperand kind, const Dims *sizes) {
    Trace *t = b->before.t;
    Dims strides = kind == LOOP_SHARED ? type_of(operand)->strides : strides_contiguous(sizes);
    Node like = {NODE_PLACEHOLDER, .type = graph_new_type(t->graph, type_of(operand)->kind, dtype_of(operand),
                                                          sizes, &strides)};
    PUSH(t->arena, b->operands, kind == LOOP_SHARED ? operand : contiguous(t, operand));
    PUSH(t->arena, b->kinds, Lift((int)kind));
    return value_node(trace_copy_input(b->body.t, &(Input){&like}));
}

static Value add_rows(Builder *b, Value operand, LoopOperand kind, Value old) {
    Dims sizes = b->turn->rows.units ? block_sizes(&b->body, &type_of(old)->sizes) : sizes_of(old);
    return add_input(b, operand, kind, &sizes);
}

static Value import_into_body(Block *block, Value whole, int dim) {
    Builder *b = (Builder *)block;
    return dim == NO_ROWS ? add_input(b, whole, LOOP_SHARED, &type_of(whole)->sizes)
                          : add_rows(b, whole, LOOP_FIXED, whole);
}

static Value repeat_for_all_turns(Block *block, Value whole, int dim) {
    Trace *t = block->t;
    if (dim == NO_ROWS) return whole;
    Dims spread = sizes_of(whole), sizes = spread;
    dims_insert(&spread, dim, sym_exact_div(block->count, block->rows->units));
    sizes.at[dim] = sym_mul(sizes.at[dim], spread.at[dim]);
    return reshaped(t, Expand(Unsqueeze(whole, dim), spread), sizes);
}

// Whether the outer graph computes it ahead of the loop.
static bool is_hoisted(const Turn *turn, const Node *node) {
    return turn->rows.units && !turn->waits[node->id] && turn->rows.roles[node->id] == ROLE_ROWS;
}

static void add_hoisted(Builder *b) {
    const Turn *turn = b->turn;
    Trace *t = b->before.t;
    Loop loop = b->iteration->loop;
    Value operands = Joined(loop.carried, loop.sequences, loop.others);
    for (int i = loop.carried.count; i < operands.count; i++) {
        const Node *input = turn->inputs.items[i].kind == VALUE_NODE ? turn->inputs.items[i].node : NULL;
        if (input && i < loop.carried.count + loop.sequences.count)
            b->all_turns.values[input->id] =
                reshaped(t, operands.items[i], block_sizes(&b->all_turns, &input->type->sizes));
        else if (input)
            b->before.values[input->id] = contiguous(t, operands.items[i]);
    }
    FOR_NODES (node, turn->graph) {
        if (node->kind != NODE_CALL || turn->waits[node->id]) continue;
        bool is_term = false;
        for (int i = 0; i < turn->carried_count; i++)
            is_term |= value_uses(turn->carried[i].after, node) && !is_none(turn->carried[i].term);
        Role role = turn->rows.roles[node->id];
        if (role == ROLE_BEFORE && !is_term)
            retrace_call(&b->before, node, retrace_value(&b->before, node->args));
        if (b->known[node->id])
            b->all_turns.values[node->id] =
                reshaped(t, *b->known[node->id], block_sizes(&b->all_turns, &node->type->sizes));
        else if (role == ROLE_ROWS || role == ROLE_TRANSPOSED)
            b->all_turns.values[node->id] = block_of(&b->all_turns, node);
    }
}

// By node id: the products that no later turn needs, such as an input's gradient, and what follows from them.
static bool *find_sunk(Arena *arena, const Turn *turn) {
    bool *is_recurrent = NEW_ARRAY(arena, bool, turn->graph->node_count),
         *is_sunk = NEW_ARRAY(arena, bool, turn->graph->node_count);
    for (int i = 0; i < turn->carried_count; i++)
        if (is_none(turn->carried[i].term)) mark_nodes(is_recurrent, turn->carried[i].after);
    for (const Node *node = turn->graph->last; node; node = node->previous)
        if (is_recurrent[node->id]) mark_nodes(is_recurrent, node->args);
    FOR_NODES (node, turn->graph) {
        Slots operands = {0};
        value_find_nodes(arena, &node->args, &operands);
        is_sunk[node->id] = turn->rows.roles[node->id] > ROLE_ROWS ||
                            (turn->waits[node->id] && !is_recurrent[node->id] && is_matrix_product(node));
        FOR_EACH (operand, operands)
            is_sunk[node->id] |= is_sunk[(*operand)->node->id] && !is_recurrent[node->id];
    }
    return is_sunk;
}

// By node id: the values of the body whose rows are wanted for all turns, as results or for what is sunk.
static bool *find_stacked(Arena *arena, const Turn *turn, const bool *is_used) {
    bool *is_stacked = NEW_ARRAY(arena, bool, turn->graph->node_count), *is_sunk = find_sunk(arena, turn);
    for (int i = 0; i < turn->results.count; i++)
        if (is_used[turn->carried_count + i]) mark_nodes(is_stacked, turn->results.items[i]);
    for (int i = 0; i < turn->carried_count; i++)
        if (is_used[i]) mark_nodes(is_stacked, turn->carried[i].term);
    for (const Node *node = turn->graph->last; node; node = node->previous)
        if (is_stacked[node->id] && is_sunk[node->id]) mark_nodes(is_stacked, node->args);
    FOR_NODES (node, turn->graph) is_stacked[node->id] &= !is_sunk[node->id] && turn->waits[node->id];
    return is_stacked;
}

// Inputs and their products enter the body as slices. What is cheaper than reading a slice stays in it.
static bool enters_as_slice(const Builder *b, const Node *node) {
    return is_hoisted(b->turn, node) &&
           (node->kind != NODE_CALL || is_matrix_product(node) || b->known[node->id]);
}

static void add_body(Builder *b, const bool *is_stacked) {
    SCRATCH_ARENA(scratch);
    const Turn *turn = b->turn;
    bool *is_needed = arena_copy(scratch, is_stacked, turn->graph->node_count * sizeof *is_stacked);
    for (int i = 0; i < turn->carried_count; i++) {
        const Carried *carried = &turn->carried[i];
        if (is_none(carried->before) || !is_none(carried->term)) continue;
        b->body.values[carried->before.node->id] =
            add_rows(b, b->iteration->loop.carried.items[i], LOOP_CARRIED, carried->before);
        mark_nodes(is_needed, carried->after);
    }
    for (const Node *node = turn->graph->last; node; node = node->previous)
        if (is_needed[node->id] && !enters_as_slice(b, node)) mark_nodes(is_needed, node->args);
    FOR_NODES (node, turn->graph) {
        if (!is_needed[node->id] || turn->rows.roles[node->id] == ROLE_BEFORE) continue;
        if (enters_as_slice(b, node))
            b->body.values[node->id] =
                add_rows(b, b->all_turns.values[node->id], LOOP_SLICED, value_node(node));
        else if (node->kind == NODE_CALL)
            b->body.values[node->id] = block_of(&b->body, node);
    }
    for (const Carried *carried = turn->carried; carried < turn->carried + turn->carried_count; carried++)
        if (!is_none(carried->before) && is_none(carried->term))
            PUSH(b->before.t->arena, b->results,
                 block_rows(&b->body, carried->after, &type_of(carried->after)->sizes));
    FOR_NODES (node, turn->graph)
        if (is_stacked[node->id]) PUSH(b->before.t->arena, b->results, b->body.values[node->id]);
}

// Gives the kernel's results, which have one dimension each. The body's sizes become constants, unless the
// loop is serial.
static Value call_kernel(Builder *b, const Sym *rows) {
    Trace *t = b->body.t;
    FOR_EACH (result, b->results)
        *result = Call("stepjit.copy", *result, strides_contiguous(&type_of(*result)->sizes));
    t->graph->signature = value_nest(t->arena, VALUE_TUPLE, NULL, t->graph->inputs.count);
    FOR_EACH (input, t->graph->inputs)
        t->graph->signature.items[input->node->input] = value_node(input->node);
    trace_finish(t, (Value){VALUE_TUPLE, b->results.count, .items = b->results.items});
    eliminate_dead_code(t->graph);
    FOR_NODES (node, t->graph) {
        if (b->turn->is_serial || !node->type || !node->type->storage) continue;
        for (int d = 0; d < node->type->sizes.rank; d++)
            sym_specialize(node->type->sizes.at[d]), sym_specialize(node->type->strides.at[d]);
    }
    Subgraph *body = subgraph_create(t->arena, t->context);
    body->owner->graph = t->graph;
    t->graph->name = "turn";
    t = b->before.t;
    const char *counted = b->turn->is_serial ? "stepjit.serial_turns" : "stepjit.turns";
    return Call(b->iteration->is_conditional ? "stepjit.turns_while" : counted, value_subgraph(body),
                ((Value){VALUE_LIST, b->operands.count, .items = b->operands.items}),
                ((Value){VALUE_LIST, b->kinds.count, .items = b->kinds.items}), b->iteration->length, rows,
                b->body.count, b->iteration->is_reversed);
}

// Computes what is sunk after the loop: rows for all turns, and sums over all turns.
static Value over_all_turns(Value old, void *builder) {
    Builder *b = builder;
    Trace *t = b->before.t;
    Role role = role_of(&b->turn->rows, old);
    if (role == ROLE_BEFORE) return retrace_value(&b->before, old);
    Value *known = &b->all_turns.values[old.node->id];
    if (!is_none(*known)) return *known;
    Value args = value_map(t->arena, old.node->args, over_all_turns, b);
    if (role == ROLE_AFTER) return *known = trace_call(t, old.node->op, args);
    *known = block_of(&b->all_turns, old.node);
    if (role == ROLE_TOTAL)
        *known =
            with_strides(t, reshaped(t, Cast(*known, dtype_of(old)), sizes_of(old)), type_of(old)->strides);
    return *known;
}

// These two give what the loop carries out and then its stacks, with any sizes. What is not used may be None.

static Value in_blocks(Builder *b, const bool *is_used) {
    SCRATCH_ARENA(scratch);
    Trace *t = b->before.t;
    const Turn *turn = b->turn;
    const bool *is_stacked = find_stacked(scratch, turn, is_used);
    add_hoisted(b);
    add_body(b, is_stacked);
    Value given = b->results.count ? call_kernel(b, turn->rows.units) : NONE, *next = given.items;
    Value results = Joined(b->iteration->loop.carried, turn->results);
    for (int i = 0; i < turn->carried_count; i++)
        if (!is_none(turn->carried[i].before) && is_none(turn->carried[i].term)) results.items[i] = *next++;
    FOR_NODES (node, turn->graph)
        if (is_stacked[node->id])
            b->all_turns.values[node->id] = View(*next++, block_sizes(&b->all_turns, &node->type->sizes));
    for (int i = 0; i < results.count; i++) {
        Value *result = &results.items[i];
        if (!is_used[i] || is_none(*result))
            *result = NONE;
        else if (i >= turn->carried_count && role_of(&turn->rows, *result) == ROLE_ROWS)
            *result = over_all_turns(*result, b);
        else if (i >= turn->carried_count)
            *result = block_rows(&b->all_turns, *result, &type_of(*result)->sizes);
        else if (!is_none(turn->carried[i].term))
            *result = Add(*result, over_all_turns(turn->carried[i].term, b));
    }
    return results;
}

static Value as_one_row(Builder *b, const bool *is_used) {
    Trace *t = b->before.t;
    const Turn *turn = b->turn;
    Loop loop = b->iteration->loop;
    Retrace body = {b->body.t, b->body.values};
    Value operands = Joined(loop.carried, loop.sequences, loop.others),
          results = Joined(loop.carried, turn->results);
    for (int i = 0; i < operands.count; i++) {
        Value input = turn->inputs.items[i];
        LoopOperand kind = i < loop.carried.count                          ? LOOP_CARRIED
                           : i < loop.carried.count + loop.sequences.count ? LOOP_SLICED
                                                                           : LOOP_SHARED;
        if (input.kind == VALUE_NODE)
            body.values[input.node->id] = add_rows(b, contiguous(t, operands.items[i]), kind, input);
    }
    FOR_NODES (node, turn->graph)
        if (node->kind == NODE_CALL) retrace_call(&body, node, retrace_value(&body, node->args));
    for (int i = 0; i < results.count; i++) {
        if (i >= turn->carried_count && !is_used[i]) results.items[i] = NONE;
        if (is_none(results.items[i])) continue;
        PUSH(t->arena, b->results,
             retrace_value(&body, i < turn->carried_count ? turn->carried[i].after : results.items[i]));
    }
    const Value *next = b->results.count ? call_kernel(b, b->body.count).items : NULL;
    FOR_EACH (result, results)
        if (!is_none(*result)) *result = *next++;
    return results;
}

static int64_t rows_of_a_block(const Sym *rows) {
    int64_t each = MAX(FEWEST_ROWS, MIN(MOST_ROWS, round_up(rows->hint.integer / ENOUGH_BLOCKS, 4)));
    return sym_is_constant(rows) ? ceil_div(rows->hint.integer, ceil_div(rows->hint.integer, each)) : each;
}

// A kernel fixes the sizes of a row. It would be compiled again for each length of something that has
// positions of its own, or for each batch if the rows are mixed.
static bool beats_host_call(const Turn *turn) {
    const Sym *rows = turn->rows.units;
    double multiply_adds = 0;
    FOR_NODES (node, turn->graph) {
        const Dims *sizes = node->type && node->type->storage ? &node->type->sizes : &(Dims){0};
        for (int d = rows != NULL; d < sizes->rank - (rows != NULL); d++)
            if (!sym_is_constant(sizes->at[d])) return false;
        if (is_matrix_product(node) &&
            (!rows || (turn->waits[node->id] && turn->rows.roles[node->id] == ROLE_ROWS)))
            multiply_adds += (double)numel_of(value_node(node))->hint.integer *
                             (double)size_of(node->args.items[0], 1)->hint.integer;
    }
    return multiply_adds < WORTH_A_HOST_CALL || (rows && rows->hint.integer > FEWEST_ROWS);
}

Value loop_as_kernel(Trace *t, const Iteration *iteration, const LoopPlan *plan) {
    SCRATCH_ARENA(scratch);
    const Turn *turn = &plan->turn;
    const Sym *rows = turn->rows.units;
    int count = turn->graph->node_count;
    Builder b = {.before = {t, NEW_ARRAY(scratch, Value, count)}, turn, iteration, plan->known};
    b.body = (Block){&turn->rows,
                     trace_create(t->context, graph_create(t->arena, t->symbols)),
                     sym_int(t->symbols, rows ? rows_of_a_block(rows) : 1),
                     NEW_ARRAY(scratch, Value, count),
                     &b.before,
                     import_into_body};
    b.body.t->decomposes = t->decomposes;
    if (rows)
        b.all_turns = (Block){&turn->rows,
                              t,
                              sym_mul(iteration->length, rows),
                              NEW_ARRAY(scratch, Value, count),
                              &b.before,
                              repeat_for_all_turns};
    return (rows ? in_blocks : as_one_row)(&b, plan->is_used.items);
}

static Value compile_loop(Trace *t, const LoopPlan *plan, Value args) {
    Iteration iteration = iteration_of(t, args.items);
    Value results = loop_as_kernel(t, &iteration, plan);
    for (int i = 0; i < plan->kept.count; i++)
        *plan->kept.items[i] = results.items[plan->node->type->count + i];
    return results;
}

// Gives the results the types of the node's own.
static Value typed_as(Trace *t, const Node *node, Value results) {
    trace_follow(t, node);
    for (int i = 0; i < node->type->count; i++) {
        const Type *type = node->type->items[i];
        if (is_none(results.items[i])) continue;
        Value result = reshaped(t, results.items[i], type->sizes);
        results.items[i] = type->kind == TYPE_NUMBER ? Call("aten.item", result)
                                                     : Call("stepjit.copy", result, type->strides);
    }
    return part_of(results, 0, node->type->count);
}

static bool is_while(const Node *node) {
    return calls(value_node((Node *)node), "stepjit.loop.default");
}

static bool is_while_gradient(const Node *node) {
    return calls(value_node((Node *)node), "stepjit.loop_backward.default");
}

static bool is_loop(const Node *node) {
    return calls(value_node((Node *)node), "stepjit.iterate.default");
}

// NULL if the loop stays a host call.
static LoopPlan *plan_loop(Arena *arena, Trace *t, const Node *node, bool is_exported) {
    ERROR_PLACE(node->site, node->subject);
    LoopPlan *plan = NEW(arena, LoopPlan, node, iteration_of(t, node->args.items));
    plan->iteration.is_exported = is_exported;
    if (!trace_turn(arena, t, &plan->iteration, t->decomposes, &plan->turn) ||
        !(is_exported || beats_host_call(&plan->turn)))
        return NULL;
    for (int i = 0; i < node->type->count; i++) PUSH(arena, plan->is_used, false);
    plan->known = NEW_ARRAY(arena, Value *, plan->turn.graph->node_count);
    return plan;
}

// By node id.
static LoopPlan **plan_loops(Arena *arena, Trace *t, const Graph *graph, bool is_exported) {
    LoopPlan **plans = NEW_ARRAY(arena, LoopPlan *, graph->node_count);
    Vec(LoopPlan *) all = {0};
    FOR_NODES (node, graph) {
        if (is_loop(node)) plans[node->id] = plan_loop(arena, t, node, is_exported);
        if (plans[node->id]) PUSH(arena, all, plans[node->id]);
        LoopPlan *owner = is_item(node) ? plans[node->args.items[0].node->id] : NULL;
        if (owner) owner->is_used.items[node->args.items[1].number.integer] = true;
    }
    for (int later = 0; later < all.count; later++)
        for (int earlier = 0; earlier < later; earlier++)
            reuse_stacks(arena, t, all.items[earlier], all.items[later]);
    return plans;
}

Graph *compile_loops(sj_context *context, Graph *graph, bool is_exported, int64_t max_turns,
                     OpFilter *decomposes) {
    SCRATCH_ARENA(scratch);
    bool has_work = false;
    FOR_NODES (node, graph)
        has_work |= is_loop(node) || (is_exported && (is_while(node) || is_while_gradient(node)));
    if (!has_work) return graph;

    Retrace retrace = retrace_begin(context, graph);
    Trace *t = retrace.t;
    t->decomposes = decomposes;
    LoopPlan **plans = plan_loops(scratch, t, graph, is_exported);
    FOR_NODES (node, graph) {
        if (node->kind != NODE_CALL) continue;
        Value args = retrace_value(&retrace, node->args);
        ERROR_PLACE(node->site, node->subject);
        trace_follow(t, node);
        if (plans[node->id])
            retrace.values[node->id] = typed_as(t, node, compile_loop(t, plans[node->id], args));
        else if (is_exported && is_while(node))
            retrace.values[node->id] = typed_as(t, node, while_as_kernel(t, args.items, max_turns));
        else if (is_exported && is_while_gradient(node))
            retrace.values[node->id] = typed_as(t, node, while_gradient_as_kernels(t, args.items, max_turns));
        else
            retrace_call(&retrace, node, args);
    }
    trace_finish(t, retrace_value(&retrace, graph_result(graph)));
    eliminate_common_subexpressions(t->graph);
    eliminate_dead_code(t->graph);
    return t->graph;
}
