// Each thread's last error and stack of scopes, and the unwinding that fail() does with longjmp.
#include "lib/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/fork.h"

static _Thread_local struct {
    Scope *innermost;
    sj_status status;
    unsigned failures;
    char message[ERROR_MESSAGE_CAPACITY];
} thread;

const char *sj_last_error(void) {
    return thread.message;
}

sj_status sj_last_status(void) {
    return thread.status;
}

unsigned failure_count(void) {
    return thread.failures;
}

Scope *scope_enter(Scope *scope) {
    scope->outer = thread.innermost;
    return thread.innermost = scope;
}

void scope_leave(Scope **scope) {
    thread.innermost = (*scope)->outer;
    if ((*scope)->kind == SCOPE_DEFER) (*scope)->release((*scope)->object);
}

pthread_mutex_t *mutex_lock(pthread_mutex_t *mutex) {
    fork_postpone();
    pthread_mutex_lock(mutex);
    return mutex;
}

void mutex_unlock(pthread_mutex_t *mutex) {
    pthread_mutex_unlock(mutex);
    fork_allow(NULL);
}

static bool catches(const Scope *scope, sj_status status) {
    return scope->kind == SCOPE_TRY || (scope->kind == SCOPE_PROBE && status != SJ_ERROR_MEMORY);
}

void fail_verbatim(sj_status status, const char *message) {
    size_t length = strnlen(message, sizeof thread.message - 1);
    memmove(thread.message, message, length);
    thread.message[length] = '\0';
    thread.status = status;
    thread.failures++;

    while (thread.innermost && !catches(thread.innermost, status)) {
        Scope *scope = thread.innermost;
        thread.innermost = scope->outer;
        if (scope->release) scope->release(scope->object);
    }
    if (!thread.innermost) { // only internal code that is driven directly, as by a test, has no TRY
        fprintf(stderr, "stepjit: uncaught failure: %s\n", thread.message);
        abort();
    }
    longjmp(*(jmp_buf *)thread.innermost->object, 1);
}

static int write_place(char *message, size_t capacity, sj_status status) {
    sj_site site = {0};
    const char *subject = NULL;
    for (const Scope *scope = thread.innermost; scope && !catches(scope, status); scope = scope->outer) {
        if (!site.file) site = scope->site;
        if (!subject) subject = scope->subject;
    }
    int length = 0;
    if (site.file) length += snprintf(message, capacity, "%.300s:%d: ", site.file, site.line);
    if (subject) length += snprintf(message + length, capacity - length, "%.100s: ", subject);
    return length;
}

void fail(sj_status status, const char *format, ...) {
    char message[ERROR_MESSAGE_CAPACITY];
    int length = write_place(message, sizeof message, status);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof message - length, format, arguments);
    va_end(arguments);
    fail_verbatim(status, message);
}
