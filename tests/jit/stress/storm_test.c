// Storms on a user's function.
#include "jit/runtime/function.h"
#include "jit/stress/storm.h"
#include "tests/support/functions.h"
#include "tests/support/thorough.h"

typedef struct Counter {
    sj_tensor *total;
    double factor; // which no guard can see
    sj_function *function;
    bool clears;
} Counter;

TRACED(accumulate) {
    Counter *counter = user;
    sj_op("aten.add_.Tensor", counter->total, sj_mul(sj_sum(args[0]), counter->factor));
    return sj_none();
}

static sj_status change_factor(uint64_t random, void *user) {
    Counter *counter = user;
    counter->factor++;
    return counter->clears ? sj_function_clear(counter->function) : SJ_OK;
}

static sj_storm *storm_with(const sj_storm_options *options) {
    sj_storm *storm = sj_storm_create(options);
    keep_object((void (*)(void *))sj_storm_destroy, storm);
    return storm;
}

Test(storm, finds_stale_state_and_leaves_the_users_tensors_alone) {
    for (int clears = 0; clears < 2; clears++) {
        Counter counter = {tensor_of(SJ_F32, SCALAR, VALUES(5)), 1, function_with(accumulate, &counter, NULL),
                           clears};
        sj_storm *storm = storm_with(NULL);
        ASSERT_OK(sj_storm_run(storm, counter.function, ARGS(RANDOM("x", 4)), 64, change_factor, &counter));
        cr_assert_eq(sj_storm_mismatches(storm) == 0, clears, "%s", sj_storm_report(storm));
        if (!clears) assert_contains(keep_text(sj_storm_report(storm)), "in the memory of _tensor_constant");
        cr_assert_eq(sj_tensor_get(counter.total, 0), 5);
    }
}

// It writes to arguments that may alias, and branches on a number.
TRACED(guarded_twice) {
    sj_op("aten.add_.Tensor", args[0], sj_read_bool(sj_lt(0, args[2])) ? 1 : 2);
    return sj_op("aten.mul_.Tensor", args[0], args[1]);
}

// These two drop guards without which the code still keeps to its memory.
static sj_status drop_overlaps(uint64_t random, void *function) {
    FOR_EACH (variant, ((sj_function *)function)->cache.variants) (*variant)->guards->alias_groups.count = 0;
    return SJ_OK;
}

static bool involves_real(const Sym *sym) {
    for (int i = 0; i < sym->count; i++)
        if (involves_real(sym->operands[i])) return true;
    return sym->type == NUMBER_REAL;
}

static sj_status drop_branches(uint64_t random, void *function) {
    FOR_EACH (variant, ((sj_function *)function)->cache.variants) {
        Guards *guards = (*variant)->guards;
        int kept = 0;
        FOR_EACH (condition, guards->conditions)
            if (!involves_real(condition->sym)) guards->conditions.items[kept++] = *condition;
        guards->conditions.count = kept;
    }
    return SJ_OK;
}

Test(storm, catches_a_dropped_guard) {
    sj_storm_change_fn *const changes[] = {NULL, drop_overlaps, drop_branches};
    for (int i = 0; i < COUNT_OF(changes); i++) {
        sj_function *function = function_with(
            guarded_twice, NULL, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC, .recompile_limit = SJ_NO_LIMIT));
        sj_storm *storm = storm_with(SJ_STORM_OPTIONS(.threads = 1));
        ASSERT_OK(sj_storm_run(storm, function, ARGS(RANDOM("a", 8), RANDOM("b", 8), sj_data_float(0.5)), 200,
                               changes[i], function));
        cr_assert_eq(sj_storm_mismatches(storm) > 0, i > 0, "%d: %s", i, sj_storm_report(storm));
    }
}

TRACED(pairs) {
    return sj_sum_over(sj_reshape(sj_add(sj_item(args[0], 0), sj_item(args[0], 1)), -1, 2), 1);
}

static void note_progress(int64_t calls, void *user) {
    *(int64_t *)user = calls;
}

Test(storm, keeps_to_declarations_and_to_sizes_that_belong_together) {
    int64_t progress = 0;
    sj_function *function = function_with(pairs, NULL, SJ_JIT_OPTIONS(.recompile_limit = SJ_NO_LIMIT));
    ASSERT_OK(sj_function_declare(function, "both_*", 0,
                                  SJ_DIMENSION(.name = "n", .min = 4, .max = 10, .multiple_of = 2)));
    sj_storm *storm =
        storm_with(SJ_STORM_OPTIONS(.threads = 2, .progress = note_progress, .user = &progress));
    ASSERT_OK(sj_storm_run(
        storm, function,
        ARGS(sj_data_named("both", sj_data_nest(SJ_KIND_LIST, ARGS(RANDOM(NULL, 6), RANDOM(NULL, 6))))), 100,
        NULL, NULL));
    cr_assert_eq(sj_storm_mismatches(storm), 0, "%s", sj_storm_report(storm));
    cr_assert_eq(progress, 100);
    cr_assert_geq(sj_function_count(function, SJ_COUNT_CALLS), 90);
    assert_fails(sj_storm_run(storm, function, ARGS(RANDOM("x", 3)), -1, NULL, NULL), SJ_ERROR_ARGUMENT,
                 "-1 calls");
}

TRACED(refuse_always) {
    sj_op("aten._assert_async", sj_lt(sj_sum(sj_relu(args[0])), -1));
    return sj_neg(args[0]);
}

Test(storm, a_call_that_fails_on_both_sides_is_no_mismatch) {
    sj_storm *storm = storm_with(SJ_STORM_OPTIONS(.threads = 1));
    ASSERT_OK(
        sj_storm_run(storm, function_with(refuse_always, NULL, NULL), ARGS(RANDOM("x", 4)), 4, NULL, NULL));
    const char *report = keep_text(sj_storm_report(storm));
    cr_assert_eq(sj_storm_mismatches(storm), 0, "%s", report);
    assert_contains(report, "4 refused by both sides");
}

typedef enum Fault { SOUND, STALE_NUMBER, WRONG_TAIL, LOST_WRITE, FAULT_COUNT } Fault;

// The first bias has a true gradient of zero, so Adam moves it by a whole step of rounding error.
typedef struct NormedNet {
    sj_module *first, *norm, *last;
    sj_optimizer *adam;
    Fault fault; // in what is traced now
} NormedNet;

TRACED(normed_step) {
    const NormedNet *net = user;
    sj_value logits = sj_linear(net->last, sj_relu(sj_batch_norm(net->norm, sj_linear(net->first, args[0]))));
    sj_value labels = args[1];
    if (net->fault == WRONG_TAIL) { // the last row counts in the loss, but not in the gradient
        sj_value rows = sj_op("aten.unsqueeze", sj_op("aten.arange", sj_size(logits, 0)), 1);
        logits = sj_where(sj_lt(rows, sj_sub(sj_size(logits, 0), 1)), logits, sj_detach(logits));
    }
    sj_value loss = sj_cross_entropy(logits, labels);
    sj_backward(sj_mul(loss, net->fault == STALE_NUMBER ? sj_float(0.5) : args[2]));
    if (net->fault != LOST_WRITE) sj_optimizer_step(t, net->adam);
    return loss;
}

// The fault is only in the variant that the examples have compiled. The reference never has it.
static const sj_storm *storm_normed_net(Fault fault, int64_t calls) {
    sj_module *model = sj_model_create(test_context());
    keep_object((void (*)(void *))sj_model_destroy, model);
    NormedNet net = {sj_add_linear(model, "first", 6, 8, NULL), sj_add_batch_norm(model, "norm", 8, NULL)};
    net.last = sj_add_linear(model, "last", 8, 3, NULL);
    net.adam = sj_optimizer_create(model, "adam", SJ_SETTINGS({"lr", 0.01}));
    sj_function *function = function_with(
        normed_step, &net, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC, .recompile_limit = SJ_NO_LIMIT));
    const sj_data args[] = {RANDOM("x", 6, 6),
                            sj_data_tensor(tensor_of(SJ_I64, SIZES(6), VALUES(0, 1, 2, 2, 1, 0))),
                            sj_data_float(0.5)};
    net.fault = fault;
    ASSERT_OK(sj_call(function, args, COUNT_OF(args), NULL));
    net.fault = SOUND;
    sj_storm *storm = storm_with(SJ_STORM_OPTIONS(.threads = 2));
    ASSERT_OK(sj_storm_run(storm, function, args, COUNT_OF(args), calls, NULL, NULL));
    return storm;
}

Test(storm, does_not_blame_rounding_that_adam_magnifies) {
    const sj_storm *storm = storm_normed_net(SOUND, is_thorough() ? 10000 : 100);
    cr_assert_eq(sj_storm_mismatches(storm), 0, "%s", sj_storm_report(storm));
    cr_assert_gt(storm->ill_conditioned, storm->calls / 4, "%s", sj_storm_report(storm));
}

Test(storm, finds_faults_beside_such_rounding) {
    for (Fault fault = STALE_NUMBER; fault < FAULT_COUNT; fault++) {
        const sj_storm *storm = storm_normed_net(fault, 12);
        cr_expect_geq(sj_storm_mismatches(storm), 3, "fault %d: %s", fault, sj_storm_report(storm));
    }
}
