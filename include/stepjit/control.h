// Branches and loops whose course depends on data, or whose code must not grow with their length.
//
// Each function is traced once, inside the running trace, and may use any of that trace's values and any
// captured tensor. It may write only to tensors that it has made, and what it makes leaves it only as its
// result. States, sequences and results are tensors, None, or nests of those. Gradients flow through all
// three.
#ifndef STEPJIT_CONTROL_H
#define STEPJIT_CONTROL_H

#include <stepjit/trace.h>

// What `then` gives if `condition`, a number or a tensor of one element, is true, and else what `otherwise`
// gives. Both get `operands` as args[0], and must give the same dtypes and sizes.
SJ_API sj_value sj_cond_at(sj_site site, sj_value condition, sj_traced_fn *then, sj_traced_fn *otherwise,
                           void *user, sj_value operands);
#define sj_cond(condition, then, otherwise, user, operands) \
    sj_cond_at(SJ_HERE, SJ_VALUE(condition), then, otherwise, user, SJ_VALUE(operands))

// Replaces the state with what `body` gives, for as long as `condition` gives a tensor whose one element is
// true. Both get the state as args[0], and its dtypes and sizes never change. Gives the last state.
SJ_API sj_value sj_while_loop_at(sj_site site, sj_traced_fn *condition, sj_traced_fn *body, void *user,
                                 sj_value state);
#define sj_while_loop(condition, body, user, state) \
    sj_while_loop_at(SJ_HERE, condition, body, user, SJ_VALUE(state))

// Loops over the first dimension of `sequences`. `body` gets the state as args[0] and their slices as
// args[1], and gives sj_tuple(next state, output). The result is sj_tuple(last state, stacked outputs).
SJ_API sj_value sj_scan_at(sj_site site, sj_traced_fn *body, void *user, sj_value state, sj_value sequences);
#define sj_scan(body, user, state, sequences) \
    sj_scan_at(SJ_HERE, body, user, SJ_VALUE(state), SJ_VALUE(sequences))

#endif
