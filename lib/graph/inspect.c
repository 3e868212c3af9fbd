// The public functions that read nodes, operands and types, which are Nodes, Values and Types by other names.
#include <stdio.h>

#include "lib/graph/operator.h"
#include "lib/graph/owner.h"

static const Node *node_or_empty(const sj_node *node) {
    static const Node empty;
    return node ? (const Node *)node : &empty;
}

static Value value_or_none(const sj_operand *operand) {
    return operand ? *(const Value *)operand : NONE;
}

static const Type *type_or_none(const sj_type *type) {
    static const Type none;
    return type ? (const Type *)type : &none;
}

sj_node *sj_graph_first(const sj_graph *graph) {
    return graph ? (sj_node *)graph->graph->first : NULL;
}

sj_node *sj_node_next(const sj_node *node) {
    return (sj_node *)node_or_empty(node)->next;
}

int sj_graph_guard_count(const sj_graph *graph) {
    return graph ? graph->graph->symbols->guards.count : 0;
}

sj_node_kind sj_node_kind_of(const sj_node *node) {
    return SJ_NODE_PLACEHOLDER + (node_or_empty(node)->kind - NODE_PLACEHOLDER);
}

const char *sj_node_op(const sj_node *node) {
    const Op *op = node_or_empty(node)->op;
    return op ? op->name : NULL;
}

const char *sj_node_name(const sj_node *node) {
    return node_or_empty(node)->name;
}

sj_site sj_node_site(const sj_node *node) {
    return node_or_empty(node)->site;
}

const char *sj_node_range(const sj_node *node) {
    return node_or_empty(node)->range;
}

const sj_type *sj_node_type(const sj_node *node) {
    return (const sj_type *)node_or_empty(node)->type;
}

const sj_operand *sj_node_operands(const sj_node *node) {
    return (const sj_operand *)&node_or_empty(node)->args;
}

const sj_operand *sj_node_operand(const sj_node *node, const char *parameter) {
    const Op *op = node_or_empty(node)->op;
    for (int i = 0; op && i < op->parameter_count; i++)
        if (same_string(op->parameters[i].name, parameter)) return sj_operand_item(sj_node_operands(node), i);
    return NULL;
}

int sj_node_users(const sj_node *node, sj_node **users, int capacity) {
    int count = 0;
    for (Node *later = node_or_empty(node)->next; later; later = later->next) {
        if (!value_uses(later->args, (const Node *)node)) continue;
        if (users && count < capacity) users[count] = (sj_node *)later;
        count++;
    }
    return count;
}

sj_node *sj_operand_node(const sj_operand *operand) {
    Value value = value_or_none(operand);
    return value.kind == VALUE_NODE ? (sj_node *)value.node : NULL;
}

int sj_operand_count(const sj_operand *nest) {
    return value_or_none(nest).count;
}

const sj_operand *sj_operand_item(const sj_operand *nest, int index) {
    Value value = value_or_none(nest);
    return index >= 0 && index < value.count ? (const sj_operand *)&value.items[index] : NULL;
}

sj_data sj_operand_number(const sj_operand *operand) {
    Value value = value_or_none(operand);
    return is_literal_number(value) ? data_number(dtype_category(dtype_of(value)), value.number)
                                    : (sj_data){0};
}

sj_kind sj_type_kind(const sj_type *given) {
    const Type *type = type_or_none(given);
    switch (type->kind) {
    case TYPE_TENSOR: return SJ_KIND_TENSOR;
    case TYPE_NUMBER: return data_number(dtype_category(type->dtype), (Number){0}).kind;
    case TYPE_SYM: return data_number(type->sym->type, (Number){0}).kind;
    case TYPE_HANDLE: return SJ_KIND_HANDLE;
    case TYPE_LIST: return SJ_KIND_LIST;
    case TYPE_TUPLE: return SJ_KIND_TUPLE;
    default: return SJ_KIND_NONE;
    }
}

sj_dtype sj_type_dtype(const sj_type *tensor) {
    return type_or_none(tensor)->dtype;
}

int sj_type_rank(const sj_type *tensor) {
    return type_or_none(tensor)->sizes.rank;
}

static int64_t hint_at(const Dims *dims, int dim) {
    if (dim < 0) dim += dims->rank;
    return dim >= 0 && dim < dims->rank ? dims->at[dim]->hint.integer : 0;
}

int64_t sj_type_size(const sj_type *tensor, int dim) {
    return hint_at(&type_or_none(tensor)->sizes, dim);
}

int64_t sj_type_stride(const sj_type *tensor, int dim) {
    return hint_at(&type_or_none(tensor)->strides, dim);
}

int sj_type_count(const sj_type *nest) {
    return type_or_none(nest)->count;
}

const sj_type *sj_type_item(const sj_type *nest, int index) {
    const Type *type = type_or_none(nest);
    return index >= 0 && index < type->count ? (const sj_type *)type->items[index] : NULL;
}

int sj_operand_describe(const sj_operand *operand, char *buffer, size_t capacity) {
    TRY(-1);
    SCRATCH_ARENA(scratch);
    return snprintf(buffer, buffer ? capacity : 0, "%s", describe(scratch, value_or_none(operand)));
}

int sj_type_describe(const sj_type *type, char *buffer, size_t capacity) {
    Value value = value_node(&(Node){.type = (const Type *)type});
    return sj_operand_describe((const sj_operand *)&value, buffer, capacity);
}

sj_status sj_graph_lint(const sj_graph *graph) {
    TRY_STATUS();
    REQUIRE_GIVEN(graph);
    (graph_is_typed(graph->graph) ? graph_verify : graph_verify_untyped)(graph->graph);
    return SJ_OK;
}
