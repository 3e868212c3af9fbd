#include <jansson.h>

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
