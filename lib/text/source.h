// The text of a graph, freed of what terminals, logs and editors add to it.
#pragma once

#include "lib/base/containers.h"
#include "lib/base/file.h"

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

Source *source_create(Arena *arena, const char *name, Bytes bytes);

// These turn other forms of a graph into its code. They keep the lines, but not the columns.
void source_rewrite_listings(Arena *arena, Source *source); // listing.c
void source_rewrite_repros(Arena *arena, Source *source);   // repro.c
void source_replace(Source *source, char *text);
// The function that a listing becomes.
#define LISTED_FUNCTION "graph"

const char *line_start(const Source *source, const char *at);
const char *after_blanks(const char *at);
// Up to the end of the line, without the blanks there.
int line_length(const char *at);

// Cheap for places that come in order.
int source_line(Source *source, const char *at);

// Fails with "name:line:column: message".
PRINTF_LIKE(3) _Noreturn void source_fail(Source *source, const char *at, const char *format, ...);
#define EXPECT(condition, source, at, ...) ((condition) ? (void)0 : source_fail(source, at, __VA_ARGS__))
