// Saving and loading, as safetensors files.
//
// A save replaces the file at once or not at all. A load checks the whole file first, names the tensor that
// does not fit, and changes nothing if it fails. It writes into the tensors that are there, so compiled steps
// stay valid. No step of the model may run meanwhile.
#ifndef STEPJIT_CHECKPOINT_H
#define STEPJIT_CHECKPOINT_H

#include <stepjit/module.h>
#include <stepjit/weights.h>

// All that training goes on from: a model's tensors and accumulated gradients, its optimizers, their
// schedulers, and the context's random state. To resume, build the same things in the same order, then load.
SJ_API sj_status sj_checkpoint_save(sj_module *model, const char *path);
SJ_API sj_status sj_checkpoint_load(sj_module *model, const char *path);

// The parameters and buffers below `module`, as PyTorch's state_dict has them. Loading converts among
// floating-point dtypes, and takes a checkpoint too. With the setting "strict" off, names that only the file
// or only the module has are passed over.
SJ_API sj_status sj_weights_save(const sj_module *module, const char *path);
SJ_API sj_status sj_weights_load(sj_module *module, const char *path, const sj_setting *settings);
// Loads from an open file, whose tensors may have been renamed, transposed or ignored.
SJ_API sj_status sj_weights_assign(sj_module *module, const sj_weights *weights, const sj_setting *settings);

#endif
