// Winograd's minimal filtering for 3x3 convolutions of stride 1, with a quarter of the multiplications.
//
// A convolution correlates 6x6 patches of the image with 3x3 filters, and gets 4x4 outputs from each. Its
// weight's gradient correlates the same patches with 4x4 "filters" of the output's gradient, and gets 3x3.
// Either way, patch and filter are transformed to 36 points, where the correlation is a pointwise product.
// The sum over channels, or over patches, is then one matrix product for each point.
#pragma once

#include "jit/kernels/products/product.h"

enum { PATCH = 6, POINTS = PATCH * PATCH, TAPS = 3, STEP = PATCH - TAPS + 1 };
// The most channels that are transformed at a time.
enum { MOST_CHANNELS = 64 };

// A square of vectors over channels. Only its first `rows` by `columns` exist; the rest count as zeros.
typedef struct Square {
    Ref start, down, right; // the last two are strides
    Ref rows, columns;
} Square;

typedef enum TransformKind {
    TRANSFORM_PATCH,  // from 6x6 to the points
    TRANSFORM_FILTER, // from `side` x `side` to the points
    TRANSFORM_BACK,   // from the points to `side` x `side`
} TransformKind;

typedef struct Transform {
    TransformKind kind;
    int side, lanes;
} Transform;

// Reserves scratch for the result of a transform's first pass, followed by a vector of zeros that stands for
// elements outside the image.
Ref reserve_transforms(Emitter *e, int lanes);
// `channels` is a multiple of the lanes. All of `to` is written.
void emit_transform(Transform transform, Square from, Square to, Ref channels, Ref room);

// How a convolution is blocked.
typedef struct Winograd {
    const MemRef *image, *filter, *result;
    int first;         // index of dimension SAMPLE: 1 if the pieces of a split sum come first, else 0
    bool sums_patches; // it is a weight's gradient. Else the rows are patches and the depth is channels
    Tile tile;
    int64_t rows, columns, depth; // the largest sizes of a block
    bool by_rows; // the kernel's extent is its first dimension. Else it counts pieces, rows and columns in
                  // blocks
} Winograd;

// The dimensions, from `first` on.
enum { SAMPLE, Y, X, TAP_Y, TAP_X, GROUP, IN, OUT, CONVOLUTION_RANK };

const Sym *winograd_size(const Winograd *w, int dim);
// The number of patches in all samples, or in one piece if each piece has samples of its own.
const Sym *winograd_patches(const Winograd *w);
const Sym *winograd_pieces(const Winograd *w);
// Whether each piece has operands of its own.
bool has_own_samples(const Winograd *w);

void generate_winograd(Emitter *e);
