// The inline elementary functions against the C library's in long double, on every CPU.
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/containers.h"
#include "tests/support/compiled.h"
#include "tools/ulps/exact.h"

// A quotient of f32 sines is worst as the tangent of 3.2e37. The last is the f64 that lies closest to a
// multiple of pi / 2.
static const double edges[] = {0,
                               0.5,
                               1,
                               1.5,
                               2,
                               3,
                               8,
                               0x1p23 + 1,
                               0x1p52 + 1,
                               FLT_TRUE_MIN,
                               FLT_MIN,
                               FLT_MAX,
                               DBL_TRUE_MIN,
                               DBL_MIN,
                               DBL_MAX,
                               88.72,
                               3.20328639e+37F,
                               709.78,
                               INFINITY,
                               NAN,
                               0x1.6ac5b262ca1ffp849};
enum { EDGE_COUNT = 2 * COUNT_OF(edges) };

static double edge(int64_t index) {
    return index % 2 ? -edges[index % EDGE_COUNT / 2] : edges[index % EDGE_COUNT / 2];
}

static double sample(const Elementary *function, sj_dtype dtype) {
    double unit = random_uniform(-1, 1);
    int exponents = dtype == SJ_F32 ? FLT_MAX_EXP : DBL_MAX_EXP;
    switch (random_below(6)) {
    case 0: return ldexp(unit, (int)random_below(2 * exponents + 50) - exponents - 49);
    case 1: return ldexp(unit * function->reach, -(int)random_below(24));
    case 2: return 1 + ldexp(unit, -(int)random_below(50));
    case 3: return round(unit * function->reach) * (random_below(2) ? M_PI_2 : 0.5);
    case 4: return unit * 2;
    default: return unit * function->reach;
    }
}

static void check_function(const Elementary *function, sj_dtype dtype, int64_t count) {
    sj_tensor *x = sj_tensor_create(dtype, 1, &count), *y = sj_tensor_create(dtype, 1, &count);
    long double *exact = malloc(count * sizeof *exact);
    for (int64_t i = 0; i < count; i++) {
        bool is_edge = i < EDGE_COUNT * EDGE_COUNT;
        sj_tensor_set(x, i, is_edge ? edge(i) : sample(function, dtype));
        sj_tensor_set(y, i, is_edge ? edge(i / EDGE_COUNT) : sample(function, dtype));
        // Powers near the ends of the range are the hardest.
        if (!is_edge && function->binary == powl && i % 2)
            sj_tensor_set(y, i,
                          random_uniform(-1, 1) * (dtype == SJ_F32 ? 100 : 740) / log(sj_tensor_get(x, i)));
        exact[i] = function->binary ? function->binary(sj_tensor_get(x, i), sj_tensor_get(y, i))
                                    : function->unary(sj_tensor_get(x, i));
    }
    for (const char *const *cpu = runnable_cpus(); *cpu; cpu++) {
        sj_data result;
        ASSERT_OK(sj_call(test_function(elementary_apply, (void *)function, *cpu, 1, false),
                          ARGS(sj_data_tensor(x), sj_data_tensor(y)), &result));
        double worst = 0;
        int64_t where = 0;
        for (int64_t i = 0; i < count; i++) {
            double error = ulps_between(sj_tensor_get(result.tensor, i), exact[i], dtype);
            if (error > worst) where = i, worst = error;
        }
        cr_log_info("%s %s %s: %.2f ulp", function->name, sj_dtype_name(dtype), *cpu, worst);
        cr_expect(worst <= function->ulps, "%s(%a, %a) in %s on %s is %a, not %La: %.2f ulp", function->name,
                  sj_tensor_get(x, where), sj_tensor_get(y, where), sj_dtype_name(dtype), *cpu,
                  sj_tensor_get(result.tensor, where), exact[where], worst);
        sj_data_release(&result);
    }
    free(exact);
    sj_tensor_release(x);
    sj_tensor_release(y);
}

// --verbose prints the largest errors.
Test(math, is_within_4_ulp) {
    int64_t count = getenv("STEPJIT_THOROUGH") ? 1 << 20 : 1 << 14;
    for (int i = 0; i < elementary_count; i++) {
        if (getenv("STEPJIT_OPERATORS") && !strstr(elementaries[i].name, getenv("STEPJIT_OPERATORS")))
            continue;
        check_function(&elementaries[i], SJ_F32, count);
        check_function(&elementaries[i], SJ_F64, count);
    }
}
