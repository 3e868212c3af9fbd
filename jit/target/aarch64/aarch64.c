// AArch64, where every CPU has NEON.
#include "jit/target/target.h"

static const InstructionSet neon = {"armv8-a", 0, "generic", "+neon", 16, 32};

static const Cpu cpus[] = {
    {"armv8-a", &neon, {32 << 10, 512 << 10, 2, 4}, "generic"},
    {"cortex-a53", &neon, {32 << 10, 128 << 10, 1, 8}},
    {"cortex-a55", &neon, {32 << 10, 128 << 10, 1, 4}},
    {"cortex-a72", &neon, {32 << 10, 256 << 10, 1, 7}},
    {"cortex-a76", &neon, {64 << 10, 512 << 10, 2, 4}},
    {"cortex-a78", &neon, {64 << 10, 512 << 10, 2, 4}},
    {"cortex-x1", &neon, {64 << 10, 1024 << 10, 4, 4}},
    {"neoverse-n1", &neon, {64 << 10, 1024 << 10, 2, 4}},
    {"neoverse-v1", &neon, {64 << 10, 1024 << 10, 4, 4}},
    {"neoverse-v2", &neon, {64 << 10, 1024 << 10, 4, 4}},
    {"apple-m1", &neon, {128 << 10, 3072 << 10, 4, 4}},
    {"apple-m2", &neon, {128 << 10, 4096 << 10, 4, 4}},
    {"apple-m3", &neon, {128 << 10, 4096 << 10, 4, 4}},
    {0},
};

// Their instructions do nothing on a CPU that lacks them.
#define BTI_AND_PAC "branch-target-enforcement sign-return-address=non-leaf"

static const Platform platforms[] = {
    {"aarch64 aarch64-linux-gnu aarch64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", OBJECT_ELF,
     "armv8-a", "aarch64-linux-gnu-gcc", .branch_protection = BTI_AND_PAC},
    {"aarch64-linux-android", "aarch64-unknown-linux-android", OBJECT_ELF, "armv8-a",
     .branch_protection = BTI_AND_PAC},
    {"arm64-apple-macos arm64-apple-darwin aarch64-apple-darwin", "arm64-apple-macos11", OBJECT_MACH_O,
     "apple-m1"},
    {0},
};

#ifdef __aarch64__
static int host_level(const char **missing) {
    *missing = "nothing";
    return neon.level;
}

static const Cpu *host_cpu(void) {
    return cpus;
}
#endif

const Architecture architecture_aarch64 = {
    .macro = "__aarch64__",
    .pointer_bytes = 8,
    .cpus = cpus,
    .platforms = platforms,
#ifdef __aarch64__
    .host_level = host_level,
    .host_cpu = host_cpu,
#endif
};
