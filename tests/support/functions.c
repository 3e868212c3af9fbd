#include "tests/support/functions.h"

#include <stdlib.h>
#include <string.h>

sj_function *function_with(sj_traced_fn *fn, void *user, const sj_jit_options *options) {
    sj_function *function = sj_jit(test_context(), fn, user, options);
    cr_assert(function, "%s", sj_last_error());
    keep_object((void (*)(void *))sj_function_destroy, function);
    return function;
}

const char *keep_text(char *text) {
    cr_assert(text, "%s", sj_last_error());
    keep_object(free, text);
    return text;
}

static char logged[1 << 16];

static void gather(const char *topic, const char *message, void *user) {
    size_t length = strlen(logged);
    snprintf(logged + length, sizeof logged - length, "[%s] %s\n", topic, message);
}

const char *capture_log(const char *topics) {
    ASSERT_OK(sj_context_set_log(test_context(), topics, gather, NULL));
    return logged;
}

int count_pieces(const char *text, const char *piece) {
    int count = 0;
    for (; (text = strstr(text, piece)); text++) count++;
    return count;
}
