// A function's variants, and how threads share them without waiting for one another.
//
// A running call holds a snapshot, which has its own references to all the variants. So a hit
// takes no lock and counts no references, and code is freed only once no snapshot can be running it. A
// snapshot whose list is out of date is emptied as soon as it is free, and copies the list anew when it is
// next taken.
#pragma once

#include <stdalign.h>

#include "jit/runtime/guards.h"

typedef struct Variant {
    atomic_int references;
    _Atomic int64_t used_at; // on the cache's clock
    int64_t number;          // of the compile that made it
    const char *culprit;     // of that compile
    double seconds;          // that it took, tracing included
    Guards *guards;
    Executable *executable;
    Arena arena;
    Arena traced; // for the graphs, which are freed unless the executable needs them
} Variant;

Variant *variant_create(void);
void variant_release(Variant *variant);

// Variants, oldest first. The oldest has the most baked in, and a call gets the same variant whatever is
// compiled later.
typedef Vec(Variant *) Variants;

typedef struct VariantCache VariantCache;

typedef struct Snapshot {
    alignas(CACHE_LINE) atomic_bool is_taken;
    struct Snapshot *next;
    VariantCache *cache;
    _Atomic int64_t calls;
    int64_t misses, compiles;
    int64_t revision; // of the cache, when `variants` were copied; 0 if they were not
    Arena arena;      // which holds `variants` and `match`
    Variants variants;
    Match match; // with room for any of them
    Borrower borrower;
} Snapshot;

struct VariantCache {
    _Atomic(Snapshot *) snapshots;
    _Atomic int64_t revision; // rises when `variants` change; it starts at 1
    _Atomic int64_t clock;    // rises whenever a call uses another variant than the last did
    pthread_mutex_t lock;     // over the rest
    Arena arena;
    Variants variants;
    int capacity;
    int64_t evictions;
};

void variant_cache_init(VariantCache *cache, int capacity);
void variant_cache_free(VariantCache *cache);
// Takes a reference of its own, and evicts the least recently used if it must.
void variant_cache_add(VariantCache *cache, Variant *variant);
void variant_cache_clear(VariantCache *cache);
// References that the arena owns.
Variants variant_cache_borrow(VariantCache *cache, Arena *arena);
int64_t variant_cache_calls(const VariantCache *cache);

Snapshot *snapshot_take(VariantCache *cache);
void snapshot_leave(Snapshot *snapshot);
// Brings the snapshot's variants up to date.
void snapshot_refresh(Snapshot *snapshot);
// The first whose guards hold, with the snapshot's match filled in for it, or NULL.
Variant *snapshot_find(Snapshot *snapshot, const sj_data *args, int count);
// Counts a call of the variant.
void snapshot_note_use(Snapshot *snapshot, Variant *variant);
