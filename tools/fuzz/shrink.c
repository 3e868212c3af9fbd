// Makes a trial simpler for as long as it still fails, and prints what is left.
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "tools/fuzz/fuzz.h"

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
    simpler.setting.is_exported = false;
    adopt_if_it_fails(trial, &simpler);
    simpler = *trial;
    simpler.setting.disabled_pass = NULL;
    adopt_if_it_fails(trial, &simpler);
    simpler = *trial;
    simpler.setting.memory_goal = (MemoryGoal){0};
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
    printf("  CPU %s of %d cores, %s sizes, pass off: %s\n", s->cpu, s->cores,
           s->policy == SJ_DYNAMIC ? "symbolic" : "static", s->disabled_pass ? s->disabled_pass : "none");
    Microbatching how = s->memory_goal.microbatching;
    if (s->memory_goal.bytes)
        printf("  a goal of %lld bytes, with %d micro-batches along dimension %d of input %d\n",
               (long long)s->memory_goal.bytes, how.count, how.dim, how.input);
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

void trial_shrink_and_report(Trial *trial) {
    SCRATCH_ARENA(arena);
    shrink_setting(trial);
    shrink_length(trial);
    while (shrink_steps(trial)) continue;
    shrink_sizes(trial);
    printf("  shrunk, it gives:\n");
    if (!fails(trial, true)) printf("  no failure: it does not fail every time\n");
    print_calls(trial);
    Inputs inputs = inputs_fake(arena, &trial->program, 0);
    printf("%s", transcribe(arena, trial->context, program_run, &trial->program, inputs.args, INPUTS));
    save_graph(trial, format(arena, "fuzz-%" PRIu64 ".fx", trial->program.seed));
}
