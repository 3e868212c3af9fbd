// Reads a command's graph, and finds or makes up its arguments.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/context.h"
#include "lib/text/samples.h"
#include "lib/text/text.h"
#include "lib/trace/bindings.h"
#include "lib/trace/handles.h"
#include "tools/cli/cli.h"

File cli_open(Cli *cli, const char *path) {
    if (!same_string(path, "-")) return file_open(cli->arena, path);
    if (cli->has_read_stdin) cli_usage_error(cli, "only one file can be standard input");
    cli->has_read_stdin = true;
    return (File){stdin, "<stdin>"};
}

static sj_graph *try_read(Cli *cli, Arena *arena, File file, const char *choice, Bytes *text) {
    TRY(NULL);
    return graph_from_file(cli->context, arena, file, choice, text);
}

sj_graph *cli_read_graph(Cli *cli, const char *path) {
    SCRATCH_ARENA(scratch);
    File file = cli_open(cli, path);
    Bytes text = {0};
    bool may_choose = path == cli->graph_path;
    sj_graph *graph = try_read(cli, scratch, file, may_choose ? cli_option(cli, "graph") : NULL, &text);
    if (!graph && sj_last_status() == SJ_ERROR_ARGUMENT && may_choose && strstr(sj_last_error(), ":\n")) {
        const char *message = arena_string(scratch, sj_last_error()), *list = strstr(message, ":\n") + 1;
        bool is_cut = strlen(message) == ERROR_MESSAGE_CAPACITY - 1 && text.data;
        fprintf(stderr, "stepjit: %.*s%s\n", (int)(list - message), message,
                is_cut ? graph_list(scratch, file.name, text) : list);
        fail(SJ_ERROR_ARGUMENT, "say which with --graph NUMBER or --graph NAME");
    }
    cli_check(graph);
    ARENA_OWN(cli->arena, sj_graph_destroy, graph);
    if (!same_string(path, "-") && !(may_choose && cli_option(cli, "constants")))
        graph_load_constants(graph->graph, path);
    return graph;
}

static bool needs_numbers(const Graph *graph) {
    FOR_EACH (input, graph->inputs) {
        const Node *node = input->node;
        if (node->declared && node->declared->kind == TYPE_SYM && !node->args.count) return true;
    }
    return false;
}

// Gives the constants' file if it may also hold inputs. The inputs' file prevails, as it is the one to hold
// what an earlier run has changed.
static Safetensors find_constants(Cli *cli, Graph *graph, const Safetensors *inputs) {
    Safetensors constants = {cli->arena};
    const char *path = cli_option(cli, "constants");
    if (path) {
        constants = safetensors_read(cli->arena, cli_open(cli, path));
        graph_bind_constants(graph, &constants);
    } else if (!same_string(cli->graph_path, "-")) {
        path = constants_path(cli->arena, cli->graph_path);
        if (needs_numbers(graph) && access(path, F_OK) == 0) constants = safetensors_open(cli->arena, path);
    }
    graph_bind_constants(graph, inputs);
    FOR_EACH (input, graph->inputs) {
        ERROR_PLACE(input->node->site, NULL);
        REQUIRE(input->node->kind != NODE_GET_ATTR || input->tensor || input->cell, SJ_ERROR_IO,
                "there is no data for the constant '%s'; it belongs in %s", input->node->name,
                path ? path : "the file that --constants names");
    }
    return safetensors_metadata(&constants, HOLDS_INPUTS) ? constants : (Safetensors){cli->arena};
}

// Without an annotation or a default, an input is a number if some operator takes nothing else in its place.
static bool takes_number(const Node *input) {
    if (input->declared) return input->declared->kind == TYPE_SYM;
    for (const Node *node = input; node; node = node->next)
        for (int i = 0; node->op && i < node->args.count; i++)
            if (node->op->parameters[i].kind >= PARAMETER_SCALAR && value_uses(node->args.items[i], input))
                return true;
    return input->args.count && is_literal_number(input->args.items[0]);
}

static sj_data default_of(const Node *node) {
    Value value = node->args.items[0];
    REQUIRE(is_none(value) || is_literal_number(value), SJ_ERROR_UNSUPPORTED,
            "the default of '%s' is no number", node->name);
    return is_none(value) ? (sj_data){0} : data_number(dtype_category(dtype_of(value)), value.number);
}

static sj_data stored_input(Cli *cli, const Node *node, sj_tensor *tensor) {
    const Array *array = &tensor->array;
    if (array_count(array) != 1 || !takes_number(node) || dtype_is_complex(array->dtype))
        return sj_data_tensor(with_declared_strides(cli->arena, node, tensor));
    return data_number(dtype_category(array->dtype), element_load(array->data, array->dtype, 0));
}

// Such as the step counts and hyperparameters of a step that was saved from PyTorch.
static void take_stored_inputs(Cli *cli, const Graph *graph, const Safetensors *stored,
                               sj_data *placeholders) {
    FOR_EACH (input, graph->inputs) {
        const Node *node = input->node;
        sj_tensor *tensor = node->kind == NODE_PLACEHOLDER ? safetensors_find(stored, node->name) : NULL;
        if (tensor) placeholders[node->input] = stored_input(cli, node, tensor);
    }
}

static void make_up_inputs(Cli *cli, const Graph *graph, sj_data *placeholders, uint64_t seed) {
    Vec(SymbolChoice) choices = {0};
    FOR_EACH (setting, cli->settings) {
        if (!same_string(setting->option, "size")) continue;
        const char *text = setting->value, *equals = strchr(text, '=');
        char *end = NULL;
        double value = equals ? strtod(equals + 1, &end) : 0;
        if (!equals || end == equals + 1 || *end) cli_usage_error(cli, "--size takes NAME=N, not '%s'", text);
        PUSH(cli->arena, choices, {format(cli->arena, "%.*s", (int)(equals - text), text), value});
    }
    const Number *symbols = sample_symbols(cli->arena, cli->context, graph, choices.items, choices.count);
    FOR_EACH (input, graph->inputs) {
        const Node *node = input->node;
        if (node->kind != NODE_PLACEHOLDER) break;
        if (placeholders[node->input].kind != SJ_KIND_NONE) continue;
        ERROR_PLACE(node->site, NULL);
        REQUIRE(
            node->declared || node->args.count, SJ_ERROR_ARGUMENT,
            "the input '%s' has no annotation like \"f32[4, 8]\" to make it up from; pass it with --inputs",
            node->name);
        placeholders[node->input] = input->twin        ? placeholders[input->twin->input]
                                    : node->args.count ? default_of(node)
                                                       : sample_input(cli->arena, node, symbols, 0, seed);
    }
}

// torch.compile makes an input of each dynamic size. Those need not be in the file, as the tensors tell them.
static Bindings sizes_in(Cli *cli, const Graph *graph, const Safetensors *inputs) {
    Bindings bindings = bindings_create(cli->arena, graph->symbols, sym_table_create(cli->arena));
    FOR_EACH (input, graph->inputs) {
        const Type *type = input->node->declared;
        const sj_tensor *tensor = safetensors_find(inputs, input->node->name);
        for (int d = 0; type && tensor && d < MIN(type->sizes.rank, tensor->array.rank); d++)
            bindings_solve(&bindings, type->sizes.at[d], sym_int(bindings.to, tensor->array.sizes[d]));
    }
    return bindings;
}

static void take_inputs(Cli *cli, const Graph *graph, const Safetensors *inputs, const char *file,
                        sj_data *placeholders) {
    if (cli_option(cli, "size"))
        cli_usage_error(cli, "--size is for random inputs, so it cannot go with --inputs");
    Bindings sizes = sizes_in(cli, graph, inputs);
    Table taken = {0};
    FOR_EACH (input, graph->inputs) {
        const Node *node = input->node;
        sj_tensor *tensor = safetensors_find(inputs, node->name);
        if (tensor) map_set(cli->arena, &taken, tensor, node);
        if (node->kind != NODE_PLACEHOLDER) continue;
        sj_data *data = &placeholders[node->input];
        if (!tensor && data->kind != SJ_KIND_NONE) continue;
        if (input->twin) {
            *data = placeholders[input->twin->input];
        } else if (tensor || node->args.count) {
            *data = tensor ? stored_input(cli, node, tensor) : default_of(node);
        } else {
            REQUIRE(node->declared && takes_number(node) && bindings_cover(&sizes, node->declared->sym),
                    SJ_ERROR_IO, "%s has no tensor for the input '%s'", file, node->name);
            const Sym *value = bindings_apply(&sizes, node->declared->sym);
            *data = data_number(value->type, value->hint);
        }
    }
    FOR_EACH (named, inputs->tensors)
        if (!map_get(&taken, named->tensor))
            log_message(cli->context, "warnings", "%s: the graph has no input '%s'", file, named->name);
}

static sj_data in_structure(Arena *arena, Value signature, const sj_data *placeholders) {
    if (signature.kind == VALUE_NODE)
        return sj_data_named(signature.key ? signature.key : signature.node->name,
                             placeholders[signature.node->input]);
    if (is_none(signature)) return (sj_data){.key = signature.key};
    sj_data *items = NEW_ARRAY(arena, sj_data, signature.count);
    for (int i = 0; i < signature.count; i++)
        items[i] = in_structure(arena, signature.items[i], placeholders);
    return sj_data_named(signature.key,
                         sj_data_nest(nest_public_kind(signature.kind), items, signature.count));
}

Step cli_step(Cli *cli) {
    uint64_t seed = cli_integer(cli, "seed", 0, 0, INT64_MAX);
    cli_check(sj_seed(cli->context, seed) == SJ_OK);
    sj_graph *owner = cli_read_graph(cli, cli->graph_path);
    Graph *graph = owner->graph;
    File file = cli_option(cli, "inputs") ? cli_open(cli, cli_option(cli, "inputs")) : (File){0};
    Safetensors inputs = file.stream ? safetensors_read(cli->arena, file) : (Safetensors){cli->arena};
    Safetensors constants = find_constants(cli, graph, &inputs);

    sj_data *placeholders = NEW_ARRAY(cli->arena, sj_data, graph->inputs.count);
    take_stored_inputs(cli, graph, &constants, placeholders);
    if (file.stream)
        take_inputs(cli, graph, &inputs, file.name, placeholders);
    else
        make_up_inputs(cli, graph, placeholders, ~seed); // another stream than the random operators draw from
    sj_data all = in_structure(cli->arena, graph->signature, placeholders);
    Vec(const Node *) given = {0};
    FOR_EACH (input, graph->inputs)
        if (placeholders[input->node->input].kind != SJ_KIND_NONE) PUSH(cli->arena, given, input->node);
    return (Step){owner, all.items, all.count, placeholders, given.items};
}

static bool is_symbol_in_text(void *step, Origin origin) {
    const Type *type = ((const Step *)step)->given[origin.input]->declared;
    if (!type || origin.facet == ORIGIN_OFFSET) return false;
    if (origin.facet == ORIGIN_VALUE) return type->sym && type->sym->kind != SYM_CONSTANT;
    const Dims *dims = origin.facet == ORIGIN_SIZE ? &type->sizes : &type->strides;
    return origin.dim < dims->rank && dims->at[origin.dim]->kind != SYM_CONSTANT;
}

Graph *cli_trace(Cli *cli, const Step *step, bool keeps_symbols) {
    Trace *t = trace_create(cli->context, graph_create(cli->arena, NULL));
    t->is_dynamic = keeps_symbols ? is_symbol_in_text : NULL;
    t->dynamic_user = (void *)step;
    trace_finish(t, trace_run(t, sj_graph_run, step->graph, trace_arguments(t, step->args, step->count)));
    return t->graph;
}
