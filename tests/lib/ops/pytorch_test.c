// Every example against what PyTorch computed, element by element.
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/lib/ops/record.h"

static const char *const KIND_NAMES[DEVIATION_KIND_COUNT] = {"refuses", "accepts", "types", "strides",
                                                             "values"};

// A line of differences.txt, which describes them.
typedef struct Excuse {
    const char *line, *pattern;
    DeviationKind kind;
    int word; // or -1 for any
    double most_error;
    bool is_used;
} Excuse;

typedef Vec(Excuse) Excuses;

static Excuse read_excuse(Arena *arena, const char *line) {
    const char *colon = strstr(line, ": "), *word = strstr(line, " of "), *bound = strstr(line, " within ");
    cr_assert(colon, "'%s' names no kind of difference", line);
    Excuse excuse = {line, format(arena, "%.*s", (int)(colon - line), line), 0,
                     word ? (int)strtol(word + strlen(" of "), NULL, 10) : -1,
                     bound ? strtod(bound + strlen(" within "), NULL) : INFINITY};
    const char *kind = format(arena, "%.*s", (int)strcspn(colon + 2, " "), colon + 2);
    while (excuse.kind < DEVIATION_KIND_COUNT && !same_string(kind, KIND_NAMES[excuse.kind])) excuse.kind++;
    cr_assert(excuse.kind < DEVIATION_KIND_COUNT, "'%s' is no kind of difference", kind);
    return excuse;
}

static Excuses read_excuses(Arena *arena) {
    Excuses excuses = {0};
    for (char *rest = file_read(arena, TESTS_DIRECTORY "/lib/ops/differences.txt").data, *line;
         (line = strsep(&rest, "\n"));)
        if (*line && *line != '#') PUSH(arena, excuses, read_excuse(arena, line));
    return excuses;
}

// `name` is that of an example and a variant.
static bool excuses_it(const Excuse *excuse, const char *name, const Deviation *deviation) {
    return excuse->kind == deviation->kind && (excuse->word < 0 || excuse->word == deviation->word) &&
           deviation->error <= excuse->most_error && fnmatch(excuse->pattern, name, FNM_EXTMATCH) == 0;
}

static void check_variant(Arena *arena, Case *c, const RecordedOutcome *recorded, Excuses *excuses) {
    const char *name = format(arena, "%s %s", example_key(arena, c->example), recorded->variant);
    if (c->example.must_fail && !recorded->is_refused) case_fault(c, "PyTorch accepts it");
    Deviations deviations = deviations_from(arena, c, recorded);
    FOR_EACH (deviation, deviations) {
        bool is_excused = false;
        FOR_EACH (excuse, *excuses)
            if (excuses_it(excuse, name, deviation)) is_excused = excuse->is_used = true;
        if (!is_excused)
            case_fault(c, "%s (%s: %s of %d within %.1e)", deviation->text, name, KIND_NAMES[deviation->kind],
                       deviation->word, deviation->error);
    }
}

static void check_example(Example example, const char *line, Excuses *excuses) {
    SCRATCH_ARENA(arena);
    Variants variants = variants_of(arena, example);
    RecordedOutcomes outcomes = record_read(arena, line);
    bool is_ever_accepted = false;
    for (int i = 0; i < variants.count; i++) {
        const char *name = variant_name(variants.items[i]);
        cr_assert(i < outcomes.count && same_string(outcomes.items[i].variant, name),
                  "%s lacks %s in the fixture; run tools/dev operators", example.op->name, name);
        is_ever_accepted |= !outcomes.items[i].is_refused;
        check_variant(arena, case_make(arena, test_context(), example, variants.items[i], FIRST_N),
                      &outcomes.items[i], excuses);
    }
    cr_expect(is_ever_accepted || example.must_fail, "%s(%s): PyTorch refuses it", example.op->name,
              example.text);
}

// The lines of the fixture, by the keys that they start with.
static bool has_key(const void *line, const void *key) {
    size_t length = strlen(key);
    return strncmp(line, key, length) == 0 && ((const char *)line)[length] == '|';
}

static Table index_lines(Arena *arena, char *fixture) {
    Table lines = {0};
    for (char *line; (line = strsep(&fixture, "\n"));)
        table_add(arena, &lines, hash_string(format(arena, "%.*s", (int)strcspn(line, "|"), line)), line);
    return lines;
}

Test(operators, agree_with_pytorch) {
    Arena *arena = test_arena();
    Table lines = index_lines(arena, file_read(arena, TESTS_DIRECTORY "/lib/ops/pytorch.txt").data);
    Excuses excuses = read_excuses(arena);
    Examples examples = all_examples(arena);
    FOR_EACH (example, examples) {
        if (strncmp(example->op->name, "aten.", strlen("aten.")) != 0) continue;
        const char *key = example_key(arena, *example),
                   *line = table_find(&lines, hash_string(key), has_key, key);
        cr_expect(line, "%s(%s) is not in the fixture; run tools/dev operators", example->op->name,
                  example->text);
        if (line) check_example(*example, line, &excuses);
    }
    FOR_EACH (excuse, excuses)
        cr_expect(excuse->is_used || getenv("STEPJIT_OPERATORS"), "differences.txt no longer needs %s",
                  excuse->line);
}

// The kinds of difference between the negation of f32[3]{1,2,3} and a record.
static const char *deviations_of_negation(const char *outcome) {
    Arena *arena = test_arena();
    Example example = {op_named("aten.neg"), "x[3]{1,2,3}"};
    Deviations deviations =
        deviations_from(arena, case_make(arena, test_context(), example, (Variant){SJ_F32}, FIRST_N),
                        record_read(arena, format(arena, "key|f32:%s", outcome)).items);
    Text kinds = {arena};
    FOR_EACH (deviation, deviations) text_add(&kinds, "%s ", KIND_NAMES[deviation->kind]);
    return text_string(&kinds);
}

Test(operators, any_difference_from_pytorch_would_show) {
    const char *const cases[][2] = {
        {"f32[3]=-1,-2,-3", ""},
        {"f32[3]=-1,-2.0001,-3", "values "},
        {"f32[3]=-1,-3,-2", "values "},
        {"f32[3]=-1,-2,nan", "values "},
        {"f32[3]/2=-1*3", "strides values "},
        {"f64[3]=-1,-2,-3", "types "},
        {"f32[3]=-1,-2,-3 wrote=^0", "types "},
        {"!", "accepts "},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        cr_expect_str_eq(deviations_of_negation(cases[i][0]), cases[i][1], "%s", cases[i][0]);
}

Test(operators, an_excuse_covers_only_what_it_names) {
    Excuse excuse = read_excuse(test_arena(), "aten.neg.* f32: values of 1 within 1e-3");
    cr_expect(excuses_it(&excuse, "aten.neg.default#0 f32", &(Deviation){DEVIATES_IN_VALUES, "", 1, 1e-4}));
    cr_expect(!excuses_it(&excuse, "aten.neg.default#0 f64", &(Deviation){DEVIATES_IN_VALUES, "", 1, 1e-4}));
    cr_expect(!excuses_it(&excuse, "aten.neg.default#0 f32", &(Deviation){DEVIATES_IN_VALUES, "", 0, 1e-4}));
    cr_expect(!excuses_it(&excuse, "aten.neg.default#0 f32", &(Deviation){DEVIATES_IN_VALUES, "", 1, 1e-2}));
    cr_expect(!excuses_it(&excuse, "aten.neg.default#0 f32", &(Deviation){DEVIATES_IN_STRIDES, "", 1}));
}
