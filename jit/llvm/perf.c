// Writes the names and addresses of generated functions to perf's map file.
#include "jit/llvm/perf.h"

#include <fcntl.h>
#include <inttypes.h>
#include <llvm-c/Core.h>
#include <llvm-c/Object.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void add_object(int map, LLVMOrcLLJITRef jit, const char *prefix, const Bytes *object) {
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange(object->data, object->size, prefix, false);
    char *error = NULL;
    LLVMBinaryRef binary = LLVMCreateBinary(buffer, NULL, &error);
    LLVMSymbolIteratorRef symbol = binary ? LLVMObjectFileCopySymbolIterator(binary) : NULL;
    for (; symbol && !LLVMObjectFileIsSymbolIteratorAtEnd(binary, symbol); LLVMMoveToNextSymbol(symbol)) {
        const char *name = LLVMGetSymbolName(symbol);
        if (LLVMGetSymbolSize(symbol) == 0 || strncmp(name, prefix, strlen(prefix)) != 0) continue;
        LLVMOrcExecutorAddress address = 0;
        LLVMConsumeError(LLVMOrcLLJITLookup(jit, &address, name));
        if (address)
            dprintf(map, "%" PRIx64 " %" PRIx64 " stepjit%s\n", address, LLVMGetSymbolSize(symbol),
                    name + strlen(prefix));
    }
    LLVMDisposeSymbolIterator(symbol);
    LLVMDisposeBinary(binary);
    LLVMDisposeMessage(error);
    LLVMDisposeMemoryBuffer(buffer);
}

// A map that cannot be written costs only the names.
void perf_map_add(LLVMOrcLLJITRef jit, const char *prefix, const Objects *objects) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", (int)getpid());
    int map = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (map < 0) return;
    FOR_EACH (object, *objects) add_object(map, jit, prefix, object);
    close(map);
}
