// Runs a storm in rounds. In each, the threads first work out what the reference gives for their cases, and
// then make the compiled calls all at once, so that hits, compiles and evictions race with one another.
//
// The reference is a new trace of the function for each case, so it knows nothing of variants or guards.
#include "jit/stress/storm.h"

#include <float.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "jit/stress/compare.h"
#include "jit/stress/noise.h"
#include "lib/base/context.h"
#include "lib/base/options.h"
#include "lib/ops/nn/generator.h"
#include "lib/trace/replay.h"

enum { DEFAULT_THREADS = 4, MOST_THREADS = 1024, SMALLEST_ROUND = 32, READINGS_PER_RUN = 10 };
enum { MOST_DRAWS = 4, REFUSALS_KEPT_ONE_IN = 4 };
enum { STREAM_CHANGE = MOST_DRAWS }; // those below it seed a case's draws

typedef struct Case {
    int64_t number;
    uint64_t seed;
    Trial expected, actual;
    bool is_hit, is_ill_conditioned;
    double seconds;
    const char *culprit;  // if it compiled
    const char *mismatch; // may be NULL
} Case;

typedef struct Run {
    sj_storm *storm;
    sj_function *function;
    Theme theme;
    Case *cases;
    int count;
    atomic_int starting; // the threads that the others are waiting for
} Run;

// One case

static void pin_inputs(Trial *trial, Graph *graph) {
    FOR_EACH (input, graph->inputs) {
        if (input->tensor) input->tensor = trial_stand_in(trial, input->tensor, input->node->name);
        if (!input->cell) continue;
        // The trace itself may have moved the cell on.
        input->cell = cell_create(input->cell->name, input->cell->type, input->node->type->sym->hint);
        ARENA_OWN(graph->arena, cell_release, input->cell);
    }
}

// `noise` is a seed, or 0 for none.
static bool try_reference(const Run *run, Trial *trial, uint64_t noise) {
    TRY(false);
    SCRATCH_ARENA(arena);
    const sj_data *args = trial->args.items;
    Graph *graph = trace_uniformly(arena, run->function, SJ_STATIC, args, trial->args.count);
    pin_inputs(trial, graph);
    Trace *t = trace_create(run->function->context, graph_create(arena, NULL));
    t->is_real = true;
    if (noise) {
        FOR_EACH (reachable, trial->reachable) add_noise(&reachable->elements, noise);
        trace_with_noise(t, noise);
    }
    real_result_to_data(&trial->result, graph_replay(t, graph, trace_arguments(t, args, trial->args.count)));
    return true;
}

// A compiled call that fails must have changed nothing, while the reference stops wherever it is.
static void evaluate(const Run *run, Trial *trial, uint64_t seed, uint64_t noise) {
    trial_draw(trial, &run->theme, seed);
    if (try_reference(run, trial, noise)) return;
    trial_free(trial);
    trial_draw(trial, &run->theme, seed);
    trial->failure = arena_string(&trial->arena, sj_last_error());
}

static void prepare_case(const Run *run, Case *c) {
    for (int draw = 0; draw < MOST_DRAWS; draw++) {
        trial_free(&c->expected);
        c->seed = philox(run->storm->options.seed, draw, c->number);
        evaluate(run, &c->expected, c->seed, 0);
        if (!c->expected.failure || c->seed % REFUSALS_KEPT_ONE_IN == 0) break;
    }
    trial_draw(&c->actual, &run->theme, c->seed);
}

// As sj_call, but on copies of the captured tensors.
static bool try_call(sj_function *function, Case *c) {
    TRY(false);
    Trial *trial = &c->actual;
    ON_FAILURE(sj_data_release, &trial->result);
    double start = monotonic_seconds();
    Snapshot *snapshot = snapshot_take(&function->cache);
    DEFER(snapshot_leave, snapshot);
    int64_t misses = snapshot->misses, compiles = snapshot->compiles;
    const Variant *variant =
        function_select(function, snapshot, (sj_site){0}, trial->args.items, trial->args.count);
    c->seconds = monotonic_seconds() - start;
    c->is_hit = snapshot->misses == misses;
    if (snapshot->compiles != compiles) c->culprit = arena_string(&trial->arena, variant->culprit);

    Arguments arguments = {snapshot->match.arguments.symbols, snapshot->match.arguments.inputs};
    for (int i = variant->guards->argument_count; i < variant->guards->input_count; i++) {
        const Expected *input = &variant->guards->inputs[i];
        if (input->kind == SJ_KIND_TENSOR)
            arguments.inputs[i] = NEW(&trial->arena, sj_data, SJ_KIND_TENSOR,
                                      .tensor = trial_stand_in(trial, input->captured.tensor, input->name));
    }
    start = monotonic_seconds();
    BORROWING(workspace, function->context, &snapshot->borrower);
    executable_run(variant->executable, &arguments, workspace, function->threads, &trial->result);
    c->seconds = c->culprit ? variant->seconds : c->seconds + (monotonic_seconds() - start);
    return true;
}

static void call_case(const Run *run, Case *c) {
    if (!try_call(run->function, c)) c->actual.failure = arena_string(&c->actual.arena, sj_last_error());
}

// Whether the reference gives the same outcome twice. If it does not, as with a counter in the traced
// function or in a leaf, its spread must not be taken for rounding noise.
static bool reference_repeats(const Run *run, const Case *c) {
    Trial again = {0};
    DEFER(trial_free, &again);
    evaluate(run, &again, c->seed, 0);
    return !trial_difference(&again.arena, &again, &(Expectation){&c->expected, DBL_MIN});
}

// Most differences that rounding explains need only a few noisy trials, so they are added one at a time.
static void judge_case(const Run *run, Case *c) {
    SCRATCH_ARENA(scratch);
    Expectation expected = {&c->expected, run->storm->options.tolerance};
    c->mismatch = trial_difference(&c->actual.arena, &c->actual, &expected);
    if (!c->mismatch || c->actual.failure || c->expected.failure || !reference_repeats(run, c)) return;
    for (uint64_t noise = 1; c->mismatch && noise <= MOST_NOISY_TRIALS; noise++) {
        Trial *trial = NEW(scratch, Trial, 0);
        ARENA_OWN(scratch, trial_free, trial);
        evaluate(run, trial, c->seed, noise);
        if (trial->failure || !results_are_alike(&trial->result, &c->expected.result)) continue;
        expected.noisy[expected.noisy_count++] = trial;
        c->mismatch = trial_difference(&c->actual.arena, &c->actual, &expected);
        c->is_ill_conditioned = !c->mismatch;
    }
}

// Threads

typedef void CaseJob(const Run *run, Case *c);

typedef struct Worker {
    Run *run;
    CaseJob *job;
    int first;
    pthread_t thread;
    sj_status status;
    char message[ERROR_MESSAGE_CAPACITY];
} Worker;

static sj_status try_share(const Worker *worker) {
    TRY_STATUS();
    const Run *run = worker->run;
    for (int i = worker->first; i < run->count; i += run->storm->options.threads)
        worker->job(run, &run->cases[i]);
    return SJ_OK;
}

static void *work(void *argument) {
    Worker *worker = argument;
    for (worker->run->starting--; worker->run->starting > 0;) sched_yield();
    worker->status = try_share(worker);
    if (worker->status) snprintf(worker->message, sizeof worker->message, "%s", sj_last_error());
    return NULL;
}

static void for_each_case(Run *run, CaseJob *job) {
    SCRATCH_ARENA(scratch);
    int threads = MIN(run->storm->options.threads, run->count), started = 0, error = 0;
    Worker *workers = NEW_ARRAY(scratch, Worker, threads);
    run->starting = threads;
    for (; started < threads && !error; started += !error) {
        workers[started] = (Worker){run, job, started};
        error = pthread_create(&workers[started].thread, NULL, work, &workers[started]);
    }
    run->starting -= threads - started;
    for (int i = 0; i < started; i++) pthread_join(workers[i].thread, NULL);
    REQUIRE(!error, SJ_ERROR_MEMORY, "cannot start %d threads: %s", threads, strerror(error));
    for (int i = 0; i < started; i++)
        if (workers[i].status) fail_verbatim(workers[i].status, workers[i].message);
}

// Rounds

static void tally(sj_storm *storm, const Run *run, const Case *c) {
    storm->calls++;
    storm->hits += c->is_hit;
    storm->refused += c->expected.failure && c->actual.failure;
    storm->ill_conditioned += c->is_ill_conditioned;
    if (c->is_hit && !c->actual.failure) histogram_add(&storm->call_seconds, c->seconds);
    if (c->culprit) histogram_add(&storm->compile_seconds, c->seconds);
    if (c->culprit) history_blame(&storm->blame, c->culprit);
    if (!c->mismatch || storm->mismatches++) return;
    Text text = {&storm->arena};
    text_add(&text, "call %" PRId64 ", %s(", c->number, run->function->name);
    trial_describe(&text, &c->actual, &run->theme);
    text_add(&text, "): %s", c->mismatch);
    storm->first_mismatch = text_string(&text);
}

static void free_cases(const Run *run) {
    for (Case *c = run->cases; c < run->cases + run->count; c++) {
        trial_free(&c->expected);
        trial_free(&c->actual);
    }
}

static void play_round(Run *run) {
    sj_storm *storm = run->storm;
    for (int i = 0; i < run->count; i++) run->cases[i] = (Case){storm->calls + i};
    DEFER(free_cases, run);
    for_each_case(run, prepare_case);
    for_each_case(run, call_case);
    for_each_case(run, judge_case);
    for (int i = 0; i < run->count; i++) tally(storm, run, &run->cases[i]);
}

static void change_between_rounds(const sj_storm *storm, sj_storm_change_fn *change, void *user) {
    unsigned failures = failure_count();
    sj_status status = change(philox(storm->options.seed, STREAM_CHANGE, storm->calls), user);
    if (status != SJ_OK)
        fail_verbatim(status,
                      failure_count() != failures ? sj_last_error() : "the storm's `change` function failed");
}

sj_status sj_storm_run(sj_storm *storm, sj_function *function, const sj_data *examples, int count,
                       int64_t calls, sj_storm_change_fn *change, void *user) {
    TRY_STATUS();
    REQUIRE_GIVEN(storm);
    REQUIRE(calls >= 0, SJ_ERROR_ARGUMENT, "a storm cannot make %" PRId64 " calls", calls);
    SCRATCH_ARENA(arena);
    int round = MAX(SMALLEST_ROUND, storm->options.threads);
    Run run = {storm, function, theme_create(arena, function, examples, count),
               NEW_ARRAY(arena, Case, round)};
    int64_t evictions = sj_function_count(function, SJ_COUNT_EVICTIONS),
            period = MAX(1, calls / READINGS_PER_RUN);
    for (int64_t done = 0; done < calls; done += run.count) {
        if (change && done) change_between_rounds(storm, change, user);
        run.count = (int)MIN(round, calls - done);
        play_round(&run);
        if ((done + run.count) / period > done / period || done + run.count == calls)
            PUSH(&storm->arena, storm->readings, {storm->calls, measure_footprint()});
        if (storm->options.progress) storm->options.progress(storm->calls, storm->options.user);
    }
    storm->evictions += sj_function_count(function, SJ_COUNT_EVICTIONS) - evictions;
    return SJ_OK;
}

sj_storm *sj_storm_create(const sj_storm_options *options) {
    TRY(NULL);
    sj_storm_options given = READ_OPTIONS(sj_storm_options, options);
    REQUIRE(given.threads >= 0 && given.threads <= MOST_THREADS, SJ_ERROR_ARGUMENT,
            "a storm runs on 1 to %d threads, not %d", MOST_THREADS, given.threads);
    REQUIRE(given.tolerance >= 0, SJ_ERROR_ARGUMENT, "%g is no tolerance", given.tolerance);
    if (!given.threads) given.threads = DEFAULT_THREADS;
    sj_storm *storm = allocate_zeroed(sizeof *storm);
    storm->options = given;
    return storm;
}

void sj_storm_destroy(sj_storm *storm) {
    if (!storm) return;
    history_free(&storm->blame);
    arena_free(&storm->arena);
    free(storm);
}

int64_t sj_storm_mismatches(const sj_storm *storm) {
    TRY(-1);
    REQUIRE_GIVEN(storm);
    return storm->mismatches;
}
