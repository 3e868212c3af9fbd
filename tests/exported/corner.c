// Runs a step that sums a matrix without its first row and column.
#include "step.h"

#include "program.h"

int main(void) {
    const float x[] = {1, 2, 3, 4, 5, 6};
    float sum = 0;
    step_args args = step_defaults();
    args.x = x;
    args.output0 = &sum;
    size_t bytes = step_workspace_size(&args, &error);
    EXPECT(step_run(&args, malloc(bytes), bytes, &error) == SJX_OK);
    EXPECT(sum == 11);
    return 0;
}
