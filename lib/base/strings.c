// String helpers that ignore the locale: prefixes, UTF-8 and UTF-16, and the escaping of names.
#include "lib/base/strings.h"

#include <errno.h>
#include <iconv.h>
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

// Encodings

static void close_converter(void *converter) {
    iconv_close(converter);
}

// Converts as much as is valid and fits. Gives the bytes that it read, and moves `out` past those it wrote.
static size_t convert(const char *from, const void *bytes, size_t size, const char *to, char **out,
                      size_t room) {
    iconv_t converter = iconv_open(to, from);
    REQUIRE((intptr_t)converter != -1, errno == ENOMEM ? SJ_ERROR_MEMORY : SJ_ERROR_UNSUPPORTED,
            "cannot convert %s to %s: %s", from, to, errno == ENOMEM ? "out of memory" : strerror(errno));
    DEFER(close_converter, converter);
    size_t left = size;
    iconv(converter, (char **)&bytes, &left, out, &room);
    return size - left;
}

static bool is_stray(uint32_t code) {
    return code >= STRAY_BYTES + 0x80 && code <= STRAY_BYTES + 0xff;
}

Character character_at(const char *text) {
    uint32_t byte = (unsigned char)*text, code = 0;
    if (byte < 0x80) return (Character){byte, 1};
    size_t length =
        convert("UTF-8", text, strnlen(text, 4), "WCHAR_T", &(char *){(char *)&code}, sizeof code);
    return length && code <= LAST_CODE ? (Character){code, (int)length} : (Character){STRAY_BYTES + byte, 1};
}

char *character_write(char *out, uint32_t code) {
    if (code < 0x80 || is_stray(code))
        *out++ = (char)code;
    else if (code <= LAST_CODE)
        convert("WCHAR_T", &code, sizeof code, "UTF-8", &out, 4);
    return out;
}

Bytes decode_text(Arena *arena, const char *name, Bytes bytes) {
    if (bytes.size >= 3 && memcmp(bytes.data, "\xef\xbb\xbf", 3) == 0)
        return (Bytes){bytes.data + 3, bytes.size - 3};
    if (bytes.size < 2 || (memcmp(bytes.data, "\xff\xfe", 2) != 0 && memcmp(bytes.data, "\xfe\xff", 2) != 0))
        return bytes;
    size_t room = bytes.size / 2 * 3;
    char *text = arena_allocate(arena, room + 1), *end = text;
    size_t valid = convert("UTF-16", bytes.data, bytes.size, "UTF-8", &end, room);
    REQUIRE(valid == bytes.size, SJ_ERROR_IO, "%s starts as UTF-16, but is none from byte %zu", name, valid);
    return (Bytes){text, end - text};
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
