// Decides which sizes, strides and numbers a trace makes symbolic, and enforces the user's declarations of
// dimensions.
#include "jit/runtime/policy.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "lib/base/context.h"

static const sj_dimension *complete_dimension(Arena *arena, sj_dimension given) {
    sj_dimension *own = NEW(arena, sj_dimension, .name = given.name ? arena_string(arena, given.name) : NULL,
                            .min = given.min, .max = given.max ? given.max : INT64_MAX,
                            .multiple_of = given.multiple_of ? given.multiple_of : 1);
    REQUIRE(own->min >= 0 && own->min <= own->max, SJ_ERROR_ARGUMENT,
            "no size lies from %" PRId64 " to %" PRId64, own->min, own->max);
    REQUIRE(own->multiple_of > 0 && own->max - own->max % own->multiple_of >= own->min, SJ_ERROR_ARGUMENT,
            "no size in the range is a multiple of %" PRId64, own->multiple_of);
    return own;
}

void policy_add_rule(Policy *policy, Arena *arena, Rule rule) {
    REQUIRE(rule.dim == SJ_WHOLE_INPUT || (rule.dim >= -SJ_MAX_RANK && rule.dim < SJ_MAX_RANK),
            SJ_ERROR_ARGUMENT, "no tensor has a dimension %d", rule.dim);
    REQUIRE((unsigned)rule.policy <= SJ_DYNAMIC, SJ_ERROR_ARGUMENT, "%d is no policy", rule.policy);
    if (rule.dimension) rule.dimension = complete_dimension(arena, *rule.dimension);
    rule.inputs = arena_string(arena, rule.inputs);
    PUSH(arena, policy->rules, rule);
}

void policy_check_rules(Policy *policy, sj_context *context, const char *function) {
    FOR_EACH (rule, policy->rules) {
        if (!rule->is_accounted_for)
            log_message(context, "warnings", "%s: the policy for '%s' matches no %s", function, rule->inputs,
                        rule->dim == SJ_WHOLE_INPUT ? "argument or hyperparameter"
                                                    : "tensor with that dimension");
        rule->is_accounted_for = true;
    }
}

static bool same_facet(const char *input, Origin origin, const char *other_input, Origin other) {
    return origin.facet == other.facet && origin.dim == other.dim && same_string(input, other_input);
}

bool policy_has_learnt(const Policy *policy, const char *input, Origin origin) {
    FOR_EACH (learnt, policy->learnt)
        if (same_facet(input, origin, learnt->input, learnt->origin)) return true;
    return false;
}

void policy_learn(Policy *policy, Arena *arena, const Mismatch *mismatch) {
    FOR_EACH (change, mismatch->differences)
        if (change->severity == CHANGED_FACET && !policy_has_learnt(policy, change->input, change->origin))
            PUSH(arena, policy->learnt, {arena_string(arena, change->input), change->origin});
}

static bool has_changed(const Chooser *chooser, const Facet *facet) {
    if (chooser->mismatch)
        FOR_EACH (change, chooser->mismatch->differences)
            if (change->severity == CHANGED_FACET &&
                same_facet(facet->input, facet->origin, change->input, change->origin))
                return true;
    return policy_has_learnt(chooser->policy, facet->input, facet->origin);
}

static bool is_dynamic(const Chooser *chooser, sj_policy policy, const Facet *facet) {
    if (policy != SJ_AUTO) return policy == SJ_DYNAMIC;
    return facet->is_cell || has_changed(chooser, facet) ||
           (chooser->starts_dynamic && chooser->starts_dynamic(chooser->starts_dynamic_user, facet->origin));
}

static bool applies(const Rule *rule, const Facet *facet) {
    Origin origin = facet->origin;
    bool is_its_dim =
        origin.facet == ORIGIN_SIZE && (rule->dim == origin.dim || rule->dim == origin.dim - facet->rank);
    bool is_count = origin.facet != ORIGIN_STRIDE && facet->type == NUMBER_INT;
    return (rule->dim == SJ_WHOLE_INPUT || is_its_dim) && (!rule->dimension || is_count) &&
           fnmatch(rule->inputs, facet->input, 0) == 0;
}

static void require_declared(const sj_dimension *dimension, const char *place, int64_t size) {
    const char *name = dimension->name ? dimension->name : "it";
    REQUIRE(size >= dimension->min, SJ_ERROR_SHAPE,
            "%s is %" PRId64 ", but %s was declared to be at least %" PRId64, place, size, name,
            dimension->min);
    REQUIRE(size <= dimension->max, SJ_ERROR_SHAPE,
            "%s is %" PRId64 ", but %s was declared to be at most %" PRId64, place, size, name,
            dimension->max);
    REQUIRE(size % dimension->multiple_of == 0, SJ_ERROR_SHAPE,
            "%s is %" PRId64 ", but %s was declared to be a multiple of %" PRId64, place, size, name,
            dimension->multiple_of);
}

// A size that is declared a multiple of k becomes k*(s//k). The simplifier can then prove it divisible by k,
// and the guard on the size checks that it equals s.
static const Sym *declared_symbol(SymTable *table, const Facet *facet, const sj_dimension *dimension) {
    const Sym *symbol = sym_symbol(table, dimension->name, NUMBER_INT, facet->value,
                                   (Range){dimension->min, dimension->max}, facet->origin);
    return sym_scale(sym_floor_div(symbol, sym_int(table, dimension->multiple_of)), dimension->multiple_of);
}

static const NamedSize *find_named(const Chooser *chooser, const char *name) {
    FOR_EACH (named, chooser->named)
        if (same_string(named->name, name)) return named;
    return NULL;
}

static const Sym *choose_declared(Chooser *chooser, SymTable *table, const Facet *facet,
                                  const sj_dimension *dimension, bool varies) {
    const char *place = origin_name(table->arena, facet->input, facet->origin);
    int64_t size = facet->value.integer;
    require_declared(dimension, place, size);
    const Sym *sym = varies && dimension->min < dimension->max ? declared_symbol(table, facet, dimension)
                                                               : sym_int(table, size);
    const NamedSize *named = find_named(chooser, dimension->name);
    if (named)
        REQUIRE(sym_equal(named->sym, sym), SJ_ERROR_SHAPE,
                "%s is %" PRId64 " and %s is %" PRId64 ", but both are %s", named->first_seen_in,
                named->sym->hint.integer, place, size, named->name);
    else if (dimension->name)
        PUSH(table->arena, chooser->named, {dimension->name, place, sym});
    return named ? named->sym : sym;
}

const Sym *choose_facet(void *user, SymTable *table, const Facet *facet) {
    Chooser *chooser = user;
    // A tensor's offset in its buffer does not affect the generated code, so it is never baked in.
    if (facet->origin.facet == ORIGIN_OFFSET) return facet_symbol(table, facet, NULL);
    sj_policy policy = chooser->policy->fallback;
    const sj_dimension *dimension = NULL;
    FOR_EACH (rule, chooser->policy->rules) {
        if (!applies(rule, facet)) continue;
        rule->is_accounted_for = true;
        policy = rule->policy;
        if (rule->dimension) dimension = rule->dimension;
    }
    bool varies = is_dynamic(chooser, policy, facet);
    chooser->declared = dimension;
    if (dimension) return choose_declared(chooser, table, facet, dimension, varies);
    return varies ? facet_symbol(table, facet, NULL) : sym_constant(table, facet->type, facet->value);
}
