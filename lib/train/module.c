// Models and modules: their names, their tensors, and the training and frozen states.
#include "lib/train/module.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/strings.h"

Cell *arena_cell(Arena *arena, const char *name, NumberType type, Number value) {
    Cell *cell = cell_create(name, type, value);
    ARENA_OWN(arena, cell_release, cell);
    return cell;
}

Number guard_cell(Trace *t, Cell *cell) {
    return sym_specialize(as_sym(t, trace_read_cell(t, cell)));
}

sj_tensor *arena_tensor(Arena *arena, sj_dtype dtype, int rank, const int64_t *sizes, double fill) {
    sj_tensor *tensor = tensor_zeros(dtype, rank, sizes);
    ARENA_OWN(arena, sj_tensor_release, tensor);
    Array reals = array_as_pairs(&tensor->array);
    if (fill != 0) array_copy(&reals, &(Array){&fill, SJ_F64});
    return tensor;
}

// A position in one of a model's lists. A layer that fails shortens the lists, so a match checks the list.
typedef struct Position {
    const Model *model;
    int index;
} Position;

static bool is_module_at(const void *member, const void *prefix) {
    const Position *at = member;
    return at->index < at->model->modules.count &&
           same_string(at->model->modules.items[at->index]->prefix, prefix);
}

static bool is_entry_at(const void *member, const void *path) {
    const Position *at = member;
    return at->index < at->model->entries.count &&
           same_string(at->model->entries.items[at->index].path, path);
}

static sj_module *new_module(Model *model, const char *prefix, bool training) {
    Arena *arena = &model->arena;
    sj_module *module =
        NEW(arena, sj_module, model, prefix, arena_cell(arena, "training", NUMBER_BOOL, (Number){training}));
    table_add(arena, &model->modules_by_prefix, hash_string(prefix),
              NEW(arena, Position, model, model->modules.count));
    PUSH(arena, model->modules, module);
    return module;
}

static void destroy_model(Model *model) {
    while (model->optimizers.count) sj_optimizer_destroy(LAST(model->optimizers));
    // Compiled steps keep the model's tensors alive. A new revision makes them trace again, so that they do
    // not go on training a model that has been replaced.
    if (model->revision) model->revision->value.integer++;
    arena_free(&model->arena);
    free(model);
}

sj_module *sj_model_create(sj_context *context) {
    TRY(NULL);
    REQUIRE_GIVEN(context);
    Model *model = allocate_zeroed(sizeof *model);
    ON_FAILURE(destroy_model, model);
    model->context = context;
    model->revision = arena_cell(&model->arena, "model_revision", NUMBER_INT, (Number){0});
    model->totals_revision = arena_cell(&model->arena, "totals_revision", NUMBER_INT, (Number){0});
    return new_module(model, "", true);
}

void sj_model_destroy(sj_module *model) {
    if (model && !*model->prefix) destroy_model(model->model);
}

// Checkpoints set their other contents apart by a slash, and can hold only UTF-8. A name that they cannot
// store is refused now, and not when a day's training is saved.
static void check_name(const char *name) {
    REQUIRE_GIVEN(name);
    size_t length = strlen(name);
    REQUIRE(length && name[0] != '.' && name[length - 1] != '.' && !strstr(name, "..") && !strchr(name, '/'),
            SJ_ERROR_ARGUMENT, "'%s' is no name: it must be words between dots, with no slash", name);
    SCRATCH_ARENA(scratch);
    const char *valid = as_utf8(scratch, name);
    REQUIRE(same_string(valid, name), SJ_ERROR_ARGUMENT, "'%s' is no name: it must be UTF-8", valid);
    REQUIRE(!same_string(name, "__metadata__"), SJ_ERROR_ARGUMENT, "'%s' is a name of the file format", name);
}

sj_module *module_add(sj_module *parent, const char *name) {
    REQUIRE_GIVEN(parent);
    check_name(name);
    Model *model = parent->model;
    const char *prefix = format(&model->arena, "%s%s.", parent->prefix, name);
    bool is_taken = module_find(parent, name) ||
                    table_find(&model->modules_by_prefix, hash_string(prefix), is_module_at, prefix);
    REQUIRE(!is_taken, SJ_ERROR_ARGUMENT, "the name '%s%s' is taken", parent->prefix, name);
    return new_module(model, prefix, parent->training->value.integer);
}

sj_module *sj_module_add(sj_module *parent, const char *name) {
    TRY(NULL);
    return module_add(parent, name);
}

const char *module_relative(const sj_module *module, const char *path) {
    size_t length = strlen(module->prefix);
    return strncmp(path, module->prefix, length) == 0 ? path + length : NULL;
}

Entry *module_find(const sj_module *module, const char *name) {
    SCRATCH_ARENA(scratch);
    const char *path = format(scratch, "%s%s", module->prefix, name);
    const Position *at = table_find(&module->model->entries_by_path, hash_string(path), is_entry_at, path);
    return at ? &module->model->entries.items[at->index] : NULL;
}

static const char *first_path(const Model *model, const Weight *weight) {
    const Entry *entry = model->entries.items;
    while (entry->weight != weight) entry++;
    return entry->path;
}

static Weight *weight_for(Model *model, sj_role role, sj_tensor *tensor) {
    Weight *weight = map_get(&model->weight_of, tensor);
    if (weight && weight->names) {
        REQUIRE(weight->role == role, SJ_ERROR_ARGUMENT, "the tensor is '%s' already, in another role",
                first_path(model, weight));
        return weight;
    }
    ARENA_OWN(&model->arena, sj_tensor_release, sj_tensor_retain(tensor));
    if (role == SJ_PARAMETER) tensor->requires_grad = true;
    weight = NEW(&model->arena, Weight, tensor, role);
    map_set(&model->arena, &model->weight_of, tensor, weight);
    return weight;
}

void module_register(sj_module *module, const char *name, sj_role role, sj_tensor *tensor) {
    Model *model = module->model;
    Entry *entry = module_find(module, name);
    if (entry) {
        const Array *old = &entry->weight->tensor->array, *array = &tensor->array;
        REQUIRE(entry->role == role && old->dtype == array->dtype && array_same_sizes(old, array),
                SJ_ERROR_SHAPE, "'%s' can only be replaced by a tensor of the same role, dtype and sizes",
                entry->path);
        REQUIRE(role != SJ_PARAMETER || !model->optimizers.count, SJ_ERROR_ARGUMENT,
                "replace '%s' before creating an optimizer, which would go on updating the old tensor",
                entry->path);
        Weight *weight = weight_for(model, role, tensor);
        entry->weight->names--;
        entry->weight = weight;
    } else {
        const char *path = format(&model->arena, "%s%s", module->prefix, name);
        table_add(&model->arena, &model->entries_by_path, hash_string(path),
                  NEW(&model->arena, Position, model, model->entries.count));
        PUSH(&model->arena, model->entries, {path, role, weight_for(model, role, tensor)});
        entry = &LAST(model->entries);
    }
    entry->weight->names++;
    model->revision->value.integer++;
}

sj_status sj_module_register(sj_module *module, const char *name, sj_role role, sj_tensor *tensor) {
    TRY_STATUS();
    REQUIRE_GIVEN(module);
    tensor_require_data(tensor);
    check_name(name);
    REQUIRE((unsigned)role <= SJ_PROGRESS, SJ_ERROR_ARGUMENT, "%d is no role", (int)role);
    REQUIRE(role != SJ_PARAMETER || dtype_is_inexact(tensor->array.dtype), SJ_ERROR_DTYPE,
            "the parameter '%s' must be floating-point or complex, not %s", name,
            sj_dtype_name(tensor->array.dtype));
    module_register(module, name, role, tensor);
    return SJ_OK;
}

Entries module_parameters(Arena *arena, const sj_module *module) {
    Entries parameters = {0};
    Table seen = {0};
    FOR_EACH (entry, module->model->entries) {
        if (entry->role != SJ_PARAMETER || !module_relative(module, entry->path)) continue;
        if (!map_get(&seen, entry->weight)) PUSH(arena, parameters, *entry);
        map_set(arena, &seen, entry->weight, entry);
    }
    return parameters;
}

Number read_for_user(Cell *cell) {
    Trace *t = trace_innermost();
    return t ? guard_cell(t, cell) : cell->value;
}

sj_tensor *sj_module_tensor(const sj_module *module, const char *name) {
    TRY(NULL);
    REQUIRE_GIVEN(module);
    REQUIRE_GIVEN(name);
    read_for_user(module->model->revision);
    const Entry *entry = module_find(module, name);
    REQUIRE(entry, SJ_ERROR_ARGUMENT, "the model has no tensor '%s%s'", module->prefix, name);
    return entry->weight->tensor;
}

const char *sj_module_tensor_name(const sj_module *module, int index) {
    TRY(NULL);
    REQUIRE_GIVEN(module);
    read_for_user(module->model->revision);
    const Entries *entries = &module->model->entries;
    if (!*module->prefix) return index >= 0 && index < entries->count ? entries->items[index].path : NULL;
    FOR_EACH (entry, *entries) {
        const char *name = module_relative(module, entry->path);
        if (name && index-- == 0) return name;
    }
    return NULL;
}

bool sj_module_is_training(const sj_module *module) {
    TRY(false);
    REQUIRE_GIVEN(module);
    return read_for_user(module->training).integer;
}

void require_no_trace(void) {
    REQUIRE(!trace_innermost(), SJ_ERROR_ARGUMENT,
            "this would happen only while tracing, not on every call; do it outside the traced function");
}

sj_status sj_module_set_training(sj_module *module, bool training) {
    BETWEEN_CALLS(sj_last_status());
    REQUIRE_GIVEN(module);
    FOR_EACH (other, module->model->modules)
        if (module_relative(module, (*other)->prefix)) (*other)->training->value.integer = training;
    return SJ_OK;
}

sj_status sj_module_set_frozen(sj_module *module, bool frozen) {
    BETWEEN_CALLS(sj_last_status());
    REQUIRE_GIVEN(module);
    FOR_EACH (entry, module->model->entries)
        if (entry->role == SJ_PARAMETER && module_relative(module, entry->path))
            entry->weight->tensor->requires_grad = !frozen;
    return SJ_OK;
}

Value capture_as(Trace *t, sj_tensor *tensor, const char *path, const char *suffix) {
    return trace_capture(t, tensor,
                         as_identifier(t->arena, suffix ? format(t->arena, "%s_%s", path, suffix) : path));
}

Value module_capture(Trace *t, const sj_module *module, const char *name) {
    guard_cell(t, module->model->revision);
    const Entry *entry = module_find(module, name);
    return entry ? capture_as(t, entry->weight->tensor, entry->path, NULL) : NONE;
}
