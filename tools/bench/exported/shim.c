// Lets a benchmark load an exported step of two inputs and a loss, and call it as a program would.
#include <stdlib.h>

#include "step.h"

static step_state state SJX_ALIGNED;
static step_args args;
static void *workspace;
static size_t bytes;
static float loss;

void run(void *unused) {
    sjx_error error;
    if (step_run(&state, &args, workspace, bytes, &error) == SJX_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

void start(const void *first, const void *second) {
    args = step_defaults();
    args.batch0 = first;
    args.batch1 = second;
    args.output0 = &loss;
    bytes = step_workspace_size(&args, NULL);
    workspace = malloc(bytes);
    sjx_error error;
    if (step_load(&state, STATE, &error) == SJX_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}
