// The demo's step as an exported object, against the JIT. workloads/exported.py does the same from PyTorch.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/file.h"
#include "tools/bench/bench.h"

static void remove_file(const char *path) {
    remove(path);
}

static void run(sj_context *context) {
    SCRATCH_ARENA(arena);
    char *folder = arena_string(arena, "/tmp/stepjit-bench-XXXXXX");
    REQUIRE(mkdtemp(folder), SJ_ERROR_IO, "cannot make %s", folder);
    const char *const files[] = {"", "step.o", "step.h", "step.safetensors", "shim.so"};
    for (int i = 0; i < COUNT_OF(files); i++)
        ARENA_OWN(arena, remove_file, (char *)format(arena, "%s/%s", folder, files[i]));

    Call call = demo_call(arena, context);
    const sj_data args[] = {sj_data_named("batch0", call.args[0]), sj_data_named("batch1", call.args[1])};
    const char *object = format(arena, "%s/step.o", folder);
    must(sj_export(call.function, object, args, COUNT_OF(args), NULL));
    const char *command =
        format(arena,
               "cd %s && cc -O2 -fopenmp -fPIC -shared -I. -DSTATE='\"%s/step.safetensors\"' "
               "'" BENCH_DIRECTORY "/exported/shim.c' step.o -o shim.so",
               folder, folder);
    REQUIRE(system(command) == 0, SJ_ERROR_IO, "this failed: %s", command);
    void *shim = dlopen(format(arena, "%s/shim.so", folder), RTLD_NOW);
    REQUIRE(shim, SJ_ERROR_IO, "%s", dlerror());
    void (*start)(const void *, const void *) = dlsym(shim, "start");
    start(sj_tensor_data(args[0].tensor), sj_tensor_data(args[1].tensor));

    call_run(&call);
    Timed timed[] = {{call_run, &call}, {dlsym(shim, "run")}};
    time_side_by_side(timed, COUNT_OF(timed), 3);
    printf("  object: %.1f KB\n", 1e-3 * (double)file_read(arena, object).size);
    printf("  step: %.0f microseconds, %.3f times the JIT's %.0f\n", 1e6 * timed[1].seconds,
           timed[1].seconds / timed[0].seconds, 1e6 * timed[0].seconds);
}

const Benchmark aot_benchmark = {"aot", "the demo's step exported as an object, against the JIT", run};
