// The one OpenMP region of a segment. Generated code knows only its thread's number and a barrier to call.
#include <omp.h>
#include <xmmintrin.h>

#include "jit/runtime/executable.h"
#include "lib/base/fork.h"

static void team_barrier(void) {
#pragma omp barrier
}

// Outside a region of our own, an OpenMP barrier would wait for the user's team.
static void no_barrier(void) {}

int available_threads(int limit) {
    if (fork_lost_threads()) return 1;
    return limit > 0 ? limit : omp_get_max_threads();
}

void launch(const Executable *executable, Slot *frame, const Segment *segment, int threads) {
    if (threads == 1) {
        executable->run(frame, segment->first, segment->end, 0, 1, no_barrier);
        return;
    }
    // Each thread has its own modes of rounding and flushing, and no result may depend on who computed it.
    unsigned modes = _mm_getcsr();
#pragma omp parallel num_threads(threads)
    {
        unsigned own = _mm_getcsr();
        _mm_setcsr(modes);
        executable->run(frame, segment->first, segment->end, omp_get_thread_num(), omp_get_num_threads(),
                        team_barrier);
        _mm_setcsr(own);
    }
}
