// Guards on aliasing. A tensor that a step writes must overlap the other inputs just as it did when traced,
// and tensors that autograd treated as two leaves must not be the same tensor.
//
// Both come down to ranges of addresses that may not meet, which one sweep in order of address checks.
// Captured tensors never move, so they stay out of the sweep and are searched instead.
#include <inttypes.h>
#include <stdlib.h>

#include "jit/runtime/guards.h"

static AliasMember member_of(const Input *input, int64_t first_address) {
    Array array = type_locate(input->node->type, NULL, NULL);
    return (AliasMember){input->node->input, input->address - first_address,
                         type_is_static(input->node->type) ? (int64_t)array_span(&array) : -1};
}

static void add_group(Arena *arena, Guards *guards, AliasGroup group, AliasMember first) {
    group.tensors.items = arena_copy(arena, &first, sizeof first);
    group.tensors.count = group.tensors.capacity = 1;
    PUSH(arena, guards->alias_groups, group);
}

// The tensors of a group that is only read are free to move apart.
static void group_by_memory(Arena *arena, Guards *guards, const FrameLayout *layout) {
    SCRATCH_ARENA(scratch);
    const Input *inputs = layout->graph->inputs.items;
    bool *is_group_written = NEW_ARRAY(scratch, bool, guards->input_count + 1);
    int *group_of = NEW_ARRAY(scratch, int, guards->input_count);
    for (int i = 0; i < guards->input_count; i++)
        if (inputs[i].group && layout->is_written[i]) is_group_written[inputs[i].group] = true;
    for (int i = 0; i < guards->input_count; i++) {
        const Input *input = &inputs[i];
        if (guards->inputs[i].kind != SJ_KIND_TENSOR || input->twin) continue;
        bool is_tied = is_group_written[input->group];
        if (is_tied && input->group - 1 != i) {
            AliasGroup *group = &guards->alias_groups.items[group_of[input->group - 1]];
            PUSH(arena, group->tensors, member_of(input, inputs[input->group - 1].address));
            continue;
        }
        group_of[i] = guards->alias_groups.count;
        add_group(arena, guards, (AliasGroup){.is_exclusive = is_tied || layout->is_written[i]},
                  member_of(input, input->address));
    }
}

static AddressRange fixed_range(const Guards *guards, const AliasGroup *group) {
    const sj_tensor *first = guards->inputs[group->tensors.items[0].input].captured.tensor;
    intptr_t origin = group->is_identity ? (intptr_t)first : (intptr_t)first->array.data;
    AddressRange range = {origin, origin + group->is_identity, group};
    FOR_EACH (member, group->tensors) {
        range.begin = MIN(range.begin, origin + member->distance);
        range.end = MAX(range.end, origin + member->distance + member->bytes);
    }
    return range;
}

static int earlier_range(const void *left, const void *right) {
    intptr_t a = ((const AddressRange *)left)->begin, b = ((const AddressRange *)right)->begin;
    return (a > b) - (a < b);
}

// A group's first tensor is its earliest input, so the group involves an argument just if that is one.
static void set_fixed_ranges_apart(Arena *arena, Guards *guards) {
    SCRATCH_ARENA(scratch);
    AddressRange *fixed = NEW_ARRAY(scratch, AddressRange, guards->alias_groups.count);
    int moving = 0, count = 0;
    FOR_EACH (group, guards->alias_groups) {
        if (group->tensors.items[0].input < guards->argument_count) {
            guards->alias_groups.items[moving++] = *group;
            continue;
        }
        fixed[count] = fixed_range(guards, arena_copy(arena, group, sizeof *group));
        count += fixed[count].begin < fixed[count].end;
    }
    guards->alias_groups.count = moving;
    qsort(fixed, count, sizeof *fixed, earlier_range);
    FixedRange entry = {0};
    for (const AddressRange *range = fixed; range < fixed + count; range++) {
        entry.begin = range->begin;
        if (range->end > entry.farthest.end) entry.farthest = *range;
        if (range->group->is_exclusive) entry.farthest_exclusive = *range; // these never overlap
        PUSH(arena, guards->fixed_ranges, entry);
    }
}

void alias_guards_create(Arena *arena, Guards *guards, const FrameLayout *layout) {
    bool takes_tensor = false, takes_leaf = false, writes = false;
    for (int i = 0; i < guards->input_count; i++) {
        takes_tensor |= i < guards->argument_count && guards->inputs[i].kind == SJ_KIND_TENSOR;
        takes_leaf |= i < guards->argument_count && guards->inputs[i].requires_grad;
        writes |= layout->is_written[i];
    }
    if (takes_tensor && writes) group_by_memory(arena, guards, layout);
    for (int i = 0; takes_leaf && i < guards->input_count; i++) {
        const Expected *input = &guards->inputs[i];
        if (input->requires_grad && input->twin < 0)
            add_group(arena, guards, (AliasGroup){.is_exclusive = true, .is_identity = true},
                      (AliasMember){i});
    }
    set_fixed_ranges_apart(arena, guards);
}

static const char *owner_of(const Guards *guards, const AliasGroup *group) {
    return guards->inputs[group->tensors.items[0].input].name;
}

static bool locate(const Guards *guards, const AliasGroup *group, const Match *match, AddressRange *range,
                   Mismatch *mismatch) {
    const sj_tensor *first = match->arguments.inputs[group->tensors.items[0].input]->tensor;
    if (group->is_identity) {
        *range = (AddressRange){(intptr_t)first, (intptr_t)first + 1, group};
        return true;
    }
    intptr_t origin = (intptr_t)first->array.data;
    *range = (AddressRange){origin, origin, group};
    FOR_EACH (member, group->tensors) {
        const Array *array = &match->arguments.inputs[member->input]->tensor->array;
        intptr_t begin = (intptr_t)array->data;
        if (begin - origin != member->distance)
            return REFUSE(mismatch, CHANGED_ASSUMPTION, guards->inputs[member->input].name,
                          "overlapped %s at a distance of %" PRId64 " bytes, and no longer does",
                          owner_of(guards, group), member->distance);
        // When a mismatch is being explained, the sizes may differ from the traced ones, so the span is
        // computed.
        int64_t bytes = member->bytes >= 0 && !mismatch ? member->bytes : (int64_t)array_span(array);
        range->begin = MIN(range->begin, begin);
        range->end = MAX(range->end, begin + bytes);
    }
    return true;
}

// Shell's sort, as qsort allocates, and calls through a pointer for each comparison.
static void sort_ranges(AddressRange *ranges, int count) {
    enum { FIRST_GAP = 1093 }; // in Knuth's sequence
    for (int gap = count < 8 ? 1 : FIRST_GAP; gap > 0; gap /= 3) {
        for (int i = gap; i < count; i++) {
            AddressRange moved = ranges[i];
            int at = i;
            for (; at >= gap && ranges[at - gap].begin > moved.begin; at -= gap)
                ranges[at] = ranges[at - gap];
            ranges[at] = moved;
        }
    }
}

static bool note_collision(const Guards *guards, const AliasGroup *a, const AliasGroup *b,
                           Mismatch *mismatch) {
    if (a->tensors.items[0].input > b->tensors.items[0].input) return note_collision(guards, b, a, mismatch);
    return mismatch_add(mismatch, CHANGED_ASSUMPTION, owner_of(guards, a), "was apart from %s, now %s",
                        owner_of(guards, b), a->is_identity ? "the same tensor" : "overlaps it");
}

// The group of a fixed range that `range` overlaps but must not, or NULL.
static const AliasGroup *fixed_range_in_the_way(const Guards *guards, const AddressRange *range) {
    const FixedRange *fixed_ranges = guards->fixed_ranges.items;
    int before = 0; // the fixed ranges that begin before its end
    for (int after = guards->fixed_ranges.count; before < after;) {
        int middle = (before + after) / 2;
        if (fixed_ranges[middle].begin < range->end)
            before = middle + 1;
        else
            after = middle;
    }
    if (!before) return NULL;
    const FixedRange *last = &fixed_ranges[before - 1];
    const AddressRange *rival = range->group->is_exclusive ? &last->farthest : &last->farthest_exclusive;
    return rival->end > range->begin ? rival->group : NULL;
}

bool alias_guards_hold(const Guards *guards, const Match *match, Mismatch *mismatch) {
    AddressRange *ranges = match->ranges;
    int count = 0;
    FOR_EACH (group, guards->alias_groups) {
        if (!locate(guards, group, match, &ranges[count], mismatch)) return false;
        if (ranges[count].begin == ranges[count].end) continue;
        const AliasGroup *obstacle = fixed_range_in_the_way(guards, &ranges[count++]);
        if (obstacle) return mismatch && note_collision(guards, group, obstacle, mismatch);
    }
    if (count < 2) return true;
    sort_ranges(ranges, count);
    // No exclusive range has overlapped another so far, so if one extends past the next range's start, it
    // must be `farthest`.
    const AddressRange *farthest = ranges;
    for (const AddressRange *next = ranges + 1; next < ranges + count; next++) {
        if (next->begin < farthest->end && (next->group->is_exclusive || farthest->group->is_exclusive))
            return mismatch && note_collision(guards, farthest->group, next->group, mismatch);
        if (next->end > farthest->end) farthest = next;
    }
    return true;
}
