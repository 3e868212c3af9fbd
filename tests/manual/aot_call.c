// It links no library.
#include "noisy.h"

#include "Calling_a_step.h"
#include "Leaf_functions.h"

int main(void) {
    const uint8_t images[3 * 4] = {0}, labels[3] = {0, 1, 0};
    float loss = 0, x[4] = {1, 1, 1, 1}, y[4] = {0};
    static char workspace[1 << 16];
    noisy_args args = noisy_defaults();
    args.x = x;
    args.output0 = y;
    return fashion_load(&state, "fashion.safetensors", NULL) || train(images, labels, 3, &loss, NULL) ||
           !(loss > 0) || noisy_run(&args, workspace, sizeof workspace, NULL) || !(y[3] > 1 && y[3] < 1.5);
}
