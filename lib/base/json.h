// JSON, which Jansson reads and writes.
//
// Jansson ignores some allocations that fail, and then drops a character from a string and reports success.
// So while it reads, its memory comes from an arena, where running out is a failure like any other. When it
// writes, it is given its buffer.
#pragma once

#include <jansson.h>

#include "lib/base/file.h"

// The tree belongs to the arena, and must be neither changed nor released. Anything but JSON in UTF-8 is an
// SJ_ERROR_IO, whose message calls the text `what`.
const json_t *json_read(Arena *arena, const char *what, Bytes text);

// A place in a text whose tree would be too large, from which values are read one at a time.
typedef struct JsonCursor {
    const char *what;
    Bytes text;
    size_t position;
} JsonCursor;

// Passes over white space, and gives the next character, or 0 at the end.
char json_peek(JsonCursor *cursor);
// The next value, whose tree may take at most `most_bytes`.
const json_t *json_take(Arena *arena, JsonCursor *cursor, size_t most_bytes);
// In an object of which `count` members have been read: the next key, after which the caller reads its value.
// Gives NULL after the closing brace.
const char *json_take_key(Arena *arena, JsonCursor *cursor, int count);
void json_expect_end(JsonCursor *cursor);

// A string's text, with "\x00" for each NUL in it; NULL for any other value.
const char *json_text(Arena *arena, const json_t *value);

// Takes over a value that Jansson has just made, which is NULL if memory has run out.
json_t *json_own(Arena *arena, json_t *value);
// For what Jansson gives after adding a value, all of whose strings are UTF-8.
void json_check(int status);
const char *json_as_text(Arena *arena, const json_t *value, size_t flags);
