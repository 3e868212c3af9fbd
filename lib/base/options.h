// Reading the public option structs, which begin with their size so that later versions can add fields.
#pragma once

#include "lib/base/error.h"

// Copies what the caller knew of the struct into `options`, which is zeroed. `given` may be NULL.
void *options_read(void *options, size_t size, const void *given);

#define READ_OPTIONS(Type, given) (*(Type *)options_read(&(Type){0}, sizeof(Type), given))
