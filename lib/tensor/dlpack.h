// DLPack's names for our dtypes.
#pragma once

#include <dlpack/dlpack.h>

#include "lib/tensor/tensor.h"

extern const DLDataType dlpack_types[DTYPE_COUNT];
// -1 if there is none.
int dlpack_dtype(DLDataType type);
