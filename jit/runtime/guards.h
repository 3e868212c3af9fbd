// Guards: all that a graph assumes of a call, in a form that is quick to check and outlives the graph.
//
// One piece of code both checks them and explains a miss, so the two cannot disagree.
#pragma once

#include "jit/runtime/executable.h"

// What one input must be.
typedef struct Expected {
    const char *name;
    sj_kind kind;
    sj_dtype dtype;
    int rank, element_shift;
    bool requires_grad, is_written;
    int twin;                     // an earlier argument that must be the same tensor, or -1
    sj_data captured;             // its tensor, if the function has captured it; an argument must be that one
    const Sym *number;            // of a number
    const Sym **sizes, **strides; // of an argument
} Expected;

// Where a symbol's value comes from, and what it was when traced.
typedef struct Source {
    Origin origin;
    const Number *cell; // NULL if it comes from an argument
    Number traced;
    const char *name;
} Source;

// A cell whose value is baked in.
typedef struct BakedCell {
    const Number *cell;
    int input;
} BakedCell;

// A range of a symbol, or something that the trace has decided.
typedef struct Condition {
    // Most conditions reduce to the test (symbol & mask) == value. For the others `mask` is 0, and `sym` is
    // evaluated.
    int64_t mask, value;
    int symbol;
    bool is_negated;
    const Sym *sym;
    const char *text;
    sj_site site;
} Condition;

// A tensor of an AliasGroup.
typedef struct AliasMember {
    int input;
    int64_t distance; // in bytes from the group's first, as it must stay
    int64_t bytes;    // that it spans; -1 if they depend on the call
} AliasMember;

// The memory from the first to the last element of one tensor, or of several that were traced as overlapping.
typedef struct AliasGroup {
    Vec(AliasMember) tensors;
    bool is_exclusive; // no other group may overlap it
    bool is_identity;  // it stands for the sj_tensor's own address, by which autograd tells leaves apart
} AliasGroup;

// Where a group lies.
typedef struct AddressRange {
    intptr_t begin, end;
    const AliasGroup *group;
} AddressRange;

// A group of captured tensors alone, which never moves.
typedef struct FixedRange {
    intptr_t begin;
    AddressRange farthest,
        farthest_exclusive; // the ranges that end highest, among this and all earlier ones
} FixedRange;

typedef struct Guards {
    Value signature; // with the index of its input for each leaf
    Expected *inputs;
    int input_count, argument_count; // the arguments come first
    Vec(const Expected *) captured_tensors;
    Vec(BakedCell) baked_cells;
    Vec(Source) symbols;
    Vec(Condition) conditions;
    Vec(AliasGroup) alias_groups; // that involve arguments; none if none can collide
    Vec(FixedRange) fixed_ranges; // by address
    const char *text;             // all of the above, for people
} Guards;

// Renames the graph's symbols after their origins, unless the user has named them. The extractor's arena owns
// the result, and holds on to the captured tensors.
Guards *guards_create(Extractor *x, const FrameLayout *layout);

// "x.size(0)", "lr"
const char *origin_name(Arena *arena, const char *input, Origin origin);

// match.c

// Room for what is read from the arguments of one call.
typedef struct Match {
    Arguments arguments;
    AddressRange *ranges;
} Match;

typedef enum Severity {
    CHANGED_FACET,      // a size, a stride or a number that was baked in
    CHANGED_ASSUMPTION, // something that shapes the graph
    CHANGED_STRUCTURE,  // so much that nothing else can be compared
} Severity;

typedef struct Difference {
    Severity severity;
    const char *culprit, *change; // "x.size(0)", "was 128, now 96"
    const char *input;            // and `origin`, of a CHANGED_FACET
    Origin origin;
} Difference;

// Why guards do not hold.
typedef struct Mismatch {
    Arena *arena;
    bool excuses_cells; // cells are assumed to have their traced values
    Vec(Difference) differences;
} Mismatch;

// Fills `match`. It neither allocates nor fails.
bool guards_hold(const Guards *guards, const sj_data *args, int count, const Match *match);
// The same, and lists all differences.
bool guards_compare(const Guards *guards, const sj_data *args, int count, const Match *match,
                    Mismatch *mismatch);

// Adds a difference to the mismatch. It always returns false, for the caller to pass on.
PRINTF_LIKE(4)
bool mismatch_add(Mismatch *mismatch, Severity severity, const char *culprit, const char *change, ...);

// Its operands after the first are evaluated only if there is a mismatch to fill.
#define REFUSE(mismatch, ...) ((mismatch) && mismatch_add(mismatch, __VA_ARGS__))

// aliasing.c

void alias_guards_create(Arena *arena, Guards *guards, const FrameLayout *layout);
bool alias_guards_hold(const Guards *guards, const Match *match, Mismatch *mismatch);
