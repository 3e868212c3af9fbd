#include "lib/ops/nn/sliding.h"

#include <inttypes.h>

int64_t axis_setting(Trace *t, Value list, int axis, int rank, int64_t lowest, const char *noun) {
    REQUIRE(list.count == 1 || list.count == rank, SJ_ERROR_ARGUMENT,
            "the %s %s is not one number for each of %d dimensions", noun, Describe(list), rank);
    int64_t setting = sym_specialize(as_sym(t, list.items[list.count == 1 ? 0 : axis])).integer;
    REQUIRE(setting >= lowest && setting <= INT32_MAX, SJ_ERROR_ARGUMENT,
            "the %s must be from %" PRId64 " to 2^31 - 1, not %s", noun, lowest, Describe(list));
    return setting;
}

int64_t axis_reach(const Axis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

Sliding sliding_over(Trace *t, Dims sizes, int rank, Value kernel, Value stride, Value padding,
                     Value dilation, bool rounds_up) {
    Sliding sliding = {rank};
    for (int i = 0; i < rank; i++) {
        Axis *axis = &sliding.at[i];
        int64_t margin = axis_setting(t, padding, i, rank, 0, "padding");
        axis->input = sizes.at[sizes.rank - rank + i];
        axis->before = axis->after = Int(margin);
        axis->kernel = axis_setting(t, kernel, i, rank, 1, "kernel size");
        axis->stride = stride.count ? axis_setting(t, stride, i, rank, 1, "stride") : axis->kernel;
        axis->dilation = is_none(dilation) ? 1 : axis_setting(t, dilation, i, rank, 1, "dilation");
        // Even a window that hangs over starts before the input ends.
        if (rounds_up) axis->after = Int(MIN(margin + axis->stride, axis_reach(axis)) - 1);
        const Sym *room = sym_offset(sym_add(axis->input, axis->after), margin - axis_reach(axis));
        REQUIRE(sym_decide(sym_le(Int(0), room)), SJ_ERROR_SHAPE,
                "a window that spans %" PRId64 " does not fit in dimension %d of %s with padding %" PRId64,
                axis_reach(axis), sizes.rank - rank + i, Describe(sizes), margin);
        axis->output = sym_offset(sym_floor_div(room, Int(axis->stride)), 1);
    }
    return sliding;
}

Dims output_sizes(const Sliding *sliding, Dims sizes) {
    for (int i = 0; i < sliding->rank; i++) sizes.at[sizes.rank - sliding->rank + i] = sliding->at[i].output;
    return sizes;
}

Value patches(Trace *t, Value x, int first, const Sliding *sliding, Value fill, Order order) {
    Dims before = dims_filled(rank_of(x), Int(0)), after = before;
    for (int i = 0; i < sliding->rank; i++) {
        before.at[first + i] = sliding->at[i].before;
        after.at[first + i] = sliding->at[i].after;
    }
    x = padded(t, x, before, after, fill, order);
    Dims sizes = sizes_of(x), strides = type_of(x)->strides;
    for (int i = 0; i < sliding->rank; i++) {
        const Axis *axis = &sliding->at[i];
        const Sym *step = strides.at[first + i];
        sizes.at[first + i] = axis->output;
        strides.at[first + i] = sym_scale(step, axis->stride);
        dims_insert(&sizes, first + sliding->rank + i, Int(axis->kernel));
        dims_insert(&strides, first + sliding->rank + i, sym_scale(step, axis->dilation));
    }
    return Call("stepjit.window", x, sizes, strides, 0);
}

Value tap_positions(Trace *t, const Axis *axis, int output_dim, int tap_dim, int rank) {
    Value start = Sub(Mul(positions(t, axis->output, output_dim, rank), axis->stride), axis->before);
    return Add(start, Mul(positions(t, Int(axis->kernel), tap_dim, rank), axis->dilation));
}

static Sliding read_blocks(Trace *t, Dims image, const Value *settings) {
    return sliding_over(t, image, 2, settings[0], settings[3], settings[2], settings[1], false);
}

// [batch?, channels * taps, outputs]
static Dims column_sizes(const Sliding *sliding, Dims image) {
    const Axis *rows = &sliding->at[0], *columns = &sliding->at[1];
    Dims sizes = image;
    sizes.rank--;
    sizes.at[sizes.rank - 2] = sym_scale(sym_scale(sizes.at[sizes.rank - 2], rows->kernel), columns->kernel);
    sizes.at[sizes.rank - 1] = sym_mul(rows->output, columns->output);
    return sizes;
}

GRADIENT(im2col_gradient) {
    const Value *args = b->args, x = args[0];
    return Call("aten.col2im", b->grad, List(size_of(x, rank_of(x) - 2), size_of(x, rank_of(x) - 1)), args[1],
                args[2], args[3], args[4]);
}

COMPOSITE(
    im2col,
    "aten::im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) -> Tensor",
    .gradient = im2col_gradient,
    .examples = "x[n,2,4,3], [2,2], [1,1], [1,0], [2,1]; x[2,5,4], [2,2], [2,1], [0,0], [1,2]") {
    Value x = args[0];
    int rank = rank_of(x);
    REQUIRE(rank == 3 || rank == 4, SJ_ERROR_SHAPE, "expected an image or a batch of them, got %s",
            Describe(x));
    Sliding sliding = read_blocks(t, sizes_of(x), args + 1);
    Value blocks = patches(t, x, rank - 2, &sliding, Lift(0), order_identity(rank));
    return View(contiguous(t, Transpose(Transpose(blocks, -4, -2), -3, -1)),
                column_sizes(&sliding, sizes_of(x)));
}

GRADIENT(col2im_gradient) {
    return Call("aten.im2col", b->grad, b->args[2], b->args[3], b->args[4], b->args[5]);
}

COMPOSITE(
    col2im,
    "aten::col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, int[2] padding, "
    "int[2] stride) -> Tensor",
    .gradient = col2im_gradient,
    .examples = "x[n,8,6], [4,3], [2,2], [1,1], [1,0], [2,1]; ! x[8,5], [4,3], [2,2], [1,1], [1,0], [2,1]") {
    Dims image = sizes_of(args[0]);
    int rank = image.rank;
    REQUIRE((rank == 2 || rank == 3) && args[1].count == 2, SJ_ERROR_SHAPE,
            "%s cannot be folded into an image of %s", Describe(args[0]), Describe(args[1]));
    image.rank--;
    FOR_EACH (size, args[1]) dims_push(&image, as_sym(t, *size));
    Sliding sliding = read_blocks(t, image, args + 2);
    const Axis *rows = &sliding.at[0], *columns = &sliding.at[1];
    image.at[rank - 2] = sym_floor_div(image.at[rank - 2], Int(rows->kernel * columns->kernel));
    require_sizes(t, args[0], column_sizes(&sliding, image), "the input");

    Value row = tap_positions(t, rows, 2, 0, 4), column = tap_positions(t, columns, 3, 1, 4);
    Value is_inside = And(is_within(t, row, rows->input), is_within(t, column, columns->input));
    Dims planes = image, entries = image;
    planes.rank = entries.rank = rank;
    planes.at[rank - 1] = sym_mul(rows->input, columns->input);
    entries.at[rank - 1] = numel_of(is_inside);
    Value terms = Where(along(t, is_inside, rank - 1, rank), Reshape(args[0], entries), value_bool(false));
    Value places = along(t, Add(Mul(row, columns->input), column), rank - 1, rank);
    return View(Call("stepjit.scatter", Full(planes, 0, dtype_of(terms)), -1, places, terms, "sum"), image);
}
