// The FMA peak, from a loop that the compiler's own back end generates.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "jit/llvm/linker.h"
#include "jit/ssa/builder.h"
#include "tools/bench/bench.h"

enum { CHAINS = 12, ROUNDS = 100000 }; // enough chains to hide the latency of two FMA units

struct Peak {
    void (*loop)(float *data);
    int lanes;
};

static void generate(Module *module, int lanes) {
    Function *f = function_begin(module, "loop", VOID);
    f->is_entry = f->is_hot = true;
    SsaType vector = {F32, lanes};
    Ref data = ssa_parameter(f, PTR), factor = ssa_load(vector, data, NULL);
    Mutable *sums[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        sums[i] = ssa_mutable(ssa_load(vector, ssa_at(data, i * lanes, F32), NULL));
    SSA_FOR (round, ssa_index(f, 0), ROUNDS, 1)
        for (int i = 0; i < CHAINS; i++) ssa_set(sums[i], ssa_fma(ssa_get(sums[i]), factor, factor));
    for (int i = 0; i < CHAINS; i++) ssa_store(ssa_get(sums[i]), ssa_at(data, i * lanes, F32), NULL);
    function_finish(f);
}

Peak *peak_create(Arena *arena, sj_context *context) {
    Target target = target_for_jit(arena, getenv("STEPJIT_CPU"));
    int lanes = target.isa.vector_bytes / (int)sizeof(float);
    Module module = {arena};
    generate(&module, lanes);
    Objects objects = backend_compile(arena, &module, &target, "peak", 1);
    Library *library = library_load(context, "peak", &objects);
    ARENA_OWN(arena, library_release, library);
    return NEW(arena, Peak, (void (*)(float *))library_entry(library, "loop"), lanes);
}

void peak_run(void *peak) {
#pragma omp parallel
    {
        float data[CHAINS * MAX_LANES];
        for (int i = 0; i < COUNT_OF(data); i++) data[i] = 0.3F;
        ((const Peak *)peak)->loop(data);
    }
}

double peak_flops(const Peak *peak) {
    return 2.0 * CHAINS * ROUNDS * peak->lanes * omp_get_max_threads();
}

static void run(sj_context *context) {
    SCRATCH_ARENA(arena);
    Peak *peak = peak_create(arena, context);
    Timed timed = {peak_run, peak};
    time_side_by_side(&timed, 1, 0.2);
    printf("  %.1f GFLOP/s on %d threads\n", 1e-9 * peak_flops(peak) / timed.seconds, omp_get_max_threads());
}

const Benchmark peak_benchmark = {"peak", "f32 multiply-adds in registers", run};
