// The kernel generators.
#pragma once

#include "jit/plan/plan.h"

// Any kernel without a routine.
void generate_loops(Emitter *e);

// Inputs [batch..., rows, depth] and [batch..., depth, columns], with any strides.
extern const Routine product_routine;
