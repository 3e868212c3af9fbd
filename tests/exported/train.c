// Trains the network of tests/jit/aot/training_test.c: train THREADS BATCH...
#include "net.h"

#include "program.h"

int main(int argc, char **argv) {
    static net_state state SJX_ALIGNED;
    size_t size;
    float loss;
    net_args args = net_defaults();
    args.images = (const float *)read_file("images", &size);
    args.labels = (const int64_t *)read_file("labels", &size);
    args.loss = &loss;
    args.threads = atoi(argv[1]);
    EXPECT(net_load(&state, "net.safetensors", &error) == SJX_OK);
    for (int i = 2; i < argc; i++) {
        args.batch = atoi(argv[i]);
        args.lr *= 0.5;
        size_t bytes = net_workspace_size(&args, &error);
        char *workspace = (char *)malloc(bytes + i); // at any alignment
        memset(workspace, 0xff, bytes + i);
        EXPECT(net_run(&state, &args, workspace + i, bytes, &error) == SJX_OK);
        printf("%a\n", loss);
        free(workspace);
    }
    EXPECT(net_save(&state, "after.safetensors", &error) == SJX_OK);
    return 0;
}
