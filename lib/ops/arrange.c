// Operators that copy elements into another arrangement.
#include "lib/ops/nn/nn.h"

// PyTorch lets a tensor of sizes [0] stand for nothing, whatever the rank of the others.
static bool is_placeholder(Trace *t, Value piece, int rank) {
    return rank > 1 && rank_of(piece) == 1 && !sym_decide(size_of(piece, 0));
}

COMPOSITE(cat, "aten::cat(Tensor[] tensors, int dim=0) -> Tensor", .out = "out",
          .examples = "[x[n,2], x[n,0], x[n,3]], -1; [x[n], i32[2]]; [x[0], x[2,2]], 1; "
                      "[x[2,2,2,3]@0231, x[2,3,2,3]@0231], 1; [x[1,3,1,2]@0231, x[1,3,2,2]@0231], 2; ! "
                      "[x[2,2], x[2,3]]; ! []") {
    Value pieces = value_nest(t->arena, VALUE_LIST, NULL, args[0].count);
    sj_dtype dtype = common_dtype(args[0].items, args[0].count);
    int rank = 0;
    bool keeps_channels_last = true;
    FOR_EACH (piece, args[0]) rank = MAX(rank, rank_of(*piece));
    pieces.count = 0;
    FOR_EACH (piece, args[0]) {
        keeps_channels_last &= is_channels_last(*piece);
        if (!is_placeholder(t, *piece, rank)) pieces.items[pieces.count++] = Cast(*piece, dtype);
    }
    Value whole = Call("stepjit.concatenate", pieces, args[1]);
    if (!keeps_channels_last) return whole;
    return Call("aten.clone", whole,
                value_name(rank == 4 ? "torch.channels_last" : "torch.channels_last_3d"));
}

GRADIENT(stack_gradient) {
    return Call("aten.unbind.int", b->grad, b->args[1]);
}

COMPOSITE(stack, "aten::stack(Tensor[] tensors, int dim=0) -> Tensor", .gradient = stack_gradient,
          .out = "out",
          .examples = "[x[n,2], x[n,2]], 1; [x[], x[], i64[]]; [x[2], x[2]], -1; ! [x[2], x[3]]") {
    Value pieces = value_nest(t->arena, VALUE_LIST, args[0].items, args[0].count);
    FOR_EACH (piece, pieces) *piece = Unsqueeze(*piece, args[1]);
    return Call("aten.cat", pieces, args[1]);
}

COMPOSITE(repeat, "aten::repeat(Tensor self, SymInt[] repeats) -> Tensor",
          .examples = "x[n,2], [2,1,3]; x[], [n]; x[2], [0]; ! x[2,2], [2]") {
    Dims own = sizes_of(args[0]), repeats = as_dims(t, args[1]), spread = {0}, tiled = {0}, sizes = {0};
    REQUIRE(repeats.rank >= own.rank, SJ_ERROR_SHAPE, "%s has more dimensions than the repeats %s",
            Describe(args[0]), Describe(args[1]));
    const Sym *one = sym_int(t->symbols, 1);
    while (own.rank < repeats.rank) dims_insert(&own, 0, one);
    for (int d = 0; d < own.rank; d++) {
        if (!sym_is(repeats.at[d], 1)) {
            dims_push(&spread, one);
            dims_push(&tiled, repeats.at[d]);
        }
        dims_push(&spread, own.at[d]);
        dims_push(&tiled, own.at[d]);
        dims_push(&sizes, sym_mul(repeats.at[d], own.at[d]));
    }
    return View(Call("stepjit.copy", Expand(View(args[0], spread), tiled), strides_contiguous(&tiled)),
                sizes);
}

COMPOSITE(repeat_each,
          "aten::repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, SymInt? "
          "output_size=None) -> Tensor",
          .examples = "x[n,2], 3, 0; x[2,2], n") {
    Value x = is_none(args[2]) ? Flatten(args[0]) : args[0];
    int dim = is_none(args[2]) ? 0 : as_dim(args[2], rank_of(x));
    x = Unsqueeze(x, dim + 1);
    Dims sizes = sizes_of(x);
    sizes.at[dim + 1] = as_sym(t, args[1]);
    REQUIRE(!sym_is(sizes.at[dim + 1], -1), SJ_ERROR_ARGUMENT, "the number of repeats must not be negative");
    return Call("aten.flatten.using_ints", contiguous(t, Expand(x, sizes)), dim, dim + 1);
}

GRADIENT(flip_gradient) {
    return Call("aten.flip", b->grad, b->args[1]);
}

COMPOSITE(flip, "aten::flip(Tensor self, int[] dims) -> Tensor", .gradient = flip_gradient,
          .examples = "x[n,4], [0,-1]; x[2,3]@10, [1]; x[], [0]; x[2], []; x[0,2], [0]") {
    Value x = args[0];
    int rank = rank_of(x);
    DimSet dims = args[1].count ? as_dim_set(args[1], rank) : 0;
    for (int d = 0; d < rank; d++)
        if (dim_in(dims, d))
            x = Call("stepjit.gather", x, d,
                     Sub(sym_offset(size_of(x, d), -1), positions(t, size_of(x, d), d, rank)));
    return with_strides(t, x, strides_for_format(t, args[0], NONE));
}

COMPOSITE(roll, "aten::roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor",
          .examples = "x[n,4], [1,-6], [0,1]; x[2,3], [2]; x[0], [1], [0]; ! x[2,2], [1,1], [0]") {
    Value x = args[0], shifts = args[1], dims = args[2];
    if (dims.count == 0 && shifts.count == 1)
        return Reshape(Call("aten.roll", Flatten(x), shifts, 0), sizes_of(x));
    REQUIRE(shifts.count == dims.count && dims.count && rank_of(x), SJ_ERROR_ARGUMENT,
            "shifts %s do not match dimensions %s of %s", Describe(shifts), Describe(dims), Describe(x));
    for (int i = 0; i < dims.count; i++) {
        int dim = as_dim(dims.items[i], rank_of(x));
        const Sym *size = size_of(x, dim),
                  *moved = sym_mod(as_sym(t, shifts.items[i]), sym_max(size, sym_int(t->symbols, 1)));
        const Sym *rest = sym_sub(size, moved);
        x = Call("aten.cat", List(Narrow(x, dim, rest, moved), Narrow(x, dim, 0, rest)), dim);
    }
    return x;
}

#define TRIANGLE(name, comparison)                                                            \
    COMPOSITE(name, "aten::" #name "(Tensor self, SymInt diagonal=0) -> Tensor", USUAL_FORMS, \
              .examples = "x[n,4]; x[2,3,3]@021, -1; x[2,4]{nan,1}, 1; ! x[3]") {             \
        return triangle(t, args[0], args[1], comparison);                                     \
    }

static Value triangle(Trace *t, Value x, Value diagonal, const char *comparison) {
    int rank = rank_of(x);
    REQUIRE(rank >= 2, SJ_ERROR_SHAPE, "expected matrices, got %s", Describe(x));
    Value offset = Sub(positions(t, size_of(x, rank - 1), 1, 2), positions(t, size_of(x, rank - 2), 0, 2));
    return contiguous(t, Where(Call(comparison, offset, diagonal), x, value_bool(false)));
}

TRIANGLE(tril, "aten.le.Tensor")
TRIANGLE(triu, "aten.ge.Tensor")

COMPOSITE(diag_embed, "aten::diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
          .examples = "x[2,n]; x[2,2], -1, 2, 0") {
    Dims sizes = sizes_of(args[0]);
    REQUIRE(sizes.rank > 0, SJ_ERROR_SHAPE, "a 0-d tensor is no diagonal");
    int row = as_dim(args[2], sizes.rank + 1), column = as_dim(args[3], sizes.rank + 1);
    REQUIRE(row != column, SJ_ERROR_SHAPE, "a diagonal needs two different dimensions");
    const Sym *side = sym_add(sizes.at[--sizes.rank], as_sym(t, Abs(args[1])));
    dims_insert(&sizes, MIN(row, column), side);
    dims_insert(&sizes, MAX(row, column), side);
    return Call("aten.diagonal_backward", args[0], sizes, args[1], row, column);
}
