// x86-64: the four levels of its psABI, and a fifth that adds AVX512-BF16.
#include "jit/target/target.h"
#include "lib/base/embed.h"

#ifdef __x86_64__
#include "jit/target/x86_64/probe.h"
#endif

EMBED(x86_64_probe, "jit/target/x86_64/probe.h");

// Each level's name tells LLVM its features.
static const InstructionSet sse2 = {"x86-64", 1, "x86-64", "", 16, 16};
static const InstructionSet sse4 = {"x86-64-v2", 2, "x86-64-v2", "", 16, 16};
static const InstructionSet avx2 = {"x86-64-v3", 3, "x86-64-v3", "", 32, 16, 4, .converts_f16 = true};
static const InstructionSet avx512 = {"x86-64-v4", 4, "x86-64-v4", "", 64, 32, 1, .converts_f16 = true};
static const InstructionSet avx512_bf16 = {"x86-64-v4",
                                           5,
                                           "x86-64-v4",
                                           "+avx512bf16",
                                           64,
                                           32,
                                           1,
                                           .converts_f16 = true,
                                           .has_bf16_dots = true,
                                           .bf16_dot = "llvm.x86.avx512bf16.dpbf16ps.512"};

// The first row of each instruction set also describes a host that has it. Only AMD's CPUs get the fifth
// level: on Intel's, the dot product of bf16 is slower than the two multiply-adds that it replaces.
static const Cpu cpus[] = {
    {"x86-64", &sse2, {32 << 10, 512 << 10, 2, 4}, "generic"},
    {"x86-64-v1", &sse2, {32 << 10, 512 << 10, 2, 4}, "generic"},
    {"x86-64-v2", &sse4, {32 << 10, 512 << 10, 2, 4}},
    {"x86-64-v3", &avx2, {32 << 10, 512 << 10, 2, 4}},
    {"x86-64-v4", &avx512, {48 << 10, 1024 << 10, 2, 4}},
    {"nehalem", &sse4, {32 << 10, 256 << 10, 2, 4}},
    {"haswell", &avx2, {32 << 10, 256 << 10, 2, 4}},
    {"broadwell", &avx2, {32 << 10, 256 << 10, 2, 4}},
    {"skylake", &avx2, {32 << 10, 256 << 10, 2, 4}},
    {"alderlake", &avx2, {48 << 10, 1280 << 10, 2, 4}},
    {"skylake-avx512", &avx512, {32 << 10, 1024 << 10, 2, 4}},
    {"cascadelake", &avx512, {32 << 10, 1024 << 10, 2, 4}},
    {"icelake-server", &avx512, {48 << 10, 1280 << 10, 2, 4}},
    {"sapphirerapids", &avx512, {48 << 10, 2048 << 10, 2, 4}},
    {"znver1", &avx2, {32 << 10, 512 << 10, 2, 4}},
    {"znver2", &avx2, {32 << 10, 512 << 10, 2, 4}},
    {"znver3", &avx2, {32 << 10, 512 << 10, 2, 4}},
    {"znver4", &avx512_bf16, {32 << 10, 1024 << 10, 2, 4}},
    {"znver5", &avx512_bf16, {48 << 10, 1024 << 10, 2, 4}},
    {0},
};

static const Platform platforms[] = {
    {"x86_64 x86_64-linux-gnu x86_64-pc-linux-gnu x86_64-unknown-linux-gnu", "x86_64-unknown-linux-gnu",
     OBJECT_ELF, "x86-64", "x86_64-linux-gnu-gcc",
     .branch_protection = "cf-protection-branch cf-protection-return"},
    {"x86_64-w64-mingw32 x86_64-pc-windows-gnu", "x86_64-w64-windows-gnu", OBJECT_COFF, "x86-64",
     "x86_64-w64-mingw32-gcc"},
    {0},
};

#ifdef __x86_64__
static const Cpu *host_cpu(void) {
    int level = sjx_level_(&(const char *){NULL});
    if (!__builtin_cpu_is("amd")) level = MIN(level, avx512.level);
    const Cpu *cpu = cpus;
    while (cpu->isa->level != level) cpu++;
    return cpu;
}
#endif

const Architecture architecture_x86_64 = {
    .macro = "__x86_64__",
    .pointer_bytes = 8,
    .cpus = cpus,
    .platforms = platforms,
    .probe = x86_64_probe,
#ifdef __x86_64__
    .host_level = sjx_level_,
    .host_cpu = host_cpu,
#endif
};
