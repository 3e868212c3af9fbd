// Whatever shapes a graph is guarded, so no call gets a stale result.
#include <math.h>

#include "tests/support/functions.h"

#define NAMED(name, tensor) sj_data_named(name, sj_data_tensor(tensor))

TRACED(twice) {
    return sj_add(args[0], args[0]);
}

Test(guards, dtype_rank_and_strides) {
    sj_function *function = function_with(twice, NULL, NULL);
    sj_tensor *base = random_tensor(SJ_F32, -2, 2, SIZES(64));
    ASSERT_CALL(function, 1, RANDOM("x", 3, 4));
    ASSERT_CALL(function, 2, NAMED("x", random_tensor(SJ_F64, -2, 2, SIZES(3, 4))));
    ASSERT_REASON(function, "x.dtype: was f32, now f64");
    ASSERT_CALL(function, 3, NAMED("x", keep(sj_tensor_view(base, SIZES(3, 4), (int64_t[]){1, 3}, 0))));
    ASSERT_REASON(function, "x.stride(0): was 4, now 1; another stride pattern");
    for (int64_t pitch = 5; pitch < 9; pitch++)
        ASSERT_CALL(function, 4,
                    NAMED("x", keep(sj_tensor_view(base, SIZES(3, 4), (int64_t[]){pitch, 1}, 0))));
    ASSERT_CALL(function, 5, RANDOM("x", 12));
    ASSERT_REASON(function, "x.dim(): was 2, now 1");
    ASSERT_CALL(function, 6, sj_data_named("x", sj_data_int(3)));
    ASSERT_REASON(function, "x: was a tensor, now an int");
}

Test(guards, strides_that_reach_nothing_do_not_count) {
    sj_function *function = function_with(twice, NULL, NULL);
    sj_tensor *base = random_tensor(SJ_F32, -2, 2, SIZES(8));
    for (int64_t stride = 0; stride < 5; stride++)
        ASSERT_CALL(function, 1,
                    NAMED("x", keep(sj_tensor_view(base, SIZES(1, 4), (int64_t[]){stride, 1}, 0))));
    for (int64_t stride = 0; stride < 5; stride++)
        ASSERT_CALL(function, 2,
                    NAMED("x", keep(sj_tensor_view(base, SIZES(0, 4), (int64_t[]){4, stride}, 0))));
}

TRACED(first_item) {
    return sj_neg(sj_item(args[0], "a"));
}

Test(guards, structure_and_bad_arguments) {
    sj_function *function = function_with(first_item, NULL, NULL);
    ASSERT_CALL(function, 1, sj_data_nest(SJ_KIND_DICT, ARGS(RANDOM("a", 2), RANDOM("b", 2))));
    ASSERT_CALL(function, 2, sj_data_nest(SJ_KIND_DICT, ARGS(RANDOM("b", 2), RANDOM("a", 2))));
    ASSERT_REASON(function, "was the key 'a', now 'b'");
    sj_data fake = NAMED("a", keep(sj_tensor_fake(SJ_F32, SIZES(2), NULL)));
    assert_fails(sj_call(function, ARGS(sj_data_nest(SJ_KIND_DICT, ARGS(fake, RANDOM("b", 2)))), NULL),
                 SJ_ERROR_ARGUMENT, "fake");
    assert_fails(
        sj_call(function, ARGS(sj_data_nest(SJ_KIND_DICT, ARGS(NAMED("a", NULL), RANDOM("b", 2)))), NULL),
        SJ_ERROR_ARGUMENT, "NULL");
    cr_assert_eq(sj_call(function, NULL, 1, NULL), SJ_ERROR_ARGUMENT);
}

TRACED(reciprocal) {
    return sj_div(args[0], args[1]);
}

TRACED(read_divisor) {
    return sj_div(args[0], sj_read_float(args[1]));
}

Test(guards, negative_zero_and_nan) {
    static const double divisors[] = {0.0, -0.0, NAN, 1};
    sj_function *functions[] = {function_with(reciprocal, NULL, SJ_JIT_OPTIONS(.policy = SJ_STATIC)),
                                function_with(read_divisor, NULL, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC))};
    for (int f = 0; f < COUNT_OF(functions); f++)
        for (int i = 0; i < 8; i++)
            ASSERT_CALL(functions[f], MIN(i + 1, 4), RANDOM("x", 3), sj_data_float(divisors[i % 4]));
}

TRACED(branch) {
    if (sj_read_bool(sj_eq(args[1], 0))) return sj_neg(args[0]);
    return sj_read_bool(sj_lt(args[1], 5)) ? sj_exp(args[0]) : args[0];
}

Test(guards, a_branch_holds_only_its_truth) {
    static const struct {
        double value;
        int compiles;
    } calls[] = {{0.0, 1}, {-0.0, 1}, {1, 2}, {-7, 2}, {5, 3}, {NAN, 3}, {0.0, 3}};
    sj_function *function = function_with(branch, NULL, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC));
    for (int i = 0; i < COUNT_OF(calls); i++)
        ASSERT_CALL(function, calls[i].compiles, RANDOM("x", 3),
                    sj_data_named("k", sj_data_float(calls[i].value)));
    assert_contains(keep_text(sj_function_reason(function, 1)), "k: was 0.0, now 1.0; ");
}

TRACED(bump_then_read) {
    sj_op("aten.add_.Scalar", args[0], 1);
    return sj_mul(args[1], args[2]);
}

Test(guards, overlapping_arguments) {
    sj_function *function = function_with(bump_then_read, NULL, NULL);
    sj_tensor *base = random_tensor(SJ_F32, -2, 2, SIZES(32));
    static const struct {
        int64_t a, b, c;
        int compiles;
    } calls[] = {
        {0, 4, 8, 1},  {8, 0, 4, 1},  {0, 8, 8, 1},  {0, 8, 9, 1}, // what is only read may overlap at will
        {0, 3, 12, 2}, {5, 8, 20, 2}, {5, 7, 20, 3}, {7, 5, 20, 4},
        {0, 12, 0, 5}, {0, 3, 2, 6},  {20, 0, 16, 6}};
    for (int i = 0; i < COUNT_OF(calls); i++)
        ASSERT_CALL(function, calls[i].compiles, NAMED("a", keep(sj_tensor_narrow(base, 0, calls[i].a, 4))),
                    NAMED("b", keep(sj_tensor_narrow(base, 0, calls[i].b, 4))),
                    NAMED("c", keep(sj_tensor_narrow(base, 0, calls[i].c, 4))));
    assert_contains(keep_text(sj_function_reason(function, 1)), "a: was apart from b, now overlaps it");
}

enum { MANY = 60 };

TRACED(bump_one_of_many) {
    sj_op("aten.add_.Scalar", sj_item(args[0], MANY / 2), 1);
    return sj_op("aten.cat", args[0]);
}

Test(guards, an_overlap_among_many_that_have_all_moved) {
    sj_function *function = function_with(bump_one_of_many, NULL, NULL);
    sj_tensor *base = random_tensor(SJ_F32, -2, 2, SIZES(2 * MANY));
    sj_data items[MANY];
    for (int call = 0; call < 3; call++) {
        for (int i = 0; i < MANY; i++)
            items[i] = sj_data_tensor(keep(sj_tensor_narrow(base, 0, 2 * (call ? MANY - 1 - i : i), 2)));
        if (call == 2) items[3] = sj_data_tensor(keep(sj_tensor_narrow(base, 0, MANY - 1, 2)));
        ASSERT_CALL(function, call == 2 ? 2 : 1, sj_data_nest(SJ_KIND_LIST, items, MANY));
    }
}

TRACED(bump_captured) {
    sj_tensor **captured = user;
    sj_op("aten.add_.Scalar", captured[0], 1);
    sj_value sum = sj_sum(args[0]);
    sj_op("aten.add_.Scalar", args[1], 10);
    return sj_add(sum, sj_sum(captured[1]));
}

Test(guards, an_argument_that_comes_to_overlap_a_captured_tensor) {
    static const struct {
        int64_t read, written;
        double result;
        int compiles;
    } calls[] = {{8, 10, 0, 1}, {4, 10, 0, 1}, {2, 6, 0, 1}, {1, 10, 1, 2}, {8, 5, 10, 3}};
    sj_tensor *base = keep(sj_tensor_create(SJ_F32, SIZES(12)));
    sj_tensor *captured[] = {keep(sj_tensor_narrow(base, 0, 0, 2)), keep(sj_tensor_narrow(base, 0, 4, 2))};
    sj_function *function = function_with(bump_captured, captured, NULL);
    for (int i = 0; i < COUNT_OF(calls); i++) {
        for (int at = 0; at < 12; at++) sj_tensor_set(base, at, 0);
        sj_data result;
        ASSERT_OK(sj_call(function,
                          ARGS(NAMED("x", keep(sj_tensor_narrow(base, 0, calls[i].read, 2))),
                               NAMED("y", keep(sj_tensor_narrow(base, 0, calls[i].written, 2)))),
                          &result));
        cr_assert_eq(sj_tensor_get(keep(result.tensor), 0), calls[i].result, "call %d: %s", i,
                     sj_function_explain(function));
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), calls[i].compiles, "call %d", i);
    }
}

TRACED(gradient_of_product) {
    sj_backward(sj_sum(sj_mul(sj_mul(args[0], args[1]), (sj_tensor *)user)));
    return sj_grad(args[0]);
}

Test(guards, leaves_that_turn_out_to_be_one_tensor) {
    sj_tensor *leaves[3];
    for (int i = 0; i < 3; i++)
        ASSERT_OK(sj_tensor_set_requires_grad(leaves[i] = tensor_of(SJ_F32, SIZES(1), VALUES(i + 2)), true));
    sj_function *function = function_with(gradient_of_product, leaves[2], NULL);
    static const struct {
        int a, b;
        double gradient;
    } calls[] = {{0, 1, 12}, {0, 0, 16}, {2, 1, 24}, {1, 0, 8}, {1, 1, 24}};
    for (int i = 0; i < COUNT_OF(calls); i++) {
        sj_data result;
        ASSERT_OK(
            sj_call(function, ARGS(NAMED("a", leaves[calls[i].a]), NAMED("b", leaves[calls[i].b])), &result));
        cr_assert_eq(sj_tensor_get(keep(result.tensor), 0), calls[i].gradient, "call %d", i);
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), MIN(i + 1, 3));
    }
    assert_contains(keep_text(sj_function_reason(function, 1)), "a: was apart from b, now the same tensor");
}

typedef struct Net {
    sj_module *model, *first, *norm;
    sj_optimizer *sgd;
} Net;

static Net make_net(void) {
    ASSERT_OK(sj_seed(test_context(), 1));
    Net net = {sj_model_create(test_context())};
    keep_object((void (*)(void *))sj_model_destroy, net.model);
    net.first = sj_add_linear(net.model, "first", 3, 2, NULL);
    net.norm = sj_add_batch_norm(net.model, "norm", 2, NULL);
    net.sgd = sj_optimizer_create(net.model, "sgd", SJ_SETTINGS({"lr", 0.1}));
    return net;
}

TRACED(train) {
    const Net *net = user;
    sj_value loss = sj_mean(sj_exp(sj_batch_norm(net->norm, sj_linear(net->first, args[0]))));
    sj_backward(loss);
    sj_optimizer_step(t, net->sgd);
    return loss;
}

typedef struct Change {
    const char *name;
    double value;
    const char *reason; // NULL if it must not recompile
} Change;

static void apply(const Net *net, const Change *change) {
    ASSERT_OK(same_string(change->name, "training") ? sj_module_set_training(net->model, change->value)
              : same_string(change->name, "frozen")
                  ? sj_module_set_frozen(net->first, change->value)
                  : sj_optimizer_set(net->sgd, 0, change->name, change->value));
}

static void assert_follows(sj_policy policy, const Change *changes) {
    Net compiled = make_net(), eager = make_net();
    sj_function *function = function_with(train, &compiled, SJ_JIT_OPTIONS(.policy = policy));
    for (int compiles = 0; changes->name; changes++) {
        sj_data x = RANDOM("x", 4, 3);
        apply(&compiled, changes);
        apply(&eager, changes);
        ASSERT_OK(sj_call(function, &x, 1, NULL));
        ASSERT_OK(sj_evaluate(test_context(), train, &eager, &x, 1, NULL));
        compiles += changes->reason != NULL;
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), compiles, "%s",
                     sj_function_explain(function));
        if (changes->reason) ASSERT_REASON(function, changes->reason);
        const char *name;
        for (int i = 0; (name = sj_module_tensor_name(eager.model, i)); i++)
            assert_tensors_close(sj_module_tensor(compiled.model, name), sj_module_tensor(eager.model, name),
                                 1e-4, name);
    }
}

Test(guards, what_a_model_and_its_optimizer_change) {
    assert_follows(SJ_AUTO, (Change[]){{"lr", 0.1, "first call"},
                                       {"lr", 0.2},
                                       {"lr", 0},
                                       {"lr", 0.05},
                                       {"training", false, "training: was True, now False"},
                                       {"training", true},
                                       {"frozen", true, "requires_grad: was True, now False"},
                                       {"frozen", false},
                                       {"weight_decay", 0.5, "weight_decay: was 0.0, now 0.5"},
                                       {"weight_decay", 0.25},
                                       {"weight_decay", 0},
                                       {"momentum", 0.5, "momentum: was 0.0, now 0.5"},
                                       {"momentum", 0.9},
                                       {"momentum", 0},
                                       {0}});
}

Test(guards, static_hyperparameters) {
    assert_follows(SJ_STATIC, (Change[]){{"lr", 0.1, "first call"},
                                         {"lr", 0.2, "lr: was 0.1, now 0.2; it is static"},
                                         {"lr", 0.1},
                                         {"lr", 0.2},
                                         {0}});
}

static double vanish(int64_t step, int group, void *user) {
    return step % 3 ? 1.0 / (double)step : 0;
}

Test(guards, a_thousand_steps_of_any_scheduler_take_one_compile) {
    const struct {
        const char *kind;
        const sj_setting *settings;
    } schedules[] = {{"step", SJ_SETTINGS({"step_size", 2})},
                     {"multi_step", SJ_SETTINGS({"milestones", 5}, {"milestones", 50})},
                     {"exponential", SJ_SETTINGS({"gamma", 0.9})},
                     {"linear"},
                     {"constant"},
                     {"polynomial"},
                     {"cosine", SJ_SETTINGS({"T_max", 100})},
                     {"warm_restarts", SJ_SETTINGS({"T_0", 7})},
                     {"one_cycle", SJ_SETTINGS({"max_lr", 0.1}, {"total_steps", 1001})},
                     {"plateau"},
                     {NULL}};
    sj_data x = RANDOM("x", 4, 3);
    for (int i = 0; i < COUNT_OF(schedules); i++) {
        const char *kind = schedules[i].kind;
        Net net = make_net();
        ASSERT_OK(sj_optimizer_add_group(net.sgd, "*.bias", SJ_SETTINGS({"lr", 0.01})));
        sj_scheduler *scheduler = kind ? sj_scheduler_create(net.sgd, kind, schedules[i].settings)
                                       : sj_scheduler_callback(net.sgd, vanish, NULL);
        sj_function *function = function_with(train, &net, NULL);
        for (int step = 0; step < 1000; step++)
            if (sj_call(function, &x, 1, NULL) ||
                (same_string(kind, "plateau") ? sj_scheduler_report(scheduler, 1)
                                              : sj_scheduler_step(scheduler)))
                cr_assert_fail("%s", sj_last_error());
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1, "%s", sj_function_explain(function));
    }
}
