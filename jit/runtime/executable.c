#include "jit/runtime/executable.h"

#include <inttypes.h>
#include <stdlib.h>

#include "lib/base/context.h"
#include "lib/trace/trace.h"

// All that one running call owns. It is kept for the next, so a steady-state call allocates only its results.
typedef struct Workspace {
    Executable *executable;
    Memory *memory;
    Memory **outputs;
    Slot frame[];
} Workspace;

static void workspace_destroy(Workspace *workspace) {
    if (!workspace) return;
    memory_release(workspace->memory);
    free(workspace);
}

static Workspace *workspace_take(Executable *executable) {
    Workspace *workspace = atomic_exchange(&executable->spare, NULL);
    if (workspace) return workspace;
    const Layout *layout = executable->layout;
    workspace = allocate_zeroed(sizeof *workspace + layout->slot_count * sizeof(Slot) +
                                layout->outputs.count * sizeof(Memory *));
    workspace->executable = executable;
    workspace->outputs = (Memory **)&workspace->frame[layout->slot_count];
    return workspace;
}

static void workspace_give_back(Workspace *workspace) {
    for (int i = 0; i < workspace->executable->layout->outputs.count; i++) {
        memory_release(workspace->outputs[i]);
        workspace->outputs[i] = NULL;
    }
    workspace_destroy(atomic_exchange(&workspace->executable->spare, workspace));
}

static void executable_destroy(Executable *executable) {
    workspace_destroy(executable->spare);
    if (executable->library) library_release(executable->library);
}

// Equal code has one name, so it is compiled and loaded once.
static Library *load(Compilation *c) {
    const Target *target = &c->target;
    Digest digest = module_digest(
        &c->module, format(c->arena, "%s %s %s", target->triple, target->cpu, target->features));
    const char *prefix = format(c->arena, "sj%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
    Library *library = library_find(c->context, prefix);
    if (library) return library;
    double start = monotonic_seconds();
    Objects objects = backend_compile(c->arena, &c->module, target, prefix, available_threads(0));
    log_message(c->context, "passes", "%-14s %8.2f ms, %d functions", "LLVM",
                1e3 * (monotonic_seconds() - start), c->module.functions.count);
    return library_load(c->context, prefix, &objects);
}

Executable *executable_create(Compilation *c) {
    pipeline_run(c, STAGE_SSA);
    Executable *executable = NEW(c->graph->arena, Executable, c->layout);
    ARENA_OWN(c->graph->arena, executable_destroy, executable);
    executable->library = load(c);
    executable->prepare = (__typeof__(executable->prepare))library_entry(executable->library, "prepare");
    executable->run = (__typeof__(executable->run))library_entry(executable->library, "run");
    return executable;
}

typedef struct Call {
    const Layout *layout;
    const Arguments *arguments;
    Workspace *workspace;
} Call;

static Place place_of_input(const Call *call, int index) {
    const sj_data *argument = call->arguments->inputs[index];
    if (argument && argument->kind == SJ_HANDLE) return (Place){NULL, (void *)&argument->handle};
    const sj_tensor *tensor = argument ? argument->tensor : call->layout->graph->inputs.items[index].tensor;
    return (Place){tensor->memory, tensor->array.data};
}

static Place place_of(void *context, const Storage *storage) {
    const Call *call = context;
    if (storage->root->kind != NODE_CALL) return place_of_input(call, storage->root->input);
    int output = 0;
    while (call->layout->outputs.items[output]->storage != storage) output++;
    return (Place){call->workspace->outputs[output], call->workspace->outputs[output]->bytes};
}

static void fill_frame(const Call *call) {
    const Layout *layout = call->layout;
    const Graph *graph = layout->graph;
    Slot *frame = call->workspace->frame;
    for (int i = 0; i < graph->symbols->symbols.count; i++)
        frame[FIRST_SYMBOL_SLOT + i].number = call->arguments->symbols[i];
    for (int i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i].node->type->storage)
            frame[layout->first_input_slot + i].pointer = place_of_input(call, i).data;
    for (int i = 0; i < layout->outputs.count; i++) {
        Array array = type_locate(layout->outputs.items[i], NULL, call->arguments->symbols);
        call->workspace->outputs[i] = memory_create(array_span(&array));
        frame[layout->first_output_slot + i].pointer = call->workspace->outputs[i]->bytes;
    }
}

static void prepare(const Executable *executable, Workspace *workspace, int threads) {
    Memory **memory = &workspace->memory;
    size_t bytes = executable->prepare(workspace->frame, *memory ? (*memory)->bytes : NULL) +
                   threads * executable->layout->scratch_bytes;
    if (*memory && bytes <= (*memory)->size) return;
    memory_release(*memory);
    *memory = NULL;
    *memory = memory_create(bytes);
    executable->prepare(workspace->frame, (*memory)->bytes);
}

// The failure that comes first in the program.
static _Noreturn void report_failure(const Call *call) {
    const Slot *frame = call->workspace->frame;
    const Check *first = NULL;
    FOR_EACH (check, call->layout->checks)
        if (frame[check->slot].number.integer && (!first || check->node->id < first->node->id)) first = check;
    INVARIANT(first);
    const Value *args = first->node->args.items;
    Number bound =
        args[3].kind == VALUE_SYM ? sym_evaluate(args[3].sym, call->arguments->symbols) : args[3].number;
    SCRATCH_ARENA(scratch);
    ERROR_PLACE(first->node->site, first->node->subject);
    fail(SJ_ERROR_VALUE, "%s",
         requirement_message(scratch, args[2].text, frame[first->slot + 1].number.integer, bound.integer));
}

void executable_run(Executable *executable, const Arguments *arguments, int threads, sj_data *result) {
    const Layout *layout = executable->layout;
    Call call = {layout, arguments, workspace_take(executable)};
    DEFER(workspace_give_back, call.workspace);
    Slot *frame = call.workspace->frame;
    bool is_asked_for = threads > 0;
    threads = available_threads(threads);
    fill_frame(&call);
    prepare(executable, call.workspace, threads);
    DEFER(profile_end, profile_begin(arguments->profile, layout, frame, threads));
    FOR_EACH (segment, layout->segments) {
        bool is_worth_threads = sym_evaluate(segment->work, arguments->symbols).integer >= WORK_WORTH_THREADS;
        launch(executable, frame, segment, is_asked_for || is_worth_threads ? threads : 1);
        if (frame[SLOT_FAILED].number.integer) report_failure(&call);
        if (segment->host_call) call_host(segment, frame);
    }

    if (result) result_to_data(result, graph_result(layout->graph), arguments->symbols, place_of, &call);
}
