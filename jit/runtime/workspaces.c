// Allocates workspaces, lends them to calls, and returns to the system the memory that no function needs.
#include "jit/runtime/workspaces.h"

#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/context.h"

// One workspace

// Calls madvise on the whole pages of size `page` that lie inside the memory.
static void advise(char *bytes, size_t size, size_t page, int advice) {
    size_t skipped = -(uintptr_t)bytes % page;
    if (size >= skipped + page) madvise(bytes + skipped, (size - skipped) / page * page, advice);
}

void advise_huge_pages(char *bytes, size_t size) {
    enum { HUGE_PAGE = 2 << 20 };
    advise(bytes, size, HUGE_PAGE, MADV_HUGEPAGE);
}

void replace_memory(Memory **memory, size_t bytes) {
    memory_release(*memory);
    *memory = NULL;
    *memory = memory_create(bytes);
    advise_huge_pages((*memory)->bytes, (*memory)->size);
}

// Releases the memory and returns its pages to the system. malloc alone would keep the pages of a block of up
// to 32 MB.
static void discard(Memory **memory) {
    if (*memory && (*memory)->references == 1)
        advise((*memory)->bytes, (*memory)->size, (size_t)sysconf(_SC_PAGESIZE), MADV_DONTNEED);
    memory_release(*memory);
    *memory = NULL;
}

static void discard_outputs(Workspace *workspace) {
    for (int i = 0; i < workspace->output_count; i++) discard(&workspace->outputs[i]);
}

void workspace_free(Workspace *workspace) {
    discard_outputs(workspace);
    discard(&workspace->temporaries);
    free(workspace->frame);
    *workspace = (Workspace){0};
}

void workspace_fit(Workspace *workspace, int slot_count, int output_count) {
    for (int i = output_count; i < workspace->output_count && workspace->outputs[i]; i++) {
        memory_release(workspace->outputs[i]);
        workspace->outputs[i] = NULL;
    }
    if (slot_count <= workspace->slot_count && output_count <= workspace->output_count) return;
    int slots = MAX(slot_count, workspace->slot_count), outputs = MAX(output_count, workspace->output_count);
    Slot *frame = allocate_zeroed(slots * sizeof(Slot) + outputs * sizeof(Memory *));
    discard_outputs(workspace);
    free(workspace->frame);
    *workspace = (Workspace){frame, (Memory **)&frame[slots], slots, outputs, workspace->temporaries};
}

void workspace_grow(Workspace *workspace, size_t bytes) {
    discard(&workspace->temporaries);
    replace_memory(&workspace->temporaries, bytes);
}

// The pool

// A borrower's need is lowered after MOST_MODEST_CALLS calls in a row that use under 1/MOST_WASTE of it, so
// one outsized call does not hold memory for ever.
enum { MOST_WASTE = 4, MOST_MODEST_CALLS = 1000 };

// Other threads walk the list past one that is in use, so the link has a cache line of its own.
typedef struct PooledWorkspace {
    alignas(CACHE_LINE) _Atomic(struct PooledWorkspace *) next;
    int index;
    alignas(CACHE_LINE) atomic_bool is_lent;
    Workspace workspace;
} PooledWorkspace;

struct WorkspacePool {
    _Atomic(PooledWorkspace *) first;
    _Atomic size_t most_bytes; // that any borrower needs
    pthread_mutex_t lock;      // over the rest, and over changes to those two
    Arena arena;
    Borrower *borrowers;
};

// The workspace that this thread returned last, which its core is likely to have in cache.
static _Thread_local int favourite_index;

static void *pool_create(sj_context *context) {
    WorkspacePool *pool = allocate(sizeof *pool);
    *pool = (WorkspacePool){.lock = PTHREAD_MUTEX_INITIALIZER};
    return pool;
}

static void pool_destroy(void *state) {
    WorkspacePool *pool = state;
    for (PooledWorkspace *each = pool->first; each; each = each->next) workspace_free(&each->workspace);
    arena_free(&pool->arena);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

static const Service pool_service = {pool_create, pool_destroy};

static bool try_to_take(PooledWorkspace *pooled) {
    return !atomic_load_explicit(&pooled->is_lent, memory_order_relaxed) &&
           !atomic_exchange_explicit(&pooled->is_lent, true, memory_order_acquire);
}

static void put_back(PooledWorkspace *pooled) {
    atomic_store_explicit(&pooled->is_lent, false, memory_order_release);
}

static size_t bytes_held(const PooledWorkspace *pooled) {
    return pooled->workspace.temporaries ? pooled->workspace.temporaries->size : 0;
}

static PooledWorkspace *add_workspace(WorkspacePool *pool) {
    LOCKED(&pool->lock);
    char *room = arena_allocate(&pool->arena, sizeof(PooledWorkspace) + CACHE_LINE);
    PooledWorkspace *added = (PooledWorkspace *)(room + -(uintptr_t)room % CACHE_LINE);
    added->is_lent = true;
    _Atomic(PooledWorkspace *) *end = &pool->first;
    for (PooledWorkspace *each; (each = *end); end = &each->next) added->index++;
    *end = added;
    return added;
}

static PooledWorkspace *take_workspace(WorkspacePool *pool) {
    PooledWorkspace *favourite = pool->first;
    while (favourite && favourite->index != favourite_index) favourite = favourite->next;
    if (favourite && try_to_take(favourite)) return favourite;
    for (PooledWorkspace *each = pool->first; each; each = each->next)
        if (try_to_take(each)) return each;
    return add_workspace(pool);
}

// Frees idle workspaces after a borrower's need has fallen. The caller holds the lock. At most one idle
// workspace keeps its memory, and the others grow again if calls go on running at the same time. A workspace
// that is lent is checked when it is returned.
static void trim(WorkspacePool *pool) {
    size_t most = 0;
    for (const Borrower *each = pool->borrowers; each; each = each->next) most = MAX(most, each->bytes);
    pool->most_bytes = most;
    bool keeps_one = pool->borrowers;
    for (PooledWorkspace *each = pool->first; each; each = each->next) {
        if (!try_to_take(each)) continue;
        if (keeps_one && each->workspace.temporaries && bytes_held(each) <= most) {
            discard_outputs(&each->workspace);
            keeps_one = false;
        } else {
            workspace_free(&each->workspace);
        }
        put_back(each);
    }
}

static void join(WorkspacePool *pool, Borrower *borrower) {
    LOCKED(&pool->lock);
    *borrower = (Borrower){pool, .next = pool->borrowers};
    if (borrower->next) borrower->next->previous = borrower;
    pool->borrowers = borrower;
}

void borrower_leave(Borrower *borrower) {
    WorkspacePool *pool = borrower->pool;
    if (!pool) return;
    LOCKED(&pool->lock);
    *(borrower->previous ? &borrower->previous->next : &pool->borrowers) = borrower->next;
    if (borrower->next) borrower->next->previous = borrower->previous;
    *borrower = (Borrower){0};
    trim(pool);
}

Workspace *workspace_borrow(sj_context *context, Borrower *borrower) {
    if (!borrower->pool) join(context_service(context, &pool_service), borrower);
    borrower->borrowed = take_workspace(borrower->pool);
    borrower->borrowed->workspace.bytes_used = 0;
    return &borrower->borrowed->workspace;
}

static void set_need(Borrower *borrower, size_t bytes) {
    WorkspacePool *pool = borrower->pool;
    LOCKED(&pool->lock);
    bool has_fallen = bytes < borrower->bytes;
    borrower->bytes = bytes;
    borrower->modest_calls = 0;
    if (bytes > pool->most_bytes) pool->most_bytes = bytes;
    if (has_fallen) trim(pool);
}

void workspace_return(Borrower *borrower) {
    PooledWorkspace *pooled = borrower->borrowed;
    size_t used = pooled->workspace.bytes_used;
    borrower->modest_calls = used < borrower->bytes / MOST_WASTE ? borrower->modest_calls + 1 : 0;
    if (used > borrower->bytes || borrower->modest_calls == MOST_MODEST_CALLS) set_need(borrower, used);
    if (bytes_held(pooled) > borrower->pool->most_bytes) discard(&pooled->workspace.temporaries);
    favourite_index = pooled->index;
    put_back(pooled);
}

size_t idle_workspace_bytes(sj_context *context) {
    const WorkspacePool *pool = context_service(context, &pool_service);
    size_t bytes = 0;
    for (PooledWorkspace *each = pool->first; each; each = each->next) {
        if (!try_to_take(each)) continue;
        bytes += bytes_held(each);
        put_back(each);
    }
    return bytes;
}
