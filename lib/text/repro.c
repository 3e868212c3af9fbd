// Rewrites the script that torch.compile writes to reproduce a graph, fx_graph_runnable.py, so that its
// function tells what the rest of the script does.
//
// The lines of load_args become the parameters' annotations. Of the module's own tensors, those that
// __init__ spells out are assigned first, and those that it makes up become further parameters.
#include <string.h>

#include "lib/base/strings.h"
#include "lib/graph/type.h"
#include "lib/text/syntax.h"

static const char FORWARD[] = "def forward(self", LOAD_ARGS[] = "def load_args(reader):";

// The sizes in the tuple or the list that comes next, in square brackets.
static const char *take_sizes(Parser *parser) {
    EXPECT(strchr("([", parser_peek(parser)) && *parser->at, parser->source, parser->at, "expected sizes");
    const char *start = parser->at;
    for (parser->at++; parser_next_item(parser, start);) parse_expression(parser);
    int length = (int)(parser->at - start) - 2;
    EXPECT(!memchr(start, '\n', length + 1), parser->source, start, "expected the sizes on one line");
    return format(parser->arena, "[%.*s]", length - (start[length] == ','), start + 1);
}

static const char *dtype_on_line(Parser *parser) {
    const char *at = memmem(parser->at, line_length(parser->at), "dtype=torch.", strlen("dtype=torch."));
    if (!at) return "f32";
    const char *name = parse_name(&(Parser){parser->arena, parser->source, at + strlen("dtype=torch.")});
    for (sj_dtype dtype = 0; (int)dtype < DTYPE_COUNT; dtype++)
        if (same_string(name, dtype_torch_name(dtype))) return sj_dtype_name(dtype);
    source_fail(parser->source, at, "stepjit has no dtype %s", name ? name : "without a name");
}

// What follows a parameter's name. NULL if the line makes no argument.
static const char *take_argument(Parser *parser) {
    if (parser_accept(parser, "reader.tensor(")) {
        parse_expression(parser); // its storage
        parser_expect(parser, ",");
        const char *sizes = take_sizes(parser);
        bool has_strides = parser_accept(parser, ",") && parser_peek(parser) == '(';
        const char *strides = has_strides ? take_sizes(parser) : "";
        return format(parser->arena, ": \"%s%s%s\"", dtype_on_line(parser), sizes, strides);
    }
    if (parser_accept(parser, "reader.symint(")) {
        Value value = parse_expression(parser)->value;
        if (parser_accept(parser, ", expr=")) value = parse_expression(parser)->value;
        return format(parser->arena, ": \"Sym(%s)\"",
                      value.kind == VALUE_STRING ? as_visible(parser->arena, value.text)
                                                 : describe(parser->arena, value));
    }
    return parser_accept(parser, "reader.") ? " = None" : NULL;
}

// `parser` follows `self` in the function's first line, and `line` is that of load_args.
static void add_parameters(Text *text, Parser *parser, const char *line) {
    while (parser_accept(parser, ",")) {
        const char *name = parse_name(parser), *rest = NULL;
        if (!name) parser_refuse(parser, "a name");
        while (!rest) {
            line = strchr(line, '\n') + 1;
            EXPECT(*line && !after_prefix(after_blanks(line), "load_args."), parser->source, line - 1,
                   "load_args makes no argument for '%s'", name);
            rest = take_argument(&(Parser){parser->arena, parser->source, line});
        }
        text_add(text, ", %s%s", name, rest);
    }
    parser_expect(parser, ")");
    parser_expect(parser, ":");
}

// From here on, `self.NAME` is the variable NAME.
static void drop_self(Arena *arena, char *body, const char *end, const char *name) {
    const char *use = format(arena, "self.%s", name);
    for (char *at = body; (at = memmem(at, end - at, use, strlen(use))); at++)
        if (!is_name_character(at[strlen(use)])) memset(at, ' ', strlen("self."));
}

static void add_own_tensor(Text *parameters, Text *statements, Parser *parser, char *body, const char *end) {
    bool is_buffer = parser_accept(parser, "self.register_buffer('");
    if (!is_buffer && !parser_accept(parser, "self.")) return;
    const char *name = parse_name(parser);
    if (!name || !parser_accept(parser, is_buffer ? "'," : "= torch.nn.Parameter(")) return;
    if (parser_accept(parser, "torch.randn(") || parser_accept(parser, "torch.randint(1, size=")) {
        const char *sizes = take_sizes(parser);
        text_add(parameters, ", %s: \"%s%s\"", name, dtype_on_line(parser), sizes);
    } else {
        parser_peek(parser);
        const char *start = parser->at;
        parse_expression(parser);
        text_add(statements, "%s %s = torch.%.*s", statements->length ? ";" : "", name,
                 (int)(parser->at - start), start);
    }
    drop_self(parser->arena, body, end, name);
}

static char *last_before(char *from, const char *end, const char *piece) {
    char *last = NULL;
    for (char *at = from; (at = memmem(at, end - at, piece, strlen(piece))); at++) last = at;
    return last;
}

void source_rewrite_repros(Arena *arena, Source *source) {
    Text text = {arena};
    char *copied = source->text;
    for (char *from = copied, *load_args; (load_args = strstr(from, LOAD_ARGS));
         from = strchr(load_args, '\n')) {
        char *forward = last_before(from, load_args, FORWARD);
        if (!forward || forward < copied) continue;
        SCRATCH_ARENA(scratch);
        Parser parser = {scratch, source, forward + strlen(FORWARD)};
        text_add(&text, "%.*s", (int)(parser.at - copied), copied);
        add_parameters(&text, &parser, load_args);
        copied = (char *)parser.at;
        Text statements = {scratch};
        for (const char *line = last_before(from, forward, "def __init__");
             line && line < forward && copied < load_args; line = strchr(line, '\n') + 1)
            add_own_tensor(&text, &statements, &(Parser){scratch, source, line}, copied, load_args);
        text_add(&text, "):%s", text_string(&statements));
    }
    if (!text.length) return;
    text_add(&text, "%s", copied);
    source_replace(source, text.characters);
}
