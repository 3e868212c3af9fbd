// The simplifier against plain evaluation: values, ranges, guards, replacements, substitution and printing.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/sym/sym.h"
#include "tests/support/files.h"
#include "tests/support/support.h"

enum { SYMBOLS = 4, EXPRESSIONS = 14, TRIALS = 1500, ASSIGNMENTS = 30 };

typedef enum Form {
    ADD,
    SUB,
    MUL,
    FLOOR_DIV,
    MOD,
    LEAST,
    GREATEST,
    EQ,
    NE,
    LT,
    LE,
    AND,
    OR,
    DIV,
    NOT,
    SYMBOL,
    CONSTANT
} Form;

// An expression as it was written, and what the simplifier made of it.
typedef struct Written {
    Form form;
    const struct Written *a, *b;
    int64_t value; // a constant, or the index of a symbol
    const Sym *sym;
} Written;

// All numbers here are small enough to be exact as doubles. NaN stands for a division by zero.
static double plainly(Form form, double a, double b) {
    if (isnan(a) || isnan(b) || ((form == FLOOR_DIV || form == MOD || form == DIV) && b == 0)) return NAN;
    const double results[] = {a + b,      a - b,      a * b,  floor(a / b), a - floor(a / b) * b,
                              fmin(a, b), fmax(a, b), a == b, a != b,       a < b,
                              a <= b,     a && b,     a || b, a / b,        !a};
    return fabs(results[form]) < 1e12 ? results[form] : NAN;
}

static double value_of(const Written *e, const Number *symbols) {
    if (e->form >= SYMBOL) return (double)(e->form == SYMBOL ? symbols[e->value].integer : e->value);
    return plainly(e->form, value_of(e->a, symbols), value_of(e->b, symbols));
}

// A reader of Python's expressions, from the loosest level to the tightest.
typedef struct Reader {
    const char *at;
    const Number *symbols;
} Reader;

static bool accept(Reader *reader, const char *token) {
    reader->at += strspn(reader->at, " ");
    bool found = strncmp(reader->at, token, strlen(token)) == 0;
    if (found) reader->at += strlen(token);
    return found;
}

static double read_level(Reader *reader, int level);

static double read_atom(Reader *reader) {
    if (accept(reader, "s")) return (double)reader->symbols[*reader->at++ - '0'].integer;
    if (accept(reader, "True")) return 1;
    if (accept(reader, "False")) return 0;
    Form form = accept(reader, "min") ? LEAST : GREATEST;
    (void)(accept(reader, "max") || accept(reader, "int") || accept(reader, "float"));
    if (!accept(reader, "(")) return strtod(reader->at, (char **)&reader->at);
    double value = read_level(reader, 0);
    if (accept(reader, ",")) value = plainly(form, value, read_level(reader, 0));
    cr_assert(accept(reader, ")"), "at \"%s\"", reader->at);
    return value;
}

static double read_level(Reader *reader, int level) {
    static const struct {
        const char *token;
        int level;
        Form form;
        bool swaps;
    } operators[] = {{"and", 0, AND},      {"==", 2, EQ}, {"!=", 2, NE}, {">=", 2, LE, true},
                     {"<", 2, LT},         {"+", 3, ADD}, {"-", 3, SUB}, {"*", 4, MUL},
                     {"//", 4, FLOOR_DIV}, {"/", 4, DIV}, {"%", 4, MOD}};
    if (level == 5) return read_atom(reader);
    if (level == 1 && accept(reader, "not ")) return plainly(NOT, read_level(reader, 1), 0);
    double value = read_level(reader, level + 1);
    for (int i = 0, applied = 0; i < COUNT_OF(operators); i++) {
        if (operators[i].level != level || !accept(reader, operators[i].token)) continue;
        cr_assert(level != 2 || !applied++, "Python would chain these comparisons");
        double other = read_level(reader, level + 1);
        value = plainly(operators[i].form, operators[i].swaps ? other : value,
                        operators[i].swaps ? value : other);
        i = -1;
    }
    return value;
}

typedef struct Trial {
    SymTable *table;
    Range ranges[SYMBOLS];
    Number hints[SYMBOLS];
    Vec(Written *) written;
    Vec(const Written *) decided;
} Trial;

static int64_t within(Range range) {
    int64_t low = MAX(range.low, -6);
    return low + random_below(MIN(range.high, 9) - low + 1);
}

static void add_leaves(Trial *trial, Arena *arena) {
    const Range ranges[] = {ANY_SIZE, ANY_SIZE, ANY_INTEGER,    {1, INT64_MAX},
                            {2, 5},   {-4, 3},  {INT64_MIN, -1}};
    for (int i = 0; i < SYMBOLS; i++) {
        Range range = trial->ranges[i] = ranges[random_below(COUNT_OF(ranges))];
        trial->hints[i].integer = within(range);
        const Sym *sym = sym_symbol(trial->table, NULL, NUMBER_INT, trial->hints[i], range, (Origin){0});
        PUSH(arena, trial->written, NEW(arena, Written, SYMBOL, .value = i, .sym = sym));
        int64_t constant = random_below(10) - 3;
        PUSH(arena, trial->written,
             NEW(arena, Written, CONSTANT, .value = constant, .sym = sym_int(trial->table, constant)));
    }
}

static void add_expression(Trial *trial, Arena *arena) {
    static const Sym *(*const constructors[])(const Sym *, const Sym *) = {
        sym_add, sym_sub, sym_mul, sym_floor_div, sym_mod, sym_min, sym_max,
        sym_eq,  sym_ne,  sym_lt,  sym_le,        sym_and, sym_or,  sym_div};
    Written e = {random_below(random_below(2) ? GREATEST + 1 : NOT + 1)};
    int first = (int)random_below(trial->written.count), second = (int)random_below(trial->written.count);
    e.a = trial->written.items[MAX(first, second)]; // later ones are deeper
    e.b = trial->written.items[random_below(trial->written.count)];
    bool has_reals = e.a->sym->type == NUMBER_REAL || e.b->sym->type == NUMBER_REAL;
    if (isnan(value_of(&e, trial->hints)) || (has_reals && e.form >= FLOOR_DIV && e.form <= GREATEST)) return;
    e.sym = e.form == NOT ? sym_not(e.a->sym) : constructors[e.form](e.a->sym, e.b->sym);
    Written *kept = arena_copy(arena, &e, sizeof e);
    PUSH(arena, trial->written, kept);
    if (e.form < EQ || e.form == DIV || random_below(2)) return;
    cr_assert_eq(sym_decide(e.sym), value_of(&e, trial->hints) != 0);
    cr_assert(sym_known(value_of(&e, trial->hints) != 0 ? e.sym : sym_not(e.sym)), "%s", sym_text(e.sym));
    PUSH(arena, trial->decided, kept);
}

static double as_double(const Sym *sym, Number value) {
    return sym->type == NUMBER_REAL ? value.real : (double)value.integer;
}

static bool guards_hold(const Trial *trial, const Number *symbols) {
    FOR_EACH (guard, trial->table->guards)
        if (!sym_evaluate(guard->condition, symbols).integer) return false;
    return true;
}

static void check_expression(const Written *e, const char *text, const Number *symbols) {
    double expected = value_of(e, symbols);
    if (isnan(expected)) return;
    const Sym *forms[] = {e->sym, sym_resolve(e->sym)};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        Number value = sym_evaluate(forms[i], symbols);
        bool in_range = forms[i]->type == NUMBER_REAL ||
                        (value.integer >= forms[i]->range.low && value.integer <= forms[i]->range.high);
        if (as_double(forms[i], value) != expected || !in_range)
            cr_assert_fail("%s is %g, not %g, or leaves its range", text, as_double(forms[i], value),
                           expected);
    }
    Reader reader = {text, symbols};
    double read = read_level(&reader, 0);
    if (*reader.at || (read != expected && !isnan(read)))
        cr_assert_fail("\"%s\" reads as %g, not %g", text, read, expected);
}

// Substituting constants must evaluate.
static void check_substitution(const Trial *trial, Arena *arena, const Number *symbols) {
    SymTable *other = sym_table_create(arena);
    const Sym *bindings[SYMBOLS];
    for (int i = 0; i < SYMBOLS; i++) bindings[i] = sym_int(other, symbols[i].integer);
    const Written *last = LAST(trial->written);
    if (isnan(value_of(last, symbols))) return;
    const Sym *constant = sym_substitute(other, last->sym, bindings);
    if (constant->kind != SYM_CONSTANT || as_double(constant, constant->hint) != value_of(last, symbols))
        cr_assert_fail("%s becomes %s", sym_text(last->sym), sym_text(constant));
}

// Gives the number of assignments that the guards let through.
static int run_trial(void) {
    SCRATCH_ARENA(arena);
    Trial trial = {sym_table_create(arena)};
    add_leaves(&trial, arena);
    for (int i = 0; i < EXPRESSIONS; i++) add_expression(&trial, arena);
    const char **texts = NEW_ARRAY(arena, const char *, trial.written.count);
    for (int i = 0; i < trial.written.count; i++) texts[i] = sym_text(trial.written.items[i]->sym);
    cr_assert(guards_hold(&trial, trial.hints));
    int accepted = 0;
    for (int n = 0; n < ASSIGNMENTS; n++) {
        Number symbols[SYMBOLS];
        for (int i = 0; i < SYMBOLS; i++)
            symbols[i].integer = n && random_below(3) ? within(trial.ranges[i]) : trial.hints[i].integer;
        if (!guards_hold(&trial, symbols)) continue;
        accepted++;
        FOR_EACH (e, trial.decided)
            if (value_of(*e, symbols) == !value_of(*e, trial.hints))
                cr_assert_fail("the guards let %s change", sym_text((*e)->sym));
        for (int i = 2 * SYMBOLS; i < trial.written.count; i++)
            check_expression(trial.written.items[i], texts[i], symbols);
        check_substitution(&trial, arena, symbols);
    }
    return accepted;
}

Test(simplify, agrees_with_plain_evaluation_wherever_the_guards_hold) {
    int trials = scaled_trials(TRIALS), accepted = 0;
    for (int i = 0; i < trials; i++) accepted += run_trial();
    cr_assert_gt(accepted, trials * ASSIGNMENTS / 4,
                 "the guards refuse too much for the test to mean anything");
}

static const Sym *size_symbol(SymTable *table, int64_t hint) {
    return sym_symbol(table, NULL, NUMBER_INT, (Number){hint}, ANY_SIZE, (Origin){0});
}

Test(simplify, finds_the_simple_form) {
    SymTable *table = sym_table_create(test_arena());
    const Sym *a = size_symbol(table, 6), *b = size_symbol(table, 7), *one = sym_int(table, 1),
              *four = sym_int(table, 4);
    const struct {
        const Sym *sym;
        const char *text;
    } cases[] = {
        {sym_mul(a, one), "s0"},
        {sym_sub(sym_add(a, b), a), "s1"},
        {sym_mul(sym_offset(a, 1), sym_offset(a, -1)), "s0*s0 - 1"},
        {sym_floor_div(sym_offset(sym_scale(a, 8), 3), four), "2*s0"},
        {sym_floor_div(sym_floor_div(a, four), four), "s0//16"},
        {sym_mod(sym_add(sym_scale(a, 4), b), four), "s1 % 4"},
        {sym_min(a, sym_offset(a, 2)), "s0"},
        {sym_max(sym_mod(a, four), four), "4"},
        {sym_min(a, sym_int(table, INT64_MAX)), "s0"},
        {sym_lt(sym_mul(a, b), sym_int(table, 0)), "False"},
        {sym_le(sym_min(a, b), b), "True"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) cr_expect_str_eq(sym_text(cases[i].sym), cases[i].text);
    cr_assert_eq(table->guards.count, 0);
}

Test(simplify, a_guard_is_recorded_once_and_an_equality_removes_a_symbol) {
    SymTable *table = sym_table_create(test_arena());
    const Sym *a = size_symbol(table, 3), *b = size_symbol(table, 6), *sum = sym_add(a, b);
    cr_assert(sym_decide(sym_lt(a, b)) && sym_decide(sym_lt(a, b)) && !sym_decide(sym_le(b, a)));
    cr_assert_eq(table->guards.count, 1);
    cr_assert(sym_decide(sym_eq(b, sym_scale(a, 2))));
    cr_assert_str_eq(sym_text(sum), "3*s0");
    cr_assert(sym_specialize(a).integer == 3 && sym_is(sum, 9));
}

Test(simplify, equal_counts_of_elements_remove_a_symbol) {
    SymTable *table = sym_table_create(test_arena());
    const Sym *batch = size_symbol(table, 3), *length = size_symbol(table, 5),
              *heads = size_symbol(table, 12);
    cr_assert(
        sym_decide(sym_eq(sym_scale(sym_mul(batch, length), 128), sym_scale(sym_mul(heads, length), 32))));
    cr_assert(sym_same(heads, sym_scale(batch, 4)));
    const Sym *none = size_symbol(table, 0), *other = size_symbol(table, 7);
    cr_assert(sym_decide(sym_eq(sym_mul(none, length), sym_mul(none, other))));
    cr_assert(!sym_same(length, other));
}

Test(simplify, an_expression_that_a_guard_settles_stays_settled) {
    SymTable *table = sym_table_create(test_arena());
    const Sym *a = size_symbol(table, 3), *b = size_symbol(table, 3), *c = size_symbol(table, 3),
              *one = sym_int(table, 1);
    const Sym *size = sym_min(c, one);
    cr_assert(sym_decide(sym_eq(b, c)) && sym_decide(sym_eq(size, one)) && sym_is(size, 1));
    cr_assert(sym_decide(sym_eq(a, b)) && sym_is(size, 1) && sym_is(sym_min(a, one), 1));
    sym_table_rewind(table, 3, 1);
    cr_assert(!sym_is(size, 1) && sym_same(b, c) && !sym_same(a, b));
}

Test(simplify, reals_keep_their_order_their_nans_and_their_zeros) {
    SymTable *table = sym_table_create(test_arena());
    const Sym *x = sym_symbol(table, NULL, NUMBER_REAL, (Number){.real = 0.0}, ANY_INTEGER, (Origin){0});
    Number nan = {.real = NAN}, negative_zero = {.real = -0.0};
    cr_assert(isnan(sym_evaluate(sym_sub(x, x), &nan).real) &&
              isnan(sym_evaluate(sym_scale(x, 0), &nan).real));
    cr_assert(!sym_evaluate(sym_eq(x, x), &nan).integer && !sym_evaluate(sym_le(x, x), &nan).integer);
    cr_assert(!signbit(sym_evaluate(sym_offset(x, 0), &negative_zero).real));
    sym_specialize(x);
    cr_assert(!sym_evaluate(table->guards.items[0].condition, &negative_zero).integer);
}
