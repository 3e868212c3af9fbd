// stepjit_fuzz: checks the programs of a range of seeds, and shrinks those that fail.
//
// Each check has a process of its own, so a crash or a hang is a failure like any other.
#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/fuzz/fuzz.h"

enum { USUAL_COUNT = 1000, SECONDS_TO_HANG = 120, UNWRITTEN_BYTE = 0xb5, EXIT_USAGE = 2 };

typedef struct Trial {
    sj_context *context;
    Program program;
    Setting settings[SETTINGS];
    int setting_count;
} Trial;

static int check_here(const Trial *trial) {
    TRY(EXIT_FAILURE);
    check_program(trial->context, &trial->program, trial->settings, trial->setting_count);
    return EXIT_SUCCESS;
}

static bool fails(const Trial *trial, bool tells_why) {
    fflush(stdout);
    pid_t child = fork();
    REQUIRE(child >= 0, SJ_ERROR_MEMORY, "cannot start a process: %s", strerror(errno));
    if (!child) {
        alarm(SECONDS_TO_HANG);
        mallopt(M_PERTURB, UNWRITTEN_BYTE); // so that a read of what was never written shows
        int status = check_here(trial);
        if (status && tells_why) printf("  %s\n", sj_last_error());
        fflush(stdout);
        _exit(status);
    }
    int status;
    INVARIANT(waitpid(child, &status, 0) == child);
    if (tells_why && WIFSIGNALED(status)) printf("  %s\n", strsignal(WTERMSIG(status)));
    return status != 0;
}

static bool adopt_if_it_fails(Trial *trial, const Trial *simpler) {
    if (!program_is_valid(trial->context, &simpler->program) || !fails(simpler, false)) return false;
    *trial = *simpler;
    return true;
}

static void shrink_settings(Trial *trial) {
    for (int i = 0; i < trial->setting_count; i++)
        adopt_if_it_fails(trial, &(Trial){trial->context, trial->program, {trial->settings[i]}, 1});
    Trial simpler = *trial;
    simpler.settings[0].sizings = 1;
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
    for (int i = 0; i < trial->settings[0].sizings * LETTERS; i++) {
        Trial simpler = *trial;
        int64_t *size = &simpler.program.sizes[i / LETTERS][i % LETTERS];
        while ((*size /= 2) > 1 && adopt_if_it_fails(trial, &simpler)) continue;
    }
}

static void print_calls(const Trial *trial) {
    SCRATCH_ARENA(arena);
    for (const Setting *s = trial->settings; s < trial->settings + trial->setting_count; s++) {
        printf("  CPU %s, %s sizes, pass off: %s\n", s->cpu, s->policy == SJ_DYNAMIC ? "symbolic" : "static",
               s->disabled_pass ? s->disabled_pass : "none");
        for (int sizing = 0; sizing < s->sizings; sizing++) {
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
}

static void save_graph(const Trial *trial, const char *path) {
    SCRATCH_ARENA(arena);
    Inputs inputs = inputs_fake(arena, &trial->program, 0);
    sj_trace_mode mode = trial->settings[0].policy == SJ_DYNAMIC ? SJ_TRACE_SYMBOLIC : SJ_TRACE_FAKE;
    sj_graph *graph = sj_graph_trace(trial->context, program_run, (void *)&trial->program, inputs.args,
                                     INPUTS, SJ_TRACE_OPTIONS(.mode = mode));
    DEFER(sj_graph_destroy, graph);
    bool is_saved = graph && sj_graph_save(graph, path) == SJ_OK;
    printf("  graph: %s\n", is_saved ? path : sj_last_error());
}

static bool seed_passes(sj_context *context, uint64_t seed) {
    SCRATCH_ARENA(arena);
    Trial trial = {context, program_generate(context, seed), .setting_count = SETTINGS};
    settings_choose(arena, seed, trial.settings);
    if (!fails(&trial, false)) return true;
    printf("seed %" PRIu64 " fails; to repeat it: tools/dev fuzz 1 %" PRIu64 "\n", seed, seed);
    shrink_settings(&trial);
    shrink_length(&trial);
    while (shrink_steps(&trial)) continue;
    shrink_sizes(&trial);
    if (!fails(&trial, true)) printf("  it does not fail every time\n");
    print_calls(&trial);
    save_graph(&trial, format(arena, "fuzz-%" PRIu64 ".fx", seed));
    return false;
}

static bool report_error(uint64_t seed) {
    printf("seed %" PRIu64 ": %s\n", seed, sj_last_error());
    return false;
}

static bool try_seed(sj_context *context, uint64_t seed) {
    TRY(report_error(seed));
    return seed_passes(context, seed);
}

static bool parse_number(const char *text, uint64_t *number) {
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end && !errno;
}

int main(int argc, char **argv) {
    uint64_t count = USUAL_COUNT, first = 0, failures = 0;
    if (argc > 3 || (argc > 1 && !parse_number(argv[1], &count)) ||
        (argc > 2 && !parse_number(argv[2], &first))) {
        fprintf(stderr, "usage: stepjit_fuzz [GRAPHS [FIRST_SEED]]\n");
        return EXIT_USAGE;
    }
    sj_context *context = sj_context_create();
    if (!context || sj_context_set_cache(context, "", 0) != SJ_OK) {
        fprintf(stderr, "stepjit_fuzz: %s\n", sj_last_error());
        return EXIT_FAILURE;
    }
    for (uint64_t i = 0; i < count; i++) failures += !try_seed(context, first + i);
    printf("%" PRIu64 " graphs from seed %" PRIu64 ": %" PRIu64 " failed\n", count, first, failures);
    sj_context_destroy(context);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
