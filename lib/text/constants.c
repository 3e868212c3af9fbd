// The data of a graph's attributes, which lives in a safetensors file beside its text.
#include <string.h>
#include <unistd.h>

#include "lib/graph/subgraph.h"
#include "lib/text/samples.h"
#include "lib/text/spelling.h"
#include "lib/text/text.h"
#include "lib/trace/table.h"

const char *constants_path(Arena *arena, const char *text_path) {
    const char *slash = strrchr(text_path, '/'), *name = slash ? slash + 1 : text_path,
               *dot = strrchr(name, '.');
    bool has_extension = dot && dot > name && !same_string(dot, ".safetensors");
    return format(arena, "%.*s.safetensors",
                  (int)(has_extension ? dot - text_path : (ptrdiff_t)strlen(text_path)), text_path);
}

// Read back, they would be apart, and a write to one would miss the other.
static void refuse_overlaps(const Graph *graph, const Spelling *spelling) {
    bool writes = false;
    FOR_NODES (node, graph) writes |= node->op && node->op->traits & OP_MUTATES;
    FOR_EACH (input, graph->inputs)
        REQUIRE(!writes || !input->group || input->node->kind != NODE_GET_ATTR, SJ_ERROR_UNSUPPORTED,
                "the constant '%s' shares memory with another input, which a file cannot keep",
                spelling->attributes[input->node->input]);
}

static void collect(Safetensors *constants, const Graph *graph, const char *prefix) {
    Arena *arena = constants->arena;
    const Spelling *spelling = spelling_create(arena, graph);
    refuse_overlaps(graph, spelling);
    FOR_EACH (input, graph->inputs) {
        if (input->node->kind != NODE_GET_ATTR || is_implicit_input(graph, input->node)) continue;
        const char *name = format(arena, "%s%s", prefix, spelling->attributes[input->node->input]);
        if (input->tensor) safetensors_add(constants, name, input->tensor);
        if (!input->cell) continue;
        sj_tensor *number = tensor_zeros(dtype_widest(input->cell->type), 0, NULL);
        DEFER(sj_tensor_release, number);
        element_store(number->array.data, number->array.dtype, 0, input->cell->value);
        safetensors_add(constants, name, number);
    }
    FOR_EACH (inner, spelling->subgraphs)
        collect(constants, (*inner)->owner->graph,
                format(arena, "%s%s.", prefix, spelling_subgraph(spelling, *inner)));
}

Safetensors graph_constants(Arena *arena, const Graph *graph) {
    Safetensors constants = {arena};
    collect(&constants, graph, "");
    return constants;
}

static void bind_constant(Graph *graph, Input *input, sj_tensor *tensor) {
    const Node *node = input->node;
    const Array *array = &tensor->array;
    input->cell = NULL;
    input->tensor = NULL;
    if (node->declared && node->declared->kind == TYPE_SYM && array->rank == 0 &&
        !dtype_is_complex(array->dtype)) {
        Cell *cell =
            cell_create(node->name, dtype_category(array->dtype), element_load(array->data, array->dtype, 0));
        ARENA_OWN(graph->arena, cell_release, cell);
        input->cell = cell;
    } else {
        ARENA_OWN(graph->arena, sj_tensor_release, sj_tensor_retain(tensor));
        input->tensor = with_declared_strides(graph->arena, node, tensor);
    }
}

// Gives whether some attribute is left without data.
static bool bind_constants(Graph *graph, const Safetensors *constants, const char *prefix) {
    SCRATCH_ARENA(scratch);
    bool lacks_data = false;
    FOR_EACH (input, graph->inputs) {
        if (input->node->kind != NODE_GET_ATTR) continue;
        sj_tensor *tensor = safetensors_find(constants, format(scratch, "%s%s", prefix, input->node->name));
        if (tensor) bind_constant(graph, input, tensor);
        lacks_data |= !input->tensor && !input->cell;
    }
    Subgraphs subgraphs = subgraphs_of(scratch, graph);
    FOR_EACH (subgraph, subgraphs) {
        Graph *inner = (*subgraph)->owner->graph;
        lacks_data |= bind_constants(inner, constants, format(scratch, "%s%s.", prefix, inner->name));
    }
    return lacks_data;
}

void graph_bind_constants(Graph *graph, const Safetensors *constants) {
    bind_constants(graph, constants, "");
}

void graph_load_constants(Graph *graph, const char *text_path) {
    SCRATCH_ARENA(scratch);
    const char *path = constants_path(scratch, text_path);
    if (!bind_constants(graph, &(Safetensors){scratch}, "") || access(path, F_OK) != 0) return;
    Safetensors constants = safetensors_open(scratch, path);
    graph_bind_constants(graph, &constants);
}

// Another process would follow it into memory that means something else.
static void refuse_addresses(const Graph *graph) {
    FOR_NODES (node, graph) {
        if (node->op != op_named("stepjit.handle") || value_is(node->args.items[0], 0)) continue;
        ERROR_PLACE(node->site, NULL);
        fail(SJ_ERROR_UNSUPPORTED,
             "the graph holds an address, which a file cannot keep; pass the handle as an argument");
    }
    SCRATCH_ARENA(scratch);
    Subgraphs subgraphs = subgraphs_of(scratch, graph);
    FOR_EACH (subgraph, subgraphs) refuse_addresses((*subgraph)->owner->graph);
}

void graph_save(const Graph *graph, const Safetensors *beside, const char *path) {
    refuse_addresses(graph);
    SCRATCH_ARENA(scratch);
    Text text = {scratch};
    graph_print(&text, graph);
    Draft *draft = draft_begin(scratch, path);
    file_write(draft->file, text.characters, text.length);
    draft_finish(draft);
    if (beside->tensors.count) safetensors_save(beside, constants_path(scratch, path));
    draft_commit(draft);
}
