// The context: logging, and a home for the state that higher layers keep for as long as it lives.
#pragma once

#include "lib/base/memory.h"

bool log_enabled(const sj_context *context, const char *topic);
PRINTF_LIKE(3) void log_message(const sj_context *context, const char *topic, const char *format, ...);

// The number of calls of sj_context_interrupt so far.
unsigned context_interrupts(const sj_context *context);

// Describes state of which a context has at most one, such as the linker. Its address is its identity.
typedef struct Service {
    void *(*create)(sj_context *context); // may ask for other services
    void (*destroy)(void *state);
} Service;

// Creates the state on first use. Services are destroyed in the reverse order of their creation.
void *context_service(sj_context *context, const Service *service);

// The trace that this thread's operators go to; may be NULL. It is swapped for NULL around a user's callback
// that must not record.
typedef struct sj_trace sj_trace;
sj_trace *trace_innermost(void);
sj_trace *trace_swap_innermost(sj_trace *t); // gives the previous one

// Seconds since an arbitrary, fixed moment.
double monotonic_seconds(void);
