// The cache of a function's variants, and its snapshots.
//
// Releasing a variant may run the user's code, as when it holds the last reference to a borrowed tensor. So
// that never happens under the cache's lock.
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

// Snapshots

static bool try_to_take(Snapshot *snapshot) {
    return !PEEK(snapshot->is_taken) &&
           !atomic_exchange_explicit(&snapshot->is_taken, true, memory_order_acquire);
}

static Snapshot *add_snapshot(VariantCache *cache) {
    LOCKED(&cache->lock);
    char *room = arena_allocate(&cache->arena, sizeof(Snapshot) + CACHE_LINE);
    Snapshot *snapshot = (Snapshot *)(room + -(uintptr_t)room % CACHE_LINE);
    *snapshot = (Snapshot){true, cache->snapshots, cache};
    return cache->snapshots = snapshot;
}

Snapshot *snapshot_take(VariantCache *cache) {
    for (Snapshot *snapshot = cache->snapshots; snapshot; snapshot = snapshot->next)
        if (try_to_take(snapshot)) return snapshot;
    return add_snapshot(cache);
}

static bool is_current(const Snapshot *snapshot) {
    return snapshot->revision == PEEK(snapshot->cache->revision);
}

static void empty(Snapshot *snapshot) {
    snapshot->revision = snapshot->variants.count = 0;
    arena_free(&snapshot->arena);
}

void snapshot_leave(Snapshot *snapshot) {
    if (!is_current(snapshot)) empty(snapshot);
    atomic_store_explicit(&snapshot->is_taken, false, memory_order_release);
}

void snapshot_refresh(Snapshot *snapshot) {
    if (is_current(snapshot)) return;
    empty(snapshot);
    Arena *arena = &snapshot->arena;
    int64_t revision = snapshot->cache->revision;
    Variants variants = variant_cache_borrow(snapshot->cache, arena);
    int symbols = 0, inputs = 0, groups = 0;
    FOR_EACH (variant, variants) {
        const Guards *guards = (*variant)->guards;
        symbols = MAX(symbols, guards->symbols.count);
        inputs = MAX(inputs, guards->input_count);
        groups = MAX(groups, guards->alias_groups.count);
    }
    snapshot->match = (Match){{NEW_ARRAY(arena, Number, symbols), NEW_ARRAY(arena, const sj_data *, inputs)},
                              NEW_ARRAY(arena, AddressRange, groups)};
    snapshot->variants = variants;
    snapshot->revision = revision;
}

Variant *snapshot_find(Snapshot *snapshot, const sj_data *args, int count) {
    snapshot_refresh(snapshot);
    FOR_EACH (variant, snapshot->variants)
        if (guards_hold((*variant)->guards, args, count, &snapshot->match)) return *variant;
    return NULL;
}

// Marks a variant as the most recently used. A race here can only reorder variants that are all in use.
static void touch(VariantCache *cache, Variant *variant) {
    int64_t now = PEEK(cache->clock);
    if (PEEK(variant->used_at) == now) return;
    POKE(cache->clock, now + 1);
    POKE(variant->used_at, now + 1);
}

void snapshot_note_use(Snapshot *snapshot, Variant *variant) {
    POKE(snapshot->calls, PEEK(snapshot->calls) + 1);
    touch(snapshot->cache, variant);
}

// The cache

void variant_cache_init(VariantCache *cache, int capacity) {
    *cache =
        (VariantCache){.revision = 1, .clock = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .capacity = capacity};
}

void variant_cache_free(VariantCache *cache) {
    for (Snapshot *snapshot = cache->snapshots; snapshot; snapshot = snapshot->next) {
        empty(snapshot);
        borrower_leave(&snapshot->borrower);
    }
    FOR_EACH (variant, cache->variants) variant_release(*variant);
    arena_free(&cache->arena);
    pthread_mutex_destroy(&cache->lock);
}

Variants variant_cache_borrow(VariantCache *cache, Arena *arena) {
    LOCKED(&cache->lock);
    Variants borrowed = {0};
    FOR_EACH (variant, cache->variants) {
        (*variant)->references++;
        ARENA_OWN(arena, variant_release, *variant);
        PUSH(arena, borrowed, *variant);
    }
    return borrowed;
}

int64_t variant_cache_calls(const VariantCache *cache) {
    int64_t calls = 0;
    for (const Snapshot *snapshot = cache->snapshots; snapshot; snapshot = snapshot->next)
        calls += PEEK(snapshot->calls);
    return calls;
}

static void empty_free_snapshots(const VariantCache *cache) {
    for (Snapshot *snapshot = cache->snapshots; snapshot; snapshot = snapshot->next)
        if (try_to_take(snapshot)) snapshot_leave(snapshot);
}

// The next two functions run under the lock. They remove a variant from the cache, and return the cache's
// reference to it.

static Variant *take_off(VariantCache *cache, int index) {
    Variant **variants = cache->variants.items, *taken = variants[index];
    for (cache->variants.count--; index < cache->variants.count; index++)
        variants[index] = variants[index + 1];
    cache->revision++;
    return taken;
}

static Variant *evict(VariantCache *cache) {
    Variant **variants = cache->variants.items;
    int stalest = 0;
    for (int i = 1; i < cache->variants.count; i++)
        if (PEEK(variants[i]->used_at) < PEEK(variants[stalest]->used_at)) stalest = i;
    cache->evictions++;
    return take_off(cache, stalest);
}

static Variant *put_on(VariantCache *cache, Variant *variant) {
    LOCKED(&cache->lock);
    Variant *evicted = cache->variants.count == cache->capacity ? evict(cache) : NULL;
    PUSH(&cache->arena, cache->variants, variant); // which cannot fail after an eviction
    variant->references++;
    touch(cache, variant);
    cache->revision++;
    return evicted;
}

void variant_cache_add(VariantCache *cache, Variant *variant) {
    variant_release(put_on(cache, variant));
    empty_free_snapshots(cache);
}

static Variant *take_last(VariantCache *cache) {
    LOCKED(&cache->lock);
    return cache->variants.count ? take_off(cache, cache->variants.count - 1) : NULL;
}

void variant_cache_clear(VariantCache *cache) {
    for (Variant *variant; (variant = take_last(cache));) variant_release(variant);
    for (Snapshot *snapshot = cache->snapshots; snapshot; snapshot = snapshot->next) {
        if (!try_to_take(snapshot)) continue;
        borrower_leave(&snapshot->borrower);
        snapshot_leave(snapshot);
    }
}
