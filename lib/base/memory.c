// Allocation that fails by unwinding, and arenas.
#include "lib/base/memory.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "lib/base/poison.h"

enum { SMALLEST_BLOCK = 4 << 10, LARGEST_BLOCK = 256 << 10, HUGE_PAGE = 2 << 20 };

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    bool is_huge_page; // else it is from malloc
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

// Faulting a large arena in a small page at a time would cost as much as all the work on a graph. May give
// NULL.
static ArenaBlock *map_huge_page(void) {
    char *room = mmap(NULL, 2 * HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) return NULL;
    size_t before = -(uintptr_t)room % HUGE_PAGE;
    if (before) munmap(room, before);
    munmap(room + before + HUGE_PAGE, HUGE_PAGE - before);
    madvise(room + before, HUGE_PAGE, MADV_HUGEPAGE);
    return (ArenaBlock *)(room + before);
}

static void add_block(Arena *arena, size_t at_least) {
    bool is_large = arena->reserved > LARGEST_BLOCK && at_least <= HUGE_PAGE - sizeof(ArenaBlock);
    ArenaBlock *huge_page = is_large && !IS_SANITIZED ? map_huge_page() : NULL; // ASan tracks only malloc
    size_t usual = MIN(MAX(arena->reserved, SMALLEST_BLOCK), LARGEST_BLOCK);
    size_t bytes = huge_page ? HUGE_PAGE - sizeof *huge_page : MAX(at_least, usual);
    ArenaBlock *block = huge_page ? huge_page : allocate(sizeof *block + bytes);
    block->is_huge_page = huge_page;
    block->next = arena->blocks;
    arena->blocks = block;
    arena->cursor = block->bytes;
    arena->limit = block->bytes + bytes;
    arena->reserved += bytes;
    poison(block->bytes, bytes);
}

static void *take(Arena *arena, size_t bytes) {
    REQUIRE(bytes <= PTRDIFF_MAX / 2, SJ_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    size_t room = round_up((int64_t)bytes + RED_ZONE, alignof(max_align_t));
    if (!arena->cursor || room > (size_t)(arena->limit - arena->cursor)) add_block(arena, room);
    void *memory = arena->cursor;
    arena->cursor += room;
    unpoison(memory, bytes);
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
        if (block->is_huge_page)
            munmap(block, HUGE_PAGE);
        else
            free(block);
    }
    *arena = (Arena){0};
}
