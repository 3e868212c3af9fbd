// Whichever allocation fails, the caller gets an error, nothing has changed, and trying again works.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "jit/runtime/disk.h"
#include "jit/runtime/function.h"
#include "lib/graph/owner.h"
#include "lib/train/checkpoint.h"
#include "tests/support/functions.h"
#include "tests/support/starve.h"

typedef struct Net {
    sj_module *model, *layer;
    sj_optimizer *optimizer;
    sj_function *step;
} Net;

// Its result has something of each kind, all of which must be allocated before the weights change.
TRACED(train) {
    Net *net = user;
    sj_value loss = sj_sum(sj_relu(sj_linear(net->layer, args[0])));
    sj_backward(loss);
    sj_optimizer_step(t, net->optimizer);
    return sj_tuple(loss, sj_op("aten._local_scalar_dense", loss), sj_dict(sj_named("x", args[0])));
}

// In place, as the function points at it.
static void net_create(Net *net) {
    ASSERT_OK(sj_seed(test_context(), 1));
    net->model = sj_model_create(test_context());
    net->layer = sj_add_linear(net->model, "a_layer_with_a_name_of_some_length", 3, 2, NULL);
    net->optimizer = sj_optimizer_create(net->model, "sgd", SJ_SETTINGS({"lr", 0.1}, {"momentum", 0.9}));
    net->step = sj_jit(test_context(), train, net, NULL);
}

static void net_destroy(Net *net) {
    sj_function_destroy(net->step);
    sj_model_destroy(net->model);
}

static const sj_data *batch(int rows) {
    static sj_data batches[8];
    if (!batches[rows].tensor) batches[rows] = RANDOM("x", rows, 3);
    return &batches[rows];
}

static void net_train(Net *net, int rows) {
    ASSERT_OK(sj_call(net->step, batch(rows), 1, NULL));
}

// Of all that a checkpoint holds. A state of zeros is the same as none.
static uint64_t digest_of(const Net *net) {
    SCRATCH_ARENA(scratch);
    Safetensors contents = checkpoint_contents(scratch, net->model, true);
    uint64_t digest = 0;
    FOR_EACH (named, contents.tensors) {
        const char *bytes = named->tensor->array.data;
        for (size_t i = 0; i < array_span(&named->tensor->array); i++)
            if (bytes[i]) digest += hash_word(hash_string(named->name), i << 8 | (uint8_t)bytes[i]);
    }
    return digest;
}

static int count_files(void) {
    return count_entries(test_folder()) + count_entries("/proc/self/fd");
}

Test(shortage, in_setting_up) {
    FOR_EACH_SHORTAGE(shortage) {
        sj_context *context = NULL;
        sj_function *function = NULL;
        sj_module *model = NULL;
        STARVED(shortage, STATUS_OF((context = sj_context_create()) && (model = sj_model_create(context)) &&
                                    sj_add_attention(model, "attention", 4, 2, NULL) &&
                                    sj_optimizer_create(model, "adam", NULL) &&
                                    (function = sj_jit(context, train, NULL, NULL))));
        sj_function_destroy(function);
        sj_model_destroy(model);
        sj_context_destroy(context);
    }
}

Test(shortage, in_a_trace) {
    const sj_data *x = batch(4);
    const char *expected = NULL;
    FOR_EACH_SHORTAGE(shortage) {
        Net net;
        net_create(&net);
        uint64_t before = digest_of(&net);
        const sj_trace_options *options = SJ_TRACE_OPTIONS(.mode = SJ_TRACE_SYMBOLIC);
        sj_graph *graph = NULL;
        if (STARVED(shortage, STATUS_OF(graph = sj_graph_trace(test_context(), train, &net, x, 1, options))))
            graph = sj_graph_trace(test_context(), train, &net, x, 1, options);
        char *text = sj_graph_text(graph);
        if (!expected) expected = arena_string(test_arena(), text);
        cr_assert(same_string(text, expected) && digest_of(&net) == before, "%s", text);
        free(text);
        sj_graph_destroy(graph);
        net_destroy(&net);
    }
}

// The last of `count` calls is starved. Another net keeps the same code loaded, which leaves LLVM out of it.
static void starve_call(const int *rows, int count) {
    Net twin;
    net_create(&twin);
    for (int i = 0; i < count; i++) net_train(&twin, rows[i]);
    FOR_EACH_SHORTAGE(shortage) {
        Net net;
        net_create(&net);
        for (int i = 0; i < count - 1; i++) net_train(&net, rows[i]);
        uint64_t before = digest_of(&net);
        const sj_data *x = batch(rows[count - 1]);
        sj_data result;
        if (STARVED(shortage, sj_call(net.step, x, 1, &result))) {
            cr_assert(digest_of(&net) == before && !result.items, "round %d", shortage.round);
            ASSERT_OK(sj_call(net.step, x, 1, &result));
        }
        cr_assert(digest_of(&net) == digest_of(&twin) &&
                  result.items[1].real == sj_tensor_get(result.items[0].tensor, 0));
        sj_data_release(&result);
        net_destroy(&net);
    }
    net_destroy(&twin);
}

Test(shortage, in_a_first_call) {
    starve_call((int[]){4}, 1);
}

Test(shortage, in_a_call_that_hits) {
    starve_call((int[]){4, 5, 7}, 3);
}

TRACED(scaled) {
    return sj_mul(args[0], args[1]);
}

static sj_status call_scaled(sj_function *function, const sj_data *x, sj_data *result) {
    return sj_call(function, ARGS(*x, sj_data_float(2)), result);
}

static void assert_doubles(sj_function *function, const sj_data *x) {
    sj_data result;
    ASSERT_OK(call_scaled(function, x, &result));
    cr_assert(sj_tensor_get(result.tensor, 2) == 2 * sj_tensor_get(x->tensor, 2));
    sj_data_release(&result);
}

Test(shortage, in_a_recompile_that_evicts) {
    const sj_data *first = batch(4), *second = batch(5);
    sj_function *twin = function_with(scaled, NULL, NULL);
    assert_doubles(twin, first);
    assert_doubles(twin, second);
    FOR_EACH_SHORTAGE(shortage) {
        sj_function *function = sj_jit(test_context(), scaled, NULL, SJ_JIT_OPTIONS(.max_variants = 1));
        assert_doubles(function, first);
        STARVED(shortage, call_scaled(function, second, NULL));
        assert_doubles(function, second);
        assert_doubles(function, first);
        sj_function_destroy(function);
    }
}

Test(shortage, in_loading_from_the_disk_cache) {
    const sj_data *x = batch(4);
    FOR_EACH_SHORTAGE(shortage) {
        sj_context *context = sj_context_create();
        ASSERT_OK(sj_context_set_cache(context, test_folder(), 0));
        sj_function *function = sj_jit(context, scaled, NULL, NULL);
        int files = count_files();
        if (STARVED(shortage, call_scaled(function, x, NULL))) cr_assert_eq(count_files(), files);
        assert_doubles(function, x);
        cr_assert(shortage.round == 1 || sj_function_count(function, SJ_COUNT_FROM_DISK));
        sj_function_destroy(function);
        sj_context_destroy(context);
    }
}

static sj_status try_backend(const Compilation *c, int *objects) {
    TRY_STATUS();
    SCRATCH_ARENA(scratch);
    Objects compiled = backend_compile(scratch, &c->module, &c->target, "step", 2);
    disk_write(disk_cache(c->context), (Digest){1, 2}, &compiled);
    *objects = compiled.count;
    return SJ_OK;
}

TRACED(two_kernels) {
    return sj_tuple(sj_sum(sj_exp(args[0])), sj_tanh(args[1]));
}

Test(shortage, on_the_threads_that_compile_and_in_writing_the_cache) {
    ASSERT_OK(sj_context_set_cache(test_context(), test_folder(), 0));
    sj_graph *graph = sj_graph_trace(test_context(), two_kernels, NULL, ARGS(*batch(4), *batch(5)), NULL);
    Compilation c = {test_context(), test_arena(), target_for_jit(test_arena(), NULL), NULL, graph->graph};
    pipeline_run(&c, STAGE_SSA);
    FOR_EACH_SHORTAGE(shortage) {
        int objects = 0;
        if (!STARVED(shortage, try_backend(&c, &objects))) cr_assert_eq(objects, 2);
        cr_assert_eq(count_entries(test_folder()), 2); // the entry and the tally
    }
    sj_graph_destroy(graph);
}

Test(shortage, in_saving_a_checkpoint) {
    Net net, reader;
    net_create(&net);
    net_create(&reader);
    uint64_t old = digest_of(&reader);
    net_train(&net, 4);
    const char *path = test_path("checkpoint"), *original = test_path("original");
    ASSERT_OK(sj_checkpoint_save(reader.model, original));
    FOR_EACH_SHORTAGE(shortage) {
        unlink(path);
        cr_assert_eq(link(original, path), 0);
        int files = count_files();
        bool has_failed = STARVED(shortage, sj_checkpoint_save(net.model, path));
        ASSERT_OK(sj_checkpoint_load(reader.model, path));
        cr_assert(digest_of(&reader) == (has_failed ? old : digest_of(&net)) && count_files() == files);
    }
    net_destroy(&net);
    net_destroy(&reader);
}

Test(shortage, in_loading_a_checkpoint) {
    Net trained;
    net_create(&trained);
    net_train(&trained, 4);
    const char *path = test_path("checkpoint");
    ASSERT_OK(sj_checkpoint_save(trained.model, path));
    FOR_EACH_SHORTAGE(shortage) {
        Net net;
        net_create(&net);
        uint64_t before = digest_of(&net);
        int files = count_files();
        if (STARVED(shortage, sj_checkpoint_load(net.model, path))) {
            cr_assert(digest_of(&net) == before && count_files() == files);
            ASSERT_OK(sj_checkpoint_load(net.model, path));
        }
        cr_assert(digest_of(&net) == digest_of(&trained));
        net_destroy(&net);
    }
    net_destroy(&trained);
}

Test(shortage, in_reading_and_saving_a_graph) {
    const char *path = test_path("graph.fx"), *expected = NULL;
    const char *source = test_file("source.fx", "# guard: s0 % 2 == 0\n"
                                                "def forward(self, x: 'f32[s0, 2*s0 + 1]'):\n"
                                                "    y = torch.relu(x[1:] * 1.5);  x = None\n"
                                                "    return {'y': y.sum(dim=0)}\n");
    FOR_EACH_SHORTAGE(shortage) {
        sj_graph *graph = NULL;
        STARVED(shortage, STATUS_OF((graph = sj_graph_load(test_context(), source)) &&
                                    !sj_graph_annotate(graph) && !sj_graph_save(graph, path)));
        SCRATCH_ARENA(scratch);
        if (!expected) expected = file_read(test_arena(), path).data;
        cr_assert_str_eq(file_read(scratch, path).data, expected);
        sj_graph_destroy(graph);
    }
}

TRACED(doubled) {
    return sj_mul(args[0], 2);
}

TRACED(added_to_itself) {
    return sj_add(args[0], args[0]);
}

Test(shortage, in_a_rewrite) {
    const sj_data *x = batch(4);
    FOR_EACH_SHORTAGE(shortage) {
        sj_graph *graph = sj_graph_trace(test_context(), scaled, NULL, ARGS(*x, sj_data_int(2)), NULL);
        char *before = sj_graph_text(graph);
        const sj_rewrite *rewrite =
            SJ_REWRITE(.pattern = doubled, .replacement = added_to_itself, .count = 1);
        bool has_failed = STARVED(shortage, sj_replace_pattern(graph, rewrite, NULL));
        char *after = sj_graph_text(graph);
        cr_assert_eq(same_string(before, after), has_failed);
        free(before);
        free(after);
        sj_graph_destroy(graph);
    }
}
