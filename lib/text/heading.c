// The comment lines above the function, which say what FX's form has no place for.
#include <string.h>

#include "lib/text/reader.h"

static Input *named_input(Reader *reader, const Expression *expression) {
    const Entry *entry =
        expression->kind == EXPRESSION_NAME ? reader_entry(reader, &reader->inputs, expression->name) : NULL;
    EXPECT(entry && entry->is_bound, reader->source, expression->at, "expected the name of an input");
    return &reader->graph->inputs.items[entry->value.node->input];
}

static Expression *const *items_of(Reader *reader, const Expression *nest, int count) {
    EXPECT(nest->kind == EXPRESSION_NEST && nest->items.count == count, reader->source, nest->at,
           "expected %d items", count);
    return nest->items.items;
}

static void read_guard(Reader *reader, const Expression *expression) {
    SymTable *symbols = reader->graph->symbols;
    const Sym *condition = reader_sym(reader, expression, NULL);
    PUSH(symbols->arena, symbols->guards,
         {condition, {reader->source->name, source_line(reader->source, expression->at)}});
}

static void read_offset(Reader *reader, const Expression *expression) {
    Expression *const *items = items_of(reader, expression, 2);
    Node *node = named_input(reader, items[0])->node;
    EXPECT(node->declared && node->declared->kind == TYPE_TENSOR, reader->source, items[0]->at,
           "expected an annotated tensor");
    Origin origin = {node->input, ORIGIN_OFFSET};
    const Sym *offset = reader_sym(reader, items[1], &origin);
    EXPECT(offset->type == NUMBER_INT, reader->source, items[1]->at, "an offset is an integer");
    // Inputs bind their offsets but do not check them, as a guard does.
    const Sym *actual =
        offset->kind == SYM_SYMBOL && offset->symbol == reader->graph->symbols->symbols.count - 1
            ? offset
            : reader_new_symbol(reader, format(reader->scratch, "%s_offset", items[0]->name), NUMBER_INT,
                                origin);
    ((Type *)node->declared)->offset = actual;
    PUSH(reader->graph->arena, reader->graph->symbols->guards,
         {sym_eq(actual, offset), {reader->source->name, source_line(reader->source, expression->at)}});
}

static void read_twins(Reader *reader, const Expression *expression) {
    Expression *const *items = items_of(reader, expression, 2);
    Input *later = named_input(reader, items[0]), *earlier = named_input(reader, items[1]);
    EXPECT(earlier < later, reader->source, items[1]->at, "expected an earlier input");
    later->twin = earlier->node;
}

static void read_random_state(Reader *reader, const Expression *expression) {
    named_input(reader, expression)->is_random_state = true;
}

static void read_overlaps(Reader *reader, const Expression *expression) {
    reader->graph->relies_on_overlaps = true;
    Table first_members = {0};
    for (int i = 0; i < expression->items.count; i++) {
        Expression *const *items =
            items_of(reader, items_of(reader, expression, expression->items.count)[i], 3);
        Input *input = named_input(reader, items[0]);
        EXPECT(items[1]->value.kind == VALUE_INT && items[2]->value.kind == VALUE_INT, reader->source,
               items[1]->at, "expected a group and an address");
        // A group is only a label here, since the text's inputs need not be numbered as the printed graph's
        // were.
        const Sym *label = sym_int(reader->graph->symbols, items[1]->value.number.integer);
        if (!map_get(&first_members, label)) map_set(reader->scratch, &first_members, label, input->node);
        input->group = ((const Node *)map_get(&first_members, label))->input + 1;
        input->address = items[2]->value.number.integer;
        EXPECT(input->address >= -MAX_TENSOR_BYTES && input->address <= MAX_TENSOR_BYTES, reader->source,
               items[2]->at, "no tensor lies so far from another that it overlaps");
    }
}

// The placeholders must come in their own order, and `next` counts them.
static Value structure(Reader *reader, const Expression *expression, int *next) {
    Graph *graph = reader->graph;
    if (expression->kind == EXPRESSION_LITERAL && is_none(expression->value)) return NONE;
    if (expression->kind != EXPRESSION_NEST) {
        Node *node = named_input(reader, expression)->node;
        EXPECT(node->kind == NODE_PLACEHOLDER && node->input == (*next)++, reader->source, expression->at,
               "the arguments must come in the order of the function's parameters");
        return value_node(node);
    }
    Value nest = value_nest(graph->arena, expression->value.kind, NULL, expression->items.count);
    for (int i = 0; i < nest.count; i++) {
        const Expression *item = expression->items.items[i];
        nest.items[i] = value_keyed(item->key ? arena_string(graph->arena, item->key) : NULL,
                                    structure(reader, item, next));
    }
    return nest;
}

static void read_arguments(Reader *reader, const Expression *expression) {
    int count = 0;
    Value signature = structure(reader, expression, &count);
    EXPECT(signature.kind == VALUE_TUPLE && count == reader->graph->signature.count, reader->source,
           expression->at, "expected a tuple that holds all of the function's parameters");
    reader->graph->signature = signature;
}

void reader_heading_line(Reader *reader, Text *conditions, const char *at) {
    static const struct {
        const char *label;
        void (*read)(Reader *, const Expression *);
        bool is_condition;
    } kinds[] = {
        {"range:", read_guard, true},   {"guard:", read_guard, true},         {"offset:", read_offset, true},
        {"same:", read_twins},          {"random state:", read_random_state}, {"overlaps:", read_overlaps},
        {"arguments:", read_arguments},
    };
    Parser parser = {reader->scratch, reader->source, at};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        if (!parser_accept(&parser, kinds[i].label)) continue;
        const Expression *expression = parse_expressions(&parser);
        if (!strchr("#\n", parser_peek(&parser))) parser_refuse(&parser, "the end of the line");
        kinds[i].read(reader, expression);
        if (kinds[i].is_condition) text_add(conditions, "#%.*s\n", (int)(strchr(parser.at, '\n') - at), at);
        return;
    }
}
