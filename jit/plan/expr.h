// Expressions: how one element is computed at a position of a loop nest.
//
// Every address is affine in the loop indices, plus perhaps an offset that is data. A view therefore only
// changes the strides at an expression's leaves, and so does permuting, merging or splitting loops.
#pragma once

#include "lib/ops/op.h"

typedef struct Buffer {
    enum {
        BUFFER_INPUT,
        BUFFER_OUTPUT,
        BUFFER_TEMPORARY,
        BUFFER_LOCAL,
        BUFFER_SHARED,  // of a loop's body: it stands for the loop's input of that index
        BUFFER_IN_TURN, // of a loop's body: it starts that many cache lines into the loop's scratch
        BUFFER_OF_TURN, // likewise, but that line holds its address in this turn, and its own room follows
    } kind;
    int id;
    int index; // among the graph's inputs, or the plan's outputs, regions or locals; -1 if it needs no memory
    sj_dtype dtype;
    const Sym *count; // of elements that it spans
    int memory;       // its own id, or for inputs that overlap, that of the first of them
} Buffer;

typedef struct Expr Expr;

// Addresses the element at offset + sum of strides[d] * index[d] + indirect.
typedef struct Access {
    Buffer *buffer;
    const Sym *offset;
    Dims strides;
    const Expr *indirect; // an i64 from 0 to `reach`, or NULL
    const Sym *reach;
} Access;

typedef enum ExprKind {
    EXPR_NUMBER,
    EXPR_POSITION, // the element index that `access` computes; that access has no buffer
    EXPR_LOAD,
    EXPR_APPLY,   // a pointwise primitive, on operands of the dtypes that it computes in
    EXPR_CONVERT, // rounds. A value of half precision is always rounded, though its register is an f32
} ExprKind;

struct Expr {
    ExprKind kind;
    sj_dtype dtype;
    int cost;  // a rough count of instructions, with shared parts counted again
    int loads; // likewise
    const Sym *number;
    const Access *access;
    const Op *op;
    int count;
    const Expr *operands[MAX_POINTWISE_OPERANDS];
};

const Expr *expr_number(const Sym *number);
const Expr *expr_load(Arena *arena, Access access); // an EXPR_POSITION if the access has no buffer
// `cost` is that of the operator alone.
const Expr *expr_apply(Arena *arena, const Op *op, sj_dtype dtype, int cost, const Expr *const *operands);
const Expr *expr_convert(Arena *arena, const Expr *expr, sj_dtype dtype);

// A load whose address is affine.
bool expr_is_plain_load(const Expr *expr);

// Whether it has the same value at every position, and reads no memory.
bool expr_is_invariant(const Expr *expr);

// Rewrites an access's buffer, offset or strides. Returns false if the change cannot be expressed with
// strides.
typedef bool Restride(Access *access, const void *how);
// These apply `restride` to an access and to those in its indirect offset, or to every access in an
// expression. They return false or NULL if it fails for any of them.
bool access_restride(Arena *arena, Access *access, Restride *restride, const void *how);
const Expr *expr_restride(Arena *arena, const Expr *expr, Restride *restride, const void *how);

// Restrides to other sizes with the same elements in the same order.
typedef struct Reshaping {
    const Dims *from, *to;
} Reshaping;
Restride restride_reshape;
Restride restride_permute; // by an Order

typedef Vec(const Access *) Accesses;
// Appends the accesses of all loads and positions in `expr`, which may be NULL.
void expr_find_accesses(Arena *arena, const Expr *expr, Accesses *accesses);

// Whether the value can change from one iteration of the loop to the next.
bool expr_varies(const Expr *expr, int loop);

// Whether the two name the same element at every position.
bool access_same(const Dims *sizes, const Access *a, const Access *b);
