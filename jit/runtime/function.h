// A compiled function: its variants, its policy and its history.
//
// A call that finds a variant (a hit) takes no lock. Calls that miss are serialised by the function's turn, a
// lock, so each variant is compiled once and the traced function runs on one thread at a time.
#pragma once

#include "jit/runtime/history.h"
#include "jit/runtime/policy.h"
#include "jit/runtime/variants.h"
#include "lib/base/fork.h"

struct sj_function {
    sj_context *context;
    sj_traced_fn *fn;
    void *user;
    const char *name;
    int threads, recompile_limit;
    bool fails_at_limit;

    // For front ends and tests to set before the first call
    Target target;
    const char *disabled_passes;
    MemoryGoal memory_goal;
    DynamicFilter *starts_dynamic; // may be NULL
    void *starts_dynamic_user;
    Profile *profile; // may be NULL, and may change whenever no call runs

    VariantCache cache;

    // The fields below change only while both the turn and the cache's lock are held, so either lock is
    // enough to read them.
    Turn turn;
    Arena arena;
    Policy policy;
    History history;
    int64_t recompiles; // compiles that happened while other variants existed
};

// Holds the function's turn.
#define IN_TURN(function) DEFER(turn_end, function_take_turn(function))
Turn *function_take_turn(sj_function *function);

// recompile.c: the variant for a call that has missed, with the snapshot's match filled in for it.
Variant *function_recompile(sj_function *function, Snapshot *snapshot, sj_site site, const sj_data *args,
                            int count);

static inline const Variant *function_select(sj_function *function, Snapshot *snapshot, sj_site site,
                                             const sj_data *args, int count) {
    Variant *variant = snapshot_find(snapshot, args, count);
    if (!variant) variant = function_recompile(function, snapshot, site, args, count);
    snapshot_note_use(snapshot, variant);
    return variant;
}
