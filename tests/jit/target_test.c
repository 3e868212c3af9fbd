// The description of a machine: its tables, what is detected, and what depends on it.
#include <limits.h>
#include <string.h>

#include "jit/llvm/backend.h"
#include "jit/runtime/function.h"
#include "jit/target/host.h"
#include "tests/support/exported.h"

#define LIST(variable, llvm_name) &(variable),
static const Architecture *const architectures[] = {FOR_ARCHITECTURES(LIST)};

Test(target, every_row_is_complete) {
    for (int i = 0; i < COUNT_OF(architectures); i++) {
        for (const Cpu *cpu = architectures[i]->cpus; cpu->name; cpu++) {
            Core core = cpu->core;
            cr_assert(core.l1_bytes > 0 && core.l2_bytes >= core.l1_bytes, "%s", cpu->name);
            cr_assert(core.fma_units > 0 && core.fma_latency > 0, "%s", cpu->name);
        }
        for (const Platform *platform = architectures[i]->platforms; platform->names; platform++) {
            const char *name =
                format(test_arena(), "%.*s", (int)strcspn(platform->names, " "), platform->names);
            Targets targets = targets_for_export(test_arena(), name, platform->baseline);
            cr_assert(targets.count == 1 && targets.items[0].platform == platform, "%s", name);
            cr_assert_eq(target_baseline(targets.items).cpu, targets.items[0].cpu);
        }
    }
}

static int quota_of(const char *membership) {
    return cgroup_cores(test_file("membership", membership), test_folder());
}

Test(target, the_tightest_quota_of_any_ancestor_counts) {
    assert_succeeds(shell("mkdir -p pod/box/task free cpu/old"));
    test_file("pod/cpu.max", "250000 100000\n");
    test_file("pod/box/cpu.max", "800000 100000\n");
    test_file("pod/box/task/cpu.max", "max 100000\n");
    test_file("free/cpu.max", "max 100000\n");
    cr_assert_eq(quota_of("0::/pod/box/task\n"), 3);
    cr_assert_eq(quota_of("0::/free\n"), INT_MAX);

    test_file("cpu/cpu.cfs_quota_us", "-1\n");
    test_file("cpu/old/cpu.cfs_quota_us", "200000\n");
    test_file("cpu/old/cpu.cfs_period_us", "50000\n");
    cr_assert_eq(quota_of("5:cpuset:/old\n4:cpu,cpuacct:/\n"), INT_MAX);
    cr_assert_eq(quota_of("5:cpuset:/\n4:cpu,cpuacct:/old\n0::/free\n"), 4);

    // A container sees its own cgroup as the root, under a path that it cannot follow.
    test_file("cpu.max", "600000 100000\n");
    cr_assert_eq(quota_of("0::/elsewhere/container\n"), 6);
    cr_assert_eq(cgroup_cores(test_path("missing"), test_folder()), INT_MAX);
}

Test(target, only_amd_multiplies_bf16_in_pairs) {
    cr_assert(target_named(test_arena(), "znver4").isa.has_bf16_dots);
    cr_assert_not(target_named(test_arena(), "sapphirerapids").isa.has_bf16_dots);
}

Test(target, tuning_is_part_of_what_names_code) {
    Target intel = target_named(test_arena(), "haswell"), amd = target_named(test_arena(), "znver3");
    cr_assert_str_neq(backend_settings(test_arena(), &intel), backend_settings(test_arena(), &amd));
}

TRACED(layer) {
    return sj_op("aten.mm.default", args[0], args[1]);
}

Test(target, an_export_for_a_named_cpu_ignores_the_hosts_cores) {
    sj_data x = sj_data_named("x", sj_data_tensor(random_tensor(SJ_F32, 0, 1, SIZES(256, 512)))),
            w = sj_data_named("w", sj_data_tensor(random_tensor(SJ_F32, 0, 1, SIZES(512, 256))));
    for (int cores = 2; cores <= 64; cores *= 32) {
        sj_function *function = function_to_export(layer, NULL);
        function->target = target_for_jit(test_arena(), function->target.platform->baseline);
        function->target.cores = cores;
        ASSERT_OK(sj_export(function, test_path("step.o"), ARGS(x, w), NULL));
        assert_succeeds(shell("cat step.o step.h >%d", cores));
    }
    assert_succeeds(shell("cmp 2 64"));
}
