#include "tests/lib/train/cases.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/compiled.h"

static Part read_part(char *text) {
    Part part = {strtok_r(text, " ", &text)};
    int numbers = 0, settings = 0;
    for (char *word; (word = strtok_r(NULL, " ", &text));) {
        const char *name = strsep(&word, "=");
        if (word)
            part.settings[settings++] = (sj_setting){name, strtod(word, NULL)};
        else
            part.numbers[numbers++] = strtol(name, NULL, 10);
    }
    return part;
}

const char *fixture_path(const char *name) {
    return format(test_arena(), TESTS_DIRECTORY "/fixtures/train/%s.safetensors", name);
}

Fixture fixture_load(const char *name) {
    Arena *arena = test_arena();
    Fixture fixture = {safetensors_load(arena, fixture_path(name))};
    char *lines = arena_string(arena, safetensors_metadata(&fixture.file, "cases"));
    for (char *line; (line = strtok_r(lines, "\n", &lines));) {
        Case c = {arena_string(arena, line), fixture.cases.count};
        while (line) c.parts[c.part_count++] = read_part(strsep(&line, "|"));
        PUSH(arena, fixture.cases, c);
    }
    return fixture;
}

sj_tensor *fixture_tensor(const Fixture *fixture, const char *pattern, ...) {
    char name[128];
    va_list args;
    va_start(args, pattern);
    vsnprintf(name, sizeof name, pattern, args);
    va_end(args);
    sj_tensor *tensor = safetensors_find(&fixture->file, name);
    cr_assert(tensor, "the fixture has no %s", name);
    return tensor;
}

double case_setting(const Case *c, const char *part, const char *name) {
    for (int i = 0; i < c->part_count; i++)
        for (const sj_setting *setting = c->parts[i].settings; setting->name; setting++)
            if (same_string(c->parts[i].name, part) && same_string(setting->name, name))
                return setting->value;
    return 0;
}

sj_tensor *row_of(sj_tensor *matrix, int row) {
    int64_t length = sj_tensor_sizes(matrix)[1];
    return keep(sj_tensor_clone(keep(sj_tensor_view(matrix, 1, &length, NULL, row * length))));
}

sj_module *test_model(void) {
    sj_module *model = sj_model_create(test_context());
    keep_object((void (*)(void *))sj_model_destroy, model);
    return model;
}

sj_tensor *add_parameter(sj_module *module, const char *name, sj_tensor *values) {
    ASSERT_OK(sj_module_register(module, name, SJ_PARAMETER, values));
    return values;
}

sj_status step_call(Step *step, const sj_data *args, int count, sj_data *result) {
    if (step->executor == EAGER)
        return sj_evaluate(test_context(), step->fn, step->user, args, count, result);
    if (!step->function) step->function = test_function(step->fn, step->user, NULL, 0, false);
    return sj_call(step->function, args, count, result);
}

sj_data step_run(Step *step, const sj_data *args, int count) {
    sj_data *result = NEW(test_arena(), sj_data, SJ_KIND_NONE);
    ARENA_OWN(test_arena(), sj_data_release, result);
    ASSERT_OK(step_call(step, args, count, result));
    return *result;
}
