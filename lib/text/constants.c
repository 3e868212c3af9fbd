// The data of a graph's attributes, which lives in a safetensors file beside its text.
#include <string.h>
#include <unistd.h>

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

Safetensors graph_constants(Arena *arena, const Graph *graph) {
    const Spelling *spelling = spelling_create(arena, graph);
    refuse_overlaps(graph, spelling);
    Safetensors constants = {arena};
    FOR_EACH (input, graph->inputs) {
        if (input->node->kind != NODE_GET_ATTR || is_implicit_input(graph, input->node)) continue;
        const char *name = spelling->attributes[input->node->input];
        if (input->tensor) safetensors_add(&constants, name, input->tensor);
        if (!input->cell) continue;
        sj_tensor *number = tensor_zeros(dtype_widest(input->cell->type), 0, NULL);
        DEFER(sj_tensor_release, number);
        element_store(number->array.data, number->array.dtype, 0, input->cell->value);
        safetensors_add(&constants, name, number);
    }
    return constants;
}

void graph_bind_constants(Graph *graph, const Safetensors *constants) {
    FOR_EACH (input, graph->inputs) {
        const Node *node = input->node;
        if (node->kind != NODE_GET_ATTR || input->tensor || input->cell) continue;
        sj_tensor *tensor = safetensors_find(constants, node->name);
        if (!tensor) continue;
        const Array *array = &tensor->array;
        if (node->declared && node->declared->kind == TYPE_SYM && array->rank == 0) {
            Cell *cell = cell_create(node->name, dtype_category(array->dtype),
                                     element_load(array->data, array->dtype, 0));
            ARENA_OWN(graph->arena, cell_release, cell);
            input->cell = cell;
        } else {
            ARENA_OWN(graph->arena, sj_tensor_release, sj_tensor_retain(tensor));
            input->tensor = with_declared_strides(graph->arena, node, tensor);
        }
    }
}

void graph_load_constants(Graph *graph, const char *text_path) {
    SCRATCH_ARENA(scratch);
    const char *path = constants_path(scratch, text_path);
    if (!graph->inputs.count || LAST(graph->inputs).node->kind != NODE_GET_ATTR || access(path, F_OK) != 0)
        return;
    Safetensors constants = safetensors_open(scratch, path);
    graph_bind_constants(graph, &constants);
}
