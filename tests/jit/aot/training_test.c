// A network with batch statistics, dropout and Adam, exported and then trained by programs of plain C.
#include <stdlib.h>
#include <string.h>

#include "lib/train/checkpoint.h"
#include "tests/support/exported.h"

enum { MOST = 64, CHANNELS = 2, SIDE = 6, FILTERS = 5, CLASSES = 7 };
static const int64_t batches[] = {12, 64, 2, 33};
#define BATCHES "12 64 2 33"

typedef struct Net {
    sj_module *model, *conv, *norm, *dropout, *out;
    sj_optimizer *adam;
    sj_function *step;
    sj_tensor *images, *labels;
} Net;

TRACED(train_step) {
    const Net *net = user;
    sj_value x = sj_gelu(sj_batch_norm(net->norm, sj_conv(net->conv, args[0])));
    x = sj_dropout(net->dropout, sj_op("aten.flatten.using_ints", x, 1));
    sj_value loss = sj_cross_entropy(sj_linear(net->out, x), args[1]);
    sj_backward(loss);
    sj_optimizer_step(t, net->adam);
    return loss;
}

static const sj_data *batch_of(const Net *net, int64_t size) {
    sj_data *args = NEW_ARRAY(test_arena(), sj_data, 2);
    args[0] = sj_data_named("images",
                            sj_data_tensor(keep(sj_tensor_wrap(net->images->array.data, SJ_F32,
                                                               SIZES(size, CHANNELS, SIDE, SIDE), NULL))));
    args[1] = sj_data_named(
        "labels", sj_data_tensor(keep(sj_tensor_wrap(net->labels->array.data, SJ_I64, SIZES(size), NULL))));
    return args;
}

static Net *make_net(void) {
    Net *net = NEW(test_arena(), Net, sj_model_create(test_context()));
    keep_object((void (*)(void *))sj_model_destroy, net->model);
    net->conv = sj_add_conv(net->model, "conv", 2, CHANNELS, FILTERS,
                            SJ_SETTINGS({"kernel_size", 3}, {"padding", 1}, {"bias", false}));
    net->norm = sj_add_batch_norm(net->model, "norm", FILTERS, NULL);
    net->dropout = sj_add_dropout(net->model, "dropout", SJ_SETTINGS({"p", 0.25}));
    net->out = sj_add_linear(net->model, "out", FILTERS * SIDE * SIDE, CLASSES, NULL);
    net->adam = sj_optimizer_create(net->model, "adam", SJ_SETTINGS({"lr", 1e-2}));
    net->step = function_to_export(train_step, net);
    ASSERT_OK(sj_function_declare(net->step, "[il][ma]*s", 0,
                                  SJ_DIMENSION(.name = "batch", .min = 2, .max = MOST)));
    net->images = random_tensor(SJ_F32, -1, 1, SIZES(MOST, CHANNELS, SIDE, SIDE));
    net->labels = random_tensor(SJ_I64, 0, CLASSES, SIZES(MOST));
    file_replace(test_path("images"), net->images->array.data, array_span(&net->images->array));
    file_replace(test_path("labels"), net->labels->array.data, array_span(&net->labels->array));
    return net;
}

static void export_net(const Net *net, const char *file, const char *cpu) {
    ASSERT_OK(sj_export(net->step, test_path(file), batch_of(net, batches[0]), 2,
                        SJ_EXPORT_OPTIONS(.cpu = cpu, .model = net->model, .embed_state = true,
                                          .results = (const char *[]){"loss", NULL})));
}

// As tests/exported/train.c does. Gives what that prints.
static const char *train_by_jit(const Net *net) {
    Text losses = {test_arena()};
    for (int i = 0; i < COUNT_OF(batches); i++) {
        sj_data loss;
        ASSERT_OK(sj_optimizer_set(net->adam, 0, "lr", 1e-2 / (2 << i)));
        ASSERT_OK(sj_call(net->step, batch_of(net, batches[i]), 2, &loss));
        text_add(&losses, "%a\n", sj_tensor_get(loss.tensor, 0));
        sj_data_release(&loss);
    }
    ASSERT_OK(sj_optimizer_set(net->adam, 0, "lr", 1e-2));
    return text_string(&losses);
}

static void assert_state_saved(const Net *net, double tolerance) {
    Safetensors saved = test_safetensors("after.safetensors"),
                live = checkpoint_contents(test_arena(), net->model, true);
    cr_assert_eq(saved.tensors.count, live.tensors.count);
    FOR_EACH (entry, live.tensors)
        assert_tensors_close(safetensors_find(&saved, entry->name), entry->tensor, tolerance, entry->name);
}

Test(exported_training, equals_the_jit_bit_for_bit_however_it_is_built) {
    Net *net = make_net();
    const char *const files[] = {"net.o", "net.s", "net.ll", "net.so"};
    for (int i = 0; i < COUNT_OF(files); i++) export_net(net, files[i], NULL);
    const char *losses = train_by_jit(net);
    const char *const builds[] = {
        HOST_CC " $EXPORTED/train.c net.o -lm",
        HOST_CC " -O2 -fopenmp $EXPORTED/train.c net.o -lm",
        "'" LLVM_PROGRAMS "/llc' -relocation-model=pic -filetype=obj net.ll -o ir.o && "
        "clang-19 -std=c99 -fopenmp " STRICT " $EXPORTED/train.c ir.o",
        "clang-19 -I. $EXPORTED/train.c net.s",
        HOST_CC " $EXPORTED/train.c ./net.so",
    };
    for (int i = 0; i < COUNT_OF(builds); i++) {
        cr_assert_str_eq(assert_succeeds(shell("rm -f after.* && %s && ./a.out 3 " BATCHES, builds[i])),
                         losses);
        assert_state_saved(net, 0);
    }
    assert_needs_only("net.o", "");
    assert_contains(assert_succeeds(shell("nm -D net.so")), " T net_run");
}

Test(exported_training, saves_a_checkpoint_that_the_library_goes_on_from) {
    Net *net = make_net();
    export_net(net, "net.o", NULL);
    assert_succeeds(shell(HOST_CC " $EXPORTED/train.c net.o && ./a.out 0 " BATCHES));
    ASSERT_OK(sj_weights_load(net->model, test_path("after.safetensors"), NULL));
    ASSERT_OK(sj_checkpoint_load(net->model, test_path("after.safetensors")));
    cr_assert_eq(sj_tensor_get(sj_optimizer_state(net->adam, "out.bias", "step"), 0), COUNT_OF(batches));
    cr_assert_eq(sj_tensor_get(sj_module_tensor(net->model, "norm.num_batches_tracked"), 0),
                 COUNT_OF(batches));
    cr_assert_gt(sj_tensor_get(sj_random_state(test_context()), 1), 0);

    ASSERT_OK(sj_checkpoint_save(net->model, test_path("net.safetensors")));
    cr_assert_str_eq(assert_succeeds(shell("./a.out 0 " BATCHES)), train_by_jit(net));
    assert_state_saved(net, 0);
}

Test(exported_training, runs_on_aarch64) {
    Net *net = make_net();
    export_net(net, "net.o", "cortex-a72");
    train_by_jit(net);
    const char *losses =
        assert_succeeds(shell(ARM_CC " $EXPORTED/train.c net.o && qemu-aarch64 ./a.out 1 " BATCHES));
    assert_state_saved(net, 1e-4);
    cr_assert_str_eq(assert_succeeds(shell("aarch64-linux-gnu-gcc -I. -fopenmp $EXPORTED/train.c net.o && "
                                           "qemu-aarch64 -L /usr/aarch64-linux-gnu ./a.out 3 " BATCHES)),
                     losses);
}

Test(exported_training, refuses_bad_calls_and_keeps_the_state) {
    export_net(make_net(), "net.o", NULL);
    const char *told =
        assert_succeeds(shell(HOST_CC " -fopenmp -DSJX_NO_FILES $EXPORTED/refusals.c net.o && ./a.out"));
    const char *const messages[] = {
        "the step needs 2 <= batch <= 64, but batch is 65\n",
        "but batch is -3\n",
        "but weight_decay is 0.25\n",
        "the step needs 0 <= lr < inf, but lr is -1\n",
        "but lr is nan\n",
        "but lr is inf\n",
        "the step needs 0 <= beta2 < 1, but beta2 is 1\n",
        "cannot run on -1 threads\n",
        "images is NULL\n",
        "labels is not aligned to 8 bytes\n",
        "loss overlaps images\n",
        "loss overlaps state\n",
        "images overlaps workspace\n",
        "label 7 is out of range for size 7\n",
        "bytes, but these sizes need",
        "workspace is NULL\nstate is NULL\nargs is NULL\n",
    };
    for (int i = 0; i < COUNT_OF(messages); i++) assert_contains(told, messages[i]);
    const char *needed = assert_succeeds(shell("nm -u a.out"));
    cr_assert(!strstr(needed, "alloc") && !strstr(needed, "open@"), "%s", needed);
}

Test(exported_training, is_reentrant_and_survives_a_fork) {
    export_net(make_net(), "net.o", NULL);
    assert_succeeds(shell("gcc -I. -fopenmp $EXPORTED/concurrent.c net.o && ./a.out"));
}

Test(exported_training, does_not_depend_on_earlier_calls) {
    Net *net = make_net();
    export_net(net, "net.o", NULL);
    assert_succeeds(shell("cp net.h first.h && cp net.o first.o && cp net.safetensors first.safetensors"));
    train_by_jit(net);
    ASSERT_OK(sj_checkpoint_load(net->model, test_path("first.safetensors")));
    export_net(net, "net.o", NULL);
    assert_succeeds(shell("cmp net.h first.h && cmp net.o first.o && cmp net.safetensors first.safetensors"));
}
