// Finds the inputs whose memory overlaps.
//
// Tracing itself needs little of this, as a traced graph keeps its writes in order. It is the passes that
// move or remove writes which must treat a group of such inputs as one piece of memory. Tensors count as
// overlapping when the stretches from their first to their last elements do.
#include "lib/trace/trace.h"

typedef struct Member {
    int input;
    int64_t begin;
} Member;

// The bytes that a group, or a tensor on its own, covers. Extents lie apart, in a treap ordered by address.
typedef struct Extent {
    struct Extent *below, *above;
    uint64_t priority;
    uintptr_t space; // each fake memory is one of its own
    int64_t begin, end;
    Vec(Member) members; // the earliest input first
} Extent;

static bool lies_below(const Extent *a, const Extent *b) {
    return a->space != b->space ? a->space < b->space : a->end <= b->begin;
}

static Extent *joined(Extent *low, Extent *high) {
    if (!low || !high) return low ? low : high;
    if (low->priority > high->priority) {
        low->above = joined(low->above, high);
        return low;
    }
    high->below = joined(low, high->below);
    return high;
}

// Moves the members of the later of two extents into the earlier, and gives that.
static Extent *merged(Trace *t, Extent *a, Extent *b) {
    if (b->members.items[0].input < a->members.items[0].input) return merged(t, b, a);
    Member first = a->members.items[0];
    Input *inputs = t->graph->inputs.items;
    inputs[first.input].group = first.input + 1;
    FOR_EACH (member, b->members) {
        PUSH(t->arena, a->members, *member);
        inputs[member->input].group = first.input + 1;
        inputs[member->input].address = member->begin - first.begin;
    }
    a->begin = MIN(a->begin, b->begin);
    a->end = MAX(a->end, b->end);
    return a;
}

// Splits a treap into the extents below `*extent` and those above it. Those that overlap it are merged into
// it.
static void split(Trace *t, Extent *tree, Extent **extent, Extent **low, Extent **high) {
    if (!tree) {
        *low = *high = NULL;
    } else if (lies_below(tree, *extent)) {
        *low = tree;
        split(t, tree->above, extent, &tree->above, high);
    } else if (lies_below(*extent, tree)) {
        *high = tree;
        split(t, tree->below, extent, low, &tree->below);
    } else {
        Extent *below = tree->below, *above = tree->above, *nothing;
        *extent = merged(t, *extent, tree);
        split(t, below, extent, low, &nothing);
        split(t, above, extent, &nothing, high);
    }
}

void trace_note_extent(Trace *t, Input *input, const sj_tensor *tensor) {
    int64_t begin = (intptr_t)tensor->array.data, end = begin + (int64_t)array_span(&tensor->array);
    if (begin == end) return;
    bool is_fake = tensor->memory->is_fake;
    if (is_fake && !t->first_fake) t->first_fake = input->node;
    Extent *low, *high;
    Extent *extent = NEW(t->arena, Extent, .priority = hash_word(hash_word(0, begin), input->node->input),
                         .space = is_fake ? (uintptr_t)tensor->memory : 0, .begin = begin, .end = end);
    PUSH(t->arena, extent->members, {input->node->input, begin});
    split(t, t->extents, &extent, &low, &high);
    extent->below = extent->above = NULL;
    t->extents = joined(joined(low, extent), high);
}
