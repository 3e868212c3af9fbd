// Uses two steps of tests/jit/aot/interface_test.c. It is C99 and C++.
#include "leafy.h"
#include "views.h"

#include "program.h"

sjx_status leafy_leaf_mylib_scale(const sjx_value *args, const sjx_value *results, void *user,
                                  sjx_error *cause) {
    const sjx_value *x = &args[0];
    EXPECT(x->kind == SJX_KIND_TENSOR && x->dtype == SJX_F32 && x->rank == 2 && x->strides[0] == 1);
    EXPECT(args[2].count == 2 && args[2].items[0].integer == x->sizes[1] && args[2].items[1].integer == 9);
    EXPECT(strcmp((const char *)args[3].handle, "a \"b\"\n?\?/") == 0 && args[4].kind == SJX_KIND_NONE);
    if (args[1].real < 0) {
        strcpy(cause->message, "no negative scales");
        return SJX_ERROR_LEAF;
    }
    for (int64_t i = 0; i < x->sizes[0]; i++)
        for (int64_t j = 0; j < x->sizes[1]; j++)
            ((float *)results[0].data)[i * x->sizes[1] + j] =
                ((const float *)x->data)[i * x->strides[0] + j * x->strides[1]] * (float)args[1].real;
    ++*(int *)user;
    return SJX_OK;
}

sjx_status leafy_leaf_count(const sjx_value *args, const sjx_value *results, void *user, sjx_error *cause) {
    (void)results, (void)user, (void)cause;
    *(int64_t *)args[0].data += *(const int *)args[1].handle;
    return SJX_OK;
}

static char workspace[1 << 16];
static const float x[] = {1, 2, 3, 4, 5, 6, 7, 8};

static void use_leaves(void) {
    leafy_state state;
    float scaled[8];
    int calls = 0, increment = 10;
    leafy_args args = leafy_defaults();
    args.rows = 4;
    args.x = x;
    args.scale = 0.5;
    args.token = &increment;
    args.output0 = scaled;
    args.user = &calls;
    EXPECT(leafy_reset(&state, &error) == SJX_OK && state.counter[0] == 5);
    EXPECT(leafy_run(&state, &args, workspace, sizeof workspace, &error) == SJX_OK);
    EXPECT(calls == 1 && state.counter[0] == 15 && scaled[1] == 2.5 && scaled[4] == 2);
    args.scale = -1;
    EXPECT(leafy_run(&state, &args, workspace, sizeof workspace, &error) == SJX_ERROR_LEAF);
    EXPECT(state.counter[0] == 15);
    puts(error.message);
}

static void use_views(void) {
    float total[] = {10, 20}, flipped[8], column[4], first[8], second[8], updated[2];
    int64_t size;
    views_args args = views_defaults();
    args.rows = 4;
    args.class_ = x;
    args.threads_1 = total;
    args.n2_flipped = flipped;
    args.column = column;
    args.twins_0 = first;
    args.twins_1 = second;
    args.size = &size;
    args.updated = updated;
    EXPECT(views_run(&args, workspace, sizeof workspace, &error) == SJX_OK);
    EXPECT(size == 8 && total[0] == 26 && total[1] == 40 && memcmp(total, updated, sizeof total) == 0);
    for (int i = 0; i < 8; i++) {
        EXPECT(flipped[i] == -x[i % 4 * 2 + i / 4] && column[i / 2] == x[i | 1]);
        EXPECT(first[i] == x[i] + (i % 2 ? 200 : 100) && second[i] == first[i]);
    }
    args.rows = 0;
    args.class_ = args.n2_flipped = args.column = args.twins_0 = args.twins_1 = NULL;
    EXPECT(views_run(&args, workspace, sizeof workspace, &error) == SJX_OK && size == 0 && total[0] == 26);
    args.rows = 3;
    EXPECT(views_workspace_size(&args, &error) == 0);
    puts(error.message);
    args.rows = INT64_MAX / 2 + 1;
    EXPECT(views_workspace_size(&args, &error) == 0);
    puts(error.message);
}

int main(void) {
    use_leaves();
    use_views();
    return 0;
}
