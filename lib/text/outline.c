// FX prints an inner graph as an indented class after the function that it belongs to, depth first, even if
// that function no longer uses it. Where pasting has spoilt the indentation, the names tell which class
// belongs to which.
#include "lib/text/outline.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/strings.h"
#include "lib/graph/subgraph.h"
#include "lib/text/syntax.h"

typedef struct Attribute {
    const char *name;
    const Outline *graph; // NULL for a tensor
} Attribute;

typedef Vec(const Outline *) Outlines;

typedef struct Scanner {
    Arena *arena;
    Source *source;
    Outlines found;  // those that are inside no other
    Outline next;    // what is known so far of the next function
    Outline *latest; // function
    bool is_in_body, is_forward;
    bool is_apart; // other text has come since the latest function
} Scanner;

static bool has_name(const void *attribute, const void *name) {
    return same_string(((const Attribute *)attribute)->name, name);
}

static Attribute *attribute_named(const Outline *outline, const char *name) {
    return table_find(&outline->attributes, hash_string(name), has_name, name);
}

const Outline *outline_inner(const Outline *outline, const char *name) {
    const Attribute *attribute = attribute_named(outline, name);
    return attribute ? attribute->graph : NULL;
}

// NULL if no name starts there.
static const char *name_at(Scanner *s, const char *at) {
    return parse_name(&(Parser){s->arena, s->source, at});
}

static Outline *outer_by_indentation(const Scanner *s, const Outline *outline) {
    Outline *outer = s->is_apart ? NULL : s->latest;
    while (outer && outer->column >= outline->column) outer = outer->outer;
    bool is_another_graph = outer && !outer->outer && same_string(outer->name, outline->name);
    return is_another_graph ? NULL : outer;
}

static Attribute *attribute_without_graph(const Outline *outer, const char *name) {
    Attribute *attribute = attribute_named(outer, name);
    return attribute && !attribute->graph ? attribute : NULL;
}

static void find_outer(const Scanner *s, Outline *outline) {
    outline->outer = outer_by_indentation(s, outline);
    for (Outline *outer = s->latest; outer && !outline->outer; outer = outer->outer)
        if (attribute_without_graph(outer, outline->name)) outline->outer = outer;
    if (!outline->outer) return;
    outline->depth = outline->outer->depth + 1;
    Attribute *attribute = attribute_without_graph(outline->outer, outline->name);
    if (attribute) attribute->graph = outline;
}

static void begin_function(Scanner *s, const char *at) {
    Outline *outline = arena_copy(s->arena, &s->next, sizeof *outline);
    outline->at = at;
    outline->column = (int)(at - line_start(s->source, at));
    s->next = (Outline){.heading = at};
    if (outline->name) find_outer(s, outline);
    EXPECT(outline->depth < MAX_GRAPH_DEPTH, s->source, at, "graphs are nested more than %d deep",
           MAX_GRAPH_DEPTH);
    if (!outline->outer) PUSH(s->arena, s->found, outline);
    s->latest = outline;
    s->is_in_body = true;
    s->is_apart = false;
    s->is_forward = same_string(name_at(s, at), "forward");
    outline->is_printed = same_string(name_at(s, at), LISTED_FUNCTION);
}

static void scan_body(Scanner *s, const char *line) {
    Outline *outline = s->latest;
    const char *semicolon = strchr(line, ';');
    outline->is_printed |= s->is_forward && (strstr(line, ": \"") || strstr(line, "torch.ops.") ||
                                             (semicolon && strstr(semicolon, " = None")));
    for (const char *at = line; (at = strstr(at, "self.")); at++) {
        const char *name = name_at(s, at + strlen("self."));
        if (name && !attribute_named(outline, name))
            table_add(s->arena, &outline->attributes, hash_string(name), NEW(s->arena, Attribute, name));
    }
}

// `line` is a copy of the one at `at`, without the blanks around it.
static void scan_line(Scanner *s, const char *at, const char *line) {
    const char *class = strstr(line, "class "), *title = after_prefix(line, "===== "),
               *function = after_prefix(line, "def ");
    if (*line == '#') return;
    if (function && name_at(s, function) && strchr(line, '(')) {
        if (same_string(name_at(s, function), "__init__")) return;
        begin_function(s, at + strlen("def"));
    } else if (class && line[strlen(line) - 1] == ':') {
        s->next.name = name_at(s, class + strlen("class ")); // PyTorch's may be "<lambda>"
        s->is_in_body = false;
    } else if (title && strstr(title, " =====")) {
        s->next.title = format(s->arena, "%.*s", (int)(strstr(title, " =====") - title), title);
        s->is_apart = true;
    } else {
        s->is_apart |= *line && !s->is_in_body;
    }
    if (!s->is_in_body) return;
    scan_body(s, line);
    s->next.heading = at + strlen(line);
    s->is_in_body = !same_string(name_at(s, line), "return");
}

// Where some functions were printed by FX, the others are the programs around them.
static Outlines find_graphs(Arena *arena, Source *source) {
    Scanner s = {arena, source, .next.heading = source->text};
    Text line = {arena};
    for (const char *at = source->text; *at; at = strchr(at, '\n') + 1) {
        at = after_blanks(at);
        line.length = 0;
        text_add(&line, "%.*s", line_length(at), at);
        scan_line(&s, at, text_string(&line));
    }
    Outlines printed = {0};
    FOR_EACH (outline, s.found)
        if ((*outline)->is_printed) PUSH(arena, printed, *outline);
    return printed.count ? printed : s.found;
}

static const char *label_of(Arena *arena, Source *source, const Outline *outline) {
    if (outline->title || outline->name) return outline->title ? outline->title : outline->name;
    return parse_name(&(Parser){arena, source, outline->at});
}

static const char *list(Arena *arena, Source *source, Outlines graphs) {
    Text text = {arena};
    for (int i = 0; i < graphs.count; i++)
        text_add(&text, "\n%4d  %s (line %d)", i + 1,
                 as_visible(arena, label_of(arena, source, graphs.items[i])),
                 source_line(source, graphs.items[i]->at));
    return text_string(&text);
}

const char *outline_list(Arena *arena, Source *source) {
    return list(arena, source, find_graphs(arena, source));
}

// A whole name prevails over a part of one.
static Outlines matches_of(Arena *arena, Source *source, Outlines graphs, const char *choice) {
    Outlines whole = {0}, partial = {0};
    bool is_number = !choice[strspn(choice, "0123456789")];
    for (int i = 0; i < graphs.count; i++) {
        const char *label = label_of(arena, source, graphs.items[i]);
        if (is_number ? strtoll(choice, NULL, 10) == i + 1 : strcasecmp(label, choice) == 0)
            PUSH(arena, whole, graphs.items[i]);
        if (!is_number && strcasestr(label, choice)) PUSH(arena, partial, graphs.items[i]);
    }
    return whole.count ? whole : partial;
}

const Outline *outline_choose(Arena *arena, Source *source, const char *choice) {
    Outlines graphs = find_graphs(arena, source);
    EXPECT(graphs.count, source, source->text,
           "there is no 'def forward(...):' or 'graph():' in the text, so it holds no graph");
    Outlines matches = choice ? matches_of(arena, source, graphs, choice) : graphs;
    if (matches.count == 1) return matches.items[0];
    fail(SJ_ERROR_ARGUMENT, "%.300s holds %s; choose one by its number or its name:%s", source->name,
         !choice         ? format(arena, "%d graphs", graphs.count)
         : matches.count ? format(arena, "%d graphs that match '%s'", matches.count, choice)
                         : format(arena, "no graph '%s'", choice),
         list(arena, source, graphs));
}
