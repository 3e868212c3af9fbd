// Which sizes, strides and numbers a trace bakes in: what the user has said, and what misses have taught.
//
// A facet is one such size, stride or number. Facets are identified by their inputs' names, which stay valid
// when the structure of the arguments changes.
#pragma once

#include <stepjit/function.h>

#include "jit/runtime/guards.h"
#include "lib/trace/trace.h"

typedef struct Rule {
    const char *inputs; // a shell pattern
    int dim;
    sj_policy policy;
    const sj_dimension *dimension; // may be NULL; all its fields are filled in
    bool is_accounted_for;         // it has matched a facet, or the user was told that it has not
} Rule;

typedef struct Learnt {
    const char *input;
    Origin origin; // its input index is ignored
} Learnt;

typedef struct Policy {
    sj_policy fallback;
    Vec(Rule) rules;
    Vec(Learnt) learnt; // what has changed
} Policy;

// Checks the rule, and copies what it points at.
void policy_add_rule(Policy *policy, Arena *arena, Rule rule);
// Remembers the facets that have changed.
void policy_learn(Policy *policy, Arena *arena, const Mismatch *mismatch);
bool policy_has_learnt(const Policy *policy, const char *input, Origin origin);
// Warns of each rule that has matched nothing, once.
void policy_check_rules(Policy *policy, sj_context *context, const char *function);

typedef struct NamedSize {
    const char *name, *first_seen_in;
    const Sym *sym;
} NamedSize;

// The state of a policy during one trace.
typedef struct Chooser {
    Policy *policy;
    const Mismatch *mismatch;      // of this call; learnt only once the compile succeeds; may be NULL
    DynamicFilter *starts_dynamic; // under SJ_AUTO; may be NULL
    void *starts_dynamic_user;
    Vec(NamedSize) named;
    const sj_dimension *declared; // of the latest facet; may be NULL
} Chooser;

// Its `user` is a Chooser. Fails if the facet breaks a declaration.
FacetMaker choose_facet;
