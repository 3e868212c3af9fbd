// What every example of the operator table is held to without an oracle.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/ops/compose.h"
#include "lib/trace/autograd.h"
#include "lib/trace/handles.h"
#include "tests/support/examples.h"

Test(operators, refuse_their_bad_examples_and_write_nothing) {
    Examples examples = all_examples(test_arena());
    FOR_EACH (example, examples) {
        if (!example->must_fail) continue;
        SCRATCH_ARENA(arena);
        Case *c = case_make(arena, test_context(), *example, (Variant){SJ_F32}, FIRST_N);
        if (case_evaluate(arena, c, case_step, c))
            case_fault(c, "it is accepted");
        else if (sj_last_status() == SJ_ERROR_INTERNAL)
            case_fault(c, "%s", sj_last_error());
        const char *difference =
            input_difference(arena, c, case_make(arena, test_context(), *example, c->variant, FIRST_N));
        if (difference) case_fault(c, "%s", difference);
    }
}

// Binding lets a number stand for any tensor, so each operator must take it or refuse it.
Test(operators, survive_a_number_in_place_of_each_tensor) {
    Examples examples = all_examples(test_arena());
    FOR_EACH (example, examples) {
        if (example->must_fail || repeats_examples(example->op)) continue;
        SCRATCH_ARENA(arena);
        Case *c = case_make(arena, test_context(), *example, (Variant){SJ_F32}, FIRST_N);
        FOR_EACH (input, c->inputs) {
            if (input->kind != SJ_KIND_TENSOR) continue;
            sj_data tensor = *input;
            *input = dtype_is_real(tensor.tensor->array.dtype) ? sj_data_float(0.5) : sj_data_int(1);
            if (!case_evaluate(arena, c, case_step, c) && sj_last_status() == SJ_ERROR_INTERNAL)
                case_fault(c, "%s", sj_last_error());
            *input = tensor;
        }
    }
}

typedef struct Probe {
    const Case *c;
    int order;
} Probe;

static bool moves(const Case *c, int input) {
    return c->inputs.items[input].kind == SJ_KIND_TENSOR && c->inputs.items[input].tensor->requires_grad;
}

static double direction(int input, int64_t position) {
    return (double)((position * 5 + input + 7) & 15) / 8 - 0.9375;
}

// A derivative, along one direction in all inputs, of a nonlinear function of the results. None if no
// gradient flows or a result is too coarse for differences.
TRACED(directional_derivative) {
    const Probe *probe = user;
    TRY((trace_note_failure(), POISON));
    Value inputs = handle_values(t, VALUE_TUPLE, args, probe->c->inputs.count), total = Cast(0, SJ_F64);
    Value results = differentiated_results(t, case_call(t, probe->c, inputs.items));
    FOR_EACH (result, results) {
        if (dtype_of(*result) != SJ_F64) return sj_none();
        total = Add(total, Call("aten.sum", Mul(Call("aten.asinh", *result), weights_like(t, *result, 0))));
    }
    for (int order = 0; order < probe->order; order++) {
        Value grads = autograd_gradients(t, total, Cast(1, SJ_F64), inputs);
        total = Cast(0, SJ_F64);
        for (int i = 0; i < grads.count; i++) {
            Value grad = as_pairs(t, grads.items[i]);
            if (!is_none(grad)) total = Add(total, Call("aten.sum", Mul(grad, weights_like(t, grad, i + 7))));
        }
    }
    return results.count ? handle_of(t, total) : sj_none();
}

// At `step` along the direction. NaN if there is none.
static double derivative_at(const Case *like, int order, double step) {
    SCRATCH_ARENA(arena);
    Case *c = case_make(arena, test_context(), like->example, like->variant, FIRST_N);
    for (int i = 0; i < c->inputs.count; i++) {
        if (!moves(c, i)) continue;
        Array x = array_as_pairs(&c->inputs.items[i].tensor->array);
        int64_t k = 0;
        FOR_POSITIONS (index, &x)
            array_store(&x, index,
                        (Number){.real = array_load(&x, index, x.rank).real + step * direction(i, k++)});
    }
    const sj_data *result = case_evaluate(arena, c, directional_derivative, &(Probe){c, order});
    if (!result && order > 0) case_fault(c, "%s", sj_last_error());
    return result && result->kind == SJ_KIND_TENSOR ? sj_tensor_get(result->tensor, 0) : NAN;
}

static void check_derivatives(int order, sj_dtype dtype) {
    const double step = 1e-6;
    Examples examples = all_examples(test_arena());
    int checked = 0;
    FOR_EACH (example, examples) {
        if (dtype_is_complex(dtype) && !example->op->complex_form) continue;
        SCRATCH_ARENA(arena);
        Case *c =
            case_make(arena, test_context(), *example, (Variant){dtype, .is_differentiated = true}, FIRST_N);
        if (example->must_fail || c->lists_elements || repeats_examples(example->op) ||
            example->op->traits & OP_ESTIMATES_GRADIENT || !isfinite(derivative_at(c, 0, 0)))
            continue;
        double expected =
            (derivative_at(c, order - 1, step) - derivative_at(c, order - 1, -step)) / (2 * step);
        double actual = derivative_at(c, order, 0);
        if (!(fabs(actual - expected) <= 1e-6 * (1 + fabs(expected))))
            case_fault(c, "derivative %d is %.10g, but differences give %.10g", order, actual, expected);
        checked++;
    }
    cr_assert(checked > 0);
}

Test(operators, have_gradients_that_match_differences) {
    check_derivatives(1, SJ_F64);
    check_derivatives(1, SJ_C128);
}

Test(operators, have_second_derivatives_that_match_differences) {
    check_derivatives(2, SJ_F64);
    check_derivatives(2, SJ_C128);
}

static void check_graph(const Case *traced, sj_graph *graph, int n) {
    SCRATCH_ARENA(arena);
    Case *direct = case_make(arena, test_context(), traced->example, traced->variant, n);
    Case *replayed = case_make(arena, test_context(), traced->example, traced->variant, n);
    const sj_data *expected = case_evaluate(arena, direct, case_step, direct);
    const sj_data *actual = expected ? case_evaluate(arena, replayed, sj_graph_run, graph) : NULL;
    const char *difference = actual ? data_difference(arena, actual, expected) : sj_last_error();
    if (!difference) difference = input_difference(arena, replayed, direct);
    if (difference) case_fault(traced, "at n = %d, %s", n, difference);
}

static void check_text(const Case *c, const sj_graph *graph) {
    char *text = sj_graph_text(graph);
    DEFER(free, text);
    sj_graph *read = text ? sj_graph_parse(test_context(), NULL, text, strlen(text)) : NULL;
    DEFER(sj_graph_destroy, read);
    char *again = read ? sj_graph_text(read) : NULL;
    DEFER(free, again);
    if (!again)
        case_fault(c, "%s", sj_last_error());
    else if (!same_string(again, text))
        case_fault(c, "its text changes when read:\n%s%s", text, again);
    else
        check_graph(c, read, FIRST_N + 1);
}

Test(operators, give_graphs_that_serve_other_sizes_and_survive_printing) {
    Examples examples = all_examples(test_arena());
    FOR_EACH (example, examples) {
        for (int kind = 0; kind < 4 && !example->must_fail; kind++) {
            Variant variant = {kind < 2 ? SJ_F32 : SJ_C64, .is_differentiated = kind % 2};
            if (kind >= 2 && !(example->op->complex_form && is_accepted(*example, variant, FIRST_N)))
                continue;
            SCRATCH_ARENA(arena);
            Case *c = accepted_case(arena, *example, variant, FIRST_N);
            if (!c) continue;
            sj_graph *graph = sj_graph_trace(test_context(), case_step, c, c->inputs.items, c->inputs.count,
                                             SJ_TRACE_OPTIONS(.mode = SJ_TRACE_SYMBOLIC));
            DEFER(sj_graph_destroy, graph);
            if (!graph) {
                case_fault(c, "%s", sj_last_error());
                continue;
            }
            check_graph(c, graph, FIRST_N + 2);
            check_text(c, graph);
        }
    }
}
