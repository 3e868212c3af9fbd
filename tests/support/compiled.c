#include "tests/support/compiled.h"

#include <string.h>

#include "jit/runtime/function.h"

static bool everything(void *user, Origin origin) {
    return true;
}

sj_function *test_function(sj_traced_fn *fn, void *user, const char *cpu, int threads, bool dynamic) {
    bool is_wide = same_string(cpu, "wide");
    sj_function *function =
        sj_jit(test_context(), fn, user, SJ_JIT_OPTIONS(.cpu = is_wide ? "native" : cpu, .threads = threads));
    cr_assert(function, "%s", sj_last_error());
    keep_object((void (*)(void *))sj_function_destroy, function);
    if (is_wide) {
        Target wide = target_named(&function->arena, "x86-64-v4");
        function->target.vector_bytes = wide.vector_bytes;
        function->target.vector_registers = wide.vector_registers;
        function->target.narrowest_masked = wide.narrowest_masked;
    }
    function->starts_dynamic = dynamic ? everything : NULL;
    return function;
}

const char *const *test_cpus(void) {
#ifdef __x86_64__
    static const char *cpus[] = {NULL, "x86-64", "x86-64-v3", NULL};
    cpus[0] = __builtin_cpu_supports("avx512vl") ? "x86-64-v4" : "wide";
    if (!__builtin_cpu_supports("avx2")) cpus[2] = NULL;
#else
    static const char *const cpus[] = {"native", "wide", NULL};
#endif
    return cpus;
}

// Keeps strides, and which tensors share memory.
static sj_data duplicate(Arena *arena, Table *copies, sj_data data) {
    if (kind_is_nest(data.kind)) {
        sj_data *items = NEW_ARRAY(arena, sj_data, data.count);
        for (int i = 0; i < data.count; i++) items[i] = duplicate(arena, copies, data.items[i]);
        data.items = items;
    }
    if (data.kind != SJ_TENSOR) return data;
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
        NEW(arena, Outcome, duplicate(arena, &(Table){0}, sj_data_nest(SJ_TUPLE, args, count)));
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
                        tolerance, function->target.cpu);
}

void assert_compiles(sj_traced_fn *fn, void *user, const sj_data *args, int count, double tolerance) {
    SCRATCH_ARENA(arena);
    const Outcome *expected = run(arena, test_function(fn, user, NULL, 1, false), true, args, count);
    for (const char *const *cpu = test_cpus(); *cpu; cpu++) {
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
