// A team of threads at work on the chains of a segment. Like launch.h, this file is copied into exported
// headers.
//
// A phase ends when its rows are done, whoever did them, and not when all threads have arrived. So a thread
// that is slow or late holds up the others only for the rows that it has claimed. Rows are independent of one
// another, so who computes them changes no result.
#ifndef SJX_TEAM_
#define SJX_TEAM_

#include "jit/plan/shares.h"

// Takes rows `first_row` up to `end_row`, as far as they exist, through the chains from `first` up to `end`.
typedef void sjx_run_fn_(void *frame, int64_t first, int64_t end, int64_t first_row, int64_t end_row,
                         int64_t thread);

#ifdef _OPENMP
#include <sched.h>
#include <stdbool.h>
#include <string.h>
#ifndef _WIN32
#include <sys/select.h>
#endif

// Threads beyond this number have no share of their own, and help with those of others.
enum { SJX_MOST_OWNERS_ = 256 };
// A share's cursor has a chain's index above these bits, and in them how many granules of it are claimed.
enum { SJX_CLAIMED_BITS_ = 40 };

// Each has a cache line to itself, and only ever rises.
typedef struct sjx_counter_ {
    __attribute__((aligned(64))) int64_t value;
} sjx_counter_;

typedef struct sjx_team_ {
    sjx_run_fn_ *run;
    void *frame;
    const sjx_chain_ *chains;
    sjx_counter_ done[SJX_MOST_OWNERS_ / SJX_GROUP_]; // granules, over all phases so far
    sjx_counter_ cursors[SJX_MOST_OWNERS_];
} sjx_team_;

// One thread's view of a phase.
typedef struct sjx_phase_ {
    int thread, owners;
    int64_t first, end; // its chains
    int64_t goal;       // what `done` adds up to at its end
} sjx_phase_;

static inline void sjx_begin_team_(sjx_team_ *team, sjx_run_fn_ *run, void *frame, int threads) {
    team->run = run;
    team->frame = frame;
    memcpy(&team->chains, (int64_t *)frame + SJX_SLOT_CHAINS_, sizeof(void *));
    for (int i = 0; i < threads && i < SJX_MOST_OWNERS_; i++)
        team->cursors[i].value = team->done[i / SJX_GROUP_].value = 0;
}

static inline int64_t sjx_granules_(const sjx_team_ *team, const sjx_chain_ *chain) {
    return (((const int64_t *)team->frame)[chain->rows_slot] + chain->granule - 1) / chain->granule;
}

// Claims the next granules of an owner's shares in the phase, and gives their chain; or -1 if none are left.
static inline int64_t sjx_claim_(sjx_team_ *team, const sjx_phase_ *phase, int owner, sjx_range_ *claim) {
    int64_t *cursor = &team->cursors[owner].value, seen = __atomic_load_n(cursor, __ATOMIC_RELAXED);
    while (seen >> SJX_CLAIMED_BITS_ < phase->end) {
        int64_t index = seen >> SJX_CLAIMED_BITS_, claimed = seen - (index << SJX_CLAIMED_BITS_), size = 0;
        if (index < phase->first) index = phase->first, claimed = 0;
        for (; index < phase->end; index++, claimed = 0) {
            const sjx_chain_ *chain = &team->chains[index];
            *claim = sjx_share_(chain, sjx_granules_(team, chain), owner, phase->owners);
            claim->first += claimed;
            size = sjx_claim_size_(chain, claim->end - claim->first);
            if (size) break;
        }
        bool ends_share = size && claim->first + size == claim->end;
        int64_t next = ((index + ends_share) << SJX_CLAIMED_BITS_) + (ends_share ? 0 : claimed + size);
        if (!__atomic_compare_exchange_n(cursor, &seen, next, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            continue;
        if (!size) break;
        claim->end = claim->first + size;
        return index;
    }
    return -1;
}

static inline void sjx_work_off_(sjx_team_ *team, const sjx_phase_ *phase, int owner) {
    int64_t done = 0;
    sjx_range_ claim = {0, 0};
    for (int64_t index; (index = sjx_claim_(team, phase, owner, &claim)) >= 0;
         done += claim.end - claim.first) {
        int64_t granule = team->chains[index].granule;
        team->run(team->frame, index, index + 1, claim.first * granule, claim.end * granule, phase->thread);
    }
    if (done) __atomic_fetch_add(&team->done[owner / SJX_GROUP_].value, done, __ATOMIC_RELEASE);
}

static inline bool sjx_phase_is_over_(sjx_team_ *team, const sjx_phase_ *phase) {
    int64_t done = 0;
    for (int group = 0; group * SJX_GROUP_ < phase->owners; group++)
        done += __atomic_load_n(&team->done[group].value, __ATOMIC_ACQUIRE);
    return done >= phase->goal;
}

// Spins for some tens of microseconds. After that, the thread that it waits for may need its core.
static inline void sjx_back_off_(int round) {
    enum { SPINS = 1000, YIELDS = 4000, NAP_MICROSECONDS = 20 };
    if (round >= SPINS) sched_yield();
#ifndef _WIN32
    struct timeval nap = {0, NAP_MICROSECONDS};
    if (round >= SPINS + YIELDS) select(0, NULL, NULL, NULL, &nap); // strict C99 does not declare nanosleep
#endif
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

// What each of `threads` threads does. It does not wait for the last phase, as OpenMP's region does that.
static inline void sjx_take_part_(sjx_team_ *team, int first, int end, int thread, int threads) {
    sjx_phase_ phase = {thread, threads < SJX_MOST_OWNERS_ ? threads : SJX_MOST_OWNERS_, first, first, 0};
    while (phase.end < end) {
        for (int round = 0; !sjx_phase_is_over_(team, &phase); round += round < INT32_MAX)
            sjx_back_off_(round);
        phase.first = phase.end;
        do phase.goal += sjx_granules_(team, &team->chains[phase.end]);
        while (!team->chains[phase.end++].ends_phase);
        for (int i = 0; i < phase.owners && !(i && sjx_phase_is_over_(team, &phase)); i++)
            sjx_work_off_(team, &phase, (thread + i) % phase.owners);
    }
}
#endif

#endif
