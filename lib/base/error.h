// Failure inside the library: fail() unwinds to the nearest TRY, which every public entry point opens.
//
// Code in between checks nothing. What it holds is owned by an arena or named in a DEFER or ON_FAILURE, which
// run while their frames are still alive. A user's callback is never unwound, because whatever it calls opens
// a TRY of its own. Neither may a failure leave an OpenMP region.
#pragma once

#include <pthread.h>
#include <setjmp.h>
#include <stepjit/trace.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum { ERROR_MESSAGE_CAPACITY = 1024 };

// The message is prefixed with the innermost ERROR_PLACE.
PRINTF_LIKE(2) _Noreturn void fail(sj_status status, const char *format, ...);
// Raises a message that is already complete, such as sj_last_error() after a callback has failed.
_Noreturn void fail_verbatim(sj_status status, const char *message);
// Rises with each failure on this thread, which tells whether a callback has left a message.
unsigned failure_count(void);

#define REQUIRE(condition, status, ...) ((condition) ? (void)0 : fail(status, __VA_ARGS__))
#define INVARIANT(condition) \
    REQUIRE(condition, SJ_ERROR_INTERNAL, "internal error at %s:%d: %s", __FILE_NAME__, __LINE__, #condition)
#define UNREACHABLE() fail(SJ_ERROR_INTERNAL, "internal error at %s:%d: unreachable", __FILE_NAME__, __LINE__)
#define REQUIRE_GIVEN(pointer) REQUIRE((pointer) != NULL, SJ_ERROR_ARGUMENT, "%s is NULL", #pointer)

// An entry in the thread's stack of things to do while unwinding. It lives in its owner's C frame.
typedef struct Scope {
    struct Scope *outer;
    enum { SCOPE_TRY, SCOPE_PROBE, SCOPE_DEFER, SCOPE_ON_FAILURE, SCOPE_PLACE } kind;
    void (*release)(void *object);
    void *object;
    sj_site site;
    const char *subject;
} Scope;

Scope *scope_enter(Scope *scope);
void scope_leave(Scope **scope);

#define SCOPE_(...)                                                                      \
    __attribute__((cleanup(scope_leave), unused)) Scope *SJ_JOIN_(scope_, __COUNTER__) = \
        scope_enter(&(Scope){__VA_ARGS__})

// Each of these lasts to the end of the enclosing block.

// On failure, the enclosing function returns `result`, which must not read a local that has changed since.
#define TRY(result) CATCH_(SCOPE_TRY, result)
#define TRY_STATUS() TRY(sj_last_status())
// Like TRY, for code that asks whether something can be done. Running out of memory does not answer that
// question, so it is not caught here.
#define PROBE(result) CATCH_(SCOPE_PROBE, result)
#define CATCH_(scope_kind, result)                   \
    jmp_buf landing_;                                \
    SCOPE_(.kind = scope_kind, .object = &landing_); \
    if (setjmp(landing_)) return result

// `function` takes the pointer `argument` and must not fail.
#define DEFER(function, argument) \
    SCOPE_(.kind = SCOPE_DEFER, .release = (void (*)(void *))(function), .object = (argument))
#define ON_FAILURE(function, argument) \
    SCOPE_(.kind = SCOPE_ON_FAILURE, .release = (void (*)(void *))(function), .object = (argument))

// Holds a mutex, and postpones forks: see fork.h.
#define LOCKED(mutex) DEFER(mutex_unlock, mutex_lock(mutex))
pthread_mutex_t *mutex_lock(pthread_mutex_t *mutex);
void mutex_unlock(pthread_mutex_t *mutex);

// Failures read "file:line: subject: message". Either part may be unknown.
#define ERROR_PLACE(where, what) SCOPE_(.kind = SCOPE_PLACE, .site = (where), .subject = (what))
