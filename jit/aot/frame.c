// The slots that an export adds to the frame, and `measure`, which fills them.
#include <inttypes.h>
#include <string.h>

#include "jit/aot/export.h"
#include "jit/kernels/emitter.h"

// Of any one tensor. With that, no length or offset can overflow.
static const double MOST_ELEMENTS = 0x1p46;

bool symbol_is_derived(const Export *x, const Symbol *symbol) {
    return symbol->replacement && symbol->origin.facet == ORIGIN_SIZE &&
           !x->provenances.items[symbol->sym->symbol].is_named;
}

void frame_begin(Export *x) {
    FOR_EACH (code, x->codes) x->slot_count = MAX(x->slot_count, code->layout->slot_count);
    x->own_address_slot = frame_new_slot(x);
    x->measuring = (Module){x->arena};
    x->measure = function_begin(&x->measuring, "measure", VOID);
    x->measure->is_entry = true;
    x->frame = ssa_parameter(x->measure, PTR);
    // These stores come before any read of their slots, and what they store reads only other symbols.
    FOR_EACH (symbol, x->graph->symbols->symbols)
        if (symbol_is_derived(x, symbol))
            ssa_store(compute_sym(x->frame, sym_resolve(symbol->sym)),
                      ssa_at(x->frame, FIRST_SYMBOL_SLOT + symbol->sym->symbol, I64), NULL);
}

int frame_new_slot(Export *x) {
    return x->slot_count++;
}

static int store(Export *x, Ref value) {
    int slot = frame_new_slot(x);
    ssa_store(value->type.element == I1 ? ssa_widen(value, I64) : value, ssa_at(x->frame, slot, I64), NULL);
    return slot;
}

static int store_once(Export *x, Ref value) {
    if (!map_get(&x->slots, value)) map_set(x->arena, &x->slots, value, NEW(x->arena, int, store(x, value)));
    return *(int *)map_get(&x->slots, value);
}

// `measure` runs before any kernel does.
static Ref measured(const Export *x, const Sym *sym) {
    REQUIRE(!sym_is_produced(sym), SJ_ERROR_UNSUPPORTED,
            "the size %s depends on data, so it cannot be that of an exported step's result, of a leaf "
            "function's "
            "argument or of a range of indices; copy the tensor into one that has the size of its bound",
            sym_text(sym));
    return compute_sym(x->frame, sym);
}

int frame_slot(Export *x, const Sym *sym) {
    return store_once(x, measured(x, sym_resolve(sym)));
}

int frame_bytes_slot(Export *x, const Type *type) {
    const Sym *span = strides_span(x->graph->symbols, &type->sizes, &type->strides);
    return frame_slot(x, sym_scale(span, (int64_t)sj_dtype_size(type->dtype)));
}

static const char *number_kind(NumberType type) {
    return type == NUMBER_REAL ? "SJX_KIND_FLOAT" : type == NUMBER_INT ? "SJX_KIND_INT" : "SJX_KIND_BOOL";
}

const char *frame_view(Export *x, const Type *type, int base, const Sym *offset) {
    int shape = store(x, measured(x, sym_scale(offset, (int64_t)sj_dtype_size(dtype_part(type->dtype)))));
    for (int d = 0; d < type->sizes.rank; d++) store(x, measured(x, type->sizes.at[d]));
    for (int d = 0; d < type->sizes.rank; d++) store(x, measured(x, type->strides.at[d]));
    const char *kind = type->kind == TYPE_TENSOR   ? "SJX_KIND_TENSOR"
                       : type->kind == TYPE_HANDLE ? "SJX_KIND_HANDLE"
                                                   : number_kind(dtype_category(type->dtype));
    return format(x->arena, "sjx_view_(frame, %s, %s, %d, %d, %d)", kind, c_dtype(type->dtype),
                  type->sizes.rank, base, shape);
}

// Every target is little-endian, so a bool is the first byte of its slot.
const char *frame_number_view(Export *x, Value static_number) {
    const Sym *sym = sym_of_value(x->graph->symbols, static_number);
    int offset = frame_slot(x, sym_int(sym->table, frame_slot(x, sym) * (int64_t)sizeof(Slot)));
    return format(x->arena, "sjx_view_(frame, %s, %s, 0, %d, %d)", number_kind(sym->type),
                  c_dtype(dtype_widest(sym->type)), x->own_address_slot, offset);
}

const char *message_part(Arena *arena, const char *text) {
    Text part = {arena};
    for (; *text; text++) text_add(&part, *text == '%' ? "%%%c" : "%c", *text);
    return text_string(&part);
}

static Symbol *symbol_of(const Export *x, const Sym *sym) {
    return &x->graph->symbols->symbols.items[sym->symbol];
}

typedef Vec(const Sym *) Syms;

static void find_symbols(Arena *arena, const Sym *sym, Syms *found) {
    for (int i = 0; i < sym->count; i++) find_symbols(arena, sym->operands[i], found);
    FOR_EACH (known, *found)
        if (*known == sym) return;
    if (sym->kind == SYM_SYMBOL) PUSH(arena, *found, sym);
}

// The message tells the values of the symbols in `subject`.
static void add_guard(Export *x, Ref is_broken, const char *assumption, const Sym *subject) {
    const char *line = format(x->arena, "//     %s\n", c_comment(x->arena, assumption));
    if (strstr(text_string(&x->assumptions), line)) return; // of another symbol with the same field
    if (!x->assumptions.length) text_add(&x->assumptions, "//\n// Each call checks that:\n");
    text_add(&x->assumptions, "%s", line);

    Text message = {x->arena};
    text_add(&message, "the step needs %s", message_part(x->arena, assumption));
    Syms symbols = {0};
    find_symbols(x->arena, subject, &symbols);
    FOR_EACH (sym, symbols)
        text_add(&message, "%s %s is %%%d%c", sym == symbols.items ? ", but" : " and",
                 message_part(x->arena, symbol_of(x, *sym)->name), FIRST_SYMBOL_SLOT + (*sym)->symbol,
                 (*sym)->type == NUMBER_REAL ? 'g' : 'd');
    add_row(&x->guards, "{%d, %s}", store_once(x, is_broken), c_string(x->arena, text_string(&message)));
}

static void guard_range(Export *x, const Symbol *symbol) {
    Range range = symbol->sym->range;
    bool has_low = range.low != INT64_MIN, has_high = range.high != INT64_MAX;
    RangeGuards guards = sym_range_guards(x->arena, symbol->sym, ANY_INTEGER);
    if (!guards.count) return;
    Ref holds = compute_sym(x->frame, guards.items[0]);
    if (guards.count > 1) holds = ssa_and(holds, compute_sym(x->frame, guards.items[1]));
    const char *assumption =
        format(x->arena, "%s%s%s", has_low ? format(x->arena, "%" PRId64 " <= ", range.low) : "",
               symbol->name, has_high ? format(x->arena, " <= %" PRId64, range.high) : "");
    add_guard(x, ssa_not(holds), assumption, symbol->sym);
}

// Written so that a NaN breaks it.
static void guard_hyperparameter(Export *x, const Symbol *symbol) {
    const Provenance *source = &x->provenances.items[symbol->sym->symbol];
    if (!source->hyperparameter || !source->is_field) return;
    const Interval *allowed = domain_interval(source->hyperparameter->domain);
    Ref value = compute_sym(x->frame, symbol->sym);
    Ref holds = ssa_and(allowed->has_low ? ssa_ge(value, allowed->low) : ssa_gt(value, allowed->low),
                        allowed->has_high ? ssa_le(value, allowed->high) : ssa_lt(value, allowed->high));
    add_guard(x, ssa_not(holds),
              format(x->arena, "%g %s %s %s %g", allowed->low, allowed->has_low ? "<=" : "<", symbol->name,
                     allowed->has_high ? "<=" : "<", allowed->high),
              symbol->sym);
}

// A real that no step of computing the integer exceeds, as long as `*largest` is small too. That takes in the
// operands of all but sums and products.
static Ref magnitude(const Export *x, const Sym *sym, Ref *largest) {
    if (sym->type != NUMBER_INT) return ssa_real(x->measure, scalar_of(F64), 1);
    if (sym->kind != SYM_ADD && sym->kind != SYM_MUL) {
        for (int i = 0; i < sym->count; i++) {
            if (!sym->operands[i]->count) continue;
            Ref operand = magnitude(x, sym->operands[i], largest);
            *largest = ssa_max(*largest, operand);
        }
        return ssa_max(ssa_abs(ssa_convert(compute_sym(x->frame, sym), F64)), 1.0);
    }
    Ref bound = magnitude(x, sym->operands[0], largest);
    for (int i = 1; i < sym->count; i++) {
        Ref next = magnitude(x, sym->operands[i], largest);
        bound = sym->kind == SYM_MUL ? ssa_mul(bound, next) : ssa_add(bound, next);
    }
    return bound;
}

static void guard_overflow(Export *x) {
    Ref none = ssa_real(x->measure, scalar_of(F64), 1), largest = none;
    Table seen = {0};
    FOR_NODES (node, x->graph) {
        if (!node->type || node->type->kind != TYPE_TENSOR) continue;
        const Sym *count = sym_bound(dims_product(x->graph->symbols, &node->type->sizes));
        if (sym_is_constant(count) || map_get(&seen, count)) continue;
        map_set(x->arena, &seen, count, count);
        Ref own = magnitude(x, count, &largest);
        largest = ssa_max(largest, own);
    }
    if (largest != none)
        add_row(&x->guards, "{%d, \"the sizes are too large for any memory\"}",
                store(x, ssa_gt(largest, MOST_ELEMENTS)));
}

static bool is_field(const Export *x, const Sym *sym) {
    return sym->kind == SYM_SYMBOL && x->provenances.items[sym->symbol].is_field;
}

static bool is_given_by(const Export *x, const Sym *sym, const Sym *other) {
    if (is_field(x, sym))
        return is_field(x, other) && same_string(symbol_of(x, sym)->name, symbol_of(x, other)->name);
    return sym->kind == SYM_SYMBOL && symbol_is_derived(x, symbol_of(x, sym)) &&
           symbol_of(x, sym)->replacement == other;
}

// Judged by its form alone: simplifying a guard would take the guards for granted.
static bool cannot_break(const Export *x, const Sym *condition) {
    const Sym *const *sides = condition->operands;
    if (condition->kind == SYM_EQ &&
        (is_given_by(x, sides[0], sides[1]) || is_given_by(x, sides[1], sides[0])))
        return true;
    Syms symbols = {0};
    find_symbols(x->arena, condition, &symbols);
    FOR_EACH (sym, symbols)
        if (is_field(x, *sym) || symbol_is_derived(x, symbol_of(x, *sym))) return false;
    return condition->hint.integer;
}

static void guard_condition(Export *x, const Sym *condition) {
    if (cannot_break(x, condition)) return;
    Text assumption = {x->arena};
    sym_print(&assumption, condition);
    add_guard(x, ssa_not(compute_sym(x->frame, condition)), text_string(&assumption), condition);
}

static void guard_multiple(Export *x, const Symbol *symbol) {
    int64_t step = x->provenances.items[symbol->sym->symbol].multiple_of;
    if (step > 1)
        add_guard(x, ssa_ne(ssa_rem(compute_sym(x->frame, symbol->sym), step), 0),
                  format(x->arena, "%s %% %" PRId64 " == 0", symbol->name, step), symbol->sym);
}

void frame_finish(Export *x) {
    SymTable *table = x->graph->symbols;
    FOR_EACH (symbol, table->symbols) {
        const Sym *value = sym_resolve(symbol->sym);
        bool is_implied = symbol_is_derived(x, symbol) && value->range.low >= symbol->sym->range.low &&
                          value->range.high <= symbol->sym->range.high;
        if (!is_implied && !symbol->bound) guard_range(x, symbol);
    }
    FOR_EACH (symbol, table->symbols) guard_hyperparameter(x, symbol);
    FOR_EACH (symbol, table->symbols) guard_multiple(x, symbol);
    FOR_EACH (guard, table->guards) guard_condition(x, guard->condition);
    guard_overflow(x);
    function_finish(x->measure);
    module_verify(&x->measuring);
}
