// Ahead of time: a compiled function as an object file that needs no library. See docs/aot.md.
#ifndef STEPJIT_EXPORT_H
#define STEPJIT_EXPORT_H

#include <stepjit/function.h>
#include <stepjit/module.h>

typedef struct sj_export_options {
    size_t size;
    const char *name;   // that the header's names start with; by default the file's
    const char *target; // such as "aarch64-linux-gnu" or "wasm32-wasi"; by default that of `cpu`
    // By default the function's own, or the lowest level of a foreign target. With several, as in
    // "x86-64,x86-64-v3,x86-64-v4", each call runs the best that its machine can.
    const char *cpu;

    // The state is all that the step captures, and all that these two name, under their names.
    const sj_module *model; // what its checkpoint holds, so that the saved state is a checkpoint too
    const sj_data *state;   // tensors from sj_data_named; an argument that is among them becomes state
    int state_count;
    bool embed_state; // its present values go into the object too

    const char *const *results; // names for the first results, flattened, up to a NULL
    const char *compiler;       // the command that links a shared library; by default $CC, or else cc
    // Unless it is 0, the most bytes of workspace that a call on one thread may need. The step computes
    // values again or takes micro-batches to keep to it. If that is not enough, the error tells the least
    // limit that would do.
    int64_t max_workspace;
    // Unless it is 0, the most turns that a while_loop may take. A call that needs more fails, and changes
    // nothing. A loop's gradient needs this bound, as the workspace then holds the state of each turn.
    int64_t max_turns;
} sj_export_options;

#define SJ_EXPORT_OPTIONS(...) SJ_SIZED_(sj_export_options, __VA_ARGS__)

// Traces the function with these examples, which may be fake, and writes its code to `path`: NAME.o, NAME.so,
// NAME.ll or NAME.s. Beside that go NAME.h and, if there is state, its present values as NAME.safetensors.
// Nothing runs, and a failure changes no file.
//
// Numbers and hyperparameters are arguments of the exported step, unless their policy is SJ_STATIC. A size is
// one if it was declared or its policy is SJ_DYNAMIC, whatever calls the function has seen.
SJ_API sj_status sj_export_at(sj_site site, sj_function *function, const char *path, const sj_data *args,
                              int count, const sj_export_options *options);
#define sj_export(...) sj_export_at(SJ_HERE, __VA_ARGS__)

#endif
