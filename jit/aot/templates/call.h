#include "cpu.h"
#include "jit/runtime/launch.h"

// The entries of an object. `measure` fills the slots that follow from the sizes. `prepare` places the
// temporaries, and gives their bytes. Every thread calls `run`.
typedef void sjx_measure_fn_(int64_t *frame);
typedef int64_t sjx_prepare_fn_(int64_t *frame, char *workspace);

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
    int own_address;        // a slot
    const sjx_code_ *codes; // the best first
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
    sjx_printer_ printer = {error, 0};
    for (const char *at = check->message; *at; at++) {
        if (*at != '%' || *++at == '%') {
            sjx_put_(&printer, *at);
            continue;
        }
        int slot = 0;
        for (; *at != 'd' && *at != 'g'; at++) slot = 10 * slot + (*at - '0');
        *at == 'g' ? sjx_put_real_(&printer, (uint64_t)frame[slot]) : sjx_put_integer_(&printer, frame[slot]);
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

static inline uint64_t sjx_whole_lines_(uint64_t bytes) {
    return (bytes + 63) / 64 * 64;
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
        return sjx_fail_(error, SJX_ERROR_SIZE, "a step cannot run on %lld threads", (long long)threads);
    plan->threads = sjx_available_threads_(threads);
    step->measure(frame);
    sjx_status status = sjx_apply_checks_(step->guards, step->guard_count, frame, SJX_ERROR_SIZE, error);
    if (status != SJX_OK) return status;
    // One line more, so that the workspace may start anywhere.
    uint64_t bytes =
        64 + (uint64_t)(plan->code->prepare(frame, NULL) + plan->threads * plan->code->bytes_per_thread);
    for (int i = 0; i < step->temporary_count; i++)
        bytes += sjx_whole_lines_((uint64_t)frame[step->temporaries[i].bytes]);
    if (bytes > PTRDIFF_MAX)
        return sjx_fail_(error, SJX_ERROR_SIZE, "the sizes are too large for any memory");
    plan->bytes = (size_t)bytes;
    return SJX_OK;
}

static inline sjx_status sjx_check_buffers_(const sjx_step_ *step, const int64_t *frame, sjx_error *error) {
    for (const sjx_buffer_ *a = step->buffers; a < step->buffers + step->buffer_count; a++) {
        uint64_t start = (uint64_t)frame[a->address], bytes = (uint64_t)frame[a->bytes];
        if (!bytes) continue;
        if (!start) return sjx_fail_(error, SJX_ERROR_BUFFER, "%s is NULL", a->name);
        if ((size_t)start % a->alignment)
            return sjx_fail_(error, SJX_ERROR_BUFFER, "%s is not aligned to %lld bytes", a->name,
                             (long long)a->alignment);
        for (const sjx_buffer_ *b = step->buffers; b < a; b++) {
            uint64_t other = (uint64_t)frame[b->address], other_bytes = (uint64_t)frame[b->bytes];
            if ((a->is_written || b->is_written) && other_bytes &&
                (start - other < other_bytes || other - start < bytes))
                return sjx_fail_(error, SJX_ERROR_BUFFER, "%s overlaps %s", a->name, b->name);
        }
    }
    return SJX_OK;
}

static inline sjx_status sjx_call_leaf_(sjx_leaf_fn *leaf, const char *name, const sjx_value *args,
                                        const sjx_value *results, void *user, sjx_error *error) {
    sjx_error cause = {{0}};
    sjx_status status = leaf(args, results, user, &cause);
    if (status == SJX_OK) return status;
    cause.message[sizeof cause.message - 1] = 0;
    return sjx_fail_(error, status, "the leaf function '%s' failed%s%s", name, *cause.message ? ": " : "",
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
        return sjx_fail_(error, SJX_ERROR_WORKSPACE,
                         "the workspace has %lld bytes, but these sizes need %lld",
                         (long long)workspace_bytes, (long long)plan.bytes);
    sjx_set_pointer_(frame + step->buffers[0].address, workspace);
    frame[step->buffers[0].bytes] = (int64_t)plan.bytes;
    status = sjx_check_buffers_(step, frame, error);
    if (status != SJX_OK) return status;

    const sjx_code_ *code = plan.code;
    sjx_place_(step, code, frame, state, workspace);
    for (int i = 0; i < code->segment_count && status == SJX_OK; i++) {
        const sjx_segment_ *segment = &code->segments[i];
        sjx_launch_(code->run, frame, segment->first, segment->end,
                    threads || frame[segment->is_worth_threads] ? plan.threads : 1);
        if (frame[SJX_SLOT_STOPPED_])
            return sjx_fail_(error, SJX_ERROR_INTERRUPTED, "the loop was interrupted");
        if (frame[SJX_SLOT_FAILED_])
            return sjx_apply_checks_(code->checks, code->check_count, frame, SJX_ERROR_VALUE, error);
        if (segment->leaf) status = segment->leaf(frame, user, error);
    }
    return status;
}
