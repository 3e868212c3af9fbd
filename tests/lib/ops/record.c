#include "tests/lib/ops/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef Vec(const char *) Lists;

static RecordedWord read_word(Arena *arena, char *text, Lists *lists) {
    const char *label = strsep(&text, "=");
    int length = (int)strcspn(label, "/");
    RecordedWord word = {format(arena, "%.*s", length, label), label + length, text};
    if (!text) return word;
    if (*text != '^') {
        PUSH(arena, *lists, text);
        return word;
    }
    long number = strtol(text + 1, NULL, 10);
    INVARIANT(number < lists->count);
    word.elements = lists->items[number];
    return word;
}

RecordedOutcomes record_read(Arena *arena, const char *line) {
    char *rest = (char *)format(arena, "%.*s", (int)strcspn(line, "\n"), line);
    strsep(&rest, "|"); // the example's key
    RecordedOutcomes outcomes = {0};
    Lists lists = {0};
    for (char *field; (field = strsep(&rest, "|"));) {
        RecordedOutcome outcome = {strsep(&field, ":")};
        outcome.lacks_kernel = same_string(field, "?");
        outcome.is_refused = outcome.lacks_kernel || same_string(field, "!");
        for (char *word; !outcome.is_refused && (word = strsep(&field, " ")) && *word;)
            PUSH(arena, outcome.words, read_word(arena, word, &lists));
        PUSH(arena, outcomes, outcome);
    }
    return outcomes;
}

// Our side

typedef struct Word {
    const char *type, *strides;
    Array array;
} Word;

typedef Vec(Word) Words;

static Word word_for(Arena *arena, Array array, bool with_strides) {
    Text sizes = {arena}, strides = {arena};
    for (int d = 0; d < array.rank; d++) {
        text_add(&sizes, "%s%ld", d ? "," : "", (long)array.sizes[d]);
        text_add(&strides, "%s%ld", d ? "," : "/", array.sizes[d] > 1 ? (long)array.strides[d] : 0);
    }
    with_strides &= array_count(&array) && !array_is_contiguous(&array);
    return (Word){format(arena, "%s[%s]", sj_dtype_name(array.dtype), text_string(&sizes)),
                  with_strides ? text_string(&strides) : "", array};
}

static void add_results(Arena *arena, Words *words, const sj_data *result, bool with_strides) {
    for (int i = 0; i < result->count; i++) add_results(arena, words, &result->items[i], with_strides);
    NumberType type;
    Number *number = NEW(arena, Number, 0);
    if (data_as_number(result, &type, number))
        PUSH(arena, *words, word_for(arena, (Array){number, dtype_widest(type)}, false));
    else if (result->kind == SJ_KIND_TENSOR)
        PUSH(arena, *words, word_for(arena, result->tensor->array, with_strides));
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
        PUSH(arena, *words, {"wrote", "", all});
    }
}

// Comparing

// Infinite for integers that differ, and where only one of the two is finite.
static double error_of(Number ours, sj_dtype dtype, const char *recorded) {
    if (!dtype_is_real(dtype)) return ours.integer == strtoll(recorded, NULL, 10) ? 0 : INFINITY;
    double theirs = strtod(recorded, NULL);
    if (isfinite(theirs) && isfinite(ours.real)) return fabs(ours.real - theirs) / (1 + fabs(theirs));
    return ours.real == theirs || (isnan(ours.real) && isnan(theirs)) ? 0 : INFINITY;
}

// Of the element that is farthest off.
static Deviation compare_elements(Arena *arena, const Array *ours, const char *recorded) {
    Deviation worst = {DEVIATES_IN_VALUES};
    long position = 0, repeats = 0;
    FOR_POSITIONS (index, ours) {
        cr_assert(*recorded, "the record has too few elements");
        int length = (int)strcspn(recorded, "*,");
        if (!repeats) repeats = recorded[length] == '*' ? strtol(recorded + length + 1, NULL, 10) : 1;
        Number element = array_load(ours, index, ours->rank);
        double error = error_of(element, ours->dtype, recorded);
        if (error > worst.error) {
            worst.error = error;
            worst.text =
                format(arena, "element %ld is %s, but PyTorch has %.*s", position,
                       describe(arena, value_number(dtype_category(ours->dtype), element)), length, recorded);
        }
        position++;
        if (--repeats) continue;
        recorded += strcspn(recorded, ",");
        recorded += *recorded == ',';
    }
    cr_assert(!*recorded, "the record has too many elements");
    return worst;
}

static void compare_word(Arena *arena, Deviations *all, int at, const Word *ours,
                         const RecordedWord *theirs) {
    const char *labels =
        format(arena, "%s%s, but PyTorch has %s%s", ours->type, ours->strides, theirs->type, theirs->strides);
    if (!same_string(ours->type, theirs->type)) {
        PUSH(arena, *all, {DEVIATES_IN_TYPES, labels, at});
        return;
    }
    if (!same_string(ours->strides, theirs->strides)) PUSH(arena, *all, {DEVIATES_IN_STRIDES, labels, at});
    if (!theirs->elements) return;
    Array reals = array_as_pairs(&ours->array);
    Deviation values = compare_elements(arena, &reals, theirs->elements);
    values.word = at;
    if (values.error > dtype_tolerance(reals.dtype)) PUSH(arena, *all, values);
}

Deviations deviations_from(Arena *arena, Case *c, const RecordedOutcome *recorded) {
    Deviations all = {0};
    const sj_data *result = case_evaluate(arena, c, case_step, c);
    if (!result && (sj_last_status() == SJ_ERROR_INTERNAL || !recorded->is_refused))
        PUSH(arena, all, {DEVIATES_BY_REFUSING, arena_string(arena, sj_last_error())});
    if (result && recorded->is_refused && !recorded->lacks_kernel)
        PUSH(arena, all, {DEVIATES_BY_ACCEPTING, "PyTorch refuses it"});
    bool is_differentiated = c->variant.is_differentiated;
    // At an infinity or a NaN, a gradient is whatever the order of its formula makes it.
    if (!result || recorded->is_refused || (is_differentiated && !c->lists_only_finite)) return all;

    Words words = {0};
    add_results(arena, &words, result, !is_differentiated);
    if (!is_differentiated) add_written(arena, &words, c);
    if (words.count != recorded->words.count)
        PUSH(arena, all,
             {DEVIATES_IN_TYPES, format(arena, "it gives or writes %d tensors, but PyTorch %d", words.count,
                                        recorded->words.count)});
    else
        for (int i = 0; i < words.count; i++)
            compare_word(arena, &all, i, &words.items[i], &recorded->words.items[i]);
    return all;
}
