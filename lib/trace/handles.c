// Converts between public handles and the tracer's values, and runs a user's function in a trace.
#include "lib/trace/handles.h"

#include "lib/comm/communicator.h"

#include <stdio.h>

static atomic_uint_least64_t traces_begun;

static void raise_first_error(const Trace *t) {
    if (t->status != SJ_OK) fail_verbatim(t->status, t->message);
}

void trace_enter(Trace *t, sj_site site, const char *subject) {
    REQUIRE(t, SJ_ERROR_ARGUMENT,
            "no trace is running on this thread; operators belong in a traced function");
    raise_first_error(t);
    if (site.file) trace_set_place(t, site, subject);
}

void trace_note_failure(void) {
    Trace *innermost = trace_innermost();
    if (!innermost || innermost->status != SJ_OK) return;
    innermost->status = sj_last_status();
    snprintf(innermost->message, sizeof innermost->message, "%s", sj_last_error());
}

sj_value handle_of(Trace *t, Value value) {
    return (sj_value){t->id, arena_copy(t->arena, &value, sizeof value)};
}

static bool has_hidden(Value value) {
    for (int i = 0; i < value.count; i++)
        if (has_hidden(value.items[i])) return true;
    return value.kind == VALUE_NODE && value.node->is_hidden;
}

Value handle_value(Trace *t, sj_value handle) {
    if (handle.trace_ == 0) return NONE;
    REQUIRE(handle.trace_ == t->id, SJ_ERROR_ARGUMENT,
            "this value belongs to another trace, or to one that has ended; pass it in as an argument");
    Value value = *(const Value *)handle.value_;
    REQUIRE(t->hidden || !has_hidden(value), SJ_ERROR_ARGUMENT,
            "this value was made while recording was paused, or inside a branch or a loop, so the graph does "
            "not have it");
    return value;
}

Value handle_values(Trace *t, ValueKind kind, const sj_value *handles, int count) {
    REQUIRE(count >= 0 && (handles || count == 0), SJ_ERROR_ARGUMENT, "there are no %d values to read",
            count);
    Value nest = value_nest(t->arena, kind, NULL, count);
    for (int i = 0; i < count; i++) nest.items[i] = handle_value(t, handles[i]);
    return nest;
}

Value trace_run(Trace *t, sj_traced_fn *fn, void *user, Value args) {
    REQUIRE_GIVEN(fn);
    if (!t->id) t->id = ++traces_begun;
    sj_value *handles = NEW_ARRAY(t->arena, sj_value, args.count);
    for (int i = 0; i < args.count; i++) handles[i] = handle_of(t, args.items[i]);

    // A leaf's rule or a decomposition runs in the middle of another function's operator.
    const sj_value *arguments = t->arguments;
    int argument_count = t->argument_count;
    sj_site site = t->site;
    const char *subject = t->subject;
    bool was_paused = t->is_paused;
    t->arguments = handles;
    t->argument_count = args.count;
    ABANDONING_COLLECTIVES();
    Trace *outer = trace_swap_innermost(t);
    sj_value result = fn(t, handles, user);
    trace_swap_innermost(outer);
    trace_set_recording(t, !was_paused);
    t->arguments = arguments;
    t->argument_count = argument_count;
    trace_set_place(t, site, subject);
    raise_first_error(t);
    return value_keyed(NULL, handle_value(t, result));
}
