// A function's variants, and how threads share them without waiting for one another.
//
// A running call occupies a seat, which has its own references to all the variants. So a hit
// takes no lock and counts no references, and code is freed only once no seat can be running it. A seat whose
// list is out of date is emptied as soon as it is free, and copies the list anew when it is next taken.
#pragma once

#include <stdalign.h>

#include "jit/runtime/guards.h"

typedef struct Variant {
    atomic_int references;
    _Atomic int64_t used_at; // on the shelf's clock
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

// The oldest first. It has the most baked in, so a call gets the same variant whatever was compiled later.
typedef Vec(Variant *) Variants;

typedef struct Shelf Shelf;

typedef struct Seat {
    alignas(CACHE_LINE) atomic_bool is_taken;
    struct Seat *next;
    Shelf *shelf;
    _Atomic int64_t calls;
    int64_t misses, compiles;
    int64_t revision; // of the shelf, when `variants` were copied; 0 if they were not
    Arena arena;      // which holds `variants` and `match`
    Variants variants;
    Match match; // with room for any of them
    Borrower borrower;
} Seat;

struct Shelf {
    _Atomic(Seat *) seats;
    _Atomic int64_t revision; // rises when `variants` change; it starts at 1
    _Atomic int64_t clock;    // rises whenever a call uses another variant than the last did
    pthread_mutex_t lock;     // over the rest
    Arena arena;
    Variants variants;
    int capacity;
    int64_t evictions;
};

void shelf_init(Shelf *shelf, int capacity);
void shelf_free(Shelf *shelf);
// Takes a reference of its own, and evicts the least recently used if it must.
void shelf_add(Shelf *shelf, Variant *variant);
void shelf_clear(Shelf *shelf);
// References that the arena owns.
Variants shelf_borrow(Shelf *shelf, Arena *arena);
int64_t shelf_calls(const Shelf *shelf);

Seat *seat_take(Shelf *shelf);
void seat_leave(Seat *seat);
// Brings the seat's variants up to date.
void seat_refresh(Seat *seat);
// The first whose guards hold, with the seat's match filled in for it, or NULL.
Variant *seat_find(Seat *seat, const sj_data *args, int count);
// Counts a call of the variant.
void seat_note_use(Seat *seat, Variant *variant);
