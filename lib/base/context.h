// The context: logging, and a home for the state that higher layers keep for as long as it lives.
#pragma once

#include "lib/base/memory.h"

bool log_enabled(const sj_context *context, const char *topic);
PRINTF_LIKE(3) void log_message(const sj_context *context, const char *topic, const char *format, ...);

// Describes state of which a context has at most one, such as the linker. Its address is its identity.
typedef struct Service {
    void *(*create)(sj_context *context); // may ask for other services
    void (*destroy)(void *state);
} Service;

// Creates the state on first use. Services are destroyed in the reverse order of their creation.
void *context_service(sj_context *context, const Service *service);

// Seconds since an arbitrary, fixed moment.
double monotonic_seconds(void);
