#include "lib/base/memory.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_BLOCK = 4 << 10, LARGEST_BLOCK = 1 << 20 };

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    alignas(max_align_t) char bytes[];
} ArenaBlock;

typedef struct ArenaOwned {
    struct ArenaOwned *next;
    void (*release)(void *object);
    void *object;
} ArenaOwned;

void *allocate(size_t bytes) {
    void *memory = bytes <= PTRDIFF_MAX ? malloc(bytes ? bytes : 1) : NULL;
    REQUIRE(memory, SJ_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    return memory;
}

void *allocate_zeroed(size_t bytes) {
    return memset(allocate(bytes), 0, bytes);
}

char *duplicate_string(const char *text) {
    size_t bytes = strlen(text) + 1;
    return memcpy(allocate(bytes), text, bytes);
}

static void add_block(Arena *arena, size_t at_least) {
    size_t usual = MIN(MAX(arena->reserved, SMALLEST_BLOCK), LARGEST_BLOCK);
    size_t bytes = MAX(at_least, usual);
    ArenaBlock *block = allocate(sizeof *block + bytes);
    block->next = arena->blocks;
    arena->blocks = block;
    arena->cursor = block->bytes;
    arena->limit = block->bytes + bytes;
    arena->reserved += bytes;
}

static void *take(Arena *arena, size_t bytes) {
    REQUIRE(bytes <= PTRDIFF_MAX / 2, SJ_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    bytes = round_up((int64_t)bytes, alignof(max_align_t));
    if (!arena->cursor || bytes > (size_t)(arena->limit - arena->cursor)) add_block(arena, bytes);
    void *memory = arena->cursor;
    arena->cursor += bytes;
    return memory;
}

void *arena_allocate(Arena *arena, size_t bytes) {
    return memset(take(arena, bytes), 0, bytes);
}

void *arena_copy(Arena *arena, const void *source, size_t bytes) {
    void *copy = take(arena, bytes);
    return bytes ? memcpy(copy, source, bytes) : copy;
}

char *arena_string(Arena *arena, const char *text) {
    return arena_copy(arena, text, strlen(text) + 1);
}

void arena_own(Arena *arena, void (*release)(void *object), void *object) {
    ON_FAILURE(release, object);
    arena->owned = NEW(arena, ArenaOwned, arena->owned, release, object);
}

void arena_free(Arena *arena) {
    for (const ArenaOwned *owned = arena->owned; owned; owned = owned->next) owned->release(owned->object);
    for (ArenaBlock *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (Arena){0};
}
