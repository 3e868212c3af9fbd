// Autograd against finite differences.
#include <math.h>

#include "tests/support/support.h"

typedef struct Probe {
    sj_traced_fn *fn;
    void *user;
    sj_tensor *weights;
    int arg; // to differentiate by; negative for the weighted sum itself
} Probe;

TRACED(probe_step) {
    Probe *probe = user;
    sj_value total = sj_sum(sj_mul(probe->fn(t, args, probe->user), probe->weights));
    return probe->arg < 0 ? total : sj_gradient(total, args[probe->arg]);
}

static sj_tensor *run(sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    sj_data result;
    ASSERT_OK(sj_evaluate(test_context(), fn, user, args, count, &result));
    return result.kind == SJ_KIND_TENSOR ? keep(result.tensor) : NULL;
}

static double central_difference(Probe probe, const sj_data *args, int count, int64_t position) {
    const double step = 1e-6;
    sj_tensor *x = args[probe.arg].tensor;
    double middle = sj_tensor_get(x, position), sides[2];
    probe.arg = -1;
    for (int side = 0; side < 2; side++) {
        sj_tensor_set(x, position, side ? middle + step : middle - step);
        sides[side] = sj_tensor_get(run(probe_step, &probe, args, count), 0);
    }
    sj_tensor_set(x, position, middle);
    return (sides[1] - sides[0]) / (2 * step);
}

static bool is_differentiable(const sj_data *arg) {
    return arg->kind == SJ_KIND_TENSOR && sj_tensor_dtype(arg->tensor) == SJ_F64;
}

void assert_gradients(sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    for (int i = 0; i < count; i++)
        if (is_differentiable(&args[i])) sj_tensor_set_requires_grad(args[i].tensor, true);
    sj_tensor *result = run(fn, user, args, count);
    Probe probe = {fn, user, random_tensor(SJ_F64, -1, 1, sj_tensor_rank(result), sj_tensor_sizes(result))};
    for (probe.arg = 0; probe.arg < count; probe.arg++) {
        if (!is_differentiable(&args[probe.arg])) continue;
        sj_tensor *gradient = run(probe_step, &probe, args, count);
        for (int64_t i = 0; i < sj_tensor_numel(args[probe.arg].tensor); i++) {
            double expected = central_difference(probe, args, count, i),
                   actual = gradient ? sj_tensor_get(gradient, i) : 0;
            if (!(fabs(actual - expected) <= 1e-6 * (1 + fabs(expected))))
                cr_assert_fail("argument %d, element %ld: gradient %.10g, differences %.10g", probe.arg,
                               (long)i, actual, expected);
        }
    }
}
