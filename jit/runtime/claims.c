// Guards on aliasing. What a step writes must lie among its other inputs as it did when traced, and tensors
// that autograd took for two leaves must not turn out to be one.
//
// Both come down to stretches of addresses that may not meet, which one sweep in order of address checks.
#include <inttypes.h>
#include <stdlib.h>

#include "jit/runtime/guards.h"

static Claimant claimant_of(const Input *input, int64_t first_address) {
    Array array = type_locate(input->node->type, NULL, NULL);
    return (Claimant){input->node->input, input->address - first_address,
                      type_is_static(input->node->type) ? (int64_t)array_span(&array) : -1};
}

static int earlier_claim(const void *left, const void *right) {
    int64_t a = ((const Claim *)left)->traced_at, b = ((const Claim *)right)->traced_at;
    return (a > b) - (a < b);
}

static Claim *add_claim(Arena *arena, Guards *guards, Claim claim, Claimant first) {
    claim.tensors.items = arena_copy(arena, &first, sizeof first);
    claim.tensors.count = claim.tensors.capacity = 1;
    PUSH(arena, guards->claims, claim);
    return &LAST(guards->claims);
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
        if (guards->inputs[i].kind != SJ_TENSOR || input->twin) continue;
        bool is_tied = is_group_written[input->group];
        if (is_tied && input->group - 1 != i) {
            Claim *claim = &guards->claims.items[claim_of[input->group - 1]];
            PUSH(arena, claim->tensors, claimant_of(input, claim->traced_at));
            continue;
        }
        claim_of[i] = guards->claims.count;
        add_claim(arena, guards,
                  (Claim){.is_exclusive = is_tied || layout->is_written[i], .traced_at = input->address},
                  claimant_of(input, input->address));
    }
}

void claims_create(Arena *arena, Guards *guards, const Layout *layout) {
    bool takes_tensor = false, takes_leaf = false, writes = false;
    for (int i = 0; i < guards->input_count; i++) {
        takes_tensor |= i < guards->argument_count && guards->inputs[i].kind == SJ_TENSOR;
        takes_leaf |= i < guards->argument_count && guards->inputs[i].requires_grad;
        writes |= layout->is_written[i];
    }
    if (takes_tensor && writes) claim_memory(arena, guards, layout);
    for (int i = 0; takes_leaf && i < guards->input_count; i++) {
        const Expected *input = &guards->inputs[i];
        if (input->requires_grad && input->twin < 0)
            add_claim(arena, guards,
                      (Claim){.is_exclusive = true,
                              .is_identity = true,
                              .traced_at = (intptr_t)input->captured.tensor},
                      (Claimant){i});
    }
    if (guards->claims.count) qsort(guards->claims.items, guards->claims.count, sizeof(Claim), earlier_claim);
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
        int64_t bytes = claimant->bytes >= 0 ? claimant->bytes : (int64_t)array_span(array);
        stretch->begin = MIN(stretch->begin, begin);
        stretch->end = MAX(stretch->end, begin + bytes);
    }
    return true;
}

static int earlier_stretch(const void *left, const void *right) {
    intptr_t a = ((const Stretch *)left)->begin, b = ((const Stretch *)right)->begin;
    return (a > b) - (a < b);
}

// Few tensors have moved since the trace, as a rule, which suits an insertion sort.
static void sort_stretches(Stretch *stretches, int count) {
    int64_t moves_left = 8 * (int64_t)count;
    for (int i = 1; i < count && moves_left >= 0; i++) {
        if (stretches[i - 1].begin <= stretches[i].begin) continue;
        Stretch moved = stretches[i];
        int at = i;
        for (; at > 0 && stretches[at - 1].begin > moved.begin; at--) stretches[at] = stretches[at - 1];
        stretches[at] = moved;
        moves_left -= i - at;
    }
    if (moves_left < 0) qsort(stretches, count, sizeof *stretches, earlier_stretch);
}

static bool note_collision(const Guards *guards, const Claim *a, const Claim *b, Mismatch *mismatch) {
    if (a->tensors.items[0].input > b->tensors.items[0].input) return note_collision(guards, b, a, mismatch);
    return mismatch_add(mismatch, CHANGED_ASSUMPTION, owner_of(guards, a), "was apart from %s, now %s",
                        owner_of(guards, b), a->is_identity ? "the same tensor" : "overlaps it");
}

bool claims_hold(const Guards *guards, const Match *match, Mismatch *mismatch) {
    Stretch *stretches = match->stretches;
    int count = 0;
    FOR_EACH (claim, guards->claims) {
        if (!locate(guards, claim, match, &stretches[count], mismatch)) return false;
        count += stretches[count].begin < stretches[count].end;
    }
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
