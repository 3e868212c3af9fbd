// Work in a child process, where a crash or a hang is a failure like any other.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/fuzz/fuzz.h"

static int report_error(bool tells_why) {
    if (tells_why) printf("  %s\n", sj_last_error());
    return EXIT_FAILURE;
}

static int run_here(Job *job, void *argument, bool tells_why) {
    TRY(report_error(tells_why));
    job(argument);
    return EXIT_SUCCESS;
}

bool job_fails(Job *job, void *argument, bool tells_why) {
    fflush(stdout);
    pid_t child = fork();
    REQUIRE(child >= 0, SJ_ERROR_MEMORY, "cannot start a process: %s", strerror(errno));
    if (!child) {
        int status = run_here(job, argument, tells_why);
        fflush(stdout);
        _exit(status);
    }
    int status;
    INVARIANT(waitpid(child, &status, 0) == child);
    if (tells_why && WIFSIGNALED(status)) printf("  %s\n", strsignal(WTERMSIG(status)));
    return status != 0;
}
