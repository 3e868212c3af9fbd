// Finds the graphs in a text that may hold much else: the rest of a log, a script, or a bug report's prose.
#pragma once

#include "lib/text/source.h"

// Where one function stands.
typedef struct Outline {
    const char *title;   // from a log's "===== TITLE =====" line; may be NULL
    const char *name;    // of its class; may be NULL
    const char *heading; // the comments above it lie between here and `at`
    const char *at;      // after the word `def`
    bool is_printed;     // it looks as if FX had printed it, and not as if a person had written it
    Table attributes;    // the names after `self.` in it, as Attribute
    struct Outline *outer;
    int depth, column;
} Outline;

// The graph that `choice` names or numbers. It may be NULL if there is only one.
const Outline *outline_choose(Arena *arena, Source *source, const char *choice);
// The graph that is `self.NAME` in another, or NULL.
const Outline *outline_inner(const Outline *outline, const char *name);
// A line for each graph, with its number, its name and its place.
const char *outline_list(Arena *arena, Source *source);
