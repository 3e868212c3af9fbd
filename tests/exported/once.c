// Runs a step whose tensors are all state, and says which code it ran.
#include "step.h"

#include "program.h"

int main(void) {
    static step_state state;
    step_args args = step_defaults();
#ifdef HAS_RESULT
    float result;
    args.output0 = &result;
#endif
    size_t bytes = step_workspace_size(&args, &error);
    EXPECT(step_load(&state, "step.safetensors", &error) == SJX_OK);
    EXPECT(step_run(&state, &args, malloc(bytes), bytes, &error) == SJX_OK);
    EXPECT(step_save(&state, "after.safetensors", &error) == SJX_OK);
#ifdef HAS_RESULT
    printf("%a ", result);
#endif
    puts(step_cpu());
    return 0;
}
