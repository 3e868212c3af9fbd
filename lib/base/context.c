// The context: its services, its log and its interrupts. It also holds each thread's innermost trace.
#include "lib/base/context.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "lib/base/containers.h"

typedef struct Started {
    const Service *service;
    void *state;
} Started;

struct sj_context {
    Arena arena;
    pthread_mutex_t lock; // over `arena` and `started`
    Vec(Started) started;
    const char *topics;
    sj_log_fn *log;
    void *log_user;
    atomic_uint interrupts;
};

const char *sj_version(void) {
    return SJ_VERSION;
}

void sj_context_interrupt(sj_context *context) {
    if (context) context->interrupts++;
}

unsigned context_interrupts(const sj_context *context) {
    return context->interrupts;
}

sj_context *sj_context_create(void) {
    TRY(NULL);
    sj_context *context = allocate_zeroed(sizeof *context);
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&context->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
    ON_FAILURE(sj_context_destroy, context);
    const char *topics = getenv("STEPJIT_LOG");
    context->topics = arena_string(&context->arena, topics ? topics : "");
    return context;
}

void sj_context_destroy(sj_context *context) {
    if (!context) return;
    arena_free(&context->arena);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

void *context_service(sj_context *context, const Service *service) {
    LOCKED(&context->lock);
    FOR_EACH (started, context->started)
        if (started->service == service) return started->state;
    void *state = service->create(context);
    arena_own(&context->arena, service->destroy, state);
    PUSH(&context->arena, context->started, {service, state});
    return state;
}

sj_status sj_context_set_log(sj_context *context, const char *topics, sj_log_fn *log, void *user) {
    TRY_STATUS();
    REQUIRE_GIVEN(context);
    if (topics) context->topics = arena_string(&context->arena, topics);
    context->log = log;
    context->log_user = user;
    return SJ_OK;
}

static bool lists(const char *topics, const char *topic) {
    for (const char *at = topics; *at; at += strspn(at, ", ")) {
        size_t length = strcspn(at, ", ");
        if (length == strlen(topic) && strncmp(at, topic, length) == 0) return true;
        at += length;
    }
    return false;
}

bool log_enabled(const sj_context *context, const char *topic) {
    return same_string(topic, "warnings") || lists(context->topics, topic) || lists(context->topics, "all");
}

void log_message(const sj_context *context, const char *topic, const char *format, ...) {
    if (!log_enabled(context, topic)) return;
    va_list arguments;
    va_start(arguments, format);
    char *message = NULL;
    int length = vasprintf(&message, format, arguments);
    va_end(arguments);
    if (length < 0) return; // a lost line of the log is no reason to fail
    if (context->log)
        context->log(topic, message, context->log_user);
    else
        fprintf(stderr, "stepjit [%s] %s\n", topic, message);
    free(message);
}

double monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static _Thread_local sj_trace *innermost;

sj_trace *trace_innermost(void) {
    return innermost;
}

sj_trace *trace_swap_innermost(sj_trace *t) {
    sj_trace *outer = innermost;
    innermost = t;
    return outer;
}
