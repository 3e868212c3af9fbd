// The library's one copy of launch.h, which keeps what it knows of forks in static variables.
#include "jit/runtime/launch.h"

#include "jit/runtime/executable.h"

int available_threads(int limit) {
    return sjx_available_threads_(limit);
}

void launch(const Executable *executable, Slot *frame, const Segment *segment, int threads) {
    sjx_launch_(executable->run, frame, segment->first, segment->end, threads);
}
