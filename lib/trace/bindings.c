// Solves for one graph's symbols in terms of another's expressions, and checks the first graph's guards under
// them.
#include "lib/trace/bindings.h"

#include <inttypes.h>

Bindings bindings_create(Arena *arena, const SymTable *from, SymTable *to) {
    return (Bindings){from, to, NEW_ARRAY(arena, const Sym *, from->symbols.count)};
}

Bindings bindings_to_copies(const SymTable *from, SymTable *to) {
    Bindings bindings = bindings_create(to->arena, from, to);
    FOR_EACH (symbol, from->symbols) {
        const Sym *sym = symbol->sym;
        bindings.of[sym->symbol] =
            symbol->bound ? sym_produce(sym_substitute(to, symbol->bound, bindings.of), sym->range.low,
                                        sym->hint.integer)
                          : sym_symbol(to, symbol->name, sym->type, sym->hint, sym->range, symbol->origin);
    }
    return bindings;
}

// Any unbound symbol but `except`.
static const Sym *unbound_symbol(const Bindings *bindings, const Sym *sym, const Sym *except) {
    if (sym->kind == SYM_SYMBOL) return sym == except || bindings->of[sym->symbol] ? NULL : sym;
    for (int i = 0; i < sym->count; i++) {
        const Sym *found = unbound_symbol(bindings, sym->operands[i], except);
        if (found) return found;
    }
    return NULL;
}

bool bindings_cover(const Bindings *bindings, const Sym *sym) {
    return !unbound_symbol(bindings, sym, NULL);
}

const Sym *bindings_apply(const Bindings *bindings, const Sym *sym) {
    const Sym *open = unbound_symbol(bindings, sym, NULL);
    REQUIRE(!open, SJ_ERROR_SHAPE, "the graph's inputs do not tell what %s is",
            bindings->from->symbols.items[open->symbol].name);
    return sym_resolve(sym_substitute(bindings->to, sym, bindings->of));
}

static int degree_in(const Sym *sym, const Sym *symbol) {
    int degree = sym == symbol;
    for (int i = 0; i < sym->count; i++) {
        int inner = degree_in(sym->operands[i], symbol);
        degree = sym->kind == SYM_ADD ? MAX(degree, inner) : degree + inner * (sym->kind == SYM_MUL ? 1 : 2);
    }
    return MIN(degree, 2);
}

void bindings_solve(Bindings *bindings, const Sym *declared, const Sym *actual) {
    const Sym *open = unbound_symbol(bindings, declared, NULL);
    if (!open || actual->type > declared->type || unbound_symbol(bindings, declared, open)) return;
    const Sym **binding = &bindings->of[open->symbol];
    if (open == declared) {
        *binding = sym_promote(actual, declared->type);
    } else if (declared->type == NUMBER_INT && degree_in(declared, open) == 1) {
        *binding = sym_int(bindings->to, 0);
        const Sym *intercept = bindings_apply(bindings, declared);
        *binding = sym_int(bindings->to, 1);
        const Sym *slope = sym_sub(bindings_apply(bindings, declared), intercept);
        *binding = slope->hint.integer ? sym_floor_div(sym_sub(actual, intercept), slope) : NULL;
    }
}

static void solve_dims(Bindings *bindings, const Dims *declared, const Dims *actual, bool plain) {
    for (int d = 0; declared->rank == actual->rank && d < declared->rank; d++)
        if ((declared->at[d]->kind == SYM_SYMBOL) == plain)
            bindings_solve(bindings, declared->at[d], actual->at[d]);
}

void bindings_solve_type(Bindings *bindings, const Type *declared, Value actual) {
    if (declared->kind == TYPE_SYM && is_static_number(actual))
        bindings_solve(bindings, declared->sym, sym_of_value(bindings->to, actual));
    if (declared->kind != TYPE_TENSOR || !is_tensor(actual)) return;
    const Type *type = type_of(actual);
    solve_dims(bindings, &declared->sizes, &type->sizes, true);
    solve_dims(bindings, &declared->sizes, &type->sizes, false);
    solve_dims(bindings, &declared->strides, &type->strides, true);
    if (declared->offset) bindings_solve(bindings, declared->offset, type->offset);
}

void bindings_note_result(Bindings *bindings, const Node *node, Value result) {
    if (produced_size(node) && is_static_number(result))
        bindings->of[produced_size(node)->symbol] = sym_of_value(bindings->to, result);
}

const char *bindings_text(const Bindings *bindings, const Sym *sym) {
    Bindings copies = bindings_to_copies(bindings->from, sym_table_create(bindings->to->arena));
    return sym_text(bindings_apply(&copies, sym));
}

const char *bindings_dims_text(const Bindings *bindings, const Dims *dims) {
    Text text = {bindings->to->arena};
    for (int d = 0; d < dims->rank; d++)
        text_add(&text, "%s%s", d ? ", " : "", bindings_text(bindings, dims->at[d]));
    return format(text.arena, "[%s]", text_string(&text));
}

static void add_values(const Bindings *bindings, Text *text, const Sym *sym, Table *seen) {
    for (int i = 0; i < sym->count; i++) add_values(bindings, text, sym->operands[i], seen);
    if (sym->kind != SYM_SYMBOL || !bindings->of[sym->symbol] || map_get(seen, sym)) return;
    map_set(text->arena, seen, sym, sym);
    const Sym *bound = bindings->of[sym->symbol];
    text_add(text, "%s%s = %s", seen->count == 1 ? "" : ", ", bindings->from->symbols.items[sym->symbol].name,
             sym_text(sym_constant(bindings->to, bound->type, bound->hint)));
}

const char *bindings_values_text(const Bindings *bindings, const Dims *dims) {
    Text text = {bindings->to->arena};
    Table seen = {0};
    for (int d = 0; d < dims->rank; d++) add_values(bindings, &text, dims->at[d], &seen);
    return seen.count ? format(text.arena, " with %s", text_string(&text)) : "";
}

static const char *broken_range(const Bindings *bindings, const Symbol *symbol) {
    const Sym *bound = bindings->of[symbol->sym->symbol];
    if (!bound || bound->type != NUMBER_INT) return NULL;
    Arena *arena = bindings->to->arena;
    RangeGuards guards = sym_range_guards(arena, symbol->sym, ANY_INTEGER);
    FOR_EACH (guard, guards) {
        if (sym_decide(bindings_apply(bindings, *guard))) continue;
        Range range = symbol->sym->range;
        bool is_low = bound->hint.integer < range.low;
        return format(arena, "%s %s %" PRId64 ", but %s = %" PRId64, symbol->name,
                      is_low ? ">=" : "<=", is_low ? range.low : range.high, symbol->name,
                      bound->hint.integer);
    }
    return NULL;
}

const char *bindings_broken_guard(const Bindings *bindings) {
    FOR_EACH (symbol, bindings->from->symbols) {
        const char *broken = broken_range(bindings, symbol);
        if (broken) return broken;
    }
    FOR_EACH (guard, bindings->from->guards) {
        if (sym_decide(bindings_apply(bindings, guard->condition))) continue;
        Text text = {bindings->to->arena};
        text_add(&text, "%s", bindings_text(bindings, guard->condition));
        if (guard->site.file) text_add(&text, " (decided at %s:%d)", guard->site.file, guard->site.line);
        text_add(&text, "%s", guard->condition->kind == SYM_CONSTANT ? "" : ", but ");
        add_values(bindings, &text, guard->condition, &(Table){0});
        return text_string(&text);
    }
    return NULL;
}
