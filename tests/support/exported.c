#include "tests/support/exported.h"

#include <string.h>

sj_function *function_to_export(sj_traced_fn *fn, void *user) {
    sj_function *function = sj_jit(test_context(), fn, user, NULL);
    cr_assert(function, "%s", sj_last_error());
    keep_object((void (*)(void *))sj_function_destroy, function);
    return function;
}

void assert_needs_only(const char *object, const char *allowed) {
    char *rest = (char *)assert_succeeds(shell("nm --undefined-only --just-symbols %s", object));
    for (const char *symbol; *(symbol = strsep(&rest, "\n"));)
        cr_expect(strstr(format(test_arena(), " %s ", allowed), format(test_arena(), " %s ", symbol)),
                  "%s needs %s", object, symbol);
}

Safetensors test_safetensors(const char *name) {
    return safetensors_load(test_arena(), test_path(name));
}
