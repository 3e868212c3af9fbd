// Rewrites what print(module.graph) prints as the code that print_readable() would, line for line.
//
//     %add : [num_users=1] = call_function[target=operator.add](args = (%x, 1), kwargs = {})
//     add = operator.add(x, 1)
//
// That form leaves the quotes off strings, so whatever is no other value is taken for one.
#include <string.h>

#include "lib/base/strings.h"
#include "lib/text/spelling.h"
#include "lib/text/syntax.h"

typedef struct Lister {
    Arena *arena;
    Source *source;
    const char *at;
} Lister;

static bool take(Lister *l, const char *token) {
    const char *rest = after_prefix(l->at, token);
    if (rest) l->at = rest;
    return rest;
}

static void expect(Lister *l, const char *token) {
    EXPECT(take(l, token), l->source, l->at, "expected '%s', as in what print(module.graph) prints", token);
}

static const char *take_until(Lister *l, const char *stops) {
    int length = (int)strcspn(l->at, stops);
    l->at += length;
    return format(l->arena, "%.*s", length, l->at - length);
}

// Up to the comma or the bracket that ends it.
static const char *take_word(Lister *l) {
    const char *start = l->at;
    for (int depth = 0; *l->at != '\n'; l->at++) {
        if (!depth && (strchr(")]}", *l->at) || after_prefix(l->at, ", ") || after_prefix(l->at, ",)")))
            break;
        depth += !!strchr("([{", *l->at) - !!strchr(")]}", *l->at);
    }
    return format(l->arena, "%.*s", (int)(l->at - start), start);
}

// Python puts one in brackets, as in (1-2j), unless it has no real part.
static bool is_complex_number(const char *at) {
    return *at == '(' && after_prefix(at + 1 + strspn(at + 1, "0123456789.e+-"), "j)");
}

static bool is_code(const char *word) {
    const char *digits = without_prefix(word, "-");
    return *word == '%' || is_complex_number(word) || (after_prefix(word, "torch.") && !strchr(word, ' ')) ||
           is_among("None True False Ellipsis inf -inf nan", word) ||
           (is_digit(*digits) && !digits[strspn(digits, "0123456789.e+-j")]);
}

static void add_value(Lister *l, Text *code, int depth);

// The opening bracket is taken, and the closing one is not written. `keyed` spells a key; it may be NULL.
static void add_items(Lister *l, Text *code, const char *closing, const char *keyed, int depth) {
    EXPECT(depth < MAX_NESTING, l->source, l->at, "lists are nested more than %d deep", MAX_NESTING);
    while (!take(l, closing)) {
        if (keyed) text_add(code, keyed, take_until(l, ":\n"));
        if (keyed) expect(l, ": ");
        add_value(l, code, depth + 1);
        text_add(code, ", ");
        if (!take(l, ", ") && !take(l, ",") && *l->at != *closing) expect(l, closing);
    }
}

static void add_value(Lister *l, Text *code, int depth) {
    static const char *const nests[][2] = {{"(", ")"}, {"[", "]"}, {"{", "}"}, {"slice(", ")"}};
    for (int i = 0; i < COUNT_OF(nests) && !is_complex_number(l->at); i++) {
        if (!take(l, nests[i][0])) continue;
        text_add(code, "%s", nests[i][0]);
        add_items(l, code, nests[i][1], *nests[i][0] == '{' ? "'%s': " : NULL, depth);
        text_add(code, "%s", nests[i][1]);
        return;
    }
    const char *word = take_word(l);
    if (is_code(word))
        text_add(code, "%s", without_prefix(word, "%"));
    else
        spell_string(code, word);
}

static void add_call(Lister *l, Text *code, const char *function) {
    text_add(code, "%s(", function);
    expect(l, "(args = (");
    add_items(l, code, ")", NULL, 0);
    expect(l, ", kwargs = {");
    add_items(l, code, "}", "%s = ", 0);
    expect(l, ")");
    text_add(code, ")");
}

// A placeholder goes to `parameters`, and leaves its line empty.
static void add_node(Lister *l, Text *parameters, Text *code) {
    const char *name = take_until(l, " :\n");
    while (*l->at != '\n' && !after_prefix(l->at, "] = ")) l->at++;
    expect(l, "] = ");
    const char *kind_at = l->at, *kind = take_until(l, "[\n");
    expect(l, "[target=");
    const char *target = take_until(l, "]\n");
    expect(l, "]");
    if (same_string(kind, "placeholder")) {
        text_add(parameters, ", %s", name);
        if (!take(l, "(default=")) return;
        text_add(parameters, " = ");
        add_value(l, parameters, 0);
        return;
    }
    text_add(code, "%s = ", name);
    if (same_string(kind, "get_attr"))
        text_add(code, "%s", spell_attribute(l->arena, "self", target));
    else if (same_string(kind, "call_module"))
        add_call(l, code, spell_attribute(l->arena, "self", target));
    else if (same_string(kind, "call_method"))
        add_call(l, code, format(l->arena, "torch.Tensor.%s", target));
    else if (same_string(kind, "call_function"))
        add_call(l, code, without_prefix(target, "builtins."));
    else
        source_fail(l->source, kind_at, "there is no kind of node '%s'", kind);
}

// `at` is the line after "graph():". Gives the first line that is no node.
static const char *add_graph(Text *text, Source *source, const char *at) {
    SCRATCH_ARENA(scratch);
    Text parameters = {scratch}, body = {scratch};
    for (; *at && strchr("%\n", *after_blanks(at)); at = strchr(at, '\n') + 1) {
        Lister l = {scratch, source, after_blanks(at)};
        if (take(&l, "%")) add_node(&l, &parameters, &body);
        text_add(&body, "\n");
    }
    text_add(text, "def " LISTED_FUNCTION "(self%s):\n%s", text_string(&parameters), text_string(&body));
    return at;
}

void source_rewrite_listings(Arena *arena, Source *source) {
    Text text = {arena};
    const char *copied = source->text;
    for (const char *at = copied; (at = strstr(at, "graph():"));) {
        const char *line = line_start(source, at), *next = at = strchr(at, '\n') + 1;
        if (next[strspn(next, " \t\f\n")] != '%') continue;
        text_add(&text, "%.*s", (int)(line - copied), copied);
        copied = at = add_graph(&text, source, next);
    }
    if (!text.length) return;
    text_add(&text, "%s", copied);
    source_replace(source, text.characters);
}
