// Runs LLVM's code generator on a module, which it splits into parts for several threads.
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jit/llvm/translate.h"
#include "lib/base/fork.h"

// Setting up a code generator costs about as much as compiling this many instructions.
enum { SMALLEST_PART = 300, MAX_PARTS = 16, FUNCTION_OVERHEAD = 30 };

static char *host_cpu_name; // never freed

#define REGISTER(variable, llvm_name)        \
    LLVMInitialize##llvm_name##TargetInfo(); \
    LLVMInitialize##llvm_name##Target();     \
    LLVMInitialize##llvm_name##TargetMC();   \
    LLVMInitialize##llvm_name##AsmPrinter();

static void set_up(void) {
    FOR_ARCHITECTURES(REGISTER)
    host_cpu_name = LLVMGetHostCPUName();
}

void llvm_initialize(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
}

const char *llvm_tuning(const Target *target) {
    llvm_initialize();
    return target->tune ? target->tune : host_cpu_name;
}

static char *take_message(Arena *arena, char *message) {
    DEFER(LLVMDisposeMessage, message);
    return arena_string(arena, message);
}

const char *backend_settings(Arena *arena, const Target *target) {
    const InstructionSet *isa = &target->isa;
    return format(arena, "%s %s %s %s %s", target->platform->triple, isa->cpu, isa->features,
                  isa->bf16_dot ? isa->bf16_dot : "", llvm_tuning(target));
}

const char *backend_version(Arena *arena) {
    unsigned major = 0, minor = 0, patch = 0;
    LLVMGetVersion(&major, &minor, &patch);
    return format(arena, "%u.%u.%u", major, minor, patch);
}

uintptr_t backend_address(void) {
    return (uintptr_t)LLVMGetVersion;
}

static LLVMTargetMachineRef create_machine(Arena *arena, const Target *target) {
    llvm_initialize();
    LLVMTargetRef architecture = NULL;
    char *error = NULL;
    if (LLVMGetTargetFromTriple(target->platform->triple, &architecture, &error))
        fail(SJ_ERROR_UNSUPPORTED, "LLVM: %s", take_message(arena, error));
    return LLVMCreateTargetMachine(
        architecture, target->platform->triple, target->isa.cpu, target->isa.features, LLVMCodeGenLevelLess,
        target->platform->is_standalone ? LLVMRelocStatic : LLVMRelocPIC, LLVMCodeModelDefault);
}

static Bytes copy_bytes(Arena *arena, const char *data, size_t size) {
    return (Bytes){memcpy(arena_allocate(arena, size + 1), data, size), size};
}

// None of these passes changes how reals round, or makes a call of a library.
static void simplify(LLVMModuleRef module, LLVMTargetMachineRef machine) {
    static const char passes[] = "function(instcombine<no-verify-fixpoint>),cgscc(inline),globaldce,"
                                 "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce)";
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    DEFER(LLVMDisposePassBuilderOptions, options);
    LLVMErrorRef error = LLVMRunPasses(module, passes, machine, options);
    if (!error) return;
    char *message = LLVMGetErrorMessage(error);
    DEFER(LLVMDisposeErrorMessage, message);
    fail(SJ_ERROR_INTERNAL, "LLVM: %s", message);
}

// What goes into one LLVM module.
typedef struct Contents {
    const Part *parts;
    int part_count;
    const Blob *blobs;
    int blob_count;
} Contents;

static Bytes emit(Arena *arena, Contents contents, const Target *target, Output output) {
    LLVMTargetMachineRef machine = create_machine(arena, target);
    DEFER(LLVMDisposeTargetMachine, machine);
    LLVMContextRef context = LLVMContextCreate();
    DEFER(LLVMContextDispose, context); // and with it the module
    LLVMModuleRef module = LLVMModuleCreateWithNameInContext("stepjit", context);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
    LLVMSetModuleDataLayout(module, layout);
    LLVMDisposeTargetData(layout);
    LLVMSetTarget(module, target->platform->triple);
    for (int i = 0; i < contents.part_count; i++) translate(module, &contents.parts[i]);
    for (int i = 0; i < contents.blob_count; i++) translate_blob(module, &contents.blobs[i]);
    if (contents.parts[0].is_exported) translate_protection(module, target->platform);
    if (target->architecture->is_always_optimized) simplify(module, machine);

    if (output == OUTPUT_LLVM_IR) {
        char *text = take_message(arena, LLVMPrintModuleToString(module));
        return (Bytes){text, strlen(text)};
    }
    char *error = NULL;
    LLVMMemoryBufferRef buffer = NULL;
    if (LLVMTargetMachineEmitToMemoryBuffer(
            machine, module, output == OUTPUT_OBJECT ? LLVMObjectFile : LLVMAssemblyFile, &error, &buffer))
        fail(SJ_ERROR_INTERNAL, "LLVM: %s", take_message(arena, error));
    DEFER(LLVMDisposeMemoryBuffer, buffer);
    return copy_bytes(arena, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
}

Bytes backend_emit(Arena *arena, const Module *module, const Target *target, const char *prefix,
                   Output output) {
    return emit(arena, (Contents){&(Part){module, target, prefix}, 1}, target, output);
}

Bytes backend_emit_bundle(Arena *arena, const Bundle *bundle, Output output) {
    Vec(Part) parts = {0};
    FOR_EACH (unit, bundle->units)
        PUSH(arena, parts, {unit->module, unit->target, unit->prefix, .is_exported = true});
    return emit(arena, (Contents){parts.items, parts.count, bundle->blobs.items, bundle->blobs.count},
                &bundle->baseline, output);
}

typedef struct Job {
    Part part;
    Arena arena;
    Bytes object;
    sj_status status;
    char message[ERROR_MESSAGE_CAPACITY];
} Job;

static sj_status try_job(Job *job, const Target *target) {
    TRY_STATUS();
    job->object = emit(&job->arena, (Contents){&job->part, 1}, target, OUTPUT_OBJECT);
    return SJ_OK;
}

static int64_t cost_of(const Function *function) {
    return (function->instruction_count + FUNCTION_OVERHEAD) * (function->is_hot ? 2 : 1);
}

static int costlier_first(const void *left, const void *right) {
    const Function *a = *(const Function *const *)left, *b = *(const Function *const *)right;
    return cost_of(a) != cost_of(b) ? (int)(cost_of(b) - cost_of(a)) : a->index - b->index;
}

// Balances the parts: takes the functions largest first, and gives each to the part with the least work so
// far.
static const int *share_out(Arena *arena, const Module *module, int parts) {
    int count = module->functions.count, *part_of = NEW_ARRAY(arena, int, count);
    const Function **sorted = arena_copy(arena, module->functions.items, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, costlier_first);
    int64_t loads[MAX_PARTS] = {0};
    for (int i = 0; i < count; i++) {
        int lightest = 0;
        for (int part = 1; part < parts; part++)
            if (loads[part] < loads[lightest]) lightest = part;
        part_of[sorted[i]->index] = lightest;
        loads[lightest] += cost_of(sorted[i]);
    }
    return part_of;
}

Objects backend_compile(Arena *arena, const Module *module, const Target *target, const char *prefix,
                        int threads) {
    POSTPONE_FORKS(); // LLVM has locks of its own
    int64_t total = 0;
    FOR_EACH (function, module->functions) total += cost_of(*function);
    int parts = (int)MAX(1, MIN(MIN(threads, MAX_PARTS), total / SMALLEST_PART));
    const int *part_of = share_out(arena, module, parts);
    Job *jobs = NEW_ARRAY(arena, Job, parts);
    for (int i = 0; i < parts; i++) {
        jobs[i].part = (Part){module, target, prefix, part_of, i};
        ARENA_OWN(arena, arena_free, &jobs[i].arena);
    }

#pragma omp parallel for num_threads(parts) if (parts > 1)
    for (int i = 0; i < parts; i++) {
        jobs[i].status = try_job(&jobs[i], target);
        if (jobs[i].status) snprintf(jobs[i].message, sizeof jobs[i].message, "%s", sj_last_error());
    }

    Objects objects = {0};
    for (int i = 0; i < parts; i++) {
        if (jobs[i].status) fail_verbatim(jobs[i].status, jobs[i].message);
        PUSH(arena, objects, jobs[i].object);
    }
    return objects;
}
