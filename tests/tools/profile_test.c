#include <jansson.h>

#include "jit/runtime/function.h"
#include "tests/support/program.h"
#include "tests/support/support.h"

Test(profile, lists_kernels_with_their_lines_and_writes_a_trace) {
    test_file("g",
              "def f(x: f32[64, 32], w: f32[32, 48]):\n y = torch.ops.aten.mm.default(x, w)\n return y + 1");
    const char *table = assert_succeeds(shell("stepjit run g --profile --trace t.json"));
    assert_contains(table, "26624  product+add [64, 48]  g:2: mm"); // the bytes of x, w and the result

    json_t *trace = json_load_file(test_path("t.json"), 0, NULL);
    const char *name = NULL, *source = NULL;
    double duration = -1;
    cr_assert_eq(json_unpack(trace, "{s:[{s:s, s:F, s:{s:s}}]}", "traceEvents", "name", &name, "dur",
                             &duration, "args", "source", &source),
                 0);
    cr_assert_str_eq(name, "product+add [64, 48]");
    cr_assert_str_eq(source, "g:2: mm");
    cr_assert_geq(duration, 0);
    json_decref(trace);
}

static sj_value square(sj_trace *t, const sj_value *args, void *user) {
    return sj_mul(args[0], args[0]);
}

Test(profile, gives_the_mean_work_where_sizes_vary) {
    sj_function *step = sj_jit(test_context(), square, NULL, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC));
    step->profile = profile_create(test_arena(), false);
    for (int64_t size = 100; size <= 300; size += 100) {
        sj_data x = sj_data_tensor(sj_tensor_create(SJ_F32, 1, &size)), result;
        ASSERT_OK(sj_call(step, &x, 1, &result));
        sj_data_release(&result);
        sj_data_release(&x);
    }
    Text table = {test_arena()};
    profile_print(&table, step->profile);
    assert_contains(text_string(&table), " 1600  mul [100..300]"); // 200 elements are read and written
    sj_function_destroy(step);
}
