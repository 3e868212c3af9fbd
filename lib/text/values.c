// What expressions mean: variables, constants, attributes of `self`, nests and calls.
#include <math.h>
#include <string.h>

#include "lib/base/strings.h"
#include "lib/text/reader.h"
#include "lib/text/spelling.h"

static const Entry *bound_variable(Reader *reader, const Expression *expression) {
    const Entry *variable = reader_entry(reader, &reader->variables, expression->name);
    return variable->is_bound ? variable : NULL;
}

// The dotted name of something outside the function, such as torch.float32; else NULL.
static const char *global_name(Reader *reader, const Expression *expression) {
    const Expression *root = expression;
    while (root->kind == EXPRESSION_ATTRIBUTE) root = root->base;
    if (root->kind != EXPRESSION_NAME || bound_variable(reader, root)) return NULL;
    return dotted_name(reader->parser.arena, expression);
}

// "a.0.b" for getattr(self.a, "0").b, "" for self itself, and NULL for what does not start from it.
static const char *attribute_path(Reader *reader, const Expression *expression) {
    if (expression->kind == EXPRESSION_NAME) return same_string(expression->name, "self") ? "" : NULL;
    const Expression *owner = expression->base;
    const char *name = expression->name;
    if (expression->kind == EXPRESSION_CALL && owner->kind == EXPRESSION_NAME &&
        same_string(owner->name, "getattr") && expression->items.count == 2 &&
        expression->items.items[1]->value.kind == VALUE_STRING) {
        owner = expression->items.items[0];
        name = expression->items.items[1]->value.text;
    }
    const char *path = name ? attribute_path(reader, owner) : NULL;
    return path ? format(reader->parser.arena, "%s%s%s", path, *path ? "." : "", name) : NULL;
}

// One node, however often the text reads it.
static Value attribute(Reader *reader, const char *at, const char *path) {
    EXPECT(*path, reader->source, at, "'self' is no value");
    Value subgraph = reader_subgraph(reader, path);
    if (!is_none(subgraph)) return subgraph;
    Entry *entry = reader_entry(reader, &reader->attributes, path);
    if (!entry->is_bound)
        *entry = (Entry){entry->name, value_node(reader_add_input(reader, NODE_GET_ATTR, path, at)), true};
    return entry->value;
}

static Value constant(Reader *reader, const char *at, const char *name) {
    static const struct {
        const char *name;
        Value value;
    } constants[] = {
        {"torch.half", {VALUE_DTYPE, .dtype = SJ_F16}},
        {"torch.float", {VALUE_DTYPE, .dtype = SJ_F32}},
        {"torch.double", {VALUE_DTYPE, .dtype = SJ_F64}},
        {"torch.short", {VALUE_DTYPE, .dtype = SJ_I16}},
        {"torch.int", {VALUE_DTYPE, .dtype = SJ_I32}},
        {"torch.long", {VALUE_DTYPE, .dtype = SJ_I64}},
        {"torch.cfloat", {VALUE_DTYPE, .dtype = SJ_C64}},
        {"torch.cdouble", {VALUE_DTYPE, .dtype = SJ_C128}},
        {"math.inf", {VALUE_REAL, .number.real = INFINITY}},
        {"math.nan", {VALUE_REAL, .number.real = NAN}},
        {"math.pi", {VALUE_REAL, .number.real = M_PI}},
    };
    for (int i = 0; i < COUNT_OF(constants); i++)
        if (same_string(name, constants[i].name)) return constants[i].value;
    const char *member = after_prefix(name, "torch.");
    EXPECT(member, reader->source, at, "'%.*s' is not defined", (int)strcspn(name, "."), name);
    for (sj_dtype dtype = 0; (int)dtype < DTYPE_COUNT; dtype++)
        if (same_string(member, dtype_torch_name(dtype))) return value_dtype(dtype);
    return value_name(arena_string(reader->graph->arena, name));
}

// Variables could otherwise build a nest that is exponentially larger than its text.
static void check_size(Reader *reader, const char *at, Value value, int depth, size_t *size) {
    EXPECT(depth <= MAX_NESTING, reader->source, at, "lists are nested more than %d deep", MAX_NESTING);
    EXPECT(++*size <= reader->size, reader->source, at, "this list has more items than the text has bytes");
    for (int i = 0; i < value.count; i++) check_size(reader, at, value.items[i], depth + 1, size);
}

// With `spare` items of None before them.
static Value evaluate_items(Reader *reader, const Expression *expression, ValueKind kind, int spare) {
    Arena *arena = reader->graph->arena;
    Value nest = value_nest(arena, kind, NULL, spare + expression->items.count);
    for (int i = 0; i < expression->items.count; i++) {
        const Expression *item = expression->items.items[i];
        nest.items[spare + i] =
            value_keyed(item->key ? arena_string(arena, item->key) : NULL, reader_evaluate(reader, item));
    }
    return nest;
}

static const char *no_operand(void *user, Value operand) {
    return "?";
}

// Calls that only spell a constant.
static bool fold_constructor(Reader *reader, const char *function, Value args, Value *result) {
    Value first = args.count ? args.items[0] : NONE;
    const char *text = first.kind == VALUE_STRING ? first.text : NULL;
    if (text && (same_string(function, "device") || same_string(function, "torch.device"))) {
        Text arguments = {reader->parser.arena};
        spell_value(&arguments, first, no_operand, NULL);
        if (args.count > 1) text_add(&arguments, ", index=");
        if (args.count > 1) spell_value(&arguments, args.items[1], no_operand, NULL);
        *result = value_name(format(reader->graph->arena, "device(type=%s)", text_string(&arguments)));
    } else if (same_string(function, "float") &&
               (same_string(text, "inf") || same_string(text, "-inf") || same_string(text, "nan"))) {
        *result = value_real(*text == 'n' ? NAN : *text == '-' ? -INFINITY : INFINITY);
    } else if (same_string(function, "complex") && args.count == 2 && is_literal_number(first) &&
               is_literal_number(args.items[1]) && !first.key && !args.items[1].key) {
        *result = value_complex(reader->graph->arena, literal_as_real(first), literal_as_real(args.items[1]));
    } else {
        *result = first;
        return same_string(function, "torch.Size") && is_nest(first);
    }
    return true;
}

static Value evaluate_call(Reader *reader, const Expression *call) {
    Arena *arena = reader->parser.arena;
    const Expression *callee = call->base;
    const char *module = attribute_path(reader, callee);
    if (same_string(module, "_guards_fn"))
        return NONE; // an exported module's check, whose code is not printed
    Value subgraph = module ? reader_subgraph(reader, module) : NONE;
    if (!is_none(subgraph)) {
        Value args = evaluate_items(reader, call, VALUE_TUPLE, 1);
        args.items[0] = subgraph;
        return reader_call(reader, call->at, "torch.ops.higher_order.wrap", args.items, args.count);
    }
    const char *function = module                            ? spell_attribute(arena, "self", module)
                           : callee->kind == EXPRESSION_NAME ? callee->name
                                                             : global_name(reader, callee);
    if (function) {
        EXPECT(!strstr(function, "pytree.tree_"), reader->source, call->at,
               "only the arguments can be flattened, and only the result unflattened");
        Value args = evaluate_items(reader, call, VALUE_TUPLE, 0), folded;
        if (fold_constructor(reader, function, args, &folded)) return value_keyed(NULL, folded);
        return reader_call(reader, call->at, function, args.items, args.count);
    }
    EXPECT(callee->kind == EXPRESSION_ATTRIBUTE, reader->source, call->at,
           "only names and methods can be called");
    Value receiver = reader_evaluate(reader, callee->base),
          args = evaluate_items(reader, call, VALUE_TUPLE, 1);
    args.items[0] = receiver;
    return reader_call(reader, call->at, format(arena, "torch.Tensor.%s", callee->name), args.items,
                       args.count);
}

static Value evaluate_attribute(Reader *reader, const Expression *expression) {
    Value args[] = {reader_evaluate(reader, expression->base),
                    value_string(arena_string(reader->graph->arena, expression->name))};
    return reader_call(reader, expression->at, "getattr", args, 2);
}

Value reader_evaluate(Reader *reader, const Expression *expression) {
    const char *path = attribute_path(reader, expression), *global = global_name(reader, expression);
    if (path) return attribute(reader, expression->at, path);
    if (global) return constant(reader, expression->at, global);
    Value value = expression->value;
    switch (expression->kind) {
    case EXPRESSION_LITERAL:
        if (value.kind == VALUE_COMPLEX)
            return value_complex(reader->graph->arena, value.parts[0], value.parts[1]);
        return value.kind == VALUE_STRING ? value_string(arena_string(reader->graph->arena, value.text))
                                          : value;
    case EXPRESSION_NAME: return bound_variable(reader, expression)->value;
    case EXPRESSION_ATTRIBUTE: return evaluate_attribute(reader, expression);
    case EXPRESSION_CALL: return evaluate_call(reader, expression);
    default:
        value = evaluate_items(reader, expression, value.kind, 0);
        check_size(reader, expression->at, value, 0, &(size_t){0});
        return value;
    }
}
