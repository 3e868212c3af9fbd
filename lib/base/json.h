// JSON in an arena.
//
// Jansson writes ours, but ignores some allocations that fail. It then drops a character from a name that it
// reads, or a whole key from the text that it makes, and reports success. So it reads nothing, and is given
// its buffer.
#pragma once

#include <jansson.h>

#include "lib/base/containers.h"

typedef struct Json {
    enum { JSON_IS_NULL, JSON_IS_INTEGER, JSON_IS_STRING, JSON_IS_ARRAY, JSON_IS_OBJECT, JSON_IS_OTHER } kind;
    const char *key; // of a member of an object
    const char *text;
    int64_t integer;
    Vec(struct Json) items;
} Json;

enum { MAX_JSON_DEPTH = 64 };

// `text` has a NUL after its `size` bytes. Refuses, with SJ_ERROR_IO, all that is not JSON in UTF-8, as well
// as a NUL in a string and a repeated key. The message calls the text `what`.
Json json_read(Arena *arena, const char *what, const char *text, size_t size);
// Null if there is no such member, or if this is no object.
Json json_member(Json object, const char *key);

// Takes over a value that Jansson has just made, which is NULL if memory has run out.
json_t *json_own(Arena *arena, json_t *value);
// For what Jansson gives after adding a value, all of whose strings are UTF-8.
void json_check(int status);
const char *json_as_text(Arena *arena, const json_t *value, size_t flags);
