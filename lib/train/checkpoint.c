// Checkpoints and weights. One walk over a model names all that it holds; saving, checking a file and loading
// are passes of that walk. Loading only lists its copies, and makes them once nothing can fail.
//
// Weights have their state_dict names. All else has a slash in its name:
//
//     random/state       optimizer0.KIND/group0/SETTING
//     progress/NAME      optimizer0.KIND/group0/NAME/KEY
//     gradient/NAME      optimizer0.KIND/scheduler0.KIND/FIELD
#include "lib/train/checkpoint.h"

#include <stepjit/checkpoint.h>
#include <stepjit/random.h>
#include <string.h>

#include "lib/base/strings.h"
#include "lib/tensor/stored.h"
#include "lib/train/optimizer.h"

typedef struct Copy {
    Array destination, source;
} Copy;

typedef struct Walk {
    Arena *arena;
    enum { PASS_SAVE, PASS_CHECK, PASS_LOAD } pass;
    bool is_checkpoint, is_strict;
    Safetensors file;
    Table claimed; // the file's tensors that have a place
    Vec(Copy) copies;
} Walk;

static const char *geometry_text(Arena *arena, const Array *array) {
    return format(arena, "%s[%s]", sj_dtype_name(array->dtype),
                  integers_text(arena, array->sizes, array->rank));
}

static bool in_file(const Walk *w, const char *name) {
    const NamedTensor *entry = w->pass == PASS_SAVE ? NULL : safetensors_entry(&w->file, name);
    return entry && !entry->stored->is_ignored;
}

static void check(Walk *w, const char *name, const Array *wanted) {
    REQUIRE(in_file(w, name), SJ_ERROR_IO, "the tensor '%s' is missing", name);
    const sj_tensor *stored = safetensors_find(&w->file, name);
    const Array array = stored_as_wanted(stored, wanted->dtype, wanted->rank), *found = &array;
    bool converts =
        !w->is_checkpoint && dtype_is_inexact(found->dtype) && dtype_can_hold(wanted->dtype, found->dtype);
    REQUIRE((found->dtype == wanted->dtype || converts) && array_same_sizes(found, wanted), SJ_ERROR_IO,
            "the tensor '%s' is %s, but must be %s", name, geometry_text(w->arena, found),
            geometry_text(w->arena, wanted));
    map_set(w->arena, &w->claimed, stored, stored);
}

// While checking, only the geometry of `live` is read.
static void visit(Walk *w, const char *name, Array live) {
    if (w->pass == PASS_CHECK) {
        check(w, name, &live);
    } else if (w->pass == PASS_LOAD) {
        PUSH(w->arena, w->copies,
             {live, stored_as_wanted(safetensors_find(&w->file, name), live.dtype, live.rank)});
    } else {
        sj_tensor *view = sj_tensor_wrap(live.data, live.dtype, live.rank, live.sizes, live.strides);
        REQUIRE(view, sj_last_status(), "cannot save the tensor '%s': %s", name, sj_last_error());
        ARENA_OWN(w->arena, sj_tensor_release, view);
        safetensors_add(&w->file, name, view);
    }
}

// Fills a tensor that the file does not hold: state that the model has made since it was saved, or a flag
// that follows from the file's contents.
static void load_constant(Walk *w, const sj_tensor *live, double value) {
    if (w->pass == PASS_LOAD && live)
        PUSH(w->arena, w->copies, {live->array, {arena_copy(w->arena, &value, sizeof value), SJ_F64}});
}

static double stored_number(const Walk *w, const char *name) {
    return sj_tensor_get(safetensors_find(&w->file, name), 0);
}

static void visit_number(Walk *w, const char *name, void *number, sj_dtype dtype, Domain domain) {
    visit(w, name, (Array){number, dtype});
    if (w->pass == PASS_CHECK) setting_check(&(Setting){name, domain}, stored_number(w, name));
}

// A file may hold a tied tensor under one of its names or under several, which must then agree.
static void walk_weights(Walk *w, const sj_module *module) {
    Table stored_as = {0}; // Weight -> name
    const Entries *entries = &module->model->entries;
    FOR_EACH (entry, *entries) {
        const char *name = module_relative(module, entry->path);
        if (!name || entry->role == SJ_PROGRESS || (w->pass != PASS_SAVE && !in_file(w, name))) continue;
        if (w->pass == PASS_CHECK) tensor_require_writable(entry->weight->tensor);
        visit(w, name, entry->weight->tensor->array);
        const char *twin = map_get(&stored_as, entry->weight);
        map_set(w->arena, &stored_as, entry->weight, name);
        if (!twin || w->pass != PASS_CHECK) continue;
        const Array *a = &safetensors_find(&w->file, twin)->array,
                    *b = &safetensors_find(&w->file, name)->array;
        REQUIRE(a->dtype == b->dtype && memcmp(a->data, b->data, array_span(a)) == 0, SJ_ERROR_IO,
                "the tensors '%s' and '%s' differ, but the model ties them", twin, name);
    }
    FOR_EACH (entry, *entries) {
        const char *name = module_relative(module, entry->path);
        if (w->is_strict && name && entry->role != SJ_PROGRESS && !map_get(&stored_as, entry->weight))
            visit(w, name, entry->weight->tensor->array);
    }
}

static void walk_total(Walk *w, Model *model, const Entry *entry) {
    Weight *weight = entry->weight;
    const char *name = format(w->arena, "gradient/%s", entry->path);
    bool is_stored =
        w->pass == PASS_SAVE ? weight->total && sj_tensor_get(weight->has_total, 0) : in_file(w, name);
    if (is_stored && w->pass == PASS_LOAD) weight_make_total(model, weight);
    if (is_stored)
        visit(w, name, (weight->total ? weight->total : weight->tensor)->array);
    else
        load_constant(w, weight->total, 0);
    load_constant(w, weight->has_total, is_stored);
}

// A member has all the states that its group's settings need, or, until its first step, none.
static void walk_member(Walk *w, sj_optimizer *optimizer, Member *member, const char *group) {
    const char *names[MAX_STATE_KINDS];
    int count = state_count(optimizer);
    bool has_any = false;
    for (int i = 0; i < count; i++) {
        names[i] = format(w->arena, "%s/%s/%s", group, member->entry.path, optimizer->kind->states[i].key);
        has_any |= w->pass == PASS_SAVE ? member->states[i] != NULL : in_file(w, names[i]);
    }
    for (int i = 0; i < count; i++) {
        const char *needed_by = optimizer->kind->states[i].needed_by;
        bool is_stored = w->pass == PASS_SAVE
                             ? member->states[i] || state_is_needed(optimizer, member, i)
                             : in_file(w, names[i]) || !needed_by ||
                                   stored_number(w, format(w->arena, "%s/%s", group, needed_by));
        const char *start = format(w->arena, "%s/initial_accumulator_value", group);
        if (has_any && is_stored)
            visit(w, names[i],
                  w->pass == PASS_CHECK ? state_geometry(optimizer, member, i)
                                        : member_state(optimizer, member, i)->array);
        else
            load_constant(w, member->states[i],
                          optimizer->kind->states[i].start == STATE_ACCUMULATOR && in_file(w, start)
                              ? stored_number(w, start)
                              : state_start(optimizer, member, i));
    }
}

static void walk_group(Walk *w, sj_optimizer *optimizer, int index, const char *prefix) {
    Group *group = &optimizer->groups.items[index];
    const char *name = format(w->arena, "%s/group%d", prefix, index);
    const Setting *known = optimizer->defaults.known;
    // Rounding in a schedule may leave the learning rate, which comes first, just below zero.
    for (int i = 0; known[i].name; i++)
        visit_number(w, format(w->arena, "%s/%s", name, known[i].name), &group->cells[i]->value,
                     group->cells[i]->type == NUMBER_REAL ? SJ_F64 : SJ_I64,
                     i ? known[i].domain : DOMAIN_REAL);
    visit_number(w, format(w->arena, "%s/initial_lr", name), &group->initial_lr, SJ_F64, DOMAIN_REAL);
    FOR_EACH (member, optimizer->members)
        if (member->group == index) walk_member(w, optimizer, member, name);
}

static void walk_scheduler(Walk *w, sj_scheduler *scheduler, int groups, const char *prefix) {
    SchedulerState *state = scheduler_state(scheduler);
    visit_number(w, format(w->arena, "%s/steps", prefix), &state->steps, SJ_F64, DOMAIN_INDEX);
    for (int i = 0; state->base_rates && i < groups; i++) {
        const char *name = format(w->arena, "%s/base_lr%d", prefix, i);
        if (w->pass == PASS_SAVE || in_file(w, name))
            visit_number(w, name, &state->base_rates[i], SJ_F64, DOMAIN_REAL);
    }
    if (!same_string(scheduler_kind(scheduler), "plateau")) return;
    visit(w, format(w->arena, "%s/best", prefix), (Array){&state->best, SJ_F64});
    visit_number(w, format(w->arena, "%s/bad_steps", prefix), &state->bad_steps, SJ_F64, DOMAIN_INDEX);
    visit_number(w, format(w->arena, "%s/cooldown", prefix), &state->cooldown, SJ_F64, DOMAIN_INDEX);
}

static void walk_optimizer(Walk *w, sj_optimizer *optimizer, int index) {
    const char *prefix = format(w->arena, "optimizer%d.%s", index, optimizer->kind->name);
    for (int i = 0; i < optimizer->groups.count; i++) walk_group(w, optimizer, i, prefix);
    for (int i = 0; i < optimizer->schedulers.count; i++) {
        sj_scheduler *scheduler = optimizer->schedulers.items[i];
        walk_scheduler(w, scheduler, optimizer->groups.count,
                       format(w->arena, "%s/scheduler%d.%s", prefix, i, scheduler_kind(scheduler)));
    }
}

static void walk(Walk *w, const sj_module *module) {
    walk_weights(w, module);
    if (!w->is_checkpoint) return;
    Model *model = module->model;
    FOR_EACH (entry, model->entries)
        if (entry->role == SJ_PROGRESS)
            visit(w, format(w->arena, "progress/%s", entry->path), entry->weight->tensor->array);
    Entries parameters = module_parameters(w->arena, module);
    FOR_EACH (entry, parameters) walk_total(w, model, entry);
    for (int i = 0; i < model->optimizers.count; i++) walk_optimizer(w, model->optimizers.items[i], i);
    const sj_tensor *random = sj_random_state(model->context);
    REQUIRE(random, sj_last_status(), "cannot make the random state: %s", sj_last_error());
    visit(w, "random/state", random->array);
}

static void check_arguments(const sj_module *module, const char *path, bool is_checkpoint) {
    REQUIRE_GIVEN(module);
    REQUIRE_GIVEN(path);
    REQUIRE(!is_checkpoint || !*module->prefix, SJ_ERROR_ARGUMENT,
            "a checkpoint is of a whole model, not of a module in it");
}

Safetensors checkpoint_contents(Arena *arena, const sj_module *module, bool is_checkpoint) {
    Walk w = {arena, PASS_SAVE, is_checkpoint, .file = {arena}};
    safetensors_add_metadata(&w.file, "format", "pt");
    if (is_checkpoint) safetensors_add_metadata(&w.file, CHECKPOINT_KEY, CHECKPOINT_FORMAT);
    walk(&w, module);
    return w.file;
}

static sj_status save(const sj_module *module, const char *path, bool is_checkpoint) {
    BETWEEN_CALLS(sj_last_status());
    check_arguments(module, path, is_checkpoint);
    SCRATCH_ARENA(arena);
    Safetensors contents = checkpoint_contents(arena, module, is_checkpoint);
    safetensors_save(&contents, path);
    return SJ_OK;
}

// Whether the file says that it is of this kind.
static bool check_format(const Safetensors *file, const char *key, const char *known) {
    const char *version = safetensors_metadata(file, key);
    REQUIRE(!version || same_string(version, known), SJ_ERROR_IO,
            "the %s is in format %.20s, but stepjit " SJ_VERSION " reads formats up to %s",
            after_prefix(key, "stepjit."), version, known);
    return version;
}

static void load_from(Arena *arena, sj_module *module, const char *path, const Safetensors *file,
                      bool is_checkpoint, const sj_setting *settings) {
    Settings options = settings_read(arena, SETTING_TABLE({"strict", DOMAIN_FLAG, true}), settings);
    Walk w = {arena, PASS_CHECK, is_checkpoint, setting(&options, "strict"), *file};
    ERROR_PLACE((sj_site){0}, path);
    bool from_checkpoint = check_format(&w.file, CHECKPOINT_KEY, CHECKPOINT_FORMAT);
    bool has_more = check_format(&w.file, EXPORTED_STATE_KEY, EXPORTED_STATE_FORMAT) || from_checkpoint;
    REQUIRE(from_checkpoint || !is_checkpoint, SJ_ERROR_IO,
            "this is no checkpoint; sj_weights_load reads plain weights");
    walk(&w, module);
    FOR_EACH (stored, w.file.tensors) {
        bool may_pass = !w.is_strict || !in_file(&w, stored->name) ||
                        (has_more && !is_checkpoint && strchr(stored->name, '/'));
        REQUIRE(may_pass || map_get(&w.claimed, stored->tensor), SJ_ERROR_IO,
                "the model has no place for the tensor '%s'", stored->name);
    }
    REQUIRE(w.claimed.count || !w.file.tensors.count, SJ_ERROR_IO,
            "the model has a place for none of the tensors, such as '%s'", w.file.tensors.items[0].name);
    w.pass = PASS_LOAD;
    walk(&w, module);
    FOR_EACH (copy, w.copies) array_copy(&copy->destination, &copy->source);
}

static sj_status load(sj_module *module, const char *path, bool is_checkpoint, const sj_setting *settings) {
    BETWEEN_CALLS(sj_last_status());
    check_arguments(module, path, is_checkpoint);
    SCRATCH_ARENA(arena);
    Safetensors file = safetensors_open(arena, path);
    load_from(arena, module, path, &file, is_checkpoint, settings);
    return SJ_OK;
}

sj_status sj_weights_assign(sj_module *module, const sj_weights *weights, const sj_setting *settings) {
    BETWEEN_CALLS(sj_last_status());
    REQUIRE_GIVEN(module);
    REQUIRE_GIVEN(weights);
    SCRATCH_ARENA(arena);
    Safetensors file = weights->contents; // with a list of its own, so that what is read is freed afterwards
    file.arena = arena;
    file.tensors.items = arena_copy(arena, file.tensors.items, file.tensors.count * sizeof(NamedTensor));
    load_from(arena, module, weights->path, &file, false, settings);
    return SJ_OK;
}

sj_status sj_checkpoint_save(sj_module *model, const char *path) {
    return save(model, path, true);
}

sj_status sj_checkpoint_load(sj_module *model, const char *path) {
    return load(model, path, true, NULL);
}

sj_status sj_weights_save(const sj_module *module, const char *path) {
    return save(module, path, false);
}

sj_status sj_weights_load(sj_module *module, const char *path, const sj_setting *settings) {
    return load(module, path, false, settings);
}
