// The algebra of masks: interning, union and intersection, and carrying a mask through changes of shape.
#include "lib/passes/rows/masks.h"

const Mask ALL_ELEMENTS = {1, &(const Term){0}}, NO_ELEMENTS = {0};

// Interning

static uint64_t hash_dims(uint64_t seed, const Dims *dims) {
    for (int d = 0; d < dims->rank; d++) seed = hash_word(seed, (uint64_t)dims->at[d]->hint.integer);
    return seed;
}

static bool same_bias(const void *member, const void *key) {
    const Bias *a = member, *b = key;
    return a->value == b->value && a->condition == b->condition && a->operands[0] == b->operands[0] &&
           a->operands[1] == b->operands[1] && a->dtype == b->dtype && a->number.integer == b->number.integer;
}

static bool same_source(const void *member, const void *key) {
    const Source *a = member, *b = key;
    return a->kind == b->kind && dims_same(&a->sizes, &b->sizes) && a->node == b->node && a->dim == b->dim &&
           a->start == b->start && a->length == b->length && a->inner == b->inner && a->bias == b->bias &&
           a->is_causal == b->is_causal && a->spares_blind == b->spares_blind;
}

static bool same_literal(const void *member, const void *key) {
    const Literal *a = member, *b = key;
    return a->source == b->source && dims_same(&a->sizes, &b->sizes) && dims_same(&a->strides, &b->strides);
}

static const void *intern(Masks *m, Table *table, uint64_t hash, TableMatch *same, const void *key,
                          size_t bytes) {
    const void *known = table_find(table, hash, same, key);
    if (!known) table_add(m->arena, table, hash, known = arena_copy(m->arena, key, bytes));
    return known;
}

const Bias *bias_of(Masks *m, Bias bias) {
    uint64_t hash = hash_word((uintptr_t)bias.value, (uintptr_t)bias.operands[0]);
    return intern(m, &m->biases, hash_word(hash, (uintptr_t)bias.operands[1]), same_bias, &bias, sizeof bias);
}

static const Source *source_of(Masks *m, Source source) {
    uint64_t hash =
        hash_word((uintptr_t)source.node, source.start ? (uint64_t)source.start->hint.integer : 0);
    return intern(m, &m->sources, hash_word(hash, (uintptr_t)source.bias), same_source, &source,
                  sizeof source);
}

// Merges the neighbouring dimensions that one stride can step through.
static const Literal *literal_of(Masks *m, const Source *source, const Dims *sizes, const Dims *strides) {
    Literal literal = {source};
    for (int d = 0; d < sizes->rank; d++) {
        const Sym *size = sizes->at[d], *stride = strides->at[d];
        if (sym_is(size, 1)) continue;
        int last = literal.sizes.rank - 1;
        if (last >= 0 && sym_same(literal.strides.at[last], sym_mul(size, stride))) {
            size = sym_mul(size, literal.sizes.at[last]);
            literal.sizes.rank = literal.strides.rank = last;
        }
        dims_push(&literal.sizes, size);
        dims_push(&literal.strides, stride);
    }
    uint64_t hash = hash_dims(hash_dims((uintptr_t)source, &literal.sizes), &literal.strides);
    return intern(m, &m->literals, hash, same_literal, &literal, sizeof literal);
}

static const Literal *whole_source(Masks *m, Source source) {
    Dims strides = strides_contiguous(&source.sizes);
    return literal_of(m, source_of(m, source), &source.sizes, &strides);
}

Mask mask_of_source(Masks *m, Source source) {
    return (Mask){1, NEW(m->arena, Term, 1, {whole_source(m, source)})};
}

// Formulas

static bool term_has(const Term *term, const Literal *literal) {
    FOR_EACH (own, *term)
        if (*own == literal) return true;
    return false;
}

// `literal` may be NULL, for all elements.
static void term_add(Term *term, const Literal *literal) {
    if (literal && term->count < MOST_LITERALS && !term_has(term, literal))
        term->items[term->count++] = literal;
}

static bool term_within(const Term *inner, const Term *outer) {
    FOR_EACH (literal, *outer)
        if (!term_has(inner, *literal)) return false;
    return true;
}

static bool covers(Mask mask, const Term *term) {
    FOR_EACH (own, mask)
        if (term_within(term, own)) return true;
    return false;
}

bool mask_is_all(Mask mask) {
    return mask.count == 1 && mask.items[0].count == 0;
}

bool mask_within(Mask inner, Mask outer) {
    FOR_EACH (term, inner)
        if (!covers(outer, term)) return false;
    return true;
}

bool mask_equal(Mask a, Mask b) {
    return mask_within(a, b) && mask_within(b, a);
}

typedef struct Union {
    int count;
    Term items[MOST_TERMS];
} Union;

// Adds a term to a union. If the union is full, all its terms are replaced by one with the literals that they
// share, which is a superset.
static void union_add(Union *u, Term term) {
    if (covers((Mask){u->count, u->items}, &term)) return;
    int kept = 0;
    FOR_EACH (own, *u)
        if (!term_within(own, &term)) u->items[kept++] = *own;
    for (bool is_full = kept == MOST_TERMS; is_full && kept; kept--) {
        Term shared = {0};
        FOR_EACH (literal, term)
            if (term_has(&u->items[kept - 1], *literal)) term_add(&shared, *literal);
        term = shared;
    }
    u->items[kept] = term;
    u->count = kept + 1;
}

static Mask union_finish(Masks *m, const Union *u) {
    return u->count ? (Mask){u->count, arena_copy(m->arena, u->items, u->count * sizeof(Term))} : NO_ELEMENTS;
}

Mask mask_or(Masks *m, Mask a, Mask b) {
    if (mask_within(b, a)) return a;
    if (mask_within(a, b)) return b;
    Union u = {0};
    FOR_EACH (term, a) union_add(&u, *term);
    FOR_EACH (term, b) union_add(&u, *term);
    return union_finish(m, &u);
}

Mask mask_and(Masks *m, Mask a, Mask b) {
    if (mask_within(a, b)) return a;
    if (mask_within(b, a)) return b;
    Union u = {0};
    FOR_EACH (first, a) {
        FOR_EACH (second, b) {
            Term term = *first;
            FOR_EACH (literal, *second) term_add(&term, *literal);
            union_add(&u, term);
        }
    }
    return union_finish(m, &u);
}

// Geometry

static bool cut_add(Cut *cut, const Sym *size, const Sym *stride) {
    if (cut->sizes.rank == SJ_MAX_RANK) return false;
    dims_push(&cut->sizes, size);
    dims_push(&cut->strides, stride);
    return true;
}

static bool cut_add_dim(Cut *cut, const Cut *from, int dim) {
    for (int i = from->firsts[dim]; i < from->firsts[dim + 1]; i++)
        if (!cut_add(cut, from->sizes.at[i], from->strides.at[i])) return false;
    return true;
}

bool literal_cut(const Literal *literal, const Dims *sizes, Cut *cut) {
    *cut = (Cut){0};
    int next = 0;
    const Sym *rest = NULL; // of the literal's dimension before `next`
    for (int d = 0; d < sizes->rank; d++) {
        for (const Sym *wanted = sym_resolve(sizes->at[d]); !sym_is(wanted, 1);) {
            if (!rest && next == literal->sizes.rank) return false;
            if (!rest) rest = sym_resolve(literal->sizes.at[next++]);
            if (sym_is(rest, 0) || sym_is(wanted, 0)) return false;
            const Sym *stride = literal->strides.at[next - 1], *inner = sym_exact_div(rest, wanted),
                      *size = inner ? wanted : rest;
            if (!cut_add(cut, size, inner ? sym_mul(stride, inner) : stride)) return false;
            if (!sym_is(stride, 0)) cut->varying |= 1U << d;
            if (!(wanted = sym_exact_div(wanted, size))) return false;
            rest = inner && !sym_is(inner, 1) ? inner : NULL;
        }
        cut->firsts[d + 1] = cut->sizes.rank;
    }
    return !rest && next == literal->sizes.rank;
}

Cut cut_compacted(const Cut *cut, Dims *sizes) {
    Cut compact = {0};
    for (int d = 0; d < sizes->rank; d++) {
        if (dim_in(cut->varying, d))
            cut_add_dim(&compact, cut, d);
        else
            sizes->at[d] = sym_int(sizes->at[d]->table, 1);
    }
    return compact;
}

typedef struct Change {
    const Dims *from, *to;
    DimSet mixed;
    const Order *order;
    int dim;
    const Sym *start;
} Change;

// NULL stands for all elements.
typedef const Literal *LiteralMap(Masks *m, const Literal *literal, const Change *change);

static Mask mask_map(Masks *m, Mask mask, LiteralMap *map, const Change *change) {
    if (mask_is_all(mask)) return mask;
    Union u = {0};
    FOR_EACH (old, mask) {
        Term term = {0};
        FOR_EACH (literal, *old) term_add(&term, map(m, *literal, change));
        union_add(&u, term);
    }
    return union_finish(m, &u);
}

static const Literal *resized(Masks *m, const Literal *literal, const Change *change) {
    const Dims *from = change->from, *to = change->to;
    Cut cut, result = {0};
    if (!literal_cut(literal, from, &cut)) return NULL;
    for (int d = 0; d < to->rank; d++) {
        int own = d + from->rank - to->rank;
        bool stays = own >= 0 && !dim_in(change->mixed, own) && sym_same(from->at[own], to->at[d]);
        if (stays) cut.varying &= ~(1U << own);
        if (!(stays ? cut_add_dim(&result, &cut, own) : cut_add(&result, to->at[d], sym_int(m->symbols, 0))))
            return NULL;
    }
    return cut.varying ? NULL : literal_of(m, literal->source, &result.sizes, &result.strides);
}

Mask mask_resize(Masks *m, Mask mask, const Dims *from, const Dims *to, DimSet mixed) {
    return !mixed && dims_same(from, to) ? mask : mask_map(m, mask, resized, &(Change){from, to, mixed});
}

static const Literal *permuted(Masks *m, const Literal *literal, const Change *change) {
    Cut cut, result = {0};
    if (!literal_cut(literal, change->from, &cut)) return NULL;
    for (int d = 0; d < change->order->rank; d++) cut_add_dim(&result, &cut, change->order->at[d]);
    return literal_of(m, literal->source, &result.sizes, &result.strides);
}

Mask mask_permute(Masks *m, Mask mask, const Dims *from, const Order *order) {
    return mask_map(m, mask, permuted, &(Change){from, .order = order});
}

// `sizes` are those of `inner`, which may be NULL.
static const Literal *padded_source(Masks *m, const Literal *inner, Dims sizes, const Change *change) {
    sizes.at[change->dim] = change->to->at[change->dim];
    Source source = {SOURCE_PADDED,
                     sizes,
                     .dim = change->dim,
                     .start = sym_resolve(change->start),
                     .length = sym_resolve(change->from->at[change->dim]),
                     .inner = inner};
    return resized(m, whole_source(m, source), &(Change){&sizes, change->to});
}

static const Literal *padded(Masks *m, const Literal *literal, const Change *change) {
    Cut cut;
    if (!literal_cut(literal, change->from, &cut)) return NULL;
    if (!dim_in(cut.varying, change->dim)) return resized(m, literal, change);
    Dims sizes = *change->from;
    Cut compact = cut_compacted(&cut, &sizes);
    return padded_source(m, literal_of(m, literal->source, &compact.sizes, &compact.strides), sizes, change);
}

Mask mask_pad(Masks *m, Mask mask, const Dims *from, const Dims *to, int dim, const Sym *start) {
    if (sym_is(start, 0) && dims_same(from, to)) return mask;
    Change change = {from, to, 1U << dim, .dim = dim, .start = start};
    Term range = {0};
    term_add(&range, padded_source(m, NULL, dims_filled(to->rank, sym_int(m->symbols, 1)), &change));
    return mask_and(m, mask_map(m, mask, padded, &change),
                    (Mask){1, arena_copy(m->arena, &range, sizeof range)});
}
