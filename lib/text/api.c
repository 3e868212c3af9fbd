// The public functions of <stepjit/text.h>.
#include <stepjit/text.h>

#include "lib/graph/owner.h"
#include "lib/text/text.h"

static sj_graph *parse(sj_context *context, const char *name, const char *text, size_t size) {
    sj_graph *graph = owner_create(context);
    ON_FAILURE(sj_graph_destroy, graph);
    graph_read(context, graph->graph, name, text, size);
    return graph;
}

sj_graph *sj_graph_parse(sj_context *context, const char *name, const char *text, size_t size) {
    TRY(NULL);
    REQUIRE_GIVEN(text);
    return parse(context, name ? name : "<text>", text, size);
}

sj_graph *sj_graph_load(sj_context *context, const char *path) {
    TRY(NULL);
    SCRATCH_ARENA(scratch);
    Bytes text = file_read_at_most(scratch, file_open(scratch, path), MAX_TEXT_BYTES);
    sj_graph *graph = parse(context, path, text.data, text.size);
    ON_FAILURE(sj_graph_destroy, graph);
    graph_load_constants(graph->graph, path);
    return graph;
}

sj_status sj_graph_annotate(sj_graph *graph) {
    TRY_STATUS();
    REQUIRE_GIVEN(graph);
    graph_annotate(graph->context, graph->graph);
    return SJ_OK;
}

static char *printed(const sj_graph *graph, void print(Text *, const Graph *)) {
    TRY(NULL);
    REQUIRE_GIVEN(graph);
    SCRATCH_ARENA(scratch);
    Text text = {scratch};
    print(&text, graph->graph);
    return duplicate_string(text_string(&text));
}

char *sj_graph_text(const sj_graph *graph) {
    return printed(graph, graph_print);
}

char *sj_graph_dot(const sj_graph *graph) {
    return printed(graph, graph_print_dot);
}

sj_status sj_graph_save(const sj_graph *graph, const char *path) {
    TRY_STATUS();
    REQUIRE_GIVEN(graph);
    SCRATCH_ARENA(scratch);
    Text text = {scratch};
    graph_print(&text, graph->graph);
    Safetensors constants = graph_constants(scratch, graph->graph);
    Draft *draft = draft_begin(scratch, path);
    file_write(draft->file, text.characters, text.length);
    draft_finish(draft);
    if (constants.tensors.count) safetensors_save(&constants, constants_path(scratch, path));
    draft_commit(draft);
    return SJ_OK;
}
