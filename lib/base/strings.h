// Looking into strings, whatever the locale, and making a user's names fit for where they are written.
//
// A name is any bytes: it need not be UTF-8, and may hold what ends a line.
#pragma once

#include "lib/base/containers.h"
#include "lib/base/file.h"

static inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool is_letter(char c) {
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

// What follows `prefix`, or NULL if the text does not start with it.
const char *after_prefix(const char *text, const char *prefix);
// The same, or else the whole text.
const char *without_prefix(const char *text, const char *prefix);
// `words` has spaces between them.
bool is_among(const char *words, const char *word);
const char *integers_text(Arena *arena, const int64_t *integers, int count); // "512, 784"

// A byte that is no part of valid UTF-8 has the code of a lone surrogate, as in Python's file names.
typedef struct Character {
    uint32_t code;
    int length; // in bytes
} Character;

Character character_at(const char *text);
// Writes up to 4 bytes of UTF-8, and gives their end. It writes none for a code that is no character.
char *character_write(char *out, uint32_t code);
// A text file's contents in UTF-8, without a byte order mark. One that starts with UTF-16's is converted.
Bytes decode_text(Arena *arena, const char *name, Bytes bytes);
// False for a stray byte, and for what controls, breaks a line or shows as nothing or as a mere space.
bool is_visible(Character character);

// With Python's escape for each stray byte, as "\udcff", since JSON and XML have no place for them.
const char *as_utf8(Arena *arena, const char *text);
// With Python's escape for all that is not visible, and so on one line.
const char *as_visible(Arena *arena, const char *text);
// With underscores for the characters that a name in Python cannot have, and before a leading digit.
const char *as_identifier(Arena *arena, const char *text);
