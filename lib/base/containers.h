// Growable arrays, hash tables and strings, all in an arena. A zeroed container is empty.
#pragma once

#include "lib/base/memory.h"

#define Vec(Type)            \
    struct {                 \
        Type *items;         \
        int count, capacity; \
    }

// Returns `items`, moved if there was no room for one more.
void *vec_make_room(Arena *arena, void *items, int count, int *capacity, size_t item_size);

#define PUSH(arena, vec, ...)                                                                          \
    do {                                                                                               \
        __typeof__(*(vec).items) pushed_ = __VA_ARGS__;                                                \
        (vec).items = vec_make_room(arena, (vec).items, (vec).count, &(vec).capacity, sizeof pushed_); \
        (vec).items[(vec).count++] = pushed_;                                                          \
    } while (0)

#define LAST(vec) ((vec).items[(vec).count - 1])

// `item` points at each element of anything with `items` and `count`, which must not grow meanwhile.
#define FOR_EACH(item, vec) \
    for (__typeof__(&*(vec).items) item = (vec).items; item && item < (vec).items + (vec).count; item++)

uint64_t hash_bytes(const void *bytes, size_t size);
uint64_t hash_string(const char *text);

// A bijection in `word`, so distinct words under one seed never collide.
static inline uint64_t hash_word(uint64_t seed, uint64_t word) {
    uint64_t mixed = ((seed << 23 | seed >> 41) ^ word) * 0x9e3779b97f4a7c15U;
    return mixed ^ mixed >> 32;
}

// A set of non-NULL pointers, found by a hash and a comparison.
typedef struct Table {
    struct TableEntry *entries;
    size_t count, capacity;
} Table;

typedef bool TableMatch(const void *member, const void *key);

void *table_find(const Table *table, uint64_t hash, TableMatch *matches, const void *key);
void table_add(Arena *arena, Table *table, uint64_t hash, const void *member);
void table_clear(Table *table); // keeps its room

// A table used as a map from pointers to non-NULL pointers. map_get gives NULL for a missing key.
void *map_get(const Table *map, const void *key);
void map_set(Arena *arena, Table *map, const void *key, const void *value);

typedef struct Text {
    Arena *arena;
    char *characters;
    size_t length, capacity;
} Text;

PRINTF_LIKE(2) void text_add(Text *text, const char *format, ...);
// The shortest digits that read back as the same double, as Python writes them: "1.0", "1e-08", "inf".
void text_add_real(Text *text, double value);
const char *text_string(const Text *text);

PRINTF_LIKE(2) const char *format(Arena *arena, const char *pattern, ...);
bool same_string(const char *a, const char *b); // either may be NULL
