#include <stdio.h>
#include <stdlib.h>

#include "tools/bench/bench.h"

extern const Benchmark aot_benchmark, demo_benchmark, matmul_benchmark, guards_benchmark, peak_benchmark,
    recompiles_benchmark, loops_benchmark;

static const Benchmark *const benchmarks[] = {&peak_benchmark, &demo_benchmark,   &matmul_benchmark,
                                              &aot_benchmark,  &guards_benchmark, &recompiles_benchmark,
                                              &loops_benchmark};

static const Benchmark *benchmark_named(const char *name) {
    for (int i = 0; i < COUNT_OF(benchmarks); i++)
        if (same_string(benchmarks[i]->name, name)) return benchmarks[i];
    fprintf(stderr, "There is no benchmark '%s'. There are:\n", name);
    for (int i = 0; i < COUNT_OF(benchmarks); i++)
        fprintf(stderr, "  %-12s %s\n", benchmarks[i]->name, benchmarks[i]->summary);
    exit(2);
}

static sj_status run(const Benchmark *benchmark) {
    TRY_STATUS();
    printf("%s: %s\n", benchmark->name, benchmark->summary);
    sj_context *context = must_have(sj_context_create());
    DEFER(sj_context_destroy, context);
    benchmark->run(context);
    printf("\n");
    return SJ_OK;
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    setenv("STEPJIT_CACHE_DIR", "", true); // compile times are those of an empty cache
    for (int i = 1; i < argc; i++) benchmark_named(argv[i]);
    for (int i = 0; i < (argc > 1 ? argc - 1 : COUNT_OF(benchmarks)); i++)
        must(run(argc > 1 ? benchmark_named(argv[i + 1]) : benchmarks[i]));
    return 0;
}
