// Exports a program, links the object and its header with a few lines of C, and loads them to call the step.
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jit/aot/templates/types.h"
#include "lib/base/file.h"
#include "tools/fuzz/fuzz.h"
#include "tools/fuzz/host.h"

// The arguments of the generated function. It has the same definition.
#define CALL_FIELDS                                     \
    void **inputs, **results;                           \
    const int64_t **sizes;                              \
    int threads;                                        \
    void *user, *(*allocate)(void *user, size_t bytes); \
    void (*call_host)(int function, const sjx_value *args, const sjx_value *results);
#define TEXT_OF_(...) #__VA_ARGS__
#define TEXT_OF(...) TEXT_OF_(__VA_ARGS__)

typedef struct ExportedCall {
    CALL_FIELDS
} ExportedCall;

struct Exported {
    sjx_status (*run)(const ExportedCall *call, sjx_error *error);
};

// The header says which sizes, results and leaf functions the step has. Any other size is the example's.
static const char *driver_for(Arena *arena, const char *header, const Inputs *examples, int result_count) {
    Text text = {arena};
    text_add(&text, "#include \"step.h\"\ntypedef struct { %s } Call;\n", TEXT_OF(CALL_FIELDS));
    for (int i = 0; i < host_function_count; i++)
        text_add(
            &text,
            "sjx_status step_leaf_%s(const sjx_value *a, const sjx_value *r, void *call, sjx_error *e) {\n"
            "    ((Call *)call)->call_host(%d, a, r);\n    return SJX_OK;\n}\n",
            host_functions[i].name, i);
    text_add(&text,
             "sjx_status run(Call *call, sjx_error *error) {\n    step_args args = step_defaults();\n");
    for (int i = 0; i < INPUTS; i++) {
        text_add(&text, "    args.arg%d = call->inputs[%d];\n", i, i);
        const Array *example = &examples->args[i].tensor->array;
        for (int d = 0; d < example->rank; d++)
            if (strstr(header, format(arena, "int64_t arg%d_size%d;", i, d)))
                text_add(&text, "    args.arg%d_size%d = call->sizes[%d][%d];\n", i, d, i, d);
            else
                text_add(&text, "    if (call->sizes[%d][%d] != %d) return SJX_ERROR_SIZE;\n", i, d,
                         (int)example->sizes[d]);
    }
    for (int i = 0; i < result_count; i++)
        if (strstr(header, format(arena, "*output%d;", i)))
            text_add(&text, "    args.output%d = call->results[%d];\n", i, i);
    text_add(&text,
             "    args.threads = call->threads;\n%s    size_t bytes = step_workspace_size(&args, error);\n"
             "    return step_run(&args, call->allocate(call->user, bytes), bytes, error);\n}\n",
             strstr(header, "void *user;") ? "    args.user = call;\n" : "");
    return text_string(&text);
}

static void remove_path(const char *path) {
    remove(path);
}

static const char *temporary_in(Arena *arena, const char *folder, const char *name) {
    const char *path = format(arena, "%s/%s", folder, name);
    ARENA_OWN(arena, remove_path, (char *)path);
    return path;
}

static void unload(void *library) {
    dlclose(library);
}

Exported *exported_create(Arena *arena, sj_function *function, const Inputs *examples, int result_count) {
    SCRATCH_ARENA(scratch);
    const char *parent = getenv("TMPDIR");
    char *folder = (char *)format(scratch, "%s/stepjit-fuzz-XXXXXX", parent && *parent ? parent : "/tmp");
    REQUIRE(mkdtemp(folder), SJ_ERROR_IO, "cannot make the folder %s: %s", folder, strerror(errno));
    ARENA_OWN(scratch, remove_path, folder);
    const char *object = temporary_in(scratch, folder, "step.o"),
               *header = temporary_in(scratch, folder, "step.h"),
               *driver = temporary_in(scratch, folder, "driver.c"),
               *path = temporary_in(scratch, folder, "step.so");
    if (sj_export(function, object, examples->args, INPUTS, SJ_EXPORT_OPTIONS(.max_turns = MOST_TURNS)) !=
        SJ_OK)
        fail_verbatim(sj_last_status(), sj_last_error());
    const char *source = driver_for(scratch, file_read(scratch, header).data, examples, result_count);
    file_replace(driver, source, strlen(source));
    // NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor): the paths are our own
    int status = system(format(scratch, "cc -fopenmp -fPIC -shared '%s' '%s' -o '%s'", driver, object, path));
    REQUIRE(status == 0, SJ_ERROR_INTERNAL, "the exported step does not compile and link");
    void *library = dlopen(path, RTLD_NOW);
    REQUIRE(library, SJ_ERROR_INTERNAL, "%s", dlerror());
    ARENA_OWN(arena, unload, library);
    return NEW(arena, Exported, dlsym(library, "run"));
}

// Calling it

typedef struct Lender {
    Arena *arena;
    Fence fence;
} Lender;

static Memory *lend(const Lender *lender, size_t bytes) {
    Memory *memory = fenced_memory(bytes, lender->fence);
    ARENA_OWN(lender->arena, memory_release, memory);
    return memory;
}

static void *allocate_workspace(void *lender, size_t bytes) {
    return lend(lender, bytes)->bytes;
}

static Array array_of_value(const sjx_value *value) {
    Array array = array_describe((sj_dtype)value->dtype, value->rank, value->sizes, value->strides);
    array.data = value->data;
    return array;
}

static void call_host(int number, const sjx_value *args, const sjx_value *results) {
    const HostFunction *function = &host_functions[number];
    Array x = array_of_value(&args[0]), result = function->has_result ? array_of_value(results) : (Array){0};
    function->run(&x, function->has_tag ? args[1].integer : 0, function->has_result ? &result : NULL);
}

// Row-major, as an exported step gives it.
static sj_data result_like(const Lender *lender, const sj_data *like) {
    if (like->kind != SJ_KIND_TENSOR) return (sj_data){0};
    const Array *example = &like->tensor->array;
    Array array = array_describe(example->dtype, example->rank, example->sizes, NULL);
    Memory *memory = lend(lender, array_span(&array));
    array.data = memory->bytes;
    sj_tensor *tensor = tensor_over(memory, &array);
    ARENA_OWN(lender->arena, sj_tensor_release, tensor);
    return sj_data_tensor(tensor);
}

bool exported_call(Arena *arena, const Exported *exported, const Inputs *inputs, int threads, Fence fence,
                   const sj_data *like, sj_data *result) {
    Lender lender = {arena, fence};
    ExportedCall call = {NEW_ARRAY(arena, void *, INPUTS),
                         NEW_ARRAY(arena, void *, like->count),
                         NEW_ARRAY(arena, const int64_t *, INPUTS),
                         threads,
                         &lender,
                         allocate_workspace,
                         call_host};
    for (int i = 0; i < INPUTS; i++) {
        call.inputs[i] = inputs->args[i].tensor->array.data;
        call.sizes[i] = inputs->args[i].tensor->array.sizes;
    }
    sj_data *items = NEW_ARRAY(arena, sj_data, like->count);
    for (int i = 0; i < like->count; i++) {
        items[i] = result_like(&lender, &like->items[i]);
        if (items[i].tensor) call.results[i] = items[i].tensor->array.data;
    }
    *result = sj_data_nest(SJ_KIND_TUPLE, items, like->count);
    sjx_error error;
    sjx_status status = exported->run(&call, &error);
    REQUIRE(status == SJX_OK || status == SJX_ERROR_SIZE, SJ_ERROR_INTERNAL, "%s", error.message);
    return status == SJX_OK;
}
