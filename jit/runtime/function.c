// The public functions of <stepjit/function.h>.
#include "jit/runtime/function.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "jit/pipeline.h"
#include "lib/base/options.h"

enum { DEFAULT_MAX_VARIANTS = 64, DEFAULT_RECOMPILE_LIMIT = 16 };

sj_function *sj_jit(sj_context *context, sj_traced_fn *fn, void *user, const sj_jit_options *options) {
    TRY(NULL);
    REQUIRE_GIVEN(context);
    REQUIRE_GIVEN(fn);
    sj_jit_options given = READ_OPTIONS(sj_jit_options, options);
    REQUIRE(given.threads >= 0, SJ_ERROR_ARGUMENT, "a function cannot run on %d threads", given.threads);
    REQUIRE((unsigned)given.policy <= SJ_DYNAMIC, SJ_ERROR_ARGUMENT, "%d is no policy", given.policy);
    REQUIRE(given.max_variants >= 0, SJ_ERROR_ARGUMENT, "a function cannot keep %d variants",
            given.max_variants);
    REQUIRE(given.recompile_limit >= SJ_NO_LIMIT, SJ_ERROR_ARGUMENT, "%d is no limit on recompiles",
            given.recompile_limit);
    sj_function *function = allocate(sizeof *function);
    *function = (sj_function){context,
                              fn,
                              user,
                              .threads = given.threads,
                              .recompile_limit =
                                  given.recompile_limit ? given.recompile_limit : DEFAULT_RECOMPILE_LIMIT,
                              .fails_at_limit = given.fail_at_limit,
                              .policy = {given.policy}};
    variant_cache_init(&function->cache, given.max_variants ? given.max_variants : DEFAULT_MAX_VARIANTS);
    ON_FAILURE(sj_function_destroy, function);
    function->name = arena_string(&function->arena, given.name ? given.name : "step");
    function->target = target_for_jit(&function->arena, given.cpu ? given.cpu : getenv("STEPJIT_CPU"));
    function->disabled_passes = pipeline_disabled_passes(&function->arena);
    return function;
}

void sj_function_destroy(sj_function *function) {
    if (!function) return;
    variant_cache_free(&function->cache);
    history_free(&function->history);
    arena_free(&function->arena);
    free(function);
}

sj_status sj_call_at(sj_site site, sj_function *function, const sj_data *args, int count, sj_data *result) {
    if (result) *result = (sj_data){0};
    TRY((sj_data_release(result), sj_last_status()));
    ERROR_PLACE(site, NULL);
    REQUIRE_GIVEN(function);
    Snapshot *snapshot = snapshot_take(&function->cache);
    DEFER(snapshot_leave, snapshot);
    const Variant *variant = function_select(function, snapshot, site, args, count);
    snapshot->match.arguments.profile = function->profile;
    BORROWING(workspace, function->context, &snapshot->borrower);
    executable_run(variant->executable, &snapshot->match.arguments, workspace, function->threads, result);
    return SJ_OK;
}

// Changing a function

Turn *function_take_turn(sj_function *function) {
    REQUIRE_GIVEN(function);
    REQUIRE(turn_take(&function->turn), SJ_ERROR_ARGUMENT,
            "'%s' is being traced on this thread, so it can be neither compiled nor changed", function->name);
    return &function->turn;
}

sj_status sj_function_clear(sj_function *function) {
    TRY_STATUS();
    IN_TURN(function);
    variant_cache_clear(&function->cache);
    return SJ_OK;
}

static void add_rule(sj_function *function, const char *inputs, Rule rule) {
    REQUIRE_GIVEN(inputs);
    IN_TURN(function);
    rule.inputs = inputs;
    {
        LOCKED(&function->cache.lock);
        policy_add_rule(&function->policy, &function->arena, rule);
    }
    variant_cache_clear(&function->cache);
}

sj_status sj_function_set_policy(sj_function *function, const char *inputs, int dim, sj_policy policy) {
    TRY_STATUS();
    add_rule(function, inputs, (Rule){.dim = dim, .policy = policy});
    return SJ_OK;
}

sj_status sj_function_declare(sj_function *function, const char *inputs, int dim,
                              const sj_dimension *dimension) {
    TRY_STATUS();
    REQUIRE_GIVEN(dimension);
    sj_dimension given = READ_OPTIONS(sj_dimension, dimension);
    add_rule(function, inputs, (Rule){.dim = dim, .policy = SJ_DYNAMIC, .dimension = &given});
    return SJ_OK;
}

// Counters and explanations

static VariantCache *cache_of(const sj_function *function) {
    REQUIRE_GIVEN(function);
    return (VariantCache *)&function->cache;
}

int64_t sj_function_count(const sj_function *function, sj_counter counter) {
    // Front ends ask for this one after every call, so it takes no lock.
    if (function && counter == SJ_COUNT_COMPILES) return function->history.compiles;
    TRY(-1);
    LOCKED(&cache_of(function)->lock);
    switch (counter) {
    case SJ_COUNT_CALLS: return variant_cache_calls(&function->cache);
    case SJ_COUNT_COMPILES: return function->history.compiles;
    case SJ_COUNT_FROM_DISK: return function->history.from_disk;
    case SJ_COUNT_EVICTIONS: return function->cache.evictions;
    case SJ_COUNT_VARIANTS: return function->cache.variants.count;
    }
    fail(SJ_ERROR_ARGUMENT, "%d is no counter", counter);
}

double sj_function_compile_seconds(const sj_function *function) {
    TRY(NAN);
    REQUIRE_GIVEN(function);
    return function->history.seconds;
}

char *sj_function_reason(const sj_function *function, int64_t index) {
    TRY(NULL);
    LOCKED(&cache_of(function)->lock);
    const History *history = &function->history;
    const char *reason = history_reason(history, index < 0 ? history->compiles + index : index);
    REQUIRE(reason, SJ_ERROR_ARGUMENT,
            "there is no reason %" PRId64 ": '%s' has compiled %" PRId64 " times, and the latest %d are kept",
            index, function->name, (int64_t)history->compiles, REASONS_KEPT);
    return duplicate_string(reason);
}

static void explain_history(Text *text, const sj_function *function) {
    LOCKED(&cache_of(function)->lock);
    const History *history = &function->history;
    int64_t compiles = history->compiles;
    text_add(text,
             "%s: calls %" PRId64 ", compiles %" PRId64 " (%" PRId64
             " from disk, %.0f ms), evictions %" PRId64 "\n",
             function->name, variant_cache_calls(&function->cache), compiles, history->from_disk,
             1e3 * history->seconds, function->cache.evictions);
    for (int64_t number = MAX(0, compiles - REASONS_KEPT); number < compiles; number++)
        text_add(text, "compile %" PRId64 ": %s\n", number, history_reason(history, number));
}

char *sj_function_explain(const sj_function *function) {
    TRY(NULL);
    SCRATCH_ARENA(scratch);
    Text text = {scratch};
    explain_history(&text, function);
    Variants variants = variant_cache_borrow(cache_of(function), scratch);
    FOR_EACH (variant, variants)
        text_add(&text, "variant %" PRId64 " holds for\n%s", (*variant)->number, (*variant)->guards->text);
    return duplicate_string(text_string(&text));
}
