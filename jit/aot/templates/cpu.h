#include "values.h"

// The highest level of code that this CPU can run, and a feature that it lacks for the next. An architecture
// with several levels has defined this already.
#ifndef SJX_HAS_LEVELS_
static inline int sjx_level_(const char **missing) {
    *missing = "nothing";
    return 0;
}
#endif
