// Arenas, containers, text, failure and the context.
#include <math.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/containers.h"
#include "lib/base/context.h"
#include "lib/base/options.h"
#include "lib/base/strings.h"
#include "tests/support/files.h"
#include "tests/support/support.h"

Test(base, an_arena_gives_zeroed_aligned_memory_that_does_not_overlap) {
    SCRATCH_ARENA(arena);
    struct {
        unsigned char *bytes;
        size_t size;
    } blocks[200];
    for (int i = 0; i < COUNT_OF(blocks); i++) {
        size_t size = blocks[i].size = i % 50 == 49 ? 2 << 20 : random_below(3000);
        unsigned char *bytes = blocks[i].bytes = arena_allocate(arena, size);
        cr_assert(bytes && (uintptr_t)bytes % alignof(max_align_t) == 0);
        cr_assert(!size || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0));
        memset(bytes, i, size);
    }
    for (int i = 0; i < COUNT_OF(blocks); i++)
        cr_assert(!blocks[i].size || (blocks[i].bytes[0] == i && blocks[i].bytes[blocks[i].size - 1] == i));
}

static char events[16];

static void note(const char *event) {
    events[strlen(events)] = *event;
}

Test(base, an_arena_releases_what_it_owns_in_reverse) {
    Arena arena = {0};
    ARENA_OWN(&arena, note, "a");
    ARENA_OWN(&arena, note, "b");
    arena_free(&arena);
    arena_free(&arena);
    cr_assert_str_eq(events, "ba");
}

static sj_status allocates(size_t bytes) {
    TRY_STATUS();
    SCRATCH_ARENA(arena);
    arena_allocate(arena, bytes);
    return SJ_OK;
}

Test(base, an_absurd_allocation_is_a_failure) {
    assert_fails(allocates(SIZE_MAX - 3), SJ_ERROR_MEMORY, "out of memory");
    assert_fails(allocates(sizeof(int) * (size_t)-1), SJ_ERROR_MEMORY, "out of memory");
}

static bool same_integer(const void *member, const void *key) {
    return *(const int *)member == *(const int *)key;
}

Test(base, tables_agree_with_an_array_even_when_hashes_collide) {
    enum { KEYS = 500 };
    static int keys[KEYS];
    const int *expected[KEYS] = {0};
    Table map = {0}, set = {0};
    for (int step = 0; step < 4 * KEYS; step++) {
        int i = (int)random_below(KEYS);
        keys[i] = i;
        cr_assert_eq(map_get(&map, &keys[i]), expected[i]);
        cr_assert_eq(table_find(&set, i % 7, same_integer, &i), expected[i] ? &keys[i] : NULL);
        if (!expected[i]) table_add(test_arena(), &set, i % 7, &keys[i]);
        map_set(test_arena(), &map, &keys[i], expected[i] = &keys[random_below(KEYS)]);
    }
    cr_assert_eq(map.count, set.count);
    table_clear(&map);
    for (int i = 0; i < KEYS; i++) cr_assert_null(map_get(&map, &keys[i]));
}

Test(base, a_vector_may_be_pushed_its_own_items) {
    Vec(int64_t) numbers = {0};
    PUSH(test_arena(), numbers, 0);
    while (numbers.count < 1000) PUSH(test_arena(), numbers, LAST(numbers) + 1);
    int64_t sum = 0;
    FOR_EACH (number, numbers) sum += *number;
    cr_assert_eq(sum, 999 * 1000 / 2);
}

static const char *real_text(double value) {
    Text text = {test_arena()};
    text_add_real(&text, value);
    return text_string(&text);
}

Test(base, reals_are_written_as_python_writes_them) {
    const struct {
        double value;
        const char *text;
    } cases[] = {{1, "1.0"},         {-0.0, "-0.0"},
                 {0.1, "0.1"},       {1e-4, "0.0001"},
                 {1e-5, "1e-05"},    {1e15, "1000000000000000.0"},
                 {1e16, "1e+16"},    {0.1 + 0.2, "0.30000000000000004"},
                 {5e-324, "5e-324"}, {-INFINITY, "-inf"},
                 {NAN, "nan"}};
    for (int i = 0; i < COUNT_OF(cases); i++) cr_expect_str_eq(real_text(cases[i].value), cases[i].text);
    for (int i = 0; i < 2000; i++) {
        double value =
            ldexp(random_uniform(-1, 1), (int)random_below(i % 2 ? 120 : 2000) - (i % 2 ? 60 : 1000));
        cr_assert(strtod(real_text(value), NULL) == value, "%a", value);
    }
}

Test(base, text_grows_and_identifiers_are_made_safe) {
    Text text = {test_arena()};
    cr_assert_str_eq(text_string(&text), "");
    for (int i = 0; i < 1000; i++) text_add(&text, "%s%d", "", i % 10);
    cr_assert(text.length == 1000 && strlen(text_string(&text)) == 1000 && text.characters[997] == '7');
    cr_assert_str_eq(as_identifier(test_arena(), "3.Step#a@[z]_"), "_3_Step_a__z__");
}

static sj_status unwinds(bool fails) {
    TRY_STATUS();
    ERROR_PLACE(sj_site_at("outer.c", 1), "outer");
    DEFER(note, "d");
    ON_FAILURE(note, "f");
    ERROR_PLACE(sj_site_at("inner.c", 2), NULL);
    REQUIRE(!fails, SJ_ERROR_VALUE, "%d is wrong", 7);
    return SJ_OK;
}

static sj_status catches_and_fails_at_length(void) {
    TRY_STATUS();
    ERROR_PLACE(sj_site_at("caller.c", 3), NULL);
    DEFER(note, "c");
    assert_fails(unwinds(true), SJ_ERROR_VALUE, "7 is wrong");
    cr_assert_str_eq(sj_last_error(), "inner.c:2: outer: 7 is wrong");
    fail(SJ_ERROR_IO, "%s, %5000d", sj_last_error(), 0);
}

Test(base, a_failure_runs_the_cleanups_up_to_the_nearest_try) {
    ASSERT_OK(unwinds(false));
    assert_fails(catches_and_fails_at_length(), SJ_ERROR_IO, "caller.c:3: inner.c:2: outer: 7 is wrong");
    cr_assert_str_eq(events, "dfdc");
    cr_assert_eq(strlen(sj_last_error()), ERROR_MESSAGE_CAPACITY - 1);
}

typedef struct Options {
    size_t size;
    int64_t first, second;
} Options;

static sj_status reads(const void *given, Options *options) {
    TRY_STATUS();
    *options = READ_OPTIONS(Options, given);
    return SJ_OK;
}

Test(base, options_may_come_from_an_older_or_a_newer_header) {
    Options options;
    ASSERT_OK(reads(&(Options){offsetof(Options, second), 1, 2}, &options));
    cr_assert(options.first == 1 && options.second == 0);
    ASSERT_OK(reads((int64_t[]){32, 1, 2, 0}, &options));
    cr_assert_eq(options.second, 2);
    assert_fails(reads((int64_t[]){32, 1, 2, 3}, &options), SJ_ERROR_UNSUPPORTED,
                 "this version of stepjit lacks");
    assert_fails(reads(&(Options){0}, &options), SJ_ERROR_ARGUMENT, "`size` is 0");
}

static void *create_inner(sj_context *context) {
    return "i";
}

static const Service inner_service = {create_inner, (void (*)(void *))note};

static void *create_outer(sj_context *context) {
    context_service(context, &inner_service);
    note("+");
    return "o";
}

static void log_topic(const char *topic, const char *message, void *user) {
    note(message);
}

Test(base, a_context_starts_each_service_once_and_logs_the_chosen_topics) {
    const Service outer_service = {create_outer, (void (*)(void *))note};
    sj_context *context = sj_context_create();
    cr_assert_eq(context_service(context, &outer_service), context_service(context, &outer_service));
    ASSERT_OK(sj_context_set_log(context, "plans, ssa", log_topic, NULL));
    const char *topics[] = {"plan", "ssa", "warnings", "s"};
    for (int i = 0; i < COUNT_OF(topics); i++) log_message(context, topics[i], "%d", i);
    sj_context_destroy(context);
    cr_assert_str_eq(events, "+12oi");
}
