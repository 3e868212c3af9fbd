// Models: trees of modules that hold tensors under PyTorch's names, and the layers that apply them.
//
// A model owns its modules, its optimizers and their schedulers. Whatever is changed through this API takes
// effect on the next call of a compiled step, which recompiles if it must. A model is one object as far as
// threads go: change nothing in it during a call.
#ifndef STEPJIT_MODULE_H
#define STEPJIT_MODULE_H

#include <stepjit/trace.h>

// An option or a hyperparameter, named as in PyTorch. A flag is 0 or 1, and a name that is repeated makes a
// list. An array of them ends with a NULL name; a NULL array leaves all at PyTorch's defaults.
typedef struct sj_setting {
    const char *name;
    double value;
} sj_setting;

// SJ_SETTINGS({"lr", 3e-4}, {"amsgrad", true})
#ifdef __cplusplus
#define SJ_SETTINGS(...) std::initializer_list<sj_setting>{__VA_ARGS__, {NULL, 0}}.begin()
#else
#define SJ_SETTINGS(...) ((const sj_setting[]){__VA_ARGS__, {NULL, 0}})
#endif

typedef struct sj_module sj_module;

// An empty model, in training mode. Its layers draw their initial values from the context: see sj_seed.
SJ_API sj_module *sj_model_create(sj_context *context);
// Does nothing to NULL, or to a module inside a model.
SJ_API void sj_model_destroy(sj_module *model);

// A module that only holds others. A name may have dots: "blocks.3".
SJ_API sj_module *sj_module_add(sj_module *parent, const char *name);

typedef SJ_ENUM_(sj_role) {
    SJ_PARAMETER, // is trained, and so made to require a gradient
    SJ_BUFFER,    // is saved with the weights
    SJ_PROGRESS,  // is saved in checkpoints only: an epoch, a position in the data
} sj_role;

// Holds a reference to `tensor`. Under a name that is taken, it replaces a tensor of the same role, dtype and
// sizes. One tensor under two names is a tied parameter.
SJ_API sj_status sj_module_register(sj_module *module, const char *name, sj_role role, sj_tensor *tensor);

// Borrows a tensor by its name below `module`: "fc1.weight".
SJ_API sj_tensor *sj_module_tensor(const sj_module *module, const char *name);
// The names below `module` in the order they were added, and NULL after the last.
SJ_API const char *sj_module_tensor_name(const sj_module *module, int index);

// Both act on `module` and all below it. A frozen parameter gets no gradient, so optimizers skip it.
SJ_API sj_status sj_module_set_training(sj_module *module, bool training);
SJ_API sj_status sj_module_set_frozen(sj_module *module, bool frozen);
// Inside a traced function, the answer is guarded.
SJ_API bool sj_module_is_training(const sj_module *module);

// Layers. docs/c-guide.md lists the settings of each.
SJ_API sj_module *sj_add_linear(sj_module *parent, const char *name, int64_t inputs, int64_t outputs,
                                const sj_setting *settings);
// "kernel_size" must be set.
SJ_API sj_module *sj_add_conv(sj_module *parent, const char *name, int dimensions, int64_t inputs,
                              int64_t outputs, const sj_setting *settings);
SJ_API sj_module *sj_add_embedding(sj_module *parent, const char *name, int64_t count, int64_t features,
                                   const sj_setting *settings);
// These two take channels in dimension 1, and the next two features in the last.
SJ_API sj_module *sj_add_batch_norm(sj_module *parent, const char *name, int64_t channels,
                                    const sj_setting *settings);
SJ_API sj_module *sj_add_group_norm(sj_module *parent, const char *name, int64_t groups, int64_t channels,
                                    const sj_setting *settings);
SJ_API sj_module *sj_add_layer_norm(sj_module *parent, const char *name, int64_t features,
                                    const sj_setting *settings);
SJ_API sj_module *sj_add_rms_norm(sj_module *parent, const char *name, int64_t features,
                                  const sj_setting *settings);
SJ_API sj_module *sj_add_dropout(sj_module *parent, const char *name, const sj_setting *settings);
// Self-attention over [batch, sequence, features], with the tensors of torch.nn.MultiheadAttention.
SJ_API sj_module *sj_add_attention(sj_module *parent, const char *name, int64_t features, int64_t heads,
                                   const sj_setting *settings);
// Recurrent layers, with the tensors of torch.nn.LSTM and torch.nn.GRU.
SJ_API sj_module *sj_add_lstm(sj_module *parent, const char *name, int64_t inputs, int64_t hidden,
                              const sj_setting *settings);
SJ_API sj_module *sj_add_gru(sj_module *parent, const char *name, int64_t inputs, int64_t hidden,
                             const sj_setting *settings);

// Applies a layer. `kind` is the kind that it must be of, or NULL for any.
SJ_API sj_value sj_forward_at(sj_site site, const char *kind, const sj_module *layer, sj_value x);
#define sj_forward(layer, x) sj_forward_at(SJ_HERE, NULL, layer, SJ_VALUE(x))
#define sj_linear(layer, x) sj_forward_at(SJ_HERE, "linear", layer, SJ_VALUE(x))
#define sj_conv(layer, x) sj_forward_at(SJ_HERE, "conv", layer, SJ_VALUE(x))
#define sj_embedding(layer, x) sj_forward_at(SJ_HERE, "embedding", layer, SJ_VALUE(x))
#define sj_batch_norm(layer, x) sj_forward_at(SJ_HERE, "batch_norm", layer, SJ_VALUE(x))
#define sj_group_norm(layer, x) sj_forward_at(SJ_HERE, "group_norm", layer, SJ_VALUE(x))
#define sj_layer_norm(layer, x) sj_forward_at(SJ_HERE, "layer_norm", layer, SJ_VALUE(x))
#define sj_rms_norm(layer, x) sj_forward_at(SJ_HERE, "rms_norm", layer, SJ_VALUE(x))
#define sj_dropout(layer, x) sj_forward_at(SJ_HERE, "dropout", layer, SJ_VALUE(x))
#define sj_attention(layer, x) sj_forward_at(SJ_HERE, "attention", layer, SJ_VALUE(x))

// The same for layers that take more inputs after `x`, by position or from sj_named.
SJ_API sj_value sj_forward_with_at(sj_site site, const char *kind, const sj_module *layer,
                                   const sj_value *args, int count);
// x [, attn_mask, key_padding_mask, cache, position]
#define sj_attention_with(layer, ...) sj_forward_with_at(SJ_HERE, "attention", layer, SJ_VALUES(__VA_ARGS__))
// x [, state]. These give a tuple of the output and the last state, which for an LSTM is a tuple of h and c.
#define sj_lstm(layer, ...) sj_forward_with_at(SJ_HERE, "lstm", layer, SJ_VALUES(__VA_ARGS__))
#define sj_gru(layer, ...) sj_forward_with_at(SJ_HERE, "gru", layer, SJ_VALUES(__VA_ARGS__))

#endif
