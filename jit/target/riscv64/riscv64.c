// 64-bit RISC-V, with or without the vector extension. Kernels before Linux 6.5 do not tell a program which
// it has, so the two are not levels that a call chooses between.
#include "jit/target/target.h"

// Without vectors, LLVM makes four of the 32 scalar registers stand for one.
static const InstructionSet scalar = {"rv64gc", 0, "generic-rv64", "+m,+a,+f,+d,+c", 16, 8};
// Every CPU with the extension has registers of 128 bits or more.
static const InstructionSet vector = {"rv64gcv", 0, "generic-rv64", "+m,+a,+f,+d,+c,+v", 16, 32, 1};

static const Cpu cpus[] = {
    {"rv64gc", &scalar, {32 << 10, 256 << 10, 1, 5}, "generic-rv64"},
    {"rv64gcv", &vector, {32 << 10, 256 << 10, 1, 5}, "generic-rv64"},
    {"sifive-u74", &scalar, {32 << 10, 512 << 10, 1, 5}},
    {"spacemit-x60", &vector, {32 << 10, 128 << 10, 1, 5}},
    {0},
};

static const Platform platforms[] = {
    {"riscv64-linux-gnu riscv64 riscv64-unknown-linux-gnu", "riscv64-unknown-linux-gnu", OBJECT_ELF, "rv64gc",
     "riscv64-linux-gnu-gcc"},
    {0},
};

const Architecture architecture_riscv64 = {
    .macro = "__riscv",
    .pointer_bytes = 8,
    .cpus = cpus,
    .platforms = platforms,
    .is_always_optimized = true,
};
