// STEPJIT_THOROUGH=1 has the tests take every case on every CPU, which takes minutes. Without it they take a
// slice of those, which follows from STEPJIT_SLICE, a number.
#pragma once

#include <stdbool.h>
#include <stdlib.h>

#include "lib/base/containers.h"

static inline bool is_thorough(void) {
    return getenv("STEPJIT_THOROUGH");
}

static inline uint64_t slice_number(void) {
    const char *slice = getenv("STEPJIT_SLICE");
    return slice ? strtoull(slice, NULL, 10) : 0;
}

// Whether the run takes this case, as it does one in `share` of them.
static inline bool is_in_slice(const char *name, int share) {
    return is_thorough() || (hash_string(name) + slice_number()) % share == 0;
}
