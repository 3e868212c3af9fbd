// Links objects into the running process with ORC, and unloads them again. Thread-safe.
#pragma once

#include "jit/llvm/backend.h"

// Loaded code, counted by reference. All that is loaded under one prefix in a context is one Library.
typedef struct Library Library;

// A new reference to what is loaded under `prefix`, or NULL.
Library *library_find(sj_context *context, const char *prefix);
// The same, loading `objects` if there is none.
Library *library_load(sj_context *context, const char *prefix, const Objects *objects);
void library_release(Library *library);

typedef void Code(void);
// The entry `name` of the module.
Code *library_entry(Library *library, const char *name);
