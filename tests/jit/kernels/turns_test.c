// Loops that run as one kernel, against the reference evaluator, which calls the body for each turn.
#include "jit/kernels/routines.h"
#include "jit/runtime/function.h"
#include "tests/support/plans.h"

#define REALS(...) sj_data_tensor(random_tensor(SJ_F64, -1, 1, SIZES(__VA_ARGS__)))

typedef enum Kind {
    PLAIN,
    WITH_CONTEXT,
    GATED,
    SUMS_A_LOSS,
    ADDS_TO_ROWS,
    MAPS,
    MIXES_ROWS,
    COUNTS,
    KINDS
} Kind;

typedef struct Body {
    Kind kind;
    sj_value weight, context;
} Body;

// The state is a matrix and a second value, which most kinds pass on as it is.
TRACED(cell) {
    const Body *c = user;
    sj_value h = sj_item(args[0], 0), other = sj_item(args[0], 1), from_input = sj_matmul(args[1], c->weight);
    sj_value sums =
        c->kind == MAPS ? from_input : sj_add(sj_matmul(h, sj_transpose(c->weight, 0, 1)), from_input);
    if (c->kind == WITH_CONTEXT)
        sums = sj_add(sj_mul(sums, c->context), sj_op("aten.select.int", c->weight, 0, 0));
    if (c->kind == GATED)
        sums = sj_op("aten.cat",
                     sj_list(sj_sigmoid(sj_op("aten.slice.Tensor", sums, 1, 2)),
                             sj_op("aten.slice.Tensor", sj_op("aten.flip", h, sj_list(1)), 1, 0, 2)),
                     1);
    if (c->kind == MIXES_ROWS) sums = sj_sub(sums, sj_mean_over(sums, 0));
    if (c->kind == COUNTS) sums = sj_div(sums, other), other = sj_add(other, 1);
    h = sj_tanh(sj_mul(sums, 0.3));
    if (c->kind == SUMS_A_LOSS) other = sj_add(other, sj_sum(sj_mul(h, h)));
    if (c->kind == ADDS_TO_ROWS) other = sj_add(other, h);
    return sj_tuple(sj_tuple(h, other), sj_op("aten.sum.dim_IntList", sj_mul(h, args[1]), sj_list(1)));
}

// The arguments are the first state, the inputs, the weight and a context for each row.
static sj_value train(const sj_value *args, Kind kind) {
    sj_value leaves[4];
    for (int i = 0; i < COUNT_OF(leaves); i++) leaves[i] = sj_requires_grad(args[i]);
    Body body = {kind, leaves[2], leaves[3]};
    sj_value other = kind == SUMS_A_LOSS || kind == COUNTS ? sj_exp(sj_mean(leaves[3])) : leaves[3];
    sj_value result = sj_scan(cell, &body, sj_tuple(leaves[0], other), leaves[1]), last = sj_item(result, 0);
    sj_value loss = sj_add(sj_add(sj_sum(sj_exp(sj_item(last, 0))), sj_sum(sj_item(last, 1))),
                           sj_sum(sj_tanh(sj_item(result, 1))));
    return sj_tuple(result, sj_gradient(loss, sj_tuple(leaves[0], leaves[1], leaves[2], leaves[3])));
}

TRACED(step) {
    return train(args, *(const Kind *)user);
}

static Kind planned_kind;

TRACED(planned_step) {
    return train(args, planned_kind);
}

#define INPUTS(length, batch, width) \
    ARGS(REALS(batch, width), REALS(length, batch, width), REALS(width, width), REALS(batch, width))

Test(turns, each_direction_is_one_kernel) {
    for (planned_kind = PLAIN; planned_kind < KINDS; planned_kind++) {
        const Plan *plan = plan_of(planned_step, INPUTS(200, 24, 8));
        int loops = 0, in_blocks = 0;
        FOR_EACH (statement, plan->statements) {
            cr_assert_neq((*statement)->kind, STATEMENT_HOST, "kind %d", planned_kind);
            loops += (*statement)->body != NULL;
            in_blocks += (*statement)->body && sym_is((*statement)->body->rows, 24);
        }
        cr_assert_eq(loops, 2, "kind %d", planned_kind);
        if (planned_kind != SUMS_A_LOSS)
            cr_assert_eq(in_blocks, planned_kind < MIXES_ROWS ? 2 : 0, "kind %d", planned_kind);
    }
}

Test(turns, only_the_state_s_product_is_left_in_the_body) {
    planned_kind = PLAIN;
    const Plan *plan = plan_of(planned_step, INPUTS(200, 24, 8));
    FOR_EACH (statement, plan->statements) {
        if (!(*statement)->body) continue;
        int products = 0;
        FOR_EACH (kernel, (*statement)->body->kernels)
            products += (*kernel)->statements.items[0]->routine == &product_routine;
        cr_assert_eq(products, 1);
    }
}

// Outside the loops: the inputs' product, the inputs' gradient, and the weight's two gradients.
Test(turns, the_gradient_computes_no_product_of_the_forward_loop_again) {
    planned_kind = PLAIN;
    int products = 0;
    const Plan *plan = plan_of(planned_step, INPUTS(200, 24, 8));
    FOR_EACH (statement, plan->statements) products += (*statement)->routine == &product_routine;
    cr_assert_eq(products, 4);
}

// It changes the halves of its sums in place, as PyTorch's cells do with their gates.
TRACED(halving_cell) {
    sj_value sums = sj_add(sj_matmul(args[0], *(const sj_value *)user), args[1]);
    sj_value left = sj_op("aten.slice.Tensor", sums, 1, 0, 4),
             right = sj_op("aten.slice.Tensor", sums, 1, 4, 8);
    sj_op("aten.mul_.Tensor", sums, 0.5);
    sj_op("aten.sigmoid_", left);
    return sj_tuple(sj_tanh(sums), sj_mul(left, right));
}

TRACED(halving) {
    return sj_scan(halving_cell, (void *)&args[2], args[0], args[1]);
}

Test(turns, writes_through_views_keep_the_rows_apart) {
    int in_blocks = 0;
    const Plan *plan = plan_of(halving, INPUTS(70, 24, 8));
    FOR_EACH (statement, plan->statements)
        in_blocks += (*statement)->body && sym_is((*statement)->body->rows, 24);
    cr_assert_eq(in_blocks, 1);
    assert_matches_reference(test_function(halving, NULL, NULL, 2, false), INPUTS(70, 19, 8), 1e-10);
}

Test(turns, give_the_results_of_the_reference) {
    for (Kind kind = PLAIN; kind < KINDS; kind++) {
        assert_matches_reference(test_function(step, &kind, NULL, 3, false), INPUTS(66, 19, 5), 1e-10);
        assert_matches_reference(test_function(step, &kind, NULL, 2, false), INPUTS(65, 1, 6), 1e-10);
        assert_matches_reference(test_function(step, &kind, NULL, 2, false), INPUTS(65, 4, 4), 1e-10);
    }
}

Test(turns, on_every_cpu_and_thread_count) {
    assert_compiles(step, &(Kind){WITH_CONTEXT}, INPUTS(65, 21, 37), 1e-10);
    assert_cores_change_nothing(step, &(Kind){GATED}, INPUTS(65, 50, 9));
}

Test(turns, one_variant_serves_all_lengths_and_batches) {
    static const int64_t sizes[][2] = {{5, 3}, {1, 20}, {0, 4}, {90, 8}, {7, 0}, {2, 33}};
    sj_function *function = test_function(step, &(Kind){WITH_CONTEXT}, NULL, 3, true);
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_matches_reference(function, INPUTS(sizes[i][0], sizes[i][1], 7), 1e-10);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1, "%s", sj_function_explain(function));
}

// `user` is the dimension of the inputs that a mask selects along.
TRACED(selective_step) {
    int dim = *(const int *)user;
    sj_value mask = sj_op("aten.gt.Scalar", sj_op("aten.sum.dim_IntList", args[1], sj_list(1 - dim, 2)), 0);
    sj_value rows = sj_list(mask),
             inputs = sj_op("aten.index.Tensor", args[1], dim ? sj_list(sj_none(), mask) : rows);
    if (!dim) return train((sj_value[]){args[0], inputs, args[2], args[3]}, WITH_CONTEXT);
    return train((sj_value[]){sj_op("aten.index.Tensor", args[0], rows), inputs, args[2],
                              sj_op("aten.index.Tensor", args[3], rows)},
                 WITH_CONTEXT);
}

Test(turns, their_number_and_their_rows_may_depend_on_data) {
    for (int dim = 0; dim < 2; dim++) {
        sj_function *function = test_function(selective_step, &dim, NULL, 2, false);
        for (int i = 0; i < 3; i++) assert_matches_reference(function, INPUTS(70, 30, 6), 1e-10);
        cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
    }
}
