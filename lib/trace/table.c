// The operator table. The linker gathers the definitions into one section; the first lookup indexes them, and
// nothing changes afterwards.
#include <stdlib.h>
#include <string.h>

#include "lib/base/strings.h"
#include "lib/trace/table.h"

extern const Op *const definitions_begin[] __asm__("__start_stepjit_operators")
    __attribute__((visibility("hidden")));
extern const Op *const definitions_end[] __asm__("__stop_stepjit_operators")
    __attribute__((visibility("hidden")));

extern const ComplexRule *const rules_begin[] __asm__("__start_stepjit_complex_rules")
    __attribute__((visibility("hidden")));
extern const ComplexRule *const rules_end[] __asm__("__stop_stepjit_complex_rules")
    __attribute__((visibility("hidden")));

typedef struct Index {
    Arena arena;
    Vec(Op *) operators;
    Table by_name;
} Index;

static bool has_name(const void *op, const void *name) {
    return same_string(((const Op *)op)->name, name);
}

static Op *lookup(const Index *index, const char *name) {
    return table_find(&index->by_name, hash_string(name), has_name, name);
}

static Op *find(const Index *index, const char *name) {
    Op *op = lookup(index, name);
    if (op) return op;
    char full_name[256];
    if (strlen(name) + sizeof ".default" > sizeof full_name) return NULL;
    memcpy(stpcpy(full_name, name), ".default", sizeof ".default");
    return lookup(index, full_name);
}

static void add(Index *index, Op definition) {
    Op *op = arena_copy(&index->arena, &definition, sizeof definition);
    op_parse_schema(&index->arena, op);
    REQUIRE(!lookup(index, op->name), SJ_ERROR_INTERNAL, "%s is defined twice", op->name);
    table_add(&index->arena, &index->by_name, hash_string(op->name), op);
    PUSH(&index->arena, index->operators, op);
    Op forms[MAX_FORMS];
    for (int i = op_forms(&index->arena, op, forms); i--;) add(index, forms[i]);
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(const Op *const *)a)->name, (*(const Op *const *)b)->name);
}

// The position of the first operator whose name is not before `name`.
static int position_of(const Index *index, const char *name) {
    int first = 0;
    for (int end = index->operators.count; first < end;) {
        int middle = (first + end) / 2;
        strcmp(index->operators.items[middle]->name, name) < 0 ? (first = middle + 1) : (end = middle);
    }
    return first;
}

static void give_complex_form(Index *index, Op *op, const ComplexRule *rule) {
    REQUIRE(!op->complex_form, SJ_ERROR_INTERNAL, "%s has two rules for complex numbers", op->name);
    op->complex_form = op;
    if (!rule->compose && !(op->compose && op->gradient)) return;
    op->complex_form =
        NEW(&index->arena, Op, op->schema, op->traits, rule->compose ? rule->compose : op->compose,
            .gradient = rule->gradient, .is_inlined = op->is_inlined, .base = op->base, .name = op->name,
            .short_name = op->short_name, .parameters = op->parameters,
            .parameter_count = op->parameter_count, .real_form = op);
}

static void apply_rule(Index *index, const ComplexRule *rule) {
    Op **end = index->operators.items + index->operators.count;
    for (const char *word = rule->names; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        const char *name =
            format(&index->arena, memchr(word, '.', length) ? "%.*s" : "aten.%.*s.", length, word);
        word += length;
        Op *named = find(index, name), **family = index->operators.items + position_of(index, name);
        REQUIRE(family < end && after_prefix((*family)->name, name), SJ_ERROR_INTERNAL,
                "a rule for complex numbers names '%s', which is no operator", name);
        if (named) give_complex_form(index, named, rule);
        for (; !named && family < end && after_prefix((*family)->name, name); family++)
            if (!(*family)->base) give_complex_form(index, *family, rule);
    }
}

// An operator that only passes its arguments on takes complex numbers if its base does.
static bool inherit_complex_form(Index *index, Op *op) {
    if (op->traits & OP_COMPLEX) op->complex_form = op;
    Op *base = !op->complex_form && op->base ? find(index, op->base) : NULL;
    if (base && inherit_complex_form(index, base)) give_complex_form(index, op, &(ComplexRule){0});
    return op->complex_form;
}

static void clear(Index *index) {
    arena_free(&index->arena);
    *index = (Index){0};
}

static void build(Index *index) {
    ON_FAILURE(clear, index);
    for (const Op *const *definition = definitions_begin; definition < definitions_end; definition++)
        add(index, **definition);
    INVARIANT(index->operators.items);
    qsort(index->operators.items, index->operators.count, sizeof(const Op *), compare_names);
    for (const ComplexRule *const *rule = rules_begin; rule < rules_end; rule++) apply_rule(index, *rule);
    FOR_EACH (op, index->operators) inherit_complex_form(index, *op);
}

static const Index *the_index(void) {
    static Index index;
    static atomic_bool is_built;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!is_built) {
        LOCKED(&lock);
        if (!is_built) build(&index);
        is_built = true;
    }
    return &index;
}

const Op *op_find(const char *name) {
    return find(the_index(), name);
}

// The operators that differ from `name` only in what follows its second dot, such as the ".Tensor" of
// "aten.add.Tensor".
static const char *overloads_of(Arena *arena, const char *name) {
    size_t length = strcspn(name, ".");
    if (name[length]) length += 1 + strcspn(name + length + 1, ".");
    Text names = {arena};
    FOR_EACH (op, the_index()->operators)
        if (strncmp((*op)->name, name, length) == 0 && strrchr((*op)->name, '.') == (*op)->name + length)
            text_add(&names, "%s%s", names.length ? ", " : "; its overloads are ", (*op)->name);
    return text_string(&names);
}

const Op *op_named(const char *name) {
    const Op *op = op_find(name);
    if (op) return op;
    SCRATCH_ARENA(scratch);
    fail(SJ_ERROR_UNSUPPORTED, "there is no operator named '%s'%s", name, overloads_of(scratch, name));
}

const Op *const *op_table(int *count) {
    *count = the_index()->operators.count;
    return (const Op *const *)the_index()->operators.items;
}
