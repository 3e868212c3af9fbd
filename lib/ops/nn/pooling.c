// Max and average pooling in 1 to 3 dimensions, over sliding windows an adaptive partition or random starts.
#include "lib/ops/nn/resample.h"
#include "lib/ops/nn/sliding.h"

// The first of its `spatial` dimensions.
static int read_image(Trace *t, Value x, int spatial) {
    int first = rank_of(x) - spatial;
    REQUIRE((first == 1 || first == 2) && sym_decide(reduced_count(t, x, dims_from(first, spatial))),
            SJ_ERROR_SHAPE,
            "expected an image with %d spatial dimensions, none empty, or a batch of them, got %s", spatial,
            Describe(x));
    return first;
}

static Order pooled_order(Value x, int spatial) {
    return rank_of(x) == spatial + 2 ? image_order(x) : order_identity(rank_of(x));
}

static Order working_order(Value x, int spatial) {
    return order_for_vectors(x, rank_of(x) - spatial);
}

// `settings` are the kernel's size, the stride and the padding.
static Sliding read_windows(Trace *t, Value x, int spatial, const Value *settings, Value dilation,
                            Value ceil_mode) {
    read_image(t, x, spatial);
    Sliding sliding = sliding_over(t, sizes_of(x), spatial, settings[0], settings[1], settings[2], dilation,
                                   value_is(ceil_mode, true));
    for (int i = 0; i < spatial; i++)
        REQUIRE(sliding.at[i].before->hint.integer <= sliding.at[i].kernel / 2, SJ_ERROR_ARGUMENT,
                "the padding %s must be at most half the kernel's size %s", Describe(settings[2]),
                Describe(settings[0]));
    return sliding;
}

// The same windows without the taps and the padding that none of them needs. A window that is far larger than
// the image is a way to pool all of it.
static Sliding trimmed(Trace *t, Sliding sliding) {
    for (Axis *axis = sliding.at; axis < sliding.at + sliding.rank; axis++) {
        const Sym *end = sym_add(axis->input, axis->before), *useful = sym_ceil_div(end, axis->dilation);
        if (useful->hint.integer < axis->kernel) axis->kernel = sym_specialize(useful).integer;
        const Sym *overhang =
            sym_sub(sym_offset(sym_scale(sym_offset(axis->output, -1), axis->stride), axis_reach(axis)), end);
        if (sym_is_constant(sym_resolve(overhang)))
            axis->after = Int(MAX(0, MIN(axis->after->hint.integer, overhang->hint.integer)));
    }
    return sliding;
}

// Whether the windows lie edge to edge within the input, so that a gradient needs no sums.
static bool are_tiles(const Sliding *sliding) {
    for (const Axis *axis = sliding->at; axis < sliding->at + sliding->rank; axis++)
        if (axis->stride != axis->kernel || axis->dilation != 1 || !sym_is(axis->before, 0) ||
            !sym_is(axis->after, 0))
            return false;
    return true;
}

// Windows as a tensor [leading..., outputs..., taps...]: their entries, and where those lie in their plane.
typedef struct Windows {
    Value entries, places, inside; // the last is None if all are
    DimSet taps;
} Windows;

// The first maximum of each window or, as in PyTorch, the last NaN.
static Value maxima(Trace *t, Windows windows, Value x, int spatial) {
    const Sym *area = reduced_count(t, x, dims_from(rank_of(x) - spatial, spatial));
    sj_dtype place_dtype = sym_known(sym_lt(area, Int(INT32_MAX))) ? SJ_I32 : SJ_I64;
    Value entries = windows.entries, places = Cast(windows.places, place_dtype),
          peak = Max(entries, windows.taps);
    Value hits = is_none(windows.inside) ? Eq(entries, peak) : And(Eq(entries, peak), windows.inside);
    Value best = Min(Where(Ne(entries, entries), Not(places), Where(hits, places, area)), windows.taps);
    Value index = Cast(Where(Lt(best, 0), Not(best), best), SJ_I64);
    Order order = pooled_order(x, spatial);
    return Tuple(in_order(t, drop_dims(t, peak, windows.taps), order),
                 in_order(t, drop_dims(t, index, windows.taps), order));
}

// Leaves the entries out.
static Windows sliding_places(Trace *t, const Sliding *sliding, int first) {
    int spatial = sliding->rank;
    Windows windows = {.places = Lift(0), .taps = dims_from(first + spatial, spatial)};
    for (int i = 0; i < spatial; i++) {
        const Axis *axis = &sliding->at[i];
        Value position = tap_positions(t, axis, first + i, first + spatial + i, first + 2 * spatial);
        windows.places = Add(Mul(windows.places, axis->input), position);
        if (sym_is(axis->before, 0) && sym_is(axis->after, 0)) continue;
        Value inside = is_within(t, position, axis->input);
        windows.inside = is_none(windows.inside) ? inside : And(windows.inside, inside);
    }
    return windows;
}

static Value max_pool(Trace *t, const Op *op, const Value *args) {
    Value x = args[0];
    int spatial = spatial_rank(op), first = read_image(t, x, spatial);
    Sliding sliding = trimmed(t, read_windows(t, x, spatial, args + 1, args[4], args[5]));
    Windows windows = sliding_places(t, &sliding, first);
    Value lowest = value_number(dtype_category(dtype_of(x)), dtype_lowest(dtype_of(x)));
    windows.entries = patches(t, x, first, &sliding, lowest, working_order(x, spatial));
    return maxima(t, windows, x, spatial);
}

// Merges `spatial` dimensions from `first`.
static Dims as_planes(Dims sizes, int first, int spatial) {
    for (int i = 1; i < spatial; i++) {
        sizes.at[first] = sym_mul(sizes.at[first], sizes.at[first + 1]);
        dims_remove(&sizes, first + 1);
    }
    return sizes;
}

// Puts each of `values` at its index in a plane of zeros.
static Value scatter_in_planes(Trace *t, Value values, Value indices, Dims sizes, int spatial,
                               const char *combine) {
    require_sizes(t, indices, sizes_of(values), "the indices");
    Order order = working_order(values, spatial), back = order_inverse(&order);
    int first = back.at[sizes.rank - spatial];
    sizes = dims_permuted(&sizes, &order);
    values = permute(t, values, order);
    Dims planes = as_planes(sizes, first, spatial), entries = as_planes(sizes_of(values), first, spatial);
    Value places = Reshape(permute(t, checked_index(t, indices, planes.at[first], "index"), order), entries);
    Value filled = Call("stepjit.scatter", Full(planes, 0, dtype_of(values)), first, places,
                        Reshape(values, entries), combine);
    return permute(t, View(filled, sizes), back);
}

static Value route_to_maxima(Trace *t, Value grad, Value x, Value indices, int spatial) {
    read_image(t, x, spatial);
    require_rank(t, grad, rank_of(x), "the gradient");
    return in_order(t, scatter_in_planes(t, grad, indices, sizes_of(x), spatial, "sum"),
                    pooled_order(x, spatial));
}

// [leading..., outputs...] with a 1 for each dimension of taps.
static Value beside_taps(Trace *t, Value x, int spatial) {
    for (int i = 0; i < spatial; i++) x = Unsqueeze(x, -1);
    return x;
}

// Lays windows that are tiles side by side, with zeros for what they leave of the input.
static Value from_tiles(Trace *t, Value tiles, const Sliding *sliding, Value x) {
    int spatial = sliding->rank, first = rank_of(x) - spatial;
    Dims sizes = output_sizes(sliding, sizes_of(x)), covered = sizes, none = dims_filled(sizes.rank, Int(0)),
         rest = none;
    Order interleaved = order_identity(first + 2 * spatial);
    for (int i = 0; i < spatial; i++) {
        const Axis *axis = &sliding->at[i];
        dims_push(&sizes, Int(axis->kernel));
        covered.at[first + i] = sym_scale(axis->output, axis->kernel);
        rest.at[first + i] = sym_mod(axis->input, Int(axis->kernel));
        interleaved.at[first + 2 * i] = first + i;
        interleaved.at[first + 2 * i + 1] = first + spatial + i;
    }
    Order order = working_order(x, spatial);
    Value split = in_order(t, permute(t, Expand(tiles, sizes), interleaved),
                           order.at[1] == 1 ? order_identity(sizes.rank) : channels_last(sizes.rank));
    return in_order(t, padded(t, Reshape(split, covered), none, rest, Lift(0), order),
                    pooled_order(x, spatial));
}

static Value max_pool_backward(Trace *t, const Op *op, const Value *args) {
    Value grad = args[0], x = args[1], indices = args[7];
    int spatial = spatial_rank(op);
    Sliding sliding = read_windows(t, x, spatial, args + 2, args[5], args[6]);
    require_sizes(t, grad, output_sizes(&sliding, sizes_of(x)), "the gradient");
    require_sizes(t, indices, sizes_of(grad), "the indices");
    if (!are_tiles(&sliding)) return route_to_maxima(t, grad, x, indices, spatial);
    Value won =
        Eq(beside_taps(t, indices, spatial), sliding_places(t, &sliding, rank_of(x) - spatial).places);
    return from_tiles(t, Where(won, beside_taps(t, grad, spatial), 0), &sliding, x);
}

GRADIENT(max_pool_gradient) {
    const Value *args = b->args;
    return max_pool_backward(
        t, b->op,
        Tuple(b->grad.items[0], args[0], args[1], args[2], args[3], args[4], args[5], b->result.items[1])
            .items);
}

static Value max_pool_values(Trace *t, const Op *op, const Value *args) {
    return trace_apply(t, op_named(format(t->arena, "aten.%s_with_indices", op->short_name)), args,
                       op->parameter_count)
        .items[0];
}

// What each sum is divided by, as [outputs...] or a number.
static Value divisors(Trace *t, const Sliding *sliding, Value includes_padding, Value override) {
    if (!is_none(override))
        return checked_number(t, override, Ne(override, 0), "the divisor must be a number that divides");
    Value count = Lift(1);
    for (int i = 0; i < sliding->rank; i++) {
        const Axis *axis = &sliding->at[i];
        const Sym *margin = value_is(includes_padding, true) ? axis->before : Int(0);
        if (sym_same(margin, axis->before) && sym_same(margin, axis->after)) {
            count = Mul(count, axis->kernel);
            continue;
        }
        Value start = Sub(Mul(positions(t, axis->output, i, sliding->rank), axis->stride), axis->before);
        count = Mul(count, Sub(Minimum(Add(start, axis->kernel), Add(axis->input, margin)),
                               Maximum(start, Neg(margin))));
    }
    return count;
}

static Value average_pool(Trace *t, const Op *op, const Value *args) {
    Value x = args[0];
    int spatial = spatial_rank(op), first = read_image(t, x, spatial);
    Sliding sliding = read_windows(t, x, spatial, args + 1, NONE, args[4]), read = trimmed(t, sliding);
    DimSet taps = dims_from(first + spatial, spatial);
    Value sums = drop_dims(
        t, Sum(patches(t, widened(t, x), first, &read, Lift(0), working_order(x, spatial)), taps), taps);
    Value means = Div(sums, divisors(t, &sliding, args[5], spatial > 1 ? args[6] : NONE));
    return in_order(t, Cast(means, dtype_of(x)), pooled_order(x, spatial));
}

static Value average_pool_backward(Trace *t, const Op *op, const Value *args) {
    Value x = args[1];
    int spatial = spatial_rank(op), first = read_image(t, x, spatial);
    Sliding sliding = read_windows(t, x, spatial, args + 2, NONE, args[5]);
    require_sizes(t, args[0], output_sizes(&sliding, sizes_of(x)), "the gradient");
    Value grad = Div(widened(t, args[0]), divisors(t, &sliding, args[6], args[7]));
    if (are_tiles(&sliding))
        return from_tiles(t, beside_taps(t, Cast(grad, dtype_of(x)), spatial), &sliding, x);
    sliding = trimmed(t, sliding);
    for (int i = 0; i < spatial; i++) {
        const Axis *axis = &sliding.at[i];
        Value position = tap_positions(t, axis, 1, 0, 2);
        grad = resample_backward(t, grad, first + i, axis->input,
                                 (Taps){position, .counts = is_within(t, position, axis->input)});
    }
    return in_order(t, Cast(grad, dtype_of(x)), pooled_order(x, spatial));
}

GRADIENT(average_pool_gradient) {
    const Value *args = b->args;
    return average_pool_backward(t, b->op,
                                 Tuple(b->grad, args[0], args[1], args[2], args[3], args[4], args[5],
                                       spatial_rank(b->op) > 1 ? args[6] : NONE)
                                     .items);
}

// Output o covers the inputs from floor(o * inputs / outputs) to ceil((o + 1) * inputs / outputs). The taps
// that do not count repeat the last that does.
static Taps partition(Trace *t, const Sym *inputs, const Sym *outputs, sj_dtype dtype) {
    const Sym *divisor = sym_max(outputs, Int(1));
    const Sym *longest = sym_add(sym_floor_div(inputs, divisor), sym_min(sym_mod(inputs, divisor), Int(2)));
    Value scaled = Mul(positions(t, outputs, 1, 2), inputs),
          start = Call("aten.floor_divide", scaled, divisor);
    Value last = Call("aten.floor_divide", Add(scaled, Sub(inputs, 1)), divisor),
          position = Add(start, positions(t, longest, 0, 2));
    return (Taps){Minimum(position, last), Div(1, Cast(Add(Sub(last, start), 1), dtype)), Le(position, last)};
}

static Dims read_outputs(Trace *t, Value list, int spatial) {
    REQUIRE(list.count == spatial, SJ_ERROR_ARGUMENT, "expected %d output sizes, got %s", spatial,
            Describe(list));
    return as_dims(t, list);
}

// How many inputs each output has, if that is sure to be the same for all; else NULL.
static const Sym *even_share(const Sym *inputs, const Sym *outputs) {
    return outputs->hint.integer > 0 ? sym_exact_div(inputs, outputs) : NULL;
}

static Value adaptive_average_pool(Trace *t, const Op *op, const Value *args) {
    int spatial = spatial_rank(op), first = read_image(t, args[0], spatial);
    Dims outputs = read_outputs(t, args[1], spatial);
    Value x = widened(t, args[0]);
    Dims split = sizes_of(x);
    DimSet shares = 0;
    for (int i = 0, d = first; i < spatial; i++, d++) {
        const Sym *inputs = split.at[d], *share = even_share(inputs, outputs.at[i]);
        split.at[d] = outputs.at[i];
        if (!share) x = resample(t, x, first + i, partition(t, inputs, outputs.at[i], dtype_of(x)));
        dims_insert(&split, ++d, share ? share : Int(1));
        shares |= 1U << d;
    }
    x = drop_dims(t, mean_over(t, View(x, split), shares), shares);
    return in_order(t, Cast(x, dtype_of(args[0])), pooled_order(args[0], spatial));
}

static Value adaptive_average_pool_backward(Trace *t, const Op *op, const Value *args) {
    Value grad = widened(t, args[0]), x = args[1];
    int spatial = spatial_rank(op), first = read_image(t, x, spatial);
    require_rank(t, grad, rank_of(x), "the gradient");
    Dims shares = {0};
    for (int d = first; d < first + spatial; d++) {
        const Sym *inputs = size_of(x, d), *share = even_share(inputs, size_of(grad, d));
        if (!share)
            grad =
                resample_backward(t, grad, d, inputs, partition(t, inputs, size_of(grad, d), dtype_of(grad)));
        dims_push(&shares, share ? share : Int(1));
    }
    grad = repeat_entries(t, Cast(Div(grad, dims_product(t->symbols, &shares)), dtype_of(x)), shares);
    require_sizes(t, grad, sizes_of(x), "the gradient, spread out,");
    return in_order(t, grad, pooled_order(x, spatial));
}

GRADIENT(adaptive_average_pool_gradient) {
    return adaptive_average_pool_backward(t, b->op, Tuple(b->grad, b->args[0]).items);
}

static Value adaptive_max_pool(Trace *t, const Op *op, const Value *args) {
    Value x = args[0];
    int spatial = spatial_rank(op), first = read_image(t, x, spatial);
    Dims outputs = read_outputs(t, args[1], spatial);
    Windows windows = {x, Lift(0), NONE, dims_from(first + spatial, spatial)};
    for (int i = 0; i < spatial; i++) {
        int dim = first + i, tap_dim = first + spatial + i;
        Value index = Transpose(partition(t, size_of(x, dim), outputs.at[i], SJ_F32).index, 0, 1);
        Dims sizes = sizes_of(windows.entries), index_sizes = dims_filled(tap_dim + 1, Int(1));
        dims_push(&sizes, index_sizes.at[tap_dim] = size_of(index, 1));
        index_sizes.at[dim] = outputs.at[i];
        index = View(index, index_sizes);
        windows.entries = Call("stepjit.gather", Expand(Unsqueeze(windows.entries, -1), sizes), dim, index);
        windows.places = i ? Add(Mul(Unsqueeze(windows.places, -1), size_of(x, dim)), index) : index;
    }
    return maxima(t, windows, x, spatial);
}

static Value adaptive_max_pool_backward(Trace *t, const Op *op, const Value *args) {
    return route_to_maxima(t, args[0], args[1], args[2], spatial_rank(op));
}

GRADIENT(adaptive_max_pool_gradient) {
    return route_to_maxima(t, b->grad.items[0], b->args[0], b->result.items[1], spatial_rank(b->op));
}

// Where each window starts along `axis`, for dimension `dim` of the result. Each plane has its own `sample`,
// which shifts a sequence of even steps before it is rounded. The last window ends with the input.
static Value fractional_starts(Trace *t, const Sym *room, const Sym *outputs, Value sample, int dim) {
    sj_dtype dtype = dtype_of(sample);
    Value step = Div(Cast(room, dtype), Cast(sym_max(sym_offset(outputs, -1), Int(1)), dtype));
    Value output = positions(t, outputs, dim, rank_of(sample));
    Value start =
        Sub(Cast(Mul(Add(Cast(output, dtype), sample), step), SJ_I64), Cast(Mul(sample, step), SJ_I64));
    return Where(Eq(output, sym_offset(outputs, -1)), room, start);
}

// One sample for each plane of `x`, ready to broadcast against its windows.
static Value samples_for(Trace *t, Value samples, Value x, int spatial, int axis) {
    int first = rank_of(x) - spatial;
    const Sym *batch = first == 2 ? size_of(x, 0) : Int(1);
    require_same_dtype(t, x, samples);
    require_rank(t, samples, 3, "the samples");
    samples = Narrow(samples, 0, 0, batch);
    require_sizes(t, samples, (Dims){3, {batch, size_of(x, first - 1), Int(spatial)}}, "the samples");
    Dims sizes = dims_filled(first + 2 * spatial, Int(1));
    for (int d = 0; d < first; d++) sizes.at[d] = size_of(x, d);
    return Reshape(Narrow(samples, 2, spatial == 2 ? 1 - axis : axis, 1),
                   sizes); // in 2-d, the width's is first
}

static Value fractional_max_pool(Trace *t, const Op *op, const Value *args) {
    Value x = args[0];
    require_real(t, x);
    int spatial = spatial_rank(op), first = read_image(t, x, spatial);
    Dims kernel = read_outputs(t, args[1], spatial), outputs = read_outputs(t, args[2], spatial);
    Windows windows = {NONE, Lift(0), NONE, dims_from(first + spatial, spatial)};
    for (int i = 0; i < spatial; i++) {
        const Sym *inputs = size_of(x, first + i), *room = sym_sub(inputs, kernel.at[i]);
        // PyTorch's 3-d pool wants one input to spare.
        REQUIRE(sym_decide(sym_lt(Int(0), sym_min(kernel.at[i], outputs.at[i]))) &&
                    sym_decide(sym_lt(outputs.at[i], sym_offset(room, spatial == 2 ? 2 : 1))),
                SJ_ERROR_SHAPE, "%s has no room for %s windows of size %s", Describe(x), Describe(outputs),
                Describe(kernel));
        Value starts =
            fractional_starts(t, room, outputs.at[i], samples_for(t, args[3], x, spatial, i), first + i);
        Value position = Add(starts, positions(t, kernel.at[i], first + spatial + i, first + 2 * spatial));
        windows.places =
            Add(Mul(windows.places, inputs), checked_index(t, position, inputs, "the window's position"));
    }
    Dims sizes = sizes_of(windows.places);
    windows.entries = View(Call("stepjit.gather", Reshape(x, as_planes(sizes_of(x), first, spatial)), first,
                                Reshape(windows.places, as_planes(sizes, first, 2 * spatial))),
                           sizes);
    return maxima(t, windows, contiguous(t, x), spatial);
}

static Value fractional_max_pool_backward(Trace *t, const Op *op, const Value *args) {
    return route_to_maxima(t, args[0], contiguous(t, args[1]), args[4], spatial_rank(op));
}

GRADIENT(fractional_max_pool_gradient) {
    return arg == 0 ? adaptive_max_pool_gradient(t, b, arg) : NONE;
}

static Value max_unpool(Trace *t, const Op *op, const Value *args) {
    int spatial = spatial_rank(op), first = read_image(t, args[0], spatial);
    Dims sizes = sizes_of(args[0]), outputs = read_outputs(t, args[2], spatial);
    for (int i = 0; i < spatial; i++) sizes.at[first + i] = outputs.at[i];
    return in_order(t, scatter_in_planes(t, args[0], args[1], sizes, spatial, "replace"),
                    pooled_order(args[0], spatial));
}

#define WINDOWS(n, zero) \
    "(Tensor self, int[" #n "] kernel_size, int[" #n "] stride=[], int[" #n "] padding=" zero
#define MAX_POOL(n, zero, one, cases)                                                         \
    OPERATOR(max_pool##n##d_with_indices,                                                     \
             "aten::max_pool" #n                                                              \
             "d_with_indices" WINDOWS(n, zero) ", int[" #n "] dilation=" one                  \
                                               ", bool ceil_mode=False) -> (Tensor, Tensor)", \
             .compose = max_pool, .gradient = max_pool_gradient, .examples = (cases));        \
    OPERATOR(max_pool##n##d,                                                                  \
             "aten::max_pool" #n "d" WINDOWS(n, zero) ", int[" #n "] dilation=" one           \
                                                      ", bool ceil_mode=False) -> Tensor",    \
             .traits = OP_INLINE, .compose = max_pool_values, .examples = (cases))

MAX_POOL(1, "[0]", "[1]", "x[n,2,7], [2]; x[2,2n+1], [3], [2], [1]; x[2,2n], [2]");
MAX_POOL(
    2, "0", "1",
    "x[n,2,5,4], [2,2]; x[2,2,5,6]@0231, [3,2], [2,1], [1,0], [1,2], True; "
    "x[1,4,4]{-inf,-inf,nan,1,1,nan,0}, [3], [1], [1]; ! x[1,2,2], [3,3]; ! x[1,4,4], [2,2], [1,1], [2,2]");
MAX_POOL(3, "0", "1", "x[n,1,3,4,3], [2,2,2], [1,2,2], [0,1,1]");

#define WINDOWS_BACKWARD(n) \
    "(Tensor grad_output, Tensor self, int[" #n "] kernel_size, int[" #n "] stride, int[" #n "] padding, "

OPERATOR(max_pool2d_backward,
         "aten::max_pool2d_with_indices_backward" WINDOWS_BACKWARD(
             2) "int[2] dilation, bool ceil_mode, Tensor indices) -> Tensor",
         .compose = max_pool_backward,
         .examples = "x[n,2,1,2], x[n,2,3,4], [2,2], [], [0,0], [1,1], False, i64[n,2,1,2]{0,3,5,6}; "
                     "x[1,2,2], x[1,3,3], [2,2], [1,1], [0,0], [1,1], False, i64[1,2,2]{4,4,3,8}");
OPERATOR(
    max_pool3d_backward,
    "aten::max_pool3d_with_indices_backward" WINDOWS_BACKWARD(
        3) "int[3] dilation, bool ceil_mode, Tensor indices) -> Tensor",
    .compose = max_pool_backward,
    .examples =
        "x[n,1,1,1,2], x[n,1,2,2,3], [2,2,2], [1,1,1], [0,0,0], [1,1,1], False, i64[n,1,1,1,2]{1,1,9,5}");

#define AVERAGE_POOL(n, zero, divisor, cases)                                                   \
    OPERATOR(avg_pool##n##d,                                                                    \
             "aten::avg_pool" #n                                                                \
             "d" WINDOWS(n, zero) ", bool ceil_mode=False, bool count_include_pad=True" divisor \
                                  ") -> Tensor",                                                \
             .compose = average_pool, .gradient = average_pool_gradient, .examples = (cases))

AVERAGE_POOL(1, "[0]", "",
             "x[n,2,7], [2]; x[2,2n+1], [3], [2], [1], True, False; x[n,5], [9], [9], [2], True");
AVERAGE_POOL(2, "0", ", int? divisor_override=None",
             "x[n,2,5,4], [2,2]; x[2,2,6,5]@0231, [3,2], [2,2], [1,0], True; x[1,4,4], [3], [1], [1], False, "
             "False; x[1,4,4], [2], divisor_override=3; ! x[1,4,4], [2], divisor_override=0");
AVERAGE_POOL(3, "0", ", int? divisor_override=None", "x[n,1,3,4,3], [2,2,2], [1,2,2], [0,1,1]");

OPERATOR(avg_pool2d_backward,
         "aten::avg_pool2d_backward" WINDOWS_BACKWARD(
             2) "bool ceil_mode, bool count_include_pad, int? divisor_override) -> Tensor",
         .compose = average_pool_backward,
         .examples = "x[n,2,2,2], x[n,2,5,4], [2,2], [], [0,0], False, True, None; x[1,3,3], x[1,4,4], "
                     "[3,3], [2,2], [1,1], True, False, None");
OPERATOR(avg_pool3d_backward,
         "aten::avg_pool3d_backward" WINDOWS_BACKWARD(
             3) "bool ceil_mode, bool count_include_pad, int? divisor_override) -> Tensor",
         .compose = average_pool_backward,
         .examples = "x[n,1,1,1,2], x[n,1,2,2,3], [2,2,2], [1,1,1], [0,0,0], False, True, None");

#define ADAPTIVE_AVERAGE_POOL(name, sizes, cases)                                          \
    OPERATOR(name, "aten::" #name "(Tensor self, " sizes " output_size) -> Tensor",        \
             .compose = adaptive_average_pool, .gradient = adaptive_average_pool_gradient, \
             .examples = (cases))

ADAPTIVE_AVERAGE_POOL(adaptive_avg_pool1d, "int[1]", "x[n,2,7], [3]; x[2,n], [1]; x[2,n], [2]");
ADAPTIVE_AVERAGE_POOL(adaptive_avg_pool2d, "SymInt[2]", "x[n,2,3,4], [1,1]");
ADAPTIVE_AVERAGE_POOL(adaptive_avg_pool3d, "SymInt[3]", "x[n,1,3,4,2], [2,2,1]");
ADAPTIVE_AVERAGE_POOL(_adaptive_avg_pool2d, "SymInt[2]", "x[n,2,5,4], [3,2]; x[2,2,3,5]@0231, [4,3]");
ADAPTIVE_AVERAGE_POOL(_adaptive_avg_pool3d, "SymInt[3]", "x[n,1,3,4,2], [2,2,3]");

OPERATOR(adaptive_avg_pool2d_backward,
         "aten::_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self) -> Tensor",
         .compose = adaptive_average_pool_backward, .examples = "x[n,2,3,2], x[n,2,5,4]");
OPERATOR(adaptive_avg_pool3d_backward,
         "aten::_adaptive_avg_pool3d_backward(Tensor grad_output, Tensor self) -> Tensor",
         .compose = adaptive_average_pool_backward, .examples = "x[n,1,2,2,3], x[n,1,3,4,2]");

#define ADAPTIVE_MAX_POOL(n, cases)                                                                      \
    OPERATOR(adaptive_max_pool##n##d,                                                                    \
             "aten::adaptive_max_pool" #n "d(Tensor self, int[" #n "] output_size) -> (Tensor, Tensor)", \
             .compose = adaptive_max_pool, .gradient = adaptive_max_pool_gradient, .examples = (cases))

ADAPTIVE_MAX_POOL(1, "x[n,2,7], [3]; x[2,n], [1]");
ADAPTIVE_MAX_POOL(2, "x[n,2,5,4], [3,2]; x[2,2,3,5]@0231, [4,3]");
ADAPTIVE_MAX_POOL(3, "x[n,1,3,4,2], [2,2,3]");

OPERATOR(adaptive_max_pool2d_backward,
         "aten::adaptive_max_pool2d_backward(Tensor grad_output, Tensor self, Tensor indices) -> Tensor",
         .compose = adaptive_max_pool_backward, .examples = "x[n,2,2,2], x[n,2,3,3], i64[n,2,2,2](0..9)");
OPERATOR(adaptive_max_pool3d_backward,
         "aten::adaptive_max_pool3d_backward(Tensor grad_output, Tensor self, Tensor indices) -> Tensor",
         .compose = adaptive_max_pool_backward,
         .examples = "x[n,1,1,2,2], x[n,1,2,3,3], i64[n,1,1,2,2](0..18)");

#define FRACTIONAL_MAX_POOL(n, forward_cases, backward_cases)                                     \
    OPERATOR(fractional_max_pool##n##d,                                                           \
             "aten::fractional_max_pool" #n "d(Tensor self, int[" #n "] kernel_size, int[" #n     \
             "] output_size, Tensor random_samples) -> (Tensor, Tensor)",                         \
             .compose = fractional_max_pool, .gradient = fractional_max_pool_gradient,            \
             .examples = (forward_cases));                                                        \
    OPERATOR(fractional_max_pool##n##d_backward,                                                  \
             "aten::fractional_max_pool" #n "d_backward(Tensor grad_output, Tensor self, int[" #n \
             "] kernel_size, int[" #n "] output_size, Tensor indices) -> Tensor",                 \
             .compose = fractional_max_pool_backward, .examples = (backward_cases))

FRACTIONAL_MAX_POOL(
    2,
    "x[n,2,7,9], [2,3], [4,3], const x[n,2,2](0..0.99); x[2,4,n], [2,2], [1,2], const x[1,2,2](0..0.99); "
    "x[1,2,4,4]@0231, [2,2], [3,2], const x[2,2,2](0..0.99); ! x[1,3,3], [2,2], [3,2], x[1,1,2]{0}",
    "x[n,2,2,2], x[n,2,3,3], [2,2], [2,2], i64[n,2,2,2](0..9)");
FRACTIONAL_MAX_POOL(
    3, "x[n,1,4,7,6], [2,2,1], [2,3,4], const x[n,1,3](0..0.99); ! x[1,3,3,3], [2,2,2], [1,1,2], x[1,1,3]{0}",
    "x[n,1,1,1,2], x[n,1,3,3,4], [2,2,2], [1,1,2], i64[n,1,1,1,2](0..36)");

OPERATOR(max_unpool2d, "aten::max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size) -> Tensor",
         .compose = max_unpool,
         .examples = "x[n,2,1,2], i64[n,2,1,2]{0,3,5,6}, [2,4]; ! x[1,1,1], i64[1,1,1]{4}, [2,2]");
OPERATOR(max_unpool3d,
         "aten::max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, int[3] "
         "padding) -> Tensor",
         .compose = max_unpool,
         .examples = "x[n,2,1,1,2], i64[n,2,1,1,2]{0,3,13,6}, [2,2,4], [2,2,2], [0,0,0]");
