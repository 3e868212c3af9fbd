// Compiles a program in several ways, and holds each against the reference.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "jit/pipeline.h"
#include "jit/runtime/function.h"
#include "tools/fuzz/cpus.h"
#include "tools/fuzz/fuzz.h"

void settings_choose(Arena *arena, uint64_t seed, Setting settings[SETTINGS]) {
    Dice *dice = &(Dice){seed};
    const char *const *passes = pipeline_optional_passes(arena), *const *cpus = runnable_cpus();
    uint64_t pass_count = 1;
    int cpu_count = 1;
    while (passes[pass_count]) pass_count++;
    while (cpus[cpu_count]) cpu_count++;
    int cpu = roll(dice, cpu_count), dynamic = roll(dice, SETTINGS);
    for (int i = 0; i < SETTINGS; i++) {
        settings[i] = (Setting){cpus[(cpu + i) % cpu_count], i ? passes[seed % pass_count] : NULL,
                                i == dynamic ? SJ_DYNAMIC : SJ_AUTO, SIZINGS};
        if (i != dynamic && roll(dice, 4)) settings[i].sizings = 1; // as another would always recompile
    }
}

typedef struct Outcome {
    Inputs inputs;
    sj_data result;
} Outcome;

static Outcome *outcome_create(Arena *arena, Inputs inputs) {
    Outcome *outcome = NEW(arena, Outcome, inputs);
    ARENA_OWN(arena, sj_data_release, &outcome->result);
    return outcome;
}

// Sums in another order may differ in the sign of a zero, so only `same_bits` tells those apart.
static void compare_arrays(const Array *actual, const Array *expected, bool same_bits, const char *what) {
    REQUIRE(actual->dtype == expected->dtype && array_same_sizes(actual, expected), SJ_ERROR_INTERNAL,
            "%s has another type", what);
    if (array_is_contiguous(actual) && array_is_contiguous(expected) &&
        (!array_count(actual) || !memcmp(actual->data, expected->data, array_span(actual))))
        return;
    bool is_real = dtype_is_real(actual->dtype);
    int64_t position = 0;
    FOR_POSITIONS (index, actual) {
        Number x = array_load(actual, index, actual->rank), y = array_load(expected, index, actual->rank);
        bool is_equal = is_real && !same_bits && (x.real == y.real || (isnan(x.real) && isnan(y.real)));
        REQUIRE(is_equal || x.integer == y.integer, SJ_ERROR_INTERNAL,
                "element %" PRId64 " of %s is %.17g, not %.17g", position, what,
                is_real ? x.real : (double)x.integer, is_real ? y.real : (double)y.integer);
        position++;
    }
}

// With the gaps between its elements.
static Array whole_memory(const sj_tensor *tensor) {
    int64_t count = (int64_t)(tensor->memory->size / sj_dtype_size(tensor->array.dtype));
    Array array = array_describe(tensor->array.dtype, 1, &count, NULL);
    array.data = tensor->memory->bytes;
    return array;
}

static void compare(Arena *arena, const Outcome *actual, const Outcome *expected, bool same_bits) {
    INVARIANT(actual->result.count == expected->result.count);
    for (int i = 0; i < expected->result.count; i++) {
        const sj_data *x = &actual->result.items[i], *y = &expected->result.items[i];
        INVARIANT(x->kind == y->kind);
        if (x->kind != SJ_KIND_TENSOR) continue;
        compare_arrays(&x->tensor->array, &y->tensor->array, same_bits, format(arena, "result %d", i));
    }
    for (int i = 0; i < INPUTS; i++) {
        Array x = whole_memory(actual->inputs.args[i].tensor),
              y = whole_memory(expected->inputs.args[i].tensor);
        compare_arrays(&x, &y, same_bits, format(arena, "the memory of argument %d", i));
    }
}

static void require_ok(bool is_ok) {
    if (!is_ok) fail_verbatim(last_status(), sj_last_error());
}

static void check_calls(sj_function *function, const Program *program, int sizing, const Outcome *expected) {
    SCRATCH_ARENA(arena);
    const int threads[] = {1, 2 + (int)(program->seed % 3), 7};
    for (int i = 0; i < COUNT_OF(threads); i++) {
        ERROR_PLACE((sj_site){0}, format(arena, "sizing %d, %d threads", sizing, threads[i]));
        Outcome *actual = outcome_create(arena, inputs_create(arena, program, sizing, i == 1));
        function->threads = threads[i];
        require_ok(sj_call(function, actual->inputs.args, INPUTS, &actual->result) == SJ_OK);
        compare(arena, actual, expected, i > 0);
        expected = actual;
    }
}

void check_program(sj_context *context, const Program *program, const Setting *settings, int count) {
    SCRATCH_ARENA(arena);
    Outcome *expected[SIZINGS] = {0};
    for (const Setting *setting = settings; setting < settings + count; setting++) {
        sj_function *function =
            sj_jit(context, program_run, (void *)program, SJ_JIT_OPTIONS(.policy = setting->policy));
        require_ok(function);
        DEFER(sj_function_destroy, function);
        function->target = runnable_target(&function->arena, setting->cpu);
        function->disabled_passes = setting->disabled_pass;
        for (int sizing = 0; sizing < setting->sizings; sizing++) {
            if (!expected[sizing]) {
                Outcome *outcome = outcome_create(arena, inputs_create(arena, program, sizing, false));
                require_ok(sj_evaluate(context, program_run, (void *)program, outcome->inputs.args, INPUTS,
                                       &outcome->result) == SJ_OK);
                expected[sizing] = outcome;
            }
            check_calls(function, program, sizing, expected[sizing]);
        }
    }
}
