// The public functions of <stepjit/trace.h>.
#include "lib/trace/autograd.h"
#include "lib/trace/call.h"
#include "lib/trace/handles.h"
#include "lib/trace/leaf.h"

static const sj_site NOWHERE = {0};

sj_status sj_evaluate_at(sj_site site, sj_context *context, sj_traced_fn *fn, void *user, const sj_data *args,
                         int count, sj_data *result) {
    if (result) *result = (sj_data){0};
    TRY_STATUS();
    ERROR_PLACE(site, NULL);
    REQUIRE_GIVEN(context);
    SCRATCH_ARENA(arena);
    Trace *t = trace_create(context, graph_create(arena, NULL));
    t->is_real = true;
    Value value = trace_as_result(t, trace_run(t, fn, user, trace_arguments(t, args, count)));
    ON_FAILURE(sj_data_release, result);
    if (result) real_result_to_data(result, value);
    return SJ_OK;
}

sj_status sj_fail(sj_status status, const char *message) {
    if (status == SJ_OK) return status;
    TRY((trace_note_failure(), status));
    fail_verbatim(status, message ? message : "");
}

static sj_value literal(Value value) {
    RECORDING(NOWHERE, NULL, POISON);
    if (value.kind == VALUE_DTYPE) dtype_check(value.dtype);
    if (value.kind == VALUE_STRING) {
        REQUIRE(value.text, SJ_ERROR_ARGUMENT, "a string is NULL");
        value.text = arena_string(t->arena, value.text);
    }
    return handle_of(t, value);
}

sj_value sj_none(void) {
    return (sj_value){0};
}

sj_value sj_int(int64_t value) {
    return literal(value_int(value));
}

sj_value sj_float(double value) {
    return literal(value_real(value));
}

sj_value sj_complex(double real, double imag) {
    RECORDING(NOWHERE, NULL, POISON);
    return handle_of(t, value_complex(t->arena, real, imag));
}

sj_value sj_bool(bool value) {
    return literal(value_bool(value));
}

sj_value sj_string(const char *text) {
    return literal(value_string(text));
}

sj_value sj_scalar_type(sj_dtype dtype) {
    return literal(value_dtype(dtype));
}

sj_value sj_handle(void *handle) {
    RECORDING(NOWHERE, NULL, POISON);
    return handle_of(t, Call("stepjit.handle", (intptr_t)handle));
}

sj_value sj_capture(sj_tensor *tensor) {
    RECORDING(NOWHERE, "capture", POISON);
    return handle_of(t, trace_capture(t, tensor, NULL));
}

static int depth_of(Value value) {
    int deepest = 0;
    for (int i = 0; i < value.count; i++) {
        int depth = depth_of(value.items[i]);
        deepest = MAX(deepest, depth);
    }
    return deepest + is_nest(value);
}

sj_value sj_nest_at(sj_site site, sj_kind kind, const sj_value *items, int count) {
    RECORDING(site, NULL, POISON);
    Value nest = handle_values(t, nest_kind(kind), items, count);
    REQUIRE(depth_of(nest) <= MAX_NESTING, SJ_ERROR_UNSUPPORTED, "values are nested more than %d deep",
            MAX_NESTING);
    FOR_EACH (item, nest)
        REQUIRE((item->key != NULL) == (kind == SJ_KIND_DICT), SJ_ERROR_ARGUMENT,
                "the items of a dict, and no others, are made with sj_named");
    const char *repeated = kind == SJ_KIND_DICT ? repeated_key(nest) : NULL;
    REQUIRE(!repeated, SJ_ERROR_ARGUMENT, "the key '%s' is given twice", repeated);
    return handle_of(t, nest);
}

sj_value sj_named_at(sj_site site, const char *key, sj_value value) {
    RECORDING(site, NULL, POISON);
    REQUIRE_GIVEN(key);
    return handle_of(t, value_keyed(arena_string(t->arena, key), handle_value(t, value)));
}

sj_value sj_item_at(sj_site site, sj_value nest, sj_value index_or_key) {
    return sj_apply_at(site, "operator.getitem", (sj_value[]){nest, index_or_key}, 2);
}

int sj_rank_at(sj_site site, sj_value tensor) {
    RECORDING(site, "rank", 0);
    return rank_of(handle_value(t, tensor));
}

sj_dtype sj_dtype_of_at(sj_site site, sj_value tensor) {
    RECORDING(site, "dtype", SJ_F32);
    return dtype_of(handle_value(t, tensor));
}

sj_value sj_apply_at(sj_site site, const char *name, const sj_value *args, int count) {
    RECORDING(site, NULL, POISON);
    REQUIRE_GIVEN(name);
    const Op *op = op_in_context(t->context, name);
    ERROR_PLACE(site, op->short_name);
    trace_set_place(t, site, op->short_name);
    return handle_of(t, trace_apply(t, op, handle_values(t, VALUE_TUPLE, args, count).items, count));
}

void sj_backward_at(sj_site site, sj_value loss) {
    RECORDING(site, "backward", (void)0);
    autograd_backward(t, handle_value(t, loss));
}

sj_value sj_grad_at(sj_site site, sj_value tensor) {
    RECORDING(site, "grad", POISON);
    const Value *grad = autograd_grad(t, handle_value(t, tensor));
    return handle_of(t, grad ? *grad : NONE);
}

static Value require_history(Value leaf, void *trace) {
    Trace *t = trace;
    REQUIRE(variable_of(t, leaf), SJ_ERROR_ARGUMENT, "%s does not require a gradient", Describe(leaf));
    return leaf;
}

sj_value sj_gradient_at(sj_site site, sj_value output, sj_value inputs) {
    RECORDING(site, "gradient", POISON);
    Value of = handle_value(t, output),
          tensors = value_map(t->arena, handle_value(t, inputs), require_history, t);
    return handle_of(t, autograd_gradients(t, of, autograd_seed(t, of), tensors));
}

sj_value sj_requires_grad_at(sj_site site, sj_value tensor) {
    RECORDING(site, "requires_grad", POISON);
    Value leaf = Detach(handle_value(t, tensor));
    require_inexact(t, leaf);
    autograd_make_leaf(t, leaf.node);
    return handle_of(t, leaf);
}

// A pointer to a trace that has ended must not be followed.
static bool is_running(const Trace *trace) {
    RECORDING(NOWHERE, NULL, false);
    REQUIRE(trace == t, SJ_ERROR_ARGUMENT,
            "this is not the running trace; use the one that the function was given");
    return true;
}

bool sj_set_recording(sj_trace *trace, bool enabled) {
    return is_running(trace) && trace_set_recording(trace, enabled);
}

bool sj_set_grad_enabled(sj_trace *trace, bool enabled) {
    if (!is_running(trace)) return false;
    bool previous = trace->grad_enabled;
    trace->grad_enabled = enabled;
    return previous;
}
