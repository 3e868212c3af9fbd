// The table of optimizers, their parameter groups and state, and the tracing of their steps.
#include "lib/train/optimizer.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

// clang-format off
#define STEP {"step", NULL, STATE_STEP}
#define MOMENTS {"exp_avg"}, {"exp_avg_sq"}
#define LR(fallback) {"lr", DOMAIN_NOT_NEGATIVE, fallback}

const OptimizerKind optimizer_kinds[] = {
    {"sgd", "stepjit.sgd_", {{"momentum_buffer", "momentum"}, {"step", "momentum", STATE_STEP}},
     SETTING_TABLE(LR(1e-3))},
    {"adam", "stepjit.adam_", {MOMENTS, {"max_exp_avg_sq", "amsgrad"}, STEP}, SETTING_TABLE(LR(1e-3))},
    {"adamw", "stepjit.adam_", {MOMENTS, {"max_exp_avg_sq", "amsgrad"}, STEP},
     SETTING_TABLE(LR(1e-3), {"weight_decay", DOMAIN_NOT_NEGATIVE, 1e-2}, {"decoupled_weight_decay", DOMAIN_FLAG, true})},
    {"adagrad", "stepjit.adagrad_", {{"sum", NULL, STATE_ACCUMULATOR}, STEP},
     SETTING_TABLE(LR(1e-2), {"initial_accumulator_value", DOMAIN_NOT_NEGATIVE})},
    {"rmsprop", "stepjit.rmsprop_", {{"square_avg"}, {"grad_avg", "centered"}, {"momentum_buffer", "momentum"}, STEP},
     SETTING_TABLE(LR(1e-2))},
    {"adadelta", "stepjit.adadelta_", {{"square_avg"}, {"acc_delta"}, STEP}, SETTING_TABLE(LR(1))},
    {"adamax", "stepjit.adamax_", {{"exp_avg"}, {"exp_inf"}, STEP}, SETTING_TABLE(LR(2e-3))},
    {"nadam", "stepjit.nadam_", {MOMENTS, {"mu_product", NULL, STATE_PRODUCT}, STEP}, SETTING_TABLE(LR(2e-3))},
    {"radam", "stepjit.radam_", {MOMENTS, STEP}, SETTING_TABLE(LR(1e-3))},
};
const int optimizer_kind_count = COUNT_OF(optimizer_kinds);
// clang-format on

static Domain domain_of(const Parameter *parameter) {
    if (parameter->kind == PARAMETER_BOOL) return DOMAIN_FLAG;
    if (same_string(parameter->name, "beta1") || same_string(parameter->name, "beta2"))
        return DOMAIN_BELOW_ONE;
    if (same_string(parameter->name, "rho")) return DOMAIN_FRACTION;
    return same_string(parameter->name, "dampening") ? DOMAIN_REAL : DOMAIN_NOT_NEGATIVE;
}

static const Setting *find_setting(const Setting *table, const char *name) {
    while (table->name && !same_string(table->name, name)) table++;
    return table->name ? table : NULL;
}

const Setting *optimizer_settings(Arena *arena, const OptimizerKind *kind) {
    Vec(Setting) all = {0};
    for (const Setting *own = kind->own_settings; own->name; own++) PUSH(arena, all, *own);
    const Op *op = op_named(kind->op);
    for (const Parameter *each = op->parameters; each < op->parameters + op->parameter_count; each++) {
        if (each->kind == PARAMETER_TENSOR || find_setting(kind->own_settings, each->name)) continue;
        Number fallback = each->default_value.number;
        PUSH(arena, all,
             {each->name, domain_of(each),
              each->kind == PARAMETER_BOOL ? (double)fallback.integer : fallback.real});
    }
    PUSH(arena, all, {NULL});
    return all.items;
}

const Setting *hyperparameter_named(Arena *arena, const char *name) {
    const Setting *found = NULL;
    for (int i = 0; i < optimizer_kind_count && !found; i++)
        found = find_setting(optimizer_settings(arena, &optimizer_kinds[i]), name);
    return found;
}

static Cell *group_cell(const sj_optimizer *optimizer, const Group *group, const char *name) {
    return group->cells[setting_index(optimizer->defaults.known, name)];
}

double group_get(const sj_optimizer *optimizer, const Group *group, const char *name) {
    const Cell *cell = group_cell(optimizer, group, name);
    return cell->type == NUMBER_REAL ? cell->value.real : (double)cell->value.integer;
}

void group_set(const sj_optimizer *optimizer, const Group *group, const char *name, double value) {
    Cell *cell = group_cell(optimizer, group, name);
    cell->value = cell->type == NUMBER_REAL ? (Number){.real = value} : (Number){value != 0};
}

bool optimizer_takes(const sj_optimizer *optimizer, const char *name) {
    return find_setting(optimizer->defaults.known, name);
}

static void add_group(sj_optimizer *optimizer, const Settings *overrides) {
    Arena *arena = &optimizer->arena;
    Vec(Cell *) cells = {0};
    const Setting *table = optimizer->defaults.known;
    for (const Setting *known = table; known->name; known++)
        PUSH(arena, cells,
             arena_cell(arena, known->name, known->domain == DOMAIN_FLAG ? NUMBER_BOOL : NUMBER_REAL,
                        (Number){0}));
    Group group = {cells.items};
    for (const Setting *known = table; known->name; known++)
        group_set(
            optimizer, &group, known->name,
            setting(setting_count(overrides, known->name) ? overrides : &optimizer->defaults, known->name));
    if (optimizer_takes(optimizer, "nesterov") && group_get(optimizer, &group, "nesterov"))
        REQUIRE(group_get(optimizer, &group, "momentum") > 0 &&
                    group_get(optimizer, &group, "dampening") == 0,
                SJ_ERROR_ARGUMENT, "'nesterov' needs a momentum and no dampening");
    PUSH(arena, optimizer->groups, group);
    optimizer->revision->value.integer++;
}

static Member *find_member(const sj_optimizer *optimizer, const Weight *weight) {
    const int *index = map_get(&optimizer->member_of, weight);
    return index ? &optimizer->members.items[*index] : NULL;
}

static void add_member(sj_optimizer *optimizer, const Entry *entry) {
    Arena *arena = &optimizer->arena;
    PUSH(arena, optimizer->members, {*entry});
    optimizer->members.count--; // until nothing can fail
    map_set(arena, &optimizer->member_of, entry->weight, NEW(arena, int, optimizer->members.count));
    optimizer->members.count++;
}

static bool matches(const sj_optimizer *optimizer, const Entry *entry, const char *pattern) {
    const char *name = module_relative(optimizer->module, entry->path);
    return entry->role == SJ_PARAMETER && name && fnmatch(pattern, name, 0) == 0;
}

static void gather_group(sj_optimizer *optimizer, const char *pattern, const Settings *overrides) {
    const Entries *entries = &optimizer->module->model->entries;
    bool is_matched = false;
    FOR_EACH (entry, *entries) is_matched |= matches(optimizer, entry, pattern);
    REQUIRE(is_matched, SJ_ERROR_ARGUMENT, "no parameter matches '%s%s'", optimizer->module->prefix, pattern);
    add_group(optimizer, overrides);
    FOR_EACH (entry, *entries) {
        if (!matches(optimizer, entry, pattern)) continue;
        if (!find_member(optimizer, entry->weight)) add_member(optimizer, entry);
        find_member(optimizer, entry->weight)->group = optimizer->groups.count - 1;
    }
}

sj_optimizer *sj_optimizer_create(sj_module *module, const char *kind, const sj_setting *settings) {
    BETWEEN_CALLS(NULL);
    REQUIRE_GIVEN(module);
    sj_optimizer *optimizer = allocate_zeroed(sizeof *optimizer);
    optimizer->module = module;
    ON_FAILURE(sj_optimizer_destroy, optimizer);
    optimizer->kind = FIND_NAMED(optimizer_kinds, kind, "optimizer");
    ERROR_PLACE((sj_site){0}, kind);
    optimizer->defaults =
        settings_read(&optimizer->arena, optimizer_settings(&optimizer->arena, optimizer->kind), settings);
    optimizer->revision = arena_cell(&optimizer->arena, "optimizer_revision", NUMBER_INT, (Number){0});
    gather_group(optimizer, "*", &optimizer->defaults);
    PUSH(&module->model->arena, module->model->optimizers, optimizer);
    return optimizer;
}

void sj_optimizer_destroy(sj_optimizer *optimizer) {
    if (!optimizer) return;
    Model *model = optimizer->module->model;
    int kept = 0;
    FOR_EACH (other, model->optimizers)
        if (*other != optimizer) model->optimizers.items[kept++] = *other;
    model->optimizers.count = kept;
    // A step that was traced with it is traced again, and so finds the optimizer that has taken its place.
    if (optimizer->revision) optimizer->revision->value.integer++;
    arena_free(&optimizer->arena);
    free(optimizer);
}

sj_status sj_optimizer_add_group(sj_optimizer *optimizer, const char *pattern, const sj_setting *settings) {
    BETWEEN_CALLS(sj_last_status());
    REQUIRE_GIVEN(optimizer);
    REQUIRE_GIVEN(pattern);
    ERROR_PLACE((sj_site){0}, optimizer->kind->name);
    REQUIRE(!optimizer->schedulers.count, SJ_ERROR_ARGUMENT, "add all groups before creating a scheduler");
    SCRATCH_ARENA(scratch);
    Settings overrides = settings_read(scratch, optimizer->defaults.known, settings);
    gather_group(optimizer, pattern, &overrides);
    return SJ_OK;
}

static const Group *group_at(const sj_optimizer *optimizer, int group) {
    REQUIRE(group >= 0 && group < optimizer->groups.count, SJ_ERROR_ARGUMENT,
            "there is no group %d; the optimizer has %d", group, optimizer->groups.count);
    return &optimizer->groups.items[group];
}

sj_status sj_optimizer_set(sj_optimizer *optimizer, int group, const char *name, double value) {
    BETWEEN_CALLS(sj_last_status());
    REQUIRE_GIVEN(optimizer);
    const Setting *known = optimizer->defaults.known;
    setting_check(&known[setting_index(known, name)], value);
    if (group != SJ_ALL_GROUPS)
        group_set(optimizer, group_at(optimizer, group), name, value);
    else
        FOR_EACH (each, optimizer->groups) group_set(optimizer, each, name, value);
    return SJ_OK;
}

double sj_optimizer_get(const sj_optimizer *optimizer, int group, const char *name) {
    TRY(NAN);
    REQUIRE_GIVEN(optimizer);
    read_for_user(group_cell(optimizer, group_at(optimizer, group), name));
    return group_get(optimizer, group_at(optimizer, group), name);
}

bool state_is_needed(const sj_optimizer *optimizer, const Member *member, int state) {
    const char *needed_by = optimizer->kind->states[state].needed_by;
    return !needed_by || group_get(optimizer, group_at(optimizer, member->group), needed_by) != 0;
}

double state_start(const sj_optimizer *optimizer, const Member *member, int state) {
    switch (optimizer->kind->states[state].start) {
    case STATE_ACCUMULATOR:
        return group_get(optimizer, group_at(optimizer, member->group), "initial_accumulator_value");
    case STATE_PRODUCT: return 1;
    default: return 0;
    }
}

Array state_geometry(const sj_optimizer *optimizer, const Member *member, int state) {
    const Array *parameter = &member->entry.weight->tensor->array;
    switch (optimizer->kind->states[state].start) {
    case STATE_STEP: return (Array){.dtype = SJ_I64};
    case STATE_PRODUCT: return (Array){.dtype = dtype_arithmetic(dtype_part(parameter->dtype))};
    default: return array_describe(parameter->dtype, parameter->rank, parameter->sizes, NULL);
    }
}

sj_tensor *member_state(sj_optimizer *optimizer, Member *member, int state) {
    if (member->states[state]) return member->states[state];
    Array geometry = state_geometry(optimizer, member, state);
    return member->states[state] = arena_tensor(&optimizer->arena, geometry.dtype, geometry.rank,
                                                geometry.sizes, state_start(optimizer, member, state));
}

int state_count(const sj_optimizer *optimizer) {
    int count = 0;
    while (optimizer->kind->states[count].key) count++;
    return count;
}

sj_tensor *sj_optimizer_state(sj_optimizer *optimizer, const char *parameter, const char *key) {
    TRY(NULL);
    REQUIRE_GIVEN(optimizer);
    REQUIRE_GIVEN(parameter);
    const Entry *entry = module_find(optimizer->module, parameter);
    Member *member = entry ? find_member(optimizer, entry->weight) : NULL;
    REQUIRE(member, SJ_ERROR_ARGUMENT, "the optimizer has no parameter '%s'", parameter);
    return member_state(
        optimizer, member,
        find_named(optimizer->kind->states, state_count(optimizer), sizeof(StateKind), key, "state"));
}

typedef Vec(Value) Values;

// One call of the operator, for members of one group. `skip` is None, or a tensor that is 1 to do nothing.
static void update(Trace *t, sj_optimizer *optimizer, Member **members, const Value *grads, int count,
                   Value skip) {
    const Op *op = op_named(optimizer->kind->op);
    Value parameters = value_nest(t->arena, VALUE_LIST, NULL, count);
    for (int i = 0; i < count; i++)
        parameters.items[i] = capture_as(t, members[i]->entry.weight->tensor, members[i]->entry.path, NULL);
    Values args = {0};
    PUSH(t->arena, args, parameters);
    PUSH(t->arena, args, value_nest(t->arena, VALUE_LIST, grads, count));
    // The operator guards the settings that turn states on.
    for (int state = 0; state < state_count(optimizer); state++) {
        Value list =
            value_nest(t->arena, VALUE_LIST, NULL, state_is_needed(optimizer, members[0], state) ? count : 0);
        for (int i = 0; i < list.count; i++)
            list.items[i] = capture_as(t, member_state(optimizer, members[i], state), members[i]->entry.path,
                                       optimizer->kind->states[state].key);
        PUSH(t->arena, args, list);
    }
    const Group *group = group_at(optimizer, members[0]->group);
    for (int i = args.count; i < op->parameter_count; i++) {
        const char *name = op->parameters[i].name;
        if (optimizer_takes(optimizer, name))
            PUSH(t->arena, args, Keyword(name, trace_read_cell(t, group_cell(optimizer, group, name))));
    }
    PUSH(t->arena, args, Keyword("found_inf", skip));
    trace_apply(t, op, args.items, args.count);
}

// Whether an accumulated gradient is empty is only known at run time, so each parameter that has one gets a
// call of its own, which can be skipped.
static void step_group(Trace *t, sj_optimizer *optimizer, int group) {
    Vec(Member *) members = {0};
    Values grads = {0};
    FOR_EACH (member, optimizer->members) {
        if (member->group != group) continue;
        Value grad = gradient_of(t, optimizer->module->model, &member->entry);
        if (member->entry.weight->total) {
            update(t, optimizer, &member, &grad, 1, Eq(has_total(t, &member->entry), false));
            clear_total(t, &member->entry);
        } else if (!is_none(grad)) {
            PUSH(t->arena, members, member);
            PUSH(t->arena, grads, grad);
        }
    }
    if (members.count) update(t, optimizer, members.items, grads.items, members.count, NONE);
}

void sj_optimizer_step_at(sj_site site, sj_trace *trace, sj_optimizer *optimizer) {
    RECORDING(site, "optimizer_step", (void)0);
    REQUIRE(trace == t, SJ_ERROR_ARGUMENT, "this is not the trace that is running");
    REQUIRE_GIVEN(optimizer);
    guard_cell(t, optimizer->revision);
    bool was_enabled = sj_set_grad_enabled(t, false);
    for (int group = 0; group < optimizer->groups.count; group++) step_group(t, optimizer, group);
    sj_set_grad_enabled(t, was_enabled);
}
