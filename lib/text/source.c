#include "lib/text/source.h"

#include <regex.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "lib/base/strings.h"
#include "lib/text/text.h"

enum { LONGEST_LOG_PREFIX = 511 };

// As in "[rank0]:V1225 05:48:04.391000 11503 torch/_dynamo/output_graph.py:2936] [0/0] [__graph_code]", and
// before PyTorch 2.3 "[2023-10-04 12:00:00,123] [0/0] torch._dynamo.output_graph.__graph_code: [DEBUG]".
// Before that may come the marks of a quoted reply, or the time that a CI service puts on each line.
static const char LOG_PREFIX[] =
    "^ *(> ?)*([0-9-]{10}T[0-9:.]+Z )?(\\[rank[0-9]+\\]: ?)?("
    "[VDIWEC][0-9]{4} [0-9:.]+ +[0-9]+ [^]]*\\]( \\[[0-9!/_-]+\\])?( \\[__[a-z_]+\\])?|"
    "\\[[0-9-]+ [0-9:,.]+\\]( \\[[0-9/_]+\\])? [A-Za-z0-9_.]+: \\[[A-Z]+\\]|"
    "(DEBUG|INFO|WARNING):[A-Za-z0-9_.]+:)?";

int source_line(Source *source, const char *at) {
    for (; source->counted < at; source->counted++) source->line += *source->counted == '\n';
    while (source->counted > at) source->line -= *--source->counted == '\n';
    return source->line;
}

const char *line_start(const Source *source, const char *at) {
    while (at > source->text && at[-1] != '\n') at--;
    return at;
}

const char *after_blanks(const char *at) {
    return at + strspn(at, (char[]){' ', '\t', LOG_MARK, 0});
}

int line_length(const char *at) {
    int length = (int)strcspn(at, "\n");
    while (length && (at[length - 1] == ' ' || at[length - 1] == '\t')) length--;
    return length;
}

void source_replace(Source *source, char *text) {
    *source = (Source){source->name, text, text, 1};
}

void source_fail(Source *source, const char *at, const char *format, ...) {
    int column = 1;
    for (const char *c = at; c > source->text && c[-1] != '\n'; c--) column += (c[-1] & 0xc0) != 0x80;
    char message[ERROR_MESSAGE_CAPACITY];
    int length =
        snprintf(message, sizeof message, "%.300s:%d:%d: ", source->name, source_line(source, at), column);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof message - length, format, arguments);
    va_end(arguments);
    fail_verbatim(SJ_ERROR_IO, message);
}

static bool skip(const char **at, const char *end, const char *sequence) {
    size_t length = strlen(sequence);
    bool found = **at == *sequence && (size_t)(end - *at) >= length && memcmp(*at, sequence, length) == 0;
    if (found) *at += length;
    return found;
}

static void copy_visible(Source *source, const char *at, const char *end) {
    char *out = source->text;
    while (at < end) {
        if (skip(&at, end, "\xef\xbb\xbf") || skip(&at, end, "\xe2\x80\x8b")) continue; // of zero width
        if (skip(&at, end, "\x1b")) { // a colour, up to its final letter
            if (at == end || !skip(&at, end, "[")) continue;
            while (at < end && *at >= '0' && *at <= '?') at++;
            at += at < end && *at >= '@';
        } else if (skip(&at, end, "\r\n") || skip(&at, end, "\r")) {
            *out++ = '\n';
        } else if (skip(&at, end, "\xc2\xa0") || skip(&at, end, "\f")) { // web pages indent with the former
            *out++ = ' ';
        } else {
            EXPECT(*at, source, out, "this is not a graph's text: it holds a NUL byte");
            *out++ = *at++;
        }
    }
    if (out == source->text || out[-1] != '\n') *out = '\n';
}

static regex_t *compile_pattern(Arena *arena, const char *text) {
    regex_t *pattern = NEW_ARRAY(arena, regex_t, 1);
    REQUIRE(regcomp(pattern, text, REG_EXTENDED) == 0, SJ_ERROR_MEMORY, "out of memory");
    ARENA_OWN(arena, regfree, pattern);
    return pattern;
}

// Compiling the pattern takes longer than reading a short graph, and most texts have no line that it might
// match.
static void blank_log_prefixes(Arena *arena, Source *source) {
    const regex_t *pattern = NULL;
    for (char *line = source->text, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (!strchr("[VDIWEC>2", line[strspn(line, " ")])) continue;
        if (!pattern) pattern = compile_pattern(arena, LOG_PREFIX);
        char start[LONGEST_LOG_PREFIX + 1] = {0};
        memcpy(start, line, MIN(end - line, LONGEST_LOG_PREFIX));
        regmatch_t match;
        if (regexec(pattern, start, 1, &match, 0) != 0 || !match.rm_eo) continue;
        memset(line, ' ', match.rm_eo);
        *line = LOG_MARK;
    }
}

Source *source_create(Arena *arena, const char *name, Bytes bytes) {
    REQUIRE(bytes.size <= MAX_TEXT_BYTES, SJ_ERROR_UNSUPPORTED, "%s: a graph's text may be at most 1 GiB",
            name);
    Bytes decoded = decode_text(arena, name, bytes);
    char *text = arena_allocate(arena, decoded.size + 2);
    Source *source = NEW(arena, Source, name, text, text, 1);
    copy_visible(source, decoded.data, decoded.data + decoded.size);
    blank_log_prefixes(arena, source);
    return source;
}
