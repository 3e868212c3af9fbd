#include "lib/text/syntax.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/strings.h"

enum { EITHER = 1, BOTH, NEGATION, COMPARISON, BIT_OR, BIT_XOR, BIT_AND, SHIFT, SUM, PRODUCT, SIGN, POWER };

// A symbol comes before those that it starts with.
static const Infix infixes[] = {
    {"or", "torch.sym_or", EITHER, 2},     {"and", "torch.sym_and", BOTH, 2},
    {"not", "operator.not_", NEGATION, 1}, {"<<", "operator.lshift", SHIFT, 2},
    {">>", "operator.rshift", SHIFT, 2},   {"==", "operator.eq", COMPARISON, 2},
    {"!=", "operator.ne", COMPARISON, 2},  {"<=", "operator.le", COMPARISON, 2},
    {">=", "operator.ge", COMPARISON, 2},  {"<", "operator.lt", COMPARISON, 2},
    {">", "operator.gt", COMPARISON, 2},   {"is", "operator.is_", COMPARISON, 2},
    {"|", "operator.or_", BIT_OR, 2},      {"^", "operator.xor", BIT_XOR, 2},
    {"&", "operator.and_", BIT_AND, 2},    {"+", "operator.add", SUM, 2},
    {"-", "operator.sub", SUM, 2},         {"**", "operator.pow", POWER, 2},
    {"*", "operator.mul", PRODUCT, 2},     {"//", "operator.floordiv", PRODUCT, 2},
    {"/", "operator.truediv", PRODUCT, 2}, {"%", "operator.mod", PRODUCT, 2},
    {"@", "operator.matmul", PRODUCT, 2},  {"-", "operator.neg", SIGN, 1},
    {"+", "operator.pos", SIGN, 1},        {"~", "operator.invert", SIGN, 1},
};

const Infix *infix_of_function(const char *function) {
    for (int i = 0; i < COUNT_OF(infixes); i++)
        if (same_string(infixes[i].function, function)) return &infixes[i];
    return NULL;
}

static bool is_operator_word(const char *word) {
    for (int i = 0; i < COUNT_OF(infixes); i++)
        if (same_string(infixes[i].symbol, word)) return true;
    return false;
}

// Tokens

bool is_name_character(char character) {
    return is_letter(character) || is_digit(character) || character == '_' || character & 0x80;
}

char parser_peek(Parser *parser) {
    for (;;) {
        const char *at = parser->at;
        if (*at == ' ' || *at == '\t' || *at == LOG_MARK || (*at == '\n' && parser->brackets))
            parser->at++;
        else if (at[0] == '\\' && at[1] == '\n')
            parser->at += 2;
        else if (*at == '#' && parser->brackets)
            parser->at += strcspn(at, "\n");
        else
            return *at;
    }
}

bool parser_accept(Parser *parser, const char *token) {
    if (parser_peek(parser) != *token) return false;
    size_t length = strlen(token);
    if (strncmp(parser->at, token, length) != 0) return false;
    if (is_name_character(token[length - 1]) && is_name_character(parser->at[length])) return false;
    parser->at += length;
    return true;
}

void parser_refuse(Parser *parser, const char *expected) {
    char next = parser_peek(parser);
    const char *at = parser->at;
    EXPECT(next, parser->source, at - 1, "expected %s, but the text ends", expected);
    EXPECT(next != '\n', parser->source, at, "expected %s, but the line ends", expected);
    EXPECT((unsigned char)next >= ' ', parser->source, at, "expected %s, not the byte 0x%02x", expected,
           next);
    int length = 1;
    while (is_name_character(next) && is_name_character(at[length]) && length < 40) length++;
    source_fail(parser->source, at, "expected %s, not '%.*s'", expected, length, at);
}

void parser_expect(Parser *parser, const char *token) {
    if (!parser_accept(parser, token)) parser_refuse(parser, format(parser->arena, "'%s'", token));
}

const char *parse_name(Parser *parser) {
    if (is_digit(parser_peek(parser))) return NULL;
    const char *start = parser->at;
    while (is_name_character(*parser->at)) parser->at++;
    size_t length = parser->at - start;
    return length ? memcpy(arena_allocate(parser->arena, length + 1), start, length) : NULL;
}

// `at` follows the backslash.
static const char *add_escape(Parser *parser, Text *text, const char *at) {
    static const char letters[] = "\\'\"nrt", meanings[] = "\\'\"\n\r\t";
    const char *letter = strchr(letters, *at);
    if (letter) {
        text_add(text, "%c", meanings[letter - letters]);
        return at + 1;
    }
    int digits = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    bool is_whole = digits && (int)strspn(at + 1, "0123456789abcdefABCDEF") >= digits;
    unsigned long code = is_whole ? strtoul(format(parser->arena, "%.*s", digits, at + 1), NULL, 16) : 0;
    char encoded[5] = {0};
    character_write(encoded, code);
    EXPECT(*encoded, parser->source, at - 1, "a string cannot hold this escape");
    text_add(text, "%s", encoded);
    return at + 1 + digits;
}

static const char *parse_string(Parser *parser) {
    char quote = parser_peek(parser);
    if (quote != '"' && quote != '\'') parser_refuse(parser, "a string");
    Text text = {parser->arena};
    const char *at = parser->at + 1;
    while (*at != quote) {
        EXPECT(*at != '\n', parser->source, parser->at, "this string is never closed");
        int plain = (int)strcspn(at, (char[]){quote, '\\', '\n', 0});
        text_add(&text, "%.*s", plain, at);
        at += plain;
        if (*at == '\\') at = add_escape(parser, &text, at + 1);
    }
    parser->at = at + 1;
    return text_string(&text);
}

static double read_real(const char *at, char **end) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    REQUIRE(plain, SJ_ERROR_MEMORY, "out of memory");
    double value = strtod_l(at, end, plain);
    freelocale(plain);
    return value;
}

// The lowest integer has no positive twin, so the sign is read with the digits.
static Value parse_number(Parser *parser) {
    const char *start = parser->at;
    char *end;
    errno = 0;
    Value value = value_int(strtoll(start, &end, 10));
    if (*end == '.' || *end == 'e' || *end == 'E' || *end == 'j' || end == start)
        value = value_real(read_real(start, &end));
    else
        EXPECT(!errno, parser->source, start, "this integer does not fit in 64 bits");
    if (*end == 'j') {
        value = value_complex(parser->arena, 0, value.number.real);
        end++;
    }
    EXPECT(!is_name_character(*end) && *end != '.', parser->source, start, "this number is malformed");
    parser->at = end;
    return value;
}

bool parser_next_item(Parser *parser, const char *opening) {
    const char *closing = *opening == '(' ? ")" : *opening == '[' ? "]" : "}";
    bool is_first = parser->at == opening + 1;
    parser->brackets += is_first;
    bool may_go_on = is_first || parser_accept(parser, ",");
    if (parser_accept(parser, closing)) {
        parser->brackets--;
        return false;
    }
    EXPECT(parser_peek(parser) && (may_go_on || !memchr(opening, '\n', parser->at - opening)), parser->source,
           opening, "this '%c' is never closed", *opening);
    if (!may_go_on) parser_refuse(parser, format(parser->arena, "',' or '%s'", closing));
    return true;
}

// Trees

static Expression *new_expression(Parser *parser, ExpressionKind kind, const char *at) {
    return NEW(parser->arena, Expression, kind, at);
}

static Expression *new_literal(Parser *parser, const char *at, Value value) {
    return NEW(parser->arena, Expression, EXPRESSION_LITERAL, at, .value = value);
}

static void check_depth(Parser *parser, int depth, const char *at) {
    EXPECT(depth < MAX_EXPRESSION_DEPTH, parser->source, at, "the expression is nested more than %d deep",
           MAX_EXPRESSION_DEPTH);
}

static void deepen(Parser *parser, Expression *parent, const Expression *child) {
    parent->depth = MAX(parent->depth, child->depth + 1);
    check_depth(parser, parent->depth, child->at);
}

static void add_item(Parser *parser, Expression *parent, Expression *item) {
    deepen(parser, parent, item);
    PUSH(parser->arena, parent->items, item);
}

static Expression *new_suffix(Parser *parser, ExpressionKind kind, const Expression *base) {
    Expression *expression = NEW(parser->arena, Expression, kind, base->at, .base = base);
    deepen(parser, expression, base);
    return expression;
}

// `second` may be NULL.
static Expression *new_call(Parser *parser, const char *at, const char *function, Expression *first,
                            Expression *second) {
    Expression *call = new_suffix(parser, EXPRESSION_CALL,
                                  NEW(parser->arena, Expression, EXPRESSION_NAME, at, .name = function));
    add_item(parser, call, first);
    if (second) add_item(parser, call, second);
    return call;
}

const char *dotted_name(Arena *arena, const Expression *expression) {
    if (expression->kind == EXPRESSION_NAME) return expression->name;
    const char *base = expression->kind == EXPRESSION_ATTRIBUTE ? dotted_name(arena, expression->base) : NULL;
    return base ? format(arena, "%s.%s", base, expression->name) : NULL;
}

// Grammar

static Expression *parse_bound(Parser *parser) {
    bool is_omitted = strchr(":,]", parser_peek(parser));
    return is_omitted ? new_literal(parser, parser->at, NONE) : parse_expression(parser);
}

// An item of a subscript.
static Expression *parse_key(Parser *parser) {
    Expression *start = parser_peek(parser) == ':' ? parse_bound(parser) : parse_expression(parser);
    if (!parser_accept(parser, ":")) return start;
    Expression *slice = new_call(parser, start->at, "slice", start, parse_bound(parser));
    if (parser_accept(parser, ":")) add_item(parser, slice, parse_bound(parser));
    return slice;
}

static Expression *parse_entry(Parser *parser) {
    const char *key = parse_string(parser);
    parser_expect(parser, ":");
    Expression *entry = parse_expression(parser);
    entry->key = key;
    return entry;
}

static Expression *parse_argument(Parser *parser) {
    const char *start = parser->at, *keyword = parse_name(parser);
    if (!keyword || !parser_accept(parser, "=") || *parser->at == '=') {
        parser->at = start;
        keyword = NULL;
    }
    Expression *argument = parse_expression(parser);
    argument->key = keyword;
    return argument;
}

// The parser is at the opening bracket. One item without a comma is no tuple.
static Expression *parse_nest(Parser *parser, ValueKind kind, Expression *parse_item(Parser *)) {
    Expression *nest = new_expression(parser, EXPRESSION_NEST, parser->at++);
    nest->value.kind = kind;
    bool has_comma = false;
    while (parser_next_item(parser, nest->at)) {
        add_item(parser, nest, parse_item(parser));
        has_comma |= parser_peek(parser) == ',';
    }
    return kind == VALUE_TUPLE && nest->items.count == 1 && !has_comma ? nest->items.items[0] : nest;
}

static Expression *parse_atom(Parser *parser) {
    char next = parser_peek(parser);
    const char *at = parser->at;
    if (next == '(') return parse_nest(parser, VALUE_TUPLE, parse_expression);
    if (next == '[') return parse_nest(parser, VALUE_LIST, parse_expression);
    if (next == '{') return parse_nest(parser, VALUE_DICT, parse_entry);
    if (next == '"' || next == '\'') return new_literal(parser, at, value_string(parse_string(parser)));
    if (is_digit(next) || (next == '.' && is_digit(at[1])))
        return new_literal(parser, at, parse_number(parser));
    if (parser_accept(parser, "...") || parser_accept(parser, "Ellipsis"))
        return new_literal(parser, at, value_name("Ellipsis"));
    if (parser_accept(parser, "None")) return new_literal(parser, at, NONE);
    if (parser_accept(parser, "True") || parser_accept(parser, "False"))
        return new_literal(parser, at, value_bool(next == 'T'));
    if (parser_accept(parser, "inf") || parser_accept(parser, "nan"))
        return new_literal(parser, at, value_real(next == 'i' ? INFINITY : NAN));
    const char *name = parse_name(parser);
    if (!name || is_operator_word(name)) {
        parser->at = at;
        parser_refuse(parser, "a value");
    }
    return NEW(parser->arena, Expression, EXPRESSION_NAME, at, .name = name);
}

static Expression *parse_postfix(Parser *parser) {
    for (Expression *expression = parse_atom(parser);;) {
        if (parser_accept(parser, ".")) {
            expression = new_suffix(parser, EXPRESSION_ATTRIBUTE, expression);
            expression->name = parse_name(parser);
            if (!expression->name) parser_refuse(parser, "a name");
        } else if (*parser->at == '(') {
            expression = new_suffix(parser, EXPRESSION_CALL, expression);
            for (const char *opening = parser->at++; parser_next_item(parser, opening);) {
                bool follows_keyword = expression->items.count && LAST(expression->items)->key;
                add_item(parser, expression, parse_argument(parser));
                EXPECT(!follows_keyword || LAST(expression->items)->key, parser->source,
                       LAST(expression->items)->at, "a positional argument follows a keyword argument");
            }
        } else if (*parser->at == '[') {
            Expression *key = parse_nest(parser, VALUE_TUPLE, parse_key);
            expression = new_call(parser, expression->at, "operator.getitem", expression, key);
        } else {
            return expression;
        }
    }
}

// Takes the next operator if it has that many operands and binds tightly enough.
static const Infix *accept_infix(Parser *parser, int operands, int precedence) {
    if (strchr(",)];\n", parser_peek(parser))) return NULL;
    const char *start = parser->at;
    for (const Infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++) {
        if (infix->operands != operands || !parser_accept(parser, infix->symbol)) continue;
        if (infix->precedence >= precedence && *parser->at != '=') return infix;
        break;
    }
    parser->at = start;
    return NULL;
}

const char *parse_augmentation(Parser *parser) {
    for (const Infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++) {
        const char *start = parser->at, *name = strchr(infix->function, '.') + 1;
        if (infix->precedence > COMPARISON && parser_accept(parser, infix->symbol) && *parser->at++ == '=')
            return format(parser->arena, "operator.i%.*s", (int)strcspn(name, "_"), name);
        parser->at = start;
    }
    return NULL;
}

static Expression *parse_operation(Parser *parser, int precedence);

static Expression *parse_operand(Parser *parser, int precedence) {
    parser_peek(parser);
    const char *at = parser->at;
    if (strncmp(at, "-9223372036854775808", 20) == 0) return new_literal(parser, at, parse_number(parser));
    const Infix *prefix = accept_infix(parser, 1, MIN(precedence, SIGN));
    if (!prefix) return parse_postfix(parser);
    Expression *operand = parse_operation(parser, prefix->precedence);
    Value value = operand->value;
    if (*at == '-' && value.kind == VALUE_COMPLEX)
        return new_literal(parser, at, value_complex(parser->arena, -value.parts[0], -value.parts[1]));
    if (*at != '-' || (value.kind != VALUE_INT && value.kind != VALUE_REAL))
        return new_call(parser, at, prefix->function, operand, NULL);
    return new_literal(parser, at,
                       value.kind == VALUE_REAL ? value_real(-value.number.real)
                                                : value_int((int64_t)-(uint64_t)value.number.integer));
}

// Python prints a complex number as a sum or a difference, such as (1-2j).
static Expression *new_binary(Parser *parser, const char *at, const Infix *infix, Expression *left,
                              Expression *right) {
    if (infix->precedence != SUM || !is_literal_number(left->value) || right->value.kind != VALUE_COMPLEX)
        return new_call(parser, at, infix->function, left, right);
    double sign = *infix->symbol == '-' ? -1 : 1;
    const double *parts = right->value.parts;
    return new_literal(
        parser, left->at,
        value_complex(parser->arena, literal_as_real(left->value) + sign * parts[0], sign * parts[1]));
}

static Expression *parse_operation(Parser *parser, int precedence) {
    check_depth(parser, parser->depth++, parser->at);
    Expression *left = parse_operand(parser, precedence), *compared = NULL;
    for (const Infix *infix; (infix = accept_infix(parser, 2, precedence));) {
        const char *at = parser->at - strlen(infix->symbol);
        Expression *right = parse_operation(parser, infix->precedence + (infix->precedence != POWER));
        bool is_chained = compared && infix->precedence == COMPARISON; // a <= b <= c, which uses b twice
        EXPECT(!is_chained || !compared->depth, parser->source, compared->at,
               "only a name or a number can stand between two comparisons");
        if (is_chained)
            left = new_call(parser, at, "torch.sym_and", left,
                            new_call(parser, at, infix->function, compared, right));
        else
            left = new_binary(parser, at, infix, left, right);
        compared = infix->precedence == COMPARISON ? right : NULL;
    }
    parser->depth--;
    return left;
}

Expression *parse_expression(Parser *parser) {
    return parse_operation(parser, EITHER);
}

Expression *parse_expressions(Parser *parser) {
    Expression *first = parse_expression(parser);
    if (parser_peek(parser) != ',') return first;
    Expression *tuple = NEW(parser->arena, Expression, EXPRESSION_NEST, first->at, .value = {VALUE_TUPLE});
    add_item(parser, tuple, first);
    while (parser_accept(parser, ",") && !strchr(";#\n", parser_peek(parser)))
        add_item(parser, tuple, parse_expression(parser));
    return tuple;
}
