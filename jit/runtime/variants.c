// Releasing a variant may run the user's code, as when it holds the last reference to a borrowed tensor. So
// that never happens under the shelf's lock.
#include "jit/runtime/variants.h"

#include <stdlib.h>

#define PEEK(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define POKE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

Variant *variant_create(void) {
    Variant *variant = allocate_zeroed(sizeof *variant);
    variant->references = 1;
    return variant;
}

void variant_release(Variant *variant) {
    if (!variant || atomic_fetch_sub(&variant->references, 1) > 1) return;
    arena_free(&variant->traced);
    arena_free(&variant->arena);
    free(variant);
}

// Seats

static bool try_to_take(Seat *seat) {
    return !PEEK(seat->is_taken) && !atomic_exchange_explicit(&seat->is_taken, true, memory_order_acquire);
}

static Seat *add_seat(Shelf *shelf) {
    LOCKED(&shelf->lock);
    char *room = arena_allocate(&shelf->arena, sizeof(Seat) + CACHE_LINE);
    Seat *seat = (Seat *)(room + -(uintptr_t)room % CACHE_LINE);
    *seat = (Seat){true, shelf->seats, shelf};
    return shelf->seats = seat;
}

Seat *seat_take(Shelf *shelf) {
    for (Seat *seat = shelf->seats; seat; seat = seat->next)
        if (try_to_take(seat)) return seat;
    return add_seat(shelf);
}

static bool is_current(const Seat *seat) {
    return seat->revision == PEEK(seat->shelf->revision);
}

static void empty(Seat *seat) {
    seat->revision = seat->variants.count = 0;
    arena_free(&seat->arena);
}

void seat_leave(Seat *seat) {
    if (!is_current(seat)) empty(seat);
    atomic_store_explicit(&seat->is_taken, false, memory_order_release);
}

void seat_refresh(Seat *seat) {
    if (is_current(seat)) return;
    empty(seat);
    Arena *arena = &seat->arena;
    int64_t revision = seat->shelf->revision;
    Variants variants = shelf_borrow(seat->shelf, arena);
    int symbols = 0, inputs = 0, claims = 0;
    FOR_EACH (variant, variants) {
        const Guards *guards = (*variant)->guards;
        symbols = MAX(symbols, guards->symbols.count);
        inputs = MAX(inputs, guards->input_count);
        claims = MAX(claims, guards->claims.count);
    }
    seat->match = (Match){{NEW_ARRAY(arena, Number, symbols), NEW_ARRAY(arena, const sj_data *, inputs)},
                          NEW_ARRAY(arena, Stretch, claims)};
    seat->variants = variants;
    seat->revision = revision;
}

Variant *seat_find(Seat *seat, const sj_data *args, int count) {
    seat_refresh(seat);
    FOR_EACH (variant, seat->variants)
        if (guards_hold((*variant)->guards, args, count, &seat->match)) return *variant;
    return NULL;
}

// Threads that race here can only blur the order of the variants that they are all using.
static void touch(Shelf *shelf, Variant *variant) {
    int64_t now = PEEK(shelf->clock);
    if (PEEK(variant->used_at) == now) return;
    POKE(shelf->clock, now + 1);
    POKE(variant->used_at, now + 1);
}

void seat_note_use(Seat *seat, Variant *variant) {
    POKE(seat->calls, PEEK(seat->calls) + 1);
    touch(seat->shelf, variant);
}

// The shelf

void shelf_init(Shelf *shelf, int capacity) {
    *shelf = (Shelf){.revision = 1, .clock = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .capacity = capacity};
}

void shelf_free(Shelf *shelf) {
    for (Seat *seat = shelf->seats; seat; seat = seat->next) {
        empty(seat);
        borrower_leave(&seat->borrower);
    }
    FOR_EACH (variant, shelf->variants) variant_release(*variant);
    arena_free(&shelf->arena);
    pthread_mutex_destroy(&shelf->lock);
}

Variants shelf_borrow(Shelf *shelf, Arena *arena) {
    LOCKED(&shelf->lock);
    Variants borrowed = {0};
    FOR_EACH (variant, shelf->variants) {
        (*variant)->references++;
        ARENA_OWN(arena, variant_release, *variant);
        PUSH(arena, borrowed, *variant);
    }
    return borrowed;
}

int64_t shelf_calls(const Shelf *shelf) {
    int64_t calls = 0;
    for (const Seat *seat = shelf->seats; seat; seat = seat->next) calls += PEEK(seat->calls);
    return calls;
}

static void empty_free_seats(const Shelf *shelf) {
    for (Seat *seat = shelf->seats; seat; seat = seat->next)
        if (try_to_take(seat)) seat_leave(seat);
}

// Under the lock. These give the shelf's reference to what they take off it.

static Variant *take_off(Shelf *shelf, int index) {
    Variant **variants = shelf->variants.items, *taken = variants[index];
    for (shelf->variants.count--; index < shelf->variants.count; index++)
        variants[index] = variants[index + 1];
    shelf->revision++;
    return taken;
}

static Variant *evict(Shelf *shelf) {
    Variant **variants = shelf->variants.items;
    int stalest = 0;
    for (int i = 1; i < shelf->variants.count; i++)
        if (PEEK(variants[i]->used_at) < PEEK(variants[stalest]->used_at)) stalest = i;
    shelf->evictions++;
    return take_off(shelf, stalest);
}

static Variant *put_on(Shelf *shelf, Variant *variant) {
    LOCKED(&shelf->lock);
    Variant *evicted = shelf->variants.count == shelf->capacity ? evict(shelf) : NULL;
    PUSH(&shelf->arena, shelf->variants, variant); // which cannot fail after an eviction
    variant->references++;
    touch(shelf, variant);
    shelf->revision++;
    return evicted;
}

void shelf_add(Shelf *shelf, Variant *variant) {
    variant_release(put_on(shelf, variant));
    empty_free_seats(shelf);
}

static Variant *take_last(Shelf *shelf) {
    LOCKED(&shelf->lock);
    return shelf->variants.count ? take_off(shelf, shelf->variants.count - 1) : NULL;
}

void shelf_clear(Shelf *shelf) {
    for (Variant *variant; (variant = take_last(shelf));) variant_release(variant);
    for (Seat *seat = shelf->seats; seat; seat = seat->next) {
        if (!try_to_take(seat)) continue;
        borrower_leave(&seat->borrower);
        seat_leave(seat);
    }
}
