// Takes two steps on the files "x" and "labels", on one thread and then on three, each in a workspace of just
// the header's bound. Prints the bound for one.
#include "step.h"

#include "program.h"

static step_state state;
static struct {
    char workspace[STEP_WORKSPACE_BYTES_FOR(3)], fence[4096];
} memory;

int main(void) {
    size_t size;
    float loss;
    step_args args = step_defaults();
    args.x = (const float *)read_file("x", &size);
    args.labels = (const int64_t *)read_file("labels", &size);
    args.output0 = &loss;
    EXPECT(step_load(&state, "step.safetensors", &error) == SJX_OK);
    for (args.threads = 1; args.threads <= 3; args.threads += 2) {
        size_t bytes = STEP_WORKSPACE_BYTES_FOR(args.threads);
        EXPECT(step_workspace_size(&args, &error) == bytes);
        memset(&memory, 0xff, sizeof memory);
        EXPECT(step_run(&state, &args, memory.fence - bytes, bytes, &error) == SJX_OK);
        for (size_t i = 0; i < sizeof memory.fence; i++) EXPECT(memory.fence[i] == (char)0xff);
    }
    EXPECT(step_save(&state, "after.safetensors", &error) == SJX_OK);
    printf("%zu\n", STEP_WORKSPACE_BYTES);
    return 0;
}
