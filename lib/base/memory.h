// All of the library's own allocation. Nothing here returns NULL: running out of memory is a failure.
#pragma once

#include "lib/base/error.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define SWAP(a, b)                 \
    do {                           \
        __typeof__(a) held_ = (a); \
        (a) = (b);                 \
        (b) = held_;               \
    } while (0)

enum { CACHE_LINE = 64 };

static inline int64_t ceil_div(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline int64_t gcd(int64_t a, int64_t b) {
    return b ? gcd(b, a % b) : a;
}

static inline int64_t round_up(int64_t value, int64_t multiple) {
    return ceil_div(value, multiple) * multiple;
}

// Release these with free().
void *allocate(size_t bytes); // not cleared
void *allocate_zeroed(size_t bytes);
char *duplicate_string(const char *text);

// Memory that is freed all at once. A zeroed Arena is empty.
typedef struct Arena {
    struct ArenaBlock *blocks;
    struct ArenaOwned *owned;
    char *cursor, *limit;
    size_t reserved;
} Arena;

// Zeroed, and aligned for any scalar.
void *arena_allocate(Arena *arena, size_t bytes);
void *arena_copy(Arena *arena, const void *source, size_t bytes);
char *arena_string(Arena *arena, const char *text);
// The arena releases `object` when it is freed, or at once if this fails.
void arena_own(Arena *arena, void (*release)(void *object), void *object);
void arena_free(Arena *arena);

#define NEW(arena, Type, ...) ((Type *)arena_copy(arena, &(Type){__VA_ARGS__}, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_allocate(arena, sizeof(Type) * (size_t)(count)))
#define ARENA_OWN(arena, release, object) arena_own(arena, (void (*)(void *))(release), object)

// Declares `Arena *name`, which lasts to the end of the block.
#define SCRATCH_ARENA(name)    \
    Arena *name = &(Arena){0}; \
    DEFER(arena_free, name)
