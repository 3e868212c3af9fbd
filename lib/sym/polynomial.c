// The canonical form of integer expressions: a sum of terms, each a coefficient times a product of atoms.
//
// An atom is any expression but a constant, a sum or a product. Atoms and terms are sorted, and like terms
// are merged, so two polynomials are equal exactly when they are the same pointer.
#include <stdlib.h>

#include "lib/sym/intern.h"

// Multiplying out more terms than this is refused: it takes exponential time in the length of the source.
enum { MAX_TERMS = 4096, MAX_DEGREE = 256 };

typedef struct Term {
    int64_t coefficient;
    const Sym *const *atoms;
    int degree;
} Term;

typedef Vec(Term) Terms;

static Term term_of(const Sym *const *sym) {
    const Sym *product = *sym;
    if (product->kind == SYM_CONSTANT) return (Term){product->hint.integer};
    if (product->kind != SYM_MUL) return (Term){1, sym, 1};
    bool scaled = product->operands[0]->kind == SYM_CONSTANT;
    return (Term){scaled ? product->operands[0]->hint.integer : 1, product->operands + scaled,
                  product->count - scaled};
}

// Appends the terms of `*sym`. They may point at `*sym` itself, which must outlive them.
static void add_terms(Arena *scratch, Terms *terms, const Sym *const *sym) {
    bool is_sum = (*sym)->kind == SYM_ADD;
    for (int i = 0; i < (is_sum ? (*sym)->count : 1); i++)
        PUSH(scratch, *terms, term_of(is_sum ? &(*sym)->operands[i] : sym));
}

static int compare_terms(const void *left, const void *right) {
    const Term *a = left, *b = right;
    if (a->degree != b->degree) return b->degree - a->degree;
    for (int i = 0; i < a->degree; i++)
        if (a->atoms[i] != b->atoms[i]) return a->atoms[i]->id - b->atoms[i]->id;
    return 0;
}

static int64_t wrapping(SymKind kind, int64_t a, int64_t b) {
    return sym_apply(kind, NUMBER_INT, (Number){a}, (Number){b}).integer;
}

static const Sym *product_of(SymTable *table, Term term) {
    const Sym *factors[MAX_DEGREE + 1];
    int count = 0;
    if (term.coefficient != 1 || term.degree == 0) factors[count++] = sym_int(table, term.coefficient);
    for (int i = 0; i < term.degree; i++) factors[count++] = term.atoms[i];
    return count == 1 ? factors[0] : sym_intern(SYM_MUL, NUMBER_INT, factors, count);
}

static const Sym *sum_of(Arena *scratch, SymTable *table, Terms terms) {
    if (terms.count > 1) qsort(terms.items, terms.count, sizeof(Term), compare_terms);
    Vec(const Sym *) products = {0};
    for (int i = 0; i < terms.count;) {
        Term term = terms.items[i++];
        for (; i < terms.count && compare_terms(&term, &terms.items[i]) == 0; i++)
            term.coefficient = wrapping(SYM_ADD, term.coefficient, terms.items[i].coefficient);
        if (term.coefficient) PUSH(scratch, products, product_of(table, term));
    }
    if (products.count == 0) return sym_int(table, 0);
    return products.count == 1 ? products.items[0]
                               : sym_intern(SYM_ADD, NUMBER_INT, products.items, products.count);
}

const Sym *polynomial_add(const Sym *a, const Sym *b) {
    SCRATCH_ARENA(scratch);
    Terms terms = {0};
    add_terms(scratch, &terms, &a);
    add_terms(scratch, &terms, &b);
    return sum_of(scratch, a->table, terms);
}

static Term multiply_terms(Arena *scratch, Term a, Term b) {
    int degree = a.degree + b.degree;
    REQUIRE(degree <= MAX_DEGREE, SJ_ERROR_UNSUPPORTED, "a product of more than %d symbolic sizes",
            MAX_DEGREE);
    const Sym **atoms = NEW_ARRAY(scratch, const Sym *, degree);
    for (int i = 0, j = 0; i + j < degree;) {
        const Sym **next = &atoms[i + j];
        *next =
            j == b.degree || (i < a.degree && a.atoms[i]->id < b.atoms[j]->id) ? a.atoms[i++] : b.atoms[j++];
    }
    return (Term){wrapping(SYM_MUL, a.coefficient, b.coefficient), atoms, degree};
}

const Sym *polynomial_mul(const Sym *a, const Sym *b) {
    SCRATCH_ARENA(scratch);
    Terms left = {0}, right = {0}, products = {0};
    add_terms(scratch, &left, &a);
    add_terms(scratch, &right, &b);
    REQUIRE((int64_t)left.count * right.count <= MAX_TERMS, SJ_ERROR_UNSUPPORTED,
            "a symbolic size of more than %d terms", MAX_TERMS);
    FOR_EACH (x, left)
        FOR_EACH (y, right) PUSH(scratch, products, multiply_terms(scratch, *x, *y));
    return sum_of(scratch, a->table, products);
}

static bool divide_term(Arena *scratch, Term term, Term divisor, Term *quotient) {
    if (divisor.coefficient == 0 || wrapping(SYM_MOD, term.coefficient, divisor.coefficient)) return false;
    const Sym **atoms = NEW_ARRAY(scratch, const Sym *, term.degree);
    int kept = 0, cancelled = 0;
    for (int i = 0; i < term.degree; i++) {
        if (cancelled < divisor.degree && term.atoms[i] == divisor.atoms[cancelled])
            cancelled++;
        else
            atoms[kept++] = term.atoms[i];
    }
    *quotient = (Term){wrapping(SYM_FLOOR_DIV, term.coefficient, divisor.coefficient), atoms, kept};
    return cancelled == divisor.degree;
}

// Long division, which succeeds only if it leaves nothing over.
static const Sym *divide_by_sum(const Sym *a, const Sym *divisor) {
    SCRATCH_ARENA(scratch);
    const Sym *quotient = sym_int(a->table, 0);
    for (int step = 0; step < MAX_DEGREE && !sym_is(a, 0); step++) {
        Term part, leading = term_of(a->kind == SYM_ADD ? a->operands : &a);
        if (!divide_term(scratch, leading, term_of(divisor->operands), &part)) return NULL;
        const Sym *product = product_of(a->table, part);
        quotient = polynomial_add(quotient, product);
        a = sym_sub(a, polynomial_mul(product, divisor));
    }
    return sym_is(a, 0) ? quotient : NULL;
}

const Sym *polynomial_divide(const Sym *a, const Sym *divisor, const Sym **rest) {
    if (divisor->kind == SYM_ADD) {
        const Sym *quotient = divide_by_sum(a, divisor), *zero = sym_int(a->table, 0);
        *rest = quotient ? zero : a;
        return quotient ? quotient : zero;
    }
    SCRATCH_ARENA(scratch);
    Terms terms = {0}, quotients = {0}, others = {0};
    add_terms(scratch, &terms, &a);
    FOR_EACH (term, terms) {
        Term quotient;
        if (divide_term(scratch, *term, term_of(&divisor), &quotient))
            PUSH(scratch, quotients, quotient);
        else
            PUSH(scratch, others, *term);
    }
    *rest = sum_of(scratch, a->table, others);
    return sum_of(scratch, a->table, quotients);
}
