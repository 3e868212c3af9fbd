// What guards and recompiles cost: a hit, a dynamic size, a warm disk cache, and memory over many recompiles.
#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "jit/stress/storm.h"
#include "lib/base/file.h"
#include "tools/bench/bench.h"

enum { MOST_LAYERS = 3 };

typedef struct Mlp {
    sj_module *layers[MOST_LAYERS];
    int count;
    sj_optimizer *optimizer;
} Mlp;

static Mlp *mlp_create(Arena *arena, sj_context *context, const int64_t *widths, int count,
                       const char *optimizer) {
    sj_module *model = must_have(sj_model_create(context));
    ARENA_OWN(arena, sj_model_destroy, model);
    Mlp *mlp = NEW(arena, Mlp, .count = count);
    for (int i = 0; i < count; i++)
        mlp->layers[i] =
            must_have(sj_add_linear(model, format(arena, "layer%d", i), widths[i], widths[i + 1], NULL));
    mlp->optimizer = must_have(sj_optimizer_create(model, optimizer, SJ_SETTINGS({"lr", 1e-7})));
    return mlp;
}

static sj_value tiny_step(sj_trace *t, const sj_value *args, void *user) {
    const Mlp *mlp = user;
    sj_value loss = sj_sum(sj_relu(sj_linear(mlp->layers[0], args[0])));
    sj_backward(loss);
    sj_optimizer_step(t, mlp->optimizer);
    return loss;
}

static sj_value classifier_step(sj_trace *t, const sj_value *args, void *user) {
    const Mlp *mlp = user;
    sj_value x = sj_linear(mlp->layers[0], args[0]);
    for (int i = 1; i < mlp->count; i++) x = sj_linear(mlp->layers[i], sj_relu(x));
    sj_value loss = sj_cross_entropy(x, args[1]);
    sj_backward(loss);
    sj_optimizer_step(t, mlp->optimizer);
    return loss;
}

static sj_function *compiled(Arena *arena, sj_context *context, sj_traced_fn *fn, Mlp *mlp,
                             sj_policy policy) {
    sj_function *function =
        must_have(sj_jit(context, fn, mlp, SJ_JIT_OPTIONS(.policy = policy, .recompile_limit = SJ_NO_LIMIT)));
    ARENA_OWN(arena, sj_function_destroy, function);
    return function;
}

static void call_for_result(void *call) {
    const Call *c = call;
    sj_data result;
    must(sj_call(c->function, c->args, c->count, &result));
    sj_data_release(&result);
}

static void time_hit(sj_context *context) {
    SCRATCH_ARENA(arena);
    Mlp *mlp = mlp_create(arena, context, (int64_t[]){5, 5}, 1, "sgd");
    sj_data x = sj_data_tensor(random_input(arena, SJ_F32, 1, 2, (int64_t[]){3, 5}));
    Call call = {compiled(arena, context, tiny_step, mlp, SJ_AUTO), &x, 1};
    Timed timed[] = {{call_run, &call}, {call_for_result, &call}};
    time_side_by_side(timed, COUNT_OF(timed), 1);
    printf("  a guard hit and call of the 5x5 step: %.0f ns, or %.0f ns if its loss is taken and released\n",
           1e9 * timed[0].seconds, 1e9 * timed[1].seconds);
}

// The dynamic variant comes about as it does in training: from an epoch's short last batch.
static void time_dynamic_batch(sj_context *context) {
    enum { BATCH = 128, PIXELS = 784, CLASSES = 10 };
    static const int64_t last_batches[] = {96, 1};
    SCRATCH_ARENA(arena);
    Mlp *mlp = mlp_create(arena, context, (int64_t[]){PIXELS, 512, 256, CLASSES}, 3, "adam");
    Call calls[1 + COUNT_OF(last_batches)];
    Timed timed[COUNT_OF(calls)];
    sj_data *full = NULL;
    for (int i = 0; i < COUNT_OF(calls); i++) {
        int64_t batch = i ? last_batches[i - 1] : BATCH;
        sj_data *args = NEW_ARRAY(arena, sj_data, 2);
        args[0] = sj_data_tensor(random_input(arena, SJ_F32, 1, 2, (int64_t[]){batch, PIXELS}));
        args[1] = sj_data_tensor(random_input(arena, SJ_I64, CLASSES, 1, &batch));
        if (!i) full = args;
        calls[i] = (Call){compiled(arena, context, classifier_step, mlp, SJ_AUTO), full, 2};
        if (i) { // with room for one variant, the static one is gone afterwards
            calls[i].function =
                must_have(sj_jit(context, classifier_step, mlp, SJ_JIT_OPTIONS(.max_variants = 1)));
            ARENA_OWN(arena, sj_function_destroy, calls[i].function);
        }
        call_run(&calls[i]);
        must(sj_call(calls[i].function, args, 2, NULL));
        timed[i] = (Timed){call_run, &calls[i]};
    }
    time_side_by_side(timed, COUNT_OF(timed), 3);
    printf("  784-512-256-10 with Adam at batch %d: static %.0f microseconds\n", BATCH,
           1e6 * timed[0].seconds);
    for (int i = 1; i < COUNT_OF(timed); i++)
        printf("    dynamic, after a batch of %d: %.0f microseconds, %+.1f%%\n", (int)last_batches[i - 1],
               1e6 * timed[i].seconds, 100 * (timed[i].seconds / timed[0].seconds - 1));
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return remove(path);
}

static void remove_folder(void *path) {
    nftw(path, remove_file, 4, FTW_DEPTH | FTW_PHYS);
}

// From the start of tracing to loaded code, as the example's own log tells it.
static double gpt_ready_seconds(Arena *arena, const char *folder) {
    char *self = must_have(realpath("/proc/self/exe", NULL));
    DEFER(free, self);
    *strrchr(self, '/') = '\0';
    setenv("PROGRAMS", self, true);
    setenv("FOLDER", folder, true);
    FILE *log =
        popen("cd \"$FOLDER\" && rm -f char_gpt.safetensors && STEPJIT_CACHE_DIR=cache STEPJIT_LOG=compiles "
              "\"$PROGRAMS\"/char_gpt --steps 1 --sample 0 2>&1",
              "re");
    REQUIRE(log, SJ_ERROR_IO, "cannot run char_gpt");
    const char *text = file_read_rest(arena, (File){log, "the output of char_gpt"}).data,
               *line = strstr(text, "train_step: ");
    REQUIRE(pclose(log) == 0 && line, SJ_ERROR_IO, "char_gpt failed: %s", text);
    return 1e-3 * strtod(strstr(line, " in ") + strlen(" in "), NULL);
}

static void time_warm_cache(void) {
    enum { TRIALS = 5 };
    SCRATCH_ARENA(arena);
    double cold = INFINITY, warm = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        char *folder = arena_string(arena, P_tmpdir "/stepjit-bench-XXXXXX");
        REQUIRE(mkdtemp(folder), SJ_ERROR_IO, "cannot create %s", folder);
        DEFER(remove_folder, folder);
        cold = fmin(cold, gpt_ready_seconds(arena, folder));
        warm = fmin(warm, gpt_ready_seconds(arena, folder));
    }
    printf("  the GPT example's step, in a new process: ready in %.0f ms, or %.0f ms with a warm disk cache, "
           "%.2f of that\n",
           1e3 * cold, 1e3 * warm, warm / cold);
}

static void run_guards(sj_context *context) {
    time_hit(context);
    time_dynamic_batch(context);
    time_warm_cache();
}

static sj_value descend(sj_trace *t, const sj_value *args, void *user) {
    return sj_copy(args[0], sj_sub(args[0], sj_mul(args[0], args[1])));
}

// Under the static policy each rate is baked in, so no two variants share their code.
static void run_recompiles(sj_context *context) {
    enum { RECOMPILES = 10000, SETTLED = 1000 };
    SCRATCH_ARENA(arena);
    sj_data args[2] = {sj_data_tensor(random_input(arena, SJ_F32, 1, 1, (int64_t[]){8}))};
    Call call = {compiled(arena, context, descend, NULL, SJ_STATIC), args, 2};
    Footprint settled = {0};
    for (int i = 1; i <= RECOMPILES; i++) {
        args[1] = sj_data_float(1e-9 * i);
        call_run(&call);
        if (i == SETTLED) settled = measure_footprint();
    }
    Footprint last = measure_footprint();
    printf("  %ld compiles; after the first %d, resident memory went from %.1f MB by %+.2f MB, and mappings "
           "from %ld by %+ld\n",
           (long)sj_function_count(call.function, SJ_COUNT_COMPILES), SETTLED,
           1e-6 * (double)settled.resident_bytes,
           1e-6 * (double)(last.resident_bytes - settled.resident_bytes), (long)settled.mappings,
           (long)(last.mappings - settled.mappings));
}

const Benchmark guards_benchmark = {"guards", "a hit, a dynamic batch size and a warm disk cache",
                                    run_guards};
const Benchmark recompiles_benchmark = {"recompiles", "memory over 10,000 recompiles of a weight update",
                                        run_recompiles};
