// The part of Python's expressions that FX prints.
//
// An operator or a subscript is parsed as a call of the function that Python has for it: `a + b[0]` is
// operator.add(a, operator.getitem(b, 0)). No tree is deeper than MAX_EXPRESSION_DEPTH, so walks may recurse.
#pragma once

#include "lib/graph/value.h"
#include "lib/text/source.h"

enum { MAX_EXPRESSION_DEPTH = 200 };

typedef enum ExpressionKind {
    EXPRESSION_LITERAL,
    EXPRESSION_NAME,
    EXPRESSION_ATTRIBUTE, // `name` of `base`
    EXPRESSION_CALL,      // of `base`, on the items
    EXPRESSION_NEST,      // of the kind of `value`
} ExpressionKind;

typedef struct Expression {
    ExpressionKind kind;
    const char *at; // in the source
    int depth;
    const char *key; // of a keyword argument, or of an item of a dict
    Value value;
    const char *name;
    const struct Expression *base;
    Vec(struct Expression *) items;
} Expression;

typedef struct Parser {
    Arena *arena; // for expressions, with their names and strings
    Source *source;
    const char *at;
    int brackets; // that are open; inside any, a line break is a blank
    int depth;
} Parser;

// All of these pass over blanks first.
char parser_peek(Parser *parser);
bool parser_accept(Parser *parser, const char *token); // a word must be whole
void parser_expect(Parser *parser, const char *token);
_Noreturn void parser_refuse(Parser *parser, const char *expected);
const char *parse_name(Parser *parser); // NULL if none comes next
Expression *parse_expression(Parser *parser);
// One expression, or the tuple of several with commas between them.
Expression *parse_expressions(Parser *parser);

// Past an opening bracket at `opening`: whether another item comes. If not, it takes the closing bracket.
bool parser_next_item(Parser *parser, const char *opening);

// "a.b.c", or NULL if the expression is anything but names and dots.
const char *dotted_name(Arena *arena, const Expression *expression);
bool is_name_character(char character);

// An operator that stands between its operands, or before its only one.
typedef struct Infix {
    const char *symbol, *function;
    int precedence, operands;
} Infix;

const Infix *infix_of_function(const char *function); // NULL if it has none
// Takes an operator like "+=", and gives its function, or else NULL.
const char *parse_augmentation(Parser *parser);
