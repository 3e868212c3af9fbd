// Compiles a program in one way, and holds its calls against the reference evaluator or PyTorch.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "jit/pipeline.h"
#include "jit/runtime/function.h"
#include "tools/fuzz/cpus.h"
#include "tools/fuzz/fuzz.h"
#include "tools/fuzz/host.h"

// Each export runs the C compiler. It is a prime, so that exports meet all the settings.
enum { SEEDS_AN_EXPORT = 11 };

static uint64_t count_of(const char *const *names) {
    uint64_t count = 0;
    while (names[count]) count++;
    return count;
}

// An exported step takes its tensors apart.
static bool can_be_exported(const Program *program) {
    for (int i = 0; i < OPERANDS; i++)
        if (program->operands[i].overlaps) return false;
    return true;
}

// As an export may have it. A goal of 1 byte drops all that can be computed again.
static MemoryGoal random_memory_goal(Dice *dice) {
    MemoryGoal goal = {.most_extra_work = 8};
    goal.bytes = PICK(dice, int64_t, 1, 1000, INT64_MAX);
    goal.microbatching.count = PICK(dice, int, 0, 2, 3, 8);
    goal.microbatching.input = roll(dice, OPERANDS);
    goal.microbatching.dim = !roll(dice, 3);
    return goal;
}

// Every other round has all passes on, as users do.
Trial trial_generate(sj_context *context, const Oracle *oracle, uint64_t seed) {
    SCRATCH_ARENA(arena);
    const char *const *passes = pipeline_optional_passes(arena), *const *cpus = runnable_cpus();
    uint64_t pass_count = MAX(1, count_of(passes)), cpu_count = MAX(1, count_of(cpus)),
             round = seed / 2 / cpu_count;
    Dice *dice = &(Dice){hash_word(1, seed)};
    Setting setting = {cpus[seed / 2 % cpu_count], round % 2 ? passes[round / 2 % pass_count] : NULL,
                       seed % 2 ? SJ_DYNAMIC : SJ_AUTO, PICK(dice, int, 2, 2, 3, 8, 16)};
    if (!roll(dice, 4)) setting.memory_goal = random_memory_goal(dice);
    if (setting.memory_goal.bytes && roll(dice, 2)) setting.cpu = "small";
    // Static code is compiled again for a second sizing, with symbols for the sizes that differ.
    bool is_resized = setting.policy == SJ_DYNAMIC || !roll(dice, 8);
    Trial trial = {context, oracle, setting, program_generate(context, seed, is_resized ? SIZINGS : 1)};
    trial.setting.is_exported = seed % SEEDS_AN_EXPORT == 0 && !oracle && can_be_exported(&trial.program);
    return trial;
}

typedef struct Outcome {
    Inputs inputs;
    sj_data result;
    uint64_t effects; // of its host calls; PyTorch does not tell them
    bool knows_effects;
    bool has_copies; // for results, and never views of its inputs
} Outcome;

static Outcome *outcome_create(Arena *arena, Inputs inputs) {
    Outcome *outcome = NEW(arena, Outcome, inputs);
    ARENA_OWN(arena, sj_data_release, &outcome->result);
    return outcome;
}

static void note_effects(Outcome *outcome) {
    outcome->effects = host_take_effects();
    outcome->knows_effects = true;
}

// Even a margin of 0 lets the signs of zeros differ, as sums in another order may.
static const double SAME_BITS = -1;

static bool same_strides(const Array *a, const Array *b) {
    for (int d = 0; d < a->rank; d++)
        if (a->sizes[d] != 1 && a->strides[d] != b->strides[d]) return false;
    return true;
}

static void compare_arrays(const Array *actual, const Array *expected, double margin, const char *what) {
    REQUIRE(actual->dtype == expected->dtype && array_same_sizes(actual, expected), SJ_ERROR_INTERNAL,
            "%s has another type", what);
    if (!array_count(actual)) return;
    if (same_strides(actual, expected) && !memcmp(actual->data, expected->data, array_span(actual))) return;
    bool is_real = dtype_is_real(actual->dtype);
    int64_t position = 0;
    FOR_POSITIONS (index, actual) {
        Number x = array_load(actual, index, actual->rank), y = array_load(expected, index, actual->rank);
        bool is_equal =
            is_real && margin >= 0 &&
            (x.real == y.real || fabs(x.real - y.real) <= margin || (isnan(x.real) && isnan(y.real)));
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

// The position of a result in the memory of an argument, or -1.
static int64_t position_in(const sj_tensor *result, const sj_tensor *argument) {
    return result->memory == argument->memory && array_count(&result->array) ? tensor_offset(result) : -1;
}

static bool is_zero(const Array *reals) {
    FOR_POSITIONS (index, reals)
        if (array_load(reals, index, reals->rank).real != 0) return false;
    return true;
}

// Without margins, their bits must be the same.
static void compare(Arena *arena, const Outcome *actual, const Outcome *expected, const Margins *margins) {
    INVARIANT(actual->result.count == expected->result.count);
    REQUIRE(!expected->knows_effects || actual->effects == expected->effects, SJ_ERROR_INTERNAL,
            "the host calls saw other values, or came in another order");
    for (int i = 0; i < expected->result.count; i++) {
        const sj_data *x = &actual->result.items[i], *y = &expected->result.items[i];
        // PyTorch gives a gradient of zeros where every use of a leaf was overwritten, and stepjit gives
        // none.
        REQUIRE(x->kind == y->kind || (x->kind == SJ_KIND_NONE && is_zero(&y->tensor->array)),
                SJ_ERROR_INTERNAL, "result %d is of another kind", i);
        if (x->kind != SJ_KIND_TENSOR) continue;
        double margin = !margins ? SAME_BITS : i < MOST_STEPS ? margins->results[i] : 0;
        compare_arrays(&x->tensor->array, &y->tensor->array, margin, format(arena, "result %d", i));
        for (int input = 0; input < INPUTS && !actual->has_copies; input++)
            REQUIRE(position_in(x->tensor, actual->inputs.args[input].tensor) ==
                        position_in(y->tensor, expected->inputs.args[input].tensor),
                    SJ_ERROR_INTERNAL, "result %d lies elsewhere with respect to argument %d", i, input);
    }
    for (int i = 0; i < INPUTS; i++) {
        Array x = whole_memory(actual->inputs.args[i].tensor),
              y = whole_memory(expected->inputs.args[i].tensor);
        compare_arrays(&x, &y, margins ? margins->inputs[i] : SAME_BITS,
                       format(arena, "the memory of argument %d", i));
    }
}

static void compare_strides(const Outcome *actual, const Outcome *expected) {
    for (int i = 0; i < expected->result.count; i++) {
        const sj_data *x = &actual->result.items[i], *y = &expected->result.items[i];
        REQUIRE(x->kind != SJ_KIND_TENSOR || !array_count(&x->tensor->array) ||
                    same_strides(&x->tensor->array, &y->tensor->array),
                SJ_ERROR_INTERNAL, "result %d has other strides", i);
    }
}

static void require_ok(bool is_ok) {
    if (!is_ok) fail_verbatim(sj_last_status(), sj_last_error());
}

// NULL if the oracle refuses.
static const Outcome *expect(Arena *arena, const Trial *trial, int sizing) {
    void *program = (void *)&trial->program;
    Inputs inputs = inputs_create(arena, program, sizing, FENCE_AFTER);
    if (trial->oracle) {
        Outcome *outcome = NEW(arena, Outcome, inputs);
        const char *source = transcribe(arena, trial->context, program_run, program, inputs.args, INPUTS);
        return oracle_evaluate(arena, trial->oracle, source, &inputs, &outcome->result) ? outcome : NULL;
    }
    Outcome *outcome = outcome_create(arena, inputs);
    require_ok(sj_evaluate(trial->context, program_run, program, inputs.args, INPUTS, &outcome->result) ==
               SJ_OK);
    note_effects(outcome);
    return outcome;
}

// The first two calls are fenced at either end of each buffer. The last has the workspace that users get.
static void check_calls(sj_function *function, const Trial *trial, int sizing, const Outcome *expected) {
    SCRATCH_ARENA(arena);
    const Program *program = &trial->program;
    Margins margins = program_margins(function->context, program, sizing);
    Dice *dice = &(Dice){program->seed};
    const int threads[] = {1, 2 + roll(dice, 3), 7}, first_fence = roll(dice, 2);
    for (int i = 0; i < COUNT_OF(threads); i++) {
        ERROR_PLACE((sj_site){0}, format(arena, "sizing %d, %d threads", sizing, threads[i]));
        Fence fence = (first_fence + i) % 2;
        Outcome *actual = outcome_create(arena, inputs_create(arena, program, sizing, fence));
        function->threads = threads[i];
        if (i < 2)
            fenced_call(function, actual->inputs.args, INPUTS, &actual->result, fence);
        else
            require_ok(sj_call(function, actual->inputs.args, INPUTS, &actual->result) == SJ_OK);
        note_effects(actual);
        compare(arena, actual, expected, i ? NULL : &margins);
        // At other sizes, symbolic code keeps the order in memory that it chose for these. PyTorch has orders
        // of its own for gradients, and for some results of odd operands.
        if (!sizing && !trial->oracle) compare_strides(actual, expected);
        expected = actual;
    }
}

// An export bakes in the strides that are no products of sizes, and a size of 0 or 1 hides which those are.
static bool keeps_its_strides(const Program *program) {
    for (int i = 0; i < OPERANDS; i++) {
        const Operand *operand = &program->operands[i];
        if (operand->gap) return false;
        for (int d = 0; d < operand->rank; d++)
            if (program->sizes[0][operand->letters[d]] < 2 || !program->sizes[1][operand->letters[d]])
                return false;
    }
    return true;
}

// At the second sizing, the step may have assumptions that do not hold.
static void check_exported(sj_function *function, const Trial *trial, const Outcome *const *expected) {
    SCRATCH_ARENA(arena);
    const Program *program = &trial->program;
    Inputs examples = inputs_fake(arena, program, 0);
    const Exported *exported = exported_create(arena, function, &examples, expected[0]->result.count);
    int sizings = trial->setting.policy == SJ_DYNAMIC && keeps_its_strides(program) ? program->sizings : 1;
    for (int sizing = 0; sizing < sizings; sizing++) {
        Margins margins = program_margins(function->context, program, sizing);
        const Outcome *previous = expected[sizing];
        for (Fence fence = FENCE_AFTER; fence <= FENCE_BEFORE; fence++) {
            int threads = fence == FENCE_AFTER ? 1 : 3;
            ERROR_PLACE((sj_site){0}, format(arena, "exported, sizing %d, %d threads", sizing, threads));
            Outcome *actual =
                NEW(arena, Outcome, inputs_create(arena, program, sizing, fence), .has_copies = true);
            bool has_run = exported_call(arena, exported, &actual->inputs, threads, fence, &previous->result,
                                         &actual->result);
            REQUIRE(has_run || sizing, SJ_ERROR_INTERNAL, "the step refuses the sizes of its examples");
            if (!has_run) return;
            note_effects(actual);
            compare(arena, actual, previous, fence == FENCE_AFTER ? &margins : NULL);
            previous = actual;
        }
    }
}

bool trial_check(const Trial *trial) {
    SCRATCH_ARENA(arena);
    const Program *program = &trial->program;
    const Outcome *expected[SIZINGS];
    for (int sizing = 0; sizing < program->sizings; sizing++) {
        expected[sizing] = expect(arena, trial, sizing);
        if (!expected[sizing]) return false;
    }
    sj_function *function =
        sj_jit(trial->context, program_run, (void *)program, SJ_JIT_OPTIONS(.policy = trial->setting.policy));
    require_ok(function);
    DEFER(sj_function_destroy, function);
    function->target = runnable_target(&function->arena, trial->setting.cpu);
    function->target.cores = trial->setting.cores;
    if (trial->setting.cores > 2) { // so that small graphs are planned like large ones
        function->target.large_bytes = 16;
        function->target.long_side = 1;
    }
    function->memory_goal = trial->setting.memory_goal;
    function->target.saves_scratch = function->memory_goal.bytes;
    // Winograd's method rounds even whole numbers, so it has a fuzzer of its own among the tests.
    const char *disabled = trial->setting.disabled_pass;
    function->disabled_passes = format(&function->arena, "winograd,%s", disabled ? disabled : "");
    for (int sizing = 0; sizing < program->sizings; sizing++)
        check_calls(function, trial, sizing, expected[sizing]);
    if (trial->setting.is_exported) check_exported(function, trial, expected);
    return true;
}
