// oneDNN's f32 product, which `tools/dev bench` builds into a module of its own, so that nothing else needs
// oneDNN. $STEPJIT_ONEDNN is that module's path.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// c[m, n] = a[m, k] b[k, n]. Each is dense, and by rows unless it is transposed.
typedef struct Matrices {
    const float *a, *b;
    float *c;
    int64_t m, k, n;
    bool a_transposed, b_transposed;
} Matrices;

// The module's one symbol, named "onednn". The library has two products, and either may be the faster.
typedef struct OneDnn {
    const char *(*version)(void);
    void (*sgemm)(void *matrices);
    void *(*primitive_create)(const Matrices *matrices);
    void (*primitive_run)(void *primitive);
    void (*primitive_destroy)(void *primitive);
} OneDnn;
