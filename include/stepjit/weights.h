// Looking into a safetensors file, and fitting its tensors to a model whose names or layouts differ.
//
// Opening reads only the header, and the file itself is never changed. Strings and sizes are borrowed, and
// last until the file is closed. One thread at a time may use an sj_weights.
#ifndef STEPJIT_WEIGHTS_H
#define STEPJIT_WEIGHTS_H

#include <stepjit/tensor.h>

typedef struct sj_weights sj_weights;

// `path` is a safetensors file, or the index of a sharded one, such as "model.safetensors.index.json".
SJ_API sj_weights *sj_weights_open(const char *path);
SJ_API void sj_weights_close(sj_weights *weights); // accepts NULL

// The names in the order of the header, and NULL after the last. A tensor keeps its index when it is renamed.
SJ_API const char *sj_weights_name(const sj_weights *weights, int index);
// As the format spells it: "F32", "BF16", "F8_E4M3". NULL if there is no such tensor.
SJ_API const char *sj_weights_dtype(const sj_weights *weights, const char *name);
// Gives the sizes, and their number in `rank`. NULL if there is no such tensor.
SJ_API const int64_t *sj_weights_sizes(const sj_weights *weights, const char *name, int *rank);
// NULL if the metadata lacks that key.
SJ_API const char *sj_weights_metadata(const sj_weights *weights, const char *key);

// A new contiguous tensor. It fails for a dtype that stepjit lacks.
SJ_API sj_tensor *sj_weights_read(const sj_weights *weights, const char *name);

// These change how a tensor is listed and read from now on, and so what sj_weights_assign loads.
SJ_API sj_status sj_weights_rename(sj_weights *weights, const char *name, const char *new_name);
SJ_API sj_status sj_weights_transpose(sj_weights *weights, const char *name); // of a matrix
// sj_weights_assign passes over the tensor, even when it is strict.
SJ_API sj_status sj_weights_ignore(sj_weights *weights, const char *name);

#endif
