// Random numbers. They come from Philox4x32-10, and depend on nothing but a state: an i64[2] tensor that
// holds a seed and the number of draws so far. Each random operator, and each fill, is one draw.
//
// A state is written like any other tensor, so threads that draw at the same time each need their own.
#ifndef STEPJIT_RANDOM_H
#define STEPJIT_RANDOM_H

#include <stepjit/trace.h>

// Restarts the context's state, which begins with seed 0.
SJ_API sj_status sj_seed(sj_context *context, uint64_t seed);

// The context's state, to be saved or restored. The context holds the reference.
SJ_API sj_tensor *sj_random_state(sj_context *context);

// These write to a floating-point tensor at once, what aten.uniform_ and aten.normal_ would write in a step.
SJ_API sj_status sj_fill_uniform(sj_context *context, sj_tensor *tensor, double low, double high);
SJ_API sj_status sj_fill_normal(sj_context *context, sj_tensor *tensor, double mean, double deviation);

// Makes a step draw from `state`, an argument or a captured tensor, in place of the context's. Call it before
// the step's first random operator.
SJ_API void sj_use_random_state_at(sj_site site, sj_value state);
#define sj_use_random_state(state) sj_use_random_state_at(SJ_HERE, SJ_VALUE(state))

#endif
