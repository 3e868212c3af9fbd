// Running out of memory at each of the library's allocations in turn.
//
//     FOR_EACH_SHORTAGE (shortage) {
//         ...set up...
//         if (STARVED(shortage, sj_call(...))) ...check that nothing has changed...
//         ...tear down...
//     }
//
// The linker sends the library's allocations through here, those from arenas included, and Jansson's too.
// Each is refused in some round. Leaks show under LeakSanitizer, which is slow: there, of an arena's requests
// with the same callers only the first is refused, unless STEPJIT_TEST_SCALE is set.
#pragma once

#include "lib/base/containers.h"

typedef struct Shortage {
    int round;
    Vec(int) victims; // the numbers of the allocations to refuse
    Table callers;
    bool was_tried;
} Shortage;

#define FOR_EACH_SHORTAGE(name) for (Shortage name = {0}; shortage_next(&name);)

// Whether `attempt`, which gives an sj_status, was refused memory. It must report just that, or else succeed.
#define STARVED(shortage, attempt) (shortage_begin(&(shortage)), shortage_end(&(shortage), attempt))
// The status of an attempt that gives NULL on failure.
#define STATUS_OF(pointer) ((pointer) ? SJ_OK : sj_last_status())

bool shortage_next(Shortage *shortage);
void shortage_begin(Shortage *shortage);
bool shortage_end(Shortage *shortage, sj_status status);
