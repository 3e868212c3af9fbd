// The public functions of <stepjit/text.h>.
#include <stepjit/text.h>
#include <string.h>
#include <unistd.h>

#include "lib/text/archive.h"
#include "lib/text/text.h"

static sj_graph *from_archive(sj_context *context, File file, const char *choice) {
    sj_graph *graph = owner_create(context);
    ON_FAILURE(sj_graph_destroy, graph);
    archive_read(context, graph->graph, file, choice);
    return graph;
}

static void close_stream(void *stream) {
    fclose(stream);
}

sj_graph *graph_from_bytes(sj_context *context, const char *name, Bytes bytes, const char *choice) {
    REQUIRE(bytes.size <= MAX_TEXT_BYTES, SJ_ERROR_UNSUPPORTED, "%s: a graph's text may be at most 1 GiB",
            name);
    if (bytes.size >= ARCHIVE_MARK_BYTES && memcmp(bytes.data, ARCHIVE_MARK, ARCHIVE_MARK_BYTES) == 0) {
        FILE *stream = fmemopen(bytes.data, bytes.size, "rb");
        REQUIRE(stream, SJ_ERROR_MEMORY, "out of memory while reading %s", name);
        DEFER(close_stream, stream);
        return from_archive(context, (File){stream, name}, choice);
    }
    sj_graph *graph = owner_create(context);
    ON_FAILURE(sj_graph_destroy, graph);
    const char *kind = file_kind(bytes);
    REQUIRE(!kind, SJ_ERROR_IO, "%s: not a graph: it is %s", name, kind);
    graph_read_text(context, graph->graph, name, bytes, choice);
    return graph;
}

sj_graph *graph_from_file(sj_context *context, Arena *arena, File file, const char *choice, Bytes *text) {
    char start[ARCHIVE_MARK_BYTES];
    if (pread(fileno(file.stream), start, sizeof start, 0) == sizeof start &&
        memcmp(start, ARCHIVE_MARK, sizeof start) == 0)
        return from_archive(context, file, choice);
    *text = file_read_at_most(arena, file, MAX_TEXT_BYTES);
    return graph_from_bytes(context, file.name, *text, choice);
}

sj_graph *sj_graph_parse_named(sj_context *context, const char *name, const char *text, size_t size,
                               const char *choice) {
    TRY(NULL);
    REQUIRE_GIVEN(text);
    return graph_from_bytes(context, name ? name : "<text>", (Bytes){(char *)text, size}, choice);
}

sj_graph *sj_graph_parse(sj_context *context, const char *name, const char *text, size_t size) {
    return sj_graph_parse_named(context, name, text, size, NULL);
}

sj_graph *sj_graph_load_named(sj_context *context, const char *path, const char *choice) {
    TRY(NULL);
    SCRATCH_ARENA(scratch);
    sj_graph *graph = graph_from_file(context, scratch, file_open(scratch, path), choice, &(Bytes){0});
    ON_FAILURE(sj_graph_destroy, graph);
    graph_load_constants(graph->graph, path);
    return graph;
}

sj_graph *sj_graph_load(sj_context *context, const char *path) {
    return sj_graph_load_named(context, path, NULL);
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
    Safetensors constants = graph_constants(scratch, graph->graph);
    graph_save(graph->graph, &constants, path);
    return SJ_OK;
}
