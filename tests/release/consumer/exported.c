// Calls the step that the build has compiled from twice.fx.
#include "twice.h"

int main(void) {
    static char workspace[1 << 16];
    float x[] = {1, 2}, y[2] = {0};
    twice_args args = twice_defaults();
    args.x = x;
    args.output0 = y;
    return twice_run(&args, workspace, sizeof workspace, NULL) != SJX_OK || y[0] != 2 || y[1] != 4;
}
