#include "tools/fuzz/fences.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "jit/runtime/function.h"

// A power of two of pages between two closed ones. Mapping costs more than most calls, so they are kept.
typedef struct Pen {
    char *start;
    int order;
    struct Pen *next;
} Pen;

static Pen *free_pens[64];

static void pen_give_back(void *owner) {
    Pen *pen = owner;
    pen->next = free_pens[pen->order];
    free_pens[pen->order] = pen;
}

static Pen *pen_take(int order, size_t page) {
    Pen *pen = free_pens[order];
    if (pen) {
        free_pens[order] = pen->next;
        return pen;
    }
    size_t usable = page << order;
    char *start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED && !mprotect(start + page, usable, PROT_READ | PROT_WRITE), SJ_ERROR_MEMORY,
            "cannot map %zu bytes", usable);
    pen = allocate(sizeof *pen);
    *pen = (Pen){start + page, order};
    return pen;
}

Memory *fenced_memory(size_t size, Fence fence) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    int order = 0;
    while (page << order < size) order++;
    Pen *pen = pen_take(order, page);
    char *bytes = pen->start + (fence == FENCE_BEFORE ? 0 : (page << order) - size);
    return memory_borrow(memset(bytes, 0xff, size), size, pen_give_back, pen);
}

// The call under way, for the functions that stand in for its entries and so have no argument for it.
static struct {
    Arena *arena;
    const Executable *executable;
    Workspace *workspace;
    int threads;
    Fence fence;
    int64_t spacing; // between the numbers of two threads, as compiled code is told them
} call;

static void fence_outputs(Slot *frame) {
    for (int i = 0; i < call.executable->outputs.count; i++) {
        Memory **memory = &call.workspace->outputs[i], *fenced = fenced_memory((*memory)->size, call.fence);
        memory_release(*memory);
        *memory = fenced;
        frame[call.executable->layout.first_output_slot + i].pointer = fenced->bytes;
    }
}

static void *fenced_bytes(size_t size) {
    Memory *memory = fenced_memory(size, call.fence);
    ARENA_OWN(call.arena, memory_release, memory);
    return memory->bytes;
}

static void fence_regions(Slot *frame) {
    const FrameLayout *layout = &call.executable->layout;
    for (int i = 0; i < layout->regions.count; i++)
        frame[layout->first_region_slot + i].pointer = fenced_bytes(
            (size_t)sym_evaluate(layout->regions.items[i], &frame[FIRST_SYMBOL_SLOT].number).integer);
}

typedef struct Mapping {
    char *start;
    size_t size;
} Mapping;

static void unmap(Mapping *mapping) {
    munmap(mapping->start, mapping->size);
}

// Compiled code finds a thread's scratch at its number times the size. With the numbers spaced out, each
// scratch has the same place in pages of its own, and closed ones lie between.
static void fence_scratch(Slot *frame) {
    int64_t page = sysconf(_SC_PAGESIZE), size = call.executable->layout.scratch_bytes,
            open = round_up(size, page);
    call.spacing = 1;
    while (size && (call.spacing * size % page || call.spacing * size == open)) call.spacing *= 2;
    size_t pitch = (size_t)(call.spacing * size), total = (size_t)page + (size_t)call.threads * pitch;
    char *start = mmap(NULL, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED, SJ_ERROR_MEMORY, "cannot map %zu bytes", total);
    ARENA_OWN(call.arena, unmap, NEW(call.arena, Mapping, start, total));
    for (int thread = 0; thread < call.threads; thread++) {
        char *own = start + page + (size_t)thread * pitch;
        REQUIRE(!mprotect(own, (size_t)open, PROT_READ | PROT_WRITE), SJ_ERROR_MEMORY,
                "cannot open a scratch");
        memset(own, 0xff, (size_t)open);
    }
    frame[SLOT_SCRATCH].pointer = start + page + (call.fence == FENCE_BEFORE ? 0 : open - size);
}

static void run_fenced(void *frame, int64_t first, int64_t end, int64_t first_row, int64_t end_row,
                       int64_t thread) {
    call.executable->run(frame, first, end, first_row, end_row, thread * call.spacing);
}

static int64_t prepare_fenced(Slot *frame, char *workspace) {
    int64_t bytes = call.executable->prepare(frame, workspace);
    if (!workspace) return bytes;
    fence_outputs(frame);
    fence_regions(frame);
    fence_scratch(frame);
    return bytes;
}

void fenced_call(sj_function *function, const sj_data *args, int count, sj_data *result, Fence fence) {
    SCRATCH_ARENA(arena);
    Snapshot *snapshot = snapshot_take(&function->cache);
    DEFER(snapshot_leave, snapshot);
    const Variant *variant = function_select(function, snapshot, SJ_HERE, args, count);
    Workspace workspace = {0};
    DEFER(workspace_free, &workspace);
    call = (__typeof__(call)){arena, variant->executable, &workspace, available_threads(function->threads),
                              fence};
    Executable fenced = *variant->executable;
    fenced.prepare = prepare_fenced;
    fenced.run = run_fenced;
    executable_run(&fenced, &snapshot->match.arguments, &workspace, call.threads, result);
}
