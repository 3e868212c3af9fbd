// Runs a step that adds less than an ulp to ones, so that only rounding upward changes them.
#include <fenv.h>

#include "step.h"

#include "program.h"

static step_state state;

static void expect_after_a_run(int rounding, float expected) {
    step_args args = step_defaults();
    args.threads = 3;
    size_t bytes = step_workspace_size(&args, &error);
    void *workspace = malloc(bytes);
    fesetround(rounding);
    EXPECT(step_run(&state, &args, workspace, bytes, &error) == SJX_OK);
    fesetround(FE_TONEAREST);
    for (size_t i = 0; i < sizeof state.x / sizeof *state.x; i++) EXPECT(state.x[i] == expected);
    free(workspace);
}

int main(void) {
    EXPECT(step_load(&state, "step.safetensors", &error) == SJX_OK);
    expect_after_a_run(FE_TONEAREST, 1);
    expect_after_a_run(FE_UPWARD, 0x1.000002p0f);
#pragma omp parallel num_threads(3)
    EXPECT(fegetround() == FE_TONEAREST);
    return 0;
}
