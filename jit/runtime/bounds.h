// Keeps a call's sizes from overflowing. Tracing checks each tensor at the sizes that it sees, but a later
// call may give any, and generated code multiplies them without looking.
#pragma once

#include "jit/runtime/extract.h"

// One for each product of symbolic sizes that a graph has. A static graph has none.
typedef Vec(struct Bound) Bounds;

Bounds bounds_create(Extractor *x, const Graph *graph);
void bounds_check(const Bounds *bounds, const Number *symbols);
