#include "tools/fuzz/host.h"

#include "tools/fuzz/moves.h"

static uint64_t effects;

uint64_t host_take_effects(void) {
    uint64_t taken = effects;
    effects = 0;
    return taken;
}

static void mirror(const Array *x, const int64_t *index, int64_t *opposite) {
    for (int d = 0; d < x->rank; d++) opposite[d] = x->sizes[d] - 1 - index[d];
}

static void reversed(const Array *x, int64_t tag, const Array *result) {
    int64_t opposite[SJ_MAX_RANK];
    FOR_POSITIONS (index, x) {
        mirror(x, index, opposite);
        array_store(result, index, array_load(x, opposite, x->rank));
    }
}

static void reverse_in_place(const Array *x, int64_t tag, const Array *result) {
    int64_t opposite[SJ_MAX_RANK], left = array_count(x) / 2;
    FOR_POSITIONS (index, x) {
        if (!left--) break;
        mirror(x, index, opposite);
        Number first = array_load(x, index, x->rank);
        array_store(x, index, array_load(x, opposite, x->rank));
        array_store(x, opposite, first);
    }
}

// So a call that is dropped, merged, reordered or run ahead of a write changes the hash.
static void note(const Array *x, int64_t tag, const Array *result) {
    effects = hash_word(effects + 1, (uint64_t)tag);
    FOR_POSITIONS (index, x) {
        Number element = element_convert(array_load(x, index, x->rank), dtype_category(x->dtype), SJ_I64);
        effects = hash_word(effects, (uint64_t)element.integer);
    }
}

const HostFunction host_functions[] = {
    {"fuzz_reversed", "fuzz::reversed(Tensor x) -> Tensor", reversed, .has_result = true},
    {"fuzz_reverse_", "fuzz::reverse_(Tensor(a!) x) -> ()", reverse_in_place},
    {"fuzz_note", "fuzz::note(Tensor x, int tag) -> ()", note, .has_tag = true},
};
const int host_function_count = COUNT_OF(host_functions);

static sj_status run_leaf(const sj_data *args, sj_data *results, void *user) {
    const HostFunction *function = user;
    function->run(&args[0].tensor->array, function->has_tag ? args[1].integer : 0,
                  function->has_result ? &results[0].tensor->array : NULL);
    return SJ_OK;
}

static sj_value no_result(sj_trace *trace, const sj_value *args, void *user) {
    return sj_none();
}

static sj_value reversed_gradient(sj_trace *trace, const sj_value *args, sj_value result, sj_value grad,
                                  int arg, void *user) {
    return (sj_apply_at)(SJ_HERE, "fuzz.reversed", &grad, 1); // past the transcript, as PyTorch has its own
}

void host_functions_register(sj_context *context) {
    for (const HostFunction *f = host_functions; f < host_functions + host_function_count; f++)
        if (sj_leaf_register(context, SJ_LEAF(.schema = f->schema, .run = run_leaf,
                                              .shape = f->has_result ? NULL : no_result,
                                              .gradient = f->has_result ? reversed_gradient : NULL,
                                              .has_effects = f->has_tag, .user = (void *)f)) != SJ_OK)
            fail_verbatim(sj_last_status(), sj_last_error());
}

sj_value host_value(Move *m) {
    return sj_op("fuzz.reversed", m->a);
}

sj_value host_effect(Move *m) {
    if (ROLL(2))
        sj_op("fuzz.reverse_", m->a);
    else
        sj_op("fuzz.note", sj_detach(m->a), ROLL(2));
    return m->a;
}
