// Sharing rows among threads, with a stand-in for compiled code that counts what it is given.
#include "jit/runtime/team.h"

#include <stdatomic.h>

#include "lib/base/containers.h"
#include "tests/support/support.h"

enum { CHAINS = 12, MOST_ROWS = 700, FIRST_ROWS_SLOT = SJX_SLOT_CHAINS_ + 1 };

typedef struct Step {
    int64_t frame[FIRST_ROWS_SLOT + CHAINS];
    sjx_chain_ chains[CHAINS];
    atomic_int visits[CHAINS][MOST_ROWS], faults;
} Step;

static bool is_complete(Step *step, int chain) {
    for (int64_t row = 0; row < step->frame[FIRST_ROWS_SLOT + chain]; row++)
        if (step->visits[chain][row] != 1) return false;
    return true;
}

static void count_rows(void *frame, int64_t first, int64_t end, int64_t first_row, int64_t end_row,
                       int64_t thread) {
    Step *step = frame;
    int earlier = (int)first;
    while (earlier > 0 && !step->chains[earlier - 1].ends_phase) earlier--;
    while (earlier--) step->faults += !is_complete(step, earlier);
    step->faults += end != first + 1 || first_row % step->chains[first].granule != 0;
    for (int64_t row = first_row; row < MIN(end_row, step->frame[FIRST_ROWS_SLOT + first]); row++)
        step->visits[first][row]++;
}

static void begin(Step *step, sjx_team_ *team, int threads) {
    memset(step, 0, sizeof *step);
    step->frame[SJX_SLOT_CHAINS_] = (intptr_t)step->chains;
    for (int i = 0; i < CHAINS; i++) {
        step->frame[FIRST_ROWS_SLOT + i] = random_below(random_below(2) ? 3 : MOST_ROWS);
        step->chains[i] =
            (sjx_chain_){FIRST_ROWS_SLOT + i, 1 + random_below(9), .grain = 1 + random_below(20),
                         .shift = random_below(5), .ends_phase = i == CHAINS - 1 || random_below(2)};
    }
    sjx_begin_team_(team, count_rows, step, threads);
}

static void assert_complete(Step *step) {
    cr_assert_eq(step->faults, 0, "a phase began before the last had ended, or a granule was cut");
    for (int i = 0; i < CHAINS; i++) cr_assert(is_complete(step, i), "chain %d", i);
}

static Step step;
static sjx_team_ team;

Test(team, each_row_is_done_once_and_after_the_phases_before_it) {
    for (int trial = 0; trial < scaled_trials(60); trial++) {
        int threads = 2 + trial % 7;
        begin(&step, &team, threads);
#pragma omp parallel for num_threads(threads)
        for (int thread = 0; thread < threads; thread++) sjx_take_part_(&team, 0, CHAINS, thread, threads);
        assert_complete(&step);
    }
}

Test(team, one_thread_finishes_while_the_others_have_not_begun) {
    for (const int *threads = (const int[]){2, 64, SJX_MOST_OWNERS_ + 44, 0}; *threads; threads++) {
        begin(&step, &team, *threads);
        sjx_take_part_(&team, 0, CHAINS, *threads - 1, *threads);
        assert_complete(&step);
        sjx_take_part_(&team, 0, CHAINS, 0, *threads);
        assert_complete(&step);
    }
}
