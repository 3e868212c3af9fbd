// What checkpoints share with the states of exported steps.
#pragma once

#include <stepjit/module.h>

#include "lib/tensor/safetensors.h"

// Marks such a state, and gives its version. As in a checkpoint, a name with a slash is not of a weight.
#define EXPORTED_STATE_KEY "stepjit.state"

// What sj_checkpoint_save, or else sj_weights_save, would write. Its tensors show the model's own memory.
Safetensors checkpoint_contents(Arena *arena, const sj_module *module, bool is_checkpoint);
