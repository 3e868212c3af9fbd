// Lays the regions out in the workspace, so that those that are not in use at once can overlap.
//
// Sizes may be symbolic, but most are multiples of a few expressions: 1, the batch, the batch times the
// length. The regions that are multiples of one such unit form a stack. It is packed as if the sizes were
// constants, and the layout is valid for any value of the unit.
#include <stdlib.h>
#include <string.h>

#include "jit/plan/plan.h"

enum { MOST_HOLES_TRIED = 64, MOST_PACKED_BY_LENGTH = 1024 };

typedef struct Hole {
    int64_t start, end;
} Hole;

typedef Vec(Hole) Holes; // in order, and not touching

// The greatest constant that divides every term.
static int64_t coefficient_of(const Sym *sym) {
    if (sym->kind == SYM_CONSTANT) return llabs(sym->hint.integer);
    if (sym->kind == SYM_MUL)
        return sym->operands[0]->kind == SYM_CONSTANT ? coefficient_of(sym->operands[0]) : 1;
    if (sym->kind != SYM_ADD) return 1;
    int64_t divisor = 0;
    for (int i = 0; i < sym->count; i++) divisor = gcd(divisor, coefficient_of(sym->operands[i]));
    return divisor;
}

static void remove_hole(Holes *holes, Hole *hole) {
    holes->count--;
    memmove(hole, hole + 1, (holes->items + holes->count - hole) * sizeof *hole);
}

// Allocates in the smallest hole that is large enough, or else on top of the stack, and returns the start.
static int64_t take(Stack *stack, Holes *holes, int64_t length) {
    Hole *best = NULL;
    for (int i = MAX(0, holes->count - MOST_HOLES_TRIED); i < holes->count; i++) {
        Hole *hole = &holes->items[i];
        int64_t room = hole->end - hole->start;
        if (room >= length && (!best || room < best->end - best->start)) best = hole;
    }
    if (!best && holes->count && LAST(*holes).end == stack->height) best = &LAST(*holes);
    int64_t start = best ? best->start : stack->height;
    REQUIRE(length < INT64_MAX - start, SJ_ERROR_MEMORY, "the workspace would be too large");
    stack->height = MAX(stack->height, start + length);
    if (best) best->start += length;
    if (best && best->start >= best->end) remove_hole(holes, best);
    return start;
}

static void give_back(Arena *arena, Holes *holes, Hole freed) {
    PUSH(arena, *holes, freed);
    Hole *hole = &LAST(*holes);
    for (; hole > holes->items && hole[-1].start > freed.start; hole--) *hole = hole[-1];
    *hole = freed;
    if (hole < &LAST(*holes) && hole[1].start == hole->end) {
        hole->end = hole[1].end;
        remove_hole(holes, hole + 1);
    }
    if (hole > holes->items && hole[-1].end == hole->start) {
        hole[-1].end = hole->end;
        remove_hole(holes, hole);
    }
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

// Of regions with the same first phase, the one that lives longest is placed lowest.
static int by_birth(const void *first, const void *second) {
    const MemoryRegion *a = *(MemoryRegion *const *)first, *b = *(MemoryRegion *const *)second;
    if (a->first_phase != b->first_phase) return COMPARE(a->first_phase, b->first_phase);
    return a->last_phase != b->last_phase ? COMPARE(b->last_phase, a->last_phase) : COMPARE(a, b);
}

static int by_death(const void *first, const void *second) {
    const MemoryRegion *a = *(MemoryRegion *const *)first, *b = *(MemoryRegion *const *)second;
    return a->last_phase != b->last_phase ? COMPARE(a->last_phase, b->last_phase) : COMPARE(a, b);
}

static int longest_first(const void *first, const void *second) {
    const MemoryRegion *a = *(MemoryRegion *const *)first, *b = *(MemoryRegion *const *)second;
    return a->length != b->length ? COMPARE(b->length, a->length) : by_birth(first, second);
}

static int by_start(const void *first, const void *second) {
    const MemoryRegion *a = *(MemoryRegion *const *)first, *b = *(MemoryRegion *const *)second;
    return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(a, b);
}

static void pack_by_birth(Stack *stack) {
    SCRATCH_ARENA(scratch);
    stack->height = 0;
    MemoryRegion **regions = stack->regions.items;
    int count = stack->regions.count;
    MemoryRegion **dying = arena_copy(scratch, regions, count * sizeof(MemoryRegion *));
    qsort(regions, count, sizeof(MemoryRegion *), by_birth);
    qsort(dying, count, sizeof(MemoryRegion *), by_death);
    Holes holes = {0};
    for (int i = 0; i < count; i++) {
        for (; (*dying)->last_phase < regions[i]->first_phase; dying++)
            give_back(scratch, &holes, (Hole){(*dying)->start, (*dying)->start + (*dying)->length});
        regions[i]->start = take(stack, &holes, regions[i]->length);
    }
    qsort(regions, count, sizeof(MemoryRegion *), by_start);
}

// Places the regions longest first, each at the lowest start that overlaps no region that is live at the same
// time. Returns false if one would end above `limit`.
static bool pack_by_length(Stack *stack, int64_t limit) {
    MemoryRegion **regions = stack->regions.items; // the placed ones are kept sorted by start
    qsort(regions, stack->regions.count, sizeof(MemoryRegion *), longest_first);
    stack->height = 0;
    for (int next = 0; next < stack->regions.count; next++) {
        MemoryRegion *region = regions[next];
        int64_t start = 0;
        for (int i = 0; i < next && regions[i]->start - start < region->length; i++)
            if (regions[i]->first_phase <= region->last_phase &&
                region->first_phase <= regions[i]->last_phase)
                start = MAX(start, regions[i]->start + regions[i]->length);
        if (region->length > limit - start) return false;
        region->start = start;
        stack->height = MAX(stack->height, start + region->length);
        int place = next;
        for (; place > 0 && regions[place - 1]->start > start; place--) regions[place] = regions[place - 1];
        regions[place] = region;
    }
    return true;
}

// Placing the longest regions first usually leaves fewer holes, but takes quadratic time.
static void pack(Stack *stack) {
    pack_by_birth(stack);
    if (stack->regions.count <= MOST_PACKED_BY_LENGTH && !pack_by_length(stack, stack->height - 1))
        pack_by_birth(stack);
}

void plan_workspace(Plan *plan, bool may_overlap) {
    SCRATCH_ARENA(scratch);
    Table by_unit = {0};
    FOR_EACH (region, plan->regions) {
        const Sym *bytes = sym_resolve(region->bytes);
        region->length = MAX(1, coefficient_of(bytes));
        const Sym *unit = sym_exact_div(bytes, sym_int(bytes->table, region->length));
        Stack *stack = may_overlap ? map_get(&by_unit, unit) : NULL;
        if (!stack) {
            stack = NEW(plan->arena, Stack, unit);
            PUSH(plan->arena, plan->stacks, stack);
            map_set(scratch, &by_unit, unit, stack);
        }
        PUSH(plan->arena, stack->regions, region);
    }
    FOR_EACH (stack, plan->stacks) pack(*stack);
}

int64_t workspace_bytes(const Plan *plan) {
    int64_t bytes = 0;
    FOR_EACH (stack, plan->stacks) bytes += (*stack)->height * (*stack)->unit->hint.integer;
    return bytes;
}
