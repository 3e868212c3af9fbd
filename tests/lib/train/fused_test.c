#include <string.h>

#include "tests/lib/train/cases.h"

typedef struct Form {
    const Part *part;
    bool is_in_place, has_tensor_lr;
    int states;
} Form;

enum { GRAD_SCALE, FOUND_INF, STEP, LR, IS_FIRST, PARAMETER, GRAD, FIRST_STATE };

static sj_value keyword(const Form *form, const sj_setting *setting, sj_value lr) {
    if (same_string(setting->name, "lr") && form->has_tensor_lr) return sj_named("lr", lr);
    bool is_flag = strstr("amsgrad maximize nesterov", setting->name);
    return sj_named(setting->name, is_flag ? sj_bool(setting->value) : sj_float(setting->value));
}

TRACED(fused_step) {
    const Form *form = user;
    const char *name = form->part->name;
    sj_value all[20];
    int count = 0, lists = 2 + form->states;
    for (; count < lists; count++) all[count] = sj_list(args[PARAMETER + count]);
    if (same_string(name, "adamw")) all[count++] = sj_nest_at(SJ_HERE, SJ_KIND_LIST, NULL, 0);
    all[count++] = same_string(name, "sgd") ? sj_named("is_first_step", args[IS_FIRST]) : sj_list(args[STEP]);
    for (const sj_setting *setting = form->part->settings; setting->name; setting++)
        all[count++] = keyword(form, setting, args[LR]);
    all[count++] = sj_named("grad_scale", args[GRAD_SCALE]);
    all[count++] = sj_named("found_inf", args[FOUND_INF]);
    const char *op = format(test_arena(), "aten._fused_%s%s%s", name, form->is_in_place ? "_" : "",
                            form->has_tensor_lr ? ".tensor_lr" : "");
    sj_value result = sj_apply_at(SJ_HERE, op, all, count);
    for (int i = 0; !form->is_in_place && i < lists; i++)
        sj_copy(args[PARAMETER + i], sj_item(sj_item(result, i), 0));
    return sj_none();
}

static sj_data scalar(sj_dtype dtype, double value) {
    return sj_data_tensor(tensor_of(dtype, SCALAR, &value));
}

static void match_pytorch(const Fixture *fixture, const Case *c, Executor executor, Form form) {
    const char *name = form.part->name;
    form.states = same_string(name, "adam") ? 3 : same_string(name, "adamw") ? 2 : 1;
    sj_data args[FIRST_STATE + 3] = {scalar(SJ_F32, 4)};
    args[LR] = scalar(SJ_F64, case_setting(c, name, "lr"));
    args[PARAMETER] = sj_data_tensor(keep(sj_tensor_clone(fixture_tensor(fixture, "start"))));
    for (int i = 0; i < form.states; i++)
        args[FIRST_STATE + i] = sj_data_tensor(keep(sj_tensor_create(SJ_F64, SIZES(19))));
    Step step = {executor, fused_step, &form};
    for (int i = 0; i < STEPS; i++) {
        args[FOUND_INF] = scalar(SJ_F32, i % 7 == 3);
        args[STEP] = scalar(form.has_tensor_lr ? SJ_I64 : SJ_F32, i + 1);
        args[IS_FIRST] = sj_data_bool(i == 0);
        args[GRAD] = sj_data_tensor(row_of(fixture_tensor(fixture, "grads"), i));
        step_run(&step, args, FIRST_STATE + form.states);
    }
    for (int i = 0; i < 2 + form.states; i++)
        assert_tensors_close(args[PARAMETER + i].tensor, fixture_tensor(fixture, "%d/%d", c->index, i), 1e-12,
                             c->text);
}

Test(fused_optimizers, every_form_matches_pytorch) {
    Fixture fixture = fixture_load("fused");
    FOR_EACH (c, fixture.cases)
        for (int form = 0; form < 4; form++)
            match_pytorch(&fixture, c, EAGER, (Form){c->parts, form & 1, form & 2});
}

Test(fused_optimizers, match_pytorch_when_compiled) {
    Fixture fixture = fixture_load("fused");
    FOR_EACH (c, fixture.cases)
        match_pytorch(&fixture, c, COMPILED, (Form){c->parts, c->index & 1, c->index & 2});
}

TRACED(adam_with_unused_list) {
    return sj_op("aten._fused_adam", sj_list(args[0]), sj_list(args[1]), sj_list(args[0]), sj_list(args[0]),
                 sj_list(args[2]), sj_list(args[3]), 0.1, 0.9, 0.999, 0.0, 1e-8, 0, 0);
}

Test(fused_optimizers, an_unused_list_passes_through) {
    sj_data x = sj_data_tensor(random_tensor(SJ_F32, 1, 2, SIZES(4)));
    sj_data unused = sj_data_tensor(random_tensor(SJ_F32, -1, 0, SIZES(4)));
    Step step = {EAGER, adam_with_unused_list};
    sj_data result = step_run(&step, ARGS(x, x, unused, scalar(SJ_I64, 1)));
    assert_data_close(&result.items[4].items[0], &unused, 0, "max_exp_avg_sqs");
    assert_fails(step_call(&step, ARGS(x, scalar(SJ_F32, 1), unused, scalar(SJ_I64, 1)), NULL),
                 SJ_ERROR_SHAPE, "grads[0] is f32[], but its parameter is f32[4]");
}
