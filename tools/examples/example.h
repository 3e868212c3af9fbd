// What the examples share: giving up on an error, a log and a clock.
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <stepjit/stepjit.h>
#include <time.h>

__attribute__((format(printf, 1, 2))) static inline _Noreturn void die(const char *format, ...) {
    va_list args;
    va_start(args, format);
    fflush(stdout);
    fputs("error: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    exit(1);
}

static inline void check(sj_status status) {
    if (status != SJ_OK) die("%s", sj_last_error());
}

// Passes on a new object, unless making it failed.
static inline void *made(void *object) {
    if (!object) die("%s", sj_last_error());
    return object;
}

// Calls a function whose result has one element, and gives that.
#define call_for_number(...) call_for_number_at(SJ_HERE, __VA_ARGS__)
static inline double call_for_number_at(sj_site site, sj_function *function, const sj_data *args, int count) {
    sj_data result;
    check(sj_call_at(site, function, args, count, &result));
    double number = sj_tensor_get(result.tensor, 0);
    sj_data_release(&result);
    return number;
}

static inline void print_log(const char *topic, const char *message, void *user) {
    printf("  [%s] %s\n", topic, message);
}

// A context that prints each compile, or else the topics of STEPJIT_LOG, among the program's own lines.
static inline sj_context *start_logging_compiles(void) {
    setlinebuf(stdout);
    const char *topics = getenv("STEPJIT_LOG");
    sj_context *context = made(sj_context_create());
    check(sj_context_set_log(context, topics ? topics : "compiles", print_log, NULL));
    return context;
}

static inline double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
