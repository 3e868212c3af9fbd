// The text of a graph, freed of what terminals, logs and editors add to it.
#pragma once

#include "lib/base/containers.h"

typedef struct Source {
    const char *name;
    // UTF-8 with "\n" after every line and a NUL at the end. Lines and visible columns are as they were: the
    // prefix of a log line has become spaces, behind one LOG_MARK.
    char *text;
    // How far source_line has counted
    const char *counted;
    int line;
} Source;

enum { LOG_MARK = '\f' };

Source *source_create(Arena *arena, const char *name, const char *bytes, size_t size);

// Cheap for places that come in order.
int source_line(Source *source, const char *at);

// Fails with "name:line:column: message".
PRINTF_LIKE(3) _Noreturn void source_fail(Source *source, const char *at, const char *format, ...);
#define EXPECT(condition, source, at, ...) ((condition) ? (void)0 : source_fail(source, at, __VA_ARGS__))
