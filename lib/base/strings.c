#include "lib/base/strings.h"

#include <inttypes.h>
#include <string.h>

enum { STRAY_BYTES = 0xdc00, LAST_CODE = 0x10ffff };

const char *after_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

const char *without_prefix(const char *text, const char *prefix) {
    const char *rest = after_prefix(text, prefix);
    return rest ? rest : text;
}

bool is_among(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; length && (at = strstr(at, word)); at += length)
        if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' ')) return true;
    return false;
}

const char *integers_text(Arena *arena, const int64_t *integers, int count) {
    Text text = {arena};
    for (int i = 0; i < count; i++) text_add(&text, "%s%" PRId64, i ? ", " : "", integers[i]);
    return text_string(&text);
}

// UTF-8

static int encoded_length(uint32_t code) {
    return code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
}

static bool is_stray(uint32_t code) {
    return code >= STRAY_BYTES + 0x80 && code <= STRAY_BYTES + 0xff;
}

Character character_at(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    if (*bytes < 0x80) return (Character){*bytes, 1};
    const Character stray = {STRAY_BYTES + *bytes, 1};
    if (*bytes < 0xc0 || *bytes >= 0xf8) return stray;
    int length = *bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : 4;
    uint32_t code = *bytes & 0x7f >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) return stray;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool is_valid = encoded_length(code) == length && !is_surrogate(code) && code <= LAST_CODE;
    return is_valid ? (Character){code, length} : stray;
}

char *character_write(char *out, uint32_t code) {
    int trailing = is_stray(code) ? 0 : encoded_length(code) - 1;
    *out++ = (char)((trailing ? 0xff80 >> trailing : 0) | code >> 6 * trailing);
    while (trailing--) *out++ = (char)(0x80 | (code >> 6 * trailing & 0x3f));
    return out;
}

bool is_visible(Character character) {
    static const struct {
        uint32_t first, last;
    } hidden[] = {
        {0, 0x1f},        {0x7f, 0xa0},     // controls, and the no-break space
        {0x2000, 0x200f}, {0x2028, 0x202f}, // other spaces, line separators, and marks of direction
        {0x205f, 0x206f}, {0xd800, 0xdfff}, {0xfeff, 0xfeff}, {0xfffe, 0xffff},
    };
    for (int i = 0; i < COUNT_OF(hidden) && hidden[i].first <= character.code; i++)
        if (character.code <= hidden[i].last) return false;
    return true;
}

// Names

static bool is_whole(Character character) {
    return !is_stray(character.code);
}

static const char *escaped(Arena *arena, const char *text, bool is_kept(Character)) {
    Text out = {arena};
    const char *run = text; // of characters that are kept
    for (Character c; (c = character_at(text)).code; text += c.length) {
        if (is_kept(c)) continue;
        text_add(&out, c.code < 0x100 ? "%.*s\\x%02x" : "%.*s\\u%04x", (int)(text - run), run, c.code);
        run = text + c.length;
    }
    text_add(&out, "%s", run);
    return text_string(&out);
}

const char *as_utf8(Arena *arena, const char *text) {
    return escaped(arena, text, is_whole);
}

const char *as_visible(Arena *arena, const char *text) {
    return escaped(arena, text, is_visible);
}

const char *as_identifier(Arena *arena, const char *text) {
    char *name = arena_allocate(arena, strlen(text) + 2), *end = name;
    if (!*text || is_digit(*text)) *end++ = '_';
    for (Character c; (c = character_at(text)).code; text += c.length) {
        bool is_kept = c.code < 0x80 ? is_letter(*text) || is_digit(*text) : is_visible(c);
        end = character_write(end, is_kept ? c.code : '_');
    }
    return name;
}
