// Keeps a call's sizes from overflowing. Tracing checks each tensor at the traced sizes, but a later call may
// have any sizes, and generated code multiplies them unchecked.
#pragma once

#include "jit/runtime/extract.h"

// One for each product of symbolic sizes that a graph has. A static graph has none.
typedef Vec(struct Bound) Bounds;

Bounds bounds_create(Extractor *x, const Graph *graph);
void bounds_check(const Bounds *bounds, const Number *symbols);
