// Reads an option struct that may come from an older or a newer version of the headers.
#include "lib/base/options.h"

#include <string.h>

#include "lib/base/memory.h"

void *options_read(void *options, size_t size, const void *given) {
    if (!given) return options;
    size_t given_size = *(const size_t *)given;
    REQUIRE(given_size >= sizeof given_size && given_size <= 4096, SJ_ERROR_ARGUMENT,
            "the options' `size` is %zu; fill them in with their macro", given_size);
    for (size_t i = size; i < given_size; i++)
        REQUIRE(!((const char *)given)[i], SJ_ERROR_UNSUPPORTED,
                "an option is set that this version of stepjit lacks");
    return memcpy(options, given, MIN(size, given_size));
}
