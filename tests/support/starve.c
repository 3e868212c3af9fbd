// The first round warms up, and the second counts. Then each victim has two: in one it alone is refused,
// which shows a failure that is ignored, and in the other all that follow it too, which shows clean-up that
// allocates.
#include "tests/support/starve.h"

#include <errno.h>
#include <execinfo.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "lib/base/poison.h"
#include "tests/support/files.h"
#include "tests/support/support.h"

enum { WARMING_ROUND = 1, COUNTING_ROUND, FIRST_REFUSING_ROUND, CALLERS_TOLD_APART = 6 };

static _Atomic(Shortage *) current;
static atomic_int allocations, refusals;
static _Thread_local enum { UNDECIDED, GRANTING, REFUSING } verdict; // on the allocation that is under way

static bool has_new_callers(Shortage *shortage) {
    void *callers[CALLERS_TOLD_APART + 2] = {0};
    backtrace(callers, COUNT_OF(callers));
    uint64_t hash = hash_bytes(callers, sizeof callers);
    bool is_new = !table_find(&shortage->callers, hash, NULL, NULL);
    if (is_new) table_add(test_arena(), &shortage->callers, hash, shortage);
    return is_new;
}

static bool is_refused(Shortage *shortage, bool is_from_arena) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int number = allocations++, turn = shortage->round - FIRST_REFUSING_ROUND;
    if (turn >= 0) {
        int victim = shortage->victims.items[turn / 2];
        return number == victim || (turn % 2 && number > victim);
    }
    if (shortage->round == WARMING_ROUND) return false;
    LOCKED(&lock);
    if (!is_from_arena || !IS_SANITIZED || scaled_trials(1) > 1 || has_new_callers(shortage))
        PUSH(test_arena(), shortage->victims, number);
    return false;
}

static void forget_verdict(void *is_own) {
    if (is_own) verdict = UNDECIDED;
}

// Gives non-NULL if this is an allocation of its own, and not a part of one. An arena that is to be refused
// is filled up, so that it must turn to the system.
static void *judge(Arena *arena) {
    Shortage *shortage = current;
    if (!shortage || verdict != UNDECIDED) return NULL;
    verdict = GRANTING;
    if (!is_refused(shortage, arena)) return shortage;
    verdict = REFUSING;
    refusals++;
    if (arena) arena->cursor = arena->limit = NULL;
    return shortage;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)
#define WRAP(Result, name, parameters, body) \
    Result __real_##name parameters;         \
    Result __wrap_##name parameters body
#define WRAP_ARENA(Result, name, parameters, arguments) \
    WRAP(Result, name, parameters, {                    \
        DEFER(forget_verdict, judge(arena));            \
        return __real_##name arguments;                 \
    })
#define WRAP_SYSTEM(name, parameters, arguments, refusal)        \
    WRAP(void *, name, parameters, {                             \
        DEFER(forget_verdict, judge(NULL));                      \
        if (verdict != REFUSING) return __real_##name arguments; \
        errno = ENOMEM;                                          \
        return refusal;                                          \
    })

WRAP_ARENA(void *, arena_allocate, (Arena * arena, size_t bytes), (arena, bytes))
WRAP_ARENA(void *, arena_copy, (Arena * arena, const void *source, size_t bytes), (arena, source, bytes))
WRAP_ARENA(char *, arena_string, (Arena * arena, const char *text), (arena, text))
WRAP_ARENA(void, arena_own, (Arena * arena, void (*release)(void *), void *object), (arena, release, object))
WRAP_SYSTEM(malloc, (size_t bytes), (bytes), NULL)
WRAP_SYSTEM(calloc, (size_t count, size_t size), (count, size), NULL)
WRAP_SYSTEM(realloc, (void *memory, size_t bytes), (memory, bytes), NULL)
WRAP_SYSTEM(mmap, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
            (at, bytes, access, flags, file, offset), MAP_FAILED)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)

bool shortage_next(Shortage *shortage) {
    cr_assert(shortage->was_tried || !shortage->round, "the loop attempts nothing");
    cr_assert(shortage->victims.count || shortage->round < COUNTING_ROUND, "the attempt allocates nothing");
    shortage->was_tried = false;
    if (++shortage->round < FIRST_REFUSING_ROUND + 2 * shortage->victims.count) return true;
    cr_log_info("%s: refused %d allocations", criterion_current_test->name, shortage->victims.count);
    return false;
}

// So that Jansson too calls the malloc above.
__attribute__((constructor)) static void wrap_jansson(void) {
    json_set_alloc_funcs(malloc, free);
}

void shortage_begin(Shortage *shortage) {
    allocations = refusals = 0;
    current = shortage;
}

bool shortage_end(Shortage *shortage, sj_status status) {
    current = NULL;
    shortage->was_tried = true;
    if (refusals ? status == SJ_ERROR_MEMORY && strstr(sj_last_error(), "out of memory") : status == SJ_OK)
        return refusals;
    cr_assert_fail("round %d, with %d refusals, gave status %d: %s", shortage->round, refusals, status,
                   status ? sj_last_error() : "");
    return false;
}
