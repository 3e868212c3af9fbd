#include <math.h>

#include "tests/lib/train/cases.h"

static sj_optimizer *two_groups(const char *kind) {
    sj_module *model = test_model();
    sj_add_linear(model, "fc", 1, 1, NULL);
    sj_optimizer *optimizer = sj_optimizer_create(model, kind, SJ_SETTINGS({"lr", 0.1}));
    ASSERT_OK(sj_optimizer_add_group(optimizer, "*.bias", SJ_SETTINGS({"lr", 0.3})));
    return optimizer;
}

static double reciprocal(int64_t step, int group, void *user) {
    return 1.0 / (double)(step + group + 1);
}

static sj_scheduler *make_part(sj_optimizer *optimizer, const Part *part) {
    return same_string(part->name, "callback") ? sj_scheduler_callback(optimizer, reciprocal, NULL)
                                               : sj_scheduler_create(optimizer, part->name, part->settings);
}

static sj_scheduler *make_scheduler(sj_optimizer *optimizer, const Case *c) {
    if (c->part_count == 1) return make_part(optimizer, c->parts);
    sj_scheduler *parts[MAX_PARTS];
    int64_t milestones[MAX_PARTS];
    for (int i = 0; i < c->part_count - 1; i++) {
        parts[i] = make_part(optimizer, &c->parts[i + 1]);
        milestones[i] = (int64_t)c->parts[0].settings[i].value;
    }
    return same_string(c->parts[0].name, "chain")
               ? sj_scheduler_chain(parts, c->part_count - 1)
               : sj_scheduler_sequence(parts, c->part_count - 1, milestones);
}

Test(scheduler, matches_pytorch) {
    Fixture fixture = fixture_load("schedulers");
    FOR_EACH (c, fixture.cases) {
        sj_optimizer *optimizer = two_groups("adam");
        sj_scheduler *scheduler = make_scheduler(optimizer, c);
        cr_assert(scheduler, "%s", sj_last_error());
        for (int step = 0;; step++) {
            const double ours[] = {sj_optimizer_get(optimizer, 0, "lr"), sj_optimizer_get(optimizer, 1, "lr"),
                                   sj_optimizer_get(optimizer, 0, "beta1")};
            assert_tensors_close(tensor_of(SJ_F64, SIZES(3), ours),
                                 row_of(fixture_tensor(&fixture, "%d", c->index), step), 1e-14,
                                 format(test_arena(), "%s, step %d", c->text, step));
            if (step == STEPS) break;
            double metric = sj_tensor_get(fixture_tensor(&fixture, "metrics"), step);
            ASSERT_OK(same_string(c->parts[0].name, "plateau") ? sj_scheduler_report(scheduler, metric)
                                                               : sj_scheduler_step(scheduler));
        }
        cr_assert_eq(sj_scheduler_steps(scheduler), STEPS);
    }
}

static void assert_refused(const void *made, const char *message) {
    cr_assert_null(made);
    assert_fails(sj_last_status(), SJ_ERROR_ARGUMENT, message);
}

Test(scheduler, refuses_misuse) {
    sj_optimizer *optimizer = two_groups("adagrad");
    assert_refused(sj_scheduler_create(optimizer, "cosine", NULL), "cosine: the setting 'T_max' is missing");
    assert_refused(sj_scheduler_create(optimizer, "cosine", SJ_SETTINGS({"T_max", 2.5})),
                   "a whole number from 1");
    assert_refused(
        sj_scheduler_create(optimizer, "one_cycle", SJ_SETTINGS({"max_lr", 1}, {"total_steps", 9})),
        "adagrad has no momentum");
    assert_refused(
        sj_scheduler_create(optimizer, "plateau", SJ_SETTINGS({"min_lr", 0}, {"min_lr", 0}, {"min_lr", 0})),
        "each of the 2 groups");
    cr_assert_eq(sj_optimizer_get(optimizer, 0, "lr"), 0.1);

    sj_scheduler *parts[] = {sj_scheduler_create(optimizer, "constant", NULL),
                             sj_scheduler_create(optimizer, "plateau", NULL)};
    assert_refused(sj_scheduler_chain(parts, 2), "part 1 is a plateau");
    assert_fails(sj_scheduler_step(parts[1]), SJ_ERROR_ARGUMENT, "needs a metric");
    cr_assert(sj_scheduler_chain(parts, 1));
    assert_fails(sj_scheduler_step(parts[0]), SJ_ERROR_ARGUMENT, "a part of another");
    assert_fails(sj_optimizer_add_group(optimizer, "*", NULL), SJ_ERROR_ARGUMENT,
                 "before creating a scheduler");
}

Test(scheduler, one_cycle_moves_sgd_momentum_and_ends) {
    sj_optimizer *optimizer = two_groups("sgd");
    sj_scheduler *cycle =
        sj_scheduler_create(optimizer, "one_cycle", SJ_SETTINGS({"max_lr", 1}, {"total_steps", 10}));
    for (int step = 0; step < 10; step++) {
        if (step == 2) cr_assert(fabs(sj_optimizer_get(optimizer, 1, "momentum") - 0.85) < 1e-15);
        ASSERT_OK(sj_scheduler_step(cycle));
    }
    assert_fails(sj_scheduler_step(cycle), SJ_ERROR_ARGUMENT, "all of its 10 steps");
    cr_assert_eq(sj_scheduler_steps(cycle), 10);
}
