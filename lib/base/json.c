#include "lib/base/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/strings.h"

typedef struct Reader {
    Arena *arena;
    const char *what, *start, *at;
} Reader;

static void expect(const Reader *reader, bool condition, const char *expected) {
    REQUIRE(condition, SJ_ERROR_IO, "%s is not valid JSON: expected %s at byte %td", reader->what, expected,
            reader->at - reader->start);
}

static char peek(Reader *reader) {
    while (*reader->at && strchr(" \t\r\n", *reader->at)) reader->at++;
    return *reader->at;
}

// With nothing before it.
static bool take(Reader *reader, const char *token) {
    const char *rest = after_prefix(reader->at, token);
    if (rest) reader->at = rest;
    return rest;
}

static bool take_next(Reader *reader, const char *token) {
    return peek(reader) && take(reader, token);
}

// Strings

// A unit of UTF-16, after its backslash.
static uint32_t read_unit(Reader *reader) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, *reader->at, sizeof letters - 1);
    if (letter) return reader->at++, meanings[letter - letters];
    char digits[5] = {0};
    expect(reader, take(reader, "u") && strspn(strncpy(digits, reader->at, 4), "0123456789abcdefABCDEF") == 4,
           "an escape");
    reader->at += 4;
    return strtoul(digits, NULL, 16);
}

static uint32_t read_character(Reader *reader) {
    Character character = character_at(reader->at);
    expect(reader, character.code >= ' ' && !is_surrogate(character.code), "UTF-8 or the end of the string");
    reader->at += character.length;
    if (character.code != '\\') return character.code;
    uint32_t code = read_unit(reader);
    if (code >> 10 == 0x36) {
        uint32_t trail = take(reader, "\\") ? read_unit(reader) : 0;
        expect(reader, trail >> 10 == 0x37, "the second of two surrogates");
        code = 0x10000 + ((code & 0x3ff) << 10 | (trail & 0x3ff));
    }
    expect(reader, code && !is_surrogate(code), "a character other than NUL");
    return code;
}

static const char *read_string(Reader *reader) {
    expect(reader, take_next(reader, "\""), "a string");
    const char *end = reader->at;
    while (*end && *end != '"') end += *end == '\\' && end[1] ? 2 : 1;
    char *text = arena_allocate(reader->arena, end - reader->at + 1), *out = text;
    while (!take(reader, "\"")) out = character_write(out, read_character(reader));
    return text;
}

// Values

static void read_digits(Reader *reader) {
    expect(reader, is_digit(*reader->at), "a digit");
    while (is_digit(*reader->at)) reader->at++;
}

static Json read_number(Reader *reader) {
    const char *start = reader->at;
    take(reader, "-");
    if (!take(reader, "0")) read_digits(reader);
    const char *integer_end = reader->at;
    if (take(reader, ".")) read_digits(reader);
    if (take(reader, "e") || take(reader, "E")) {
        if (!take(reader, "+")) take(reader, "-");
        read_digits(reader);
    }
    errno = 0;
    int64_t integer = strtoll(start, NULL, 10);
    return (Json){errno || reader->at != integer_end ? JSON_IS_OTHER : JSON_IS_INTEGER, .integer = integer};
}

static const char *read_key(Reader *reader, Table *keys) {
    const char *key = read_string(reader);
    REQUIRE(!table_find(keys, hash_string(key), (TableMatch *)same_string, key), SJ_ERROR_IO,
            "%s has a duplicate key: '%s'", reader->what, key);
    table_add(reader->arena, keys, hash_string(key), key);
    expect(reader, take_next(reader, ":"), "':'");
    return key;
}

static Json read_value(Reader *reader, int depth);

static Json read_nest(Reader *reader, bool is_object, int depth) {
    REQUIRE(depth < MAX_JSON_DEPTH, SJ_ERROR_IO, "%s is nested more than %d deep", reader->what,
            MAX_JSON_DEPTH);
    Json nest = {is_object ? JSON_IS_OBJECT : JSON_IS_ARRAY};
    Table keys = {0};
    while (!take_next(reader, is_object ? "}" : "]")) {
        expect(reader, !nest.items.count || take(reader, ","), is_object ? "',' or '}'" : "',' or ']'");
        const char *key = is_object ? read_key(reader, &keys) : NULL;
        PUSH(reader->arena, nest.items, read_value(reader, depth + 1));
        LAST(nest.items).key = key;
    }
    return nest;
}

static Json read_value(Reader *reader, int depth) {
    char next = peek(reader);
    if (take(reader, "{") || take(reader, "[")) return read_nest(reader, next == '{', depth);
    if (next == '"') return (Json){JSON_IS_STRING, .text = read_string(reader)};
    if (next == '-' || is_digit(next)) return read_number(reader);
    if (take(reader, "null")) return (Json){JSON_IS_NULL};
    expect(reader, take(reader, "true") || take(reader, "false"), "a value");
    return (Json){JSON_IS_OTHER};
}

Json json_read(Arena *arena, const char *what, const char *text, size_t size) {
    Reader reader = {arena, what, text, text};
    Json value = read_value(&reader, 0);
    expect(&reader, !peek(&reader) && reader.at == text + size, "the end");
    return value;
}

Json json_member(Json object, const char *key) {
    FOR_EACH (member, object.items)
        if (same_string(member->key, key)) return *member;
    return (Json){JSON_IS_NULL};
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
