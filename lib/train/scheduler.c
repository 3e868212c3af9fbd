// Learning-rate schedules. They run on the host between calls, and only write the optimizer's cells.
//
// As in torch.optim.lr_scheduler, most turn the present rate into the next one, so that they can be chained,
// and each applies its step 0 when it is made.
#include "lib/train/optimizer.h"

#include <inttypes.h>

// Gives a group's learning rate at `step`, from the rate before it.
typedef double Schedule(const sj_scheduler *s, double step, int group, double lr);

typedef struct SchedulerKind {
    const char *name;
    Schedule *schedule; // NULL for one that has parts
    const Setting *settings;
    void (*prepare)(sj_scheduler *s); // optional: checks the settings, then sets up the groups
} SchedulerKind;

struct sj_scheduler {
    sj_optimizer *optimizer;
    const SchedulerKind *kind;
    Settings settings;
    SchedulerState state;
    sj_schedule_fn *factor; // of a callback
    void *user;
    Vec(sj_scheduler *) parts;
    const int64_t *milestones; // of a sequence
    bool is_part;
};

#define SCHEDULE(name) static double name(const sj_scheduler *s, double step, int group, double lr)
#define SETTING(name) setting_at(&s->settings, name, group)

static Group *group_of(const sj_scheduler *s, int group) {
    return &s->optimizer->groups.items[group];
}

// The rate that the schedule starts from.
static double base_rate(const sj_scheduler *s, int group) {
    return s->state.base_rates ? s->state.base_rates[group] : group_of(s, group)->initial_lr;
}

static double cosine_between(double start, double end, double fraction) {
    return end + (start - end) / 2 * (cos(M_PI * fraction) + 1);
}

SCHEDULE(stepwise) {
    return step > 0 && fmod(step, SETTING("step_size")) == 0 ? lr * SETTING("gamma") : lr;
}

SCHEDULE(multi_step) {
    for (int i = 0; i < setting_count(&s->settings, "milestones"); i++)
        if (setting_at(&s->settings, "milestones", i) == step) lr *= SETTING("gamma");
    return lr;
}

SCHEDULE(exponential) {
    return step > 0 ? lr * SETTING("gamma") : lr;
}

SCHEDULE(linear) {
    double start = SETTING("start_factor"), rise = SETTING("end_factor") - start,
           total = SETTING("total_iters");
    if (step == 0) return lr * start;
    return step > total ? lr : lr * (1 + rise / (total * start + (step - 1) * rise));
}

SCHEDULE(constant) {
    if (step == 0) return lr * SETTING("factor");
    return step == SETTING("total_iters") ? lr * (1 / SETTING("factor")) : lr;
}

SCHEDULE(polynomial) {
    double total = SETTING("total_iters");
    if (step == 0 || step > total) return lr;
    return lr * pow((1 - step / total) / (1 - (step - 1) / total), SETTING("power"));
}

SCHEDULE(cosine) {
    double period = SETTING("T_max"), floor = SETTING("eta_min");
    if (step == 0) return lr;
    if (fmod(step - 1 - period, 2 * period) == 0) // the rate is at its floor, so no ratio applies
        return lr + (base_rate(s, group) - floor) * (1 - cos(M_PI / period)) / 2;
    return (1 + cos(M_PI * step / period)) / (1 + cos(M_PI * (step - 1) / period)) * (lr - floor) + floor;
}

SCHEDULE(warm_restarts) {
    double period = SETTING("T_0"), growth = SETTING("T_mult");
    if (growth == 1) step = fmod(step, period);
    while (step >= period) {
        step -= period;
        period *= growth;
    }
    return cosine_between(base_rate(s, group), SETTING("eta_min"), step / period);
}

static double total_steps(const sj_scheduler *s) {
    return setting(&s->settings, "total_steps");
}

// From `start` to `peak`, then to `end`, on the way to which a third phase passes `start` again.
static double cycle(const sj_scheduler *s, double step, double start, double peak, double end) {
    int group = 0;
    double rise = SETTING("pct_start") * total_steps(s) - 1, from = 0, to = rise;
    double first = start, last = peak;
    if (step > to) {
        bool has_three = SETTING("three_phase");
        from = to, to = has_three ? 2 * rise : total_steps(s) - 1, first = peak,
        last = has_three ? start : end;
        if (has_three && step > to) from = to, to = total_steps(s) - 1, first = start, last = end;
    }
    double fraction = to > from ? (step - from) / (to - from) : 1;
    return SETTING("anneal_linearly") ? (last - first) * fraction + first
                                      : cosine_between(first, last, fraction);
}

static const char *momentum_name(const sj_scheduler *s) {
    return optimizer_takes(s->optimizer, "beta1") ? "beta1" : "momentum";
}

SCHEDULE(one_cycle) {
    double start = SETTING("max_lr") / SETTING("div_factor"), most = SETTING("max_momentum");
    if (SETTING("cycle_momentum"))
        group_set(s->optimizer, group_of(s, group), momentum_name(s),
                  cycle(s, step, most, SETTING("base_momentum"), most));
    return cycle(s, step, start, SETTING("max_lr"), start / SETTING("final_div_factor"));
}

static void keep_base_rates(sj_scheduler *s) {
    if (s->state.base_rates) return;
    double *rates = NEW_ARRAY(&s->optimizer->arena, double, s->optimizer->groups.count);
    for (int group = 0; group < s->optimizer->groups.count; group++) rates[group] = base_rate(s, group);
    s->state.base_rates = rates;
}

// It replaces the groups' initial rates, but not for the schedulers that were made before it.
static void prepare_one_cycle(sj_scheduler *s) {
    REQUIRE(!setting(&s->settings, "cycle_momentum") || optimizer_takes(s->optimizer, momentum_name(s)),
            SJ_ERROR_ARGUMENT, "%s has no momentum; turn 'cycle_momentum' off", s->optimizer->kind->name);
    FOR_EACH (earlier, s->optimizer->schedulers) keep_base_rates(*earlier);
    for (int group = 0; group < s->optimizer->groups.count; group++)
        group_of(s, group)->initial_lr = SETTING("max_lr") / SETTING("div_factor");
}

SCHEDULE(plateau) {
    if (s->state.bad_steps <= SETTING("patience")) return lr;
    double reduced = fmax(lr * SETTING("factor"), SETTING("min_lr"));
    return lr - reduced > SETTING("eps") ? reduced : lr;
}

static void prepare_plateau(sj_scheduler *s) {
    s->state.best = setting(&s->settings, "maximize") ? -INFINITY : INFINITY;
}

SCHEDULE(callback) {
    double factor = s->factor((int64_t)step, group, s->user);
    REQUIRE(isfinite(factor) && factor >= 0, SJ_ERROR_VALUE, "the callback gave %g for step %.0f", factor,
            step);
    return base_rate(s, group) * factor;
}

// clang-format off
#define GAMMA(fallback) {"gamma", DOMAIN_NOT_NEGATIVE, fallback}
#define TOTAL_ITERS {"total_iters", DOMAIN_INDEX, 5}
#define ETA_MIN {"eta_min", DOMAIN_NOT_NEGATIVE, 0}

static const SchedulerKind KINDS[] = {
    {"step", stepwise, SETTING_TABLE({"step_size", DOMAIN_COUNT, NO_DEFAULT}, GAMMA(0.1))},
    {"multi_step", multi_step, SETTING_TABLE({"milestones", DOMAIN_INDEX, NO_DEFAULT, true}, GAMMA(0.1))},
    {"exponential", exponential, SETTING_TABLE(GAMMA(NO_DEFAULT))},
    {"linear", linear,
     SETTING_TABLE({"start_factor", DOMAIN_POSITIVE, 1.0 / 3}, {"end_factor", DOMAIN_FRACTION, 1}, TOTAL_ITERS)},
    {"constant", constant, SETTING_TABLE({"factor", DOMAIN_POSITIVE, 1.0 / 3}, TOTAL_ITERS)},
    {"polynomial", polynomial, SETTING_TABLE({"power", DOMAIN_NOT_NEGATIVE, 1}, TOTAL_ITERS)},
    {"cosine", cosine, SETTING_TABLE({"T_max", DOMAIN_COUNT, NO_DEFAULT}, ETA_MIN)},
    {"warm_restarts", warm_restarts,
     SETTING_TABLE({"T_0", DOMAIN_COUNT, NO_DEFAULT}, {"T_mult", DOMAIN_COUNT, 1}, ETA_MIN)},
    {"one_cycle", one_cycle,
     SETTING_TABLE({"max_lr", DOMAIN_NOT_NEGATIVE, NO_DEFAULT, true}, {"total_steps", DOMAIN_COUNT, NO_DEFAULT},
                   {"pct_start", DOMAIN_FRACTION, 0.3}, {"anneal_linearly", DOMAIN_FLAG, false},
                   {"cycle_momentum", DOMAIN_FLAG, true}, {"base_momentum", DOMAIN_BELOW_ONE, 0.85, true},
                   {"max_momentum", DOMAIN_BELOW_ONE, 0.95, true}, {"div_factor", DOMAIN_POSITIVE, 25},
                   {"final_div_factor", DOMAIN_POSITIVE, 1e4}, {"three_phase", DOMAIN_FLAG, false}),
     prepare_one_cycle},
    {"plateau", plateau,
     SETTING_TABLE({"maximize", DOMAIN_FLAG, false}, {"factor", DOMAIN_BELOW_ONE, 0.1},
                   {"patience", DOMAIN_INDEX, 10}, {"threshold", DOMAIN_NOT_NEGATIVE, 1e-4},
                   {"absolute_threshold", DOMAIN_FLAG, false}, {"cooldown", DOMAIN_INDEX, 0},
                   {"min_lr", DOMAIN_NOT_NEGATIVE, 0, true}, {"eps", DOMAIN_NOT_NEGATIVE, 1e-8}),
     prepare_plateau},
};
// clang-format on

static const SchedulerKind CALLBACK = {"callback", callback}, SEQUENCE = {"sequence"}, CHAIN = {"chain"};

// Sets no rate unless every group gets one.
static void apply(sj_scheduler *s, double step) {
    REQUIRE(s->kind->schedule != one_cycle || step <= total_steps(s), SJ_ERROR_ARGUMENT,
            "one_cycle has taken all of its %.0f steps", total_steps(s));
    SCRATCH_ARENA(scratch);
    int count = s->optimizer->groups.count;
    double *rates = NEW_ARRAY(scratch, double, count);
    for (int group = 0; group < count; group++)
        rates[group] = s->kind->schedule(s, step, group, group_get(s->optimizer, group_of(s, group), "lr"));
    for (int group = 0; group < count; group++)
        group_set(s->optimizer, group_of(s, group), "lr", fmax(rates[group], 0)); // rounding may pass 0
}

static void reset_rates(const sj_scheduler *s) {
    for (int group = 0; group < s->optimizer->groups.count; group++)
        group_set(s->optimizer, group_of(s, group), "lr", base_rate(s, group));
}

// Whether a part is a constant schedule of 0 steps. A part that starts at a milestone takes its rate from its
// closed form, in which such a schedule has already ended.
static bool is_over_at_once(const sj_scheduler *part) {
    return part->kind->schedule == constant && setting(&part->settings, "total_iters") == 0;
}

static void move_to(sj_scheduler *s, double step) {
    if (s->kind == &SEQUENCE) {
        int part = 0;
        while (part < s->parts.count - 1 && (double)s->milestones[part] <= step) part++;
        double within = step - (part ? (double)s->milestones[part - 1] : 0);
        sj_scheduler *current = s->parts.items[part];
        if (within == 0) reset_rates(step == 0 ? s : current);
        if (within > 0 || step == 0 || !is_over_at_once(current)) move_to(current, within);
    } else if (s->kind == &CHAIN) {
        FOR_EACH (part, s->parts) move_to(*part, step);
    } else {
        apply(s, step);
    }
    s->state.steps = step;
}

static sj_scheduler *new_scheduler(sj_optimizer *optimizer, const SchedulerKind *kind) {
    REQUIRE_GIVEN(optimizer);
    if (!optimizer->schedulers.count)
        FOR_EACH (group, optimizer->groups) group->initial_lr = group_get(optimizer, group, "lr");
    return NEW(&optimizer->arena, sj_scheduler, optimizer, kind);
}

static sj_scheduler *enlist(sj_scheduler *s) {
    PUSH(&s->optimizer->arena, s->optimizer->schedulers, s);
    FOR_EACH (part, s->parts) (*part)->is_part = true;
    return s;
}

sj_scheduler *sj_scheduler_create(sj_optimizer *optimizer, const char *kind, const sj_setting *settings) {
    BETWEEN_CALLS(NULL);
    sj_scheduler *s = new_scheduler(optimizer, FIND_NAMED(KINDS, kind, "scheduler"));
    ERROR_PLACE((sj_site){0}, kind);
    s->settings = settings_read(&optimizer->arena, s->kind->settings, settings);
    for (const Setting *known = s->kind->settings; known->name; known++)
        if (!same_string(known->name, "milestones"))
            setting_require_count(&s->settings, known->name, optimizer->groups.count, "groups");
    if (s->kind->prepare) s->kind->prepare(s);
    move_to(s, 0);
    return enlist(s);
}

sj_scheduler *sj_scheduler_callback(sj_optimizer *optimizer, sj_schedule_fn *factor, void *user) {
    BETWEEN_CALLS(NULL);
    REQUIRE_GIVEN(factor);
    sj_scheduler *s = new_scheduler(optimizer, &CALLBACK);
    s->factor = factor;
    s->user = user;
    move_to(s, 0);
    return enlist(s);
}

static sj_scheduler *combine(const SchedulerKind *kind, sj_scheduler *const *parts, int count) {
    REQUIRE(parts && count > 0, SJ_ERROR_ARGUMENT, "a %s needs at least one part", kind->name);
    REQUIRE_GIVEN(parts[0]);
    sj_scheduler *s = new_scheduler(parts[0]->optimizer, kind);
    for (int i = 0; i < count; i++) {
        REQUIRE(parts[i] && parts[i]->optimizer == s->optimizer, SJ_ERROR_ARGUMENT,
                "part %d is no scheduler of the same optimizer", i);
        REQUIRE(parts[i]->kind->schedule != plateau, SJ_ERROR_ARGUMENT,
                "part %d is a plateau, which needs a metric; step it by itself", i);
        bool is_used = parts[i]->is_part || parts[i]->state.steps > 0;
        FOR_EACH (earlier, s->parts) is_used |= *earlier == parts[i];
        REQUIRE(!is_used, SJ_ERROR_ARGUMENT, "part %d is in use already", i);
        PUSH(&s->optimizer->arena, s->parts, parts[i]);
    }
    return s;
}

sj_scheduler *sj_scheduler_sequence(sj_scheduler *const *parts, int count, const int64_t *milestones) {
    BETWEEN_CALLS(NULL);
    sj_scheduler *s = combine(&SEQUENCE, parts, count);
    if (count > 1) REQUIRE_GIVEN(milestones);
    for (int i = 0; i < count - 1; i++)
        REQUIRE(milestones[i] >= (i ? milestones[i - 1] : 0), SJ_ERROR_ARGUMENT,
                "milestones must rise from 0, but number %d is %" PRId64, i, milestones[i]);
    if (count > 1)
        s->milestones = arena_copy(&s->optimizer->arena, milestones, (count - 1) * sizeof *milestones);
    move_to(s, 0);
    return enlist(s);
}

sj_scheduler *sj_scheduler_chain(sj_scheduler *const *parts, int count) {
    BETWEEN_CALLS(NULL);
    return enlist(combine(&CHAIN, parts, count));
}

sj_status sj_scheduler_step(sj_scheduler *scheduler) {
    BETWEEN_CALLS(sj_last_status());
    REQUIRE_GIVEN(scheduler);
    REQUIRE(scheduler->kind->schedule != plateau, SJ_ERROR_ARGUMENT,
            "a plateau needs a metric; use sj_scheduler_report");
    REQUIRE(!scheduler->is_part, SJ_ERROR_ARGUMENT, "this scheduler is a part of another; step that one");
    move_to(scheduler, scheduler->state.steps + 1);
    return SJ_OK;
}

static bool is_improvement(const sj_scheduler *s, double metric) {
    double sign = setting(&s->settings, "maximize") ? 1 : -1,
           margin = sign * setting(&s->settings, "threshold");
    double bar =
        setting(&s->settings, "absolute_threshold") ? s->state.best + margin : s->state.best * (1 + margin);
    return sign * metric > sign * bar;
}

sj_status sj_scheduler_report(sj_scheduler *scheduler, double metric) {
    BETWEEN_CALLS(sj_last_status());
    REQUIRE_GIVEN(scheduler);
    REQUIRE(scheduler->kind->schedule == plateau, SJ_ERROR_ARGUMENT,
            "only a plateau takes a metric; use sj_scheduler_step");
    SchedulerState *state = &scheduler->state;
    bool has_improved = is_improvement(scheduler, metric);
    if (has_improved) state->best = metric;
    state->bad_steps = has_improved || state->cooldown > 0 ? 0 : state->bad_steps + 1;
    if (state->cooldown > 0) state->cooldown--;
    move_to(scheduler, state->steps + 1);
    if (state->bad_steps > setting(&scheduler->settings, "patience")) {
        state->cooldown = setting(&scheduler->settings, "cooldown");
        state->bad_steps = 0;
    }
    return SJ_OK;
}

int64_t sj_scheduler_steps(const sj_scheduler *scheduler) {
    BETWEEN_CALLS(-1);
    REQUIRE_GIVEN(scheduler);
    return (int64_t)scheduler->state.steps;
}

SchedulerState *scheduler_state(sj_scheduler *scheduler) {
    return &scheduler->state;
}

const char *scheduler_kind(const sj_scheduler *scheduler) {
    return scheduler->kind->name;
}
