// The table of expressions: interning, symbols, substitution and guards.
#include <string.h>

#include "lib/sym/intern.h"

SymTable *sym_table_create(Arena *arena) {
    return NEW(arena, SymTable, .arena = arena);
}

static bool same_expression(const void *member, const void *key) {
    const Sym *a = member, *b = key;
    if (a->kind != b->kind || a->type != b->type || a->count != b->count || a->symbol != b->symbol)
        return false;
    for (int i = 0; i < a->count; i++)
        if (a->operands[i] != b->operands[i]) return false;
    return a->hint.integer == b->hint.integer;
}

static const Sym *intern(Sym key) {
    SymTable *table = key.table;
    uint64_t hash = hash_word(hash_word(key.kind * 4 + key.type, key.symbol), key.hint.integer);
    for (int i = 0; i < key.count; i++) hash = hash_word(hash, key.operands[i]->id);
    const Sym *found = table_find(&table->interned, hash, same_expression, &key);
    if (found) return found;

    key.length = 1;
    for (int i = 0; i < key.count; i++) key.length += key.operands[i]->length;
    REQUIRE(key.length <= MAX_SYM_LENGTH, SJ_ERROR_UNSUPPORTED,
            "a symbolic number of more than %d operations", MAX_SYM_LENGTH);
    Sym *sym = arena_copy(table->arena, &key, sizeof key);
    sym->id = (int)table->interned.count;
    sym->operands = arena_copy(table->arena, key.operands, key.count * sizeof *key.operands);
    table_add(table->arena, &table->interned, hash, sym);
    return sym;
}

const Sym *sym_constant(SymTable *table, NumberType type, Number value) {
    Range range = type == NUMBER_REAL ? ANY_INTEGER : (Range){value.integer, value.integer};
    return intern((Sym){table, SYM_CONSTANT, type, .hint = value, .range = range});
}

const Sym *sym_int(SymTable *table, int64_t value) {
    const Sym **recent = &table->recent_integers[hash_word(0, value) % COUNT_OF(table->recent_integers)];
    if (!*recent || (*recent)->hint.integer != value)
        *recent = sym_constant(table, NUMBER_INT, (Number){value});
    return *recent;
}

const Sym *sym_real(SymTable *table, double value) {
    return sym_constant(table, NUMBER_REAL, (Number){.real = value});
}

const Sym *sym_bool(SymTable *table, bool value) {
    return sym_constant(table, NUMBER_BOOL, (Number){value});
}

const Sym *sym_symbol(SymTable *table, const char *name, NumberType type, Number hint, Range range,
                      Origin origin) {
    int index = table->symbols.count;
    if (type == NUMBER_BOOL) range = (Range){0, 1};
    if (type == NUMBER_REAL) range = ANY_INTEGER;
    const Sym *sym = intern((Sym){table, SYM_SYMBOL, type, .symbol = index, .hint = hint, .range = range});
    name = name ? arena_string(table->arena, name)
                : format(table->arena, "%s%d", type == NUMBER_REAL ? "zf" : "s", index);
    PUSH(table->arena, table->symbols, {name, origin, sym});
    table->has_produced |= origin.facet == ORIGIN_NODE;
    return sym;
}

const Sym *sym_intern(SymKind kind, NumberType type, const Sym *const *operands, int count) {
    const Sym *first = operands[0];
    bool has_ranges = type != NUMBER_REAL && first->type != NUMBER_REAL;
    bool all_constant = first->kind == SYM_CONSTANT;
    Sym key = {first->table,        kind,           type,
               .hint = first->hint, .count = count, .operands = (const Sym **)operands};
    key.range = has_ranges ? first->range : type == NUMBER_BOOL ? (Range){0, 1} : ANY_INTEGER;
    for (int i = count > 1; i < count; i++) {
        all_constant &= operands[i]->kind == SYM_CONSTANT;
        key.hint = sym_apply(kind, first->type, key.hint, operands[i]->hint);
        if (has_ranges) key.range = range_apply(kind, key.range, operands[i]->range);
    }
    if (all_constant || key.range.low == key.range.high) return sym_constant(key.table, type, key.hint);
    return intern(key);
}

const Sym *sym_substitute(SymTable *table, const Sym *sym, const Sym *const *bindings) {
    if (sym->kind == SYM_CONSTANT) return sym_constant(table, sym->type, sym->hint);
    if (sym->kind == SYM_SYMBOL) return bindings[sym->symbol];
    const Sym **operands = NEW_ARRAY(table->arena, const Sym *, sym->count);
    for (int i = 0; i < sym->count; i++) operands[i] = sym_substitute(table, sym->operands[i], bindings);
    return sym_rebuild(sym, operands);
}

static const Sym *with_resolved_operands(const Sym *sym) {
    const Sym **operands = NEW_ARRAY(sym->table->arena, const Sym *, sym->count);
    for (int i = 0; i < sym->count; i++) operands[i] = sym_resolve(sym->operands[i]);
    bool unchanged = memcmp(operands, sym->operands, sym->count * sizeof *operands) == 0;
    return unchanged ? sym : sym_rebuild(sym, operands);
}

// The address of a symbol's replacement, or NULL if `sym` is not a replaced symbol.
static const Sym **replacement_of(const Sym *sym) {
    Symbol *symbol = sym->kind == SYM_SYMBOL ? &sym->table->symbols.items[sym->symbol] : NULL;
    return symbol && symbol->replacement ? &symbol->replacement : NULL;
}

// Follows a chain of replaced symbols to its end, with path compression. It does not recurse, since the chain
// may be long.
static const Sym *resolve_symbol(const Sym *sym) {
    const Sym *last = sym;
    while (replacement_of(last)) last = *replacement_of(last);
    for (const Sym **link; (link = replacement_of(sym)); *link = last) sym = *link;
    return last->kind == SYM_SYMBOL ? last : sym_resolve(last);
}

static const Sym *resolve_anew(const Sym *sym) {
    SymTable *table = sym->table;
    if (sym->kind == SYM_SYMBOL) return resolve_symbol(sym);
    if (!map_get(&table->is_settled, sym)) sym = with_resolved_operands(sym);
    return map_get(&table->is_settled, sym) ? sym_constant(table, sym->type, sym->hint) : sym;
}

const Sym *sym_resolve(const Sym *sym) {
    int replacements = sym->table->replacements;
    if (sym->kind == SYM_CONSTANT || replacements == 0) return sym;
    if (sym->resolved_at != replacements) {
        Sym *memo = (Sym *)sym;
        memo->resolved = resolve_anew(sym);
        memo->resolved_at = replacements;
    }
    return sym->resolved;
}

bool sym_is_constant(const Sym *sym) {
    return sym_resolve(sym)->kind == SYM_CONSTANT;
}

bool sym_is(const Sym *sym, int64_t value) {
    return sym->type != NUMBER_REAL && sym->hint.integer == value && sym_is_constant(sym);
}

bool sym_same(const Sym *a, const Sym *b) {
    return a == b || sym_resolve(a) == sym_resolve(b);
}

bool sym_known(const Sym *condition) {
    condition = sym_resolve(condition);
    if (sym_is(condition, 1) || map_get(&condition->table->guarded, condition)) return true;
    if (condition->kind != SYM_AND) return sym_follows_from_bounds(condition);
    return sym_known(condition->operands[0]) && sym_known(condition->operands[1]);
}

static bool mentions(const Sym *sym, const Sym *symbol) {
    for (int i = 0; i < sym->count; i++)
        if (mentions(sym->operands[i], symbol)) return true;
    return sym == symbol;
}

static bool replace(const Sym *symbol, const Sym *replacement) {
    if (symbol->kind != SYM_SYMBOL || mentions(replacement, symbol)) return false;
    symbol->table->symbols.items[symbol->symbol].replacement = replacement;
    symbol->table->replacements++;
    return true;
}

// Records that an expression equals its hint, so that it resolves to a constant from now on. Broadcasting,
// for example, must recognise a size of 1 that is spelt min(s0, 1).
static void settle(const Sym *sym) {
    SymTable *table = sym->table;
    if (sym->kind == SYM_CONSTANT || map_get(&table->is_settled, sym)) return;
    if (replace(sym, sym_constant(table, sym->type, sym->hint))) return;
    map_set(table->arena, &table->is_settled, sym, sym);
    PUSH(table->arena, table->settled, sym);
    table->replacements++;
}

// A guard that equates a symbol with something else, or anything with a constant, removes it from all that is
// built afterwards.
static void learn(const Sym *fact) {
    map_set(fact->table->arena, &fact->table->guarded, fact, fact);
    if (fact->kind == SYM_AND) {
        learn(sym_resolve(fact->operands[0]));
        learn(sym_resolve(fact->operands[1]));
    } else if (fact->kind == SYM_IDENTICAL ||
               (fact->kind == SYM_EQ && fact->operands[0]->type == NUMBER_INT)) {
        const Sym *older = fact->operands[0], *newer = fact->operands[1];
        if (replace(newer, older) || replace(older, newer)) return;
        if (newer->kind == SYM_CONSTANT && fact->hint.integer) settle(older);
    }
}

// Learns a fact. If that replaces a symbol, the earlier facts are resolved and learnt again, until nothing
// changes.
static void learn_all(SymTable *table, const Sym *fact) {
    int replacements = table->replacements;
    PUSH(table->arena, table->open, fact);
    learn(fact);
    while (replacements != table->replacements) {
        replacements = table->replacements;
        for (int i = 0; i < table->settled.count; i++)
            settle(with_resolved_operands(table->settled.items[i]));
        for (int i = 0; i < table->open.count; i++) learn(sym_resolve(table->open.items[i]));
        int kept = 0;
        FOR_EACH (condition, table->open)
            if (!sym_is_constant(*condition)) table->open.items[kept++] = *condition;
        table->open.count = kept;
    }
}

// From symbol * factor == other, where the factor divides `other` and is not 0 now: symbol == other / factor.
// NULL if it has no such symbol. The newest is tried first.
static const Sym *solved_for_factor(const Sym *product, const Sym *other) {
    for (int i = product->kind == SYM_MUL ? product->count - 1 : -1; i >= 0; i--) {
        const Sym *symbol = product->operands[i];
        const Sym *factor = symbol->kind == SYM_SYMBOL ? sym_exact_div(product, symbol) : NULL;
        const Sym *quotient = factor && factor->hint.integer ? sym_exact_div(other, factor) : NULL;
        if (quotient && !mentions(quotient, symbol)) return sym_eq(symbol, quotient);
    }
    return NULL;
}

// A reshape equates two products of sizes. Where that can be solved for one symbol, the solution is guarded
// instead, since it eliminates the symbol. It is a stronger condition only where both products are 0.
static const Sym *as_replacement(const Sym *fact) {
    if (fact->kind != SYM_EQ || fact->operands[0]->type != NUMBER_INT || !fact->hint.integer) return fact;
    const Sym *older = fact->operands[0], *newer = fact->operands[1];
    if (older->kind != SYM_MUL || newer->kind != SYM_MUL) return fact;
    const Sym *solved = solved_for_factor(newer, older);
    if (!solved) solved = solved_for_factor(older, newer);
    return solved ? solved : fact;
}

void sym_assume(const Sym *condition) {
    SymTable *table = condition->table;
    const Sym *fact = sym_resolve(condition);
    if (!sym_known(fact)) fact = sym_guardable(fact);
    if (sym_known(fact)) return;
    fact = as_replacement(fact);
    PUSH(table->arena, table->guards, {fact, table->site});
    learn_all(table, fact);
}

bool sym_decide(const Sym *condition) {
    if (condition->type != NUMBER_BOOL) condition = sym_ne(condition, sym_int(condition->table, 0));
    bool answer = condition->hint.integer;
    sym_assume(answer ? condition : sym_not(condition));
    return answer;
}

void sym_table_rewind(SymTable *table, int symbols, int guards) {
    if (table->symbols.count == symbols && table->guards.count == guards) return;
    table->symbols.count = symbols;
    FOR_EACH (symbol, table->symbols) symbol->replacement = NULL;
    table->replacements++; // this invalidates the cached results of sym_resolve
    table_clear(&table->guarded);
    table_clear(&table->is_settled);
    table->settled.count = table->open.count = 0;
    table->guards.count = guards; // first, so that they all stay if memory runs out
    FOR_EACH (guard, table->guards) learn_all(table, sym_resolve(guard->condition));
}

Number sym_specialize(const Sym *sym) {
    sym_decide(sym_identical(sym, sym_constant(sym->table, sym->type, sym->hint)));
    return sym->hint;
}

static const Sym *unfolded_less(Arena *arena, const Sym *less, const Sym *greater) {
    const Sym **operands = arena_copy(arena, (const Sym *[]){less, greater}, 2 * sizeof *operands);
    return NEW(arena, Sym, less->table, SYM_LT, NUMBER_BOOL, .count = 2, .operands = operands);
}

// A constant that is not interned, as the symbol's table may be shared with other threads.
static const Sym *loose_int(Arena *arena, SymTable *table, int64_t value) {
    return NEW(arena, Sym, table, SYM_CONSTANT, NUMBER_INT, .hint = {value}, .range = {value, value});
}

RangeGuards sym_range_guards(Arena *arena, const Sym *symbol, Range given) {
    RangeGuards guards = {0};
    if (symbol->type != NUMBER_INT) return guards;
    if (symbol->range.low > given.low)
        guards.items[guards.count++] =
            unfolded_less(arena, loose_int(arena, symbol->table, symbol->range.low - 1), symbol);
    if (symbol->range.high < given.high)
        guards.items[guards.count++] =
            unfolded_less(arena, symbol, loose_int(arena, symbol->table, symbol->range.high + 1));
    return guards;
}
