// Prints the bound on a step's workspace, and the least CPU time of a call on one thread.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "step.h"

enum { CALLS = 40, MOST_ELEMENTS = 1 << 16 };

static step_state state SJX_ALIGNED;
static char workspace[STEP_WORKSPACE_BYTES];
static float x[MOST_ELEMENTS], loss;
static int64_t labels[MOST_ELEMENTS];

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int main(void) {
    for (int i = 0; i < MOST_ELEMENTS; i++) x[i] = (float)drand48(), labels[i] = i % 2;
    step_args args = step_defaults();
    args.x = x, args.y = labels, args.output0 = &loss;
    sjx_error error;
    sjx_status status = step_reset(&state, &error);
    double least = 1e9;
    for (int i = 0; i < CALLS && status == SJX_OK; i++) {
        double start = seconds();
        status = step_run(&state, &args, workspace, sizeof workspace, &error);
        double taken = seconds() - start;
        if (taken < least) least = taken;
    }
    if (status != SJX_OK) return fprintf(stderr, "%s\n", error.message), 1;
    printf("%zu %g\n", sizeof workspace, least);
    return 0;
}
