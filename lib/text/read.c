// Reads the statements of a graph's text.
//
// Indentation means nothing, as pasting tends to spoil it: the function reaches from `def` to `return`.
#include <stdlib.h>
#include <string.h>

#include "lib/base/strings.h"
#include "lib/graph/subgraph.h"
#include "lib/text/reader.h"
#include "lib/text/text.h"

static bool has_name(const void *entry, const void *name) {
    return same_string(((const Entry *)entry)->name, name);
}

Entry *reader_entry(Reader *reader, Table *table, const char *name) {
    Entry *entry = table_find(table, hash_string(name), has_name, name);
    if (!entry)
        table_add(reader->scratch, table, hash_string(name),
                  entry = NEW(reader->scratch, Entry, arena_string(reader->scratch, name)));
    return entry;
}

Node *reader_add_node(Reader *reader, NodeKind kind, Sort sort, const char *at) {
    Node *node = graph_new_node(reader->graph, kind);
    node->site = (sj_site){reader->source->name, source_line(reader->source, at)};
    node->comment = reader->comment;
    graph_insert(reader->graph, node, NULL);
    PUSH(reader->scratch, reader->sorts, sort);
    return node;
}

Node *reader_add_input(Reader *reader, NodeKind kind, const char *name, const char *at) {
    Graph *graph = reader->graph;
    Node *node = reader_add_node(reader, kind, SORT_TENSOR, at);
    node->name = arena_string(graph->arena, name);
    node->input = graph->inputs.count;
    PUSH(graph->arena, graph->inputs, {node});
    PUSH(reader->scratch, reader->annotations_at, NULL);
    return node;
}

static const char *rest_of_line(Arena *arena, const char *at) {
    return format(arena, "%.*s", line_length(at), at);
}

static void skip_line(Parser *parser) {
    parser->at = strchrnul(parser->at, '\n');
    parser->at += *parser->at == '\n';
}

// Annotations

// The extent of one that starts at `at`, with its quotes if it has any. Older versions of FX print none.
static const char *annotation_end(Reader *reader, const char *at) {
    const char *end = at;
    if (*at == '"' || *at == '\'') {
        end += 1 + strcspn(at + 1, (char[]){*at, '"', '\n', 0});
        EXPECT(*end == *at, reader->source, at, "this annotation is never closed");
        return end + 1;
    }
    for (int depth = 0; !strchr(depth ? "\"\n" : "\"\n,=;#)]", *end); end++) {
        if (!depth && *end == ':' && !is_name_character(end[1])) break; // but not in cuda:0
        depth += (*end == '[' || *end == '(') - (*end == ']' || *end == ')');
    }
    EXPECT(end > at, reader->source, at, "expected an annotation");
    return end;
}

static const char *parse_annotation(Reader *reader) {
    parser_peek(&reader->parser);
    const char *at = reader->parser.at;
    reader->parser.at = annotation_end(reader, at);
    return at;
}

static void annotate(Reader *reader, Node *node, const char *at) {
    if (!at || node->annotation) return;
    bool is_quoted = *at == '"' || *at == '\'';
    int length = (int)(annotation_end(reader, at) - at) - 2 * is_quoted;
    const char *text = format(reader->parser.arena, "%.*s", length, at + is_quoted);
    node->annotation = text = rest_of_line(reader->graph->arena, text);
    if (after_prefix(text, "Sym(") || same_string(text, "int") || same_string(text, "float") ||
        same_string(text, "bool"))
        reader->sorts.items[node->id] = SORT_NUMBER;
    if (node->kind != NODE_CALL) reader->annotations_at.items[node->input] = at + is_quoted;
}

// Variables

// A name that is about to be bound.
typedef struct Target {
    Entry *variable;
    const char *at;
} Target;

static Target parse_target(Reader *reader) {
    Parser *parser = &reader->parser;
    parser_peek(parser);
    const char *at = parser->at, *name = parse_name(parser);
    if (!name) parser_refuse(parser, "a name");
    Target target = {reader_entry(reader, &reader->variables, name), at};
    if (parser_accept(parser, ":")) target.variable->annotation_at = parse_annotation(reader);
    return target;
}

static void bind(Reader *reader, Entry *variable, Value value) {
    if (value.kind == VALUE_NODE) {
        Node *node = value.node;
        if (!node->name) node->name = arena_string(reader->graph->arena, variable->name);
        annotate(reader, node, variable->annotation_at);
        Entry *input = node->kind == NODE_CALL ? NULL : reader_entry(reader, &reader->inputs, variable->name);
        if (input && !input->is_bound) *input = (Entry){input->name, value, true};
    }
    *variable = (Entry){variable->name, value, true};
}

static Node *add_placeholder(Reader *reader, Target target) {
    EXPECT(!target.variable->is_bound, reader->source, target.at, "two inputs are named '%s'",
           target.variable->name);
    Node *node = reader_add_input(reader, NODE_PLACEHOLDER, target.variable->name, target.at);
    bind(reader, target.variable, value_node(node));
    return node;
}

// Statements

static bool is_call_of(Reader *reader, const Expression *expression, const char *function) {
    return expression->kind == EXPRESSION_CALL &&
           same_string(dotted_name(reader->parser.arena, expression->base), function);
}

// `a, b, = fx_pytree.tree_flatten_spec(...)` names the true inputs, in place of the function's parameters.
static void replace_placeholders(Reader *reader, const Target *targets, int count) {
    Graph *graph = reader->graph;
    FOR_NODES (node, graph) {
        EXPECT(node->kind == NODE_PLACEHOLDER, reader->source, targets->at,
               "the arguments must be flattened before anything else");
        reader_entry(reader, &reader->variables, node->name)->is_bound = false;
        graph_unlink(graph, node);
    }
    graph->inputs.count = reader->annotations_at.count = 0;
    reader->inputs = (Table){0};
    for (int i = 0; i < count; i++) add_placeholder(reader, targets[i]);
}

// Whether a name comes next that is followed by ':', ',' or '='.
static bool at_target(Parser *parser) {
    const char *start = parser->at;
    bool found =
        parse_name(parser) && parser_peek(parser) && strchr(":,=", *parser->at) && parser->at[1] != '=';
    parser->at = start;
    return found;
}

static void read_assignment(Reader *reader, bool follows_semicolon) {
    Parser *parser = &reader->parser;
    Vec(Target) targets = {0};
    bool unpacks = false;
    do {
        PUSH(parser->arena, targets, parse_target(reader));
        unpacks |= parser_peek(parser) == ',';
    } while (parser_accept(parser, ",") && parser_peek(parser) != '=');
    if (!unpacks && LAST(targets).variable->annotation_at && strchr(";#\n", parser_peek(parser))) return;
    for (parser_expect(parser, "="); !unpacks && at_target(parser); parser_expect(parser, "=")) {
        const char *start = parser->at;
        parse_name(parser);
        bool is_chained = parser_peek(parser) == '=';
        parser->at = start;
        if (!is_chained) break;
        PUSH(parser->arena, targets, parse_target(reader));
    }

    const Expression *expression = parse_expressions(parser);
    if (is_call_of(reader, expression, "fx_pytree.tree_flatten_spec")) {
        replace_placeholders(reader, targets.items, targets.count);
        return;
    }
    Value value = reader_evaluate(reader, expression);
    // FX frees each variable after its last use. To take no notice lets people add uses by hand.
    if (follows_semicolon && is_none(value)) return;
    for (int i = 0; i < targets.count; i++) {
        Value item[] = {value, value_int(i)};
        bind(reader, targets.items[i].variable,
             unpacks ? reader_call(reader, targets.items[i].at, "operator.getitem", item, 2) : value);
    }
}

// A call on its own, `x += y` or `x[key] = y`.
static void read_effect(Reader *reader) {
    Parser *parser = &reader->parser;
    const Expression *left = parse_expression(parser);
    const char *augmentation = left->kind == EXPRESSION_NAME ? parse_augmentation(parser) : NULL;
    if (augmentation) {
        Value args[2] = {reader_evaluate(reader, left)};
        args[1] = reader_evaluate(reader, parse_expression(parser));
        bind(reader, reader_entry(reader, &reader->variables, left->name),
             reader_call(reader, left->at, augmentation, args, 2));
    } else if (is_call_of(reader, left, "operator.getitem") && left->items.count == 2 &&
               parser_accept(parser, "=")) {
        Value args[3];
        args[2] = reader_evaluate(reader, parse_expression(parser));
        for (int i = 0; i < 2; i++) args[i] = reader_evaluate(reader, left->items.items[i]);
        reader_call(reader, left->at, "operator.setitem", args, 3);
    } else {
        EXPECT(left->kind == EXPRESSION_CALL, reader->source, left->at,
               "expected an assignment, a call or 'return'; a graph has no other statements");
        reader_evaluate(reader, left);
    }
}

static void read_return(Reader *reader, const char *at) {
    Parser *parser = &reader->parser;
    const Expression *expression = strchr("#\n", parser_peek(parser)) ? NULL : parse_expressions(parser);
    if (expression && is_call_of(reader, expression, "pytree.tree_unflatten") && expression->items.count == 2)
        expression = expression->items.items[0];
    Value result = expression ? reader_evaluate(reader, expression) : NONE;
    reader_add_node(reader, NODE_OUTPUT, SORT_OTHER, at)->args =
        value_nest(reader->graph->arena, VALUE_TUPLE, &result, 1);
    if (!strchr("#\n", parser_peek(parser))) parser_refuse(parser, "the end of the line");
}

// Gives false for the line that returns.
static bool read_line(Reader *reader) {
    Parser *parser = &reader->parser;
    EXPECT(parser_peek(parser), reader->source, parser->at - 1,
           "the text ends before the function's 'return'");
    if (*parser->at == '#') reader->comment = rest_of_line(reader->graph->arena, parser->at);
    for (bool is_first = true; !strchr("#\n", parser_peek(parser)); is_first = false) {
        const char *at = parser->at;
        if (parser_accept(parser, "return")) {
            read_return(reader, at);
            return false;
        }
        at_target(parser) ? read_assignment(reader, !is_first) : read_effect(reader);
        if (!parser_accept(parser, ";") && !strchr("#\n", *parser->at))
            parser_refuse(parser, "the end of the line");
    }
    return true;
}

static void read_parameters(Reader *reader) {
    Parser *parser = &reader->parser;
    if (!parse_name(parser)) parser_refuse(parser, "the function's name");
    if (parser_peek(parser) != '(') parser_refuse(parser, "'('");
    for (const char *opening = parser->at++; parser_next_item(parser, opening);) {
        if (parser_accept(parser, "self")) continue;
        Node *node = add_placeholder(reader, parse_target(reader));
        if (!parser_accept(parser, "=")) continue;
        const Expression *fallback = parse_expression(parser);
        EXPECT(fallback->kind == EXPRESSION_LITERAL, reader->source, fallback->at,
               "a default must be a literal");
        Value value = reader_evaluate(reader, fallback);
        node->args = value_nest(reader->graph->arena, VALUE_TUPLE, &value, 1);
    }
    if (parser_accept(parser, "->")) parse_annotation(reader);
    parser_expect(parser, ":");
}

static void read_function(Reader *reader) {
    Graph *graph = reader->graph;
    read_parameters(reader);
    for (bool goes_on = true; goes_on; skip_line(&reader->parser)) {
        SCRATCH_ARENA(line_arena);
        reader->parser.arena = line_arena;
        goes_on = read_line(reader);
    }
    reader->parser.arena = reader->scratch;
    Vec(Value) placeholders = {0};
    FOR_EACH (input, graph->inputs)
        if (input->node->kind == NODE_PLACEHOLDER)
            PUSH(reader->scratch, placeholders, value_node(input->node));
    graph->signature = value_nest(graph->arena, VALUE_TUPLE, placeholders.items, placeholders.count);
}

// Graphs

// The annotations of its inputs are not checked, as the outer graph has made those values.
Value reader_subgraph(Reader *reader, const char *name) {
    const Outline *outline = outline_inner(reader->outline, name);
    if (!outline) return NONE;
    Entry *entry = reader_entry(reader, &reader->attributes, name);
    if (entry->is_bound) return entry->value;
    Subgraph *subgraph = subgraph_create(reader->graph->arena, reader->context);
    Graph *graph = subgraph->owner->graph;
    graph->name = arena_string(graph->arena, name);
    Source *source = arena_copy(reader->scratch, reader->source, sizeof *source);
    source->name = arena_string(graph->arena, source->name);
    read_function(&(Reader){reader->context,
                            graph,
                            reader->scratch,
                            source,
                            reader->size,
                            outline,
                            {reader->scratch, source, outline->at}});
    *entry = (Entry){entry->name, value_subgraph(subgraph), true};
    return entry->value;
}

typedef Vec(const char *) Comments;

// Each follows its '#'.
static Comments read_heading(Reader *reader) {
    Comments comments = {0};
    for (const char *at = reader->outline->heading; at < reader->outline->at; at = strchr(at, '\n') + 1) {
        at = after_blanks(at);
        if (*at == '#') PUSH(reader->scratch, comments, at + 1);
        const char *number = after_prefix(at, "# stepjit graph, format ");
        if (!number) continue;
        number = rest_of_line(reader->scratch, number);
        char *end;
        long version = strtol(number, &end, 10);
        EXPECT(!*end && version >= 1 && version <= TEXT_FORMAT_VERSION, reader->source, at,
               "the graph is in format %.20s, but stepjit " SJ_VERSION " reads formats up to %d", number,
               TEXT_FORMAT_VERSION);
    }
    return comments;
}

static Source *source_as_code(Arena *arena, const char *name, Bytes text) {
    Source *source = source_create(arena, name, text);
    source_rewrite_listings(arena, source);
    source_rewrite_repros(arena, source);
    return source;
}

const char *graph_list(Arena *arena, const char *name, Bytes text) {
    return outline_list(arena, source_as_code(arena, name, text));
}

void graph_read_text(sj_context *context, Graph *graph, const char *name, Bytes text, const char *choice) {
    SCRATCH_ARENA(scratch);
    Source *source = source_as_code(scratch, arena_string(graph->arena, name), text);
    const Outline *outline = outline_choose(scratch, source, choice);
    Reader reader = {context, graph, scratch, source, text.size, outline, {scratch, source, outline->at}};
    if (outline->name) graph->name = arena_string(graph->arena, outline->name);
    Comments heading = read_heading(&reader);
    read_function(&reader);

    reader_declare_inputs(&reader);
    Text conditions = {graph->arena};
    FOR_EACH (comment, heading) reader_heading_line(&reader, &conditions, *comment);
    graph->conditions = text_string(&conditions);
}
