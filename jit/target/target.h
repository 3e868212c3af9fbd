// The description of a machine. The planner, the kernel generators and the exporter know nothing else of it.
//
// An architecture is a folder beside this file, with three tables: its instruction sets, its CPUs and its
// platforms. A Target is one row of each. For the host, the caches and the cores are detected instead.
#pragma once

#include "lib/base/containers.h"

// The instructions that code may use. Code for a CPU uses just these, so the JIT and an export agree.
typedef struct InstructionSet {
    const char *name;
    int level;                  // a CPU also runs the lower levels of its architecture
    const char *cpu, *features; // as LLVM takes them
    int vector_bytes, vector_registers;
    int narrowest_masked; // bytes of the narrowest element that loads and stores can mask; 0 if none
    bool converts_f16;    // it has instructions for SSA_TO_F16 and SSA_FROM_F16
    bool has_bf16_dots;   // SSA_DOT is quicker than its two multiply-adds
    const char *bf16_dot; // LLVM's intrinsic for it on whole vectors; if NULL, those multiply-adds
    bool lacks_f64;       // an export computes it in pairs of f32, unless its step takes f64 tensors
} InstructionSet;

// One core's data caches, and its floating-point units.
typedef struct Core {
    int64_t l1_bytes, l2_bytes; // without an L2 of its own, its share of the next cache
    int fma_units, fma_latency; // it starts so many vector multiply-adds a cycle, which take so many cycles
} Core;

typedef struct Cpu {
    const char *name;
    const InstructionSet *isa;
    Core core;
    const char *tune; // LLVM's name for the CPU that instructions are scheduled for; NULL if that is `name`
} Cpu;

typedef enum ObjectFormat { OBJECT_ELF, OBJECT_MACH_O, OBJECT_COFF, OBJECT_WASM } ObjectFormat;

// An operating system and its ABI.
typedef struct Platform {
    const char *names;  // that users may give, with spaces between them
    const char *triple; // as LLVM takes it
    ObjectFormat object_format;
    const char *baseline;       // the CPU whose code runs on every machine of the platform
    const char *cross_compiler; // the usual command that links for it on another platform, or NULL
    // A program is one static image on one thread, with no loader and no unwinder.
    bool is_standalone;
    // How exported code protects its branches: LLVM's module flags, which are also given to each function as
    // attributes, as NAME or NAME=VALUE with spaces between them. May be NULL.
    const char *branch_protection;
} Platform;

typedef struct Architecture {
    const char *macro; // that C compilers define for it
    int pointer_bytes;
    const Cpu *cpus;           // ends with a NULL name
    const Platform *platforms; // likewise; the first is the default
    // C text for exported headers, which defines sjx_level_ as jit/aot/templates/cpu.h describes. NULL if the
    // architecture has one level.
    const char *probe;
    // LLVM has no quick instruction selector for it, or its 64-bit indices need narrowing. So every function
    // is simplified and gets the full one.
    bool is_always_optimized;
    // These are NULL unless stepjit itself was built for this architecture. The first gives the highest level
    // that the host can run, and a feature that it lacks for the next. The second gives the row to start
    // from.
    int (*host_level)(const char **missing);
    const Cpu *(*host_cpu)(void);
} Architecture;

// Each folder's variable, and LLVM's name for its back end.
#define FOR_ARCHITECTURES(X)         \
    X(architecture_x86_64, X86)      \
    X(architecture_aarch64, AArch64) \
    X(architecture_arm, ARM)         \
    X(architecture_cortex_m, ARM) X(architecture_riscv64, RISCV) X(architecture_wasm32, WebAssembly)

#define DECLARE_ARCHITECTURE(variable, llvm_name) extern const Architecture variable;
FOR_ARCHITECTURES(DECLARE_ARCHITECTURE)

typedef struct Target {
    const Architecture *architecture;
    const Platform *platform;
    const Cpu *cpu;
    InstructionSet isa;
    Core core;
    const char *tune; // NULL for the host, whose name the back end finds
    int cores; // that work is scheduled for. Any number of threads can run it, and no result depends on this
    int64_t large_bytes; // a tensor of this size does not stay in the nearest caches
    int64_t long_side;   // copying a product's rows costs little beside multiplying them by so many columns
    bool saves_scratch;  // products take few rows at a time, which changes no result
} Target;

// The host, for a NULL or empty name, "native" or "host". Any other target comes from the tables alone. An
// unknown name is an error that lists the known ones.
Target target_named(Arena *arena, const char *cpu);
// The same with the host's cores, but also an error unless the host can run its code.
Target target_for_jit(Arena *arena, const char *cpu);
bool target_runs_here(const Target *target);

typedef Vec(Target) Targets;

// The comma-separated CPUs of one platform, the highest level first. Either argument may be NULL: the default
// is the host's CPU on its own platform, and the baseline on any other.
Targets targets_for_export(Arena *arena, const char *platform, const char *cpus);
// The lowest level of the target's platform.
Target target_baseline(const Target *target);
// The target without what target_for_jit took from the host, unless it is the host.
Target target_for_any_host(const Target *target);
