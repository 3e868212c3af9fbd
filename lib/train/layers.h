// What the files that define layers share.
#pragma once

#include "lib/train/module.h"

#define Own(name) module_capture(t, layer, name)
#define REAL(name) setting(&layer->settings, name)
#define INTEGER(name) ((int64_t)REAL(name))
#define FLAG(name) ((bool)REAL(name))

#define BIAS {"bias", DOMAIN_FLAG, true}
#define DTYPE {"dtype", DOMAIN_INDEX, SJ_F32}

// Defines a layer's forward pass. `inputs` has a value, or None, for each of its kind's `inputs`.
#define FORWARD(name) static Value name(Trace *t, const sj_module *layer, Value x, const Value *inputs)

// Takes a layer that could not be finished out of its model.
typedef struct Undo {
    Model *model;
    int modules, entries;
} Undo;

void undo_layer(Undo *undo);

// Opens a function that adds a layer of `layer_kind`, and declares `layer`.
#define ADDING(layer_kind)                                                                     \
    TRY(NULL);                                                                                 \
    ERROR_PLACE((sj_site){0}, name);                                                           \
    REQUIRE_GIVEN(parent);                                                                     \
    Undo before = {parent->model, parent->model->modules.count, parent->model->entries.count}; \
    ON_FAILURE(undo_layer, &before);                                                           \
    sj_module *layer = module_add(parent, name);                                               \
    layer->kind = &(layer_kind);                                                               \
    layer->settings = settings_read(&layer->model->arena, layer->kind->settings, settings)

// A tensor of the layer's dtype.
sj_tensor *layer_add_tensor(sj_module *layer, const char *name, sj_role role, int rank, const int64_t *sizes,
                            double fill);
// A parameter that is uniform from -bound to bound.
void layer_add_uniform(sj_module *layer, const char *name, int rank, const int64_t *sizes, double bound);
// The setting of that name in training mode, and else 0.
double layer_dropout_rate(Trace *t, const sj_module *layer, const char *name);
void require_divides(int64_t parts, const char *parts_noun, int64_t count, const char *noun);
// Fails unless `value` is a tensor of these sizes. `meaning` spells them out, as in "[batch, keys]".
void require_input_sizes(Trace *t, const char *name, Value value, Value sizes, const char *meaning);
