// The step of tools/examples/fashion_mlp.c, on random images.
#include <stdio.h>

#include "tools/bench/bench.h"

enum { BATCH = 128, LAYERS = 3, BATCHES = 64, COMPILES = 5 };
static const int64_t widths[LAYERS + 1] = {784, 512, 256, 10};

typedef struct Demo {
    sj_module *layers[LAYERS];
    sj_optimizer *adam;
    sj_function *step;
    sj_data batches[BATCHES][2];
    int next;
} Demo;

static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    const Demo *demo = user;
    sj_value x = sj_linear(demo->layers[0], sj_sub(sj_mul(args[0], 2.0 / 255), 1));
    for (int i = 1; i < LAYERS; i++) x = sj_linear(demo->layers[i], sj_relu(x));
    sj_value loss = sj_cross_entropy(x, args[1]);
    sj_backward(loss);
    sj_optimizer_step(t, demo->adam);
    return loss;
}

static void step_run(void *user) {
    Demo *demo = user;
    must(sj_call(demo->step, demo->batches[demo->next++ % BATCHES], 2, NULL));
}

// Forward, the weights' gradients, and the inputs' gradients but for the first layer's.
static double step_flops(void) {
    double flops = 0;
    for (int i = 0; i < LAYERS; i++) flops += (i ? 6.0 : 4.0) * BATCH * (double)(widths[i] * widths[i + 1]);
    return flops;
}

static Demo *demo_create(Arena *arena, sj_context *context) {
    sj_module *model = must_have(sj_model_create(context));
    ARENA_OWN(arena, sj_model_destroy, model);
    Demo *demo = NEW(arena, Demo, 0);
    for (int i = 0; i < LAYERS; i++)
        demo->layers[i] =
            must_have(sj_add_linear(model, format(arena, "layer%d", i), widths[i], widths[i + 1], NULL));
    demo->adam = must_have(sj_optimizer_create(model, "adam", SJ_SETTINGS({"lr", 1e-5})));
    for (int i = 0; i < BATCHES; i++) {
        demo->batches[i][0] =
            sj_data_tensor(random_input(arena, SJ_U8, 256, 2, (int64_t[]){BATCH, widths[0]}));
        demo->batches[i][1] =
            sj_data_tensor(random_input(arena, SJ_U8, (double)widths[LAYERS], 1, (int64_t[]){BATCH}));
    }
    return demo;
}

Call demo_call(Arena *arena, sj_context *context) {
    Demo *demo = demo_create(arena, context);
    demo->step = must_have(sj_jit(context, train_step, demo, NULL));
    ARENA_OWN(arena, sj_function_destroy, demo->step);
    return (Call){demo->step, demo->batches[0], 2};
}

static void run(sj_context *context) {
    SCRATCH_ARENA(arena);
    Demo *demo = demo_create(arena, context);
    printf("  graph to machine code, the process's first time and %d more:", COMPILES - 1);
    for (int i = 0; i < COMPILES; i++) {
        sj_function_destroy(demo->step); // and with it the code
        demo->step = must_have(sj_jit(context, train_step, demo, NULL));
        step_run(demo);
        printf(" %.0f", 1e3 * sj_function_compile_seconds(demo->step));
    }
    printf(" ms\n");
    ARENA_OWN(arena, sj_function_destroy, demo->step);

    Peak *peak = peak_create(arena, context);
    Timed timed[] = {{step_run, demo}, {peak_run, peak}};
    time_side_by_side(timed, COUNT_OF(timed), 2);
    double rate = step_flops() / timed[0].seconds, peak_rate = peak_flops(peak) / timed[1].seconds;
    printf("  step: %.0f microseconds, %.1f GFLOP/s, %.0f%% of the FMA peak of %.1f\n",
           1e6 * timed[0].seconds, 1e-9 * rate, 100 * rate / peak_rate, 1e-9 * peak_rate);
}

const Benchmark demo_benchmark = {"demo", "the demo's training step, 784-512-256-10 with Adam at batch 128",
                                  run};
