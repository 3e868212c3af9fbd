// Expressions as Python source.
#include <inttypes.h>

#include "lib/sym/sym.h"

typedef enum Precedence { LOOSEST, CONJUNCTION, NEGATION, COMPARISON, SUM, PRODUCT, CALL } Precedence;

static const struct Spelling {
    const char *text;
    Precedence precedence;
} spellings[] = {
    [SYM_ADD] = {" + ", SUM},        [SYM_MUL] = {"*", PRODUCT},
    [SYM_DIV] = {"/", PRODUCT},      [SYM_FLOOR_DIV] = {"//", PRODUCT},
    [SYM_MOD] = {" % ", PRODUCT},    [SYM_MIN] = {"min", CALL},
    [SYM_MAX] = {"max", CALL},       [SYM_TO_REAL] = {"float", CALL},
    [SYM_TO_INT] = {"int", CALL},    [SYM_IDENTICAL] = {"identical", CALL},
    [SYM_EQ] = {" == ", COMPARISON}, [SYM_LT] = {" < ", COMPARISON},
    [SYM_NOT] = {"not ", NEGATION},  [SYM_AND] = {" and ", CONJUNCTION},
};

static void print_constant(Text *text, const Sym *sym) {
    if (sym->type == NUMBER_REAL)
        text_add_real(text, sym->hint.real);
    else if (sym->type == NUMBER_BOOL)
        text_add(text, "%s", sym->hint.integer ? "True" : "False");
    else
        text_add(text, "%" PRId64, sym->hint.integer);
}

static bool is_subtracted(const Sym *term) {
    if (sym_resolve(term) != term) return false; // negating it would also rename its symbols
    if (term->kind == SYM_MUL) term = term->operands[0];
    return term->kind == SYM_CONSTANT && term->type == NUMBER_INT && term->hint.integer < 0 &&
           term->hint.integer != INT64_MIN;
}

static void print(Text *text, const Sym *sym, Precedence context);

static void print_operands(Text *text, const Sym *sym, struct Spelling spelling) {
    for (int i = 0; i < sym->count; i++) {
        const Sym *operand = sym->operands[i];
        bool subtracted = i > 0 && sym->kind == SYM_ADD && is_subtracted(operand);
        if (i > 0)
            text_add(text, "%s", subtracted ? " - " : spelling.precedence == CALL ? ", " : spelling.text);
        Precedence context = spelling.precedence + (i > 0 || spelling.precedence == COMPARISON);
        print(text, subtracted ? sym_scale(operand, -1) : operand,
              spelling.precedence == CALL ? LOOSEST : context);
    }
}

static void print(Text *text, const Sym *sym, Precedence context) {
    if (sym->kind == SYM_CONSTANT) {
        print_constant(text, sym);
        return;
    }
    if (sym->kind == SYM_SYMBOL) {
        text_add(text, "%s", sym->table->symbols.items[sym->symbol].name);
        return;
    }
    struct Spelling spelling = spellings[sym->kind];
    const Sym *first = sym->operands[0];
    if (sym->kind == SYM_NOT &&
        (first->kind == SYM_EQ || (first->kind == SYM_LT && first->operands[0]->type == NUMBER_INT))) {
        sym = first;
        spelling = (struct Spelling){sym->kind == SYM_EQ ? " != " : " >= ", COMPARISON};
    }
    bool is_call = spelling.precedence == CALL, bracketed = is_call || spelling.precedence < context;
    text_add(text, "%s%s%s", is_call ? spelling.text : "", bracketed ? "(" : "",
             sym->kind == SYM_NOT ? spelling.text : "");
    print_operands(text, sym, spelling);
    if (bracketed) text_add(text, ")");
}

void sym_print(Text *text, const Sym *sym) {
    print(text, sym, LOOSEST);
}

const char *sym_text(const Sym *sym) {
    Text text = {sym->table->arena};
    sym_print(&text, sym_resolve(sym));
    return text_string(&text);
}
