// Layers: their tensors under torch.nn's names, its initial values, and their forward passes.
#include <inttypes.h>
#include <stepjit/random.h>

#include "lib/train/module.h"

#define Own(name) module_capture(t, layer, name)
#define REAL(name) setting(&layer->settings, name)
#define INTEGER(name) ((int64_t)REAL(name))
#define FLAG(name) ((bool)REAL(name))

#define BIAS {"bias", DOMAIN_FLAG, true}
#define DTYPE {"dtype", DOMAIN_INDEX, SJ_F32}
#define EPS {"eps", DOMAIN_NOT_NEGATIVE, 1e-5}

// Takes a layer that could not be finished out of its model.
typedef struct Undo {
    Model *model;
    int modules, entries;
} Undo;

static void undo(Undo *undo) {
    undo->model->modules.count = undo->modules;
    undo->model->entries.count = undo->entries;
}

// Opens a function that adds a layer of `layer_kind`, and declares `layer`.
#define ADDING(layer_kind)                                                                     \
    TRY(NULL);                                                                                 \
    ERROR_PLACE((sj_site){0}, name);                                                           \
    REQUIRE_GIVEN(parent);                                                                     \
    Undo before = {parent->model, parent->model->modules.count, parent->model->entries.count}; \
    ON_FAILURE(undo, &before);                                                                 \
    sj_module *layer = module_add(parent, name);                                               \
    layer->kind = &(layer_kind);                                                               \
    layer->settings = settings_read(&layer->model->arena, layer->kind->settings, settings)

static sj_tensor *add_tensor(sj_module *layer, const char *name, sj_role role, int rank, const int64_t *sizes,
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

static void fill_uniform(Model *model, sj_tensor *tensor, double bound) {
    pass_on(sj_fill_uniform(model->context, tensor, -bound, bound));
}

// Both are uniform within 1 / sqrt(fan-in), where the fan-in is all of the weight's sizes but the first.
static void add_weight_and_bias(sj_module *layer, int rank, const int64_t *sizes, int64_t outputs) {
    sj_tensor *weight = add_tensor(layer, "weight", SJ_PARAMETER, rank, sizes, 0);
    double fan_in = 1;
    for (int d = 1; d < rank; d++) fan_in *= (double)sizes[d];
    double bound = fan_in ? 1 / sqrt(fan_in) : 0;
    fill_uniform(layer->model, weight, bound);
    if (FLAG("bias"))
        fill_uniform(layer->model, add_tensor(layer, "bias", SJ_PARAMETER, 1, &outputs, 0), bound);
}

static bool is_training(Trace *t, const sj_module *layer) {
    return guard_cell(t, layer->training).integer;
}

static Value linear_forward(Trace *t, const sj_module *layer, Value x) {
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

static Value conv_forward(Trace *t, const sj_module *layer, Value x) {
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

static void require_divides(int64_t parts, const char *parts_noun, int64_t count, const char *noun) {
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

static Value embedding_forward(Trace *t, const sj_module *layer, Value x) {
    return Call("aten.embedding", Own("weight"), x, layer->padding_row);
}

static const LayerKind EMBEDDING = {"embedding", embedding_forward,
                                    SETTING_TABLE({"padding_idx", DOMAIN_INTEGER}, DTYPE)};

sj_module *sj_add_embedding(sj_module *parent, const char *name, int64_t count, int64_t features,
                            const sj_setting *settings) {
    ADDING(EMBEDDING);
    sj_tensor *weight = add_tensor(layer, "weight", SJ_PARAMETER, 2, (int64_t[]){count, features}, 0);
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
    if (has_scale) add_tensor(layer, "weight", SJ_PARAMETER, 1, &features, 1);
    if (has_scale && has_shift) add_tensor(layer, "bias", SJ_PARAMETER, 1, &features, 0);
}

static Value batch_norm_forward(Trace *t, const sj_module *layer, Value x) {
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
    add_tensor(layer, "running_mean", SJ_BUFFER, 1, &channels, 0);
    add_tensor(layer, "running_var", SJ_BUFFER, 1, &channels, 1);
    module_register(layer, "num_batches_tracked", SJ_BUFFER,
                    arena_tensor(&layer->model->arena, SJ_I64, 0, NULL, 0));
    return layer;
}

static Value layer_norm_forward(Trace *t, const sj_module *layer, Value x) {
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

static Value group_norm_forward(Trace *t, const sj_module *layer, Value x) {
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
static Value rms_norm_forward(Trace *t, const sj_module *layer, Value x) {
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

static double dropout_rate(Trace *t, const sj_module *layer, const char *name) {
    return REAL(name) > 0 && is_training(t, layer) ? REAL(name) : 0;
}

static Value dropout_forward(Trace *t, const sj_module *layer, Value x) {
    double rate = dropout_rate(t, layer, "p");
    return Call("aten.dropout", x, rate, (bool)(rate > 0));
}

static const LayerKind DROPOUT = {"dropout", dropout_forward, SETTING_TABLE({"p", DOMAIN_FRACTION, 0.5})};

sj_module *sj_add_dropout(sj_module *parent, const char *name, const sj_setting *settings) {
    ADDING(DROPOUT);
    return layer;
}

static Value attention_forward(Trace *t, const sj_module *layer, Value x) {
    REQUIRE(rank_of(x) == 3, SJ_ERROR_SHAPE, "the input must be [batch, sequence, features], but is %s",
            Describe(x));
    Value weight = Own("in_proj_weight"), projected = Call("aten.linear", x, weight, Own("in_proj_bias"));
    Value split = Reshape(
        projected, List(size_of(x, 0), size_of(x, 1), 3, layer->parts, layer->features / layer->parts));
    Value heads[3];
    for (int i = 0; i < 3; i++) heads[i] = Transpose(Call("aten.select.int", split, 2, i), 1, 2);
    Value mixed = Call("aten.scaled_dot_product_attention", heads[0], heads[1], heads[2], NONE,
                       dropout_rate(t, layer, "dropout"), FLAG("is_causal"));
    mixed = Reshape(Transpose(mixed, 1, 2), sizes_of(x));
    weight = Own("out_proj.weight");
    return Call("aten.linear", mixed, weight, Own("out_proj.bias"));
}

static const LayerKind ATTENTION = {
    "attention", attention_forward,
    SETTING_TABLE({"is_causal", DOMAIN_FLAG, false}, {"dropout", DOMAIN_FRACTION, 0}, BIAS, DTYPE)};

sj_module *sj_add_attention(sj_module *parent, const char *name, int64_t features, int64_t heads,
                            const sj_setting *settings) {
    ADDING(ATTENTION);
    REQUIRE(features > 0 && features <= INT32_MAX, SJ_ERROR_SHAPE, "there cannot be %" PRId64 " features",
            features);
    require_divides(heads, "heads", features, "features");
    layer->features = features;
    layer->parts = heads;
    const int64_t in[] = {3 * features, features}, out[] = {features, features};
    fill_uniform(layer->model, add_tensor(layer, "in_proj_weight", SJ_PARAMETER, 2, in, 0),
                 sqrt(6.0 / (double)(in[0] + in[1])));
    if (FLAG("bias")) add_tensor(layer, "in_proj_bias", SJ_PARAMETER, 1, in, 0);
    fill_uniform(layer->model, add_tensor(layer, "out_proj.weight", SJ_PARAMETER, 2, out, 0),
                 1 / sqrt((double)features));
    if (FLAG("bias")) add_tensor(layer, "out_proj.bias", SJ_PARAMETER, 1, out, 0);
    return layer;
}

sj_value sj_forward_at(sj_site site, const char *kind, const sj_module *layer, sj_value x) {
    const char *subject = layer && layer->kind ? layer->kind->name : "forward";
    RECORDING(site, subject, POISON);
    REQUIRE_GIVEN(layer);
    REQUIRE(layer->kind, SJ_ERROR_ARGUMENT, "this module is no layer, and only holds others");
    REQUIRE(!kind || same_string(kind, subject), SJ_ERROR_ARGUMENT, "this is no %s layer", kind);
    return handle_of(t, layer->kind->forward(t, layer, handle_value(t, x)));
}
