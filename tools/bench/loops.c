// A recurrent layer's forward and backward pass, as an sj_scan of any length and as a loop in C.
#include <stdio.h>

#include "lib/base/context.h"
#include "tools/bench/bench.h"

enum { BATCH = 32, LONGEST = 1000 };

static sj_value turn(sj_trace *t, const sj_value *args, void *weight) {
    sj_value h = sj_tanh(sj_add(sj_matmul(args[0], *(const sj_value *)weight), args[1]));
    return sj_tuple(h, h);
}

static sj_value gradients(sj_value outputs, const sj_value *args) {
    return sj_gradient(sj_mean(sj_mul(outputs, outputs)), sj_tuple(args[1], args[2]));
}

// The arguments are the first state, the inputs and the weight.
static sj_value scanned(sj_trace *t, const sj_value *args, void *user) {
    return gradients(sj_item(sj_scan(turn, (void *)&args[2], args[0], args[1]), 1), args);
}

static sj_value unrolled(sj_trace *t, const sj_value *args, void *user) {
    sj_value outputs[LONGEST], h = args[0];
    int length = (int)sj_read_int(sj_size(args[1], 0));
    for (int i = 0; i < length; i++) {
        sj_value given[] = {h, sj_op("aten.select.int", args[1], 0, i)};
        h = outputs[i] = sj_item(turn(t, given, (void *)&args[2]), 0);
    }
    return gradients(sj_op("aten.stack", sj_nest_at(SJ_HERE, SJ_KIND_LIST, outputs, length)), args);
}

static sj_data trainable(Arena *arena, double high, int rank, const int64_t *sizes) {
    sj_tensor *tensor = random_input(arena, SJ_F32, high, rank, sizes);
    sj_tensor_set_requires_grad(tensor, true);
    return sj_data_tensor(tensor);
}

static void compare(int64_t width, int64_t length) {
    SCRATCH_ARENA(scratch);
    sj_context *context = must_have(sj_context_create()); // with no code from an earlier row
    ARENA_OWN(scratch, sj_context_destroy, context);
    sj_data args[] = {trainable(scratch, 1, 2, (int64_t[]){BATCH, width}),
                      trainable(scratch, 0.1, 3, (int64_t[]){length, BATCH, width}),
                      trainable(scratch, 2.0 / (double)width, 2, (int64_t[]){width, width})};
    sj_traced_fn *const steps[] = {scanned, unrolled};
    Call calls[2];
    Timed timed[2];
    double first_calls[2];
    for (int i = 0; i < 2; i++) {
        calls[i] = (Call){must_have(sj_jit(context, steps[i], NULL, NULL)), args, COUNT_OF(args)};
        ARENA_OWN(scratch, sj_function_destroy, calls[i].function);
        if (steps[i] == scanned) must(sj_function_set_policy(calls[i].function, "arg1", 0, SJ_DYNAMIC));
        double start = monotonic_seconds();
        call_run(&calls[i]);
        first_calls[i] = monotonic_seconds() - start;
        timed[i] = (Timed){call_run, &calls[i]};
    }
    time_side_by_side(timed, 2, 1);
    printf("  %5d %6d %10.0f %10.0f %10.2f %10.2f\n", (int)width, (int)length, 1e3 * first_calls[0],
           1e3 * first_calls[1], 1e3 * timed[0].seconds, 1e3 * timed[1].seconds);
}

static void run(sj_context *context) {
    printf("  %5s %6s %21s %21s\n", "", "", "first call, ms", "step, ms");
    printf("  %5s %6s %10s %10s %10s %10s\n", "width", "length", "sj_scan", "C loop", "sj_scan", "C loop");
    for (int64_t width = 32; width <= 256; width *= 8)
        for (int64_t length = 10; length <= LONGEST; length *= 10) compare(width, length);
}

const Benchmark loops_benchmark = {"loops", "a recurrence with its gradients, rolled and unrolled", run};
