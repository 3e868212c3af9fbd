// stepjit_fuzz: checks the programs of a range of seeds, and shrinks those that fail.
//
// One child process goes through the seeds until one fails, and the next child goes on from there.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/fuzz/fuzz.h"
#include "tools/fuzz/host.h"

enum { USUAL_COUNT = 1000, EXIT_USAGE = 2 };

// In memory that the child shares, so that `next` tells where it ended.
typedef struct Seeds {
    sj_context *context;
    const Oracle *oracle;
    uint64_t next, end, refused, exported;
} Seeds;

static void check_seeds(void *argument) {
    for (Seeds *seeds = argument; seeds->next != seeds->end; seeds->next++) {
        alarm(SECONDS_TO_HANG);
        Trial trial = trial_generate(seeds->context, seeds->oracle, seeds->next);
        seeds->exported += trial.setting.is_exported;
        seeds->refused += !trial_check(&trial);
    }
}

static void shrink_next(void *argument) {
    const Seeds *seeds = argument;
    Trial trial = trial_generate(seeds->context, seeds->oracle, seeds->next);
    trial_shrink_and_report(&trial);
}

// `oracle` is a command, or NULL.
static int check_all(sj_context *context, char *const *oracle, uint64_t first, uint64_t count) {
    TRY((printf("stepjit_fuzz: %s\n", sj_last_error()), EXIT_FAILURE));
    SCRATCH_ARENA(arena);
    host_functions_register(context);
    Seeds *seeds = mmap(NULL, sizeof *seeds, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(seeds != MAP_FAILED, SJ_ERROR_MEMORY, "cannot map a page: %s", strerror(errno));
    *seeds = (Seeds){context, oracle ? oracle_start(arena, oracle) : NULL, first, first + count};
    uint64_t failures = 0;
    for (; job_fails(check_seeds, seeds, true); seeds->next++) {
        printf("seed %" PRIu64 " fails so; to repeat it: tools/dev fuzz %s1 %" PRIu64 "\n", seeds->next,
               oracle ? "--torch " : "", seeds->next);
        job_fails(shrink_next, seeds, true);
        failures++;
    }
    printf("%" PRIu64 " graphs from seed %" PRIu64 ", of which %" PRIu64 " were also exported: %" PRIu64
           " failed",
           count, first, seeds->exported, failures);
    if (oracle) printf(", and PyTorch refused %" PRIu64, seeds->refused);
    printf("\n");
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool parse_number(const char *text, uint64_t *number) {
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end && !errno;
}

int main(int argc, char **argv) {
    uint64_t count = USUAL_COUNT, first = 0;
    char **oracle = NULL;
    for (int i = 1; i < argc - 1 && !oracle; i++) {
        if (!same_string(argv[i], "--oracle")) continue;
        oracle = &argv[i + 1];
        argc = i;
    }
    if (argc > 3 || (argc > 1 && !parse_number(argv[1], &count)) ||
        (argc > 2 && !parse_number(argv[2], &first))) {
        fprintf(stderr, "usage: stepjit_fuzz [GRAPHS [FIRST_SEED]] [--oracle PYTHON oracle.py]\n");
        return EXIT_USAGE;
    }
    sj_context *context = sj_context_create();
    if (!context || sj_context_set_cache(context, "", 0) != SJ_OK) {
        fprintf(stderr, "stepjit_fuzz: %s\n", sj_last_error());
        return EXIT_FAILURE;
    }
    int status = check_all(context, oracle, first, count);
    sj_context_destroy(context);
    return status;
}
