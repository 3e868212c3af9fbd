// Leaf functions: C code that is one node in a graph. It is never traced into, and compiled code calls it.
#ifndef STEPJIT_LEAF_H
#define STEPJIT_LEAF_H

#include <stepjit/trace.h>

// Runs on the thread that called the step. `args` follows the schema, with defaults filled in; a string comes
// as a handle to its characters and a dtype as an integer. Tensors may have any strides, and are only lent.
// `results` holds the shape rule's results in order, with nests flattened: fill each tensor, which is
// contiguous, and set each number and handle. To fail, return sj_fail(...). If several threads call the step,
// so may they call this.
typedef sj_status sj_leaf_fn(const sj_data *args, sj_data *results, void *user);

// The gradient for args[arg], or None. `grad` has the structure of `result`.
typedef sj_value sj_gradient_fn(sj_trace *trace, const sj_value *args, sj_value result, sj_value grad,
                                int arg, void *user);

typedef struct sj_leaf {
    size_t size;
    // In PyTorch's notation: "noise(Tensor x, float scale=1.0) -> Tensor", or with a namespace,
    // "mylib::noise(...". The function may write to just the arguments that are marked like "Tensor(a!) x".
    const char *schema;
    sj_leaf_fn *run;
    // Gives values of the results' kinds, dtypes and sizes. What it applies is neither recorded nor computed.
    // By default, the result is like the first argument.
    sj_traced_fn *shape;
    sj_gradient_fn *gradient;
    // A pure function may be dropped if its result is not used, or run once for equal calls. One with effects
    // is run for every call, in order.
    bool has_effects;
    void *user; // given to all three callbacks
} sj_leaf;

#define SJ_LEAF(...) SJ_SIZED_(sj_leaf, __VA_ARGS__)

// From now on, sj_op and graphs in this context know the function by its name: "noise", or "mylib.noise".
// It lasts as long as the context, and a name can be registered only once.
SJ_API sj_status sj_leaf_register(sj_context *context, const sj_leaf *leaf);

#endif
