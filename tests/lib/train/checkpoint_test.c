#include <math.h>
#include <string.h>

#include "tests/lib/train/cases.h"
#include "tests/support/compiled.h"

// Something of all that a checkpoint holds.
typedef struct Net {
    sj_module *model, *hidden, *norm, *dropout, *out;
    sj_optimizer *optimizer;
    sj_scheduler *schedule, *plateau;
    sj_tensor *calls;
    Step accumulate, update;
} Net;

TRACED(accumulate) {
    Net *net = user;
    sj_value x = sj_dropout(net->dropout, sj_relu(sj_batch_norm(net->norm, sj_linear(net->hidden, args[0]))));
    sj_value loss = sj_cross_entropy(sj_linear(net->out, x), sj_argmax(args[0], 1));
    sj_backward(loss);
    sj_accumulate_grad(net->model);
    return loss;
}

TRACED(update) {
    Net *net = user;
    sj_value norm = sj_clip_grad_norm(net->model, 1, 2);
    sj_optimizer_step(t, net->optimizer);
    return norm;
}

// `sizes` is the policy of the batch's sizes. SJ_AUTO promises no bits, so it stands for running eagerly.
static Net *make_net(sj_policy sizes, const char *kind, const sj_setting *settings) {
    Executor executor = sizes == SJ_AUTO ? EAGER : COMPILED;
    Net *net = NEW(test_arena(), Net, test_model());
    net->hidden = sj_add_linear(net->model, "hidden", 3, 8, NULL);
    net->norm = sj_add_batch_norm(net->model, "norm", 8, NULL);
    net->dropout = sj_add_dropout(net->model, "dropout", NULL);
    net->out = sj_add_linear(net->model, "out", 8, 3, NULL);
    net->calls = keep(sj_tensor_create(SJ_I64, SCALAR));
    ASSERT_OK(sj_module_register(net->model, "calls", SJ_PROGRESS, net->calls));
    net->optimizer = sj_optimizer_create(net->model, kind, settings);
    ASSERT_OK(sj_optimizer_add_group(net->optimizer, "*.bias", SJ_SETTINGS({"lr", 0.05})));
    sj_scheduler *parts[] = {sj_scheduler_create(net->optimizer, "linear", NULL),
                             sj_scheduler_create(net->optimizer, "cosine", SJ_SETTINGS({"T_max", 20}))};
    net->schedule = sj_scheduler_sequence(parts, 2, (int64_t[]){3});
    net->plateau =
        sj_scheduler_create(net->optimizer, "plateau", SJ_SETTINGS({"patience", 1}, {"factor", 0.9}));
    net->accumulate = (Step){executor, accumulate, net};
    net->update = (Step){executor, update, net};
    if (executor == EAGER) return net;
    net->accumulate.function = test_function(accumulate, net, NULL, 0, false);
    ASSERT_OK(sj_function_set_policy(net->accumulate.function, "arg0", SJ_WHOLE_INPUT, sizes));
    return net;
}

static void train_until(Net *net, int end) {
    for (int call = (int)sj_tensor_get(net->calls, 0); call < end; call++) {
        sj_tensor *x = keep(sj_tensor_create(SJ_F32, SIZES(call % 3 ? 37 : 5, 3)));
        for (int i = 0; i < sj_tensor_numel(x); i++) sj_tensor_set(x, i, sin(call * 15 + i * i));
        step_run(&net->accumulate, ARGS(sj_data_tensor(x)));
        sj_tensor_set(net->calls, 0, call + 1);
        if (call % 2 == 0) continue;
        ASSERT_OK(
            sj_scheduler_report(net->plateau, sj_tensor_get(step_run(&net->update, NULL, 0).tensor, 0)));
        ASSERT_OK(sj_scheduler_step(net->schedule));
    }
}

static Bytes snapshot(const Net *net) {
    ASSERT_OK(sj_checkpoint_save(net->model, test_path("snapshot")));
    return file_read(test_arena(), test_path("snapshot"));
}

static bool same_bytes(Bytes a, Bytes b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

// It stops before the first step, and later between the two halves of an accumulated one. It resumes in a
// new model, and in the old one, which has run on.
static void resume(sj_policy sizes, const char *kind, const sj_setting *settings) {
    for (int stop = 0; stop < 10; stop += 9) {
        Net *net = make_net(sizes, kind, settings);
        train_until(net, stop);
        ASSERT_OK(sj_checkpoint_save(net->model, test_path("saved")));
        train_until(net, 20);
        Bytes never_stopped = snapshot(net);
        Net *resumed[] = {make_net(sizes, kind, settings), net};
        for (int i = 0; i < 2; i++) {
            ASSERT_OK(sj_checkpoint_load(resumed[i]->model, test_path("saved")));
            cr_assert(!same_bytes(snapshot(resumed[i]), never_stopped));
            train_until(resumed[i], 20);
            cr_assert(same_bytes(snapshot(resumed[i]), never_stopped), "%s from call %d", kind, stop);
        }
    }
}

Test(checkpoint, resuming_is_bit_identical) {
    resume(SJ_AUTO, "adamw", SJ_SETTINGS({"amsgrad", true}));
    resume(SJ_AUTO, "sgd", SJ_SETTINGS({"momentum", 0.9}, {"dampening", 0.5}));
    resume(SJ_AUTO, "adagrad", SJ_SETTINGS({"initial_accumulator_value", 0.5}));
    resume(SJ_AUTO, "nadam", NULL);
}

Test(checkpoint, resuming_a_compiled_step_is_bit_identical) {
    resume(SJ_STATIC, "adamw", SJ_SETTINGS({"amsgrad", true}));
    resume(SJ_DYNAMIC, "rmsprop", SJ_SETTINGS({"momentum", 0.9}));
}

// The file with one tensor replaced, added or, by NULL, left out.
static const char *edited(const char *path, const char *name, sj_tensor *replacement) {
    Safetensors old = safetensors_load(test_arena(), path), contents = {test_arena()};
    contents.metadata = old.metadata;
    FOR_EACH (item, old.tensors)
        if (!same_string(item->name, name)) safetensors_add(&contents, item->name, item->tensor);
    if (replacement) safetensors_add(&contents, name, replacement);
    safetensors_save(&contents, test_path("edited"));
    return test_path("edited");
}

Test(checkpoint, a_file_that_does_not_fit_is_named_and_changes_nothing) {
    Net *trained = make_net(SJ_AUTO, "adam", SJ_SETTINGS({"amsgrad", true})),
        *net = make_net(SJ_AUTO, "adam", NULL);
    train_until(trained, 4);
    const char *path = test_path("saved");
    ASSERT_OK(sj_checkpoint_save(trained->model, path));
    Bytes before = snapshot(net);

    Safetensors contents = safetensors_load(test_arena(), path);
    FOR_EACH (item, contents.tensors) {
        assert_fails(sj_checkpoint_load(net->model, edited(path, item->name, NULL)), SJ_ERROR_IO, item->name);
        sj_tensor *misfit = random_tensor(sj_tensor_dtype(item->tensor), 0, 1, SIZES(7));
        assert_fails(sj_checkpoint_load(net->model, edited(path, item->name, misfit)), SJ_ERROR_IO,
                     item->name);
    }
    assert_fails(sj_checkpoint_load(net->model, edited(path, "extra.weight", net->calls)), SJ_ERROR_IO,
                 "no place for the tensor 'extra.weight'");
    const char *beta = "optimizer0.adam/group1/beta2";
    assert_fails(sj_checkpoint_load(net->model, edited(path, beta, tensor_of(SJ_F64, SCALAR, VALUES(7)))),
                 SJ_ERROR_ARGUMENT, beta);

    Bytes whole = file_read(test_arena(), path);
    file_replace(test_path("cut"), whole.data, whole.size - 1);
    assert_fails(sj_checkpoint_load(net->model, test_path("cut")), SJ_ERROR_IO, "tensor '");
    char *version = strstr(whole.data + 8, "stepjit.checkpoint\":\"1");
    version[strlen("stepjit.checkpoint\":\"")] = '2';
    file_replace(test_path("newer"), whole.data, whole.size);
    assert_fails(sj_checkpoint_load(net->model, test_path("newer")), SJ_ERROR_IO, "is in format 2");
    ASSERT_OK(sj_weights_save(trained->model, test_path("weights")));
    assert_fails(sj_checkpoint_load(net->model, test_path("weights")), SJ_ERROR_IO, "this is no checkpoint");
    assert_fails(sj_checkpoint_save(net->model, test_path("no/such/folder")), SJ_ERROR_IO, "no/such/folder");
    cr_assert(same_bytes(snapshot(net), before));
}

Test(checkpoint, weights_move_between_modules_and_dtypes) {
    Net *net = make_net(SJ_AUTO, "sgd", NULL);
    ASSERT_OK(sj_checkpoint_save(net->model, test_path("checkpoint")));
    sj_module *outer = test_model(), *inner = sj_module_add(outer, "backbone");
    sj_add_linear(inner, "hidden", 3, 8, SJ_SETTINGS({"dtype", SJ_F64}));
    assert_fails(sj_weights_load(inner, test_path("checkpoint"), NULL), SJ_ERROR_IO,
                 "no place for the tensor '");
    assert_fails(sj_weights_load(outer, test_path("checkpoint"), SJ_SETTINGS({"strict", false})), SJ_ERROR_IO,
                 "none of the tensors");
    ASSERT_OK(sj_weights_load(inner, test_path("checkpoint"), SJ_SETTINGS({"strict", false})));
    cr_assert_eq(sj_tensor_get(sj_module_tensor(outer, "backbone.hidden.weight"), 5),
                 sj_tensor_get(sj_module_tensor(net->model, "hidden.weight"), 5));
    ASSERT_OK(sj_weights_load(make_net(SJ_AUTO, "adam", NULL)->model, test_path("checkpoint"), NULL));
}

Test(checkpoint, tied_weights_need_one_name_and_must_agree) {
    sj_module *model = test_model();
    sj_add_embedding(model, "tokens", 4, 2, NULL);
    sj_module *head = sj_add_linear(model, "head", 2, 4, SJ_SETTINGS({"bias", false}));
    const char *untied = test_path("untied");
    ASSERT_OK(sj_weights_save(model, untied));
    sj_tensor *wanted = keep(sj_tensor_clone(sj_module_tensor(head, "weight")));
    add_parameter(head, "weight", sj_module_tensor(model, "tokens.weight"));
    assert_fails(sj_weights_load(model, untied, NULL), SJ_ERROR_IO,
                 "'tokens.weight' and 'head.weight' differ");
    ASSERT_OK(sj_weights_load(model, edited(untied, "tokens.weight", NULL), NULL));
    assert_tensors_close(sj_module_tensor(model, "tokens.weight"), wanted, 0, "tokens.weight");
}
