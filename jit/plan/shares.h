// How threads share the rows of a chain. The launcher and the planner's simulation both follow these rules,
// and every exported header holds a copy, so this file stands alone and compiles as C99 and as C++.
//
// Each thread owns an equal share of each chain, so that it meets the same rows phase after phase and finds
// them in its cache. A share is claimed a part at a time: by its owner, or by a thread that has finished its
// own.
#ifndef SJX_SHARES_
#define SJX_SHARES_

#include <stdint.h>

// The first slots of a frame. `prepare` puts the address of the table of chains in the last.
enum {
    SJX_SLOT_FAILED_,
    SJX_SLOT_STOPPED_,
    SJX_SLOT_STOP_,
    SJX_SLOT_SCRATCH_,
    SJX_SLOT_OBSERVER_,
    SJX_SLOT_CHAINS_
};

// The shares of so many owners are counted together as they are done. With one counter for all, each phase
// would end with every thread waiting for its cache line in turn.
enum { SJX_GROUP_ = 8 };

// A row of that table.
typedef struct sjx_chain_ {
    int64_t rows_slot; // where the frame has its number of rows
    int64_t granule;   // rows are shared in multiples of this
    int64_t block;     // the rows that go through all its kernels together
    int64_t grain;     // a claim is a multiple of this many granules, or else ends its share
    int64_t shift;     // of the shares among their owners, so that short chains fall to different ones
    int64_t first_task, end_task; // its kernels
    int64_t ends_phase;
} sjx_chain_;

typedef struct sjx_range_ {
    int64_t first, end;
} sjx_range_;

// In granules. The last granule may be short, so later shares get the odd ones.
static inline sjx_range_ sjx_share_(const sjx_chain_ *chain, int64_t granules, int owner, int owners) {
    int64_t before = granules * ((owner + chain->shift) % owners);
    sjx_range_ share = {before / owners, (before + granules) / owners};
    return share;
}

// How many to claim of the granules that are left in a share. Halving leaves little to wait for, in few
// claims.
static inline int64_t sjx_claim_size_(const sjx_chain_ *chain, int64_t left) {
    int64_t grains = left / chain->grain;
    return grains < 2 ? left : (grains + 1) / 2 * chain->grain;
}

#endif
