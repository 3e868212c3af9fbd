// Layers: their tensors under torch.nn's names, its initial values, and their forward passes.
#include "lib/train/layers.h"

#include <inttypes.h>
#include <stepjit/random.h>

#define EPS {"eps", DOMAIN_NOT_NEGATIVE, 1e-5}

void undo_layer(Undo *undo) {
    undo->model->modules.count = undo->modules;
    undo->model->entries.count = undo->entries;
}

sj_tensor *layer_add_tensor(sj_module *layer, const char *name, sj_role role, int rank, const int64_t *sizes,
                            double fill) {
    double dtype = REAL("dtype");
    REQUIRE(dtype < DTYPE_COUNT && dtype_is_real((sj_dtype)dtype), SJ_ERROR_DTYPE,
            "'dtype' must be a floating-point sj_dtype");
    sj_tensor *tensor = arena_tensor(&layer->model->arena, (sj_dtype)dtype, rank, sizes, fill);
    module_register(layer, name, role, tensor);
    return tensor;
}

static void pass_on(sj_status status) {
    REQUIRE(status == SJ_OK, status, "cannot draw initial values: %s", sj_last_error());
}

void layer_add_uniform(sj_module *layer, const char *name, int rank, const int64_t *sizes, double bound) {
    sj_tensor *tensor = layer_add_tensor(layer, name, SJ_PARAMETER, rank, sizes, 0);
    pass_on(sj_fill_uniform(layer->model->context, tensor, -bound, bound));
}

// Both are uniform within 1 / sqrt(fan-in), where the fan-in is all of the weight's sizes but the first.
static void add_weight_and_bias(sj_module *layer, int rank, const int64_t *sizes, int64_t outputs) {
    double fan_in = 1;
    for (int d = 1; d < rank; d++) fan_in *= (double)sizes[d];
    double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    layer_add_uniform(layer, "weight", rank, sizes, bound);
    if (FLAG("bias")) layer_add_uniform(layer, "bias", 1, &outputs, bound);
}

static bool is_training(Trace *t, const sj_module *layer) {
    return guard_cell(t, layer->training).integer;
}

FORWARD(linear_forward) {
    Value weight = Own("weight");
    return Call("aten.linear", x, weight, Own("bias"));
}

static const LayerKind LINEAR = {"linear", linear_forward, SETTING_TABLE(BIAS, DTYPE)};

sj_module *sj_add_linear(sj_module *parent, const char *name, int64_t inputs, int64_t outputs,
                         const sj_setting *settings) {
    ADDING(LINEAR);
    add_weight_and_bias(layer, 2, (int64_t[]){outputs, inputs}, outputs);
    return layer;
}

// A setting with one item for each of a convolution's dimensions.
static Value spatial(Trace *t, const sj_module *layer, const char *name) {
    Value list = value_nest(t->arena, VALUE_LIST, NULL, layer->parts);
    for (int d = 0; d < list.count; d++)
        list.items[d] = value_int((int64_t)setting_at(&layer->settings, name, d));
    return list;
}

FORWARD(conv_forward) {
    bool is_one_sample = rank_of(x) == layer->parts + 1;
    Value weight = Own("weight"), bias = Own("bias");
    Value y = Call("aten.convolution", is_one_sample ? Unsqueeze(x, 0) : x, weight, bias,
                   spatial(t, layer, "stride"), spatial(t, layer, "padding"), spatial(t, layer, "dilation"),
                   FLAG("transposed"), spatial(t, layer, "output_padding"), INTEGER("groups"));
    return is_one_sample ? Call("aten.squeeze.dim", y, 0) : y;
}

static const LayerKind CONV = {
    "conv", conv_forward,
    SETTING_TABLE({"kernel_size", DOMAIN_COUNT, NO_DEFAULT, true}, {"stride", DOMAIN_COUNT, 1, true},
                  {"padding", DOMAIN_INDEX, 0, true}, {"dilation", DOMAIN_COUNT, 1, true},
                  {"groups", DOMAIN_COUNT, 1}, {"transposed", DOMAIN_FLAG, false},
                  {"output_padding", DOMAIN_INDEX, 0, true}, BIAS, DTYPE)};

void require_divides(int64_t parts, const char *parts_noun, int64_t count, const char *noun) {
    REQUIRE(parts > 0 && count % parts == 0, SJ_ERROR_SHAPE,
            "%" PRId64 " %s cannot be split into %" PRId64 " %s", count, noun, parts, parts_noun);
}

sj_module *sj_add_conv(sj_module *parent, const char *name, int dimensions, int64_t inputs, int64_t outputs,
                       const sj_setting *settings) {
    ADDING(CONV);
    REQUIRE(dimensions >= 1 && dimensions <= 3, SJ_ERROR_ARGUMENT,
            "a convolution has 1 to 3 dimensions, not %d", dimensions);
    layer->parts = dimensions;
    for (const Setting *known = CONV.settings; known->name; known++)
        setting_require_count(&layer->settings, known->name, dimensions, "dimensions");
    int64_t groups = INTEGER("groups");
    require_divides(groups, "groups", inputs, "inputs");
    require_divides(groups, "groups", outputs, "outputs");
    bool is_transposed = FLAG("transposed");
    int64_t sizes[SJ_MAX_RANK] = {is_transposed ? inputs : outputs,
                                  (is_transposed ? outputs : inputs) / groups};
    for (int d = 0; d < dimensions; d++)
        sizes[2 + d] = (int64_t)setting_at(&layer->settings, "kernel_size", d);
    add_weight_and_bias(layer, 2 + dimensions, sizes, outputs);
    return layer;
}

FORWARD(embedding_forward) {
    return Call("aten.embedding", Own("weight"), x, layer->padding_row);
}

static const LayerKind EMBEDDING = {"embedding", embedding_forward,
                                    SETTING_TABLE({"padding_idx", DOMAIN_INTEGER}, DTYPE)};

sj_module *sj_add_embedding(sj_module *parent, const char *name, int64_t count, int64_t features,
                            const sj_setting *settings) {
    ADDING(EMBEDDING);
    sj_tensor *weight = layer_add_tensor(layer, "weight", SJ_PARAMETER, 2, (int64_t[]){count, features}, 0);
    pass_on(sj_fill_normal(layer->model->context, weight, 0, 1));
    layer->padding_row = -1;
    if (!setting_count(&layer->settings, "padding_idx")) return layer;
    int64_t row = INTEGER("padding_idx");
    REQUIRE(row >= -count && row < count, SJ_ERROR_ARGUMENT, "'padding_idx' is outside the %" PRId64 " rows",
            count);
    layer->padding_row = row < 0 ? row + count : row;
    for (int64_t i = 0; i < features; i++) sj_tensor_set(weight, layer->padding_row * features + i, 0);
    return layer;
}

static void add_scale_and_shift(sj_module *layer, int64_t features, bool has_scale, bool has_shift) {
    REQUIRE(features >= 0, SJ_ERROR_SHAPE, "there cannot be %" PRId64 " features", features);
    layer->features = features;
    if (has_scale) layer_add_tensor(layer, "weight", SJ_PARAMETER, 1, &features, 1);
    if (has_scale && has_shift) layer_add_tensor(layer, "bias", SJ_PARAMETER, 1, &features, 0);
}

FORWARD(batch_norm_forward) {
    Value weight = Own("weight"), bias = Own("bias"), mean = Own("running_mean"),
          variance = Own("running_var");
    bool uses_batch = is_none(mean) || is_training(t, layer);
    if (uses_batch && !is_none(mean)) Call("aten.add_.Tensor", Own("num_batches_tracked"), 1);
    return Call("aten.batch_norm", x, weight, bias, mean, variance, uses_batch, REAL("momentum"), REAL("eps"),
                false);
}

static const LayerKind BATCH_NORM = {"batch_norm", batch_norm_forward,
                                     SETTING_TABLE(EPS, {"momentum", DOMAIN_FRACTION, 0.1},
                                                   {"affine", DOMAIN_FLAG, true},
                                                   {"track_running_stats", DOMAIN_FLAG, true}, DTYPE)};

sj_module *sj_add_batch_norm(sj_module *parent, const char *name, int64_t channels,
                             const sj_setting *settings) {
    ADDING(BATCH_NORM);
    add_scale_and_shift(layer, channels, FLAG("affine"), true);
    if (!FLAG("track_running_stats")) return layer;
    layer_add_tensor(layer, "running_mean", SJ_BUFFER, 1, &channels, 0);
    layer_add_tensor(layer, "running_var", SJ_BUFFER, 1, &channels, 1);
    module_register(layer, "num_batches_tracked", SJ_BUFFER,
                    arena_tensor(&layer->model->arena, SJ_I64, 0, NULL, 0));
    return layer;
}

FORWARD(layer_norm_forward) {
    Value weight = Own("weight"), bias = Own("bias");
    return Call("aten.layer_norm", x, List(layer->features), weight, bias, REAL("eps"));
}

static const LayerKind LAYER_NORM = {
    "layer_norm", layer_norm_forward,
    SETTING_TABLE(EPS, {"elementwise_affine", DOMAIN_FLAG, true}, BIAS, DTYPE)};

sj_module *sj_add_layer_norm(sj_module *parent, const char *name, int64_t features,
                             const sj_setting *settings) {
    ADDING(LAYER_NORM);
    add_scale_and_shift(layer, features, FLAG("elementwise_affine"), FLAG("bias"));
    return layer;
}

FORWARD(group_norm_forward) {
    Value weight = Own("weight"), bias = Own("bias");
    return Call("aten.group_norm", x, layer->parts, weight, bias, REAL("eps"));
}

static const LayerKind GROUP_NORM = {"group_norm", group_norm_forward,
                                     SETTING_TABLE(EPS, {"affine", DOMAIN_FLAG, true}, DTYPE)};

sj_module *sj_add_group_norm(sj_module *parent, const char *name, int64_t groups, int64_t channels,
                             const sj_setting *settings) {
    ADDING(GROUP_NORM);
    require_divides(groups, "groups", channels, "channels");
    layer->parts = groups;
    add_scale_and_shift(layer, channels, FLAG("affine"), true);
    return layer;
}

// Unless it is given, eps follows from the dtype.
FORWARD(rms_norm_forward) {
    return Call("aten.rms_norm", x, List(layer->features), Own("weight"),
                setting_count(&layer->settings, "eps") ? value_real(REAL("eps")) : NONE);
}

static const LayerKind RMS_NORM = {"rms_norm", rms_norm_forward,
                                   SETTING_TABLE(EPS, {"elementwise_affine", DOMAIN_FLAG, true}, DTYPE)};

sj_module *sj_add_rms_norm(sj_module *parent, const char *name, int64_t features,
                           const sj_setting *settings) {
    ADDING(RMS_NORM);
    add_scale_and_shift(layer, features, FLAG("elementwise_affine"), false);
    return layer;
}

double layer_dropout_rate(Trace *t, const sj_module *layer, const char *name) {
    return REAL(name) > 0 && is_training(t, layer) ? REAL(name) : 0;
}

FORWARD(dropout_forward) {
    double rate = layer_dropout_rate(t, layer, "p");
    return Call("aten.dropout", x, rate, (bool)(rate > 0));
}

static const LayerKind DROPOUT = {"dropout", dropout_forward, SETTING_TABLE({"p", DOMAIN_FRACTION, 0.5})};

sj_module *sj_add_dropout(sj_module *parent, const char *name, const sj_setting *settings) {
    ADDING(DROPOUT);
    return layer;
}

void require_input_sizes(Trace *t, const char *name, Value value, Value sizes, const char *meaning) {
    Dims wanted = as_dims(t, sizes);
    bool fits = is_tensor(value) && rank_of(value) == wanted.rank;
    for (int d = 0; fits && d < wanted.rank; d++) fits = sym_decide(sym_eq(size_of(value, d), wanted.at[d]));
    REQUIRE(fits, SJ_ERROR_SHAPE, "'%s' must be %s, which is %s, but is %s", name, meaning,
            dims_text(t->arena, &wanted), Describe(value));
}

// Puts each of `given` in its place among the inputs of the kind, by its name or else by its position.
static void bind_inputs(const LayerKind *kind, Value given, Value *inputs) {
    int known = 0;
    while (known < MAX_LAYER_INPUTS && kind->inputs[known]) inputs[known++] = NONE;
    REQUIRE(given.count <= known, SJ_ERROR_ARGUMENT, "it takes at most %d inputs, but got %d", 1 + known,
            1 + given.count);
    for (int i = 0; i < given.count; i++) {
        Value input = given.items[i];
        int place = input.key ? find_named(kind->inputs, known, sizeof *kind->inputs, input.key, "input") : i;
        REQUIRE(is_none(inputs[place]), SJ_ERROR_ARGUMENT, "'%s' is given twice", kind->inputs[place]);
        inputs[place] = value_keyed(NULL, input);
    }
}

sj_value sj_forward_with_at(sj_site site, const char *kind, const sj_module *layer, const sj_value *args,
                            int count) {
    const char *subject = layer && layer->kind ? layer->kind->name : "forward";
    RECORDING(site, subject, POISON);
    REQUIRE_GIVEN(layer);
    REQUIRE(layer->kind, SJ_ERROR_ARGUMENT, "this module is no layer, and only holds others");
    REQUIRE(!kind || same_string(kind, subject), SJ_ERROR_ARGUMENT, "this is no %s layer", kind);
    REQUIRE(args && count > 0, SJ_ERROR_ARGUMENT, "a layer needs an input");
    Value inputs[MAX_LAYER_INPUTS];
    bind_inputs(layer->kind, handle_values(t, VALUE_TUPLE, args + 1, count - 1), inputs);
    return handle_of(t, layer->kind->forward(t, layer, handle_value(t, args[0]), inputs));
}

sj_value sj_forward_at(sj_site site, const char *kind, const sj_module *layer, sj_value x) {
    return sj_forward_with_at(site, kind, layer, &x, 1);
}
