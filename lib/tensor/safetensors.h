// Named tensors in the safetensors format: the length of a JSON header, the header, then the elements.
#pragma once

#include "lib/base/containers.h"
#include "lib/base/file.h"
#include "lib/tensor/tensor.h"

typedef struct NamedTensor {
    const char *name;
    sj_tensor *tensor;     // NULL while it is only in a file
    struct Stored *stored; // where it is in a file; NULL for one that was added
} NamedTensor;

// What a file holds. Start an empty one with `{arena}`; the arena keeps its names and tensors alive.
typedef struct Safetensors {
    Arena *arena;
    Vec(NamedTensor) tensors;
    Text metadata; // keys and values in turn, each followed by a NUL
    Table by_name;
} Safetensors;

// A name may be added once. The tensor, of any strides, is referenced and not copied.
void safetensors_add(Safetensors *contents, const char *name, sj_tensor *tensor);
NamedTensor *safetensors_add_entry(Safetensors *contents, const char *name);
void safetensors_rename(Safetensors *contents, NamedTensor *entry, const char *name);
void safetensors_add_metadata(Safetensors *contents, const char *key, const char *value);

// These give NULL for what is not there.
NamedTensor *safetensors_entry(const Safetensors *contents, const char *name);
const char *safetensors_metadata(const Safetensors *contents, const char *key);
// Reads the tensor when it is first asked for, and fails if it has a dtype or a shape that we lack.
sj_tensor *safetensors_find(const Safetensors *contents, const char *name);
// The format lacks c128, so that is written as f64 with a last dimension of 2. This undoes it for a reader
// that wants c128 of that rank, and gives any other tensor's array as it is.
Array stored_as_wanted(const sj_tensor *stored, sj_dtype dtype, int rank);

// Checks a file, or the index of a sharded model and all its shards, and lists the tensors without reading
// them. The file must stay open as long as the arena. Anything malformed is an SJ_ERROR_IO that names it.
Safetensors safetensors_read(Arena *arena, File file);
Safetensors safetensors_open(Arena *arena, const char *path);
// The same, and then reads every tensor.
Safetensors safetensors_load(Arena *arena, const char *path);

void safetensors_write(const Safetensors *contents, File file);
// Replaces the file at once, or leaves it as it was.
void safetensors_save(const Safetensors *contents, const char *path);
