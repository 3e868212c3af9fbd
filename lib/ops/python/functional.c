// The layers of torch.nn.functional.
#include "lib/ops/python/functional.h"

#include <string.h>

#include "lib/base/strings.h"

static int index_of(const Op *op, const char *name) {
    for (int i = 0; i < op->parameter_count; i++)
        if (same_string(op->parameters[i].name, name)) return i;
    return -1;
}

Value argument_named(const Op *op, const Value *args, const char *name) {
    return index_of(op, name) < 0 ? NONE : args[index_of(op, name)];
}

int choice_among(Trace *t, Value string, const char *choices) {
    int index = 0;
    for (const char *at = choices; *at; at += strcspn(at, " "), at += *at == ' ', index++)
        if (same_string(format(t->arena, "%.*s", (int)strcspn(at, " "), at), string.text)) return index;
    fail(SJ_ERROR_ARGUMENT, "%s is none of: %s", Describe(string), choices);
}

Value reduction_of(Trace *t, const Op *op, const Value *args) {
    Value averages = argument_named(op, args, "size_average"), reduces = argument_named(op, args, "reduce");
    if (is_none(averages) && is_none(reduces))
        return Lift(choice_among(t, argument_named(op, args, "reduction"), "none mean sum"));
    return Lift(value_is(reduces, 0) ? 0 : value_is(averages, 0) ? 2 : 1);
}

// An argument of None leaves ATen's default.
Value forward_by_name(Trace *t, const Op *op, const Value *args) {
    const Op *base = op_named(op->base);
    Vec(Value) given = {0};
    for (int i = 0; i < base->parameter_count; i++) {
        const Parameter *parameter = &base->parameters[i];
        const char *name = parameter->name;
        Value value = same_string(name, "reduction")       ? reduction_of(t, op, args)
                      : same_string(name, "self")          ? args[0]
                      : same_string(name, "train")         ? argument_named(op, args, "training")
                      : same_string(name, "cudnn_enabled") ? Lift((bool)false)
                                                           : argument_named(op, args, name);
        if (!is_none(value) || !parameter->has_default) PUSH(t->arena, given, value_keyed(name, value));
    }
    Value result = trace_apply(t, base, given.items, given.count);
    return value_is(argument_named(op, args, "inplace"), 1) ? Assign(args[0], result) : result;
}

// Activations and dropout

FUNCTIONAL(softmin, "Tensor input, int dim, int _stacklevel=3, ScalarType? dtype=None") {
    return Call("aten.softmax.int", Neg(args[0]), args[1], args[3]);
}

FUNCTIONAL(softsign, "Tensor input") {
    return Div(args[0], Add(Abs(args[0]), 1));
}

FUNCTIONAL(tanhshrink, "Tensor input") {
    return Sub(args[0], Tanh(args[0]));
}

FUNCTIONAL(gumbel_softmax, "Tensor logits, float tau=1, bool hard=False, float eps=1e-10, int dim=-1") {
    Value noise = Log(Call("aten.exponential", Detach(args[0])));
    Value soft = Call("aten.softmax.int", Div(Sub(args[0], noise), args[1]), args[4]);
    if (!hint_of(args[2])) return soft;
    Value index = Call("aten.argmax", soft, args[4], (bool)true);
    return Add(Sub(Call("aten.scatter.value", zeros_like(t, soft), args[4], index, 1), Detach(soft)), soft);
}

#define DROPOUT(training) "Tensor(a!) input, float p=0.5, bool training=" training ", bool inplace=False"

FORWARDS(dropout, DROPOUT("True"), "dropout");
FORWARDS(dropout2d, DROPOUT("True"), "feature_dropout");
FORWARDS(alpha_dropout, DROPOUT("False"), "alpha_dropout");
FORWARDS(feature_alpha_dropout, DROPOUT("False"), "feature_alpha_dropout");

// These two take an input without a batch dimension too.
static Value drop_channels(Trace *t, const Op *op, const Value *args) {
    if (rank_of(args[0]) == spatial_rank(op) + 2)
        return Call("functional.dropout2d", args[0], args[1], args[2], args[3]);
    return Call("aten.squeeze.dim",
                Call("functional.dropout2d", Unsqueeze(args[0], 0), args[1], args[2], args[3]), 0);
}

OPERATOR(dropout1d, "functional::dropout1d(" DROPOUT("True") ") -> Tensor", .traits = OP_INLINE,
         .compose = drop_channels);
OPERATOR(dropout3d, "functional::dropout3d(" DROPOUT("True") ") -> Tensor", .traits = OP_INLINE,
         .compose = drop_channels);

FORWARDS(rrelu,
         "Tensor(a!) input, float lower=0.125, float upper=0.3333333333333333, bool training=False, bool "
         "inplace=False",
         "rrelu");

// Normalisation

FORWARDS(batch_norm,
         "Tensor input, Tensor(a!)? running_mean, Tensor(b!)? running_var, Tensor? weight=None, Tensor? "
         "bias=None, "
         "bool training=False, float momentum=0.1, float eps=1e-05",
         "batch_norm");
FORWARDS(instance_norm,
         "Tensor input, Tensor(a!)? running_mean=None, Tensor(b!)? running_var=None, Tensor? weight=None, "
         "Tensor? bias=None, bool use_input_stats=True, float momentum=0.1, float eps=1e-05",
         "instance_norm");

FUNCTIONAL(normalize, "Tensor input, float p=2.0, int[1] dim=1, float eps=1e-12") {
    return Div(args[0],
               Call("aten.clamp_min", Call("aten.linalg_vector_norm", args[0], args[1], args[2], (bool)true),
                    args[3]));
}

FUNCTIONAL(local_response_norm, "Tensor input, int size, float alpha=0.0001, float beta=0.75, float k=1.0") {
    int64_t size = hint_of(args[1]);
    Value squares = Transpose(Mul(args[0], args[0]), 1, -1);
    Value windows = Call("aten.unfold", Call("aten.constant_pad_nd", squares, List(size / 2, (size - 1) / 2)),
                         -1, size, 1);
    Value means = Transpose(Call("aten.mean.dim", windows, -1), 1, -1);
    return Div(args[0], Call("aten.pow.Tensor_Scalar", Add(Mul(means, args[2]), args[4]), args[3]));
}

// Embeddings

// It changes the weight, outside autograd.
static void limit_norms(Trace *t, Value weight, Value indices, Value max_norm, Value norm_type) {
    if (!is_none(max_norm)) Call("aten.embedding_renorm_", Detach(weight), indices, max_norm, norm_type);
}

FUNCTIONAL(embedding, "Tensor input, Tensor(a!) weight, int? padding_idx=None, float? max_norm=None, float "
                      "norm_type=2.0, bool scale_grad_by_freq=False, bool sparse=False") {
    limit_norms(t, args[1], args[0], args[3], args[4]);
    Value padding = is_none(args[2]) ? Lift(-1) : Call("operator.mod", args[2], size_of(args[1], 0));
    return Call("aten.embedding", args[1], args[0], padding, args[5], args[6]);
}

FUNCTIONAL(
    embedding_bag,
    "Tensor input, Tensor(a!) weight, Tensor? offsets=None, float? max_norm=None, float norm_type=2, bool "
    "scale_grad_by_freq=False, str mode=\"mean\", bool sparse=False, Tensor? per_sample_weights=None, bool "
    "include_last_offset=False, int? padding_idx=None") {
    Value indices = args[0], offsets = args[2], scales = args[8], has_last = args[9];
    if (rank_of(indices) == 2) { // a bag a row
        offsets = Mul(positions(t, size_of(indices, 0), 0, 1), size_of(indices, 1));
        indices = Flatten(indices);
        if (!is_none(scales)) scales = Flatten(scales);
        has_last = Lift((bool)false);
    }
    limit_norms(t, args[1], indices, args[3], args[4]);
    return Call("aten.embedding_bag.padding_idx", args[1], indices, offsets, args[5],
                choice_among(t, args[6], "sum mean max"), args[7], scales, has_last, args[10])
        .items[0];
}

// Pooling

static Value max_pool(Trace *t, const Op *op, const Value *args) {
    Value both = Call(format(t->arena, "aten.max_pool%dd_with_indices", spatial_rank(op)), args[0], args[1],
                      is_none(args[2]) ? args[1] : args[2], args[3], args[4], args[5]);
    return hint_of(args[6]) || strstr(op->name, "indices") ? both : both.items[0];
}

// An output size of None keeps the input's.
static Value output_sizes(Trace *t, Value input, Value sizes, int count) {
    Value list = value_nest(t->arena, VALUE_LIST, NULL, is_nest(sizes) ? sizes.count : count);
    for (int i = 0; i < list.count; i++) {
        list.items[i] = is_nest(sizes) ? sizes.items[i] : sizes;
        if (is_none(list.items[i])) list.items[i] = Call("aten.sym_size.int", input, i - list.count);
    }
    return list;
}

static Value adaptive_pool(Trace *t, const Op *op, const Value *args) {
    bool is_max = strstr(op->name, "max");
    Value result =
        Call(format(t->arena, "aten.adaptive_%s_pool%dd", is_max ? "max" : "avg", spatial_rank(op)), args[0],
             output_sizes(t, args[0], args[1], spatial_rank(op)));
    return !is_max || hint_of(args[2]) || strstr(op->name, "indices") ? result : result.items[0];
}

static Value lp_pool(Trace *t, const Op *op, const Value *args) {
    Value means = Call(format(t->arena, "aten.avg_pool%dd", spatial_rank(op)),
                       Call("aten.pow.Tensor_Scalar", args[0], args[1]), args[2],
                       is_none(args[3]) ? args[2] : args[3], 0, args[4]),
          count = Lift(1);
    FOR_EACH (size, args[2]) count = Mul(count, *size);
    return Call("aten.pow.Tensor_Scalar", Mul(means, count), Div(1.0, args[1]));
}

static Value max_unpool(Trace *t, const Op *op, const Value *args) {
    int count = spatial_rank(op);
    Value stride = is_none(args[3]) ? args[2] : args[3],
          sizes = value_nest(t->arena, VALUE_LIST, NULL, count);
    for (int d = 0; d < count; d++) {
        Value steps = Sub(Call("aten.sym_size.int", args[0], d - count), 1);
        sizes.items[d] = !is_none(args[5]) ? Call("operator.getitem", args[5], d - count)
                                           : Sub(Add(Mul(steps, Call("operator.getitem", stride, d)),
                                                     Call("operator.getitem", args[2], d)),
                                                 Mul(Call("operator.getitem", args[4], d), 2));
    }
    if (count == 3) return Call("aten.max_unpool3d", args[0], args[1], sizes, stride, args[4]);
    if (count == 2) return Call("aten.max_unpool2d", args[0], args[1], sizes);
    Value image =
        Call("aten.max_unpool2d", Unsqueeze(args[0], -1), Unsqueeze(args[1], -1), List(sizes.items[0], 1));
    return Call("aten.squeeze.dim", image, -1);
}

#define POOL(name, parameters, composition)                                                   \
    OPERATOR(functional_##name, "functional::" #name "(Tensor input, " parameters ") -> Any", \
             .traits = OP_INLINE, .compose = (composition))
#define WINDOW(n) "int[" #n "] kernel_size, int[" #n "]? stride=None, "
#define MAX_WINDOW(n)                                                            \
    WINDOW(n)                                                                    \
    "int[" #n "] padding=0, int[" #n "] dilation=1, bool ceil_mode=False, bool " \
    "return_indices=False"
#define POOLS(n)                                                                                             \
    POOL(max_pool##n##d, MAX_WINDOW(n), max_pool);                                                           \
    POOL(max_pool##n##d_with_indices, MAX_WINDOW(n), max_pool);                                              \
    POOL(adaptive_avg_pool##n##d, "Any output_size", adaptive_pool);                                         \
    POOL(adaptive_max_pool##n##d, "Any output_size, bool return_indices=False", adaptive_pool);              \
    POOL(adaptive_max_pool##n##d_with_indices, "Any output_size, bool return_indices=False", adaptive_pool); \
    POOL(lp_pool##n##d, "float norm_type, " WINDOW(n) "bool ceil_mode=False", lp_pool);                      \
    POOL(max_unpool##n##d, "Tensor indices, " WINDOW(n) "int[" #n "] padding=0, SymInt[]? output_size=None", \
         max_unpool)

POOLS(1);
POOLS(2);
POOLS(3);

// Resampling

#define PATCHES "int[2] kernel_size, int[2] dilation=1, int[2] padding=0, int[2] stride=1"
FORWARDS(unfold, "Tensor input, " PATCHES, "im2col");
FORWARDS(fold, "Tensor input, SymInt[2] output_size, " PATCHES, "col2im");

FUNCTIONAL(affine_grid, "Tensor theta, SymInt[] size, bool? align_corners=None") {
    return Call("aten.affine_grid_generator", args[0], args[1], (bool)value_is(args[2], 1));
}

FUNCTIONAL(grid_sample, "Tensor input, Tensor grid, str mode=\"bilinear\", str padding_mode=\"zeros\", bool? "
                        "align_corners=None") {
    return Call("aten.grid_sampler", args[0], args[1], choice_among(t, args[2], "bilinear nearest bicubic"),
                choice_among(t, args[3], "zeros border reflection"), (bool)value_is(args[4], 1));
}

FUNCTIONAL(interpolate, "Tensor input, Any size=None, Any scale_factor=None, str mode=\"nearest\", bool? "
                        "align_corners=None, bool? recompute_scale_factor=None, bool antialias=False") {
    enum { NEAREST, NEAREST_EXACT, AREA };
    int count = rank_of(args[0]) - 2,
        mode = choice_among(t, args[3], "nearest nearest-exact area linear bilinear trilinear bicubic");
    REQUIRE(count >= 1 && count <= 3, SJ_ERROR_SHAPE, "the input must have 3 to 5 dimensions, not %s",
            Describe(args[0]));
    REQUIRE(is_none(args[1]) != is_none(args[2]), SJ_ERROR_ARGUMENT, "give either a size or a scale factor");
    REQUIRE(!hint_of(args[6]), SJ_ERROR_UNSUPPORTED, "stepjit does not antialias");
    Value sizes = is_none(args[1]) ? NONE : output_sizes(t, args[0], args[1], count);
    Value scales = is_none(args[2]) ? NONE : output_sizes(t, args[0], args[2], count);
    if (is_none(sizes) && (mode == AREA || value_is(args[5], 1))) {
        sizes = scales, scales = NONE;
        for (int d = 0; d < sizes.count; d++)
            sizes.items[d] =
                Call("math.floor", Mul(Call("aten.sym_size.int", args[0], d + 2), sizes.items[d]));
    }
    if (mode == AREA) return Call(format(t->arena, "aten.adaptive_avg_pool%dd", count), args[0], sizes);
    const char *name = mode == NEAREST_EXACT
                           ? format(t->arena, "aten._upsample_nearest_exact%dd.vec", count)
                           : format(t->arena, "aten.upsample_%s%dd.vec", args[3].text, count);
    REQUIRE(op_find(name), SJ_ERROR_SHAPE, "the mode %s does not fit %s", Describe(args[3]),
            Describe(args[0]));
    return mode < AREA ? Call(name, args[0], sizes, scales)
                       : Call(name, args[0], sizes, (bool)value_is(args[4], 1), scales);
}
