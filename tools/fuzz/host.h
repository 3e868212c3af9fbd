// The leaf functions that programs call. Each divides compiled code into segments, with the host in between.
#pragma once

#include "lib/tensor/tensor.h"

// The first argument is a tensor of any dtype, and the result, if there is one, is like it.
typedef struct HostFunction {
    const char *name, *schema; // the former as it is in an exported header
    // `result` is NULL for a function that has none.
    void (*run)(const Array *x, int64_t tag, const Array *result);
    bool has_result, has_tag;
} HostFunction;

extern const HostFunction host_functions[];
extern const int host_function_count;

void host_functions_register(sj_context *context);

// A hash of the calls that have had effects since this was last called, in their order.
uint64_t host_take_effects(void);
