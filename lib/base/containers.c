// Growable arrays, open-addressing hash tables and formatted text.
#include "lib/base/containers.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "lib/base/poison.h"

void *vec_make_room(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
    if (count >= *capacity) {
        REQUIRE(count < INT_MAX / 2, SJ_ERROR_UNSUPPORTED, "more than %d items in one list", count);
        int larger = MAX(4, 2 * count);
        char *moved = arena_allocate(arena, larger * item_size);
        poison(moved + count * item_size, (larger - count) * item_size);
        items = count ? memcpy(moved, items, count * item_size) : moved;
        *capacity = larger;
    }
    unpoison((char *)items + count * item_size, item_size);
    return items;
}

uint64_t hash_bytes(const void *bytes, size_t size) {
    return XXH3_64bits(bytes, size);
}

uint64_t hash_string(const char *text) {
    return hash_bytes(text, strlen(text));
}

typedef struct TableEntry {
    uint64_t hash;
    const void *member;
} TableEntry;

static bool never(const void *member, const void *key) {
    return false;
}

// The matching entry, or else the empty one where it belongs. Without `matches`, the hash alone decides.
static TableEntry *probe(const Table *table, uint64_t hash, TableMatch *matches, const void *key) {
    for (size_t i = hash;; i++) {
        TableEntry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->member || (entry->hash == hash && (!matches || matches(entry->member, key))))
            return entry;
    }
}

void *table_find(const Table *table, uint64_t hash, TableMatch *matches, const void *key) {
    return table->count ? (void *)probe(table, hash, matches, key)->member : NULL;
}

void table_add(Arena *arena, Table *table, uint64_t hash, const void *member) {
    if (2 * table->count >= table->capacity) {
        Table larger = {.count = table->count, .capacity = MAX(16, 2 * table->capacity)};
        larger.entries = NEW_ARRAY(arena, TableEntry, larger.capacity);
        for (size_t i = 0; i < table->capacity; i++)
            if (table->entries[i].member)
                *probe(&larger, table->entries[i].hash, never, NULL) = table->entries[i];
        *table = larger;
    }
    *probe(table, hash, never, NULL) = (TableEntry){hash, member};
    table->count++;
}

void table_clear(Table *table) {
    for (size_t i = 0; i < table->capacity; i++) table->entries[i].member = NULL;
    table->count = 0;
}

void *map_get(const Table *map, const void *key) {
    return table_find(map, hash_word(0, (uintptr_t)key), NULL, NULL);
}

void map_set(Arena *arena, Table *map, const void *key, const void *value) {
    uint64_t hash = hash_word(0, (uintptr_t)key);
    if (map_get(map, key))
        probe(map, hash, NULL, NULL)->member = value;
    else
        table_add(arena, map, hash, value);
}

static void text_add_list(Text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    char brief[128];
    size_t added = vsnprintf(brief, sizeof brief, format, again);
    va_end(again);
    if (text->length + added >= text->capacity) {
        size_t capacity = 2 * text->length + added + 1;
        text->characters = memcpy(arena_allocate(text->arena, capacity), text_string(text), text->length);
        text->capacity = capacity;
    }
    if (added < sizeof brief)
        memcpy(text->characters + text->length, brief, added + 1);
    else
        vsnprintf(text->characters + text->length, added + 1, format, arguments);
    text->length += added;
}

void text_add(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_add_list(text, format, arguments);
    va_end(arguments);
}

void text_add_real(Text *text, double value) {
    if (!isfinite(value)) {
        text_add(text, "%s", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }
    char digits[48];
    int decimals = 0;
    for (;; decimals++) {
        snprintf(digits, sizeof digits, "%.*e", decimals, value);
        if (strtod(digits, NULL) == value) break;
    }
    int exponent = (int)strtol(strchr(digits, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(digits, sizeof digits, "%.*f", MAX(1, decimals - exponent), value);
    char *comma = strchr(digits, ','); // the decimal point of some locales
    if (comma) *comma = '.';
    text_add(text, "%s", digits);
}

const char *text_string(const Text *text) {
    return text->characters ? text->characters : "";
}

const char *format(Arena *arena, const char *pattern, ...) {
    Text text = {arena};
    va_list arguments;
    va_start(arguments, pattern);
    text_add_list(&text, pattern, arguments);
    va_end(arguments);
    return text_string(&text);
}

bool same_string(const char *a, const char *b) {
    return a == b || (a && b && strcmp(a, b) == 0);
}
