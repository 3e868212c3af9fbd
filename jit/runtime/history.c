// Keeps the latest reasons for a function's compiles, and counts the compiles that each input has caused.
#include "jit/runtime/history.h"

#include <stdlib.h>

void history_free(History *history) {
    for (int i = 0; i < REASONS_KEPT; i++) free(history->reasons[i]);
    arena_free(&history->arena);
}

static Culprit *find_culprit(History *history, const char *name) {
    FOR_EACH (culprit, history->culprits)
        if (same_string(culprit->name, name)) return culprit;
    if (history->culprits.count >= MOST_CULPRITS && !same_string(name, "others"))
        return find_culprit(history, "others");
    PUSH(&history->arena, history->culprits, {arena_string(&history->arena, name)});
    return &LAST(history->culprits);
}

void history_blame(History *history, const char *name) {
    Culprit *place = find_culprit(history, name), blamed = {place->name, place->compiles + 1};
    for (; place > history->culprits.items && place[-1].compiles < blamed.compiles; place--)
        *place = place[-1];
    *place = blamed;
}

void history_add(History *history, const char *culprit, const char *reason) {
    history_blame(history, culprit);
    char **kept = &history->reasons[history->compiles % REASONS_KEPT], *copy = duplicate_string(reason);
    free(*kept);
    *kept = copy;
    history->compiles++;
}

const char *history_reason(const History *history, int64_t number) {
    bool is_kept = number >= MAX(0, history->compiles - REASONS_KEPT) && number < history->compiles;
    return is_kept ? history->reasons[number % REASONS_KEPT] : NULL;
}
