// Every example against what PyTorch computed. tools/operators/oracle.py wrote the fixture, and describes it.
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/examples.h"

// One word of an outcome.
typedef struct Word {
    const char *label;
    double digest, tolerance;
} Word;

typedef Vec(Word) Words;

static double compress(Number value, sj_dtype dtype) {
    if (!dtype_is_real(dtype)) return (double)((value.integer % 1009 + 1009) % 1009);
    return (isnan(value.real)   ? 1000
            : isinf(value.real) ? copysign(2000, value.real)
                                : asinh(value.real)) /
           16;
}

// Independent rounding errors add up like a random walk.
static Word word_for(const char *label, const Array *array) {
    Word word = {label, 0, dtype_tolerance(array->dtype) * sqrt((double)array_count(array))};
    int64_t i = 0;
    FOR_POSITIONS (index, array)
        word.digest +=
            (double)(16 + i++ * 7 % 17) * compress(array_load(array, index, array->rank), array->dtype);
    return word;
}

static const char *label_for(Arena *arena, const Array *array, bool with_strides) {
    Array dense = array_describe(array->dtype, array->rank, array->sizes, NULL);
    Text sizes = {arena}, strides = {arena};
    bool is_contiguous = true;
    for (int d = 0; d < array->rank; d++) {
        text_add(&sizes, "%s%ld", d ? "," : "", (long)array->sizes[d]);
        text_add(&strides, "%s%ld", d ? "," : "/", array->sizes[d] > 1 ? (long)array->strides[d] : 0);
        is_contiguous &= array->sizes[d] == 1 || array->strides[d] == dense.strides[d];
    }
    with_strides &= !is_contiguous && array_count(array);
    return format(arena, "%s[%s]%s", sj_dtype_name(array->dtype), text_string(&sizes),
                  with_strides ? text_string(&strides) : "");
}

static void add_words(Arena *arena, Words *words, const sj_data *result, bool with_strides) {
    for (int i = 0; i < result->count; i++) add_words(arena, words, &result->items[i], with_strides);
    NumberType type;
    Number number;
    bool is_number = data_as_number(result, &type, &number);
    if (!is_number && result->kind != SJ_KIND_TENSOR) return;
    Array array = is_number ? (Array){&number, dtype_widest(type)} : result->tensor->array;
    PUSH(arena, *words, word_for(label_for(arena, &array, with_strides), &array));
}

static void add_written(Arena *arena, Words *words, const Case *c) {
    const Case *untouched = case_make(arena, test_context(), c->example, c->variant, FIRST_N);
    for (int i = 0; i < c->inputs.count; i++) {
        if (c->inputs.items[i].kind != SJ_KIND_TENSOR) continue;
        const Memory *memory = c->inputs.items[i].tensor->memory;
        if (memcmp(memory->bytes, untouched->inputs.items[i].tensor->memory->bytes, memory->size) == 0)
            continue;
        sj_dtype dtype = sj_tensor_dtype(c->inputs.items[i].tensor);
        Array all = {memory->bytes, dtype, 1, {(int64_t)(memory->size / sj_dtype_size(dtype))}, {1}};
        PUSH(arena, *words, word_for("wrote", &all));
    }
}

// A word without a digest comes from random numbers.
static bool words_match(const Words *words, const char *expected) {
    FOR_EACH (word, *words) {
        size_t length = strcspn(expected, "= ");
        if (length != strlen(word->label) || strncmp(expected, word->label, length) != 0) return false;
        if (expected[length] == '=' &&
            !(fabs(strtod(expected + length + 1, NULL) - word->digest) <= word->tolerance))
            return false;
        expected += strcspn(expected, " ");
        expected += *expected == ' ';
    }
    return *expected == '\0';
}

// NULL if there is none.
static const char *difference_from(Arena *arena, Case *c, const char *expected) {
    const sj_data *result = case_evaluate(arena, c, case_step, c);
    bool is_refused = same_string(expected, "!"), is_differentiated = c->variant.is_differentiated;
    if (!result && (sj_last_status() == SJ_ERROR_INTERNAL || !is_refused)) return sj_last_error();
    if (c->example.must_fail && !is_refused) return "PyTorch accepts it";
    // At an infinity or a NaN, a gradient is whatever the order of its formula makes it.
    if (!result || is_refused || (is_differentiated && !c->lists_only_finite)) return NULL;

    Words words = {0};
    add_words(arena, &words, result, !is_differentiated);
    if (!is_differentiated) add_written(arena, &words, c);
    if (words_match(&words, expected)) return NULL;
    Text actual = {arena};
    FOR_EACH (word, words) text_add(&actual, "%s=%.10g ", word->label, word->digest);
    return format(arena, "%sbut PyTorch has %s", text_string(&actual), expected);
}

typedef struct Excuse {
    const char *pattern;
    bool is_used;
} Excuse;

typedef Vec(Excuse) Excuses;

static Excuses read_excuses(Arena *arena) {
    Excuses excuses = {0};
    for (char *rest = file_read(arena, TESTS_DIRECTORY "/lib/ops/differences.txt").data, *line;
         (line = strsep(&rest, "\n"));)
        if (*line && *line != '#') PUSH(arena, excuses, {line});
    return excuses;
}

static bool is_excused(Excuses *excuses, const char *name) {
    FOR_EACH (excuse, *excuses)
        if (fnmatch(excuse->pattern, name, FNM_EXTMATCH) == 0) return excuse->is_used = true;
    return false;
}

static void check_example(Example example, const char *line, Excuses *excuses) {
    SCRATCH_ARENA(arena);
    Variants variants = variants_of(arena, example);
    bool is_ever_accepted = false;
    FOR_EACH (variant, variants) {
        const char *start = format(arena, "|%s:", variant_name(*variant)), *field = strstr(line, start);
        cr_assert(field, "%s lacks %s; run tools/dev operators", line, start);
        field += strlen(start);
        is_ever_accepted |= *field != '!';
        Case *c = case_make(arena, test_context(), example, *variant, FIRST_N);
        const char *difference =
            difference_from(arena, c, format(arena, "%.*s", (int)strcspn(field, "|"), field));
        if (difference &&
            !is_excused(excuses, format(arena, "%s %s", example.op->name, variant_name(*variant))))
            case_fault(c, "%s", difference);
    }
    cr_expect(is_ever_accepted || example.must_fail, "%s(%s): PyTorch refuses it", example.op->name,
              example.text);
}

Test(operators, agree_with_pytorch) {
    Arena *arena = test_arena();
    const char *fixture = file_read(arena, TESTS_DIRECTORY "/lib/ops/pytorch.txt").data;
    Excuses excuses = read_excuses(arena);
    Examples examples = all_examples(arena);
    FOR_EACH (example, examples) {
        if (strncmp(example->op->name, "aten.", strlen("aten.")) != 0) continue;
        const char *line = strstr(fixture, format(arena, "\n%s|", example_key(arena, *example)));
        cr_expect(line, "%s(%s) is not in the fixture; run tools/dev operators", example->op->name,
                  example->text);
        if (line)
            check_example(*example, format(arena, "%.*s", (int)strcspn(line + 1, "\n"), line + 1), &excuses);
    }
    FOR_EACH (excuse, excuses)
        cr_expect(excuse->is_used || getenv("STEPJIT_OPERATORS"), "differences.txt no longer needs %s",
                  excuse->pattern);
}
