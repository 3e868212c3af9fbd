#include "manual.h"

#include "Branches_and_loops.h"
#include "Decompositions.h"
#include "Editing.h"
#include "Interpreting.h"
#include "Leaf_functions.h"
#include "Replacing_patterns.h"
#include "Sizes_that_depend_on_data.h"
#include "Tracing.h"

static sj_value pause_and_range(sj_trace *t, const sj_value *args, void *adam) {
    sj_value hidden = args[0];
#include "Pauses__nested_traces_and_threads.inc"
#include "Profiler_ranges.inc"
    return hidden;
}

static sj_value slope_of_cube(sj_trace *t, const sj_value *args, void *user) {
    sj_value x = sj_requires_grad(args[0]);
    return sj_gradient(sj_sum(sj_op("cube", x, sj_named("scale", 2.0))), x);
}

static bool has(const sj_graph *graph, const char *piece) {
    return strstr(sj_graph_text(graph), piece);
}

int main(void) {
    sj_context *context = sj_context_create();
#include "Tracing.inc"
    EXPECT(sj_call(compiled, args, 2, NULL) == SJ_OK && sj_tensor_numel(result.tensor) == 32);
    EXPECT(first_of(context, analysis, graph, args, 2) == 3 * 32);
#include "Replacing_patterns.inc"
    EXPECT(matches && has(graph, "aten.sub"));
#include "Decompositions.inc"
    EXPECT(traced && !has(rerun, "aten.sub"));
#include "Editing.inc"
    EXPECT(first_of(context, sj_graph_run, graph, args, 2) == 0.5);
    sj_data state = sj_data_tensor(sj_tensor_create(SJ_F32, 2, (int64_t[]){1, 1})),
            inputs = sj_data_tensor(sj_tensor_create(SJ_F32, 3, (int64_t[]){5, 1, 1}));
    EXPECT(sj_evaluate(context, recurrence, NULL, (sj_data[]){state, inputs, state}, 3, &result) == SJ_OK &&
           sj_tensor_numel(result.tensor) == 5);
    sj_data labels = sj_data_tensor(filled(SJ_I64, 0, 2, 0)), rows = sj_data_tensor(filled(SJ_F32, 1, 2, 2));
    sj_tensor_set(labels.tensor, 1, -1);
    double loss = first_of(context, labelled_loss, NULL, (sj_data[]){rows, labels, rows}, 3);
    EXPECT(loss > 0.69 && loss < 0.70); // the logarithm of 2

    sj_module *model = sj_model_create(context);
    sj_add_linear(model, "layer", 2, 2, NULL);
    sj_data ones = sj_data_tensor(filled(SJ_F32, 1, 3, 0));
    EXPECT(first_of(context, pause_and_range, sj_optimizer_create(model, "adam", NULL), &ones, 1) == 1);
#include "Leaf_functions.inc"
    EXPECT(first_of(context, slope_of_cube, NULL, &ones, 1) == 6);
}
