// stepjit stress
#include <jansson.h>
#include <string.h>

#include "tests/support/functions.h"

static json_t *report_of(Outcome outcome) {
    cr_assert(outcome.status == 0, "%s%s", outcome.out, outcome.err);
    json_t *report = json_loads(outcome.out, 0, NULL);
    cr_assert(report, "%s", outcome.out);
    keep_object((void (*)(void *))json_decref, report);
    return report;
}

static double number(const json_t *object, const char *key) {
    cr_assert(json_is_number(json_object_get(object, key)), "%s is missing", key);
    return json_number_value(json_object_get(object, key));
}

Test(stress, the_built_in_steps_pass_and_are_reported) {
    json_t *report = report_of(shell("stepjit stress --calls 200 --seed 1 --json")), *count;
    cr_assert(number(report, "calls") == 200 && number(report, "mismatches") == 0 &&
              number(report, "refused") < 20);
    cr_assert(number(report, "hit_rate") > 0.3 && number(report, "hit_rate") < 1);
    double by_reason = 0;
    const char *reason;
    json_object_foreach (json_object_get(report, "compiles_by_reason"), reason, count)
        by_reason += json_number_value(count);
    cr_assert_eq(by_reason, number(report, "compiles"));
    for (const char *const *key = (const char *[]){"compile_seconds", "call_seconds", NULL}; *key; key++) {
        const json_t *latency = json_object_get(report, *key);
        cr_assert(number(latency, "median") > 0 && number(latency, "median") <= number(latency, "p99"));
    }
    const json_t *readings = json_object_get(report, "memory"), *first = json_array_get(readings, 0),
                 *last = json_array_get(readings, json_array_size(readings) - 1);
    cr_assert(number(last, "calls") == 200 && number(last, "mappings") > 0);
    cr_assert_eq(number(report, "rss_growth_bytes"), number(last, "rss_bytes") - number(first, "rss_bytes"));
}

static void write_graph(void) {
    test_file("it's.fx", "def forward(self, a: \"f32[s0]\", b: \"f32[s0]\"):\n"
                         "    a = torch.ops.aten.add_.Tensor(a, 1)\n"
                         "    return torch.ops.aten.mul_.Tensor(a, b)\n");
}

Test(stress, each_policy_with_evictions_and_one_openmp_thread) {
    write_graph();
    double compiles[3];
    static const char *const policies[] = {"static", "auto", "dynamic"};
    for (int i = 0; i < COUNT_OF(policies); i++) {
        json_t *report = report_of(shell("OMP_THREAD_LIMIT=1 OMP_NUM_THREADS=4 stepjit stress *.fx --size "
                                         "s0=3000 --calls 40 --max-variants 3 --policy %s --json",
                                         policies[i]));
        compiles[i] = number(report, "compiles");
        cr_assert_eq(number(report, "evictions"), compiles[i] - 3);
    }
    cr_assert(compiles[0] > compiles[1] && compiles[0] > compiles[2]);
}

Test(stress, tells_how_to_see_a_mismatch_again) {
    test_file("it's.fx", "def forward(self, a: \"f32[s0, 64]\"):\n    return a.exp() @ a.t()\n");
    assert_succeeds(shell("stepjit stress *.fx --calls 20 --threads 1"));
    Outcome first = shell("stepjit stress *.fx --calls 20 --threads 1 --tolerance 1e-30");
    assert_exits(first, 1, "differ from the reference");
    Outcome again = shell("%s", strstr(first.err, "  stepjit stress"));
    cr_assert_eq(again.status, 1);
    cr_assert_str_eq(strstr(again.out, "mismatches"), strstr(first.out, "mismatches"));
    assert_contains(first.out, "the first is call ");
}

Test(stress, bad_usage) {
    assert_exits(shell("stepjit stress --policy lazy"), 2, "auto, static or dynamic");
    assert_exits(shell("stepjit stress --calls 0"), 2, "--calls");
    assert_exits(shell("stepjit stress --size s0=3"), 2, "needs a graph");
    assert_exits(shell("stepjit stress missing.fx"), 1, "missing.fx");
}
