#include "tests/support/headers.h"

#include <stdlib.h>
#include <string.h>

static void expand(Text *json, const char *at) {
    for (; *at; at++) {
        int dtype = *at == '<' ? (int)strcspn(at + 1, ",;") : 0;
        if (*at == '$')
            expand(json, "'flags':<BOOL,2;0,2>");
        else if (*at == '<')
            text_add(json, "{\"dtype\":\"%.*s\",\"shape\":[", dtype, at + 1),
                at += dtype + (at[dtype + 1] == ',');
        else if (*at == ';' || *at == '>')
            text_add(json, *at == ';' ? "],\"data_offsets\":[" : "]}");
        else if (*at == '%')
            text_add(json, "%c", (int)strtol((char[]){at[1], at[2], 0}, NULL, 16)), at += 2;
        else
            text_add(json, "%c", *at == '\'' ? '"' : *at);
    }
}

Bytes file_with_header(const char *text, size_t element_bytes) {
    Text json = {test_arena()};
    expand(&json, text);
    uint64_t length = json.length;
    Bytes file = {.size = sizeof length + length + element_bytes};
    file.data = arena_allocate(test_arena(), file.size);
    memcpy(mempcpy(file.data, &length, sizeof length), text_string(&json), length);
    return file;
}

Headers read_headers(void) {
    Headers headers = {0};
    char *rest = file_read(test_arena(), TESTS_DIRECTORY "/fixtures/headers.txt").data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (!*line || *line == '#') continue;
        size_t element_bytes = strtoul(strsep(&line, "|"), NULL, 10);
        const char *text = strsep(&line, "|");
        PUSH(test_arena(), headers, {text, line, file_with_header(text, element_bytes)});
    }
    return headers;
}
