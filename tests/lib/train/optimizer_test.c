#include <math.h>
#include <string.h>

#include "tests/lib/train/cases.h"

typedef struct Run {
    const Case *c;
    sj_module *model;
    sj_optimizer *optimizer;
} Run;

TRACED(backward) {
    Run *run = user;
    const char *name;
    for (int i = 0; (name = sj_module_tensor_name(run->model, i)); i++) {
        sj_tensor *parameter = sj_module_tensor(run->model, name);
        if (sj_tensor_requires_grad(parameter))
            sj_backward(sj_sum(sj_mul(parameter, sj_add(sj_div(parameter, 4), args[0]))));
        else
            sj_capture(parameter);
    }
    return sj_none();
}

TRACED(accumulate) {
    backward(t, args, user);
    sj_accumulate_grad(((Run *)user)->model);
    return sj_none();
}

TRACED(update) {
    Run *run = user;
    backward(t, args, run);
    double norm = run->c ? case_setting(run->c, "clip_norm", "limit") : 0;
    double value = run->c ? case_setting(run->c, "clip_value", "limit") : 0;
    if (norm) sj_clip_grad_norm(run->model, norm, case_setting(run->c, "clip_norm", "order"));
    if (value) sj_clip_grad_value(run->model, value);
    sj_optimizer_step(t, run->optimizer);
    return sj_none();
}

static sj_tensor *converted(const sj_tensor *tensor, sj_dtype dtype) {
    sj_tensor *copy = keep(sj_tensor_create(dtype, tensor->array.rank, tensor->array.sizes));
    array_copy(&copy->array, &tensor->array);
    return copy;
}

static void compare_state(const Fixture *fixture, const Run *run, double tolerance) {
    const char *prefix = format(test_arena(), "%d/", run->c->index);
    FOR_EACH (stored, fixture->file.tensors) {
        if (strncmp(stored->name, prefix, strlen(prefix)) != 0) continue;
        char *key = arena_string(test_arena(), stored->name + strlen(prefix));
        const char *name = strsep(&key, "/");
        sj_tensor *ours =
            key ? sj_optimizer_state(run->optimizer, name, key) : sj_module_tensor(run->model, name);
        cr_assert(ours, "%s", sj_last_error());
        assert_tensors_close(converted(ours, SJ_F64), stored->tensor, tolerance,
                             format(test_arena(), "%s: %s", run->c->text, stored->name));
    }
}

static void match_pytorch(Executor executor, sj_dtype dtype, double tolerance) {
    Fixture fixture = fixture_load("optimizers");
    FOR_EACH (c, fixture.cases) {
        Run run = {c, test_model()};
        add_parameter(run.model, "a", converted(fixture_tensor(&fixture, "a"), dtype));
        sj_tensor *b = add_parameter(run.model, "b", converted(fixture_tensor(&fixture, "b"), dtype));
        add_parameter(run.model, "c", converted(fixture_tensor(&fixture, "c"), dtype));
        run.optimizer = sj_optimizer_create(run.model, c->parts[0].name, c->parts[0].settings);
        ASSERT_OK(sj_optimizer_add_group(run.optimizer, "c", SJ_SETTINGS({"lr", 0.03}, {"weight_decay", 0})));

        Step updating = {executor, update, &run}, accumulating = {executor, accumulate, &run};
        int calls = MAX(1, (int)case_setting(c, "accumulate", "calls"));
        for (int step = 0; step < STEPS; step++) {
            sj_tensor_set_requires_grad(b, step % 3 == 0);
            sj_tensor *slope = converted(row_of(fixture_tensor(&fixture, "slopes"), step), dtype);
            step_run((step + 1) % calls ? &accumulating : &updating, ARGS(sj_data_tensor(slope)));
        }
        compare_state(&fixture, &run, tolerance);
    }
}

Test(optimizer, matches_pytorch_in_f64) {
    match_pytorch(EAGER, SJ_F64, 1e-12);
}

Test(optimizer, matches_pytorch_in_f32) {
    match_pytorch(EAGER, SJ_F32, 1e-5);
}

Test(optimizer, matches_pytorch_when_compiled) {
    match_pytorch(COMPILED, SJ_F32, 1e-5);
}

static Run one_parameter(const char *kind, const sj_setting *settings) {
    Run run = {.model = test_model()};
    add_parameter(run.model, "w", tensor_of(SJ_F64, SCALAR, VALUES(0)));
    run.optimizer = sj_optimizer_create(run.model, kind, settings);
    return run;
}

Test(optimizer, refuses_bad_settings) {
    sj_module *model = one_parameter("sgd", NULL).model;
    const struct {
        const char *kind;
        const sj_setting *settings;
        const char *message;
    } mistakes[] = {
        {"Adam", NULL, "no optimizer 'Adam'; the choices are: sgd, adam,"},
        {"adam", SJ_SETTINGS({"momentum", 1}),
         "adam: there is no setting 'momentum'; the choices are: lr, beta1"},
        {"adam", SJ_SETTINGS({"beta2", 1}), "'beta2' must be at least 0 and below 1, not 1"},
        {"adam", SJ_SETTINGS({"lr", NAN}), "'lr' must be finite and not negative"},
        {"adam", SJ_SETTINGS({"lr", 1}, {"lr", 2}), "'lr' is given twice"},
        {"sgd", SJ_SETTINGS({"nesterov", true}), "needs a momentum"},
    };
    for (int i = 0; i < COUNT_OF(mistakes); i++) {
        cr_assert_null(sj_optimizer_create(model, mistakes[i].kind, mistakes[i].settings));
        assert_fails(sj_last_status(), SJ_ERROR_ARGUMENT, mistakes[i].message);
    }
    sj_optimizer *adam = sj_optimizer_create(model, "adam", NULL);
    assert_fails(sj_optimizer_set(adam, 1, "lr", 1), SJ_ERROR_ARGUMENT, "no group 1");
    assert_fails(sj_optimizer_add_group(adam, "*.bias", NULL), SJ_ERROR_ARGUMENT,
                 "no parameter matches '*.bias'");
    cr_assert(isnan(sj_optimizer_get(adam, 1, "lr")));
}

TRACED(set_while_tracing) {
    sj_optimizer_set(user, 0, "lr", 1);
    return sj_none();
}

Test(optimizer, a_change_inside_a_trace_fails_the_call) {
    Step step = {EAGER, set_while_tracing, one_parameter("sgd", NULL).optimizer};
    assert_fails(step_call(&step, NULL, 0, NULL), SJ_ERROR_ARGUMENT, "outside the traced function");
}

TRACED(discard) {
    Run *run = user;
    backward(t, args, run);
    sj_zero_grad(run->model);
    sj_optimizer_step(t, run->optimizer);
    return sj_none();
}

Test(optimizer, zero_grad_drops_the_gradient_and_the_total) {
    Run run = one_parameter("adam", NULL);
    step_run(&(Step){EAGER, accumulate, &run}, ARGS(sj_data_float(1)));
    step_run(&(Step){EAGER, discard, &run}, ARGS(sj_data_float(1)));
    cr_assert_eq(sj_tensor_get(sj_module_tensor(run.model, "w"), 0), 0);
    cr_assert_eq(sj_tensor_get(sj_optimizer_state(run.optimizer, "w", "step"), 0), 0);
}
