// Finds the inputs whose memory overlaps.
//
// Tracing itself needs little of this, as a traced graph keeps its writes in order. It is the passes that
// move or remove writes which must treat a group of such inputs as one piece of memory. Tensors count as
// overlapping when the stretches from their first to their last elements do.
#include "lib/trace/trace.h"

static bool overlap(const Extent *a, const Extent *b) {
    return a->space == b->space && a->begin < b->end && b->begin < a->end;
}

static void merge_groups(Graph *graph, int first, int second) {
    Input *a = &graph->inputs.items[first], *b = &graph->inputs.items[second];
    if (!a->group) a->group = first + 1;
    if (!b->group) b->group = second + 1;
    int kept = MIN(a->group, b->group), dropped = MAX(a->group, b->group);
    FOR_EACH (input, graph->inputs)
        if (input->group == dropped) input->group = kept;
}

// The first member of a group has the first extent, and the address 0.
static void place_members(Trace *t, int group) {
    const Extent *first = NULL;
    FOR_EACH (extent, t->extents) {
        Input *member = &t->graph->inputs.items[extent->input];
        if (member->group != group) continue;
        if (!first) first = extent;
        member->address = extent->begin - first->begin;
    }
}

void trace_note_extent(Trace *t, Input *input, const sj_tensor *tensor) {
    int64_t begin = (intptr_t)tensor->array.data;
    Extent extent = {input->node->input, tensor->memory->is_fake ? tensor->memory : NULL, begin,
                     begin + (int64_t)array_span(&tensor->array)};
    if (extent.begin == extent.end) return;
    FOR_EACH (other, t->extents)
        if (overlap(other, &extent)) merge_groups(t->graph, other->input, extent.input);
    PUSH(t->arena, t->extents, extent);
    if (input->group) place_members(t, input->group);
}
