// Loading and saving the state of an exported step.
#include <string.h>

#include "tests/support/exported.h"
#include "tests/support/headers.h"

#define ODD_NAME "a \"b\"\n?\?/$prefix \xc3\xa9\xf0\x9f\x98\x80*/\\"

TRACED(nothing) {
    return sj_none();
}

TRACED(negating) {
    return sj_neg(sj_capture(user));
}

// Builds tests/exported/load.c around a state with each kind of entry, and gives that state.
static Safetensors build_loader(const char *options) {
    sj_tensor *whole = random_tensor(SJ_F32, -1, 1, SIZES(3, 2)),
              *tied = random_tensor(SJ_I16, 0, 99, SIZES(3));
    sj_tensor *turned = keep(sj_tensor_wrap(whole->array.data, SJ_F32, SIZES(2, 3), (int64_t[]){1, 2}));
    Safetensors state = {test_arena()};
    safetensors_add(&state, "flags", tensor_of(SJ_BOOL, SIZES(2), VALUES(0, 1)));
    safetensors_add(&state, "turned", turned);
    safetensors_add(&state, "tied.0", tied);
    safetensors_add(&state, "tied.1", tied);
    safetensors_add(&state, ODD_NAME, random_tensor(SJ_F64, 0, 1, SCALAR));
    safetensors_add(&state, "empty", random_tensor(SJ_BF16, 0, 1, SIZES(2, 0)));
    Vec(sj_data) named = {0};
    FOR_EACH (entry, state.tensors)
        PUSH(test_arena(), named, sj_data_named(entry->name, sj_data_tensor(entry->tensor)));
    ASSERT_OK(
        sj_export(function_to_export(negating, turned), test_path("step.o"), NULL, 0,
                  SJ_EXPORT_OPTIONS(.state = named.items, .state_count = named.count, .embed_state = true)));
    assert_succeeds(shell(HOST_CC " %s $EXPORTED/load.c step.o -o load", options));
    return state;
}

static void assert_saved(const Safetensors *expected) {
    Safetensors saved = test_safetensors("after.safetensors");
    cr_assert_eq(saved.tensors.count, expected->tensors.count);
    cr_assert_str_eq(safetensors_metadata(&saved, "stepjit.state"), "1");
    FOR_EACH (entry, expected->tensors)
        assert_tensors_close(safetensors_find(&saved, entry->name), entry->tensor, 0, entry->name);
}

// Saves the state as "file", with `tensor`, or nothing, under `name`.
static void save_with(const Safetensors *state, const char *name, sj_tensor *tensor) {
    Safetensors changed = {test_arena()};
    FOR_EACH (entry, state->tensors)
        if (!same_string(entry->name, name)) safetensors_add(&changed, entry->name, entry->tensor);
    if (tensor) safetensors_add(&changed, name, tensor);
    safetensors_save(&changed, test_path("file"));
}

static void write_by_hand(const char *header, const void *elements, size_t size) {
    uint64_t length = strlen(header);
    Draft *draft = draft_begin(test_arena(), test_path("file"));
    file_write(draft->file, &length, sizeof length);
    file_write(draft->file, header, length);
    file_write(draft->file, elements, size);
    draft_commit(draft);
}

Test(exported_state, goes_through_files_of_other_writers) {
    Safetensors state = build_loader("");
    assert_succeeds(shell("./load strict step.safetensors && cmp step.safetensors after.safetensors"));
    assert_saved(&state);

    array_store(&safetensors_find(&state, "turned")->array, (int64_t[]){1, 0}, (Number){.real = 7});
    save_with(&state, "tied.0", NULL);
    assert_succeeds(shell("./load strict file"));
    assert_saved(&state);

    write_by_hand(" {\"__metadata__\": null, \"other\": {\"dtype\": \"C64\", \"shape\": [], "
                  "\"data_offsets\": [8, 16]},\n"
                  "\"a \\\"b\\\"\\n?\?\\/$prefix \\u00E9\\ud83d\\ude00*/\\\\\": "
                  "{\"data_offsets\": [0, 8], \"shape\": [ ], \"dtype\": \"F64\"}}  ",
                  VALUES(0.75, 0), 16);
    assert_succeeds(shell("./load matching file"));
    Safetensors saved = test_safetensors("after.safetensors");
    cr_assert_eq(sj_tensor_get(safetensors_find(&saved, ODD_NAME), 0), 0.75);

    write_by_hand("{\"flags\":{\"dtype\":\"BOOL\",\"shape\":[2],\"data_offsets\":[0,2]}}", "\7\0", 2);
    assert_succeeds(shell("./load matching file && tail -c 2 after.safetensors | od -An -tu1 | grep '1 *0'"));
}

Test(exported_state, a_file_that_does_not_fit_changes_nothing) {
    Safetensors state = build_loader("");
    const struct {
        const char *name;
        sj_tensor *tensor;
        const char *message;
    } faults[] = {
        {"turned", NULL, "file: the tensor 'turned' is missing"},
        {"turned", random_tensor(SJ_F32, 0, 1, SIZES(3, 2)), "'turned' is F32[3, 2], but must be F32[2, 3]"},
        {"turned", random_tensor(SJ_I32, 0, 1, SIZES(2, 3)), "'turned' is I32[2, 3], but must be F32[2, 3]"},
        {"extra", random_tensor(SJ_F32, 0, 1, SCALAR), "no place for the tensor 'extra'"},
        {"tied.1", random_tensor(SJ_I16, 100, 200, SIZES(3)), "'tied.0' and 'tied.1' differ"},
    };
    for (int i = 0; i < COUNT_OF(faults); i++) {
        save_with(&state, faults[i].name, faults[i].tensor);
        assert_exits(shell("./load strict file"), 3, faults[i].message);
    }
    write_by_hand("{\"__metadata__\":{\"stepjit.state\":\"2\"}}", "", 0);
    assert_exits(shell("./load matching file"), 3, "is in format 2, but this step reads formats up to 1");
    // The sizes add up, and only the first tensor is of the state.
    write_by_hand("{\"tied.0\":{\"dtype\":\"I16\",\"shape\":[3],\"data_offsets\":[2,8]},\"__metadata__\":{},"
                  "\"b\":{\"dtype\":\"U8\",\"shape\":[10],\"data_offsets\":[0,10]}}",
                  VALUES(1, 2), 16);
    assert_exits(shell("./load matching file"), 3, "the tensors 'tied.0' and 'b' overlap");
    write_by_hand("{}", "", 0);
    assert_exits(shell("./load matching file"), 3, "none of the state's tensors");
    assert_exits(shell("(cat step.safetensors; echo) >file && ./load strict file"), 3,
                 "but its tensors take");
    assert_exits(shell("./load strict missing"), 3, "cannot read missing: No such file");
    assert_exits(shell("./load strict ."), 3, "no plain file");
    assert_exits(shell(": >file && ./load strict file"), 3, "file is empty");
}

// It keeps no list of the tensors that it has read, so it cannot let a later one replace an earlier one.
Test(exported_state, takes_the_headers_that_the_library_takes_unless_a_name_repeats) {
    build_loader("");
    Headers headers = read_headers();
    FOR_EACH (header, headers) {
        Draft *draft = draft_begin(test_arena(), test_path("file"));
        file_write(draft->file, header->file.data, header->file.size);
        draft_commit(draft);
        bool is_refused = header->fault || strstr(header->text, "{'flags':<U8,7;0,7>,$}");
        Outcome outcome = shell("./load matching file");
        cr_expect_eq(outcome.status, is_refused ? 3 : 0, "%s: %s", header->text, outcome.err);
    }
}

Test(exported_state, survives_any_damage_to_its_file) {
    build_loader("-fsanitize=address,undefined -fno-sanitize-recover=all");
    assert_succeeds(shell("./load damaged"));
}

Test(exported_state, saves_tensors_that_are_larger_than_its_buffer) {
    sj_tensor *whole = random_tensor(SJ_F32, -1, 1, SIZES(3, 5000));
    Safetensors state = {test_arena()};
    safetensors_add(&state, "whole", whole);
    ASSERT_OK(sj_export(function_to_export(nothing, NULL), test_path("step.o"), NULL, 0,
                        SJ_EXPORT_OPTIONS(.state = (sj_data[]){sj_data_named("whole", sj_data_tensor(whole))},
                                          .state_count = 1)));
    assert_succeeds(shell(HOST_CC " $EXPORTED/once.c step.o && ./a.out"));
    assert_saved(&state);
}
