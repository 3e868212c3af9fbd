// Compiles and loads a graph's module, and runs it: fills in the frame, launches each segment and builds the
// results.
#include "jit/runtime/executable.h"

#include "jit/runtime/disk.h"
#include "lib/base/context.h"
#include "lib/comm/communicator.h"
#include "lib/trace/trace.h"

// Creating

// Equal code has one name, so it is compiled and loaded once.
static Library *load(Compilation *c, bool *is_from_disk) {
    const Target *target = &c->target;
    const DiskCache *disk = disk_cache(c->context);
    Digest digest = module_digest(
        &c->module, format(c->arena, "%s %s", disk->builds, backend_settings(c->arena, target)));
    const char *prefix = code_name(c->arena, digest);
    Library *library = library_find(c->context, prefix);
    if (library) return library;
    Objects objects = {0};
    *is_from_disk = disk_read(disk, c->arena, digest, &objects);
    if (*is_from_disk) return library_load(c->context, prefix, &objects);
    double start = monotonic_seconds();
    objects = backend_compile(c->arena, &c->module, target, prefix, available_threads(0));
    log_message(c->context, "passes", "%-16s %8.2f ms, %d functions", "LLVM",
                1e3 * (monotonic_seconds() - start), c->module.functions.count);
    disk_write(disk, digest, &objects);
    return library_load(c->context, prefix, &objects);
}

// If a node produces one of its sizes, this is the most that it can need.
static const Sym *bytes_under(const Type *root) {
    const Sym *span = strides_span(root->offset->table, &root->sizes, &root->strides);
    return sym_bound(sym_scale(span, (int64_t)sj_dtype_size(root->dtype)));
}

static void extract_result(Extractor *x, const FrameLayout *layout, Executable *executable) {
    FOR_EACH (output, layout->outputs)
        PUSH(x->arena, executable->outputs, {extract_type(x, *output), extract_sym(x, bytes_under(*output))});
    FOR_EACH (output, executable->outputs)
        map_set(x->arena, &executable->output_of, output->root->storage, output);
    Value result = graph_result(layout->graph);
    executable->result = extract_value(x, result);
    if (!is_tensor(result) || layout->outputs.count != 1) return;
    const Type *type = type_of(result);
    if (type->storage != layout->outputs.items[0]->storage || !type_is_static(type) ||
        !sym_is(type_offset_in_root(type), 0))
        return;
    Array geometry = type_locate(type, NULL, NULL);
    executable->sole_result = arena_copy(x->arena, &geometry, sizeof geometry);
}

static void extract_layout(Extractor *x, const FrameLayout *layout, Executable *executable) {
    FrameLayout *own = &executable->layout;
    *own = (FrameLayout){.slot_count = layout->slot_count,
                         .first_input_slot = layout->first_input_slot,
                         .first_output_slot = layout->first_output_slot,
                         .first_region_slot = layout->first_region_slot,
                         .scratch_bytes = layout->scratch_bytes};
    FOR_EACH (bytes, layout->regions) PUSH(x->arena, own->regions, extract_sym(x, sym_resolve(*bytes)));
    FOR_EACH (task, layout->tasks)
        PUSH(x->arena, own->tasks,
             {extract_string(x, task->name), extract_place(x, task->node), extract_dims(x, &task->sizes),
              extract_sym(x, task->flops), extract_sym(x, task->bytes)});
    FOR_EACH (check, layout->checks) {
        Node *node = extract_place(x, check->node);
        node->args = extract_value(x, check->node->args);
        PUSH(x->arena, own->checks, {node, check->slot});
    }
    FOR_EACH (segment, layout->segments) {
        PUSH(x->arena, own->segments, *segment);
        LAST(own->segments).work = extract_sym(x, sym_resolve(segment->work));
        executable->needs_graph |= segment->host_call != NULL;
    }
    FOR_EACH (input, layout->graph->inputs)
        if (input->node->type->storage) PUSH(x->arena, executable->stored_inputs, input->node->input);
}

Executable *executable_create(Extractor *x, Compilation *c) {
    pipeline_run(c, STAGE_SSA);
    Executable *executable = NEW(x->arena, Executable, NULL);
    Library *library = load(c, &executable->is_from_disk);
    ARENA_OWN(x->arena, library_release, library);
    executable->prepare = (__typeof__(executable->prepare))library_entry(library, "prepare");
    executable->run = (__typeof__(executable->run))library_entry(library, "run");
    extract_layout(x, c->layout, executable);
    extract_result(x, c->layout, executable);
    executable->produces_sizes = c->graph->symbols->has_produced;
    executable->bounds = bounds_create(x, c->graph);
    return executable;
}

// Running

typedef struct Call {
    const Executable *executable;
    const Arguments *arguments;
    Workspace *workspace;
} Call;

static void *address_of(const sj_data *input) {
    return input->kind == SJ_KIND_TENSOR ? input->tensor->array.data : (void *)&input->handle;
}

static Place place_of(void *context, const Storage *storage) {
    const Call *call = context;
    if (storage->root->kind != NODE_CALL) {
        const sj_data *input = call->arguments->inputs[storage->root->input];
        return (Place){input->kind == SJ_KIND_TENSOR ? input->tensor->memory : NULL, address_of(input)};
    }
    const Allocation *allocation = map_get(&call->executable->output_of, storage);
    ptrdiff_t output = allocation - call->executable->outputs.items;
    return (Place){call->workspace->outputs[output], call->workspace->outputs[output]->bytes};
}

static int64_t value_at(const Sym *sym, const Number *symbols) {
    return (sym->kind == SYM_CONSTANT ? sym->hint : sym_evaluate(sym, symbols)).integer;
}

static void fill_frame(const Executable *executable, const Arguments *arguments, Workspace *workspace) {
    const FrameLayout *layout = &executable->layout;
    Slot *restrict frame = workspace->frame;
    for (int i = FIRST_SYMBOL_SLOT; i < layout->first_input_slot; i++)
        frame[i].number = arguments->symbols[i - FIRST_SYMBOL_SLOT];
    FOR_EACH (input, executable->stored_inputs)
        frame[layout->first_input_slot + *input].pointer = address_of(arguments->inputs[*input]);
    for (int i = 0; i < executable->outputs.count; i++) {
        const Allocation *output = &executable->outputs.items[i];
        size_t bytes = value_at(output->bytes, arguments->symbols);
        Memory **memory = &workspace->outputs[i];
        if (!*memory || (*memory)->references > 1 || (*memory)->size != bytes) replace_memory(memory, bytes);
        frame[layout->first_output_slot + i].pointer = (*memory)->bytes;
    }
}

static void prepare(const Executable *executable, Workspace *workspace, int threads) {
    const Memory *memory = workspace->temporaries;
    size_t bytes = executable->prepare(workspace->frame, memory ? memory->bytes : NULL) +
                   threads * executable->layout.scratch_bytes;
    if (!memory || bytes > memory->size) {
        workspace_grow(workspace, bytes);
        executable->prepare(workspace->frame, workspace->temporaries->bytes);
    }
    workspace->bytes_used = bytes;
}

// Raises the error of the failed check that comes first in the program.
static _Noreturn void report_failure(const FrameLayout *layout, const Slot *frame) {
    const Number *symbols = &frame[FIRST_SYMBOL_SLOT].number;
    const Check *first = NULL;
    FOR_EACH (check, layout->checks)
        if (frame[check->slot].number.integer && (!first || check->node->id < first->node->id)) first = check;
    INVARIANT(first);
    const Value *args = first->node->args.items;
    Number bound = args[3].kind == VALUE_SYM ? sym_evaluate(args[3].sym, symbols) : args[3].number;
    SCRATCH_ARENA(scratch);
    ERROR_PLACE(first->node->site, first->node->subject);
    fail(SJ_ERROR_VALUE, "%s",
         requirement_message(scratch, args[2].text, frame[first->slot + 1].number.integer, bound.integer));
}

static bool is_worth_threads(const Segment *segment, const Number *symbols) {
    return value_at(segment->work, symbols) >= WORK_WORTH_THREADS;
}

static bool wants_threads(const FrameLayout *layout, const Number *symbols) {
    FOR_EACH (segment, layout->segments)
        if (is_worth_threads(segment, symbols)) return true;
    return false;
}

static inline void run_segments(const Call *call, int threads, bool is_asked_for) {
    const FrameLayout *layout = &call->executable->layout;
    const Number *symbols = call->arguments->symbols;
    Slot *frame = call->workspace->frame;
    ABANDONING_COLLECTIVES();
    FOR_EACH (segment, layout->segments) {
        bool follows_host_call = segment > layout->segments.items;
        (follows_host_call ? launch_with_progress : launch)(
            call->executable, frame, segment,
            threads > 1 && (is_asked_for || is_worth_threads(segment, symbols)) ? threads : 1);
        if (frame[SLOT_FAILED].number.integer) report_failure(layout, frame);
        if (segment->host_call) call_host(segment, frame);
    }
}

// The usual result is a loss alone, whose geometry is known.
static void allocate_result(const Call *call, sj_data *result) {
    const Executable *executable = call->executable;
    if (executable->sole_result) {
        sj_tensor *tensor = tensor_over(call->workspace->outputs[0], executable->sole_result);
        tensor->array.data = tensor->memory->bytes;
        *result = (sj_data){SJ_KIND_TENSOR, .tensor = tensor};
        return;
    }
    result_allocate(result, executable->result, call->arguments->symbols, place_of, (void *)call);
}

void executable_run(const Executable *executable, const Arguments *arguments, Workspace *workspace,
                    int threads, sj_data *result) {
    const Call call = {executable, arguments, workspace};
    const FrameLayout *layout = &executable->layout;
    if (executable->bounds.count) bounds_check(&executable->bounds, arguments->symbols);
    bool is_asked_for = threads > 0;
    threads = is_asked_for || wants_threads(layout, arguments->symbols) ? available_threads(threads) : 1;
    workspace_fit(workspace, layout->slot_count, executable->outputs.count);
    fill_frame(executable, arguments, workspace);
    prepare(executable, workspace, threads);
    if (result) allocate_result(&call, result); // now, as nothing may fail once inputs are written
    Profile *profile =
        arguments->profile ? profile_begin(arguments->profile, layout, workspace->frame, threads) : NULL;
    if (profile) {
        DEFER(profile_end, profile);
        run_segments(&call, threads, is_asked_for);
    } else {
        run_segments(&call, threads, is_asked_for);
    }
    if (!result || executable->sole_result) return;
    const Number *symbols = &workspace->frame[FIRST_SYMBOL_SLOT].number;
    if (executable->produces_sizes)
        result_resize(result, executable->result, symbols, place_of, (void *)&call);
    result_read_numbers(result, executable->result, symbols, place_of, (void *)&call);
}
