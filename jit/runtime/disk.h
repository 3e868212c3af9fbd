// The disk cache of machine code: one file for each module, named by a digest of all that its code depends
// on.
//
// It takes no locks, so any number of threads and processes may share a folder. It never fails either:
// whatever goes wrong costs a compile, and is told under the log topic "cache".
#pragma once

#include "jit/llvm/backend.h"

typedef struct DiskCache {
    sj_context *context;
    Arena arena;
    const char *folder; // NULL if the cache is off
    int64_t limit;      // in bytes
    const char *builds; // tells this library and this LLVM from all others; it belongs in every digest
} DiskCache;

DiskCache *disk_cache(sj_context *context);

// The name of a module's cache file, which is also the prefix of its symbols.
const char *code_name(Arena *arena, Digest digest);

bool disk_read(const DiskCache *cache, Arena *arena, Digest digest, Objects *objects);
void disk_write(const DiskCache *cache, Digest digest, const Objects *objects);

// builds.c

// A string that identifies the build of the program or library that holds `address`; NULL if it cannot be
// determined.
const char *build_identity(Arena *arena, uintptr_t address);
