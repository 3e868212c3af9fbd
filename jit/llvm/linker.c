// Loads objects with LLVM's ORC JIT, and counts references to them so that unused code is unmapped.
#include "jit/llvm/linker.h"

#include <llvm-c/Error.h>
#include <llvm-c/LLJIT.h>
#include <stdio.h>
#include <stdlib.h>

#include "jit/llvm/perf.h"
#include "jit/llvm/translate.h"
#include "lib/base/context.h"

typedef struct Linker {
    pthread_mutex_t lock; // over all of it, ORC included
    LLVMOrcLLJITRef jit;
    Library *libraries;
} Linker;

struct Library {
    Linker *linker;
    Library *next;
    int references;
    LLVMOrcResourceTrackerRef tracker;
    char prefix[64];
};

static void check(LLVMErrorRef error) {
    if (!error) return;
    char *message = LLVMGetErrorMessage(error);
    DEFER(LLVMDisposeErrorMessage, message);
    fail(SJ_ERROR_INTERNAL, "cannot link the compiled code: %s", message);
}

static void *linker_create(sj_context *context) {
    llvm_initialize();
    Linker *linker = allocate_zeroed(sizeof *linker);
    ON_FAILURE(free, linker);
    check(LLVMOrcCreateLLJIT(&linker->jit, NULL));
    pthread_mutex_init(&linker->lock, NULL);
    return linker;
}

static void linker_destroy(void *state) {
    Linker *linker = state;
    LLVMConsumeError(LLVMOrcDisposeLLJIT(linker->jit));
    pthread_mutex_destroy(&linker->lock);
    free(linker);
}

static const Service linker_service = {linker_create, linker_destroy};

static Library *retain_loaded(Linker *linker, const char *prefix) {
    Library *library = linker->libraries;
    while (library && !same_string(library->prefix, prefix)) library = library->next;
    if (library) library->references++;
    return library;
}

Library *library_find(sj_context *context, const char *prefix) {
    Linker *linker = context_service(context, &linker_service);
    LOCKED(&linker->lock);
    return retain_loaded(linker, prefix);
}

static void unload(Library *library) {
    LLVMOrcExecutionSessionRef session = LLVMOrcLLJITGetExecutionSession(library->linker->jit);
    LLVMConsumeError(LLVMOrcResourceTrackerRemove(library->tracker));
    LLVMOrcReleaseResourceTracker(library->tracker);
    LLVMOrcSymbolStringPoolClearDeadEntries(LLVMOrcExecutionSessionGetSymbolStringPool(session));
    free(library);
}

Library *library_load(sj_context *context, const char *prefix, const Objects *objects) {
    Linker *linker = context_service(context, &linker_service);
    LOCKED(&linker->lock);
    Library *library = retain_loaded(linker, prefix);
    if (library) return library;

    library = allocate(sizeof *library);
    *library = (Library){linker, linker->libraries, 1,
                         LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(linker->jit))};
    ON_FAILURE(unload, library);
    snprintf(library->prefix, sizeof library->prefix, "%s", prefix);
    FOR_EACH (object, *objects)
        check(LLVMOrcLLJITAddObjectFileWithRT(
            linker->jit, library->tracker,
            LLVMCreateMemoryBufferWithMemoryRangeCopy(object->data, object->size, prefix)));
    if (log_enabled(context, "perf")) perf_map_add(linker->jit, prefix, objects);
    return linker->libraries = library;
}

void library_release(Library *library) {
    Linker *linker = library->linker;
    LOCKED(&linker->lock);
    if (--library->references > 0) return;
    Library **link = &linker->libraries;
    while (*link != library) link = &(*link)->next;
    *link = library->next;
    unload(library);
}

Code *library_entry(Library *library, const char *name) {
    SCRATCH_ARENA(scratch);
    LOCKED(&library->linker->lock);
    LLVMOrcExecutorAddress address = 0;
    check(
        LLVMOrcLLJITLookup(library->linker->jit, &address, format(scratch, "%s_%s", library->prefix, name)));
    return (Code *)address; // NOLINT(performance-no-int-to-ptr): ORC gives addresses as integers
}
