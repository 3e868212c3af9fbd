// sj_export: from a function to its files.
#include "jit/aot/export.h"

#include <stdlib.h>
#include <string.h>

#include "jit/llvm/backend.h"
#include "jit/runtime/function.h"
#include "jit/ssa/pairs.h"
#include "lib/base/options.h"

static const struct Kind {
    const char *extension;
    Output output;
    bool is_linked;
} kinds[] = {
    {".o", OUTPUT_OBJECT},         {".obj", OUTPUT_OBJECT},         {".so", OUTPUT_OBJECT, true},
    {".dll", OUTPUT_OBJECT, true}, {".dylib", OUTPUT_OBJECT, true}, {".ll", OUTPUT_LLVM_IR},
    {".s", OUTPUT_ASSEMBLY},
};

static const struct Kind *kind_of(const char *path) {
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if (same_string(strrchr(path, '.'), kinds[i].extension)) return &kinds[i];
    fail(SJ_ERROR_ARGUMENT, "cannot tell what to write to '%s': it must end in .o, .so, .ll or .s", path);
}

// `stem` is the path without its extension.
static const char *step_name(Arena *arena, const char *chosen, const char *stem) {
    const char *name = c_word(arena, chosen ? chosen : basename(stem));
    REQUIRE(!chosen || same_string(name, chosen), SJ_ERROR_ARGUMENT,
            "'%s' cannot name a step in C; '%s' would do", chosen, name);
    REQUIRE(*basename(stem), SJ_ERROR_ARGUMENT, "the file has an extension but no name");
    REQUIRE(!c_is_ours(name), SJ_ERROR_ARGUMENT, "the name '%s' is stepjit's own", name);
    return name;
}

static void check_options(const sj_export_options *options) {
    REQUIRE(options->max_workspace >= 0, SJ_ERROR_ARGUMENT, "max_workspace cannot be negative");
    REQUIRE(options->max_turns >= 0 && options->max_turns <= INT32_MAX, SJ_ERROR_ARGUMENT,
            "max_turns cannot be negative or above %d", INT32_MAX);
    for (int i = 0; i < options->state_count; i++) {
        const sj_data *entry = options->state ? &options->state[i] : NULL;
        REQUIRE(entry && entry->key && entry->kind == SJ_KIND_TENSOR, SJ_ERROR_ARGUMENT,
                "item %d of the state is no named tensor", i);
        tensor_require_data(entry->tensor);
    }
}

static void compile(Export *x, const sj_function *function, Graph *graph, const Targets *targets) {
    export_compile(x,
                   &(Compilation){function->context, x->arena, targets->items[0], function->disabled_passes,
                                  graph, .is_exported = true, .max_turns = x->options.max_turns},
                   targets);
    for (int i = x->given.count; i < x->graph->inputs.count; i++)
        PUSH(x->arena, x->given, x->graph->inputs.items[i].tensor);
}

static void describe_step(Export *x) {
    Text *texts[] = {&x->fields,      &x->assumptions,  &x->members,         &x->leaves,
                     &x->tables,      &x->bind,         &x->defaults,        &x->copies,
                     &x->guards.text, &x->buffers.text, &x->temporaries.text};
    for (int i = 0; i < COUNT_OF(texts); i++) texts[i]->arena = x->arena;
    frame_begin(x);
    int workspace = frame_new_slot(x);
    add_row(&x->buffers, "{\"workspace\", %d, %d, 1, true}", workspace, frame_new_slot(x));
    state_describe(x);
    arguments_describe(x);
    tables_describe(x);
}

static void free_contents(Bytes *bytes) {
    free(bytes->data);
}

static void close_stream(FILE *stream) {
    fclose(stream);
}

static Bytes saved_state(const Export *x) {
    Bytes *bytes = NEW(x->arena, Bytes, NULL);
    if (!x->state.tensors.count) return *bytes;
    ARENA_OWN(x->arena, free_contents, bytes);
    File file = {open_memstream(&bytes->data, &bytes->size), "the state"};
    REQUIRE(file.stream, SJ_ERROR_MEMORY, "out of memory");
    ON_FAILURE(close_stream, file.stream);
    safetensors_write(&x->state, file);
    REQUIRE(fflush(file.stream) == 0, SJ_ERROR_MEMORY, "out of memory");
    fclose(file.stream);
    return *bytes;
}

// All of a safetensors file before its elements.
static size_t heading_size(Bytes file) {
    uint64_t length = 0;
    if (file.size) memcpy(&length, file.data, sizeof length);
    return file.size ? sizeof length + length : 0;
}

static bool takes_f64_tensors(const Graph *graph) {
    FOR_EACH (input, graph->inputs)
        if (input->node->type->kind == TYPE_TENSOR && dtype_part(input->node->type->dtype) == SJ_F64)
            return true;
    return false;
}

// A step on f64 tensors keeps all of their bits, through the compiler's library of soft floating point.
static void avoid_f64(Export *x) {
    if (!x->codes.items[0].target.isa.lacks_f64 || takes_f64_tensors(x->graph)) return;
    module_lower_to_pairs(&x->measuring);
    FOR_EACH (code, x->codes) module_lower_to_pairs(&code->module);
}

static Bytes emit(Export *x, const char *prefix, Bytes state, Output output) {
    Arena *arena = x->arena;
    Bundle bundle = {target_baseline(&LAST(x->codes).target)};
    avoid_f64(x);
    PUSH(arena, bundle.units, {&x->measuring, &bundle.baseline, prefix});
    FOR_EACH (code, x->codes)
        PUSH(arena, bundle.units,
             {&code->module, &code->target, format(arena, "%s_v%d", prefix, code->target.isa.level)});
    if (!x->options.embed_state) state.size = heading_size(state);
    if (state.size) PUSH(arena, bundle.blobs, {format(arena, "%s_state", prefix), state});
    if (x->literals.data) PUSH(arena, bundle.blobs, {format(arena, "%s_literals", prefix), x->literals});
    return backend_emit_bundle(arena, &bundle, output);
}

typedef struct Product {
    const char *path;
    Bytes contents; // without data if there is no such file
} Product;

static void write_together(Arena *arena, const Product *products, int count) {
    Vec(Draft *) drafts = {0};
    for (const Product *product = products; product < products + count; product++) {
        if (!product->contents.data) continue;
        PUSH(arena, drafts, draft_begin(arena, product->path));
        file_write(LAST(drafts)->file, product->contents.data, product->contents.size);
        draft_finish(LAST(drafts));
    }
    FOR_EACH (draft, drafts) draft_commit(*draft);
}

sj_status sj_export_at(sj_site site, sj_function *function, const char *path, const sj_data *args, int count,
                       const sj_export_options *options) {
    TRY_STATUS();
    ERROR_PLACE(site, "export");
    REQUIRE_GIVEN(function);
    REQUIRE_GIVEN(path);
    SCRATCH_ARENA(arena);
    Export *x = NEW(arena, Export, arena, function->context, READ_OPTIONS(sj_export_options, options));
    check_options(&x->options);
    const struct Kind *kind = kind_of(path);
    const char *stem = format(arena, "%.*s", (int)(strlen(path) - strlen(kind->extension)), path);
    x->name = step_name(arena, x->options.name, stem);
    x->file_name = basename(stem);
    Target own = target_for_any_host(&function->target);
    Targets targets = x->options.target || x->options.cpu
                          ? targets_for_export(arena, x->options.target, x->options.cpu)
                          : (Targets){&own, 1};

    compile(x, function, export_trace(x, function, args, count), &targets);
    describe_step(x);
    Bytes state = saved_state(x);
    const char *prefix = NULL, *header = header_text(x, heading_size(state), state.size, &prefix);
    Bytes code = emit(x, prefix, state, kind->output);
    const Product products[] = {
        {path, kind->is_linked ? link_library(x, code, header, basename(path)) : code},
        {format(arena, "%s.h", stem), {(char *)header, strlen(header)}},
        {format(arena, "%s.safetensors", stem), state},
    };
    write_together(arena, products, COUNT_OF(products));
    return SJ_OK;
}
