#include "jit/runtime/function.h"

#include <stdlib.h>
#include <stepjit/function.h>

#include "lib/base/context.h"
#include "lib/base/options.h"
#include "lib/trace/handles.h"

sj_function *sj_jit(sj_context *context, sj_traced_fn *fn, void *user, const sj_jit_options *options) {
    TRY(NULL);
    REQUIRE_GIVEN(context);
    REQUIRE_GIVEN(fn);
    sj_jit_options given = READ_OPTIONS(sj_jit_options, options);
    REQUIRE(given.threads >= 0, SJ_ERROR_ARGUMENT, "a function cannot run on %d threads", given.threads);
    sj_function *function = allocate(sizeof *function);
    *function = (sj_function){context, fn, user, .threads = given.threads, .lock = PTHREAD_MUTEX_INITIALIZER};
    ON_FAILURE(sj_function_destroy, function);
    function->name = arena_string(&function->arena, given.name ? given.name : "step");
    function->target = target_for_jit(&function->arena, given.cpu ? given.cpu : getenv("STEPJIT_CPU"));
    const char *disabled = getenv("STEPJIT_DISABLE");
    function->disabled_passes = disabled ? arena_string(&function->arena, disabled) : NULL;
    return function;
}

static void variant_destroy(Variant *variant) {
    arena_free(&variant->arena);
    free(variant);
}

void sj_function_destroy(sj_function *function) {
    if (!function) return;
    for (Variant *variant = function->newest, *older; variant; variant = older) {
        older = variant->older;
        variant_destroy(variant);
    }
    arena_free(&function->arena);
    pthread_mutex_destroy(&function->lock);
    free(function);
}

static bool is_dynamic(void *user, Origin origin) {
    const sj_function *function = user;
    FOR_EACH (known, function->dynamic)
        if (known->input == origin.input && known->facet == origin.facet && known->dim == origin.dim)
            return true;
    return origin.facet == ORIGIN_OFFSET ||
           (function->starts_dynamic && function->starts_dynamic(function->starts_dynamic_user, origin));
}

static Match room_to_match(Arena *arena, const Variant *variant) {
    const Graph *graph = variant->executable->layout->graph;
    return (Match){NEW_ARRAY(arena, Number, graph->symbols->symbols.count),
                   NEW_ARRAY(arena, const sj_data *, graph->inputs.count)};
}

static Variant *find_variant(Arena *scratch, const sj_function *function, const sj_data *args, int count,
                             Match *match) {
    for (Variant *variant = function->newest; variant; variant = variant->older) {
        *match = room_to_match(scratch, variant);
        if (guards_hold(variant->executable->layout, args, count, match, NULL)) return variant;
    }
    return NULL;
}

// What the newest variant had baked in, and has now changed, is dynamic from here on.
static const char *learn_from_miss(Arena *scratch, sj_function *function, const sj_data *args, int count) {
    const Variant *newest = function->newest;
    if (!newest) return "first call";
    Match match = room_to_match(scratch, newest);
    Mismatch mismatch = {{scratch}};
    guards_hold(newest->executable->layout, args, count, &match, &mismatch);
    FOR_EACH (origin, mismatch.changed) PUSH(&function->arena, function->dynamic, *origin);
    return text_string(&mismatch.reason);
}

static Variant *add_variant(Arena *scratch, sj_function *function, const sj_data *args, int count,
                            Match *match) {
    LOCKED(&function->lock);
    Variant *variant = find_variant(scratch, function, args, count, match); // another thread may have made it
    if (variant) return variant;
    const char *reason = learn_from_miss(scratch, function, args, count);

    variant = allocate_zeroed(sizeof *variant);
    ON_FAILURE(variant_destroy, variant);
    Trace *t = trace_create(function->context, graph_create(&variant->arena, NULL));
    t->is_dynamic = is_dynamic;
    t->dynamic_user = function;
    trace_finish(t, trace_run(t, function->fn, function->user, trace_arguments(t, args, count)));

    double start = monotonic_seconds();
    SCRATCH_ARENA(working);
    variant->executable = executable_create(
        &(Compilation){function->context, working, function->target, function->disabled_passes, t->graph});
    double seconds = monotonic_seconds() - start;

    *match = room_to_match(scratch, variant);
    guards_hold(variant->executable->layout, args, count, match, &(Mismatch){{scratch}});
    function->compiles++;
    function->compile_seconds += seconds;
    log_message(function->context, "compiles", "%s: compiled in %.0f ms (%s)", function->name, 1e3 * seconds,
                reason);
    variant->older = function->newest;
    return function->newest = variant;
}

sj_status sj_call_at(sj_site site, sj_function *function, const sj_data *args, int count, sj_data *result) {
    if (result) *result = (sj_data){0};
    TRY_STATUS();
    ERROR_PLACE(site, NULL);
    REQUIRE_GIVEN(function);
    SCRATCH_ARENA(scratch);
    Match match;
    Variant *variant = find_variant(scratch, function, args, count, &match);
    if (!variant) variant = add_variant(scratch, function, args, count, &match);
    ON_FAILURE(sj_data_release, result);
    executable_run(variant->executable, &(Arguments){match.symbols, match.inputs, function->profile},
                   function->threads, result);
    return SJ_OK;
}

int64_t sj_function_compiles(const sj_function *function) {
    return function->compiles;
}

double sj_function_compile_seconds(const sj_function *function) {
    return function->compile_seconds;
}
