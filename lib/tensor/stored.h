// Tensors as a safetensors file stores them.
#pragma once

#include "lib/tensor/safetensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

enum { MAX_HEADER_BYTES = 100 * 1000 * 1000 }; // the format's own limit
#define METADATA_KEY "__metadata__"

typedef struct StoredDtype {
    const char *name;
    int bits;
} StoredDtype;

// Ours come first, indexed by sj_dtype. The format has more.
extern const StoredDtype stored_dtypes[];

typedef struct Stored {
    const struct Payload *payload; // the part of its file that follows the header
    int64_t begin, end;            // in that
    int rank;
    uint8_t dtype; // an index of stored_dtypes
    bool is_transposed, is_ignored;
    int64_t sizes[]; // after any transposition
} Stored;

// A new contiguous tensor. `name` is for messages.
sj_tensor *stored_read(const Stored *stored, const char *name);

struct sj_weights {
    Arena arena;
    const char *path;
    Safetensors contents;
};
