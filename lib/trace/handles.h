// Between the public handles and the tracer.
//
// A handle holds its trace's id, which no other trace ever has, and is only followed if that is the id of the
// thread's innermost trace. So a stale or foreign handle is an error, however long ago its trace was freed.
#pragma once

#include "lib/base/context.h"
#include "lib/trace/trace.h"

// Runs `fn` with `t` as the thread's innermost trace, and raises the first error that it met.
Value trace_run(Trace *t, sj_traced_fn *fn, void *user, Value args);

sj_value handle_of(Trace *t, Value value);
Value handle_value(Trace *t, sj_value handle);
Value handle_values(Trace *t, ValueKind kind, const sj_value *handles, int count);

// Opens a public function that records, and declares its trace `t`. If there is no trace, if it has failed
// before or if it fails now, the function returns `result`, and the trace keeps its first error.
#define RECORDING(site, subject, result) \
    Trace *t = trace_innermost();        \
    TRY((trace_note_failure(), result)); \
    ERROR_PLACE(site, subject);          \
    trace_enter(t, site, subject)

// What a failed operator returns. Its trace has the error already.
#define POISON ((sj_value){UINT64_MAX, NULL})

void trace_enter(Trace *t, sj_site site, const char *subject);
void trace_note_failure(void);
