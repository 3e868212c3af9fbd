#include "tests/support/compiled.h"

#include <string.h>

#include "jit/runtime/function.h"

static bool everything(void *user, Origin origin) {
    return true;
}

sj_function *test_function(sj_traced_fn *fn, void *user, const char *cpu, int threads, bool dynamic) {
    sj_function *function = sj_jit(test_context(), fn, user, SJ_JIT_OPTIONS(.threads = threads));
    cr_assert(function, "%s", sj_last_error());
    keep_object((void (*)(void *))sj_function_destroy, function);
    if (cpu) function->target = runnable_target(&function->arena, cpu);
    function->starts_dynamic = dynamic ? everything : NULL;
    return function;
}

// Keeps strides, and which tensors share memory.
static sj_data duplicate(Arena *arena, Table *copies, sj_data data) {
    if (kind_is_nest(data.kind)) {
        sj_data *items = NEW_ARRAY(arena, sj_data, data.count);
        for (int i = 0; i < data.count; i++) items[i] = duplicate(arena, copies, data.items[i]);
        data.items = items;
    }
    if (data.kind != SJ_KIND_TENSOR) return data;
    const sj_tensor *tensor = data.tensor;
    if (!map_get(copies, tensor->memory)) {
        Memory *memory = memory_create(tensor->memory->size);
        ARENA_OWN(arena, memory_release, memory);
        if (memory->size) memcpy(memory->bytes, tensor->memory->bytes, memory->size);
        map_set(arena, copies, tensor->memory, memory);
    }
    if (!map_get(copies, tensor)) {
        Memory *memory = map_get(copies, tensor->memory);
        sj_tensor *copy = tensor_over(memory, &tensor->array);
        ARENA_OWN(arena, sj_tensor_release, copy);
        copy->array.data = memory->bytes + ((char *)tensor->array.data - tensor->memory->bytes);
        copy->requires_grad = tensor->requires_grad;
        map_set(arena, copies, tensor, copy);
    }
    data.tensor = map_get(copies, tensor);
    return data;
}

typedef struct Outcome {
    sj_data args, result;
} Outcome;

static Outcome *run(Arena *arena, sj_function *function, bool eagerly, const sj_data *args, int count) {
    Outcome *outcome =
        NEW(arena, Outcome, duplicate(arena, &(Table){0}, sj_data_nest(SJ_KIND_TUPLE, args, count)));
    ARENA_OWN(arena, sj_data_release, &outcome->result);
    args = outcome->args.items;
    ASSERT_OK(
        eagerly ? sj_evaluate(function->context, function->fn, function->user, args, count, &outcome->result)
                : sj_call(function, args, count, &outcome->result));
    return outcome;
}

static void assert_same_outcome(const Outcome *actual, const Outcome *expected, double tolerance,
                                const char *what) {
    assert_data_close(&actual->result, &expected->result, tolerance, what);
    assert_data_close(&actual->args, &expected->args, tolerance, what);
}

void assert_matches_reference(sj_function *function, const sj_data *args, int count, double tolerance) {
    SCRATCH_ARENA(arena);
    assert_same_outcome(run(arena, function, false, args, count), run(arena, function, true, args, count),
                        tolerance, function->target.isa.name);
}

void assert_compiles(sj_traced_fn *fn, void *user, const sj_data *args, int count, double tolerance) {
    SCRATCH_ARENA(arena);
    const Outcome *expected = run(arena, test_function(fn, user, NULL, 1, false), true, args, count);
    for (const char *const *cpu = runnable_cpus(); *cpu; cpu++) {
        for (int dynamic = 0; dynamic < 2; dynamic++) {
            sj_function *function = test_function(fn, user, *cpu, 1, dynamic);
            const char *what = format(arena, "%s, %s sizes", *cpu, dynamic ? "symbolic" : "static");
            const Outcome *serial = run(arena, function, false, args, count);
            assert_same_outcome(serial, expected, tolerance, what);
            for (function->threads = 2; function->threads <= 7; function->threads += 5)
                assert_same_outcome(run(arena, function, false, args, count), serial, 0,
                                    format(arena, "%s, %d threads", what, function->threads));
        }
    }
}

void assert_cores_change_nothing(sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    SCRATCH_ARENA(arena);
    const Outcome *first = NULL;
    for (const int *cores = (const int[]){2, 5, 64, 0}; *cores; cores++) {
        sj_function *function = test_function(fn, user, NULL, 3, false);
        function->target.cores = *cores;
        const Outcome *outcome = run(arena, function, false, args, count);
        if (first) assert_same_outcome(outcome, first, 0, format(arena, "%d cores", *cores));
        first = outcome;
    }
}
