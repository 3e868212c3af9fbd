// The library's one copy of launch.h, which keeps what it knows of forks in static variables.
#include "jit/runtime/launch.h"

#include "jit/runtime/executable.h"
#include "lib/comm/communicator.h"

int available_threads(int limit) {
    return sjx_available_threads_(limit);
}

void launch(const Executable *executable, Slot *frame, const Segment *segment, int threads) {
    sjx_launch_(executable->run, frame, segment->first, segment->end, threads);
}

typedef struct Poller {
    Observer observer;
    Observer *next; // a profile's, or NULL
} Poller;

// Thread 0 is the one that called the step.
static void poll_after_kernel(Observer *observer, int64_t thread, int64_t task) {
    Observer *next = ((Poller *)observer)->next;
    if (next) next->note(next, thread, task);
    if (thread == 0 && task >= 0) collectives_progress();
}

void launch_with_progress(const Executable *executable, Slot *frame, const Segment *segment, int threads) {
    Poller poller = {{poll_after_kernel}, frame[SLOT_OBSERVER].pointer};
    if (collectives_need_progress()) frame[SLOT_OBSERVER].pointer = &poller;
    launch(executable, frame, segment, threads);
    frame[SLOT_OBSERVER].pointer = poller.next;
}
