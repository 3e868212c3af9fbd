#include "tests/support/text.h"

#include <stdlib.h>
#include <string.h>

#include "tests/support/files.h"

sj_graph *parsed(const char *text) {
    sj_graph *graph = sj_graph_parse(test_context(), "g.fx", text, strlen(text));
    cr_assert(graph, "%s in:\n%.4000s", sj_last_error(), text);
    return keep_graph(graph);
}

const char *text_of(const sj_graph *graph) {
    char *text = sj_graph_text(graph);
    cr_assert(text, "%s", sj_last_error());
    arena_own(test_arena(), free, text);
    return text;
}
