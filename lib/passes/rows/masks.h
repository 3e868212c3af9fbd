// Masks: sets of a tensor's elements that are known only at run time, as formulas that can be compared now.
//
// A mask is a union of terms, and a term an intersection of literals. A literal spreads a small tensor of
// bools, its source, over the elements in row-major order, so reshaping a tensor leaves its masks as they
// are. Every operation here may give a larger set than the exact one, and never gives a smaller.
#pragma once

#include "lib/trace/trace.h"

typedef struct Literal Literal;

// The part of attention's scores that is known before any product: a tree of additions and `where` over early
// values, which are those computed cheaply from the inputs. NULL stands for 0.
typedef struct Bias {
    const Node *value, *condition; // a leaf has the first, and a choice the second
    const struct Bias *operands[2];
    sj_dtype dtype; // of the result
    Number number;  // of a leaf without a node
} Bias;

typedef enum SourceKind {
    SOURCE_NONZERO, // the elements of `node` that are not 0
    SOURCE_ZERO,
    SOURCE_PICKED,    // the places along `dim` that `node` has as an index
    SOURCE_PADDED,    // `length` places along `dim` from `start` on; within those, `inner` if it is not NULL
    SOURCE_SEEN_KEYS, // the keys to which `bias` lets some query give weight
} SourceKind;

typedef struct Source {
    SourceKind kind;
    Dims sizes;
    const Node *node;
    int dim;
    const Sym *start, *length;
    const Literal *inner;
    const Bias *bias;
    bool is_causal;    // causality hides keys too, so only a bias of minus infinity is sure to hide one
    bool spares_blind; // a query that sees no key gives zeros, not NaN
} Source;

// A source, viewed with `sizes` and `strides`. That view's elements, in row-major order, correspond to those
// of the masked tensor.
struct Literal {
    const Source *source;
    Dims sizes, strides;
};

enum { MOST_LITERALS = 4, MOST_TERMS = 12 };

typedef struct Term {
    int count;
    const Literal *items[MOST_LITERALS];
} Term;

typedef struct Mask {
    int count;
    const Term *items;
} Mask;

extern const Mask ALL_ELEMENTS, NO_ELEMENTS;

// Holds one copy of each bias, source and literal, so that they can be compared by address.
typedef struct Masks {
    Arena *arena;
    SymTable *symbols;
    Table biases, sources, literals;
} Masks;

const Bias *bias_of(Masks *m, Bias bias);
// Over a tensor with the source's sizes.
Mask mask_of_source(Masks *m, Source source);

bool mask_is_all(Mask mask);
// Whether `inner` is a subset of `outer`. False also if that cannot be proved.
bool mask_within(Mask inner, Mask outer);
bool mask_equal(Mask a, Mask b);
Mask mask_and(Masks *m, Mask a, Mask b);
Mask mask_or(Masks *m, Mask a, Mask b);

// Carries a mask to other sizes, aligned at the last dimension, as broadcasting or a reduction would. An
// element is in the result if the mask has any element that differs from it only in dimensions whose sizes
// differ, or in the dimensions `mixed` of `from`.
Mask mask_resize(Masks *m, Mask mask, const Dims *from, const Dims *to, DimSet mixed);
Mask mask_permute(Masks *m, Mask mask, const Dims *from, const Order *order);
// Carries a mask from a slice that begins at `start` along `dim` to the whole tensor.
Mask mask_pad(Masks *m, Mask mask, const Dims *from, const Dims *to, int dim, const Sym *start);

// A literal's sizes and strides, cut where the dimensions of a tensor end.
typedef struct Cut {
    Dims sizes, strides;
    int firsts[SJ_MAX_RANK + 1]; // dimension d has those from firsts[d] up to firsts[d + 1]
    DimSet varying;
} Cut;

// False if the sizes do not divide that way.
bool literal_cut(const Literal *literal, const Dims *sizes, Cut *cut);
// Leaves out the dimensions along which nothing varies, and sets their `sizes` to 1.
Cut cut_compacted(const Cut *cut, Dims *sizes);
