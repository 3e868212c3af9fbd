// Each of the limits in docs/limits.md: what lies within it works, and what lies beyond is refused by name.
#include <string.h>
#include <unistd.h>

#include "lib/tensor/safetensors.h"
#include "lib/trace/trace.h"
#include "tests/support/functions.h"
#include "tests/support/headers.h"
#include "tests/support/text.h"

static sj_status call_text(const char *text, const sj_data *args, int count) {
    return sj_call(function_with(sj_graph_run, parsed(text), NULL), args, count, NULL);
}

Test(limits, rank) {
    const int64_t sizes[SJ_MAX_RANK + 1] = {2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 3, 1};
    sj_data x = sj_data_tensor(random_tensor(SJ_F32, 0, 1, SJ_MAX_RANK, sizes));
    assert_matches_reference(function_with(sj_graph_run, parsed("def f(x):\n return x.sum(0) * x"), NULL), &x,
                             1, 1e-6);
    assert_fails(call_text("def f(x):\n return x[None]", &x, 1), SJ_ERROR_UNSUPPORTED,
                 "more than 16 dimensions");
    cr_assert_null(sj_tensor_create(SJ_F32, SJ_MAX_RANK + 1, sizes));
    assert_contains(sj_last_error(), "the rank is 17, but must be from 0 to 16");
}

Test(limits, nesting) {
    sj_data nests[MAX_NESTING + 2] = {F32(1)};
    for (int i = 1; i < COUNT_OF(nests); i++) nests[i] = sj_data_nest(SJ_KIND_LIST, &nests[i - 1], 1);
    ASSERT_OK(call_text("def f(x):\n return x", &nests[MAX_NESTING - 1], 1));
    assert_fails(call_text("def f(x):\n return x", &nests[MAX_NESTING + 1], 1), SJ_ERROR_UNSUPPORTED,
                 "nested more than 64 deep");
}

// Skips all but the last few of the nodes that it may have, and then never ends.
TRACED(runs_away) {
    t->graph->node_count = MAX_NODES - 100;
    sj_value x = args[0];
    for (int i = 0; i < 200; i++) x = sj_neg(x);
    return x;
}

Test(limits, nodes) {
    assert_trace_fails(SJ_ERROR_UNSUPPORTED, "at most 16777216 nodes", runs_away, ARGS(F32(1)));
}

static sj_status try_load_tensors(const char *path) {
    TRY_STATUS();
    safetensors_load(test_arena(), path);
    return SJ_OK;
}

Test(limits, files) {
    const char *path = test_file("sparse", "");
    cr_assert_eq(truncate(path, INT64_C(1) << 36), 0);
    cr_assert_null(sj_graph_load(test_context(), path));
    assert_contains(sj_last_error(), "sparse is larger than 1024 MiB");
    cr_assert_null(sj_graph_parse(test_context(), "long", "", (1 << 30) + 1));
    assert_contains(sj_last_error(), "long: a graph's text may be at most 1 GiB");

    file_replace(path, &(uint64_t){100 * 1000 * 1000 + 1}, sizeof(uint64_t));
    assert_fails(try_load_tensors(path), SJ_ERROR_IO, "a header's length of at most 100 MB");
    Text deep = {test_arena()}, wide = {test_arena()};
    for (int i = 0; i < 3000; i++) text_add(&deep, "[");
    for (int i = 0; i < 1 << 20; i++) text_add(&wide, "0,");
    Bytes file = file_with_header(format(test_arena(), "{'a':{'note':%s", text_string(&deep)), 0);
    file_replace(path, file.data, file.size);
    assert_fails(try_load_tensors(path), SJ_ERROR_IO, "maximum parsing depth");
    file = file_with_header(format(test_arena(), "{'a':{'note':[%s", text_string(&wide)), 0);
    file_replace(path, file.data, file.size);
    assert_fails(try_load_tensors(path), SJ_ERROR_IO, "a value at byte 13 that is too large to read");
}

static const char COUNTS_ONES[] = "def f(n):\n return torch.ops.aten.ones.default([n, n]).sum()";

Test(limits, elements) {
    const int64_t wraps = INT64_C(1) << 32; // whose square is 0
    cr_assert_null(sj_tensor_create(SJ_F32, SIZES(wraps, wraps)));
    assert_contains(sj_last_error(), "larger than 2^56 bytes");
    assert_fails(call_text(COUNTS_ONES, ARGS(sj_data_int(wraps))), SJ_ERROR_UNSUPPORTED,
                 "larger than 2^56 bytes");

    sj_function *dynamic =
        function_with(sj_graph_run, parsed(COUNTS_ONES), SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC));
    ASSERT_CALL(dynamic, 1, sj_data_int(3));
    assert_fails(sj_call(dynamic, ARGS(sj_data_int(wraps)), NULL), SJ_ERROR_UNSUPPORTED,
                 "g.fx:2: ones: the tensor is larger than 2^56 bytes");
    ASSERT_CALL(dynamic, 1, sj_data_int(5));
}

// Holds that many temporaries of n bytes at once.
TRACED(hoards) {
    int count = *(const int *)user;
    sj_value *kept = NEW_ARRAY(test_arena(), sj_value, count), total = args[0];
    sj_value x = sj_op("aten.expand", args[0], sj_list(args[1]));
    for (int i = 0; i < count; i++)
        kept[i] = x = sj_op("aten.cumsum", x, 0, sj_named("dtype", sj_scalar_type(SJ_F64)));
    for (int i = count; i--;) total = sj_sum(sj_mul(kept[i], total));
    return total;
}

Test(limits, workspace) {
    sj_data one = sj_data_tensor(tensor_of(SJ_F64, SIZES(1), VALUES(1)));
    int count = 256; // times 2^56 bytes is 0
    sj_function *function = function_with(hoards, &count, SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC));
    ASSERT_OK(sj_call(function, ARGS(one, sj_data_int(2)), NULL));
    assert_fails(sj_call(function, ARGS(one, sj_data_int(INT64_C(1) << 53)), NULL), SJ_ERROR_MEMORY,
                 "out of memory: cannot allocate 1152921504");
    ASSERT_OK(sj_call(function, ARGS(one, sj_data_int(2)), NULL));
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
}

Test(limits, symbolic_sizes) {
    Text text = {test_arena()};
    text_add(&text, "def f(x: \"f32[s0]\"):\n n = x.size(0)\n");
    for (int i = 0; i < 9; i++) text_add(&text, " n = n * n\n");
    text_add(&text, " return n");
    sj_function *function =
        function_with(sj_graph_run, parsed(text_string(&text)), SJ_JIT_OPTIONS(.policy = SJ_DYNAMIC));
    assert_fails(sj_call(function, ARGS(F32(1)), NULL), SJ_ERROR_UNSUPPORTED, "a product of more than 256");
}
