// What page.html calls. The module imports nothing, and JavaScript puts the data into its memory.
#include "spirals.h"

#define EXPORT(name) __attribute__((export_name(#name))) name

// All that a step needs of a C library. Each is one instruction of WebAssembly.
void *memcpy(void *to, const void *from, size_t size) {
    return __builtin_memcpy(to, from, size);
}

void *memset(void *to, int byte, size_t size) {
    return __builtin_memset(to, byte, size);
}

static spirals_state state;
static char workspace[SPIRALS_WORKSPACE_BYTES];
static sjx_error error;

const char *EXPORT(last_error)(void) {
    return error.message;
}

// The page may grow the memory and use all from here on.
void *EXPORT(free_memory)(void) {
    extern char __heap_base[];
    return __heap_base;
}

sjx_status EXPORT(reset)(void) {
    return spirals_reset(&state, &error);
}

sjx_status EXPORT(train)(int count, const float *points, const uint8_t *arms, float *loss, uint8_t *guesses) {
    spirals_args args = spirals_defaults();
    args.count = count, args.points = points, args.arms = arms, args.loss = loss, args.guesses = guesses;
    return spirals_run(&state, &args, workspace, sizeof workspace, &error);
}
