// Traces a function for export: by its own policy, but with the layouts of the examples baked in.
#include "jit/aot/export.h"
#include "jit/runtime/function.h"
#include "lib/base/strings.h"
#include "lib/trace/handles.h"
#include "lib/train/optimizer.h"

// A first trace may make optimizer states or gradient totals, which outdates it.
enum { MOST_TRACES = 3 };

typedef Vec(const sj_data *) Examples; // by input

typedef struct Tracing {
    Export *x;
    const sj_function *function;
    Chooser chooser;
    Examples examples;
} Tracing;

static void add_examples(Arena *arena, Examples *examples, const sj_data *data, int depth) {
    for (int i = 0; kind_is_nest(data->kind) && data->items && depth < MAX_NESTING && i < data->count; i++)
        add_examples(arena, examples, &data->items[i], depth + 1);
    if (!kind_is_nest(data->kind) && data->kind != SJ_KIND_NONE) PUSH(arena, *examples, data);
}

static bool starts_dynamic(void *user, Origin origin) {
    const sj_function *function = ((const Tracing *)user)->function;
    return origin.facet == ORIGIN_VALUE ||
           (function->starts_dynamic && function->starts_dynamic(function->starts_dynamic_user, origin));
}

static bool is_named_state(const Export *x, const sj_tensor *tensor) {
    for (int i = 0; i < x->options.state_count; i++)
        if (x->options.state[i].tensor == tensor) return true;
    return false;
}

static const char *hyperparameter_name(const Tracing *tracing, const Facet *facet) {
    if (facet->type != NUMBER_REAL) return NULL;
    if (facet->is_cell) return facet->input;
    const char *key = tracing->examples.items[facet->origin.input]->key;
    return key ? after_prefix(key, "optimizer/") : NULL;
}

// The symbols that nodes have produced are no fields.
static void pass_over_produced(Export *x, const SymTable *table) {
    while (x->provenances.count < table->symbols.count) PUSH(x->arena, x->provenances, {.multiple_of = 1});
}

static const Sym *make_facet(void *user, SymTable *table, const Facet *facet) {
    Tracing *tracing = user;
    Export *x = tracing->x;
    Origin origin = facet->origin;
    bool is_size = origin.facet == ORIGIN_SIZE;
    if (is_size ? is_named_state(x, x->given.items[origin.input]) : origin.facet != ORIGIN_VALUE)
        return sym_constant(table, facet->type, facet->value);

    pass_over_produced(x, table);
    const Sym *sym = choose_facet(&tracing->chooser, table, facet);
    if (table->symbols.count == x->provenances.count) return sym;
    const sj_dimension *dimension = tracing->chooser.declared;
    bool is_named = dimension && dimension->name;
    const char *name = hyperparameter_name(tracing, facet);
    const Setting *hyperparameter = hyperparameter_named(x->arena, name);
    if (hyperparameter) setting_check(hyperparameter, facet->value.real);
    if (!is_named)
        LAST(table->symbols).name = is_size ? format(x->arena, "%s_size%d", facet->input, origin.dim)
                                            : arena_string(x->arena, name ? name : facet->input);
    PUSH(x->arena, x->provenances, {is_named, dimension ? dimension->multiple_of : 1, hyperparameter});
    return sym;
}

static Graph *trace_once(Export *x, const sj_function *function, Policy *policy, const sj_data *args,
                         int count, Examples examples) {
    Tracing tracing = {x, function, {policy, NULL, starts_dynamic, &tracing}, examples};
    x->provenances.count = 0;
    Trace *t = trace_create(function->context, graph_create(x->arena, NULL));
    t->is_exported = true;
    t->make_facet = make_facet;
    t->dynamic_user = &tracing;
    trace_finish(t, trace_run(t, function->fn, function->user, trace_arguments(t, args, count)));
    pass_over_produced(x, t->symbols);
    return t->graph;
}

static const Input *changed_cell(const Graph *graph) {
    FOR_EACH (input, graph->inputs)
        if (input->cell && input->cell->value.integer != input->node->type->sym->hint.integer) return input;
    return NULL;
}

// Without what calls have taught it, so that an export does not depend on them.
static Policy stated_policy(Arena *arena, const sj_function *function) {
    Policy policy = {function->policy.fallback};
    FOR_EACH (rule, function->policy.rules) {
        PUSH(arena, policy.rules, *rule);
        LAST(policy.rules).is_accounted_for = false;
    }
    return policy;
}

Graph *export_trace(Export *x, sj_function *function, const sj_data *args, int count) {
    IN_TURN(function);
    Examples examples = {0};
    add_examples(x->arena, &examples, &(sj_data){SJ_KIND_TUPLE, count, .items = args}, 0);
    FOR_EACH (data, examples)
        PUSH(x->arena, x->given, (*data)->kind == SJ_KIND_TENSOR ? (*data)->tensor : NULL);
    Policy policy = stated_policy(x->arena, function);
    for (int attempt = 1;; attempt++) {
        Graph *graph = trace_once(x, function, &policy, args, count, examples);
        const Input *changed = changed_cell(graph);
        REQUIRE(!changed || attempt < MOST_TRACES, SJ_ERROR_UNSUPPORTED,
                "each trace of the step changes '%s', which an exported step cannot do", changed->node->name);
        if (changed) continue;
        policy_check_rules(&policy, function->context, x->name);
        return graph;
    }
}
