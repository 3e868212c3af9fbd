// The text form of graphs, which is FX's own: what GraphModule.print_readable() prints.
//
// Reading gives an untyped graph that keeps the text's nodes, names and annotations, so printing it again
// loses nothing. It gets types by being replayed into a trace. docs/graph-text.md describes the form.
#pragma once

#include "lib/graph/owner.h"
#include "lib/tensor/safetensors.h"

enum { TEXT_FORMAT_VERSION = 1, MAX_TEXT_BYTES = 1 << 30 };

// Both only read the graph, which may be typed or not.
void graph_print(Text *text, const Graph *graph);
void graph_print_dot(Text *text, const Graph *graph);

// Into an empty graph. Its attributes have no data yet. `name` is the text's in messages. `choice` is the
// name or the number of one graph among several, or NULL; if it does not tell one, that is an
// SJ_ERROR_ARGUMENT.
void graph_read_text(sj_context *context, Graph *graph, const char *name, Bytes text, const char *choice);
// A line for each graph of a text, each after a line break. An error's message may have room for only some.
const char *graph_list(Arena *arena, const char *name, Bytes text);

// api.c: reads a text or a .pt2 archive. The result is the caller's to destroy.
sj_graph *graph_from_bytes(sj_context *context, const char *name, Bytes bytes, const char *choice);
// `text` gets the file's contents, in the arena, unless it is an archive that can be read in place.
sj_graph *graph_from_file(sj_context *context, Arena *arena, File file, const char *choice, Bytes *text);

// Infers the annotations of an untyped graph's calls from those of its inputs, as far as they reach. Fails if
// its operators cannot fit together.
void graph_annotate(sj_context *context, Graph *graph);

// constants.c

// "step.safetensors" for "step.fx".
const char *constants_path(Arena *arena, const char *text_path);
// The data of the attributes, under the names that graph_print gives them.
Safetensors graph_constants(Arena *arena, const Graph *graph);
// Gives data to the attributes that are named in `constants`, in place of any that they have. Those of an
// inner graph have its name and a dot before theirs.
void graph_bind_constants(Graph *graph, const Safetensors *constants);
// Those of the file beside the text, if there is one and some attribute has no data.
void graph_load_constants(Graph *graph, const char *text_path);
// The key of the metadata by which such a file says that it also has values for some of the graph's inputs.
#define HOLDS_INPUTS "stepjit.inputs"
// Writes the text and, if there are any, these tensors beside it. Neither file is ever left half written.
void graph_save(const Graph *graph, const Safetensors *beside, const char *path);
