// What checkpoints share with the states of exported steps.
#pragma once

#include <stepjit/module.h>

#include "lib/tensor/safetensors.h"

// The metadata that marks each of the two, and gives its format. In both, a name with a slash is not of a
// weight. jit/aot/templates/state.h reads them too.
#define CHECKPOINT_KEY "stepjit.checkpoint"
#define CHECKPOINT_FORMAT "1"
#define EXPORTED_STATE_KEY "stepjit.state"
#define EXPORTED_STATE_FORMAT "1"

// What sj_checkpoint_save, or else sj_weights_save, would write. Its tensors show the model's own memory.
Safetensors checkpoint_contents(Arena *arena, const sj_module *module, bool is_checkpoint);
