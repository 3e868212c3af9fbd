#include <string.h>

#include "jit/pipeline.h"
#include "jit/runtime/function.h"
#include "lib/graph/owner.h"
#include "tests/support/files.h"
#include "tests/support/plans.h"
#include "tools/fuzz/fences.h"

static sj_data matrix(sj_dtype dtype, int64_t rows, int64_t columns, bool transposed) {
    sj_tensor *x =
        random_tensor(dtype, dtype >= SJ_F16 ? -1 : -9, dtype >= SJ_F16 ? 1 : 9, SIZES(rows, columns));
    return sj_data_tensor(transposed ? keep(sj_tensor_view(x, SIZES(rows, columns), (int64_t[]){1, rows}, 0))
                                     : x);
}

TRACED(layer) {
    return sj_relu(sj_add(sj_matmul(args[0], args[1]), args[2]));
}

#define OPERANDS(dtype, m, k, n, transposes)                                           \
    ARGS(matrix(dtype, m, k, (transposes) & 1), matrix(dtype, k, n, (transposes) & 2), \
         matrix(dtype, 1, n, false))

Test(product, every_transpose_on_every_cpu_and_thread_count) {
    static const int64_t sizes[][3] = {{5, 5, 5}, {1, 64, 1}, {48, 32, 64}, {139, 307, 149}};
    for (int i = 0; i < 16; i++) {
        const int64_t *s = sizes[i / 4];
        assert_compiles(layer, NULL, OPERANDS(SJ_F32, s[0], s[1], s[2], i % 4), 2e-5);
    }
}

Test(product, symbolic_sizes_cover_every_length) {
    static const int64_t lengths[] = {0, 1, 7, 32};
    for (const char *const *cpu = runnable_cpus(); *cpu; cpu++) {
        for (int transposes = 0; transposes < 4; transposes++) {
            sj_function *function = test_function(layer, NULL, *cpu, 7, true);
            assert_matches_reference(
                function,
                OPERANDS(SJ_F32, transposes & 1 ? 150 : 9, 140, transposes & 2 ? 9 : 300, transposes), 2e-5);
            for (int i = 0; i < 64; i++)
                assert_matches_reference(
                    function,
                    OPERANDS(SJ_F32, lengths[i % 4], lengths[i / 4 % 4], lengths[i / 16], transposes), 2e-5);
            assert_matches_reference(function, OPERANDS(SJ_F32, 277, 3, 263, transposes), 2e-5);
            cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
        }
    }
}

TRACED(bare) {
    return sj_matmul(args[0], args[1]);
}

// Dot products, swapped sides, streamed rows, short tiles, a narrow last panel, and more than one block.
Test(product, skinny_and_ragged) {
    static const int64_t sizes[][4] = {{70, 67, 1, 2},   {53, 2100, 3, 0},  {1, 130, 101, 2},
                                       {70, 90, 2, 1},   {101, 70, 1, 1},   {16, 300, 203, 2},
                                       {7, 70, 301, 0},  {38, 2, 85, 2},    {541, 290, 70, 1},
                                       {14, 5, 1100, 0}, {50, 300, 260, 0}, {9, 1, 21, 3}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t *s = sizes[i];
        assert_compiles(i % 2 ? layer : bare, NULL, OPERANDS(SJ_F32, s[0], s[1], s[2], s[3]), 5e-5);
    }
}

// A left side whose steps of depth are a page apart, with a last group of rows that is short.
Test(product, far_steps_are_packed_in_whole_vectors) {
    assert_compiles(layer, NULL, OPERANDS(SJ_F32, 1031, 21, 131, 1), 2e-5);
    assert_compiles(bare, NULL, OPERANDS(SJ_F64, 515, 70, 67, 1), 1e-12);
    assert_compiles(bare, NULL, OPERANDS(SJ_BF16, 101, 37, 150, 1), 0x1p-7);
}

static sj_data fenced_ones(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride) {
    int64_t count = (rows - 1) * row_stride + (columns - 1) * column_stride + 1;
    Memory *memory = fenced_memory(count * sizeof(float), FENCE_AFTER);
    for (int64_t i = 0; i < count; i++) ((float *)memory->bytes)[i] = 1;
    sj_tensor *tensor = keep(tensor_over(
        memory, &(Array){memory->bytes, SJ_F32, 2, {rows, columns}, {row_stride, column_stride}}));
    memory_release(memory);
    return sj_data_tensor(tensor);
}

// Its strides are those of a packed panel, but it has none of the padding.
Test(product, a_narrow_operand_is_not_read_past_its_end) {
    enum { DEPTH = 100003, COLUMNS = 16 };
    for (const char *const *cpu = runnable_cpus(); *cpu; cpu++) {
        for (int64_t rows = 5; rows <= 8; rows++) {
            sj_data args[] = {fenced_ones(rows, DEPTH, 1, 8), fenced_ones(DEPTH, COLUMNS, COLUMNS, 1)},
                    result;
            sj_function *function = test_function(bare, NULL, *cpu, 3, false);
            function->disabled_passes = "split_k"; // so that threads share the rows
            ASSERT_OK(sj_call(function, args, COUNT_OF(args), &result));
            cr_assert_eq(sj_tensor_get(result.tensor, rows * COLUMNS - 1), DEPTH);
            sj_data_release(&result);
        }
    }
}

TRACED(recurrent) {
    sj_value state = args[0], computed = sj_transpose(sj_tanh(args[1]), 0, 1);
    for (int step = 0; step < 2; step++)
        state = sj_tanh(sj_matmul(sj_tanh(sj_add(sj_matmul(state, args[1]), args[2])), computed));
    return state;
}

Test(product, a_shared_operand_is_packed_once) {
    enum { PRODUCTS = 4, STORED_MATRICES = 1, PACKINGS = 2 };
    cr_assert_eq(plan_of(recurrent, OPERANDS(SJ_F32, 50, 300, 200, 2))->kernels.count,
                 PRODUCTS + STORED_MATRICES + PACKINGS);
    assert_compiles(recurrent, NULL, OPERANDS(SJ_F64, 50, 300, 37, 2), 1e-11);
    assert_compiles(recurrent, NULL, OPERANDS(SJ_F32, 2, 21, 150, 2), 1e-4);
}

Test(product, other_dtypes) {
    assert_compiles(layer, NULL, OPERANDS(SJ_F64, 19, 23, 29, 2), 1e-13);
    assert_compiles(layer, NULL, OPERANDS(SJ_BF16, 19, 23, 29, 0), 2e-2);
    assert_compiles(layer, NULL, OPERANDS(SJ_F16, 19, 23, 29, 3), 2e-3);
    assert_compiles(layer, NULL, OPERANDS(SJ_I64, 19, 23, 29, 1), 0);
    assert_compiles(layer, NULL, OPERANDS(SJ_I8, 19, 23, 29, 2), 0);
}

TRACED(twice) {
    return sj_tuple(sj_matmul(args[0], args[1]), sj_matmul(args[2], args[1]));
}

// Depths that are odd, and longer than a slab. The tolerance is one rounding of the result.
Test(product, bf16_in_pairs_of_depth) {
    static const int64_t sizes[][4] = {{14, 40, 70, 2}, {61, 601, 35, 1}, {13, 37, 130, 3}, {7, 1, 9, 0}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t *s = sizes[i];
        assert_compiles(bare, NULL, OPERANDS(SJ_BF16, s[0], s[1], s[2], s[3]), 0x1p-7);
    }
    assert_compiles(
        twice, NULL,
        ARGS(matrix(SJ_BF16, 9, 583, false), matrix(SJ_BF16, 583, 21, true), matrix(SJ_BF16, 9, 583, true)),
        0x1p-7);
}

Test(product, bf16_takes_the_instruction_of_a_cpu_that_has_it) {
    sj_graph *graph = sj_graph_trace(test_context(), bare, NULL, OPERANDS(SJ_BF16, 96, 128, 256, 2), NULL);
    cr_assert(graph, "%s", sj_last_error());
    keep_object((void (*)(void *))sj_graph_destroy, graph);
    for (int has = 0; has < 2; has++) {
        Text text = {test_arena()};
        Target target = target_named(test_arena(), has ? "znver4" : "skylake-avx512");
        pipeline_show(&(Compilation){test_context(), test_arena(), target, NULL, graph->graph}, "asm", &text);
        cr_assert_eq(strstr(text_string(&text), "vdpbf16ps") != NULL, has);
        cr_assert_eq(strstr(text_string(&text), "vfmadd") != NULL, !has);
    }
}

TRACED(heads) {
    sj_value x = sj_permute(args[0], 0, 2, 1, 3), every_other = sj_op("aten.slice.Tensor", x, 3, 0, 100, 2);
    sj_value scores = sj_softmax(sj_matmul(every_other, sj_transpose(every_other, 2, 3)), 3);
    return sj_matmul(scores, x);
}

Test(product, batches_with_any_strides) {
    assert_compiles(heads, NULL, ARGS(sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(2, 21, 3, 10)))),
                    1e-5);
    assert_compiles(heads, NULL, ARGS(sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(9, 33, 2, 16)))),
                    1e-5);
}

Test(product, an_empty_batch_of_empty_matrices) {
    assert_compiles(heads, NULL, ARGS(sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(0, 0, 3, 10)))), 0);
}

TRACED(narrowing) {
    return sj_relu(sj_matmul(sj_relu(sj_matmul(args[0], args[1])), args[2]));
}

// The second product has its rows in vectors, and is too slight for its chain to keep whole vectors of them.
Test(product, a_chain_may_cut_its_panels) {
    for (int64_t rows = 240; rows <= 244; rows += 4)
        assert_compiles(
            narrowing, NULL,
            ARGS(matrix(SJ_F32, rows, 240, false), matrix(SJ_F32, 240, 8, true), matrix(SJ_F32, 8, 1, false)),
            2e-5);
}
