// When a change recompiles, and what is said of it.
#include "tests/support/functions.h"

#define NUMBER(name, value) sj_data_named(name, sj_data_float(value))

TRACED(scale) {
    return sj_mul(args[0], args[1]);
}

TRACED(batch_loss) {
    sj_value x = sj_requires_grad(args[0]), loss = sj_cross_entropy(sj_matmul(x, (sj_tensor *)user), args[1]);
    return sj_tuple(loss, sj_gradient(loss, x));
}

static sj_data labels(int64_t count) {
    return sj_data_named("y", sj_data_tensor(random_tensor(SJ_I64, 0, 3, SIZES(count))));
}

Test(policy, batch_sizes_from_0_to_512_take_two_compiles) {
    static const int64_t openings[][2] = {{128, 96}, {0, 1}, {1, 0}, {512, 1}, {4, 3}};
    sj_tensor *weight = random_tensor(SJ_F32, -1, 1, SIZES(4, 3));
    for (int i = 0; i < COUNT_OF(openings); i++) {
        sj_function *function = function_with(batch_loss, weight, NULL);
        for (int call = 0; call < 20; call++) {
            int64_t batch = call < 2 ? openings[i][call] : call < 5 ? call - 2 : random_below(513);
            ASSERT_CALL(function, call ? 2 : 1, RANDOM("x", batch, 4), labels(batch));
        }
    }
}

TRACED(attend) {
    return sj_op("aten.scaled_dot_product_attention", args[0], args[0], args[0], sj_named("is_causal", true));
}

Test(policy, batch_and_length_take_three_compiles) {
    sj_function *function = function_with(attend, NULL, NULL);
    ASSERT_CALL(function, 1, RANDOM("x", 2, 2, 5, 4));
    ASSERT_CALL(function, 2, RANDOM("x", 3, 2, 5, 4));
    for (int i = 0; i < 30; i++)
        ASSERT_CALL(function, 3, RANDOM("x", 1 + random_below(6), 2, i ? 1 + random_below(20) : 7, 4));
}

Test(policy, a_sliding_window_takes_one_compile) {
    sj_tensor *buffer = random_tensor(SJ_F32, -2, 2, SIZES(40, 50));
    for (sj_policy policy = SJ_AUTO; policy <= SJ_DYNAMIC; policy++) {
        sj_function *function = function_with(scale, NULL, SJ_JIT_OPTIONS(.policy = policy));
        for (int at = 0; at < 30; at++)
            ASSERT_CALL(
                function, 1,
                sj_data_tensor(keep(sj_tensor_view(buffer, SIZES(8, 9), (int64_t[]){50, 1}, 51 * at))),
                sj_data_int(2));
    }
}

Test(policy, static_recompiles_for_new_values_alone) {
    sj_function *function = function_with(scale, NULL, SJ_JIT_OPTIONS(.policy = SJ_STATIC));
    for (int i = 0; i < 8; i++)
        ASSERT_CALL(function, MIN(i + 1, 4), RANDOM("x", 3 + i % 2), NUMBER("k", i % 4 < 2 ? 0.5 : 2));
    ASSERT_REASON(function, "; it is static");
}

Test(policy, dynamic_never_recompiles) {
    sj_function *function = function_with(scale, NULL, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC));
    for (int i = 0; i < 8; i++) ASSERT_CALL(function, 1, RANDOM("x", i, 9 - i), NUMBER("k", i));
}

Test(policy, each_size_and_number_may_have_its_own) {
    sj_function *function = function_with(scale, NULL, SJ_JIT_OPTIONS(.policy = SJ_STATIC));
    ASSERT_OK(sj_function_set_policy(function, "x", -2, SJ_DYNAMIC));
    ASSERT_OK(sj_function_set_policy(function, "k*", SJ_WHOLE_INPUT, SJ_AUTO));
    ASSERT_CALL(function, 1, RANDOM("x", 2, 3), NUMBER("k", 1));
    ASSERT_CALL(function, 1, RANDOM("x", 5, 3), NUMBER("k", 1));
    ASSERT_CALL(function, 2, RANDOM("x", 5, 3), NUMBER("k", 2));
    ASSERT_CALL(function, 2, RANDOM("x", 6, 3), NUMBER("k", 3));
    ASSERT_CALL(function, 3, RANDOM("x", 6, 4), NUMBER("k", 4));
    ASSERT_CALL(function, 4, RANDOM("x", 6, 5), NUMBER("k", 5));
}

Test(policy, a_rule_that_matches_nothing_warns_once) {
    const char *log = capture_log("");
    sj_function *function = function_with(scale, NULL, NULL);
    ASSERT_OK(sj_function_set_policy(function, "typo", 0, SJ_DYNAMIC));
    for (int i = 1; i <= 2; i++) ASSERT_CALL(function, i, RANDOM("x", i), NUMBER("k", 1));
    cr_assert_eq(count_pieces(log, "the policy for 'typo' matches no"), 1, "%s", log);
}

TRACED(fold) {
    return sj_add(sj_sum_over(sj_reshape(args[0], -1, 4), 1), sj_sum(args[1]));
}

Test(policy, declarations_hold_and_spare_recompiles) {
    sj_function *function = function_with(fold, NULL, NULL);
    ASSERT_OK(sj_function_declare(function, "[xy]", 0,
                                  SJ_DIMENSION(.name = "batch", .min = 8, .max = 32, .multiple_of = 4)));
    for (int n = 8; n <= 32; n += 4) ASSERT_CALL(function, 1, RANDOM("x", n), RANDOM("y", n));
    assert_contains(keep_text(sj_function_explain(function)), "batch");
    static const struct {
        int64_t x, y;
        const char *message;
    } broken[] = {
        {4, 4, "x.size(0) is 4, but batch was declared to be at least 8"},
        {36, 36, "x.size(0) is 36, but batch was declared to be at most 32"},
        {10, 10, "x.size(0) is 10, but batch was declared to be a multiple of 4"},
        {8, 9, "y.size(0) is 9, but batch was declared to be a multiple of 4"},
        {8, 12, "x.size(0) is 8 and y.size(0) is 12, but both are batch"},
    };
    for (int i = 0; i < COUNT_OF(broken); i++)
        assert_fails(sj_call(function, ARGS(RANDOM("x", broken[i].x), RANDOM("y", broken[i].y)), NULL),
                     SJ_ERROR_SHAPE, broken[i].message);
    ASSERT_CALL(function, 1, RANDOM("x", 16), RANDOM("y", 16));
}

Test(policy, nonsense_is_refused) {
    sj_function *function = function_with(scale, NULL, NULL);
    assert_fails(sj_function_declare(function, "x", 0, SJ_DIMENSION(.min = 5, .max = 4)), SJ_ERROR_ARGUMENT,
                 "no size lies");
    assert_fails(sj_function_declare(function, "x", 0, SJ_DIMENSION(.min = 5, .max = 7, .multiple_of = 4)),
                 SJ_ERROR_ARGUMENT, "multiple of 4");
    assert_fails(sj_function_set_policy(function, "x", 99, SJ_STATIC), SJ_ERROR_ARGUMENT,
                 "no tensor has a dimension 99");
    assert_fails(sj_function_set_policy(function, "x", 0, 7), SJ_ERROR_ARGUMENT, "7 is no policy");
    assert_fails(sj_function_set_policy(NULL, "x", 0, SJ_AUTO), SJ_ERROR_ARGUMENT, "NULL");
    cr_assert_null(sj_jit(test_context(), scale, NULL, SJ_JIT_OPTIONS(.max_variants = -1)));
    cr_assert_null(sj_function_reason(function, 0));
}

Test(policy, a_failed_call_teaches_nothing) {
    sj_function *function = function_with(scale, NULL, NULL);
    ASSERT_CALL(function, 1, RANDOM("x", 3), RANDOM("y", 3));
    cr_assert_eq(sj_call(function, ARGS(RANDOM("x", 4), RANDOM("y", 3)), NULL), SJ_ERROR_SHAPE);
    ASSERT_CALL(function, 2, RANDOM("x", 3), RANDOM("y", 1));
    cr_assert_eq(count_pieces(keep_text(sj_function_explain(function)), "x: f32[3]\n"), 2);
}

Test(policy, a_reason_names_the_change_and_the_call) {
    const char *log = capture_log("recompiles");
    sj_function *function = function_with(scale, NULL, SJ_JIT_OPTIONS(.name = "train"));
    for (int64_t batch = 128; batch >= 96; batch -= 32)
        ASSERT_OK(sj_call_at(sj_site_at("train.c", 41), function, ARGS(RANDOM("x", batch, 2), NUMBER("k", 1)),
                             NULL));
    cr_assert_str_eq(log, "[recompiles] train: x.size(0): was 128, now 96; now dynamic (train.c:41)\n");
    cr_assert_str_eq(keep_text(sj_function_reason(function, 0)), "first call (train.c:41)");
    cr_assert_str_eq(keep_text(sj_function_reason(function, 1)),
                     "x.size(0): was 128, now 96; now dynamic (train.c:41)");
    assert_contains(keep_text(sj_function_explain(function)),
                    "variant 1 holds for\n  x: f32[x.size(0), 2]\n  k: Sym(1.0)\n");
}

TRACED(read_length) {
    return sj_mul(args[0], sj_read_int(sj_size(args[0], 0)));
}

Test(policy, endless_recompiles_warn_once_and_name_the_culprit) {
    const char *log = capture_log("");
    sj_function *function = function_with(read_length, NULL, SJ_JIT_OPTIONS(.recompile_limit = 3));
    for (int n = 1; n <= 7; n++) {
        ASSERT_CALL(function, n, RANDOM("x", n));
        cr_assert_eq(count_pieces(log, "keeps recompiling"), n > 4);
    }
    assert_contains(log, "3 of them for x.size(0)");
    assert_contains(log, "policy_test.c:");
    ASSERT_REASON(function, "relies on `x.size(0) == 6`");
}

Test(policy, the_limit_can_be_an_error) {
    sj_function *function =
        function_with(read_length, NULL, SJ_JIT_OPTIONS(.recompile_limit = 2, .fail_at_limit = true));
    for (int n = 1; n <= 3; n++) ASSERT_CALL(function, n, RANDOM("x", n));
    for (int n = 4; n <= 5; n++)
        assert_fails(sj_call(function, ARGS(RANDOM("x", n)), NULL), SJ_ERROR_UNSUPPORTED,
                     "2 of them for x.size(0)");
    ASSERT_CALL(function, 3, RANDOM("x", 2));
}
