// What the targets that read graphs hold each input to: it is refused by name, or gives a graph that can be
// drawn, annotated, and printed as text that reads back the same.
#pragma once

#include <stepjit/stepjit.h>

#include "tools/fuzz/readers/target.h"

static const char NAME[] = "input.fx";

static inline void ignore(const char *topic, const char *message, void *user) {}

static inline void check_printing(sj_context *context, const sj_graph *graph) {
    char *text = sj_graph_text(graph), *drawing = sj_graph_dot(graph);
    PROMISE(text && drawing, "%s", sj_last_error());
    sj_graph *twin = sj_graph_parse(context, NAME, text, strlen(text));
    PROMISE(twin, "%s\n%s", text, sj_last_error());
    char *again = sj_graph_text(twin);
    PROMISE(again && strcmp(text, again) == 0, "%s\n%s", text, again);
    sj_graph_destroy(twin);
    free(again);
    free(drawing);
    free(text);
}

static inline void check_graph(const void *data, size_t size, const char *choice) {
    sj_context *context = sj_context_create();
    sj_context_set_log(context, "", ignore, NULL);
    sj_graph *graph = sj_graph_parse_named(context, NAME, data, size, choice);
    if (graph) {
        check_printing(context, graph);
        sj_status status = sj_graph_annotate(graph);
        PROMISE(status != SJ_ERROR_INTERNAL, "%s", sj_last_error());
        if (status == SJ_OK) check_printing(context, graph);
    } else {
        PROMISE(sj_last_status() != SJ_ERROR_INTERNAL && strncmp(sj_last_error(), NAME, strlen(NAME)) == 0,
                "%s", sj_last_error());
    }
    sj_graph_destroy(graph);
    sj_context_destroy(context);
}
