// Graphs as text, in the form that PyTorch's GraphModule.print_readable() prints. Text is parsed, never
// executed. Malformed text is an SJ_ERROR_IO. See docs/graph-text.md.
#ifndef STEPJIT_TEXT_H
#define STEPJIT_TEXT_H

#include <stepjit/graph.h>

// Reads `size` bytes. `name`, which may be NULL, stands for them in messages: "name:line:column: cause". A
// call of a name that is neither an operator nor a registered leaf function is kept, and fails only if it is
// run.
SJ_API sj_graph *sj_graph_parse(sj_context *context, const char *name, const char *text, size_t size);

// The data of its constants comes from the file beside it, "step.safetensors" for "step.fx". Without that the
// graph can still be printed and rewritten.
SJ_API sj_graph *sj_graph_load(sj_context *context, const char *path);

// All four also take the .pt2 archive of torch.export.save, with its weights. These two take one graph of
// several, as in a log. `choice` is its number from 1, its name, or a part of that. Where it does not tell
// one graph, the result is an SJ_ERROR_ARGUMENT that lists them.
SJ_API sj_graph *sj_graph_parse_named(sj_context *context, const char *name, const char *text, size_t size,
                                      const char *choice);
SJ_API sj_graph *sj_graph_load_named(sj_context *context, const char *path, const char *choice);

// Writes the text, and beside it the constants if there are any. Neither file is ever left half written.
SJ_API sj_status sj_graph_save(const sj_graph *graph, const char *path);

// Infers the annotations of a graph that was read from those of its inputs, as far as they reach.
SJ_API sj_status sj_graph_annotate(sj_graph *graph);

// The text, and a drawing in Graphviz's language.
SJ_API char *sj_graph_text(const sj_graph *graph);
SJ_API char *sj_graph_dot(const sj_graph *graph);

#endif
