// Makes bad calls of the same network, and prints what each is told. None may change the state.
#include <math.h>

#include "net.h"

#include "program.h"

static net_state state, before;
static char workspace[1 << 21];
static float images[64 * 2 * 6 * 6], loss;
static int64_t labels[64];

static net_args valid(void) {
    net_args args = net_defaults();
    args.images = images;
    args.labels = labels;
    args.loss = &loss;
    args.threads = 3;
    return args;
}

static void refused(sjx_status status, sjx_status expected) {
    EXPECT(status == expected);
    EXPECT(memcmp(&state, &before, sizeof state) == 0);
    puts(error.message);
}

#define REFUSED_WITH(change, expected)                                                  \
    do {                                                                                \
        net_args args = valid();                                                        \
        change;                                                                         \
        EXPECT(net_run(&state, &args, workspace, sizeof workspace, NULL) == expected);  \
        refused(net_run(&state, &args, workspace, sizeof workspace, &error), expected); \
    } while (0)

int main(void) {
    EXPECT(net_reset(&state, &error) == SJX_OK);
    before = state;
    REFUSED_WITH(args.batch = 65, SJX_ERROR_SIZE);
    REFUSED_WITH(args.batch = -3, SJX_ERROR_SIZE);
    REFUSED_WITH(args.weight_decay = 0.25, SJX_ERROR_SIZE);
    REFUSED_WITH(args.lr = -1, SJX_ERROR_SIZE);
    REFUSED_WITH(args.lr = NAN, SJX_ERROR_SIZE);
    REFUSED_WITH(args.lr = INFINITY, SJX_ERROR_SIZE);
    REFUSED_WITH(args.beta2 = 1, SJX_ERROR_SIZE);
    REFUSED_WITH(args.threads = -1, SJX_ERROR_SIZE);
    REFUSED_WITH(args.images = NULL, SJX_ERROR_BUFFER);
    REFUSED_WITH(args.labels = (const int64_t *)((const char *)labels + 4), SJX_ERROR_BUFFER);
    REFUSED_WITH(args.loss = images + 1, SJX_ERROR_BUFFER);
    REFUSED_WITH(args.loss = state.out_bias, SJX_ERROR_BUFFER);
    REFUSED_WITH(args.images = (const float *)((uintptr_t)workspace / 4 * 4 + 64), SJX_ERROR_BUFFER);
    REFUSED_WITH(labels[5] = 7, SJX_ERROR_VALUE);
    labels[5] = 0;

    net_args args = valid();
    size_t bytes = net_workspace_size(&args, &error);
    refused(net_run(&state, &args, workspace, bytes - 1, &error), SJX_ERROR_WORKSPACE);
    refused(net_run(&state, &args, NULL, bytes, &error), SJX_ERROR_BUFFER);
    refused(net_run(NULL, &args, workspace, bytes, &error), SJX_ERROR_BUFFER);
    refused(net_run(&state, NULL, workspace, bytes, &error), SJX_ERROR_BUFFER);
    EXPECT(net_run(&state, &args, workspace, bytes, &error) == SJX_OK);
    EXPECT(memcmp(&state, &before, sizeof state) != 0);
    args.batch = 65;
    EXPECT(net_workspace_size(&args, &error) == 0);
    return 0;
}
