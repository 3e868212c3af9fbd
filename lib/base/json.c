// Reads and writes JSON with Jansson.
#include "lib/base/json.h"

#include <string.h>

#include "lib/base/containers.h"

// Jansson has one allocator for the whole process. Ours passes on all requests but those of a thread that is
// in json_take, so the program may use Jansson too.

typedef struct Reading {
    Arena *arena;
    const JsonCursor *cursor;
    size_t room; // in bytes
} Reading;

static _Thread_local Reading *reading;
static json_malloc_t outer_malloc;
static json_free_t outer_free;

static void *take_memory(size_t bytes) {
    if (!reading) return outer_malloc(bytes);
    REQUIRE(bytes <= reading->room, SJ_ERROR_IO, "%s has a value at byte %zu that is too large to read",
            reading->cursor->what, reading->cursor->position);
    reading->room -= bytes;
    return arena_allocate(reading->arena, bytes);
}

static void return_memory(void *memory) {
    if (!reading) outer_free(memory);
}

static void install_allocator(void) {
    json_get_alloc_funcs(&outer_malloc, &outer_free);
    json_set_alloc_funcs(take_memory, return_memory);
}

static bool is_allocator_ours(void) {
    json_malloc_t current;
    json_get_alloc_funcs(&current, NULL);
    return current == take_memory;
}

// For when this library is unloaded and Jansson is not.
__attribute__((destructor)) static void remove_allocator(void) {
    if (is_allocator_ours()) json_set_alloc_funcs(outer_malloc, outer_free);
}

static void stop_reading(void *unused) {
    reading = NULL;
}

// Reading

static void expect(const JsonCursor *cursor, bool condition, const char *expected) {
    REQUIRE(condition, SJ_ERROR_IO, "%s is not valid JSON: expected %s at byte %zu", cursor->what, expected,
            cursor->position);
}

char json_peek(JsonCursor *cursor) {
    cursor->position += strspn(cursor->text.data + cursor->position, " \t\r\n");
    return cursor->text.data[cursor->position];
}

static bool accept(JsonCursor *cursor, char token) {
    return json_peek(cursor) == token && ++cursor->position;
}

const json_t *json_take(Arena *arena, JsonCursor *cursor, size_t most_bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_allocator);
    reading = &(Reading){arena, cursor, most_bytes};
    DEFER(stop_reading, NULL);
    json_error_t error;
    json_t *value = json_loadb(cursor->text.data + cursor->position, cursor->text.size - cursor->position,
                               JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &error);
    if (value && !is_allocator_ours()) { // the program has set its own since
        reading = NULL;
        json_own(arena, value);
    }
    cursor->position += error.position;
    REQUIRE(value, SJ_ERROR_IO, "%s is not valid JSON: %s, at byte %zu", cursor->what, error.text,
            cursor->position);
    return value;
}

const char *json_take_key(Arena *arena, JsonCursor *cursor, int count) {
    if (!count) expect(cursor, accept(cursor, '{'), "'{'");
    if (accept(cursor, '}')) return NULL;
    expect(cursor, !count || accept(cursor, ','), "',' or '}'");
    expect(cursor, json_peek(cursor) == '"', "a string");
    const char *key = json_text(arena, json_take(arena, cursor, SIZE_MAX));
    expect(cursor, accept(cursor, ':'), "':'");
    return key;
}

void json_expect_end(JsonCursor *cursor) {
    expect(cursor, !json_peek(cursor) && cursor->position == cursor->text.size, "the end");
}

const json_t *json_read(Arena *arena, const char *what, Bytes text) {
    JsonCursor cursor = {what, text};
    const json_t *value = json_take(arena, &cursor, SIZE_MAX);
    json_expect_end(&cursor);
    return value;
}

const char *json_text(Arena *arena, const json_t *value) {
    const char *part = json_string_value(value);
    if (!part || strlen(part) == json_string_length(value)) return part;
    Text text = {arena};
    for (const char *end = part + json_string_length(value); part <= end; part += strlen(part) + 1)
        text_add(&text, "%s%s", part, part + strlen(part) < end ? "\\x00" : "");
    return text_string(&text);
}

// Writing

void json_check(int status) {
    REQUIRE(status == 0, SJ_ERROR_MEMORY, "out of memory while writing JSON");
}

json_t *json_own(Arena *arena, json_t *value) {
    json_check(!value);
    ARENA_OWN(arena, json_decref, value);
    return value;
}

const char *json_as_text(Arena *arena, const json_t *value, size_t flags) {
    size_t size = json_dumpb(value, NULL, 0, flags);
    char *text = arena_allocate(arena, size + 1);
    json_check(!size || json_dumpb(value, text, size, flags) != size);
    return text;
}
