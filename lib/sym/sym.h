// Symbolic numbers: expressions over the sizes, strides and scalar arguments of a call.
//
// Expressions are immutable and interned, and integer ones are kept as sums of products, so most equal
// expressions are one pointer. Each carries a hint, its value for the arguments being traced. A heuristic may
// read the hint freely; whatever changes results must ask through sym_decide, which records a guard.
// Arithmetic is Python's (division floors), except that integers wrap at 64 bits.
#pragma once

#include "lib/base/containers.h"

typedef enum NumberType { NUMBER_BOOL, NUMBER_INT, NUMBER_REAL } NumberType;

typedef union Number {
    int64_t integer; // also a bool, as 0 or 1
    double real;
} Number;

typedef enum SymKind {
    SYM_CONSTANT,
    SYM_SYMBOL,
    SYM_ADD, // of integers: any number of operands; of reals: two
    SYM_MUL, // likewise; a constant factor comes first
    SYM_FLOOR_DIV,
    SYM_MOD,
    SYM_MIN,
    SYM_MAX,
    SYM_DIV,     // of reals
    SYM_TO_REAL, // of an integer
    SYM_TO_INT,  // of a bool
    SYM_EQ,
    SYM_LT,
    SYM_IDENTICAL, // of reals: the same bits
    SYM_NOT,
    SYM_AND,
} SymKind;

// Inclusive bounds. INT64_MIN and INT64_MAX stand for no bound.
typedef struct Range {
    int64_t low, high;
} Range;

#define ANY_INTEGER ((Range){INT64_MIN, INT64_MAX})
#define ANY_SIZE ((Range){0, INT64_MAX})

// Arithmetic on an expression longer than LONG_SYM_LENGTH is left to run time, which keeps expressions
// shallow. An expression longer than MAX_SYM_LENGTH is refused.
enum { LONG_SYM_LENGTH = 1000, MAX_SYM_LENGTH = 20000 };

typedef struct SymTable SymTable;

typedef struct Sym {
    SymTable *table;
    SymKind kind;
    NumberType type;
    int id;     // orders the operands of commutative expressions
    int symbol; // of a SYM_SYMBOL: its index in the table
    Number hint;
    Range range; // of an integer or a bool
    int count;
    const struct Sym **operands;
    int length; // in nodes, with shared ones counted at each use, as evaluating and printing visit them
    // The cached result of sym_resolve, valid while the table's `replacements` equals `resolved_at`.
    const struct Sym *resolved;
    int resolved_at;
} Sym;

// Where a symbol's value comes from on each call: from an input, or else from a node.
typedef struct Origin {
    int input; // index among the graph's inputs
    enum { ORIGIN_VALUE, ORIGIN_SIZE, ORIGIN_STRIDE, ORIGIN_OFFSET, ORIGIN_NODE } facet;
    int dim;
} Origin;

typedef struct Symbol {
    const char *name;
    Origin origin;
    const Sym *sym;
    const Sym *replacement; // set once a guard has made it equal to something simpler
    const Sym *bound;       // the most that it can be, if a node produces it
} Symbol;

typedef struct Guard {
    const Sym *condition;
    sj_site site;
} Guard;

struct SymTable {
    Arena *arena;
    Table interned;
    const Sym *recent_integers[256]; // by hash: most arithmetic is on a few constants
    Vec(Symbol) symbols;
    Vec(Guard) guards; // in the order they were met: a later one may only be defined where earlier ones hold
    Table guarded;     // the conditions of `guards`
    Vec(const Sym *) open;    // the guards that replacements have not yet reduced to constants
    Vec(const Sym *) settled; // expressions other than symbols that guards have made equal to their hints
    Table is_settled;         // the same, also as they read after later replacements
    int replacements;
    bool has_produced; // whether a node produces any of the symbols
    sj_site site;      // given to new guards
};

SymTable *sym_table_create(Arena *arena);
// Removes all but the first `symbols` symbols and the first `guards` guards.
void sym_table_rewind(SymTable *table, int symbols, int guards);

// `name` may be NULL. `range` is an assumption that callers must check along with the guards.
const Sym *sym_symbol(SymTable *table, const char *name, NumberType type, Number hint, Range range,
                      Origin origin);
const Sym *sym_constant(SymTable *table, NumberType type, Number value);
const Sym *sym_int(SymTable *table, int64_t value);
const Sym *sym_real(SymTable *table, double value);
const Sym *sym_bool(SymTable *table, bool value);

// Operands are promoted from bool to int to real as needed.
const Sym *sym_add(const Sym *a, const Sym *b);
const Sym *sym_sub(const Sym *a, const Sym *b);
const Sym *sym_mul(const Sym *a, const Sym *b);
const Sym *sym_div(const Sym *a, const Sym *b);
const Sym *sym_min(const Sym *a, const Sym *b); // of integers
const Sym *sym_max(const Sym *a, const Sym *b);
const Sym *sym_floor_div(const Sym *a, const Sym *b); // of integers; guards that b is not 0
const Sym *sym_mod(const Sym *a, const Sym *b);
const Sym *sym_promote(const Sym *a, NumberType type);
const Sym *sym_offset(const Sym *a, int64_t addend);
const Sym *sym_scale(const Sym *a, int64_t factor);
const Sym *sym_ceil_div(const Sym *a, int64_t divisor);
// a / b where b divides every term of a; else NULL.
const Sym *sym_exact_div(const Sym *a, const Sym *b);

const Sym *sym_eq(const Sym *a, const Sym *b);
const Sym *sym_identical(const Sym *a, const Sym *b); // compares reals by their bits
const Sym *sym_ne(const Sym *a, const Sym *b);
const Sym *sym_lt(const Sym *a, const Sym *b);
const Sym *sym_le(const Sym *a, const Sym *b);
const Sym *sym_not(const Sym *a);
const Sym *sym_and(const Sym *a, const Sym *b);
const Sym *sym_or(const Sym *a, const Sym *b);

// An expression of `like`'s kind over other operands, simplified.
const Sym *sym_rebuild(const Sym *like, const Sym *const *operands);
// `sym` in another table, with bindings[i] for its symbol i.
const Sym *sym_substitute(SymTable *table, const Sym *sym, const Sym *const *bindings);
// Applies the equalities that guards have established since `sym` was built.
const Sym *sym_resolve(const Sym *sym);

// Questions that add no guard: false means "not known".
bool sym_is_constant(const Sym *sym);
bool sym_is(const Sym *sym, int64_t value);
bool sym_same(const Sym *a, const Sym *b);
bool sym_known(const Sym *condition);

// Returns the condition's value at the traced sizes, and records a guard that it has that value.
bool sym_decide(const Sym *condition);
// Guards a condition, whatever its hint.
void sym_assume(const Sym *condition);
// Returns the hint, and records a guard that the expression equals it.
Number sym_specialize(const Sym *sym);

// What must be checked before a symbol's range may be taken for granted: `low <= symbol` and `symbol <=
// high`, each unless `given` implies it. The table would fold these to true, so they belong to the arena, and
// can only be evaluated, substituted into or printed.
typedef struct RangeGuards {
    int count;
    const Sym *items[2];
} RangeGuards;

RangeGuards sym_range_guards(Arena *arena, const Sym *symbol, Range given);

// A size that a node computes from data is a *produced* symbol. A call's guards are checked before it is
// known, so none may mention it, and memory is planned for its bound.
const Sym *sym_produce(const Sym *bound, int64_t least, int64_t hint);
// The index of the latest produced symbol that the expression mentions, or -1.
int sym_last_produced(const Sym *sym);
// An integer expression without produced symbols that is never less than `sym`.
const Sym *sym_bound(const Sym *sym);

static inline bool sym_is_produced(const Sym *sym) {
    return sym_last_produced(sym) >= 0;
}

// Evaluates an expression with values[i] for symbol i. It never fails: a division by zero gives 0.
Number sym_evaluate(const Sym *sym, const Number *values);
// In Python's syntax.
void sym_print(Text *text, const Sym *sym);
const char *sym_text(const Sym *sym);
