// The functions of a context share their workspaces, and give back what none of them needs.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "jit/runtime/function.h"
#include "tests/support/functions.h"

enum { MB = 1 << 20 };

// Its one large temporary takes args[1] bytes.
TRACED(scanned) {
    sj_value ones = sj_op("aten.expand", args[0], sj_list(args[1]));
    return sj_op("aten.amax", sj_op("stepjit.scan", ones, 0, "sum"));
}

static sj_function *new_function(void) {
    sj_function *function =
        sj_jit(test_context(), scanned, NULL, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC, .threads = 1));
    cr_assert(function, "%s", sj_last_error());
    return function;
}

static bool call_is_right(sj_function *function, int64_t bytes) {
    sj_tensor *one = sj_tensor_create(SJ_U8, SIZES(1));
    *(uint8_t *)sj_tensor_data(one) = 1;
    sj_data result;
    bool is_right = sj_call(function, ARGS(sj_data_tensor(one), sj_data_int(bytes)), &result) == SJ_OK &&
                    sj_tensor_get(result.tensor, 0) == (double)MIN(bytes, 255);
    sj_data_release(&result);
    sj_tensor_release(one);
    return is_right;
}

static sj_function *called_with(int64_t bytes) {
    sj_function *function = new_function();
    cr_assert(call_is_right(function, bytes), "%s", sj_last_error());
    return function;
}

static int64_t pooled_megabytes(void) {
    return (int64_t)idle_workspace_bytes(test_context()) / MB;
}

static int64_t resident_megabytes(void) {
    const char *pages = strchr(file_read(test_arena(), "/proc/self/statm").data, ' ');
    return strtoll(pages, NULL, 10) * sysconf(_SC_PAGESIZE) / MB;
}

Test(workspaces, functions_share_one_that_fits_the_largest_alive) {
    sj_function *small = called_with(2 * MB), *large = called_with(8 * MB), *middling = called_with(4 * MB);
    cr_assert_eq(pooled_megabytes(), 8);
    sj_function_destroy(middling);
    cr_assert_eq(pooled_megabytes(), 8);
    sj_function_destroy(large);
    cr_assert_leq(pooled_megabytes(), 2);
    cr_assert(call_is_right(small, 2 * MB));
    cr_assert_eq(pooled_megabytes(), 2);
    sj_function_destroy(small);
    cr_assert_eq(idle_workspace_bytes(test_context()), 0);
}

Test(workspaces, clearing_a_function_frees_its_share) {
    sj_function *function = called_with(2 * MB);
    ASSERT_OK(sj_function_clear(function));
    cr_assert_eq(idle_workspace_bytes(test_context()), 0);
    cr_assert(call_is_right(function, MB));
    cr_assert_eq(pooled_megabytes(), 1);
    sj_function_destroy(function);
}

// The second round's block is one that malloc would keep, having seen one like it freed.
Test(workspaces, the_system_gets_the_pages_at_once) {
    for (int round = 0; round < 2; round++) {
        sj_function *function = called_with((24 - round) * MB);
        int64_t before = resident_megabytes();
        sj_function_destroy(function);
        cr_assert_geq(before - resident_megabytes(), 16, "round %d", round);
    }
}

Test(workspaces, only_its_own_small_calls_lower_a_functions_need) {
    sj_function *large = called_with(4 * MB), *small = new_function();
    for (int i = 0; i < 2000; i++) cr_assert(call_is_right(small, 100));
    cr_assert_eq(pooled_megabytes(), 4);
    for (int i = 0; i < 999; i++) cr_assert(call_is_right(large, 100));
    cr_assert_eq(pooled_megabytes(), 4);
    cr_assert(call_is_right(large, 100));
    cr_assert_eq(pooled_megabytes(), 0);
    sj_function_destroy(large);
    sj_function_destroy(small);
}

Test(workspaces, calls_at_one_time_have_one_each) {
    Borrower first = {0}, second = {0};
    {
        BORROWING(one, test_context(), &first);
        BORROWING(other, test_context(), &second);
        cr_assert_neq(one, other);
        workspace_grow(one, one->bytes_used = MB);
        workspace_grow(other, other->bytes_used = 2 * MB);
    }
    cr_assert_eq(pooled_megabytes(), 3);
    borrower_leave(&second);
    cr_assert_eq(pooled_megabytes(), 1);
    borrower_leave(&first);
    cr_assert_eq(idle_workspace_bytes(test_context()), 0);
}

static void *call_and_clear(void *function) {
    bool is_right = true;
    for (int i = 0; i < 600; i++) {
        is_right &= call_is_right(function, 10 + i * 997 % 50000);
        if (i % 200 == 100) is_right &= sj_function_clear(function) == SJ_OK;
    }
    return is_right ? function : NULL;
}

Test(workspaces, threads_call_while_others_give_memory_back) {
    sj_function *functions[] = {new_function(), new_function()};
    pthread_t threads[4];
    for (int i = 0; i < COUNT_OF(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, call_and_clear, functions[i % 2]), 0);
    for (int i = 0; i < COUNT_OF(threads); i++) {
        void *was_right = NULL;
        pthread_join(threads[i], &was_right);
        cr_assert(was_right);
    }
    for (int i = 0; i < COUNT_OF(functions); i++) sj_function_destroy(functions[i]);
    cr_assert_eq(idle_workspace_bytes(test_context()), 0);
}
