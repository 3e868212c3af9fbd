#include "cpu.h"

#ifdef _OPENMP
#include <omp.h>
#include <unistd.h>
#endif

// The entries of an object. `measure` fills the slots that follow from the sizes. `prepare` places the
// temporaries, and gives their bytes. Every thread calls `run`.
typedef void sjx_measure_fn_(int64_t *frame);
typedef int64_t sjx_prepare_fn_(int64_t *frame, char *workspace);
typedef void sjx_run_fn_(int64_t *frame, int64_t first, int64_t end, int64_t thread, int64_t threads,
                         void (*barrier)(void));

// The call fails if the slot is not 0. In the message, "%7d" and "%7g" stand for the number in slot 7.
typedef struct sjx_check_ {
    int slot;
    const char *message;
} sjx_check_;

// Memory whose address and length are in these slots.
typedef struct sjx_buffer_ {
    const char *name;
    int address, bytes;
    size_t alignment;
    bool is_written;
} sjx_buffer_;

// Work for one team of threads, and then perhaps a leaf function.
typedef struct sjx_segment_ {
    int first, end, is_worth_threads;
    sjx_status (*leaf)(const int64_t *frame, void *user, sjx_error *error);
} sjx_segment_;

// The step as it was compiled for one kind of CPU.
typedef struct sjx_code_ {
    const char *cpu;
    int level;
    sjx_prepare_fn_ *prepare;
    sjx_run_fn_ *run;
    int64_t bytes_per_thread;
    const sjx_segment_ *segments;
    const sjx_check_ *checks;
    int segment_count, check_count;
} sjx_code_;

typedef struct sjx_step_ {
    sjx_measure_fn_ *measure;
    int failed, own_address; // slots
    const sjx_code_ *codes;  // the best first
    const sjx_check_ *guards;
    const sjx_buffer_ *buffers;     // the workspace, and then all others of the caller
    const sjx_buffer_ *temporaries; // results that are made in the workspace, and copied
    const sjx_entry *entries;
    int code_count, guard_count, buffer_count, temporary_count, entry_count;
} sjx_step_;

typedef struct sjx_plan_ {
    const sjx_code_ *code;
    int threads;
    size_t bytes; // of workspace
} sjx_plan_;

static inline sjx_status sjx_apply_checks_(const sjx_check_ *checks, int count, const int64_t *frame,
                                           sjx_status status, sjx_error *error) {
    const sjx_check_ *check = checks;
    for (; count && !frame[check->slot]; count--) check++;
    if (!count) return SJX_OK;
    size_t length = 0;
    for (const char *at = check->message; error && *at && length + 1 < sizeof error->message; at++) {
        char *end = error->message + length;
        size_t slot = 0, room = sizeof error->message - length;
        if (*at != '%' || *++at == '%') {
            length += (size_t)snprintf(end, room, "%c", *at);
            continue;
        }
        for (; *at != 'd' && *at != 'g'; at++) slot = 10 * slot + (size_t)(*at - '0');
        double real;
        memcpy(&real, frame + slot, sizeof real);
        length += (size_t)(*at == 'g' ? snprintf(end, room, "%g", real)
                                      : snprintf(end, room, "%lld", (long long)frame[slot]));
    }
    return status;
}

static inline const sjx_code_ *sjx_choose_code_(const sjx_step_ *step) {
    const char *missing = NULL;
    int level = sjx_level_(&missing);
    for (int i = 0; i < step->code_count; i++)
        if (step->codes[i].level <= level) return &step->codes[i];
    return NULL;
}

static inline size_t sjx_whole_lines_(uint64_t bytes) {
    return (size_t)((bytes + 63) / 64 * 64);
}

// Checks all that follows from the sizes. It reads no pointer.
static inline sjx_status sjx_make_plan_(const sjx_step_ *step, int64_t *frame, int threads, sjx_plan_ *plan,
                                        sjx_error *error) {
    plan->code = sjx_choose_code_(step);
    plan->threads = 1;
    plan->bytes = 0;
    if (!plan->code) {
        const char *missing = NULL;
        sjx_level_(&missing);
        return sjx_fail_(error, SJX_ERROR_CPU, "the step was compiled for %s, but this CPU lacks %s",
                         step->codes[step->code_count - 1].cpu, missing);
    }
    if (threads < 0 || threads > 4096)
        return sjx_fail_(error, SJX_ERROR_SIZE, "a step cannot run on %d threads", threads);
#ifdef _OPENMP
    plan->threads = threads ? threads : omp_get_max_threads();
#endif
    step->measure(frame);
    sjx_status status = sjx_apply_checks_(step->guards, step->guard_count, frame, SJX_ERROR_SIZE, error);
    if (status != SJX_OK) return status;
    // One line more, so that the workspace may start anywhere.
    plan->bytes =
        64 + (size_t)(plan->code->prepare(frame, NULL) + plan->threads * plan->code->bytes_per_thread);
    for (int i = 0; i < step->temporary_count; i++)
        plan->bytes += sjx_whole_lines_((uint64_t)frame[step->temporaries[i].bytes]);
    return SJX_OK;
}

static inline sjx_status sjx_check_buffers_(const sjx_step_ *step, const int64_t *frame, sjx_error *error) {
    for (const sjx_buffer_ *a = step->buffers; a < step->buffers + step->buffer_count; a++) {
        uint64_t start = (uint64_t)frame[a->address], bytes = (uint64_t)frame[a->bytes];
        if (!bytes) continue;
        if (!start) return sjx_fail_(error, SJX_ERROR_BUFFER, "%s is NULL", a->name);
        if (start % a->alignment)
            return sjx_fail_(error, SJX_ERROR_BUFFER, "%s is not aligned to %zu bytes", a->name,
                             a->alignment);
        for (const sjx_buffer_ *b = step->buffers; b < a; b++) {
            uint64_t other = (uint64_t)frame[b->address], other_bytes = (uint64_t)frame[b->bytes];
            if ((a->is_written || b->is_written) && other_bytes &&
                (start - other < other_bytes || other - start < bytes))
                return sjx_fail_(error, SJX_ERROR_BUFFER, "%s overlaps %s", a->name, b->name);
        }
    }
    return SJX_OK;
}

// Outside a region of our own, an OpenMP barrier would wait for the caller's team.
static inline void sjx_no_barrier_(void) {}

#ifdef _OPENMP
static inline void sjx_team_barrier_(void) {
#pragma omp barrier
}

// OpenMP's threads do not survive a fork, and a child that asks for them waits forever.
static inline bool sjx_has_threads_(void) {
    static int owner;
    int known = 0, own = getpid();
    return __atomic_compare_exchange_n(&owner, &known, own, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED) ||
           known == own;
}

// Each thread has its own modes of rounding and flushing, and no result may depend on who computed it.
#ifdef __x86_64__
static inline uint32_t sjx_modes_(void) {
    uint32_t modes;
    __asm__ volatile("stmxcsr %0" : "=m"(modes));
    return modes;
}

static inline void sjx_set_modes_(uint32_t modes) {
    __asm__ volatile("ldmxcsr %0" : : "m"(modes) : "memory");
}
#else
static inline uint32_t sjx_modes_(void) {
    uint64_t modes;
    __asm__ volatile("mrs %0, fpcr" : "=r"(modes));
    return (uint32_t)modes;
}

static inline void sjx_set_modes_(uint32_t modes) {
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)modes) : "memory");
}
#endif
#endif

static inline void sjx_launch_(const sjx_code_ *code, const sjx_segment_ *segment, int64_t *frame,
                               int threads) {
#ifdef _OPENMP
    if (threads > 1 && sjx_has_threads_()) {
        uint32_t modes = sjx_modes_();
#pragma omp parallel num_threads(threads)
        {
            uint32_t own = sjx_modes_();
            sjx_set_modes_(modes);
            code->run(frame, segment->first, segment->end, omp_get_thread_num(), omp_get_num_threads(),
                      sjx_team_barrier_);
            sjx_set_modes_(own);
        }
        return;
    }
#endif
    (void)threads;
    code->run(frame, segment->first, segment->end, 0, 1, sjx_no_barrier_);
}

static inline sjx_status sjx_call_leaf_(sjx_leaf_fn *leaf, const char *name, const sjx_value *args,
                                        const sjx_value *results, void *user, sjx_error *error) {
    sjx_error cause = {{0}};
    sjx_status status = leaf(args, results, user, &cause);
    if (status == SJX_OK) return status;
    return sjx_fail_(error, status, "the leaf function '%s' failed%s%.255s", name, *cause.message ? ": " : "",
                     cause.message);
}

static inline void sjx_place_(const sjx_step_ *step, const sjx_code_ *code, int64_t *frame, const void *state,
                              void *workspace) {
    char *unused = (char *)workspace + (sjx_whole_lines_((uintptr_t)workspace) - (uintptr_t)workspace);
    sjx_set_pointer_(frame + step->own_address, frame);
    for (int i = 0; i < step->entry_count; i++)
        if (step->entries[i].slot_ >= 0)
            sjx_set_pointer_(frame + step->entries[i].slot_, (const char *)state + step->entries[i].offset);
    for (int i = 0; i < step->temporary_count; i++) {
        sjx_set_pointer_(frame + step->temporaries[i].address, unused);
        unused += sjx_whole_lines_((uint64_t)frame[step->temporaries[i].bytes]);
    }
    code->prepare(frame, unused);
}

// The frame has the arguments.
static inline sjx_status sjx_run_(const sjx_step_ *step, int64_t *frame, const void *state, void *workspace,
                                  size_t workspace_bytes, int threads, void *user, sjx_error *error) {
    sjx_plan_ plan;
    sjx_status status = sjx_make_plan_(step, frame, threads, &plan, error);
    if (status != SJX_OK) return status;
    if (workspace_bytes < plan.bytes)
        return sjx_fail_(error, SJX_ERROR_WORKSPACE, "the workspace has %zu bytes, but these sizes need %zu",
                         workspace_bytes, plan.bytes);
    sjx_set_pointer_(frame + step->buffers[0].address, workspace);
    frame[step->buffers[0].bytes] = (int64_t)plan.bytes;
    status = sjx_check_buffers_(step, frame, error);
    if (status != SJX_OK) return status;

    const sjx_code_ *code = plan.code;
    sjx_place_(step, code, frame, state, workspace);
    for (int i = 0; i < code->segment_count && status == SJX_OK; i++) {
        const sjx_segment_ *segment = &code->segments[i];
        sjx_launch_(code, segment, frame, threads || frame[segment->is_worth_threads] ? plan.threads : 1);
        if (frame[step->failed])
            return sjx_apply_checks_(code->checks, code->check_count, frame, SJX_ERROR_VALUE, error);
        if (segment->leaf) status = segment->leaf(frame, user, error);
    }
    return status;
}
