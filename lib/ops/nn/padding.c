// Padding. Amounts come in pairs, before and after, from the last dimension backwards.
#include "lib/ops/nn/resample.h"

Value padded(Trace *t, Value x, Dims before, Dims after, Value value, Order order) {
    Dims sizes = sizes_of(x), start = before;
    bool grows = false;
    for (int d = 0; d < sizes.rank; d++) {
        const Sym *skipped = sym_max(sym_scale(before.at[d], -1), Int(0));
        const Sym *kept = sym_add(sym_sub(sizes.at[d], skipped), sym_min(after.at[d], Int(0)));
        sizes.at[d] = sym_add(sizes.at[d], sym_add(before.at[d], after.at[d]));
        start.at[d] = sym_max(before.at[d], Int(0));
        REQUIRE(sym_decide(sym_le(Int(0), sizes.at[d])), SJ_ERROR_SHAPE,
                "dimension %d of %s is shorter than what is cropped", d, Describe(x));
        if (!sym_same(kept, size_of(x, d)))
            x = sym_decide(sym_lt(Int(0), kept)) ? Narrow(x, d, skipped, kept) : Narrow(x, d, 0, 0);
        grows |= !sym_same(size_of(x, d), sizes.at[d]);
    }
    if (!grows) return in_order(t, x, order);
    Dims strides = strides_in_order(&sizes, &order);
    const Sym *offset = Int(0);
    for (int d = 0; d < sizes.rank; d++) offset = sym_add(offset, sym_mul(start.at[d], strides.at[d]));
    return Call("stepjit.overwrite", in_order(t, Full(sizes, value, dtype_of(x)), order), x, strides, offset);
}

typedef struct Margins {
    Dims before, after;
    int first; // of the dimensions that have any
} Margins;

static Margins read_margins(Trace *t, Value x, Value amounts) {
    int rank = rank_of(x);
    REQUIRE(amounts.count % 2 == 0 && amounts.count <= 2 * rank, SJ_ERROR_SHAPE,
            "%s are no pairs of amounts for the last dimensions of %s", Describe(amounts), Describe(x));
    Margins margins = {dims_filled(rank, Int(0)), dims_filled(rank, Int(0)), rank - amounts.count / 2};
    for (int i = 0; i < amounts.count / 2; i++) {
        margins.before.at[rank - 1 - i] = as_sym(t, amounts.items[2 * i]);
        margins.after.at[rank - 1 - i] = as_sym(t, amounts.items[2 * i + 1]);
    }
    return margins;
}

GRADIENT(constant_pad_gradient) {
    Value amounts = value_nest(t->arena, VALUE_LIST, b->args[1].items, b->args[1].count);
    FOR_EACH (amount, amounts) *amount = Neg(*amount);
    return Call("aten.constant_pad_nd", b->grad, amounts);
}

COMPOSITE(constant_pad, "aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
          .gradient = constant_pad_gradient,
          .examples = "x[n,4], [1,2], 1; x[2,n], [2,-1,0,1]; x[2,2,3,2]@0231, [1,1,1,1], -1.5; x[3,4]@10, "
                      "[-1,-1]; ! x[3], [-2,-2]; ! x[3], [1]") {
    Margins margins = read_margins(t, args[0], args[1]);
    bool grows = false;
    FOR_EACH (amount, args[1]) grows |= hint_of(*amount) > 0;
    const Type *type = type_of(args[0]);
    Order order = grows ? image_order(args[0]) : order_of_strides(&type->sizes, &type->strides, 1);
    return padded(t, args[0], margins.before, margins.after, args[2], order);
}

// Brings a position that may lie outside back to below `size`.
typedef Value Border(Trace *t, Value position, const Sym *size, const Sym *widest_margin);

static Value reflected(Trace *t, Value position, const Sym *size, const Sym *widest_margin) {
    REQUIRE(sym_decide(sym_lt(widest_margin, size)), SJ_ERROR_SHAPE, "%s entries cannot be reflected from %s",
            sym_text(widest_margin), sym_text(size));
    return Sub(Sub(size, 1), Abs(Sub(Sub(size, 1), Abs(position))));
}

static Value replicated(Trace *t, Value position, const Sym *size, const Sym *widest_margin) {
    return Clamp(position, 0, Sub(size, 1));
}

static Taps border_taps(Trace *t, Value x, const Margins *margins, int dim, Border *border) {
    const Sym *size = size_of(x, dim), *before = margins->before.at[dim], *after = margins->after.at[dim];
    const Sym *outputs = sym_add(size, sym_add(before, after));
    REQUIRE(sym_decide(sym_lt(Int(0), sym_min(size, outputs))), SJ_ERROR_SHAPE,
            "dimension %d of %s is empty, or cropped to nothing", dim, Describe(x));
    return (Taps){border(t, Sub(positions(t, outputs, 1, 2), before), size, sym_max(before, after))};
}

static Margins read_border_margins(Trace *t, Value x, Value amounts, int count) {
    Margins margins = read_margins(t, x, amounts);
    REQUIRE(amounts.count == count && (margins.first == 1 || margins.first == 2), SJ_ERROR_SHAPE,
            "expected %d amounts for an image or a batch of them, got %s for %s", count, Describe(amounts),
            Describe(x));
    return margins;
}

static Order border_order(Value x, const Margins *margins) {
    return margins->first == 2 ? image_order(x) : order_identity(rank_of(x));
}

static Value pad_border(Trace *t, const Op *op, const Value *args, Border *border) {
    Value x = args[0], y = x;
    Margins margins = read_border_margins(t, x, args[1], op->parameters[1].list_length);
    for (int d = margins.first; d < rank_of(x); d++)
        y = resample(t, y, d, border_taps(t, x, &margins, d, border));
    return in_order(t, y, border_order(x, &margins));
}

static Value pad_border_backward(Trace *t, const Op *op, const Value *args, Border *border) {
    Value grad = widened(t, args[0]), x = args[1];
    Margins margins = read_border_margins(t, x, args[2], op->parameters[2].list_length);
    Dims sizes = sizes_of(x);
    for (int d = 0; d < sizes.rank; d++)
        sizes.at[d] = sym_add(sizes.at[d], sym_add(margins.before.at[d], margins.after.at[d]));
    require_sizes(t, grad, sizes, "the gradient");
    for (int d = margins.first; d < sizes.rank; d++)
        grad = resample_backward(t, grad, d, size_of(x, d), border_taps(t, x, &margins, d, border));
    return in_order(t, Cast(grad, dtype_of(x)), border_order(x, &margins));
}

#define IMAGE_2 "x[n,2,4], [2,1]"
#define IMAGE_4 "x[2,2,3,n]@0231, [2,1,-1,1]"
#define IMAGE_6 "x[n,1,2,3,2], [1,0,2,1,0,1]"
#define GRADIENT_2 "x[n,2,7], "
#define GRADIENT_4 "x[2,2,3,n+3], "
#define GRADIENT_6 "x[n,1,3,6,3], "

#define BORDER_PADDING(name, amounts, border)                                               \
    COMPOSITE(name, "aten::" #name "(Tensor self, SymInt[" #amounts "] padding) -> Tensor", \
              .examples = IMAGE_##amounts) {                                                \
        return pad_border(t, op, args, border);                                             \
    }                                                                                       \
    COMPOSITE(name##_backward,                                                              \
              "aten::" #name "_backward(Tensor grad_output, Tensor self, SymInt[" #amounts  \
              "] padding) -> Tensor",                                                       \
              .examples = GRADIENT_##amounts IMAGE_##amounts) {                             \
        return pad_border_backward(t, op, args, border);                                    \
    }

BORDER_PADDING(reflection_pad1d, 2, reflected)
BORDER_PADDING(reflection_pad2d, 4, reflected)
BORDER_PADDING(reflection_pad3d, 6, reflected)
BORDER_PADDING(replication_pad1d, 2, replicated)
BORDER_PADDING(replication_pad2d, 4, replicated)
BORDER_PADDING(replication_pad3d, 6, replicated)

// What is cropped goes first, and the rest wraps around.
static Value pad_circular(Trace *t, Value x, Value amounts) {
    Margins margins = read_border_margins(t, x, amounts, amounts.count);
    for (int d = margins.first; d < rank_of(x); d++) {
        const Sym *before = margins.before.at[d], *after = margins.after.at[d],
                  *skipped = sym_max(sym_scale(before, -1), Int(0));
        const Sym *kept = sym_add(sym_sub(size_of(x, d), skipped), sym_min(after, Int(0)));
        REQUIRE(sym_decide(sym_le(sym_max(sym_max(before, after), Int(1)), kept)), SJ_ERROR_SHAPE,
                "%s would wrap around %s more than once", Describe(amounts), Describe(x));
        Value place =
            Sub(positions(t, sym_add(size_of(x, d), sym_add(before, after)), 1, 2), sym_max(before, Int(0)));
        place = Where(Lt(place, 0), Add(place, kept), Where(Lt(place, kept), place, Sub(place, kept)));
        x = resample(t, x, d, (Taps){Add(place, skipped)});
    }
    return x;
}

COMPOSITE(pad, "aten::pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor",
          .traits = OP_INLINE,
          .examples =
              "x[n,4], [1,2]; x[n,2,4], [3,1], 'reflect'; x[2,3,2], [1,2,0,1], 'replicate'; x[2,2,n], "
              "[2,1], 'circular'; x[1,3,4], [-1,2,1,0], 'circular'; ! x[2,3], [3,0], 'reflect'") {
    const char *mode = args[2].text;
    if (same_string(mode, "constant"))
        return Call("aten.constant_pad_nd", args[0], args[1], is_none(args[3]) ? Lift(0) : args[3]);
    REQUIRE(is_none(args[3]) || value_is(args[3], 0), SJ_ERROR_ARGUMENT,
            "only constant padding takes a value");
    REQUIRE(args[1].count >= 2 && args[1].count <= 6, SJ_ERROR_UNSUPPORTED,
            "the mode '%s' pads 1 to 3 dimensions", mode);
    if (same_string(mode, "circular")) return pad_circular(t, args[0], args[1]);
    REQUIRE(same_string(mode, "reflect") || same_string(mode, "replicate"), SJ_ERROR_ARGUMENT,
            "'%s' is none of constant, reflect, replicate and circular", mode);
    return Call(format(t->arena, "aten.%s_pad%dd",
                       same_string(mode, "reflect") ? "reflection" : "replication", args[1].count / 2),
                args[0], args[1]);
}
