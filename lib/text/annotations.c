// The types that a text gives its inputs, and the symbolic sizes in them.
#include <string.h>

#include "lib/text/reader.h"

// Sizes

static const Sym *greater(const Sym *a, const Sym *b) {
    return sym_lt(b, a);
}

static const Sym *at_least(const Sym *a, const Sym *b) {
    return sym_le(b, a);
}

static const Sym *power(const Sym *base, const Sym *exponent) {
    const Sym *product = sym_int(base->table, 1);
    for (int64_t i = 0; i < exponent->hint.integer; i++) product = sym_mul(product, base);
    return product;
}

static const Sym *negative(const Sym *a) {
    return sym_scale(a, -1);
}

static const Sym *to_real(const Sym *a) {
    return sym_promote(a, NUMBER_REAL);
}

static const Sym *to_integer(const Sym *a) {
    return sym_promote(a, NUMBER_INT);
}

// Our own spellings, and SymPy's.
static const struct Function {
    const char *name;
    const Sym *(*binary)(const Sym *, const Sym *);
    const Sym *(*unary)(const Sym *);
    bool needs_integers, is_linear;
} functions[] = {
    {"operator.add", sym_add, .is_linear = true},
    {"operator.sub", sym_sub, .is_linear = true},
    {"operator.mul", sym_mul, .is_linear = true},
    {"operator.neg", NULL, negative, .is_linear = true},
    {"operator.truediv", sym_div},
    {"operator.floordiv", sym_floor_div, .needs_integers = true},
    {"operator.mod", sym_mod, .needs_integers = true},
    {"operator.pow", power, .needs_integers = true},
    {"operator.eq", sym_eq},
    {"operator.ne", sym_ne},
    {"operator.lt", sym_lt},
    {"operator.le", sym_le},
    {"operator.gt", greater},
    {"operator.ge", at_least},
    {"operator.not_", NULL, sym_not},
    {"torch.sym_and", sym_and},
    {"torch.sym_or", sym_or},
    {"identical", sym_identical},
    {"float", NULL, to_real},
    {"int", NULL, to_integer, .needs_integers = true},
    {"min", sym_min, .needs_integers = true},
    {"max", sym_max, .needs_integers = true},
    {"Min", sym_min, .needs_integers = true},
    {"Max", sym_max, .needs_integers = true},
    {"Mod", sym_mod, .needs_integers = true},
    {"PythonMod", sym_mod, .needs_integers = true},
};

enum { HIGHEST_POWER = 8 };

static const struct Function *function_of(const Expression *call) {
    if (call->kind != EXPRESSION_CALL || call->base->kind != EXPRESSION_NAME) return NULL;
    for (const struct Function *function = functions; function < functions + COUNT_OF(functions);
         function++) {
        if (!same_string(function->name, call->base->name) || call->items.count != 1 + !function->unary)
            continue;
        Value last = LAST(call->items)->value;
        bool is_small =
            last.kind == VALUE_INT && last.number.integer >= 0 && last.number.integer <= HIGHEST_POWER;
        return function->binary != power || is_small ? function : NULL;
    }
    return NULL;
}

// A text has no values to offer as hints. These differ, so that a difference may divide.
const Sym *reader_new_symbol(Reader *reader, const char *name, NumberType type, Origin origin) {
    SymTable *symbols = reader->graph->symbols;
    int64_t hint = 1024 + symbols->symbols.count;
    return sym_symbol(symbols, name, type,
                      type == NUMBER_REAL ? (Number){.real = (double)hint} : (Number){hint},
                      origin.facet == ORIGIN_VALUE ? ANY_INTEGER : ANY_SIZE, origin);
}

static const Sym *named_symbol(Reader *reader, const char *name, Origin origin) {
    Entry *entry = reader_entry(reader, &reader->symbols, name);
    bool is_real =
        origin.facet == ORIGIN_VALUE && (strncmp(name, "zf", 2) == 0 || strncmp(name, "zuf", 3) == 0);
    if (!entry->is_bound)
        entry->value = value_sym(reader_new_symbol(reader, name, is_real ? NUMBER_REAL : NUMBER_INT, origin));
    entry->is_bound = true;
    return entry->value.sym;
}

static const Sym *try_apply(const struct Function *function, const Sym *a, const Sym *b) {
    PROBE(NULL);
    return function->unary ? function->unary(a) : function->binary(a, b);
}

const Sym *reader_sym(Reader *reader, const Expression *expression, const Origin *origin) {
    Value value = expression->value;
    if (is_literal_number(value)) return sym_of_value(reader->graph->symbols, value);
    if (expression->kind == EXPRESSION_NAME) {
        EXPECT(origin || reader_entry(reader, &reader->symbols, expression->name)->is_bound, reader->source,
               expression->at, "no input's annotation tells what '%s' is", expression->name);
        return named_symbol(reader, expression->name, origin ? *origin : (Origin){0});
    }
    const struct Function *function = function_of(expression);
    EXPECT(function, reader->source, expression->at, "expected arithmetic on numbers and symbols");
    const Sym *a = reader_sym(reader, expression->items.items[0], origin);
    const Sym *b = function->unary ? a : reader_sym(reader, expression->items.items[1], origin);
    EXPECT(!function->needs_integers || (a->type != NUMBER_REAL && b->type != NUMBER_REAL), reader->source,
           expression->at, "this needs integers");
    const Sym *result = try_apply(function, a, b);
    EXPECT(result, reader->source, expression->at, "%s", sj_last_error());
    return result;
}

// 0 if it can be evaluated, 1 if it can be solved for one new symbol, and 2 if neither.
static int unknowns(Reader *reader, const Expression *expression) {
    if (expression->kind == EXPRESSION_NAME)
        return !reader_entry(reader, &reader->symbols, expression->name)->is_bound;
    if (expression->kind != EXPRESSION_CALL) return 0;
    const struct Function *function = function_of(expression);
    int count = function ? 0 : 2;
    for (int i = 0; function && i < expression->items.count; i++)
        count += unknowns(reader, expression->items.items[i]) * (function->is_linear ? 1 : 2);
    return MIN(count, 2);
}

// Annotations

// One size, stride or number of an annotation.
typedef struct Facet {
    const Expression *expression;
    Origin origin;
    const Sym **sym;
} Facet;

typedef Vec(Facet) Facets;

static void parse_dims(Parser *parser, Facets *facets, Origin origin, Dims *dims) {
    for (const char *opening = parser->at++; parser_next_item(parser, opening);) {
        EXPECT(dims->rank < SJ_MAX_RANK, parser->source, parser->at, "a tensor has at most %d dimensions",
               SJ_MAX_RANK);
        origin.dim = dims->rank++;
        PUSH(parser->arena, *facets, {parse_expression(parser), origin, &dims->at[origin.dim]});
    }
}

static const Type *parse_tensor(Reader *reader, Parser *parser, Facets *facets, int input, sj_dtype dtype) {
    Type *type = NEW(reader->graph->arena, Type, TYPE_TENSOR, dtype);
    parse_dims(parser, facets, (Origin){input, ORIGIN_SIZE}, &type->sizes);
    const char *at = parser->at;
    if (*at != '[') return type;
    parse_dims(parser, facets, (Origin){input, ORIGIN_STRIDE}, &type->strides);
    EXPECT(type->strides.rank == type->sizes.rank, reader->source, at, "there are %d sizes but %d strides",
           type->sizes.rank, type->strides.rank);
    return type;
}

// NULL for one that says nothing of use, such as torch.Tensor.
static const Type *parse_type(Reader *reader, Facets *facets, int input, const char *at) {
    Parser parser = {reader->scratch, reader->source, at};
    const char *word = parse_name(&parser);
    if (!word) return NULL;
    if (same_string(word, "handle")) return NEW(reader->graph->arena, Type, TYPE_HANDLE);
    if (*parser.at == '[' && strchr("bcfiu", *word) && strpbrk(word, "0123456789")) {
        for (sj_dtype dtype = 0; (int)dtype < DTYPE_COUNT; dtype++)
            if (same_string(word, sj_dtype_name(dtype)))
                return parse_tensor(reader, &parser, facets, input, dtype);
        source_fail(reader->source, at, "stepjit has no dtype %s", word);
    }
    Type *type = NEW(reader->graph->arena, Type, TYPE_SYM);
    if (same_string(word, "Sym") && *parser.at == '(') {
        PUSH(reader->scratch, *facets, {parse_expression(&parser), {input}, &type->sym});
        return type;
    }
    if (!same_string(word, "float") && !same_string(word, "int") && !same_string(word, "bool")) return NULL;
    type->sym = reader_new_symbol(reader, reader->graph->inputs.items[input].node->name,
                                  *word == 'f' ? NUMBER_REAL : NUMBER_INT, (Origin){input});
    return type;
}

void reader_declare_inputs(Reader *reader) {
    Facets facets = {0};
    FOR_EACH (input, reader->graph->inputs) {
        const char *at = reader->annotations_at.items[input->node->input];
        if (at) input->node->declared = parse_type(reader, &facets, input->node->input, at);
    }
    FOR_EACH (facet, facets) // first, as a size like s0 // 2 may come before the input that has s0
        if (facet->expression->kind == EXPRESSION_NAME)
            named_symbol(reader, facet->expression->name, facet->origin);
    FOR_EACH (facet, facets) {
        // One that could not be checked stands for any size.
        const Sym *sym =
            unknowns(reader, facet->expression) < 2
                ? reader_sym(reader, facet->expression, &facet->origin)
                : reader_new_symbol(reader, format(reader->scratch, "any%d", (int)(facet - facets.items)),
                                    NUMBER_INT, facet->origin);
        EXPECT(facet->origin.facet == ORIGIN_VALUE || (sym->type == NUMBER_INT && sym->range.high >= 0),
               reader->source, facet->expression->at,
               "a size or a stride is an integer that is not negative");
        *facet->sym = sym;
    }
}
