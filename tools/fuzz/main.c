// stepjit_fuzz: checks the programs of a range of seeds, and shrinks those that fail.
//
// Checks run in a child process, so a crash or a hang is a failure like any other. One child goes through the
// seeds until it fails; each attempt at shrinking has its own.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/fuzz/fuzz.h"

enum { USUAL_COUNT = 1000, SECONDS_TO_HANG = 120, EXIT_USAGE = 2 };

typedef void Job(void *argument);

static int report_error(bool tells_why) {
    if (tells_why) printf("  %s\n", sj_last_error());
    return EXIT_FAILURE;
}

static int run_here(Job *job, void *argument, bool tells_why) {
    TRY(report_error(tells_why));
    job(argument);
    return EXIT_SUCCESS;
}

static bool job_fails(Job *job, void *argument, bool tells_why) {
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

static void check_one(void *trial) {
    alarm(SECONDS_TO_HANG);
    trial_check(trial);
}

static bool fails(const Trial *trial, bool tells_why) {
    return job_fails(check_one, (void *)trial, tells_why);
}

static bool adopt_if_it_fails(Trial *trial, const Trial *simpler) {
    if (!program_is_valid(trial->context, &simpler->program) || !fails(simpler, false)) return false;
    *trial = *simpler;
    return true;
}

static void shrink_setting(Trial *trial) {
    Trial simpler = *trial;
    simpler.program.sizings = 1;
    adopt_if_it_fails(trial, &simpler);
    simpler = *trial;
    simpler.setting.disabled_pass = NULL;
    adopt_if_it_fails(trial, &simpler);
    simpler = *trial;
    simpler.setting.policy = SJ_AUTO;
    adopt_if_it_fails(trial, &simpler);
}

// Cuts off the end, where it can, and makes a result of what is then last.
static void shrink_length(Trial *trial) {
    for (int cut = trial->program.length / 2; cut > 0; cut /= 2) {
        if (cut >= trial->program.length) continue;
        Trial simpler = *trial;
        simpler.program.length -= cut;
        simpler.program.steps[simpler.program.length - 1].is_result = true;
        if (adopt_if_it_fails(trial, &simpler)) cut *= 2;
    }
}

static bool shrink_steps(Trial *trial) {
    bool has_shrunk = false;
    for (int i = trial->program.length - 1; i >= 0; i--) {
        Trial simpler = *trial;
        Step *step = &simpler.program.steps[i];
        if (!step->is_skipped) {
            step->is_skipped = true;
            has_shrunk |= adopt_if_it_fails(trial, &simpler);
            *step = trial->program.steps[i];
        }
        if (step->is_result) {
            step->is_result = false;
            has_shrunk |= adopt_if_it_fails(trial, &simpler);
        }
    }
    return has_shrunk;
}

static void shrink_sizes(Trial *trial) {
    for (int i = 0; i < trial->program.sizings * LETTERS; i++) {
        Trial simpler = *trial;
        int64_t *size = &simpler.program.sizes[i / LETTERS][i % LETTERS];
        while ((*size /= 2) > 1 && adopt_if_it_fails(trial, &simpler)) continue;
    }
}

static void print_calls(const Trial *trial) {
    SCRATCH_ARENA(arena);
    const Setting *s = &trial->setting;
    printf("  CPU %s, %s sizes, pass off: %s\n", s->cpu, s->policy == SJ_DYNAMIC ? "symbolic" : "static",
           s->disabled_pass ? s->disabled_pass : "none");
    for (int sizing = 0; sizing < trial->program.sizings; sizing++) {
        Inputs inputs = inputs_fake(arena, &trial->program, sizing);
        printf("  sizing %d:", sizing);
        for (int i = 0; i < INPUTS; i++) {
            const Array *array = &inputs.args[i].tensor->array;
            printf(" %s[", sj_dtype_name(array->dtype));
            for (int d = 0; d < array->rank; d++) printf("%s%" PRId64, d ? ", " : "", array->sizes[d]);
            printf("]");
        }
        printf("\n");
    }
}

static void save_graph(const Trial *trial, const char *path) {
    SCRATCH_ARENA(arena);
    Inputs inputs = inputs_fake(arena, &trial->program, 0);
    sj_trace_mode mode = trial->setting.policy == SJ_DYNAMIC ? SJ_TRACE_SYMBOLIC : SJ_TRACE_FAKE;
    sj_graph *graph = sj_graph_trace(trial->context, program_run, (void *)&trial->program, inputs.args,
                                     INPUTS, SJ_TRACE_OPTIONS(.mode = mode));
    DEFER(sj_graph_destroy, graph);
    bool is_saved = graph && sj_graph_save(graph, path) == SJ_OK;
    printf("  graph: %s\n", is_saved ? path : sj_last_error());
}

// In memory that the child shares, so that `next` tells where it ended.
typedef struct Seeds {
    sj_context *context;
    const Oracle *oracle;
    uint64_t next, end, refused;
} Seeds;

static void check_seeds(void *argument) {
    for (Seeds *seeds = argument; seeds->next != seeds->end; seeds->next++) {
        alarm(SECONDS_TO_HANG);
        Trial trial = trial_generate(seeds->context, seeds->oracle, seeds->next);
        seeds->refused += !trial_check(&trial);
    }
}

static void shrink_next(void *argument) {
    SCRATCH_ARENA(arena);
    const Seeds *seeds = argument;
    Trial trial = trial_generate(seeds->context, seeds->oracle, seeds->next);
    shrink_setting(&trial);
    shrink_length(&trial);
    while (shrink_steps(&trial)) continue;
    shrink_sizes(&trial);
    printf("  shrunk, it gives:\n");
    if (!fails(&trial, true)) printf("  no failure: it does not fail every time\n");
    print_calls(&trial);
    Inputs inputs = inputs_fake(arena, &trial.program, 0);
    printf("%s", transcribe(arena, trial.context, program_run, &trial.program, inputs.args, INPUTS));
    save_graph(&trial, format(arena, "fuzz-%" PRIu64 ".fx", seeds->next));
}

// `oracle` is a command, or NULL.
static int check_all(sj_context *context, char *const *oracle, uint64_t first, uint64_t count) {
    TRY(report_error(true));
    SCRATCH_ARENA(arena);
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
    printf("%" PRIu64 " graphs from seed %" PRIu64 ": %" PRIu64 " failed", count, first, failures);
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
