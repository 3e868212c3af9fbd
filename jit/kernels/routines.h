// The kernel generators.
#pragma once

#include "jit/plan/plan.h"

// Any kernel without a routine.
void generate_loops(Emitter *e);

// Inputs [batch..., rows, depth] and [batch..., depth, columns], with any strides.
extern const Routine product_routine;
// Whether the product would copy its b into panels. A matrix that is packed already may take its place.
bool product_packs_b(const Statement *statement, const Target *target);

// Packs a matrix [depth, columns] as [panels, depth, columns of a panel], as the tile reads it.
extern const Routine packing_routine;
Dims packed_sizes(const MemRef *matrix, const Target *target);

// The operands of stepjit.contract. Its output may have one more dimension in front, each entry of which gets
// the sums over one piece of the depth. The operands have that dimension too, or else size 1 in it.
extern const Routine contraction_routine;
typedef struct Pieces {
    int64_t count;   // 0 if the routine cannot do it, since the result's last dimension does not vectorise
    int64_t samples; // of the operands' first dimension in each; 0 if the routine is to cut the depth itself
} Pieces;
Pieces contraction_pieces(const MemRef *a, const MemRef *b, const MemRef *result, const Target *target);

// The tensors of stepjit.attend and stepjit.attend_backward, with any strides. The mask, if there is one, is
// broadcast to the sizes of the scores.
extern const Routine attention_routine, attention_backward_routine;
// If this is more than 1, the gradients of keys and values have a last dimension with each piece's share.
int64_t attention_pieces(const Dims *query);

// These take the dimension and the other settings from their node. A sort's second output is room to work in,
// with SORT_ROOM i64 for each element.
extern const Routine scan_routine, sort_routine;
enum { SORT_ROOM = 4 };
