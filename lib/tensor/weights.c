// The public functions of <stepjit/weights.h>.
#include <stdlib.h>
#include <stepjit/weights.h>

#include "lib/tensor/stored.h"

sj_weights *sj_weights_open(const char *path) {
    TRY(NULL);
    sj_weights *weights = allocate_zeroed(sizeof *weights);
    ON_FAILURE(sj_weights_close, weights);
    weights->contents = safetensors_open(&weights->arena, path);
    weights->path = arena_string(&weights->arena, path);
    return weights;
}

void sj_weights_close(sj_weights *weights) {
    if (weights) arena_free(&weights->arena);
    free(weights);
}

static NamedTensor *entry_named(const sj_weights *weights, const char *name) {
    REQUIRE_GIVEN(weights);
    REQUIRE_GIVEN(name);
    NamedTensor *entry = safetensors_entry(&weights->contents, name);
    REQUIRE(entry, SJ_ERROR_ARGUMENT, "%s has no tensor '%s'", weights->path, name);
    return entry;
}

const char *sj_weights_name(const sj_weights *weights, int index) {
    bool exists = weights && index >= 0 && index < weights->contents.tensors.count;
    return exists ? weights->contents.tensors.items[index].name : NULL;
}

const char *sj_weights_dtype(const sj_weights *weights, const char *name) {
    TRY(NULL);
    return stored_dtypes[entry_named(weights, name)->stored->dtype].name;
}

const int64_t *sj_weights_sizes(const sj_weights *weights, const char *name, int *rank) {
    TRY(NULL);
    const Stored *stored = entry_named(weights, name)->stored;
    REQUIRE_GIVEN(rank);
    *rank = stored->rank;
    return stored->sizes;
}

const char *sj_weights_metadata(const sj_weights *weights, const char *key) {
    return weights ? safetensors_metadata(&weights->contents, key) : NULL;
}

sj_tensor *sj_weights_read(const sj_weights *weights, const char *name) {
    TRY(NULL);
    return stored_read(entry_named(weights, name)->stored, name);
}

sj_status sj_weights_rename(sj_weights *weights, const char *name, const char *new_name) {
    TRY_STATUS();
    NamedTensor *entry = entry_named(weights, name);
    REQUIRE_GIVEN(new_name);
    if (!same_string(name, new_name)) safetensors_rename(&weights->contents, entry, new_name);
    return SJ_OK;
}

sj_status sj_weights_transpose(sj_weights *weights, const char *name) {
    TRY_STATUS();
    Stored *stored = entry_named(weights, name)->stored;
    REQUIRE(stored->rank == 2, SJ_ERROR_SHAPE, "the tensor '%s' has %d dimensions, so it is no matrix", name,
            stored->rank);
    int64_t rows = stored->sizes[0];
    stored->sizes[0] = stored->sizes[1];
    stored->sizes[1] = rows;
    stored->is_transposed = !stored->is_transposed;
    return SJ_OK;
}

sj_status sj_weights_ignore(sj_weights *weights, const char *name) {
    TRY_STATUS();
    entry_named(weights, name)->stored->is_ignored = true;
    return SJ_OK;
}
