// The life of variants in a process: eviction, threads, OpenMP and fork.
#include <fenv.h>
#include <omp.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "jit/runtime/function.h"
#include "tests/support/functions.h"

// Holds up a trace whose number is `held`, or a leaf, until the test lets it go on.
typedef struct Gate {
    sem_t arrived, open;
    int64_t held;
    atomic_int traces;
} Gate;

static Gate gate = {.held = -1};

static void set_gate(int64_t held) {
    sem_init(&gate.arrived, 0, 0);
    sem_init(&gate.open, 0, 0);
    gate.held = held;
}

static void wait_at_gate(void) {
    sem_post(&gate.arrived);
    sem_wait(&gate.open);
}

TRACED(scaled_sum) {
    gate.traces++;
    int64_t factor = sj_read_int(args[1]);
    if (factor == gate.held) wait_at_gate();
    return sj_sum(sj_mul(user ? sj_op(user, args[0]) : args[0], factor));
}

enum { ONES = 1 << 16 };

// It asserts nothing, so any thread or process may use it.
static bool call_is_right(sj_function *function, int64_t factor) {
    sj_tensor *ones = sj_tensor_create(SJ_F32, SIZES(ONES));
    for (int i = 0; i < ONES; i++) ((float *)sj_tensor_data(ones))[i] = 1;
    sj_data result;
    bool is_right = sj_call(function, ARGS(sj_data_tensor(ones), sj_data_int(factor)), &result) == SJ_OK &&
                    sj_tensor_get(result.tensor, 0) == (double)(ONES * factor);
    sj_data_release(&result);
    sj_tensor_release(ones);
    return is_right;
}

typedef struct Caller {
    sj_function *function;
    int64_t factor;
    pthread_t thread;
} Caller;

static void *call_once(void *argument) {
    const Caller *caller = argument;
    return call_is_right(caller->function, caller->factor) ? argument : NULL;
}

static void start(Caller *caller, sj_function *function, int64_t factor) {
    *caller = (Caller){function, factor};
    cr_assert_eq(pthread_create(&caller->thread, NULL, call_once, caller), 0);
}

static void finish(const Caller *caller) {
    void *was_right = NULL;
    pthread_join(caller->thread, &was_right);
    cr_assert(was_right);
}

TestSuite(variants, .timeout = 120);

Test(variants, the_least_recently_used_is_evicted) {
    sj_function *function = function_with(scaled_sum, NULL, SJ_JIT_OPTIONS(.max_variants = 3));
    static const int64_t factors[] = {2, 3, 4, 2, 5, 2, 4, 3, 2, 4, 5},
                         compiles[] = {1, 2, 3, 3, 4, 4, 4, 5, 5, 5, 6};
    for (int i = 0; i < COUNT_OF(factors); i++) {
        cr_assert(call_is_right(function, factors[i]));
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), compiles[i], "call %d", i);
    }
    cr_assert_eq(sj_function_count(function, SJ_COUNT_VARIANTS), 3);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_EVICTIONS), 3);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_CALLS), COUNT_OF(factors));
}

static bool is_executable(uintptr_t address) {
    for (char *line = file_read(test_arena(), "/proc/self/maps").data; *line; line = strchr(line, '\n') + 1) {
        uintptr_t begin = strtoull(line, &line, 16), end = strtoull(line + 1, &line, 16);
        if (begin <= address && address < end) return line[3] == 'x';
    }
    return false;
}

static uintptr_t oldest_code(const sj_function *function) {
    return (uintptr_t)function->cache.variants.items[0]->executable->run;
}

Test(variants, eviction_and_clearing_unmap_the_code) {
    sj_function *function = function_with(scaled_sum, NULL, SJ_JIT_OPTIONS(.max_variants = 1));
    cr_assert(call_is_right(function, 2));
    uintptr_t code = oldest_code(function);
    cr_assert(is_executable(code));
    cr_assert_null(function->cache.variants.items[0]->traced.blocks);
    cr_assert(call_is_right(function, 3));
    cr_assert_not(is_executable(code));
    code = oldest_code(function);
    ASSERT_OK(sj_function_clear(function));
    cr_assert_not(is_executable(code));
    cr_assert(call_is_right(function, 3));
    ASSERT_REASON(function, "cleared");
}

Test(variants, a_miss_compiles_once_while_hits_go_on) {
    sj_function *function = function_with(scaled_sum, NULL, NULL);
    cr_assert(call_is_right(function, 2));
    set_gate(3);
    Caller callers[6];
    for (int i = 0; i < COUNT_OF(callers); i++) start(&callers[i], function, 3);
    sem_wait(&gate.arrived);
    for (int i = 0; i < 50; i++) cr_assert(call_is_right(function, 2));
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
    sem_post(&gate.open);
    for (int i = 0; i < COUNT_OF(callers); i++) finish(&callers[i]);
    cr_assert_eq(gate.traces, 2);
}

static sj_status copy_slowly_once(const sj_data *args, sj_data *results, void *calls) {
    if (++*(atomic_int *)calls == 1) wait_at_gate();
    memcpy(sj_tensor_data(results[0].tensor), sj_tensor_data(args[0].tensor), ONES * sizeof(float));
    return SJ_OK;
}

Test(variants, code_outlives_its_eviction_while_a_call_runs_it) {
    atomic_int calls = 0;
    ASSERT_OK(sj_leaf_register(test_context(), SJ_LEAF(.schema = "slow(Tensor x) -> Tensor",
                                                       .run = copy_slowly_once, .user = &calls)));
    sj_function *function = function_with(scaled_sum, "slow", SJ_JIT_OPTIONS(.max_variants = 1));
    set_gate(-1);
    Caller caller;
    start(&caller, function, 2);
    sem_wait(&gate.arrived);
    uintptr_t code = oldest_code(function);
    cr_assert(call_is_right(function, 3));
    cr_assert(sj_function_count(function, SJ_COUNT_EVICTIONS) == 1 && is_executable(code));
    sem_post(&gate.open);
    finish(&caller);
    cr_assert_not(is_executable(code));
}

TRACED(negate) {
    return sj_neg(args[0]);
}

Test(variants, a_result_that_is_held_is_never_overwritten) {
    sj_function *function = function_with(negate, NULL, NULL);
    sj_data results[3];
    for (int i = 0; i < 3; i++)
        ASSERT_OK(
            sj_call(function, ARGS(sj_data_tensor(tensor_of(SJ_F32, SIZES(1), VALUES(i)))), &results[i]));
    for (int i = 0; i < 3; i++) cr_assert_eq(sj_tensor_get(keep(results[i].tensor), 0), -i);
}

TRACED(call_itself) {
    assert_fails(sj_call(*(sj_function **)user, NULL, 0, NULL), SJ_ERROR_ARGUMENT,
                 "is being traced on this thread");
    return sj_none();
}

Test(variants, a_function_that_calls_itself_fails_and_does_not_hang) {
    sj_function *function = function_with(call_itself, &function, NULL);
    ASSERT_OK(sj_call(function, NULL, 0, NULL));
}

Test(variants, calls_inside_the_users_openmp_region) {
    sj_function *function = function_with(scaled_sum, NULL, SJ_JIT_OPTIONS(.threads = 3));
    for (int levels = 1; levels <= 2; levels++) {
        omp_set_max_active_levels(levels);
        int wrong = 0;
#pragma omp parallel num_threads(4) reduction(+ : wrong)
        for (int i = 0; i <= omp_get_thread_num(); i++) wrong += !call_is_right(function, 2 * levels + i % 2);
        cr_assert_eq(wrong, 0);
    }
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 4);
}

TRACED(shrink) {
    return sj_mul(args[0], 1e-10);
}

static int count_nonzero_results(sj_function *function, sj_tensor *small) {
    sj_data result;
    ASSERT_OK(sj_call(function, ARGS(sj_data_tensor(small)), &result));
    const uint32_t *bits = sj_tensor_data(result.tensor);
    int count = 0;
    for (int i = 0; i < ONES; i++) count += bits[i] != 0;
    sj_data_release(&result);
    return count;
}

// The products are far below the least f32, so only rounding upward keeps them from 0.
Test(variants, the_team_borrows_the_callers_floating_point_modes) {
    sj_function *function = function_with(shrink, NULL, SJ_JIT_OPTIONS(.threads = 3));
    sj_tensor *small = random_tensor(SJ_F32, 1e-37, 2e-37, SIZES(ONES));
    cr_assert_eq(count_nonzero_results(function, small), 0);
    fesetround(FE_UPWARD);
    cr_assert_eq(count_nonzero_results(function, small), ONES);
    fesetround(FE_TONEAREST);
    cr_assert_eq(count_nonzero_results(function, small), 0);
    int upward = 0;
#pragma omp parallel num_threads(3) reduction(+ : upward)
    upward += (volatile float){1e-30F} * 1e-30F != 0;
    cr_assert_eq(upward, 0);
}

static void assert_child_works(sj_function *function, int64_t new_factor) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        gate.held = -1;
        _exit(!(call_is_right(function, 2) && call_is_right(function, new_factor) &&
                available_threads(3) == 1));
    }
    int status = -1;
    waitpid(child, &status, 0);
    cr_assert_eq(status, 0);
}

Test(variants, a_child_hits_and_compiles_whatever_other_threads_were_doing) {
    sj_function *function = function_with(scaled_sum, NULL, SJ_JIT_OPTIONS(.threads = 3));
    cr_assert(call_is_right(function, 2));
    Caller caller;
    set_gate(3);
    start(&caller, function, 3);
    sem_wait(&gate.arrived);
    assert_child_works(function, 3);
    sem_post(&gate.open);
    finish(&caller);
    for (int i = 0; i < 6; i++) { // and at moments spread over a compile
        start(&caller, function, 10 + i);
        usleep(1500 * i);
        assert_child_works(function, 20 + i);
        finish(&caller);
    }
    cr_assert_eq(available_threads(3), 3);
}

Test(variants, a_child_profiles_though_another_thread_was_in_a_profiled_call) {
    atomic_int calls = 0;
    ASSERT_OK(sj_leaf_register(test_context(), SJ_LEAF(.schema = "slow(Tensor x) -> Tensor",
                                                       .run = copy_slowly_once, .user = &calls)));
    sj_function *function = function_with(scaled_sum, "slow", NULL);
    function->profile = profile_create(test_arena(), false);
    set_gate(-1);
    Caller caller;
    start(&caller, function, 2);
    sem_wait(&gate.arrived);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        Text text = {test_arena()};
        bool is_right = call_is_right(function, 2);
        profile_print(&text, function->profile);
        _exit(!(is_right && strstr(text_string(&text), "the mean of 1")));
    }
    int status = -1;
    waitpid(child, &status, 0);
    cr_assert_eq(status, 0);
    sem_post(&gate.open);
    finish(&caller);
}
