// SSA to LLVM IR.
#pragma once

#include <llvm-c/Core.h>

#include "jit/llvm/backend.h"

// Which of a module's functions go into one LLVM module.
typedef struct Part {
    const Module *module;
    const Target *target;
    const char *prefix;
    const int *part_of; // by function index; NULL if there is only one part
    int index;
    bool is_exported; // into a program, whose debuggers and loader want unwind tables and protected branches
} Part;

void translate(LLVMModuleRef into, const Part *part);
void translate_blob(LLVMModuleRef into, const Blob *blob);
// Notes in the object that all of its code has protected branches.
void translate_protection(LLVMModuleRef into, const Platform *platform);
void llvm_initialize(void);
// The CPU that instructions are scheduled for.
const char *llvm_tuning(const Target *target);
