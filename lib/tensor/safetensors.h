// Named tensors in the safetensors format: the length of a JSON header, the header, then the elements.
#pragma once

#include "lib/base/containers.h"
#include "lib/base/file.h"
#include "lib/tensor/tensor.h"

typedef struct NamedTensor {
    const char *name;
    sj_tensor *tensor;
} NamedTensor;

typedef struct Metadatum {
    const char *key, *value;
} Metadatum;

// What a file holds. Start an empty one with `{arena}`; the arena keeps its names and tensors alive.
typedef struct Safetensors {
    Arena *arena;
    Vec(NamedTensor) tensors;
    Vec(Metadatum) metadata;
    Table by_name;
} Safetensors;

// A name may be added once. The tensor, of any strides, is referenced and not copied.
void safetensors_add(Safetensors *contents, const char *name, sj_tensor *tensor);
void safetensors_add_metadata(Safetensors *contents, const char *key, const char *value);
// Both give NULL for what is not there.
sj_tensor *safetensors_find(const Safetensors *contents, const char *name);
const char *safetensors_metadata(const Safetensors *contents, const char *key);

// Each tensor gets contiguous memory of its own. Anything malformed is an SJ_ERROR_IO that names the file.
Safetensors safetensors_read(Arena *arena, File file);
Safetensors safetensors_load(Arena *arena, const char *path);

void safetensors_write(const Safetensors *contents, File file);
// Replaces the file at once, or leaves it as it was.
void safetensors_save(const Safetensors *contents, const char *path);
