// f32 products as a forward pass (x w^T) and its two gradients (g w and g^T x) have them, against the FMA
// peak and oneDNN. $STEPJIT_SHAPES, such as "128x784x512,7x9x11", replaces the usual layers.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/bench/bench.h"
#include "tools/bench/peers/onednn.h"

enum { FORMS = 3 };
enum { OURS, PEAK, SGEMM, PRIMITIVE, SUBJECTS };

// Each is batch x in x out.
static const char workload_layers[] = "1024x256x256,1024x256x768,1024x256x1024,1024x1024x256,1024x256x4096,"
                                      "128x784x512,128x512x256,128x256x10,32x128x512,1024x64x512,"
                                      "1024x64x64,64x64x64,64x17x64,512x113x256,512x256x64";
static const char awkward_layers[] = "127x509x251,1009x251x503,257x67x131,61x37x53,499x1021x97,"
                                     "2048x512x10,4096x3x64,1x1024x1024,7x2048x512,16x512x2048,8192x32x32,"
                                     "512x512x1,1024x1024x1024,256x2048x512,64x4096x64";

static sj_value product(sj_trace *t, const sj_value *args, void *user) {
    return sj_copy(args[2], sj_matmul(args[0], args[1]));
}

static sj_data matrix(Arena *arena, int64_t rows, int64_t columns, bool transposed) {
    sj_tensor *tensor = random_input(arena, SJ_F32, 1, 2, (int64_t[]){rows, columns});
    if (!transposed) return sj_data_tensor(tensor);
    sj_tensor *view =
        must_have(sj_tensor_view(tensor, 2, (int64_t[]){rows, columns}, (int64_t[]){1, rows}, 0));
    ARENA_OWN(arena, sj_tensor_release, view);
    return sj_data_tensor(view);
}

// A time for the wrong product would mean nothing.
static void check_agreement(Arena *arena, const Timed *timed, const Matrices *x) {
    call_run(timed[OURS].user);
    const float *ours = arena_copy(arena, x->c, x->m * x->n * sizeof(float));
    for (int peer = SGEMM; peer < SUBJECTS; peer++) {
        memset(x->c, 0, x->m * x->n * sizeof(float));
        timed[peer].run(timed[peer].user);
        for (int64_t i = 0; i < x->m * x->n; i++)
            REQUIRE(fabsf(ours[i] - x->c[i]) <= 1e-4F * x->c[i], SJ_ERROR_INTERNAL,
                    "a product has %g where oneDNN's has %g", ours[i], x->c[i]);
    }
}

typedef struct Score {
    double share, speedup; // of the peak, and over the faster of oneDNN's products
} Score;

typedef struct Bench {
    sj_context *context;
    Peak *peak;
    const OneDnn *onednn; // may be NULL
} Bench;

static Score score_product(const Bench *bench, Matrices x) {
    SCRATCH_ARENA(arena);
    sj_data args[] = {matrix(arena, x.m, x.k, x.a_transposed), matrix(arena, x.k, x.n, x.b_transposed),
                      matrix(arena, x.m, x.n, false)};
    x.a = sj_tensor_data(args[0].tensor);
    x.b = sj_tensor_data(args[1].tensor);
    x.c = sj_tensor_data(args[2].tensor);
    Call call = {must_have(sj_jit(bench->context, product, NULL, NULL)), args, COUNT_OF(args)};
    ARENA_OWN(arena, sj_function_destroy, call.function);
    Timed timed[SUBJECTS] = {[OURS] = {call_run, &call}, [PEAK] = {peak_run, bench->peak}};
    if (bench->onednn) {
        timed[SGEMM] = (Timed){bench->onednn->sgemm, &x};
        timed[PRIMITIVE] = (Timed){bench->onednn->primitive_run, bench->onednn->primitive_create(&x)};
        arena_own(arena, bench->onednn->primitive_destroy, timed[PRIMITIVE].user);
        check_agreement(arena, timed, &x);
    }
    time_side_by_side(timed, bench->onednn ? SUBJECTS : SGEMM, 0.03);
    double speed = 2.0 * (double)(x.m * x.k * x.n) / timed[OURS].seconds;
    return (Score){speed / (peak_flops(bench->peak) / timed[PEAK].seconds),
                   MIN(timed[SGEMM].seconds, timed[PRIMITIVE].seconds) / timed[OURS].seconds};
}

static int64_t take_size(const char **text) {
    char *end = NULL;
    int64_t size = strtoll(*text, &end, 10);
    REQUIRE(size > 0, SJ_ERROR_ARGUMENT, "STEPJIT_SHAPES: expected a size at '%s'", *text);
    *text = end + (*end != '\0');
    return size;
}

static void report_layers(Bench *bench, const char *title, const char *layers) {
    double logs = 0;
    int count = 0;
    for (const char *rest = layers; *rest; count += FORMS) {
        int64_t batch = take_size(&rest), in = take_size(&rest), out = take_size(&rest);
        const Matrices forms[FORMS] = {{.m = batch, in, out, .b_transposed = true},
                                       {.m = batch, out, in},
                                       {.m = out, batch, in, .a_transposed = true}};
        printf("  %5d %5d %5d", (int)batch, (int)in, (int)out);
        for (int form = 0; form < FORMS; form++) {
            Score score = score_product(bench, forms[form]);
            printf(bench->onednn ? " %6.0f%% %5.2fx" : " %13.0f%%", 100 * score.share, score.speedup);
            logs += log(score.speedup);
        }
        printf("\n");
    }
    if (bench->onednn) printf("  %s: %.2fx oneDNN in geometric mean\n", title, exp(logs / count));
}

static const OneDnn *load_onednn(void) {
    const char *path = getenv("STEPJIT_ONEDNN");
    if (!path || !*path) return NULL;
    void *module = dlopen(path, RTLD_NOW);
    REQUIRE(module, SJ_ERROR_IO, "%s", dlerror());
    return dlsym(module, "onednn");
}

static void run(sj_context *context) {
    SCRATCH_ARENA(arena);
    Bench bench = {context, peak_create(arena, context), load_onednn()};
    printf("  share of the FMA peak");
    if (bench.onednn) printf(", and speed over oneDNN %s", bench.onednn->version());
    printf("\n  %5s %5s %5s %14s %14s %14s\n", "batch", "in", "out", "x w^T", "g w", "g^T x");
    const char *chosen = getenv("STEPJIT_SHAPES");
    if (chosen) {
        report_layers(&bench, "these", chosen);
        return;
    }
    report_layers(&bench, "the workloads' layers", workload_layers);
    report_layers(&bench, "awkward layers", awkward_layers);
}

const Benchmark matmul_benchmark = {"matmul", "f32 products in all three transposes", run};
