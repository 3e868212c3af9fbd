// PyTorch has many names for one thing. These give the one that the operator table uses.
#pragma once

#include "lib/graph/operator.h"

// For a function's dotted name: "torch.linalg_norm" for "torch._C._linalg.linalg_norm".
const char *usual_name(Arena *arena, const char *function);
// For the name of an ATen operator: the others to try in its place, by index, and then NULL.
const char *synonym_of(Arena *arena, const char *name, int index);
// For a keyword, such as NumPy's `axis`: the operator's parameter that it means.
const char *parameter_for_keyword(const Op *op, const char *keyword);
