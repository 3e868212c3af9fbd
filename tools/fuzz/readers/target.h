// What the libFuzzer targets share. `tools/dev readers` builds, seeds and runs them.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size); // NOLINT(readability-identifier-naming)

// libFuzzer saves the input of a process that aborts.
#define PROMISE(condition, ...) \
    ((condition) ? (void)0      \
                 : (fprintf(stderr, __VA_ARGS__), fprintf(stderr, "\nbroken: %s\n", #condition), abort()))

static inline Bytes copy_input(Arena *arena, const uint8_t *data, size_t size) {
    return (Bytes){arena_copy(arena, data, size), size};
}

static inline bool same_bytes(Bytes a, Bytes b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}
