// Symbols that a node produces from data, and the bounds of expressions over them.
#include "lib/sym/intern.h"

const Sym *sym_produce(const Sym *bound, int64_t least, int64_t hint) {
    SymTable *table = bound->table;
    int number = 0;
    FOR_EACH (symbol, table->symbols) number += symbol->origin.facet == ORIGIN_NODE;
    const Sym *sym = sym_symbol(table, format(table->arena, "u%d", number), NUMBER_INT, (Number){hint},
                                (Range){least, bound->range.high}, (Origin){.facet = ORIGIN_NODE});
    LAST(table->symbols).bound = bound;
    const Sym *fits = sym_le(sym, bound);
    map_set(table->arena, &table->guarded, fits, fits);
    return sym;
}

int sym_last_produced(const Sym *sym) {
    if (!sym->table->has_produced) return -1;
    if (sym->kind == SYM_SYMBOL)
        return sym->table->symbols.items[sym->symbol].origin.facet == ORIGIN_NODE ? sym->symbol : -1;
    int last = -1;
    for (int i = 0; i < sym->count; i++) {
        int own = sym_last_produced(sym->operands[i]);
        last = MAX(last, own);
    }
    return last;
}

const Sym *sym_guardable(const Sym *fact) {
    if (!sym_is_produced(fact)) return fact;
    if (fact->kind == SYM_AND) {
        const Sym *rest = sym_bool(fact->table, true);
        for (int i = 0; i < fact->count; i++)
            if (!sym_known(fact->operands[i])) rest = sym_and(rest, sym_guardable(fact->operands[i]));
        return rest;
    }
    const Sym *denied = fact->kind == SYM_NOT ? fact->operands[0] : NULL;
    for (int i = 0; denied && denied->kind == SYM_AND && i < denied->count; i++)
        if (!denied->operands[i]->hint.integer && !sym_is_produced(denied->operands[i]))
            return sym_not(denied->operands[i]);
    if (denied && denied->kind == SYM_LT && denied->operands[0]->type == NUMBER_INT) {
        // A produced size is never negative, so a multiple of it is at most 0 if its other factor is.
        const Sym *factor = sym_exact_div(sym_sub(denied->operands[1], denied->operands[0]),
                                          fact->table->symbols.items[sym_last_produced(fact)].sym);
        if (factor && factor->hint.integer <= 0)
            return sym_guardable(sym_le(factor, sym_int(fact->table, 0)));
    }
    fail(SJ_ERROR_UNSUPPORTED,
         "it must know whether %s, but %s depends on data; select with one mask throughout, or state the "
         "least "
         "size with stepjit.size",
         sym_text(denied ? denied : fact), fact->table->symbols.items[sym_last_produced(fact)].name);
}

typedef struct Extremes {
    const Sym *least, *most;
} Extremes;

static Extremes multiply(Extremes a, Extremes b) {
    if (a.least->range.low >= 0 && b.least->range.low >= 0)
        return (Extremes){sym_mul(a.least, b.least), sym_mul(a.most, b.most)};
    if (a.least == a.most && a.most->range.high <= 0)
        return (Extremes){sym_mul(a.most, b.most), sym_mul(a.most, b.least)};
    const Sym *corners[] = {sym_mul(a.least, b.least), sym_mul(a.least, b.most), sym_mul(a.most, b.least),
                            sym_mul(a.most, b.most)};
    Extremes product = {corners[0], corners[0]};
    for (int i = 1; i < COUNT_OF(corners); i++)
        product = (Extremes){sym_min(product.least, corners[i]), sym_max(product.most, corners[i])};
    return product;
}

// Interval arithmetic, with ends that are expressions over the other symbols.
static Extremes extremes_of(const Sym *sym) {
    SymTable *table = sym->table;
    if (!sym_is_produced(sym)) return (Extremes){sym, sym};
    if (sym->kind == SYM_TO_INT) return (Extremes){sym_int(table, 0), sym_int(table, 1)};
    if (sym->kind == SYM_SYMBOL)
        return (Extremes){sym_int(table, sym->range.low), sym_bound(table->symbols.items[sym->symbol].bound)};
    Extremes a = extremes_of(sym->operands[0]);
    for (int i = 1; i < sym->count; i++) {
        Extremes b = extremes_of(sym->operands[i]);
        if (sym->kind == SYM_MUL) {
            a = multiply(a, b);
        } else if (sym->kind == SYM_ADD || sym->kind == SYM_MIN || sym->kind == SYM_MAX) {
            __auto_type combine = sym->kind == SYM_ADD ? sym_add : sym->kind == SYM_MIN ? sym_min : sym_max;
            a = (Extremes){combine(a.least, b.least), combine(a.most, b.most)};
        } else {
            REQUIRE(b.least == b.most && sym_decide(sym_lt(sym_int(table, 0), b.most)), SJ_ERROR_UNSUPPORTED,
                    "no bound is known for %s, which depends on data", sym_text(sym));
            a = sym->kind == SYM_MOD
                    ? (Extremes){sym_int(table, 0), sym_offset(b.most, -1)}
                    : (Extremes){sym_floor_div(a.least, b.most), sym_floor_div(a.most, b.most)};
        }
    }
    return a;
}

const Sym *sym_bound(const Sym *sym) {
    return extremes_of(sym_resolve(sym)).most;
}

static bool is_polynomial(const Sym *sym) {
    for (int i = 0; i < sym->count; i++)
        if (!is_polynomial(sym->operands[i])) return false;
    return !sym->count || sym->kind == SYM_ADD || sym->kind == SYM_MUL || !sym_is_produced(sym);
}

bool sym_follows_from_bounds(const Sym *condition) {
    bool is_denied = condition->kind == SYM_NOT;
    const Sym *less = is_denied ? condition->operands[0] : condition;
    if (less->kind != SYM_LT || less->operands[0]->type != NUMBER_INT || !sym_is_produced(less)) return false;
    const Sym *excess = sym_sub(less->operands[is_denied], less->operands[!is_denied]);
    return is_polynomial(excess) && sym_bound(excess)->range.high < is_denied;
}
