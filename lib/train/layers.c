// Layers: their tensors under torch.nn's names, its initial values, and their forward passes.
#include <stepjit/random.h>

#include "lib/train/module.h"

#define Own(name) module_capture(t, layer, name)
#define DTYPE_SETTING {"dtype", DOMAIN_INDEX, SJ_F32}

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
    double dtype = setting(&layer->settings, "dtype");
    REQUIRE(dtype < DTYPE_COUNT && dtype_is_real((sj_dtype)dtype), SJ_ERROR_DTYPE,
            "'dtype' must be a floating-point sj_dtype");
    sj_tensor *tensor = arena_tensor(&layer->model->arena, (sj_dtype)dtype, rank, sizes, fill);
    module_register(layer, name, role, tensor);
    return tensor;
}

static void pass_on(sj_status status) {
    REQUIRE(status == SJ_OK, status, "cannot draw initial values");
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
    if (setting(&layer->settings, "bias"))
        fill_uniform(layer->model, add_tensor(layer, "bias", SJ_PARAMETER, 1, &outputs, 0), bound);
}

static Value linear_forward(Trace *t, const sj_module *layer, Value x) {
    Value weight = Own("weight");
    return Call("aten.linear", x, weight, Own("bias"));
}

static const LayerKind LINEAR = {"linear", linear_forward,
                                 SETTING_TABLE({"bias", DOMAIN_FLAG, true}, DTYPE_SETTING)};

sj_module *sj_add_linear(sj_module *parent, const char *name, int64_t inputs, int64_t outputs,
                         const sj_setting *settings) {
    ADDING(LINEAR);
    add_weight_and_bias(layer, 2, (int64_t[]){outputs, inputs}, outputs);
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
