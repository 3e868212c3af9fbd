// Looking into graphs, interpreting them node by node, and editing them.
//
// Nodes, operands and types belong to their graph, and stay readable as long as it lives, even once erased.
#ifndef STEPJIT_NODE_H
#define STEPJIT_NODE_H

#include <stepjit/graph.h>

typedef struct sj_node sj_node;
// What a node is given: a node, a literal, a symbolic number or a nest of them.
typedef struct sj_operand sj_operand;
// The metadata of a node's value.
typedef struct sj_type sj_type;

typedef SJ_ENUM_(sj_node_kind) {
    SJ_NODE_PLACEHOLDER,
    SJ_NODE_GET_ATTR,
    SJ_NODE_CALL_FUNCTION,
    SJ_NODE_OUTPUT,
} sj_node_kind;

// The nodes, in the order in which they run. The output is last, and NULL follows it.
SJ_API sj_node *sj_graph_first(const sj_graph *graph);
SJ_API sj_node *sj_node_next(const sj_node *node);
// How many conditions on its inputs the graph has recorded.
SJ_API int sj_graph_guard_count(const sj_graph *graph);

// The functions that read a node, an operand or a type accept NULL, and give NULL or 0 for what is not there.
SJ_API sj_node_kind sj_node_kind_of(const sj_node *node);
SJ_API const char *sj_node_op(const sj_node *node); // "aten.relu.default"
SJ_API const char *sj_node_name(const sj_node *node);
SJ_API sj_site sj_node_site(const sj_node *node);
SJ_API const char *sj_node_range(const sj_node *node); // the profiler's ranges around it: "outer/inner"
// NULL for the output, and throughout an untyped graph.
SJ_API const sj_type *sj_node_type(const sj_node *node);
// A tuple in the order of the operator's schema, with defaults filled in. That of the output holds the
// result.
SJ_API const sj_operand *sj_node_operands(const sj_node *node);
SJ_API const sj_operand *sj_node_operand(const sj_node *node, const char *parameter);
// Stores at most `capacity` of the nodes that use `node`, and returns how many there are.
SJ_API int sj_node_users(const sj_node *node, sj_node **users, int capacity);

SJ_API sj_node *sj_operand_node(const sj_operand *operand);
SJ_API int sj_operand_count(const sj_operand *nest);
SJ_API const sj_operand *sj_operand_item(const sj_operand *nest, int index);
SJ_API sj_data sj_operand_number(const sj_operand *operand); // SJ_KIND_NONE unless it is a literal number

SJ_API sj_kind sj_type_kind(const sj_type *type);
SJ_API sj_dtype sj_type_dtype(const sj_type *tensor);
SJ_API int sj_type_rank(const sj_type *tensor);
// Symbolic ones are given as they were for the arguments that were traced.
SJ_API int64_t sj_type_size(const sj_type *tensor, int dim);
SJ_API int64_t sj_type_stride(const sj_type *tensor, int dim);
SJ_API int sj_type_count(const sj_type *nest);
SJ_API const sj_type *sj_type_item(const sj_type *nest, int index);

// As text, like snprintf: "f32[s0, 784]", "2*s0 + 1", "[1, 0]". A node is shown as its type.
SJ_API int sj_type_describe(const sj_type *type, char *buffer, size_t capacity);
SJ_API int sj_operand_describe(const sj_operand *operand, char *buffer, size_t capacity);

// Interpreting. `visit` gets each call with the values of its operands in the running trace, and gives its
// value: sj_node_apply(node, args) for what it would be anyway. Under sj_evaluate it sees data, and under
// sj_graph_trace it builds a new graph.
typedef sj_value sj_visit_fn(sj_trace *trace, const sj_node *node, const sj_value *args, void *user);
SJ_API sj_value sj_graph_interpret_at(sj_site site, const sj_graph *graph, sj_visit_fn *visit, void *user,
                                      const sj_value *args, int count);
#define sj_graph_interpret(graph, visit, user, ...) \
    sj_graph_interpret_at(SJ_HERE, graph, visit, user, SJ_VALUES(__VA_ARGS__))
SJ_API sj_value sj_node_apply(const sj_node *node, const sj_value *args);

// Editing. Metadata is kept up to date, and an edit that fails leaves the graph as it was.

// Records what `fn` does with the values of `args` just ahead of `before`. `result` may be NULL; it gets the
// node that `fn` returned, or NULL if that is no single node.
SJ_API sj_status sj_graph_insert_at(sj_site site, sj_graph *graph, sj_node *before, sj_traced_fn *fn,
                                    void *user, sj_node *const *args, int count, sj_node **result);
#define sj_graph_insert(...) sj_graph_insert_at(SJ_HERE, __VA_ARGS__)

// The nodes that come after `replacement` use it in place of `node`. It may itself use `node`.
SJ_API sj_status sj_graph_replace_uses(sj_graph *graph, sj_node *node, sj_node *replacement);

// Removes a call that nothing uses. A loop over the graph may go on from it.
SJ_API sj_status sj_graph_erase(sj_graph *graph, sj_node *node);

// Checks that each node uses only earlier ones and fits its schema and, in a typed graph, that each has
// metadata.
SJ_API sj_status sj_graph_lint(const sj_graph *graph);

#endif
