// 32-bit Arm: application processors with NEON, and microcontrollers with a floating-point unit.
#include "jit/target/target.h"

static const InstructionSet neon = {"armv7-a", 0, "generic", "+neon,+vfp3", 16, 16};
// These add fused multiply-adds and integer division.
static const InstructionSet neon_vfp4 = {"armv7ve", 0, "cortex-a7", "+neon,+vfp4", 16, 16};

static const Cpu application_cpus[] = {
    {"armv7-a", &neon, {32 << 10, 256 << 10, 1, 8}, "generic"},
    {"cortex-a7", &neon_vfp4, {32 << 10, 128 << 10, 1, 8}},
    {"cortex-a8", &neon, {32 << 10, 256 << 10, 1, 9}},
    {"cortex-a9", &neon, {32 << 10, 256 << 10, 1, 9}},
    {"cortex-a15", &neon_vfp4, {32 << 10, 512 << 10, 1, 9}},
    {0},
};

static const Platform application_platforms[] = {
    {"arm-linux-gnueabihf armv7 armv7l armv7-linux-gnueabihf armv7-unknown-linux-gnueabihf",
     "armv7-unknown-linux-gnueabihf", OBJECT_ELF, "armv7-a", "arm-linux-gnueabihf-gcc"},
    {0},
};

const Architecture architecture_arm = {
    .macro = "__arm__",
    .pointer_bytes = 4,
    .cpus = application_cpus,
    .platforms = application_platforms,
    .is_always_optimized = true,
};

// There are no vectors: LLVM makes four of the 32 scalar registers stand for one. Some Cortex-M7 have f64,
// but the code must run on those that do not.
static const InstructionSet fpv4 = {"cortex-m4", 0, "cortex-m4", "", 16, 8, .lacks_f64 = true};
static const InstructionSet fpv5 = {"cortex-m7", 0, "cortex-m7", "-fp64", 16, 8, .lacks_f64 = true};

// Their RAM is as quick as a cache, and scarce. The sizes here are those that blocks of work should keep to.
static const Cpu microcontrollers[] = {
    {"cortex-m4", &fpv4, {8 << 10, 16 << 10, 1, 3}},
    {"cortex-m7", &fpv5, {16 << 10, 16 << 10, 1, 3}},
    {0},
};

static const Platform bare_metal[] = {
    {"thumbv7em-none-eabihf", "thumbv7em-unknown-none-eabihf", OBJECT_ELF, "cortex-m4",
     .is_standalone = true},
    {0},
};

const Architecture architecture_cortex_m = {
    .macro = "__ARM_ARCH_ISA_THUMB",
    .pointer_bytes = 4,
    .cpus = microcontrollers,
    .platforms = bare_metal,
    .is_always_optimized = true,
};
