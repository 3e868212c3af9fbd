#include "tests/support/killing.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static int next_stop(pid_t child) {
    int status = 0;
    cr_assert_eq(waitpid(child, &status, 0), child);
    return status;
}

bool killed_at(int call, void work(void *user), void *user) {
    pid_t child = fork();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0 || kill(getpid(), SIGSTOP) != 0) _exit(1);
        work(user);
        _exit(0);
    }
    int status = next_stop(child);
    cr_assert(WIFSTOPPED(status), "this system does not let a process trace its child");
    // It stops on its way into each system call, and on its way out.
    for (int stops = 0; WIFSTOPPED(status) && stops <= 2 * call; stops += WSTOPSIG(status) == SIGTRAP) {
        cr_assert(WSTOPSIG(status) != SIGSEGV && WSTOPSIG(status) != SIGABRT, "the child has crashed");
        ptrace(PTRACE_SYSCALL, child, NULL, NULL);
        status = next_stop(child);
    }
    if (!WIFSTOPPED(status)) {
        cr_assert_eq(status, 0);
        return false;
    }
    kill(child, SIGKILL);
    cr_assert(WIFSIGNALED(next_stop(child)));
    return true;
}
