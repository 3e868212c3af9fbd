// The optimizer operators at their edges. The numbers written out here are those of torch.optim.
#include <math.h>

#include "tests/lib/train/cases.h"

static sj_data scalar(double value) {
    return sj_data_tensor(tensor_of(SJ_F32, SCALAR, &value));
}

static void assert_near(sj_data actual, double expected) {
    double value = sj_tensor_get(actual.tensor, 0);
    cr_assert(fabs(value - expected) <= 1e-5 * fabs(expected), "%.9g is not %.9g", value, expected);
}

// The arguments are a parameter, its gradient, two moments and a count. `user` lists them once or twice.
static sj_value listed(const int *times, sj_value x) {
    return *times == 1 ? sj_list(x) : sj_list(x, x);
}

TRACED(adam) {
    sj_value lists[5];
    for (int i = 0; i < 5; i++) lists[i] = listed(user, args[i]);
    return sj_op("stepjit.adam_", lists[0], lists[1], lists[2], lists[3],
                 sj_nest_at(SJ_HERE, SJ_KIND_LIST, NULL, 0), lists[4], sj_named("lr", 0.1));
}

TRACED(sgd) {
    sj_value lists[4];
    for (int i = 0; i < 4; i++) lists[i] = listed(user, args[i]);
    return sj_op("stepjit.sgd_", lists[0], lists[1], lists[2], lists[3], sj_named("lr", 0.1),
                 sj_named("momentum", 0.9));
}

Test(rules, adam_takes_a_gradient_whose_square_overflows) {
    for (Executor executor = EAGER; executor <= COMPILED; executor++) {
        const sj_data args[] = {scalar(1), scalar(3e19), scalar(0), scalar(0), scalar(0)};
        step_run(&(Step){executor, adam, &(int){1}}, args, 5);
        assert_near(args[0], 0.9);
        assert_near(args[3], 9e35);
    }
}

Test(rules, adam_updates_a_parameter_as_often_as_it_is_listed) {
    for (Executor executor = EAGER; executor <= COMPILED; executor++) {
        const sj_data args[] = {scalar(1), scalar(2), scalar(0), scalar(0), scalar(0)};
        step_run(&(Step){executor, adam, &(int){2}}, args, 5);
        assert_near(args[0], 0.8);
        assert_near(args[2], 0.38);
        assert_near(args[4], 2);
    }
}

// In its first step, torch.optim.SGD starts the buffer from the gradient both times.
Test(rules, sgd_updates_a_parameter_as_often_as_it_is_listed) {
    for (Executor executor = EAGER; executor <= COMPILED; executor++) {
        const sj_data args[] = {scalar(1), scalar(1), scalar(0), scalar(0)};
        Step step = {executor, sgd, &(int){2}};
        step_run(&step, args, 4);
        assert_near(args[0], 0.8);
        assert_near(args[2], 1);
        step_run(&step, args, 4);
        assert_near(args[0], 0.339);
        assert_near(args[2], 2.71);
    }
}
