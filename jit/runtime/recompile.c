// Handles a call that no variant accepts: finds the reason, compiles a new variant and records it.
#include <inttypes.h>
#include <malloc.h>

#include "jit/runtime/function.h"
#include "lib/base/context.h"
#include "lib/trace/handles.h"

typedef struct Miss {
    sj_site site;
    const sj_data *args;
    int count;
    Mismatch mismatch; // with the nearest variant; it has no differences if there is none
} Miss;

// How far a call is from a variant. Any number of changed facets count for less than one broken assumption,
// since the policy can make them dynamic. A size or a number that the policy has already seen change counts
// as a broken assumption, since it marks an outdated variant and does not explain this miss.
static int64_t distance_of(const Policy *policy, const Mismatch *mismatch) {
    enum { BITS_PER_SEVERITY = 20 };
    int64_t distance = 0;
    bool is_outdated = false;
    FOR_EACH (each, mismatch->differences) {
        if (each->severity == CHANGED_FACET && each->origin.facet != ORIGIN_STRIDE &&
            policy_has_learnt(policy, each->input, each->origin))
            is_outdated = true;
        else
            distance += INT64_C(1) << BITS_PER_SEVERITY * each->severity;
    }
    return distance + ((int64_t)is_outdated << BITS_PER_SEVERITY * CHANGED_ASSUMPTION);
}

// Finds the variant nearest to the call, or among equally near ones the most recently used, and keeps its
// differences. Their names are copied, since that variant may be the next to be evicted.
static void compare_with_nearest(const Policy *policy, Miss *miss, const Snapshot *snapshot) {
    Arena *arena = miss->mismatch.arena;
    int64_t least = INT64_MAX, latest = 0;
    FOR_EACH (variant, snapshot->variants) {
        Mismatch mismatch = {arena};
        guards_compare((*variant)->guards, miss->args, miss->count, &snapshot->match, &mismatch);
        int64_t distance = distance_of(policy, &mismatch), used_at = (*variant)->used_at;
        if (distance > least || (distance == least && used_at < latest)) continue;
        miss->mismatch = mismatch;
        least = distance;
        latest = used_at;
    }
    FOR_EACH (difference, miss->mismatch.differences) {
        difference->culprit = arena_string(arena, difference->culprit);
        if (difference->input) difference->input = arena_string(arena, difference->input);
    }
}

static const char *culprit_of(const sj_function *function, const Miss *miss) {
    if (miss->mismatch.differences.count) return miss->mismatch.differences.items[0].culprit;
    return function->history.compiles ? "cleared" : "first call";
}

// What became of a facet that has changed.
static const char *outcome_of(const Difference *difference, const Guards *guards) {
    if (difference->severity != CHANGED_FACET || !guards) return "";
    Origin changed = difference->origin;
    FOR_EACH (symbol, guards->symbols)
        if (symbol->origin.facet == changed.facet && symbol->origin.dim == changed.dim &&
            same_string(guards->inputs[symbol->origin.input].name, difference->input))
            return "; now dynamic";
    return changed.facet == ORIGIN_STRIDE ? "; another stride pattern" : "; it is static";
}

// `guards` are those of the new variant, or NULL.
static const char *reason_for(const sj_function *function, const Miss *miss, const Guards *guards) {
    Text text = {miss->mismatch.arena};
    text_add(&text, "%s", culprit_of(function, miss));
    const Difference *first = miss->mismatch.differences.items;
    if (first) text_add(&text, ": %s%s", first->change, outcome_of(first, guards));
    if (miss->site.file) text_add(&text, " (%s:%d)", miss->site.file, miss->site.line);
    return text_string(&text);
}

static bool is_at_limit(const sj_function *function, const Miss *miss) {
    return miss->mismatch.differences.count && function->recompiles == function->recompile_limit;
}

static const char *complaint(const sj_function *function, const Miss *miss) {
    const Culprit *worst = function->history.culprits.items;
    if (worst->compiles == 1)
        // The first entry is then the first call, which is no recompile.
        worst = &LAST(function->history.culprits);
    return format(
        miss->mismatch.arena,
        "'%s' keeps recompiling: %" PRId64 " times so far, %" PRId64 " of them for %s, and now for %s. "
        "Make that dynamic, stop it from changing, or raise recompile_limit",
        function->name, function->recompiles, worst->compiles, worst->name, reason_for(function, miss, NULL));
}

static Graph *trace_variant(sj_function *function, const Miss *miss, Arena *arena) {
    Trace *t = trace_create(function->context, graph_create(arena, NULL));
    t->make_facet = choose_facet;
    t->dynamic_user = NEW(arena, Chooser, &function->policy, &miss->mismatch, function->starts_dynamic,
                          function->starts_dynamic_user);
    Value args = trace_arguments(t, miss->args, miss->count);
    REQUIRE(!t->first_fake, SJ_ERROR_ARGUMENT, "%s is a fake tensor, which has no elements",
            t->first_fake->name);
    trace_finish(t, trace_run(t, function->fn, function->user, args));
    return t->graph;
}

// Gives the seconds from graph to machine code.
static double build(sj_function *function, const Miss *miss, Variant *variant) {
    double start = monotonic_seconds();
    Graph *graph = trace_variant(function, miss, &variant->traced);
    double traced_at = monotonic_seconds();
    log_message(function->context, "passes", "%-16s %8.2f ms", "trace", 1e3 * (traced_at - start));
    SCRATCH_ARENA(working);
    Compilation c = {function->context,
                     working,
                     function->target,
                     function->disabled_passes,
                     graph,
                     .owns_graph = true,
                     .memory_goal = function->memory_goal};
    Extractor x = {&variant->arena, working};
    variant->executable = executable_create(&x, &c);
    variant->guards = guards_create(&x, c.layout);
    variant->number = function->history.compiles;
    if (!variant->executable->needs_graph) arena_free(&variant->traced);
    variant->culprit = arena_string(&variant->arena, culprit_of(function, miss));
    variant->seconds = monotonic_seconds() - start;
    return monotonic_seconds() - traced_at;
}

// A compile frees all that it worked in, but malloc keeps the small blocks, LLVM's among them: 21 MB after a
// step of 1,600 operators. Trimming walks the program's whole heap, so a short compile is not worth it.
static void trim_heap_after(const Variant *variant) {
#ifdef __GLIBC__
    const double long_compile_seconds = 0.1;
    if (variant->seconds > long_compile_seconds) malloc_trim(0);
#endif
}

static void record(sj_function *function, const Miss *miss, const Variant *variant, double seconds) {
    const char *reason = reason_for(function, miss, variant->guards);
    bool is_recompile = miss->mismatch.differences.count, is_from_disk = variant->executable->is_from_disk;
    if (is_at_limit(function, miss))
        log_message(function->context, "warnings", "%s", complaint(function, miss));
    if (is_recompile) log_message(function->context, "recompiles", "%s: %s", function->name, reason);
    log_message(function->context, "compiles", "%s: %s in %.1f ms: %s", function->name,
                is_from_disk ? "loaded" : "compiled", 1e3 * variant->seconds, reason);
    policy_check_rules(&function->policy, function->context, function->name);

    LOCKED(&function->cache.lock);
    History *history = &function->history;
    policy_learn(&function->policy, &function->arena, &miss->mismatch);
    history->seconds = history->seconds + seconds;
    history->from_disk += is_from_disk;
    history_add(history, variant->culprit, reason);
    function->recompiles += is_recompile;
}

// Fills in the snapshot's match for the new variant. The traced function may have changed a cell after
// reading it, so cells are taken at their traced values, which are right for this call.
static void match_as_traced(Snapshot *snapshot, const Miss *miss, const Variant *variant) {
    snapshot_refresh(snapshot);
    Mismatch mismatch = {miss->mismatch.arena, .excuses_cells = true};
    if (guards_compare(variant->guards, miss->args, miss->count, &snapshot->match, &mismatch)) return;
    const Difference *first = mismatch.differences.items;
    fail(SJ_ERROR_ARGUMENT, "the call does not fit its own trace: %s: %s", first->culprit, first->change);
}

Variant *function_recompile(sj_function *function, Snapshot *snapshot, sj_site site, const sj_data *args,
                            int count) {
    snapshot->misses++;
    IN_TURN(function);
    Variant *variant = snapshot_find(snapshot, args, count); // an earlier turn may have made it
    if (variant) return variant;
    SCRATCH_ARENA(scratch);
    Miss miss = {site, args, count, {scratch}};
    compare_with_nearest(&function->policy, &miss, snapshot);
    REQUIRE(!function->fails_at_limit || !is_at_limit(function, &miss), SJ_ERROR_UNSUPPORTED, "%s",
            complaint(function, &miss));

    variant = variant_create();
    DEFER(variant_release, variant); // the snapshot has a reference by then
    record(function, &miss, variant, build(function, &miss, variant));
    trim_heap_after(variant);
    snapshot->compiles++;
    variant_cache_add(&function->cache, variant);
    match_as_traced(snapshot, &miss, variant);
    return variant;
}
