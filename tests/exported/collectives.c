// Runs the step of tests/jit/aot/collectives_test.c in two processes, which a pair of sockets joins.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "step.h"

#include "program.h"

static int rank, ends[2];

static sjx_status send_own(const sjx_value *args, const sjx_value *results, int64_t work) {
    EXPECT(results[0].data == args[0].data && args[0].sizes[0] == 3 && args[1].integer == 0);
    EXPECT(write(ends[rank], args[0].data, 3 * sizeof(float)) == 3 * sizeof(float));
    *(int64_t *)results[1].data = work;
    return SJX_OK;
}

enum { SUM = 10, FROM_RANK_0 };

sjx_status step_leaf_collective_all_reduce(const sjx_value *args, const sjx_value *results, void *user,
                                           sjx_error *cause) {
    (void)user, (void)cause;
    EXPECT(strcmp((const char *)args[2].handle, "sum") == 0);
    return send_own(args, results, SUM);
}

sjx_status step_leaf_collective_broadcast(const sjx_value *args, const sjx_value *results, void *user,
                                          sjx_error *cause) {
    (void)user, (void)cause;
    return send_own(args, results, FROM_RANK_0 + args[2].integer);
}

sjx_status step_leaf_collective_wait(const sjx_value *args, const sjx_value *results, void *user,
                                     sjx_error *cause) {
    (void)user, (void)cause;
    float other[3], *own = (float *)args[0].data;
    intptr_t work = (intptr_t)args[1].handle;
    EXPECT(results[0].data == own && recv(ends[rank], other, sizeof other, MSG_WAITALL) == sizeof other);
    for (int i = 0; i < 3; i++)
        own[i] = work == SUM ? own[i] + other[i] : work == FROM_RANK_0 + rank ? own[i] : other[i];
    return SJX_OK;
}

int main(void) {
    static char workspace[1 << 16];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    rank = fork() == 0;
    alarm(20);
    float x[2][3] = {{1, 2, 3}, {10, 20, 30}}, y[3];
    step_args args = step_defaults();
    args.x = x[rank];
    args.output0 = y;
    EXPECT(step_run(&args, workspace, sizeof workspace, &error) == SJX_OK);
    int status = 0;
    EXPECT(rank || (wait(&status) > 0 && status == 0));
    printf("rank %d: %g %g %g\n", rank, y[0], y[1], y[2]);
    return 0;
}
