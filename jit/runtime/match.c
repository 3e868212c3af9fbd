// Checks guards against a call. Every call comes through here.
//
// Without a Mismatch, each check returns at the first difference. With one, checking goes on and lists every
// difference, and the guards hold if that list is empty.
#include <stdarg.h>

#include "jit/runtime/guards.h"

// If the condition fails, records the difference through `note`, or returns false if there is no mismatch to
// fill.
#define EXPECT(condition, note)                    \
    do {                                           \
        if (__builtin_expect(condition, 1)) break; \
        if (!mismatch) return false;               \
        note;                                      \
    } while (0)

#define COLD __attribute__((cold, noinline))
// The checks are inlined, so that guards_hold gets its own copy with all code for mismatches removed.
#define STEP static inline __attribute__((always_inline))

// Explaining

bool mismatch_add(Mismatch *mismatch, Severity severity, const char *culprit, const char *change, ...) {
    char text[ERROR_MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, change);
    vsnprintf(text, sizeof text, change, arguments);
    va_end(arguments);
    PUSH(mismatch->arena, mismatch->differences, {severity, culprit, arena_string(mismatch->arena, text)});
    return false;
}

static bool note_change(Mismatch *mismatch, Severity severity, const char *culprit, const char *was,
                        const char *now) {
    return mismatch_add(mismatch, severity, culprit, "was %s, now %s", was, now);
}

static const char *number_text(Arena *arena, NumberType type, Number number) {
    return describe(arena, value_number(type, number));
}

static const char *kind_text(Arena *arena, sj_kind kind, int count) {
    static const char *const names[] = {
        [SJ_KIND_NONE] = "None",     [SJ_KIND_TENSOR] = "a tensor", [SJ_KIND_INT] = "an int",
        [SJ_KIND_FLOAT] = "a float", [SJ_KIND_BOOL] = "a bool",     [SJ_KIND_LIST] = "a list",
        [SJ_KIND_TUPLE] = "a tuple", [SJ_KIND_DICT] = "a dict",     [SJ_KIND_HANDLE] = "a handle",
    };
    if ((unsigned)kind >= COUNT_OF(names)) return "of no known kind";
    return kind_is_nest(kind) ? format(arena, "%s of %d", names[kind], count) : names[kind];
}

static COLD bool note_kind(Mismatch *mismatch, const char *culprit, sj_kind kind, int count,
                           const sj_data *now) {
    return note_change(mismatch, CHANGED_STRUCTURE, culprit, kind_text(mismatch->arena, kind, count),
                       kind_text(mismatch->arena, now->kind, now->count));
}

static COLD void note_facet(Mismatch *mismatch, const Guards *guards, Origin origin, NumberType type,
                            Number was, Number now) {
    Arena *arena = mismatch->arena;
    const char *input = guards->inputs[origin.input].name;
    note_change(mismatch, CHANGED_FACET, origin_name(arena, input, origin), number_text(arena, type, was),
                number_text(arena, type, now));
    LAST(mismatch->differences).input = input;
    LAST(mismatch->differences).origin = origin;
}

static COLD void note_requires_grad(Mismatch *mismatch, const Expected *expected) {
    note_change(mismatch, CHANGED_ASSUMPTION, format(mismatch->arena, "%s.requires_grad", expected->name),
                expected->requires_grad ? "True" : "False", expected->requires_grad ? "False" : "True");
}

static const Sym *changed_symbol(const Guards *guards, const Sym *sym, const Number *symbols) {
    if (sym->kind == SYM_SYMBOL)
        return symbols[sym->symbol].integer != guards->symbols.items[sym->symbol].traced.integer ? sym : NULL;
    const Sym *changed = NULL;
    for (int i = 0; i < sym->count && !changed; i++)
        changed = changed_symbol(guards, sym->operands[i], symbols);
    return changed;
}

static COLD void note_condition(Mismatch *mismatch, const Guards *guards, const Condition *condition,
                                const Number *symbols) {
    Arena *arena = mismatch->arena;
    const Sym *culprit = changed_symbol(guards, condition->sym, symbols);
    INVARIANT(culprit);
    const Source *source = &guards->symbols.items[culprit->symbol];
    sj_site site = condition->site;
    mismatch_add(mismatch, CHANGED_ASSUMPTION, source->name, "was %s, now %s; %s relies on `%s`",
                 number_text(arena, culprit->type, source->traced),
                 number_text(arena, culprit->type, symbols[culprit->symbol]),
                 site.file ? format(arena, "%s:%d", site.file, site.line) : "the step", condition->text);
}

// Finding the inputs among the arguments. If this fails, nothing else can be compared.

static bool bind_leaf(const Guards *guards, int index, const sj_data *data, const Match *match,
                      Mismatch *mismatch) {
    const Expected *expected = &guards->inputs[index];
    match->arguments.inputs[index] = data;
    if (data->kind != expected->kind)
        return mismatch && note_kind(mismatch, expected->name, expected->kind, 0, data);
    if (data->kind != SJ_KIND_TENSOR) return true;
    const sj_tensor *tensor = data->tensor;
    if (!tensor || tensor->memory->is_fake)
        return REFUSE(mismatch, CHANGED_STRUCTURE, expected->name, "has no elements");
    if (expected->is_written && tensor->memory->is_read_only)
        return REFUSE(mismatch, CHANGED_STRUCTURE, expected->name, "is read-only");
    return tensor->array.rank == expected->rank ||
           REFUSE(mismatch, CHANGED_STRUCTURE, format(mismatch->arena, "%s.dim()", expected->name),
                  "was %d, now %d", expected->rank, tensor->array.rank);
}

static const char ARGUMENTS[] = "arguments";

static bool bind_items(const Guards *guards, const Value *nest, const sj_data *items, int count,
                       const Match *match, Mismatch *mismatch);

static bool bind_nest(const Guards *guards, const Value *expected, const sj_data *data, const Match *match,
                      Mismatch *mismatch) {
    sj_kind kind = is_nest(*expected) ? nest_public_kind(expected->kind) : SJ_KIND_NONE;
    if (data->kind != kind) return mismatch && note_kind(mismatch, ARGUMENTS, kind, expected->count, data);
    return kind == SJ_KIND_NONE || bind_items(guards, expected, data->items, data->count, match, mismatch);
}

static bool bind_items(const Guards *guards, const Value *nest, const sj_data *items, int count,
                       const Match *match, Mismatch *mismatch) {
    if (count != nest->count || (count && !items))
        return REFUSE(mismatch, CHANGED_STRUCTURE, ARGUMENTS, "was %d items, now %d", nest->count,
                      items ? count : 0);
    for (int i = 0; i < count; i++) {
        const Value *item = &nest->items[i];
        if (nest->kind == VALUE_DICT && !same_string(item->key, items[i].key))
            return REFUSE(mismatch, CHANGED_STRUCTURE, ARGUMENTS, "was the key '%s', now '%s'", item->key,
                          items[i].key ? items[i].key : "");
        if (!(item->kind == VALUE_INT
                  ? bind_leaf(guards, (int)item->number.integer, &items[i], match, mismatch)
                  : bind_nest(guards, item, &items[i], match, mismatch)))
            return false;
    }
    return true;
}

// Comparing

STEP Number value_of(const Sym *sym, const Number *symbols) {
    if (sym->kind == SYM_CONSTANT) return sym->hint;
    return sym->kind == SYM_SYMBOL ? symbols[sym->symbol] : sym_evaluate(sym, symbols);
}

STEP Number number_in(const sj_data *data) {
    return (Number){data->kind == SJ_KIND_BOOL ? data->integer != 0 : data->integer};
}

STEP Number read_argument(const Guards *guards, Origin origin, const sj_data *data) {
    if (origin.facet == ORIGIN_VALUE) return number_in(data);
    const Array *array = &data->tensor->array;
    if (origin.facet == ORIGIN_OFFSET)
        return (Number){((char *)array->data - data->tensor->memory->bytes) >>
                        guards->inputs[origin.input].element_shift};
    return (Number){(origin.facet == ORIGIN_SIZE ? array->sizes : array->strides)[origin.dim]};
}

STEP void read_symbols(const Guards *guards, const Arguments *arguments, bool excuses_cells) {
    Number *restrict symbol = arguments->symbols;
    const sj_data *const *inputs = arguments->inputs;
    const Source *source = guards->symbols.items;
    for (int left = guards->symbols.count; left; left--, source++)
        *symbol++ = !source->cell   ? read_argument(guards, source->origin, inputs[source->origin.input])
                    : excuses_cells ? source->traced
                                    : *source->cell;
}

// Compares bits, so -0.0 is not 0.0, and a NaN is itself.
STEP bool facet_holds(const Guards *guards, Origin origin, const Sym *expected, Number now,
                      const Number *symbols, Mismatch *mismatch) {
    Number was = value_of(expected, symbols);
    EXPECT(was.integer == now.integer, note_facet(mismatch, guards, origin, expected->type, was, now));
    return true;
}

STEP bool tensor_holds(const Guards *guards, int index, const Arguments *arguments, Mismatch *mismatch) {
    const Expected *expected = &guards->inputs[index];
    const sj_tensor *tensor = arguments->inputs[index]->tensor;
    const Array *array = &tensor->array;
    EXPECT(array->dtype == expected->dtype,
           note_change(mismatch, CHANGED_ASSUMPTION, format(mismatch->arena, "%s.dtype", expected->name),
                       sj_dtype_name(expected->dtype), sj_dtype_name(array->dtype)));
    EXPECT(!expected->captured.tensor || expected->captured.tensor == tensor,
           mismatch_add(mismatch, CHANGED_ASSUMPTION, expected->name, "was a captured tensor, now another"));
    EXPECT(expected->twin < 0 || arguments->inputs[expected->twin]->tensor == tensor,
           mismatch_add(mismatch, CHANGED_ASSUMPTION, expected->name,
                        "was the same tensor as %s, now another", guards->inputs[expected->twin].name));
    EXPECT(tensor->requires_grad == expected->requires_grad, note_requires_grad(mismatch, expected));
    bool is_empty = false;
    for (int d = 0; d < array->rank; d++) {
        is_empty |= array->sizes[d] == 0;
        if (!facet_holds(guards, (Origin){index, ORIGIN_SIZE, d}, expected->sizes[d],
                         (Number){array->sizes[d]}, arguments->symbols, mismatch))
            return false;
    }
    for (int d = 0; d < array->rank && !is_empty; d++)
        if (array->sizes[d] != 1 &&
            !facet_holds(guards, (Origin){index, ORIGIN_STRIDE, d}, expected->strides[d],
                         (Number){array->strides[d]}, arguments->symbols, mismatch))
            return false;
    return true;
}

STEP bool arguments_hold(const Guards *guards, const Arguments *arguments, Mismatch *mismatch) {
    for (int i = 0; i < guards->argument_count; i++) {
        const Expected *expected = &guards->inputs[i];
        if (expected->kind == SJ_KIND_TENSOR && !tensor_holds(guards, i, arguments, mismatch)) return false;
        if (expected->number && !facet_holds(guards, (Origin){i, ORIGIN_VALUE}, expected->number,
                                             number_in(arguments->inputs[i]), arguments->symbols, mismatch))
            return false;
    }
    return true;
}

STEP bool baked_cells_hold(const Guards *guards, const Number *symbols, Mismatch *mismatch) {
    FOR_EACH (baked, guards->baked_cells)
        if (!facet_holds(guards, (Origin){baked->input, ORIGIN_VALUE}, guards->inputs[baked->input].number,
                         *baked->cell, symbols, mismatch))
            return false;
    return true;
}

STEP bool conditions_hold(const Guards *guards, const Number *symbols, Mismatch *mismatch) {
    FOR_EACH (condition, guards->conditions)
        EXPECT(condition->mask ? ((symbols[condition->symbol].integer & condition->mask) ==
                                  condition->value) != condition->is_negated
                               : sym_evaluate(condition->sym, symbols).integer != 0,
               note_condition(mismatch, guards, condition, symbols));
    return true;
}

// A captured tensor's dtype, sizes and strides never change.
STEP bool captured_tensors_hold(const Guards *guards, Mismatch *mismatch) {
    FOR_EACH (each, guards->captured_tensors)
        EXPECT((*each)->captured.tensor->requires_grad == (*each)->requires_grad,
               note_requires_grad(mismatch, *each));
    return true;
}

STEP bool check(const Guards *guards, const sj_data *args, int count, const Match *match,
                Mismatch *mismatch) {
    const Arguments *arguments = &match->arguments;
    bool excuses_cells = mismatch && mismatch->excuses_cells;
    if (!bind_items(guards, &guards->signature, args, count, match, mismatch)) return false;
    read_symbols(guards, arguments, excuses_cells);
    if (!arguments_hold(guards, arguments, mismatch) ||
        (!excuses_cells && !baked_cells_hold(guards, arguments->symbols, mismatch)) ||
        !conditions_hold(guards, arguments->symbols, mismatch) || !captured_tensors_hold(guards, mismatch))
        return false;
    const sj_data **restrict inputs = arguments->inputs;
    FOR_EACH (each, guards->captured_tensors) inputs[*each - guards->inputs] = &(*each)->captured;
    return !guards->alias_groups.count || alias_guards_hold(guards, match, mismatch);
}

bool guards_hold(const Guards *guards, const sj_data *args, int count, const Match *match) {
    return check(guards, args, count, match, NULL);
}

bool guards_compare(const Guards *guards, const sj_data *args, int count, const Match *match,
                    Mismatch *mismatch) {
    return check(guards, args, count, match, mismatch) && !mismatch->differences.count;
}
