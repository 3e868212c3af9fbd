// Random programs of views and writes: the graph after each pass must do what eager evaluation does.
#include <stdlib.h>
#include <string.h>

#include "lib/graph/owner.h"
#include "lib/passes/passes.h"
#include "tests/support/compiled.h"
#include "tests/support/graphs.h"

enum { ARGUMENTS = 3, INPUTS = ARGUMENTS + 1, STEPS = 14, RESULTS = 3, MEMORY = 96, COMPILED_EVERY = 5 };

typedef enum Action {
    TRANSPOSE,
    SLICE,
    SELECT,
    FLATTEN,
    UNSQUEEZE,
    EXPAND,
    DIAGONAL,
    SPLIT,
    UNFOLD,
    STRIDED,
    ALIAS, // views
    CLONE,
    SIGMOID,
    PRODUCT,
    SUM,
    SCALED,
    CONTIGUOUS, // new tensors
    SCALE_IN_PLACE,
    ADD_IN_PLACE,
    MULTIPLY_IN_PLACE,
    COPY,
    FILL,
    SIGMOID_IN_PLACE,
    ADD_TO_BOTH, // writes
    ACTIONS,
} Action;

typedef struct Step {
    Action action;
    int a, b;          // earlier values
    int dim, from, by; // small numbers
} Step;

typedef struct Program {
    Step steps[STEPS];
    int length, results[RESULTS];
    sj_tensor *captured;
    bool is_differentiated; // then it works on copies of its inputs
} Program;

static sj_value apply(const Step *s, sj_value a, sj_value b) {
    int dim = -(s->dim % 2);
    switch (s->action) {
    case TRANSPOSE: return sj_transpose(a, 0, -1);
    case SLICE: return sj_op("aten.slice.Tensor", a, dim, s->from, s->dim ? 9 : s->from + 2, s->by);
    case SELECT: return sj_op("aten.select.int", a, dim, s->from);
    case FLATTEN: return sj_reshape(a, -1);
    case UNSQUEEZE: return sj_op("aten.unsqueeze", a, dim);
    case EXPAND: return sj_op("aten.expand_as", a, b);
    case DIAGONAL: return sj_op("aten.diagonal", a, s->from - 1);
    case SPLIT: return sj_item(sj_op("aten.split.Tensor", a, s->by, dim), s->from);
    case UNFOLD: return sj_op("aten.unfold", a, dim, 2, s->by);
    case STRIDED:
        sj_op("aten.max", a); // refuses an empty tensor, whose offset means nothing
        return sj_op("aten.as_strided", sj_op("aten.contiguous", a), sj_list(2, 2), sj_list(s->by, s->dim));
    case ALIAS: return sj_op("aten.alias", a);
    case CLONE: return sj_op("aten.clone", a);
    case SIGMOID: return sj_op("aten.sigmoid", a);
    case PRODUCT: return sj_mul(a, b);
    case SUM: return sj_sum_over(a, dim);
    case SCALED: return sj_mul(a, 1.5);
    case CONTIGUOUS: return sj_op("aten.contiguous", a);
    case SCALE_IN_PLACE: return sj_op("aten.mul_.Tensor", a, 1.5);
    case ADD_IN_PLACE: return sj_op("aten.add_.Tensor", a, b);
    case MULTIPLY_IN_PLACE: return sj_op("aten.mul_.Tensor", a, b);
    case COPY: return sj_copy(a, b);
    case FILL: return sj_op("aten.fill_.Scalar", a, s->from);
    case SIGMOID_IN_PLACE: return sj_op("aten.sigmoid_", a);
    default: sj_op("aten._foreach_add_.Scalar", sj_list(a, b), 0.5); return b;
    }
}

TRACED(run_program) {
    const Program *program = user;
    sj_value values[INPUTS + STEPS] = {args[0], args[1], args[2], sj_capture(program->captured)},
                             results[RESULTS];
    for (int i = 0; program->is_differentiated && i < INPUTS; i++) values[i] = sj_op("aten.clone", values[i]);
    for (int i = 0; i < program->length; i++)
        values[INPUTS + i] =
            apply(&program->steps[i], values[program->steps[i].a], values[program->steps[i].b]);
    for (int i = 0; i < RESULTS; i++) results[i] = values[program->results[i]];
    return sj_nest_at(SJ_HERE, SJ_KIND_TUPLE, results, RESULTS);
}

// One number that depends on every element of the results, and on every argument.
TRACED(run_to_loss) {
    sj_value results = run_program(t, args, user),
             loss = sj_add(sj_sum(args[0]), sj_add(sj_sum(args[1]), sj_sum(args[2])));
    for (int i = 0; i < RESULTS; i++)
        loss = sj_add(loss, sj_sum(sj_op("aten.sigmoid", sj_add(sj_item(results, i), i))));
    return loss;
}

TRACED(run_to_gradients) {
    sj_value leaves[ARGUMENTS];
    for (int i = 0; i < ARGUMENTS; i++) leaves[i] = sj_requires_grad(args[i]);
    return sj_gradient(run_to_loss(t, leaves, user), sj_tuple(leaves[0], leaves[1], leaves[2]));
}

// Mostly a recent one, so that steps build on each other.
static int random_operand(int values) {
    return values - 1 - (int)random_below(random_below(2) ? 3 : values);
}

// Keeps those of the random steps that are valid.
static void write_program(Program *program, const sj_data *args) {
    for (int tries = 0; program->length < STEPS && tries < 3 * STEPS; tries++) {
        int values = INPUTS + program->length;
        Step *step = &program->steps[program->length++];
        step->action = random_below(ACTIONS);
        step->a = random_operand(values);
        step->b = random_operand(values);
        step->dim = (int)random_below(3);
        step->from = (int)random_below(3);
        step->by = 1 + (int)random_below(2);
        sj_graph *graph = sj_graph_trace(test_context(), run_program, program, args, ARGUMENTS, NULL);
        cr_assert(graph || sj_last_status() != SJ_ERROR_INTERNAL, "%s", sj_last_error());
        program->length -= !graph;
        sj_graph_destroy(graph);
    }
    for (int i = 0; i < RESULTS; i++) program->results[i] = (int)random_below(INPUTS + program->length);
}

typedef struct Case {
    Arena *arena;
    int number;
    sj_tensor *memory, *initial;
    sj_data args[ARGUMENTS], resized[ARGUMENTS]; // the latter have the same layouts and other sizes
    Program program;
    bool ignores_aliases; // of the results
} Case;

static sj_tensor *owned(Case *c, sj_tensor *tensor) {
    cr_assert(tensor, "%s", sj_last_error());
    ARENA_OWN(c->arena, sj_tensor_release, tensor);
    return tensor;
}

static sj_tensor *matrix(Case *c, int64_t size, int layout, int64_t offset) {
    const int64_t strides[][2] = {{size, 1}, {size, 1}, {1, size}, {size + 1, 1}, {0, 1}};
    return owned(c, sj_tensor_view(c->memory, SIZES(size, size), strides[layout], offset));
}

// Square matrices in a few layouts, which overlap in some cases.
static void lay_out_inputs(Case *c, bool may_overlap) {
    int64_t other_size = random_below(2) ? 4 : random_below(3);
    for (int i = 0; i < INPUTS; i++) {
        int64_t offset = may_overlap && random_below(2) ? random_below(24) : i * MEMORY / INPUTS;
        int layout = (int)random_below(c->program.is_differentiated ? 4 : 5);
        bool is_twin = may_overlap && i && !random_below(8);
        c->program.captured = is_twin ? c->args[i - 1].tensor : matrix(c, 3, layout, offset);
        if (i == ARGUMENTS) break;
        c->args[i] = sj_data_tensor(c->program.captured);
        c->resized[i] = is_twin ? c->resized[i - 1] : sj_data_tensor(matrix(c, other_size, layout, offset));
    }
}

static Case case_create(Arena *arena, int number, bool is_differentiated) {
    Case c = {arena, number, .program.is_differentiated = is_differentiated,
              .ignores_aliases = is_differentiated};
    c.memory = owned(&c, sj_tensor_create(SJ_F64, SIZES(MEMORY)));
    for (int i = 0; i < MEMORY; i++) sj_tensor_set(c.memory, i, random_uniform(-1, 1));
    c.initial = owned(&c, sj_tensor_clone(c.memory));
    lay_out_inputs(&c, !is_differentiated && number % 2);
    write_program(&c.program, c.args);
    return c;
}

// All that a caller can tell of a call: the results, the memory, and which results share memory with what.
typedef struct Outcome {
    sj_tensor *results[RESULTS], *memory;
    int64_t places[RESULTS]; // in the memory, or -1
    bool shared[RESULTS][RESULTS];
} Outcome;

static Outcome outcome_of(Case *c, sj_data *result) {
    Outcome outcome = {.memory = owned(c, sj_tensor_clone(c->memory))};
    for (int i = 0; i < RESULTS; i++) {
        const sj_tensor *tensor = result->items[i].tensor;
        outcome.results[i] = owned(c, sj_tensor_clone(tensor));
        if (!sj_tensor_numel(tensor) || c->ignores_aliases) continue;
        outcome.places[i] = tensor->memory == c->memory->memory ? tensor_offset(tensor) : -1;
        for (int j = 0; j < i; j++)
            outcome.shared[i][j] =
                sj_tensor_numel(result->items[j].tensor) && tensor->memory == result->items[j].tensor->memory;
    }
    sj_data_release(result);
    memcpy(sj_tensor_data(c->memory), sj_tensor_data(c->initial), MEMORY * sizeof(double));
    return outcome;
}

static Outcome outcome_of_evaluating(Case *c, sj_traced_fn *fn, void *user) {
    sj_data result;
    sj_status status = sj_evaluate(test_context(), fn, user, c->args, ARGUMENTS, &result);
    cr_assert(status == SJ_OK, "case %d: %s", c->number, sj_last_error());
    return outcome_of(c, &result);
}

static void assert_same(const Outcome *actual, const Outcome *expected, const char *what) {
    for (int i = 0; i < RESULTS; i++)
        assert_tensors_close(actual->results[i], expected->results[i], 1e-12, what);
    assert_tensors_close(actual->memory, expected->memory, 1e-12, what);
    cr_assert(!memcmp(actual->places, expected->places, sizeof actual->places) &&
                  !memcmp(actual->shared, expected->shared, sizeof actual->shared),
              "%s: the results alias otherwise", what);
}

static void check_graph(Case *c, sj_graph *graph, const Outcome *expected, const char *stage) {
    cr_assert(graph && sj_graph_lint(graph) == SJ_OK, "case %d, %s: %s", c->number, stage, sj_last_error());
    Outcome actual = outcome_of_evaluating(c, sj_graph_run, graph);
    char *text = sj_graph_text(graph);
    DEFER(free, text);
    assert_same(&actual, expected, format(c->arena, "case %d, %s:\n%s", c->number, stage, text));
}

static void assert_writes_come_last(const Graph *graph) {
    bool has_written = false;
    FOR_NODES (node, graph) {
        bool writes = node->op && node->op->traits & OP_MUTATES;
        cr_assert(!writes || storage_input(graph, type_of(node->args.items[0])->storage));
        cr_assert(!has_written || !node->op || node->op->traits & OP_ALIASES, "%s follows a write",
                  node->op->name);
        has_written |= writes;
    }
}

static bool everything(const Op *op) {
    return true;
}

static void check_compiled(Case *c, sj_traced_fn *fn, const Outcome *expected) {
    sj_data result;
    sj_status status =
        sj_call(test_function(fn, &c->program, NULL, 1, c->number % 4 >= 2), c->args, ARGUMENTS, &result);
    cr_assert(status == SJ_OK, "case %d: %s", c->number, sj_last_error());
    Outcome actual = outcome_of(c, &result);
    assert_same(&actual, expected, format(c->arena, "case %d, compiled", c->number));
}

static void check_passes(Case *c, sj_traced_fn *fn) {
    Outcome expected = outcome_of_evaluating(c, fn, &c->program);
    if (c->number % COMPILED_EVERY == 0) check_compiled(c, fn, &expected);
    sj_trace_mode mode = c->number % 4 < 2 ? SJ_TRACE_FAKE : SJ_TRACE_SYMBOLIC;
    sj_graph *graph =
        sj_graph_trace(test_context(), fn, &c->program, c->args, ARGUMENTS, SJ_TRACE_OPTIONS(.mode = mode));
    DEFER(sj_graph_destroy, graph);
    check_graph(c, graph, &expected, "traced");
    sj_graph *functional = sj_graph_functionalize(graph);
    DEFER(sj_graph_destroy, functional);
    check_graph(c, functional, &expected, "functional");
    assert_writes_come_last(functional->graph);

    graph->graph = functionalize(test_context(), decompose(test_context(), graph->graph, everything));
    eliminate_common_subexpressions(graph->graph);
    eliminate_dead_code(graph->graph);
    check_graph(c, graph, &expected, "merged");
}

Test(programs, passes_keep_values_writes_and_aliases) {
    for (int number = 0; number < scaled_trials(300); number++) {
        SCRATCH_ARENA(arena);
        Case c = case_create(arena, number, false);
        check_passes(&c, run_program);
    }
}

Test(programs, passes_keep_gradients_which_agree_with_differences) {
    for (int number = 0; number < scaled_trials(60); number++) {
        SCRATCH_ARENA(arena);
        Case c = case_create(arena, number, true);
        assert_gradients(run_to_loss, &c.program, c.args, ARGUMENTS);
        check_passes(&c, run_to_gradients);
    }
}

Test(programs, a_symbolic_graph_is_right_for_other_sizes_or_refuses_them) {
    int trials = scaled_trials(300), accepted = 0;
    for (int number = 0; number < trials; number++) {
        SCRATCH_ARENA(arena);
        Case c = case_create(arena, number, false);
        c.program.length /= 2;
        for (int i = 0; i < RESULTS; i++) c.program.results[i] %= INPUTS + c.program.length;
        sj_graph *graph = sj_graph_trace(test_context(), run_program, &c.program, c.args, ARGUMENTS,
                                         SJ_TRACE_OPTIONS(.mode = SJ_TRACE_SYMBOLIC));
        DEFER(sj_graph_destroy, graph);
        sj_graph *functional = sj_graph_functionalize(graph);
        DEFER(sj_graph_destroy, functional);
        memcpy(c.args, c.resized, sizeof c.args);
        sj_data result;
        if (sj_evaluate(test_context(), sj_graph_run, functional, c.args, ARGUMENTS, &result) != SJ_OK) {
            cr_assert(strstr(sj_last_error(), "the graph"), "case %d: %s", number, sj_last_error());
            continue;
        }
        outcome_of(&c, &result);
        Outcome expected = outcome_of_evaluating(&c, run_program, &c.program);
        check_graph(&c, graph, &expected, "resized");
        check_graph(&c, functional, &expected, "resized and functional");
        accepted++;
    }
    cr_assert_gt(accepted, trials / 10);
}

// Pairs of functions that give the same values, and write the same.
TRACED(cloned) {
    return sj_op("aten.clone", args[0]);
}
TRACED(itself) {
    return args[0];
}
TRACED(scaled) {
    return sj_mul(args[0], 1.5);
}
TRACED(scaled_across) {
    return sj_transpose(sj_op("aten.contiguous", scaled(t, (sj_value[]){sj_transpose(args[0], 0, -1)}, NULL)),
                        0, -1);
}
TRACED(scaled_in_place) {
    return sj_op("aten.mul_.Tensor", args[0], 1.5);
}
TRACED(scaled_and_assigned) {
    return sj_copy(args[0], scaled(t, args, NULL));
}
TRACED(squashed_product) {
    return sj_mul(sj_sigmoid(args[0]), args[1]);
}
TRACED(accumulated) {
    return sj_op("aten.add_.Tensor", args[0], scaled(t, args + 1, NULL));
}
TRACED(accumulated_at_once) {
    return sj_op("aten.add_.Tensor", args[0], args[1], sj_named("alpha", 1.5));
}
TRACED(two_apart) {
    return sj_tuple(sj_sigmoid(args[0]), sj_mul(args[1], args[2]));
}
TRACED(written_and_read) {
    return sj_tuple(sj_sigmoid(args[0]), sj_op("aten.mul_.Tensor", args[1], args[2]));
}

Test(programs, rewriting_keeps_values_and_writes) {
    const struct {
        sj_traced_fn *pattern, *replacement;
        int count;
    } rules[] = {{cloned, itself, 1},
                 {scaled, scaled_across, 1},
                 {scaled_in_place, scaled_and_assigned, 1},
                 {squashed_product, squashed_product, 2},
                 {accumulated, accumulated_at_once, 2},
                 {two_apart, two_apart, 3},
                 {written_and_read, written_and_read, 3}};
    int matched[COUNT_OF(rules)] = {0};
    for (int number = 0; number < scaled_trials(400); number++) {
        SCRATCH_ARENA(arena);
        Case c = case_create(arena, number, false);
        c.ignores_aliases = true;
        Outcome expected = outcome_of_evaluating(&c, run_program, &c.program);
        sj_graph *graph =
            sj_graph_trace(test_context(), run_program, &c.program, c.args, ARGUMENTS,
                           SJ_TRACE_OPTIONS(.mode = number % 4 < 2 ? SJ_TRACE_FAKE : SJ_TRACE_SYMBOLIC));
        DEFER(sj_graph_destroy, graph);
        cr_assert(graph, "case %d: %s", number, sj_last_error());
        for (int i = COUNT_OF(rules) - 1; i >= 0; i--) {
            const sj_match *matches;
            sj_status status =
                sj_replace_pattern(graph,
                                   SJ_REWRITE(.pattern = rules[i].pattern,
                                              .replacement = rules[i].replacement, .count = rules[i].count),
                                   &matches);
            cr_assert(status == SJ_OK, "case %d, rule %d: %s", number, i, sj_last_error());
            if (matches) check_graph(&c, graph, &expected, format(arena, "rule %d", i));
            matched[i] += matches != NULL;
        }
    }
    for (int i = 0; i < COUNT_OF(rules); i++) cr_assert(matched[i], "rule %d never matched", i);
}

TRACED(shifts_up) {
    sj_value before = sj_mul(args[1], 2);
    sj_copy(args[0], args[1]);
    return before;
}

Test(programs, compiled_code_reads_an_input_before_it_writes_one_that_overlaps_it) {
    enum { LENGTH = 100000 };
    for (int threads = 1; threads <= 3; threads += 2) {
        sj_tensor *whole = random_tensor(SJ_F32, -1, 1, SIZES(LENGTH + 1)),
                  *copy = keep(sj_tensor_clone(whole));
        sj_data args[2][2], result;
        for (int i = 0; i < 4; i++)
            args[i / 2][i % 2] =
                sj_data_tensor(keep(sj_tensor_narrow(i / 2 ? copy : whole, 0, 1 - i % 2, LENGTH)));
        ASSERT_OK(sj_call(test_function(shifts_up, NULL, NULL, threads, false), args[0], 2, &result));
        assert_tensors_close(keep(result.tensor), evaluated(shifts_up, NULL, args[1], 2).tensor, 0,
                             "what was read");
        assert_tensors_close(whole, copy, 0, "the memory");
    }
}

TRACED(writes_into_a_gap) {
    sj_op("aten.add_.Tensor", args[0], 10);
    return sj_sum(sj_op("aten.neg_", sj_op("aten.as_strided", args[0], sj_list(2), sj_list(1))));
}

Test(programs, a_window_may_reach_between_the_elements_of_an_input) {
    sj_tensor *whole = VECTOR(1, 2, 3, 4);
    sj_data result, x = sj_data_tensor(keep(sj_tensor_view(whole, SIZES(2), (int64_t[]){2}, 0)));
    ASSERT_OK(sj_call(test_function(writes_into_a_gap, NULL, NULL, 1, false), &x, 1, &result));
    cr_assert_eq(sj_tensor_get(keep(result.tensor), 0), -13);
    assert_tensors_close(whole, VECTOR(-11, -2, 13, 4), 0, "the memory");
}
