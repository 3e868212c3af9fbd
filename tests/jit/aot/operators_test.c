// The examples of the operator table, exported: run on AArch64 under qemu, and free of library calls on
// every target. Many cases share one step, in which every tensor and every result is state.
#include "lib/ops/compose.h"
#include "lib/trace/handles.h"
#include "tests/support/examples.h"
#include "tests/support/exported.h"

enum { BATCH_SIZE = 250, SHARE_OF_VARIANTS = 120 };

typedef struct Batch {
    Arena *arena;
    Cases cases;
    sj_data *args;
    Vec(sj_data) state;
    Vec(const Case *) owners; // by item of the state
    int first_result, next_result;
} Batch;

static void add_state(Batch *batch, const Case *owner, sj_tensor *tensor) {
    PUSH(batch->arena, batch->state,
         sj_data_named(format(batch->arena, "item%d", batch->state.count), sj_data_tensor(tensor)));
    PUSH(batch->arena, batch->owners, owner);
}

// A result whose size depends on data is flattened, and padded to its bound.
static Value with_fixed_size(Trace *t, Value result) {
    if (!is_tensor(result) || !dims_are_produced(&type_of(result)->sizes)) return result;
    Value padded = Full(((Dims){1, {sym_bound(numel_of(result))}}), 1, dtype_of(result));
    Assign(Narrow(padded, 0, 0, numel_of(result)), Flatten(Detach(result)));
    return padded;
}

static void keep_result(Trace *t, Batch *batch, const Case *owner, Value result) {
    FOR_EACH (item, result) keep_result(t, batch, owner, *item);
    if (!is_tensor(result) && !is_number(result)) return;
    result = with_fixed_size(t, result);
    if (batch->next_result == batch->state.count) {
        int64_t sizes[SJ_MAX_RANK];
        Dims dims = is_tensor(result) ? sizes_of(result) : (Dims){0};
        dims_hints(&dims, sizes);
        add_state(batch, owner, tensor_zeros(dtype_of(result), dims.rank, sizes));
        ARENA_OWN(batch->arena, sj_tensor_release, LAST(batch->state).tensor);
    }
    bool was_enabled = sj_set_grad_enabled(t, false);
    Assign(trace_capture(t, batch->state.items[batch->next_result++].tensor, NULL), result);
    sj_set_grad_enabled(t, was_enabled);
}

static sj_value batch_step(sj_trace *trace, const sj_value *args, void *user) {
    Batch *batch = user;
    RECORDING((sj_site){0}, NULL, POISON);
    batch->next_result = batch->first_result;
    for (int i = 0; i < batch->cases.count; i++) {
        const Case *c = batch->cases.items[i];
        keep_result(t, batch, c, case_apply(t, c, handle_value(t, args[i]).items));
    }
    return handle_of(t, NONE);
}

static Batch *export_batch(Arena *arena, Cases cases, const char *cpu) {
    Batch *batch = NEW(arena, Batch, arena, cases, NEW_ARRAY(arena, sj_data, cases.count));
    for (int i = 0; i < cases.count; i++) {
        const Case *c = cases.items[i];
        batch->args[i] = sj_data_nest(SJ_KIND_TUPLE, c->inputs.items, c->inputs.count);
        FOR_EACH (input, c->inputs)
            if (input->kind == SJ_KIND_TENSOR) add_state(batch, c, input->tensor);
    }
    batch->first_result = batch->state.count;
    sj_graph *first = sj_graph_trace(test_context(), batch_step, batch, batch->args, cases.count, NULL);
    cr_assert(first, "%s", sj_last_error()); // which has made the tensors for the results
    sj_graph_destroy(first);
    ASSERT_OK(sj_export(
        function_to_export(batch_step, batch), test_path("step.o"), batch->args, cases.count,
        SJ_EXPORT_OPTIONS(.cpu = cpu, .state = batch->state.items, .state_count = batch->state.count)));
    assert_needs_only("step.o", "");
    return batch;
}

static void run_on_arm(Cases cases) {
    SCRATCH_ARENA(arena);
    Batch *batch = export_batch(arena, cases, "armv8-a");
    assert_succeeds(shell(ARM_CC " $EXPORTED/once.c step.o -o once && qemu-aarch64 ./once"));
    ASSERT_OK(sj_evaluate(test_context(), batch_step, batch, batch->args, cases.count, NULL));
    Safetensors after = test_safetensors("after.safetensors");
    for (int i = 0; i < batch->state.count; i++) {
        const sj_data *expected = &batch->state.items[i];
        sj_tensor *stored = safetensors_find(&after, expected->key);
        Array array = stored_as_wanted(stored, expected->tensor->array.dtype, expected->tensor->array.rank);
        sj_data actual = sj_data_tensor(tensor_over(stored->memory, &array));
        ARENA_OWN(arena, sj_tensor_release, actual.tensor);
        const char *difference = data_difference(arena, &actual, expected);
        if (difference) case_fault(batch->owners.items[i], "on AArch64, %s", difference);
    }
}

static void run_all_on_arm(bool wants_primitives) {
    Cases cases = cases_to_compile(test_arena(), wants_primitives, SHARE_OF_VARIANTS);
    cr_assert(cases.count);
    for (int first = 0; first < cases.count; first += BATCH_SIZE)
        run_on_arm((Cases){cases.items + first, MIN(BATCH_SIZE, cases.count - first)});
}

Test(exported_operators, primitives_match_the_reference_on_aarch64) {
    run_all_on_arm(true);
}

Test(exported_operators, composites_match_the_reference_on_aarch64) {
    run_all_on_arm(false);
}

// Composites add no instructions of their own, and strides no arithmetic.
Test(exported_operators, call_no_library_on_any_level_of_x86) {
    Cases all = cases_to_compile(test_arena(), true, SHARE_OF_VARIANTS), cases = {0};
    FOR_EACH (c, all)
        if (!(*c)->variant.has_odd_strides && !(*c)->variant.is_differentiated &&
            ((*c)->example.is_first || !(*c)->example.op->pointwise))
            PUSH(test_arena(), cases, *c);
    cr_assert(cases.count);
    export_batch(test_arena(), cases, "x86-64,x86-64-v2,x86-64-v3,x86-64-v4");
}
