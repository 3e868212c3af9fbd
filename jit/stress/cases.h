// The arguments of a storm's calls. A case follows from its seed alone, so it can be built again and again.
#pragma once

#include "jit/runtime/function.h"

// The example arguments that all cases are variations of.
typedef struct Theme {
    sj_data examples;            // a tuple
    Vec(const sj_data *) leaves; // of those, by input index
    const Graph *graph;          // traced with all dynamic, which tells the sizes that belong together
} Theme;

// The arena owns it.
Theme theme_create(Arena *arena, sj_function *function, const sj_data *examples, int count);

// A trace of the function on these arguments, in which all is static or all dynamic. Declarations still hold.
Graph *trace_uniformly(Arena *arena, sj_function *function, sj_policy uniform, const sj_data *args,
                       int count);

// All of a piece of memory that a call can reach, as a vector.
typedef struct Reachable {
    const char *name;
    Array elements;
    Memory *memory;
    Memory *original; // that it is a copy of; NULL for an argument's
} Reachable;

// What one call is given, and what came of it.
typedef struct Trial {
    Arena arena;
    sj_data args; // a tuple
    Vec(Reachable) reachable;
    Table stand_ins; // captured memory -> its copy
    sj_data result;
    const char *failure; // NULL if it succeeded
} Trial;

// Fills a zeroed trial.
void trial_draw(Trial *trial, const Theme *theme, uint64_t seed);
// Leaves it zeroed.
void trial_free(Trial *trial);
// A tensor like a captured one, on the trial's own copy of its memory.
sj_tensor *trial_stand_in(Trial *trial, const sj_tensor *captured, const char *name);
// "x: f32[3, 4] with strides [1, 3], lr: 0.5"
void trial_describe(Text *text, const Trial *trial, const Theme *theme);
