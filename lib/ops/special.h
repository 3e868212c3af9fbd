// What the special functions share.
#pragma once

#include "lib/ops/define.h"

// The coefficients go from the constant one up.
Value polynomial_of(Trace *t, Value x, const double *coefficients, int count);
// `count`, checked at run time to be at most LONGEST_SERIES. `noun` names it in the error.
Value checked_turns(Trace *t, Value count, const char *noun);
