// stepjit run: calls a graph once, and writes or shows its results and the inputs that it changed.
#include <inttypes.h>

#include "jit/runtime/function.h"
#include "lib/base/context.h"
#include "lib/base/strings.h"
#include "lib/graph/effects.h"
#include "lib/passes/passes.h"
#include "tools/cli/cli.h"

enum { ELEMENTS_SHOWN = 6, MOST_PROFILED_CALLS = 1000, PROFILED_SECONDS = 1 };

static const sj_site NOWHERE = {0};

// A None has a number but no tensor, so that the numbers are those of PyTorch's flattening.
static void add_results(Safetensors *outputs, const sj_data *result, int *count) {
    if (kind_is_nest(result->kind)) {
        for (int i = 0; i < result->count; i++) add_results(outputs, &result->items[i], count);
        return;
    }
    const char *name = format(outputs->arena, "output%d", (*count)++);
    if (result->kind == SJ_KIND_TENSOR) safetensors_add(outputs, name, result->tensor);
    NumberType type;
    Number number;
    if (!data_as_number(result, &type, &number)) return;
    sj_tensor *tensor = tensor_zeros(dtype_widest(type), 0, NULL);
    DEFER(sj_tensor_release, tensor);
    element_store(tensor->array.data, tensor->array.dtype, 0, number);
    safetensors_add(outputs, name, tensor);
}

static bool may_write(const Op *op) {
    return op->traits & OP_MUTATES;
}

// Only a typed graph tells which inputs its writes reach through views, and only the composition of an
// operator such as batch_norm tells whether it writes at all.
static void add_written_inputs(Cli *cli, Safetensors *outputs, const Step *step) {
    const Graph *typed = decompose(cli->context, cli_trace(cli, step, false), may_write);
    Effects effects = effects_of(cli->arena, typed);
    FOR_EACH (input, typed->inputs) {
        bool is_argument = input->node->kind == NODE_PLACEHOLDER;
        const Node *node = is_argument ? step->given[input->node->input] : input->node;
        const sj_data *data = is_argument ? &step->placeholders[node->input]
                                          : &(sj_data){SJ_KIND_TENSOR, .tensor = input->tensor};
        if (data->kind == SJ_KIND_TENSOR && effects_writes(&effects, input->node) &&
            (is_argument || !input->is_random_state))
            safetensors_add(outputs, node->name, data->tensor);
    }
}

static void show_tensor(Arena *arena, const NamedTensor *named) {
    const Array *array = &named->tensor->array;
    printf("%s: %s[%s] =", as_visible(arena, named->name), sj_dtype_name(array->dtype),
           integers_text(arena, array->sizes, array->rank));
    int shown = 0;
    FOR_POSITIONS (index, array) {
        if (shown++ == ELEMENTS_SHOWN) break;
        Number element = array_load(array, index, array->rank);
        dtype_is_inexact(array->dtype) ? printf(" %.6g", element.real) : printf(" %" PRId64, element.integer);
        if (!dtype_is_complex(array->dtype)) continue;
        Array imaginary = array_part(array, 1);
        printf("%+.6gj", array_load(&imaginary, index, array->rank).real);
    }
    printf("%s\n", shown > ELEMENTS_SHOWN ? " ..." : "");
}

// NULL if the graph is to be interpreted.
static sj_function *compiled(Cli *cli, const Step *step) {
    if (cli_option(cli, "interpret")) return NULL;
    sj_function *function =
        sj_jit(cli->context, sj_graph_run, step->graph, SJ_JIT_OPTIONS(.name = step->graph->graph->name));
    cli_check(function);
    ARENA_OWN(cli->arena, sj_function_destroy, function);
    return function;
}

static void call(Cli *cli, sj_function *function, const Step *step, sj_data *result) {
    cli_check(SJ_OK == (function ? sj_call_at(NOWHERE, function, step->args, step->count, result)
                                 : sj_evaluate_at(NOWHERE, cli->context, sj_graph_run, step->graph,
                                                  step->args, step->count, result)));
}

static void profile(Cli *cli, sj_function *function, const Step *step, FILE *report) {
    function->profile = profile_create(cli->arena, false);
    double start = monotonic_seconds();
    for (int calls = 0; calls < MOST_PROFILED_CALLS && monotonic_seconds() - start < PROFILED_SECONDS;
         calls++)
        call(cli, function, step, NULL);
    Text table = {cli->arena}, trace = {cli->arena};
    profile_print(&table, function->profile);
    if (cli_option(cli, "profile")) fputs(text_string(&table), report);
    const char *path = cli_option(cli, "trace");
    if (!path) return;
    profile_print_trace(&trace, function->profile);
    if (same_string(path, "-"))
        fputs(trace.characters, stdout);
    else
        file_replace(path, trace.characters, trace.length);
}

static int run(Cli *cli) {
    const char *path = cli_option(cli, "outputs");
    bool profiles = cli_option(cli, "profile") || cli_option(cli, "trace");
    if (profiles && cli_option(cli, "interpret")) cli_usage_error(cli, "only compiled code can be profiled");
    int piped = same_string(path, "-") + same_string(cli_option(cli, "trace"), "-");
    if (piped > 1) cli_usage_error(cli, "only one file can be standard output");
    Step step = cli_step(cli);
    sj_function *function = compiled(cli, &step);
    sj_data result = {0};
    DEFER(sj_data_release, &result);
    call(cli, function, &step, &result);

    Safetensors outputs = {cli->arena};
    add_results(&outputs, &result, &(int){0});
    add_written_inputs(cli, &outputs, &step);
    if (same_string(path, "-"))
        safetensors_write(&outputs, (File){stdout, "to standard output"});
    else if (path)
        safetensors_save(&outputs, path);
    else if (!profiles)
        FOR_EACH (named, outputs.tensors) show_tensor(cli->arena, named);
    if (profiles) profile(cli, function, &step, piped ? stderr : stdout);
    return EXIT_DONE;
}

const Command run_command = {
    "run",
    "GRAPH [--inputs FILE] [--outputs FILE] [--interpret] [--profile]",
    "compile a graph and call it once",
    (const Option[]){
        INPUT_OPTIONS,
        {"outputs", "FILE", "safetensors file for output0, output1, ... and the inputs that changed", 'o'},
        {"interpret", NULL, "run one operator at a time on the reference evaluator"},
        {"profile", NULL, "then call it for a second more, and list each kernel's time"},
        {"trace", "FILE", "the same, and write the last call as a Chrome trace"},
        {0},
    },
    run,
};
