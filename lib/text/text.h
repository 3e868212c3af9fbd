// The text form of graphs, which is FX's own: what GraphModule.print_readable() prints.
//
// Reading gives an untyped graph that keeps the text's nodes, names and annotations, so printing it again
// loses nothing. It gets types by being replayed into a trace. docs/graph-text.md describes the form.
#pragma once

#include "lib/graph/graph.h"
#include "lib/tensor/safetensors.h"

enum { TEXT_FORMAT_VERSION = 1, MAX_TEXT_BYTES = 1 << 30 };

// Both only read the graph, which may be typed or not.
void graph_print(Text *text, const Graph *graph);
void graph_print_dot(Text *text, const Graph *graph);

// Into an empty graph. Its attributes have no data yet. `name` is the text's in messages.
void graph_read(sj_context *context, Graph *graph, const char *name, const char *bytes, size_t size);

// Infers the annotations of an untyped graph's calls from those of its inputs, as far as they reach. Fails if
// its operators cannot fit together.
void graph_annotate(sj_context *context, Graph *graph);

// constants.c

// "step.safetensors" for "step.fx".
const char *constants_path(Arena *arena, const char *text_path);
// The data of the attributes, under the names that graph_print gives them.
Safetensors graph_constants(Arena *arena, const Graph *graph);
// Gives data to those attributes that have none, and are named in `constants`.
void graph_bind_constants(Graph *graph, const Safetensors *constants);
// Those of the file beside the text, if there is one.
void graph_load_constants(Graph *graph, const char *text_path);
