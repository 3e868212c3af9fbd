// The way from a traced graph to an SSA module. The JIT and ahead-of-time compilation share it.
#pragma once

#include "jit/frame.h"
#include "jit/lower/passes.h"
#include "jit/ssa/ssa.h"

typedef enum Stage { STAGE_GRAPH, STAGE_PRIMITIVES, STAGE_PLAN, STAGE_SSA } Stage;

typedef struct Compilation {
    sj_context *context;
    Arena *arena; // for the plan and the module; graphs and the layout go into the graph's own
    Target target;
    const char *disabled; // names of optional passes, comma-separated; may be NULL

    Graph *graph;    // typed; the traced one at first, and then each that is derived from it
    bool owns_graph; // if so, each is freed as soon as the next is made
    bool is_exported;
    int64_t max_turns; // of an exported while_loop, or 0
    Advice *advice;
    MemoryGoal memory_goal;
    Plan plan;
    Module module;
    FrameLayout *layout;

    int next_pass;
} Compilation;

// Runs the passes that have not run yet, to the end of `stage`. Under the log topic "passes" it reports their
// times, and under "plan" and "ssa" those stages.
void pipeline_run(Compilation *c, Stage stage);

// Runs all that "primitives", "plan", "ssa", "llvm" or "asm" needs, and prints it.
void pipeline_show(Compilation *c, const char *stage, Text *text);

// The list in STEPJIT_DISABLE, or NULL. It fails if a name is not that of an optional pass.
const char *pipeline_disabled_passes(Arena *arena);

// NULL-terminated.
const char *const *pipeline_optional_passes(Arena *arena);
