// Passes over typed graphs. Those that give a new graph leave the old one as it was; the two share their
// arena and their symbols, and have the same inputs at the same indices.
#pragma once

#include "lib/trace/trace.h"

// Replaces the composites that `filter` accepts, at any depth, with their compositions.
Graph *decompose(sj_context *context, const Graph *graph, OpFilter *filter);

// Gives every write a functional meaning. Only aten.copy_ may write in `graph`. In the result, nothing writes
// but one copy_ at the end for each input that changes, and a window's operand is never a view, except to
// show complex numbers as reals or the reverse.
Graph *functionalize(sj_context *context, const Graph *graph);

// Makes each complex value two real ones. The graph is functional and of primitives, and is itself the result
// if it has no complex value. Otherwise, what is still complex in the result is an input, a result, or an
// operand or a result of a host call, and only aten.view_as_real and aten.view_as_complex lead to and from
// those.
Graph *split_complex(sj_context *context, Graph *graph);

// Merges equal calls and skips needless copies. The graph is functional.
void eliminate_common_subexpressions(Graph *graph);

// Concatenates slices that are added up, each with zeros around it. The graph is functional, and is itself
// the result if it has no such sum.
Graph *concatenate_slices(sj_context *context, Graph *graph);

// Removes calls that have no effect and whose results are not used.
void eliminate_dead_code(Graph *graph);

// These take a functional graph of primitives, and give it back if they find nothing to do.

// Store forwarding: a read through a view of an overwritten tensor takes the value that was written there, or
// the tensor from before the write if the two do not overlap.
Graph *forward_stores(sj_context *context, Graph *graph);
// Turns loops that would be host calls into kernels, where that is quicker or the graph is to be exported.
// `max_turns` is that of sj_export_options.
Graph *compile_loops(sj_context *context, Graph *graph, bool is_exported, int64_t max_turns,
                     OpFilter *decomposes);
// Adds the rows that a scatter sums into zeros straight to what that scatter is added to.
Graph *fold_scatters(sj_context *context, Graph *graph);
// Replaces attention with dropout, and its gradient, by the operators that keep no scores.
Graph *fuse_attention(sj_context *context, Graph *graph, OpFilter *decomposes);
// Masks the products of which only some rows are needed, or some steps of depth are not zero, if their other
// sides have at least `long_side` elements. `decomposes` accepts the operators that the result may not have.
Graph *skip_rows(sj_context *context, Graph *graph, int64_t long_side, OpFilter *decomposes);
typedef struct HeadLimits {
    int64_t least_bytes; // of a result that is worth splitting
    int64_t block_rows;  // enough to repay reading the weight again
} HeadLimits;
// Takes a much wider product than its operand through its loss and its gradients a block of rows at a time.
Graph *split_heads(sj_context *context, Graph *graph, HeadLimits limits, OpFilter *decomposes);
// Turns a sum of shallow matrix products into one deep product.
Graph *concatenate_along_k(sj_context *context, Graph *graph);
// Turns a deep product with a small result into a sum of the products of pieces of its depth.
Graph *split_k(sj_context *context, Graph *graph);
