// Guards on aliasing. What a step writes must lie among its other inputs as it did when traced, and tensors
// that autograd took for two leaves must not turn out to be one.
//
// Both come down to stretches of addresses that may not meet, which one sweep in order of address checks.
// Captured tensors never move, so they stay out of the sweep and are searched instead.
#include <inttypes.h>
#include <stdlib.h>

#include "jit/runtime/guards.h"

static Claimant claimant_of(const Input *input, int64_t first_address) {
    Array array = type_locate(input->node->type, NULL, NULL);
    return (Claimant){input->node->input, input->address - first_address,
                      type_is_static(input->node->type) ? (int64_t)array_span(&array) : -1};
}

static void add_claim(Arena *arena, Guards *guards, Claim claim, Claimant first) {
    claim.tensors.items = arena_copy(arena, &first, sizeof first);
    claim.tensors.count = claim.tensors.capacity = 1;
    PUSH(arena, guards->claims, claim);
}

// The tensors of a group that is only read are free to move apart.
static void claim_memory(Arena *arena, Guards *guards, const Layout *layout) {
    SCRATCH_ARENA(scratch);
    const Input *inputs = layout->graph->inputs.items;
    bool *is_group_written = NEW_ARRAY(scratch, bool, guards->input_count + 1);
    int *claim_of = NEW_ARRAY(scratch, int, guards->input_count);
    for (int i = 0; i < guards->input_count; i++)
        if (inputs[i].group && layout->is_written[i]) is_group_written[inputs[i].group] = true;
    for (int i = 0; i < guards->input_count; i++) {
        const Input *input = &inputs[i];
        if (guards->inputs[i].kind != SJ_KIND_TENSOR || input->twin) continue;
        bool is_tied = is_group_written[input->group];
        if (is_tied && input->group - 1 != i) {
            Claim *claim = &guards->claims.items[claim_of[input->group - 1]];
            PUSH(arena, claim->tensors, claimant_of(input, inputs[input->group - 1].address));
            continue;
        }
        claim_of[i] = guards->claims.count;
        add_claim(arena, guards, (Claim){.is_exclusive = is_tied || layout->is_written[i]},
                  claimant_of(input, input->address));
    }
}

static Stretch fixed_stretch(const Guards *guards, const Claim *claim) {
    const sj_tensor *first = guards->inputs[claim->tensors.items[0].input].captured.tensor;
    intptr_t origin = claim->is_identity ? (intptr_t)first : (intptr_t)first->array.data;
    Stretch stretch = {origin, origin + claim->is_identity, claim};
    FOR_EACH (claimant, claim->tensors) {
        stretch.begin = MIN(stretch.begin, origin + claimant->distance);
        stretch.end = MAX(stretch.end, origin + claimant->distance + claimant->bytes);
    }
    return stretch;
}

static int earlier_stretch(const void *left, const void *right) {
    intptr_t a = ((const Stretch *)left)->begin, b = ((const Stretch *)right)->begin;
    return (a > b) - (a < b);
}

// A claim's first tensor is its earliest input, so the claim involves an argument just if that is one.
static void set_landmarks_apart(Arena *arena, Guards *guards) {
    SCRATCH_ARENA(scratch);
    Stretch *fixed = NEW_ARRAY(scratch, Stretch, guards->claims.count);
    int moving = 0, count = 0;
    FOR_EACH (claim, guards->claims) {
        if (claim->tensors.items[0].input < guards->argument_count) {
            guards->claims.items[moving++] = *claim;
            continue;
        }
        fixed[count] = fixed_stretch(guards, arena_copy(arena, claim, sizeof *claim));
        count += fixed[count].begin < fixed[count].end;
    }
    guards->claims.count = moving;
    qsort(fixed, count, sizeof *fixed, earlier_stretch);
    Landmark landmark = {0};
    for (const Stretch *stretch = fixed; stretch < fixed + count; stretch++) {
        landmark.begin = stretch->begin;
        if (stretch->end > landmark.farthest.end) landmark.farthest = *stretch;
        if (stretch->claim->is_exclusive) landmark.farthest_exclusive = *stretch; // these never overlap
        PUSH(arena, guards->landmarks, landmark);
    }
}

void claims_create(Arena *arena, Guards *guards, const Layout *layout) {
    bool takes_tensor = false, takes_leaf = false, writes = false;
    for (int i = 0; i < guards->input_count; i++) {
        takes_tensor |= i < guards->argument_count && guards->inputs[i].kind == SJ_KIND_TENSOR;
        takes_leaf |= i < guards->argument_count && guards->inputs[i].requires_grad;
        writes |= layout->is_written[i];
    }
    if (takes_tensor && writes) claim_memory(arena, guards, layout);
    for (int i = 0; takes_leaf && i < guards->input_count; i++) {
        const Expected *input = &guards->inputs[i];
        if (input->requires_grad && input->twin < 0)
            add_claim(arena, guards, (Claim){.is_exclusive = true, .is_identity = true}, (Claimant){i});
    }
    set_landmarks_apart(arena, guards);
}

static const char *owner_of(const Guards *guards, const Claim *claim) {
    return guards->inputs[claim->tensors.items[0].input].name;
}

static bool locate(const Guards *guards, const Claim *claim, const Match *match, Stretch *stretch,
                   Mismatch *mismatch) {
    const sj_tensor *first = match->arguments.inputs[claim->tensors.items[0].input]->tensor;
    if (claim->is_identity) {
        *stretch = (Stretch){(intptr_t)first, (intptr_t)first + 1, claim};
        return true;
    }
    intptr_t origin = (intptr_t)first->array.data;
    *stretch = (Stretch){origin, origin, claim};
    FOR_EACH (claimant, claim->tensors) {
        const Array *array = &match->arguments.inputs[claimant->input]->tensor->array;
        intptr_t begin = (intptr_t)array->data;
        if (begin - origin != claimant->distance)
            return REFUSE(mismatch, CHANGED_ASSUMPTION, guards->inputs[claimant->input].name,
                          "overlapped %s at a distance of %" PRId64 " bytes, and no longer does",
                          owner_of(guards, claim), claimant->distance);
        // A mismatch is looked into under any sizes.
        int64_t bytes = claimant->bytes >= 0 && !mismatch ? claimant->bytes : (int64_t)array_span(array);
        stretch->begin = MIN(stretch->begin, begin);
        stretch->end = MAX(stretch->end, begin + bytes);
    }
    return true;
}

// Shell's sort, as qsort allocates, and calls through a pointer for each comparison.
static void sort_stretches(Stretch *stretches, int count) {
    enum { FIRST_GAP = 1093 }; // in Knuth's sequence
    for (int gap = count < 8 ? 1 : FIRST_GAP; gap > 0; gap /= 3) {
        for (int i = gap; i < count; i++) {
            Stretch moved = stretches[i];
            int at = i;
            for (; at >= gap && stretches[at - gap].begin > moved.begin; at -= gap)
                stretches[at] = stretches[at - gap];
            stretches[at] = moved;
        }
    }
}

static bool note_collision(const Guards *guards, const Claim *a, const Claim *b, Mismatch *mismatch) {
    if (a->tensors.items[0].input > b->tensors.items[0].input) return note_collision(guards, b, a, mismatch);
    return mismatch_add(mismatch, CHANGED_ASSUMPTION, owner_of(guards, a), "was apart from %s, now %s",
                        owner_of(guards, b), a->is_identity ? "the same tensor" : "overlaps it");
}

// The claim of a landmark that it may not meet and does, or NULL.
static const Claim *landmark_in_the_way(const Guards *guards, const Stretch *stretch) {
    const Landmark *landmarks = guards->landmarks.items;
    int before = 0; // the landmarks that begin before its end
    for (int after = guards->landmarks.count; before < after;) {
        int middle = (before + after) / 2;
        if (landmarks[middle].begin < stretch->end)
            before = middle + 1;
        else
            after = middle;
    }
    if (!before) return NULL;
    const Landmark *last = &landmarks[before - 1];
    const Stretch *rival = stretch->claim->is_exclusive ? &last->farthest : &last->farthest_exclusive;
    return rival->end > stretch->begin ? rival->claim : NULL;
}

bool claims_hold(const Guards *guards, const Match *match, Mismatch *mismatch) {
    Stretch *stretches = match->stretches;
    int count = 0;
    FOR_EACH (claim, guards->claims) {
        if (!locate(guards, claim, match, &stretches[count], mismatch)) return false;
        if (stretches[count].begin == stretches[count].end) continue;
        const Claim *obstacle = landmark_in_the_way(guards, &stretches[count++]);
        if (obstacle) return mismatch && note_collision(guards, claim, obstacle, mismatch);
    }
    if (count < 2) return true;
    sort_stretches(stretches, count);
    // Nothing has met an exclusive stretch so far, so if one reaches this far, it is the farthest.
    const Stretch *farthest = stretches;
    for (const Stretch *next = stretches + 1; next < stretches + count; next++) {
        if (next->begin < farthest->end && (next->claim->is_exclusive || farthest->claim->is_exclusive))
            return mismatch && note_collision(guards, farthest->claim, next->claim, mismatch);
        if (next->end > farthest->end) farthest = next;
    }
    return true;
}
