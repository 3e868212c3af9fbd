// Interrupts a loop that never ends, and then runs one that does.
#define _DEFAULT_SOURCE
#include <signal.h>
#include <unistd.h>

#include "step.h"

#include "program.h"

static volatile sig_atomic_t stop;

static void on_alarm(int number) {
    stop = number;
}

int main(void) {
    static step_state state;
    step_args args = step_defaults();
    args.stop = &stop;
    size_t bytes = step_workspace_size(&args, &error);
    void *workspace = malloc(bytes);
    EXPECT(step_load(&state, "step.safetensors", &error) == SJX_OK);
    signal(SIGALRM, on_alarm);
    ualarm(20000, 0);
    EXPECT(step_run(&state, &args, workspace, bytes, &error) == SJX_ERROR_INTERRUPTED);
    EXPECT(state.x[0] == 3 && state.calls[0] == 0);

    stop = 0;
    state.factor[0] = state.factor[1] = 0.25F;
    EXPECT(step_run(&state, &args, workspace, bytes, &error) == SJX_OK);
    EXPECT(state.x[0] == 0 && state.calls[0] == 1);
    return 0;
}
