// f32 products as a forward pass (x w^T) and its two gradients (g w and g^T x) have them.
#include <stdio.h>

#include "tools/bench/bench.h"

enum { FORMS = 3 };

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

static Timed timed_product(Arena *arena, sj_context *context, int64_t m, int64_t k, int64_t n,
                           bool a_transposed, bool b_transposed) {
    sj_data args[] = {matrix(arena, m, k, a_transposed), matrix(arena, k, n, b_transposed),
                      matrix(arena, m, n, false)};
    sj_function *function = must_have(sj_jit(context, product, NULL, NULL));
    ARENA_OWN(arena, sj_function_destroy, function);
    return (Timed){call_run,
                   NEW(arena, Call, function, arena_copy(arena, args, sizeof args), COUNT_OF(args))};
}

static void run(sj_context *context) {
    static const int64_t shapes[][3] = {{128, 784, 512},   {1024, 256, 256},   {1024, 256, 1024},
                                        {1024, 256, 4096}, {1024, 64, 64},     {32, 128, 512},
                                        {127, 509, 251},   {1024, 1024, 1024}, {2048, 512, 10}};
    printf("  share of the FMA peak\n  %5s %5s %5s   x w^T     g w   g^T x\n", "batch", "in", "out");
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        SCRATCH_ARENA(arena);
        int64_t batch = shapes[i][0], in = shapes[i][1], out = shapes[i][2];
        Peak *peak = peak_create(arena, context);
        Timed timed[] = {timed_product(arena, context, batch, in, out, false, true),
                         timed_product(arena, context, batch, out, in, false, false),
                         timed_product(arena, context, out, batch, in, true, false),
                         {peak_run, peak}};
        time_side_by_side(timed, COUNT_OF(timed), 0.2);
        printf("  %5d %5d %5d", (int)batch, (int)in, (int)out);
        for (int form = 0; form < FORMS; form++)
            printf(" %6.0f%%", 100 * 2.0 * (double)(batch * in * out) / timed[form].seconds /
                                   (peak_flops(peak) / timed[FORMS].seconds));
        printf("\n");
    }
}

const Benchmark matmul_benchmark = {"matmul", "f32 products in all three transposes", run};
