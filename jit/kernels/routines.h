// The kernel generators.
#pragma once

#include "jit/plan/plan.h"

// Generates any kernel that has no routine.
void generate_loops(Emitter *e);

// Inputs [batch..., rows, depth] and [batch..., depth, columns], with any strides.
extern const Routine product_routine;
// Whether the product would copy its b into panels. A matrix that is packed already may take its place.
bool product_packs_b(const Statement *statement, const Target *target);

// The operands of stepjit.grouped_product. Where the groups divide the depth, both matrices have a first
// dimension for them, with a stride of 0.
extern const Routine grouped_product_routine;

// Turns a row or a column of bools into a list of i64: the number that are true, their indices, and then the
// indices of the false ones.
extern const Routine listing_routine;

// Packs a matrix [depth, columns] as [panels, depth, columns of a panel], as the tile reads it.
extern const Routine packing_routine;
Dims packed_sizes(const MemRef *matrix, const Target *target);

// The operands of stepjit.contract or contract_pairs. Its output may have one more dimension in front, each
// entry of which gets the sums over one piece of the depth. The operands have that dimension too, or else
// size 1 in it.
extern const Routine contraction_routine;
// Whether contraction_routine can compute this result. Its vectors run along the result's last dimension, so
// only the second operand may have that.
bool contraction_vectorizes(const MemRef *a, const MemRef *result);
typedef struct ContractionSize {
    int64_t terms;        // of each result
    int64_t blocks;       // of the result, at the size that suits the caches
    int64_t small_blocks; // at the least size that keeps the tiles efficient
} ContractionSize;
ContractionSize contraction_size(const MemRef *a, const MemRef *b, const MemRef *result,
                                 const Target *target);

// The same operands, in f32, for a contraction that winograd_pays accepts. The memrefs of those two functions
// need only sizes and strides. winograd_extent counts terms in patches.
extern const Routine winograd_routine;
bool winograd_pays(const MemRef *image, const MemRef *filter, const MemRef *result, const Target *target);
ContractionSize winograd_extent(const MemRef *image, const MemRef *filter, const MemRef *result,
                                const Target *target);

// The operands of stepjit.depthwise, depthwise_transposed or depthwise_filter, whose channels are contiguous.
// Images may be bf16 where the sums are f32. A filter has its taps in order, depthwise_tap_pitch apart. A
// filter's gradient may be split into pieces, as a contraction is.
extern const Routine depthwise_routine;
int64_t depthwise_tap_pitch(sj_dtype dtype, int64_t channels);

// The tensors of stepjit.attend and stepjit.attend_backward, or of their forms with dropout, with any
// strides. The mask, if there is one, is broadcast to the sizes of the scores. If the sum over the queries is
// split, the gradients of keys and values have a last dimension with each piece's share.
extern const Routine attention_routine, attention_backward_routine;
enum { FEWEST_QUERIES = 64 }; // in a piece of a head, which repay packing its keys again

// The count of stepjit.clamped_size. It is generated after all later kernels, whose slots it fills.
extern const Routine size_routine;

// These take the dimension and the other settings from their node. A sort's second output is room to work in,
// with SORT_ROOM i64 for each element.
extern const Routine scan_routine, sort_routine;
enum { SORT_ROOM = 4 };

// The operands of stepjit.substitute, cholesky, lu, householder and pivot_order. The triangle of the first
// may have any strides. The other matrices have contiguous rows, but for lu's, which have contiguous columns.
extern const Routine substitution_routine, cholesky_routine, lu_routine, householder_routine,
    pivot_order_routine;

// The operands of stepjit.turns, and then the matrices that have been packed for its body.
extern const Routine loop_routine;

// The first input has the cosines and then the sines of the period's steps. The operands of stepjit.dft
// follow.
extern const Routine fourier_routine;

// The operands of stepjit.ctc_paths, with any strides.
extern const Routine ctc_routine;
